"""Plays each case of a suite whose data is at hand, and writes one scorecard."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ave_agents.tuning import SHIPPED
from ave_env.scenes import BrokenSceneError, SceneSource, open_scenes
from ave_env.support import AVEError, is_first_process, require_choice, require_count, write_json
from ave_scenarios.benchmark.scorecard import RANKS, case_rows, check_rows
from ave_scenarios.benchmark.suites import SEED, SUITES, WITHDRAWN, BenchmarkCase
from ave_scenarios.evaluation import Comparison, compare, names
from ave_scenarios.reporting import Report, Row, run_record

FORMAT = 1
OWN_DATA = ("imagenet", "coco")


@dataclass(frozen=True)
class Settings:
    policy: str | None = None
    """A name, an agent's or a method's path, hf-hub:REPOSITORY, a folder of seeds, or module:attribute.
    Without one, the rivals play the cases that need no data, and their scores check your installation."""
    name: str | None = None
    """What the scorecard calls it."""
    suite: str = "v2"
    imagenet: Path | None = None
    """ImageNet-1k's validation split, in any usual form. Without it, its cases are left out."""
    coco: Path | None = None
    """COCO's val2017, with its annotations. Without it, its cases are left out."""
    cases: str | None = None
    """Only these, comma-separated."""
    limit: int | None = None
    """Only this many scenes of each case. The scorecard then marks them as a subset."""
    batch: int | None = None
    """Scenes played at once. It changes no score: by default 32 on a CPU, and 256 on a GPU."""
    device: str = "auto"
    out: Path = Path("runs/benchmark")


def run(settings: Settings) -> None:
    if settings.suite in WITHDRAWN:
        raise AVEError(f"Suite {settings.suite} is withdrawn, as {WITHDRAWN[settings.suite]}. Use --suite v2.")
    require_count("--batch", 1 if settings.batch is None else settings.batch)
    require_choice("suite", settings.suite, SUITES)
    suite = SUITES[settings.suite]
    for name in (chosen := names(settings.cases, "--cases") if settings.cases else list(suite)):
        require_choice("case", name, suite)
    if settings.policy is None:
        if settings.imagenet or settings.coco or settings.limit or not any(suite[name].expected for name in chosen):
            raise AVEError("Pass the policy to score as --policy NAME.")
        chosen = [name for name in chosen if suite[name].expected]
    sources = {data: _open(data, settings) for data in dict.fromkeys(suite[name].data for name in chosen)}
    report = Report(settings.out)
    cases = {
        name: _play(case, sources[case.data], settings, report, name) if name in chosen else _unplayed("not asked for")
        for name, case in suite.items()
    }
    if all(case["not_played"] for case in cases.values()):
        raise AVEError(f"No case could be played. {chosen[0]}: {cases[chosen[0]]['not_played']}")
    if not is_first_process():
        return
    checks = [row for name, case in cases.items() for row in check_rows(name, case)]
    if settings.policy is None:
        report.table("check", checks, f"AVE benchmark {settings.suite}: the rivals' scores here, and as expected.")
    else:
        rows = [row for name, case in cases.items() for row in case_rows(name, case)]
        notes = dict.fromkeys(note for case in cases.values() for note in case.get("notes", ()))
        title = f"AVE benchmark {settings.suite}: {_called(settings)}, with 95% intervals."
        unplayed = [{"case": name, "why": cases[name]["not_played"]} for name in chosen if cases[name]["not_played"]]
        played = ", ".join(name for name, case in cases.items() if not case["not_played"])
        report.table("scorecard", rows, " ".join([title, f"Of {len(suite)} cases, it played {played}.", RANKS, *notes]))
        if unplayed:
            report.table("not_played", unplayed, "The cases that could not be played.")
        card = {"kind": "scorecard", "format": FORMAT, "suite": settings.suite, "policy": _called(settings)}
        write_json(report.draft / "scorecard.json", card | {"cases": cases})
    report.finish(run_record("benchmark", settings, {}))
    if wrong := [row for row in checks if row["agrees"] != "yes"]:
        raise AVEError(
            f"On {wrong[0]['case']}, {wrong[0]['rival']} scores {wrong[0]['score']} here, and should score "
            f"{wrong[0]['expected']}. This installation's scores can't be compared with others'. Install AVE afresh."
        )
    if settings.policy is None and (failed := [name for name in chosen if cases[name]["not_played"]]):
        raise AVEError(f"{failed[0]} was not checked: {cases[failed[0]]['not_played']}")


def _called(settings: Settings) -> str:
    return str(settings.name or settings.policy)


def _open(data: str, settings: Settings) -> SceneSource | None:
    given = getattr(settings, data) if data in OWN_DATA else data
    return None if given is None else open_scenes(given)


def _unplayed(reason: str) -> dict[str, Any]:
    return {"not_played": reason if reason.endswith(".") else f"{reason}."}


def _rival(name: str) -> Any:
    """A shipped agent goes by its versioned folder."""
    return SHIPPED / name if (SHIPPED / name).is_dir() else name


def _play(
    case: BenchmarkCase, source: SceneSource | None, settings: Settings, report: Report, folder: str
) -> dict[str, Any]:
    if source is None:
        return _unplayed(f"it needs --{case.data}")
    if len(source) > case.scenes and case.data in OWN_DATA:
        raise AVEError(
            f"--{case.data} has {len(source):,} scenes, and the validation split only {case.scenes:,}. Pass that."
        )
    called = _called(settings) + " (yours)" * (_called(settings) in case.rivals)
    policies = {name: _rival(name) for name in case.rivals}
    policies |= {called: settings.policy} if settings.policy else {}
    fixed = {name: getattr(case, name) for name in ("task", "model", "budgets", "fit")}
    is_generated = case.data not in OWN_DATA
    limit = min(case.scenes, settings.limit or case.scenes) if is_generated else settings.limit
    comparison: dict[str, Any] = {"data": source, "policies": policies, "limit": limit, "device": settings.device}
    try:
        results = compare(Comparison(seed=SEED, batch=settings.batch, **comparison, **fixed), settings.out)
    except BrokenSceneError:
        raise
    except AVEError as error:  # Most policies suit only some tasks and observers.
        return _unplayed(str(error))
    if is_first_process():
        results.write(report.draft / folder)
    scenes = min(len(source), limit or len(source)) - results.record["seen_scenes"]
    return {
        "not_played": None,
        "scenes": scenes,
        "whole": scenes == case.scenes,
        "definition": case._asdict(),
        "rows": _without_nan(results.rows),
        "differences": _without_nan([row for row in results.differences if row["policy"] == called]),
        "notes": results.notes,
        "fingerprints": results.record["fingerprints"],
    }


def _without_nan(rows: list[Row]) -> list[Row]:
    """JSON has no NaN."""
    return [{name: None if value != value else value for name, value in row.items()} for row in rows]
