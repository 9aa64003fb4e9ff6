"""ElasticViT: a vision transformer over any set of patches."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from ave_env.observers import Belief
from ave_env.support import Array, like, on_device
from elastic_model.networks.config import ModelConfig
from elastic_model.networks.conv_stem import ConvStem
from elastic_model.networks.packing import Packing
from elastic_model.networks.positions import contracted, position_code


class ElasticViT(nn.Module):
    """Takes patches, their boxes and a mask: any count, ragged within a batch, in any order."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        norm: Any = partial(nn.LayerNorm, eps=config.norm_eps)
        self.embed: Any
        if config.stem:
            self.embed = ConvStem(config.patch_size, config.stem, width)
        else:
            self.embed = nn.Linear(3 * config.patch_size**2, width)  # over (row, column, channel)
        self.positions = nn.ModuleDict(
            {name: position_code(name, width, config.native_grid) for name in config.positions}
        )
        self.prefix = nn.Parameter(torch.empty(1 + config.registers, width))  # the class token comes first
        self.norm_pre = norm(width) if config.pre_norm else nn.Identity()
        self.blocks = nn.ModuleList(
            Block(width, config.heads, config.mlp_ratio, True, init_values=config.layer_scale, norm_layer=norm)
            for _ in range(config.depth)
        )
        self.norm = norm(width)
        self.head = nn.Linear(config.feature_width, len(config.classes)) if config.classes else nn.Identity()
        nn.init.trunc_normal_(self.prefix, std=0.02)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02 * (768 / width) ** 0.5)
                nn.init.zeros_(layer.bias)

    def forward(
        self,
        patches: Tensor,
        boxes: Tensor,
        mask: Array | None = None,
        tokens: bool = False,
        gates: Tensor | None = None,
    ) -> Belief:
        """Patches (B, T, P, P, 3) run from 0 to 255. With `tokens`, each token's features come back too.

        `gates` (B, depth, 2) scale each scene's residual branches: stochastic depth, drawn by the caller.
        """
        device = patches.device
        prefixes = len(self.prefix)
        mask = torch.ones(boxes.shape[:2], dtype=torch.bool) if mask is None else on_device(mask, "cpu")
        packing = Packing(mask.sum(1) + prefixes, device)
        scene, slot = mask.nonzero().unbind(1)
        places = torch.arange(len(scene)) + (scene + 1) * prefixes
        scene, slot, places = (like(index, patches) for index in (scene, slot, places))

        in_table = boxes
        if self.config.contracted_table:
            in_table = contracted(boxes, like(mask, patches), self.config.native_grid)
        embedded = self.embed_tokens(patches[scene, slot], boxes[scene, slot], in_table[scene, slot])
        x = embedded.new_empty((len(places) + len(mask) * prefixes, self.config.width), dtype=self.prefix.dtype)
        x[places] = embedded.to(x.dtype)
        x[packing.starts[:, None] + torch.arange(prefixes, device=device)] = self.prefix
        x = self.norm_pre(x)

        by_row = None if gates is None else packing.pack(gates[:, None].expand(-1, packing.shape[1], -1, -1))
        *row_gates, last_gates = [None] * len(self.blocks) if by_row is None else by_row.unbind(1)
        for block, gate in zip(self.blocks, row_gates, strict=False):
            x = self._block(block, x, packing, gate)[0]
        if not tokens and self.config.pool == "token":
            summary = self.norm(self._class_token_block(self.blocks[-1], x, packing, last_gates))
            return Belief(self.head(summary), summary)

        x, queries, keys = self._block(self.blocks[-1], x, packing, last_gates)
        normed = self.norm(x)
        if self.config.pool == "token+mean":
            class_tokens = normed[packing.starts, None].expand(-1, packing.shape[1], -1)
            normed = torch.cat([packing.pack(class_tokens), normed], dim=1)
        is_patch = packing.real & (torch.arange(packing.shape[1], device=device) >= prefixes)
        summary = self._pool(x, normed, packing, is_patch)
        if not tokens:
            return Belief(self.head(summary), summary)
        features = normed.new_zeros((*mask.shape, normed.shape[1]))
        attention = x.new_zeros(mask.shape)
        features[scene, slot] = normed[places]
        attention[scene, slot] = packing.pack(_class_attention(queries, keys, is_patch))[places]
        return Belief(self.head(summary), summary, features, attention)

    def embed_pixels(self, patches: Tensor) -> Tensor:
        """From patches (N, P, P, 3) to tokens (N, D) that don't yet know where they are."""
        mean, std = (
            like(torch.tensor(values).repeat(self.config.patch_size**2), patches) * 255
            for values in (self.config.mean, self.config.std)
        )
        return self.embed(patches.flatten(1).to(torch.float32, copy=True).sub_(mean).div_(std))

    def embed_tokens(self, patches: Tensor, boxes: Tensor, in_table: Tensor) -> Tensor:
        x = self.embed_pixels(patches)
        with torch.autocast(boxes.device.type, enabled=False):
            for name, code in self.positions.items():
                x = x + code(in_table if name in ("bilinear", "bicubic", "nearest") else boxes)
        return x

    def _block(self, block: Any, x: Tensor, packing: Packing, gates: Tensor | None) -> tuple[Tensor, ...]:
        queries, keys, values = self._heads(block, x, packing)
        mixed = F.scaled_dot_product_attention(queries, keys, values, packing.key_mask)
        mixed = packing.pack(mixed.transpose(1, 2).flatten(2))
        return self.finish_block(block, x, mixed, gates), queries, keys

    def _class_token_block(self, block: Any, x: Tensor, packing: Packing, gates: Tensor | None) -> Tensor:
        """The last block for the class token alone, as no other output is read."""
        queries, keys, values = self._heads(block, x, packing)
        mixed = F.scaled_dot_product_attention(queries[:, :, :1], keys, values, packing.key_mask)
        return self.finish_block(
            block, x[packing.starts], mixed.flatten(1), None if gates is None else gates[packing.starts]
        )

    def _heads(self, block: Any, x: Tensor, packing: Packing) -> tuple[Tensor, ...]:
        padded = packing.pad(block.attn.qkv(block.norm1(x)))
        return padded.unflatten(-1, (3, self.config.heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)  # (B, heads, L, d)

    def finish_block(self, block: Any, x: Tensor, mixed: Tensor, gates: Tensor | None) -> Tensor:
        attended = block.ls1(block.attn.proj(mixed))
        x = x + (attended if gates is None else attended * gates[:, :1])
        computed = block.ls2(block.mlp(block.norm2(x)))
        return x + (computed if gates is None else computed * gates[:, 1:])

    def _pool(self, x: Tensor, normed: Tensor, packing: Packing, is_patch: Tensor) -> Tensor:
        if self.config.pool == "token":
            return normed[packing.starts]
        weights = (is_patch / is_patch.sum(1, keepdim=True))[..., None]
        if self.config.pool == "mean":
            return self.norm((packing.pad(x) * weights).sum(1))
        return (packing.pad(normed) * weights).sum(1)


def _class_attention(queries: Tensor, keys: Tensor, is_patch: Tensor) -> Tensor:
    """The class token's attention over patches alone, averaged over heads: (B, L)."""
    scores = (queries[:, :, :1] * keys).sum(-1).float() * keys.shape[-1] ** -0.5
    return scores.masked_fill(~is_patch[:, None], -torch.inf).softmax(-1).mean(1)


def with_weights(config: ModelConfig, weights: dict[str, Tensor]) -> ElasticViT:
    """A model around these tensors, built without first drawing random ones."""
    with torch.device("meta"):
        model = ElasticViT(config)
    # Batch normalisation counts its batches in whole numbers.
    floats = {name: each.float() if each.is_floating_point() else each for name, each in weights.items()}
    model.load_state_dict({name: each.contiguous() for name, each in floats.items()}, assign=True)
    return model.eval()
