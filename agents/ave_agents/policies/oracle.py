"""Policies that know the truth, and try glimpses out before they take one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ave_agents.policies.game import Briefing, Game
from ave_agents.policies.greedy import cell_gains
from ave_agents.policies.moves import Move
from ave_agents.policies.policy import Policy
from ave_env.geometry import (
    SQUARE,
    Layout,
    action_to_glimpse,
    carried,
    glimpse_to_action,
    grid_layout,
    slid_inside,
    split,
    widened,
    within,
    zoom_layout,
)
from ave_env.support import require_count

USUAL_CANDIDATES = 8


def _overlapping(side: float, across: int) -> np.ndarray:
    corners = np.linspace(0, 1 - side, across)
    return np.array([(x, y, side) for y in corners for x in corners], np.float32)


WIDE = np.vstack([grid_layout(1), zoom_layout(1, 0.7), _overlapping(0.7, 2), _overlapping(0.5, 3)])
CLOSER = _overlapping(0.5, 3)


class Oracle(Policy):
    """An upper reference: a greedy search that knows the truth. Part of its gain is luck."""

    fingerprint = "oracle"
    privileged = True
    gets_observations = False

    def choose_steps(self, game: Game) -> Iterator[Move]:
        briefing = game.briefing
        assert briefing.probe_next
        grid = briefing.glimpse_grid
        last = None
        for _ in range((briefing.budget - briefing.opening_tokens) // grid**2):
            options = self.options(briefing, last)
            scores = briefing.probe_next([Layout.full(split(option, grid)) for option in options.swapaxes(0, 1)])
            last = options[np.arange(briefing.count), scores.argmax(0)]
            yield Move(Layout.full(split(last, grid)))

    def options(self, briefing: Briefing, last: np.ndarray | None) -> np.ndarray:
        """The glimpses (B, K, 3) to try: some wide ones, and closer ones within the `last` that it took (B, 3)."""
        geometry = briefing.geometry
        grid = briefing.glimpse_grid
        wide = WIDE[~geometry.too_close(WIDE[:, 2], grid)]
        wide = np.broadcast_to(wide, (briefing.count, *wide.shape))
        if not geometry.square:
            wide = carried(wide, 1, SQUARE, geometry.extent)
        if last is None:
            return wide
        closer = within(CLOSER, last[:, None])
        if not geometry.square:
            closer = slid_inside(closer, geometry.extent)
        if geometry.levels_to_limit(grid) > geometry.levels(grid):  # Halving alone never reaches this limit.
            closer = widened(closer, geometry.closest(grid), geometry.extent)
        return np.hstack([wide, np.where(geometry.too_close(closer[..., 2:], grid), last[:, None], closer)])


class Trial(NamedTuple):
    """One step of B episodes, in which K glimpses were tried from a copy of the state."""

    observation: dict[str, Any]
    belief: np.ndarray
    cells: np.ndarray  # (B, K): places in the overlapping pyramid, with `greedy`'s own choice first
    actions: np.ndarray  # (B, K, 3)
    likelihoods: np.ndarray  # (B, K): the log-likelihood of the truth after each


class MapOracle(Policy):
    """Tries `greedy`'s choice and others, drawn by how much they promise, and takes whichever turns out best."""

    observation = "map"
    privileged = True

    def __init__(
        self, candidates: int = USUAL_CANDIDATES, levels: int | None = None, follows_truth: bool = True
    ) -> None:
        """Without `follows_truth` it takes `greedy`'s choice, so that its trials are from states that agents meet."""
        require_count("The oracle's candidates", candidates, high=1000)
        self.candidates = candidates
        self.levels = levels
        self.follows_truth = follows_truth
        self._trials: list[Trial] = []

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return f"map oracle {self.candidates} {self.levels} {self.follows_truth}"

    @property
    def trials(self) -> list[Trial]:
        """Those of the last batch, step by step."""
        return self._trials

    def choose_steps(self, game: Game) -> Iterator[Move]:
        briefing = game.briefing
        assert briefing.probe_next and briefing.belief
        grid = briefing.glimpse_grid
        self._trials = []
        luck = None
        while True:
            observation = game.observation()
            gains, boxes = cell_gains(observation, briefing, levels=self.levels)
            if luck is None:  # Drawn once, so that the same cells come up again, and their encodings are cached.
                luck = np.array([rng.gumbel(size=len(boxes)) for rng in briefing.rngs])
            ranks = np.log(gains + 1e-30) + luck
            ranks[np.arange(briefing.count), gains.argmax(1)] = np.inf
            ranks[observation["left"][:, 0] == 1, 0] = np.inf  # Like `greedy`, it can begin with the whole scene.
            cells = np.argsort(-ranks, axis=1, kind="stable")[:, : self.candidates]
            actions = glimpse_to_action(boxes[cells], grid, briefing.geometry)
            patches = split(action_to_glimpse(actions, grid, briefing.geometry), grid)  # (B, K, g², 3)
            likelihoods = briefing.probe_next([Layout.full(each) for each in patches.swapaxes(0, 1)]).T
            self._trials.append(Trial(observation, briefing.belief(), cells, actions, likelihoods))
            chosen = likelihoods.argmax(1) if self.follows_truth else 0
            yield Move(Layout.full(patches[np.arange(briefing.count), chosen]))
