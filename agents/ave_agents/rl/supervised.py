"""Learn from the scenes' boxes to look at an object. It needs no reward, and so no pass of the observer."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from ave_agents.rl.algorithms import Learner
from ave_agents.rl.settings import AgentSettings
from ave_agents.trained import Spotter, SpotterShape
from ave_env.episodes import Setup
from ave_env.geometry import Geometry, centred, glimpse_to_action, reaimed
from ave_env.scenes import SceneSource
from ave_env.support import AVEError, on_device, to_numpy
from elastic_model.optimising import take_step
from elastic_model.runs import Run

AIM_WEIGHT = 10.0


def make_envs(settings: AgentSettings, training: SceneSource, held_out: Setup) -> Any:
    sensing = {name: getattr(held_out.spec, name) for name in ("resampling", "min_side", "scene_size", "patch_size")}
    scenes = {"data": training, "unlabelled": False, "fit": held_out.fit}
    keywords: dict[str, Any] = {"model": None, "autoreset_mode": "same_step"} | scenes | sensing | settings.rules
    return gym.make_vec("AVE/Photos-v0", settings.n_envs, **keywords)


def make_learner(settings: AgentSettings, device: str) -> Learner:
    torch.manual_seed(settings.seed)
    spotter = Spotter(SpotterShape()).to(device)
    return Learner(spotter, spotter, spotter.state_dict(), [torch.optim.Adam(spotter.parameters())])


def learn(learner: Learner, envs: Any, settings: AgentSettings, run: Run, check_in: Callable[[], None]) -> None:
    """The agent makes its own moves, so it learns to mend its own misses."""
    spotter = learner.model
    first = run.step
    device = str(spotter.head.weight.device)
    observation, info = envs.reset(seed=settings.seed * 2**16 + first)
    for step in range(first + envs.num_envs, settings.steps + envs.num_envs, envs.num_envs):
        rows, wanted = _looks_at_objects(info, settings.glimpse_grid or 1, Geometry(envs.geometry.min_side))
        scores, actions = spotter.proposals({name: on_device(part, device) for name, part in observation.items()})
        at = on_device(rows, device)
        loss = _loss(spotter, scores[at], actions[at], on_device(wanted, device))
        loss.backward()
        take_step(learner.optimizers[0], settings.rate(1 - step / settings.steps))
        chosen = to_numpy(actions)[np.arange(envs.num_envs), to_numpy(scores).argmax(1)]
        observation, _, _, _, info = envs.step(reaimed(chosen, envs.geometry))
        run.reached(step, loss)
        if step < settings.steps:
            check_in()


def _looks_at_objects(info: dict[str, Any], grid: int, square: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """The episodes that have an object, and the action that frames each one's largest."""
    rows = np.flatnonzero([bool(objects) for objects in info.get("objects", ())])
    if not len(rows):
        raise AVEError("--algorithm supervised learns from the boxes of objects, and these scenes have none.")
    largest = np.array([max(info["objects"][row], key=lambda box: box[2] * box[3])[:4] for row in rows])
    sides = largest[:, 2:].max(1).clip(square.closest(grid), 1)
    glimpses = centred(largest[:, :2] + largest[:, 2:] / 2, sides)
    return rows, glimpse_to_action(glimpses, grid, square).astype(np.float32)


def _loss(spotter: Spotter, scores: Tensor, actions: Tensor, wanted: Tensor) -> Tensor:
    """The cells around the object's middle should score best, and should each propose the same glimpse."""
    away = (spotter.middles(scores.device) - (wanted[:, None, :2] + 1) / 2) * spotter.shape.cells
    near = (-away.square().sum(-1) / 2).softmax(1)
    errors = (actions - wanted[:, None]).abs().sum(-1)
    return (near * (AIM_WEIGHT * errors - scores.log_softmax(1))).sum(1).mean()
