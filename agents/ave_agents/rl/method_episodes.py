"""The episodes that a method learns from."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ave_agents.policies import Briefing, Move, Planner
from ave_agents.referee import play_out
from ave_agents.trained import Spotter
from ave_env.episodes import Episodes, Rules, Setup, observe
from ave_env.geometry import reaimed
from ave_env.support import on_device, to_numpy

AIM_DEVIATION = 0.3
"""In cells."""
ZOOM_DEVIATION = 0.06
FINE_WEIGHT = 0.5


class Choice(NamedTuple):
    """An agent's, in one step of each episode."""

    log_chance: Tensor
    """Of the action that it took (B,)."""
    log_chances: Tensor
    """Of every place (B, cells²)."""
    features: Tensor
    """The spotter's (N, width, cells, cells). In the first step they are each scene's, and later each episode's."""


class Played(NamedTuple):
    """The patches and boxes last until the next batch is played."""

    patches: Tensor
    boxes: Tensor
    mask: np.ndarray
    steps: np.ndarray
    """The step (B, T) in which each token was sensed. An opening is step 0."""
    truth: Tensor
    choices: list[Choice]


class Player:
    """Plays batches of training episodes. Their scenes and actions follow from the generator that is passed."""

    def __init__(self, setup: Setup, rules: Rules, count: int) -> None:
        # With no reward, the episodes only sense, and never call the setup's frozen observer.
        self.episodes = Episodes(setup, replace(rules, reward=None), count)
        self.device = setup.device or "cpu"

    def with_agent(self, spotter: Spotter, rng: np.random.Generator, tries: int, learns_zoom: bool = False) -> Played:
        """Each scene is played `tries` times, in neighbouring episodes. With one try, it takes the best place."""
        self._reset(rng, tries)
        choices: list[Choice] = []

        def moves() -> Iterator[Move]:
            while True:
                alike = 1 if choices else tries  # Until the first glimpse, a scene's tries have seen the same.
                actions, choice = self._draw(spotter, rng, alike, tries > 1, learns_zoom)
                choices.append(choice)
                yield Move(*self.episodes.glimpses(reaimed(actions, self.episodes.geometry), self.episodes.everyone))

        with torch.set_grad_enabled(tries > 1):
            return self._played(moves(), choices)

    def with_heuristic(self, planner: Planner, rng: np.random.Generator) -> Played:
        self._reset(rng, tries=1)
        episodes = self.episodes
        scenes = episodes.scenes(episodes.everyone)
        pixels = [to_numpy(scene.pixels) for scene in scenes] if planner.privileged else None
        briefing = Briefing(episodes.count, episodes.rules.budget, 1, [], pixels, geometry=episodes.geometry)
        return self._played(iter([Move(planner.plan(briefing))]), [])

    def _reset(self, rng: np.random.Generator, tries: int) -> None:
        episodes = self.episodes
        scenes = rng.integers(len(episodes.setup.source), size=episodes.count // tries)
        episodes.reset(episodes.everyone, scenes.repeat(tries), np.zeros(episodes.count, np.uint64))

    def _draw(
        self, spotter: Spotter, rng: np.random.Generator, alike: int, explores: bool, learns_zoom: bool
    ) -> tuple[np.ndarray, Choice]:
        """A place by the cells' scores, and then an action near the one that this place proposes."""
        observation = observe(self.episodes, copy=False)
        assert isinstance(observation, dict)
        different = {name: on_device(part[::alike], self.device) for name, part in observation.items()}
        features = spotter.features(different)
        scores, proposals = (each.repeat_interleave(alike, dim=0) for each in spotter.propose_from(features))
        log_chances = scores.log_softmax(1)
        cells = (scores + self._tensor(rng.gumbel(size=scores.shape)) if explores else scores).argmax(1)
        everyone = torch.arange(len(cells), device=self.device)
        proposed = proposals[everyone, cells]

        aim_deviation = 2 * AIM_DEVIATION / spotter.shape.cells
        deviations = self._tensor(np.array([aim_deviation, aim_deviation, ZOOM_DEVIATION]))
        actions = proposed.detach() + deviations * self._tensor(rng.normal(size=proposed.shape))
        # Scaled down, or the noise of these gradients would drown that of the choice of place.
        log_densities = -((actions - proposed) / deviations).square() / 2 * FINE_WEIGHT
        log_chance = log_chances[everyone, cells] + log_densities[:, : 3 if learns_zoom else 2].sum(1)
        return to_numpy(actions), Choice(log_chance, log_chances, features)

    def _played(self, moves: Iterator[Move], choices: list[Choice]) -> Played:
        episodes = self.episodes
        path = play_out(episodes, moves)
        assert path.steps is not None
        used = path.mask.shape[1]
        arrays = episodes.patches[:, :used], episodes.boxes[:, :used], episodes.truth(episodes.everyone)
        patches, boxes, truth = (on_device(each, self.device) for each in arrays)
        return Played(patches, boxes, path.mask, path.steps, truth, choices)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return on_device(values.astype(np.float32), self.device)
