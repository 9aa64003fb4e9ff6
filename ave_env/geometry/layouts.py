"""Layouts as pure functions. Each returns the (T, 3) boxes of one scene, with T at most the budget.

On a scene that isn't square, cells outside it are left out, and those across its edge are slid inside.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from ave_env.geometry.actions import USUAL, Geometry, action_to_glimpse
from ave_env.geometry.boxes import SQUARE, Extent, centred, centres, slid_inside, split, unit_grid, within

CENTRAL_GRIDS = (1, 2, 4, 7, 14)
EDGE_MAP_SIZE = 224
EDGE_SIGMA = 12
# Canny's thresholds are absolute, and after so wide a blur nine in ten photographs in [0, 1] have no
# edge at all. In units of ImageNet's standard deviation, as a network sees them, they do.
GREY_DEVIATION = 0.226
SLIVER = 1e-6
"""A scene that reaches this share of the way into a cell only does so by rounding."""

# A cell is (row, column, cells along a side), in whole numbers so that ties are exact.
Cell = tuple[int, int, int]


def _needed(extent: Extent, cells: float) -> tuple[int, int]:
    """How many columns and rows cover a scene, with `cells` along its longer side."""
    columns, rows = (max(1, math.ceil(length * cells - SLIVER)) for length in extent)
    return columns, rows


def _inside(boxes: np.ndarray, extent: Extent) -> np.ndarray:
    return boxes if min(extent) == 1 else slid_inside(boxes, extent)


def _finest(budget: int, aspect: float) -> float:
    """The most cells along the longer side of a rectangle. The finest grid fills one of the two sides exactly."""
    return max(min(budget // across, across / aspect) for across in range(1, math.isqrt(budget) + 1))


def grid_layout(budget: int, extent: Extent = SQUARE) -> np.ndarray:
    """GRID: the finest grid of squares that covers the scene and fits."""
    if min(extent) == 1:
        return unit_grid(math.isqrt(budget))
    cells = _finest(budget, min(extent))
    columns, rows = _needed(extent, cells)
    y, x = np.divmod(np.arange(columns * rows), columns)
    return _inside((np.stack([x, y, np.ones_like(x)], axis=-1) / cells).astype(np.float32), extent)


def zoom_layout(budget: int, side: float, extent: Extent = SQUARE) -> np.ndarray:
    """GRID over the central crop that is `side` of the scene wide and high."""
    crop = np.array([(1 - side) / 2 * extent[0], (1 - side) / 2 * extent[1], side], np.float32)
    return _inside(within(grid_layout(budget, extent), crop), extent)


def view_layout(rectangle: Sequence[float] | np.ndarray, tokens: int, squashed: bool = False) -> np.ndarray:
    """At most `tokens` patches, row by row, that span exactly this x, y, width and height.

    They overlap along one axis where its length is no whole number of them. `squashed` asks for as many rows as
    columns, for a model that takes every picture as a square.
    """
    x, y, width, height = map(float, rectangle)
    if squashed:
        columns = rows = math.isqrt(tokens)
        side = min(max(width, height) / columns, width, height)
    else:
        shorter, longer = sorted((width, height))
        side = max(min(shorter, longer / _finest(tokens, shorter / longer)), longer / tokens)
        # A strip that is thinner than one row of patches is widened to that.
        width, height = max(width, side), max(height, side)
        x, y = min(x, 1 - width), min(y, 1 - height)
        columns, rows = (min(tokens, math.ceil(length / side - 1e-3)) for length in (width, height))
    ys, xs = np.meshgrid(np.linspace(0, height - side, rows), np.linspace(0, width - side, columns), indexing="ij")
    return np.stack([x + xs.ravel(), y + ys.ravel(), np.full(xs.size, side)], axis=-1).astype(np.float32)


def quadtree(
    roots: int,
    budget: int,
    rank: Callable[[Cell], tuple[float, ...] | None],
    extent: Extent = SQUARE,
    borders: bool = True,
) -> np.ndarray:
    """From a roots × roots grid, split the cell of lowest rank while the budget lasts.

    Ties go to the smallest (y, x). A cell whose rank is None is final. Without `borders`, children that touch the
    bottom or the right border are dropped.
    """
    open_cells: list[tuple[tuple[float, ...], Cell]] = []
    final: list[Cell] = []

    def block(top: int, left: int, span: int, cells: int, whole: bool = True) -> list[Cell]:
        columns, rows = (needed if whole else max(1, needed - 1) for needed in _needed(extent, cells))
        return [
            (y, x, cells) for y in range(top, min(top + span, rows)) for x in range(left, min(left + span, columns))
        ]

    def add(new: list[Cell]) -> None:
        for row, column, cells in new:
            cell = row, column, cells
            if (key := rank(cell)) is None:
                final.append(cell)
            else:
                heapq.heappush(open_cells, ((*key, row / cells, column / cells), cell))

    add(block(0, 0, roots, roots))
    while open_cells:
        row, column, cells = open_cells[0][1]
        children = block(2 * row, 2 * column, 2, 2 * cells, borders)
        if len(open_cells) + len(final) + len(children) - 1 > budget:
            break
        heapq.heappop(open_cells)
        add(children)
    leaves = sorted(final + [cell for _, cell in open_cells], key=lambda cell: (cell[2], cell))
    return _inside(np.array([(column / n, row / n, 1 / n) for row, column, n in leaves], np.float32), extent)


def central_layout(budget: int, extent: Extent = SQUARE) -> np.ndarray:
    """CENTRAL: from the finest standard grid that fits, split the coarsest cell nearest the centre."""
    return _central(budget, tuple(extent)).copy()


@lru_cache(maxsize=256)
def _central(budget: int, extent: Extent) -> np.ndarray:
    def rank(cell: Cell) -> tuple[int, float]:
        row, column, cells = cell
        return cells, (2 * row + 1 - cells * extent[1]) ** 2 + (2 * column + 1 - cells * extent[0]) ** 2

    return quadtree(max(n for n in CENTRAL_GRIDS if math.prod(_needed(extent, n)) <= budget), budget, rank, extent)


def edge_map(pixels: np.ndarray, extent: Extent = SQUARE) -> np.ndarray:
    """Canny's edges in a uint8 RGB scene, as a 224 × 224 mask. The scene's own border is no edge."""
    import cv2

    grey = cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), (EDGE_MAP_SIZE,) * 2, None, 0, 0, cv2.INTER_AREA)
    scene = np.s_[: max(1, int(extent[1] * EDGE_MAP_SIZE)), : max(1, int(extent[0] * EDGE_MAP_SIZE))]
    edges = np.zeros(grey.shape, bool)
    edges[scene] = _canny(grey[scene].tobytes(), grey[scene].shape)
    return edges


@lru_cache(maxsize=256)
def _canny(grey: bytes, shape: tuple[int, int]) -> np.ndarray:
    """Cached, so that one edge map serves a batch at every budget."""
    from skimage.feature import canny

    pixels = np.frombuffer(grey, np.uint8).reshape(shape)
    return canny(pixels * np.float32(1 / 255 / GREY_DEVIATION), sigma=EDGE_SIGMA)


def edge_layout(budget: int, edges: np.ndarray, geometry: Geometry = USUAL, borders: bool = True) -> np.ndarray:
    """EDGE: from four quadrants, split the cell that holds the most of the map `edges`.

    The finest cells are those nearest the zoom limit, and their patches are resized to exactly that.
    """
    finest = 2 ** round(-math.log2(geometry.min_side))

    def rank(cell: Cell) -> tuple[float] | None:
        row, column, cells = cell
        if cells >= finest:
            return None
        top, bottom, left, right = (at * len(edges) // cells for at in (row, row + 1, column, column + 1))
        return (-float(edges[top:bottom, left:right].sum()),)

    boxes = quadtree(min(finest, 2 if budget >= 4 else 1), budget, rank, geometry.extent, borders)
    if finest > 1 and finest * geometry.min_side != 1:
        resized = centred(centres(boxes), np.full_like(boxes[:, 2], geometry.min_side), geometry.extent)
        boxes = np.where(boxes[:, 2:] == 1 / finest, resized, boxes)
    return boxes


def random_glimpses(budget: int, glimpse_grid: int, rng: np.random.Generator) -> np.ndarray:
    """What uniformly random actions sense. A larger budget continues the same sequence."""
    actions = rng.uniform(-1, 1, (budget // glimpse_grid**2, 3)).astype(np.float32)
    return split(action_to_glimpse(actions, glimpse_grid), glimpse_grid).reshape(-1, 3)


def random_patches(count: int, sides: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
    """Patches anywhere in the scene, with sides uniform in the range `sides`."""
    side = rng.uniform(*sides, (count, 1))
    return np.concatenate([rng.uniform(0, 1, (count, 2)) * (1 - side), side], axis=1).astype(np.float32)


def glimpses_around(points: np.ndarray, sides: np.ndarray, glimpse_grid: int, rng: np.random.Generator) -> np.ndarray:
    """One glimpse of each side, which holds its (x, y) point somewhere near its middle."""
    middles = points + rng.normal(0, 0.2, points.shape) * sides[:, None]
    return split(centred(middles, sides).astype(np.float32), glimpse_grid).reshape(-1, 3)
