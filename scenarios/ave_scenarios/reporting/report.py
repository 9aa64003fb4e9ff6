"""A run's output folder. It holds one run, whole: a hidden draft takes the earlier run's place at the end."""

import filecmp
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ave_env.support import AVEError, atomic, write_json, write_text
from ave_scenarios.reporting.record import RECORD, read_run
from ave_scenarios.reporting.tables import Row, as_latex, as_markdown, as_text, write_csv

DRAFT = ".ave.draft"
LEAVING = ".ave.earlier"
UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class Report:
    """Nothing in the folder changes until `record` or `finish`, which move a different, earlier run aside."""

    def __init__(self, folder: Path) -> None:
        """Fails now, rather than after hours of work, if the folder can't be written."""
        self.folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise AVEError(f"Can't write to {folder}: {error.strerror}. Choose another folder.") from None

    @cached_property
    def draft(self) -> Path:
        """Where the run's files are written, a model's too. It starts empty."""
        draft = self.folder / DRAFT
        if (draft / RECORD).exists():  # A whole run was cut off as it moved into place.
            _move_into_place(draft)
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        return draft

    def data(self, name: str, rows: Iterable[Row]) -> None:
        """Rows for machines: NAME.csv."""
        with (
            atomic(self.draft / f"{name}.csv") as partial,
            partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            write_csv(file, rows)

    def table(self, name: str, rows: Sequence[Row], caption: str) -> None:
        """Rows for people: printed, and written."""
        print(f"\n{caption}\n{as_text(rows).rstrip()}")
        self.text(f"{name}.md", as_markdown(rows, caption))
        self.text(f"{name}.tex", as_latex(rows, caption))

    def figure(self, name: str, figure: Figure, formats: Sequence[str] = ("png", "pdf", "svg")) -> None:
        for suffix in formats:
            with atomic(self.draft / f"{name}.{suffix}") as partial:
                figure.savefig(partial, dpi=130, metadata=UNDATED.get(suffix))
            figure.set_layout_engine("none")  # Laying out takes most of the time, and once is enough.

    def text(self, file: str, text: str) -> None:
        write_text(self.draft / file, text)

    def record(self, record: dict[str, Any]) -> None:
        """Finish the draft with its run.json. `folder` is then the one that holds the run."""
        write_json(self.draft / RECORD, record | {"files": sorted(entry.name for entry in self.draft.iterdir())})
        self.folder = _move_into_place(self.draft)

    def finish(self, record: dict[str, Any]) -> None:
        self.record(record)
        print(f"\nWrote {self.folder}/")


def _move_into_place(draft: Path) -> Path:
    """Each run.json moves last, so this can be cut off anywhere, and called again."""
    folder = draft.parent
    earlier = _files_of_run(folder)
    new = _files_of_run(draft)
    if foreign := [name for name in new if name not in earlier and os.path.lexists(folder / name)]:
        elsewhere = draft.rename(_unused(folder, "run"))
        print(f"{folder / foreign[0]} is in the way, so this run is in {elsewhere}/", file=sys.stderr)
        return elsewhere
    leaving = folder / LEAVING
    if not all(_same(folder / name, draft / name) for name in earlier):
        leaving.mkdir(exist_ok=True)
        for name in earlier:
            (folder / name).rename(leaving / name)
    if leaving.exists():
        aside = leaving.rename(_unused(folder, "earlier"))
        print(f"Moved the earlier run in {folder} to {aside}/", file=sys.stderr)
    for name in new:
        if not (folder / name).exists():  # What is still there is the same.
            (draft / name).rename(folder / name)
    shutil.rmtree(draft)
    return folder


def _files_of_run(folder: Path) -> list[str]:
    """The names of what the run in this folder wrote, ending with its record."""
    try:
        record = read_run(folder)
    except AVEError:
        return []
    return [*(entry.name for entry in sorted(folder.iterdir()) if entry.name in record["files"]), RECORD]


def _same(old: Path, new: Path) -> bool:
    if old.is_dir() and new.is_dir():
        names = {entry.name for entry in (*old.iterdir(), *new.iterdir())}
        return all(_same(old / name, new / name) for name in names)
    return old.is_file() and new.is_file() and filecmp.cmp(old, new, shallow=False)


def _unused(folder: Path, stem: str) -> Path:
    return next(path for number in count(1) if not os.path.lexists(path := folder / f"{stem}-{number}"))
