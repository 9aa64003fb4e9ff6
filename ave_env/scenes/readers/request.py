"""What the user asked to open, and the names that splits go by."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from ave_env.errors import AVEError
from ave_env.scenes.images import is_image
from ave_env.scenes.listing import visible

SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "validation", "valid", "test"),
    "test": ("test",),
}
"""In order of preference: `val` falls back on the test split of a data set that has no other."""
ANY_SPLIT = frozenset(name for names in SPLIT_NAMES.values() for name in names)

Choice = TypeVar("Choice")


class Request(NamedTuple):
    path: Path
    split: str
    labels: Path | None

    def pick(self, by_split: Mapping[str, Choice]) -> Choice:
        """The entry for the wanted split, from a mapping whose keys are the data's own split names."""
        for name in SPLIT_NAMES.get(self.split, (self.split,)):
            if name in by_split:
                return by_split[name]
        raise AVEError(
            f"{self.path} has no {self.split} split, only {', '.join(sorted(by_split))}. "
            "Pass --split, or point --data at the split itself."
        )

    def files(self, *suffixes: str) -> list[Path]:
        """The path itself, or the wanted split's files, up to two folders below it."""
        if self.path.is_file():
            return [self.path] if self.path.name.lower().endswith(suffixes) else []
        folders = [self.path]
        for _ in range(3):
            if len(folders) > 64:  # class folders, which would be slow to search
                break
            entries = sorted(entry for folder in folders for entry in _few_entries(folder))
            if found := [entry for entry in entries if entry.name.lower().endswith(suffixes)]:
                return self._of_split(found)
            folders = [entry for entry in entries if entry.is_dir()]
        return []

    def _of_split(self, files: list[Path]) -> list[Path]:
        by_split: dict[str, list[Path]] = {}
        for file in files:
            if name := split_in(str(file.relative_to(self.path))):
                by_split.setdefault(name, []).append(file)
        return self.pick(by_split) if by_split else files


def _few_entries(folder: Path) -> list[Path]:
    """A folder's visible entries; none if it holds images, as it is then no folder of shards."""
    entries, images = [], 0
    with os.scandir(folder) as found:
        for entry in found:
            images += is_image(entry.name)
            if images > 8:
                return []
            if visible(entry.name):
                entries.append(Path(entry.path))
    return entries


def split_in(name: str) -> str | None:
    """The split that a file's name mentions, as `instances_val2017.json` does."""
    words = [word for word in re.findall("[a-z]+", name.lower()) if word in ANY_SPLIT]
    return words[-1] if words else None


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise AVEError(f"{path} is not UTF-8 text. Save it again with that encoding.") from None
    except OSError as error:
        raise AVEError(f"Can't read {path}: {error.strerror}.") from None
