"""What the maps of a training scene should be, for the K classes that are in it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ave_env.scenes import IGNORED
from elastic_model.mapping.pictures import Annotated


class Targets(NamedTuple):
    classes: Tensor  # (K,)
    hits: Tensor  # (K, M, M) bool: the cells at which a peak would be right
    cell_cover: Tensor  # (K, M, M) float16: the share of each cell that the class covers
    cell_counted: Tensor  # (M, M) float16: the share that is not to be ignored
    token_cover: Tensor  # (T, K), and likewise for each token's patch
    token_counted: Tensor  # (T, 1)
    listed: Tensor  # (C,) bool: the classes that would have been labelled, were they there
    from_masks: bool


def targets_of(scene: Annotated, boxes: Tensor, size: int) -> Targets:
    """Cover is by masks where there are any, and else by boxes. `boxes` (T, 3) are the tokens'."""
    objects = torch.from_numpy(scene.objects)
    classes = objects[:, 4].long()
    masks = None if scene.masks is None else torch.from_numpy(scene.masks).long()
    classes = (classes if masks is None else torch.cat([classes, masks[masks >= 0].unique()])).unique()
    hits = torch.zeros(len(classes), size, size, dtype=torch.bool)
    cover = torch.zeros(len(classes), size, size)
    middles = (torch.arange(size) + 0.5) / size
    for corner, extent, label in zip(objects[:, :2], objects[:, 2:4], objects[:, 4].long(), strict=True):
        row = int(torch.searchsorted(classes, label))
        across, down = (middles - (corner + extent / 2)[:, None]).abs() <= extent.clamp(min=1 / size)[:, None] / 2
        hits[row] |= down[:, None] & across
        across, down = _overlaps(corner, extent, size)
        cover[row] = cover[row].maximum(down[:, None] * across)
    counted = torch.ones(1, size, size)
    if masks is not None:
        pooled = F.adaptive_avg_pool2d(
            torch.stack([masks != IGNORED, *(masks == classes[:, None, None])]).float(), size
        )
        counted = pooled[:1]
        cover = pooled[1:]
    across, down = _overlaps(boxes[:, :2], boxes[:, 2:], size).unbind(1)
    in_tokens = ((down @ torch.cat([counted, cover])) * across).sum(-1).T / (boxes[:, 2:] * size) ** 2
    return Targets(
        classes,
        hits,
        _share(cover, counted).half(),
        counted[0].half(),
        _share(in_tokens[:, 1:], in_tokens[:, :1]),
        in_tokens[:, :1],
        torch.from_numpy(scene.listed),
        masks is not None,
    )


def _overlaps(corners: Tensor, extents: Tensor, size: int) -> Tensor:
    """The share (..., M) of each cell that lies in each span (...)."""
    edges = torch.arange(size)
    low = corners[..., None] * size
    high = (corners + extents)[..., None] * size
    return (high.minimum(edges + 1) - low.maximum(edges)).clamp(min=0)


def _share(part: Tensor, whole: Tensor) -> Tensor:
    return (part / whole.clamp(min=1e-6)).clamp(max=1)
