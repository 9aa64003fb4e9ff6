"""The sensor for the CPU: compiled, threaded, uint8 in and out."""

import math

import numpy as np

from ave_env.sensor.simd import COLUMN_BYTES, blend_four, prefetch, sum_across, sum_down
from ave_env.sensor.tolerances import SNAP, THINNEST
from ave_env.support import compiler, in_parallel

compiled = compiler()


def resample(
    pixels: np.ndarray, sizes: np.ndarray, slots: np.ndarray, boxes: np.ndarray, patch_size: int, area: bool
) -> np.ndarray:
    patches = np.empty((len(boxes), patch_size, patch_size, 3), np.uint8)
    resample_into(patches, np.arange(len(boxes)), pixels, sizes, slots, boxes, area)
    return patches


def resample_into(
    patches: np.ndarray,
    places: np.ndarray,
    pixels: np.ndarray,
    sizes: np.ndarray,
    slots: np.ndarray,
    boxes: np.ndarray,
    area: bool,
) -> None:
    """Box n goes to patches[places[n]]."""
    pixels = np.ascontiguousarray(pixels, np.uint8)
    boxes = np.ascontiguousarray(boxes, np.float32)

    def work(start: int, stop: int) -> None:
        _resample(pixels, sizes, slots[start:stop], boxes[start:stop], area, patches, places[start:stop])

    in_parallel(work, len(boxes), least=64 if area else 256)


@compiled
def _snapped(at: float, low: float, high: float) -> float:
    whole = np.rint(at)
    at = whole if abs(at - whole) < SNAP else at
    return min(at, high) if at > low else low  # Even NaN must not read out of bounds.


@compiled
def _span(corner: float, side: float, extent: int) -> tuple[float, float, int, int]:
    """A box along one axis: its start and length in pixels, and the range of pixels that it touches."""
    start = _snapped(corner * extent, 0.0, extent - THINNEST)
    end = _snapped((corner + side) * extent, start + THINNEST, float(extent))
    return start, end - start, int(start), min(math.ceil(end), extent)


@compiled
def _neighbours(span: tuple[float, float, int, int], first: np.ndarray, fraction: np.ndarray) -> None:
    """Output i blends pixel first[i] with fraction[i] of the next."""
    start, length, _, high = span
    step = length / len(first)
    width = min(length, 1.0)
    for i in range(len(first)):
        left = start + max(min((i + 0.5) * step - width / 2, length - width), 0.0)
        first[i] = int(left)
        fraction[i] = max(min(left + width, high) - first[i] - 1, 0.0) / width


@compiled
def _windows(
    span: tuple[float, float, int, int], area: bool, first: np.ndarray, ends: np.ndarray, weights: np.ndarray
) -> None:
    """Output i is the sum of weights[ends[i]:ends[i + 1]] times the pixels from first[i] on."""
    start, length, _, high = span
    step = length / len(first)
    width = min(max(step, 1.0) if area else 1.0, length)
    for i in range(len(first)):
        left = start + max(min((i + 0.5) * step - width / 2, length - width), 0.0)
        first[i] = int(left)
        count = min(math.ceil(left + width), high) - first[i]
        for k in range(count):
            pixel = first[i] + k
            weights[ends[i] + k] = (min(pixel + 1, left + width) - max(pixel, left)) / width
        ends[i + 1] = ends[i] + count


@compiled
def _resample(
    pixels: np.ndarray,
    sizes: np.ndarray,
    slots: np.ndarray,
    boxes: np.ndarray,
    area: bool,
    patches: np.ndarray,
    places: np.ndarray,
) -> None:
    source = pixels.reshape(-1)
    out = patches.reshape(-1)
    size = patches.shape[1]
    stride = pixels.shape[2] * 3
    xs = np.empty(size, np.int64)
    ys = np.empty(size, np.int64)
    x_ends = np.zeros(size + 1, np.int64)
    y_ends = np.zeros(size + 1, np.int64)
    taps = max(pixels.shape[1], pixels.shape[2]) + 3 * size
    x_weights = np.empty(taps, np.float32)
    y_weights = np.empty(taps, np.float32)
    row = np.zeros(stride + COLUMN_BYTES + 4, np.float32)

    for n in range(len(boxes)):
        across = _span(np.float64(boxes[n, 0]), np.float64(boxes[n, 2]), sizes[slots[n], 1])
        down = _span(np.float64(boxes[n, 1]), np.float64(boxes[n, 2]), sizes[slots[n], 0])
        origin = slots[n] * pixels.shape[1] * stride
        at = places[n] * size * size * 3
        # Vector loads run a little past the box, with no weight, so the buffer's last bytes need care.
        roomy = origin + (down[3] - 1) * stride + across[3] * 3 + COLUMN_BYTES <= len(source)

        if roomy and (not area or max(across[1], down[1]) <= size):
            _neighbours(across, xs, x_weights)
            _neighbours(down, ys, y_weights)
            # Rows lie too far apart for the processor to foresee, so ask for the next box's while cutting this one.
            following = min(n + 1, len(boxes) - 1)
            height, width = sizes[slots[following]]
            x, y, side = boxes[following]
            corner = slots[following] * pixels.shape[1] * stride + 3 * int(x * width)
            for i in range(size):
                ahead = corner + int((y + side * (i + 0.5) / size) * height - 0.5) * stride
                for line in (ahead, ahead + stride):
                    prefetch(source, line, line + 3 * int(min(1, side) * width))
                upper = origin + ys[i] * stride
                lower = upper + stride if y_weights[i] > 0 else upper
                for j in range(size):
                    blend_four(source, upper + xs[j] * 3, lower + xs[j] * 3, x_weights[j], y_weights[i], out, at)
                    at += 3
            continue

        _windows(across, area, xs, x_ends, x_weights)
        _windows(down, area, ys, y_ends, y_weights)
        for i in range(size):
            upper = origin + ys[i] * stride
            count = y_ends[i + 1] - y_ends[i]
            if roomy:
                for byte in range(across[2] * 3, across[3] * 3, COLUMN_BYTES):
                    sum_down(source, upper + byte, stride, y_weights, y_ends[i], count, row, byte)
            else:
                for byte in range(across[2] * 3, across[3] * 3):
                    row[byte] = 0
                    for k in range(count):
                        row[byte] += y_weights[y_ends[i] + k] * source[upper + k * stride + byte]
            for j in range(size):
                sum_across(row, xs[j] * 3, x_weights, x_ends[j], x_ends[j + 1] - x_ends[j], out, at)
                at += 3
