"""Classification with any number of true classes in a scene."""

from collections.abc import Sequence

import numpy as np

from ave_env.scenes import Scene, SceneSource
from ave_env.support import Array, AVEError, like, namespace, to_numpy
from ave_env.tasks.classes import NamingClasses
from ave_env.tasks.probability import log_sigmoid
from ave_env.tasks.task import Outcomes


class MultiLabel(NamingClasses):
    """The truth is a mask (B, C). Each logit is a log-odds of its own."""

    metric = "mAP"
    fingerprint = "mAP"

    def default_model(self, source: SceneSource) -> str:
        return source.default_model or "elastic-vit-b-coco"

    def prepare(self) -> None:
        if self.source.labelled != "multi":
            raise AVEError("The multi-label task needs scenes with several classes, as COCO has. Use --task classify.")
        super().prepare()

    def probabilities(self, logits: Array) -> Array:
        return namespace(logits).exp(log_sigmoid(logits))

    def log_likelihood(self, logits: Array, truth: Array) -> Array:
        xp = namespace(logits)
        return xp.sum(log_sigmoid(xp.where(truth, logits, -logits)), axis=1)

    def outcome(self, logits: Array, truth: Array) -> Array:
        """The scene's average precision over classes; with no true class, 1 if none is claimed."""
        scores = to_numpy(logits)
        outcomes = np.array((scores < 0).all(1), np.float32)
        for row, true in enumerate(to_numpy(truth)):
            if len(positives := scores[row, true]):
                outcomes[row] = np.mean(_at_least(positives, positives) / _at_least(scores[row], positives))
        return like(outcomes, logits)

    def confidence(self, logits: Array) -> Array:
        xp = namespace(logits)
        return xp.exp(xp.sum(log_sigmoid(xp.abs(logits)), axis=1))

    def tally(self, logits: np.ndarray, truth: np.ndarray, scenes: Sequence[Scene], goals: np.ndarray) -> Outcomes:
        """An undecided class is false and ranked last in its scene, where it changes no average precision."""
        undecided = np.zeros(truth.shape, bool)
        for row, scene in enumerate(scenes):
            undecided[row, self.labels.translated(np.array(self.source.undecided(scene.index)))] = True
        return {"truth": truth & ~undecided, "answer": np.where(undecided, -np.inf, logits)}

    def aggregate(self, outcomes: Outcomes, weights: np.ndarray) -> np.ndarray:
        """Average precision, as scikit-learn computes it, averaged over the classes present."""
        scores = outcomes["answer"]
        truth = outcomes["truth"]
        totals = np.zeros(len(weights))
        classes = np.zeros(len(weights))
        for column in np.flatnonzero(truth.any(0)):
            order = np.argsort(-scores[:, column], kind="stable")
            ranked = -scores[order, column]
            positives = np.flatnonzero(truth[order, column])
            last_tie = np.searchsorted(ranked, ranked[positives], side="right") - 1
            hits = weights[:, order[positives]].astype(np.float64)
            found = hits.cumsum(1)[:, np.searchsorted(positives, last_tie, side="right") - 1]
            retrieved = weights[:, order].cumsum(1)[:, last_tie]
            totals += (hits * found / np.maximum(retrieved, 1)).sum(1) / np.maximum(hits.sum(1), 1)
            classes += hits.sum(1) > 0
        return totals / np.maximum(classes, 1)

    def chosen(self, classes: np.ndarray) -> Sequence[int]:
        return np.flatnonzero(classes > 0).tolist()

    def verdict(self, outcome: float) -> str:
        return "✓ right" if outcome == 1 else "✗ wrong" if outcome == 0 else f"AP {outcome:.0%}"


def _at_least(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """How many of the scores reach each threshold."""
    return len(scores) - np.searchsorted(np.sort(scores), thresholds)
