"""Collages that each show one image of the user's own data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ave_env.scenes.crop import Crop
from ave_env.scenes.generators.collage import SMALL_SIZE, SPACING, Collage, Print
from ave_env.scenes.generators.pasted import Pasted, uniform_draws
from ave_env.scenes.loaded import WHOLE, load_scene
from ave_env.scenes.source import SceneSource
from ave_env.support import AVEError, parse_settings

BACKGROUNDS = 1024
KEPT_BYTES = 2**28
"""Of decoded images."""


@dataclass(frozen=True, kw_only=True)
class CollageOf(Pasted, Collage):
    """One image of a labelled source, as a square print anywhere among the scraps. The scene has its labels.

    Drawing the clutter of a small scene takes longer than a small network takes to learn from it. So after one pass
    through the images, small training scenes reuse 1,024 backgrounds, and only the image and its place are new.
    """

    source: SceneSource
    target: float = 1 / 6
    _subject_count = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        source = self.source
        if source.labelled == "none":
            raise AVEError("A collage is pasted from labelled data, and this has no labels. Pass other data as from=.")
        boxed = source.labelled != "single" and source.objects(0) is not None
        inherited = ("labelled", "classes", "augmented", "default_model", "provenance")
        vars(self).update(
            {name: getattr(source, name) for name in inherited},
            note=f"These scenes are generated: each is one of {len(source):,} images, pasted among clutter.",
            default_task="search" if boxed else None,
            default_limit=None,
            default_budgets=None,
            generated=self.split == "train" and self.size <= SMALL_SIZE and not source.augmented,
        )

    def _heap(self) -> tuple[int, int]:
        return self._cells

    def _subjects(self, index: int, rng: np.random.Generator) -> list[Print]:
        return [Print(1, partial(self._pixels, index % len(self.source)))]

    def _pixels(self, number: int, across: int, size: int) -> np.ndarray:
        """An image with several labels is squashed, so that none is cropped away."""
        fit = "crop" if self.source.labelled == "single" else "squash"
        return load_scene(self.source, number, min(across, 4096), fit).pixels

    @cached_property
    def _backgrounds(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        return {}

    @cached_property
    def _decoded(self) -> dict[int, np.ndarray]:
        return {}

    def _background(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The pixels of a scene without its subject, and the cells where one could lie."""
        if number not in self._backgrounds:
            plan = self._plan(number)
            self._backgrounds[number] = self._drawn(plan.sheets + plan.prints[1:]), plan.free_cells
        return self._backgrounds[number]

    def _kept_pixels(self, number: int, across: int, size: int) -> np.ndarray:
        """At one size that serves every print."""
        if (pixels := self._decoded.get(number)) is None:
            pixels = self._pixels(number, math.ceil(SPACING * self.target * size), size)
            if len(self._decoded) * pixels.nbytes < KEPT_BYTES:
                self._decoded[number] = pixels
        return pixels

    def _reuses_background(self, index: int) -> bool:
        return self.generated and index >= len(self.source)

    def _on_background(self, index: int) -> tuple[np.ndarray, Crop]:
        """The background that this scene reuses, and its subject's place."""
        number, cell, *draws = uniform_draws(index, 5)
        background, free_cells = self._background(int(number * BACKGROUNDS))
        return background, self._place_in(free_cells[int(cell * len(free_cells))].tolist(), 1, draws)

    def _subject_place(self, index: int) -> Crop:
        return self._on_background(index)[1] if self._reuses_background(index) else self._plan(index).prints[0][0]

    def image(self, index: int, size: int) -> np.ndarray:
        if not self._reuses_background(index):
            return super().image(index, size)
        background, place = self._on_background(index)
        subject = Print(1, partial(self._kept_pixels, index % len(self.source)))
        return self._drawn([(place, subject)], background)

    def objects(self, index: int) -> np.ndarray | None:
        if self.labelled != "single":
            return self._in_scene(self.source.objects(index % len(self.source)), index)
        place = self._on_pixels(self._subject_place(index))
        return np.array([[*place[:4], self.label(index)]], np.float32)

    def crowds(self, index: int) -> np.ndarray | None:
        return self._in_scene(self.source.crowds(index % len(self.source)), index)

    def _in_scene(self, rows: Any, index: int) -> np.ndarray | None:
        if rows is None:
            return None
        return self._pasted(WHOLE.objects(np.reshape(rows, (-1, 5))), self._subject_place(index))

    def name(self, index: int) -> str:
        return f"collage of {self.source.name(index % len(self.source))}"

    def fingerprint(self) -> str | None:
        pasted = self.source.fingerprint()
        reuse = [BACKGROUNDS] if self.generated else []
        return pasted and self._settings_digest(pasted, *reuse)


def parse_collage(options: str, split: str, open_source: Callable[[str, str], SceneSource]) -> Collage:
    """From the part of `collage:size=4096,from=PATH` after the colon."""
    kinds: dict[str, Callable] = {"split": str.lower, "from": str, "target": float}
    kinds |= dict.fromkeys(("size", "distractors", "sheets"), int)
    settings: dict = {"split": split} | parse_settings("Collage", options, kinds, example="collage:distractors=16")
    if (data := settings.pop("from", None)) is None:
        return Collage(**settings)
    return CollageOf(source=open_source(data, settings["split"]), **settings)
