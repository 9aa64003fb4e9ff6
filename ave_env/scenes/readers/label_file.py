"""A file that gives each image of a folder its class: Kaggle's CSV, a val.txt, ILSVRC's devkit, or the user's own."""

import io
import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ave_env.scenes.classes import LEADING_ID, WHOLE_NUMBER, Classes, from_names, tidied
from ave_env.scenes.files import subfolders
from ave_env.scenes.images import is_image
from ave_env.scenes.readers.request import ANY_SPLIT, endings, folded, read_text, split_named
from ave_env.scenes.readers.table import Entry, UnrelatedTableError, read_table
from ave_env.support import AVEError

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}
GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
VALIDATION_NAME = re.compile(r"ILSVRC2012_val_(\d{8})\b", re.IGNORECASE)


class _Placed(NamedTuple):
    entry: Entry
    ending: str
    split: str | None
    """The split in the row's path."""
    astray: bool
    """Whether that path begins elsewhere than the image's."""
    fit: int
    """How many folders above the scenes' own it has right."""


class LabelFile:
    """Rows about other images are passed over."""

    def __init__(self, file: Path, folder: Path, paths: Sequence[str], shared: bool = False) -> None:
        """A `shared` file stands above the splits, so a bare name in it may be another split's."""
        self.file = file
        self.folder = folder.absolute()
        self.paths = paths
        self.shared = shared
        self._parts = _key(self.folder.as_posix()).split("/")
        self._split = _split_of(self._parts)
        beside = subfolders(self.folder.parent) if self._split and os.access(self.folder.parent, os.R_OK) else {}
        self._rivals = [path for name, path in beside.items() if _split_of([name]) not in (None, self._split)]
        self.splits: dict[int, str] = {}
        """What its column of splits says of each image."""
        self._places: dict[str, list[int]] = {}
        self.names = self._read()
        """The label of each image that has a row."""

    def labels(self) -> tuple[np.ndarray, Classes]:
        if absent := [path for index, path in enumerate(self.paths) if index not in self.names]:
            raise AVEError(f"{self.file} has no row for {len(absent):,} of the images, such as {absent[0]}.")
        distinct = sorted(set(self.names.values()))
        numbers = [name for name in distinct if WHOLE_NUMBER.fullmatch(name)]
        words = [name for name in distinct if name not in numbers]
        if numbers and words:
            raise AVEError(
                f"{self.file} mixes labels such as {numbers[0]!r} and {words[0]!r}. Use whole numbers from 0, or names."
            )
        if odd := next((name for name in words if re.fullmatch(r"[-+\d.,]+|[\[{].*[]}]", name)), None):
            raise AVEError(f"{self.file} has the label {odd!r}. Use one whole number from 0, or one name.")
        spellings = {name.casefold(): name for name in distinct}
        return from_names([spellings[self.names[index].casefold()] for index in range(len(self.paths))])

    def _read(self) -> dict[int, str]:
        if (ids := devkit_ids(self.file)) is not None:
            return dict(enumerate(in_validation_order(ids, self.paths, self.file)))
        text = read_text(self.file)
        filled = [line.strip() for line in text.splitlines() if line.strip()]
        if filled and all(LEADING_ID.fullmatch(line) for line in filled):
            return dict(enumerate(in_validation_order(filled, self.paths, self.file)))
        if filled and all(line.isdecimal() for line in filled):
            raise UnrelatedTableError(
                f"{self.file} holds only numbers, so it may be the devkit's ground truth, whose ids are not class "
                "indices. Keep it in the devkit beside meta.mat, or put each image's name before its label."
            )
        for index, key in enumerate(map(_key, self.paths)):
            for ending in endings(key):
                self._places.setdefault(ending, []).append(index)
        entries = read_table(self.file, text, self._ending, headed=self.file.stem.lower() == "metadata")
        names: dict[int, str] = {}
        for entry, index in self._matched(entries):
            where = f"{self.file}, line {entry.line}"
            if entry.split is not None and self.splits.setdefault(index, entry.split) != entry.split:
                raise AVEError(f"{where}: {self.paths[index]} is in {entry.split}, but in {self.splits[index]} above.")
            if entry.label is None:
                continue
            name = match[1].lower() if (match := LEADING_ID.match(entry.label)) else entry.label
            if name.casefold() in MISSING:
                raise AVEError(f"{where}: {self.paths[index]} has no label ({name!r}).")
            name = tidied(name, f"{where},")
            if names.setdefault(index, name) != name:
                raise AVEError(f"{where}: {self.paths[index]} is {name!r} here, but {names[index]!r} above.")
        if not names and not self.splits:
            cause = f"{entries[0].image} is of another folder or split"
            raise UnrelatedTableError(f"{self.file} names none of the images in {self.folder}: {cause}.")
        return names

    def _ending(self, cell: str) -> str | None:
        """The longest end of this path that is also the end of an image's."""
        key = _key(cell)
        return key if key in self._places else next(filter(self._places.__contains__, endings(key)), None)

    def _placed(self, entry: Entry) -> _Placed:
        ending = self._ending(entry.image) or ""
        above = [part for part in _key(entry.image).removesuffix(ending).split("/") if part not in ("", ".", "..")]
        agreeing = sum(takewhile(bool, map(str.__eq__, reversed(above), reversed(self._parts))))
        omitted = self.paths[self._places[ending][0]].count("/") - ending.count("/")
        return _Placed(entry, ending, _split_of(above), agreeing < len(above), agreeing - omitted)

    def _matched(self, entries: list[Entry]) -> Iterator[tuple[Entry, int]]:
        """Each row that is about one of these images, and not about its namesake in another folder."""
        rows = [row for row in map(self._placed, entries) if not self._split or row.split in (None, self._split)]
        best = max((row.fit for row in rows), default=0)
        claimed = {row.ending for row in rows if row.entry.split == self._split}
        for entry, ending, split, astray, fit in rows:
            # A folder that was renamed or moved is forgiven, unless other rows have it right.
            if astray and (fit < best or self._is_another_file(entry.image, ending)):
                continue
            index = self._index(entry, ending)
            if self._split and entry.split not in (None, self._split):
                if ending in claimed or self._namesake(index):
                    continue
            elif self.shared and not (split or entry.split) and (namesake := self._namesake(index)):
                raise self._ambiguous(entry, self.folder / self.paths[index], namesake)
            yield entry, index

    def _namesake(self, index: int) -> Path | None:
        return next((file for rival in self._rivals if (file := rival / self.paths[index]).exists()), None)

    def _is_another_file(self, cell: str, ending: str) -> bool:
        file = self.file.parent / cell.replace("\\", "/")
        ours = (self.folder / self.paths[index] for index in self._places[ending])
        return os.path.isfile(file) and file.resolve() not in map(Path.resolve, ours)  # noqa: PTH113 (never raises)

    def _index(self, entry: Entry, ending: str) -> int:
        found = self._places[ending]
        if len(found) > 1:
            written = "/" + entry.image.replace("\\", "/")
            whole = [index for index in found if _key(self.paths[index]) == ending]
            found = [index for index in whole if written.endswith(f"/{self.paths[index]}")] or whole or found
        if len(found) > 1:
            raise self._ambiguous(entry, self.paths[found[0]], self.paths[found[1]])
        return found[0]

    def _ambiguous(self, entry: Entry, first: object, second: object) -> AVEError:
        return AVEError(f"{self.file}, line {entry.line}: this could be {first} or {second}. Give its path.")


def _key(name: str) -> str:
    """A path, less its extension, letter case and Windows' slashes."""
    name = " ".join(folded(name).split()).replace("\\", "/")
    return name.rpartition(".")[0] if is_image(name.rpartition("/")[2]) else name


def _split_of(folders: list[str]) -> str | None:
    """Of a path that ends in `val`, or in `val/images`."""
    return next((ANY_SPLIT[name] for name in map(split_named, folders[:-3:-1]) if name), None)


def devkit_ids(path: Path) -> list[str] | None:
    """Each validation image's WordNet id, if `path` is the devkit: its archive, folder or ground truth."""
    try:
        files = _files(path)
        if files is None:
            return None
        from scipy.io import loadmat

        synsets = loadmat(io.BytesIO(files[1]), squeeze_me=True)["synsets"]
        wordnet_ids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
        return [wordnet_ids[int(number)] for number in files[0].decode("utf-8-sig").split()]
    except Exception as error:  # SciPy and tarfile raise many kinds
        raise AVEError(f"Can't read the devkit {path}: {error!r}. It needs meta.mat and {GROUND_TRUTH}.") from None


def _files(path: Path) -> tuple[bytes, bytes] | None:
    if path.name.endswith((".tar.gz", ".tar")):
        with tarfile.open(path) as archive:
            members = {Path(member.name).name: member for member in archive}
            truth, meta = (archive.extractfile(members[name]) for name in (GROUND_TRUTH, "meta.mat"))
            assert truth and meta
            return truth.read(), meta.read()
    if path.is_dir():
        path = path / "data" / GROUND_TRUTH if (path / "data").is_dir() else path / GROUND_TRUTH
    return (path.read_bytes(), path.with_name("meta.mat").read_bytes()) if path.name == GROUND_TRUTH else None


def in_validation_order(ids: Sequence[str], paths: Sequence[str], file: Path) -> list[str]:
    """Line n of a bare list belongs to the image numbered n, even in a folder that holds only some."""
    names: list[str] = []
    for path in paths:
        match = VALIDATION_NAME.search(path)
        if not match or not 1 <= int(match[1]) <= len(ids):
            kind = AVEError if names or match else UnrelatedTableError
            raise kind(f"{file} labels ILSVRC2012_val_00000001 to {len(ids):08}, and {path} is not among them.")
        names.append(ids[int(match[1]) - 1])
    return names
