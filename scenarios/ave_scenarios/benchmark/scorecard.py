"""Where an entrant stands among a case's rivals, and that as tables and a figure."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ave_scenarios.benchmark.suites import Case, Suite
from ave_scenarios.evaluation import IDENTICAL, Scored
from ave_scenarios.reporting import (
    PUBLISHED,
    Curve,
    Row,
    cost_figure,
    cost_in_words,
    latex_text,
    marked,
    shortened,
    with_interval,
)

TRACKS = "On the fixed track, a policy plays with the case's observer; on the open one, a method brings its own."
RANKS = "A rank counts the policy and each unprivileged rival that can play for no more cost."
FARTHEST = 2
"""An entrant that costs over this many times the costliest rival has nothing to be ranked against."""
TOLERANCE = 2.0
"""In points. Processors round differently, which can turn an episode or two."""
UNITS = {"tokens": "tokens", "pixels": "pixels", "gflops": "GFLOPs"}
NAME_IN_A_COLUMN = 16
LINE_IN_A_COLUMN = 48

Point = tuple[float, float]
"""A cost and a score."""


class Played(NamedTuple):
    name: str
    case: Case
    scenes: int
    own: Sequence[Scored]
    """The entrant's, by budget."""
    rivals: Sequence[Scored]

    @property
    def is_whole(self) -> bool:
        return self.scenes == self.case.scenes

    @property
    def extent(self) -> str:
        if self.case.scenes is None:
            return f"OUTSIDE THE SUITE: {self.scenes:,} scenes"
        return "whole" if self.is_whole else f"SUBSET: {self.scenes:,} of {self.case.scenes:,}"

    def curves(self, cost: str) -> dict[str, list[Point]]:
        """The unprivileged rivals' points whose cost is known."""
        curves: dict[str, list[Point]] = {}
        for rival in self.rivals:
            if rival.fair and (spent := rival.cost(cost)) is not None:
                curves.setdefault(rival.entry.name, []).append((spent, rival.score.value))
        return curves


def scores_at(cost: float, curves: Mapping[str, Sequence[Point]], on_curves: bool) -> dict[str, float]:
    """The most that each rival gets for this cost, of those that can play for it.

    A rival reaches any point on a line between two of its own by mixing their budgets. So an entrant gains nothing
    by spending a little less than one of them.
    """
    scores = {}
    for name, points in curves.items():
        costs, values = np.array(sorted(points)).T
        if costs[0] <= cost:
            between = float(np.interp(cost, costs, values)) if on_curves else -math.inf
            scores[name] = max(between, float(values[costs <= cost].max()))
    return scores


def rank(score: float, cost: float | None, curves: Mapping[str, Sequence[Point]], on_curves: bool) -> str:
    """With the rivals that are ahead. It is blank if the costs aren't known."""
    if cost is None or not curves:
        return ""
    costliest = max(spent for points in curves.values() for spent, _ in points)
    if on_curves and cost > FARTHEST * costliest:
        return (
            f"unranked: {cost / costliest:.0f}× the costliest rival"
            if costliest
            else "unranked: the rivals cost nothing"
        )
    rivals = scores_at(cost, curves, on_curves)
    ahead = [name for name, value in rivals.items() if value > score]
    behind = f", behind {', '.join(ahead)}" if ahead else ""
    return f"{1 + len(ahead)} of {1 + len(rivals)}{behind}"


def best_rival(own: Scored, played: Played, suite: Suite) -> Scored:
    """The row that the entrant's lead is taken over. On curves, that rival's budget covers the entrant's pixels."""
    fair = [rival for rival in played.rivals if rival.fair]
    if not suite.on_curves:
        return max((rival for rival in fair if rival.entry.budget == own.entry.budget), key=_value)

    def allowed(scored: Scored) -> int:
        return scored.entry.budget * scored.player.spec.patch_size**2

    spent = own.cost("pixels") or 0.0
    candidates = []
    for name in dict.fromkeys(rival.entry.name for rival in fair):
        rows = [rival for rival in fair if rival.entry.name == name]
        enough = min((allowed(row) for row in rows if allowed(row) >= spent), default=math.inf)
        candidates += [row for row in rows if allowed(row) <= enough]
    return max(candidates, key=_value)


def _value(scored: Scored) -> float:
    return scored.score.value


def standings(played: Played, suite: Suite) -> list[Row]:
    """The entrant beside its best rival, at each of its budgets."""
    rows = []
    for own in played.own:
        best = best_rival(own, played, suite)
        row = {"case": played.name, "data": played.extent, "budget": own.entry.budget, "metric": own.setup.task.metric}
        row["score"] = marked(with_interval(own.score), own.marks)
        row |= {"track": "open" if own.entry.is_method else "fixed", "observer": own.model_label}
        for cost in suite.costs:
            row[UNITS[cost]] = cost_in_words(own.cost(cost))
        for cost in suite.costs:
            row[f"rank by {UNITS[cost]}"] = rank(_value(own), own.cost(cost), played.curves(cost), suite.on_curves)
        first = suite.costs[0]
        row["best rival"] = f"{best.entry.name} {_value(best):.1f} from {cost_in_words(best.cost(first))} {first}"
        row["lead"] = IDENTICAL if own.identical_to(best) else with_interval(own.minus(best)[0], signed=True)
        rows.append(row)
    return rows


def published_rows(played: Played) -> list[Row]:
    return [
        {"case": played.name, "system": paper.name, "source": paper.source}
        | {"their pixels": cost_in_words(paper.pixels), "their score": f"{paper.score:.1f}"}
        for paper in played.case.published
    ]


def check_rows(played: Played) -> list[Row]:
    """The rivals' scores beside those expected, where the whole of a case was played."""
    rows = []
    for rival in played.rivals if played.is_whole else ():
        expected = played.case.expected.get(rival.entry.name, {}).get(rival.entry.budget)
        if expected is not None:
            row = {"case": played.name, "rival": rival.entry.name, "budget": rival.entry.budget}
            row |= {"score": f"{_value(rival):.1f}", "expected": f"{expected:.1f}"}
            rows.append(row | {"agrees": "yes" if abs(_value(rival) - expected) <= TOLERANCE else "NO"})
    return rows


def column_table(cases: Sequence[Played], suite: Suite, caption: str) -> str:
    """LaTeX that fits one column of a paper: under each case, the entrant, its best rivals, and published figures."""
    lines = [" & ".join(["", *(UNITS[cost] for cost in suite.costs), r"score (95\% CI)"]) + r" \\"]

    def across(text: str) -> None:
        line = latex_text(shortened(text, LINE_IN_A_COLUMN))
        lines.append(rf"\multicolumn{{4}}{{@{{}}l@{{}}}}{{\emph{{{line}}}}} \\")

    def add(name: str, sign: str, costs: Sequence[float | None], score: str) -> None:
        cells = [latex_text(cell) for cell in (*map(cost_in_words, costs), score)]
        lines.append(" & ".join([latex_text(shortened(name, NAME_IN_A_COLUMN)) + sign, *cells]) + r" \\")

    for played in cases:
        lines.append(r"\hline")
        across(f"{played.name}, {played.own[0].setup.task.title}")
        if not played.is_whole:
            across(played.extent)
        for scored in [*played.own, *dict.fromkeys(best_rival(own, played, suite) for own in played.own)]:
            add(scored.entry.name, "", [scored.cost(cost) for cost in suite.costs], with_interval(scored.score))
            if scored.marks:
                across(f"({scored.marks})")
        for paper in played.case.published:
            add(paper.name, r"$^\dagger$", [paper.pixels, None], f"{paper.score:.1f}")
    lines.append(r"\hline")
    if any(played.case.published for played in cases):
        lines.append(r"\multicolumn{4}{@{}l@{}}{$^\dagger$ As published, with their own models.} \\")
    opening = r"{\footnotesize\setlength{\tabcolsep}{3pt}\begin{tabular}{@{}lrrr@{}}"
    return "\n".join([f"% {latex_text(caption)}", opening, r"\hline", *lines, r"\end{tabular}}", ""])


def on_the_rivals_curves(played: Played, suite: Suite) -> Figure:
    by_name: dict[str, list[Scored]] = {}
    for scored in (*played.rivals, *played.own):
        by_name.setdefault(scored.entry.name, []).append(scored)
    entrant = {"color": "black", "marker": "*", "markersize": 14, "markerfacecolor": "gold", "linestyle": "-"}
    panels: dict[str, list[Curve]] = {}
    for cost in suite.costs:
        curves = []
        for rows in by_name.values():
            known = [row for row in rows if row.cost(cost) is not None]
            style = entrant if rows[0] in played.own else {}
            costs = [row.cost(cost) or 0.0 for row in known]
            curves.append(Curve(rows[-1].label, costs, [row.score for row in known], style))
        papers = [paper for paper in played.case.published if paper.pixels]
        for name in dict.fromkeys(paper.name for paper in papers):
            points = [paper for paper in papers if paper.name == name and cost == "pixels"]
            scores = [(paper.score, math.nan, math.nan) for paper in points]
            curves.append(
                Curve(marked(name, "published"), [paper.pixels or 0.0 for paper in points], scores, PUBLISHED)
            )
        if any(curve.x for curve in curves):
            panels[cost] = curves
    return cost_figure(panels, played.own[0].setup.task.title, f"{played.name}, {played.extent}")
