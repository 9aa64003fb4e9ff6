"""The sensor for large scenes. It cuts each box from the coarsest level of a pyramid that is fine enough.

Of that level it reads only pixels that lie wholly inside the box. At level 0 its rule is the usual one.
"""

import math

import numpy as np
from numba import njit

from ave_env.scenes import ABSENT, TILE, TileCache
from ave_env.sensor.kernel import compiled
from ave_env.sensor.simd import COLUMN_BYTES, blend_four, prefetch, sum_across, sum_down
from ave_env.sensor.tolerances import SNAP, THINNEST
from ave_env.support import in_parallel

LEAST_SPAN = 3.0
"""With `area`, an output pixel spans from this many of the level's pixels to twice as many."""
MOST_SPAN = 48.0
"""Along the long axis of a squashed scene, it spans no more than this."""
ROWS_AHEAD = 12
"""So far ahead a tile's rows are asked for, as the processor doesn't foresee them."""
FLOAT32_ERROR = 2.0**-22
"""How far off a box's edge may be, as a fraction of the scene."""

# With no wrappers for Python to call them by, and no counting of references, these compile in half the time.
inner = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)

Span = tuple[float, float, float, float]
"""Along one axis, in a level's pixels: a box's start and length, and the bounds of what may be read."""


def resample(cache: TileCache, slots: np.ndarray, boxes: np.ndarray, patch_size: int, area: bool) -> np.ndarray:
    boxes = np.ascontiguousarray(boxes, np.float32)
    patches = np.empty((len(boxes), patch_size, patch_size, 3), np.uint8)
    waiting = np.ones(len(boxes), bool)

    def work(start: int, stop: int) -> None:
        part = slice(start, stop)
        _resample(*cache.tiles, cache.clock, slots[part], boxes[part], area, patches[part], waiting[part])

    cache.clock += 1
    in_parallel(work, len(boxes), least=64)
    while len(rows := np.flatnonzero(waiting)):
        rows = rows[np.argsort(slots[rows], kind="stable")]
        wanted = np.empty((cache.places // 2, 2), np.int64)
        count = _list_tiles(*cache.tiles[3:], slots[rows], boxes[rows], patch_size, area, wanted)
        cache.load(np.unique(wanted[:count], axis=0))
        in_parallel(work, len(boxes), least=64)
    return patches


@inner
def _edge(fraction: float, origin: float, length: float, low: float, high: float) -> float:
    at = origin + fraction * length
    whole = np.rint(at)
    at = whole if abs(at - whole) < max(SNAP, length * FLOAT32_ERROR) else at
    return min(at, high) if at > low else low  # Even NaN must not read out of bounds.


@inner
def _ends(corner: float, side: float, origin: float, length: float) -> tuple[float, float]:
    start = _edge(corner, origin, length, origin, origin + length - THINNEST)
    return start, _edge(corner + side, origin, length, start + THINNEST, origin + length)


@inner
def _span(ends: tuple[float, float], level: int) -> Span:
    start = ends[0] / (1 << level)
    end = ends[1] / (1 << level)
    if level == 0 or np.floor(end) <= np.ceil(start):
        return start, end - start, start, end
    return start, end - start, np.ceil(start), np.floor(end)


@inner
def _located(frame: np.ndarray, levels: int, box: np.ndarray, size: int, area: bool) -> tuple[int, Span, Span]:
    across = _ends(np.float64(box[0]), np.float64(box[2]), frame[0], frame[2])
    down = _ends(np.float64(box[1]), np.float64(box[2]), frame[1], frame[3])
    width = across[1] - across[0]
    height = down[1] - down[0]
    scale = max(min(width, height) / (LEAST_SPAN if area else 1.0), 2 * max(width, height) / MOST_SPAN) / size
    level = 0
    while level + 1 < levels and 2 << level <= scale:
        level += 1
    return level, _span(across, level), _span(down, level)


@inner
def _tile_range(span: Span) -> range:
    return range(math.floor(span[2]) // TILE, (math.ceil(span[3]) - 1) // TILE + 1)


@inner
def _number(grid: np.ndarray, row: int, column: int) -> int:
    """-1 outside the image."""
    if row < 0 or row >= grid[1] or column < 0 or column >= grid[2]:
        return -1
    return grid[0] + row * grid[2] + column


@compiled
def _list_tiles(
    frames: np.ndarray,
    levels: np.ndarray,
    grids: np.ndarray,
    slots: np.ndarray,
    boxes: np.ndarray,
    size: int,
    area: bool,
    wanted: np.ndarray,
) -> int:
    """Fill `wanted` with the slots and numbers of the boxes' tiles, as far as it has room, and count them."""
    count = 0
    for n in range(len(boxes)):
        slot = slots[n]
        level, across, down = _located(frames[slot], levels[slot], boxes[n], size, area)
        for row in _tile_range(down):
            for column in _tile_range(across):
                if count == len(wanted):
                    return count
                number = _number(grids[slot, level], row, column)
                if number >= 0:
                    wanted[count, 0] = slot
                    wanted[count, 1] = number
                    count += 1
    return count


@inner
def _windows(span: Span, area: bool, clipped: bool, first: np.ndarray, ends: np.ndarray, weights: np.ndarray) -> None:
    """Output i is the sum of weights[ends[i]:ends[i + 1]] times the pixels from first[i] on, counted from the bound.

    A window that crosses a bound is slid inside it or, if `clipped`, cut off there.
    """
    start, length, low, high = span
    step = length / len(first)
    width = min(max(step, 1.0) if area else 1.0, high - low)
    origin = math.floor(low)
    for i in range(len(first)):
        centred = start + (i + 0.5) * step - width / 2
        left = max(min(centred, high - (min(width, 1.0) if clipped else width)), low)
        right = min(max(centred + width, left + min(width, 1.0)) if clipped else left + width, high)
        pixel = math.floor(left)
        first[i] = pixel - origin
        count = math.ceil(right) - pixel
        share = 1 / (right - left)
        for k in range(count):
            weights[ends[i] + k] = (min(pixel + k + 1.0, right) - max(pixel + k + 0.0, left)) * share
        ends[i + 1] = ends[i] + count


@inner
def _present(table: np.ndarray, grid: np.ndarray, across: Span, down: Span, used: np.ndarray, clock: int) -> bool:
    for row in _tile_range(down):
        for column in _tile_range(across):
            number = _number(grid, row, column)
            if number >= 0:
                if table[number] == ABSENT:
                    return False
                used[table[number]] = clock
    return True


@inner
def _start_of(table: np.ndarray, grid: np.ndarray, y: int, x: int) -> int:
    """Where a level's pixel is, among the bytes of all tiles."""
    number = _number(grid, y // TILE, x // TILE)
    return (((ABSENT if number < 0 else table[number]) * TILE + y % TILE) * TILE + x % TILE) * 3


@inner
def _gather(tiles: np.ndarray, table: np.ndarray, grid: np.ndarray, across: Span, down: Span, into: np.ndarray) -> None:
    """Copy the pixels between the bounds, row after row."""
    left = math.floor(across[2])
    right = math.ceil(across[3])
    top = math.floor(down[2])
    bottom = math.ceil(down[3])
    for row in _tile_range(down):
        for column in _tile_range(across):
            x = max(left, column * TILE)
            y = max(top, row * TILE)
            length = 3 * (min(right, (column + 1) * TILE) - x)
            start = _start_of(table, grid, y, x)
            for line in range(min(bottom, (row + 1) * TILE) - y):
                ahead = start + (line + ROWS_AHEAD) * TILE * 3
                prefetch(tiles, ahead, ahead + length)
                source = np.uint64(start + line * TILE * 3)  # Unsigned, so that the loop becomes a block copy.
                target = np.uint64(((y + line - top) * (right - left) + x - left) * 3)
                for byte in range(np.uint64(length)):
                    into[target + byte] = tiles[source + byte]


@compiled
def _resample(
    pixels: np.ndarray,
    used: np.ndarray,
    tables: np.ndarray,
    frames: np.ndarray,
    levels: np.ndarray,
    grids: np.ndarray,
    clock: int,
    slots: np.ndarray,
    boxes: np.ndarray,
    area: bool,
    patches: np.ndarray,
    waiting: np.ndarray,
) -> None:
    """Cut those of the `waiting` boxes whose tiles are all here."""
    tiles = pixels.reshape(-1)
    out = patches.reshape(-1)
    size = patches.shape[1]
    xs = np.empty(size, np.int64)
    ys = np.empty(size, np.int64)
    x_ends = np.zeros(size + 1, np.int64)
    y_ends = np.zeros(size + 1, np.int64)
    longest = max(TILE, int(MOST_SPAN) * size) + 2
    x_weights = np.zeros(longest + 3 * size, np.float32)
    y_weights = np.zeros(longest + 3 * size, np.float32)
    row = np.zeros(3 * longest + COLUMN_BYTES + 4, np.float32)
    gathered = np.empty(0, np.uint8)

    for n in range(len(boxes)):
        if not waiting[n]:
            continue
        level, across, down = _located(frames[slots[n]], levels[slots[n]], boxes[n], size, area)
        table = tables[slots[n]]
        grid = grids[slots[n], level]
        if not _present(table, grid, across, down, used, clock):
            continue
        waiting[n] = False
        width = 3 * (math.ceil(across[3]) - math.floor(across[2]))
        if len(_tile_range(across)) == 1 and len(_tile_range(down)) == 1:
            source = tiles
            origin = _start_of(table, grid, math.floor(down[2]), math.floor(across[2]))
            stride = 3 * TILE
        else:
            needed = width * (math.ceil(down[3]) - math.floor(down[2])) + COLUMN_BYTES
            if needed > len(gathered):
                gathered = np.empty(2 * needed, np.uint8)
            _gather(tiles, table, grid, across, down, gathered)
            source = gathered
            origin = 0
            stride = width

        _windows(across, area, area and level > 0, xs, x_ends, x_weights)
        _windows(down, area, area and level > 0, ys, y_ends, y_weights)
        at = n * size * size * 3
        blending = not area or max(across[1], down[1]) <= size
        for i in range(size):
            upper = origin + ys[i] * stride
            count = y_ends[i + 1] - y_ends[i]
            if blending:  # No window is wider than a pixel.
                lower = upper + stride * (count > 1)
                share = np.float32(1) - y_weights[y_ends[i]]
                for j in range(size):
                    right = np.float32(1) - x_weights[x_ends[j]]
                    blend_four(source, upper + xs[j] * 3, lower + xs[j] * 3, right, share, out, at + 3 * j)
            else:
                for line in range(ROWS_AHEAD, ROWS_AHEAD + count):
                    prefetch(source, upper + line * stride, upper + line * stride + width)
                for byte in range(0, width, COLUMN_BYTES):
                    sum_down(source, upper + byte, stride, y_weights, y_ends[i], count, row, byte)
                for j in range(size):
                    sum_across(row, xs[j] * 3, x_weights, x_ends[j], x_ends[j + 1] - x_ends[j], out, at + 3 * j)
            at += 3 * size
