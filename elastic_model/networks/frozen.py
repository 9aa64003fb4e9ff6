"""An ElasticViT that only runs forward, on a device and in a precision, alone or in the context of an earlier pass."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ave_env.observers import Belief
from ave_env.support import Array, like, on_device, resolve_device
from elastic_model.networks.precision import autocast, freeze_linears, resolve_precision
from elastic_model.networks.vit import ElasticViT, with_weights

CPU_PASS_ELEMENTS = 1024 * 768
"""Tokens × width in one pass. On a CPU, activations larger than this fall out of the cache."""
GPU_PASS_ELEMENTS = 2**17 * 768
Context = Tensor
"""One scene's keys and values (L, depth, 2 D) in float16: those of the class token, any registers, and the patches."""


class Frozen:
    """Shared rather than copied, although Gymnasium deep-copies an environment's keywords."""

    takes_layouts_on_cpu = True

    def __deepcopy__(self, memo: object) -> "Frozen":
        return self


def joined(parts: list[Belief]) -> Belief:
    fields = ([field for field in column if field is not None] for column in zip(*parts, strict=True))
    return Belief(*((torch.cat(field) if len(field) > 1 else field[0]).float() if field else None for field in fields))


class FrozenViT(Frozen):
    def __init__(self, model: ElasticViT, device: str = "cpu", precision: str = "float32") -> None:
        self.device = resolve_device(device)
        self.precision = resolve_precision(precision, self.device)
        self.config = model.config
        self.model = with_weights(model.config, model.state_dict()).requires_grad_(False).to(self.device)
        freeze_linears(self.model.blocks, self.precision)

    @torch.no_grad()
    def observe(self, patches: Array, boxes: Array, mask: Array, *, tokens: bool = False) -> Belief:
        with autocast(self.precision, self.device):
            return joined([self.model(*chunk, tokens=tokens) for chunk in self._passes(patches, boxes, mask)])

    @torch.no_grad()
    def observe_opening(self, patches: Array, boxes: Array, mask: Array) -> tuple[Tensor, list[Context]]:
        """The tokens' features (B, T, D), and each scene's keys and values."""
        with autocast(self.precision, self.device):
            parts = [opening_pass(self.model, *chunk) for chunk in self._passes(patches, boxes, mask)]
        return torch.cat([tokens for tokens, _ in parts]), [context for _, contexts in parts for context in contexts]

    @torch.no_grad()
    def observe_in_context(self, patches: Array, boxes: Array, mask: Array, contexts: Sequence[Context]) -> Tensor:
        """The features (B, T, D) of tokens that also attend to what `observe_opening` kept."""
        waiting = iter(contexts)
        with autocast(self.precision, self.device):
            parts = [
                pass_in_context(self.model, *chunk, list(islice(waiting, len(chunk[0]))))
                for chunk in self._passes(patches, boxes, mask)
            ]
        return torch.cat(parts)

    def _passes(self, patches: Array, boxes: Array, mask: Array) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The batch in parts of a size that suits the device. The mask stays on the CPU."""
        mask = on_device(mask, "cpu")
        elements = (int(mask.sum()) + len(mask)) * self.config.width
        passes = min(len(mask), -(-elements // (CPU_PASS_ELEMENTS if self.device == "cpu" else GPU_PASS_ELEMENTS)))
        all_patches = on_device(patches, self.device).tensor_split(passes)
        all_boxes = on_device(boxes, self.device).tensor_split(passes)
        return zip(all_patches, all_boxes, mask.tensor_split(passes), strict=True)


def opening_pass(model: ElasticViT, patches: Tensor, boxes: Tensor, mask: Tensor) -> tuple[Tensor, list[Context]]:
    """The patches' features (B, T, D), as the model's own pass gives them, and each scene's context.

    `mask` is on the CPU, so that nothing here waits for the device.
    """
    prefixes = len(model.prefix)
    x = torch.cat([model.prefix.expand(len(mask), -1, -1), _embedded(model, patches, boxes, mask)], dim=1)
    real = F.pad(mask, (prefixes, 0), value=True)
    x, layers = _blocks(model, x, real, None)
    contexts = [torch.stack([layer[row] for layer in layers], dim=1) for row in range(len(mask))]
    if not real.all():
        contexts = [context[like(own.nonzero()[:, 0], context)] for context, own in zip(contexts, real, strict=True)]
    return x[:, prefixes:], contexts


def pass_in_context(
    model: ElasticViT, patches: Tensor, boxes: Tensor, mask: Tensor, contexts: Sequence[Context]
) -> Tensor:
    """The patches' features (B, T, D). They need no class token of their own, as the context has one."""
    earlier = pad_sequence(list(contexts), batch_first=True)
    lengths = torch.tensor([len(context) for context in contexts])
    real = torch.cat([torch.arange(earlier.shape[1]) < lengths[:, None], mask], dim=1)
    return _blocks(model, _embedded(model, patches, boxes, mask), real, earlier)[0]


def _embedded(model: ElasticViT, patches: Tensor, boxes: Tensor, mask: Tensor) -> Tensor:
    """Each position is read at its place in the scene."""
    boxes = boxes.where(like(mask, boxes)[..., None], 0.5).flatten(0, 1)  # Padding has no side to take the log of.
    tokens = model.embed_tokens(patches.flatten(0, 1), boxes, boxes)
    return tokens.unflatten(0, mask.shape).to(model.prefix.dtype)


def _blocks(model: ElasticViT, x: Tensor, real: Tensor, earlier: Tensor | None) -> tuple[Tensor, list[Tensor]]:
    """The last features and, unless there are `earlier` ones, each block's keys and values (B, L, 2 D)."""
    width = model.config.width
    attended = None if real.all() else like(real, x)[:, None, None]
    kept = []
    x = model.norm_pre(x)
    block: Any
    for depth, block in enumerate(model.blocks):
        queries, pairs = block.attn.qkv(block.norm1(x)).split([width, 2 * width], dim=-1)
        if earlier is None:
            kept.append(pairs.half())
        else:
            pairs = torch.cat([earlier[:, :, depth].to(pairs.dtype), pairs], dim=1)
        query, key, value = (
            part.unflatten(-1, (model.config.heads, -1)).transpose(1, 2) for part in (queries, *pairs.chunk(2, -1))
        )
        mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=attended)
        x = model.finish_block(block, x, mixed.transpose(1, 2).flatten(2), None)
    return model.norm(x), kept
