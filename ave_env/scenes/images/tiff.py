"""A TIFF of any size and layout, read a part at a time.

It gives the same pixels in tiles as in strips, in any codec of imagecodecs. One band is grey, and two are red and
green. Three grey pages that the file doesn't describe are red, green and blue; any other number is refused.
"""

import math
from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import product
from typing import BinaryIO

import numpy as np
from PIL import Image

from ave_env.scenes.images.depth import Brightest, Samples, Scale, brightest_of, on_white
from ave_env.scenes.images.faults import MAX_PIXELS, blaming, is_huge, require_sides
from ave_env.scenes.images.tiff_layout import Segments, colour_bands, pages_by_level, refusing_damage, shape_of
from ave_env.scenes.source import level_shape, paste

WHITE_IS_ZERO, GREY, RGB, PALETTE, CMYK, YCBCR, LAB = 0, 1, 2, 3, 5, 6, 8
MODES = {WHITE_IS_ZERO: "RGB", GREY: "RGB", RGB: "RGB", PALETTE: "RGB", CMYK: "CMYK", YCBCR: "YCbCr", LAB: "LAB"}
ASSOCIATED_ALPHA, PLAIN_ALPHA = 1, 2
APERIO_YCBCR = 33003
SAMPLED_SEGMENTS = 64
MIRRORED = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
"""For each orientation, the axes that are reversed. From 5 up, rows and columns change places first."""


class Tiff:
    """The main image, upright. A file that is cut off is refused at once."""

    def __init__(self, open_file: Callable[[], BinaryIO], name: str, scale: Scale | None = None) -> None:
        import tifffile

        self.name = name
        self._open_file = open_file
        self._scale = scale or cache(self.brightest)
        with refusing_damage(), open_file() as file:
            tiff = tifffile.TiffFile(file, _multifile=False)
            pages = pages_by_level(tiff)
            self._page = page = pages[0][0].keyframe
            require_sides(shape_of(page), name)
            if page.photometric not in MODES or page.dtype is None or page.dtype.kind not in "buif":
                raise ValueError("its pixels aren't grey, palette, RGB, YCbCr, CMYK or Lab. Save it as RGB")
            self._levels = {level: Segments(each, tiff.filehandle) for level, each in pages.items()}
            self._alpha = self._alpha_band()
            others = [band for band in range(self._levels[0].bands) if band not in self._alpha]
            self._colours = others[:4] if page.photometric == CMYK else colour_bands(tiff, page, others)
            nodata = page.tags.valueof("GDAL_NODATA")
            self._nodata = None if nodata is None else float(nodata.replace(",", "."))
            self._is_map = nodata is not None or page.is_geotiff
            self.palette = _palette(page.colormap) if page.photometric == PALETTE else None
            """uint8 (N, 3), if the stored numbers index one."""
            orientation = page.tags.valueof("Orientation", 1)
        self._transposed = orientation in (5, 6, 7, 8)
        self._mirrored = MIRRORED.get(orientation, ())
        self.shape = shape_of(page)[::-1] if self._transposed else shape_of(page)
        self.levels: Collection[int] = tuple(self._levels)
        self.tiled: bool = page.is_tiled
        """Whether a small part is cheap to read. Otherwise the file holds strips as wide as the image."""
        self.is_slide: bool = page.is_svs
        self.strip_rows = self._levels[0].segment[0]

    def _alpha_band(self) -> list[int]:
        """One, or none."""
        page = self._page
        if page.photometric == RGB and page.samplesperpixel == 4 and not page.extrasamples:
            return [3]
        extras = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
        return [band for band, kind in extras if kind in (ASSOCIATED_ALPHA, PLAIN_ALPHA)][:1]

    def read(self, level: int, rows: slice, columns: slice) -> np.ndarray:
        spans = [rows, columns]
        for axis in self._mirrored:
            length = level_shape(self.shape, level)[axis]
            spans[axis] = slice(length - spans[axis].stop, length - spans[axis].start)
        with blaming(self.name):
            return self._upright(self._stored_part(self._levels[level], spans[::-1] if self._transposed else spans))

    def _upright(self, pixels: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.flip(pixels.swapaxes(0, 1) if self._transposed else pixels, self._mirrored))

    def _stored_part(self, level: Segments, spans: list[slice]) -> np.ndarray:
        # A level whose size was rounded down lacks the last row or column, so the one before stands in.
        starts = [min(span.start, length - 1) for span, length in zip(spans, level.shape, strict=True)]
        stops = [min(span.stop, length) for span, length in zip(spans, level.shape, strict=True)]
        pixels = np.empty((stops[0] - starts[0], stops[1] - starts[1], 3), np.uint8)
        touched = (range(starts[axis] // side, -(-stops[axis] // side)) for axis, side in enumerate(level.segment))
        numbers = [row * level.grid[1] + column for row, column in product(*touched)]
        for (top, left), values in self._segments(level, numbers, self._colours + self._alpha):
            part = self._blank(level) if values is None else self._rgb(values, level)
            paste(pixels, part, top - starts[0], left - starts[1])
        lacking = [(0, span.stop - span.start - pixels.shape[axis]) for axis, span in enumerate(spans)]
        return np.pad(pixels, [*lacking, (0, 0)], "edge") if np.any(lacking) else pixels

    def _segments(
        self, level: Segments, numbers: list[int], bands: list[int]
    ) -> Iterator[tuple[tuple[int, int], np.ndarray | None]]:
        with self._open_file() as file:
            for number in numbers:
                yield level.corner(number), level.values(file, number, bands)

    def _samples(self, values: np.ndarray) -> Samples:
        count = len(self._colours)
        bits = self._page.bitspersample
        declared = bits if bits != 8 * values.itemsize and values.dtype.kind != "f" else None
        return Samples(values[..., :count], values[..., count:] if self._alpha else None, self._nodata, declared)

    def _rgb(self, values: np.ndarray, level: Segments) -> np.ndarray:
        page = level.page
        count = len(self._colours)
        mode = "YCbCr" if page.compression == APERIO_YCBCR else MODES[page.photometric]
        if self.palette is None:
            bands = self._samples(values).eight_bits(self._scale)
            colours = bands[..., :count]
        else:
            bands = values.astype(np.uint8)
            colours = self.palette[values[..., 0].astype(np.intp)]
        if page.photometric == WHITE_IS_ZERO:
            colours = 255 - colours
        if colours.shape[2] < 3:  # One band is grey, and two are red and green.
            colours = colours.repeat(3, axis=2) if count == 1 else np.pad(colours, ((0, 0), (0, 0), (0, 1)))
        if mode != "RGB" and not (mode == "YCbCr" and level.gives_rgb):
            colours = on_white(_image(mode, colours))
        if not self._alpha:
            return colours
        mode = "RGBa" if ASSOCIATED_ALPHA in page.extrasamples else "RGBA"
        return on_white(_image(mode, np.dstack([colours, bands[..., -1]])))

    def _blank(self, level: Segments) -> np.ndarray:
        """A segment that was left out. A map's holds its nodata value, as in GDAL; a slide's is white, as glass is."""
        colour = np.full((1, 1, 3), 255, np.uint8)
        if self._is_map:
            values = [self._nodata or 0] * len(self._colours) + [0] * len(self._alpha)
            colour = self._rgb(np.array([[values]]).astype(self._page.dtype), level)
        return np.broadcast_to(colour, (*level.segment, 3))

    def brightest(self) -> Brightest:
        """A huge image is judged from parts all over it."""
        if self.palette is not None or not self._samples(np.zeros((1, 1, 1), self._page.dtype)).deep:
            return Brightest()
        level = self._levels[0]
        numbers = level.stored()
        if is_huge(self.shape):
            numbers = np.random.default_rng(0).permutation(numbers)[:SAMPLED_SEGMENTS]
        with blaming(self.name):
            parts = self._segments(level, numbers.tolist(), self._colours + self._alpha)
            return brightest_of(self._samples(values).brightest() for _, values in parts if values is not None)

    def values(self) -> np.ndarray:
        """The stored numbers (H, W, bands), without alpha. Of a huge image, only every so many rows and columns."""
        level = self._levels[0]
        step = math.ceil(math.sqrt(16 * math.prod(self.shape) / MAX_PIXELS)) if is_huge(self.shape) else 1
        shape = -(-level.shape[0] // step), -(-level.shape[1] // step), len(self._colours)
        with blaming(self.name):
            whole = np.zeros(shape, np.uint8 if self._page.dtype == bool else self._page.dtype)
            for (top, left), values in self._segments(level, level.stored().tolist(), self._colours):
                if values is not None:
                    paste(whole, values[-top % step :: step, -left % step :: step], -(-top // step), -(-left // step))
        return self._upright(whole)


def _image(mode: str, bands: np.ndarray) -> Image.Image:
    return Image.frombytes(mode, bands.shape[1::-1], bands.tobytes())


def _palette(colormap: np.ndarray) -> np.ndarray:
    """It should have 16 bits, but some writers leave it at 8."""
    return (colormap.T >> 8 if colormap.max() > 255 else colormap.T).astype(np.uint8)
