import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import average_precision_score

from ave_env.tasks import statistics
from ave_env.tasks.multi_label import MultiLabel
from ave_scenarios.elasticity.analysis import critical_difference, mean_ranks
from ave_scenarios.evaluation.seeds import OverSeeds
from ave_scenarios.evaluation.tables import holm, tokens_to_reach


@given(st.integers(0, 999), st.booleans())
def test_map_equals_scikit_learns(seed, ties):
    rng = np.random.default_rng(seed)
    truth = (rng.random((30, 6)) < 0.2) & (np.arange(6) > 0)
    truth[0, 1] = True
    scores = (rng.normal(size=truth.shape) + truth).round(0 if ties else 6)
    present = truth.any(0)
    expected = average_precision_score(truth[:, present], scores[:, present])
    assert MultiLabel().summarise(
        {"origin": np.arange(30), "answer": scores, "truth": truth}
    ).estimate.value == pytest.approx(100 * expected)
    labelled = truth.any(1)
    by_scene = average_precision_score(truth[labelled], scores[labelled], average="samples")
    assert MultiLabel().outcome(scores, truth)[labelled].mean() == pytest.approx(by_scene)


@given(st.integers(1, 900), st.floats(0, 1))
def test_the_interval_is_wilsons(n, share):
    right = np.arange(n) < round(share * n)
    expected = stats.binomtest(int(right.sum()), n).proportion_ci(method="wilson")
    assert statistics.Proportion(right).estimate[1:] == pytest.approx(
        (100 * expected.low, 100 * expected.high), abs=1e-6
    )


def test_paired_intervals_cover_the_truth():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(1000):
        kind = rng.choice(4, 200, p=[0.5, 0.1, 0.05, 0.35])  # both right, first only, second only, neither
        (_, low, high), _ = statistics.Proportion(kind <= 1).minus(statistics.Proportion(kind % 2 == 0))
        covered.append(low <= 5 <= high)
    assert 0.93 < np.mean(covered) < 0.97


@given(st.integers(0, 999), st.integers(2, 60), st.integers(1, 4))
def test_p_is_under_5_percent_just_when_the_interval_leaves_out_zero(seed, n, together):
    rng = np.random.default_rng(seed)
    origins = np.arange(n) // together
    right = rng.random((2, 4, n)) < np.array([0.7, 0.45])[:, None, None]
    weights = statistics.resampling_weights(origins)
    resamples = 100 * right @ weights.T / weights.sum(1)
    for first, second in (
        (statistics.Proportion(each[0], origins) for each in right),
        (statistics.Resampled(each[0], 100) for each in resamples),
        (OverSeeds(each, 100) for each in resamples),
    ):
        (_, low, high), p = first.minus(second)
        assert (p < 0.05) == (low > 0 or high < 0)


def test_intervals_still_cover_the_truth_when_episodes_share_images():
    rng = np.random.default_rng(0)
    origins = np.repeat(np.arange(40), 8)
    covered = []
    for _ in range(600):
        right = rng.random(320) < rng.beta(0.6, 0.4, 40)[origins]
        covered.append(
            [
                low <= 60 <= high
                for _, low, high in (statistics.Proportion(right, each).estimate for each in (origins, None))
            ]
        )
    together, apart = np.mean(covered, 0)
    assert 0.93 < together < 0.975 and apart < 0.8


def coverage_over_seeds(seeds, trials, seed_spread=0.5, scenes=200):
    """How often a method's interval, and a difference's, holds the truth. Scenes differ in difficulty."""
    rng = np.random.default_rng(0)
    weights = statistics.resampling_weights(np.arange(scenes))[:201]
    means = np.array([0.6, 0.2])
    # A seed of skill s is right with probability Φ(s / √2), over all scenes.
    skills = means[:, None] + seed_spread * stats.norm.ppf(np.linspace(0.25, 0.75, 2001))
    truth = 100 * stats.norm.cdf(skills / np.sqrt(2)).mean(1)
    covered = []
    for _ in range(trials):
        skill = means[:, None, None] + seed_spread * rng.normal(size=(2, seeds, 1))
        right = skill + rng.normal(size=scenes) + rng.normal(size=(2, seeds, scenes)) > 0
        first, second = (OverSeeds(100 * each.astype(np.float32) @ weights.T / scenes, 100) for each in right)
        pairs = (first.estimate, truth[0]), (first.minus(second)[0], truth[0] - truth[1])
        covered.append([low <= true <= high for (_, low, high), true in pairs])
    return np.mean(covered, 0)


@pytest.mark.parametrize("seed_spread", [0.1, 0.5])
def test_intervals_over_ten_seeds_and_the_scenes_cover_the_truth(seed_spread):
    assert all(0.93 <= share <= 0.97 for share in coverage_over_seeds(10, 1500, seed_spread))


def test_holm_and_tokens_to_reach():
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
    assert [tokens_to_reach([16, 36], [40, 60], target) for target in (30, 45, 61)] == [16, 21, None]


@pytest.mark.parametrize(("models", "q"), [(2, 1.960), (3, 2.343), (4, 2.569), (5, 2.728), (10, 3.164)])
def test_the_critical_difference_matches_the_published_table(models, q):
    """Demšar, Statistical Comparisons of Classifiers over Multiple Data Sets (2006), table 5a."""
    assert critical_difference(models, 14) == pytest.approx(q * (models * (models + 1) / 84) ** 0.5, abs=2e-3)


def test_ties_share_their_rank():
    assert mean_ranks(np.array([[9, 5, 5], [9, 1, 5]])).tolist() == [1, 2.75, 2.25]
