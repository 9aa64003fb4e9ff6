"""Keys that tell a scene by its content, whatever it is called and wherever it is stored.

Two scenes that share a key show the same picture. A key is a 63-bit number, whose top bits say how it was made.
Only `Seen`, packs and `Scene.key` use them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import partial
from pathlib import Path

import numpy as np

from ave_env.scenes.files import remembered
from ave_env.scenes.source import ENDLESS, BrokenSceneError, SceneSource
from ave_env.support import digest, pool, progress

NO_KEY = 0
KIND_SHIFT = 61
BLOCK = 10_000
CHUNKS = 100
PIXELS_SIZE = 1024
MOST_DECODED = 5000
"""Up to this many image files are known by their pixels too, and so are recognised in an array."""


class Kind(IntEnum):
    PLACE = 1
    """From a source's fingerprint, plus the scene's index. So the keys of an endless source are one span."""
    FILE = 2
    """From its file's bytes. It survives renaming and repacking, and needs no decoding."""
    PIXELS = 3
    """From its decoded pixels, for a scene that has no file."""


def key(kind: Kind, *content: bytes | memoryview) -> int:
    running = hashlib.sha1()
    for part in content:
        running.update(part)
    # One bit under the kind stays clear, so that adding an index can't change the kind.
    return kind << KIND_SHIFT | int(running.hexdigest()[:15], 16)


def first_place(fingerprint: str) -> int:
    return key(Kind.PLACE, str(fingerprint).encode())


def pixels_key(pixels: np.ndarray) -> int:
    return key(Kind.PIXELS, str(pixels.shape).encode(), np.ascontiguousarray(pixels).data)


def keys_of(source: SceneSource, indices: np.ndarray, kinds: Collection[int], decode_files: bool) -> np.ndarray:
    """Keys (N, K), padded with NO_KEY. Only those of the `kinds` are worth reading a scene for."""
    if not len(indices):
        return np.zeros((0, 1), np.int64)
    fingerprint = source.fingerprint()
    # The second is the fingerprint of the same scenes without their labels.
    firsts = [first_place(each) for each in (fingerprint, digest([fingerprint]))] if fingerprint else []
    if source.made_from(int(indices[0])):
        return np.hstack([_places(firsts, indices), _inherited(source, indices, kinds, decode_files)])
    if len(source) > ENDLESS:
        first_scenes = _read(source, list(range(8)), list(Kind), decode_files=False)
        return _places([*firsts, first_place(digest(first_scenes.tolist()))], indices)
    starts = progress(range(0, len(indices), BLOCK), "Recognising scenes", unit_scale=BLOCK, unit=" scenes")
    blocks = [_read(source, indices[start : start + BLOCK].tolist(), kinds, decode_files) for start in starts]
    return np.hstack([_places(firsts, indices), _stacked(blocks)])


def _places(firsts: list[int], indices: np.ndarray) -> np.ndarray:
    return indices[:, None] + np.array(firsts, np.int64)


def _stacked(tables: Sequence[np.ndarray]) -> np.ndarray:
    width = max(table.shape[1] for table in tables)
    return np.vstack([np.pad(table, ((0, 0), (0, width - table.shape[1]))) for table in tables])


def _inherited(source: SceneSource, indices: np.ndarray, kinds: Collection[int], decode_files: bool) -> np.ndarray:
    """The keys of the scenes that these were made from."""
    parents = {}
    rows = defaultdict(list)
    inner = np.empty(len(indices), np.int64)
    for row, index in enumerate(indices.tolist()):
        found = source.made_from(index)
        assert found
        parent, inner[row] = found
        parents[id(parent)] = parent
        rows[id(parent)].append(row)
    tables = []
    for number, parent in parents.items():
        different, places = np.unique(inner[rows[number]], return_inverse=True)
        tables.append(keys_of(parent, different, kinds, decode_files)[places])
    return _stacked(tables)[np.argsort(np.concatenate(list(rows.values())))]


def _read(source: SceneSource, indices: list[int], kinds: Collection[int], decode_files: bool) -> np.ndarray:
    """The keys that a source provides, then those of its files, and then those of its pixels."""
    provided = [source.content_keys(index) for index in indices]
    table = np.zeros((len(indices), max(map(len, provided)) + 2), np.int64)
    for row, keys in zip(table, provided, strict=True):
        row[: len(keys)] = keys
    lacking = (table >> KIND_SHIFT <= Kind.PLACE).all(1)
    has_files = False
    with suppress(BrokenSceneError):
        has_files = source.image_file(indices[0]) is not None
    if has_files and Kind.FILE in kinds:
        table[:, -2] = _file_keys(source, indices)
    if Kind.PIXELS in kinds and (decode_files or not has_files):
        table[lacking, -1] = _each(partial(_decoded_key, source), np.array(indices)[lacking].tolist())
    return table


def _each(find_key: Callable[[int], int], indices: list[int]) -> list[int]:
    def attempt(index: int) -> int:
        try:
            return find_key(index)
        except (OSError, BrokenSceneError):  # Whoever plays this scene will report it.
            return NO_KEY

    # Handing each of many small scenes to a thread by itself takes longer than reading it.
    step = len(indices) // CHUNKS + 1
    chunks = [indices[start : start + step] for start in range(0, len(indices), step)]
    found = pool("decode").map(lambda chunk: list(map(attempt, chunk)), chunks)
    return [each for keys in progress(found, "Reading scenes", total=len(chunks), leave=False) for each in keys]


def _file_keys(source: SceneSource, indices: list[int]) -> list[int]:
    work = partial(_each, partial(_file_key, source), indices)
    with suppress(OSError, BrokenSceneError):
        if isinstance(source.image_file(indices[0]), Path):
            files = [file for file in map(source.image_file, indices) if isinstance(file, Path)]
            return remembered(files, "keys", work)
    return work()


def _file_key(source: SceneSource, index: int) -> int:
    """Of all its bytes: generated images often differ only somewhere in the middle."""
    file = source.image_file(index)
    if not isinstance(file, Path):
        return key(Kind.FILE, hashlib.sha1(file).digest()) if file else NO_KEY
    with file.open("rb") as opened:
        return key(Kind.FILE, hashlib.file_digest(opened, "sha1").digest())


def _decoded_key(source: SceneSource, index: int) -> int:
    if source.tiled(index) and source.image_file(index):
        return NO_KEY
    return pixels_key(np.asarray(source.image(index, PIXELS_SIZE)))
