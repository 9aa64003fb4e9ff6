"""Flags and files for `ave find`."""

import gc
import hashlib
import io
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tyro.conf import Positional

from ave_env.scenes import BrokenSceneError, is_image
from ave_env.support import (
    AVEError,
    digest,
    gathered,
    is_first_process,
    own_device,
    process_count,
    process_rank,
    progress,
    require_agreement,
    say,
)
from ave_scenarios.finding.exports import CocoIds, as_geojson, write_coco, write_streamed
from ave_scenarios.finding.finder import Finder
from ave_scenarios.finding.found import DOTS_PER_INCH
from ave_scenarios.finding.journal import Journal
from ave_scenarios.finding.pictures import Picture, is_pattern, pictures_in
from ave_scenarios.reporting import Report, printable, run_record

FORMAT = 2
"""It has every field of format 1, and adds `detections`, `complete`, `unseen` and `geojson`."""
FILE_FIELDS = {".jpg": "path_picture", ".geojson": "geojson"}
JPEG_QUALITY = 65


@dataclass(frozen=True)
class Settings:
    pictures_and_words: Positional[tuple[str, ...]] = ()
    """Pictures, folders or patterns, and last what to look for, in quotes: street.jpg "a red umbrella, a bicycle"."""
    model: str | None = None
    """owl-vit, the default; a Transformers detector, as hf-hub:REPOSITORY or a folder; or a function, as
    module:attribute. One that has classes of its own needs no words."""
    effort: float | None = None
    """The share of the tiles to look at, from 0 for one pass to 1 for all: by default 0.25."""
    budget: int | None = None
    """The most tokens for each picture, in place of --effort."""
    threshold: float | None = None
    """The least confidence that counts: by default 0.17 for words, 0.5 for a model's classes, and 0 for a function."""
    coco_ids: Path | None = None
    """A COCO annotation file, whose image and category ids the COCO results then use."""
    draw: bool = True
    """Write a small picture of each search."""
    device: str = "auto"
    precision: Literal["float32", "bfloat16", "int8", "auto"] = "auto"
    """auto is float32. The others are faster, and move confidences by up to 0.1."""
    out: Path = Path("runs/find")
    """The folder for the results. A run that was cut off resumes there."""


class Searched(NamedTuple):
    """What a process hands back for one picture."""

    line: str
    """For the user: the outcome or, with no `result`, why the picture can't be read."""
    result: dict[str, Any] | None
    files: dict[str, bytes]


def run(settings: Settings) -> None:
    paths, words = _paths_and_words(settings)
    listed, _, notes = pictures_in(paths)
    pictures = {_key(picture): picture for picture in listed}  # One that was named twice is searched once.
    device = own_device(settings.device)
    finder = Finder(
        words, settings.model, settings.effort, settings.budget, settings.threshold, device, settings.precision
    )
    detector = finder.detector
    model = detector.spec.fingerprint or (detector.spec.name, _code_of(settings.model))
    search = digest(FORMAT, model, detector.precision, finder.phrases, finder.effort, finder.budget, finder.threshold)
    require_agreement({"the number of pictures": len(pictures), "the words, model or settings": search})
    ids = CocoIds(settings.coco_ids, [picture.name for picture in pictures.values()], finder.phrases or detector.labels)
    for note in notes:
        say(note)
    if finder.phrases and len(finder.phrases) > 1:
        say(f"Looking for each of: {'; '.join(map(printable, finder.phrases))}.")

    if not is_first_process():
        for _ in _searches(finder, list(pictures.values()), [], settings.draw):
            pass
        return
    report = Report(settings.out)
    journal = Journal(settings.out, digest(search, settings.draw))
    unreadable = _search_the_rest(finder, pictures, journal, settings.draw)
    searched = journal.keys()
    if keys := {key: number for number, key in enumerate(pictures, 1) if key in searched}:
        _write_results(report.draft, journal, keys, unreadable, ids, finder)
        report.finish(run_record("find", settings, {f"model {detector.spec.name}": detector.spec.fingerprint}))
        journal.remove()
    for each in unreadable[:-1]:
        print(each["error"], file=sys.stderr)
    if unreadable:
        raise AVEError(unreadable[-1]["error"])


def _paths_and_words(settings: Settings) -> tuple[Sequence[str], str | None]:
    """With a model of the user's own, the last argument may be a picture too."""
    *paths, last = settings.pictures_and_words or ("",)
    if settings.model and last and (not paths or os.path.exists(last) or is_pattern(last) or is_image(last)):  # noqa: PTH110
        return settings.pictures_and_words, None
    if not paths or is_image(last):
        raise AVEError('Give pictures, and then what to look for: ave find street.jpg "a red umbrella"')
    return paths, last


def _code_of(model: str | None) -> str | None:
    """Stands for the file that defines a function, so that no run resumes with results from before it was edited."""
    module = sys.modules.get((model or "").partition(":")[0].removesuffix(".py"))
    file = getattr(module, "__file__", None)
    return file and hashlib.sha256(Path(file).read_bytes()).hexdigest()


def _key(picture: Picture) -> str:
    """It changes with the picture's file, so that an edited picture is searched again."""
    if not isinstance(picture.held, Path):
        return digest(picture.name, picture.held.fingerprint())
    with suppress(OSError):  # Opening it will say what is wrong.
        status = picture.held.stat()
        return digest(picture.name, status.st_size, status.st_mtime_ns)
    return digest(picture.name)


def _search_the_rest(
    finder: Finder, pictures: dict[str, Picture], journal: Journal, draw: bool
) -> list[dict[str, str]]:
    """Add each picture that the journal lacks to it. Returns those that can't be read."""
    keys = list(pictures)
    done = journal.keys()
    waiting = [place for place, key in enumerate(keys) if key not in done]
    if len(waiting) < len(keys):
        say(f"Resuming: {len(keys) - len(waiting):,} of {len(keys):,} pictures were searched already.")
    unreadable = []
    searches = _searches(finder, list(pictures.values()), waiting, draw)
    try:
        for place, searched in progress(searches, "Searching", total=len(waiting), unit=" pictures"):
            name = pictures[keys[place]].name
            if searched.result is None:  # The other pictures' results are worth keeping.
                unreadable.append({"image": name, "error": searched.line})
            else:
                journal.add(keys[place], searched.result, searched.files)
                say(f"{printable(name)}: {searched.line}")
    except KeyboardInterrupt:
        if journal.file.exists():
            print(f"\nThe results so far are in {journal.file}. The same command resumes.", file=sys.stderr)
        raise
    return unreadable


def _searches(
    finder: Finder, pictures: list[Picture], waiting: list[int], draw: bool
) -> Iterator[tuple[int, Searched]]:
    """The processes take a picture each, in turns. Only the first one's `waiting` counts, as it has the journal."""
    waiting = gathered(waiting)[0]
    for start in range(0, len(waiting), process_count()):
        turn = waiting[start : start + process_count()]
        own = _search(finder, pictures[turn[process_rank()]], draw) if process_rank() < len(turn) else None
        yield from zip(turn, gathered(own), strict=False)


def _search(finder: Finder, picture: Picture, draw: bool) -> Searched:
    try:
        found = finder.search(picture.open())
    except BrokenSceneError as error:
        return Searched(str(error), None, {})
    files = {}
    if draw:
        drawing = io.BytesIO()
        options = {"quality": JPEG_QUALITY, "optimize": True}
        found.figure().savefig(drawing, format="jpeg", dpi=DOTS_PER_INCH, pil_kwargs=options)
        gc.collect(1)  # A figure is a cycle of references, and dozens would pile up.
        files[".jpg"] = drawing.getvalue()
    shapes, note = as_geojson(found, picture.held) if isinstance(picture.held, Path) else (None, "")
    if shapes:
        files[".geojson"] = json.dumps(shapes).encode()
    return Searched(f"{found} {note}".rstrip(), {"image": picture.name} | found.as_dict(), files)


def _write_results(
    folder: Path,
    journal: Journal,
    numbers: dict[str, int],
    unreadable: list[dict[str, str]],
    ids: CocoIds,
    finder: Finder,
) -> None:
    """`numbers` has each searched picture's place, from 1, by its key."""

    def results() -> Iterator[dict[str, Any]]:
        return (result for result, _ in journal.entries(numbers))

    def with_files() -> Iterator[dict[str, Any]]:
        for number, (result, files) in zip(numbers.values(), journal.entries(numbers), strict=True):
            stem = re.sub(r'[?*:"<>|\\]', "_", f"{number}-{printable(Path(result['image']).stem)[:60]}")
            for suffix, field in FILE_FIELDS.items():
                result[field] = f"{stem}{suffix}" if suffix in files else None
                if suffix in files:
                    shutil.copyfile(files[suffix], folder / result[field])
            yield result

    record = {"kind": "found", "format": FORMAT, "results": with_files(), "unreadable": unreadable}
    write_streamed(folder / "found.json", record)
    if left_out := write_coco(folder, results, ids):
        say(f"The COCO files leave out {', '.join(map(printable, left_out))}: {ids.annotations} has no such category.")
    if finder.threshold and not all(result["found"] for result in results()):
        language = f" {finder.detector.spec.name} reads English only." if finder.detector.reads_words else ""
        say(f"To accept a guess with a confidence under {finder.threshold:g}, lower --threshold.{language}")
    if any(result["unseen"] for result in results()):
        say("To look closely at more of each picture, raise --effort. At 1, it takes every tile.")
