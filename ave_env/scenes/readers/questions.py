"""Pictures with questions: a table beside them, Parquet, V*Bench's two layouts, and VLMEvalKit's TSV.

A scene is a picture, and holds all the questions that are asked of it.
"""

import base64
import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ave_env.scenes.files import EncodedScenes, ImageFiles, remembered, subfolders, visible
from ave_env.scenes.images import is_image, shapes
from ave_env.scenes.readers.parquet_table import ParquetTable
from ave_env.scenes.readers.question_rows import (
    TABLES,
    Row,
    asks_questions,
    boxes_in,
    holds_questions,
    json_row,
    question_in,
    read_rows,
    row_of,
)
from ave_env.scenes.readers.request import Request, folded, read_text, split_in, split_named
from ave_env.scenes.source import BrokenSceneError, Question, SceneSource
from ave_env.support import AVEError, digest, progress

LONGEST_NAME = 64
"""As in VLMEvalKit, a longer cell with no dot is an image in base64, and a shorter one may be another row's index."""
OVERHANG = 1.05
MOST_FOLDERS = 64
Asked = list[tuple[Row, Question]]


def read_questions(request: Request) -> SceneSource | None:
    if tables := _tables(request):
        return _from_table(request, tables)
    if request.unlabelled or request.labels:
        return None
    if (files := request.files(".parquet")) and asks_questions(ParquetTable(files[:1]).types):
        return _from_parquet(request, ParquetTable(files))
    return _from_files_beside(request)


class _Asked(SceneSource):
    """Gives questions to a source of pictures."""

    def ask(self, asked: Sequence[Asked]) -> None:
        self._questions = [
            tuple(self._placed(index, row, question) for row, question in each) for index, each in enumerate(asked)
        ]
        self.labelled = "none"
        self.default_task = "answer"
        self.fit = "keep"

    def _placed(self, index: int, row: Row, question: Question) -> Question:
        """With its boxes as fractions of the image."""
        if question.boxes is None:
            return question
        try:
            height, width = shapes(self.image_file(index) or b"")[1]
        except BrokenSceneError:  # It is reported, or skipped, when it is decoded.
            return question._replace(boxes=None)
        boxes = question.boxes / (width, height, width, height)
        if question.boxes.max() <= 1 or (boxes[:, :2] + boxes[:, 2:]).max() > OVERHANG:
            raise AVEError(
                f"{row.place} has a box that doesn't fit its image of {width}×{height}. "
                "Write [x, y, width, height], in pixels."
            )
        return question._replace(boxes=boxes)

    def questions(self, index: int) -> Sequence[Question]:
        return self._questions[index]

    def fingerprint(self) -> str:
        asked = [[(*each[:3], np.asarray(each.boxes).tolist(), *each[4:]) for each in of] for of in self._questions]
        return digest(super().fingerprint(), asked)


class _AskedFiles(_Asked, ImageFiles):
    pass


class _Embedded(EncodedScenes):
    """Images that a table holds."""

    def __init__(self, names: Sequence[str], hashes: Sequence[Hashable], read: Callable[[int], bytes]) -> None:
        self.labelled = "none"
        self._names = names
        self._hashes = hashes
        self._read = read

    def __len__(self) -> int:
        return len(self._names)

    def image_file(self, index: int) -> bytes:
        return self._read(index)

    def name(self, index: int) -> str:
        return self._names[index]

    def fingerprint(self) -> str:
        return digest(self._hashes)


class _AskedEmbedded(_Asked, _Embedded):
    pass


def _tables(request: Request) -> list[Path]:
    """The tables of questions for the wanted split: in its folder, or else at the path."""
    if file := request.labels or (request.path.is_file() and request.path):
        return [file] if file.suffix.lower() in TABLES and holds_questions(file) else []
    splits = {name: _tables_in(path) for name, path in _split_folders(request.path).items()}
    if any(splits.values()):
        return request.pick(splits)
    tables = _tables_in(request.path)
    by_split = {split_in(table.name) or "": [table] for table in tables}
    return request.pick(by_split) if len(by_split) == len(tables) > 1 and "" not in by_split else tables


def _split_folders(path: Path) -> dict[str, Path]:
    return {split: folder for name, folder in subfolders(path).items() if (split := split_named(name))}


def _tables_in(folder: Path) -> list[Path]:
    with suppress(PermissionError):
        files = (file for file in folder.iterdir() if file.name.lower().endswith(TABLES) and visible(file.name))
        return sorted(filter(holds_questions, files))
    return []


def _from_table(request: Request, tables: list[Path]) -> SceneSource | None:
    if len(tables) > 1:
        if request.unlabelled:
            return None
        raise AVEError(f"{tables[0]} and {tables[1]} both hold questions. Point --data at one of them.")
    rows = []
    images: dict[str, bytes] = {}
    for row in read_rows(tables[0]):
        row = _without_image(row, images)
        if request.unlabelled and not images and request.path.is_dir():
            return None  # The folder's own images are wanted, whatever the table says.
        rows.append(row)
    request.summary.use(tables[0])
    if images:
        return _embedded(request, rows, images)
    folder = request.path if request.labels and request.path.is_dir() else tables[0].parent
    return _with_files(request, rows, folder)


def _without_image(row: Row, images: dict[str, bytes]) -> Row:
    """An image in base64 is moved to `images`, and leaves its hash. Many rows may hold the same one."""
    cell = row.cells.get("image")
    if isinstance(cell, str) and cell.startswith(("['", '["')):
        raise AVEError(f"{row.place} has a list of images, and a question must be about one. Leave such rows out.")
    if not isinstance(cell, str) or len(cell) <= LONGEST_NAME or "." in cell:
        return row
    try:
        data = base64.b64decode(cell.rpartition(",")[2])
    except ValueError as error:
        raise AVEError(f"{row.place} has an image that is neither a file's name nor base64: {error}.") from None
    key = hashlib.sha1(data).hexdigest()
    images.setdefault(key, data)
    return Row(row.place, {**row.cells, "image": key})


def _grouped(request: Request, rows: Sequence[Row], image_of: Callable[[Row], str]) -> dict[str, Asked]:
    """The wanted split's questions, by image."""
    if not rows:
        raise AVEError(f"{request.summary.labels} holds no questions.")
    asked: dict[str, Asked] = {}
    for index in request.divided(dict(enumerate(map(_split_of, rows)))):
        row = rows[index]
        of_image = asked.setdefault(image_of(row), [])
        if not request.unlabelled:
            of_image.append((row, question_in(row)))
    return asked


def _split_of(row: Row) -> str:
    """By its column or, in a table that stands above the splits' folders, by its image's path."""
    folder, slash, _ = str(row.image()).replace("\\", "/").removeprefix("./").partition("/")
    return str(row.first("split") or (slash and split_named(folder)) or "")


def _embedded(request: Request, rows: Sequence[Row], images: dict[str, bytes]) -> SceneSource:
    by_index = {str(row.first("index")): row.image() for row in rows}

    def image_of(row: Row) -> str:
        key = by_index.get(str(row.image()), row.image())
        if key not in images:
            raise AVEError(f"{row.place} has neither an image, nor the index of a row that has one.")
        return key

    asked = _grouped(request, rows, image_of)
    keys = list(asked)
    return _embedded_scenes(request, asked, lambda index: images[keys[index]])


def _embedded_scenes(request: Request, asked: dict[str, Asked], read: Callable[[int], bytes]) -> SceneSource:
    if request.unlabelled:
        return _Embedded(list(asked), list(asked), read)
    names = [each[0][0].place.rpartition(", ")[2] for each in asked.values()]
    scenes = _AskedEmbedded(names, list(asked), read)
    scenes.ask(list(asked.values()))
    return scenes


def _from_parquet(request: Request, table: ParquetTable) -> SceneSource:
    request.summary.use(*table.files)
    if len(table.pictures) > 1:
        raise AVEError(f"{table.files[0]} has several columns of images, and a question must be about one. Keep one.")
    columns = {name: table.column(name) for name in table.types if name not in table.pictures}
    where = table.files[0] if len(table.files) == 1 else table.files[0].parent
    rows = [
        row_of(f"{where}, row {number}", {name: cells[number] for name, cells in columns.items()})
        for number in range(len(table))
    ]
    if not table.pictures:
        images: dict[str, bytes] = {}
        rows = [_without_image(row, images) for row in rows]
        return _embedded(request, rows, images) if images else _with_files(request, rows, table.files[0].parent)

    (column,) = table.pictures
    numbers = progress(range(len(table)), "Finding the questions that share a picture", unit=" rows")
    hashes = remembered(
        table.files, "pictures", lambda: [hashlib.sha1(table.picture(row, column)[0]).hexdigest() for row in numbers]
    )
    rows = [Row(row.place, {**row.cells, "image": key}) for row, key in zip(rows, hashes, strict=True)]
    asked = _grouped(request, rows, Row.image)
    row_with = {key: number for number, key in enumerate(hashes)}
    holders = [row_with[key] for key in asked]
    return _embedded_scenes(request, asked, lambda index: table.picture(holders[index], column)[0])


def _with_files(request: Request, rows: Sequence[Row], folder: Path) -> SceneSource:
    listed = request.summary.listing(folder).paths()
    spellings = {folded(path): path for path in listed} | {path: path for path in listed}

    def image_of(row: Row) -> str:
        name = str(row.image() or "").replace("\\", "/").removeprefix("./")
        if not name:
            raise AVEError(f"{row.place} names no image. Give its path in a column headed `image` or `file_name`.")
        for spelling in (name, folded(name), folded(f"images/{name}")):
            if spelling in spellings:
                return spellings[spelling]
        if not (folder / name).is_file():
            raise AVEError(f"{row.place} names the image {name[:200]}, which isn't in {folder}.")
        return name

    asked = _grouped(request, rows, image_of)
    if request.unlabelled:
        return ImageFiles(folder, list(asked))
    if not any(map(_split_of, rows)):
        request.summary.pass_over([path for path in listed if path not in asked], "no question is asked of them")
    for path, each in asked.items():
        # V*Bench's table has no boxes, and the file beside each image has.
        if len(each) == 1 and each[0][1].boxes is None and (beside := _row_beside(folder / path)):
            request.summary.use((folder / path).with_suffix(".json"))
            each[0] = beside, each[0][1]._replace(boxes=boxes_in(beside))
    return _asked_files(folder, asked)


def _asked_files(folder: Path, asked: dict[str, Asked]) -> SceneSource:
    paths = sorted(asked)
    scenes = _AskedFiles(folder, paths)
    scenes.ask([asked[path] for path in paths])
    return scenes


def _row_beside(image: Path) -> Row | None:
    """V*Bench's JSON file for an image. None if there is no such file, or it is about something else."""
    file = image.with_suffix(".json")
    with suppress(AVEError):
        row = json_row(str(file), read_text(file))
        return row if asks_questions(row.cells) else None
    return None


def _first_images(folders: Iterable[Path]) -> Iterable[Path]:
    for folder in folders:
        with suppress(PermissionError, StopIteration):
            yield next(file for file in folder.iterdir() if is_image(file.name))


def _from_files_beside(request: Request) -> SceneSource | None:
    """As V*Bench has it: a folder for each category, and the right option first."""
    if not request.path.is_dir():
        return None
    inside = list(subfolders(request.path).values())
    if len(inside) > MOST_FOLDERS or not any(map(_row_beside, _first_images([request.path, *inside]))):
        return None
    splits = _split_folders(request.path)
    folder = request.pick(splits) if splits else request.path
    request.summary.labels = "the JSON file beside each image"
    asked = {}
    without = []
    for path in request.summary.listing(folder).paths():
        if not (file := (folder / path).with_suffix(".json")).is_file():
            without.append(path)
            continue
        request.summary.use(file)
        row = json_row(str(file), read_text(file))
        question = question_in(row, first_is_right=True)
        asked[path] = [(row, question._replace(category=question.category or path.rpartition("/")[0]))]
    request.summary.pass_over(without, "no question is asked of them")
    return _asked_files(folder, asked)
