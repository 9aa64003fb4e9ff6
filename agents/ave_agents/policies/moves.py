"""What every policy gives inside: a step's layout, of any size, and whether to stop."""

from typing import Any, NamedTuple

import numpy as np

from ave_env.geometry import Layout
from ave_env.support import AVEError, to_numpy


class Move(NamedTuple):
    """One step of each of B episodes. Those that have ended ignore it."""

    layout: Layout
    last: np.ndarray | bool = False
    """Which episodes end after it."""
    words: np.ndarray | None = None
    """An object (B,) that the policy says with it, such as a tool call, for an observer that reads views."""

    @classmethod
    def stop(cls, which: np.ndarray) -> "Move":
        """Ends these episodes, and senses nothing in any."""
        return cls(Layout(np.zeros((len(which), 1, 3), np.float32), np.zeros((len(which), 1), bool)), which)


def in_steps(layout: Layout, step_tokens: int | None, opening_tokens: int = 0) -> list[Move]:
    """A layout as steps of `step_tokens`, or with None as one. Its first `opening_tokens` are a step of their own."""
    width = layout.mask.shape[1]
    starts = sorted({0, *range(opening_tokens, width, step_tokens or max(1, width))})
    spans = zip(starts, [*starts[1:], width], strict=True)
    return [Move(Layout(layout.boxes[:, start:end], layout.mask[:, start:end]), end == width) for start, end in spans]


def checked(layout: Any, count: int, budget: int, who: str) -> Layout:
    try:
        boxes = np.asarray(to_numpy(layout[0]), np.float32)
        mask = to_numpy(layout[1])
        well_formed = mask.dtype == bool and mask.ndim == 2 and len(mask) == count and boxes.shape == (*mask.shape, 3)
    except (TypeError, ValueError, IndexError):
        well_formed = False
    if not well_formed:
        raise AVEError(f"{who} must plan a Layout of boxes ({count}, T, 3) and a boolean mask ({count}, T).")
    real = boxes[mask]
    if not ((real[:, :2] >= -1e-5) & (real[:, 2:] > 0) & (real[:, :2] + real[:, 2:] <= 1 + 1e-5)).all():
        raise AVEError(f"{who} planned a box outside the scene. A box is (x, y, side), as fractions from 0 to 1.")
    if mask.sum(1).max() > budget:
        raise AVEError(f"{who} planned {mask.sum(1).max()} tokens, over the budget of {budget}.")
    return Layout(boxes, mask)
