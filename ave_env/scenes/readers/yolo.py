"""The YOLO layout: a YAML config or a list of classes, `images/`, and one text file for each image under `labels/`.

Pose rows give their boxes. Without a `kpt_shape`, key points are told from outlines across the whole data set.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ave_env.scenes.classes import WHOLE_NUMBER
from ave_env.scenes.files import AnnotatedFiles, Outlined, content_hashes, painted, subfolders, visible
from ave_env.scenes.images import is_image
from ave_env.scenes.readers.key_points import are_key_points
from ave_env.scenes.readers.request import ANY_SPLIT, Request, folded, read_lines, read_text, split_named
from ave_env.support import AVEError, progress

SUFFIXES = (".yaml", ".yml")
CLASS_LISTS = ("classes.txt", "classes.names", "obj.names")
TEXT_FILES = "*.[tT][xX][tT]"
NULLS = ("null", "Null", "NULL", "~", "None")
OVERHANG = 1.0
"""An object may reach past the edge of a picture that was cut from a larger one. Beyond this, numbers are pixels."""
MOST_ASKED = 500


def read_yolo(request: Request) -> AnnotatedFiles | None:
    path = request.path.absolute()
    if request.labels:
        return None
    if path.suffix.lower() in SUFFIXES and path.is_file():
        return _from_config(path, request)
    if path.is_file():
        return None
    if split_named(path.name) and _labels_for(path / "images").is_dir() and not _config_in(path):
        path /= "images"
    is_images = "images" in path.parts[-2:] and _labels_for(path).is_dir()
    if is_images and (file := next(filter(None, map(_config_in, path.parents[:3])), None)):
        return _read_folder(request, path, file)
    laid_out = (path / "labels").is_dir() or any((path / split / "labels").is_dir() for split in ANY_SPLIT)
    if laid_out and (file := _config_in(path)):
        return _from_config(file, request)
    if (scenes := _from_class_list(request, path)) is not None:
        return scenes
    if is_images or (laid_out and (path / "images").is_dir()):
        raise AVEError(f"{path} is in the YOLO layout, but has no classes.txt, and no YAML file with the `names`.")
    return None


def _from_class_list(request: Request, path: Path) -> AnnotatedFiles | None:
    """With no config, as labelImg and Label Studio save it. Label files may lie beside their images."""
    base = path / "images" if (path / "images").is_dir() else path
    splits = {split: folder for name, folder in subfolders(base).items() if (split := split_named(name))}
    found = {}
    for split, folder in (splits or {"": base}).items():
        images = folder / "images" if (folder / "images").is_dir() else folder
        if file := _class_list_for(images):
            found[split] = images, file
    if not found:
        return None
    images, file = request.pick(found)
    return None if request.unlabelled and _labels_of(images) == images else _read_folder(request, images, file)


def _class_list_for(images: Path) -> Path | None:
    """If some image in this folder has a label file."""
    labels = _labels_of(images)
    places = (labels, *labels.parents[: 1 if labels == images else 2])
    file = next((file for place in places for name in CLASS_LISTS if (file := place / name).is_file()), None)
    if file is None:
        return None
    stems = {folded(label.stem) for label in labels.glob(TEXT_FILES)}
    return file if any(is_image(image.name) and folded(image.stem) in stems for image in images.iterdir()) else None


def _read_folder(request: Request, images: Path, config_file: Path) -> AnnotatedFiles:
    return _read(request, [images / name for name in request.summary.listing(images).paths()], images, config_file)


def _config_in(folder: Path) -> Path | None:
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() in SUFFIXES and visible(file.name))
    files = files if len(files) < 2 else [file for file in files if "names" in _config(file)]
    if len(files) > 1:
        raise AVEError(f"{folder} holds both {files[0].name} and {files[1].name}. Point --data at one of them.")
    return files[0] if files else None


def _config(file: Path) -> dict[str, Any]:
    if file.name in CLASS_LISTS:
        return {"names": [line.strip() for line in read_text(file).rstrip().splitlines()]}
    import yaml

    try:
        # BaseLoader builds only strings, lists and maps, so a class named `no` or `1.0` keeps its name.
        config = yaml.load("\n".join(read_lines(file)), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise AVEError(f"Can't read {file} as YAML: {' '.join(str(error).split())}") from None
    entries = config.items() if isinstance(config, dict) else ()
    return {key.lower(): value for key, value in entries if value and value not in NULLS}


def _classes(file: Path, config: dict[str, Any]) -> list[str]:
    names = config.get("names")
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(index)] for index in range(len(names))]
    if file.name in CLASS_LISTS and not (names and all(names)):
        raise AVEError(f"{file} needs one class on each line, with no empty line between them.")
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise AVEError(f"{file} needs `names`: a list of classes, or a map from 0, 1, 2… with no gaps.")
    if config.get("nc", str(len(names))) != str(len(names)):
        raise AVEError(f"{file} says nc: {config['nc']}, but names {len(names)} classes.")
    return names


def _from_config(file: Path, request: Request) -> AnnotatedFiles:
    config = _config(file)
    _classes(file, config)
    entries = request.pick({key: value for key, value in config.items() if key in ANY_SPLIT})
    base = file.parent / str(config.get("path", "")).replace("\\", "/")
    images: list[Path] = []
    for entry in entries if isinstance(entries, list) else [entries]:
        entry = str(entry).replace("\\", "/")
        # Configs are often moved with their data, and Roboflow's start with a `../` too many.
        places = (base / entry, file.parent / entry, file.parent / entry.removeprefix("../"))
        if (place := next((place for place in places if place.exists()), None)) is None:
            raise AVEError(f"{file} points at {places[0]}, which doesn't exist.")
        if place.is_dir():
            images += [place / name for name in request.summary.listing(place).paths()]
        else:
            request.summary.used.add(place)
            images += [place.parent / line.strip().replace("\\", "/") for line in read_lines(place) if line.strip()]
    return _read(request, images, file.parent, file)


def _labels_for(path: Path) -> Path:
    if "images" not in path.parts:
        return path
    last = len(path.parts) - 1 - path.parts[::-1].index("images")
    return Path(*path.parts[:last], "labels", *path.parts[last + 1 :])


def _labels_of(images: Path) -> Path:
    """The folder of these images' label files: its twin under `labels`, or else itself if it has any."""
    twin = _labels_for(images)
    return images if not twin.is_dir() and any(images.glob(TEXT_FILES)) else twin


def _label_files(request: Request, images: list[Path]) -> list[Path | None]:
    """For `z.jpg`, `z.txt` or `z.jpg.txt`, in any letter case. No file means no objects."""
    folders = {folder: _labels_of(folder) for folder in {image.parent for image in images}}
    present = {file for folder in folders.values() for file in folder.glob(TEXT_FILES) if visible(file.name)}
    usual = [folders[image.parent] / f"{image.stem}.txt" for image in images]
    spare = {folded(str(file)): file for file in sorted(present.difference(usual))}
    files = [
        file
        if file in present
        else spare.get(folded(str(file))) or spare.get(folded(f"{file.parent / image.name}.txt"))
        for image, file in zip(images, usual, strict=True)
    ]
    if images and not any(files):
        raise AVEError(f"No image has a label file: {usual[0]} is one of those missing.")
    request.summary.labels = str(min(folders.values(), default=request.path))
    request.summary.used |= present
    request.summary.image_folders |= set(folders)
    orphans = [file for file in sorted(present.difference(files)) if file.name not in CLASS_LISTS]
    request.summary.pass_over(orphans, "no image of this split goes with them")
    return files


def _read(request: Request, images: list[Path], root: Path, config_file: Path) -> AnnotatedFiles:
    config = _config(config_file)
    classes = _classes(config_file, config)
    files = _label_files(request, images)
    labels = _LabelFiles(files, len(classes), "kpt_shape" in config or are_key_points(_long_rows(files)))
    request.summary.use(config_file)
    rows = []
    outlined = False
    for index in progress(range(len(images)), "Reading labels"):
        for label, box, outline in labels.objects(index):
            rows.append((index, *box, label))
            outlined |= bool(outline)
    paths = [(image.relative_to(root) if image.is_relative_to(root) else image).as_posix() for image in images]
    return AnnotatedFiles(root, paths, classes, rows, masks=labels if outlined else None)


def _numbers(cells: list[str]) -> list[float]:
    try:
        return [float(cell) for cell in cells]
    except ValueError:
        return []


def _long_rows(files: list[Path | None]) -> list[list[float]]:
    """Some of those that hold more than a box."""
    present = list(filter(None, files))
    lines = (line for file in present[:: len(present) // MOST_ASKED + 1] for line in read_lines(file))
    return [row for line in lines if len(row := _numbers(line.split()[1:])) > 5]


@dataclass
class _LabelFiles:
    files: list[Path | None]
    class_count: int
    posed: bool
    """Whether the numbers after a box are key points."""

    def objects(self, index: int) -> list[Outlined]:
        """In fractions of the upright image, which is what YOLO's tools show."""
        file = self.files[index]
        lines = enumerate(read_lines(file) if file else [], 1)
        return [self._object(f"{file}, line {number}", line) for number, line in lines if line.strip()]

    def _object(self, where: str, line: str) -> Outlined:
        label, *cells = line.split()
        values = _numbers(cells)[: 4 if self.posed else None]
        number = WHOLE_NUMBER.fullmatch(label)
        polygon = len(values) >= 6 and len(values) % 2 == 0
        if number and len(values) == 5 and values[4]:
            raise AVEError(
                f"{where}: the last number, {cells[4]}, may be an angle, a confidence or a track's id. Remove it, "
                "and write a turned box as its four corners: `class x1 y1 x2 y2 x3 y3 x4 y4`."
            )
        if not number or not (polygon or len(values) in (4, 5)):
            raise AVEError(
                f"{where}: expected `class x y width height`, with spaces and decimal points, not {line[:60]!r}."
            )
        if int(number[1]) >= self.class_count:
            raise AVEError(
                f"{where}: class {label} is outside the {self.class_count} names, which are numbered from 0."
            )
        if not all(-OVERHANG <= value <= 1 + OVERHANG for value in values):
            raise AVEError(f"{where}: coordinates must be fractions of the image, from 0 to 1.")
        if polygon:
            xs = values[::2]
            ys = values[1::2]
            return Outlined(int(number[1]), (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)), values)
        x, y, width, height = values[:4]
        return Outlined(int(number[1]), (x - width / 2, y - height / 2, width, height))

    def __call__(self, index: int, height: int, width: int) -> np.ndarray:
        def in_pixels(fractions: Sequence[float]) -> list[float]:
            return (np.reshape(fractions, (-1, 2)) * (width, height)).ravel().tolist()

        found = self.objects(index)
        objects = [Outlined(label, in_pixels(box), outline and [in_pixels(outline)]) for label, box, outline in found]
        return painted(objects, height, width)

    def fingerprint(self) -> object:
        return content_hashes(list(filter(None, self.files)))
