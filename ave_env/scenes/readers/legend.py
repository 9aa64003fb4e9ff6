"""What each value in a data set's masks stands for, and the file that may name them."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ave_env.scenes.classes import tidied
from ave_env.scenes.files import COLOUR, Survey, colour_value, relabelled
from ave_env.scenes.readers.request import read_lines, read_text
from ave_env.scenes.source import BACKGROUND, IGNORED
from ave_env.support import AVEError

FILES = re.compile(
    r"(_?class(es|_?names|_?list|_dict)?|label(s|_?map|_?names|_colors)|names|categories|objectinfo150)"
    r"\.(txt|names|csv|tsv)|id2label\.json",
    re.IGNORECASE,
)
HEADINGS = (
    r"(class|label|pixel)?(id|idx|index|value)",
    r"(class|label)?name|class|label",
    "r|red",
    "g|green",
    "b|blue",
)
RGB = re.compile(r"[(\[]?\b(\d{1,3})[,;\s]+(\d{1,3})[,;\s]+(\d{1,3})\b(?![,;\s]+\d)[)\]]?")
NUMBER_FIRST = re.compile(r'"?(?P<value>\d{1,5})"?[\s,;:=|]+"?(?P<name>.+?)"?[\s,;]*')
NUMBER_LAST = re.compile(r'"?(?P<name>.+?)"?\s*[\t,;:=|]\s*"?(?P<value>\d{1,5})"?[\s,;]*')
SPECIAL = {"background": BACKGROUND, "bg": BACKGROUND} | dict.fromkeys(
    ("ignore", "ignored", "void", "unlabeled", "unlabelled"), IGNORED
)
WHITE = 255
NOISE = 16
"""Compression and wide blurs leave flat patches up to this far from black and white."""
USUAL_NUMBERS = {0: BACKGROUND, WHITE: IGNORED}
USUAL_COLOURS = {colour_value(0, 0, 0): BACKGROUND, colour_value(224, 224, 192): IGNORED}  # as in VOC
CITYSCAPES = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light"},
    **{20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car"},
    **{27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"},
}
"""The classes that its benchmark scores."""
PUBLISHED = {
    r"_gt(Fine|Coarse)_labelIds\.": dict.fromkeys(range(34), "void") | CITYSCAPES,
    r"_gt(Fine|Coarse)_labelTrainIds\.": dict(enumerate(CITYSCAPES.values())),
    r"\bADE_(train|val)_\d+\.": {0: "void"} | {value: str(value) for value in range(1, 151)},
}
"""Data sets that are known by the names of their files."""


class ClassList(NamedTuple):
    names: dict[int, str] | list[str] | None = None
    """By number; or in order, where it is left open whether they start at 0 or at 1."""
    colours: dict[int, str] | None = None
    file: Path | None = None


def special(name: str) -> int | None:
    """What a name that is no class stands for."""
    return SPECIAL.get(name.strip("_").lower())


def class_list_in(folders: Iterable[Path]) -> ClassList:
    for folder in folders:
        files = sorted(file for file in folder.iterdir() if FILES.fullmatch(file.name))
        if len(files) > 1:
            raise AVEError(f"{folder} holds both {files[0].name} and {files[1].name}. Keep one list of classes.")
        if files:
            return _read(files[0])
    return ClassList()


def _read(file: Path) -> ClassList:
    lines = _lines(file)
    found = [RGB.search(line) for line in lines]
    # CVAT's lines are name:colour:parts:actions.
    lines = [RGB.sub("", re.sub(r":[\d,]*:.*:.*", "", line)).strip(" \t,;:") for line in lines]
    names = _names(file, lines)
    in_order = list(names.values() if isinstance(names, dict) else names)
    pairs = zip(reversed(found), reversed(in_order), strict=False)  # A heading has no name.
    listed = [(colour_value(*map(int, colour.groups())), name) for colour, name in pairs if colour][::-1]
    if file.stem.lower() == "objectinfo150" and isinstance(names, dict):  # ADE20K's, which lists synonyms
        names = {0: "void"} | {value: re.split("[,;]", name)[0] for value, name in names.items()}
    return ClassList(names, dict(listed) if len(dict(listed)) == len(listed) else None, file)


def _lines(file: Path) -> list[str]:
    """One for each class. A table with headings is cut down to its numbers, names and colours."""
    if file.suffix.lower() == ".json":
        try:
            return [f"{value} {name}" for value, name in json.loads(read_text(file)).items()]
        except (json.JSONDecodeError, AttributeError, RecursionError):
            raise AVEError(f'{file} must be JSON such as {{"0": "background", "1": "sky"}}.') from None
    lines = [line.strip() for line in read_lines(file) if line.strip(" \t,;") and not line.startswith("#")]
    try:
        header, *rows = csv.reader(lines, delimiter=max("\t,;", key=lines[0].count), skipinitialspace=True)
    except (csv.Error, IndexError):
        return lines
    titles = [re.sub(r"[\W_]", "", title.lower()) for title in header]
    columns = [[n for n, title in enumerate(titles) if re.fullmatch(heading, title)][:1] for heading in HEADINGS]
    if not columns[1] or not (columns[0] or all(columns[2:])) or any(len(row) < len(header) for row in rows):
        return lines
    return ["\t".join(row[column] for found in columns for column in found) for row in rows]


def _names(file: Path, lines: list[str]) -> dict[int, str] | list[str]:
    for pattern in (NUMBER_FIRST, NUMBER_LAST):
        matches = [pattern.fullmatch(line) for line in lines]
        if any(matches) and all(matches[1:]) and not any(re.search(r"\d[,;]\s*\d", line) for line in lines):
            numbered = {int(match["value"]): tidied(match["name"], file) for match in matches if match}
            if len(numbered) < sum(map(bool, matches)):
                raise AVEError(f"{file} gives two classes the same number.")
            return numbered
    names = [tidied(line, file) for line in lines]
    names = names[1:] if names[:1] == ["__ignore__"] else names  # labelme's -1
    if not names or any(re.search(r"[,;\t]\s*\d|^\d+[,;\s]", line) for line in names):
        raise AVEError(f"{file} must hold one class on each line: its name, and its number or its colour if need be.")
    return dict(enumerate(names)) if special(names[0]) else names


class Legend(NamedTuple):
    classes: tuple[str, ...]
    labels: dict[int, int]
    """For each value, an index among the classes, or background, or ignored."""

    def present(self, found: Survey, mask: object) -> list[int]:
        """The classes in one mask."""
        labels = relabelled(np.array(found.values), self.labels, mask)
        return np.unique(labels[labels >= 0]).tolist()


def known_colours(listed: ClassList) -> set[int]:
    return {*listed.colours, *USUAL_COLOURS} if listed.colours else set()


def labels_of(names: Mapping[int, str], classes: Sequence[str]) -> dict[int, int]:
    """For each number or colour, what it stands for."""
    usual = USUAL_NUMBERS | (USUAL_COLOURS if max(names, default=0) >= COLOUR else {})
    labels = {value: label for value, label in usual.items() if value not in names}
    labels |= {value: label for value, name in names.items() if (label := special(name))}
    places = {name: label for label, name in enumerate(classes)}
    return labels | {value: places[names[value]] for value in sorted(names) if names[value] in places}


def read_legend(listed: ClassList, own: Survey, everywhere: Callable[[], Survey], example: str) -> Legend:
    """`own` is of the masks to be read, and `everywhere` of all splits, which must number their classes alike.

    `example` is the name of a mask.
    """
    if listed.names is None:
        listed = ClassList(next((names for file, names in PUBLISHED.items() if re.search(file, example)), None))
    colours = listed.colours if listed.colours and own.values[-1] >= COLOUR else {}
    if own.values[-1] >= COLOUR and not colours:
        raise AVEError(
            f"The masks, such as {example}, are in colour. List the colours in labelmap.txt, as in `sky:0,0,255::`."
        )
    numbers: dict[int, str] = {}
    greys: list[int] = []
    if own.values[0] < COLOUR:
        numbers, greys = _numbers(listed, own, everywhere, example)
    in_order = [numbers[value] for value in sorted(numbers)] or colours.values()
    classes = tuple(name for name in in_order if not special(name))
    if not classes or len(set(classes)) < len(classes):
        raise AVEError(f"The classes of masks such as {example} need one name each, and no two the same.")
    labels = labels_of(numbers | colours, classes)
    return Legend(classes, labels | {grey: labels[WHITE if 2 * grey > WHITE else 0] for grey in greys})


def _numbers(
    listed: ClassList, own: Survey, everywhere: Callable[[], Survey], example: str
) -> tuple[dict[int, str], list[int]]:
    """The name of each number; and, in masks that are white on black, all their shades."""
    names = listed.names
    several = isinstance(names, dict) and not (set(names) <= {0, 1} or set(names) <= {0, WHITE})
    found = own if several else everywhere()
    if not several and len(names or ()) <= 2 and _white_on_black(found):
        names = names or ["1"]
        names = names if isinstance(names, dict) else dict(enumerate(names, 2 - len(names)))
        return {WHITE if value else 0: name for value, name in ({1: "1"} | names).items()}, found.values
    if found.lossy:
        raise AVEError(f"Masks such as {example} are JPEG, which blurs their numbers. Save them as PNG.")
    if isinstance(names, dict):
        return names, []
    values = {value for value in found.values if value != WHITE and value < COLOUR}
    if names is None:
        blurred = {value for value in values.difference(found.solid) if value >= NOISE}
        if not values - {0} or WHITE - 1 in values or len(blurred) > len(found.solid) > 0:
            cause = "grey edges, or hundreds of classes" if values - {0} else "no class"
            raise AVEError(f"Masks such as {example} have {cause}. Give each class one number, named in classes.txt.")
        return {value: str(value) for value in values - {0}}, []
    if max(values, default=0) >= len(names):
        return dict(enumerate(names, 1)), []
    if values == set(range(len(names))):
        return dict(enumerate(names)), []
    raise AVEError(f"Can't tell whether {names[0]!r} in {listed.file} is 0 or 1. Put each class's number before it.")


def _white_on_black(found: Survey) -> bool:
    """Whether any other shade lies only along edges, as resizing, feathering or JPEG leaves them."""
    if set(found.values) - {0} == {WHITE}:
        return True
    edges = set(found.values) - {*found.solid, 0, WHITE}
    margin = NOISE if found.lossy or len(edges) > NOISE else 1
    blurred = found.lossy or max(edges, default=0) >= NOISE
    only_extremes = all(min(value, WHITE - value) < margin for value in found.solid)
    return bool(blurred and found.solid and only_extremes and WHITE - NOISE < found.values[-1] <= WHITE)
