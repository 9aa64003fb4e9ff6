"""One box for each object, from the boxes of many views."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torchvision.ops import box_iou, nms

SAME = 0.5
"""The intersection over union above which two views' boxes are of one object."""
EDGE = 0.01
"""A box is cut if it comes this near to its view's edge, as a fraction of the view."""
CREDIBLE = 0.25
"""A box completes a cut one only if it has this share of that one's confidence."""


def merged(codes: Sequence[np.ndarray], rectangles: Sequence[Any]) -> np.ndarray:
    """Each view's rows (x, y, width, height, confidence, class), placed in the scene and merged, the likeliest first.

    Cut boxes are first made whole, and non-maximum suppression then drops each box that another view saw better.
    A view's own boxes never suppress each other, so a single view gives just what the detector gave.
    """
    if not sum(map(len, codes)):
        return np.zeros((0, 6))
    places = np.array(rectangles, np.float64)
    frames = np.hstack([places[:, :2], places[:, :2] + places[:, 2:]])  # (V, 4) corners
    views = np.repeat(np.arange(len(codes)), [len(code) for code in codes])
    rows = np.vstack(codes)
    within = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])
    corners = np.tile(places[views, :2], 2) + np.tile(places[views, 2:], 2) * within

    kept = []
    for label in np.unique(rows[:, 5]):
        own = np.flatnonzero(rows[:, 5] == label)
        # Ties go by place, so that the order of the views changes nothing.
        own = own[np.lexsort((*corners[own].T, -rows[own, 4]))]
        corners[own] = _made_whole(corners[own], rows[own, 4], views[own], frames)
        kept.append(own[_distinct(corners[own], views[own])])
    order = np.concatenate(kept)
    order = order[np.argsort(-rows[order, 4], kind="stable")]
    return np.hstack([corners[order, :2], corners[order, 2:] - corners[order, :2], rows[order, 4:]])


def _made_whole(corners: np.ndarray, confidences: np.ndarray, views: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """A cut box becomes another view's whole box of that object or, with none, the union of the object's parts.

    The boxes are of one class, and the likeliest come first.
    """
    outwards = np.array([-1, -1, 1, 1])
    margins = EDGE * np.tile(frames[:, 2:] - frames[:, :2], 2)
    at_edge = outwards * (frames[views] - corners) < margins[views]  # (K, 4)
    members = {view: np.flatnonzero(views == view) for view in np.unique(views).tolist()}

    links: list[tuple[int, int]] = []  # Pairs of a cut box, and a box that shows more of its object.
    is_cut = np.zeros(len(corners), bool)
    for view, other in _overlapping(frames, list(members)):
        seen_past = outwards * (frames[other] - frames[view]) > margins[view]
        cut = members[view][(at_edge[members[view]] & seen_past).any(1)]
        if not len(cut):
            continue
        is_cut[cut] = True
        others = members[other]
        # Two boxes are compared only in the part of the scene that both views show.
        same = _overlaps(_clipped(corners[cut], frames[other]), _clipped(corners[others], frames[view])) > SAME
        reaches_past = outwards * (corners[others] - frames[view]) > 0
        same &= (at_edge[cut, None] & reaches_past).any(2)
        same &= confidences[others] >= CREDIBLE * confidences[cut, None]
        matched = same.any(1)
        links += zip(cut[matched].tolist(), others[same.argmax(1)[matched]].tolist(), strict=True)

    whole_of: dict[int, int] = {}
    for part, other in sorted(links):
        if not is_cut[other]:
            whole_of.setdefault(part, other)
    parts = [(part, other) for part, other in links if part not in whole_of and other not in whole_of]
    whole = _united(corners, parts)
    whole[list(whole_of)] = corners[list(whole_of.values())]
    return whole


def _overlapping(frames: np.ndarray, views: list[int]) -> Iterator[tuple[int, int]]:
    """Each ordered pair of these views that share some of the scene."""
    own = frames[views]
    for view in views:
        places = np.flatnonzero(_touching(own, frames[view]))
        yield from ((view, views[place]) for place in places if views[place] != view)


def _touching(corners: np.ndarray, frame: np.ndarray) -> np.ndarray:
    left, top, right, bottom = corners.T
    return (left < frame[2]) & (top < frame[3]) & (right > frame[0]) & (bottom > frame[1])


def _united(corners: np.ndarray, pairs: list[tuple[int, int]]) -> np.ndarray:
    """Each box, grown to hold all that a chain of `pairs` joins it to."""
    ends = np.array(pairs, np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(pairs)), tuple(ends)), shape=(len(corners), len(corners)))
    count, objects = connected_components(graph, directed=False)
    low = np.full((count, 2), np.inf)
    high = np.full((count, 2), -np.inf)
    np.minimum.at(low, objects, corners[:, :2])
    np.maximum.at(high, objects, corners[:, 2:])
    return np.hstack([low, high])[objects]


def _distinct(corners: np.ndarray, views: np.ndarray) -> np.ndarray:
    """Which boxes, given the likeliest first, have no likelier one of their object in another view."""
    ranks = -torch.arange(len(corners), dtype=torch.float64)
    survives = np.zeros(len(corners), bool)
    survives[nms(torch.from_numpy(corners), ranks, SAME).numpy()] = True
    kept = survives.copy()
    for view in np.unique(views[~survives]):
        dropped = np.flatnonzero(~survives & (views == view))
        around = np.hstack([corners[dropped, :2].min(0), corners[dropped, 2:].max(0)])
        rivals = np.flatnonzero(survives & _touching(corners, around))
        overlaps = _overlaps(corners[dropped], corners[rivals])
        # Two parts that one view gave of an object have the same box by now.
        beaten = np.where(views[rivals] == view, overlaps > 1 - 1e-9, overlaps > SAME)
        kept[dropped] = ~beaten.any(1)
    return kept


def _clipped(corners: np.ndarray, frame: np.ndarray) -> np.ndarray:
    return corners.clip(np.tile(frame[:2], 2), np.tile(frame[2:], 2))


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over union of each pair."""
    return box_iou(torch.from_numpy(first), torch.from_numpy(second)).nan_to_num().numpy()
