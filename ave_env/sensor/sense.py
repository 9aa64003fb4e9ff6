"""The sensor's entry points, which send arrays to the compiled kernel and tensors to the torch path."""

import gc
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ave_env.arrays import Array, like, namespace, on_device
from ave_env.boxes import Layout
from ave_env.errors import require_choice

RESAMPLINGS = ("area", "bilinear")

SNAP = 1e-3
"""A box that overlaps a pixel by less than this, in pixels, only does so by rounding."""
THINNEST = 1 / 16
"""A box narrower than this, in pixels, is widened to it."""


class SceneBatch(NamedTuple):
    """B scenes held in slots. A scene smaller than its slot fills the top-left corner."""

    pixels: Array  # (slots, S, S, 3) uint8
    sizes: Array  # (slots, 2) int64: height, width
    slots: np.ndarray  # (B,) int64

    @classmethod
    def stack(cls, images: Sequence[np.ndarray]) -> "SceneBatch":
        sizes = np.array([image.shape[:2] for image in images], np.int64)
        pixels = np.zeros((len(images), *sizes.max(0), 3), np.uint8)
        for slot, image in zip(pixels, images, strict=True):
            slot[: image.shape[0], : image.shape[1]] = image
        return cls(pixels, sizes, np.arange(len(images)))

    def to(self, device: str) -> "SceneBatch":
        """These scenes where `device` senses fastest: as arrays for the CPU, else as tensors."""
        where = None if device == "cpu" else device
        return SceneBatch(on_device(self.pixels, where), on_device(self.sizes, where), self.slots)

    def image(self, row: int) -> Array:
        slot = int(self.slots[row])
        height, width = self.sizes[slot]
        return self.pixels[slot, :height, :width]


@cache
def _kernel() -> Any:
    """Numba makes so many objects as it loads that collecting garbage meanwhile takes a quarter of a second."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        from ave_env.sensor.kernel import resample

        nothing = np.zeros(0, np.int64)
        resample(np.zeros((1, 1, 1, 3), np.uint8), np.ones((1, 2), np.int64), nothing, np.zeros((0, 3)), 1, False)
        return resample
    finally:
        if collecting:
            gc.enable()


def sense_boxes(scenes: SceneBatch, rows: np.ndarray, boxes: Array, patch_size: int, resampling: str) -> Array:
    """uint8 patches (N, P, P, 3): box n of the (N, 3) `boxes`, cut from scene `rows[n]`."""
    require_choice("resampling", resampling, RESAMPLINGS)
    if isinstance(scenes.pixels, np.ndarray):
        resample = _kernel()
    else:
        from ave_env.sensor.torch_path import resample
    boxes = like(boxes, scenes.pixels)
    return resample(scenes.pixels, scenes.sizes, scenes.slots[rows], boxes, patch_size, resampling == "area")


def sense(scenes: SceneBatch, layout: Layout, patch_size: int = 16, resampling: str = "area") -> Array:
    """uint8 patches (B, T, P, P, 3) for a layout of NumPy arrays; zero where its mask is False."""
    cut = sense_boxes(scenes, layout.mask.nonzero()[0], layout.boxes[layout.mask], patch_size, resampling)
    xp, shape = namespace(cut), (*layout.mask.shape, patch_size, patch_size, 3)
    if layout.mask.all():
        return xp.reshape(cut, shape)
    patches = xp.zeros(shape, dtype=cut.dtype, device=cut.device)
    patches[tuple(like(axis, cut) for axis in layout.mask.nonzero())] = cut
    return patches
