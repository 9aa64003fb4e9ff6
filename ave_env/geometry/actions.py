"""How actions become boxes, and how close they can come."""

import math
import warnings
from dataclasses import dataclass, field

import numpy as np

from ave_env.geometry.boxes import SQUARE, Extent, aligned, centred, centres
from ave_env.support import Array, AVEError, namespace, require_between

ROUNDING = 1e-3
"""A side this close to a limit, relatively, is at it."""


@dataclass(frozen=True)
class Geometry:
    """What the boxes of an episode are held to."""

    min_side: float = 1 / 32
    """The side of a patch at full zoom, as a fraction of the scene's longer side. The default is 7 px of 224."""
    extent: Extent = field(default=SQUARE, compare=False)
    """The scene's width and height, as such fractions. With `fit="keep"`, a batch has a row (B, 2) for each episode."""

    def __post_init__(self) -> None:
        require_between("min_side", self.min_side, 1e-6, 1)

    @property
    def square(self) -> bool:
        """Whether every scene fills the unit square."""
        return self.extent is SQUARE or bool((np.asarray(self.extent) == 1).all())

    def extents(self, count: int) -> np.ndarray:
        """The extent (count, 2) of each episode."""
        return np.broadcast_to(self.extent, (count, 2))

    def closest(self, glimpse_grid: int) -> float:
        """The side of a glimpse at full zoom."""
        if self.min_side * glimpse_grid > 1 + ROUNDING:
            raise AVEError(
                f"{glimpse_grid} patches of min_side={self.min_side:g} don't fit across a scene. "
                "Lower min_side or glimpse_grid."
            )
        return min(1.0, self.min_side * glimpse_grid)

    def too_close(self, sides: Array, glimpse_grid: int = 1) -> Array:
        """Which glimpses of these sides are past the zoom limit."""
        return sides < self.min_side * glimpse_grid * (1 - ROUNDING)

    def levels(self, glimpse_grid: int) -> int:
        """How many of the sides 1, 1/2, 1/4, … a glimpse can have."""
        return int(math.log2((1 + ROUNDING) / self.closest(glimpse_grid))) + 1

    def levels_to_limit(self, glimpse_grid: int) -> int:
        """As `levels`, with one more where halving stops short of the closest glimpse."""
        return math.ceil(math.log2((1 - ROUNDING) / self.closest(glimpse_grid))) + 1

    def sharpness(self, sides: np.ndarray) -> np.ndarray:
        """Patches' sides on a scale of equal factors: above 0 for the whole scene, and 1 at full zoom."""
        return np.minimum(1, (1 - np.log2(sides)) / (1 - math.log2(self.min_side)))


USUAL = Geometry()


def action_to_glimpse(actions: Array, glimpse_grid: int = 2, geometry: Geometry = USUAL) -> Array:
    """Actions (..., 3) in [-1, 1] as glimpse boxes.

    x and y run from the left and top edge (-1) to the right and bottom edge (1), and place the centre.
    Zoom runs from the whole scene (-1) to the closest glimpse (1), by equal factors.
    """
    if actions.shape[-1:] not in ((3,), (4,)):
        raise AVEError(f"An action is x, y and zoom, and perhaps stop. These have shape {tuple(actions.shape)}.")
    xp = namespace(actions)
    unit = (xp.clip(actions[..., :3], -1.0, 1.0) + 1) / 2
    side = xp.exp(unit[..., 2] * math.log(geometry.closest(glimpse_grid)))
    if geometry.square:
        return centred(unit[..., :2], side)
    points = unit[..., :2] * aligned(geometry.extent, unit)
    return centred(points, xp.broadcast_to(side, points.shape[:-1]), geometry.extent)


def glimpse_to_action(glimpses: Array, glimpse_grid: int = 2, geometry: Geometry = USUAL) -> Array:
    """The action for each glimpse box: the inverse of `action_to_glimpse`.

    A side that no action reaches is clipped, with a warning. A box that sticks out is slid inside the scene.
    """
    if glimpses.shape[-1:] != (3,):
        raise AVEError(
            f"A glimpse is square: x, y and side, as fractions of the scene. These have shape {tuple(glimpses.shape)}. "
            "For a rectangle, take the square around it."
        )
    xp = namespace(glimpses)
    sides = glimpses[..., 2:]
    closest = geometry.closest(glimpse_grid)
    if xp.any(geometry.too_close(sides, glimpse_grid) | (sides > 1 + ROUNDING)):
        warnings.warn(
            f"No action reaches a {glimpse_grid}×{glimpse_grid} glimpse with a side outside {closest:.4g} to 1, "
            "so it was clipped. min_side sets how close a glimpse can come.",
            stacklevel=2,
        )
    zoom = xp.log(sides) / math.log(closest) if closest < 1 else xp.zeros_like(sides)
    return reaimed(xp.clip(xp.concat([centres(glimpses), zoom], axis=-1) * 2 - 1, -1.0, 1.0), geometry)


def reaimed(actions: Array, geometry: Geometry) -> Array:
    """Actions that were meant for the unit square, such as a pyramid's, as those for the same boxes in these scenes."""
    if geometry.square:
        return actions
    xp = namespace(actions)
    aims = xp.clip((actions[..., :2] + 1) / aligned(geometry.extent, actions) - 1, -1.0, 1.0)
    return xp.concat([aims, xp.broadcast_to(actions[..., 2:], (*aims.shape[:-1], actions.shape[-1] - 2))], axis=-1)
