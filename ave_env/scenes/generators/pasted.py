"""What generators that paste a data set's images have in common."""

import hashlib
import struct
from collections.abc import Sequence

from ave_env.scenes.source import Label, SceneSource

TRAINING_SCENES = 2**31 - 1


def uniform_draws(seed: int, count: int) -> list[float]:
    """Numbers in [0, 1) that follow from the seed. Making a NumPy generator would take ten times as long."""
    bits = hashlib.shake_128(int(seed).to_bytes(8)).digest(4 * count)
    return [each / 2**32 for each in struct.unpack(f"<{count}I", bits)]


class Pasted(SceneSource):
    """Each scene shows one image of `source`, and has its labels. Training scenes go through the images endlessly."""

    source: SceneSource
    split: str

    def __len__(self) -> int:
        return TRAINING_SCENES if self.split == "train" else len(self.source)

    def label(self, index: int) -> Label:
        return self.source.label(index % len(self.source))

    def undecided(self, index: int) -> Sequence[int]:
        return self.source.undecided(index % len(self.source))

    def origin(self, index: int) -> int:
        return self.source.origin(index % len(self.source))

    def origin_period(self) -> int:
        return min(len(self), len(self.source))

    def made_from(self, index: int) -> tuple[SceneSource, int]:
        return self.source, index % len(self.source)

    def training_scenes(self) -> None:
        """None, as they would hold the very images that are scored."""
