"""COCO, LVIS, and exports in their format: from the root, an image folder or the JSON."""

import json
import os
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from ave_env.scenes.files import AnnotatedFiles, Outlined, content_hashes, painted, stated_size, upright_box
from ave_env.scenes.readers.request import Request, endings, split_in
from ave_env.support import AVEError, named_lock

PREFIX = "instances_"
ROBOFLOW = "_annotations.coco.json"
LABEL_STUDIO = "result.json"
PATTERNS = (f"annotations/{PREFIX}*.json", "annotations/lvis_v*.json", "lvis_v*.json")
MOST_TRIED = 100

Rows = list[tuple[float, ...]]


def read_coco(request: Request) -> AnnotatedFiles | None:
    path = request.path.absolute()
    if request.labels:
        return _read(request, request.labels, [path]) if request.labels.suffix.lower() == ".json" else None
    if path.suffix.lower() == ".json" and path.is_file():
        return _read(request, path, _image_folders(path))
    for root in path.parents[:2]:
        if (file := root / "annotations" / f"{PREFIX}{path.name}.json").is_file():
            return _read(request, file, [path])
    if (path / ROBOFLOW).is_file():
        return _read(request, path / ROBOFLOW, [path])
    if exported := {file.parent.name.lower(): file for file in path.glob(f"*/{ROBOFLOW}")}:
        file = exported.get("export") or request.pick(exported)
        return _read(request, file, [file.parent])
    images = path if path.name == "images" else path / "images"
    if images.is_dir() and _lists_images(file := images.with_name(LABEL_STUDIO)):
        return _read(request, file, [images])
    if not (files := next(filter(None, (sorted(path.glob(pattern)) for pattern in PATTERNS)), None)):
        return None
    by_split: dict[str, list[Path]] = {}
    for file in files:
        name = file.stem.removeprefix(PREFIX).lower()
        for split in {name, split_in(name) or name}:
            by_split.setdefault(split, []).append(file)
    chosen = request.pick(by_split)
    if len(chosen) > 1:
        raise AVEError(f"{path} holds both {chosen[0].name} and {chosen[1].name}. Point --data at one of them.")
    return _read(request, chosen[0], _image_folders(chosen[0]))


def _lists_images(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return b'"images"' in stream.read(2**16)


def _image_folders(file: Path) -> list[Path]:
    name = file.stem.removeprefix(PREFIX)
    root = file.parent.parent
    near = [root / name, root / "images" / name, file.parent / name, file.parent, file.parent / "images"]
    return [*near, root / "images", root]


def _located(file: Path, written: list[str], folders: list[Path]) -> tuple[Path, list[str]]:
    """The images' folder, and their paths in it. One may be written as a URL, or from where it used to be."""

    def spellings(path: str) -> list[str]:
        return [path, *endings(path), *endings(unquote(path).replace("?d=", ""))]

    def found(folder: Path, path: str) -> str | None:
        return next((each for each in spellings(path) if os.path.isfile(folder / each)), None)  # noqa: PTH113

    # The folder is that in which the most of a path is right.
    lengths = [max(len(found(folder, path) or "") for path in written[:MOST_TRIED]) for folder in folders]
    if not max(lengths):
        raise AVEError(f"Can't find the images of {file}, such as {written[0]}. Pass their folder and --labels {file}.")
    root = folders[lengths.index(max(lengths))]
    paths = {path: found(root, path) or path for path in written}
    claims = Counter(paths.values())  # A missing a/1.jpg must not be taken for the 1.jpg of another entry.
    return root, [paths[path] if claims[paths[path]] == 1 else path for path in written]


def _outline(entry: dict[str, Any]) -> Any:
    """Run lengths, or the polygons that have an area. Exporters of boxes write an empty list."""
    outline = entry.get("segmentation") or []
    if isinstance(outline, dict):
        return outline if outline.get("counts") else []
    polygons = outline if outline and isinstance(outline[0], list) else [outline]
    return [polygon for polygon in polygons if len(polygon) >= 6]


def _without_outlines(entry: dict[str, Any]) -> dict[str, Any]:
    if "segmentation" in entry:  # most of the file, and of the memory that it would take
        entry["segmentation"] = bool(_outline(entry))
    return entry


def _with_compact_outlines(entry: dict[str, Any]) -> dict[str, Any]:
    if "segmentation" in entry:
        outline = _outline(entry)
        entry["segmentation"] = outline if isinstance(outline, dict) else [array("d", polygon) for polygon in outline]
    return entry


@contextmanager
def _faults_of(file: Path, part: str = "") -> Iterator[None]:
    try:
        yield
    except AVEError:
        raise
    except (OSError, json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise AVEError(f"Can't read {file} as JSON: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else error
        raise AVEError(f"{file} is not a COCO instances file: {part}{cause}.") from None


def _written_path(image: dict[str, Any]) -> str:
    path = image["coco_url"] if "coco_url" in image and "file_name" not in image else image["file_name"]
    if b"\0" in os.fsencode(path):
        raise ValueError(f"{path!r} is no file's name")
    return path.replace("\\", "/")


def _read(request: Request, file: Path, folders: list[Path]) -> AnnotatedFiles:
    with _faults_of(file):
        document = json.loads(file.read_bytes(), object_hook=_without_outlines)
        if not (images := sorted(document["images"], key=_written_path)):
            raise AVEError(f"{file} lists no images.")
        stated = np.array([stated_size(image.get("height"), image.get("width")) for image in images], float)
        categories = sorted(_real_categories(document), key=lambda category: int(category["id"]))
        classes = [category["name"] for category in categories]
        rows, crowds = _rows(file, document["annotations"], images, stated, categories)
        undecided = _unchecked(images, categories, rows)
        outlined = any(entry.get("segmentation") for entry in document["annotations"])
        root, paths = _located(file, list(map(_written_path, images)), folders)
    request.summary.use(file)
    unlisted = set(request.summary.listing(root).paths()) - {path.removeprefix("./") for path in paths}
    request.summary.pass_over(sorted(unlisted), f"not listed in {file.name}")
    masks = _Outlines(file, paths, rows) if outlined else None
    return AnnotatedFiles(root, paths, classes, rows, stated, masks, crowds, undecided)


def _real_categories(document: dict[str, Any]) -> list[Any]:
    """Roboflow adds a category that is only the parent of the others."""
    used = {str(entry["category_id"]) for entry in document["annotations"]}
    parents = [category.get("supercategory") for category in document["categories"]]
    return [
        category
        for category, parent in zip(document["categories"], parents, strict=True)
        if not (parent == "none" and category["name"] in set(parents) - {"none"} and str(category["id"]) not in used)
    ]


def _places(file: Path, entries: list[Any], kind: str) -> dict[str, int]:
    places = {str(entry["id"]): index for index, entry in enumerate(entries)}
    if len(places) < len(entries):
        raise AVEError(f"{file} gives two {kind} the same id.")
    return places


def _box(entry: dict[str, Any]) -> tuple[float, float, float, float]:
    if len(entry["bbox"]) == 5 or entry.get("angle"):
        raise ValueError(f"annotation {entry.get('id')} has an angle, in no stated unit. Export upright boxes")
    x, y, width, height = map(float, entry["bbox"])
    attributes = entry.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else 0
    return upright_box(x, y, width, height, float(rotation or 0))


def _rows(
    file: Path, annotations: list[Any], images: list[Any], stated: np.ndarray, categories: list[Any]
) -> tuple[Rows, Rows]:
    """One for each annotation, in which a crowd has no box; and one for each crowd."""
    place = _places(file, images, "images")
    labels = _places(file, categories, "categories")
    sizes = stated.tolist()
    all_marked = all(int(entry.get("iscrowd") or 0) for entry in annotations)
    rows: Rows = []
    crowds: Rows = []
    for entry in annotations:
        for key, known in (("image_id", place), ("category_id", labels)):
            if str(entry[key]) not in known:
                raise AVEError(f"{file}: annotation {entry.get('id')} has {key} {entry[key]!r}, which is not listed.")
        index = place[str(entry["image_id"])]
        label = labels[str(entry["category_id"])]
        down, across = sizes[index]
        marked = int(entry.get("iscrowd") or 0)
        x, y, width, height = (0, 0, 0, 0) if marked and not entry.get("bbox") else _box(entry)
        row = index, x / across, y / down, width / across, height / down, label
        # Some tools mark whatever is drawn with a brush. CVAT is one, and its annotations have `attributes`.
        brushed = entry.get("segmentation") and (all_marked or "attributes" in entry)
        if marked and not brushed:
            crowds.append(row)
            row = index, 0, 0, 0, 0, label
        rows.append(row)
    return rows, crowds


def _unchecked(images: list[Any], categories: list[Any], rows: Rows) -> np.ndarray | None:
    """In LVIS, a class is absent only from the images that list it as such."""
    if "neg_category_ids" not in images[0]:
        return None
    ids = np.array([int(category["id"]) for category in categories])
    unchecked = np.array([np.isin(ids, image["neg_category_ids"], invert=True) for image in images])
    for index, *_, label in rows:
        unchecked[int(index), int(label)] = False
    return unchecked


class _Outlines:
    """Reads the file again when masks are first asked for, so that no one else pays for them."""

    def __init__(self, file: Path, paths: list[str], rows: Rows) -> None:
        self.file = file.absolute()
        self.paths = paths
        self.owners = np.array([(row[0], row[5]) for row in rows], np.int32)  # each annotation's image and class
        self.objects: dict[int, list[Outlined]] = {}

    def __call__(self, index: int, height: int, width: int) -> np.ndarray:
        with named_lock("outlines"), _faults_of(self.file):
            self.objects = self.objects or self._load()
        with _faults_of(self.file, f"for {self.paths[index]}, "):
            return painted(self.objects.get(index, []), height, width)

    def _load(self) -> dict[int, list[Outlined]]:
        objects: dict[int, list[Outlined]] = {}
        annotations = json.loads(self.file.read_bytes(), object_hook=_with_compact_outlines)["annotations"]
        for (index, label), entry in zip(self.owners.tolist(), annotations, strict=True):
            box = array("d", _box(entry) if entry.get("bbox") else (0, 0, 0, 0))
            objects.setdefault(index, []).append(Outlined(label, box, entry.get("segmentation")))
        return objects

    def fingerprint(self) -> object:
        return content_hashes([self.file])
