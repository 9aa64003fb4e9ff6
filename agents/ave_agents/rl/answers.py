"""Labels for unlabelled scenes, so that all the crops of a scene share one full-view pass."""

import numpy as np

from ave_agents.referee import Referee
from ave_env.scenes.source import SceneSource
from ave_env.world import World


class Answered(SceneSource):
    """A world's scenes, each labelled by its observer's answer from the full view, when first asked."""

    def __init__(self, world: World) -> None:
        self.world, self.source = world, world.source
        self.fit, self.fits = world.source.fit, world.source.fits
        self._answers: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self.source)

    def image(self, index: int, size: int) -> np.ndarray:
        return self.source.image(index, size)

    def label(self, index: int) -> int:
        if index not in self._answers:
            with Referee(self.world, np.array([index])) as referee:
                self._answers[index] = int(referee.truth()[0])
        return self._answers[index]

    def name(self, index: int) -> str:
        return self.source.name(index)
