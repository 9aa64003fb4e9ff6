"""Observers that read views: each step's patches, as one picture."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ave_env.geometry import Layout, rectangle_around
from ave_env.observers.encoder import Encodings
from ave_env.observers.protocol import Belief, ObserverSpec, View, ViewObserver
from ave_env.observers.step import call_frozen
from ave_env.scenes import MAX_SIDE, Scene
from ave_env.sensor import cut_view
from ave_env.support import AVEError

VIEWS_IN_A_BATCH = 8
"""No more pictures than this are in memory at once, however many wait to be encoded."""


def object_array(items: Sequence[Any]) -> np.ndarray:
    """(N,), even where the items are arrays or tuples of one length."""
    return np.fromiter(items, object, len(items))


def view_spec(
    name: str, classes: Sequence[str], token_side: int, grid: int, closest: float, **more: Any
) -> ObserverSpec:
    """Of an observer whose views are cut from a file's own pixels. `closest` is the zoom limit, as a view's side."""
    return ObserverSpec(
        name,
        tuple(classes),
        patch_size=token_side,
        scene_size=MAX_SIDE,
        native_grid=grid,
        min_side=closest / grid,
        glimpse_grid=grid,
        **more,
    )


def view_of(spec: ObserverSpec, scene: Scene, boxes: np.ndarray, words: Any = None) -> View:
    """One step's patches (T, 3) as a picture, at their own sharpness. Nothing is cut until that is asked for."""
    if not len(boxes):
        return View(None, 0, words)
    if spec.squashes and len(boxes) != spec.glimpse_grid**2:
        raise AVEError(f"{spec.name} takes {spec.glimpse_grid**2} tokens in every view, not {len(boxes)}.")
    rectangle = rectangle_around(boxes, scene.extent)
    side = float(boxes[0, 2])
    has_gaps = rectangle[2:].prod() > 1.01 * len(boxes) * side**2  # which would show pixels that weren't paid for
    if np.ptp(boxes[:, 2]) > 1e-3 * side or (has_gaps and not spec.squashes):
        raise AVEError(
            f"{spec.name} reads each step as one picture, so its patches must be alike and tile a rectangle."
        )
    if spec.squashes:
        width = height = spec.glimpse_grid * spec.patch_size
    else:
        width, height = (max(1, round(length / side * spec.patch_size)) for length in rectangle[2:])
    key = scene.key, rectangle.tobytes(), height, width
    return View(rectangle, len(boxes), words, partial(cut_view, scene, rectangle, height, width), key)


@dataclass(frozen=True)
class ViewReader:
    """What all episodes share of a view observer: the calls to it, and the codes of the views that it has encoded."""

    observer: ViewObserver
    codes: Encodings

    def encode(self, views: Sequence[View]) -> None:
        """Give each its `code`. Those that show the same pixels share one."""
        twins: dict[Hashable, list[View]] = {}
        for view in views:
            twins.setdefault(view.key, []).append(view)
        pictures = [first.picture for first, *_ in twins.values()]
        codes = self.codes.get(list(twins), lambda places: self._encoded([pictures[place] for place in places]))
        for same, code in zip(twins.values(), codes, strict=True):
            for view in same:
                view.code = code

    def _encoded(self, pictures: Sequence[Callable[[], np.ndarray]]) -> list[Any]:
        codes: list[Any] = []
        for start in range(0, len(pictures), VIEWS_IN_A_BATCH):
            batch = [picture() for picture in pictures[start : start + VIEWS_IN_A_BATCH]]
            codes += self._each("encode_views", call_frozen(self.observer, "encode_views", batch), len(batch))
        return codes

    def believe(self, views: Sequence[Sequence[View]], goals: Sequence[Any] | None) -> tuple[np.ndarray, np.ndarray]:
        """Each episode's belief, and the GFLOPs of forming it."""
        beliefs, gflops = call_frozen(self.observer, "believe", views, goals)
        return object_array(self._each("believe", beliefs, len(views))), np.asarray(gflops, np.float64)

    def _each(self, method: str, answers: Sequence[Any], count: int) -> list[Any]:
        if len(answers) != count:
            raise AVEError(f"{self.observer.spec.name}'s `{method}` gave {len(answers)} answers, not {count}.")
        return list(answers)


class ViewBeliefs:
    """Each episode's views and belief, and what they have cost. Nothing is computed until a belief is asked for."""

    def __init__(self, reader: ViewReader, count: int) -> None:
        self.reader = reader
        self.held = Belief(np.full(count, None, object))
        self.stale = np.ones(count, bool)
        self.views = object_array([()] * count)
        """A tuple for each episode, so that a copy of this array is a copy of the state."""
        self.read = np.zeros(count, np.int64)
        """How many of each episode's views the observer has been handed, and so charged for."""
        self.spent_gflops = np.zeros(count)

    def reset(self, rows: np.ndarray) -> None:
        self.views[rows] = object_array([()] * len(rows))
        self.held.logits[rows] = None
        self.stale[rows] = True
        self.read[rows] = 0
        self.spent_gflops[rows] = 0

    def add(self, rows: np.ndarray, scenes: Sequence[Scene], layout: Layout, words: np.ndarray | None) -> None:
        said = [None] * len(rows) if words is None else words
        for row, scene, boxes, mask, own_words in zip(rows.tolist(), scenes, *layout, said, strict=True):
            if mask.any() or own_words is not None:
                self.views[row] += (view_of(self.reader.observer.spec, scene, boxes[mask], own_words),)
                self.stale[row] = True

    def advance(self, rows: np.ndarray, goals: Sequence[Any] | None) -> np.ndarray:
        """The observer's beliefs in these episodes."""
        self._encode_unread(rows)
        beliefs, gflops = self.reader.believe(self.views[rows].tolist(), goals)
        self.spent_gflops[rows] += gflops
        self.stale[rows] = False
        return beliefs

    def attention(self, row: int, goal: Any) -> np.ndarray | None:
        """Where the goal draws the observer's attention in an episode's first view, if it can tell."""
        if not hasattr(self.reader.observer, "attend") or not self.views[row]:
            return None
        self._encode_unread(np.array([row]))
        attention, gflops = call_frozen(self.reader.observer, "attend", self.views[row][0], goal)
        self.spent_gflops[row] += gflops
        return attention

    def _encode_unread(self, rows: np.ndarray) -> None:
        unread = [[view for view in self.views[row][self.read[row] :] if view.tokens] for row in rows]
        self.reader.encode([view for views in unread for view in views])
        for row, views in zip(rows.tolist(), unread, strict=True):
            if views:
                self.spent_gflops[row] += np.sum(self.reader.observer.gflops(np.array([v.tokens for v in views])))
            self.read[row] = len(self.views[row])

    def changing(self) -> dict[str, np.ndarray]:
        """Every array that a step changes."""
        kept = {name: getattr(self, name) for name in ("stale", "views", "read", "spent_gflops")}
        return kept | {"beliefs": self.held.logits}

    def gflops(self) -> np.ndarray:
        """The cost of each episode's passes so far; NaN where the observer can't tell."""
        return self.spent_gflops.copy()
