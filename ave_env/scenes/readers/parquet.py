"""Hugging Face's Parquet layout: a column of encoded images, and one of labels, boxes or masks."""

import hashlib
import re
from pathlib import Path

import numpy as np

from ave_env.scenes.classes import Classes, from_class_list, from_names
from ave_env.scenes.files import (
    BYTES_READ,
    EncodedScenes,
    content_hashes,
    merged,
    read_values,
    relabelled,
    require_same_size,
    stamp,
    surveys_of,
)
from ave_env.scenes.images import shapes
from ave_env.scenes.readers.legend import ClassList, class_list_in, known_colours, read_legend
from ave_env.scenes.readers.mask_pairs import is_layout, mask_words
from ave_env.scenes.readers.parquet_boxes import ParquetBoxes, box_column
from ave_env.scenes.readers.parquet_table import ParquetTable
from ave_env.scenes.readers.request import Request
from ave_env.scenes.source import Label
from ave_env.support import AVEError, digest

LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "cls", "target")


def read_parquet(request: Request) -> "ParquetScenes | None":
    if request.labels or not (files := request.files(".parquet")):
        return None
    if not ParquetTable(files[:1]).pictures and request.files(".tar"):
        return None  # They only describe the shards beside them.
    _require_one_configuration(request.path, files)
    table = ParquetTable(files)
    masks = sorted((name for name in table.pictures if mask_words(name)), key=mask_words)
    others = [name for name in table.pictures if name not in masks] or table.pictures
    images = [name for name in others if is_layout(name) or name == "pixel_values"] or others
    if len(images) != 1:
        raise AVEError(
            f"{files[0]} has {len(images)} columns of encoded images that might be the scene. Name one `image`."
        )
    masks = [name for name in masks if name != images[0]]
    rows = _rows_of_split(request, table)
    labels = [name for name in table.types if name.lower() in LABEL_COLUMNS and "<" not in table.types[name]]
    labels = [name for name in labels if name not in table.pictures]
    boxes = box_column(table)
    request.summary.labels = f"the {next(filter(None, (*labels, boxes, *masks)), '')} column"
    request.summary.use(*files)
    if request.unlabelled or set(table.types) <= {images[0], "split"}:
        return ParquetScenes(table, images[0], rows)
    if len(labels) == 1:
        return ParquetScenes(table, images[0], rows, *_labels(table, labels[0], rows))
    if boxes:
        found = ParquetBoxes(table, boxes, images[0])
        request.summary.remarks.append(f"Each box is {found.form}.")
        request.summary.pass_over(masks, "the boxes are read instead")
        return _WithBoxes(table, images[0], rows, found)
    if masks:
        above = table.files[0].parents
        listed = class_list_in(
            place for place in above if place.is_relative_to(request.path.absolute()) or place == above[0]
        )
        request.summary.use(listed.file or files[0])
        return _WithMasks(table, images[0], rows, masks[0], listed)
    raise AVEError(
        f"Can't tell which column of {files[0]} is the label: {', '.join(table.types)}. "
        "Name exactly one `label`, with one class for each image, or pass --unlabelled."
    )


def _require_one_configuration(path: Path, files: list[Path]) -> None:
    """Numbered folders and `key=value` ones are parts of one table."""
    folders = (file.absolute().parent.relative_to(path.absolute()).parts for file in files if file != path)
    configurations = {
        "/".join(part for part in parts if not re.fullmatch(r".*=.*|\d+|.*part\d+", part)) for parts in folders
    }
    if len(configurations) > 1:
        first, second, *_ = sorted(configurations)
        raise AVEError(f"{path} holds several configurations, such as {first} and {second}. Point --data at one.")


def _rows_of_split(request: Request, table: ParquetTable) -> np.ndarray:
    if "split" not in table.types:
        return np.arange(len(table))
    return np.array(request.divided(dict(enumerate(map(str, table.column("split"))))), np.int64)


def _labels(table: ParquetTable, column: str, rows: np.ndarray) -> tuple[np.ndarray, Classes]:
    names = table.class_names(column)
    values = table.column(column)
    if values and all(isinstance(value, str) for value in values):
        labels, classes = from_names(values)
        return labels[rows], classes
    values = [values[row] for row in rows.tolist()]
    limit = len(names) if names else 2**31
    if wrong := [value for value in values if not isinstance(value, int) or not 0 <= value < limit]:
        raise AVEError(
            f"{table.files[0].parent} has the label {wrong[0]!r}, which is no class; test splits often have -1. "
            "Choose another --split, or pass --unlabelled."
        )
    labels = np.array(values, np.int64)
    return from_class_list(names, labels) if names else (labels, None)


class ParquetScenes(EncodedScenes):
    fit = "crop"

    def __init__(
        self,
        table: ParquetTable,
        column: str,
        rows: np.ndarray,
        labels: np.ndarray | None = None,
        classes: Classes = None,
    ) -> None:
        self.table = table
        self.column = column
        self.rows = rows
        self.labels = labels
        self.classes = classes
        self.labelled = "none" if labels is None else "single"

    def __len__(self) -> int:
        return len(self.rows)

    def _picture(self, index: int, column: str) -> tuple[bytes, str]:
        return self.table.picture(int(self.rows[index]), column)

    def image_file(self, index: int) -> bytes:
        return self._picture(index, self.column)[0]

    def label(self, index: int) -> Label:
        return None if self.labels is None else int(self.labels[index])

    def name(self, index: int) -> str:
        return f"row {self.rows[index]}"

    def quick_fingerprint(self) -> str:
        """Of the labels, and of both ends of each file."""
        labels = None if self.labels is None else hashlib.sha256(self.labels.tobytes()).hexdigest()
        return digest([stamp(file.parent, [file.name]) for file in self.table.files], labels, self.classes)

    def fingerprint(self) -> str:
        ends = self.quick_fingerprint()
        large = [file for file in self.table.files if file.stat().st_size > 2 * BYTES_READ]
        whole = digest(ends, content_hashes(large)) if large else ends
        return whole if len(self) == len(self.table) else digest(whole, self.rows.tolist())


class _WithBoxes(ParquetScenes):
    fit = "squash"

    def __init__(self, table: ParquetTable, column: str, rows: np.ndarray, boxes: ParquetBoxes) -> None:
        super().__init__(table, column, rows, classes=boxes.classes)
        self.labelled = "multi"
        self.boxes = boxes

    def label(self, index: int) -> list[int]:
        return self.boxes.present(int(self.rows[index]))

    def objects(self, index: int) -> np.ndarray:
        return self.boxes.objects(int(self.rows[index]))

    def most_objects(self) -> int:
        return max(len(row.boxes) for row in self.boxes.rows)


class _WithMasks(ParquetScenes):
    fit = "squash"

    def __init__(self, table: ParquetTable, column: str, rows: np.ndarray, masks: str, listed: ClassList) -> None:
        super().__init__(table, column, rows)
        self.labelled = "multi"
        self.mask_column = masks
        self.colours = known_colours(listed)
        surveys = surveys_of(self._values, len(self), table.files, masks, sorted(self.colours), rows.tolist())
        if not surveys:
            raise AVEError(f"{table.files[0]} holds no rows.")
        found = merged(surveys)
        self.legend = read_legend(listed, found, lambda: found, self._picture(0, masks)[1])
        self.classes = self.legend.classes
        self.present = [self.legend.present(each, f"in {self.name(index)}") for index, each in enumerate(surveys)]

    def _values(self, index: int) -> tuple[np.ndarray, bool]:
        data, name = self._picture(index, self.mask_column)
        return read_values(data, self.colours, name)

    def label(self, index: int) -> list[int]:
        return self.present[index]

    def masks(self, index: int) -> np.ndarray:
        values, _ = self._values(index)
        require_same_size(f"in {self.name(index)}", values.shape, "its image", shapes(self.image_file(index))[1])
        return relabelled(values, self.legend.labels, f"in {self.name(index)}")

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self.legend.labels)
