"""Flags and scenes for `ave_agents.rl.method`."""

import shlex
from dataclasses import dataclass

from ave_agents.rl import METHOD_PRESETS as PRESETS
from ave_agents.rl import MethodSettings, train_method
from ave_env.support import is_first_process, path_name, say
from ave_scenarios.flags import DataFlags
from ave_scenarios.reporting import Report, write_card

__all__ = ["PRESETS", "Settings", "run"]


@dataclass(frozen=True)
class Settings(MethodSettings, DataFlags):
    preset: str = "photos"
    """Defaults for the other flags. For a laptop: photos, for your own images; digits, for cluttered-mnist; needle,
    which needs no data; and clutter, for 32 px images pasted by `--data collage:from=PATH,size=192`.
    For GPUs: imagenet, a ViT-B that has never been run."""


def run(settings: Settings) -> None:
    source = settings.scenes("train")
    Report(settings.out)
    score = train_method(settings, source)
    if is_first_process():
        write_card("train-method", settings, PRESETS[settings.preset], [score._asdict()])
    say(f"At the end: {score}")
    say(f"Saved the method. Use it with --policies {shlex.quote(path_name(settings.out))} --budgets {settings.budget}")
