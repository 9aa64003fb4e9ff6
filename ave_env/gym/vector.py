"""The native Gymnasium vector environment."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ave_env.episodes import Observation, select
from ave_env.geometry import Geometry
from ave_env.gym.adapter import RENDER_FPS, RESET_OPTIONS, Adapted, Adapter, Objects, open_to_numpy
from ave_env.gym.keywords import RENDER_MODES
from ave_env.support import AVEError, require_choice, require_count, to_numpy

MODES = {mode.value: mode for mode in AutoresetMode} | {mode.name.lower(): mode for mode in AutoresetMode}


class GlimpseVectorEnv(Adapted, VectorEnv):
    """`num_envs` of `GlimpseEnv` on one batched core. Episode i equals a single one seeded `seed + i`.

    It takes the same keywords, `autoreset_mode`, `max_episode_steps` and `copy`: with False, observations are views
    that the next step overwrites. `reset` takes the options `scene`, `goal` and `reset_mask`.
    """

    metadata = {  # noqa: RUF012
        "render_modes": RENDER_MODES,
        "render_fps": RENDER_FPS,
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        copy: bool = True,
        max_episode_steps: int | None = None,
        **keywords: Any,
    ) -> None:
        require_count("num_envs", num_envs)
        if max_episode_steps not in (None, -1):  # -1 is Gymnasium's word for no limit.
            require_count("max_episode_steps", max_episode_steps)
        if not isinstance(autoreset_mode, AutoresetMode):
            require_choice("autoreset_mode", autoreset_mode, MODES)
            autoreset_mode = MODES[autoreset_mode]
        self.adapter = Adapter(num_envs, **keywords)
        self.num_envs = num_envs
        self.autoreset_mode = autoreset_mode
        self.copy = copy
        self._most_steps = math.inf if max_episode_steps is None or max_episode_steps == -1 else max_episode_steps
        self.metadata = self.metadata | {"autoreset_mode": autoreset_mode}
        self.render_mode = self.adapter.render_mode
        self.single_observation_space = self.adapter.observation_space
        self.single_action_space = self.adapter.action_space
        self.observation_space = _batched(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    @property
    def geometry(self) -> Geometry:
        """The zoom limit and the shapes of the scenes now in play, for `glimpse_to_action`."""
        return self.adapter.episodes.geometry

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        options = options or {}
        rows = self.adapter.episodes.everyone
        for name in options:
            require_choice("option", name, [*RESET_OPTIONS, "reset_mask"])
        if "reset_mask" in options:
            mask = to_numpy(options["reset_mask"])
            if mask.dtype != bool or mask.shape != (self.num_envs,):
                raise AVEError(f"options['reset_mask'] must be {self.num_envs} booleans, one for each episode.")
            rows = rows[mask]
        if seed is not None:
            self._seed(seed, rows)
        self.adapter.reset(rows, self.np_random, options.get("scene"), options.get("goal"))
        return self._observation(), self.adapter.info(rows)

    def _seed(self, seed: Any, rows: np.ndarray) -> None:
        if np.ndim(seed) == 0:
            require_count("seed", seed, low=0)
            super().reset(seed=int(seed))
            seed = range(seed, seed + self.num_envs)
        if len(seed) != self.num_envs:
            raise AVEError(f"seed must be one number or {self.num_envs} of them, not {len(seed)}.")
        seeded = [row for row in rows.tolist() if seed[row] is not None]
        self.adapter.schedule.seed(np.array(seeded, np.int64), [seed[row] for row in seeded])

    def step(self, actions: Any) -> tuple[Observation, Any, Any, Any, dict[str, Any]]:
        adapter = self.adapter
        episodes = self.adapter.episodes
        ended = episodes.done | (episodes.steps >= self._most_steps)
        waiting = ended & (episodes.indices >= 0) & (self.autoreset_mode == AutoresetMode.NEXT_STEP)
        rewards = episodes.act(actions, np.flatnonzero(~waiting))
        if waiting.any():
            adapter.reset(np.flatnonzero(waiting), self.np_random)
        terminated = episodes.done.copy()
        truncated = episodes.steps >= self._most_steps
        final = {}
        if self.autoreset_mode == AutoresetMode.SAME_STEP and (ended := terminated | truncated).any():
            final = self._final(ended)
            adapter.reset(np.flatnonzero(ended), self.np_random)
        outcome = (open_to_numpy(adapter.outward(part)) for part in (rewards, terminated, truncated))
        return self._observation(), *outcome, adapter.info(episodes.everyone) | final  # type: ignore[return-value]

    def _final(self, ended: np.ndarray) -> dict[str, Any]:
        rows = np.flatnonzero(ended)
        observations = np.full(self.num_envs, None, object).view(Objects)
        last = select(self.adapter.observation(copy=False), self.adapter.outward(rows))
        for place, row in enumerate(rows.tolist()):
            observations[row] = select(last, place)
        info = self.adapter.info(rows)
        return {"final_obs": observations, "_final_obs": ended.copy(), "final_info": info, "_final_info": ended.copy()}

    def _observation(self) -> Observation:
        if self.render_mode == "human":
            self.render()
        return self.adapter.observation(self.copy)

    def render(self) -> Any:
        frames = self.adapter.render(self.adapter.episodes.everyone)
        return tuple(frames) if frames else None

    def close_extras(self, **_: Any) -> None:
        self.adapter.close()


def _batched(space: Any, count: int) -> Any:
    """`batch_space`, but with bounds that are views: its own four copies would outweigh the episodes."""
    if hasattr(space, "spaces"):
        return type(space)({name: _batched(part, count) for name, part in space.spaces.items()})
    if not isinstance(space, Box):
        return batch_space(space, count)
    batched: Any = batch_space(space, 1)
    batched._shape = (count, *space.shape)
    for bound in ("low", "high", "bounded_below", "bounded_above"):
        setattr(batched, bound, np.broadcast_to(getattr(space, bound), batched.shape))
    return batched
