"""`ave benchmark`: one policy on each case of a suite whose data is at hand. For speed, see `bench`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ave_agents.roster import RESERVED, Roster
from ave_agents.tuning import SHIPPED
from ave_env.scenes import BrokenSceneError, SceneSource, open_scenes
from ave_env.support import (
    BUILT_IN,
    AVEError,
    is_first_process,
    path_name,
    require_agreement,
    require_choice,
    require_count,
    write_json,
)
from ave_scenarios.benchmark import scorecard
from ave_scenarios.benchmark.scorecard import Played
from ave_scenarios.benchmark.suites import SEED, SUITES, WITHDRAWN, Case, Suite
from ave_scenarios.evaluation import Comparison, Results, budget_list, compare, names
from ave_scenarios.flags import with_advice_for
from ave_scenarios.reporting import Report, run_record, shareable, without_folders

FORMAT = 2
OWN_CASE = "own-data"
FOR_ANY_CASE = ("limit", "batch", "device", "out")
"""The flags that a message about one of the suite's cases may advise."""


@dataclass(frozen=True)
class Settings:
    policy: str | None = None
    """A name, an agent's or a method's path, hf-hub:REPOSITORY, a folder of seeds, or module:attribute.
    Without one, the rivals play the cases that have expected scores, which checks your installation."""
    name: str | None = None
    """What the scorecard calls it."""
    budgets: str | None = None
    """Its budgets, comma-separated, for a method whose tokens aren't the case's size. The rivals keep theirs."""
    suite: str = "v3"
    cases: str | None = None
    """Only these, comma-separated."""
    mnist: Path | None = None
    """MNIST, in any usual form. Without it, its cases are left out, or download it if --cases names them."""
    cifar10: Path | None = None
    """CIFAR-10, in the same way."""
    imagenet: Path | None = None
    """ImageNet-1k's validation split, in any usual form. Without it, its cases are left out."""
    coco: Path | None = None
    """COCO's val2017, with its annotations. Without it, its cases are left out."""
    vstar: Path | None = None
    """V*Bench. Without it, its case is left out."""
    data: str | None = None
    """Your own scenes, in place of the suite's. The usual rivals play, and the scorecard is marked as outside it."""
    labels: Path | None = None
    """For your own scenes: a label file for a flat folder of images."""
    task: str | None = None
    """For your own scenes: by default, what the labels suit."""
    model: str | None = None
    """For your own scenes: the rivals' observer. By default the task's, or else the one that the method brings."""
    limit: int | None = None
    """Only this many scenes of each case. The scorecard then marks them as a subset."""
    batch: int | None = None
    """Scenes played at once. It changes no score."""
    device: str = "auto"
    out: Path = Path("runs/benchmark")

    @property
    def called(self) -> str:
        return self.name or without_folders(str(self.policy))


def run(settings: Settings) -> None:
    suite = _suite(settings)
    chosen = _chosen(settings, suite)
    sources = {name: _open(suite.cases[name], settings) for name in chosen}
    require_agreement({"the cases whose data they have": [name for name in chosen if sources[name] is not None]})
    report = Report(settings.out)
    played: list[Played] = []
    records: dict[str, dict[str, Any]] = {name: {"not_played": "not asked for."} for name in suite.cases}
    for name, source in sources.items():
        case = suite.cases[name]
        if source is None:
            records[name] = {"not_played": f"it needs --{case.flag}."}
            continue
        try:
            results = _compare(case, source, settings)
        except AVEError as error:  # Most policies suit only some tasks and observers.
            if isinstance(error, BrokenSceneError) or name == OWN_CASE:
                raise
            records[name] = {"not_played": with_advice_for(str(error), (*FOR_ANY_CASE, "budgets"))}
            continue
        if is_first_process():
            results.write(report.draft / name)
        played.append(_played(name, case, source, results, settings))
        records[name] = _record(played[-1], results, suite)
    unplayed = {name: reason for name in chosen if (reason := records[name]["not_played"])}
    if not played:
        raise AVEError(f"No case could be played. {chosen[0]}: {unplayed[chosen[0]]}")
    if not is_first_process():
        return

    checks = [row for each in played for row in scorecard.check_rows(each)]
    if settings.policy is None:
        report.table("check", checks, f"AVE benchmark {settings.suite}: the rivals' scores here, and as expected.")
    else:
        _write_scorecard(report, settings, suite, played, records)
        if unplayed:
            rows = [{"case": name, "why": reason} for name, reason in unplayed.items()]
            report.table("not_played", rows, "The cases that could not be played.")
    report.finish(run_record("benchmark", settings, {}))
    if wrong := [row for row in checks if row["agrees"] != "yes"]:
        raise AVEError(
            f"On {wrong[0]['case']}, {wrong[0]['rival']} scores {wrong[0]['score']} here, and should score "
            f"{wrong[0]['expected']}. This installation's scores can't be compared with others'. Install AVE afresh."
        )
    if settings.policy is None and unplayed:
        name, reason = next(iter(unplayed.items()))
        raise AVEError(f"{name} was not checked: {reason}")


def _suite(settings: Settings) -> Suite:
    """With the user's own data, that is its one case."""
    if settings.suite in WITHDRAWN:
        raise AVEError(f"Suite {settings.suite} is withdrawn, as {WITHDRAWN[settings.suite]}. Use --suite v3.")
    require_choice("suite", settings.suite, SUITES)
    require_count("--batch", 1 if settings.batch is None else settings.batch)
    require_count("--limit", 1 if settings.limit is None else settings.limit)
    suite = SUITES[settings.suite]
    if (settings.budgets or settings.data) and not suite.on_curves:
        raise AVEError(f"Suite {settings.suite} has its own data and budgets. Use --suite v3 for yours.")
    if settings.budgets is not None:
        budget_list(settings.budgets)
    if settings.data is not None:
        suite = suite._replace(cases={OWN_CASE: Case(settings.data, None, settings.task, settings.model, (), None, ())})
    elif settings.labels or settings.task or settings.model:
        raise AVEError("--labels, --task and --model are for your own --data. The suite's cases have theirs.")
    for flag in sorted({case.flag for each in SUITES.values() for case in each.cases.values() if case.flag}):
        if getattr(settings, flag) and not any(case.flag == flag for case in suite.cases.values()):
            played = "your own --data" if settings.data else f"suite {settings.suite}"
            raise AVEError(f"--{flag} has no part in {played}. Leave it out.")
    return suite


def _chosen(settings: Settings, suite: Suite) -> list[str]:
    chosen = names(settings.cases, "--cases") if settings.cases else list(suite.cases)
    for name in chosen:
        require_choice("case", name, suite.cases)
    if settings.policy is not None:
        return chosen
    checked = [name for name in chosen if suite.cases[name].expected and _data(suite.cases[name], settings)]
    if not checked or settings.limit or settings.budgets or settings.imagenet or settings.coco or settings.vstar:
        raise AVEError("Pass the policy to score as --policy NAME.")
    return checked


def _data(case: Case, settings: Settings) -> str | None:
    """What opens its scenes, if they are at hand."""
    if case.scenes is None:
        return case.data
    if case.flag is None:
        return BUILT_IN + case.data
    if path := getattr(settings, case.flag):
        return (case.data if case.data == "{}" else BUILT_IN + case.data).format(path_name(path))
    return BUILT_IN + case.download if case.download and settings.cases else None


def _open(case: Case, settings: Settings) -> SceneSource | None:
    if (data := _data(case, settings)) is None:
        return None
    try:
        source = open_scenes(data, "val", settings.labels)
    except AVEError as error:
        if not case.flag:
            raise
        message = str(error).replace("--data", f"--{case.flag}")
        raise AVEError(with_advice_for(message, (*FOR_ANY_CASE, case.flag))) from None
    if case.flag and case.task == "classify" and source.labelled == "none":  # It would be scored by agreement.
        raise AVEError(f"--{case.flag} has no labels. Pass class folders, or put the label file beside the images.")
    if case.flag and case.scenes and len(source) > case.scenes:
        raise AVEError(
            f"--{case.flag} has {len(source):,} scenes, and the validation split only {case.scenes:,}. Pass that."
        )
    return source


def _entrant(case: Case, settings: Settings) -> str:
    """A name that none of its rivals has."""
    is_taken = settings.called in (case.rivals or RESERVED)
    return f"{settings.called} (yours)" if is_taken else settings.called


def _limit(case: Case, source: SceneSource, settings: Settings) -> int:
    """The scenes to play."""
    usual = case.scenes or settings.limit or source.default_limit
    return min(limit for limit in (len(source), usual, settings.limit) if limit)


def _rival(name: str) -> str:
    """A shipped agent goes by its versioned folder."""
    return str(SHIPPED / name) if name.startswith("ppo-") else BUILT_IN + name


def _compare(case: Case, source: SceneSource, settings: Settings) -> Results:
    policies = {name: _rival(name) for name in case.rivals}
    budgets: dict[str, Any] = {name: case.rival_budgets.get(name, case.budgets) for name in case.rivals}
    if settings.policy:
        policies[_entrant(case, settings)] = settings.policy
        if settings.budgets or case.budgets:
            budgets[_entrant(case, settings)] = settings.budgets or case.budgets
    is_own = case.scenes is None
    chosen: dict[str, Any] = {"data": source, "policies": policies, "budgets": budgets, "fit": case.fit}
    chosen["model"] = case.model if is_own or ":" in str(case.model) else f"{BUILT_IN}{case.model}"
    if case.glimpse_grid and settings.policy:
        observer = Roster().observer_of(settings.policy)
        chosen["glimpse_grid"] = None if observer and observer.brought else case.glimpse_grid
    limit = _limit(case, source, settings)
    comparison = Comparison(task=case.task, limit=limit, seed=SEED, batch=settings.batch, device=settings.device)
    return compare(replace(comparison, **chosen), progress=settings.out, with_usual_policies=is_own)


def _played(name: str, case: Case, source: SceneSource, results: Results, settings: Settings) -> Played:
    own = [scored for scored in results._scores if scored.entry.name == _entrant(case, settings)]
    rivals = [scored for scored in results._scores if scored not in own]
    return Played(name, case, _limit(case, source, settings) - results.record["seen_scenes"], own, rivals)


def _record(played: Played, results: Results, suite: Suite) -> dict[str, Any]:
    """A played case in scorecard.json."""
    entrant = {scored.entry.name for scored in played.own}
    return {
        "not_played": None,
        "scenes": played.scenes,
        "whole": played.is_whole,
        "definition": played.case._asdict() | {"published": [paper._asdict() for paper in played.case.published]},
        "standings": scorecard.standings(played, suite),
        "rows": results.rows,
        "differences": [row for row in results.differences if row["policy"] in entrant],
        "notes": results.notes,
        "fingerprints": results.record["fingerprints"],
    }


def _write_scorecard(
    report: Report, settings: Settings, suite: Suite, played: list[Played], records: dict[str, dict[str, Any]]
) -> None:
    title = f"AVE benchmark {settings.suite}: {settings.called}, with 95% intervals."
    extent = f"Of {len(suite.cases)} cases, it played {', '.join(each.name for each in played)}."
    if settings.data is not None:
        extent = "This is the user's own data, outside the suite."
    notes = dict.fromkeys(note for each in played for note in records[each.name]["notes"])
    rows = [row for each in played for row in records[each.name]["standings"]]
    report.table("scorecard", rows, " ".join([title, extent, scorecard.TRACKS, scorecard.RANKS, *notes]))
    report.text("scorecard.tex", scorecard.column_table(played, suite, f"{title} {extent}"))
    if papers := [row for each in played for row in scorecard.published_rows(each)]:
        report.table("published", papers, "As published, with the authors' own models. AVE did not measure these.")
    for each in played:
        report.figure(f"curves-{each.name}", scorecard.on_the_rivals_curves(each, suite), ["png", "pdf"])
    card = {"kind": "scorecard", "format": FORMAT, "suite": settings.suite, "policy": settings.called}
    card |= {"outside_the_suite": settings.data is not None, "cases": records}
    write_json(report.draft / "scorecard.json", shareable(card))
