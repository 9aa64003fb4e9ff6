"""The files under a folder, and a summary of which were read, so that none is ignored in silence."""

import contextlib
import json
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from ave_env.scenes.images import is_image, is_plot
from ave_env.scenes.source import SceneSource
from ave_env.support import AVEError, CachedResult, progress

REMEMBER_FROM = 20_000
LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini")
LIKELY_LABELS = re.compile(
    r"\.(csv|tsv|txt|jsonl?|geojson|xml|xlsx?|ods|mat|ya?ml|parquet|arrow|tar|tfrecords?)$", re.IGNORECASE
)
LISTING_FORMAT = 2
RECORDS = frozenset(("run.json", "bench.json", "pack.json", "model.json", "agent.json", "checkpoint.json"))
LABEL_FOLDERS = ("annotations", "labels", "masks")
NOT_DATA = re.compile(
    r"(readme|licen[cs]e|copying)(?![a-z])|requirements|dataset_(info|dict)|.*_stats\.json", re.IGNORECASE
)
SHOWN = 3
MOST_KINDS = 12


class Listing(NamedTuple):
    folders: dict[str, list[str]]
    """Image names, sorted, for each folder that has any. A folder is its path from the root, with `/`."""
    others: list[str]
    """Every other file."""
    outputs: list[str]
    """The folders and plots of earlier runs, which are left out."""

    def paths(self) -> list[str]:
        return [f"{folder}/{name}" if folder else name for folder, names in self.folders.items() for name in names]


def visible(name: str) -> bool:
    return not name.startswith(".") and name not in LITTER


def subfolders(root: Path) -> dict[str, Path]:
    """The visible folders in `root`, by lower-case name."""
    with os.scandir(root) as entries:
        return {e.name.lower(): Path(e.path) for e in entries if e.is_dir() and visible(e.name)}


def list_images(root: Path) -> Listing:
    """A long listing is remembered until one of its folders changes."""
    cached = CachedResult("listings", LISTING_FORMAT, root.resolve())
    with contextlib.suppress(OSError, TypeError, KeyError):
        stored = cached.read()
        if all((root / folder).stat().st_mtime_ns == time for folder, time in stored["times"].items()):
            folders = {folder: names.split("/") for folder, names in stored["folders"].items()}
            return Listing(folders, stored["others"], stored["outputs"])
    listing, times = _scan(root)
    if sum(map(len, listing.folders.values())) >= REMEMBER_FROM:
        joined = {folder: "/".join(names) for folder, names in listing.folders.items()}
        cached.write(listing._asdict() | {"times": times, "folders": joined})
    return listing


def _scan(root: Path) -> tuple[Listing, dict[str, int]]:
    folders = {}
    others = []
    outputs = []
    times = {}
    pending: list[tuple[str, frozenset[Path]]] = [("", frozenset())]
    with progress(None, "Listing", unit=" files") as bar:
        while pending:
            folder, above = pending.pop()
            place = root / folder
            try:
                times[folder] = place.stat().st_mtime_ns
                with os.scandir(place) as found:
                    entries = {entry.name: entry.is_dir() for entry in found if visible(entry.name)}
            except OSError as error:
                raise AVEError(f"Can't list {place}: {error.strerror}.") from None
            if (identity := place.resolve()) in above:  # a link back to a parent
                continue
            prefix = f"{folder}/" if folder else ""
            written = _written_by_ave(place, entries, folder)
            outputs += [prefix] if folder and written and written == entries.keys() else [prefix + n for n in written]
            entries = {name: is_folder for name, is_folder in entries.items() if name not in written}
            files = sorted(name for name, is_folder in entries.items() if not is_folder)
            if names := [name for name in files if is_image(name)]:
                folders[folder] = names
            if len(names) < len(files):
                others += [prefix + name for name in files if not is_image(name)]
            pending += [(prefix + name, above | {identity}) for name, is_folder in entries.items() if is_folder]
            bar.update(len(names))
    return Listing(dict(sorted(folders.items())), sorted(others), sorted(outputs)), times


def _written_by_ave(place: Path, entries: Collection[str], folder: str) -> set[str]:
    """The entries that an earlier run left. The user's own pictures may lie beside them."""
    records = {name: record for name in RECORDS.intersection(entries) if (record := _record(place / name))}
    if not records and not folder.startswith("runs/"):  # A run that was cut off has no record.
        return set()
    lists = [record.get("files") for record in records.values()]
    if folder and not all(isinstance(files, list) for files in lists):
        return set(entries)
    listed = {str(name) for files in lists if isinstance(files, list) for name in files}
    return {name for name in entries if name in records or name in listed or (is_image(name) and is_plot(place / name))}


def _record(file: Path) -> dict[str, Any] | None:
    """None unless AVE wrote it."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        record = json.loads(file.read_bytes())
        return record if {"kind", "format"} <= record.keys() else None
    return None


@dataclass
class ReadSummary:
    labels: str = ""
    """Where the labels came from."""
    used: set[Path] = field(default_factory=set)
    """The files, or whole folders, that were read as anything but images."""
    image_folders: set[Path] = field(default_factory=set)
    remarks: list[str] = field(default_factory=list)
    _noticed: set[Path] = field(default_factory=set)

    def use(self, *paths: Path) -> None:
        """The labels come from the first of these."""
        self.labels = self.labels or str(paths[0])
        self.used |= {path.absolute() for path in paths}

    def pass_over(self, names: Sequence[object], why: str) -> None:
        if names:
            shown = _examples(names)
            more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
            self.remarks.append(f"Passed over {', '.join(shown)}{more}: {why}.")

    def listing(self, folder: Path) -> Listing:
        """The images under `folder`. Every other file there is noted."""
        listing = list_images(folder)
        self.image_folders.add(folder.absolute())
        self.pass_over(listing.outputs, "written by an earlier run")
        self.notice(folder / path for path in listing.others)
        return listing

    def notice(self, paths: Iterable[Path]) -> None:
        """Any of these that ends up unused will be named, unless it only describes the data, as a README does."""
        self._noticed |= {path.absolute() for path in paths if visible(path.name) and not NOT_DATA.match(path.name)}

    def lines(self, source: SceneSource, form: str, place: Path, unlabelled: bool) -> tuple[str, ...]:
        unused = self._unused()
        if not unlabelled:
            labels = [path for path in unused if may_be_labels(path)]
            self.pass_over(labels, "not read as labels; --labels FILE reads a table")
        others = [path for path in unused if not may_be_labels(path)]
        outside = {path for path in others if is_image(path.name) or path.is_dir()}
        self.pass_over([path for path in others if path not in outside], "not in a format that AVE reads")
        self.pass_over(sorted(outside), "outside the data that was read")
        return f"Read {summary(source, self.labels)}, as {form}, from {place}.", *self.remarks

    def _unused(self) -> list[Path]:
        if not self._noticed:
            return []
        above = {parent for path in self.used | self.image_folders for parent in path.parents}
        others = self._noticed - above - self.image_folders
        return sorted(path for path in others if self.used.isdisjoint((path, *path.parents)))


def may_be_labels(path: Path) -> bool:
    return bool(LIKELY_LABELS.search(path.name)) or path.name.lower() in LABEL_FOLDERS


def _examples(names: Sequence[object]) -> list[str]:
    """One with each suffix comes first, so that a thousand sidecar files don't hide one video."""
    by_suffix: dict[str, str] = {}
    for name in map(str, names):
        by_suffix.setdefault(PurePath(name).suffix.lower(), name)
    examples = dict.fromkeys([*by_suffix.values(), *map(str, names[:SHOWN])])
    return list(examples)[: min(max(SHOWN, len(by_suffix)), MOST_KINDS)]


def summary(source: SceneSource, labels: str = "") -> str:
    scenes = f"{len(source):,} scene{'s' * (len(source) != 1)}"
    if len(source) and source.questions(0):
        asked = sum(len(source.questions(index)) for index in range(len(source)))
        return f"{scenes} with {asked:,} question{'s' * (asked != 1)}" + (f" in {labels}" if labels else "")
    if source.labelled == "none":
        return f"{scenes} with no labels"
    count = len(source.classes or ())
    classes = f"{count:,} class{'es' * (count != 1)}" if count else "the model's classes, by number"
    known = getattr(source, "labels", None)
    if count and isinstance(known, np.ndarray) and known.ndim == 1 and (present := len(np.unique(known))) < count:
        classes = f"{present:,} of {classes}"
    return f"{scenes} in {classes}" + (f", labelled by {labels}" if labels else "")
