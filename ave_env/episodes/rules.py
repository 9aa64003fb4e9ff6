"""What a player may do in an episode, what it is shown, and what it is paid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ave_env.episodes.rewards import REWARDS, Reward
from ave_env.episodes.setup import Setup
from ave_env.geometry import MAX_BUDGET, MAX_PATCHES, Extent, Geometry, Layout, Perturbation, grid_layout, unit_grid
from ave_env.observers import ObserverSpec
from ave_env.support import AVEError, require_between, require_choice, require_count

OBSERVATIONS = ("tokens", "features", "token_features", "canvas", "map", "glimpse")
FROM_PATCHES = ("tokens", "canvas", "glimpse")
MAX_GRID = 128
"""Patches across a glimpse or an opening: 4,096 px, at a detector's 32 px for a token."""
MAX_PATCH_GLIMPSE_GRID = 16
MAX_HELD_BYTES = 2**30
"""Of one episode's patches."""
GLIMPSES_AFTER_A_WIDE_OPENING = (2, 6, 12)
NO_KEYWORDS = ("opening_trimmed", "noise", "pyramid_levels", "pyramid_overlap")
"""The rules that a policy may declare, and that an environment gets from wrappers or not at all."""


@dataclass(frozen=True)
class Rules:
    budget: int = 48
    glimpse_grid: int = 2
    observation: str = "tokens"
    reward: str | Reward | None = "dense"
    stop: bool = False
    token_price: float = 0.0
    opening: bool = False
    """Whether each episode begins with a glimpse of the whole scene already taken, and paid for."""
    canvas_size: int = 224
    opening_grid: int | None = None
    """The opening is this many patches wide. None means as wide as a glimpse."""
    opening_trimmed: bool = False
    """Whether the opening spends no token outside a scene that keeps its shape, and shrinks to fit the budget."""
    noise: Perturbation | None = None
    pyramid_levels: int | None = None
    """With these, an action is the number of a pyramid's cell."""
    pyramid_overlap: bool = False

    @classmethod
    def suited_to(cls, spec: ObserverSpec, **given: Any) -> "Rules":
        """With the observer's own sizes, where none is given. Its opening shrinks to leave room for a glimpse."""
        usual: dict[str, Any] = {"budget": usual_budget(spec), "glimpse_grid": spec.glimpse_grid, "opening_grid": None}
        sizes = {name: value if given.get(name) is None else given[name] for name, value in usual.items()}
        if sizes["opening_grid"] is None and spec.opening_grid:
            plain = cls(sizes["budget"], sizes["glimpse_grid"])
            room = math.isqrt(plain.budget - plain.glimpse_tokens)
            sizes["opening_grid"] = max(plain.glimpse_grid, min(spec.opening_grid, room))
        return cls(**given | sizes)

    def __post_init__(self) -> None:
        require_count("budget", self.budget)
        require_count("glimpse_grid", self.glimpse_grid, high=MAX_GRID)
        if self.opening_grid is not None:
            require_count("opening_grid", self.opening_grid, high=MAX_GRID)
        require_count("canvas_size", self.canvas_size, high=2048)
        require_choice("observation", self.observation, OBSERVATIONS)
        require_between("token_price", self.token_price, 0)
        if self.reward is not None and not callable(self.reward):
            require_choice("reward", self.reward, REWARDS, "a function of a Transition")
        if self.opening and not self.opening_trimmed and self.budget < self.opening_tokens:
            raise self._no_room()
        if self.opening and self.observation == "glimpse" and self.opening_tokens != self.glimpse_tokens:
            raise AVEError("observation='glimpse' shows one glimpse, so opening_grid must equal glimpse_grid.")
        if self.budget < self.glimpse_tokens:
            raise AVEError(
                f"A budget of {self.budget} can't pay for one {self.glimpse_grid}×{self.glimpse_grid} glimpse. "
                f"Raise it to {self.glimpse_tokens}, or lower glimpse_grid."
            )

    def require_a_first_step(self) -> None:
        """For an environment, whose episodes must not end before they begin."""
        if self.opening and self.budget < self.opening_tokens + self.glimpse_tokens:
            raise self._no_room()

    def _no_room(self) -> AVEError:
        least = self.opening_tokens + self.glimpse_tokens
        return AVEError(f"An opening glimpse would use up a budget of {self.budget}. Raise it to {least}.")

    def require_within_limits(self, setup: Setup, holds_patches: bool) -> None:
        """An observer that reads views has far wider ones."""
        require_count("budget", self.budget, high=MAX_BUDGET if setup.reads_views else MAX_PATCHES)
        if not setup.reads_views:
            require_count("glimpse_grid", self.glimpse_grid, high=MAX_PATCH_GLIMPSE_GRID)
        elif self.noise:
            raise AVEError(f"{setup.spec.name} reads whole views, so their patches can't be perturbed.")
        elif holds_patches and self.budget * 3 * setup.spec.patch_size**2 > MAX_HELD_BYTES:
            raise AVEError(
                f"observation={self.observation!r} holds every patch, and {self.budget:,} of them would take over "
                f"{MAX_HELD_BYTES >> 30} GiB. Lower the budget, or choose an observation such as 'map'."
            )
        setup.geometry.closest(self.glimpse_grid)  # which refuses a glimpse too large for the scene

    def opening_layout(self, geometry: Geometry, count: int) -> Layout:
        """The first step of `count` episodes that have an opening."""
        across = self.opening_grid or self.glimpse_grid
        if not self.opening_trimmed:
            return Layout.repeat(unit_grid(across), count)
        extents = geometry.extents(count).tolist()
        return Layout.stack([grid_layout(min(self.budget, trimmed_tokens(across, each)), each) for each in extents])

    @property
    def glimpse_tokens(self) -> int:
        return self.glimpse_grid**2

    @property
    def opening_tokens(self) -> int:
        return (self.opening_grid or self.glimpse_grid) ** 2

    @property
    def spent_at_start(self) -> int:
        """The most that an opening has cost before a player's first step."""
        return min(self.budget, self.opening_tokens) if self.opening else 0

    @property
    def action_size(self) -> int:
        return 4 if self.stop else 3

    @property
    def action_words(self) -> str:
        return "x, y, zoom and stop" if self.stop else "x, y and zoom"


def trimmed_tokens(across: int, extent: Extent) -> int:
    """Of an opening that has `across` patches along a scene's longer side, and none outside it."""
    return across * max(1, math.ceil(across * min(extent) - 1e-6))


def usual_budget(spec: ObserverSpec) -> int:
    """For one player, when the user gives none: at least four of the observer's glimpses, or its opening and six."""
    if spec.opening_grid:
        return spec.opening_grid**2 + GLIMPSES_AFTER_A_WIDE_OPENING[1] * spec.glimpse_grid**2
    return max(Rules.budget, 4 * spec.glimpse_grid**2)


def usual_budgets(setup: Setup, glimpse_grid: int | None = None, opening_grid: int | None = None) -> Sequence[int]:
    """For a comparison, when the user gives none."""
    spec = setup.spec
    source = setup.source
    if tasks_own := setup.task.default_budgets():
        return tasks_own
    if spec.opening_grid and spec.opening_grid > spec.glimpse_grid:
        opening = (opening_grid or spec.opening_grid) ** 2
        return [opening + count * (glimpse_grid or spec.glimpse_grid) ** 2 for count in GLIMPSES_AFTER_A_WIDE_OPENING]
    if source.default_budgets and setup.settings.task in (None, source.default_task):
        return source.default_budgets
    tokens = spec.glimpse_grid**2
    return [16, 25, 49] if tokens <= 16 else [2 * tokens, 4 * tokens, 6 * tokens]
