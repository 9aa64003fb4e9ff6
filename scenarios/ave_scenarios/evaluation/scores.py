"""What an entry did in every episode, and the scores and paired differences that follow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ave_env.episodes import Rules, Setup
from ave_env.support import digest
from ave_env.tasks import Estimate, Proportion, Resampled, Score, resampling_weights
from ave_scenarios.evaluation.batches import Arrays, EpisodeLog
from ave_scenarios.evaluation.entries import Entry
from ave_scenarios.evaluation.seeds import OverSeeds
from ave_scenarios.reporting import Row, marked

FEWEST_FOR_AN_INTERVAL = 5
"""Independent scenes. With fewer, a score has no interval and a difference no p."""
ROUNDED = ("int8", "bfloat16")


@dataclass(eq=False)
class Scored:
    entry: Entry
    rules: Rules
    seen: bool
    """Whether its policy or its observers were trained or tuned on some of these scenes."""
    outcomes: Arrays
    """What `Referee.outcomes` gives, for every episode, in the order of scenes and then goals."""
    logs: dict[int, EpisodeLog]
    """Those of the first few hundred episodes played, by their place in `outcomes`, for pictures."""
    trace: Arrays = field(default_factory=dict)
    """What `Referee.trace` gives, if it was asked for, with each step's `place` in `outcomes`."""
    runs: Sequence["Scored"] = ()
    """For a method with several seeds, each one's own. The other fields are then the first seed's."""
    short_names: Mapping[str, str] = field(default_factory=dict)
    """What labels call the policies and models whose names hold an absolute path."""

    @property
    def setup(self) -> Setup:
        """The one that scored it."""
        return self.entry.scorer

    @property
    def player(self) -> Setup:
        """The one that it played in, which is another when there is a judge."""
        return self.entry.setup

    @property
    def each_run(self) -> Sequence["Scored"]:
        return self.runs or [self]

    def cost(self, name: str) -> float | None:
        """The mean of `tokens`, `pixels` or `gflops` over the episodes; None if it can't be known."""
        return known(float(np.mean([run.outcomes[name].mean() for run in self.each_run])))

    @property
    def count(self) -> int:
        return len(self.outcomes["scene"])

    @property
    def past_zoom_limit(self) -> bool:
        return any(run.outcomes["too_close"].any() for run in self.each_run)

    @property
    def observer_marks(self) -> list[str]:
        marks = {"seen": self.seen, self.setup.precision: self.setup.precision in ROUNDED}
        return [mark for mark, holds in marks.items() if holds]

    @property
    def marks(self) -> str:
        """All that must stand beside its score."""
        marks = {
            f"{len(self.runs)} seeds": self.runs,
            "privileged": self.entry.policy.privileged,
            **dict.fromkeys(self.observer_marks, True),
            "noisy sensor": self.entry.policy.env_settings.get("noise"),
            "past the zoom limit": self.past_zoom_limit,
        }
        return ", ".join(mark for mark, holds in marks.items() if holds)

    @property
    def label(self) -> str:
        return marked(self.short_names.get(self.entry.name, self.entry.name), self.marks)

    @property
    def fair(self) -> bool:
        return not (self.entry.policy.privileged or self.seen)

    @property
    def judged(self) -> bool:
        return self.entry.judge is not None

    @property
    def model(self) -> str:
        name = self.setup.spec.name
        return f"{name} judging {self.player.spec.name}" if self.judged else name

    @property
    def model_label(self) -> str:
        return self.short_names.get(self.model, self.model)

    @cached_property
    def _episodes(self) -> str:
        """A hash of which they are. Goals go by name, as two observers may number them differently."""
        names = self.setup.task.goal_names
        episodes = zip(self.outcomes["scene"].tolist(), self.outcomes["goal"].tolist(), strict=True)
        return digest([(scene, names[goal] if names else goal) for scene, goal in episodes])

    def pairs_with(self, other: "Scored") -> bool:
        return self.setup.task.metric == other.setup.task.metric and self._episodes == other._episodes

    def identical_to(self, other: "Scored") -> bool:
        """Whether one observer sensed the same layouts for both, and answered alike. They then differ by exactly 0."""
        alike = (np.array_equal(self.outcomes[name], other.outcomes[name]) for name in ("layout_hash", "outcome"))
        alone = not (self.runs or other.runs)
        return alone and self.setup is other.setup and all(alike) and self.score.value == other.score.value

    @cached_property
    def _summaries(self) -> dict[str, Score]:
        """The task's score, and then any further ones, by their names."""
        task = self.setup.task
        if self.runs:
            return {metric: self.over_seeds(metric) for metric in self.runs[0].metrics}
        further = {name: score for name, score in task.metrics(self.outcomes).items() if name != task.metric}
        return {task.metric: task.summarise(self.outcomes)} | further

    @property
    def metrics(self) -> list[str]:
        return list(self._summaries)

    @cached_property
    def _resampled(self) -> dict[str, Resampled]:
        """Each score of one seed under the bootstrap of the scenes that all seeds share."""
        task = self.setup.task
        resampled = {task.metric: task.resampled(self.outcomes)}
        for metric in self.metrics[1:]:
            score: Any = self._summaries[metric]
            if isinstance(score, Proportion):
                weights = resampling_weights(score.clusters)
                score = Resampled(100 * (weights @ score.right) / weights.sum(1), 100.0)
            resampled[metric] = score
        return resampled

    def over_seeds(self, metric: str) -> OverSeeds:
        each = [run._resampled[metric] for run in self.each_run]
        return OverSeeds(np.stack([run.values for run in each]), each[0].most)

    @cached_property
    def has_interval(self) -> bool:
        return len(np.unique(self.outcomes["origin"])) >= FEWEST_FOR_AN_INTERVAL

    @property
    def score(self) -> Estimate:
        return self.estimate(self.setup.task.metric)

    def estimate(self, metric: str) -> Estimate:
        estimate = self._summaries[metric].estimate
        return estimate if self.has_interval else Estimate(estimate.value, math.nan, math.nan)

    def minus(self, other: "Scored", metric: str | None = None) -> tuple[Estimate, float]:
        """The paired difference in the task's score, or in another of its metrics, and its p-value."""
        assert np.array_equal(self.outcomes["scene"], other.outcomes["scene"])
        metric = metric or self.setup.task.metric
        if self.identical_to(other) and self.estimate(metric).value == other.estimate(metric).value:
            return Estimate(0.0, 0.0, 0.0), 1.0
        if self.runs or other.runs:
            difference, p = self.over_seeds(metric).minus(other.over_seeds(metric))
        else:
            difference, p = self._summaries[metric].minus(other._summaries[metric])
        return (difference, p) if self.has_interval else (Estimate(difference.value, math.nan, math.nan), math.nan)

    def only(self, chosen: np.ndarray) -> "Scored":
        """Of the episodes in this mask."""
        outcomes = {name: values[chosen] for name, values in self.outcomes.items()}
        return replace(self, outcomes=outcomes, logs={}, trace={}, runs=[run.only(chosen) for run in self.runs])

    def step_by_step(self) -> list["Scored"]:
        most = max(int(run.trace["step"].max()) for run in self.each_run)
        return [self._after(step) for step in range(1, most + 1)]

    def _after(self, step: int) -> "Scored":
        """As it stood after so many steps. An episode that had ended by then keeps its last answer."""
        counts = np.bincount(self.trace["place"])
        rows = counts.cumsum() - counts + np.minimum(step, counts) - 1
        outcomes = self.outcomes | {name: values[rows] for name, values in self.trace.items() if name in self.outcomes}
        return replace(self, outcomes=outcomes, logs={}, trace={}, runs=[run._after(step) for run in self.runs])

    def words(self, place: int) -> tuple[str, str]:
        """An episode's truth and answer."""
        return self.setup.task.describe({name: values[place] for name, values in self.outcomes.items()})

    def row(self) -> Row:
        row = {
            "model": self.setup.spec.name,
            "policy": self.entry.name,
            "budget": self.entry.budget,
            "tokens": self.cost("tokens"),
            "gflops": self.cost("gflops"),
            "privileged": self.entry.policy.privileged,
            "metric": self.setup.task.metric,
            "score": self.score.value,
            "ci_low": self.score.low,
            "ci_high": self.score.high,
            "n": self.count,
            "glimpse_grid": self.rules.glimpse_grid,
            "resampling": self.setup.spec.resampling,
            "precision": self.setup.precision,
            "played_with": self.player.spec.name,
            "fit": self.setup.fit,
            "seen": self.seen,
            "marks": self.marks,
            "pixels": self.cost("pixels"),
        }
        for metric in self.metrics[1:]:
            row |= zip((metric, f"{metric}_low", f"{metric}_high"), self.estimate(metric), strict=True)
        return row


def known(cost: float) -> float | None:
    """A cost that can't be known is left blank."""
    return None if math.isnan(cost) else cost


def by_method(scores: Sequence[Scored]) -> list[Scored]:
    """With the seeds of each method joined into one."""
    methods: dict[tuple[Any, ...], list[Scored]] = {}
    for scored in scores:
        observer = None if scored.entry.is_method else scored.player  # Each seed of a method has its own.
        methods.setdefault((observer, scored.judged, scored.entry.name, scored.entry.budget), []).append(scored)
    return [
        replace(runs[0], runs=runs, seen=any(run.seen for run in runs)) if len(runs) > 1 else runs[0]
        for runs in methods.values()
    ]
