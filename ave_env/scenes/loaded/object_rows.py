"""A scene's objects as an environment's `info` gives them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ave_env.scenes.derived import Derived
from ave_env.scenes.source import ENDLESS, SceneSource

PADDING = (0, 0, 0, 0, -1)
ENDLESS_SAMPLE = 256


class ObjectRows(tuple):
    """A tuple of the real rows. As an array it has one shape for every scene, which replay buffers need.

    Gymnasium's vector environments keep a tuple whole, where they would fail to stack arrays of different lengths.
    """

    most: Callable[[], int]

    @classmethod
    def of(cls, objects: np.ndarray, most: Callable[[], int]) -> "ObjectRows":
        rows = cls((*row[:4], int(row[4])) for row in objects.tolist())
        rows.most = most
        return rows

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        padding = [PADDING] * (self.most() - len(self))
        return np.array([*self, *padding], dtype or float).reshape(-1, len(PADDING))

    def __deepcopy__(self, memo: object) -> "ObjectRows":
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"most": partial(int, self.most())}  # The number goes to another process, and the source stays.


def most_objects(source: SceneSource) -> int:
    """No scene has more than this. An endless source is judged by its first scenes."""
    if len(source) > ENDLESS:
        indices = range(ENDLESS_SAMPLE)
    elif hasattr(source, "most_objects"):  # Placing its boxes would open every image.
        return source.most_objects()
    elif isinstance(source, Derived) and type(source).objects is Derived.objects:
        return max(map(most_objects, getattr(source, "sources", [source.source])))
    else:
        indices = range(len(source))
    return max(0 if rows is None else np.size(rows) // len(PADDING) for rows in map(source.objects, indices))
