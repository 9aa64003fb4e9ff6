"""The sizes of a vision-language model's views."""

import math

import numpy as np
from PIL import Image

from ave_env.observers import ObserverSpec, view_spec

USUAL_GRID = 16
"""For a model that takes any size. At 32 pixels to a token, it is the least that Qwen3-VL's tool gives."""
CLOSEST_VIEW = 1 / 256
"""Of the scene's longer side, unless the user sets another `min_side`."""


def vlm_spec(name: str, token_side: int, grid: int, squashes: bool, fingerprint: str | None) -> ObserverSpec:
    return view_spec(
        name, (), token_side, grid, CLOSEST_VIEW, belief="text", squashes=squashes, fingerprint=fingerprint
    )


def in_whole_tokens(picture: np.ndarray, token_side: int) -> Image.Image:
    """Stretched by under a token, to the rows and columns that were paid for."""
    height, width = (token_side * math.ceil(length / token_side) for length in picture.shape[:2])
    return Image.fromarray(picture).resize((width, height), Image.Resampling.BICUBIC)
