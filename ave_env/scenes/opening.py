"""From whatever a user passes as `data` to a scene source."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ave_env.scenes.derived import Unlabelled
from ave_env.scenes.files import EncodedScenes, may_be_labels, summary
from ave_env.scenes.generators import Needle, Samples, parse_cluttered_mnist, parse_collage
from ave_env.scenes.in_memory import DOWNLOADS, DatasetScenes, download
from ave_env.scenes.packs import RECORD, PackedScenes
from ave_env.scenes.readers import (
    Request,
    read_coco,
    read_folder,
    read_mask_folders,
    read_parquet,
    read_questions,
    read_voc,
    read_webdataset,
    read_yolo,
    split_in,
    split_named,
)
from ave_env.scenes.source import SceneSource
from ave_env.support import BUILT_IN, AVEError, built_in_name, is_reference, load_attribute, path_name, require_choice


def _read_pack(request: Request) -> PackedScenes | None:
    return PackedScenes(request.path) if (request.path / RECORD).is_file() else None


READERS: dict[str, Callable[[Request], SceneSource | None]] = {
    "a pack": _read_pack,
    "COCO": read_coco,
    "Pascal VOC": read_voc,
    "images and masks": read_mask_folders,
    "YOLO": read_yolo,
    "questions": read_questions,
    "Parquet": read_parquet,
    "WebDataset": read_webdataset,
    "image files": read_folder,
}
"""The first to know a path reads it."""
NAMES = ("samples", "needle", "collage", "cluttered-mnist", *DOWNLOADS)


def open_scenes(
    data: Any = None,
    split: str = "val",
    labels: str | Path | None = None,
    unlabelled: bool = False,
    any_split: bool = False,
) -> SceneSource:
    """Open a path, a name, a `SceneSource`, a torch `Dataset`, an array, or an (images, labels) pair.

    `split` chooses within data that has several. `labels` is a label file for a folder of images.
    With `unlabelled`, labels are left unread and scenes are scored by agreement.
    With `any_split`, data that lacks `split` gives another that it has, and isn't refused.
    """
    label_file = None if labels is None else Path(labels).expanduser()
    if label_file and not label_file.exists():
        raise AVEError(f"The label file {labels} doesn't exist.")
    if data is None or isinstance(data, str | os.PathLike):
        name = f"{BUILT_IN}samples" if data is None else data if isinstance(data, str) else path_name(data)
        source = _open_name(name, split.lower(), label_file, unlabelled, any_split)
    else:
        source = _open_object(data, unlabelled)
    if labels is not None and not unlabelled and not hasattr(source, "paths"):
        raise AVEError("--labels is for a folder of images, and this data is in another form.")
    if not len(source):
        raise AVEError("The data holds no scenes.")
    return _as_asked(source, unlabelled)


def _as_asked(source: SceneSource, unlabelled: bool) -> SceneSource:
    return Unlabelled([source]) if unlabelled and source.labelled != "none" else source


def _open_object(data: Any, unlabelled: bool) -> SceneSource:
    if isinstance(data, SceneSource):
        return data
    if isinstance(data, tuple) and len(data) == 2:
        return DatasetScenes(*data)
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise AVEError(f"data must be a path, a name, a SceneSource, a Dataset or an array, not {type(data).__name__}.")
    if getattr(data, "ndim", 0) == 3 and data.shape[2] == 3:
        raise AVEError(f"data of shape {tuple(data.shape)} looks like one image. Pass [image] instead.")
    return DatasetScenes(data, unlabelled=unlabelled)


def _open_name(name: str, split: str, labels: Path | None, unlabelled: bool, any_split: bool) -> SceneSource:
    if built_in := built_in_name("data set", name, NAMES):
        return _open_built_in(built_in, split, any_split)
    path = Path(name).expanduser()
    if name and path.exists():
        try:
            return _open_path(Request(path, split, labels, unlabelled, any_split))
        except OSError as error:
            raise AVEError(f"Can't read {error.filename or path}: {error.strerror}.") from None
    if is_reference(name):
        found = load_attribute(name)
        return _named(_open_object(found() if callable(found) else found, unlabelled), name)
    if os.sep not in name and not path.suffix:
        require_choice("data", name.removeprefix(BUILT_IN), NAMES, "a path that exists")
    raise AVEError(f"{path} doesn't exist. Check --data.")


def _open_built_in(name: str, split: str, any_split: bool) -> SceneSource:
    word, _, options = name.partition(":")
    word = word.lower()
    if word == "needle":
        return Needle.parse(options, split)
    if word == "collage":
        return parse_collage(options, split, partial(open_scenes, any_split=any_split))
    if word == "cluttered-mnist":
        return parse_cluttered_mnist(options, split, partial(open_scenes, any_split=any_split), download)
    if options:
        raise AVEError(f"{word} takes no settings. Leave out :{options}.")
    return Samples() if word == "samples" else _named(download(word, split), name)


def _named(source: SceneSource, name: str) -> SceneSource:
    if isinstance(source, DatasetScenes):  # A user's own source is left as it is.
        source.provenance = (f"Read {summary(source)}, as a data set, from {name}.",)
    return source


def _read(request: Request) -> tuple[str, SceneSource]:
    return next((form, source) for form, read in READERS.items() if (source := read(request)) is not None)


def _all_splits(path: Path) -> list[SceneSource]:
    """The images of each split at this path, or beside it if it is one split."""
    root = path.parent if split_named(path.name) else path
    splits: dict[object, SceneSource] = {}
    for split in ("train", "val", "test"):
        with suppress(AVEError, OSError):
            source = _read(Request(root, split, None, unlabelled=True))[1]
            splits[source.fingerprint()] = source
    return list(splits.values())


def _open_path(request: Request) -> SceneSource:
    form, source = _read(request)
    if isinstance(source, EncodedScenes):
        source.other_splits = partial(_all_splits, request.path.absolute())
    place = getattr(source, "root", request.path).absolute()
    if form != "a pack":
        request.summary.notice(_neighbours(request, place, source.labelled == "none" and form != "questions"))
    source = _as_asked(source, request.unlabelled)
    source.provenance = request.summary.lines(source, form, place, request.unlabelled)
    return source


def _neighbours(request: Request, place: Path, needs_labels: bool) -> list[Path]:
    """What lies beside the way from the path down to the scenes, bar other splits.

    Where the scenes have no labels, any split's label files count, and so do those just above the path.
    """
    path = request.path.absolute()
    folders = {path, *(folder for folder in (place, *place.parents) if folder.is_relative_to(path))}
    listed = request.summary.image_folders
    entries = [entry for folder in folders if listed.isdisjoint((folder, *folder.parents)) for entry in _in(folder)]
    own = {None, *(split_in(file.name) for file in (place, *request.summary.used))}
    found = [entry for entry in entries if split_in(entry.name) in own and entry.name != "runs"]
    return found + list(filter(may_be_labels, entries + _in(path.parent))) if needs_labels else found


def _in(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() and os.access(folder, os.R_OK) else []
