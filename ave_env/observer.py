"""What the environment needs of an observer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from ave_env.arrays import Array


@dataclass(frozen=True)
class ObserverSpec:
    """An observer's name, its classes, and the patches that it expects."""

    name: str
    classes: Sequence[str]
    width: int = 0
    """The length D of its summary and of each token's features."""
    patch_size: int = 16
    scene_size: int = 448
    native_grid: int = 14
    """Its full view is this many patches wide."""
    resampling: str = "area"
    multi_label: bool = False
    fingerprint: str | None = None
    """Changes whenever the weights do. With None, no result is ever reused."""


class Belief(NamedTuple):
    logits: Array  # (B, C)
    summary: Array | None = None  # (B, D)
    tokens: Array | None = None  # (B, T, D), zero where masked
    attention: Array | None = None  # (B, T), summing to 1 over a scene's tokens


@runtime_checkable
class Observer(Protocol):
    """A frozen, batched classifier of patches."""

    spec: ObserverSpec

    def observe(self, patches: Array, boxes: Array, mask: Array, *, tokens: bool = False) -> Belief:
        """The belief from uint8 patches (B, T, P, P, 3), boxes (B, T, 3) and a mask (B, T).

        These are NumPy arrays on the CPU and tensors elsewhere; the belief may hold either. Every scene
        has a token. Per-token features and attention are needed only if `tokens` is set.
        """
        ...

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        """The cost of one pass over each of these numbers of tokens; a multiply-add counts as two."""
        ...
