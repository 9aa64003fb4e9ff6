"""Classification: one true class for each scene or, with no labels, the observer's own answer from the full view."""

from collections.abc import Hashable, Sequence

import numpy as np

from ave_env.geometry import Layout, unit_grid
from ave_env.observers import AdaptedObserver, Step
from ave_env.scenes import Scene, SceneBatch
from ave_env.sensor import sense_layout
from ave_env.support import Array, AVEError, like, namespace, to_numpy
from ave_env.tasks.classes import NamingClasses
from ave_env.tasks.probability import log_softmax
from ave_env.tasks.statistics import Proportion, Score
from ave_env.tasks.task import Outcomes


class Classify(NamingClasses):
    """The truth is a class (B,). A tie for first place, as in the uniform belief, counts as wrong."""

    metric = "top1"
    title = "Top-1 accuracy (%)"
    fingerprint = "top1"

    def prepare(self) -> None:
        if self.source.labelled == "multi":
            raise AVEError("These scenes each have several classes. Use --task multi-label.")
        super().prepare()

    def probabilities(self, logits: Array) -> Array:
        return namespace(logits).exp(log_softmax(logits))

    def log_likelihood(self, logits: Array, truth: Array) -> Array:
        return _pick(log_softmax(logits), truth)

    def outcome(self, logits: Array, truth: Array) -> Array:
        xp = namespace(logits)
        return xp.astype(xp.sum(logits >= _pick(logits, truth)[:, None], axis=1) == 1, xp.float32)

    def worth(self, logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.exp(self.log_likelihood(logits, truth))

    def confidence(self, logits: Array) -> Array:
        return namespace(logits).max(self.probabilities(logits), axis=1)

    def tally(self, logits: np.ndarray, truth: np.ndarray, scenes: Sequence[Scene], goals: np.ndarray) -> Outcomes:
        return {"truth": truth, "answer": logits.argmax(1)}

    def summarise(self, outcomes: Outcomes) -> Score:
        return Proportion(outcomes["outcome"], outcomes["origin"])

    def chosen(self, classes: np.ndarray) -> Sequence[int]:
        return [int(classes)]

    def verdict(self, outcome: float) -> str:
        return "✓ right" if outcome else "✗ wrong"


def _pick(values: Array, columns: Array) -> Array:
    return values[namespace(values).arange(len(values), device=values.device), columns]


class Agreement(Classify):
    """Top-1 against the observer's own answer from the full view."""

    metric = "agreement"
    title = "Agreement with the full view (%)"
    truth_title = "Full view"
    truth_needs_observer = True
    fingerprint = "agreement"

    def prepare(self) -> None:
        super().prepare()
        self._answers: dict[Hashable, int] = {}

    def truths(self, scenes: Sequence[Scene], goals: np.ndarray) -> np.ndarray:
        unanswered = {scene.key: scene.pixels for scene in scenes if scene.key not in self._answers}
        if unanswered:
            layout = Layout.repeat(unit_grid(self.spec.native_grid), len(unanswered))
            batch = SceneBatch.stack([*unanswered.values()])
            patches = sense_layout(batch, layout, self.spec.patch_size, self.spec.resampling)
            full_view = Step(patches, like(layout.boxes, patches), like(layout.mask, patches))
            logits = AdaptedObserver(self.observer).belief_of(full_view).logits
            self._answers.update(zip(unanswered, to_numpy(logits).argmax(1).tolist(), strict=True))
        return np.array([self._answers[scene.key] for scene in scenes], np.int64)

    def verdict(self, outcome: float) -> str:
        return "✓ agrees" if outcome else "✗ differs"
