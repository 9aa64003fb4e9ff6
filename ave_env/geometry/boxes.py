"""A box is (x, y, side), its top-left corner and width as fractions of the scene's longer side.

A scene that keeps its shape lies in the top-left of the unit square. Its extent is its width and height there.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ave_env.support import Array, AVEError, like, namespace

MAX_BUDGET = 2**25
"""Tokens in an episode. Tiling a gigapixel scene with 320 px views of 576 tokens takes under a third of it."""
MAX_PATCHES = 4096
"""The same, for an observer that reads patches, as it may attend to all of them at once."""
SQUARE = (1.0, 1.0)
Extent = Array
"""A width and a height; or, with boxes whose first axis runs over B scenes, (B, 2)."""


class Layout(NamedTuple):
    """The patch boxes of B scenes. Where scenes have different counts, `mask` marks the real ones."""

    boxes: Array
    """float32 (B, T, 3): x, y and side."""
    mask: Array
    """bool (B, T)."""

    @classmethod
    def full(cls, boxes: np.ndarray) -> "Layout":
        """Boxes (B, T, 3) that are all real."""
        return cls(np.array(boxes, np.float32), np.ones(boxes.shape[:2], bool))

    @classmethod
    def repeat(cls, boxes: np.ndarray, count: int) -> "Layout":
        """The same (T, 3) boxes for each of `count` scenes."""
        return cls.full(np.broadcast_to(boxes, (count, *boxes.shape)))

    @classmethod
    def stack(cls, scenes: Sequence[np.ndarray]) -> "Layout":
        """One (T, 3) array of boxes for each scene, padded to the longest."""
        counts = np.array([len(boxes) for boxes in scenes])
        mask = np.arange(counts.max()) < counts[:, None]
        padded = np.zeros((*mask.shape, 3), np.float32)
        padded[mask] = np.concatenate(scenes)
        return cls(padded, mask)


def centred(points: Array, side: Array, extent: Extent = SQUARE) -> Array:
    """Boxes (..., 3) of these sides (...) around the points (..., 2), slid inside the scene."""
    return slid_inside(namespace(side).concat([points - side[..., None] / 2, side[..., None]], axis=-1), extent)


def centres(boxes: Array) -> Array:
    return boxes[..., :2] + boxes[..., 2:] / 2


def widened(boxes: np.ndarray, least: float, extent: Extent = SQUARE) -> np.ndarray:
    """With each box whose side is under `least` grown to that about its centre, and slid inside the scene."""
    grown = centred(centres(boxes), np.maximum(boxes[..., 2], least), extent)
    return np.where(boxes[..., 2:] < least, grown, boxes)


def aligned(extent: Extent, boxes: Array) -> Array:
    """The extent as an array that broadcasts against the corners of these boxes."""
    extent = np.asarray(extent, np.float64)
    if extent.ndim == 2:
        if boxes.ndim > 1 and len(boxes) not in (1, len(extent)):
            raise AVEError(f"These {len(extent)} scenes each have a shape, so give a row for each, not {len(boxes)}.")
        extent = extent.reshape(len(extent), *[1] * (boxes.ndim - 2), 2)
    xp = namespace(boxes)
    return xp.astype(like(extent, boxes), xp.result_type(boxes.dtype, xp.float32))


def slid_inside(boxes: Array, extent: Extent = SQUARE) -> Array:
    """Slide rather than crop, so that a box stays square. One that can't fit sticks out below, or on the right."""
    xp = namespace(boxes)
    side = xp.clip(boxes[..., 2:], 0.0, 1.0)
    room = 1 - side if extent is SQUARE else xp.clip(aligned(extent, boxes) - side, 0.0, 1.0)
    return xp.concat([xp.minimum(xp.clip(boxes[..., :2], 0.0, 1.0), room), side], axis=-1)


def carried(patches: np.ndarray, glimpse_tokens: int, old: Extent, new: Extent) -> np.ndarray:
    """The patches (B, T, 3) of whole glimpses, moved to where the same actions would put them on other scenes."""
    count = patches.shape[1] // glimpse_tokens
    groups = patches[:, : count * glimpse_tokens].reshape(len(patches), count, glimpse_tokens, 3)
    glimpses = groups[:, :, 0] * np.array([1, 1, math.isqrt(glimpse_tokens)], np.float32)
    there = centred(centres(glimpses) / aligned(old, glimpses) * aligned(new, glimpses), glimpses[..., 2], new)
    moved = patches.copy()
    moved[:, : count * glimpse_tokens] += (there - glimpses).repeat(glimpse_tokens, axis=1)
    return moved


def outside(extents: np.ndarray, size: int) -> np.ndarray:
    """Which cells (B, size, size) of a map of the unit square have their middles outside scenes of these extents."""
    beyond = (np.arange(size) + 0.5) / size > extents[..., None]
    beyond[..., 0] = False  # However thin a scene is, it has a row.
    return beyond[:, 1, :, None] | beyond[:, 0, None, :]


def unit_grid(cells: int) -> np.ndarray:
    """The (cells², 3) boxes of a square grid over the scene, row by row."""
    return _unit_grid(cells).copy()


@lru_cache(maxsize=64)
def _unit_grid(cells: int) -> np.ndarray:
    y, x = np.divmod(np.arange(cells * cells), cells)
    return (np.stack([x, y, np.ones_like(x)], axis=-1) / cells).astype(np.float32)


def within(boxes: Array, frame: Array) -> Array:
    """`boxes` given as fractions of the box `frame`, as fractions of the scene."""
    scaled = boxes * frame[..., 2:]
    return namespace(scaled).concat([scaled[..., :2] + frame[..., :2], scaled[..., 2:]], axis=-1)


def split(glimpses: Array, glimpse_grid: int) -> Array:
    """The g² patch boxes of each glimpse: (..., 3) to (..., g², 3)."""
    return within(like(unit_grid(glimpse_grid), glimpses), glimpses[..., None, :])


def around(boxes: np.ndarray) -> np.ndarray:
    """The smallest box that holds these (T, 3)."""
    corner = boxes[:, :2].min(0)
    return np.array([*corner, (boxes[:, :2] + boxes[:, 2:] - corner).max()])


def rectangle_around(boxes: np.ndarray, extent: Extent = SQUARE) -> np.ndarray:
    """The x, y, width and height of the part of a scene that these boxes (T, 3) span."""
    low = boxes[:, :2].min(0).astype(np.float64)
    high = np.minimum((boxes[:, :2].astype(np.float64) + boxes[:, 2:]).max(0), extent)
    return np.concatenate([low, np.maximum(high - low, 1e-9)])
