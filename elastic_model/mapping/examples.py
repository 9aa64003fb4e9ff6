"""What the head is fitted to: each picture encoded once as an episode of glimpses, and once as a grid."""

import json
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ave_env.geometry import Layout, centred, split, unit_grid
from ave_env.scenes import SceneBatch
from ave_env.sensor import mark_seen, sense_layout
from elastic_model.mapping.fusion import footprints, pair_maps
from elastic_model.mapping.head import MapHead, MapperConfig
from elastic_model.mapping.observer import features_in_context, opening_features
from elastic_model.mapping.pictures import Annotated
from elastic_model.mapping.targets import Targets, targets_of
from elastic_model.networks import Context, FrozenViT

WAVES = 3
GLIMPSES_IN_A_WAVE = 3
"""An episode's glimpses are chosen in waves, each from the maps that the earlier ones left."""
NARROW_OPENING_SHARE = 0.15
"""Of episodes, whose opening is as narrow as a small budget makes it."""
GRIDS = {7: 0.1, 11: 0.1, 12: 0.15, 14: 0.4, 17: 0.15, 21: 0.1}
"""The share of each width."""
AIM_ERROR = 0.3
"""As a fraction of the glimpse's side."""
OBJECT_SHARE = 0.2
"""Of glimpses, once there are maps to follow. These go near an object, so that those which a map misses are learned."""
ANYWHERE_SHARE = 0.1
CLOSEST_SHARE = 0.5
"""Of glimpses, which go straight to full zoom."""


class Example(NamedTuple):
    """Its tokens are one pass over the whole scene, and then those of any glimpses."""

    features: Tensor  # (T, D) float16
    boxes: Tensor  # (T, 3)
    opening: int
    """The tokens of the first pass."""
    targets: Targets


def encode_examples(
    pictures: Sequence[Annotated],
    backbone: FrozenViT,
    config: MapperConfig,
    guide: MapHead | None,
    rng: np.random.Generator,
) -> list[Example]:
    """An episode and a grid for each picture. The episode's glimpses follow the maps of `guide`, if there is one."""
    assert config.opening_grid
    narrow = rng.random() < NARROW_OPENING_SHARE
    opening = int(rng.integers(min(config.glimpse_grid, config.opening_grid), config.opening_grid + 1))
    batch = SceneBatch.stack([picture.pixels for picture in pictures])
    features, boxes, contexts = _whole_scene(batch, opening if narrow else config.opening_grid, backbone, config)
    first_pass = boxes.shape[1]
    goals = [goals_for(picture.objects, GLIMPSES_IN_A_WAVE, picture.listed.nonzero()[0], rng) for picture in pictures]
    for _ in range(WAVES):
        beliefs = [None] * len(pictures) if guide is None else _beliefs(guide, features, boxes, np.array(goals))
        each = zip(pictures, goals, beliefs, boxes.numpy(), strict=True)
        glimpses = np.array(
            [next_glimpses(picture.objects, goal, belief, seen, config, rng) for picture, goal, belief, seen in each]
        )
        new_features, new_boxes = _glimpses(batch, glimpses, contexts, backbone, config)
        features = torch.cat([features, new_features], dim=1)
        boxes = torch.cat([boxes, new_boxes], dim=1)
    examples = _examples(pictures, features, boxes, first_pass, config)
    grid = int(rng.choice(list(GRIDS), p=list(GRIDS.values())))
    features, boxes, _ = _whole_scene(batch, grid, backbone, config)
    return examples + _examples(pictures, features, boxes, grid**2, config)


def as_arrays(examples: Sequence[Example], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """What `encode_examples` gave, and the state in which it left `rng`."""
    arrays = {"openings": np.array([example.opening for example in examples])}
    arrays["rng"] = np.frombuffer(json.dumps(rng.bit_generator.state).encode(), np.uint8)
    for number, example in enumerate(examples):
        arrays |= {f"features/{number}": example.features.numpy(), f"boxes/{number}": example.boxes.numpy()}
    return arrays


def from_arrays(
    arrays: dict[str, np.ndarray], pictures: Sequence[Annotated], config: MapperConfig, rng: np.random.Generator
) -> list[Example]:
    """In place of `encode_examples`, with the same effect on `rng`."""
    rng.bit_generator.state = json.loads(arrays["rng"].tobytes())
    examples = []
    for number, opening in enumerate(arrays["openings"].tolist()):
        features, boxes = (torch.tensor(arrays[f"{part}/{number}"]) for part in ("features", "boxes"))
        targets = targets_of(pictures[number % len(pictures)], boxes, config.map_size)
        examples.append(Example(features, boxes, opening, targets))
    return examples


def _examples(
    pictures: Sequence[Annotated], features: Tensor, boxes: Tensor, opening: int, config: MapperConfig
) -> list[Example]:
    return [
        Example(own_features, own_boxes, opening, targets_of(picture, own_boxes, config.map_size))
        for picture, own_features, own_boxes in zip(pictures, features, boxes, strict=True)
    ]


def _whole_scene(
    batch: SceneBatch, grid: int, backbone: FrozenViT, config: MapperConfig
) -> tuple[Tensor, Tensor, list[Context]]:
    layout = Layout.repeat(unit_grid(grid), len(batch.slots))
    patches = sense_layout(batch, layout, backbone.config.patch_size, config.resampling)
    features, contexts = opening_features(backbone, patches, *layout)
    return features.half().cpu(), torch.from_numpy(layout.boxes), contexts


def _glimpses(
    batch: SceneBatch, glimpses: np.ndarray, contexts: list[Context], backbone: FrozenViT, config: MapperConfig
) -> tuple[Tensor, Tensor]:
    """The features and boxes of `glimpses` (B, K, 3), each encoded apart from the others, end to end for each scene."""
    count, each = glimpses.shape[:2]
    scenes = np.arange(count).repeat(each)
    layout = Layout.full(split(glimpses.reshape(-1, 3), config.glimpse_grid))
    patches = sense_layout(batch._replace(slots=scenes), layout, backbone.config.patch_size, config.resampling)
    features = features_in_context(backbone, patches, *layout, [contexts[scene] for scene in scenes]).half().cpu()
    return features.reshape(count, -1, features.shape[-1]), torch.from_numpy(layout.boxes).reshape(count, -1, 3)


@torch.no_grad()
def _beliefs(guide: MapHead, features: Tensor, boxes: Tensor, goals: np.ndarray) -> np.ndarray:
    """The probabilities (B, K, M, M) of each scene's goals (B, K)."""
    size = guide.config.map_size
    code = guide(features.float(), boxes)
    rows = torch.arange(len(goals)).repeat_interleave(goals.shape[1])
    footprint = footprints(boxes, size, guide.config.relief)
    maps = pair_maps(code, code.trust.exp(), footprint, rows, torch.from_numpy(goals).flatten())
    return maps.sigmoid().reshape(*goals.shape, size, size).numpy()


def goals_for(objects: np.ndarray, count: int, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The classes (count,) to look for: those in the scene, and the smallest most often. Any, in an empty scene."""
    present = np.unique(objects[:, 4]).astype(np.int64)
    if not len(present):
        return rng.choice(classes, count)
    areas = np.array([objects[objects[:, 4] == label, 2:4].prod(1).sum() for label in present])
    odds = areas.clip(min=0.01) ** -0.5
    return rng.choice(present, count, p=odds / odds.sum())


def next_glimpses(
    objects: np.ndarray,
    goals: np.ndarray,
    beliefs: np.ndarray | None,
    patches: np.ndarray,
    config: MapperConfig,
    rng: np.random.Generator,
) -> np.ndarray:
    """A glimpse (K, 3) for each goal, whose probabilities (K, M, M) are from the patch boxes (T, 3) so far."""
    size = config.map_size
    zoom = np.zeros((1, size, size), np.float32)  # the log2 of how many such patches would reach across the scene
    mark_seen(zoom, np.zeros(len(patches), np.int64), patches, -np.log2(patches[:, 2]))
    glimpses = []
    for place, goal in enumerate(goals.tolist()):
        unseen = (math.log2(size) - zoom[0]).clip(min=1e-3)
        own = objects[objects[:, 4] == goal]
        draw = rng.random()
        if len(own) and (draw < OBJECT_SHARE or (beliefs is None and draw < 0.6)):
            aim = own[rng.integers(len(own))]
            point = aim[:2] + aim[2:4] * rng.random(2)
        elif beliefs is None or draw > 1 - ANYWHERE_SHARE:
            point = _drawn(unseen, rng)
        else:
            point = _drawn((beliefs[place].astype(np.float64) * unseen) ** 2, rng)
        column, row = np.minimum(point * size, size - 1).astype(int)
        side = _closer_side(float(zoom[0, row, column]), config, rng)
        glimpses.append(centred(point + rng.uniform(-AIM_ERROR, AIM_ERROR, 2) * side, np.array(side)))
        mark_seen(zoom, np.zeros(1, np.int64), glimpses[-1][None], np.log2([config.glimpse_grid / side]))
    return np.array(glimpses, np.float32)


def _drawn(odds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The middle (x, y) of a cell."""
    chances = odds.ravel().astype(np.float64) + 1e-300
    row, column = divmod(rng.choice(odds.size, p=chances / chances.sum()), len(odds))
    return (np.array([column, row]) + 0.5) / len(odds)


def _closer_side(zoom: float, config: MapperConfig, rng: np.random.Generator) -> float:
    """The side of a glimpse whose patches are smaller than those that a place has been seen through."""
    closest = config.glimpse_grid * config.min_side
    sides = [closest * 2**doublings for doublings in range(1, math.ceil(math.log2(config.map_size) - zoom - 0.01))]
    return closest if not sides or rng.random() < CLOSEST_SHARE else min(1.0, sides[rng.integers(len(sides))])
