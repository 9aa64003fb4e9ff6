"""The settings with which the viewer searches a picture for words, as the task `search`."""

from functools import lru_cache
from typing import Any

import numpy as np

from ave_env.episodes import trimmed_tokens
from ave_env.observers import AnyObserver, ObserverSpec, resolve_observer
from ave_env.scenes import MAX_SIDE, SceneSource, shapes
from ave_env.support import AVEError, resolve_device

SURE = 0.4
"""At this confidence, the search stops. It was chosen on COCO's training images."""
FEWEST_GLIMPSES = 2
MOST_TOKENS = 4096
COVERED_SHARE = 0.5
"""A budget pays for this share of the picture at its own resolution."""


@lru_cache(maxsize=1)
def owl_vit(device: str, precision: str) -> AnyObserver:
    return resolve_observer("owl-vit", resolve_device(device), precision)


def require_words(words: object) -> None:
    if not isinstance(words, str) or not words.strip():
        raise AVEError('There are no words to look for. Give some, such as "a red umbrella".')


def picture_shape(scenes: SceneSource, index: int) -> tuple[int, int]:
    """Its height and width, in either order for a file that may yet be turned upright."""
    if tiled := scenes.tiled(index):
        return tiled.shape
    file = scenes.image_file(index)
    return scenes.image(index, MAX_SIDE).shape[:2] if file is None else shapes(file)[1]


def sizes_for(shape: tuple[int, int], spec: ObserverSpec) -> dict[str, Any]:
    """The settings that suit a picture of this shape. A glimpse can come as close as the picture's own pixels."""
    longer = max(shape)
    opening = trimmed_tokens(spec.native_grid, np.divide(shape, longer))
    glimpse = spec.glimpse_grid**2
    wanted = round(COVERED_SHARE * shape[0] * shape[1] / spec.patch_size**2 / glimpse)
    glimpses = min(max(FEWEST_GLIMPSES, wanted), (MOST_TOKENS - opening) // glimpse)
    min_side = min(spec.min_side, spec.patch_size / longer)
    return {"budget": opening + glimpses * glimpse, "min_side": min_side, "scene_size": longer, "fit": "keep"}
