"""From an image's stored numbers to 8-bit RGB. Those of more than 8 bits are scaled alike throughout a data set.

The scale is the least of `DEPTHS` that holds the brightest value. Nodata and transparent pixels don't set it.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ave_env.support import named_lock

DEPTHS = (8, 10, 12, 16, 20, 24, 28, 31, 32, 64)
"""The bits that cameras fill, whatever the file has room for."""


class Brightest(NamedTuple):
    """The highest stored numbers in some deep images."""

    colour: float = 0
    alpha: float = 0
    """GDAL leaves it at 255 in a 16-bit file."""
    floating: float = 0
    """Of floating-point colours, which have no bits to fill."""


Scale = Callable[[], Brightest]
"""Measures a data set. It is called only for a deep image."""


def brightest_of(parts: Iterable[Sequence[float]]) -> Brightest:
    return Brightest(*map(max, zip(Brightest(), *parts, strict=True)))


def measured_once(measure: Callable[[Any], Brightest]) -> Callable[[Any], Brightest]:
    """For a source's `scale` method. Threads that meet deep images at once wait for the first to measure."""

    @wraps(measure)
    def scale(source: Any) -> Brightest:
        with named_lock("measuring"):
            if "_measured_scale" not in vars(source):
                source._measured_scale = measure(source)
            return source._measured_scale

    return scale


class Samples(NamedTuple):
    """Part of an image, as it is stored."""

    colours: np.ndarray
    """(H, W, bands)."""
    alpha: np.ndarray | None = None
    """(H, W, 1)."""
    nodata: float | None = None
    """The value that stands where nothing was measured."""
    bits: int | None = None
    """Those that the file says are filled, where they are fewer than the array has room for."""

    @property
    def deep(self) -> bool:
        return self.bits is None and self.colours.dtype != np.uint8

    def _measured(self) -> np.ndarray:
        """The colours, with 0 wherever there is no data or nothing shows."""
        absent = np.isnan(self.colours)
        if self.nodata is not None:
            absent |= self.colours == self.nodata
        if self.alpha is not None:
            absent |= self.alpha == 0
        return np.where(absent, 0, self.colours) if absent.any() else self.colours

    def brightest(self) -> Brightest:
        if not self.deep:
            return Brightest()
        colour = self._measured().max().item()
        alpha = 0 if self.alpha is None else self.alpha.max().item()
        return Brightest(0, alpha, colour) if self.colours.dtype.kind == "f" else Brightest(colour, alpha)

    def eight_bits(self, scale: Scale) -> np.ndarray:
        """The colours, and then any alpha."""
        if not self.deep:
            bands = self.colours if self.alpha is None else np.dstack([self.colours, self.alpha])
            return bands if self.bits is None else np.rint(bands * np.float32(255 / (2**self.bits - 1))).astype("u1")
        brightest = scale()
        floating = self.colours.dtype.kind == "f"
        if self.colours.dtype.kind != "u" and self._measured().min() < 0:
            raise ValueError("negative pixels have no standard range; save it with 8 or 16 unsigned bits")
        if floating and brightest.floating > 1:
            raise ValueError("floating-point pixels over 1 have no standard range; save the data with 8 or 16 bits")
        colours = _scaled(self.colours, brightest.floating if floating else brightest.colour)
        return colours if self.alpha is None else np.dstack([colours, _scaled(self.alpha, brightest.alpha)])


def _scaled(values: np.ndarray, brightest: float) -> np.ndarray:
    if values.dtype.kind == "f" and brightest <= 1:
        return np.rint(np.nan_to_num(values).clip(0, 1) * 255).astype(np.uint8)
    depth = next(depth for depth in DEPTHS if brightest < 2**depth)
    values = values.astype(np.int64) if values.dtype.kind == "f" else values
    return (values >> (depth - 8)).clip(0, 255).astype(np.uint8)


def on_white(image: Image.Image) -> np.ndarray:
    """The RGB pixels of an 8-bit image."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
