"""The sensor for tensors on any device. It never waits for the device."""

import numpy as np
import torch
from torch import Tensor

from ave_env.sensor.tolerances import SNAP, THINNEST
from ave_env.support import like

CHUNK_ELEMENTS = 2**26


def resample(pixels: Tensor, sizes: Tensor, slots: np.ndarray, boxes: Tensor, patch_size: int, area: bool) -> Tensor:
    patches = pixels.new_empty((len(boxes), patch_size, patch_size, 3))
    on_device = like(slots, pixels)
    left, width, end = windows(boxes.float(), sizes[on_device].flip(-1), patch_size, area)
    with torch.autocast(pixels.device.type, enabled=False):
        if area:
            for chosen, padded, scene_slots in _by_scene(slots, pixels[0].numel(), patch_size / pixels.shape[1]):
                chosen = like(chosen, pixels)
                padded = like(padded, pixels)
                means = window_means(pixels[like(scene_slots, pixels)], left[padded], width[padded])
                patches[padded.flatten()[chosen]] = _rounded(means.flatten(0, 1)[chosen])
        else:
            chunk = CHUNK_ELEMENTS // (12 * patch_size**2)
            for part in (slice(start, start + chunk) for start in range(0, len(boxes), chunk)):
                patches[part] = _rounded(_blend(pixels, on_device[part], left[part], width[part], end[part]))
    return patches


def _rounded(values: Tensor) -> Tensor:
    return (values + 0.5).to(torch.uint8)


def _snapped(at: Tensor) -> Tensor:
    """The gradient passes through, or a box on whole pixels would have none."""
    return torch.where((at - at.round()).abs() < SNAP, at.detach().round() + (at - at.detach()), at)


def windows(boxes: Tensor, extent: Tensor, size: int, area: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Each window's start (N, 2, P) and width (N, 2, 1), and the box's end (N, 2, 1); x first, in pixels."""
    corner = boxes[:, :2, None]
    side = boxes[:, 2:, None]
    extent = extent[..., None].to(boxes.dtype)
    start = torch.minimum(_snapped(corner * extent).clamp(min=0), extent - THINNEST)
    end = _snapped((corner + side) * extent).clamp(start + THINNEST, extent)
    step = (end - start) / size
    width = torch.minimum(step.clamp(min=1) if area else torch.ones_like(step), end - start)
    middles = start + (torch.arange(size, device=boxes.device) + 0.5) * step
    return torch.maximum(torch.minimum(middles - width / 2, end - width), start), width, end


def _blend(pixels: Tensor, slots: Tensor, left: Tensor, window: Tensor, end: Tensor) -> Tensor:
    first = left.long()
    second = torch.minimum(first + 1, end.ceil().long() - 1)
    fraction = (left - first + window - 1).clamp(min=0) / window
    flat = pixels.reshape(-1, 3)
    height, width = pixels.shape[1:3]

    def along(rows: Tensor) -> Tensor:
        starts = ((slots[:, None] * height + rows) * width)[..., None]  # (N, P, 1)
        near, far = (flat[starts + columns[:, 0, None]].float() for columns in (first, second))
        return torch.lerp(near, far, fraction[:, 0, None, :, None])

    return torch.lerp(along(first[:, 1]), along(second[:, 1]), fraction[:, 1, :, None, None])


def _by_scene(
    slots: np.ndarray, scene_elements: int, patch_share: float
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Group the patches by scene, so that each scene is converted to floats once.

    Each chunk is: which entries of the table are real, a padded table of patch indices, and its slots.
    """
    if not len(slots):
        return []
    order = np.argsort(slots, kind="stable")
    unique, starts, counts = np.unique(slots[order], return_index=True, return_counts=True)
    ranks = np.arange(counts.max())
    table = order[starts[:, None] + np.minimum(ranks, counts[:, None] - 1)]
    real = ranks < counts[:, None]
    chunk = max(1, int(CHUNK_ELEMENTS / (scene_elements * (1 + len(ranks) * patch_share))))
    parts = (slice(start, start + chunk) for start in range(0, len(unique), chunk))
    return [(np.flatnonzero(real[part]), table[part], unique[part]) for part in parts]


def window_means(scenes: Tensor, left: Tensor, width: Tensor) -> Tensor:
    """Two matrix products, with exactly zero weight outside each box: (B, T, P, P, 3)."""

    def weights(axis: int, extent: int) -> Tensor:
        edges = torch.arange(extent, device=scenes.device)
        start = left[:, :, axis, :, None]
        span = width[:, :, axis, :, None]
        overlap = torch.minimum(edges + 1, start + span) - torch.maximum(edges, start)
        return torch.where(overlap > SNAP / 4, overlap / span, 0)  # (B, T, P, extent)

    with torch.autocast(scenes.device.type, enabled=False):  # A caller's would round the pixels.
        rows = torch.einsum("btih,bhwc->btiwc", weights(1, scenes.shape[1]), scenes.to(left.dtype))
        return torch.einsum("btjw,btiwc->btijc", weights(0, scenes.shape[2]), rows)
