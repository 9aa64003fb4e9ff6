"""Policies for an observer that reads views. Each begins with a view of the whole scene."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from types import MappingProxyType

import numpy as np

from ave_agents.policies.game import Briefing, Game
from ave_agents.policies.moves import Move
from ave_agents.policies.policy import Policy
from ave_env.geometry import USUAL_OVERLAP, Tiling, usual_tile
from ave_env.support import AVEError, require_between, require_count

FEWEST_AT_ONCE = 3
"""`greedy` chooses this many views before it reads the belief again, or half as many as it has taken."""
LEVEL_STEP = 4
"""On a large scene, each level of tiles is this many times as wide as the next."""
SWEEP = 0.02
"""An unseen tile promises as much as a box of this confidence."""
LEAST_UNSEEN = 0.01
MARGIN = 0.02
"""A box is inside a tile only if it is this clear of the tile's edges, as a fraction of the tile."""


class ViewPolicy(Policy):
    """Takes one view in each step."""

    gets_observations = False
    env_settings = MappingProxyType({"opening": False})


def sizes_of(briefing: Briefing) -> np.ndarray:
    if briefing.sizes is None:
        raise AVEError("This policy takes views, so it needs a detector or a vision-language model.")
    return briefing.sizes


def whole(briefing: Briefing) -> Move:
    """A view of each whole scene."""
    return next(in_turn(briefing, [[(0, 0, *size)] for size in sizes_of(briefing)]))


def in_turn(briefing: Briefing, plans: Sequence[Sequence | np.ndarray]) -> Iterator[Move]:
    """The moves that take each episode's rectangles, which are in its scene's pixels."""
    for rectangles in zip_longest(*plans, fillvalue=[np.nan] * 4):
        yield Move(briefing.views(np.array(rectangles, np.float64) / sizes_of(briefing).max(1, keepdims=True)))


def closer_views(briefing: Briefing) -> int:
    """How many the budget pays for, after the view of the whole scene."""
    return briefing.budget // briefing.glimpse_grid**2 - 1


def tile_side(briefing: Briefing, size: Sequence[int], given: int | None = None) -> int:
    assert briefing.spec
    return given or usual_tile(size, briefing.glimpse_grid * briefing.spec.patch_size)


def framing(box: np.ndarray, side: float, size: np.ndarray) -> np.ndarray:
    """A square of whole pixels round a box's middle, slid inside a scene of this size, and cut to it if need be."""
    lengths = np.minimum(np.ceil(side), size)
    corner = np.rint(box[:2] + box[2:4] / 2 - lengths / 2).clip(0, size - lengths)
    return np.concatenate([corner, lengths])


class WholeView(ViewPolicy):
    """One ordinary pass of the model."""

    fingerprint = "whole view"

    def choose_steps(self, game: Game) -> Iterator[Move]:
        yield whole(game.briefing)


class Tiles(ViewPolicy):
    """The whole scene, and then every overlapping tile as SAHI cuts them, row by row while the budget lasts."""

    def __init__(self, size: int | None = None, overlap: float = USUAL_OVERLAP) -> None:
        """`size` is a tile's side in the scene's pixels. By default it suits the scene and the model."""
        if size is not None:
            require_count("A tile's size", size, low=16)
        require_between("The tiles' overlap", overlap, 0, 0.9)
        self.size = size
        self.overlap = overlap

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return f"tiles {self.size} {self.overlap:g}"

    def choose_steps(self, game: Game) -> Iterator[Move]:
        briefing = game.briefing
        tilings = [Tiling.of(size, tile_side(briefing, size, self.size), self.overlap) for size in sizes_of(briefing)]
        yield whole(briefing)
        yield from in_turn(briefing, [tiling.rectangles()[: closer_views(briefing)] for tiling in tilings])


class GreedyTiles(Tiles):
    """Takes the tiles that hold the most unconfirmed confidence first, and with no lead, those that it hasn't seen.

    On a large scene it also has wider tiles, which find leads for the closer ones. In the end it takes all of them.
    """

    def __init__(self, effort: float = 1.0, size: int | None = None, overlap: float = USUAL_OVERLAP) -> None:
        """It stops at this share, `effort`, of all the views that it could take, or when the budget is spent."""
        super().__init__(size, overlap)
        require_between("effort", effort, 0, 1)
        self.effort = effort

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return f"greedy tiles {self.effort:g} {self.size} {self.overlap:g}"

    def choose_steps(self, game: Game) -> Iterator[Move]:
        briefing = game.briefing
        searches = [TileSearch(size, tile_side(briefing, size, self.size), self.overlap) for size in sizes_of(briefing)]
        allowed = [min(search.views_at(self.effort) - 1, closer_views(briefing)) for search in searches]
        yield whole(briefing)
        taken = 0
        while taken < max(allowed):
            at_once = max(FEWEST_AT_ONCE, taken // 2)
            episodes = zip(searches, briefing.belief(), allowed, strict=True)  # type: ignore[misc]
            plans = [search.choose(boxes, min(at_once, most - taken)) for search, boxes, most in episodes]
            yield from in_turn(briefing, plans)
            taken += at_once


class TileSearch:
    """One scene's tiles, in levels from the closest to the widest, and which of them have been taken."""

    def __init__(self, size: Sequence[int], side: int, overlap: float = USUAL_OVERLAP) -> None:
        self.size = size
        self.levels = [Tiling.of(size, side, overlap)]
        while (side := side * LEVEL_STEP) <= max(size) / 2:
            self.levels.append(Tiling.of(size, side, overlap))
        self.taken = [np.zeros((len(level.tops), len(level.lefts)), bool) for level in self.levels]
        self.unseen = [np.ones(taken.shape) for taken in self.taken]
        """About how much of each tile its neighbours haven't shown. What a tile promises is weighted by that."""

    def views_at(self, effort: float) -> int:
        """That share of all the views, counting the one of the whole scene, which is always taken."""
        return max(1, int(effort * (1 + sum(taken.size for taken in self.taken)) + 1e-9))

    def choose(self, belief: np.ndarray, count: int) -> list[tuple[int, int, int, int]]:
        """The next tiles. A box is a lead for a tile that holds it, until a view as close as that has held it."""
        if count <= 0:
            return []
        boxes = belief[:, :4] * max(self.size)
        holders = [self._holders(level, boxes) for level in self.levels]
        leads = np.tile(belief[:, 4] ** 2, (len(self.levels), 1))  # (levels, K)
        for depth, (rows, columns) in enumerate(holders):
            leads[depth:, ((rows @ self.taken[depth]) * columns).any(1)] = 0
        gains = [(rows.T * own) @ columns for (rows, columns), own in zip(holders, leads, strict=True)]
        for depth, taken in enumerate(self.taken):
            gains[depth] += np.where(taken, -np.inf, (SWEEP * LEVEL_STEP**depth) ** 2)

        chosen = []
        for _ in range(count):
            worth = [gain * unseen.clip(LEAST_UNSEEN) for gain, unseen in zip(gains, self.unseen, strict=True)]
            depth = int(np.argmax([each.max() for each in worth]))
            row, column = np.unravel_index(worth[depth].argmax(), worth[depth].shape)
            level = self.levels[depth]
            chosen.append((level.lefts[column], level.tops[row], level.width, level.height))
            self.taken[depth][row, column] = True
            shared_rows = (1 - abs(level.tops - level.tops[row]) / level.height).clip(0)
            shared_columns = (1 - abs(level.lefts - level.lefts[column]) / level.width).clip(0)
            self.unseen[depth] -= np.outer(shared_rows, shared_columns)
            gains[depth][row, column] = -np.inf
            held = np.flatnonzero(holders[depth][0][:, row] * holders[depth][1][:, column])
            for wider, (rows, columns) in list(enumerate(holders))[depth:]:
                gains[wider] -= (rows[held].T * leads[wider, held]) @ columns[held]
                leads[wider, held] = 0
        return chosen

    def _holders(self, level: Tiling, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each box, 1 at the rows (K, R) and at the columns (K, C) of the tiles that it lies inside."""

        def along(axis: int, starts: np.ndarray, length: int) -> np.ndarray:
            low = np.maximum(boxes[:, axis] - MARGIN * length, 0)
            high = np.minimum(boxes[:, axis] + boxes[:, axis + 2] + MARGIN * length, self.size[axis])
            return ((starts <= low[:, None]) & (high[:, None] <= starts + length)).astype(np.float64)

        return along(1, level.tops, level.height), along(0, level.lefts, level.width)


class BoxOracle(ViewPolicy):
    """Privileged: the whole scene, and then a view round each true box, the smallest first."""

    privileged = True

    def __init__(self, margin: float = 1.6) -> None:
        """A view is `margin` times as wide as its box. For a detector, it is at least a tile."""
        require_between("box-oracle's margin", margin, 1, 100)
        self.margin = margin

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return f"box oracle {self.margin:g}"

    def choose_steps(self, game: Game) -> Iterator[Move]:
        briefing = game.briefing
        episodes = zip(briefing.targets, sizes_of(briefing), strict=True)  # type: ignore[arg-type]
        plans = [self._frames(briefing, targets[:, :4] * size.max(), size) for targets, size in episodes]
        yield whole(briefing)
        yield from in_turn(briefing, [plan[: closer_views(briefing)] for plan in plans])

    def _frames(self, briefing: Briefing, boxes: np.ndarray, size: np.ndarray) -> list[np.ndarray]:
        """A box gets no view of its own if an earlier one holds it, or if only the whole scene would."""
        closest = briefing.geometry.closest(briefing.glimpse_grid) * size.max()
        if briefing.spec and briefing.spec.belief == "boxes":
            closest = max(closest, tile_side(briefing, size.tolist()))
        frames: list[np.ndarray] = []
        for box in boxes[np.argsort(boxes[:, 2:].max(1), kind="stable")]:
            side = max(self.margin * box[2:].max(), closest)
            if side < size.max() and not any(_holds(frame, box) for frame in frames):
                frames.append(framing(box, side, size))
        return frames


def _holds(frame: np.ndarray, box: np.ndarray) -> bool:
    return bool((frame[:2] <= box[:2]).all() and (box[:2] + box[2:] <= frame[:2] + frame[2:]).all())


POLICIES: dict[str, Callable[..., Policy]] = {
    "grid": WholeView,
    "tiles": Tiles,
    "greedy": GreedyTiles,
    "box-oracle": BoxOracle,
}
"""What these names mean for an observer whose belief is boxes."""
