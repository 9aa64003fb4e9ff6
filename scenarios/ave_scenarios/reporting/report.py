"""A run's output folder."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ave_env.errors import AVEError
from ave_env.files import atomic, write_json, write_text
from ave_scenarios.reporting.tables import Row, as_csv, as_latex, as_markdown, as_text

UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class Report:
    def __init__(self, folder: Path) -> None:
        """Fails now, rather than after hours of work, if the folder can't be written."""
        self.folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise AVEError(f"Can't write to {folder}: {error.strerror}. Choose another --out.") from None

    def data(self, name: str, rows: Sequence[Row]) -> None:
        """Rows for machines: NAME.csv. With none, an earlier run's file is removed."""
        if rows:
            self.text(f"{name}.csv", as_csv(rows))
        else:
            (self.folder / f"{name}.csv").unlink(missing_ok=True)

    def table(self, name: str, rows: Sequence[Row], caption: str) -> None:
        """Rows for people: printed, and written as NAME.md and NAME.tex."""
        print(f"\n{as_text(rows)}{caption}")
        self.text(f"{name}.md", as_markdown(rows))
        self.text(f"{name}.tex", as_latex(rows))

    def figure(self, name: str, figure: Figure, formats: Sequence[str] = ("png", "pdf", "svg")) -> None:
        for suffix in formats:
            with atomic(self.folder / f"{name}.{suffix}") as partial:
                figure.savefig(partial, dpi=130, metadata=UNDATED.get(suffix))

    def text(self, file: str, text: str) -> None:
        write_text(self.folder / file, text)

    def finish(self, record: dict[str, Any]) -> None:
        write_json(self.folder / "run.json", record)
        print(f"\nWrote {self.folder}/")
