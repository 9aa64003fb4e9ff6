"""Stable-Baselines3's training loop, joined to a run: its steps, its logs, and the processes that share it."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter, Logger

from ave_agents.rl.algorithms import Learner
from ave_agents.rl.imitation import STOP
from ave_agents.rl.settings import AgentSettings
from ave_env.support import average_gradients, gathered, process_count, process_rank
from elastic_model.runs import Run

LEAST_STOP_SHARE = 0.05
"""Of a rollout's actions."""


def learn(learner: Learner, envs: Any, settings: AgentSettings, run: Run, check_in: Callable[[], None]) -> None:
    """Processes each play their own episodes and average their gradients, as in DD-PPO."""
    model = learner.model
    model.num_timesteps = run.step // process_count()
    offset = run.step + process_rank() * envs.num_envs  # Each process, and each resume, gets new scenes.
    model.set_random_seed(settings.seed * 2**16 % 2**31 + offset % 2**31)
    model.set_logger(Logger(None, [_RunLog(run)]))
    callbacks: list[BaseCallback] = [_Reporting(run, settings.steps, check_in)]
    if settings.algorithm == "ppo":
        average_before_clipping(model)
        if settings.stop and settings.observation != "map":
            callbacks.append(KeepTryingToStop())
    own_steps = math.ceil(settings.steps / process_count()) - model.num_timesteps
    log_interval = 1 if settings.algorithm == "ppo" else 1000
    model.learn(own_steps, callbacks, log_interval=log_interval, reset_num_timesteps=False)
    run.reached(model.num_timesteps * process_count())


def average_before_clipping(ppo: Any) -> None:
    """PPO clips as soon as it has its own gradients. This moves the clipping to after the average."""
    limit = ppo.max_grad_norm
    ppo.max_grad_norm = math.inf

    def before_step(*_: Any) -> None:
        average_gradients(ppo.policy.parameters())
        torch.nn.utils.clip_grad_norm_(ppo.policy.parameters(), limit)

    ppo.policy.optimizer.register_step_pre_hook(before_step)


class _RunLog(KVWriter):
    def __init__(self, run: Run) -> None:
        self.run = run

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        self.run.log({name: float(value) for name, value in key_values.items() if isinstance(value, Real)})


class _Reporting(BaseCallback):
    def __init__(self, run: Run, steps: int, check_in: Callable[[], None]) -> None:
        super().__init__()
        self.run = run
        self.steps = steps
        self.check_in = check_in

    def _on_step(self) -> bool:
        # The run isn't finished until the last rollout has been learned from.
        self.run.reached(min(self.num_timesteps * process_count(), self.steps - 1))
        return True

    def _on_rollout_start(self) -> None:
        self.check_in()


class KeepTryingToStop(BaseCallback):
    """Until an agent aims well, stopping only loses, and PPO would give it up for good.

    So this halves the stop output when it is seldom tried. Its sign stays, and only the exploration changes.
    """

    seldom = False

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        shares = gathered((self.locals["rollout_buffer"].actions[..., STOP] > 0).mean())
        self.seldom = sum(shares) / len(shares) < LEAST_STOP_SHARE

    @torch.no_grad()
    def _on_rollout_start(self) -> None:
        if self.seldom:
            head: Any = self.model.policy.action_net
            head.weight[STOP] /= 2
            head.bias[STOP] /= 2
