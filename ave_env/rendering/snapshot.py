"""One moment of one episode, as plain values that any thread may draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ave_env.episodes import Episodes, Rules
from ave_env.geometry import around
from ave_env.observers import View, ViewBeliefs
from ave_env.sensor import paint
from ave_env.support import to_numpy
from ave_env.tasks import ClassMap, Depiction, Task

CANVAS_SIZE = 448
UNSEEN = (52, 56, 66)


@dataclass(frozen=True, eq=False)
class Snapshot:
    name: str
    pixels: np.ndarray
    extent: tuple[float, float]
    objects: list[tuple[np.ndarray, str]]
    canvas: np.ndarray
    patches: Any
    """(T, P, P, 3) or, for an observer that reads views, a list of their pictures."""
    boxes: np.ndarray
    """(T, 3), or the views' rectangles (T, 4)."""
    glimpses: np.ndarray
    """Boxes or rectangles, which are numbered in the picture. NaN for a move whose patches form no glimpse."""
    attention: np.ndarray | None  # (T,)
    shown: Depiction
    """What the task wants drawn."""
    score: float | None
    verdict: str
    curve: tuple[tuple[int, float], ...]
    """(tokens, confidence) so far."""
    scored_as: str
    """If the task has no confidence, what the curve holds instead."""
    spent: int
    budget: int
    done: bool


def take_snapshot(
    episodes: Episodes, row: int, earlier: Snapshot | None, glimpses: np.ndarray | None = None
) -> Snapshot:
    """`earlier` is this episode's previous snapshot, whose curve this one extends."""
    setup = episodes.setup
    task = setup.task
    rows = np.array([row])
    (scene,) = episodes.scenes(rows)
    mask = episodes.mask[row]
    spent = int(episodes.spent[row])
    boxes = to_numpy(episodes.boxes[row])
    if isinstance(episodes.beliefs, ViewBeliefs):
        views = [view for view in episodes.beliefs.views[row] if view.tokens]
        boxes = glimpses = np.array([view.rectangle for view in views]).reshape(-1, 4)
        patches: Any = _pictures(views, boxes, earlier)
        canvas = _pasted(patches, boxes)
    else:
        patches = to_numpy(episodes.patches[row])
        canvas = paint(patches[None], boxes[None], mask[None], CANVAS_SIZE, UNSEEN)[0]
        glimpses = _glimpses(boxes[:spent], mask[:spent], episodes.rules) if glimpses is None else glimpses
        patches = patches[mask]
        boxes = boxes[mask]
    truth = episodes.truth(rows)[0] if setup.observer or not task.truth_needs_observer else None

    has_truth = episodes.has_truth(rows)[0]
    belief = attention = score = None
    if setup.observer and mask.any():
        held = episodes.belief(rows)
        beliefs = to_numpy(held.logits[row : row + 1]).copy()
        belief = beliefs[0]
        score = float(task.outcome(beliefs, episodes.truth(rows))[0]) if has_truth else None
        if held.attention is not None and (weights := to_numpy(held.attention[row])[mask]).any():
            attention = weights
    goal = int(episodes.goals[row])
    shown = task.depict(scene, task.offered(scene).get(goal, goal), belief, truth)
    curve = earlier.curve if earlier else ()
    confident = type(task).confidence is not Task.confidence
    if (value := shown.confidence if confident else score) is not None and np.isfinite(value):
        curve = (*(point for point in curve if point[0] < spent), (spent, value))
    objects = scene.objects if shown.objects is None else shown.objects
    names = ClassMap(setup.source, None)
    has_classes = scene.objects is not None or setup.source.classes  # The box of a question's answer has none.
    named = [
        (each[:4], names.name(int(each[4])) if has_classes else "") for each in (() if objects is None else objects)
    ]
    return Snapshot(
        name=setup.source.name(scene.index),
        pixels=to_numpy(scene.pixels).copy(),
        extent=scene.extent,
        objects=named,
        canvas=canvas,
        patches=patches,
        boxes=boxes,
        glimpses=glimpses,
        attention=attention,
        shown=shown,
        score=score,
        verdict=task.verdict(score) if score is not None else "no answer" if has_truth else "",
        curve=curve,
        scored_as="" if confident else task.metric,
        spent=spent,
        budget=episodes.rules.budget,
        done=bool(episodes.done[row]),
    )


def _pictures(views: Sequence[View], rectangles: np.ndarray, earlier: Snapshot | None) -> list[np.ndarray]:
    """Only those that the earlier snapshot lacks are cut."""
    continues = earlier is not None and np.array_equal(earlier.boxes, rectangles[: len(earlier.boxes)])
    kept = list(earlier.patches) if earlier and continues else []
    return kept + [view.picture() for view in views[len(kept) :]]


def _pasted(pictures: Sequence[np.ndarray], rectangles: np.ndarray) -> np.ndarray:
    """A canvas of views, with the close ones over the wide."""
    canvas = Image.new("RGB", (CANVAS_SIZE, CANVAS_SIZE), UNSEEN)
    for place in np.argsort(-rectangles[:, 2], kind="stable").tolist():
        x, y, width, height = np.rint(rectangles[place] * CANVAS_SIZE).astype(int).tolist()
        canvas.paste(Image.fromarray(pictures[place]).resize((max(1, width), max(1, height))), (x, y))
    return np.array(canvas)


def _glimpses(boxes: np.ndarray, mask: np.ndarray, rules: Rules) -> np.ndarray:
    first = rules.opening_tokens if rules.opening else rules.glimpse_tokens
    ends = range(first, len(boxes), rules.glimpse_tokens)
    groups = [group[real] for group, real in zip(np.split(boxes, ends), np.split(mask, ends), strict=True)]
    return np.array([around(group) for group in groups if len(group)]).reshape(-1, 3)
