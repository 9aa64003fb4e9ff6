"""Images that each have a mask file, in another folder or beside them."""

import os
from collections.abc import Collection, Iterable
from itertools import dropwhile
from pathlib import Path

import numpy as np

from ave_env.scenes.files import (
    ImageFiles,
    Survey,
    content_hashes,
    list_images,
    merged,
    read_values,
    relabelled,
    require_same_size,
    stamp,
    subfolders,
    surveys_of,
)
from ave_env.scenes.images import shapes
from ave_env.scenes.readers.legend import Legend, class_list_in, known_colours, read_legend
from ave_env.scenes.readers.mask_pairs import IMAGE_WORD, has_twin, is_layout, mask_words, paired, sampled, split_of
from ave_env.scenes.readers.request import ANY_SPLIT, Request, folded, read_lines
from ave_env.scenes.source import BACKGROUND, IGNORED, BrokenSceneError
from ave_env.support import AVEError, digest

SPLIT_LISTS = ("ImageSets/Segmentation/*.txt", "splits/*.txt")


def read_mask_folders(request: Request) -> ImageFiles | None:
    path = request.path.absolute()
    if request.labels or not path.is_dir():
        return None
    root = _root_of(path)
    if any(root.glob("*.y*ml")) and (any(root.glob("labels/**/*.txt")) or any(root.glob("*/labels/*.txt"))):
        return None  # YOLO's own reader knows the classes.
    tops = [root] if root == path else [folder for name, folder in subfolders(root).items() if is_layout(name)]
    sample = [image for top in tops for image in sampled(top)]
    twins = any(map(has_twin, sample))
    if not twins and not any(mask_words(str(image)[len(str(root)) :]) for image in sample):
        return None
    files = [(top / name).relative_to(root).as_posix() for top in sorted(tops) for name in list_images(top).paths()]
    pairs = paired(files, twins)
    by_split: dict[str, list[str]] = {}
    for image in pairs:
        if (root / image).is_relative_to(path):
            by_split.setdefault(split_of(image), []).append(image)
    if not by_split or not _are_the_data(pairs, files):
        return None
    pointed_at = len(by_split) == 1 and (root != path or "" in by_split)
    images = next(iter(by_split.values())) if pointed_at else request.pick(by_split)
    return _read(request, root, images, pairs, files)


def _root_of(path: Path) -> Path:
    """Above folders such as `images` and `val`, beside which the masks may lie."""

    def inner(folder: Path) -> bool:
        named = folder.name and is_layout(folder.name) and not mask_words(folder.name)
        return bool(named) and os.access(folder.parent, os.R_OK)

    start = path.parent if inner(path.parent) and not mask_words(path.name) else path
    return next(dropwhile(inner, (start, *start.parents)))


def _folder_of(files: Iterable[str]) -> Path:
    """The innermost folder, with a name such as `images` or `val`, that holds all of these."""
    common = Path(os.path.commonpath(list({file.rpartition("/")[0] for file in files})))
    return next(folder for folder in (common, *common.parents) if is_layout(folder.name))


def _unpaired(pairs: dict[str, str], files: list[str]) -> tuple[list[str], list[str]]:
    """The images that have no mask, and the masks that have no image."""
    least = max(1, min(len(mask_words(mask)) for mask in pairs.values()))
    rest = sorted(set(files).difference(pairs, pairs.values()))
    spare = [file for file in rest if len(mask_words(file)) >= least]
    return sorted(set(rest) - set(spare)), spare


def _are_the_data(pairs: dict[str, str], files: list[str]) -> bool:
    """And not a chance likeness, as of the classes `ski` and `ski mask`."""
    first = next(iter(pairs))
    splits = set(map(split_of, pairs))
    in_images = IMAGE_WORD.search(folded(str(_folder_of([first])))) and is_layout(first.partition("/")[0])
    return bool(in_images) or len(pairs) >= sum(split_of(file) in splits for file in _unpaired(pairs, files)[0])


def _listed(request: Request, root: Path, images: list[str]) -> list[str]:
    """Those of the wanted split, where lists divide one folder."""
    lists = {file.stem.lower(): file for pattern in SPLIT_LISTS for file in root.glob(pattern)}
    lists = lists or {name: file for name in ANY_SPLIT if (file := root / f"{name}.txt").is_file()}
    if not lists or split_of(images[0]):
        return images
    request.summary.used.update(lists.values())
    file = request.pick(lists)
    lines = [folded(line.strip()).replace("\\", "/") for line in read_lines(file)]
    names = {name.rpartition("/")[2] for line in lines if line for name in (line, line.split()[0])}
    if not (listed := [image for image in images if names & {folded(Path(image).name), folded(Path(image).stem)}]):
        raise AVEError(f"{file} names none of the images, such as {images[0]}.")
    return listed


def _read(request: Request, root: Path, images: list[str], pairs: dict[str, str], files: list[str]) -> ImageFiles:
    folder = root / _folder_of(images)
    masks = root / _folder_of(pairs[image] for image in images)
    pointed_at = max(folder, request.path.absolute(), key=lambda place: len(place.parts))
    split = split_of(images[0])
    others, spare = ([file for file in kind if split_of(file) == split] for kind in _unpaired(pairs, files))
    bare = {file for file in others if (root / file).is_relative_to(pointed_at)}
    request.summary.listing(folder)
    request.summary.pass_over(sorted({*spare, *others} - bare), "neither a scene nor its mask")
    images = _listed(request, root, sorted({*images, *bare}, key=lambda image: image.rpartition("/")))
    paths = [(root / image).relative_to(folder).as_posix() for image in images]
    if request.unlabelled:
        return ImageFiles(folder, paths)
    if missing := [path for path, image in zip(paths, images, strict=True) if image in bare]:
        raise AVEError(
            f"{masks} has no mask for {len(missing):,} of the images, such as {missing[0]}. Add or move them."
        )
    own = [root / pairs[image] for image in images]
    listed = class_list_in(place for place in (masks, *masks.parents) if place.is_relative_to(root))
    colours = known_colours(listed)
    surveys = _surveys(own, colours)

    def everywhere() -> Survey:
        return merged(surveys + _surveys(sorted({root / mask for mask in pairs.values()} - set(own)), colours))

    legend = read_legend(listed, merged(surveys), everywhere, str(own[0]))
    request.summary.use(masks, listed.file or masks)
    zero = {BACKGROUND: "background", IGNORED: "ignored"}.get(legend.labels[0]) or legend.classes[legend.labels[0]]
    request.summary.remarks.append(f"In the masks, 0 is {zero}.")
    return MaskFiles(folder, paths, own, surveys, legend, colours)


def _surveys(files: list[Path], colours: Collection[int]) -> list[Survey]:
    return surveys_of(lambda index: read_values(files[index], colours), len(files), files, sorted(colours))


class MaskFiles(ImageFiles):
    """A scene's labels are the classes in its mask."""

    fit = "squash"

    def __init__(
        self, root: Path, paths: list[str], files: list[Path], surveys: list[Survey], legend: Legend, colours: set[int]
    ) -> None:
        super().__init__(root, paths, classes=legend.classes)
        self.labelled = "multi"
        self.files = files
        self.legend = legend
        self.colours = colours
        self.present = [legend.present(found, file) for file, found in zip(files, surveys, strict=True)]
        self._upright = [_drawn_upright(root / path, file) for path, file in zip(paths, files, strict=True)]

    def upright(self, index: int) -> bool:
        return self._upright[index]

    def label(self, index: int) -> list[int]:
        return self.present[index]

    def masks(self, index: int) -> np.ndarray:
        return relabelled(read_values(self.files[index], self.colours)[0], self.legend.labels, self.files[index])

    def fingerprint(self) -> str:
        return digest(stamp(self.root, self.paths), self.classes, self.legend.labels, content_hashes(self.files))


def _drawn_upright(image: Path, mask: Path) -> bool:
    shape = shapes(mask)[0]
    try:
        stored, upright = shapes(image)
    except BrokenSceneError:  # It is reported, or skipped, when its turn comes.
        return True
    if shape != stored:
        require_same_size(mask, shape, image, upright)
    return shape == upright
