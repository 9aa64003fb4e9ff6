"""What a task wants drawn, as plain values. The viewer and the reports each draw it in their own way."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

TOP = 5


class Guess(NamedTuple):
    name: str
    probability: float
    true: bool


class Depiction(NamedTuple):
    """What a task wants drawn of one episode, in the viewer and in reports."""

    goal: str = ""
    """Shown from the start."""
    truth: str = ""
    """Hidden from a blind player until the end, as is all else that tells the truth."""
    guesses: Sequence[Guess] = ()
    """Up to five bars, each a name, a probability, and whether it is true."""
    confidence: float | None = None
    """From 0 to 1, for the viewer's curve."""
    belief_layer: np.ndarray | None = None
    """uint8 RGBA (H, W, 4), laid over what has been seen."""
    truth_layer: np.ndarray | None = None
    """The same, laid over the scene."""
    answer: tuple[float, float] | None = None
    """A place to mark, as x and y."""
    objects: np.ndarray | None = None
    """The scene's objects to outline, where that is not all of them."""
    belief_scale: tuple[tuple[int, int, int], str] | None = None
    """If the belief's layer is a tint: its colour, and what full strength stands for."""
    boxes: np.ndarray | None = None
    """The belief's own (K, 5): x, y, width, height and confidence."""
    labels: Sequence[str] = ()
    """A name for each of those."""
    text: Sequence[str] = ()
    """Lines of plain text, such as a model's replies."""


def layer(colours: np.ndarray | Sequence[int], opacity: np.ndarray) -> np.ndarray:
    """RGBA from one colour or a map of them, and an opacity (H, W) from 0 to 1."""
    return np.dstack([np.broadcast_to(colours, (*opacity.shape, 3)), np.rint(255 * opacity)]).astype(np.uint8)


def brief(verdict: str) -> str:
    """A verdict's tick or cross alone, if it has one."""
    return verdict[0] if verdict.startswith(("✓", "✗")) else verdict
