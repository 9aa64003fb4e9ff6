"""From whatever a user gives as pictures to a list of them, each to be opened on its own."""

import glob
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ave_env.scenes import ReadSummary, SceneSource, Subset, is_image, open_scenes
from ave_env.support import AVEError
from ave_scenarios.reporting import read_run


class Picture(NamedTuple):
    name: str
    held: Any
    """A file's path, a Pillow image, an array, a tensor, or a source of one scene."""

    def open(self) -> SceneSource:
        """A source of this picture alone, so that no other affects how its values are scaled."""
        if isinstance(self.held, SceneSource):
            return self.held
        return open_scenes(self.held if isinstance(self.held, Path) else [self.held], unlabelled=True)


class Pictures(NamedTuple):
    pictures: list[Picture]
    several: bool
    """Whether they were given in a form that can hold any number, even if it holds one."""
    notes: list[str]
    """Lines for the user, on the files that were passed over."""


def pictures_in(given: Any) -> Pictures:
    """A file, folder, pack or pattern; a Pillow image; an array or tensor, with any batch axis; or a list of these."""
    if isinstance(given, str | os.PathLike):
        return _at_path(os.fspath(given))
    if isinstance(given, Image.Image) or getattr(given, "ndim", None) in (2, 3):
        return Pictures([Picture("the picture", given)], False, [])
    if hasattr(given, "ndim") and given.ndim != 4:
        raise AVEError(f"An array of shape {tuple(given.shape)} is neither a picture nor a batch of them.")
    if isinstance(given, bytes | dict) or not hasattr(given, "__iter__"):
        raise AVEError(f"A picture must be a path, a Pillow image, an array or a tensor, not {type(given).__name__}.")
    parts = [pictures_in(item) for item in given]
    if not parts:
        raise AVEError("The list of pictures is empty.")
    pictures = [picture for part in parts for picture in part.pictures]
    return Pictures(pictures, True, [note for part in parts for note in part.notes])


def is_pattern(text: str) -> bool:
    return glob.escape(text) != text


def _at_path(text: str) -> Pictures:
    path = Path(text).expanduser()
    if not text or not os.path.exists(path):  # noqa: PTH110, as Path.exists raises on a long name
        if is_pattern(text):
            return _matching(text)
        raise AVEError(f"{text} doesn't exist. Give pictures or folders, and then the words, in quotes.")
    if (path / "pack.json").is_file():
        pack = open_scenes(path, unlabelled=True)
        scenes = [Picture(str(path / pack.name(n)), Subset(pack, np.array([n]))) for n in range(len(pack))]
        return Pictures(scenes, True, [])
    if path.is_dir():
        return _in_folder(path)
    if not is_image(path.name):
        raise AVEError(f"{text} is not a picture in a format that AVE reads, such as JPEG, PNG or TIFF.")
    return Pictures([_file(path)], False, [])


def _in_folder(folder: Path) -> Pictures:
    """Every picture under it, whatever its folders and files are called."""
    summary = ReadSummary()
    listing = summary.listing(folder)
    summary.pass_over(listing.others, "not pictures in a format that AVE reads")
    if not listing.folders:
        raise AVEError(" ".join([f"{folder} holds no pictures.", *summary.remarks]))
    return Pictures([_file(folder / name) for name in listing.paths()], True, summary.remarks)


def _matching(pattern: str) -> Pictures:
    paths = sorted(map(Path, glob.glob(os.path.expanduser(pattern), recursive=True)))  # noqa: PTH111, PTH207
    files = [path for path in paths if is_image(path.name) and path.is_file()]
    others = set(paths) - set(files) - {parent for file in files for parent in file.parents}
    drawn = {file for folder in {file.parent for file in files} for file in _written_by_a_run(folder)} & set(files)
    if not (files := [file for file in files if file not in drawn]):
        raise AVEError(f"The pattern {pattern} matches no picture.")
    summary = ReadSummary()
    summary.pass_over(sorted(drawn), "written by an earlier run")
    summary.pass_over(sorted(others), "they match the pattern, but are not pictures")
    return Pictures([*map(_file, files)], True, summary.remarks)


def _written_by_a_run(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in read_run(folder).get("files", ())]
    except AVEError:
        return []


def _file(path: Path) -> Picture:
    return Picture(str(path.absolute()), path.absolute())
