"""Generated scenes in which the answer is small: easy to find from afar, legible only from close by."""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass, fields, replace
from functools import cache, cached_property
from importlib import import_module
from typing import Any

import numpy as np

from ave_env.scenes.generators.pasted import TRAINING_SCENES
from ave_env.scenes.source import SceneSource
from ave_env.support import digest, parse_settings, require_between, require_choice, require_count

SIZE = 128
GREY = 110
PERIOD = 3.6
"""Of the stripes, in pixels. A 4×4 grid of 8 px patches averages 4 px at a time, which all but erases them."""
PALETTES = {
    "usual": [[190, 80, 80], [80, 175, 80], [80, 100, 190], [165, 165, 75], [70, 165, 175], [150, 80, 185]],
    "colour-blind": [[215, 90, 45], [80, 100, 190], [70, 165, 200], [70, 130, 195]],
}
"""The target's colour, and then the others'. Red against blues stays plain with any one kind of cone missing."""
STRIPE_COLOURS = {"grey": np.array([55, 55, 55]), "tinted": np.array([0, 62, -62])}
PHASES = 8
SPLIT_SIZES = {"train": TRAINING_SCENES, "val": 2000, "test": 2000}


@cache
def _kernel() -> Any:
    """Loaded only when a scene is drawn, as Numba takes a second to import."""
    return import_module("ave_env.scenes.generators.needle_kernel")


@dataclass(frozen=True)
class Needle(SceneSource):
    """One red tile among tiles of other colours. All are striped; the class is the red one's stripes."""

    split: str = "train"
    """`train` is endless. The 2,000 `test` scenes, also called `val`, come from other seeds."""
    class_count: int = 10
    """Half are grey stripes and half tinted, at evenly spaced angles."""
    distractors: int = 8
    """The number of tiles beside the target."""
    target: float = 1 / 16
    """A tile's side, as a fraction of the scene."""
    similarity: float = 0.0
    """Moves the distractors' colours towards the target's, from 0 to 1."""
    noise: float = 8.0
    """The deviation of each pixel's noise, in grey levels."""
    palette: str = "usual"
    """With `colour-blind`, the target is vermilion and all other tiles are blue."""

    fit = "crop"
    generated = True
    default_model = "needle-vit"

    def __post_init__(self) -> None:
        require_choice("split", self.split, SPLIT_SIZES)
        require_choice("palette", self.palette, PALETTES)
        require_count("class_count", self.class_count, 2, 64)
        require_between("target", self.target, 1 / 32, 1 / 4)
        require_count("distractors", self.distractors, 0, self._cells**2 - 1)
        require_between("similarity", self.similarity, 0, 1)
        require_between("noise", self.noise, 0, 64)

    @classmethod
    def parse(cls, options: str, split: str) -> "Needle":
        """From the part of `needle:distractors=16,target=0.05` after the colon."""
        kinds: dict[str, Callable] = {field.name: type(field.default) for field in fields(cls)}
        settings: dict = {"split": split}
        return cls(**settings | parse_settings("Needle", options.lower(), kinds, example="needle:distractors=16"))

    @cached_property
    def classes(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"{colour} {math.degrees(angle):.0f}°" for colour, angle in self._stripes)

    @cached_property
    def _stripes(self) -> list[tuple[str, float]]:
        angles = math.ceil(self.class_count / 2)
        every = [(colour, math.pi * turn / angles) for colour in STRIPE_COLOURS for turn in range(angles)]
        return every[: self.class_count]

    @cached_property
    def _side(self) -> int:
        return round(self.target * SIZE)

    @cached_property
    def _cells(self) -> int:
        return SIZE // (2 * self._side)

    @cached_property
    def _textures(self) -> tuple[np.ndarray, np.ndarray]:
        """A sheet of noise to cut backgrounds from, and tiles by (colour, class, phase)."""
        rng = np.random.default_rng(0)
        y, x = np.mgrid[: self._side, : self._side]
        phases = np.arange(PHASES)[:, None, None] / PHASES
        stripes = np.stack([
            np.sin(2 * np.pi * ((y * math.cos(angle) + x * math.sin(angle)) / PERIOD + phases))[..., None]
            * STRIPE_COLOURS[colour]
            for colour, angle in self._stripes
        ])  # fmt: skip
        colours = np.array(PALETTES[self.palette])
        colours = colours + self.similarity * (colours[0] - colours)
        noise = rng.normal(0, self.noise, (2 * SIZE, 2 * SIZE, 3))
        sheet = (GREY + noise).clip(0, 255).astype(np.uint8)
        tiles = (colours[:, None, None, None, None] + stripes).astype(np.int16) - GREY
        return sheet, tiles

    def _first_counter(self, index: int) -> int:
        """A scene's random numbers are hashes of the counters from here on, which is quicker than a generator."""
        return ((self.split != "train") << 48) + (int(index) << 16)

    def __len__(self) -> int:
        return SPLIT_SIZES[self.split]

    def image(self, index: int, size: int) -> np.ndarray:
        return _kernel().draw(self._first_counter(index), *self._textures, 1 + self.distractors, self._cells)

    def label(self, index: int) -> int:
        return _kernel().bits(self._first_counter(index)) % self.class_count

    def name(self, index: int) -> str:
        return f"needle {self.split} {index}"

    def objects(self, index: int) -> np.ndarray:
        first = self._first_counter(index)
        return _kernel().target(first, 1 + self.distractors, self._cells, self._side, SIZE, self.class_count)

    def training_scenes(self) -> "Needle":
        return replace(self, split="train")

    def fingerprint(self) -> str | None:
        if type(self) is not Needle:  # A subclass draws other scenes from the same settings.
            return None
        # Stored agents and tunings know the usual palette's scenes by the other settings alone.
        settings = astuple(self)[:-1] if self.palette == "usual" else astuple(self)
        return digest("needle", settings)
