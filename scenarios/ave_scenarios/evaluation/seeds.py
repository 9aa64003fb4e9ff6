"""Several trainings of one method, as one score: the interquartile mean, with an interval over seeds and scenes."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from ave_env.tasks import Estimate


class OverSeeds:
    """The seeds' part of the variance is Tukey and McLaughlin's, for a trimmed mean; the scenes' is a bootstrap's.

    A bootstrap over so few seeds would give too narrow an interval, so that part is Student's t instead.

    In 4,000 simulated comparisons on 200 scenes (`coverage_over_seeds` in tests/scenarios/test_statistics.py), the 95%
    interval of a method, and that of a difference, held the truth this often, each ±0.8:

        spread of the seeds, in logits   3 seeds      5 seeds      10 seeds
        0.1                              93.7, 96.4   93.7, 95.4   95.0, 94.4
        0.5                              92.9, 96.4   91.0, 95.9   93.6, 94.5
    """

    def __init__(self, resamples: np.ndarray, most: float) -> None:
        """`resamples` (seeds, 1 + R) are each seed's score, and then that on each shared resample of the scenes."""
        self.scores = resamples[:, 0]
        self.most = most
        count = len(resamples)
        trimmed = count // 4
        middle = np.sort(self.scores)[trimmed : count - trimmed]
        winsorised = self.scores.clip(middle[0], middle[-1])
        self.freedom = max(1, len(middle) - 1)
        self.seed_variance = float(winsorised.var()) * count / (len(middle) * self.freedom)
        self.by_scenes = resamples[:, 1:].mean(0)
        # The luck of one seed on one scene shows in the seeds' spread already, so it mustn't count twice.
        own_luck = (resamples[:, 1:] - self.by_scenes).var(1, ddof=1).sum()
        self.counted_twice = float(own_luck) / (count * max(1, count - 1))
        self.value = float(middle.mean())
        self.estimate = _interval(self.value, [self], self.by_scenes, 0.0 if math.isfinite(most) else -most, most)[0]

    def minus(self, other: "OverSeeds") -> tuple[Estimate, float]:
        """Scenes are paired, and the two methods' seeds are not."""
        return _interval(
            self.value - other.value, [self, other], self.by_scenes - other.by_scenes, -self.most, self.most
        )

    def probability_of_improvement(self, other: "OverSeeds") -> float:
        """That a seed of this method scores above a seed of the other, with a tie as a half."""
        return float(np.mean((1 + np.sign(self.scores[:, None] - other.scores)) / 2))


def _interval(
    value: float, methods: Sequence[OverSeeds], by_scenes: np.ndarray, least: float, most: float
) -> tuple[Estimate, float]:
    """With the p-value of `value` against zero."""
    scene_variance = max(0.0, float(by_scenes.var(ddof=1)) - sum(method.counted_twice for method in methods))
    variance = scene_variance + sum(method.seed_variance for method in methods)
    if not variance:
        return Estimate(value, value, value), float(value == 0)
    unsure = sum(method.seed_variance**2 / method.freedom for method in methods)
    freedom = variance**2 / unsure if unsure else math.inf  # Welch and Satterthwaite's
    half = float(special.stdtrit(freedom, 0.975)) * math.sqrt(variance)
    p = 2 * float(special.stdtr(freedom, -abs(value) / math.sqrt(variance)))
    return Estimate(value, max(least, value - half), min(most, value + half)), p
