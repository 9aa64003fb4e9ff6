"""From the names that data gives its classes to labels. ImageNet's ids and names are those that timm installs."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ave_env.support import AVEError

WORDNET_ID = re.compile(r"n\d{8}", re.IGNORECASE)
LEADING_ID = re.compile(r"(n\d{8})(?![0-9a-z])", re.IGNORECASE)
WHOLE_NUMBER = re.compile(r"(\d{1,9})(\.0*)?", re.ASCII)
DUMMY = re.compile(r"0*1?|dummy|unknown|unlabell?ed", re.IGNORECASE)

Classes = tuple[str, ...] | None


def _lines(file: str) -> list[str]:
    # Importing timm would import torch, which takes seconds.
    spec = find_spec("timm")
    assert spec and spec.origin
    return (Path(spec.origin).parent / "data" / "_info" / file).read_text(encoding="utf-8").splitlines()


@cache
def imagenet_classes() -> tuple[str, ...]:
    """The 1,000 WordNet ids, in the order of a classifier's outputs."""
    return tuple(_lines("imagenet_synsets.txt"))


@cache
def lemmas() -> dict[str, str]:
    """Each WordNet id's comma-separated names."""
    return {line[:9]: line[10:] for line in _lines("imagenet_synset_to_lemma.txt")}


def display_name(class_name: str) -> str:
    """A class as people call it: `tench` for n01440764."""
    if WORDNET_ID.fullmatch(class_name):
        return lemmas().get(class_name, class_name).split(",")[0]
    return class_name


def tidied(name: object, where: object) -> str:
    """A class's name from a file, with the spaces and letter forms that pasting brings made plain."""
    plain = " ".join(unicodedata.normalize("NFKC", str(name)).split()) if isinstance(name, str | int) else ""
    if not plain or any(unicodedata.category(character) == "Cc" for character in plain):
        raise AVEError(f"{where} has a class named {name!r}. A name must be plain text.")
    return plain


def from_class_list(names: Sequence[str], labels: np.ndarray) -> tuple[np.ndarray, Classes]:
    """Labels that index `names`, renumbered as ImageNet's own where the names are ImageNet's."""
    ids = _wordnet_ids(names)
    position = {wordnet_id: index for index, wordnet_id in enumerate(imagenet_classes())} if ids else {}
    if ids and all(wordnet_id in position for wordnet_id in ids):
        return np.array([position[wordnet_id] for wordnet_id in ids])[labels], imagenet_classes()
    return labels, tuple(ids or names)


def from_names(names: Sequence[str]) -> tuple[np.ndarray, Classes]:
    """One label for each name. Bare numbers are labels already, and come with no class list."""
    distinct = sorted(set(names))
    numbers = {name: int(match[1]) for name in distinct if (match := WHOLE_NUMBER.fullmatch(name))}
    if len(numbers) == len(distinct):
        return np.array([numbers[name] for name in names]), None
    position = {name: index for index, name in enumerate(distinct)}
    return from_class_list(distinct, np.array([position[name] for name in names]))


def refuse_dummy(folders: Sequence[str], where: object) -> None:
    """Loaders that insist on class folders lead people to put unsorted images in one."""
    if len(folders) == 1 and DUMMY.fullmatch(folders[0]):
        raise AVEError(
            f"{where} has every image in one folder, {folders[0]!r}, which is likely no class. "
            "Give its path with --labels FILE, pass --unlabelled, or name the folder after its class."
        )


def _wordnet_ids(names: Sequence[str]) -> list[str] | None:
    if all(matches := [LEADING_ID.match(name) for name in names]):
        return [match[1].lower() for match in matches if match]
    if not any("," in name for name in names):  # `banana` may be anyone's class; `tench, Tinca tinca` is not
        return None
    ids = imagenet_classes()
    spelled = [lemmas()[wordnet_id] for wordnet_id in ids]
    # A few of the 1,000 are spelled differently from list to list, such as the two cranes.
    if len(names) == len(ids) and sum(map(str.__eq__, names, spelled)) >= 0.98 * len(ids):
        return list(ids)
    if all(spelled.count(name) == 1 for name in names):
        return [ids[spelled.index(name)] for name in names]
    return None
