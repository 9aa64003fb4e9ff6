"""A comparison's scores as rows, and what they show in a few sentences."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from ave_scenarios.evaluation.scores import Scored, known
from ave_scenarios.reporting import Bold, Row, cost_in_words, with_interval

IDENTICAL = "0 (same layouts)"


def series(scores: Sequence[Scored]) -> list[list[Scored]]:
    """The scores of each model and policy, over the budgets."""
    grouped: dict[tuple[str, str], list[Scored]] = {}
    for scored in scores:
        grouped.setdefault((scored.model, scored.entry.name), []).append(scored)
    return list(grouped.values())


def series_label(scores: Sequence[Scored]) -> str:
    """With every mark that the policy has at any budget."""
    return max((scored.label for scored in scores), key=len)


def _rivals(scored: Scored, scores: Sequence[Scored]) -> list[Scored]:
    """The rows at its budget that played the same episodes, with whatever observer."""
    return [each for each in scores if each.entry.budget == scored.entry.budget and each.pairs_with(scored)]


def summary(scores: Sequence[Scored], metric: str) -> list[Row]:
    """For people to read, with each row's difference from the first at its budget. A judge's rows have their own."""
    first = scores[0]
    column = f"minus {first.short_names.get(first.entry.name, first.entry.name)}"
    if any(each.entry.name == first.entry.name and each.player is not first.player for each in scores):
        column += f" with {first.model_label}"
    baselines = [each for each in scores if each.entry.name == first.entry.name and each.player is first.player]
    # Under one observer, pixels only repeat what the tokens say.
    with_pixels = len({scored.player.spec.patch_size for scored in scores}) > 1
    rows = []
    for scored in scores:
        row = {"model": scored.model_label, "policy": scored.label, "budget": scored.entry.budget}
        row["tokens"] = f"{scored.cost('tokens'):.1f}"
        if with_pixels:
            row["pixels"] = cost_in_words(scored.cost("pixels"))
        row["GFLOPs"] = cost_in_words(scored.cost("gflops"))
        row[metric] = with_interval(scored.estimate(metric))
        if len(baselines) < len(scores):
            baseline = next((each for each in _rivals(scored, baselines) if each.judged == scored.judged), None)
            row[column], row["p"] = _lead_in_words(scored, baseline, metric)
            if any(each.runs for each in scores):
                paired = baseline is not scored
                row["P(improvement)"] = f"{_improvement(scored, baseline, metric):.2f}" if baseline and paired else ""
        rows.append(row)
    return rows


def side_by_side(scores: Sequence[Scored], metrics: Sequence[str]) -> list[Row]:
    """A column for each of these metrics. None is in bold, as lower is better in some."""
    several = len({scored.model for scored in scores}) > 1
    rows = []
    for scored in scores:
        row: Row = {"model": scored.model_label} if several else {}
        row |= {"policy": scored.label, "budget": scored.entry.budget}
        rows.append(row | {metric: with_interval(scored.estimate(metric)) for metric in metrics})
    return rows


def _lead_in_words(scored: Scored, baseline: Scored | None, metric: str) -> tuple[str, str]:
    """The difference and its p."""
    if baseline is None:
        return "not paired", ""
    if baseline is scored:
        return "", ""
    difference, p = scored.minus(baseline, metric)
    if scored.identical_to(baseline) and difference.value == 0:
        return IDENTICAL, ""
    return with_interval(difference, signed=True), _p_in_words(p)


def _p_in_words(p: float) -> str:
    """Never rounded across 0.05, where it would seem to disagree with its interval."""
    if math.isnan(p):
        return ""
    return "<0.001" if p < 0.001 else f"{math.floor(1000 * p) / 1000:.3f}"


def _improvement(scored: Scored, baseline: Scored, metric: str) -> float:
    return scored.over_seeds(metric).probability_of_improvement(baseline.over_seeds(metric))


def budget_in_words(budget: int, scores: Sequence[Scored]) -> str:
    """`16 tokens`, or `up to 16 tokens` where some policy spent fewer."""
    all_spent = all(scored.cost("tokens") == budget for scored in scores if scored.entry.budget == budget)
    return f"{'' if all_spent else 'up to '}{counted(budget, 'token')}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def by_budget(scores: Sequence[Scored], metric: str) -> list[Row]:
    """For a paper: a row for each policy and a column for each budget, with each model's best unprivileged in bold."""
    several = len({scored.model_label for scored in scores}) > 1
    headings = {budget: budget_in_words(budget, scores) for budget in sorted({each.entry.budget for each in scores})}
    rows = []
    for curve in series(scores):
        row: Row = {"model": curve[0].model_label} if several else {}
        row["policy"] = series_label(curve)
        row |= dict.fromkeys(headings.values(), "")
        for scored in curve:
            rivals = [each for each in _rivals(scored, scores) if each.fair and _compete(each, scored)]
            estimate = scored.estimate(metric)
            best = max((each.estimate(metric).value for each in rivals), default=math.nan)
            is_best = scored.fair and f"{estimate.value:.1f}" == f"{best:.1f}"
            row[headings[scored.entry.budget]] = (Bold if is_best else str)(with_interval(estimate))
        rows.append(row)
    return rows


def _compete(one: Scored, other: Scored) -> bool:
    """Policies do so under one observer, and a method with everyone."""
    return one.judged == other.judged and (one.player is other.player or one.entry.is_method or other.entry.is_method)


def by_step(scores: Sequence[Scored]) -> list[Row]:
    rows = []
    for scored in scores:
        for step, then in enumerate(scored.step_by_step(), 1):
            row = then.row()
            kept = ("privileged", "metric", "tokens", "score", "ci_low", "ci_high", "n", "seen")
            named = {"model": scored.model, "policy": scored.entry.name, "budget": scored.entry.budget}
            rows.append(named | {"step": step} | {name: row[name] for name in kept})
    return rows


def differences(scores: Sequence[Scored], metric: str) -> list[Row]:
    """Every pair of rows that played the same episodes at one budget."""
    seeded = any(scored.runs for scored in scores)
    rows: list[Row] = []
    for budget in dict.fromkeys(scored.entry.budget for scored in scores):
        for baseline, scored in combinations([each for each in scores if each.entry.budget == budget], 2):
            if scored.pairs_with(baseline):
                rows.append(_difference(scored, baseline, metric, seeded))
    adjusted = holm([row["p"] for row in rows])
    return [row | {"p_holm": p, "metric": metric} for row, p in zip(rows, adjusted, strict=True)]


def _difference(scored: Scored, baseline: Scored, metric: str, seeded: bool) -> Row:
    (difference, low, high), p = scored.minus(baseline, metric)
    row = {"model": scored.model, "budget": scored.entry.budget, "policy": scored.entry.name}
    row |= {"privileged": scored.entry.policy.privileged, "baseline": baseline.entry.name}
    row |= {"baseline_privileged": baseline.entry.policy.privileged, "difference": difference}
    row |= {"ci_low": low, "ci_high": high, "n": scored.count, "p": p}
    if seeded:
        row["probability_of_improvement"] = _improvement(scored, baseline, metric)
    row |= {"baseline_model": baseline.model, "same_layouts": scored.identical_to(baseline)}
    return row | {"seen": scored.seen, "baseline_seen": baseline.seen}


def by_group(scores: Sequence[Scored]) -> dict[str, list[Scored]]:
    """The same scores on each group of episodes that the task reports apart."""
    groups: dict[str, list[Scored]] = {}
    for scored in scores:
        for name, chosen in scored.setup.task.groups(scored.outcomes).items():
            if chosen.any():
                groups.setdefault(name, []).append(scored.only(chosen))
    return groups


def tokens_needed(scores: Sequence[Scored], target: float) -> list[Row]:
    rows = []
    for curve in series(scores):
        tokens = [scored.cost("tokens") or 0.0 for scored in curve]
        reached = tokens_to_reach(tokens, [scored.score.value for scored in curve], target)
        row = {"model": curve[0].model_label, "policy": series_label(curve), "target": float(target)}
        rows.append(row | {"tokens": reached, "at_smallest_budget": reached == min(tokens)})
    return rows


def per_episode(scores: Sequence[Scored]) -> Iterator[Row]:
    seeded = any(scored.runs for scored in scores)
    for scored in (run for method in scores for run in method.each_run):
        outcomes = scored.outcomes
        entry = scored.entry
        shared = {"model": scored.model, "policy": entry.name, "privileged": entry.policy.privileged}
        shared |= {"run": entry.run or ""} if seeded else {}
        further = [name for name in scores[0].metrics[1:] if name in outcomes and outcomes[name].dtype != object]
        for place, scene in enumerate(outcomes["scene"].tolist()):
            row = shared | {"budget": entry.budget, "scene": scored.setup.source.name(scene)}
            if "goal_text" in outcomes:
                row["goal"] = outcomes["goal_text"][place]
            row["truth"], row["answer"] = scored.words(place)
            row[scored.setup.task.outcome_name] = outcomes["outcome"][place].item()
            row |= {name: outcomes[name][place].item() for name in ("confidence", "tokens")}
            row |= {"gflops": known(outcomes["gflops"][place].item()), "seen": scored.seen}
            yield row | {name: outcomes[name][place].tolist() for name in ("pixels", *further)}


def holm(p_values: Sequence[float]) -> list[float]:
    """p-values adjusted for being one of many."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()


def tokens_to_reach(tokens: Sequence[float], scores: Sequence[float], target: float) -> float | None:
    """Where the curve first reaches `target`, by straight lines between its points; None if it never does."""
    points = sorted(zip(tokens, scores, strict=True))
    for (x0, y0), (x1, y1) in zip(points[:1] + points, points, strict=False):
        if y1 >= target:
            return x1 if x0 == x1 else x0 + (x1 - x0) * (target - y0) / (y1 - y0)
    return None


def finding(scores: Sequence[Scored]) -> str:
    """In full at the middle budget, which is chosen before any score is read; and then who is best at the others."""
    rows = [scored for scored in scores if not scored.judged and scored.pairs_with(scores[0])]
    budgets = sorted({scored.entry.budget for scored in rows})
    middle = budgets.pop((len(budgets) - 1) // 2)
    at_middle = [scored for scored in rows if scored.entry.budget == middle]
    opening = f"At a budget of {counted(middle, 'token')},"
    if len(at_middle) > 1 and not any(scored.score.value for scored in at_middle):
        return f"{opening} every policy scores 0. Check that the observer suits these scenes."
    several_models = len({scored.model for scored in rows}) > 1

    def name(scored: Scored) -> str:
        needs_model = several_models and scored.model_label != scored.label  # A stored method has one name for both.
        return f"{scored.label} with {scored.model_label}" if needs_model else scored.label

    best, *others = _ranked(at_middle)
    score = f"{best.setup.task.title}: {with_interval(best.score)}"
    sentences = [f"{opening} {name(best)} {'scores best' if others else 'was scored'}. {score}."]
    next_and_first = dict.fromkeys([*others[:1], *(scored for scored in at_middle[:1] if scored in others)])
    sentences += [_against(best, rival, name(rival)) for rival in next_and_first]
    top = max(at_middle, key=lambda scored: scored.score.value)
    if top.score.value > best.score.value:
        sentences.append(f"Out of competition, {name(top)} has {top.score.value:.1f}.")
    if others and budgets:
        winners = [_ranked([scored for scored in rows if scored.entry.budget == budget])[0] for budget in budgets]
        elsewhere = [f"{name(each)} at {each.entry.budget:,} ({each.score.value:.1f})" for each in winners]
        sentences.append(f"Highest at the other budgets: {', '.join(elsewhere)}.")
    return " ".join(sentences)


def _ranked(scores: Sequence[Scored]) -> list[Scored]:
    """The fair ones, if there are any, from the best down."""
    return sorted([scored for scored in scores if scored.fair] or scores, key=lambda scored: -scored.score.value)


def _against(best: Scored, rival: Scored, name: str) -> str:
    if best.identical_to(rival):
        return f"It senses the same patches as {name}."
    if best.score.value == rival.score.value:
        return f"It ties with {name}."
    difference, p = best.minus(rival)
    lead = with_interval(difference, signed=True)
    if not best.has_interval:
        return f"There are too few images to tell it from {name}."
    return f"It leads {name} by {lead}." if p < 0.05 else f"Its lead over {name}, {lead}, is within noise."
