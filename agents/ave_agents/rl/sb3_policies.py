"""Our networks as Stable-Baselines3 policies: SAC's critic that learns to aim, and PPO's scorer of views on a map."""

from typing import Any

import torch
import torch.nn.functional as F
from stable_baselines3.common.policies import BaseModel, MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.sac.policies import MultiInputPolicy
from torch import Tensor, nn

from ave_agents.trained import POINTER, ScorerShape, ViewScorer

REACHES = (0.1, 0.2)
"""Distances, in the action's units, within which a glimpse counts as aimed at an item."""
CRITIC_WIDTH = 64


class AimCritic(BaseModel):
    """Twin values: that of the state, plus a gain for the attention that lies near the glimpse.

    A reward then teaches the pool directly which item was under the glimpse.
    """

    def __init__(self, observation_space: Any, action_space: Any, features_extractor: Any) -> None:
        super().__init__(observation_space, action_space, features_extractor=features_extractor)
        inputs = features_extractor.features_dim + action_space.shape[0] - 2 * POINTER
        self.twins = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, CRITIC_WIDTH), nn.ReLU(), nn.Linear(CRITIC_WIDTH, 1 + len(REACHES)))
            for _ in range(2)
        )

    def forward(self, observation: dict[str, Tensor], actions: Tensor) -> tuple[Tensor, ...]:
        extractor: Any = self.features_extractor
        features, attention, places = extractor.pool.attend(observation)
        misses = (actions[:, None, :POINTER] - places).square().sum(-1, keepdim=True)
        near = (attention[..., None] * torch.exp(-misses / (2 * misses.new_tensor(REACHES) ** 2))).sum(1)
        terms = (twin(torch.cat([features[:, POINTER:], actions[:, POINTER:]], dim=1)) for twin in self.twins)
        # Gains are positive, or attention could as well learn where not to look.
        return tuple(each[:, :1] + (F.softplus(each[:, 1:]) * near).sum(1, keepdim=True) for each in terms)


class Borrowed(nn.Module):
    """Runs another network's module, and neither trains nor stores it."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.forward = torch.no_grad()(module.forward)


class AimingPolicy(MultiInputPolicy):
    """The actor uses the critic's pool, which only the critic trains.

    A value's slope is felt only near the target, so it can't teach an actor's own pool to find one.
    """

    def make_critic(self, features_extractor: Any = None) -> Any:
        return AimCritic(self.observation_space, self.action_space, self.make_features_extractor()).to(self.device)

    def _build(self, lr_schedule: Any) -> None:
        super()._build(lr_schedule)
        self.actor.features_extractor = Borrowed(self.critic.features_extractor)  # type: ignore[assignment]
        self.actor.optimizer = torch.optim.Adam(self.actor.parameters(), lr_schedule(1))


class _ScorerExtractor(BaseFeaturesExtractor):
    """The actions' logits, and then the summary."""

    def __init__(self, observation_space: Any, shape: ScorerShape, actions: int) -> None:
        super().__init__(observation_space, actions + 2 * shape.width)
        self.scorer = ViewScorer(shape)

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        return torch.cat(self.scorer.scores_and_summary(observations), 1)


class _Branches(nn.Module):
    def __init__(self, actions: int, features: int) -> None:
        super().__init__()
        self.latent_dim_pi = actions
        self.latent_dim_vf = CRITIC_WIDTH
        self.critic = nn.Sequential(nn.Linear(features - actions, CRITIC_WIDTH), nn.Tanh())

    def forward_actor(self, features: Tensor) -> Tensor:
        return features[:, : self.latent_dim_pi]

    def forward_critic(self, features: Tensor) -> Tensor:
        return self.critic(features[:, self.latent_dim_pi :])

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward_actor(features), self.forward_critic(features)


class ViewPolicy(MultiInputActorCriticPolicy):
    """The scorer's outputs are the logits themselves: a layer after them would tie each to its place."""

    def __init__(
        self, observation_space: Any, action_space: Any, *more: Any, shape: ScorerShape, **keywords: Any
    ) -> None:
        self.actions = int(action_space.n)
        keywords |= {"features_extractor_class": _ScorerExtractor, "ortho_init": False}
        keywords["features_extractor_kwargs"] = {"shape": shape, "actions": self.actions}
        super().__init__(observation_space, action_space, *more, **keywords)

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = _Branches(self.actions, self.features_dim)  # type: ignore[assignment]

    def _build(self, lr_schedule: Any) -> None:
        super()._build(lr_schedule)
        self.action_net = nn.Identity()
        self.optimizer = torch.optim.Adam(self.parameters(), lr_schedule(1), eps=1e-5)
