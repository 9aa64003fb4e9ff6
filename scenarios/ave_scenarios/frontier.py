"""`ave frontier`: one figure of earlier comparisons, with the best score that each cost buys."""

import csv
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tyro
from matplotlib.figure import Figure

from ave_env.support import AVEError
from ave_scenarios.evaluation import without_threshold
from ave_scenarios.reporting import (
    MARKERS,
    PUBLISHED,
    Curve,
    Report,
    colour,
    cost_figure,
    cost_in_words,
    marked,
    read_run,
    run_record,
    short_names,
    upgraded_row,
    with_interval,
)
from elastic_model.networks import ModelConfig

BEYOND_GRIDS = {
    "DeiT III, GRID": {16: 19.80, 25: 44.94, 36: 60.91, 49: 73.59, 64: 75.94, 196: 83.80},
    "ElasticViT, GRID": {16: 40.57, 25: 58.08, 36: 67.43, 49: 73.16, 64: 75.41, 196: 82.04},
    "ElasticViT, EDGE (privileged)": {16: 52.6, 25: 64.5, 36: 70.35, 49: 74.57, 64: 77.13, 196: 81.4},
}
"""Top-1 on ImageNet-1k's validation set by tokens, from Pardyl et al. Each is one pass of ViT-B."""
ADAGLIMPSE = {"AdaGlimpse": {16: 64.04, 24: 70.76, 36: 75.27, 48: 76.96, 56: 77.54}}
FRONT = {"color": "black", "alpha": 0.15, "linewidth": 7, "marker": "", "drawstyle": "steps-post"}
OBSERVERS = (*map(colour, range(7)), "#882255", "#999933", "#332288", "#44AA99", "#AA4499")
"""Colour tells observers apart, and grey means published, so Paul Tol's colours follow the usual seven."""


@dataclass(frozen=True)
class Settings:
    runs: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Folders that `ave compare` wrote, for the same scenes and task."""
    published: bool = False
    """Add the papers' points for ImageNet, marked as from other data."""
    out: Path = Path("runs/frontier")


class Point(NamedTuple):
    model: str
    resampling: str
    policy: str
    privileged: bool
    tokens: float
    gflops: float | None
    score: float
    ci_low: float
    ci_high: float
    seen: bool
    marks: str

    @property
    def estimate(self) -> tuple[float, float, float]:
        return self.score, self.ci_low, self.ci_high


def run(settings: Settings) -> None:
    if not settings.runs:
        raise AVEError("Name the folders of some comparisons: ave frontier runs/first runs/second.")
    if settings.out.resolve() in (folder.resolve() for folder in settings.runs):
        raise AVEError(f"{settings.out} holds one of the comparisons. Choose another --out.")
    points, metric, count = read_points(settings.runs)
    if settings.published and metric != "top1":
        raise AVEError(f"The published points are top-1 accuracies, and these runs are scored by {metric}.")
    report = Report(settings.out)
    fronts = [(cost, point) for cost in ("tokens", "gflops") for point in frontier(points, cost)]
    report.data("frontier", [{"frontier": cost} | point._asdict() for cost, point in fronts])
    rows = [
        {"best for its": cost, "model": point.model, "policy": marked(point.policy, point.marks)}
        | {"tokens": f"{point.tokens:.1f}", "GFLOPs": cost_in_words(point.gflops)}
        | {metric: with_interval(point.estimate)}
        for cost, point in fronts
    ]
    if rows:
        report.table("frontier", rows, f"n = {count:,}. Picking the best of many points flatters it a little.")
    report.figure("frontier", draw_frontier(points, metric, f"n = {count:,}, 95% intervals", settings.published))
    report.finish(run_record("frontier", settings, {}))


def read_points(folders: Sequence[Path]) -> tuple[list[Point], str, int]:
    """The points, their metric and their n, once these runs are known to have scored the same episodes."""
    points: list[Point] = []
    scored: dict[tuple[object, ...], Path] = {}
    fits: dict[Path, tuple[str | None, str]] = {}
    for folder in folders:
        record = read_run(folder)
        if record.get("command") != "compare":
            raise AVEError(f"{folder} holds a run of `ave {record.get('command')}`, not of `ave compare`.")
        try:
            with (folder / "results.csv").open(encoding="utf-8-sig", errors="replace", newline="") as file:
                rows = [upgraded_row(row, record) for row in csv.DictReader(file)]
            points += (_point(row, bool(record["settings"].get("noise"))) for row in rows)
            metric = rows[0]["metric"]
            count = int(rows[0]["n"])
        except (LookupError, TypeError, ValueError, AttributeError):
            raise AVEError(f"{folder / 'results.csv'} is not as `ave compare` wrote it. Run that again.") from None
        scenes = [record.get("fingerprints", {}).get(name) for name in ("data", "scenes left out")]
        scored[(*scenes, metric, count)] = folder
        fits[folder] = record["settings"].get("fit"), rows[0]["fit"]
    if len(scored) > 1:
        first, second, *_ = scored.values()
        raise AVEError(f"{first} and {second} differ in their scenes or their task, so they share no frontier.")
    _require_one_fit(fits)
    return points, metric, count


def _require_one_fit(fits: Mapping[Path, tuple[str | None, str]]) -> None:
    """Each is the fit that was asked for, and the one in force, which is blank if the run doesn't say."""
    for (first, (asked, used)), (second, (other_asked, other_used)) in combinations(fits.items(), 2):
        if used != other_used and (asked or other_asked or (used and other_used)):
            raise AVEError(
                f"{first} was compared with --fit {used or 'by default'} and {second} with "
                f"--fit {other_used or 'by default'}, so they share no frontier."
            )


def _point(row: dict[str, str], is_noisy: bool) -> Point:
    model = row["model"] if row["played_with"] == row["model"] else f"{row['model']} judging {row['played_with']}"
    privileged = {"true": True, "false": False}[row["privileged"].lower()]
    tokens, score, low, high = (float(row[name]) for name in ("tokens", "score", "ci_low", "ci_high"))
    gflops = float(row["gflops"]) if row["gflops"] else None
    marks = [*row["marks"].split(", "), "noisy sensor" if is_noisy else ""]
    shown = ", ".join(dict.fromkeys(filter(None, marks)))
    return Point(
        model, row["resampling"], row["policy"], privileged, tokens, gflops, score, low, high, "seen" in marks, shown
    )


def frontier(points: Sequence[Point], cost: str) -> list[Point]:
    """The points that score more than all that cost no more, cheapest first. Privileged and seen ones don't count."""
    fair = [point for point in points if not (point.privileged or point.seen) and getattr(point, cost) is not None]
    best = -math.inf
    front = []
    for point in sorted(fair, key=lambda point: (getattr(point, cost), -point.score)):
        if point.score > best:
            best = point.score
            front.append(point)
    return front


def draw_frontier(points: Sequence[Point], metric: str, title: str, published: bool) -> Figure:
    panels = {}
    for cost in ("tokens", "gflops"):
        front = frontier(points, cost)
        band = [(point.score, math.nan, math.nan) for point in front]
        panels[cost] = [Curve("the frontier", [getattr(point, cost) for point in front], band, FRONT)]
        panels[cost] += _curves(points, cost) + (_published(cost) if published else [])
    return cost_figure(panels, metric, title)


def _curves(points: Sequence[Point], cost: str) -> list[Curve]:
    """Colour tells the observer, and the marker the policy."""
    short = short_names(name for point in points for name in (point.model, point.policy))
    series: dict[tuple[str, str], list[Point]] = {}
    for point in points:
        twofold = any(other.model == point.model and other.resampling != point.resampling for other in points)
        model = f"{short[point.model]}, {point.resampling}" if twofold else short[point.model]
        own = series.setdefault((model, without_threshold(marked(short[point.policy], point.marks))), [])
        if getattr(point, cost) is not None:
            own.append(point)
    colours = dict(zip(dict.fromkeys(model for model, _ in series), cycle(OBSERVERS)))
    markers = dict(zip(dict.fromkeys(policy for _, policy in series), cycle(MARKERS)))
    curves = []
    for (model, policy), own in series.items():
        style = {"color": colours[model], "marker": markers[policy], "linestyle": "-", "linewidth": 0.6}
        costs = [getattr(point, cost) for point in own]
        curves.append(Curve(f"{model}: {policy}", costs, [point.estimate for point in own], style))
    return curves


def _published(cost: str) -> list[Curve]:
    curves = []
    for (name, scores), marker in zip((BEYOND_GRIDS | ADAGLIMPSE).items(), "1x+2", strict=True):
        costs = np.array(list(scores))
        if cost == "gflops":
            costs = ModelConfig(()).gflops(costs) if name in BEYOND_GRIDS else costs[:0]
        estimates = [(top1, math.nan, math.nan) for top1 in scores.values()][: len(costs)]
        label = marked(name, "published, on other data")
        curves.append(Curve(label, costs.tolist(), estimates, PUBLISHED | {"marker": marker}))
    return curves
