"""Observers that turn patches back into an image, for a classifier that takes nothing else."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from ave_env.geometry import centres, unit_grid
from ave_env.observers import Belief, ObserverSpec
from ave_env.sensor import paint
from ave_env.support import Array, digest, on_device, resolve_device, to_numpy
from elastic_model.networks import Frozen, autocast, joined, resolve_precision
from elastic_model.observers.vit_observers import ViTObserver, spec_of
from elastic_model.storage import NamedModel, default_classes, weights_fingerprint

ImageCall = Callable[[Tensor], Belief]
"""From uint8 images (B, S, S, 3) to a belief."""


class Classifier(NamedTuple):
    spec: ObserverSpec
    size: int
    gflops: float
    mean: tuple[float, ...]
    build: Callable[[str, str], ImageCall]
    """Takes the device and the precision."""


def vit_classifier(named: NamedModel) -> Classifier:
    config = named.model.config
    grid = config.native_grid
    side = config.patch_size

    def build(device: str, precision: str) -> ImageCall:
        observer = ViTObserver(named, device, precision)
        boxes = torch.from_numpy(unit_grid(grid))

        def classify(images: Tensor) -> Belief:
            patches = images.reshape(-1, grid, side, grid, side, 3).transpose(2, 3).flatten(1, 2)
            return observer.observe(patches, boxes.expand(len(images), -1, -1), np.ones(patches.shape[:2], bool))

        return classify

    return Classifier(spec_of(named), grid * side, float(config.gflops(np.array(grid**2))), config.mean, build)


def timm_classifier(model: Any, name: str) -> Classifier:
    settings = model.pretrained_cfg
    size = settings["input_size"][-1]
    mean = tuple(settings["mean"])
    std = tuple(settings["std"])

    def run(images: Tensor) -> Belief:
        shift, scale = (torch.tensor(values, device=images.device) * 255 for values in (mean, std))
        features = model.forward_features(((images - shift) / scale).permute(0, 3, 1, 2))
        return Belief(model.forward_head(features), model.forward_head(features, pre_logits=True))

    def build(device: str, precision: str) -> ImageCall:
        model.to(device)

        def classify(images: Tensor) -> Belief:
            with autocast(precision, device):
                return run(images)

        return classify

    model.eval()
    with (
        torch.no_grad(),
        nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH),
        FlopCounterMode(display=False) as count,
    ):
        trial = run(torch.zeros(1, size, size, 3, dtype=torch.uint8))
    spec = ObserverSpec(
        name,
        default_classes(trial.logits.shape[1], model),
        width=trial.summary.shape[1],  # type: ignore[union-attr]
        scene_size=2 * size,
        native_grid=size // 16,
        fingerprint=weights_fingerprint(model),
    )
    return Classifier(spec, size, count.get_total_flops() / 1e9, mean, build)


class CanvasObserver(Frozen):
    """Paints the patches where they belong, sharp over blurry: few tokens, but many FLOPs."""

    kind = "canvas"
    resampling = "area"

    def __init__(self, classifier: Classifier, device: str = "cpu", precision: str = "float32") -> None:
        self.classifier = classifier
        self.device = resolve_device(device)
        self.precision = resolve_precision(precision, self.device, int8=False)
        self._classify = classifier.build(self.device, self.precision)
        spec = classifier.spec
        fingerprint = digest(self.kind, spec.fingerprint)
        self.spec = replace(spec, name=f"{self.kind}:{spec.name}", resampling=self.resampling, fingerprint=fingerprint)

    def images(self, patches: Array, boxes: Array, mask: Array) -> Array:
        return paint(patches, boxes, mask, self.classifier.size)

    @torch.no_grad()
    def observe(self, patches: Array, boxes: Array, mask: Array, *, tokens: bool = False) -> Belief:
        size = 8 if self.device == "cpu" else 256
        parts = (slice(start, start + size) for start in range(0, len(mask), size))
        images = (self.images(patches[part], boxes[part], mask[part]) for part in parts)
        return joined([self._classify(on_device(batch, self.device)) for batch in images])

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        return np.full(np.shape(counts), self.classifier.gflops)


class StitchedObserver(CanvasObserver):
    """How Beyond Grids feeds Swin and PVT: each patch fills its nearest grid cell, whatever its scale.

    Gaps are zero once normalised, which is the mean colour.
    """

    kind = "stitched"
    resampling = "bilinear"

    def images(self, patches: Array, boxes: Array, mask: Array) -> Array:
        grid = self.spec.native_grid
        middles = centres(to_numpy(boxes))
        cells = np.clip((middles * grid).astype(int), 0, grid - 1)
        snapped = np.concatenate([cells, np.ones_like(cells[..., :1])], axis=-1) / grid
        # Of two patches that fall in one cell, the one nearer its middle is painted last.
        snapped[..., 2] += 1e-6 * np.abs(middles * grid - cells - 0.5).sum(-1)
        gap = tuple(round(255 * channel) for channel in self.classifier.mean)
        return paint(patches, snapped, mask, self.classifier.size, gap)
