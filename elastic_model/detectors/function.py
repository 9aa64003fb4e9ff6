"""A user's plain function as a detector."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from ave_env.support import AVEError, require_between, require_count
from elastic_model.detectors.detector import TOKEN, Detector, Proposals

USUAL_SIDE = 640
LARGEST_SIDE = 2048


class FunctionDetector(Detector):
    """The function takes a Pillow image, and returns (x, y, width, height, confidence, label) for each box, in pixels.

    It may have two attributes: the `side` in pixels that it works best at, and the `gflops` of one call.
    """

    def __init__(self, function: Callable[[Image.Image], Any], name: str) -> None:
        side = getattr(function, "side", USUAL_SIDE)
        require_count(f"{name}.side", side, low=TOKEN, high=LARGEST_SIDE)
        super().__init__(name, side, False, (), getattr(function, "fingerprint", None))
        self.function = function
        self.cost = getattr(function, "gflops", math.nan)
        if hasattr(function, "gflops"):
            require_between(f"{name}.gflops", self.cost, 0)

    def detect(self, pictures: Sequence[np.ndarray], words: Sequence[str] = ()) -> list[Proposals]:
        images = map(Image.fromarray, pictures)
        return [self._proposals(image.size, self.function(image)) for image in images]

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        return np.full(np.shape(counts), float(self.cost))

    def _proposals(self, size: tuple[int, int], given: Any) -> Proposals:
        name = self.spec.name
        try:
            rows = [([*map(float, numbers)], _as_text(label)) for *numbers, label in given]
            values = np.array([numbers for numbers, _ in rows]).reshape(len(rows), 5)
        except (TypeError, ValueError):
            raise AVEError(
                f"{name} must return a list of (x, y, width, height, confidence, label), not {given!r:.80}."
            ) from None
        boxes = values[:, :4]
        confidences = values[:, 4]
        if not np.isfinite(boxes).all() or (boxes[:, 2:] < 0).any():
            raise AVEError(f"{name} gave a box that isn't x, y, width and height, in {given!r:.80}.")
        if (outside := confidences[~((confidences >= 0) & (confidences <= 1))]).size:
            raise AVEError(f"{name} gave the confidence {outside[0]:g}. It must be from 0 to 1, and come fifth.")
        if len(boxes) and 0 < boxes.max() <= 1 and boxes[:, 2:].max() < 1:
            raise AVEError(f"{name} gave boxes smaller than a pixel. Give them in the picture's pixels, not fractions.")
        return Proposals(boxes / np.tile(size, 2), confidences, [label for _, label in rows])


def _as_text(label: Any) -> str:
    """A class's number may come as a float or a tensor, as in the rows of Ultralytics."""
    return label if isinstance(label, str) else str(int(label))
