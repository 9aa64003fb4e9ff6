"""SAC's networks for aiming: the critic learns where to point, and the actor reads it off."""

from typing import Any

import torch
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.sac.policies import MultiInputPolicy
from torch import Tensor, nn

from ave_agents.rl.pooling import POINTER

REACHES = (0.08, 0.16, 0.32)
"""Distances from the pointer, in the action's units, at which an action counts as near it."""


class AimedValue(nn.Module):
    """A state's value, plus what a glimpse gains by how near it is to the pointer."""

    def __init__(self, inputs: int, action_size: int, width: int = 64) -> None:
        super().__init__()
        self.action_size = action_size
        self.terms = nn.Sequential(
            nn.Linear(inputs - 2 * POINTER, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(),
            nn.Linear(width, 1 + len(REACHES)),
        )  # fmt: skip

    def forward(self, joined: Tensor) -> Tensor:
        features, action = joined[:, : -self.action_size], joined[:, -self.action_size :]
        miss = (action[:, :POINTER] - features[:, :POINTER].tanh()).square().sum(1, keepdim=True)
        nearness = torch.exp(-miss / (2 * miss.new_tensor(REACHES) ** 2))
        terms = self.terms(torch.cat([features[:, POINTER:], action[:, POINTER:]], dim=1))
        # Gains are positive, or the pointer could as well learn where not to look.
        return terms[:, :1] + (nn.functional.softplus(terms[:, 1:]) * nearness).sum(1, keepdim=True)


class Borrowed(nn.Module):
    """Runs another network's module, and neither trains nor stores it."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.forward = torch.no_grad()(module.forward)  # type: ignore[method-assign]


class AimingPolicy(MultiInputPolicy):
    """The actor shares the critic's pool, which only the critic trains.

    An actor with a pool of its own backs out to the whole scene before it can aim, and there no aim has a gradient.
    """

    def make_critic(self, features_extractor: Any = None) -> ContinuousCritic:
        critic = super().make_critic(features_extractor)
        size = self.action_space.shape[0]  # type: ignore[index]
        critic.q_networks = [AimedValue(critic.features_extractor.features_dim + size, size) for _ in critic.q_networks]
        for number, network in enumerate(critic.q_networks):
            critic.add_module(f"qf{number}", network)
        return critic.to(self.device)

    def _build(self, lr_schedule: Any) -> None:
        super()._build(lr_schedule)
        self.actor.features_extractor = Borrowed(self.critic.features_extractor)  # type: ignore[assignment]
        self.actor.optimizer = self.optimizer_class(self.actor.parameters(), lr=lr_schedule(1))  # type: ignore[call-arg]
