"""`ave train-model`: its flags and its scenes."""

import shlex
from dataclasses import dataclass

from ave_env.support import path_name, say
from ave_scenarios.flags import DataFlags
from ave_scenarios.reporting import Report
from elastic_model.training import PRESETS, Recipe, train_model

__all__ = ["PRESETS", "Settings", "run"]


@dataclass(frozen=True)
class Settings(Recipe, DataFlags):
    preset: str = "imagenet"
    """Defaults for the other flags: imagenet (the paper's), small (32 px, for a GPU), tiny (for a CPU), needle."""


def run(settings: Settings) -> None:
    source = settings.scenes("train")
    Report(settings.out)
    folder = train_model(settings, source)
    say(f"Saved the model. Use it with --model {shlex.quote(path_name(folder))}")
