"""A critic for SAC that can see where an action lands.

A plain one must discover, through an MLP, that reward depends on the distance from the action to something
in the scene. It doesn't, in any short run. This one is told how much of its attention the action is near.
"""

from typing import Any

import torch
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.sac.policies import MultiInputPolicy
from torch import Tensor

from ave_agents.rl.pooling import HEADS

RADII = (0.1, 0.25, 0.6)
"""In the action's units. The widest draws a distant aim in; the narrowest tells a hit from a near miss."""


class AimingCritic(ContinuousCritic):
    def forward(self, obs: Any, actions: Tensor) -> tuple[Tensor, ...]:
        extractor: Any = self.features_extractor
        features, weights, places = extractor.pool.attend(obs)
        distances = (places - actions[:, None, :2]).square().sum(-1, keepdim=True)
        near = weights @ (-distances / (2 * actions.new_tensor(RADII) ** 2)).exp()  # (B, heads, radii)
        inputs = torch.cat([features, actions, 8 * near.flatten(1)], dim=1)
        return tuple(network(inputs) for network in self.q_networks)


class AimingSACPolicy(MultiInputPolicy):
    def make_critic(self, features_extractor: Any = None) -> ContinuousCritic:
        options = self._update_features_extractor(self.critic_kwargs, features_extractor)
        options["features_dim"] += HEADS * len(RADII)
        return AimingCritic(**options).to(self.device)
