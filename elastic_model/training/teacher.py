"""A pretrained ViT's full view of a scene, token by token."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ave_env.geometry import Layout, unit_grid
from ave_env.scenes import Crop, SceneBatch
from ave_env.sensor import sense_layout
from ave_env.support import on_device, progress
from elastic_model.networks import ElasticViT, autocast
from elastic_model.observers import ViTObserver

CPU_BATCH = 5
GPU_BATCH = 128
CROP_SIDES = (0.65, 1.15)
MOST_TILT_DEGREES = 15
TILTED_SHARE = 0.4


class View(NamedTuple):
    pixels: np.ndarray
    summary: Tensor  # (D,)
    tokens: Tensor  # (layers, grid², D) in half precision: at each tapped block, then at the end


def tapped_blocks(depth: int) -> range:
    """The blocks whose inputs the student must match: every second one."""
    return range(2, depth, 2)


@contextmanager
def inner_states(model: ElasticViT, mask: np.ndarray) -> Iterator[list[Tensor]]:
    """Collects the normalised patch tokens (N, D) that enter each tapped block, in the order of `mask`."""
    rows = np.hstack([np.zeros((len(mask), len(model.prefix)), bool), mask])
    is_patch = rows[np.hstack([np.ones((len(mask), len(model.prefix)), bool), mask])]
    patches = on_device(np.flatnonzero(is_patch), str(model.prefix.device))
    states = []

    def keep(_: object, inputs: tuple[Tensor]) -> None:
        states.append(F.layer_norm(inputs[0][patches].float(), inputs[0].shape[1:]))

    norms = (model.get_submodule(f"blocks.{block}.norm1") for block in tapped_blocks(len(model.blocks)))
    hooks = [norm.register_forward_pre_hook(keep) for norm in norms]
    try:
        yield states
    finally:
        for hook in hooks:
            hook.remove()


@torch.no_grad()
def full_views(teacher: ViTObserver, images: Sequence[np.ndarray]) -> list[View]:
    spec = teacher.spec
    device = teacher.device
    views: list[View] = []
    size = CPU_BATCH if device == "cpu" else GPU_BATCH
    starts = progress(range(0, len(images), size), "The teacher's views", unit=" batches", leave=False)
    for batch in (images[start : start + size] for start in starts):
        layout = Layout.repeat(unit_grid(spec.native_grid), len(batch))
        patches = sense_layout(SceneBatch.stack(batch), layout, spec.patch_size, "area")
        with inner_states(teacher.model, layout.mask) as states, autocast(teacher.precision, device):
            belief = teacher.model(on_device(patches, device), on_device(layout.boxes, device), tokens=True)
        layers = [*(state.unflatten(0, layout.mask.shape) for state in states), belief.tokens]
        views += map(View, batch, belief.summary.float(), torch.stack([layer.half() for layer in layers], dim=1))
    return views


def channel_spread(views: Sequence[View]) -> tuple[Tensor, Tensor]:
    """The mean and deviation (layers, D) of each channel, over these views' tokens."""
    deviation, mean = torch.std_mean(torch.stack([view.tokens for view in views]).float(), dim=(0, 2))
    return mean, deviation.clamp(min=1e-3)


def pooled(tokens: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The mean (layers, T, D) of a view's tokens over each rectangle from `low` to `high` (T, 2)."""
    grid = round(tokens.shape[1] ** 0.5)
    edges = torch.arange(grid, device=tokens.device) / grid
    overlap = (torch.minimum(high[..., None], edges + 1 / grid) - torch.maximum(low[..., None], edges)).clamp(min=0)
    weights = (overlap[:, 1, :, None] * overlap[:, 0, None, :]).flatten(1)
    return (weights / weights.sum(-1, keepdim=True).clamp(min=1e-12)) @ tokens.float()


def varied(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A new picture for the teacher: a crop, tilted and relit. Hues are kept, as a coarse view relies on them."""
    height, width = pixels.shape[:2]
    crop = Crop.random(pixels.shape, rng.uniform(*CROP_SIDES) * rng.uniform(0.85, 1.15, 2) * (height, width), rng)
    if rng.random() < TILTED_SHARE:
        middle = (crop.x + crop.width / 2) * width, (crop.y + crop.height / 2) * height
        turn = cv2.getRotationMatrix2D(middle, rng.uniform(-MOST_TILT_DEGREES, MOST_TILT_DEGREES), 1)
        pixels = cv2.warpAffine(pixels, turn, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    gamma = 2 ** rng.normal(0, 0.2)
    return cv2.LUT(crop.pixels(pixels), np.rint(255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8))
