"""A large image as tiles, at every halving of its size."""

import mmap
import os
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import product

import numpy as np

from ave_env.scenes.source import TiledImage, level_shape, paste
from ave_env.support import AVEError, cache_folder

TILE = 256
TILE_SHAPE = (TILE, TILE, 3)
TILE_BYTES = 3 * TILE**2
"""A multiple of 64 KiB, as a place in a file must be to be mapped on every system."""
GREY = 128
"""Wherever there is no image."""
COARSE = 2
"""The levels from this one up are a twelfth of the bytes, and all that a shallow zoom reads."""
NEAR = 2
"""A tile this many levels over stored pixels is quickly made again. One further up is kept on disk."""
BLOCK = TILE << 3
"""The most pixels along a side that are read at once."""


class TileFile:
    """A disk cache for expensive tiles. Its files have no name, so they vanish however the process ends.

    Forked processes share their position in a file. So each writes to one of its own, and tiles are read by mapping.
    """

    def __init__(self) -> None:
        self._descriptors: dict[int, int] = {}  # for each process
        self._places: dict[int, tuple[int, int]] = {}  # each tile's descriptor and offset

    def __contains__(self, number: int) -> bool:
        return number in self._places

    def get(self, number: int) -> np.ndarray:
        descriptor, offset = self._places[number]
        with mmap.mmap(descriptor, TILE_BYTES, access=mmap.ACCESS_READ, offset=offset) as mapped:
            return np.frombuffer(mapped.read(), np.uint8).reshape(TILE_SHAPE)

    def put(self, number: int, tile: np.ndarray) -> None:
        """Not for several threads at once."""
        try:
            if (descriptor := self._descriptors.get(os.getpid())) is None:
                descriptor = self._descriptors[os.getpid()] = _nameless_file()
                weakref.finalize(self, os.close, descriptor)
            # Over whatever a full disk left of an earlier tile.
            offset = os.lseek(descriptor, os.fstat(descriptor).st_size // TILE_BYTES * TILE_BYTES, os.SEEK_SET)
            if os.write(descriptor, np.ascontiguousarray(tile).data) < TILE_BYTES:
                raise OSError(0, "No space left on device")
        except OSError as error:
            raise AVEError(
                f"Can't keep a large scene's tiles in {cache_folder()}: {error.strerror}. "
                "Set AVE_CACHE to another folder, play fewer episodes at once, or `ave pack` the scenes first."
            ) from None
        self._places[number] = descriptor, offset


def _nameless_file() -> int:
    """In AVE's cache, as the system's temporary folder is often held in memory; but there if the cache is read-only."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            return os.dup(file.fileno())
    except OSError:
        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())


def shrunk(pixels: np.ndarray, halvings: int) -> np.ndarray:
    """Each pixel is the mean of a square block. Blocks past the edge are filled with the edge."""
    import cv2

    if not halvings:
        return pixels
    height, width = level_shape(pixels.shape[:2], halvings)
    missing = (height << halvings) - pixels.shape[0], (width << halvings) - pixels.shape[1]
    if any(missing):
        pixels = cv2.copyMakeBorder(pixels, 0, missing[0], 0, missing[1], cv2.BORDER_REPLICATE)
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)


class Pyramid(ABC):
    """Tiles are numbered level by level, and row by row. Any thread may ask for any."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape
        self.levels = ((max(shape) - 1) // TILE).bit_length() + 1
        self.grids = -(-np.array([level_shape(shape, level) for level in range(self.levels)]) // TILE)
        """The rows and columns of tiles at each level."""
        self.starts = np.cumsum([0, *self.grids.prod(1)])

    @abstractmethod
    def tile(self, number: int) -> np.ndarray:
        """uint8 (TILE, TILE, 3), and grey past the image's edge."""

    def free_disk(self) -> None:  # noqa: B027
        """Let go of what takes much disk space, as no episode needs this scene for now."""

    def number(self, level: int, row: int, column: int) -> int:
        return int(self.starts[level] + row * self.grids[level, 1] + column)

    def place(self, number: int) -> tuple[int, int, int]:
        level = int(self.starts.searchsorted(number, "right")) - 1
        return level, *divmod(number - int(self.starts[level]), int(self.grids[level, 1]))

    def read(
        self, level: int, rows: slice, columns: slice, tile: Callable[[int], np.ndarray] | None = None
    ) -> np.ndarray:
        """Pixels of a level, which are grey outside the image. `tile` may stand in for this pyramid's own."""
        pixels = np.full((rows.stop - rows.start, columns.stop - columns.start, 3), GREY, np.uint8)
        down, across = (
            range(max(0, span.start // TILE), min(count, -(-span.stop // TILE)))
            for span, count in zip((rows, columns), self.grids[level].tolist(), strict=True)
        )
        for row, column in product(down, across):
            part = (tile or self.tile)(self.number(level, row, column))
            paste(pixels, part, row * TILE - rows.start, column * TILE - columns.start)
        return pixels

    def whole(self, level: int) -> np.ndarray:
        height, width = level_shape(self.shape, level)
        return self.read(level, slice(0, height), slice(0, width))


def padded(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape == TILE_SHAPE:
        return pixels
    tile = np.full(TILE_SHAPE, GREY, np.uint8)
    paste(tile, pixels, 0, 0)
    return tile


class DecodedPyramid(Pyramid):
    """Its tiles wait on disk. The fine ones are put there, from a second decoding, only when one is asked for.

    Without `decode`, the image can't be had again, and all are put there at once.
    """

    def __init__(self, pixels: np.ndarray, decode: Callable[[], np.ndarray] | None) -> None:
        super().__init__(pixels.shape[:2])
        self._decode = decode
        first = COARSE if decode else 0
        self._coarse = self._written(shrunk(pixels, first), range(first, self.levels))
        self._fine: TileFile | None = None
        self._lock = threading.Lock()

    def _written(self, first: np.ndarray, levels: range) -> TileFile:
        file = TileFile()
        for level in levels:
            pixels = shrunk(first, level - levels.start)
            for row, column in product(*map(range, self.grids[level])):
                file.put(self.number(level, row, column), padded(pixels[row * TILE :, column * TILE :][:TILE, :TILE]))
        return file

    def tile(self, number: int) -> np.ndarray:
        if number in self._coarse:
            return self._coarse.get(number)
        assert self._decode
        with self._lock:
            if (fine := self._fine) is None:
                if (pixels := self._decode()).shape[:2] != self.shape:
                    raise AVEError("An image changed its size while it was in use. Open the scenes again.")
                fine = self.keep_fine(pixels)
        return fine.get(number)

    def keep_fine(self, pixels: np.ndarray) -> TileFile:
        """Put the fine tiles on disk now, from the decoded image."""
        fine = self._fine = self._written(pixels, range(min(COARSE, self.levels)))
        return fine

    def free_disk(self) -> None:
        self._fine = None


class StoredPyramid(Pyramid):
    """Its level 0 is the image's level `base`."""

    def __init__(self, image: TiledImage, base: int = 0) -> None:
        super().__init__(level_shape(image.shape, base))
        self.image = image
        self.base = base
        self._made = TileFile()
        self._lock = threading.Lock()

    def tile(self, number: int) -> np.ndarray:
        if number in self._made:
            return self._made.get(number)
        level, row, column = self.place(number)
        stored = max(each for each in self.image.levels if each <= level + self.base)
        gap = level + self.base - stored
        from_kept = level > 0 and gap > NEAR + 1
        tile = padded(self._halved(level, row, column) if from_kept else self._reduced(stored, gap, row, column))
        if gap > NEAR:
            with self._lock:
                self._made.put(number, tile)
        return tile

    def _halved(self, level: int, row: int, column: int) -> np.ndarray:
        """From the four tiles below, which are kept, so that the image is read only once for all such levels."""
        below = self.read(level - 1, *_spans(level_shape(self.shape, level - 1), row, column, 2 * TILE))
        return np.rint(shrunk(below.astype(np.float32), 1)).astype(np.uint8)  # OpenCV rounds halves up, which adds up.

    def _reduced(self, stored: int, gap: int, row: int, column: int) -> np.ndarray:
        rows, columns = _spans(level_shape(self.image.shape, stored), row, column, TILE << gap)
        pixels = np.empty((*level_shape((rows.stop - rows.start, columns.stop - columns.start), gap), 3), np.uint8)
        for top, left in product(range(rows.start, rows.stop, BLOCK), range(columns.start, columns.stop, BLOCK)):
            block = slice(top, min(top + BLOCK, rows.stop)), slice(left, min(left + BLOCK, columns.stop))
            part = shrunk(self.image.read(stored, *block), gap)
            paste(pixels, part, (top - rows.start) >> gap, (left - columns.start) >> gap)
        return pixels


def _spans(shape: tuple[int, int], row: int, column: int, side: int) -> tuple[slice, slice]:
    return slice(row * side, min((row + 1) * side, shape[0])), slice(column * side, min((column + 1) * side, shape[1]))


def pyramid_within(image: TiledImage, side: int, size: int) -> StoredPyramid:
    """From the first halving that brings `side`, one of the image's, down to `size`."""
    return StoredPyramid(image, ((side - 1) // size).bit_length())
