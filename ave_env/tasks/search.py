"""Search: point at an object of a named class."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ave_env.geometry import outside
from ave_env.scenes import Scene, Unlabelled
from ave_env.support import Array, AVEError, like, namespace, require_choice, to_numpy
from ave_env.tasks.classes import FIT_ONE, MappingClasses
from ave_env.tasks.depiction import Depiction, Guess, layer
from ave_env.tasks.labels import ClassMap, class_map
from ave_env.tasks.probability import log_sum_exp, sigmoid
from ave_env.tasks.statistics import Proportion, Score
from ave_env.tasks.task import Goal, Outcomes, Sensed

INSIDE = 2
"""In the truth, a cell at which pointing is a hit."""
MAP_SIZE = 56
"""Of the truth, where there is no observer to set it."""
SMALL = 0.02
MOST_PHRASES = 10_000
NO_BOXES = (
    "Scoring a search needs scenes with boxes, as COCO, YOLO and VOC data have, and these have none. "
    "Pass such data as --data, without --unlabelled. `ave find` and `ave view` need none."
)
HEAT = (240, 30, 170)


class Search(MappingClasses):
    """An episode is a scene and one class that has a box in it. The belief is that class's map (B, M, M)."""

    metric = "hit"
    title = "Hits (%)"
    fingerprint = "hit"

    takes_any_goal = True
    goal_names: list[str]

    def prepare(self) -> None:
        has_boxes = self.source.objects(0) is not None
        self.without_truth = None if has_boxes else NO_BOXES
        if not has_boxes and not self.observer:
            raise AVEError(NO_BOXES)
        if for_search := getattr(self.observer, "for_search", None):
            self.observer = for_search()
            self.spec = replace(self.spec, belief_shape=self.spec.logits_shape[1:])
        labelled = self.source if has_boxes else Unlabelled([self.source])
        if self.observer and len(self.spec.logits_shape) == 2:  # It is told the goal, and answers with that one map.
            self.classes = ClassMap(labelled, self.spec if self.spec.classes else None, FIT_ONE.format("search"))
        else:
            self.prepare_maps("search", labelled)
        self._class_count = len(self.classes.names or ())
        self.goal_names = [self.classes.name(index) for index in range(self._class_count)]
        self._reads_words = bool(self.observer) and not self.spec.classes
        size = self.spec.logits_shape[-1] if self.observer else MAP_SIZE
        self._middles = (np.arange(size) + 0.5) / size

    def goals(self, scene: Scene) -> Sequence[int]:
        return [] if scene.objects is None else sorted(set(self.classes.translated(scene.objects[:, 4]).tolist()))

    @property
    def most_goals(self) -> int:
        return self._class_count + (MOST_PHRASES if self._reads_words else 0)

    def may_offer(self, goal: int) -> bool:
        in_the_data = self.classes.map is None or goal in self.classes.map
        return not self.without_truth and goal < self._class_count and in_the_data

    def goal_number(self, goal: Goal) -> int:
        """A class's name may be in any case. For an observer that reads words, other words become a new goal."""
        if not isinstance(goal, str):
            return int(goal)
        words = " ".join(goal.split())
        if (known := int(class_map([words], self.goal_names)[0])) >= 0:
            return known
        if not self._reads_words:
            require_choice("goal", words, self.goal_names, "any words with the model owl-vit")
        if check_goal := getattr(self.observer, "check_goal", None):
            check_goal(words)
        if len(self.goal_names) == self.most_goals:
            raise AVEError(f"An environment takes up to {MOST_PHRASES:,} different goals in words. Make a new one.")
        self.goal_names.append(words)
        return len(self.goal_names) - 1

    def sought(self, goals: np.ndarray) -> Sequence[str]:
        """A class is named as the observer spells it, which for ImageNet's is not as people do."""
        names = self.goal_names if self._reads_words else self.classes.names
        assert names
        return [names[goal] for goal in goals.tolist()]

    def _of_class(self, rows: np.ndarray | None, goal: int) -> np.ndarray:
        if rows is None or not len(rows):
            return np.zeros((0, 5), np.float32)
        return rows[self.classes.translated(rows[:, 4]) == goal]

    def _targets(self, scene: Scene, goal: int) -> np.ndarray:
        return self._of_class(scene.objects, goal)

    def targets(self, scene: Scene, goal: int) -> np.ndarray:
        return self._targets(scene, goal)[:, :4]

    def truth(self, scene: Scene, goal: int) -> np.ndarray:
        """The cells of the goal's boxes and crowds. Each box has one at least, so that every episode can be won."""
        size = len(self._middles)
        truth = np.zeros((size, size), np.uint8)
        boxes = np.vstack([self._targets(scene, goal), self._of_class(scene.crowds, goal)])
        for x, y, width, height, _ in boxes.astype(np.float64).tolist():
            truth[self._cells(y, height, scene.extent[1]), self._cells(x, width, scene.extent[0])] = INSIDE
        return truth

    def _cells(self, start: float, length: float, extent: float) -> slice:
        """Those whose middles lie in a span, once that is widened to the smallest patch; or else the nearest."""
        size = len(self._middles)
        widened = min(max(length, self.spec.min_side), extent)
        low = min(max(0, start + (length - widened) / 2), extent - widened)
        first = math.ceil(low * size - 0.5)
        stop = math.floor((low + widened) * size + 0.5)
        if first < stop:
            return slice(first, stop)
        last_in_scene = max(0, math.floor(extent * size - 0.5))
        nearest = min(int((start + length / 2) * size), last_in_scene)
        return slice(nearest, nearest + 1)

    def read(self, logits: Array, sensed: Sensed) -> Array:
        """Places outside the scene are as unlikely as any, so that the peak is never there."""
        xp = namespace(logits)
        maps = logits if logits.ndim == 3 else logits[xp.arange(len(logits), device=logits.device), sensed.goals]
        if sensed.geometry.square:
            return maps
        beyond = like(outside(sensed.geometry.extent, maps.shape[-1]), maps)
        return xp.where(beyond, xp.min(maps, axis=(1, 2), keepdims=True), maps)

    def log_likelihood(self, belief: Array, truth: Array) -> Array:
        """Of pointing at the goal, were the place drawn by a softmax over the map. With no truth, it is 0."""
        xp = namespace(belief)
        places = _flat(belief)
        right = _flat(truth) > 0
        right = right | ~xp.any(right, axis=1, keepdims=True)
        return (log_sum_exp(xp.where(right, places, -xp.inf)) - log_sum_exp(places))[:, 0]

    def outcome(self, belief: Array, truth: Array) -> Array:
        """A flat map, as before any glimpse, points nowhere."""
        maps = to_numpy(belief)
        rows, columns = _peaks(maps).T
        hits = (to_numpy(truth)[np.arange(len(maps)), rows, columns] == INSIDE) & (np.ptp(maps, axis=(1, 2)) > 0)
        return like(hits.astype(np.float32), belief)

    def worth(self, belief: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.exp(self.log_likelihood(belief, truth))

    def confidence(self, belief: Array) -> Array:
        return sigmoid(namespace(belief).max(_flat(belief), axis=1))

    def answer(self, belief: Array) -> np.ndarray:
        """The x and y of the map's peak."""
        return self._middles[_peaks(to_numpy(belief))[:, ::-1]]

    def map(self, belief: Array) -> Array:
        return sigmoid(belief)

    def tally(self, belief: np.ndarray, truth: np.ndarray, scenes: Sequence[Scene], goals: np.ndarray) -> Outcomes:
        areas = [self._targets(scene, goal)[:, 2:4].prod(1).sum() for scene, goal in zip(scenes, goals, strict=True)]
        whole = np.array([scene.extent for scene in scenes], np.float32).prod(1)
        return {"answer": self.answer(belief), "area": np.array(areas) / whole}

    def summarise(self, outcomes: Outcomes) -> Score:
        return Proportion(outcomes["outcome"], outcomes["origin"])

    def groups(self, outcomes: Outcomes) -> dict[str, np.ndarray]:
        small = outcomes["area"] < SMALL
        return {f"small targets (under {SMALL:.0%} of the scene)": small, "larger targets": ~small}

    def verdict(self, outcome: float) -> str:
        return "✓ hit" if outcome else "✗ missed"

    def describe(self, episode: Outcomes) -> tuple[str, str]:
        x, y = episode["answer"]
        return self.goal_names[int(episode["goal"])], f"x {x:.3f}, y {y:.3f}"

    def depict(self, scene: Scene, goal: int, belief: np.ndarray | None, truth: np.ndarray | None) -> Depiction:
        targets = self._targets(scene, goal)
        name = self.goal_names[goal]
        truth_in_words = f"{len(targets)} in the scene" if len(targets) else "not labelled here"
        shown = Depiction(f"Find: {name}", truth_in_words, objects=targets)
        if belief is None:
            return shown
        chances = self.map(belief)
        y, x = self._middles[_peaks(belief[None])[0]].tolist()
        # Relative to the peak, so that a faint best guess shows too.
        heat = layer(HEAT, 0.75 * chances / chances.max())
        guess = Guess(f"{name} at the peak", float(chances.max()), False)
        shown = shown._replace(guesses=[guess], confidence=guess.probability, answer=(x, y))
        return shown._replace(belief_layer=heat, belief_scale=(HEAT, f"belief {guess.probability:.0%}"))


def _flat(maps: Array) -> Array:
    return namespace(maps).reshape(maps, (len(maps), -1))


def _peaks(maps: np.ndarray) -> np.ndarray:
    """The row and column (B, 2) of each map's highest cell; of several that tie, the one nearest their middle."""
    places = _flat(maps)
    cells = np.stack(np.divmod(np.arange(places.shape[1]), maps.shape[2]), axis=1)
    peaks = cells[places.argmax(1)]
    highest = places == places.max(1, keepdims=True)
    for row in np.flatnonzero(highest.sum(1) > 1):
        tied = cells[highest[row]]
        peaks[row] = tied[np.square(tied - tied.mean(0)).sum(1).argmin()]
    return peaks
