"""The protocol of a scene source, and how its images become square scenes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ave_env.errors import AVEError
from ave_env.files import digest

FITS = ("crop", "squash", "pad")
PAD_GREY = 128

LabelKind = Literal["single", "multi", "none"]
Label = int | Sequence[int] | None


class BrokenSceneError(AVEError):
    """An image that can't be read."""


class SceneSource(ABC):
    """Numbered scenes. Implement `__len__` and `image`, and `label` where there are labels.

    Methods are called from several threads at once.
    """

    labelled: LabelKind = "single"
    """One class for each scene, any number of them, or no labels at all."""
    classes: Sequence[str] | None = None
    """What the labels index. None means that they index the model's classes."""
    fit: str = "crop"
    """How a scene is made square, unless the user says otherwise."""
    fits: Sequence[str] = FITS
    """The ways that it can be; a pack was fitted once and for all."""
    generated: bool = False
    """Whether scenes are made so quickly that caching them would only cost time."""
    default_model: str | None = None
    """The model that suits these scenes, where that is not the usual one."""

    def __deepcopy__(self, memo: object) -> "SceneSource":
        return self  # Gymnasium deep-copies keywords, and a source is large and never changes.

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def image(self, index: int, size: int) -> np.ndarray:
        """uint8 RGB pixels (H, W, 3). They may be reduced, while the shorter side keeps `size`."""

    def label(self, index: int) -> Label:
        """The scene's class; or, for `labelled = "multi"`, all the classes in it."""
        return None

    def name(self, index: int) -> str:
        return str(index)

    def objects(self, index: int) -> np.ndarray | None:
        """(K, 5) rows of x, y, width, height as fractions of the image, and class; None if unknown."""
        return None

    def fingerprint(self) -> str | None:
        """A string that changes whenever the scenes do. With None, no result is ever reused."""
        return None


class Subset(SceneSource):
    """Some of a source's scenes, in a given order."""

    def __init__(self, source: SceneSource, indices: np.ndarray) -> None:
        self.source, self.indices = source, np.asarray(indices)
        self.labelled, self.classes, self.fit = source.labelled, source.classes, source.fit
        self.fits, self.generated, self.default_model = source.fits, source.generated, source.default_model

    def __len__(self) -> int:
        return len(self.indices)

    def original(self, index: int) -> int:
        return int(self.indices[index])

    def image(self, index: int, size: int) -> np.ndarray:
        return self.source.image(self.original(index), size)

    def label(self, index: int) -> Label:
        return self.source.label(self.original(index))

    def name(self, index: int) -> str:
        return self.source.name(self.original(index))

    def objects(self, index: int) -> np.ndarray | None:
        return self.source.objects(self.original(index))

    def fingerprint(self) -> str | None:
        whole = self.source.fingerprint()
        return whole and digest(whole, self.indices.tolist())


class Scene(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) uint8, which stand for the unit square; neither side is over the size
    objects: np.ndarray | None  # (K, 5), as fractions of the scene


def load_scene(source: SceneSource, index: int, size: int, fit: str) -> Scene:
    """Scene `index`, made square and reduced to `size`. A small image is never enlarged."""
    pixels = source.image(index, size)
    if not isinstance(pixels, np.ndarray) or pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        found = f"{getattr(pixels, 'dtype', type(pixels).__name__)} of shape {getattr(pixels, 'shape', '?')}"
        raise AVEError(f"Scene {source.name(index)} must be a uint8 array of shape (H, W, 3), not {found}.")
    pixels, scale, shift = _squared(pixels, size, fit)
    objects = source.objects(index)
    if objects is not None:
        start = objects[:, :2] * scale + shift
        low, high = start.clip(0, 1), (start + objects[:, 2:4] * scale).clip(0, 1)
        objects = np.hstack([low, high - low, objects[:, 4:]]).astype(np.float32)[(high > low).all(1)]
    return Scene(pixels, objects)


def _squared(pixels: np.ndarray, size: int, fit: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fitted pixels, and the (x, y) scale and shift from fractions of the image to those of the scene."""
    height, width = pixels.shape[:2]
    if fit == "squash" or height == width:
        return reduced(pixels, min(height, size), min(width, size)), np.ones(2), np.zeros(2)
    if fit == "crop":
        side = min(height, width)
        top, left = (height - side) // 2, (width - side) // 2
        square = reduced(pixels[top : top + side, left : left + side], min(side, size), min(side, size))
        return square, np.array([width, height]) / side, -np.array([left, top]) / side
    side = min(max(height, width), size)
    height, width = (max(1, round(extent * side / max(height, width))) for extent in (height, width))
    top, left = (side - height) // 2, (side - width) // 2
    square = np.full((side, side, 3), PAD_GREY, np.uint8)
    square[top : top + height, left : left + width] = reduced(pixels, height, width)
    return square, np.array([width, height]) / side, np.array([left, top]) / side


def reduced(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    if pixels.shape[:2] == (height, width):
        return pixels
    import cv2

    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
