"""Generated wide scenes, in which real photographs lie small among clutter."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ave_env.scenes.content import Kind, key
from ave_env.scenes.crop import Crop
from ave_env.scenes.generators.pasted import TRAINING_SCENES
from ave_env.scenes.generators.samples import photograph
from ave_env.scenes.loaded import reduced
from ave_env.scenes.source import Label, SceneSource
from ave_env.support import digest, require_between, require_choice, require_count

SUBJECTS = {
    "cat": [("chelsea.png", Crop(0.04, 0, 0.84, 1))],
    "cup": [("coffee.png", Crop(0.2, 0.02, 0.57, 0.84))],
    "person": [("astronaut.png", Crop(0.03, 0, 0.72, 0.85)), ("camera.png", Crop(0, 0.1, 0.66, 0.75))],
}
"""For each class, photographs that scikit-image installs, and the part of each that its subject fills."""
WALL = "brick.png"
TEXTURES = (WALL, "grass.png", "gravel.png")
SCRAPS = ("coins.png", "hubble_deep_field.jpg", "ihc.png", "retina.jpg", "rocket.jpg", *TEXTURES)
"""None of these shows a subject's class."""
ASPECT = 1.5
CONTRAST = 0.25
SPACING = 1.2
"""A print has a cell of this many times `target` to itself, so that none overlap."""
SUBJECTS_EACH = 2
SPLIT_SIZES = {"train": TRAINING_SCENES, "val": 2000, "test": 2000}
SMALL_SIZE = 256
MAX_SIZE = 12_288
VERSION = 1


class Print(NamedTuple):
    """Something to paste."""

    aspect: float
    pixels: Callable[[int, int], np.ndarray]
    """At about this many pixels across, or at as many as it has, for a scene of this width."""
    objects: np.ndarray = np.zeros((0, 5), np.float32)


class Plan(NamedTuple):
    sheets: list[tuple[Crop, Print]]
    prints: list[tuple[Crop, Print]]
    """Each with its place, as fractions of the scene's width and height. The subjects come first."""
    free_cells: np.ndarray
    """The corners (N, 2) of the heap's cells that hold no scrap."""


@cache
def _material(file: str, size: int) -> np.ndarray:
    """The photograph for a scene of this width. Reducing it anew would be most of the work of a small one."""
    pixels = photograph(file)
    scale = min(1, size / min(pixels.shape[:2])) if size <= SMALL_SIZE else 1
    return reduced(pixels, *(round(scale * length) for length in pixels.shape[:2]))


def _cut(file: str, part: Crop, label: int | None = None) -> Print:
    height, width = part.pixels(photograph(file)).shape[:2]
    cut = Print(width / height, lambda across, size: part.pixels(_material(file, size)))
    return cut if label is None else cut._replace(objects=np.array([[0, 0, 1, 1, label]], np.float32))


def _scrap(rng: np.random.Generator) -> Print:
    side = rng.uniform(0.5, 0.9)
    x, y = rng.uniform(0, 1 - side, 2)
    return _cut(SCRAPS[rng.integers(len(SCRAPS))], Crop(x, y, side, side, rng.random() < 0.5))


def _sheet(file: str, width: float, height: float, lightness: float, rng: np.random.Generator) -> tuple[Crop, Print]:
    """A faint, tinted texture of this size, anywhere in the scene."""
    place = Crop(rng.uniform(0, 1 - width), rng.uniform(0, 1 - height), width, height)
    tint = lightness + rng.uniform(-10, 10, 3)

    def pixels(across: int, size: int) -> np.ndarray:
        texture = Crop(0, 0, width, height / ASPECT).pixels(_material(file, size))[..., 0]
        shades = CONTRAST * (np.arange(256)[:, None] - texture.mean()) + tint
        return shades.clip(0, 255).astype(np.uint8).take(texture, axis=0)

    return place, Print(width / height * ASPECT, pixels)


@dataclass(frozen=True)
class Collage(SceneSource):
    """A heap of small prints on a wide wall. Two show subjects of different classes; the rest are scraps.

    From afar the heap can be found, but not what each print shows.
    """

    split: str = "train"
    """`train` is endless. `val` and `test` have 2,000 scenes each, from other seeds."""
    size: int = 1536
    """The width, in pixels. The layout is the same at every size."""
    target: float = 1 / 16
    """About a print's side, as a fraction of the width."""
    distractors: int = 6
    """The prints that are scraps of other photographs."""
    sheets: int = 4
    """Large pieces of other textures, behind the prints."""

    labelled = "multi"
    classes = tuple(SUBJECTS)
    fit = "keep"
    default_task = "search"
    default_limit = 64
    default_budgets = (98, 147, 196)
    note = (
        f"These scenes are generated, and all their targets are pasted from only {sum(map(len, SUBJECTS.values()))} "
        "photographs. The intervals cover where things fall, and say nothing of other photographs."
    )
    _subject_count = SUBJECTS_EACH

    def __post_init__(self) -> None:
        require_choice("split", self.split, SPLIT_SIZES)
        require_count("sheets", self.sheets, 0, 64)
        require_count("size", self.size, 96, MAX_SIZE)
        require_between("target", self.target, 1 / 64, 1 / 3 if self._subject_count > 1 else 1 / 2)
        require_count("distractors", self.distractors, 0, math.prod(self._cells) - self._subject_count)

    @property
    def _cells(self) -> tuple[int, int]:
        """The columns and rows of the scene."""
        return int(1 / (SPACING * self.target)), int(1 / (ASPECT * SPACING * self.target))

    def _heap(self) -> tuple[int, int]:
        """The columns and rows among which the prints lie."""
        count = self._subject_count + self.distractors
        rows = min(self._cells[1], max(math.isqrt(count), math.ceil(count / self._cells[0])))
        return math.ceil(count / rows), rows

    def _subjects(self, index: int, rng: np.random.Generator) -> list[Print]:
        subjects = []
        for label in np.sort(rng.permutation(len(SUBJECTS))[:SUBJECTS_EACH]).tolist():
            choices = SUBJECTS[self.classes[label]]
            file, part = choices[rng.integers(len(choices))]
            subjects.append(_cut(file, part._replace(flipped=rng.random() < 0.5), label))
        return subjects

    def _plan(self, index: int) -> Plan:
        rng = np.random.default_rng([[*SPLIT_SIZES].index(self.split), index])
        sheets = [_sheet(WALL, 1, 1, rng.uniform(205, 228), rng)]
        prints = self._subjects(index, rng) + [_scrap(rng) for _ in range(self.distractors)]
        heap = self._heap()
        corner = rng.random(2) * (1 - np.multiply(self._cell, heap))
        rows, columns = np.divmod(rng.permutation(math.prod(heap)), heap[0])
        cells = corner + self._cell * np.column_stack([columns, rows])
        placed = []
        for each, cell in zip(prints, cells.tolist(), strict=False):
            placed.append((self._place_in(cell, each.aspect, rng.random(3).tolist()), each))
        for width, height in rng.uniform(0.2, 0.6, (self.sheets, 2)).tolist():
            sheets.append(_sheet(TEXTURES[rng.integers(len(TEXTURES))], width, height, rng.uniform(80, 220), rng))
        return Plan(sheets, placed, np.delete(cells, np.s_[self._subject_count : len(prints)], axis=0))

    @property
    def _cell(self) -> tuple[float, float]:
        """A cell's width and height, as fractions of the scene's."""
        return SPACING * self.target, SPACING * self.target * ASPECT

    def _place_in(self, corner: Sequence[float], aspect: float, draws: Sequence[float]) -> Crop:
        """A print's place in the cell that has this corner, from three uniform numbers."""
        cell_width, cell_height = self._cell
        side = self.target * (0.9 + 0.2 * draws[0])
        width = side * aspect**0.5
        height = side * ASPECT / aspect**0.5
        shrink = max(1, width / cell_width, height / cell_height)
        width /= shrink
        height /= shrink
        x = corner[0] + draws[1] * (cell_width - width)
        y = corner[1] + draws[2] * (cell_height - height)
        return Crop(x, y, width, height)

    @property
    def _shape(self) -> tuple[int, int]:
        return round(self.size / ASPECT), self.size

    def _on_pixels(self, place: Crop) -> Crop:
        """The same place, with its edges between pixels, so that a box is exactly its print."""
        height, width = self._shape
        top = round(place.y * height)
        left = round(place.x * width)
        rows = max(1, round((place.y + place.height) * height) - top)
        columns = max(1, round((place.x + place.width) * width) - left)
        return Crop.at(self._shape, (top, left), (rows, columns))

    def __len__(self) -> int:
        return SPLIT_SIZES[self.split]

    def image(self, index: int, size: int) -> np.ndarray:
        plan = self._plan(index)
        return self._drawn(plan.sheets + plan.prints)

    def _drawn(self, layers: list[tuple[Crop, Print]], under: np.ndarray | None = None) -> np.ndarray:
        import cv2

        scene = np.empty((*self._shape, 3), np.uint8) if under is None else under.copy()
        for place, each in layers:
            covered = self._on_pixels(place).pixels(scene)
            pixels = each.pixels(covered.shape[1], self.size)
            resampling = cv2.INTER_AREA if len(pixels) > len(covered) else cv2.INTER_LINEAR
            covered[:] = cv2.resize(pixels, covered.shape[1::-1], interpolation=resampling)
        return scene

    def objects(self, index: int) -> np.ndarray | None:
        """The box of a subject is its whole print."""
        subjects = self._plan(index).prints[: self._subject_count]
        return np.vstack([self._pasted(each.objects, place) for place, each in subjects])

    def _pasted(self, objects: np.ndarray, place: Crop) -> np.ndarray:
        x, y, width, height, _ = self._on_pixels(place)
        return (objects * (width, height, width, height, 1) + (x, y, 0, 0, 0)).astype(np.float32)

    def label(self, index: int) -> Label:
        return [int(each.objects[0, 4]) for _, each in self._plan(index).prints[:SUBJECTS_EACH]]

    def name(self, index: int) -> str:
        return f"collage {self.split} {index}"

    def content_keys(self, index: int) -> list[int]:
        """A scene is the same at every size."""
        settings = VERSION, self.split, self.target, self.distractors, self.sheets
        return [key(Kind.FILE, digest("collage", settings, index).encode())] if type(self) is Collage else []

    def training_scenes(self) -> SceneSource | None:
        return replace(self, split="train")

    def fingerprint(self) -> str | None:
        # A subclass draws other scenes from the same settings.
        return self._settings_digest() if type(self) is Collage else None

    def _settings_digest(self, *more: object) -> str:
        return digest("collage", VERSION, self.split, self.size, self.target, self.distractors, self.sheets, *more)
