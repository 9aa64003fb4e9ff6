"""Sources made of other sources."""

import inspect
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ave_env.scenes.crop import Crop
from ave_env.scenes.source import ENDLESS, IGNORED, SceneSource
from ave_env.support import AVEError, digest, require_count

TUNING_EVERY = 10
MOST_TUNING = 5000
MOST_SAMPLED = 10_000_000
USUAL_CROPS = 16
CROP_STEPS = (1024, 1024)
"""Crops are drawn on this grid rather than in pixels, so that objects can be placed without decoding the image."""


def _forwarded(name: str) -> Callable[..., Any]:
    def ask(self: "Derived", index: int, *arguments: Any, **keywords: Any) -> Any:
        source, index = self.locate(index)
        return getattr(source, name)(index, *arguments, **keywords)

    return ask


_ABOUT_A_SCENE = {
    name: _forwarded(name)
    for name, method in inspect.getmembers(SceneSource, inspect.isfunction)
    if "index" in inspect.signature(method).parameters
}
_Forwarding: Any = type("_Forwarding", (), _ABOUT_A_SCENE)


class Derived(_Forwarding, SceneSource):
    """Stands for another source. It takes all of its attributes, and passes on every question about a scene.

    Both follow from `SceneSource` itself, so a member that is added there needs no line here.
    """

    def __init__(self, source: SceneSource) -> None:
        self.source = source
        for name in inspect.get_annotations(SceneSource):
            setattr(self, name, getattr(source, name))

    def __len__(self) -> int:
        return len(self.source)

    def locate(self, index: int) -> tuple[SceneSource, int]:
        """The source that holds this scene, and its index there."""
        return self.source, index

    def made_from(self, index: int) -> tuple[SceneSource, int]:
        return self.locate(index)


class Subset(Derived):
    """Some of a source's scenes, in a given order."""

    def __init__(self, source: SceneSource, indices: np.ndarray) -> None:
        super().__init__(source)
        self.indices = np.asarray(indices)

    def __len__(self) -> int:
        return len(self.indices)

    def locate(self, index: int) -> tuple[SceneSource, int]:
        return self.source, int(self.indices[index])

    def training_scenes(self) -> SceneSource | None:
        return self.source.training_scenes()

    def fingerprint(self) -> str | None:
        whole = self.source.fingerprint()
        return whole and digest(whole, self.indices.tolist())


class Joined(Derived):
    """Sources end to end. They must number their classes alike."""

    def __init__(self, sources: Sequence[SceneSource]) -> None:
        super().__init__(sources[0])
        self.sources = sources
        self.provenance = [line for source in sources for line in source.provenance]
        self.augmented = any(source.augmented for source in sources)
        self.starts = [0, *accumulate(map(len, sources))]

    def __len__(self) -> int:
        return self.starts[-1]

    def locate(self, index: int) -> tuple[SceneSource, int]:
        part = bisect_right(self.starts, index) - 1
        return self.sources[part], index - self.starts[part]

    def origin(self, index: int) -> int:
        part = bisect_right(self.starts, index) - 1
        return super().origin(index) * len(self.sources) + part

    def origin_period(self) -> int:
        return self.source.origin_period() if len(self.sources) == 1 else len(self)

    def fingerprint(self) -> str | None:
        parts = [source.fingerprint() for source in self.sources]
        return digest(parts) if all(parts) else None


class Unlabelled(Joined):
    """The images of one or more sources, end to end, without their labels, objects or masks."""

    def __init__(self, sources: Sequence[SceneSource]) -> None:
        super().__init__(sources)
        self.labelled = "none"
        self.classes = None
        self.default_task = None
        self.default_budgets = None
        self.generated = False  # Each scene now costs a full-view pass.

    label = SceneSource.label
    objects = SceneSource.objects
    crowds = SceneSource.crowds
    undecided = SceneSource.undecided
    masks = SceneSource.masks
    questions = SceneSource.questions

    def training_scenes(self) -> SceneSource | None:
        training = self.source.training_scenes()
        return training and Unlabelled([training])


class RandomCrops(Derived):
    """Fixed off-centre crops of each scene, half of them flipped, so that an agent can't count on the middle.

    Each has its scene's shape and label.
    """

    def __init__(self, source: SceneSource, min_side: float, seed: int, crops: int = USUAL_CROPS) -> None:
        super().__init__(source)
        self.min_side = min_side
        self.seed = seed
        self.crops = crops

    def __len__(self) -> int:
        return len(self.source) * self.crops

    def locate(self, index: int) -> tuple[SceneSource, int]:
        return self.source, index // self.crops

    tiled = SceneSource.tiled
    questions = SceneSource.questions  # A crop may leave the answer out.

    def _crop(self, index: int) -> Crop:
        rng = np.random.default_rng([self.seed, index])
        kept = np.array(CROP_STEPS) * rng.uniform(self.min_side, 1)
        return Crop.random(CROP_STEPS, kept, rng)._replace(flipped=index % 2 == 0)

    def image(self, index: int, size: int) -> np.ndarray:
        return np.ascontiguousarray(self._crop(index).pixels(self.source.image(index // self.crops, size)))

    def objects(self, index: int) -> np.ndarray | None:
        objects = super().objects(index)
        return None if objects is None else self._crop(index).objects(np.reshape(objects, (-1, 5)))

    def crowds(self, index: int) -> np.ndarray | None:
        crowds = super().crowds(index)
        return None if crowds is None else self._crop(index).objects(np.reshape(crowds, (-1, 5)))

    def masks(self, index: int) -> np.ndarray | None:
        masks = super().masks(index)
        return None if masks is None else self._crop(index).masks(masks, masks.shape, IGNORED)

    def name(self, index: int) -> str:
        return f"{super().name(index)}, crop {index % self.crops}"


class _Rest(Derived):
    """All but the `held` scenes of each `period`, without listing them, as a generated source has billions."""

    def __init__(self, source: SceneSource, held: np.ndarray, period: int) -> None:
        super().__init__(source)
        self.held = held
        self._period = period
        self._kept = period - len(held)
        self._kept_before = (held - np.arange(len(held))).tolist()

    def __len__(self) -> int:
        return len(self.source) // self._period * self._kept

    def locate(self, index: int) -> tuple[SceneSource, int]:
        repeat, index = divmod(index, self._kept)
        return self.source, repeat * self._period + index + bisect_right(self._kept_before, index)

    def origin_period(self) -> int:
        return self._kept

    def fingerprint(self) -> str | None:
        whole = self.source.fingerprint()
        every_tenth = np.array_equal(self.held, TUNING_EVERY * np.arange(len(self.held)))
        return whole and digest(whole, "rest", len(self.held) if every_tenth else self.held.tolist())


def hold_out(source: SceneSource) -> tuple[Derived, Derived]:
    """Scenes to fit, and scenes to tune by. They share no origin, and are the same in every command.

    Every tenth origin is held out, or 5,000 evenly spaced ones if that is fewer.
    """
    if len(source) < 2:
        raise AVEError("Training needs at least two scenes, as every tenth is held out for tuning.")
    period = source.origin_period()
    if period > ENDLESS:  # Generated scenes come in no order.
        held = TUNING_EVERY * np.arange(MOST_TUNING)
        return _Rest(source, held, len(source)), Subset(source, held)
    origins = np.fromiter(map(source.origin, range(period)), np.int64, period)
    different = origins[np.sort(np.unique(origins, return_index=True)[1])]
    if len(different) == 1:  # The parts of one image can only be divided among themselves.
        period = min(len(source), TUNING_EVERY * MOST_TUNING) if len(source) > ENDLESS else len(source)
        different = origins = np.arange(period)
    step = max(TUNING_EVERY, len(different) / MOST_TUNING)
    chosen = np.arange(0, len(different), step)[:MOST_TUNING].astype(int)
    held = np.flatnonzero(np.isin(origins, different[chosen]))
    repeats = np.arange(min(len(source) // period, -(-MOST_TUNING // len(held))))
    return _Rest(source, held, period), Subset(source, (period * repeats[:, None] + held).ravel())


def sample(source: SceneSource, limit: int | None, seed: int) -> SceneSource:
    """`limit` scenes drawn at random, in their own order; the first few of a folder share one class."""
    if limit is not None:
        require_count("limit", limit)
    if limit is None or limit >= len(source):
        return source
    if limit > MOST_SAMPLED:
        raise AVEError(f"--limit is {limit:,}, and at most {MOST_SAMPLED:,} scenes can be drawn. Lower it.")
    drawn = Subset(source, np.sort(np.random.default_rng(seed).choice(len(source), limit, replace=False)))
    if source.provenance:
        read, *remarks = source.provenance
        drawn.provenance = f"{read} Using {limit:,} of them, drawn at random.", *remarks
    return drawn
