"""`ave adapt`: its flags and its photographs."""

import shlex
from dataclasses import dataclass

from ave_env.scenes import sample
from ave_env.support import AVEError, path_name, say
from ave_scenarios.evaluation import photographs
from ave_scenarios.flags import say_what_was_read
from ave_scenarios.reporting import Report
from elastic_model.training import AdaptSettings, adapt


@dataclass(frozen=True)
class Settings(AdaptSettings):
    data: str | None = None
    """Training photographs, in any usual form; several are comma-separated. Labels are ignored."""
    split: str = "train"
    limit: int | None = None
    """Use only this many scenes, drawn at random by the seed."""


def run(settings: Settings) -> None:
    if settings.data is None:
        raise AVEError("This needs training photographs: pass --data PATH.")
    source = sample(photographs(settings.data, "--data", settings.split), settings.limit, settings.seed)
    say_what_was_read(source)
    Report(settings.out)
    folder = adapt(settings, source)
    say(f"Saved the adapted model. Use it with --model {shlex.quote(path_name(folder))}")
