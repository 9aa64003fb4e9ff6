"""Semantic segmentation: a class, or background, for each place."""

import colorsys
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ave_env.scenes import IGNORED, Crop, Scene
from ave_env.support import Array, AVEError, like, namespace, to_numpy
from ave_env.tasks.classes import MappingClasses
from ave_env.tasks.depiction import TOP, Depiction, Guess, layer
from ave_env.tasks.probability import log_softmax
from ave_env.tasks.task import Outcomes

SIZE = 224
"""Rewards are found from the truth at this size, or the map's if that is larger."""
MOST_COUNTED = 4096
"""Of a mask's rows, and of its columns. Where it has more, so many are counted, evenly spaced."""
MOST_TRIED = 10_000
GOLDEN_TURN = 0.381966


class _Pixels(NamedTuple):
    """How many of a mask's pixels each class has in each cell of the map. Pairs with none are left out."""

    cells: np.ndarray
    classes: np.ndarray
    counts: np.ndarray


_COUNTED: WeakKeyDictionary[Scene, dict[int, _Pixels]] = WeakKeyDictionary()
"""By the map's size, for as long as a scene is loaded, so that all policies and budgets share one reading."""


class Segment(MappingClasses):
    """The belief is every class's map (B, C, M, M), and background has the logit 0. Nothing is enlarged for each class.

    Within this file, class 0 is background and the model's classes count from 1.
    """

    metric = "mIoU"
    fingerprint = "mIoU of every pixel"

    def prepare(self) -> None:
        tried = range(0, len(self.source), len(self.source) // MOST_TRIED + 1)
        if all(self.source.masks(index) is None for index in tried):
            raise AVEError(
                "The segment task needs scenes with masks, and these have none. Pass COCO data with outlines, "
                "YOLO polygons or index PNGs as --data, without --unlabelled."
            )
        self.prepare_maps("segment", self.source)
        self._cells = self.spec.logits_shape[-1] if self.observer else 1
        self._size = max(SIZE, self._cells)
        self._cell_of = ((np.arange(self._size) + 0.5) * self._cells / self._size).astype(np.int64)

    def goals(self, scene: Scene) -> Sequence[int]:
        """A scene with no mask, or with no place that counts, has nothing to be scored against."""
        return (0,) if len(self._pixels(scene).counts) else ()

    def _pixels(self, scene: Scene) -> _Pixels:
        """Those of the scene's own mask, in the source's classes."""
        by_size = _COUNTED.setdefault(scene, {})
        if self._cells not in by_size:
            masks = self.source.masks(scene.index)
            if masks is None:
                masks = np.array([[IGNORED]])
            elif not isinstance(masks, np.ndarray) or masks.ndim != 2 or masks.dtype.kind not in "iu" or not masks.size:
                raise AVEError(f"The masks of scene {scene.index} must be whole numbers (H, W).")
            by_size[self._cells] = _count(masks, scene.frame, self._cells)
        return by_size[self._cells]

    def truth(self, scene: Scene, goal: int) -> np.ndarray:
        """The model's class (S, S) at each place, -1 for background and -2 to ignore."""
        masks = scene.masks(self._size)
        if masks is None:
            raise AVEError(f"Scene {self.source.name(scene.index)} has no masks.")
        return self._translated(masks)

    def _translated(self, labels: np.ndarray) -> np.ndarray:
        translated = labels.copy()
        translated[labels >= 0] = self.classes.translated(labels[labels >= 0])
        return translated

    def log_likelihood(self, belief: Array, truth: Array) -> Array:
        """The mean over the places that count."""
        xp = namespace(belief)
        cell_of = like(self._cell_of, belief)
        episodes = xp.arange(len(belief), device=belief.device)[:, None, None]
        classes = xp.clip(xp.astype(truth, xp.int64) + 1, 0, None)
        each = _log_chances(belief)[episodes, classes, cell_of[:, None], cell_of]  # (B, S, S)
        counts = xp.astype(truth != IGNORED, xp.float32)
        return xp.sum(each * counts, axis=(1, 2)) / xp.clip(xp.sum(counts, axis=(1, 2)), 1.0, None)

    def outcome(self, belief: Array, truth: Array) -> Array:
        """The mean IoU of this scene alone."""
        pixels = (_count(masks, Crop(), self._cells) for masks in to_numpy(truth))
        return like(_mean_iou(**self._overlaps(to_numpy(belief), pixels)).astype(np.float32), belief)

    def confidence(self, belief: Array) -> Array:
        return 1 - namespace(belief).mean(self.map(belief), axis=(1, 2))

    def map(self, belief: Array) -> Array:
        """The chance that a place's answer is wrong."""
        xp = namespace(belief)
        return 1 - xp.exp(xp.max(_log_chances(belief), axis=1))

    def _answers(self, belief: np.ndarray) -> np.ndarray:
        """The class (M, M) of each cell. It is one that the data has: VOC, say, calls a bench background."""
        known = np.arange(len(belief)) if self.classes.map is None else np.setdiff1d(self.classes.map, -1)
        logits = belief[known]
        return np.where(logits.max(0) > 0, known[logits.argmax(0)] + 1, 0)

    def _overlaps(self, beliefs: np.ndarray, truths: Iterable[_Pixels]) -> dict[str, np.ndarray]:
        """Counts of pixels (B, 1 + C): where the answer and the truth agree on a class, and where each has it."""
        agreed, answered, true = np.zeros((3, len(beliefs), 1 + beliefs.shape[1]), np.int32)
        for row, (cells, classes, counts) in enumerate(truths):
            answers = self._answers(beliefs[row]).ravel()[cells]
            np.add.at(agreed[row], answers, counts * (answers == classes + 1))
            np.add.at(answered[row], answers, counts)
            np.add.at(true[row], classes + 1, counts)
        return {"agreed": agreed, "answered": answered, "true": true}

    def tally(self, belief: np.ndarray, truth: np.ndarray, scenes: Sequence[Scene], goals: np.ndarray) -> Outcomes:
        own = map(self._pixels, scenes)
        return self._overlaps(belief, (pixels._replace(classes=self._translated(pixels.classes)) for pixels in own))

    def aggregate(self, outcomes: Outcomes, weights: np.ndarray) -> np.ndarray:
        """Places are pooled over the scenes, and the IoUs then averaged over the classes."""
        return _mean_iou(*(weights @ outcomes[name].astype(np.float64) for name in ("agreed", "answered", "true")))

    def _name(self, index: int) -> str:
        return self.classes.name(index - 1) if index else "background"

    def _words(self, counts: np.ndarray) -> str:
        """The classes that cover any place, the largest first."""
        present = [index for index in np.argsort(-counts, kind="stable").tolist() if index and counts[index]]
        return ", ".join(map(self._name, present)) or "nothing"

    def describe(self, episode: Outcomes) -> tuple[str, str]:
        return self._words(episode["true"]), self._words(episode["answered"])

    def depict(self, scene: Scene, goal: int, belief: np.ndarray | None, truth: np.ndarray | None) -> Depiction:
        assert truth is not None
        true = np.maximum(truth + 1, 0)
        shown = Depiction(truth=self._words(np.bincount(true.ravel())), truth_layer=_coloured(true))
        shown = shown._replace(objects=np.zeros((0, 5)))
        if belief is None:
            return shown
        answers = self._answers(belief)
        shares = np.bincount(answers.ravel()) / answers.size
        largest = [index for index in np.argsort(-shares)[:TOP].tolist() if shares[index]]
        guesses = [Guess(self._name(index), float(shares[index]), index in true) for index in largest]
        confidence = float(self.confidence(belief[None])[0])
        return shown._replace(guesses=guesses, confidence=confidence, belief_layer=_coloured(answers))


def _log_chances(belief: Array) -> Array:
    xp = namespace(belief)
    return log_softmax(xp.concat([xp.zeros_like(belief[:, :1]), belief], axis=1))


def _count(masks: np.ndarray, frame: Crop, side: int) -> _Pixels:
    """For a map of `side` × `side` cells over this part of the masks."""
    rows, cell_rows = _lines(masks.shape[0], frame.y, frame.height, side)
    columns, cell_columns = _lines(masks.shape[1], frame.x, frame.width, side)
    classes = masks.take(rows, 0).take(columns, 1).astype(np.int32)
    kinds = int(classes.max(initial=0)) + 2
    pairs = (cell_rows[:, None] * side + cell_columns) * kinds + (classes + 1)
    pairs, counts = np.unique(pairs[classes > IGNORED], return_counts=True)
    return _Pixels(*(part.astype(np.int32) for part in (pairs // kinds, pairs % kinds - 1, counts)))


def _lines(count: int, start: float, length: float, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Of so many rows or columns, those that are counted, and the cell that holds the middle of each."""
    kept = min(count, MOST_COUNTED)
    lines = ((np.arange(kept) + 0.5) * count / kept).astype(np.int64)
    cells = np.floor((lines + 0.5 - start * count) * side / (length * count)).astype(np.int64)
    inside = (cells >= 0) & (cells < side)
    return lines[inside], cells[inside]


def _mean_iou(agreed: np.ndarray, answered: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Over the classes that are true or answered anywhere. Any other has no IoU."""
    union = answered + true - agreed
    return (agreed / np.maximum(union, 1)).sum(1) / np.maximum((union > 0).sum(1), 1)


def _coloured(classes: np.ndarray) -> np.ndarray:
    hues = [colorsys.hsv_to_rgb(index * GOLDEN_TURN % 1, 0.85, 255) for index in range(classes.max() + 1)]
    return layer(np.array(hues)[classes], 0.55 * (classes > 0))
