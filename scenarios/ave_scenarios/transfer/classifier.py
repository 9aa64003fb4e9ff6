"""Fit a linear head on a frozen backbone, from what a policy lets it see."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ave_agents.policies import model_of
from ave_agents.referee import Referee
from ave_agents.roster import Roster
from ave_agents.tuning import Tuning
from ave_env.episodes import Setup
from ave_env.observers import ObserverSpec
from ave_env.scenes import BrokenSceneError, Scene, SceneSource, Seen, Unlabelled, hold_out
from ave_env.support import (
    AVEError,
    flag,
    gathered,
    is_first_process,
    is_reference,
    process_count,
    process_rank,
    progress,
    require_between,
    require_count,
)
from ave_env.tasks import Labels, Task, outcomes_of, resolve_task
from ave_scenarios.evaluation import FEWEST_FOR_AN_INTERVAL, budget_list, names, readable
from ave_scenarios.reporting import with_interval
from ave_scenarios.transfer.settings import Settings, Transfer
from elastic_model.observers import ViTObserver
from elastic_model.storage import load_vit, write_model
from elastic_model.training import classes_of, fit_head

BATCH = 32
DEFAULTS = {
    "model": "elastic-vit-b",
    "policies": "grid",
    "glimpse_grid": 2,
    "epochs": 25,
    "lr": 1.0,
    "weight_decay": 1e-4,
}


class Features(NamedTuple):
    """Of the scenes of one source that could be read."""

    source: SceneSource
    indices: list[int]
    truth: np.ndarray
    summaries: dict[tuple[str, int], np.ndarray]
    """The backbone's, for each policy and budget."""


def transfer_classifier(given: Settings) -> None:
    settings = given.with_defaults(DEFAULTS)
    require_count("--epochs", settings.epochs)
    require_between("--lr", settings.lr, 0)
    require_between("--weight-decay", settings.weight_decay, 0)
    for name in ("examples", "spread", "opening_grid"):
        if getattr(settings, name) is not None:
            raise AVEError(f"{flag(name)} is for a map observer. Leave it out, or pass --task search or segment.")
    sources = settings.sources()
    spec = ObserverSpec("The first data set", classes_of(sources[0]), multi_label=sources[0].labelled == "multi")
    for source in sources:
        classes_of(source)
        Labels(source, spec)
    base = load_vit(settings.model)
    transfer = Transfer(settings, base, sources)
    observer = ViTObserver(base, transfer.device, settings.precision)

    splits = [hold_out(source) for source in sources]
    fitting = [_features(transfer, observer, part, spec) for part, _ in splits]
    held_out = [_features(transfer, observer, part, spec) for _, part in splits]
    if not is_first_process():
        return
    features = np.concatenate([summaries for part in fitting for summaries in part.summaries.values()])
    truth = np.concatenate([part.truth for part in fitting for _ in part.summaries])
    head = fit_head(
        features, truth, len(spec.classes), settings.epochs, settings.lr, settings.weight_decay, settings.seed
    )
    config = replace(base.model.config, classes=tuple(spec.classes), multi_label=spec.multi_label)
    config = replace(config, resampling=settings.resampling or config.resampling)
    write_model(transfer.report.draft, config, head, base, transfer.made_by, Seen.of(*sources))

    tasks = [resolve_task(settings.task, part.source).bound(part.source, observer, spec) for part in held_out]
    rows = [_held_out_row(played, head, held_out, tasks) for played in held_out[0].summaries]
    transfer.finish(rows, "--model")


def _held_out_row(played: tuple[str, int], head: Any, parts: list[Features], tasks: list[Task]) -> dict[str, Any]:
    each = []
    for part, task in zip(parts, tasks, strict=True):
        logits = part.summaries[played] @ head["head.weight"].numpy().T + head["head.bias"].numpy()
        each.append(outcomes_of(task, logits, part.truth, [Scene(None, None, index) for index in part.indices]))
    outcomes = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
    # Two data sets may give the same number to different images.
    outcomes["origin"] = np.concatenate([own["origin"] * len(each) + number for number, own in enumerate(each)])
    score = tasks[0].summarise(outcomes).estimate
    if (count := len(outcomes["origin"])) < FEWEST_FOR_AN_INTERVAL:
        score = score._replace(low=math.nan, high=math.nan)
    return {"policy": played[0], "budget": played[1], tasks[0].metric: with_interval(score), "n": count}


def _features(transfer: Transfer, observer: ViTObserver, source: SceneSource, spec: ObserverSpec) -> Features:
    settings: Any = transfer.settings
    options = {
        "resampling": settings.resampling,
        "fit": settings.fit,
        "min_side": settings.min_side,
        "device": observer.device,
        "cache_bytes": 0,
    }
    setup = Setup(Unlabelled([source]), observer, BATCH, **options)
    roster = Roster(Tuning(setup, None))
    budgets = budget_list(settings.budgets) if settings.budgets else [observer.spec.native_grid**2]
    played = [(name, budget) for name in names(settings.policies, "--policies") for budget in budgets]
    for name, _ in played:
        if model_of(roster[name]) is not None:
            raise AVEError(f"{name} is a method, and plays only with its own observer. Pass another of --policies.")
    starts = range(0, len(source), BATCH)[process_rank() :: process_count()]

    def encode(start: int) -> dict[str, np.ndarray]:
        wanted = np.arange(start, min(start + BATCH, len(source)))
        ahead = wanted + starts.step
        setup.cache.prefetch([*wanted.tolist(), *ahead[ahead < len(source)].tolist()])
        indices = readable(setup, wanted, settings.skip_broken)
        if not len(indices):
            return {"indices": indices}
        with Referee(setup, indices, settings.seed, settings.glimpse_grid) as referee:
            summaries = [referee.play(roster[name], budget).summary for name, budget in played]
        return {"indices": indices, "summaries": np.stack(summaries)}

    key = source.fingerprint(), [roster[name].fingerprint for name, _ in played]
    # A user's policy with no fingerprint may have been edited since a run was cut off.
    is_unknown = any(is_reference(name) and not roster[name].fingerprint for name, _ in played)
    own = {}
    for start in progress(starts, "Reading features", unit=" batches"):
        batch = None if is_unknown else transfer.encoded.read(key, start)
        if batch is None:
            batch = encode(start)
            transfer.encoded.write(batch, key, start)
        own[start] = batch
    everyones = {start: batch for each in gathered(own) for start, batch in each.items()}
    batches = [everyones[start] for start in sorted(everyones) if len(everyones[start]["indices"])]
    if not batches:
        raise BrokenSceneError("No scene could be read.")
    read = np.concatenate([batch["indices"] for batch in batches])
    summaries = np.concatenate([batch["summaries"] for batch in batches], axis=1)
    return Features(source, read.tolist(), Labels(source, spec)(read), dict(zip(played, summaries, strict=True)))
