"""The settings that commands share. Flags, `evaluate`'s keywords and run.json all come from these declarations."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ave_env.episodes import SensingSettings
from ave_env.scenes import SceneSource, open_scenes, sample
from ave_env.support import AVEError, require_count, say, values_of

FLAG = re.compile(r"(?<!\S)--(?:no-)?([a-z][a-z0-9-]*)")


def with_advice_for(message: str, settings: Collection[str]) -> str:
    """A library's message, without the advice that needs a flag other than those of these settings.

    The first sentence is the cause, and stays. So does a flag that is shown as part of another command.
    """

    def can_be_followed(advice: str) -> bool:
        own_words = re.sub(r"`[^`]*`|\bave [a-z-]+ --.*", "", advice)
        return all(name.replace("-", "_") in settings for name in FLAG.findall(own_words))

    cause, *sentences = re.split(r"(?<=\.) (?=[A-Z`])", message)
    kept = [cause]
    for sentence in sentences:
        choices = re.split(r", or |, (?=pass )", sentence.removesuffix("."))
        possible = ", or ".join(filter(can_be_followed, choices))
        if can_be_followed(sentence):
            kept.append(sentence)
        elif possible:
            kept.append(f"{possible[0].upper()}{possible[1:]}.")
    return " ".join(kept)


def say_what_was_read(source: SceneSource) -> None:
    for line in source.provenance:
        say(line)  # stderr is kept for a mistake's one line.


@dataclass(frozen=True)
class DataFlags:
    data: str | None = None
    """A folder or file in any usual form; collage or needle, which are generated; imagenette, cifar10, cifar100 or
    flowers102, which are downloaded; or module:attribute."""
    split: str | None = None
    """Which split of data that has several: by default val to score, and train to train."""
    labels: Path | None = None
    """A label file for a flat folder of images."""
    limit: int | None = None
    """Use only this many scenes, drawn at random by the seed."""
    seed: int = 0

    def scenes(self, split: str, unlabelled: bool = False) -> SceneSource:
        """The scenes, from `split` unless --split says otherwise."""
        require_count("--seed", self.seed, low=0)
        if self.data is None and split == "train":
            raise AVEError("This needs training scenes: pass --data PATH.")
        source = open_scenes(self.data, self.split or split, self.labels, unlabelled)
        source = sample(source, self.limit, self.seed)
        say_what_was_read(source)
        return source


@dataclass(frozen=True)
class EpisodeFlags(SensingSettings, DataFlags):
    """All that a recording needs to open its episodes again."""

    model: str | None = None
    """The observer: elastic-vit-b; elastic-vit-b-x4, the most accurate classifier; mapper-coco-v2, for COCO's classes;
    owl-vit, for any words; a path, or module:attribute. The default suits the task and the data."""
    unlabelled: bool = False
    """Ignore any labels, and score by agreement with the model's full view."""


@dataclass(frozen=True)
class ModelFlags(EpisodeFlags):
    device: str = "auto"
    precision: Literal["float32", "bfloat16", "int8", "auto"] = "float32"
    """auto is the fastest on this machine, and may cost about half a point."""

    def setup_options(self) -> dict[str, Any]:
        return values_of(self, SensingSettings) | {"device": self.device}


@dataclass(frozen=True)
class GridFlags:
    glimpse_grid: int | None = None
    """A glimpse is this many patches wide: by default the model's own, which for a classifier is 2."""
    opening_grid: int | None = None
    """The opening is this many patches wide: by default the model's own, which for most is a glimpse's."""


@dataclass(frozen=True)
class ScoringFlags(GridFlags, ModelFlags):
    batch: int | None = None
    """Scenes played at once: by default 32 on a CPU, 256 on a GPU, and 8 if they may be over 2,048 px."""
    skip_broken: bool = False
    """Skip and list unreadable images, rather than stop at the first."""
    allow_seen: bool = False
    """Also score scenes that a model or a policy was trained or tuned on, and mark its rows."""
    repeat: Path | None = None
    """Take the settings from an earlier run.json, and check that the data and weights are the same."""
