"""The canvas: patches painted into one image, sharp over blurry, on grey; and how sharply each place was seen."""

import numpy as np

from ave_env.support import Array, to_numpy

UNSEEN = (128, 128, 128)


def paint(patches: Array, boxes: Array, mask: Array, size: int, unseen: tuple[int, ...] = UNSEEN) -> Array:
    """uint8 images (B, size, size, 3). The order of the tokens doesn't matter."""
    boxes = to_numpy(boxes)
    mask = to_numpy(mask)
    order = np.lexsort((boxes[..., 0], boxes[..., 1], -boxes[..., 2]), axis=-1)  # widest first
    corners = _corners(boxes, mask, size)
    if isinstance(patches, np.ndarray):
        from ave_env.sensor.canvas_kernel import paint_arrays

        return paint_arrays(patches, corners, order, size, unseen)
    from ave_env.sensor.canvas_torch import paint_tensors

    return paint_tensors(patches, corners, order, size, unseen)


def _corners(boxes: np.ndarray, mask: np.ndarray, size: int) -> np.ndarray:
    """In whole canvas pixels, so that boxes which share an edge leave no seam."""
    corners = np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], axis=-1, dtype=np.float64)
    return np.floor(corners * size + 0.501).clip(0, size).astype(np.int64) * mask[..., None]


class Canvases:
    """What `paint` gives, for episodes on the CPU, at the cost of only their new patches."""

    def __init__(self, count: int, size: int) -> None:
        self.pixels = np.empty((count, size, size, 3), np.uint8)
        self.owners = np.empty((count, size, size), np.uint16)
        """Each pixel's token, counted from 1."""
        self.painted = np.zeros(count, np.int64)
        self.reset(np.arange(count))

    def reset(self, rows: np.ndarray) -> None:
        self.pixels[rows] = np.full(self.pixels.shape[2:], UNSEEN, np.uint8)
        self.owners[rows] = 0
        self.painted[rows] = 0

    def brought_up_to(self, spent: np.ndarray, patches: np.ndarray, boxes: np.ndarray, mask: np.ndarray) -> np.ndarray:
        from ave_env.sensor.canvas_kernel import paint_new

        new = self.painted[:, None] + np.arange((spent - self.painted).max())
        at = np.arange(len(new))[:, None], np.minimum(new, mask.shape[1] - 1)
        corners = _corners(boxes[at], mask[at] & (new < spent[:, None]), self.pixels.shape[1])
        paint_new(patches, boxes, at[1], corners, self.owners, self.pixels)
        self.painted[:] = spent
        return self.pixels


def mark_seen(maps: np.ndarray, rows: np.ndarray, boxes: np.ndarray, sharpness: np.ndarray) -> None:
    """Raise `maps` (B, H, W) to each patch's sharpness (N,), in the cells whose middles its box (N, 3) holds."""
    from ave_env.sensor.canvas_kernel import raise_within

    raise_within(maps, rows, np.ascontiguousarray(boxes, np.float32), sharpness.astype(np.float32))
