"""Pascal VOC, from VOCdevkit or from one year's folder.

Images that have no mask are left out of segmentation.
"""

from collections.abc import Container
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from ave_env.scenes.files import (
    AnnotatedFiles,
    content_hashes,
    read_values,
    relabelled,
    require_same_size,
    stamp,
    stated_size,
    upright_box,
)
from ave_env.scenes.readers.legend import FILES, ClassList, class_list_in, known_colours, labels_of, special
from ave_env.scenes.readers.request import Request, read_lines
from ave_env.support import AVEError, progress

MASKS = "SegmentationClass"
VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)


def read_voc(request: Request) -> AnnotatedFiles | None:
    path = request.path.parent if request.path.name == "JPEGImages" else request.path
    places = (path, *sorted(path.glob("VOC[0-9]*")), *sorted(path.glob("VOCdevkit/VOC[0-9]*")))
    years = [place for place in places if (place / "Annotations").is_dir() and (place / "JPEGImages").is_dir()]
    years = [year for year in years if next(year.glob("Annotations/**/*.xml"), None)]  # DAVIS keeps masks there.
    if not years or request.labels:
        return None
    if len(years) > 1:
        raise AVEError(f"{path} holds both {years[0].name} and {years[1].name}. Point --data at one of them.")
    root = years[0]
    files = {name.rpartition(".")[0]: name for name in request.summary.listing(root / "JPEGImages").paths()}
    stems = _stems(request, root, files) or list(files)
    annotations = [_annotation(root / "Annotations" / f"{stem}.xml") for stem in progress(stems, "Reading labels")]
    names = {entry.name for _, objects in annotations for entry in objects}
    masked = any(root.glob(f"{MASKS}/*.png"))
    listed = class_list_in([root]) if masked else ClassList()
    if listed.names and not names:
        return None  # These are images and masks, as CVAT exports what was drawn with a brush.
    names |= {name for name in _value_names(listed).values() if not special(name)}
    classes = VOC_CLASSES if names <= set(VOC_CLASSES) else tuple(sorted(names))
    class_lists = (file for file in root.iterdir() if FILES.fullmatch(file.name))
    request.summary.use(root / "Annotations", root / "ImageSets", root / MASKS, *class_lists)
    rows = []
    undecided = np.zeros((len(stems), len(classes)), bool)
    for index, (_, objects) in enumerate(annotations):
        rows += [(index, *entry.box, classes.index(entry.name)) for entry in objects]
        for name in {entry.name for entry in objects} - {entry.name for entry in objects if not entry.difficult}:
            undecided[index, classes.index(name)] = True
    paths = [files.get(stem, f"{stem}.jpg") for stem in stems]
    stated = np.array([shape for shape, _ in annotations], float)
    masks = _ClassImages(root, stems, classes, listed) if masked else None
    return AnnotatedFiles(root / "JPEGImages", paths, classes, rows, stated, masks, undecided=undecided)


def _stems(request: Request, root: Path, known: Container[str]) -> list[str] | None:
    main = {file.stem.lower(): file for file in root.glob("ImageSets/Main/*.txt") if "_" not in file.stem}
    segmented = {file.stem.lower(): file for file in root.glob("ImageSets/Segmentation/*.txt")}
    if not (lists := main or segmented):
        return None
    if request.split.startswith("segmentation-"):
        lists = lists | {f"segmentation-{name}": file for name, file in segmented.items()}
    file = request.pick(lists)
    if not (lines := [line.strip() for line in read_lines(file) if line.strip()]):
        raise AVEError(f"{file} lists no images.")
    return [line if line in known else line.split()[0] for line in lines]


class _Object(NamedTuple):
    name: str
    box: tuple[float, ...]
    difficult: bool


def _annotation(file: Path) -> tuple[tuple[float, float], list[_Object]]:
    """The height, width and objects. Corners are whole pixels, counted from 1."""
    try:
        tree = ElementTree.parse(file)
        down, across = stated_size(*(tree.findtext(f"size/{side}", "").strip() for side in ("height", "width")))
        found = []
        for entry in tree.findall("object"):
            x0, y0, x1, y1 = (float(entry.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax"))
            if float(entry.findtext(".//angle") or 0):
                raise ValueError("a box has an `angle`, in no stated unit. Export upright boxes")
            rotation = entry.findtext("attributes/attribute[name='rotation']/value")
            x, y, width, height = upright_box(x0 - 1, y0 - 1, x1 - x0 + 1, y1 - y0 + 1, float(rotation or 0))
            box = x / across, y / down, width / across, height / down
            if not (name := entry.findtext("name", "").strip().lower()):
                raise ValueError("an object has no name")
            found.append(_Object(name, box, entry.findtext("difficult", "").strip().lower() in ("1", "true")))
    except (OSError, ElementTree.ParseError, ValueError, LookupError) as error:
        raise AVEError(f"Can't read the annotation {file}, which needs named boxes: {error}") from None
    return (down, across), found


def _value_names(listed: ClassList) -> dict[int, str]:
    numbers = listed.names if isinstance(listed.names, dict) else dict(enumerate(listed.names or (), 1))
    return {value: name.lower() for value, name in (numbers | (listed.colours or {})).items()}


class _ClassImages:
    """Only some of VOC's images have a mask."""

    def __init__(self, root: Path, stems: list[str], classes: tuple[str, ...], listed: ClassList) -> None:
        self.root = root.absolute()
        self.stems = stems
        self.listed = listed
        usual = dict(enumerate(VOC_CLASSES, 1)) if classes == VOC_CLASSES else {}
        names = _value_names(listed) or usual
        self.labels = labels_of(names, classes) if names else None

    def __call__(self, index: int, height: int, width: int) -> np.ndarray | None:
        if not (file := self.root / MASKS / f"{self.stems[index]}.png").exists():
            return None
        if self.labels is None:
            raise AVEError(f"{self.root} has classes of its own. List them in classes.txt, as its masks number them.")
        values, _ = read_values(file, known_colours(self.listed))
        require_same_size(file, values.shape, self.root / "Annotations" / f"{self.stems[index]}.xml", (height, width))
        return relabelled(values, self.labels, file)

    def fingerprint(self) -> object:
        file = self.listed.file
        return stamp(self.root / MASKS, [f"{stem}.png" for stem in self.stems]), file and content_hashes([file])
