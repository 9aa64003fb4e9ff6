"""T2T-ViT and Swin, which take whole images, behind ElasticViT's call so that one loop trains all three.

They must be given the plain grid, row by row.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Mlp
from timm.models.swin_transformer import SwinTransformer
from torch import Tensor, nn

from ave_env.geometry import unit_grid
from ave_env.observers import Belief
from elastic_model.networks.config import ModelConfig
from elastic_model.networks.positions import position_code
from elastic_model.networks.vit import ElasticViT


def as_images(patches: Tensor, config: ModelConfig) -> Tensor:
    """The plain grid's patches (B, T, P, P, 3), as normalised images (B, 3, S, S)."""
    grid = config.native_grid
    size = config.native_grid * config.patch_size
    images = patches.unflatten(1, (grid, grid)).permute(0, 5, 1, 3, 2, 4).reshape(-1, 3, size, size)
    mean, std = (torch.tensor(values, device=patches.device)[:, None, None] for values in (config.mean, config.std))
    return (images / 255 - mean) / std


class _TokenTransformer(nn.Module):
    """One head that also narrows its tokens, so its skip connection is the values rather than the input."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(inputs)
        self.qkv = nn.Linear(inputs, 3 * width, bias=False)
        self.proj = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = Mlp(width, width)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.qkv(self.norm1(x))[:, None].chunk(3, dim=-1)
        x = (values + self.proj(F.scaled_dot_product_attention(queries, keys, values)))[:, 0]
        return x + self.mlp(self.norm2(x))


class TokensToToken(nn.Module):
    """T2T-ViT's tokeniser: three overlapping splits, with attention between them."""

    def __init__(self, patch_size: int, width: int) -> None:
        super().__init__()
        self.strides = (patch_size // 4, 2, 2) if patch_size >= 8 else (patch_size // 2, 2, 1)
        self.kernels = (max(3, 2 * self.strides[0] - 1), 3, 3)
        inner = min(64, width // 2)
        first = _TokenTransformer(3 * self.kernels[0] ** 2, inner)
        self.stages = nn.ModuleList([first, _TokenTransformer(9 * inner, inner), nn.Linear(9 * inner, width)])

    def forward(self, x: Tensor) -> Tensor:
        for stage, kernel, stride in zip(self.stages, self.kernels, self.strides, strict=True):
            tokens = stage(F.unfold(x, kernel, padding=kernel // 2, stride=stride).mT)
            x = tokens.mT.unflatten(2, (math.isqrt(tokens.shape[1]), -1))
        return tokens


class T2TViT(ElasticViT):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.embed = TokensToToken(config.patch_size, config.width)

    def embed_pixels(self, patches: Tensor) -> Tensor:
        return self.embed(as_images(patches.unflatten(0, (-1, self.config.native_grid**2)), self.config)).flatten(0, 1)


class Swin(nn.Module):
    """timm's Swin, with position codes added to its first tokens."""

    def __init__(self, config: ModelConfig, **architecture: Any) -> None:
        super().__init__()
        self.config = config
        size = config.native_grid * config.patch_size
        swin: Any = SwinTransformer(size, num_classes=len(config.classes), **architecture)
        self.swin = swin
        grid = swin.patch_embed.grid_size[0]
        self.positions = nn.ModuleDict({name: position_code(name, swin.embed_dim, grid) for name in config.positions})
        self.cells: Tensor
        self.register_buffer("cells", torch.from_numpy(unit_grid(grid)), persistent=False)

    def forward(self, patches: Tensor, *_: Any, **__: Any) -> Belief:
        x = self.swin.patch_embed(as_images(patches, self.config))  # (B, grid, grid, D)
        x = sum((code(self.cells).reshape(x.shape[1:]) for code in self.positions.values()), x)
        return Belief(self.swin.forward_head(self.swin.norm(self.swin.layers(x))))
