"""Stable-Baselines3's PPO and SAC, set up for short episodes and the attention pool."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor, nn

from ave_agents.rl.extractor import TokenExtractor
from ave_agents.rl.sb3_policies import AimingPolicy, ViewPolicy
from ave_agents.rl.settings import AgentSettings
from ave_agents.trained import FEATURES, POINTER, ScorerShape
from ave_env.episodes import Rules
from ave_env.geometry import Geometry

FIRST_ACTION = (0.0, 0.0, 0.0, -0.5)
FIRST_DEVIATION = (0.15, 0.15, 0.4, 0.5)
"""Of x, y, zoom and stop. Aiming must be finer than zooming."""
IMITATED_DEVIATION = 0.05
SCRIPT_TOKENS = 48
"""An imitating agent's script runs to this budget at least. Beyond it, the agent repeats the last step."""

Keywords = dict[str, Any]


class Learner(NamedTuple):
    model: Any
    network: nn.Module
    """The part that plays."""
    tensors: dict[str, Tensor]
    optimizers: list[torch.optim.Optimizer]


def buffer_size(envs: VecEnv, settings: AgentSettings) -> int:
    """As many transitions as fit in --buffer-gb, each with two observations."""
    parts = envs.observation_space.spaces.values()  # type: ignore[attr-defined]
    transition = 2 * sum(math.prod(part.shape) * part.dtype.itemsize for part in parts) + 64
    return max(envs.num_envs, min(settings.steps, int(settings.buffer_gb * 1e9 / transition)))


def make_learner(settings: AgentSettings, rules: Rules, envs: VecEnv, geometry: Geometry, device: str) -> Learner:
    common: Keywords = {"env": envs, "learning_rate": settings.rate, "gamma": settings.gamma}
    common |= {"batch_size": settings.batch, "seed": settings.seed, "device": device}
    if rules.observation == "map":
        return _ppo_on_a_map(settings, rules, envs, geometry, common)
    return {"ppo": _ppo, "sac": _sac}[settings.algorithm](settings, rules, envs, common)


def _ppo_on_a_map(settings: AgentSettings, rules: Rules, envs: VecEnv, geometry: Geometry, common: Keywords) -> Learner:
    size = envs.observation_space["map"].shape[-1]  # type: ignore[index]
    shape = ScorerShape(
        size, settings.levels, rules.glimpse_grid, geometry.min_side, rules.stop, odds=settings.imitate > 0
    )
    ppo = PPO(ViewPolicy, **common, **_on_policy(settings, envs), policy_kwargs={"shape": shape})
    policy: Any = ppo.policy
    return Learner(ppo, policy.features_extractor.scorer, policy.state_dict(), [policy.optimizer])


def _ppo(settings: AgentSettings, rules: Rules, envs: VecEnv, common: Keywords) -> Learner:
    network = _pooling(**_script(rules)) if settings.imitate else _pooling()
    network |= {"net_arch": {"pi": [], "vf": [64]}, "ortho_init": False}
    network["share_features_extractor"] = not settings.imitate  # The value's loss would undo the imitation.
    ppo = PPO("MultiInputPolicy", **common, **_on_policy(settings, envs), policy_kwargs=network)
    actor: Any = ppo.policy
    _start_as_pointer(actor.action_net, actor.log_std)
    if settings.imitate:
        actor.log_std.data[:] = math.log(IMITATED_DEVIATION)
    playing = nn.Sequential(actor.pi_features_extractor.pool, actor.action_net)
    return Learner(ppo, playing, actor.state_dict(), [actor.optimizer])


def _sac(settings: AgentSettings, rules: Rules, envs: VecEnv, common: Keywords) -> Learner:
    # Entropy alone would be spent on the zoom, and leave the aim unexplored.
    deviation = np.zeros(rules.action_size)
    deviation[:POINTER] = FIRST_DEVIATION[:POINTER]
    exploring: Keywords = {"action_noise": NormalActionNoise(0 * deviation, deviation)}
    exploring |= {"ent_coef": "auto_0.03", "target_entropy": -3.0}
    network = _pooling(squashed=True)
    sac: Any = SAC(AimingPolicy, **common, **_replay(settings, envs), **exploring, tau=0.02, policy_kwargs=network)
    _start_as_pointer(sac.actor.mu, sac.actor.log_std.bias)
    nn.init.zeros_(sac.actor.log_std.weight)
    tensors = sac.policy.state_dict() | {"log_ent_coef": sac.log_ent_coef}
    optimizers = [sac.actor.optimizer, sac.critic.optimizer, sac.ent_coef_optimizer]
    return Learner(sac, nn.Sequential(sac.critic.features_extractor.pool, sac.actor.mu), tensors, optimizers)


def _on_policy(settings: AgentSettings, envs: VecEnv) -> Keywords:
    return {
        "n_steps": max(2, settings.rollout // envs.num_envs),
        "n_epochs": settings.reuse,
        "gae_lambda": 1.0 if settings.reward in ("final", "sparse") else 0.8,
    }


def _replay(settings: AgentSettings, envs: VecEnv) -> Keywords:
    return {
        "buffer_size": buffer_size(envs, settings),
        "learning_starts": 0,
        "gradient_steps": max(1, round(settings.reuse * envs.num_envs / settings.batch)),
        "train_freq": 1,
    }


def _pooling(**shape: Any) -> Keywords:
    return {"features_extractor_class": TokenExtractor, "features_extractor_kwargs": shape, "net_arch": []}


def _script(rules: Rules) -> Keywords:
    """The shape of a pool that also counts the steps, so that it can hold a script."""
    steps = max(SCRIPT_TOKENS, rules.budget) // rules.glimpse_tokens
    return {
        "features_dim": FEATURES + steps,
        "contrast": True,
        "script_steps": steps,
        "glimpse_tokens": rules.glimpse_tokens,
    }


@torch.no_grad()
def _start_as_pointer(head: nn.Linear, log_deviation: Tensor) -> None:
    """Aim wherever the first attention head points, which at first is nowhere in particular."""
    size = len(head.bias)
    head.weight.mul_(0.01)
    head.weight[:POINTER, :POINTER] = torch.eye(POINTER)
    head.bias.copy_(torch.tensor(FIRST_ACTION[:size]))
    log_deviation.copy_(torch.tensor(np.log(FIRST_DEVIATION[:size])))
