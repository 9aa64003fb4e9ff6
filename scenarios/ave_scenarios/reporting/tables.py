"""Rows as CSV, Markdown, LaTeX or plain text. Whatever a user named a thing, it stays text."""

import csv
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, TextIO

from tabulate import tabulate

Row = dict[str, Any]


class Bold(str):
    """A cell that LaTeX and HTML set in bold."""


class Table(NamedTuple):
    rows: Sequence[Row]
    caption: str


FIGURES = re.compile(r"[\d\s.,()<±+-]*")
PATH_START = re.compile(r"""(?<![^\s'"=,:(])(?:/(?!/)|[A-Za-z]:[\\/]|\\\\)""")
SEPARATORS = re.compile(r"""[\\/]+(?=[^\s\\/'",])""")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$"}
LATEX |= {"×": r"$\times$", "…": r"\ldots{}"}
LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def _csv_cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}"
    # A spreadsheet would run such a cell as a formula; the apostrophe is its own mark for text.
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS) else value


def write_csv(file: TextIO, rows: Iterable[Row]) -> None:
    """A row at a time, as there may be one for each of a million scenes."""
    writer = csv.writer(file, lineterminator="\n")
    for number, row in enumerate(rows):
        if number == 0:
            writer.writerow(map(_csv_cell, row))
        writer.writerow(map(_csv_cell, row.values()))


def printable(text: Any) -> str:
    """One line, with no control characters, and none of the stray bytes that a file's name may hold."""
    return "".join(character if character.isprintable() else "?" for character in " ".join(str(text).split()))


def without_folders(text: str, kept: int = 0) -> str:
    """With each absolute path cut to its last part and `kept` folders above that, for what people pass on."""
    for start in reversed([match.start() for match in PATH_START.finditer(text)]):
        line = text[start:].partition("\n")[0]
        folders = [line[: match.end()] for match in SEPARATORS.finditer(line)]
        # Only the disk can tell a space in a folder's name from the end of a path.
        folders = [each for each in folders if not re.search(r"""[\s'",]""", each) or os.path.isdir(each)]  # noqa: PTH112
        if len(folders) > kept:
            text = text[:start] + text[start + len(folders[-1 - kept]) :]
    return text


def shareable(value: Any) -> Any:
    """A record `without_folders` in any of its texts, and with None for NaN, which JSON lacks."""
    if isinstance(value, Mapping):
        return {shareable(name): shareable(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [shareable(each) for each in value]
    if isinstance(value, float) and math.isnan(value):
        return None
    return without_folders(value) if isinstance(value, str) else value


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Each name `without_folders`, and with any revision abbreviated, as far as still tells them apart."""
    distinct = set(names)
    for kept in count():
        short = {name: without_folders(name, kept) for name in distinct}
        if not kept:
            short = {name: re.sub(r"(@[0-9a-f]{7})[0-9a-f]{33}", r"\1", text) for name, text in short.items()}
        if len(set(short.values())) == len(distinct):
            break
    return short


def _formatted(rows: Sequence[Row], style: str, escape: Any, bold: str = "{}", **options: Any) -> str:
    short = short_names(str(value) for row in rows for value in (*row, *row.values()))

    def cell(value: Any) -> str:
        text = escape(printable(short[str(value)]))
        return bold.format(text) if isinstance(value, Bold) else text

    cells = [[cell(value) for value in row.values()] for row in rows]
    return tabulate(cells, [cell(column) for column in rows[0]], style, disable_numparse=True, **options) + "\n"


def as_text(rows: Sequence[Row]) -> str:
    return _formatted(rows, "simple", str)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text)


def as_markdown(rows: Sequence[Row], caption: str) -> str:
    return f"{_markdown(printable(without_folders(caption)))}\n\n{_formatted(rows, 'github', _markdown)}"


def latex_text(text: str) -> str:
    text = printable(without_folders(text))
    signs = {"-": "$-$"} if FIGURES.fullmatch(text) else {}
    return "".join((LATEX | signs).get(character, character) for character in text)


def as_latex(rows: Sequence[Row], caption: str) -> str:
    """A bare tabular, to \\input into a table of one's own. The caption is a comment above it."""
    sides = ["right" if all(FIGURES.fullmatch(str(row[name])) for row in rows) else "left" for name in rows[0]]
    table = _formatted(rows, "latex_raw", latex_text, r"\textbf{{{}}}", colalign=sides)
    return f"% {latex_text(caption)}\n{table}"


def marked(name: str, marks: str) -> str:
    return f"{name} ({marks})" if marks else name


def with_interval(estimate: Sequence[float], signed: bool = False) -> str:
    value, low, high = (f"{number:{'+' if signed else ''}.1f}" for number in estimate)
    return value if math.isnan(estimate[1]) else f"{value} ({low}, {high})"


def cost_in_words(cost: float | None) -> str:
    """Blank if it can't be known."""
    if cost is None:
        return ""
    return f"{cost:,.0f}" if cost >= 999.5 else f"{cost:.3g}"
