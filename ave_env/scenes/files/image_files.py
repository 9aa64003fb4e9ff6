"""Scenes that are image files, whichever reader found them and their labels, and fingerprints of files."""

import hashlib
import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ave_env.scenes.images import Brightest, brightest_in, brightest_of, decode, is_huge, measured_once
from ave_env.scenes.source import BrokenSceneError, Label, SceneSource, TiledImage
from ave_env.scenes.tiles import open_tiled, overview
from ave_env.support import CachedResult, digest, progress

COMPRESSED = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".heif", ".parquet")
MOST_READ = 1000
BYTES_READ = 2**16
MANY_FILES = 1000
MANY_BYTES = 2**26


class EncodedScenes(SceneSource):
    """Each scene is an image file, on disk or as bytes."""

    other_splits: Callable[[], Sequence[SceneSource]] = tuple
    """Opens the rest of the data set, whose deep images are scaled as these are."""

    @abstractmethod
    def image_file(self, index: int) -> Path | bytes: ...

    def upright(self, index: int) -> bool:
        """Whether to turn the image as its EXIF data asks."""
        return True

    def image(self, index: int, size: int) -> np.ndarray:
        file = self.image_file(index)
        name = self.name(index) if isinstance(file, bytes) else ""
        return decode(file, size, name, self.upright(index), self.scale)

    @measured_once
    def scale(self) -> Brightest:
        splits = [self, *self.other_splits()]
        return brightest_of(split._brightest() for split in splits if isinstance(split, EncodedScenes))

    def _brightest(self) -> Brightest:
        found = Brightest()
        for index in progress(range(len(self)), "Finding the brightest value", unit=" images"):
            with suppress(BrokenSceneError):  # Whoever plays this scene will report it.
                found = brightest_of([found, brightest_in(self.image_file(index))])
        return found


class ImageFiles(EncodedScenes):
    def __init__(
        self,
        root: Path,
        paths: Sequence[str],
        labels: Sequence[int] | np.ndarray | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        self.root = root.absolute()
        self.paths = paths
        self.classes = classes
        self.labels = None if labels is None else np.asarray(labels, np.int64)
        self.labelled = "none" if labels is None else "single"

    def __len__(self) -> int:
        return len(self.paths)

    def image(self, index: int, size: int) -> np.ndarray:
        tiled = self.tiled(index)
        if tiled and (is_huge(tiled.shape) or getattr(tiled, "is_slide", False)):
            return overview(tiled, size)
        return super().image(index, size)

    def tiled(self, index: int) -> TiledImage | None:
        return open_tiled(self.image_file(index), self.scale)

    def _brightest(self) -> Brightest:
        files = [file for file in map(self.image_file, range(len(self))) if file.exists()]
        return Brightest(*remembered(files, "brightest", super()._brightest))

    def image_file(self, index: int) -> Path:
        return self.root / self.paths[index]

    def label(self, index: int) -> Label:
        return None if self.labels is None else int(self.labels[index])

    def name(self, index: int) -> str:
        return self.paths[index]

    def fingerprint(self) -> str:
        labels = None if self.labels is None else hashlib.sha256(self.labels.tobytes()).hexdigest()
        return digest(stamp(self.root, self.paths), labels, self.classes)


def stamp(root: Path, paths: Sequence[str]) -> str:
    """A fingerprint that is far quicker than reading every file, and that survives copying compressed ones.

    An edit shows in a compressed file's size. Other files can change without it, so their times count too.
    """
    running = hashlib.sha256()
    every = len(paths) // MOST_READ + 1
    for place, path in enumerate(paths):
        try:
            status = os.stat(f"{root}/{path}")  # noqa: PTH116 (several times faster over a million files)
            time = 0 if path.lower().endswith(COMPRESSED) else status.st_mtime_ns
            running.update(os.fsencode(f"{path}\0{status.st_size}\0{time}\0"))
            if place % every == 0:
                with (root / path).open("rb") as file:
                    running.update(file.read(BYTES_READ))
                    file.seek(max(file.tell(), status.st_size - BYTES_READ))
                    running.update(file.read())  # A Parquet file ends with the sizes of all its parts.
        except OSError:
            running.update(os.fsencode(f"{path}\0missing\0"))
    return running.hexdigest()[:16]


def content_hashes(files: Sequence[Path]) -> list[str]:
    def hashed(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return remembered(files, "hashes", lambda: list(map(hashed, progress(files, "Fingerprinting", unit=" files"))))


def remembered(files: Sequence[Path], what: str, work: Callable[[], Any], *key: object) -> Any:
    """The JSON-like result of reading these files through. If that is slow, it is kept until one is touched."""
    states = [(file.absolute(), file.stat()) for file in files]
    if len(files) < MANY_FILES and sum(state.st_size for _, state in states) < MANY_BYTES:
        return work()
    versions = [(file, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for file, state in states]
    return CachedResult(what, versions, *key).get(work)
