"""The tiles in memory, of all the large scenes of one scene cache."""

from concurrent.futures import wait
from typing import NamedTuple

import numpy as np

from ave_env.scenes.crop import Crop
from ave_env.scenes.source import MAX_SIDE
from ave_env.scenes.tiles.pyramid import GREY, TILE, TILE_BYTES, TILE_SHAPE, Pyramid
from ave_env.support import pool, progress

LEAST_BYTES = 2**28
MOST_LEVELS = (MAX_SIDE // TILE).bit_length() + 1
ABSENT = 0
"""In a table. No tile has that place, which holds the grey outside every scene."""


class Tiles(NamedTuple):
    """What the sensor reads. All but the first two have a row for each slot."""

    pixels: np.ndarray  # (places + 1, TILE, TILE, 3) uint8; the last is room for vector loads to run into
    used: np.ndarray  # (places,) int64: when each was last read
    tables: np.ndarray  # (slots, most tiles) int32: each tile's place
    frames: np.ndarray  # (slots, 4) float64: the unit square's x, y, width and height, in pixels of level 0
    levels: np.ndarray  # (slots,) int64; 0 where the scene is no large one
    grids: np.ndarray  # (slots, MOST_LEVELS, 3) int64: each level's first tile, rows and columns


class TileCache:
    """Past `max_bytes`, the tiles that were read longest ago go."""

    def __init__(self, slots: int, max_bytes: int) -> None:
        self.places = max(max_bytes, LEAST_BYTES) // TILE_BYTES
        self.tiles = Tiles(
            np.zeros((self.places + 1, *TILE_SHAPE), np.uint8),
            np.zeros(self.places, np.int64),
            np.zeros((slots, 1), np.int32),
            np.zeros((slots, 4)),
            np.zeros(slots, np.int64),
            np.zeros((slots, MOST_LEVELS, 3), np.int64),
        )
        self.tiles.pixels[ABSENT] = GREY
        self.clock = 0
        self._pyramids: list[Pyramid | None] = [None] * slots
        self._owners = np.full((self.places, 2), -1)  # the slot, and the tile's number there

    def hold(self, slot: int, pyramid: Pyramid | None, frame: Crop) -> None:
        """Put a scene in a slot, and forget the one that was there."""
        if self._pyramids[slot]:
            # Before places never used, whose memory the system hasn't had to find yet.
            self._free(np.flatnonzero(self._owners[:, 0] == slot), -1)
        self._pyramids[slot] = pyramid
        self.tiles.levels[slot] = pyramid.levels if pyramid else 0
        if pyramid is None:
            return
        if pyramid.starts[-1] > self.tiles.tables.shape[1]:
            # Only the entries in use are written, so that the system needn't find memory for the rest.
            tables = np.zeros((len(self._pyramids), pyramid.starts[-1]), np.int32)
            places = np.flatnonzero(self._owners[:, 0] >= 0)
            tables[tuple(self._owners[places].T)] = places
            self.tiles = self.tiles._replace(tables=tables)
        self.tiles.frames[slot] = np.multiply(frame[:4], pyramid.shape[::-1] * 2)
        self.tiles.grids[slot, : pyramid.levels] = np.column_stack([pyramid.starts[:-1], pyramid.grids])

    def free_disk(self, slot: int) -> None:
        if pyramid := self._pyramids[slot]:
            pyramid.free_disk()

    def load(self, wanted: np.ndarray) -> None:
        """Bring in these different tiles (N, 2), as slots and numbers. Half of the places must be enough for them."""
        self.clock += 1
        found = self.tiles.tables[wanted[:, 0], wanted[:, 1]]
        self.tiles.used[found] = self.clock
        wanted = wanted[found == ABSENT]
        places = 1 + np.argsort(self.tiles.used[1:], kind="stable")[: len(wanted)]
        self._free(places, self.clock)

        def fill(place: int, slot: int, number: int) -> None:
            pyramid = self._pyramids[slot]
            assert pyramid
            self.tiles.pixels[place] = pyramid.tile(number)

        futures = [pool("tiles").submit(fill, *each) for each in np.column_stack([places, wanted]).tolist()]
        try:
            for future in progress(futures, "Reading tiles", unit=" tiles", leave=False):
                future.result()
        finally:  # No thread may write to a place after this call, even if it fails.
            wait([future for future in futures if not future.cancel()])
        self.tiles.tables[wanted[:, 0], wanted[:, 1]] = places
        self._owners[places] = wanted

    def _free(self, places: np.ndarray, used: int) -> None:
        slots, numbers = self._owners[places[self._owners[places, 0] >= 0]].T
        self.tiles.tables[slots, numbers] = ABSENT
        self._owners[places] = -1
        self.tiles.used[places] = used
