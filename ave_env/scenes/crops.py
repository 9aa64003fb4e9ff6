"""Off-centre crops, so that an agent can't count on the subject being in the middle."""

import numpy as np

from ave_env.scenes.source import Label, SceneSource

VARIANTS = 16


class RandomCrops(SceneSource):
    """Sixteen fixed square crops of each scene, half of them flipped. Each keeps its scene's label."""

    def __init__(self, source: SceneSource, min_side: float, seed: int) -> None:
        self.source, self.min_side, self.seed = source, min_side, seed
        self.labelled, self.classes = source.labelled, source.classes

    def __len__(self) -> int:
        return len(self.source) * VARIANTS

    def image(self, index: int, size: int) -> np.ndarray:
        pixels, rng = self.source.image(index // VARIANTS, size), np.random.default_rng([self.seed, index])
        side = max(1, round(min(pixels.shape[:2]) * rng.uniform(self.min_side, 1)))
        top, left = rng.integers(np.array(pixels.shape[:2]) - side + 1)
        return np.ascontiguousarray(pixels[top : top + side, left : left + side][:, :: 1 if index % 2 else -1])

    def label(self, index: int) -> Label:
        return self.source.label(index // VARIANTS)

    def name(self, index: int) -> str:
        return f"{self.source.name(index // VARIANTS)}, crop {index % VARIANTS}"
