"""The single Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np

from ave_env.arrays import to_numpy
from ave_env.core import describe_action
from ave_env.errors import AVEError, require_choice
from ave_env.observations import Observation, select
from ave_env.simulator import RENDER_FPS, RENDER_MODES, Simulator


class GlimpseEnv(gym.Env):
    """Explore one scene through glimpses.

    Action: x, y and zoom in [-1, 1]. (0, 0, -1) is the whole scene. With `stop=True`, a fourth value
    above 0 ends the episode instead of glimpsing.

    Observation: by default the `patches`, `boxes` and `mask` so far, padded to the budget.

    Reward: by default the gain in the observer's log-likelihood of the truth.

    End: terminated, never truncated, once the budget can't pay for another glimpse.

    Arguments: `data`, `model`, `budget`, `glimpse_grid`, `observation`, `reward`, `stop`, `token_price`,
    `resampling`, `device`, `render_mode`, and the rest in docs/environments.md.
    `reset(options={"scene": i})` picks a scene.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": RENDER_FPS}  # noqa: RUF012

    def __init__(self, **keywords: Any) -> None:
        self.simulator = Simulator(1, **keywords)
        self.observation_space, self.action_space = (self.simulator.observation_space, self.simulator.action_space)
        self.render_mode = self.simulator.render_mode
        self.scenes = self.simulator.world.source
        self._rows = self.simulator.episodes.everyone

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        for name in options or {}:
            require_choice("option", name, ["scene"])
        if seed is not None:
            self.simulator.schedule.seed(self._rows, [seed])
        super().reset(seed=None if seed is None else int(seed))
        self.simulator.reset(self._rows, self.np_random, (options or {}).get("scene"))
        return self._outcome()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        episodes = self.simulator.episodes
        try:
            action = to_numpy(action)
        except ValueError:
            action = np.empty(0)
        if action.shape != self.action_space.shape:
            raise AVEError(
                f"An action must have shape {self.action_space.shape}, not {action.shape}: "
                f"{describe_action(episodes.rules)}."
            )
        reward = float(episodes.act(action[None], self._rows)[0])
        observation, info = self._outcome()
        return observation, reward, bool(episodes.done[0]), False, info

    def _outcome(self) -> tuple[Observation, dict[str, Any]]:
        if self.render_mode == "human":
            self.render()
        info = {key: values[0] for key, values in self.simulator.info(self._rows).items() if key[0] != "_"}
        plain = {key: value.item() if getattr(value, "ndim", 1) == 0 else value for key, value in info.items()}
        return select(self.simulator.observation(), 0), plain

    def render(self) -> Any:
        frames = self.simulator.render(self._rows)
        return frames[0] if frames else None

    def close(self) -> None:
        self.simulator.close()
