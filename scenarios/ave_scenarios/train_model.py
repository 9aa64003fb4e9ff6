"""`ave train-model`: its flags and its scenes."""

import shlex
from dataclasses import dataclass
from typing import Any

from ave_env.scenes import SceneSource
from ave_env.support import BUILT_IN, path_name, say
from ave_scenarios.evaluation import evaluate
from ave_scenarios.flags import DataFlags
from ave_scenarios.reporting import Report
from elastic_model.training import PRESETS, NetworkObserver, Recipe, train_model

__all__ = ["PRESETS", "Settings", "held_out_scores", "run"]


@dataclass(frozen=True)
class Settings(Recipe, DataFlags):
    preset: str = "imagenet"
    """Defaults for the other flags: imagenet (the paper's), small (32 px, for a GPU), tiny (for a CPU), needle."""


def run(settings: Settings) -> None:
    source = settings.scenes("train")
    Report(settings.out)
    folder = train_model(settings, source, held_out_scores)
    say(f"Saved the model. Use it with --model {shlex.quote(path_name(folder))}")


def held_out_scores(observer: NetworkObserver, scenes: SceneSource, recipe: Recipe) -> dict[str, float]:
    """On the plain grid and, for an elastic model, on a grid and on random glimpses with a quarter of its tokens."""
    full_view = observer.spec.native_grid**2
    played = [(["grid"], full_view)]
    if recipe.elastic_share and full_view >= 16:
        played.append((["grid", "random"], full_view // 4))
    options: dict[str, Any] = {"device": observer.device, "batch": recipe.micro_batch, "limit": len(scenes)}
    scores: dict[str, float] = {}
    for policies, budget in played:
        names = [BUILT_IN + policy for policy in policies]
        results = evaluate(scenes, model=observer, policies=names, budgets=budget, **options)
        scores |= {f"{policy} {budget}": row["score"] for policy, row in zip(policies, results.rows, strict=True)}
    return scores
