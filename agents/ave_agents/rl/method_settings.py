"""The settings of `ave train-method`, and its presets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ave_agents.roster import PLANNERS
from ave_env.episodes import Rules
from ave_env.geometry import USUAL
from ave_env.support import BUILT_IN, AVEError, require_between, require_choice, require_count, require_each
from elastic_model.networks import ModelConfig
from elastic_model.training import Architecture


@dataclass(frozen=True)
class MethodSettings(Architecture):
    """The defaults are for a folder of photographs, on a laptop."""

    width: int = 64
    depth: int = 1
    heads: int = 2
    mlp_ratio: float = 2.0
    patch_size: int = 32
    scene_size: int = 128
    native_grid: int = 4
    """The plain grid is this many patches wide."""
    positions: str = ""
    """Position codes to sum, comma-separated: corners, nearest, bilinear, circle. An object that may lie anywhere is
    learned sooner with none."""
    resampling: Literal["bilinear", "area"] = "area"
    layer_scale: float | None = 0.1
    pool: Literal["token", "mean"] = "mean"
    stem: str = "24,48,48,96,96"
    """The channels of the convolutions that read each patch. The first halves the resolution, and so does each that
    changes the channels. With "", a patch is embedded linearly, as in a plain ViT."""

    out: Path = Path("runs/train-method")
    """The folder for the method, its checkpoint and logs. Run again to resume."""
    policies: str = "agent"
    """agent learns where to look. With grid, central or edge, the same network is trained under that heuristic."""
    budget: int = 2
    """The tokens of an episode, with its opening. Each is one patch."""
    glimpse_grid: int = 1
    """A glimpse is this many patches wide."""
    opening_grid: int = 1
    """The agent's episodes open on the whole scene, this many patches wide."""
    glimpse_side: float = 0.5
    """The side of a new agent's glimpses, as a fraction of the scene. About that of the objects works best."""
    fit: Literal["crop", "squash", "pad", "keep"] | None = None
    """How scenes are made square, or keep for their own shape. By default, as suits the data."""
    min_crop: float = 0.6
    """Train on random off-centre crops, down to this side, half of them flipped; 1 turns that off.
    Generated scenes are never cropped."""

    steps: int = 1000
    """Updates."""
    batch: int = 96
    """Episodes in an update, in each process."""
    tries: int = 4
    """When the agent explores, each scene is played this often, and each try is judged against the others."""
    explore_every: int = 3
    """One update in so many has those tries. In the others the agent plays its best, on more scenes."""
    guess_share: float = 0.2
    """In this first share of the steps, the agent alone learns which places of the opening tell the class."""
    opening_share: float = 0.5
    """After that first share, the observer learns from the opening in this share of the scenes, and otherwise from
    the glimpses alone. Lower it where the opening shows only where to look."""
    lr: float = 8e-3
    weight_decay: float = 0.05
    agent_lr: float = 6e-3
    entropy: float = 0.02
    """The reward for keeping the choice of place open. It falls to 0 by the end."""
    agent_cells: int = 16
    """The agent chooses among this many places along each side of the scene."""
    agent_width: int = 16

    seed: int = 0
    device: str = "auto"
    precision: Literal["float32", "bfloat16", "auto"] = "float32"
    tune_every: int = 1000
    """Steps between scores on the held-out scenes, each with a checkpoint."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("policy to train with", self.policies, ("agent", *PLANNERS))
        require_each(require_count, self, ("steps", "explore_every", "tune_every"))
        require_count("--batch", self.batch, low=2)
        require_each(require_count, self, ("tries", "agent_cells", "agent_width"), 2, 256)
        require_each(require_between, self, ("lr", "agent_lr", "weight_decay", "entropy"), 0)
        require_between("--guess-share", self.guess_share, 0, 0.9)
        require_between("--opening-share", self.opening_share, 0, 1)
        require_between("--min-crop", self.min_crop, 0.05, 1)
        require_count("--seed", self.seed, low=0)
        if self.stem_channels and self.patch_size < 2:
            raise AVEError('A convolutional stem needs a --patch-size of 2 or more. Raise it, or pass --stem "".')
        rules = self.rules
        if self.has_agent:
            require_between("--glimpse-side", self.glimpse_side, USUAL.closest(self.glimpse_grid), 1)
            least = rules.opening_tokens + rules.glimpse_tokens
            if self.budget < least:
                raise AVEError(f"--budget {self.budget} leaves no glimpse after the opening. Raise it to {least}.")
            if self.batch % self.tries:
                raise AVEError(f"--batch {self.batch} must be a multiple of --tries {self.tries}.")

    @property
    def has_agent(self) -> bool:
        return self.policies == "agent"

    @property
    def stem_channels(self) -> tuple[int, ...]:
        parts = [part.strip() for part in self.stem.split(",") if part.strip()]
        if not all(part.isdecimal() and 0 < int(part) <= 4096 for part in parts):
            raise AVEError(f"--stem takes numbers of channels from 1 to 4,096, such as 24,48,48, not {self.stem!r}.")
        return tuple(map(int, parts))

    @property
    def rules(self) -> Rules:
        if not self.has_agent:
            return Rules(self.budget, glimpse_grid=1)
        return Rules(self.budget, self.glimpse_grid, opening=True, opening_grid=self.opening_grid)

    def config(self, classes: tuple[str, ...], multi_label: bool) -> ModelConfig:
        return replace(super().config(classes, multi_label), stem=self.stem_channels)


METHOD_PRESETS: dict[str, dict[str, Any]] = {
    "photos": {},
    "needle": {
        "data": f"{BUILT_IN}needle",
        "stem": "16,32",
        "width": 32,
        "patch_size": 8,
        "native_grid": 16,
        "budget": 16,
        "glimpse_grid": 3,
        "opening_grid": 2,
        "glimpse_side": 0.3,
        "agent_cells": 12,
        "guess_share": 0.0,
        "opening_share": 0.25,
        "tries": 8,
        "explore_every": 1,
        "entropy": 0.04,
        "agent_lr": 4e-3,
        "steps": 1600,
    },
    "digits": {
        "data": f"{BUILT_IN}cluttered-mnist",
        "patch_size": 24,
        "scene_size": 100,
        "glimpse_side": 0.32,
        "agent_cells": 12,
        "guess_share": 0.04,
        "opening_share": 0.2,
        "steps": 4000,
    },
    "clutter": {
        "scene_size": 192,
        "native_grid": 6,
        "stem": "24,48,96,96",
        "glimpse_side": 0.2,
        "opening_share": 0.15,
        "guess_share": 0.22,
        "steps": 6500,
    },
    "imagenet": vars(Architecture())
    | {
        "stem": "",
        "budget": 48,
        "glimpse_grid": 2,
        "opening_grid": 2,
        "glimpse_side": 0.25,
        "agent_cells": 24,
        "agent_width": 32,
        "opening_share": 1.0,
        "steps": 400_000,
        "batch": 256,
        "lr": 5e-4,
        "agent_lr": 1e-3,
        "precision": "auto",
        "tune_every": 2000,
    },
}
