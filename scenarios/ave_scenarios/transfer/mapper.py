"""Fit a map observer to boxes or masks, and score it on the scenes held out."""

import sys
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from ave_env.episodes import usual_budget
from ave_env.scenes import SceneSource, Seen, hold_out, sample
from ave_env.support import BUILT_IN, AVEError, alone, is_first_process, require_choice
from ave_scenarios.evaluation import budget_list, evaluate, names
from ave_scenarios.reporting import with_interval
from ave_scenarios.transfer.settings import Settings, Transfer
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
    transfer = Transfer(settings, base, sources)

    head = fit_mapper(FrozenViT(base.model, transfer.device, settings.precision), fitted, fitting, transfer.encoded)
    if not is_first_process():
        return
    draft = transfer.report.draft
    write_mapper(draft, base, head, transfer.made_by, Seen.of(*fitted))
    config = head.config
    print(
        f"Scenes are {config.scene_size} px, the smallest patch is 1/{round(1 / config.min_side)} of one, "
        f"and maps are {config.map_size} cells wide."
    )

    observer = map_observer(read_mapper(draft, str(settings.out)), transfer.device, settings.precision)
    budgets = budgets or [usual_budget(observer.spec)]
    rows = []
    for name, source in zip(names(settings.data, "--data"), held_out, strict=True):
        scores = _scores(settings, observer, sample(source, MOST_SCORED, settings.seed), policies, budgets)
        rows += [{"data": name} | row if len(sources) > 1 else row for row in scores]
    transfer.finish(rows, f"--task {settings.task} --model")


def _scores(
    settings: Settings, observer: MapObserver, source: SceneSource, policies: Sequence[str], budgets: Sequence[int]
) -> list[dict[str, Any]]:
    options: dict[str, Any] = settings.setup_options() | {"min_side": None}  # The observer has taken it in.
    options |= {"seed": settings.seed, "skip_broken": settings.skip_broken, "device": observer.device}
    built_in = [BUILT_IN + policy for policy in policies]
    try:
        with alone():  # The other processes have finished.
            results = evaluate(source, model=observer, policies=built_in, budgets=list(budgets), **options)
    except AVEError as error:  # Such as a tenth with no object in it. The fit is saved, and still of use.
        print(f"The scenes held out were not scored. {error}", file=sys.stderr)
        return []
    rows = []
    for row in results.rows:
        score = with_interval((row["score"], row["ci_low"], row["ci_high"]))
        policy = row["policy"].removeprefix(BUILT_IN)
        rows.append({"policy": policy, "budget": row["budget"], row["metric"]: score, "n": row["n"]})
    return rows
