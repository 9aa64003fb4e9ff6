"""Cluttered MNIST, from "Recurrent Models of Visual Attention" (Mnih et al., 2014)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ave_env.scenes.generators.pasted import Pasted, uniform_draws
from ave_env.scenes.source import SceneSource
from ave_env.support import AVEError, digest, parse_settings, require_choice, require_count

DIGIT = 28
PIECE = 8
PAPER_DISTRACTORS = {60: 4, 100: 8}
"""By the scene's size."""
VERSION = 1


@dataclass(frozen=True)
class ClutteredMNIST(Pasted):
    """A 28 px digit anywhere on black, among 8 px pieces of other digits of the same split."""

    source: SceneSource
    split: str = "train"
    """`train` is endless. Any other shows each digit once, always in the same scene."""
    size: int = 100
    distractors: int = 8

    fit = "crop"
    generated = True

    def __post_init__(self) -> None:
        require_choice("split", self.split, ("train", "val", "test"))
        require_count("size", self.size, DIGIT, 1024)
        require_count("distractors", self.distractors, 0, 256)  # More could overflow the sum of their ink.
        if self.source.labelled != "single" or len(self.source) < 2:
            raise AVEError("cluttered-mnist needs two or more digits, with one label each. Pass MNIST as from=.")
        names = self.source.classes or "0123456789"
        classes = tuple(name.partition(" - ")[0] for name in names)  # torchvision has "0 - zero".
        vars(self).update(classes=classes, provenance=self.source.provenance)

    @cached_property
    def _decoded(self) -> dict[int, np.ndarray]:
        return {}

    def _digit(self, number: int) -> np.ndarray:
        """Grey pixels (28, 28). Each is decoded once, as a scene needs nine."""
        if number not in self._decoded:
            pixels = self.source.image(number, 2 * DIGIT)
            if pixels.shape[:2] != (DIGIT, DIGIT):
                raise AVEError(
                    f"cluttered-mnist needs images of 28×28 pixels, and {self.source.name(number)} isn't one. "
                    "Pass MNIST as from=, or paste other images with collage:from=PATH."
                )
            self._decoded[number] = pixels.mean(2).round().astype(np.uint8)
        return self._decoded[number]

    def _draws(self, index: int, count: int) -> list[list[float]]:
        """Five random numbers for each of the first things in a scene: the digit, and then the pieces."""
        draws = uniform_draws(2 * int(index) + (self.split == "train"), 5 * count)
        return [draws[first : first + 5] for first in range(0, len(draws), 5)]

    def _corner(self, draws: list[float], side: int) -> tuple[int, int]:
        room = self.size - side + 1
        return int(draws[0] * room), int(draws[1] * room)

    def image(self, index: int, size: int) -> np.ndarray:
        import cv2

        count = len(self.source)
        own, *others = self._draws(index, 1 + self.distractors)
        ink = np.zeros((self.size, self.size), np.uint16)
        x, y = self._corner(own, DIGIT)
        ink[y : y + DIGIT, x : x + DIGIT] = self._digit(index % count)
        for draws in others:
            other = self._digit((index + 1 + int(draws[2] * (count - 1))) % count)
            left, top = (int(draw * (DIGIT - PIECE + 1)) for draw in draws[3:])
            x, y = self._corner(draws, PIECE)
            ink[y : y + PIECE, x : x + PIECE] += other[top : top + PIECE, left : left + PIECE]
        return cv2.cvtColor(cv2.convertScaleAbs(ink), cv2.COLOR_GRAY2RGB)  # Overlapping ink saturates at white.

    def objects(self, index: int) -> np.ndarray:
        x, y = self._corner(self._draws(index, 1)[0], DIGIT)
        box = [length / self.size for length in (x, y, DIGIT, DIGIT)]
        return np.array([[*box, self.label(index)]], np.float32)

    def name(self, index: int) -> str:
        return f"cluttered {self.source.name(index % len(self.source))}"

    def fingerprint(self) -> str | None:
        digits = self.source.fingerprint()
        return digits and digest("cluttered-mnist", VERSION, self.split == "train", self.size, self.distractors, digits)


def parse_cluttered_mnist(
    options: str,
    split: str,
    open_source: Callable[[str, str], SceneSource],
    download: Callable[[str, str], SceneSource],
) -> ClutteredMNIST:
    """From the part of `cluttered-mnist:from=PATH,size=60` after the colon. The paper's sizes have its clutter."""
    kinds: dict[str, Callable] = {"split": str.lower, "from": str, "size": int, "distractors": int}
    settings: dict = {"split": split}
    settings |= parse_settings("cluttered-mnist", options, kinds, example="cluttered-mnist:size=60")
    data = settings.pop("from", None)
    if settings.get("size") in PAPER_DISTRACTORS:
        settings.setdefault("distractors", PAPER_DISTRACTORS[settings["size"]])
    digits = download("mnist", settings["split"]) if data is None else open_source(data, settings["split"])
    return ClutteredMNIST(digits, **settings)
