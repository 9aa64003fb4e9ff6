"""Rows of image, question and answer: reading them from a table, and what each row asks."""

import ast
import csv
import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from ave_env.scenes.readers.request import read_text
from ave_env.scenes.readers.table import IMAGE_HEADING
from ave_env.scenes.source import Question
from ave_env.support import AVEError

TABLES = (".jsonl", ".csv", ".tsv")
SEPARATORS = ",;\t|"
ANSWERS = ("answers", "answer")
OPTIONS = ("options", "choices")
BOXES = ("bbox", "bboxes", "boxes", "box")
LETTERED_LINE = re.compile(r"^\(([A-Z])\)\s*(.*)$", re.MULTILINE)
PROBED_LINES = 20
PROBED_BYTES = 2**25


class Row(NamedTuple):
    place: str
    """What a message calls it."""
    cells: Mapping[str, Any]
    """Those that hold something, by `heading`."""

    def first(self, *headings: str) -> Any:
        return next((self.cells[name] for name in headings if name in self.cells), None)

    def image(self) -> Any:
        return self.first("image", *filter(IMAGE_HEADING.fullmatch, self.cells))


def heading(title: object) -> str:
    return re.sub(r"[\W_]", "", str(title).casefold())


def _tidied(text: str) -> str:
    return text.replace("\N{NO-BREAK SPACE}", " ").strip()


def row_of(place: str, record: Mapping[str, Any]) -> Row:
    cells = {heading(title): _tidied(cell) if isinstance(cell, str) else cell for title, cell in record.items()}
    return Row(place, {title: cell for title, cell in cells.items() if cell not in (None, "", [])})


def asks_questions(titles: Any) -> bool:
    """Whether these are the columns of a table of questions with their answers."""
    headings = set(map(heading, titles))
    is_vstar = {"text", "label", "questionid"} <= headings
    return is_vstar or ("question" in headings and not headings.isdisjoint((*ANSWERS, *OPTIONS)))


def holds_questions(file: Path) -> bool:
    """Judging by its start. Any other table is left to the reader that knows it."""
    with suppress(OSError, ValueError, TypeError, csv.Error, RecursionError):
        if file.suffix.lower() != ".jsonl":
            return _header(file) is not None
        return any(asks_questions(json.loads(line)) for line in _first_lines(file) if line.strip())
    return False


def read_rows(file: Path) -> Iterator[Row]:
    if file.suffix.lower() != ".jsonl":
        yield from _separated_rows(file)
        return
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if line.strip():
            yield json_row(f"{file}, line {number}", line)


def json_row(place: str, text: str) -> Row:
    try:
        # A number stays as it was written, or the answer 9.50 would become 9.5.
        return row_of(place, json.loads(text, parse_float=str))
    except (ValueError, AttributeError, RecursionError) as error:
        raise AVEError(f"{place} must hold one JSON object: {error}") from None


def _first_lines(file: Path) -> list[str]:
    """A file in another encoding is recognised too, so that reading it can say what is wrong."""
    with file.open(encoding="utf-8-sig", errors="ignore") as opened:
        lines = islice(iter(lambda: opened.readline(PROBED_BYTES), ""), PROBED_LINES)
        return [line.replace("\0", "") for line in lines]


def _header(file: Path) -> tuple[int, str] | None:
    """How many lines stand above the headings, and the separator."""
    for above, line in enumerate(_first_lines(file)):
        for separator in SEPARATORS:
            if asks_questions(next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])):
                return above, separator
    return None


@contextmanager
def _long_cells() -> Iterator[None]:
    """A cell may hold a whole image."""
    usual = csv.field_size_limit(min(sys.maxsize, 2**31 - 1))
    try:
        yield
    finally:
        csv.field_size_limit(usual)


def _separated_rows(file: Path) -> Iterator[Row]:
    above, separator = _header(file) or (0, ",")
    with _long_cells(), file.open(encoding="utf-8-sig", newline="") as opened:
        reader = csv.reader(islice(opened, above, None), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            titles = next(reader)
            for cells in reader:
                place = f"{file}, line {above + reader.line_num}"
                if any(map(str.strip, cells[len(titles) :])):
                    raise AVEError(f"{place} has more cells than headings. Put quotes round any with a {separator!r}.")
                if any(map(str.strip, cells)):
                    yield row_of(place, dict(zip(titles, cells, strict=False)))
        except UnicodeError:
            raise AVEError(f"{file} is not UTF-8 text. Save it again with that encoding.") from None
        except csv.Error as error:
            raise AVEError(f"Can't read {file}, at line {above + reader.line_num}: {error}. Is a quote open?") from None


def question_in(row: Row, first_is_right: bool = False) -> Question:
    """Its boxes are still in pixels."""
    text = str(row.first("question", "text") or "")
    options = _listed(row.first(*OPTIONS)) or _lettered_columns(row)
    if not options and (lines := LETTERED_LINE.findall(text)) and _run_from_a([letter for letter, _ in lines]):
        options = [option.strip() for _, option in lines]
        text = LETTERED_LINE.split(text)[0].strip()
    if not text:
        raise AVEError(f"{row.place} has no question. Give one, or delete the row.")
    if not 0 <= len(options) <= len(ascii_uppercase) or len(options) == 1:
        raise AVEError(
            f"{row.place} must have from 2 to 26 options, or none. Write them as a list, or in columns A, B…"
        )
    given = row.first(*ANSWERS, "label")
    shuffled = given is None and first_is_right
    answers = options[:1] if shuffled else _listed(given)
    if not answers:
        raise AVEError(f"{row.place} has no answer, so it can't be scored. Give one, or choose another --split.")
    if options and not shuffled:
        answers = [_option_meant(row, answer, options, isinstance(given, int)) for answer in answers]
    if hint := row.first("hint"):
        text = f"{hint}\n{text}"
    return Question(text, tuple(answers), tuple(options), boxes_in(row), str(row.first("category") or ""), shuffled)


def boxes_in(row: Row) -> np.ndarray | None:
    if (written := row.first(*BOXES)) is None:
        return None
    with suppress(ValueError, TypeError, SyntaxError):
        boxes = np.array(ast.literal_eval(written) if isinstance(written, str) else written, float, ndmin=2)
        if boxes.shape[1:] == (4,) and np.isfinite(boxes).all() and (boxes[:, 2:] > 0).all():
            return boxes
    raise AVEError(f"{row.place} has the box {str(written)[:60]}. Write [x, y, width, height], or a list of those.")


def _listed(cell: Any) -> list[str]:
    """A list may be written in a cell as Python writes it. VQA's holds a record for each answer."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, SyntaxError, MemoryError, RecursionError):
            cell = ast.literal_eval(cell)
    items = (item.get("answer") if isinstance(item, dict) else item for item in _as_list(cell))
    return [_tidied(str(item)) for item in items if item is not None and str(item).strip()]


def _as_list(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _lettered_columns(row: Row) -> list[str]:
    letters = [letter for letter in ascii_uppercase[:10] if letter.lower() in row.cells]
    if "A" in letters and len(letters) > 1 and not _run_from_a(letters):
        raise AVEError(f"{row.place} has the options {', '.join(letters)}. Fill in the one that is missing.")
    return [str(row.cells[letter.lower()]) for letter in letters] if _run_from_a(letters) else []


def _run_from_a(letters: list[str]) -> bool:
    return len(letters) > 1 and ascii_uppercase.startswith("".join(letters))


def _option_meant(row: Row, answer: str, options: list[str], is_number: bool) -> str:
    """An answer is its option's letter or text, or a number that counts the options from 0."""
    letter = answer.strip("().")
    by_letter = dict(zip(ascii_uppercase, options, strict=False))
    by_text = {option.casefold(): option for option in options}
    by_number = {str(number): option for number, option in enumerate(options)} if is_number else {}
    if answer in by_number and by_text.get(answer, by_number[answer]) != by_number[answer]:
        raise AVEError(
            f"{row.place} has the answer {answer}, which is an option and another's number. Give its letter."
        )
    meant = by_letter.get(letter) or by_text.get(answer.casefold()) or by_letter.get(letter.upper())
    if meant := meant or by_number.get(answer):
        return meant
    raise AVEError(
        f"{row.place} has the answer {answer[:60]!r}, which is none of its options. Give its letter or text."
    )
