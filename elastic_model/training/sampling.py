"""Which patches of the teacher's view an adapter is shown."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ave_env.geometry import random_patches, unit_grid
from ave_env.scenes import Crop, Scene
from elastic_model.training.layout_mix import mixed_layout, overlapping_crops, paper_sides
from elastic_model.training.teacher import View

SamplingKind = Literal["mixed", "paper", "paper-dropped"]
Counts = dict[tuple[int, int], float]
"""The share of each range of budgets."""

COUNTS: Counts = {(4, 15): 0.15, (16, 24): 0.38, (25, 48): 0.29, (49, 99): 0.15, (100, 256): 0.03}
SPLIT_COUNTS: Counts = {(4, 15): 0.2, (16, 19): 0.65, (20, 40): 0.15}
"""Fewer, as each of these patches becomes four tokens."""
WHOLE = np.array([[0, 0], [1, 1]], np.float32)


class StudentView(NamedTuple):
    pixels: np.ndarray
    boxes: np.ndarray  # (T, 3), in the view
    frame: np.ndarray  # (2, 2): the view's (x, y) origin and extent in the scene; a flip makes it negative
    teacher: View
    split: bool = False
    """Each patch is enlarged and cut into 2×2 tokens, as `split:` does."""

    @property
    def tokens(self) -> int:
        return len(self.boxes) * (4 if self.split else 1)

    @property
    def weight(self) -> float:
        """A rich view errs less, so it counts for more, or the full view would drift."""
        return (self.tokens / 25) ** 0.5 * (2 if self.tokens >= self.teacher.tokens.shape[1] else 1)


@dataclass(frozen=True)
class Sampling:
    kind: SamplingKind
    native: int
    plain_share: float
    split_share: float
    overlap_share: float

    def example(self, teacher: View, rng: np.random.Generator) -> StudentView:
        pixels = teacher.pixels
        draw = rng.random()
        if draw < self.plain_share:
            # Left as the teacher saw it, so that the target is exact and the full view stays put.
            return StudentView(pixels, unit_grid(self.native), WHOLE, teacher)
        is_split = draw < self.plain_share + self.split_share
        overlaps = draw >= 1 - self.overlap_share
        kept = rng.uniform(0.9, 1.05) * rng.uniform(0.95, 1.05, 2)
        crop = Crop.random(pixels.shape, kept * pixels.shape[:2], rng)._replace(flipped=rng.random() < 0.5)
        view = np.ascontiguousarray(crop.pixels(pixels))
        left, width = (crop.x + crop.width, -crop.width) if crop.flipped else (crop.x, crop.width)
        frame = np.array([[left, crop.y], [width, crop.height]], np.float32)
        boxes = overlapping_crops(rng) if overlaps else self._layout(view, SPLIT_COUNTS if is_split else COUNTS, rng)
        return StudentView(view, boxes, frame, teacher, is_split)

    def _layout(self, view: np.ndarray, counts: Counts, rng: np.random.Generator) -> np.ndarray:
        if self.kind == "paper":
            return random_patches(self.native**2, paper_sides(self.native), rng)
        low, high = list(counts)[rng.choice(len(counts), p=list(counts.values()))]
        count = int(rng.integers(low, high + 1))
        if self.kind == "paper-dropped":
            return random_patches(count, paper_sides(self.native), rng)
        return mixed_layout(count, Scene(view, None), self.native, rng)
