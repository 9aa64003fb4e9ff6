"""From whatever a user passes as `model` to an observer, and the one observer that needs no network."""

import os
import pkgutil
from typing import Any

import numpy as np

from ave_env.observers.protocol import MEMBERS, AnyObserver, Belief, ObserverSpec, is_observer
from ave_env.sensor import paint
from ave_env.support import Array, AVEError, built_in_name, load_attribute, namespace

USUAL_LOADER = "elastic_model:load_observer"
"""Imported by name, as that package is built on this one and loads torch."""
PAINTED_SIZE = 224


class Painter:
    """Believes that the scene is what has been seen, sharp over blurry, and grey elsewhere. It has no weights."""

    spec = ObserverSpec("painter", (), fingerprint="painter-v1", belief_shape=(PAINTED_SIZE, PAINTED_SIZE, 3))
    precision = "float32"
    takes_layouts_on_cpu = True

    def observe(self, patches: Array, boxes: Array, mask: Array, *, tokens: bool = False) -> Belief:
        canvas = paint(patches, boxes, mask, PAINTED_SIZE)
        xp = namespace(canvas)
        return Belief(xp.astype(canvas, xp.float32) / 255)

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        """Painting is resampling, which is the sensor's kind of work, and that is never charged."""
        return np.zeros(np.shape(counts))


def weightless_observer(name: str | os.PathLike) -> AnyObserver | None:
    """The observer of this name that needs no network, if there is one."""
    return Painter() if built_in_name("model", name, [Painter.spec.name]) == Painter.spec.name else None


def own_observer(reference: str) -> AnyObserver:
    """The observer that `module:attribute` is, or makes when called."""
    found = load_attribute(reference)
    is_factory = isinstance(found, type) or (callable(found) and not is_observer(found))
    observer = found() if is_factory else found
    if not is_observer(observer):
        raise AVEError(f"{reference} is not an observer: it needs {MEMBERS}.")
    return observer


def resolve_observer(
    model: Any, device: str = "cpu", precision: str = "float32", loader: str = USUAL_LOADER
) -> AnyObserver:
    """`loader` is a task's. One of its own is handed whatever isn't an observer already, such as a function."""
    if is_observer(model):
        return model() if isinstance(model, type) else model
    if loader == USUAL_LOADER:
        if not isinstance(model, str | os.PathLike):
            raise AVEError(f"model must be a name, a path, None, or an observer with {MEMBERS}, not {model!r}.")
        if weightless := weightless_observer(model):
            return weightless
    return pkgutil.resolve_name(loader)(model, device, precision)
