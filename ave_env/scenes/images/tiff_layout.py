"""Where a TIFF keeps its main image: the pages of its levels and channels, and the tiles or strips of each."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np

from ave_env.scenes.images.slide import halvings

COLOURS = ("red", "green", "blue")
UNNAMED_AXES = "IQ"

_damage: ContextVar[list[str] | None] = ContextVar("tiff_damage", default=None)
JPEG = (6, 7, 33007, 34892)
JPEG_2000 = (33003, 33004, 33005, 34712)
CODESTREAM = b"\xff\x4f\xff\x51"
SECOND_BAND_STEP = 42
"""This far after the start of a JPEG 2000 codestream, a byte says how many pixels share a value of the second band."""
MOST_BYTES = 2**30
ROWS = 256
"""A page that is one uncompressed strip is read this many rows at a time."""


def _note_damage(record: logging.LogRecord) -> bool:
    if (damage := _damage.get()) is not None and record.levelno >= logging.ERROR:
        damage.append(record.getMessage().rpartition("> ")[2])
    return damage is None


logging.getLogger("tifffile").addFilter(_note_damage)


@contextmanager
def refusing_damage() -> Iterator[None]:
    """tifffile logs an error at a level or a tag that is cut off, and goes on without it."""
    damage: list[str] = []
    token = _damage.set(damage)
    try:
        yield
    finally:
        _damage.reset(token)
    if damage:
        raise ValueError(f"it is truncated or damaged ({damage[0]}). Copy it again")


def pages_by_level(tiff: Any) -> dict[int, list[Any]]:
    """The pages of the largest image, as labels and overviews are smaller, at each halving that the file has."""
    if not tiff.pages or any(start >= tiff.filehandle.size for start in tiff.pages.first.subifds or ()):
        raise ValueError("it is truncated, and lacks the list of some of its pixels. Copy it again")
    main = max(tiff.series, key=lambda series: math.prod(shape_of(series.keyframe)))
    levels = {0: _channels(main, tiff)}
    for series in main.levels[1:]:
        if level := halvings(shape_of(main.keyframe), shape_of(series.keyframe)):
            levels[level] = _channels(series, tiff)
    return levels


def shape_of(page: Any) -> tuple[int, int]:
    return page.imagelength, page.imagewidth


def _channels(series: Any, tiff: Any) -> list[Any]:
    """A page for each channel, of the first time and depth."""
    page = series.keyframe
    count = math.prod(series.shape) // max(1, page.size)
    stacked = [(axis, size) for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "YXS"]
    axes = [axis for axis, _ in stacked]
    numbers = range(1)
    if count > 1 and page.samplesperpixel == 1 and page.bitspersample > 1 and page.colormap is None:
        if "C" in axes:
            sizes = [size for _, size in stacked[axes.index("C") :]]
            numbers = range(0, math.prod(sizes), math.prod(sizes[1:]))
        elif set(axes) <= set(UNNAMED_AXES):
            if count != len(COLOURS):
                raise ValueError(
                    f"it has {count} grey pages, and doesn't say whether they are channels or separate images. "
                    "Save it as one page with several bands, or as OME-TIFF"
                )
            numbers = range(count)
    # OME-TIFF may keep channels in other files, each of which is a scene of its own.
    pages = [each for each in map(series.__getitem__, numbers) if each is not None and each.parent is tiff]
    return pages or [page]


def colour_bands(tiff: Any, page: Any, bands: list[int]) -> list[int]:
    """Those that the file names red, green and blue, or else the first three. Others, such as infrared, don't show."""
    named: dict[str, int] = {}
    with suppress(ElementTree.ParseError, ValueError):  # Pixels are worth reading even if their description isn't.
        for item in ElementTree.fromstring(page.tags.valueof("GDAL_METADATA") or "<none/>").iterfind("Item[@sample]"):
            if item.get("role") in ("colorinterp", "description"):
                named.setdefault(str(item.text).lower(), int(item.attrib["sample"]))
        channels = ElementTree.fromstring(tiff.ome_metadata or "<none/>").iterfind(".//{*}Channel")
        for band, channel in enumerate(channels):
            named.setdefault(channel.get("Name", "").lower(), band)
    return [named[colour] for colour in COLOURS] if all(named.get(colour) in bands for colour in COLOURS) else bands[:3]


class Segments:
    """Bands are numbered through a pixel's samples, a page's planes, and the level's pages."""

    def __init__(self, pages: list[Any], file: Any) -> None:
        self.page = page = pages[0].keyframe
        self.shape = shape_of(page)
        self._planes, *_, self._samples = page.shaped
        self.bands = len(pages) * page.samplesperpixel
        self._plain = page.is_final and not page.is_tiled and len(page.dataoffsets) == self._planes
        rows = min(ROWS if self._plain else page.rowsperstrip, self.shape[0])
        self.segment = (page.tilelength, page.tilewidth) if page.is_tiled else (rows, self.shape[1])
        self.grid = -(-self.shape[0] // self.segment[0]), -(-self.shape[1] // self.segment[1])
        if math.prod(self.segment) * self._samples * page.dtype.itemsize > MOST_BYTES:
            raise ValueError(f"it is stored in parts of {self.segment[::-1]} px, which is too much. Save it in tiles")
        self._keyframes = [each.keyframe for each in pages]
        self._decoders = [keyframe.decode for keyframe in self._keyframes]
        self._offsets = np.array([each.dataoffsets for each in pages], np.int64)
        self._lengths = np.array([each.databytecounts for each in pages], np.int64)
        where = f"of its {self.shape[1]:,}×{self.shape[0]:,} level"
        needed = self._planes * (1 if self._plain else math.prod(self.grid))
        if self._offsets.shape != self._lengths.shape or self._offsets.shape[1] < needed:
            raise ValueError(f"it lists too few parts {where}. Copy or export it again")
        self._lengths[self._offsets == 0] = 0
        if not self._lengths.any() or (self._offsets + self._lengths > file.size).any():
            raise ValueError(f"it is truncated: the pixels {where} aren't all there. Copy it again")
        self.gives_rgb = page.compression in JPEG or (page.compression in JPEG_2000 and self._is_subsampled(file))
        """Whether the codec itself turns luma and chroma into RGB."""

    def _is_subsampled(self, file: Any) -> bool:
        file.seek(int(self._offsets.flat[self._lengths.argmax()]))
        sizes = file.read(512).partition(CODESTREAM)[2]
        return sizes[SECOND_BAND_STEP : SECOND_BAND_STEP + 1] > b"\1"

    def stored(self) -> np.ndarray:
        """The numbers of the segments that the writer didn't leave out."""
        count = math.prod(self.grid)
        return np.arange(count) if self._plain else np.flatnonzero(self._lengths[0, :count])

    def corner(self, number: int) -> tuple[int, int]:
        row, column = divmod(number, self.grid[1])
        return row * self.segment[0], column * self.segment[1]

    def values(self, file: BinaryIO, number: int, bands: list[int]) -> np.ndarray | None:
        """(H, W, bands), up to the image's edge. None if the writer left the segment out."""
        top, left = self.corner(number)
        shape = min(self.segment[0], self.shape[0] - top), min(self.segment[1], self.shape[1] - left)
        planes = {plane: self._plane(file, plane, number, shape) for plane in {band // self._samples for band in bands}}
        present = {plane: values for plane, values in planes.items() if values is not None}
        if not present:
            return None
        if bands == list(range(self._samples)):
            return present[0]
        values = np.zeros((*shape, len(bands)), self.page.dtype)
        for place, band in enumerate(bands):
            plane, sample = divmod(band, self._samples)
            if plane in present:
                values[..., place] = present[plane][..., sample]
        return values

    def _plane(self, file: BinaryIO, plane: int, number: int, shape: tuple[int, int]) -> np.ndarray | None:
        page, plane = divmod(plane, self._planes)
        if self._plain:
            kind = self.page.dtype.newbyteorder(self.page.parent.byteorder)
            row_bytes = shape[1] * self._samples * kind.itemsize
            file.seek(int(self._offsets[page, plane]) + number * self.segment[0] * row_bytes)
            return np.frombuffer(file.read(shape[0] * row_bytes), kind).reshape(*shape, self._samples)
        number += plane * (self._offsets.shape[1] // self._planes)
        if not (length := int(self._lengths[page, number])):
            return None
        file.seek(int(self._offsets[page, number]))
        keyframe = self._keyframes[page]
        tables = {"jpegtables": keyframe.jpegtables, "jpegheader": keyframe.jpegheader}
        values = self._decoders[page](file.read(length), number, **tables)[0][0, : shape[0], : shape[1]]
        if values.shape[:2] != shape:
            raise ValueError(f"its part {number:,} is too small")
        return values
