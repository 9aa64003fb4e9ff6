"""A scene, and how it is made from a source's image: fitted to the unit square and reduced, whole or as a pyramid."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ave_env.geometry import SQUARE
from ave_env.scenes.content import pixels_key
from ave_env.scenes.crop import Crop
from ave_env.scenes.source import IGNORED, Label, SceneSource
from ave_env.scenes.tiles import GREY, DecodedPyramid, Pyramid, pyramid_within
from ave_env.support import Array, AVEError, like, to_numpy

OVERVIEW = 768
WHOLE = Crop()
LARGEST_WHOLE = 4096
LARGEST_WHOLE_KEPT = 2048


@dataclass(eq=False)
class Scene:
    """All that is known of one scene. A task reads its truth from this, and no observation holds any of it."""

    pixels: Array
    """uint8 (H, W, 3), which stand for the unit square. Copy them to keep them."""
    objects: np.ndarray | None
    """(K, 5) rows of x, y, width and height as fractions of the scene, and the source's class; None if unknown."""
    index: int = -1
    """Its number in the source."""
    source: SceneSource | None = None
    """Where it came from."""
    frame: Crop = WHOLE
    """The part of the source's image that the scene shows."""
    extent: tuple[float, float] = SQUARE
    """Its width and height. With `fit="keep"` one may be under 1, and the rest of `pixels` is then grey."""

    @property
    def picture(self) -> Array:
        """The pixels in the scene's own shape."""
        height, width = self.pixels.shape[:2]
        return self.pixels[: max(1, round(height * self.extent[1])), : max(1, round(width * self.extent[0]))]

    @cached_property
    def key(self) -> Hashable:
        """For caches. It follows the pixels, as a data set that augments gives other ones for the same index."""
        return pixels_key(to_numpy(self.pixels))

    @cached_property
    def label(self) -> Label:
        """The source's class for it, or a list of them."""
        return None if self.source is None else self.source.label(self.index)

    @property
    def crowds(self) -> np.ndarray:
        """Rows as `objects` has, for regions that hold many objects of a class."""
        crowds = None if self.source is None else self.source.crowds(self.index)
        return self.frame.objects(np.reshape([] if crowds is None else crowds, (-1, 5)))

    def masks(self, size: int) -> np.ndarray | None:
        """The source's class (size, size) at each place, -1 for background and -2 to ignore; None if unknown."""
        whole = None if self.source is None else self.source.masks(self.index)
        if whole is None:
            return None
        if not isinstance(whole, np.ndarray) or whole.ndim != 2 or whole.dtype.kind not in "iu" or not whole.size:
            raise AVEError(f"The masks of scene {self.index} must be whole numbers (H, W), not {kind_of(whole)}.")
        return self.frame.masks(whole, (size, size), IGNORED)


class LargeScene(Scene):
    """One that is sensed from a pyramid. Its `pixels` are an overview, made when they are first asked for."""

    def __init__(self, pyramid: Pyramid, *known: Any) -> None:
        super().__init__(None, *known)
        del self.pixels
        self.pyramid = pyramid
        self.same_kind_as: Array = np.zeros(0)
        """`pixels` will be this kind of array, as those of the scenes beside it are."""

    @cached_property
    def pixels(self) -> Array:
        side = min(OVERVIEW, self.side)
        return like(self.view(WHOLE, side, side), self.same_kind_as)

    @cached_property
    def key(self) -> Hashable:
        if self.source is None or isinstance(self.pyramid, DecodedPyramid):
            return super().key
        return id(self.source), self.source.name(self.index), self.index  # A file's tiles are the same every time.

    @property
    def side(self) -> int:
        """The pixels across the unit square, at full resolution."""
        return round(max(self.frame.height * self.pyramid.shape[0], self.frame.width * self.pyramid.shape[1]))

    def _in_pixels(self, part: Crop) -> tuple[np.ndarray, np.ndarray]:
        """The start and the length, x first, of part of the unit square."""
        scale = np.multiply(self.frame[2:4], self.pyramid.shape[::-1])
        return np.multiply(self.frame[:2], self.pyramid.shape[::-1]) + scale * part[:2], scale * part[2:4]

    def on_pixels(self, part: Crop) -> tuple[Crop, np.ndarray]:
        """The part, widened to whole pixels, and its height and width in them."""
        origin, scale = self._in_pixels(WHOLE)
        start, length = self._in_pixels(part)
        low = np.floor(start + 1e-6)
        shape = np.maximum(np.ceil(start + length - 1e-6) - low, 1)
        return Crop(*((low - origin) / scale).tolist(), *(shape / scale).tolist()), shape[::-1].astype(int)

    def view(self, part: Crop, height: int, width: int, tile: Callable[[int], np.ndarray] | None = None) -> np.ndarray:
        """A picture of part of the unit square. `tile` may stand in for the pyramid's own, as a cache of them does."""
        start, length = self._in_pixels(part)
        level = int(np.clip(np.log2((length / (width, height)).prod()) // 2, 0, self.pyramid.levels - 1))
        low = np.rint(start / 2**level).astype(int)
        high = np.maximum(np.rint((start + length) / 2**level).astype(int), low + 1)
        return reduced(self.pyramid.read(level, slice(low[1], high[1]), slice(low[0], high[0]), tile), height, width)


def kind_of(array: object) -> str:
    return f"{getattr(array, 'dtype', type(array).__name__)} of shape {getattr(array, 'shape', '?')}"


def reduced(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    if pixels.shape[:2] == (height, width):
        return pixels
    import cv2

    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)


def uses_pyramids(size: int, fit: str) -> bool:
    """Whether, with these settings, images larger than an overview are held as pyramids."""
    return size > (LARGEST_WHOLE_KEPT if fit == "keep" else LARGEST_WHOLE)


def load_scene(source: SceneSource, index: int, size: int, fit: str, for_zooming: bool = False) -> Scene:
    """Scene `index`, fitted and reduced to `size`. A small image is never enlarged.

    `for_zooming` keeps a large image's finest pixels at once, which spares a second decoding when they are read.
    """
    if uses_pyramids(size, fit):
        held = _pyramid_or_pixels(source, index, size, fit, for_zooming)
    else:
        held = _image(source, index, size)
    pixels, frame = (None, _frame(held.shape, fit)) if isinstance(held, Pyramid) else _squared(held, size, fit)
    objects = source.objects(index)
    if objects is not None:
        objects = frame.objects(np.asarray(objects).reshape(-1, 5))
    extent = (1 / frame.width, 1 / frame.height) if fit == "keep" else SQUARE
    known = objects, index, source, frame, extent
    scene = LargeScene(held, *known) if isinstance(held, Pyramid) else Scene(pixels, *known)
    if source.augmented and source.labelled != "none":
        scene.label = source.label(index)  # Asked later, it might be the label of other pixels.
    return scene


def _image(source: SceneSource, index: int, size: int) -> np.ndarray:
    pixels = source.image(index, size)
    if not isinstance(pixels, np.ndarray) or pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise AVEError(f"Scene {source.name(index)} must be a uint8 array of shape (H, W, 3), not {kind_of(pixels)}.")
    return pixels


def _pyramid_or_pixels(source: SceneSource, index: int, size: int, fit: str, for_zooming: bool) -> Pyramid | np.ndarray:
    bounded = min if fit == "crop" else max
    if (tiled := source.tiled(index)) and max(tiled.shape) > OVERVIEW:
        return pyramid_within(tiled, bounded(tiled.shape), size)

    def decode() -> np.ndarray:
        pixels = _image(source, index, size)
        scale = min(1, size / bounded(pixels.shape[:2]))
        return reduced(pixels, *(max(1, round(length * scale)) for length in pixels.shape[:2]))

    pixels = decode()
    if max(pixels.shape) <= OVERVIEW:
        return pixels
    if source.augmented:
        return DecodedPyramid(pixels, None)
    pyramid = DecodedPyramid(pixels, decode)
    if for_zooming:
        pyramid.keep_fine(pixels)
    return pyramid


def _frame(shape: tuple[int, ...], fit: str) -> Crop:
    """The part of an image that the unit square shows."""
    height, width = shape[:2]
    if fit == "squash" or height == width:
        return WHOLE
    if fit == "crop":
        side = min(height, width)
        return Crop.at(shape, ((height - side) // 2, (width - side) // 2), (side, side))
    side = max(height, width)
    return Crop.at(shape, (0, 0) if fit == "keep" else (-((side - height) // 2), -((side - width) // 2)), (side, side))


def _squared(pixels: np.ndarray, size: int, fit: str) -> tuple[np.ndarray, Crop]:
    height, width = pixels.shape[:2]
    if fit == "squash" or height == width:
        return reduced(pixels, min(height, size), min(width, size)), WHOLE
    if fit == "crop":
        side = min(height, width, size)
        frame = _frame(pixels.shape, fit)
        return reduced(frame.pixels(pixels), side, side), frame
    side = min(max(height, width), size)
    height, width = (max(1, round(extent * side / max(height, width))) for extent in (height, width))
    frame = _frame((height, width), fit)
    top = round(-frame.y * height)
    left = round(-frame.x * width)
    square = np.full((side, side, 3), GREY, np.uint8)
    square[top : top + height, left : left + width] = reduced(pixels, height, width)
    return square, frame
