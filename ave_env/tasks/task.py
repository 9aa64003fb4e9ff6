"""The protocol of a task."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ave_env.geometry import USUAL, Geometry, Layout
from ave_env.observers import USUAL_LOADER, AnyObserver, ObserverSpec
from ave_env.scenes import Scene, SceneSource
from ave_env.support import Array, AVEError, namespace, require_choice, to_numpy
from ave_env.tasks.depiction import Depiction
from ave_env.tasks.statistics import Proportion, Resampled, Score, resampling_weights

Goal = int | str
Outcomes = Mapping[str, np.ndarray]
"""An array (N, ...) for each of `scene`, `origin`, `goal`, `outcome`, `confidence` and what `Task.tally` adds."""


class Sensed(NamedTuple):
    """What B episodes have done so far. Nothing in it is secret from a policy."""

    boxes: Array
    """(B, T, 3): the patches so far."""
    mask: Array
    """(B, T): which of them are real."""
    goals: Array
    """(B,): each episode's goal."""
    geometry: Geometry = USUAL
    """The zoom limit and the scenes' shapes."""
    steps: np.ndarray | None = None
    """(B, T): the step, from 0, in which each token was paid for, or -1. It is given once the episodes have ended."""

    @property
    def layout(self) -> Layout:
        """The boxes and the mask together."""
        return Layout(self.boxes, self.mask)


class Task:
    """Holds a belief against the truth. Implement `truth` and `outcome`; the rest have defaults.

    Methods that take a belief work on a batch, as NumPy arrays or as tensors, whichever the environment uses.
    An observer that reads views gives an object array (B,), and `truths` may then give one too.
    """

    metric: str = "score"
    """The score's name."""
    unit: str = "%"
    """With "%", an outcome runs from 0 to 1, and scores are given in percent. With any other, they are left alone."""
    goal_names: Sequence[str] | None = None
    """Every goal, in words. With them, observations have a `goal`."""
    truth_needs_observer: bool = False
    """Whether the truth costs a pass of the observer, and so is found only when a reward or a score needs it."""
    without_truth: str | None = None
    """If these scenes have no truth at all, why, and what to pass instead. They can be explored, and not scored."""
    takes_any_goal: bool = False
    """Whether a user may choose a goal that a scene doesn't offer. That episode has an answer, and no score."""
    is_chat: bool = False
    """Whether an episode is a chat with the observer. Its trajectory is then those messages."""
    fingerprint: str | None = None
    """Changes whenever its behaviour does. With None, its results are never reused."""
    default_fit: str | None = None
    """How scenes are made square unless the user says otherwise, where that is not the data's own way."""
    policies: Sequence[str] | None = None
    """Those that a comparison plays when it is given none, where they are not the usual heuristics."""
    loader: str = USUAL_LOADER
    """The `module:function` that makes an observer of a `model`, a device and a precision."""

    source: SceneSource
    """The scenes. This and the next two are set before `prepare` is called."""
    observer: AnyObserver | None
    """None for the sensor alone."""
    spec: ObserverSpec
    """The observer's, with the settings in force."""
    seed: int = 0
    """The run's, for whatever a task draws at random, such as the order of a question's options."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "fingerprint" not in vars(cls):  # A subclass behaves otherwise than its parent.
            cls.fingerprint = None

    def bound(self, source: SceneSource, observer: AnyObserver | None, spec: ObserverSpec, seed: int = 0) -> Self:
        """A copy for these scenes and this observer, so that one task can serve many."""
        task = copy.copy(self)
        vars(task).update(source=source, observer=observer, spec=spec, seed=seed)  # A frozen dataclass allows this.
        task.prepare()
        return task

    def default_model(self, source: SceneSource) -> Any:
        """The observer, or its name, for when the user gives none."""
        return source.default_model or "elastic-vit-b"

    def default_budgets(self) -> Sequence[int] | None:
        """Those that a comparison plays when it is given none, where they don't follow from the observer's sizes."""
        return None

    def prepare(self) -> None:
        """Raise `AVEError` if the scenes or the observer lack what the task needs."""

    # One episode

    def goals(self, scene: Scene) -> Sequence[Goal]:
        """The episodes that a scene offers. A scene with none is left out.

        Each is one of `goal_names` or its index or, where there are no `goal_names`, a text such as a question.
        """
        return (0,)

    def offered(self, scene: Scene) -> dict[int, Goal]:
        """A scene's `goals`, by the numbers that stand for them in observations and results."""
        goals = self.goals(scene)
        if self.goal_names is None and any(isinstance(goal, str) for goal in goals):
            return dict(enumerate(goals))
        return {self.goal_number(goal): goal for goal in goals}

    @property
    def most_goals(self) -> int:
        """Every goal's number is under this."""
        return len(self.goal_names or ())

    def may_offer(self, goal: int) -> bool:
        """Whether any of these scenes could offer this goal."""
        return True

    def goal_number(self, goal: Goal) -> int:
        """The number that stands for a goal, which may be given by its name."""
        if not isinstance(goal, str):
            return int(goal)
        require_choice("goal", goal, self.goal_names or ())
        return list(self.goal_names or ()).index(goal)

    def sought(self, goals: np.ndarray) -> Sequence[Any] | None:
        """What the observer is told of the goals with these numbers: by default, their names."""
        return None if self.goal_names is None else [self.goal_names[goal] for goal in goals.tolist()]

    def goal_texts(self, scenes: Sequence[Scene], goals: np.ndarray) -> Sequence[Any] | None:
        """These episodes' goals in words: what `sought` gives, or else the texts that their scenes offer."""
        if (names := self.sought(goals)) is not None:
            return names
        offered = [self.offered(scene).get(goal) for scene, goal in zip(scenes, goals.tolist(), strict=True)]
        return offered if any(isinstance(goal, str) for goal in offered) else None

    def targets(self, scene: Scene, goal: Any) -> np.ndarray:
        """The x, y, width and height (K, 4) of whatever an episode is about: by default, the scene's objects."""
        return np.zeros((0, 4), np.float32) if scene.objects is None else scene.objects[:, :4]

    def truth(self, scene: Scene, goal: Any) -> Any:
        """A number, or an array of the same shape in every episode. The goal is as `goals` gave it."""
        raise NotImplementedError(f"{type(self).__name__} must implement truth(scene, goal).")

    def truths(self, scenes: Sequence[Scene], goals: np.ndarray) -> np.ndarray:
        """`truth` for a batch, for a task that can do better than one at a time."""
        episodes = zip(scenes, goals.tolist(), strict=True)
        each = [np.asarray(self.truth(scene, self.offered(scene).get(goal, goal))) for scene, goal in episodes]
        if len({truth.shape for truth in each}) > 1 or each[0].dtype.kind not in "biuf":
            raise AVEError(f"{type(self).__name__}.truth must give numbers of one shape in every episode. Pad them.")
        return np.stack(each)

    def prior(self) -> np.ndarray:
        """The observer's logits before any glimpse, for one episode."""
        return np.zeros(self.spec.logits_shape, np.float32)

    def read(self, logits: Array, sensed: Sensed) -> Array:
        """The belief (B, ...) that the other methods get: by default, the observer's logits as they are."""
        return logits

    def log_likelihood(self, belief: Array, truth: Array) -> Array:
        """(B,). Dense rewards are its gains, and oracles raise it. A task that has none gets `outcome` in its place."""
        return self.outcome(belief, truth)

    def outcome(self, belief: Array, truth: Array) -> Array:
        """How good the answer is (B,). Higher is better."""
        raise NotImplementedError(f"{type(self).__name__} must implement outcome(belief, truth).")

    def worth(self, belief: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """What tuning raises the mean of (B,). On few scenes, the outcome itself is too noisy for that."""
        return self.log_likelihood(belief, truth)

    def confidence(self, belief: Array) -> Array:
        """The probability (B,) that the observer gives to its own answer; 0 if the task has no such thing."""
        xp = namespace(belief)
        return xp.zeros(len(belief), dtype=xp.float32, device=belief.device)

    def answer(self, belief: Array) -> Array | None:
        """What the belief says (B, ...), for `info`; None if the task leaves that out."""
        return None

    def map(self, belief: Array) -> Array | None:
        """For each place, from 0 to 1, how much a sharper look may tell (B, M, M); None if the belief can't say."""
        return None

    # Many episodes

    def tally(self, belief: np.ndarray, truth: np.ndarray, scenes: Sequence[Scene], goals: np.ndarray) -> Outcomes:
        """What to keep of each episode, beside its outcome, for `aggregate`, `groups` and `describe`."""
        return {"truth": truth} if truth.ndim == 1 else {}

    def tally_path(self, path: Sensed, truth: np.ndarray, scenes: Sequence[Scene]) -> Outcomes:
        """The same, of where the episodes looked. It is called only by a comparison."""
        return {}

    def aggregate(self, outcomes: Outcomes, weights: np.ndarray) -> np.ndarray:
        """The score (R,) under each of R weightings (R, N) of the episodes: by default, the mean outcome."""
        return weights @ outcomes["outcome"].astype(np.float64) / weights.sum(1)

    def resampled(self, outcomes: Outcomes) -> Resampled:
        """`aggregate` under a bootstrap in which the episodes of one image go together."""
        resamples = self.aggregate(outcomes, resampling_weights(outcomes["origin"]))
        return Resampled(100 * resamples, 100.0) if self.unit == "%" else Resampled(resamples, math.inf)

    def summarise(self, outcomes: Outcomes) -> Score:
        """The score with its interval: Wilson's where outcomes are booleans, and otherwise a bootstrap's."""
        plain_mean = type(self).aggregate is Task.aggregate and self.unit == "%"
        if plain_mean and outcomes["outcome"].dtype == bool:
            return Proportion(outcomes["outcome"], outcomes["origin"])
        return self.resampled(outcomes)

    def metrics(self, outcomes: Outcomes) -> dict[str, Score]:
        """Further scores by their names, which reports set beside the main one."""
        return {}

    def groups(self, outcomes: Outcomes) -> dict[str, np.ndarray]:
        """Named masks (N,) of the episodes that reports also score apart."""
        return {}

    # Words and pictures

    @property
    def title(self) -> str:
        """The score's name on an axis."""
        return f"{self.metric} ({self.unit})" if self.unit else self.metric

    @property
    def outcome_name(self) -> str:
        """The heading over each episode's outcome."""
        return self.metric

    def verdict(self, outcome: float) -> str:
        """One episode's outcome, in a word or two."""
        return f"{self.metric} {outcome:.0%}" if self.unit == "%" else f"{outcome:.3g} {self.unit}".strip()

    def describe(self, episode: Outcomes) -> tuple[str, str]:
        """The truth and the answer in words, from one episode's row of the outcomes."""
        return str(episode.get("truth", "")), ""

    def depict(self, scene: Scene, goal: Any, belief: np.ndarray | None, truth: np.ndarray | None) -> Depiction:
        """What to draw of one episode. There is no belief before the first glimpse, nor without an observer."""
        return Depiction(
            goal=f"Goal: {self.goal_names[self.goal_number(goal)]}" if self.goal_names else "",
            truth=f"Truth: {truth}" if truth is not None and truth.size == 1 else "",
            confidence=None if belief is None else float(self.confidence(belief[None])[0]),
        )


def outcomes_of(
    task: Task, belief: np.ndarray, truth: np.ndarray, scenes: Sequence[Scene] = (), goals: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """What `task.summarise` takes: evaluation, tuning and training all score through this.

    Without `scenes`, each episode is taken to be on one of its own.
    """
    count = len(belief)
    goals = np.zeros(count, np.int64) if goals is None else goals
    outcomes = {name: to_numpy(values) for name, values in task.tally(belief, truth, scenes, goals).items()}
    outcomes["outcome"] = to_numpy(task.outcome(belief, truth))
    outcomes["confidence"] = to_numpy(task.confidence(belief))
    if outcomes["outcome"].shape != (count,) or not np.isfinite(outcomes["outcome"]).all():
        raise AVEError(f"{type(task).__name__}.outcome must give one finite number for each of {count} episodes.")
    if outcomes["outcome"].dtype != bool:
        outcomes["outcome"] = outcomes["outcome"].astype(np.float32)
    if task.unit == "%" and not ((outcomes["outcome"] >= 0) & (outcomes["outcome"] <= 1 + 1e-5)).all():
        raise AVEError(f"{type(task).__name__}.outcome is outside 0 to 1, so it is no percentage. Set its `unit`.")
    indices = np.array([scene.index for scene in scenes]) if scenes else np.arange(count)
    origins = np.array([task.source.origin(index) for index in indices.tolist()]) if scenes else indices
    return outcomes | {"scene": indices, "origin": origins, "goal": goals}
