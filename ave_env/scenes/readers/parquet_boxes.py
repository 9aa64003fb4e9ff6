"""Boxes in Parquet, which has no rule for what their four numbers mean. The data itself must show that."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ave_env.scenes.classes import tidied
from ave_env.scenes.images import shapes
from ave_env.scenes.readers.parquet_table import ParquetTable, faults_of
from ave_env.support import AVEError

BOXES = ("bbox", "bboxes", "box", "boxes")
CATEGORIES = ("category", "categories", "label", "labels", "category_id", "category_ids", "class", "classes")
AREAS = ("area", "areas")
ANGLES = ("angle", "angles", "rotation")
MOST_ASKED = 200
SLACK = 0.02
FORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "a corner and a size": lambda boxes: boxes,
    "two corners": lambda boxes: np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]),
    "a middle and a size": lambda boxes: np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]]),
}
"""Each gives x, y, width and height. The last is only ever written in fractions."""


class _Row(NamedTuple):
    boxes: np.ndarray  # (K, 4)
    categories: list[Any]
    areas: np.ndarray  # (K,), which are 0 if unknown


def _first(names: Iterable[str], among: Iterable[str]) -> str:
    return next((name for name in names if name in among), "")


def box_column(table: ParquetTable) -> str:
    """One of boxes, or of objects that have them."""
    nested = (
        name for name, kind in table.types.items() if any(f"{mark}{box}: " in kind for box in BOXES for mark in "< ")
    )
    return _first(BOXES, table.types) or next(nested, "")


def _fields(table: ParquetTable, column: str) -> list[dict[str, Any]]:
    """For each row, a list for each thing that is known of its objects."""
    if column in BOXES:
        names = [name for kind in (BOXES, CATEGORIES, AREAS, ANGLES) if (name := _first(kind, table.types))]
        return [dict(zip(names, row, strict=True)) for row in zip(*map(table.column, names), strict=True)]
    rows = [row or {} for row in table.column(column)]
    return [row if isinstance(row, dict) else {key: [each[key] for each in row] for key in row[0]} for row in rows]


def _row(fields: dict[str, Any]) -> _Row:
    boxes, categories, areas = (fields.get(_first(kind, fields)) for kind in (BOXES, CATEGORIES, AREAS))
    if any(np.any(fields.get(name) or 0) for name in ANGLES):
        raise ValueError("a box has an angle, in no stated unit. Export upright boxes")
    boxes = np.array(boxes or [], float).reshape(-1, 4)
    categories = [] if categories is None else categories if isinstance(categories, list) else [categories]
    if len(categories) != len(boxes) or not np.isfinite(boxes).all():
        raise ValueError("each box needs four numbers and a `category`")
    return _Row(boxes, categories, np.nan_to_num(np.resize(np.array(areas or 0, float), len(boxes))))


class ParquetBoxes:
    def __init__(self, table: ParquetTable, column: str, images: str) -> None:
        self.table = table
        self.images = images
        with faults_of(table.files[0]):
            fields = _fields(table, column)
            self.rows = list(map(_row, fields))
            distinct = sorted({category for row in self.rows for category in row.categories})
        key = _first(CATEGORIES, {key for row in fields for key in row})
        names = table.class_names(key) if column in BOXES else table.class_names(column, key)
        self.classes = tuple(tidied(name, table.files[0]) for name in names or distinct)
        self.labels = {category: label for label, category in enumerate(range(len(names)) if names else distinct)}
        if wrong := [category for category in distinct if category not in self.labels]:
            raise AVEError(f"{table.files[0].parent} has a box of the category {wrong[0]!r}, which is no class.")
        self.in_fractions = all(row.boxes.max(initial=0) <= 1 + SLACK for row in self.rows)
        self.form = self._form()

    def _size(self, index: int) -> np.ndarray:
        """The image's width and height, in the boxes' unit."""
        return np.array((1, 1) if self.in_fractions else shapes(self.table.picture(index, self.images)[0])[1][::-1])

    def _form(self) -> str:
        """That in which the most boxes lie in their images and hold their areas; or, next, have just those areas."""
        asked = [index for index, row in enumerate(self.rows) if len(row.boxes)][:MOST_ASKED]
        if not asked:
            raise AVEError(f"{self.table.files[0].parent} has no boxes. Choose another --split, or pass --unlabelled.")
        sizes = np.vstack([np.tile(self._size(index), (len(self.rows[index].boxes), 1)) for index in asked])
        written = np.vstack([self.rows[index].boxes for index in asked])
        areas = np.concatenate([self.rows[index].areas for index in asked]) * (not self.in_fractions)
        shares = {}
        for form in list(FORMS)[: 3 if self.in_fractions else 2]:
            corners, sides = np.hsplit(FORMS[form](written), 2)
            inside = ((sides > 0) & (corners >= -SLACK * sizes) & (corners + sides <= (1 + SLACK) * sizes)).all(1)
            possible = inside & (areas <= 1.2 * sides.prod(1) + 2)
            shares[form] = possible.mean(), np.isclose(areas, sides.prod(1), rtol=SLACK).mean()
        best, second, *_ = sorted(shares, key=shares.__getitem__, reverse=True)
        if shares[best][0] < 0.8:
            raise AVEError(f"The boxes in {self.table.files[0]} don't fit their images' size. Give them in its pixels.")
        if shares[best] == shares[second]:
            raise AVEError(
                f"Can't tell whether the boxes in {self.table.files[0]} are {best}, or {second}. "
                "Give them in pixels, each with its `area`."
            )
        return best

    def present(self, index: int) -> list[int]:
        return sorted({self.labels[category] for category in self.rows[index].categories})

    def objects(self, index: int) -> np.ndarray:
        boxes, categories, _ = self.rows[index]
        fractions = FORMS[self.form](boxes) / np.tile(self._size(index), 2)
        objects = np.column_stack([fractions, [self.labels[category] for category in categories]])
        return objects[(objects[:, 2:4] > 0).all(1)].astype(np.float32)
