"""COCO's average precision, as pycocotools computes it, under many weightings of the scenes at once."""

from collections.abc import Sequence

import numpy as np

OVERLAPS = np.linspace(0.5, 0.95, 10)
"""The intersections over union that AP is averaged over."""
RECALLS = np.linspace(0, 1, 101)
MOST_DETECTIONS = 100
"""Of one class in one scene."""
HIT = 1
FALSE_ALARM = 0
IGNORED = -1


def likeliest_of_each_class(detections: np.ndarray) -> np.ndarray:
    """The rows (x, y, width, height, confidence, class) that count, the likeliest first."""
    ranked = detections[np.argsort(-detections[:, 4], kind="stable")]
    counts = np.ones(len(ranked), bool)
    for label in np.unique(ranked[:, 5]):
        counts[np.flatnonzero(ranked[:, 5] == label)[MOST_DETECTIONS:]] = False
    return ranked[counts]


def verdicts(detections: np.ndarray, truth: np.ndarray, largest: float = np.inf) -> np.ndarray:
    """What each detection is (K, 10), at each of the `OVERLAPS`. Objects of an area over `largest` don't count.

    The detections come the likeliest first. The truth's rows are x, y, width, height, class, and 1 for a crowd.
    """
    from pycocotools import mask

    unmatched = np.where(detections[:, 2] * detections[:, 3] > largest, IGNORED, FALSE_ALARM)
    found = np.tile(unmatched[:, None], len(OVERLAPS)).astype(np.int8)
    if not len(detections) or not len(truth):
        return found
    is_crowd = truth[:, 5] > 0
    counts = counted(truth, largest)
    overlaps = mask.iou(detections[:, :4].tolist(), truth[:, :4].tolist(), is_crowd.tolist())
    overlaps[detections[:, 5, None] != truth[:, 4]] = 0
    free = np.ones((len(OVERLAPS), len(truth)), bool)
    for row in np.flatnonzero(overlaps.max(1) >= OVERLAPS[0]):
        fits = free & (overlaps[row] >= OVERLAPS[:, None])
        # An object that counts goes before one that doesn't, then the closest, and of equals the last.
        merit = np.where(fits, overlaps[row] + counts, -1)
        levels = np.flatnonzero(fits.any(1))
        best = len(truth) - 1 - merit[levels, ::-1].argmax(1)
        found[row, levels] = np.where(counts[best], HIT, IGNORED)
        free[levels, best] = is_crowd[best]
    return found


def counted(truth: np.ndarray, largest: float = np.inf) -> np.ndarray:
    """Which of the truth's rows must be found."""
    return (truth[:, 5] == 0) & (truth[:, 2] * truth[:, 3] <= largest)


def average_precision(
    detections: Sequence[np.ndarray], objects: Sequence[np.ndarray], weights: np.ndarray
) -> np.ndarray:
    """AP (R,) under weights (R, N) of the scenes, averaged over the classes that have an object. NaN if none has.

    Each scene has rows of a class, a confidence and its `verdicts`; and the class of each object that counts.
    """
    rows = np.vstack(detections)
    scenes = np.repeat(np.arange(len(detections)), [len(each) for each in detections])
    order = np.argsort(-rows[:, 1], kind="stable")
    rows = rows[order]
    scenes = scenes[order]
    labels = np.concatenate(objects)
    homes = np.repeat(np.arange(len(objects)), [len(each) for each in objects])
    by_scene = np.ascontiguousarray(weights.T, np.float64)  # (N, R)

    totals = np.zeros(len(weights))
    classes = np.zeros(len(weights))
    for label in np.unique(labels):
        wanted = by_scene[homes[labels == label]].sum(0)
        own = rows[:, 0] == label
        totals += np.mean([_area(column, scenes[own], wanted, by_scene) for column in rows[own, 2:].T], axis=0)
        classes += wanted > 0
    return np.divide(totals, classes, out=np.full(len(weights), np.nan), where=classes > 0)


def _area(ranked: np.ndarray, scenes: np.ndarray, wanted: np.ndarray, by_scene: np.ndarray) -> np.ndarray:
    """Under one class's curve of precision against recall (R,). Only the hits are points on it that matter."""
    from scipy.sparse import csr_array

    is_hit = ranked == HIT
    is_false = ranked == FALSE_ALARM
    hits = by_scene[scenes[is_hit]].cumsum(0)  # (H, R)
    next_hit = is_hit.cumsum()[is_false]
    between = csr_array((np.ones(len(next_hit)), (next_hit, scenes[is_false])), (len(hits) + 1, len(by_scene)))
    false_alarms = (between @ by_scene).cumsum(0)[:-1]
    precision = hits / (hits + false_alarms + np.spacing(1))
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    reached = np.searchsorted(RECALLS, hits / np.maximum(wanted, np.spacing(1)), side="right")
    return (best_from_here * np.diff(reached, axis=0, prepend=0)).sum(0) / len(RECALLS)
