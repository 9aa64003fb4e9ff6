"""Fit a map observer to boxes or masks, and score it on the scenes held out."""

import sys
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from ave_env.episodes import usual_budget
from ave_env.scenes import SceneSource, Seen, hold_out, sample
from ave_env.support import AVEError, alone, is_first_process, own_device, require_choice
from ave_scenarios.evaluation import budget_list, evaluate, names
from ave_scenarios.reporting import Report, run_record, with_interval
from ave_scenarios.transfer.settings import Settings
from elastic_model.mapping import Fitting, MapObserver, fit_mapper, map_observer, read_mapper, write_mapper
from elastic_model.networks import FrozenViT
from elastic_model.storage import DINOV2_SMALL, load_backbone

POLICIES = ("grid", "central", "edge", "random", "greedy")
MOST_SCORED = 200


def transfer_mapper(given: Settings) -> None:
    own = {field.name: field.default for field in fields(Fitting)}
    settings = given.with_defaults(own | {"model": DINOV2_SMALL, "policies": "grid,greedy"})
    fitting = Fitting(**{name: getattr(settings, name) for name in own})
    policies = names(settings.policies, "--policies")
    for policy in policies:  # Others need tuning or training, and a fit is too long to fail after it.
        require_choice("policy for a held-out score", policy, POLICIES, "`ave compare` for any other")
    budgets = budget_list(settings.budgets) if settings.budgets else None
    sources = settings.sources()
    fitted, held_out = zip(*map(hold_out, sources), strict=True)
    base = load_backbone(settings.model)
    report = Report(settings.out)
    device = own_device(settings.device)

    head = fit_mapper(FrozenViT(base.model, device, settings.precision), fitted, fitting)
    if not is_first_process():
        return
    fingerprints = {"model": base.fingerprint} | {f"data {n}": source.fingerprint() for n, source in enumerate(sources)}
    write_mapper(report.draft, base, head, settings.made_by(fingerprints), Seen.of(*fitted))
    config = head.config
    print(
        f"Scenes are {config.scene_size} px, the smallest patch is 1/{round(1 / config.min_side)} of one, "
        f"and maps are {config.map_size} cells wide."
    )

    observer = map_observer(read_mapper(report.draft, str(settings.out)), device, settings.precision)
    budgets = budgets or [usual_budget(observer.spec)]
    rows = []
    for name, source in zip(names(settings.data, "--data"), held_out, strict=True):
        scores = _scores(settings, observer, sample(source, MOST_SCORED, settings.seed), policies, budgets)
        rows += [{"data": name} | row if len(sources) > 1 else row for row in scores]
    if rows:
        report.table("held_out", rows, "On the training scenes held out from the fit, in %, with 95% intervals.")
    report.finish(run_record("transfer", settings, fingerprints))
    print(f"Use it with --task {settings.task} --model {settings.out}")


def _scores(
    settings: Settings, observer: MapObserver, source: SceneSource, policies: Sequence[str], budgets: Sequence[int]
) -> list[dict[str, Any]]:
    options: dict[str, Any] = settings.setup_options() | {"min_side": None}  # The observer has taken it in.
    options |= {"seed": settings.seed, "skip_broken": settings.skip_broken}
    try:
        with alone():  # The other processes have finished.
            results = evaluate(source, model=observer, policies=list(policies), budgets=list(budgets), **options)
    except AVEError as error:  # Such as a tenth with no object in it. The fit is saved, and still of use.
        print(f"The scenes held out were not scored. {error}", file=sys.stderr)
        return []
    rows = []
    for row in results.rows:
        score = with_interval((row["score"], row["ci_low"], row["ci_high"]))
        rows.append({"policy": row["policy"], "budget": row["budget"], row["metric"]: score, "n": row["n"]})
    return rows
