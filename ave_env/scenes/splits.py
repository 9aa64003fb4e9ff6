"""Sources made of other sources."""

from collections.abc import Sequence

import numpy as np

from ave_env.errors import AVEError, require_count
from ave_env.files import digest
from ave_env.scenes.source import SceneSource, Subset

TUNING_EVERY = 10
MOST_TUNING = 5000


class Unlabelled(SceneSource):
    """The images of one or more sources, end to end, without their labels."""

    labelled = "none"

    def __init__(self, sources: Sequence[SceneSource]) -> None:
        self.sources, self.fit, self.fits = sources, sources[0].fit, sources[0].fits
        self.default_model = sources[0].default_model
        self.starts = np.cumsum([0, *map(len, sources)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def _find(self, index: int) -> tuple[SceneSource, int]:
        part = int(np.searchsorted(self.starts, index, side="right")) - 1
        return self.sources[part], index - int(self.starts[part])

    def image(self, index: int, size: int) -> np.ndarray:
        source, index = self._find(index)
        return source.image(index, size)

    def name(self, index: int) -> str:
        source, index = self._find(index)
        return source.name(index)

    def fingerprint(self) -> str | None:
        parts = [source.fingerprint() for source in self.sources]
        return digest(parts) if all(parts) else None


class _Rest(Subset):
    """All but the tuning scenes, without listing them, as a generated source has billions."""

    def __init__(self, source: SceneSource, held: int) -> None:
        super().__init__(source, np.empty(0, np.int64))
        self.held = held

    def __len__(self) -> int:
        return len(self.source) - self.held

    def original(self, index: int) -> int:
        return index + min(index // (TUNING_EVERY - 1) + 1, self.held)

    def fingerprint(self) -> str | None:
        whole = self.source.fingerprint()
        return whole and digest(whole, "rest", self.held)


def hold_out(source: SceneSource) -> tuple[Subset, Subset]:
    """Scenes to fit, and scenes to tune by: every tenth, up to 5,000. The same ones in every command."""
    if len(source) < 2:
        raise AVEError("Training needs at least two scenes, as every tenth is held out for tuning.")
    tuning = np.arange(0, min(len(source), TUNING_EVERY * MOST_TUNING), TUNING_EVERY)
    return _Rest(source, len(tuning)), Subset(source, tuning)


def sample(source: SceneSource, limit: int | None, seed: int) -> SceneSource:
    """`limit` scenes drawn at random, in their own order; the first few of a folder share one class."""
    if limit is not None:
        require_count("limit", limit)
    if limit is None or limit >= len(source):
        return source
    return Subset(source, np.sort(np.random.default_rng(seed).choice(len(source), limit, replace=False)))
