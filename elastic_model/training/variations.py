"""New pictures from few photographs, each of which the teacher looks at afresh."""

import cv2
import numpy as np

SIDES = (0.65, 1.15)
TILT, TILTED_SHARE = 15, 0.4
"""The most, in degrees, and how often."""


def varied(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A crop, tilted and relit. Hues stay true, as a coarse view has little else to go by."""
    size = np.array(pixels.shape[1::-1])
    kept = np.minimum(1, rng.uniform(*SIDES) * rng.uniform(0.85, 1.15, 2))
    extent = np.maximum(1, np.rint(size * kept)).astype(int)
    origin, tilt = rng.integers(size - extent + 1), rng.uniform(-TILT, TILT) * (rng.random() < TILTED_SHARE)
    turn = cv2.getRotationMatrix2D((origin + extent / 2).tolist(), tilt, 1)
    turn[:, 2] -= origin
    crop = cv2.warpAffine(pixels, turn, extent.tolist(), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    gamma = 2 ** rng.normal(0, 0.2)
    return cv2.LUT(crop, np.rint(255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8))
