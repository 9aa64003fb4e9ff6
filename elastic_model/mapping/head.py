"""The trained part of a map observer: from a token's features to its code."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ave_env.geometry import centres

FULL_VIEW = 14
FIRST_LOGIT = -6.0
"""Most places show no given class."""
FIRST_TRUST = 1.5
"""Before any fitting, the log of a token's weight gains this each time that its side is halved."""
MOST_TRUST = 16.0
WAVES = 8
"""Cosines along each axis of the scene, from which the head learns where each class tends to be."""
WAVE_HEIGHT = 3.0


@dataclass(frozen=True)
class MapperConfig:
    classes: tuple[str, ...]
    scene_size: int
    zooms: float
    """How many times a glimpse's side can be halved, from the whole scene."""
    map_size: int
    """M, the cells along a side of each class's map."""
    glimpse_grid: int = 4
    opening_grid: int | None = None
    """With an opening, later glimpses are encoded in its context. With None, each is a picture of its own."""
    resampling: str = "area"
    hidden: int = 256
    """The width of the head's hidden layer."""
    relief: int = 3
    """R. A token says where in its patch the object lies with R × R offsets to its logits."""
    background_logit: float = 0.0
    """A segmentation answers a class where its log-odds pass this. Its maps are shifted to put that line at 0."""

    @property
    def min_side(self) -> float:
        return 1 / round(self.glimpse_grid * 2**self.zooms)

    @property
    def native_grid(self) -> int:
        """The grid that costs the usual budget."""
        return FULL_VIEW if self.opening_grid else 2 * self.glimpse_grid


class Code(NamedTuple):
    """What one token says. A stored code is these end to end."""

    logits: Tensor  # (..., C)
    relief: Tensor  # (..., R * R), row by row over the patch, added to every class's logit
    trust: Tensor  # (..., 1), the log of its weight against other tokens

    @classmethod
    def unpack(cls, codes: Tensor, relief: int) -> "Code":
        return cls(*codes.split([codes.shape[-1] - relief**2 - 1, relief**2, 1], dim=-1))


class MapHead(nn.Module):
    """A linear classifier, and beside it one hidden layer that also knows the token's scale. Both know its place."""

    def __init__(self, config: MapperConfig, width: int) -> None:
        super().__init__()
        self.config = config
        self.width = width
        classes = len(config.classes)
        self.direct = nn.Linear(width + 2 * WAVES, classes)
        self.hidden = nn.Linear(width + 2 * WAVES, config.hidden)
        self.scale = nn.Linear(2, config.hidden, bias=False)
        self.out = nn.Linear(config.hidden, classes + config.relief**2 + 1, bias=False)
        self.zoom_trust = nn.Parameter(torch.tensor([FIRST_TRUST]))
        nn.init.zeros_(self.direct.weight)
        nn.init.constant_(self.direct.bias, FIRST_LOGIT)
        nn.init.zeros_(self.out.weight)

    @classmethod
    def around(cls, config: MapperConfig, width: int, weights: dict[str, Tensor]) -> "MapHead":
        """A frozen head with these weights, built without first drawing random ones."""
        with torch.device("meta"):
            head = cls(config, width)
        head.load_state_dict({name: tensor.float() for name, tensor in weights.items()}, assign=True)
        return head.requires_grad_(False)

    def forward(self, features: Tensor, boxes: Tensor) -> Code:
        """From features (..., D) and boxes (..., 3)."""
        waves = (centres(boxes)[..., None] * torch.arange(1, WAVES + 1, device=boxes.device) * torch.pi).cos()
        features = torch.cat([features, WAVE_HEIGHT * waves.flatten(-2)], dim=-1)
        zooms = -torch.log2(boxes[..., 2:].clamp(min=1e-9) * self.config.glimpse_grid)
        # The hidden layer has met only these scales, and would extrapolate wildly.
        fitted = zooms.clamp(0, self.config.zooms) * 2 / self.config.zooms - 1
        hidden = F.relu(self.hidden(features) + self.scale(torch.cat([fitted, fitted**2 - 0.5], dim=-1)))
        code = Code.unpack(self.out(hidden), self.config.relief)
        return Code(
            code.logits + self.direct(features),
            code.relief - code.relief.mean(-1, keepdim=True),
            (code.trust + self.zoom_trust * zooms).clamp(-MOST_TRUST, MOST_TRUST),
        )
