"""A policy that follows the belief's map."""

from typing import Any

import numpy as np

from ave_agents.policies.game import Briefing
from ave_agents.policies.policy import Policy
from ave_env.geometry import glimpse_to_action, level_cover, pyramid_cells, useful_levels
from ave_env.support import require_between, require_count

SEEKING_POWER = -1.0
"""It favours wide looks, which matters only on large pictures. It was chosen on mosaics of training images."""


class Greedy(Policy):
    """Looks at the whole scene, and then at the pyramid's cell where a look will tell most.

    That is the sum of the belief's map over the cell, with each place weighted by how much sharper it would be seen.
    """

    observation = "map"

    def __init__(self, power: float = 0.0) -> None:
        """A cell's gain is divided by this `power` of its side, so a higher one favours closer looks."""
        require_between("greedy's power", power, -4, 4)
        self.power = power

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return f"greedy {self.power:g}"

    def act(self, observation: Any) -> np.ndarray:
        gains, cells = cell_gains(observation, self.briefing, self.power)
        best = gains.argmax(1) * (observation["left"][:, 0] < 1)
        return glimpse_to_action(cells[best], self.briefing.glimpse_grid, self.briefing.geometry)


class Seek(Greedy):
    """As `greedy`, after an opening that spends no token outside a scene that keeps its shape."""

    def __init__(self, across: int = 24, power: float = SEEKING_POWER) -> None:
        """The opening is `across` patches along the scene's longer side, or as many as the budget allows."""
        super().__init__(power)
        require_count("seek's across", across, high=64)
        self.across = across
        self.env_settings = {"opening": True, "opening_grid": across, "opening_trimmed": True}

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return f"seek {self.across} {self.power:g}"


def cell_gains(
    observation: Any, briefing: Briefing, power: float = 0.0, levels: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """How much a look at each cell of the overlapping pyramid promises (B, N), and the cells' boxes (N, 3)."""
    belief, seen = observation["map"].swapaxes(0, 1)
    grid = briefing.glimpse_grid
    geometry = briefing.geometry
    levels = levels or useful_levels(geometry, grid, belief.shape[-1])
    closest = geometry.closest(grid)
    gains = []
    for level in range(levels):
        side = max(0.5**level, closest)
        cover = level_cover(level, belief.shape[-1], closest)
        # The floor breaks ties towards unseen places, once the belief has nothing left to tell.
        gain = (belief + 1e-12) * (float(geometry.sharpness(np.array(side / grid))) - seen - 1e-3).clip(0)
        gains.append((cover @ gain @ cover.T).reshape(len(belief), -1) / side**power)
    return np.hstack(gains), pyramid_cells(levels, overlap=True, closest=closest)
