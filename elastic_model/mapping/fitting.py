"""Fit a map observer's head to boxes or masks, on a frozen backbone.

Each picture is encoded twice, as an episode of glimpses and as one grid. So a grid gets the same head, the same data
and the same weight as glimpses do, and any budget is served.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch

from ave_env.observers import ObserverSpec
from ave_env.scenes import BrokenSceneError, SceneSource
from ave_env.support import (
    AVEError,
    alone,
    gathered,
    process_count,
    process_rank,
    progress,
    require_between,
    require_choice,
    require_count,
)
from elastic_model.mapping.examples import Example, as_arrays, encode_examples, from_arrays
from elastic_model.mapping.head import MapHead, MapperConfig
from elastic_model.mapping.loss import POINTING_WEIGHTS, Loss, background_logit
from elastic_model.mapping.pictures import Annotated, TrainingScenes, variants
from elastic_model.networks import FrozenViT, autocast
from elastic_model.optimising import outside_autocast, take_step, warm_cosine
from elastic_model.runs import EncodedBatches

PICTURES_PER_SCENE = 4
MOST_PICTURES = 4000
FIRST_ROUND = 0.2
"""This share of the scenes fits a first head. Its maps aim the glimpses of the others, which it hasn't seen."""
GUIDE_EPOCHS = 4
ENCODED_AT_ONCE = 8
BATCH = 16
LEAST_STEPS_PER_EPOCH = 8
BIAS_RATE = 3
"""Biases start far from where they end, so they learn this many times faster."""
SURVEYED = 200
MOST_CELLS = 256
SMALL_QUANTILE = 0.25
PATCHES_ACROSS = 1.5
"""At full zoom, a small object should be this many patches wide."""


@dataclass(frozen=True)
class Fitting:
    """The settings of a fit. `ave transfer` describes each."""

    task: str = "search"
    glimpse_grid: int = 4
    opening_grid: int = 10
    min_side: float | None = None
    examples: int | None = None
    epochs: int = 8
    lr: float = 3e-3
    weight_decay: float = 0.2
    spread: float = 0.3
    resampling: str = "area"
    fit: str | None = None
    skip_broken: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("task for a map observer", self.task, POINTING_WEIGHTS)
        require_count("--glimpse-grid", self.glimpse_grid, 2, 16)
        require_count("--opening-grid", self.opening_grid, 2, 32)
        require_count("--examples", 1 if self.examples is None else self.examples)
        if self.min_side is not None:
            map_size_for(self.min_side, self.glimpse_grid, self.opening_grid)
        require_count("--epochs", self.epochs)
        require_between("--spread", self.spread, 0, 1)
        require_between("--lr", self.lr, 0)
        require_between("--weight-decay", self.weight_decay, 0)


@outside_autocast()
def fit_mapper(
    backbone: FrozenViT, sources: Sequence[SceneSource], fitting: Fitting, kept: EncodedBatches | None = None
) -> MapHead:
    """The first data set gives the classes and the scales."""
    if sources[0].classes is None:
        raise AVEError("A map observer is fitted to boxes or masks of named classes. Pass COCO, YOLO or VOC data.")
    spec = ObserverSpec("The first data set", sources[0].classes)
    parts = [TrainingScenes(source, spec, fitting.fit or source.fit, fitting.skip_broken) for source in sources]
    if fitting.task == "segment" and not any(part.has_masks() for part in parts):
        raise AVEError(
            "The segment task needs masks, and these scenes have none. Pass COCO data with outlines, YOLO polygons "
            "or index PNGs as --data, or use --task search."
        )
    for part in parts:
        part.load(0, backbone.config.patch_size)  # Data of the wrong kind is refused before any long work.
    config = _config(parts[0], spec.classes, backbone.config.patch_size, fitting)
    examples = make_examples(parts, backbone, config, fitting, kept)
    for part in parts:
        for cause in part.skipped.values():
            print(f"Skipped: {cause}", file=sys.stderr)
        if len(part.skipped) == len(part):
            raise BrokenSceneError("No scene of one data set could be read.")
    if not any(len(example.targets.classes) for example in examples):
        raise AVEError("No object is in the scenes that were drawn for the fit. Check --data, or raise --examples.")
    head = train_head(config, examples, fitting, fitting.epochs, backbone.device)
    head.config = replace(config, background_logit=background_logit(head, examples))
    return head


def _config(scenes: TrainingScenes, classes: Sequence[str], patch_size: int, fitting: Fitting) -> MapperConfig:
    """At full zoom, a patch's pixels are the scene's own, and it is as wide as a cell of the map."""
    grids = fitting.glimpse_grid, fitting.opening_grid
    if fitting.min_side is None:
        cells = suited_map_size(scenes, patch_size, *grids)
    else:
        cells = map_size_for(fitting.min_side, *grids)
    zooms = math.log2(cells / fitting.glimpse_grid)
    return MapperConfig(tuple(classes), cells * patch_size, zooms, cells, *grids, fitting.resampling)


def make_examples(
    parts: Sequence[TrainingScenes],
    backbone: FrozenViT,
    config: MapperConfig,
    fitting: Fitting,
    kept: EncodedBatches | None = None,
) -> list[Example]:
    """A data set's share of the pictures follows the root of its size, so that a small one still counts.

    Processes each encode some of the scenes, and then all hold every example.
    """
    rng = np.random.default_rng(fitting.seed)
    sizes = np.array([len(part) for part in parts])
    total = fitting.examples or min(MOST_PICTURES, PICTURES_PER_SCENE * sizes.sum())
    counts = np.ceil(total * np.sqrt(sizes) / np.sqrt(sizes).sum()).astype(int)
    chosen = [rng.choice(size, min(size, count), replace=False) for size, count in zip(sizes, counts, strict=True)]
    rng = rng.spawn(process_count())[process_rank()] if process_count() > 1 else rng

    def pictures(start: float, stop: float) -> Iterator[Annotated]:
        for part, indices, count in zip(parts, chosen, counts.tolist(), strict=True):
            some = indices[round(start * len(indices)) : round(stop * len(indices))]
            some = some[process_rank() :: process_count()]
            yield from variants(part, some, round(count * len(some) / len(indices)), config, rng)

    def encoded(batch: list[Annotated], guide: MapHead | None, place: int) -> list[Example]:
        key = place, process_rank(), process_count()
        if kept and (arrays := kept.read(*key)):
            return from_arrays(arrays, batch, config, rng)
        new = encode_examples(batch, backbone, config, guide, rng)
        if kept:
            kept.write(as_arrays(new, rng), *key)
        return new

    examples: list[Example] = []
    with progress(None, "Encoding", total=int(counts.sum()), unit=" pictures") as bar:
        for waiting in (pictures(0, FIRST_ROUND), pictures(FIRST_ROUND, 1)):
            guide = train_head(config, examples, fitting, GUIDE_EPOCHS, backbone.device) if examples else None
            own: list[Example] = []
            while batch := list(islice(waiting, ENCODED_AT_ONCE)):
                own += encoded(batch, guide, place=len(examples) + len(own))
                bar.update(len(batch) * process_count())
            examples += [example for each in gathered(own) for example in each]
    return examples


@alone()  # Every process holds all the examples.
def train_head(
    config: MapperConfig, examples: Sequence[Example], fitting: Fitting, epochs: int, device: str
) -> MapHead:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(fitting.seed)
        head = MapHead(config, examples[0].features.shape[-1])
        with_masks = any(example.targets.from_masks for example in examples)
        loss_of = Loss(head, fitting.task, fitting.spread, with_masks, fitting.seed).to(device)
    groups: list[dict[str, Any]] = [
        {"params": [weights for weights in loss_of.parameters() if weights.ndim == 2]},
        {"params": [weights for weights in loss_of.parameters() if weights.ndim == 1], "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(groups, weight_decay=fitting.weight_decay, fused=True)
    steps = epochs * max(LEAST_STEPS_PER_EPOCH, len(examples) // BATCH)
    batches = _batches(examples, np.random.default_rng(fitting.seed))
    for step in progress(range(steps), "Fitting the head", unit=" steps", leave=False):
        with autocast("float32", device):
            loss = torch.stack([loss_of(next(batches)) for _ in range(2)]).mean()
            loss.backward()
        if not loss.isfinite():
            raise AVEError(f"The loss is not finite at step {step}. Lower --lr.")
        rate = warm_cosine(step, steps, steps // 10, fitting.lr)
        optimiser.param_groups[0]["lr"] = rate
        optimiser.param_groups[1]["lr"] = BIAS_RATE * rate
        take_step(optimiser, clipped=loss_of.parameters())
    return head.requires_grad_(False).cpu()


def _batches(examples: Sequence[Example], rng: np.random.Generator) -> Iterator[list[Example]]:
    """Half batches, each of examples of one shape, for epoch after epoch."""

    def shape(example: Example) -> tuple[int, int]:
        return example.opening, len(example.boxes)

    while True:
        shuffled = sorted((examples[place] for place in rng.permutation(len(examples))), key=shape)
        alike = [list(group) for _, group in groupby(shuffled, shape)]
        halves = [group[start : start + BATCH // 2] for group in alike for start in range(0, len(group), BATCH // 2)]
        yield from (halves[place] for place in rng.permutation(len(halves)))


def suited_map_size(scenes: TrainingScenes, patch_size: int, glimpse_grid: int, opening_grid: int) -> int:
    """Halve a glimpse until small objects fill a few patches, but no further than the images have pixels for."""
    image_sides = []
    object_sides = []
    indices = np.linspace(0, len(scenes) - 1, min(SURVEYED, len(scenes))).astype(int)
    for index in progress(indices.tolist(), "Measuring scenes", unit=" scenes"):
        if scene := scenes.load(index, patch_size * MOST_CELLS):
            image_sides.append(max(scene.pixels.shape[:2]))
            object_sides += np.sqrt(scene.objects[:, 2:4].prod(1)).tolist()
    if not object_sides:
        raise AVEError(f"No object was found in {len(indices)} of the training scenes. Check --data and its labels.")
    wanted = math.ceil(math.log2(PATCHES_ACROSS / glimpse_grid / np.quantile(object_sides, SMALL_QUANTILE)))
    resolved = math.floor(math.log2(np.median(image_sides) / patch_size / glimpse_grid))
    sharper_than_the_opening = math.floor(math.log2(opening_grid / glimpse_grid)) + 1
    most = math.floor(math.log2(MOST_CELLS / glimpse_grid))
    return glimpse_grid * 2 ** max(1, sharper_than_the_opening, min(wanted, resolved, most))


def map_size_for(min_side: float, glimpse_grid: int, opening_grid: int) -> int:
    """The size at which a cell is as wide as a user's own smallest patch."""
    least = max(glimpse_grid, opening_grid) + 1
    if not 1 / MOST_CELLS <= min_side <= 1 / least:
        raise AVEError(
            f"A glimpse must come closer than the opening, so --min-side must be from 1/{MOST_CELLS} to 1/{least}, "
            f"not {min_side}."
        )
    return round(1 / min_side)
