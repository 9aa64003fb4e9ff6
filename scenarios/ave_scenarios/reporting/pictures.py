"""A scene with its boxes, and what the observer saw through them."""

from typing import Any

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.patches import Rectangle

from ave_env.boxes import Layout
from ave_env.canvas import paint
from ave_env.scenes.source import load_scene
from ave_env.sensor import SceneBatch, sense
from ave_env.world import World

SIZE = 224


def scene_pixels(world: World, index: int) -> np.ndarray:
    return load_scene(world.source, index, world.scene_size, world.fit).pixels


def seen(world: World, pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    layout = Layout.repeat(boxes, 1)
    patches = sense(SceneBatch.stack([pixels]), layout, world.patch_size, world.resampling)
    return paint(patches, *layout, SIZE)[0]


def show(axes: Any, pixels: np.ndarray, boxes: np.ndarray | None = None) -> None:
    axes.imshow(pixels, extent=(0, 1, 1, 0), aspect="equal")
    axes.set(xticks=[], yticks=[], xlim=(0, 1), ylim=(1, 0))
    axes.spines[:].set_visible(False)
    for colour, width in (("black", 1.3), ("#F0E442", 0.6)) if boxes is not None else ():
        outlines = [Rectangle((x, y), side, side) for x, y, side in boxes]  # type: ignore[union-attr]
        axes.add_collection(PatchCollection(outlines, facecolor="none", edgecolor=colour, linewidth=width))
