"""Each experiment's CSV, table and figure; the models' mean ranks; and a picture of the perturbations."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import stats

from ave_env.episodes import Setup
from ave_env.geometry import Perturbation
from ave_scenarios.elasticity.experiments import Condition, perturbed
from ave_scenarios.evaluation import Scored
from ave_scenarios.reporting import (
    SIZE,
    Curve,
    Report,
    add_legend,
    draw_curves,
    new_figure,
    scene_pixels,
    seen,
    shortened,
    show,
    styled,
    with_interval,
)

STAGES = {
    "The plain grid": Perturbation(),
    "Scale 0.5 to 1.5": Perturbation((0.5, 1.5)),
    "and shake 50%": Perturbation((0.5, 1.5), 0.5),
    "and 20% dropped": Perturbation((0.5, 1.5), 0.5, 0.2),
}
Scores = dict[str, dict[str, Scored]]
"""By model, then by a condition's key."""


def _gap(column: str, outcome: Scored, other: Scored) -> dict[str, float]:
    (gap, low, high), _ = outcome.minus(other)
    return {column: gap, f"{column}_low": low, f"{column}_high": high}


@styled
def write_experiment(report: Report, name: str, conditions: list[Condition], scores: Scores) -> None:
    """The CSV has paired differences from the first model, and from the sweep's first point."""
    baseline = next(iter(scores.values()))
    rows = []
    table = []
    for condition in conditions:
        where = {"panel": condition.panel, "variant": condition.variant, "x": float(condition.x)}
        table.append({"sweep": f"{condition.panel} {condition.variant}".strip(), "x": f"{condition.x:g}"})
        start = next(c for c in conditions if (c.panel, c.variant) == (condition.panel, condition.variant))
        for model, outcomes in scores.items():
            outcome = outcomes[condition.key]
            row = {
                key: value
                for key, value in outcome.row().items()
                if key not in ("policy", "budget", "played_with", "marks")
            }
            gaps = _gap("minus_first", outcome, baseline[condition.key])
            gaps |= _gap("minus_start", outcome, outcomes[start.key])
            rows.append(where | {"layout": condition.key} | row | {"model": model} | gaps)
            table[-1][model] = with_interval(outcome.score)
    metric = baseline[conditions[0].key].setup.task.title
    report.data(name, rows)
    report.table(name, table, f"{name}: {metric} on {rows[0]['n']:,} scenes, with 95% intervals.")

    panels = list(dict.fromkeys(condition.panel for condition in conditions))
    figure = new_figure(2.6 + 3.6 * len(panels) + (len(panels) == 1), 3.8)
    for axes, panel in zip(figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels, strict=True):
        own = [condition for condition in conditions if condition.panel == panel]
        curves = []
        for model, outcomes in scores.items():
            for variant in dict.fromkeys(condition.variant for condition in own):
                points = [condition for condition in own if condition.variant == variant]
                estimates = [outcomes[condition.key].score for condition in points]
                curves.append(Curve(f"{model} {variant}".strip(), [c.x for c in points], estimates))
        draw_curves(axes, curves, own[0].x_label, metric if panel == panels[0] else "")
        axes.set_title(panel)
        if own[0].x_label == "Seed":
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(figure, axes, curves)
    report.figure(name, figure)


def write_ranks(report: Report, conditions: list[Condition], scores: Scores) -> None:
    """Over every distinct perturbed condition. They share their scenes, so the test is a guide, not a proof."""
    keys = sorted({condition.key for condition in conditions} - {perturbed(Perturbation())[0]})
    if len(scores) < 2:
        return
    ranks = mean_ranks(np.array([[outcomes[key].score.value for outcomes in scores.values()] for key in keys]))
    difference = critical_difference(len(scores), len(keys))
    shared = {"conditions": len(keys), "critical_difference": difference}
    report.data("ranks", [{"model": m, "mean_rank": float(r)} | shared for m, r in zip(scores, ranks, strict=True)])
    report.figure("ranks", diagram(list(scores), ranks, difference, len(keys)))


def mean_ranks(scores: np.ndarray) -> np.ndarray:
    """From scores (conditions, models). The best has rank 1, and ties share."""
    return stats.rankdata(-scores, axis=1).mean(0)


def critical_difference(models: int, conditions: int, alpha: float = 0.05) -> float:
    """Mean ranks further apart than this differ significantly."""
    q = stats.studentized_range.ppf(1 - alpha, models, np.inf) / math.sqrt(2)
    return float(q * math.sqrt(models * (models + 1) / (6 * conditions)))


@styled
def diagram(names: Sequence[str], ranks: np.ndarray, difference: float, conditions: int) -> Figure:
    """The critical-difference diagram of the Nemenyi test. A bar joins each run of models that can't be told apart."""
    order = np.argsort(ranks, kind="stable")
    count = len(names)
    figure = new_figure(7, 1.6 + 0.35 * count)
    axes = figure.subplots()
    axes.hlines(np.arange(count), 1, ranks[order], color="0.8", linewidth=1)
    axes.plot(ranks[order], np.arange(count), "o", color="black")
    reached = 0
    for first in range(count):
        last = int(np.searchsorted(ranks[order], ranks[order[first]] + difference, side="right")) - 1
        if last > max(first, reached):
            axes.plot(ranks[order[[first, last]]], [first + 0.3] * 2, color="#0072B2", linewidth=4)
            reached = last
    axes.errorbar(1 + difference / 2, -0.8, xerr=difference / 2, color="black", capsize=3)
    axes.annotate(f"critical difference {difference:.2f}", (1, -0.8), xytext=(0, 6), textcoords="offset points")
    axes.set_yticks(np.arange(count), [shortened(names[index], 36) for index in order])
    axes.set(ylim=(count - 0.4, -1.7), xlim=(0.9, max(count, 1 + difference) + 0.1), xticks=range(1, count + 1))
    axes.set_xlabel(f"Mean rank over {conditions} conditions (1 is best).\nA bar joins those not told apart.")
    return figure


@styled
def picture(setup: Setup, scene: int) -> Figure:
    """What the perturbations do to one scene, applied one after another."""
    pixels = scene_pixels(setup, scene)
    figure = new_figure(13, 3.7)
    middles = (np.arange(SIZE) + 0.501) / SIZE
    for axes, (title, perturbation) in zip(figure.subplots(1, len(STAGES)), STAGES.items(), strict=True):
        boxes = perturbed(perturbation)[1](setup.spec.native_grid, np.random.default_rng(0))
        inside = (boxes[:, :2, None] <= middles) & (middles < boxes[:, :2, None] + boxes[:, 2:, None])
        overlap = (inside[:, 1].T.astype(np.float32) @ inside[:, 0] > 1)[..., None]
        view = seen(setup, pixels, boxes)
        show(axes, np.where(overlap, view // 2 + 127, view), boxes)
        axes.set_title(title)
    figure.supxlabel("Overlaps are lightened; grey is unseen.", fontsize=9)
    return figure
