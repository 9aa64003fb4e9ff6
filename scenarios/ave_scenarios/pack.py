"""`ave pack`: flags and scenes for `ave_env.scenes.pack`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ave_env.episodes import MAX_SCENE_SIZE
from ave_env.scenes import pack
from ave_env.support import AVEError, path_name, require_choice, require_count
from ave_scenarios.flags import DataFlags

USUAL_SIZE = 448


@dataclass(frozen=True)
class Settings(DataFlags):
    out: Path = Path("runs/pack")
    """A new folder, or a pack of the same data that was cut off."""
    size: int | None = None
    """Scenes are reduced to this side, and none is enlarged. By default 448, which is most models' scene size.
    With --fit keep, by default every pixel is kept, and each large image becomes a pyramid."""
    fit: Literal["crop", "squash", "pad", "keep"] | None = None
    """How scenes are made square, or keep for their own shape. By default squash if objects are labelled, else crop."""
    unlabelled: bool = False
    """Ignore any labels."""
    skip_broken: bool = False
    """Skip and list unreadable images, rather than stop at the first."""


def run(settings: Settings) -> None:
    if settings.data is None:
        raise AVEError("Pass the scenes to pack as --data PATH.")
    usual = MAX_SCENE_SIZE if settings.fit == "keep" else USUAL_SIZE
    require_count("--size", size := usual if settings.size is None else settings.size, high=MAX_SCENE_SIZE)
    source = settings.scenes("val", settings.unlabelled)
    require_choice("fit", fit := settings.fit or source.fit, source.fits)
    skipped = pack(source, settings.out, size, fit, settings.skip_broken)
    for message in skipped:
        print(f"Skipped: {message}")
    count = len(source) - len(skipped)
    print(f"Packed {count:,} scene{'s' * (count != 1)}. Use the pack with --data {path_name(settings.out)}")
