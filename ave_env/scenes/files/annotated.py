"""Image files with object annotations, as COCO, YOLO and VOC have."""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ave_env.scenes.classes import tidied
from ave_env.scenes.files.image_files import ImageFiles
from ave_env.scenes.files.masks import Masks
from ave_env.scenes.images import shapes
from ave_env.scenes.source import BrokenSceneError
from ave_env.support import AVEError, digest

OVERHANG = 1.05
"""Tools let a box reach a little past the edge."""
MOST_ASKED = 1000

Rows = Sequence[Sequence[float]]
"""Each is an image's index, then x, y, width and height as fractions of its stated size, and a class."""


class _Boxes:
    def __init__(self, rows: Rows, paths: Sequence[str]) -> None:
        table = np.array(rows, np.float64).reshape(-1, 6)
        if len(wrong := table[~np.isfinite(table).all(1) | (table[:, 3:5] < 0).any(1)]):
            raise AVEError(f"The annotation of {paths[int(wrong[0, 0])]} has a box that is negative or not a number.")
        table = table[np.argsort(table[:, 0], kind="stable")]
        self.starts = np.searchsorted(table[:, 0], np.arange(len(paths) + 1))
        self.table = table[:, 1:].astype(np.float32)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.table[self.starts[index] : self.starts[index + 1]]

    def hashed(self) -> str:
        return hashlib.sha256(self.starts.tobytes() + self.table.tobytes()).hexdigest()


class AnnotatedFiles(ImageFiles):
    """A scene's labels are the classes of its objects. It is squashed, so that none is cropped away."""

    fit = "squash"

    def __init__(
        self,
        root: Path,
        paths: Sequence[str],
        classes: Sequence[str],
        rows: Rows,
        stated: np.ndarray | None = None,
        masks: Masks | None = None,
        crowds: Rows = (),
        undecided: np.ndarray | None = None,
    ) -> None:
        """A row with no width labels the scene but has no box. `undecided` is a mask (N, C).

        `stated` (N, 2) is the height and width that the annotations give each image, or 1 and 1 where they give none.
        Without it, rows are fractions of the upright image.
        """
        if not paths:
            raise AVEError(f"The annotations for {root} list no images.")
        classes = [tidied(name, f"The annotation of {root}") for name in classes]
        if len(set(classes)) < len(classes):
            twice = next(name for name in classes if classes.count(name) > 1)
            raise AVEError(f"The annotations for {root} have two classes named {twice!r}. Rename one.")
        super().__init__(root, paths, classes=tuple(classes))
        self.labelled = "multi"
        self._stated = stated
        self._masks = masks
        self._objects = _Boxes(rows, paths)
        self._crowds = _Boxes(crowds, paths)
        self._undecided = undecided if undecided is not None and undecided.any() else None

    def upright(self, index: int) -> bool:
        """A quarter turn is applied only where the stated size is that of the upright picture."""
        if self._stated is None or self._stated[index].max() == 1:
            return True
        stored, upright = shapes(self.image_file(index))
        height, width = self._stated[index]
        return stored != upright and (height - width) * (upright[0] - upright[1]) > 0

    def _possible_sizes(self, index: int) -> dict[str, np.ndarray]:
        """Of the stated size and the image's own, those in which the boxes may have been drawn."""
        assert self._stated is not None
        stated = self._stated[index]
        try:
            stored, upright = shapes(self.image_file(index))
        except BrokenSceneError:  # It is reported, or skipped, when it is decoded.
            return {"same": stated}
        own = np.array(upright if stored == upright or self.upright(index) else stored)
        boxes = np.vstack([self._objects[index], self._crowds[index]])
        if np.allclose(stated, own, rtol=0.01, atol=1):
            return {"same": stated}
        if stated.max() == 1 or not len(boxes):
            return {"same": own}
        reach = (boxes[:, :2] + boxes[:, 2:4]).max(0)[::-1] * stated
        sizes = {"own": own} if (stated == own[::-1]).all() else {"own": own, "stated": stated}
        return {kind: size for kind, size in sizes.items() if (reach <= OVERHANG * size).all()}

    @cached_property
    def _usual_size(self) -> str | None:
        """Which of two different sizes the boxes follow, if all the images that show it agree."""
        asked = map(self._possible_sizes, range(0, len(self), len(self) // MOST_ASKED + 1))
        shown = {kind for sizes in asked if len(sizes) == 1 for kind in sizes} - {"same"}
        return shown.pop() if len(shown) == 1 else None

    def _drawn_size(self, index: int) -> np.ndarray:
        """The height and width that the annotations' pixels refer to. An image may have been resized since."""
        assert self._stated is not None
        sizes = self._possible_sizes(index)
        if len(sizes) == 1:
            return next(iter(sizes.values()))
        if self._usual_size in sizes:
            return sizes[self._usual_size]
        height, width = self._stated[index]
        raise BrokenSceneError(
            f"The annotation of {self.image_file(index)} gives its size as {width:g}×{height:g}, which isn't "
            "the image's, and the boxes don't show which is meant. Correct the size, or restore the image."
        )

    def _placed(self, rows: np.ndarray, index: int) -> np.ndarray:
        rows = rows[rows[:, 2] > 0]
        if self._stated is not None and len(rows):
            rows[:, :4] *= np.tile((self._stated[index] / self._drawn_size(index))[::-1], 2)
        return rows

    def label(self, index: int) -> list[int]:
        return sorted({int(label) for label in self._objects[index][:, 4]})

    def objects(self, index: int) -> np.ndarray:
        return self._placed(self._objects[index], index)

    def most_objects(self) -> int:
        return int(np.diff(self._objects.starts).max())

    def crowds(self, index: int) -> np.ndarray:
        return self._placed(self._crowds[index], index)

    def undecided(self, index: int) -> list[int]:
        return [] if self._undecided is None else np.flatnonzero(self._undecided[index]).tolist()

    def masks(self, index: int) -> np.ndarray | None:
        if self._masks is None:
            return None
        height, width = shapes(self.image_file(index))[1] if self._stated is None else self._drawn_size(index)
        return self._masks(index, int(height), int(width))

    def boxes_fingerprint(self) -> str:
        return digest(super().fingerprint(), self._objects.hashed(), self._stated is None)

    def boxes_and_masks_fingerprint(self) -> str:
        boxes = self.boxes_fingerprint()
        return boxes if self._masks is None else digest(boxes, self._masks.fingerprint())

    def fingerprint(self) -> str:
        parts = []
        if self._masks is None and len(self._crowds.table):  # With masks, COCO's whole file is covered.
            parts.append(self._crowds.hashed())
        if self._undecided is not None:
            parts.append(hashlib.sha256(self._undecided.data).hexdigest())
        rest = self.boxes_and_masks_fingerprint()
        return digest(rest, parts) if parts else rest


def upright_box(x: float, y: float, width: float, height: float, degrees: float) -> tuple[float, float, float, float]:
    """The smallest upright box around one that is turned about its middle, as CVAT's `rotation` says. In pixels."""
    if not degrees:
        return x, y, width, height
    cosine = abs(math.cos(math.radians(degrees)))
    sine = abs(math.sin(math.radians(degrees)))
    across = width * cosine + height * sine
    down = width * sine + height * cosine
    return x + (width - across) / 2, y + (height - down) / 2, across, down


def stated_size(height: object, width: object) -> tuple[float, float]:
    """As `AnnotatedFiles` takes it. Some tools write 0, or nothing."""
    size = float(height or 0), float(width or 0)  # type: ignore[arg-type]
    if not all(0 <= side < 2**31 for side in size):
        raise ValueError(f"its size is {width}×{height}")
    return size if min(size) >= 1 else (1, 1)
