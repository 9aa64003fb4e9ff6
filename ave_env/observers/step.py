"""What one call hands to an observer, and how that call is made."""

import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ave_env.geometry import Layout
from ave_env.support import Array, like, on_device


@dataclass(eq=False)
class Opening:
    """An episode's first step, in whose context an observer may encode the later ones."""

    boxes: np.ndarray  # (T, 3)
    context: Any = None
    """What the observer kept from its pass. It is made when a glimpse that isn't cached first needs it."""


class Uncut(NamedTuple):
    """Patches that the sensor cuts only if their encoding isn't cached."""

    scenes: Sequence[Hashable]
    """For each episode, a key that changes whenever its scene's pixels do."""
    cut: Callable[[np.ndarray, Layout], Array]
    """The patches of a layout, on the scenes of these episodes."""
    openings: Sequence[Opening]
    is_opening: np.ndarray
    """For each episode, whether this is its first step."""
    is_last: np.ndarray
    """For each episode, whether its budget is now spent."""


class Step(NamedTuple):
    """The patches of B episodes, none of which is without one."""

    patches: Array | Uncut
    boxes: Array  # (B, T, 3)
    mask: Array  # (B, T)


def as_it_takes(observer: Any, step: Step) -> Step:
    """The boxes and the mask go where the patches are, unless the observer would only fetch them back from there."""
    if getattr(observer, "takes_layouts_on_cpu", False):
        return step
    return Step(step.patches, like(step.boxes, step.patches), like(step.mask, step.patches))


def call_frozen(observer: Any, method: str, *arguments: Any, **keywords: Any) -> Any:
    """Call a method with no gradients. A torch module runs in eval mode, and gets arrays on its own device."""
    torch = sys.modules.get("torch")
    if torch is None:
        return getattr(observer, method)(*arguments, **keywords)
    training = []
    if isinstance(observer, torch.nn.Module):
        weights = next(observer.parameters(), None)
        arguments = tuple(_beside(weights, value) if hasattr(value, "shape") else value for value in arguments)
        training = [module for module in observer.modules() if module.training]
        observer.eval()
    try:
        with torch.no_grad():
            return getattr(observer, method)(*arguments, **keywords)
    finally:
        for module in training:
            module.training = True


def _beside(weights: Array | None, values: Array) -> Array:
    return on_device(values, str(getattr(values if weights is None else weights, "device", "cpu")))
