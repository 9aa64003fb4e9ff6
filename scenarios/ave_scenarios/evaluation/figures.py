"""A comparison's figures: scores as curves or bars, where the tokens went, and a gallery of episodes."""

import math
import re
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from ave_scenarios.evaluation.episodes import at_one_budget, replay, spread_out
from ave_scenarios.evaluation.scores import Scored
from ave_scenarios.evaluation.tables import budget_in_words, series, series_label
from ave_scenarios.reporting import (
    COLUMN_INCHES,
    Curve,
    colour,
    cost_figure,
    for_print,
    key,
    new_figure,
    point_out,
    shortened,
    show,
    styled,
    trace,
)

DENSITY_CELLS = 64
MOST_OUTLINED = 12
MOST_LABELLED = 3


def without_threshold(name: str) -> str:
    """The name that a sweep's policies share: `ppo@…` for `ppo@0.8`."""
    return re.sub(r"@(\d+\.?\d*|\.\d+)(?= \(|$)", "@…", name)


def _with_sweeps_joined(scores: Sequence[Scored]) -> list[list[Scored]]:
    """The scores of each curve. At one budget, one policy's thresholds make a curve."""
    if len({scored.entry.budget for scored in scores}) > 1:
        return series(scores)
    sweeps: dict[tuple[str, str], list[Scored]] = {}
    for scored in scores:
        sweeps.setdefault((scored.model, without_threshold(scored.entry.name)), []).append(scored)
    return list(sweeps.values())


def has_curves(scores: Sequence[Scored]) -> bool:
    return any(len(curve) > 1 for curve in _with_sweeps_joined(scores))


def _several_models(scores: Sequence[Scored]) -> bool:
    return len({scored.model for scored in scores}) > 1


def _name(curve: Sequence[Scored], scores: Sequence[Scored]) -> str:
    label = series_label(curve)
    label = without_threshold(label) if len({scored.entry.name for scored in curve}) > 1 else label
    return f"{curve[0].model_label}: {label}" if _several_models(scores) else label


def _title(scores: Sequence[Scored]) -> str:
    model = "" if _several_models(scores) else f"{shortened(scores[0].model_label, 44)}, "
    return f"{model}n = {scores[0].count:,}{', 95% intervals' if scores[0].has_interval else ''}"


def curves(
    scores: Sequence[Scored], cost: str, columns: int | None, ticks: Sequence[int] = (), sweeps: bool = True
) -> Figure | None:
    """Of the rows whose cost is known; None if there are none. `ticks` mark a logarithmic axis."""
    known = [scored for scored in scores if scored.cost(cost) is not None]
    lines = [
        Curve(_name(curve, scores), [scored.cost(cost) or 0.0 for scored in curve], [scored.score for scored in curve])
        for curve in (_with_sweeps_joined(known) if sweeps else series(known))
    ]
    return cost_figure({cost: lines}, scores[0].setup.task.title, _title(scores), columns, ticks) if lines else None


@styled
def bars(scores: Sequence[Scored], columns: int | None) -> Figure:
    """Each is named on its axis, so none depends on its colour."""
    values, lows, highs = np.array([scored.score for scored in scores]).T
    places = np.arange(len(scores))
    with for_print(columns):
        figure = new_figure(
            COLUMN_INCHES[columns] if columns else 7.5, (0.7 if columns else 1.3) * (1 + 0.3 * len(scores))
        )
        axes = figure.subplots()
        axes.barh(places, values, color=[colour(place) for place in places.tolist()], alpha=0.55, edgecolor="black")
        axes.errorbar(values, places, xerr=[values - lows, highs - values], fmt="none", color="black", capsize=2.5)
        for place, value, end in zip(places.tolist(), values, np.fmax(highs, values), strict=True):
            axes.annotate(f"{value:.1f}", (max(0, end), place), xytext=(4, 0), textcoords="offset points", va="center")
        axes.set_yticks(places, [shortened(_name([scored], scores), 22 if columns == 1 else 44) for scored in scores])
        axes.invert_yaxis()
        axes.margins(x=0.14)
        axes.set_xlabel(f"{scores[0].setup.task.title} with {budget_in_words(scores[0].entry.budget, scores)}")
        if not columns:  # A paper's caption says this instead.
            axes.set_title(_title(scores), fontsize=10)
    return figure


def token_density(boxes: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """The tokens (N,) of squares (N, 3) or rectangles (N, 4), spread over them, as a map of multiples of the mean."""
    sensed = boxes[:, 2] > 0
    edges = np.arange(DENSITY_CELLS) / DENSITY_CELLS
    low = boxes[sensed, :2, None]
    sides = boxes[sensed, 2:, None]
    shares = (np.minimum(low + sides, edges + 1 / DENSITY_CELLS) - np.maximum(low, edges)).clip(0) / sides
    return shares[:, 1].T * tokens[sensed] @ shares[:, 0] * DENSITY_CELLS**2 / max(1, tokens[sensed].sum())


@styled
def looks(scores: Sequence[Scored], columns: int | None) -> Figure:
    shown = at_one_budget(scores)
    maps = []
    for scored in shown:
        logs = [log for run in scored.each_run for log in run.logs.values()]
        boxes = np.concatenate([log.boxes for log in logs])
        maps.append(token_density(boxes, np.concatenate([log.tokens for log in logs])))
    across = min(len(shown), 2 if columns == 1 else 5)
    down = math.ceil(len(shown) / across)
    width = COLUMN_INCHES[columns] if columns else 1.6 + 2 * across
    with for_print(columns):
        figure = new_figure(width, 0.3 + down * (min(2.2, (width - 0.8) / across) + 0.2))
        grid = figure.subplots(down, across, squeeze=False)
        scale = PowerNorm(0.5, 0, max(2.0, *(density.max() for density in maps)))
        for axes in grid.flat:
            axes.set_axis_off()
        for axes, scored, density in zip(grid.flat, shown, maps, strict=False):
            image = axes.imshow(density, cmap="magma", norm=scale)  # whose lightness rises steadily
            axes.set_title(shortened(scored.label, 22), fontsize="medium")
        figure.colorbar(image, ax=grid, shrink=0.8, label="× an even spread")
        if not columns:
            budget = budget_in_words(shown[0].entry.budget, shown)
            figure.suptitle(f"Where {budget} went, in {len(shown[0].logs):,} episodes")
    return figure


def _caption(text: str) -> str:
    return textwrap.fill(shortened(text, 46), 25)


@styled
def gallery(scores: Sequence[Scored]) -> Figure:
    """Each policy's boxes in a few episodes, beside what the observer saw."""
    shown = at_one_budget(scores)
    places = spread_out(shown[0])
    episodes = [[replay(scored, place) for scored in shown] for place in places]
    tallest = max(row[0].extent[1] / row[0].extent[0] for row in episodes)
    figure = new_figure(max(6.5, 0.5 + 3.3 * len(places)), 0.7 + (0.35 + 1.6 * np.clip(tallest, 0.6, 1)) * len(shown))
    grid = figure.subplots(len(shown), 2 * len(places), squeeze=False)
    for column, place in enumerate(places):
        for row, scored, episode in zip(grid, shown, episodes[column], strict=True):
            left, right = row[2 * column : 2 * column + 2]
            show(left, episode.scene, episode.boxes)
            trace(left, episode.glimpses)
            show(right, episode.seen)
            for axes in [left] if episode.seen_is_view else [left, right]:
                point_out(
                    axes,
                    episode.targets,
                    episode.answer,
                    episode.detections[:MOST_OUTLINED],
                    episode.labels[:MOST_LABELLED],
                )
                axes.set(xlim=(0, episode.extent[0]), ylim=(episode.extent[1], 0))
            left.set_title(_caption(scored.words(place)[0]), fontsize=8)
            right.set_title(_caption(episode.verdict), fontsize=8)
            row[0].set_ylabel(shortened(scored.label, 24), fontsize=9)
    truth = "the full view's answer" if shown[0].setup.task.truth_needs_observer else "the truth"
    seen = "the last view" if episodes[0][0].seen_is_view else "what was seen"
    title = f"Budget {shown[0].entry.budget}. Left: boxes, and {truth}. Right: {seen}, and the answer."
    figure.suptitle(title, fontsize=11 if len(places) > 2 else 9)
    drawn = [episode for row in episodes for episode in row]
    with_targets = any(len(episode.targets) for episode in drawn)
    key(figure, with_targets, drawn[0].answer is not None, any(len(episode.detections) for episode in drawn))
    return figure
