"""An ElasticViT as a frozen observer, and the `split:` and `apart:` ways of feeding it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ave_env.geometry import unit_grid
from ave_env.observers import Belief, ObserverSpec
from ave_env.support import Array, digest, like, on_device, zeros
from elastic_model.framing import framed
from elastic_model.networks import Frozen, FrozenViT
from elastic_model.storage import NamedModel

ACROSS = 2
PARTS = ACROSS**2
State = dict[str, Array]
"""`sums` (B, C + D) of logits and summaries, and their `weight` (B, 1)."""


def spec_of(named: NamedModel) -> ObserverSpec:
    shared = ("classes", "patch_size", "scene_size", "native_grid", "resampling", "multi_label")
    copied = {name: getattr(named.model.config, name) for name in shared}
    return ObserverSpec(
        named.name, width=named.model.config.feature_width, fingerprint=named.fingerprint, seen=named.seen, **copied
    )


class ViTObserver(FrozenViT):
    def __init__(self, named: NamedModel, device: str = "cpu", precision: str = "float32") -> None:
        super().__init__(named.model, device, precision)
        self.spec = spec_of(named)

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        return self.config.gflops(counts)


class SplitObserver(Frozen):
    """Enlarges each sensed patch and cuts it into 2×2 tokens. It sees no new pixel, and computes four times as much."""

    def __init__(self, inner: "ViTObserver | SplitObserver") -> None:
        self.inner = inner
        self.device: str = inner.device
        self.precision: str = inner.precision
        spec = inner.spec
        named = replace(spec, name=f"split:{spec.name}", fingerprint=digest("split", spec.fingerprint))
        self.spec: ObserverSpec = replace(named, native_grid=-(-spec.native_grid // ACROSS))

    @torch.no_grad()
    def observe(self, patches: Array, boxes: Array, mask: Array, *, tokens: bool = False) -> Belief:
        sensed = on_device(patches, self.device), on_device(boxes, self.device), on_device(mask, "cpu")
        belief = self.inner.observe(*quartered(*sensed), tokens=tokens)
        if belief.tokens is not None:
            belief = belief._replace(tokens=belief.tokens.unflatten(1, (-1, PARTS)).mean(2))
        if belief.attention is not None:
            belief = belief._replace(attention=belief.attention.unflatten(1, (-1, PARTS)).sum(2))
        return belief

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        return self.inner.gflops(PARTS * np.asarray(counts))


def quartered(patches: Tensor, boxes: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Four tokens for each patch, side by side along T."""
    return _cut_patches(patches), _cut_boxes(boxes), mask.repeat_interleave(PARTS, 1)


def _cut_patches(patches: Tensor) -> Tensor:
    count, tokens, side = patches.shape[:3]
    pictures = patches.flatten(0, 1).permute(0, 3, 1, 2).float()
    enlarged = interpolate(pictures, scale_factor=ACROSS, mode="bicubic").round().clamp(0, 255).to(torch.uint8)
    parts = enlarged.reshape(count, tokens, 3, ACROSS, side, ACROSS, side).permute(0, 1, 3, 5, 4, 6, 2)
    return parts.reshape(count, tokens * PARTS, side, side, 3)


def _cut_boxes(boxes: Tensor) -> Tensor:
    corners = boxes * like(np.array([1, 1, 0], np.float32), boxes)
    return (corners[:, :, None] + boxes[:, :, None, 2:] * like(unit_grid(ACROSS), boxes)).flatten(1, 2)


class ApartObserver(Frozen):
    """Encodes each step's patches once, as if they filled the scene, and averages the logits.

    A step weighs the sum of its patches' 1 / side: more for more patches, and for sharper ones.
    """

    def __init__(self, inner: ViTObserver | SplitObserver) -> None:
        self.inner = inner
        self.device = inner.device
        self.precision = inner.precision
        spec = inner.spec
        self.spec = replace(spec, name=f"apart:{spec.name}", fingerprint=digest("apart", spec.fingerprint))
        self._answer_sizes = [len(spec.classes), spec.width]

    @torch.no_grad()
    def encode(self, patches: Array, boxes: Array, mask: Array) -> Tensor:
        """The fields of the inner belief, end to end."""
        filling = framed(on_device(boxes, self.device), on_device(mask, self.device))
        belief = self.inner.observe(patches, filling, mask, tokens=True)
        return torch.cat([part.flatten(1) for part in belief if part is not None], dim=1)

    def initial_state(self, count: int) -> State:
        sums = zeros((count, sum(self._answer_sizes)), "float32", self.device)
        return {"sums": sums, "weight": zeros((count, 1), "float32", self.device)}

    def update(self, state: State, codes: Array, boxes: Array, mask: Array) -> tuple[Belief, State]:
        codes, boxes, mask = (on_device(part, self.device) for part in (codes, boxes, mask))
        count = mask.shape[1]
        answer, tokens, attention = codes.split([sum(self._answer_sizes), count * self.spec.width, count], dim=1)
        weight = torch.where(mask, 1 / boxes[..., 2], 0).sum(1, keepdim=True)
        state = {"sums": state["sums"] + weight * answer, "weight": state["weight"] + weight}
        logits, summary = (state["sums"] / state["weight"]).split(self._answer_sizes, dim=1)
        return Belief(logits, summary, tokens.unflatten(1, (count, -1)), attention), state

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        return self.inner.gflops(counts)
