"""`evaluate`: every model, policy and budget, on the same episodes."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ave_agents.policies import seen_by
from ave_env.geometry import Perturbation
from ave_env.scenes import PHOTOGRAPHS, SceneSource, Seen, open_scenes, sample
from ave_env.support import (
    AVEError,
    is_first_process,
    locked,
    names_in,
    require_between,
    require_choice,
    require_count,
    with_peers,
)
from ave_scenarios.evaluation.entries import Entry, entries_of
from ave_scenarios.evaluation.results import Results
from ave_scenarios.evaluation.runner import Runner
from ave_scenarios.evaluation.scores import Scored, by_method
from ave_scenarios.evaluation.settings import Comparison, names, parse_noise, photographs
from ave_scenarios.evaluation.trajectories import require_room
from ave_scenarios.reporting import Report, check_repeat, recorded_settings, run_record

SAMPLE_NOTE = "This is a small sample: crops of {} photographs."
AGREEMENT_NOTE = " With no labels, it is scored by agreement with the model's own full view."
REAL_DATA_NOTE = "\nFor real data: ave compare --data path/to/imagenet/val"
ZOOM_NOTE = "{} sensed patches under min_side={:.4g}, which no action reaches. Lower --min-side to let agents do so."


def evaluate(data: Any = None, *, share: bool = False, **settings: Any) -> Results:
    """Play every policy at every budget in each episode once, and return the `Results`.

    It takes every flag of `ave compare` as a keyword, such as `policies`, `budgets`, `model`, `task` and `limit`.
    Where a flag takes several values, pass a list. `data` and `tune_on` may be anything that `open_scenes` takes,
    `model` and `judge` observers, `task` a `Task`, and `policies` policies, their classes, or a dict of them by name.
    A list in place of one policy is the seeds of one method. A policy with a `model` plays with that observer. For the
    rest, `model=None` is the observer that the stored agents name, or else the task's default. `budgets` may be
    a dict by the policies' names, for methods whose tokens differ in size.

    Nothing is written unless `out` is given. With it, a run that was cut off resumes.

    It works alone, even under `torchrun`. With `share`, the launcher's processes share the scenes: all must make the
    same call, all get the results, and the first one writes them.
    """
    settings |= {} if data is None else {"data": data}
    for name in settings:
        require_choice("keyword", name, names_in(Comparison))
    with ExitStack() as stack:
        if share:
            stack.enter_context(with_peers())
        if repeat := settings.get("repeat"):
            recorded = stack.enter_context(recorded_settings(repeat, "compare", Comparison, settings))
            settings = recorded | {"out": None} | settings
        comparison = Comparison(**settings)
        if comparison.out is not None and is_first_process():
            stack.enter_context(locked(comparison.out))
        return compare(comparison)


def compare(settings: Comparison, progress: Path | None = None, with_usual_policies: bool = False) -> Results:
    """The caller holds the lock on `settings.out`. Finished batches are kept there, or else under `progress`."""
    require_count("--columns", 1 if settings.columns is None else settings.columns, high=2)
    out = None if settings.out is None else Path(settings.out)
    runner = _runner(settings, out or progress)
    tune_on = _tuning_scenes(settings, runner.source)
    entries = entries_of(settings, runner.source, runner.setup, tune_on, with_usual_policies)
    setups = list(dict.fromkeys(entry.scorer for entry in entries))
    _refuse_what_would_fail(settings, runner, entries)

    seen = [(setup.spec.name, setup.spec.seen) for setup in setups]
    seen += [(entry.name, seen_by(entry.policy)) for entry in entries]
    tuning_notes = []
    if settings.tune_on is not None and tune_on:
        seen.append(("--tune-on", Seen.of(tune_on)))
        tuning_notes = [f"For tuning: {line}" for line in tune_on.provenance]
    runner.unseen.leave_out(seen)
    fingerprints = runner.fingerprints(setups) | {
        f"policy {' '.join(filter(None, (entry.name, entry.run)))} with {entry.setup.spec.name}": entry.fingerprint
        for entry in entries
    }
    check_repeat(settings.repeat, fingerprints)
    report = Report(out) if out and is_first_process() else None

    scores = by_method(runner.score(entries))
    notes = _notes(settings, scores, runner.noise) + tuning_notes + runner.notes(setups)
    counts = {"skipped": runner.skipped_names(), "seen_scenes": int(runner.unseen.seen.sum())}
    record = run_record("compare", settings, fingerprints, **counts, notes=notes)
    results = Results(scores, settings.target, settings.columns, notes, record)
    if report:
        results._write(report)
    return results


def _runner(settings: Comparison, out: Path | None) -> Runner:
    require_count("--seed", settings.seed, low=0)
    require_count("--policy-seed", settings.policy_seed or 0, low=0)
    noise = parse_noise(settings.noise) if isinstance(settings.noise, str) else settings.noise
    whole = open_scenes(settings.data, settings.split or "val", settings.labels, settings.unlabelled)
    source = sample(whole, whole.default_limit if settings.limit is None else settings.limit, settings.seed)
    return Runner(source, settings, out, noise, settings.trajectories, settings.policy_seed)


def _refuse_what_would_fail(settings: Comparison, runner: Runner, entries: list[Entry]) -> None:
    if settings.target is not None and entries[0].setup.task.unit == "%":
        require_between("--target", settings.target, 0, 100)
    for setup in dict.fromkeys(entry.setup for entry in entries):
        steps = sum(runner.most_steps(entry) for entry in entries if entry.setup is setup and not entry.judge)
        if settings.trajectories:
            require_room(setup, steps)


def _tuning_scenes(settings: Comparison, source: SceneSource) -> SceneSource | None:
    """Those asked for, or any that the scenes can make by themselves."""
    tune_on = settings.tune_on
    if tune_on is None:
        if settings.tune_on_all:
            raise AVEError("--tune-on-all needs --tune-on TRAINING_DATA.")
        return source.training_scenes()
    if isinstance(tune_on, str) and len(names(tune_on, "--tune-on")) > 1 and not Path(tune_on).exists():
        return photographs(tune_on, "--tune-on")
    return open_scenes(tune_on, "train", unlabelled=settings.unlabelled)


def _notes(settings: Comparison, scores: list[Scored], noise: Perturbation | None) -> list[str]:
    setup = scores[0].setup
    notes = list(setup.source.provenance)
    if settings.data is None:
        agreement = AGREEMENT_NOTE if setup.task.truth_needs_observer else ""
        notes.append(SAMPLE_NOTE.format(len(PHOTOGRAPHS)) + agreement + REAL_DATA_NOTE)
    if noise:
        notes.append(f"The sensor was noisy for every policy: {noise}.")
    if past := dict.fromkeys(scored.entry.name for scored in scores if scored.past_zoom_limit):
        notes.append(ZOOM_NOTE.format(", ".join(past), setup.spec.min_side))
    return notes
