"""The regime's batches. Everything is drawn from (seed, step, place in the global batch).

So the number of processes, the accumulation and any restart change nothing.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import cv2
import numpy as np
import torch

from ave_env.geometry import Layout, random_patches, unit_grid
from ave_env.scenes import Crop, Scene, SceneBatch, SceneSource, load_scene, reduced
from ave_env.sensor import sense_layout
from ave_env.support import AVEError, on_device
from ave_env.tasks import Labels
from elastic_model.networks import ModelConfig
from elastic_model.training import augment
from elastic_model.training.augment import Tokens, mixup, patchmix
from elastic_model.training.layout_mix import mixed_layout, paper_sides
from elastic_model.training.recipe import Recipe

MOST_SHUFFLED = 2**25
"""A source larger than this is generated, and is sampled with replacement."""
UNREDUCED = 1.25
"""A crop up to this many times the scene size is sensed as it is, since reducing it costs as much as decoding."""


class Pass(NamedTuple):
    """One pass of one process, before its patches are cut."""

    pixels: np.ndarray
    """The scenes' bytes, end to end. Padded to one size, they would be twice as many to send."""
    sizes: np.ndarray
    boxes: np.ndarray
    mask: np.ndarray
    targets: np.ndarray
    gates: np.ndarray
    mixing: str | None
    share: float
    augmentation: augment.Augmentation | None

    def tokens(self, config: ModelConfig, device: str) -> Tokens:
        """Cut the patches on `device`, and augment and mix them there."""
        sizes = np.asarray(self.sizes)
        pixels = on_device(self.pixels, None if device == "cpu" else device)
        ends = (3 * sizes.prod(1)).cumsum().tolist()
        spans = zip([0, *ends], ends, sizes.tolist(), strict=False)
        scenes = SceneBatch.stack([pixels[start:end].reshape(*size, 3) for start, end, size in spans])
        layout = Layout(np.asarray(self.boxes), np.asarray(self.mask))
        patches = sense_layout(scenes, layout, config.patch_size, config.resampling)
        patches, boxes, targets = (on_device(part, device) for part in (patches, self.boxes, self.targets))
        mask = on_device(self.mask, "cpu")
        patches = self.augmentation.apply(patches, boxes, mask) if self.augmentation else patches
        tokens = Tokens(patches, boxes, mask, targets)
        return {"mixup": mixup, "patchmix": patchmix}[self.mixing](tokens, self.share) if self.mixing else tokens


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 1]).permutation(count)


class Batches(torch.utils.data.Dataset):
    """Item i is pass i % passes of step i // passes, for one process."""

    def __init__(
        self, recipe: Recipe, config: ModelConfig, source: SceneSource, labels: Labels, process: int, processes: int
    ) -> None:
        self.recipe = recipe
        self.config = config
        self.source = source
        self.labels = labels
        if recipe.epoch_size is None and len(source) > MOST_SHUFFLED:
            raise AVEError("These scenes are endless. Pass --epoch-size, or --preset needle.")
        if recipe.batch < 2 * processes:
            raise AVEError(f"--batch {recipe.batch} is too small for {processes} processes, which each need a pair.")
        self.steps_per_epoch = max(1, (recipe.epoch_size or len(source)) // recipe.batch)
        self.steps = self.steps_per_epoch * recipe.epochs
        pairs = np.array_split(np.arange(recipe.batch // 2), processes)[process]
        self.pairs = np.array_split(pairs, math.ceil(len(pairs) / (recipe.micro_batch // 2)))

    def __len__(self) -> int:
        return self.steps * len(self.pairs)

    def __getitem__(self, item: int) -> Pass:
        recipe = self.recipe
        step, part = divmod(item, len(self.pairs))
        # Both halves of each pair, so that reversing this batch is reversing the global one.
        places = np.concatenate([self.pairs[part], recipe.batch - 1 - self.pairs[part][::-1]])
        rng = np.random.default_rng([recipe.seed, step, 0])
        indices = self._indices(step, rng)[places]
        mixers = {name: alpha for name in ("mixup", "patchmix") if (alpha := getattr(recipe, name))}
        mixing = list(mixers)[rng.integers(len(mixers))] if mixers else None
        share = float(rng.beta(mixers[mixing], mixers[mixing])) if mixing else 1.0
        gates = (rng.random((recipe.batch, self.config.depth, 2)) >= recipe.drop_path) / (1 - recipe.drop_path)
        # The grid's order is shuffled, or PatchMix would always swap the bottom rows.
        grid = None if rng.random() < recipe.elastic_share else unit_grid(self.config.native_grid)
        grid = rng.permutation(grid) if grid is not None and mixing == "patchmix" else grid
        count = self.count(rng)

        rngs = [np.random.default_rng([recipe.seed, step, 2, place]) for place in places.tolist()]
        image = lru_cache(1)(partial(self.source.image, size=2 * self.config.scene_size))  # Repeats come in a row.
        scenes = [self._scene(index, image, rng) for index, rng in zip(indices.tolist(), rngs, strict=True)]
        boxes = [self.elastic(count, *pair) if grid is None else grid for pair in zip(scenes, rngs, strict=True)]
        if mixing == "mixup":
            boxes[len(boxes) // 2 :] = boxes[: len(boxes) // 2][::-1]
        truth = self.labels(indices)
        targets = truth if truth.ndim == 2 else truth[:, None] == np.arange(len(self.config.classes))
        sizes = np.array([scene.pixels.shape[:2] for scene in scenes], np.int64)
        pixels = np.empty(3 * sizes.prod(1).sum(), np.uint8)
        for scene, place in zip(scenes, np.split(pixels, 3 * sizes.prod(1).cumsum()[:-1]), strict=True):
            place.reshape(scene.pixels.shape)[:] = scene.pixels
        augmentation = None
        if recipe.three_augment or recipe.colour_jitter:
            augmentation = augment.Augmentation.draw(recipe.batch, recipe.three_augment, recipe.colour_jitter, rng)
        weights = targets.astype(np.float32), gates[places].astype(np.float32)
        return Pass(
            pixels, sizes, *Layout.stack(boxes), *weights, mixing, share, augmentation and augmentation.of(places)
        )

    def _indices(self, step: int, rng: np.random.Generator) -> np.ndarray:
        epoch, within = divmod(step, self.steps_per_epoch)
        if len(self.source) > MOST_SHUFFLED:
            return rng.integers(len(self.source), size=self.recipe.batch)
        positions = (within * self.recipe.batch + np.arange(self.recipe.batch)) // self.recipe.repeats
        return _shuffled(len(self.source), self.recipe.seed, epoch)[positions % len(self.source)]

    def count(self, rng: np.random.Generator) -> int:
        """One count for the batch, so that it packs tightly; small counts as often as large, by ratio."""
        if self.recipe.tokens is None:
            return self.config.native_grid**2
        low, high = self.recipe.tokens
        return min(high, int(low * ((high + 1) / low) ** rng.random()))

    def elastic(self, count: int, scene: Scene, rng: np.random.Generator) -> np.ndarray:
        if self.recipe.layouts == "mix":
            return mixed_layout(count, scene, self.config.native_grid, rng)
        return random_patches(count, paper_sides(self.config.native_grid), rng)

    def _scene(self, index: int, image: Callable[[int], np.ndarray], rng: np.random.Generator) -> Scene:
        recipe = self.recipe
        size = self.config.scene_size
        if recipe.min_crop < 1:
            pixels = augment.random_crop(image(index), recipe.min_crop, rng)
            objects = None
            if max(pixels.shape[:2]) > UNREDUCED * size:
                pixels = reduced(pixels, min(size, pixels.shape[0]), min(size, pixels.shape[1]))
        else:
            scene = load_scene(self.source, index, size, self.source.fit)
            pixels = scene.pixels
            objects = scene.objects
        if recipe.flip and rng.random() < 0.5:
            pixels = cv2.flip(pixels, 1)
            objects = None if objects is None else Crop(flipped=True).objects(objects)
        return Scene(pixels, objects)


class Guarded(torch.utils.data.Dataset):
    """Hands a mistake back from a loader's worker as it is. torch would put a traceback in its message."""

    def __init__(self, batches: Batches) -> None:
        self.batches = batches

    def __getitem__(self, item: int) -> Pass | Exception:
        try:
            return self.batches[item]
        except (AVEError, OSError, MemoryError) as error:
            return error

    @staticmethod
    def opened(item: Pass | Exception) -> Pass:
        if isinstance(item, Exception):
            raise item
        return item
