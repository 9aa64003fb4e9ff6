"""Detection: give every object's box."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ave_env.geometry import Tiling, usual_tile
from ave_env.observers import object_array
from ave_env.scenes import BrokenSceneError, Scene, SceneSource, load_scene
from ave_env.sensor import scene_size
from ave_env.support import AVEError, digest
from ave_env.tasks.depiction import TOP, Depiction, Guess
from ave_env.tasks.detect_scoring import FALSE_ALARM, HIT, average_precision, counted, likeliest_of_each_class, verdicts
from ave_env.tasks.labels import ClassMap, class_map
from ave_env.tasks.statistics import Resampled, Score, resampling_weights
from ave_env.tasks.task import Outcomes, Task

SMALL = 32**2
"""COCO's bound on a small object's area, in pixels."""
SHOWN = 0.1
"""Boxes under this confidence are scored, but not drawn."""
MOST_SHOWN = 100
MAP_SIZE = 56
SCENES_TRIED = 16
NO_BOXES = (
    "Scoring a detector needs scenes with boxes, as COCO, YOLO and VOC data have, and these have none. "
    "Pass such data as --data, without --unlabelled. `ave find` needs none."
)


class Detect(Task):
    """An episode is a scene. The belief has a row (x, y, width, height, confidence, class) for each box.

    The truth has a row (x, y, width, height, class, 1 if it is a crowd) for each object. The score is COCO's AP.
    """

    metric = "AP"
    outcome_name = "scene AP"
    default_fit = "keep"
    policies = ("grid", "tiles", "greedy")
    loader = "elastic_model.detectors:load_detector"

    def __init__(self, classes: Sequence[str] | str | None = None) -> None:
        """`classes` are the names or phrases to look for. By default they are the data's, or else the detector's."""
        self.classes = [classes] if isinstance(classes, str) else classes

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return "AP" if self.classes is None else digest("AP", list(self.classes))

    def default_model(self, source: SceneSource) -> str:
        return "builtin:owl-vit"

    def prepare(self) -> None:
        has_boxes = self.source.objects(0) is not None
        self.without_truth = None if has_boxes else NO_BOXES
        if not has_boxes and not self.observer:
            raise AVEError(NO_BOXES)
        own = self.source.classes if has_boxes else None
        if has_boxes and own is None:
            raise AVEError("Detection matches classes by name, and this data has none. Give the source `classes`.")
        in_the_data = [ClassMap(self.source, None).name(index) for index in range(len(own or ()))]
        sought = self.classes or in_the_data or None
        self._numbers = class_map(in_the_data, sought or ())
        if self.observer:
            if not (looking_for := getattr(self.observer, "looking_for", None)):
                raise AVEError(f"{self.spec.name} is not a detector. Use owl-vit, or pass a function as the model.")
            self.observer = looking_for(sought)
        self.names: Sequence[str] = getattr(self.observer, "labels", sought or ())
        """What the classes of a belief and of the truth index."""

    def default_budgets(self) -> list[int]:
        """A quarter, a half and all of the views that `tiles` takes at most, on a few of the scenes."""
        view = self.spec.glimpse_grid * self.spec.patch_size
        tried = range(0, len(self.source), len(self.source) // SCENES_TRIED + 1)
        sizes = []
        for index in tried:
            with suppress(BrokenSceneError):  # Whoever plays this scene will report it.
                sizes.append(scene_size(load_scene(self.source, index, self.spec.scene_size, "keep")))
        views = 1 + max((len(Tiling.of(size, usual_tile(size, view)).rectangles()) for size in sizes), default=0)
        return [count * self.spec.glimpse_grid**2 for count in sorted({views // 4, views // 2, views} - {0})]

    # One episode

    def truth(self, scene: Scene, goal: Any) -> np.ndarray:
        if scene.objects is None:
            return np.zeros((0, 6))
        crowds = scene.crowds
        rows = np.vstack([scene.objects, crowds]).astype(np.float64)
        classes = self._classes(rows)
        is_crowd = np.arange(len(rows)) >= len(scene.objects)
        return np.column_stack([rows[:, :4], classes, is_crowd])[classes >= 0]

    def _classes(self, objects: np.ndarray) -> np.ndarray:
        """Each one's place in `names`, or -1 if it isn't sought."""
        return self._numbers[ClassMap(self.source, None).translated(objects[:, 4])]

    def truths(self, scenes: Sequence[Scene], goals: np.ndarray) -> np.ndarray:
        return object_array([self.truth(scene, 0) for scene in scenes])

    def targets(self, scene: Scene, goal: Any) -> np.ndarray:
        truth = self.truth(scene, goal)
        return truth[counted(truth), :4]

    def outcome(self, belief: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """The scene's own AP, with all classes ranked together, so that a box of an absent class costs too.

        With no object to find, it is 1 less the highest confidence of a false alarm.
        """
        return np.array([_scene_ap(*episode) for episode in zip(belief, truth, strict=True)], np.float32)

    def confidence(self, belief: np.ndarray) -> np.ndarray:
        return np.array([boxes[:, 4].max(initial=0) for boxes in belief], np.float32)

    def answer(self, belief: np.ndarray) -> np.ndarray:
        return belief

    def map(self, belief: np.ndarray) -> np.ndarray:
        """At the middle of each box, its confidence."""
        maps = np.zeros((len(belief), MAP_SIZE, MAP_SIZE), np.float32)
        for own, boxes in zip(maps, belief, strict=True):
            columns, rows = ((boxes[:, :2] + boxes[:, 2:4] / 2) * MAP_SIZE).astype(int).clip(0, MAP_SIZE - 1).T
            np.maximum.at(own, (rows, columns), boxes[:, 4])
        return maps

    # Many episodes

    def tally(self, belief: np.ndarray, truth: np.ndarray, scenes: Sequence[Scene], goals: np.ndarray) -> Outcomes:
        """`ranked` has each box's class, confidence and verdicts, and `objects` the class of each object to find.

        The two whose names end in `_small` are the same, for small objects alone.
        """
        kept: dict[str, list[np.ndarray]] = {"ranked": [], "objects": [], "ranked_small": [], "objects_small": []}
        for boxes, true, scene in zip(belief, truth, scenes, strict=True):
            longer = max(scene_size(scene))
            boxes = _in_pixels(likeliest_of_each_class(boxes), longer)
            true = _in_pixels(true, longer)
            for suffix, largest in (("", np.inf), ("_small", SMALL)):
                kept[f"ranked{suffix}"].append(np.hstack([boxes[:, [5, 4]], verdicts(boxes, true, largest)]))
                kept[f"objects{suffix}"].append(true[counted(true, largest), 4])
        return {name: object_array(arrays) for name, arrays in kept.items()}

    def aggregate(self, outcomes: Outcomes, weights: np.ndarray) -> np.ndarray:
        return _ap(outcomes["ranked"], outcomes["objects"], weights)

    def metrics(self, outcomes: Outcomes) -> dict[str, Score]:
        """`ap50`, and `ap_small` if any object is small."""
        weights = resampling_weights(outcomes["origin"])
        scores = {"ap50": _ap([rows[:, :3] for rows in outcomes["ranked"]], outcomes["objects"], weights)}
        if any(map(len, outcomes["objects_small"])):
            scores["ap_small"] = _ap(outcomes["ranked_small"], outcomes["objects_small"], weights)
        return {name: Resampled(100 * values, 100.0) for name, values in scores.items()}

    # Words and pictures

    def describe(self, episode: Outcomes) -> tuple[str, str]:
        ranked = episode["ranked"]
        shown = ranked[ranked[:, 1] >= SHOWN]
        right = int((shown[:, 2] == HIT).sum())
        return _in_the_scene(len(episode["objects"])), f"{right} of {len(shown)} right"

    def depict(self, scene: Scene, goal: Any, belief: np.ndarray | None, truth: np.ndarray | None) -> Depiction:
        true = self.truth(scene, goal)
        sought = ", ".join(self.names) if 0 < len(self.names) <= TOP else "every object"
        in_words = "not labelled" if self.without_truth else _in_the_scene(int(counted(true).sum()))
        shown = Depiction(f"Find: {sought}", in_words)
        if scene.objects is not None:
            shown = shown._replace(objects=scene.objects[self._classes(scene.objects) >= 0])
        if belief is None:
            return shown
        boxes = belief[belief[:, 4] >= SHOWN][:MOST_SHOWN]
        labels = [self.names[int(label)] for label in boxes[:, 5]]
        is_right = verdicts(boxes, true)[:, 0] == HIT
        guesses = [*map(Guess, labels, boxes[:, 4].tolist(), is_right.tolist())][:TOP]
        confidence = float(belief[:, 4].max(initial=0))
        return shown._replace(guesses=guesses, confidence=confidence, boxes=boxes[:, :5], labels=labels)


def _scene_ap(belief: np.ndarray, truth: np.ndarray) -> float:
    boxes = likeliest_of_each_class(belief)
    found = verdicts(boxes, truth)
    if not (count := int(counted(truth).sum())):
        return 1 - boxes[found[:, 0] == FALSE_ALARM, 4].max(initial=0)
    as_one_class = np.column_stack([np.zeros(len(boxes)), boxes[:, 4], found])
    return float(average_precision([as_one_class], [np.zeros(count)], np.ones((1, 1)))[0])


def _ap(ranked: Any, objects: Any, weights: np.ndarray) -> np.ndarray:
    """A resample that drew no object tells nothing, and takes the mean of the others. With none at all, AP is 0."""
    values = average_precision(ranked, objects, weights)
    known = ~np.isnan(values)
    return np.where(known, values, values[known].mean() if known.any() else 0)


def _in_pixels(rows: np.ndarray, longer: int) -> np.ndarray:
    """To a hundredth, as COCO's files have them. A box of exactly 32 px is then small, whatever rounding did to it."""
    return np.hstack([(rows[:, :4] * longer).round(2), rows[:, 4:]])


def _in_the_scene(count: int) -> str:
    return f"{count or 'none'} in the scene"
