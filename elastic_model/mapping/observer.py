"""The map observer: it encodes each glimpse once, and keeps a map for each class, or in a search for the goal."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ave_env.observers import Belief, ObserverSpec
from ave_env.support import Array, like, on_device, zeros
from elastic_model.framing import framed
from elastic_model.mapping import fusion
from elastic_model.mapping.head import Code, MapHead
from elastic_model.mapping.stored import Mapper
from elastic_model.networks import Context, Frozen, FrozenViT, autocast

State = dict[str, Array]
"""`maps` (B, M, M, C), and `totals` (B, M, M): the weight of all the tokens behind each cell."""


def map_observer(mapper: Mapper, device: str = "cpu", precision: str = "float32") -> "MapObserver":
    kind = ContextMapObserver if mapper.head.config.opening_grid else MapObserver
    return kind(mapper, device, precision)


class MapObserver(Frozen):
    """Takes each step's patches for a picture of their own."""

    def __init__(self, mapper: Mapper, device: str = "cpu", precision: str = "float32") -> None:
        self.backbone = FrozenViT(mapper.backbone.model, device, precision)
        self.device = self.backbone.device
        self.precision = self.backbone.precision
        self.config = config = mapper.head.config
        self.head = MapHead.around(config, self.backbone.config.width, mapper.head.state_dict()).to(self.device)
        self.spec = ObserverSpec(
            mapper.name,
            config.classes,
            patch_size=self.backbone.config.patch_size,
            scene_size=config.scene_size,
            native_grid=config.native_grid,
            resampling=config.resampling,
            multi_label=True,
            fingerprint=mapper.fingerprint,
            min_side=config.min_side,
            glimpse_grid=config.glimpse_grid,
            belief_shape=(len(config.classes), config.map_size, config.map_size),
            opening_grid=config.opening_grid,
            seen=mapper.seen,
        )
        self._state_device = None if self.device == "cpu" else self.device
        self._goal_columns: dict[str, int] | None = None

    def for_search(self) -> Self:
        """The same observer, keeping only the goal's map (M, M), so that a step costs no more for more classes."""
        searching = copy.copy(self)
        searching.spec = replace(self.spec, belief_shape=self.spec.logits_shape[1:])
        searching._goal_columns = {name: column for column, name in enumerate(self.config.classes)}
        return searching

    def encode(self, patches: Array, boxes: Array, mask: Array) -> Array:
        """float16 codes (B, T, C + R² + 1), zero where masked, from one pass over each scene's patches."""
        return self._codes(features_alone(self.backbone, patches, boxes, mask), boxes, mask)

    @torch.no_grad()
    def _codes(self, features: Tensor, boxes: Array, mask: Array) -> Array:
        with autocast("float32", self.device):
            codes = torch.cat(self.head(features, on_device(boxes, self.device)), dim=-1)
        return on_device(codes.where(on_device(mask, self.device)[..., None], 0).half(), self._state_device)

    def initial_state(self, count: int) -> State:
        cells = (count, self.config.map_size, self.config.map_size)
        classes = 1 if self._goal_columns else len(self.config.classes)
        maps = zeros((*cells, classes), "float32", self._state_device)
        return {"maps": maps + fusion.UNSEEN, "totals": zeros(cells, "float32", self._state_device)}

    def update(
        self, state: State, codes: Array, boxes: Array, mask: Array, goals: Sequence[str] | None = None
    ) -> tuple[Belief, State]:
        """Writes to `state`. The belief's logits are a view of it."""
        maps = state["maps"]
        codes = on_device(codes, self.device)
        if self._goal_columns and goals is not None:
            columns = like(np.array([self._goal_columns[goal] for goal in goals]), codes)
            own = codes.take_along_dim(columns[:, None, None], dim=2)
            codes = torch.cat([own, codes[..., len(self.config.classes) :]], dim=2)
        codes = codes.to(torch.float32, copy=True)  # NumPy widens float16 ten times slower.
        if not self._goal_columns:
            codes[..., : len(self.config.classes)] -= self.config.background_logit
        boxes = like(boxes, maps)
        mask = like(mask, maps)
        if isinstance(maps, np.ndarray):
            from elastic_model.mapping import kernel

            kernel.fuse(maps, state["totals"], codes.numpy(), boxes, mask)
            by_class = maps.transpose(0, 3, 1, 2)
        else:
            with autocast("float32", self.device):
                fusion.fuse(maps, state["totals"], Code.unpack(codes, self.config.relief), boxes, mask)
            by_class = maps.permute(0, 3, 1, 2)
        return Belief(by_class[:, 0] if self._goal_columns else by_class), state

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        """Fusion is charged at its dearest: a pass over the whole scene, which reaches each cell with four tokens."""
        counts = np.asarray(counts)
        head = sum(weights.numel() for weights in self.head.parameters() if weights.ndim == 2)
        fusing = 4 * self.config.map_size**2 * len(self.config.classes)
        return self.backbone.config.gflops(counts) + 2 * (counts * head + fusing) / 1e9


class ContextMapObserver(MapObserver):
    """An episode's first step is its opening. In every block, a later glimpse attends to itself and to that."""

    def encode_opening(self, patches: Array, boxes: Array, mask: Array) -> tuple[Array, list[Context]]:
        features, contexts = opening_features(self.backbone, patches, boxes, mask)
        return self._codes(features, boxes, mask), contexts

    def encode(self, patches: Array, boxes: Array, mask: Array, contexts: Sequence[Context] | None = None) -> Array:
        if contexts is None:
            return self.encode_opening(patches, boxes, mask)[0]
        return self._codes(features_in_context(self.backbone, patches, boxes, mask, contexts), boxes, mask)

    def gflops(self, counts: np.ndarray, opening: int = 0) -> np.ndarray:
        """After an `opening` of so many tokens, each query meets those too. A class token is still charged."""
        config = self.backbone.config
        return super().gflops(counts) + 4 * config.depth * config.width * np.asarray(counts) * opening / 1e9


def features_alone(backbone: FrozenViT, patches: Array, boxes: Array, mask: Array) -> Tensor:
    """The patches are a picture of their own, wherever in the scene they lie."""
    filling = framed(on_device(boxes, backbone.device), on_device(mask, backbone.device))
    tokens: Any = backbone.observe(patches, filling, mask, tokens=True).tokens
    return _normalised(tokens)


def opening_features(backbone: FrozenViT, patches: Array, boxes: Array, mask: Array) -> tuple[Tensor, list[Context]]:
    tokens, contexts = backbone.observe_opening(patches, boxes, mask)
    return _normalised(tokens), contexts


def features_in_context(
    backbone: FrozenViT, patches: Array, boxes: Array, mask: Array, contexts: Sequence[Context]
) -> Tensor:
    return _normalised(backbone.observe_in_context(patches, boxes, mask, contexts))


def _normalised(tokens: Tensor) -> Tensor:
    """So that one learning rate suits any backbone."""
    return F.rms_norm(tokens.float(), tokens.shape[-1:])
