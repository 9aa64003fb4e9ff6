"""Folders of images: by class, flat beside a label file, or unlabelled; alone or under a root of splits."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ave_env.scenes.classes import LEADING_ID, from_names, refuse_dummy
from ave_env.scenes.files import ImageFiles, Listing, subfolders
from ave_env.scenes.images import EXTENSIONS, is_image
from ave_env.scenes.readers.label_file import GROUND_TRUTH, VALIDATION_NAME, LabelFile
from ave_env.scenes.readers.mask_pairs import IMAGE_WORD, is_layout, mask_words
from ave_env.scenes.readers.request import ANY_SPLIT, Request, holds_images, split_in, split_named
from ave_env.scenes.readers.table import UnrelatedTableError
from ave_env.support import AVEError

KAGGLE = ("ilsvrc", "data", "cls-loc")
VALIDATION_LABELS = (
    "LOC_val_solution.csv",
    "val.txt",
    "ILSVRC2012_devkit_t12",
    "ILSVRC2012_devkit_t12.tar.gz",
    GROUND_TRUTH,
)
TABLES = ("labels.csv", "labels.tsv", "labels.txt", "labels.jsonl", "metadata.csv", "metadata.jsonl")
MASK_LIKE = re.compile("segmentation|semantic|annotation", re.IGNORECASE)
VALIDATION_EACH = 50
LABEL_THEM = (
    "Put LOC_val_solution.csv, val.txt or the devkit beside it, pass --labels FILE, "
    "or pass --unlabelled to score by agreement."
)


def read_folder(request: Request) -> ImageFiles:
    if request.path.is_file():
        if not is_image(request.path.name):
            raise AVEError(f"{request.path} is not an image, nor in a form of data that AVE reads.")
        if not request.labels or request.unlabelled:
            return ImageFiles(request.path.parent, [request.path.name])
        return _by_table(request, LabelFile(request.labels, request.path.parent, [request.path.name]))
    folder = _split_folder(request)
    listing = request.summary.listing(folder)
    if not (paths := listing.paths()):
        such = f", only files such as {listing.others[0]}" if listing.others else ""
        raise AVEError(
            f"{folder} holds no images ({', '.join(EXTENSIONS[:2] + EXTENSIONS[4:9])}, …){such}. Check --data."
        )
    table = _table_for(request, folder, listing)
    if request.unlabelled:
        scenes = ImageFiles(folder, paths)
    elif table and table.names and (request.labels or _is_flat(listing) or _overrides_folders(table)):
        scenes = _by_table(request, table)
    elif not _is_flat(listing):
        request.summary.labels = "the folders' names"
        scenes = _by_class(folder, listing)
    elif VALIDATION_NAME.search(paths[0]):
        raise AVEError(f"{folder} holds {len(paths):,} ImageNet validation images but no class folders. {LABEL_THEM}")
    else:
        scenes = ImageFiles(folder, paths)
    return _divided(request, scenes, table) if table else scenes


def _is_flat(listing: Listing) -> bool:
    return set(listing.folders) <= {"", "images"}


def _table_for(request: Request, folder: Path, listing: Listing) -> LabelFile | None:
    """Even where its labels aren't wanted, it may divide the images into splits."""
    by_id = len(listing.folders) > 1 and all(map(LEADING_ID.match, listing.folders))
    try:
        if request.labels:
            return LabelFile(request.labels, folder, listing.paths())
        return None if by_id else _table_beside(request, folder, listing.paths(), _is_flat(listing))
    except AVEError:
        if request.unlabelled:
            return None
        raise


def _divided(request: Request, scenes: ImageFiles, table: LabelFile) -> ImageFiles:
    request.summary.used.add(table.file.absolute())
    if len(set(table.splits.values())) < 2:
        return scenes
    unplaced = [path for index, path in enumerate(scenes.paths) if index not in table.splits]
    request.summary.pass_over(unplaced, f"in no split of {table.file}")
    kept = request.divided(table.splits)
    labels = None if scenes.labels is None else scenes.labels[kept]
    return ImageFiles(scenes.root, [scenes.paths[index] for index in kept], labels, scenes.classes)


def _split_folder(request: Request) -> Path:
    folder = request.path
    for name in KAGGLE:
        inside = subfolders(folder)
        if name in inside and (name != "data" or "cls-loc" in subfolders(inside[name])):
            folder = inside[name]
    inside = subfolders(_unwrapped(folder))
    splits = {split: path for name, path in inside.items() if (split := split_named(name))}
    splits |= {name: path for name, path in inside.items() if name in ANY_SPLIT or name == request.split}
    # `train` beside `bus`, or `test` beside `control`, is a class and not a split.
    rest = [path for name, path in inside.items() if name != "runs" and path not in splits.values()]
    only_a_class = len(splits) == 1 and rest and all(map(holds_images, [*rest, *splits.values()]))
    return _unwrapped(request.pick(splits) if splits and not only_a_class else folder)


def _unwrapped(folder: Path) -> Path:
    """Past a lone folder of folders, such as unpacking an archive leaves."""
    inside = subfolders(folder)
    if len(inside) != 1 or not inside.keys() <= {"images", "data", folder.absolute().name.lower()}:
        return folder
    (inner,) = inside.values()
    return inner if subfolders(inner) and not any(is_image(entry.name) for entry in folder.iterdir()) else folder


def _tables(request: Request, folder: Path, first_image: str) -> Iterator[Path]:
    """The files with a label table's name, in order of preference."""
    places = [folder, folder.parent]
    if folder.parent.name.lower() == KAGGLE[-1]:
        places += folder.parents[1:4]
    own = [f"{folder.name}{ending}" for ending in (".txt", ".csv", ".tsv", "_labels.csv", "_labels.txt")]
    names = ["val_annotations.txt", *own]
    if VALIDATION_NAME.search(first_image) or split_in(folder.name) in ("val", "validation"):
        names = [*VALIDATION_LABELS, *names]
    wanted = [(place, name.lower()) for name in names for place in places]
    wanted.insert(wanted.index((folder, own[0].lower())), (folder, TABLES[0]))
    root = request.path.absolute()
    above = [folder.parent] if root != folder or split_named(folder.name) or folder.name.lower() == "images" else []
    wanted += [(place, name) for place in (folder, *above, root) for name in TABLES]
    present = {(place, entry.name.lower()): entry for place in {*places, root} for entry in _other_entries(place)}
    return (present[key] for key in dict.fromkeys(wanted) if key in present)


def _table_beside(request: Request, folder: Path, paths: list[str], flat: bool) -> LabelFile | None:
    """The first table that is about these images."""
    folder = folder.absolute()
    for file in _tables(request, folder, paths[0]):
        general = file.name.lower() in TABLES
        if general and not flat and len(file.read_bytes().splitlines()) <= len(subfolders(folder)) + 1 < len(paths):
            continue  # A list of the class folders can look like a table of numbered images.
        try:
            return LabelFile(file, folder, paths, shared=general and file.parent != folder)
        except UnrelatedTableError as error:
            if flat and (not general or file == folder / TABLES[0]):
                raise
            request.summary.used.add(file)
            request.summary.remarks.append(f"Passed over a table: {error}")
    return None


def _overrides_folders(table: LabelFile) -> bool:
    """Whether a table's labels are meant, where the images are in folders too."""
    if not all("/" in path for path in table.paths):
        return True
    written = {(table.paths[index].partition("/")[0], name) for index, name in table.names.items()}
    pairs = {tuple(re.sub(r"[\W_]", "", name.casefold()) for name in pair) for pair in written}
    folders, names = map(set, zip(*pairs, strict=True))
    clashes = sorted((folder, name) for folder, name in pairs if folder != name)
    numbers_them = len(pairs) == len(folders) == len(names) > 1 and all(map(str.isdecimal, names))
    if not clashes or numbers_them:
        return False
    if len(folders) > 1 and folders <= names:
        raise AVEError(
            f"{table.file} gives the label {clashes[0][1]!r} to an image in the folder {clashes[0][0]!r}. "
            f"Pass --labels {table.file} to use it, or move it away to use the folders."
        )
    return True


def _by_table(request: Request, table: LabelFile) -> ImageFiles:
    request.summary.use(table.file)
    return ImageFiles(table.folder, table.paths, *table.labels())


def _other_entries(folder: Path) -> list[Path]:
    try:
        return [entry for entry in folder.iterdir() if not is_image(entry.name)]
    except PermissionError:
        return []


def _are_images_and_masks(folders: set[str]) -> bool:
    masks = {name for name in folders if (is_layout(name) and mask_words(name)) or MASK_LIKE.match(name)}
    return bool(masks) and any(IMAGE_WORD.match(name.lower()) for name in folders - masks)


def _by_class(folder: Path, listing: Listing) -> ImageFiles:
    if loose := listing.folders.get(""):
        raise AVEError(
            f"{folder} holds class folders, and also {len(loose):,} images in none, such as {loose[0]}. "
            "Move them, or pass --unlabelled to score everything by agreement."
        )
    tops = [inner.partition("/")[0] for inner in listing.folders]
    counts = [len(names) for names in listing.folders.values()]
    if _are_images_and_masks(set(tops)):
        raise AVEError(f"{folder} holds images and masks, but no mask has an image's name and subfolder. Rename them.")
    if len(set(tops)) == 1:
        validation = VALIDATION_NAME.search(listing.paths()[0])
        if validation and (sum(counts) > VALIDATION_EACH or not re.match(r"n?\d", tops[0])):
            raise AVEError(f"{folder} holds ImageNet's validation images in one folder, {tops[0]}. {LABEL_THEM}")
        if len(tops) > 1 and not LEADING_ID.match(tops[0]):
            raise AVEError(
                f"{folder} holds just one folder, of folders. If those are the classes, pass --data {folder / tops[0]}."
            )
        refuse_dummy(tops[:1], folder)
    labels, classes = from_names(tops)
    return ImageFiles(folder, listing.paths(), np.repeat(labels, counts), classes)
