"""The protocol of a policy."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from types import MappingProxyType
from typing import Any

import numpy as np

from ave_agents.policies.game import Briefing, Game
from ave_agents.policies.moves import Move, checked, in_steps
from ave_env.geometry import Layout, glimpse_to_action
from ave_env.observers import AnyObserver
from ave_env.scenes import Seen


class Policy:
    """Chooses glimpses for a batch of episodes, from their observations alone. Implement `act`."""

    observation: str = "tokens"
    """Which of the environment's observations it gets."""
    privileged: bool = False
    """Whether it is handed the scene and the label. Every table and plot then marks it."""
    glimpse_grid: int | None = None
    """The grid that it must play with, if any."""
    stop: bool = False
    """Whether its actions have a fourth value, which ends the episode when above 0."""
    gflops: float = 0.0
    """The cost of its own network, for one step of one episode."""
    fingerprint: str | None = None
    """Changes whenever its behaviour does. With None, its results are never reused."""
    env_settings: Mapping[str, Any] = MappingProxyType({})
    """What it needs of the environment, which the referee honours or refuses. `settings_of(env)` gives all of them."""
    model: Any  # With a value here, a policy that is a torch module could keep no module under this name.
    """An observer, or its name, that it brings. It is then a method: it plays with that, whatever `--model` says."""
    seen: Seen = Seen()
    """The scenes that it was trained or tuned on."""

    gets_observations: bool = True
    """Without them, its steps may have any size, and an observer's cached encodings spare the sensor."""
    plans_ahead: bool = False
    """Whether it chooses all its patches before any is sensed, and so has no opening and can't stop early."""

    briefing: Briefing
    """The one that `begin` was last given."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "fingerprint" not in vars(cls):  # A subclass behaves otherwise than its parent.
            cls.fingerprint = None

    def begin(self, briefing: Briefing) -> None:
        """Called before each batch of episodes."""
        vars(self)["briefing"] = briefing  # Even a frozen dataclass allows this.

    def act(self, observation: Any) -> np.ndarray:
        """Actions (B, 3) for a batched observation. Those of finished episodes are ignored."""
        raise NotImplementedError(f"{type(self).__name__} must implement act(observation).")

    def choose_steps(self, game: Game) -> Iterator[Move]:
        """The one call by which any policy is played. Each move is sensed before the next is asked for."""
        self.begin(game.briefing)
        while not game.done.all():
            actions = self.act(game.observation())
            game.charge(self.gflops)
            yield game.glimpses(actions, type(self).__name__)

    def innermost(self) -> "Policy":
        """Itself or, under `shuffled:` or a threshold, the policy that chooses."""
        return self


class Planner(Policy):
    """A policy that chooses all its patch boxes at once. Implement `plan`.

    The referee senses the plan in a single pass. `act` plays the same plan a patch at a time. With a
    `glimpse_grid` other than 1, the plan is a row of glimpses, which a stateful observer gets one by one.
    """

    glimpse_grid: int | None = 1
    stop = True
    gets_observations = False
    plans_ahead = True
    _actions: Iterator[np.ndarray]

    def plan(self, briefing: Briefing) -> Layout:
        """Every episode's patch boxes, within the budget."""
        raise NotImplementedError(f"{type(self).__name__} must implement plan(briefing).")

    def choose_steps(self, game: Game) -> Iterator[Move]:
        briefing = replace(game.briefing, belief=None, observe=None)
        plan = checked(self.plan(briefing), briefing.count, briefing.budget, type(self).__name__)
        game.charge(self.gflops)
        yield from in_steps(plan, None if self.glimpse_grid == 1 else briefing.glimpse_grid**2)

    def begin(self, briefing: Briefing) -> None:
        boxes, mask = self.plan(briefing)
        first = np.argsort(~mask, axis=1, kind="stable")
        boxes = np.take_along_axis(boxes, first[..., None], 1)
        mask = np.take_along_axis(mask, first, 1)
        aims = glimpse_to_action(np.where(mask[..., None], boxes, 1), 1, briefing.geometry)
        actions = np.concatenate([aims, np.where(mask, -1, 1)[..., None]], axis=-1)
        vars(self)["_actions"] = iter(np.concatenate([actions, np.ones_like(actions[:, :1])], axis=1).swapaxes(0, 1))

    def act(self, observation: Any) -> np.ndarray:
        return next(self._actions)


def model_of(policy: Policy) -> Any:
    """The observer that a policy brings, or its name. None for one that keeps its own network under `model`."""
    model = getattr(policy, "model", None)
    return model if isinstance(model, str | PathLike | AnyObserver) else None


def seen_by(policy: Policy) -> Seen:
    """The scenes that a policy was fitted to. Empty for one that keeps something else under `seen`."""
    return policy.seen if isinstance(policy.seen, Seen) else Seen()
