"""What a search of one picture came to."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ave_scenarios.reporting import ANSWER, new_figure, outline, printable, shortened, styled

Box = tuple[int, int, int, int]
DOTS_PER_INCH = 100
NARROWEST = 4.8
TITLE_HEIGHT = 0.45
"""These two are in inches."""
MOST_NAMED = 20
MOST_COUNTED = 5


class Detection(NamedTuple):
    """One object."""

    box: Box
    """x, y, width and height, in the upright picture's pixels."""
    confidence: float
    """From 0 to 1. It is the detector's own score, and not the chance of being right."""
    label: str
    """The phrase that it matches, or the detector's class."""


@dataclass(frozen=True)
class Found:
    """It is true if something was found."""

    words: str
    """What was looked for, with commas between the phrases. It is empty for all of a model's classes."""
    box: Box | None
    """The likeliest one's x, y, width and height, in the upright picture's pixels. None if nothing is likely enough."""
    confidence: float
    """That of the likeliest box, from 0 to 1."""
    tokens: int
    """Those that were sensed."""
    gflops: float | None
    """What the detector computed. None for a function that doesn't say."""
    best_guess: Box | None
    """The likeliest box, however unlikely it is. None if the detector gave none."""
    size: tuple[int, int]
    """The picture's width and height."""
    detections: list[Detection]
    """All over the threshold, the likeliest first."""
    complete: bool
    """Whether every tile was looked at. Otherwise the effort or the budget ended the search."""
    unseen: float
    """The share of the picture, from 0 to 1, that was never seen at its full resolution."""
    glimpses: list[Box] = field(repr=False)
    """The views after the one of the whole picture, in order."""
    overview: np.ndarray = field(repr=False, compare=False)
    """The picture, reduced."""

    def __bool__(self) -> bool:
        return self.box is not None

    def __str__(self) -> str:
        if self.best_guess is None:
            return f"not found. {self._extent()}"
        x, y, width, height = self.best_guess
        best = f"x {x}, y {y}, width {width}, height {height}, with confidence {self.confidence:.3f}"
        if self:
            return f"{self._counts()}; the best is {best}. {self._extent()}"
        return f"not found; the best guess is {best}. {self._extent()}"

    def _counts(self) -> str:
        counts = Counter(each.label for each in self.detections)
        named = [f"{count:,} × {printable(label)}" for label, count in counts.most_common(MOST_COUNTED)]
        if more := len(self.detections) - sum(count for _, count in counts.most_common(MOST_COUNTED)):
            named.append(f"{more:,} more")
        return ", ".join(named)

    def _extent(self) -> str:
        views = f"{1 + len(self.glimpses):,} view{'s' * bool(self.glimpses)} ({self.tokens:,} tokens)"
        if self.complete:
            return f"All was searched, in {views}."
        unseen = f", with {math.ceil(100 * self.unseen)}% never seen closely" if self.unseen else ""
        return f"The budget ended the search at {views}{unseen}."

    def as_dict(self) -> dict[str, Any]:
        """As `ave find` writes it to JSON."""
        plain = {name: value for name, value in vars(self).items() if name != "overview"}
        return {"found": bool(self)} | plain | {"detections": [each._asdict() for each in self.detections]}

    @styled
    def figure(self) -> Figure:
        """A Matplotlib figure: the views in white, and what was found in orange."""
        width, height = self.size
        inches = max(NARROWEST, max(self.overview.shape) / DOTS_PER_INCH) * np.divide(self.size, max(self.size))
        room = np.maximum(inches, (NARROWEST, 1))
        figure = new_figure(room[0], room[1] + TITLE_HEIGHT)
        figure.set_layout_engine("none")
        axes = figure.add_axes((0, 0, 1, room[1] / (room[1] + TITLE_HEIGHT)))
        axes.imshow(self.overview, extent=(0, width, height, 0))
        axes.set_axis_off()
        outline(axes, np.reshape(self.glimpses, (-1, 4)), "white", 1)
        outline(axes, np.reshape([each.box for each in self.detections], (-1, 4)), ANSWER, 1.5)
        tag = {"facecolor": ANSWER, "edgecolor": "none", "pad": 1}
        for (x, y, across, _), confidence, label in reversed(self.detections[:MOST_NAMED]):
            has_room = x < 0.8 * width
            sideways = "left" if has_room else "right"
            upwards = "bottom" if y > 0.05 * height else "top"
            text = f"{shortened(printable(label), 24)} {confidence:.2f}"
            axes.text(
                x if has_room else x + across, y, text, ha=sideways, va=upwards, size=7, bbox=tag, parse_math=False
            )
        outcome = self._counts() if self else f"Not found: {printable(self.words) or 'any object'}"
        if not self and self.best_guess:
            outline(axes, np.array([self.best_guess]), ANSWER, 0.6)
            outcome = f"{shortened(outcome, 36)}. Orange is the best guess."
        axes.set(xlim=(0, width), ylim=(height, 0))
        figure.suptitle(
            f"{shortened(outcome, 70)}\n{self._extent()}",
            y=1 - 0.06 / (room[1] + TITLE_HEIGHT),
            fontsize=7.5,
            parse_math=False,
        )
        return figure
