"""Overlapping tiles, as SAHI cuts them. Lengths here are in a scene's pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

USUAL_OVERLAP = 0.2
TILES_ACROSS = 4
MOST_ENLARGED = 2.4


def usual_tile(size: Sequence[int], view: int) -> int:
    """A tile's side, for a scene of this width and height and a model that reads `view` pixels a side.

    It is a quarter of the scene. But a tile is never reduced to fit the model, nor enlarged more than 2.4 times.
    """
    return round(min(max(max(size) / TILES_ACROSS, view / MOST_ENLARGED), view))


class Tiling(NamedTuple):
    """The tiles of one side that cover a scene. The last of each row and column slides back to fit."""

    lefts: np.ndarray
    tops: np.ndarray
    width: int
    height: int

    @classmethod
    def of(cls, size: Sequence[int], side: int, overlap: float = USUAL_OVERLAP) -> "Tiling":
        """A scene that one tile would hold has none, as the view of the whole scene is that tile."""
        if side >= max(size):
            return cls(np.zeros(0, np.int64), np.zeros(0, np.int64), *size)
        stride = side - int(overlap * side)
        lefts, tops = (np.append(np.arange(0, length - side, stride), max(0, length - side)) for length in size)
        return cls(lefts, tops, min(side, size[0]), min(side, size[1]))

    def rectangles(self) -> np.ndarray:
        """(N, 4): x, y, width and height, row by row."""
        lefts, tops = np.meshgrid(self.lefts, self.tops)
        return np.column_stack([lefts.ravel(), tops.ravel(), np.tile([self.width, self.height], (lefts.size, 1))])
