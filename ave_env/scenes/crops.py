"""Off-centre crops, so that an agent can't count on the subject being in the middle."""

import numpy as np

from ave_env.scenes.source import Label, SceneSource

VARIANTS = 16


class RandomCrops(SceneSource):
    """Sixteen fixed crops of each scene, of its own shape, half of them flipped. Each keeps its scene's label."""

    def __init__(self, source: SceneSource, min_side: float, seed: int) -> None:
        self.source, self.min_side, self.seed = source, min_side, seed
        self.labelled, self.classes, self.fit, self.fits = source.labelled, source.classes, source.fit, source.fits

    def __len__(self) -> int:
        return len(self.source) * VARIANTS

    def image(self, index: int, size: int) -> np.ndarray:
        pixels, rng = self.source.image(index // VARIANTS, size), np.random.default_rng([self.seed, index])
        shape = np.array(pixels.shape[:2])
        height, width = kept = np.maximum(1, np.rint(shape * rng.uniform(self.min_side, 1))).astype(int)
        top, left = rng.integers(shape - kept + 1)
        return np.ascontiguousarray(pixels[top : top + height, left : left + width][:, :: 1 if index % 2 else -1])

    def label(self, index: int) -> Label:
        return self.source.label(index // VARIANTS)

    def name(self, index: int) -> str:
        return f"{self.source.name(index // VARIANTS)}, crop {index % VARIANTS}"
