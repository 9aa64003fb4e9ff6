"""A map observer for goals in words. Every token proposes a box, and the map holds the likeliest at each place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ave_env.observers import Belief, ObserverSpec
from ave_env.support import Array, digest, on_device, zeros
from elastic_model.networks import Frozen, autocast
from elastic_model.storage import REVISIONS
from elastic_model.words.network import REPOSITORY, OwlViT, load_pretrained

NAME = "owl-vit"
MAP_SIZE = 128
UNSEEN = -20.0
FALL = 1.5
"""What a proposal's logit has lost, in the map, one cell from its box's middle."""
REACH = 2
"""In cells."""

State = dict[str, Tensor]
"""The goal's `map` (B, M, M)."""


class OwlObserver(Frozen):
    """Each step's patches are encoded as a picture of their own."""

    def __init__(self, device: str = "cpu", precision: str = "float32", pretrained: Any = None) -> None:
        """`pretrained` is Transformers' model and tokeniser, by default the published ones."""
        model, tokeniser = pretrained or load_pretrained()
        self.network = OwlViT(model, tokeniser, device, precision)
        self.device = self.network.backbone.device
        self.precision = self.network.backbone.precision
        cells = self.network.table_cells
        patch_size = self.network.backbone.config.patch_size
        self.spec = ObserverSpec(
            NAME,
            classes=(),
            patch_size=patch_size,
            scene_size=2 * cells * patch_size,
            native_grid=cells,
            multi_label=True,
            fingerprint=None if pretrained else digest(NAME, REVISIONS[REPOSITORY]),
            min_side=1 / (2 * cells),
            glimpse_grid=cells // 2,
            belief_shape=(MAP_SIZE, MAP_SIZE),
            opening_grid=2 * cells // 3,
        )

    def check_goal(self, words: str) -> None:
        self.network.token_ids(words)

    def encode(self, patches: Array, boxes: Array, mask: Array) -> Tensor:
        """`OwlViT.describe` of each token, with its box as fractions of the scene. No goal comes into it."""
        boxes = on_device(boxes, self.device)
        origin, span = _table_in_scene(boxes, on_device(mask, self.device), self.network.table_cells)
        places = torch.cat([boxes[..., :2] - origin, boxes[..., 2:]], dim=-1) / span
        belief: Any = self.network.backbone.observe(patches, places, mask, tokens=True)
        with autocast("float32", self.device):
            codes = self.network.describe(belief.tokens, belief.summary, places)
        codes[..., -4:] *= span
        codes[..., -4:-2] += origin
        return codes

    def initial_state(self, count: int) -> State:
        return {"map": zeros((count, MAP_SIZE, MAP_SIZE), "float32", self.device) + UNSEEN}

    def update(
        self, state: State, codes: Array, boxes: Array, mask: Array, goals: Sequence[str]
    ) -> tuple[Belief, State]:
        """Writes to the state's map."""
        codes = on_device(codes, self.device)
        with autocast("float32", self.device):
            embeddings = torch.stack([self.network.embedding(goal) for goal in goals])
            logits = (codes[..., :-5] @ embeddings[..., None])[..., 0] + codes[..., -5]
        logits = logits.where(on_device(mask, self.device), -torch.inf)
        _mark(state["map"], logits, codes[..., -4:-2])
        return Belief(state["map"]), state

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        return self.network.gflops(counts)


def _table_in_scene(boxes: Tensor, mask: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """Where the position table lies over each scene: its corner (B, 1, 2) and its side (B, 1, 1).

    A patch gets one cell, in a block at the table's middle. With the table stretched over a small glimpse instead,
    neighbours would be far apart in it, and the model would find half as much.
    """
    real = mask[..., None]
    low = boxes[..., :2].where(real, 1).amin(1, keepdim=True)
    lengths = (boxes[..., :2] + boxes[..., 2:]).where(real, 0).amax(1, keepdim=True) - low
    usual_side = (boxes[..., 2:].where(real, 1).log().sum(1, keepdim=True) / real.sum(1, keepdim=True)).exp()
    span = torch.maximum(cells * usual_side, lengths.amax(2, keepdim=True))
    margin = ((cells - cells * lengths / span) / 2 + 0.01).floor()
    return low - margin * span / cells, span


def _mark(maps: Tensor, logits: Tensor, middles: Tensor) -> None:
    """Raise the maps (B, M, M) to a small peak for each proposal (B, T), at the middle of its box."""
    around = torch.arange(-REACH, REACH + 1, device=maps.device)
    cells = ((middles * MAP_SIZE).long()[..., None] + around).clamp(0, MAP_SIZE - 1)  # (B, T, 2, 2 REACH + 1)
    places = cells[:, :, 1, :, None] * MAP_SIZE + cells[:, :, 0, None, :]
    peaks = logits[..., None, None] - FALL * (around[:, None] ** 2 + around**2).sqrt()
    maps.view(len(maps), -1).scatter_reduce_(1, places.flatten(1), peaks.flatten(1), "amax")
