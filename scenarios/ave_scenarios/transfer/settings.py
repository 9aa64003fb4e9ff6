"""The flags of `ave transfer`, and what both kinds of fit make of them."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ave_env.scenes import SceneSource
from ave_env.support import own_device, path_name
from ave_scenarios.evaluation import names
from ave_scenarios.flags import ModelFlags
from ave_scenarios.reporting import Report, run_record
from elastic_model.runs import EncodedBatches, require_same_scenes, require_same_settings, with_placeholder_paths
from elastic_model.storage import NamedModel


@dataclass(frozen=True)
class Settings(ModelFlags):
    data: str | None = None
    """Labelled training scenes, in any usual form; several are comma-separated. The first sets the classes, and the
    others' are matched to them by name. A map observer never takes a class that a data set doesn't list for absent."""
    task: str | None = None
    """search or segment fits a map observer. By default it fits a linear classifier."""
    model: str | None = None
    """The backbone: by default elastic-vit-b, and facebook/dinov2-small for a map observer. A named ViT is stored by
    its name, and one given by its path is copied in."""
    min_side: float | None = None
    """The smallest patch, as a fraction of the scene. For a map observer it is also one cell of the map, and by
    default it makes a small object 1.5 patches wide, if the images have the pixels for that."""
    policies: str | None = None
    """Comma-separated. A classifier is fitted to their patches: by default grid.
    A map observer is only scored with them: by default grid,greedy."""
    budgets: str | None = None
    """Those policies' token budgets, comma-separated: by default, the full view's."""
    glimpse_grid: int | None = None
    """A glimpse is this many patches wide: by default 2, and 4 for a map observer."""
    opening_grid: int | None = None
    """For a map observer, the opening is this many patches wide: by default 10."""
    examples: int | None = None
    """For a map observer, the pictures to encode, at about 0.4 MB each: by default 4 of each scene, up to 4,000."""
    spread: float | None = None
    """For a map observer, from 0, which fits only the peak, to 1, which fits every part of a class: by default 0.3."""
    epochs: int | None = None
    """By default 25, and 8 for a map observer."""
    lr: float | None = None
    """By default 1, and 0.003 for a map observer."""
    weight_decay: float | None = None
    """By default 0.0001, and 0.2 for a map observer."""
    skip_broken: bool = False
    """Skip and list unreadable images, rather than stop at the first."""
    out: Path = Path("runs/transfer")
    """The folder for the model. If a run is cut off, the same command reuses the scenes that it had encoded."""

    def with_defaults(self, defaults: dict[str, Any]) -> Any:
        """These settings, with `defaults` for those that were not given."""
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def sources(self) -> list[SceneSource]:
        parts = [None] if self.data is None else names(self.data, "--data")
        return [replace(self, data=part).scenes("train") for part in parts]


class Transfer:
    """A fit's folder and its records, which hold no absolute path. Every process must have the same inputs."""

    def __init__(self, settings: Settings, base: NamedModel, sources: list[SceneSource]) -> None:
        require_same_settings(settings, model=base.fingerprint, data=len(sources))
        for source in sources:
            require_same_scenes(source)
        self.settings = settings
        self.device = own_device(settings.device)
        self.report = Report(settings.out)
        self.fingerprints: dict[str, str | None] = {"model": base.fingerprint}
        self.fingerprints |= {f"data {number}": source.fingerprint() for number, source in enumerate(sources)}
        kept = {
            name: value for name, value in vars(settings).items() if name not in ("data", "labels", "out", "device")
        }
        self.made_by = with_placeholder_paths({"command": "transfer", "settings": kept | self.fingerprints})
        identity = self.made_by | {"device": self.device} if all(self.fingerprints.values()) else None
        self.encoded = EncodedBatches(settings.out, identity)

    def finish(self, held_out: list[dict[str, Any]], usage: str) -> None:
        if held_out:
            caption = "On the training scenes held out from the fit, in %, with 95% intervals."
            self.report.table("held_out", with_placeholder_paths(held_out), caption)
        self.report.finish(with_placeholder_paths(run_record("transfer", self.settings, self.fingerprints)))
        self.encoded.clear()
        print(f"Use it with {usage} {shlex.quote(path_name(self.report.folder))}")
