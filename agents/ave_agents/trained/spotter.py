"""An agent's network that looks for an object in what has been seen so far."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ave_env.sensor import paint
from ave_env.support import on_device

REACHES = (1, 2, 1)
"""The dilation of each convolution over the cells."""


class SpotterShape(NamedTuple):
    cells: int = 24
    width: int = 32
    stride: int = 4
    """The canvas has this many pixels across each cell: 2 or 4."""
    normalised: bool = False
    """Whether its layers have batch normalisation."""
    zoom: float = 0.0
    zoom_scale: float = 1.0
    """A proposal's zoom is `zoom`, plus the network's output times this."""


class Spotter(nn.Module):
    """Paints the patches on a canvas. Each cell of it gets a score, and proposes a glimpse of its own."""

    def __init__(self, shape: SpotterShape) -> None:
        super().__init__()
        self.shape = shape
        width = shape.width
        channels = [3, width // 2, width - 1] if shape.stride == 4 else [3, width - 1]
        self.stem = nn.Sequential()
        for inputs, outputs in pairwise(channels):
            norm = [nn.BatchNorm2d(outputs)] * shape.normalised
            self.stem.extend([nn.Conv2d(inputs, outputs, 4, 2, 1), *norm, nn.ReLU()])
        self.mixers = nn.ModuleList(nn.Conv2d(width, width, 3, padding=reach, dilation=reach) for reach in REACHES)
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) if shape.normalised else nn.Identity() for _ in REACHES)
        self.head = nn.Conv2d(width, 4, 1)

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        """The best cell's action (B, 3), as for a square scene."""
        scores, actions = self.proposals(observation)
        return actions[torch.arange(len(scores), device=scores.device), scores.argmax(1)].clamp(-1, 1)

    def proposals(self, observation: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Each cell's score (B, cells²) and action (B, cells², 3)."""
        return self.propose_from(self.features(observation))

    def features(self, observation: dict[str, Tensor]) -> Tensor:
        """Those (B, width, cells, cells) of each cell by itself, before any is mixed with its neighbours'."""
        boxes = observation["boxes"]
        device = str(boxes.device)
        painter = None if device == "cpu" else device
        sensed = on_device(observation["patches"], painter), on_device(boxes, painter)
        size = self.shape.stride * self.shape.cells
        canvas = on_device(paint(*sensed, on_device(observation["mask"], None), size), device)
        x = self.stem((canvas.permute(0, 3, 1, 2) - 128.0) / 64)
        x = torch.cat([x, self._sharpness(boxes, observation["mask"])], dim=1)
        return x.contiguous(memory_format=torch.channels_last)

    def propose_from(self, features: Tensor) -> tuple[Tensor, Tensor]:
        x = features
        for mixer, norm in zip(self.mixers, self.norms, strict=True):
            x = x + norm(mixer(x)).relu()
        scores, offsets, zooms = self.head(x).flatten(2).mT.split([1, 2, 1], dim=-1)
        aims = self.middles(features.device) * 2 - 1 + offsets * 2 / self.shape.cells
        return scores[..., 0], torch.cat([aims, self.shape.zoom + self.shape.zoom_scale * zooms], dim=-1)

    def middles(self, device: torch.device) -> Tensor:
        """The cells' (x, y), row by row: (cells², 2)."""
        along = (torch.arange(self.shape.cells, device=device) + 0.5) / self.shape.cells
        return torch.cartesian_prod(along, along).flip(1)

    def _sharpness(self, boxes: Tensor, mask: Tensor) -> Tensor:
        """How closely each cell has been seen (B, 1, cells, cells), so that a miss needn't be repeated."""
        along = self.middles(boxes.device)[: self.shape.cells, 0]
        within = (along >= boxes[..., :2, None]) & (along < (boxes[..., :2] + boxes[..., 2:])[..., None])
        zoom = torch.where(mask, -boxes[..., 2].clamp(min=1e-6).log2() / 4, 0)
        return (zoom[..., None, None] * (within[:, :, 1, :, None] & within[:, :, 0, None, :])).amax(1, keepdim=True)

    def gflops(self, tokens: int) -> float:
        first, *rest = (layer.weight.numel() for layer in self.modules() if isinstance(layer, nn.Conv2d))
        return 2 * self.shape.cells**2 * ((self.shape.stride // 2) ** 2 * first + sum(rest)) / 1e9
