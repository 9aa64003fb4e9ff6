"""What an adapter learns from: a partial view of a scene, set against the teacher's full one."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ave_env.boxes import Layout, unit_grid
from ave_env.scenes.source import Scene
from ave_env.sensor import SceneBatch, sense
from elastic_model.training.layout_mix import mixed_layout
from elastic_model.training.teacher import pooled
from elastic_model.vit import ElasticViT

TEMPERATURE = 2.0
COSINE_WEIGHT = 3.0
PLAIN_SHARE = 0.03
COUNTS = {(4, 15): 0.15, (16, 24): 0.38, (25, 48): 0.29, (49, 99): 0.15, (100, 256): 0.03}
"""The share of each range of budgets, among the scenes that aren't shown as the plain grid."""


class Example(NamedTuple):
    pixels: np.ndarray
    boxes: np.ndarray  # (T, 3), in the view
    frame: np.ndarray  # (2, 2): the view's (x, y) origin and extent in the scene; a flip makes it negative
    teacher: np.ndarray  # (1 + grid², D)


WHOLE = np.array([[0, 0], [1, 1]], np.float32)


def draw_example(pixels: np.ndarray, teacher: np.ndarray, native: int, rng: np.random.Generator) -> Example:
    if rng.random() < PLAIN_SHARE:
        # Left as the teacher saw it, so that the target is exact and the full view stays put.
        return Example(pixels, unit_grid(native), WHOLE, teacher)
    size = np.array(pixels.shape[1::-1])
    kept = np.minimum(1, rng.uniform(0.7, 1.05) * rng.uniform(0.87, 1.13, 2))
    extent = np.maximum(1, np.rint(size * kept)).astype(int)
    origin = rng.integers(size - extent + 1)
    view = pixels[origin[1] : origin[1] + extent[1], origin[0] : origin[0] + extent[0]]
    if rng.random() < 0.5:
        view, origin[0], extent[0] = view[:, ::-1], origin[0] + extent[0], -extent[0]
    view = np.ascontiguousarray(view)
    low, high = list(COUNTS)[rng.choice(len(COUNTS), p=list(COUNTS.values()))]
    boxes = mixed_layout(int(rng.integers(low, high + 1)), Scene(view, None), native, rng)
    return Example(view, boxes, (np.stack([origin, extent]) / size).astype(np.float32), teacher)


class Losses(NamedTuple):
    """Each is (B,)."""

    divergence: Tensor
    summary: Tensor
    tokens: Tensor
    agrees: Tensor

    @property
    def total(self) -> Tensor:
        return self.divergence + COSINE_WEIGHT * (self.summary + self.tokens)


def distillation_losses(student: ElasticViT, examples: list[Example]) -> Losses:
    layout = Layout.stack([example.boxes for example in examples])
    scenes = SceneBatch.stack([example.pixels for example in examples])
    patches = sense(scenes, layout, student.config.patch_size, student.config.resampling)
    frames, teacher = (np.stack([example[field] for example in examples]) for field in (2, 3))
    patches, boxes, mask, frames, teacher = (
        torch.from_numpy(array).to(student.prefix.device) for array in (patches, *layout, frames, teacher)
    )
    belief = student(patches, boxes, torch.from_numpy(layout.mask), tokens=True)

    with torch.no_grad():
        near, far = (frames[:, :1] + frames[:, 1:] * at for at in (boxes[..., :2], boxes[..., :2] + boxes[..., 2:]))
        token_targets = pooled(teacher[:, 1:], torch.minimum(near, far), torch.maximum(near, far))
        logits = student.head(teacher[:, 0]).float()  # The head is frozen, so it is the teacher's too.
    ours, theirs = ((values.float() / TEMPERATURE).log_softmax(-1) for values in (belief.logits, logits))
    token_errors = 1 - F.cosine_similarity(belief.tokens.float(), token_targets.float(), dim=-1)
    return Losses(
        TEMPERATURE**2 * (theirs.exp() * (theirs - ours)).sum(-1),
        1 - F.cosine_similarity(belief.summary.float(), teacher[:, 0], dim=-1),
        (token_errors * mask).sum(1) / mask.sum(1),
        belief.logits.argmax(-1) == logits.argmax(-1),
    )
