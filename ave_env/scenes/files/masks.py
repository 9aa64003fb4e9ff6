"""Class maps: painted from objects' outlines, or read from the numbers or colours in a mask image."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from ave_env.scenes.files.image_files import remembered
from ave_env.scenes.images import Tiff, open_tiff, opened
from ave_env.scenes.source import BACKGROUND, IGNORED
from ave_env.support import AVEError, pool, progress

COMPRESSED_RUNS = re.compile(r"([P-o]{0,6}[0-O])+")
LARGEST_PAINTED = 4096
MOST_UNCOMPRESSED = 2**30
COLOUR = 2**24
"""A colour's value is this, plus its three bytes."""


class Masks(Protocol):
    """Where annotated files find their masks."""

    def __call__(self, index: int, height: int, width: int) -> np.ndarray | None:
        """The size is that in which the image was annotated."""
        ...

    def fingerprint(self) -> object: ...


class Outlined(NamedTuple):
    label: int
    box: Sequence[float]
    """x, y, width and height, in pixels."""
    outline: Any = None
    """Polygons of x, y, x, y… in pixels, or COCO's run lengths."""


def painted(objects: Iterable[Outlined], height: int, width: int) -> np.ndarray:
    """Smaller objects go over larger ones. One with no outline leaves its box ignored. A huge side is reduced."""
    size = np.array([width, height])
    kept = np.minimum(size, LARGEST_PAINTED)
    regions = []
    for label, (x, y, across, down), outline in objects:
        polygons = outline or [[x, y, x + across, y, x + across, y + down, x, y + down]]
        inside = _runs(outline, size, kept) if isinstance(outline, dict) else _filled(polygons, size, kept)
        regions.append((np.flatnonzero(inside), label if outline else IGNORED))
    masks = np.full(kept.prod(), BACKGROUND, np.int16)
    for places, label in sorted(regions, key=lambda region: -len(region[0])):
        masks[places] = label
    return np.ascontiguousarray(masks.reshape(kept).T)


def _filled(polygons: Iterable[Sequence[float]], size: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """A mask (W, H) of the `kept` size, as COCO's order is by columns."""
    from pycocotools import mask

    corners = [np.reshape(polygon, (-1, 2)).astype(float) * (kept / size) for polygon in polygons]
    # pycocotools walks along every edge, and checks nothing.
    if not all((np.abs(points) <= 4 * kept.max()).all() for points in corners):
        raise ValueError("an outline lies far outside the image")
    width, height = kept.tolist()
    parts = mask.frPyObjects([points.ravel().tolist() for points in corners], height, width)
    return mask.decode(mask.merge(parts)).T.view(bool)


def _runs(outline: dict[str, Any], size: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The same, from run lengths."""
    from pycocotools import mask

    counts = outline["counts"]
    width, height = size.tolist()
    if list(outline["size"]) != [height, width]:
        raise ValueError(f"run lengths are for the size {outline['size']}, and the image's is {[height, width]}")
    columns, rows = (((np.arange(n) + 0.5) * side / n).astype(np.int64) for side, n in zip(size, kept, strict=True))
    if isinstance(counts, list) and sum(counts) == height * width and min(counts) >= 0:
        return np.searchsorted(np.cumsum(counts), columns[:, None] * height + rows, side="right") % 2 == 1
    if height * width > MOST_UNCOMPRESSED:
        raise ValueError(f"compressed run lengths are read for up to {MOST_UNCOMPRESSED:,} pixels; export polygons")
    if isinstance(counts, str) and COMPRESSED_RUNS.fullmatch(counts):
        runs: Any = {"size": [height, width], "counts": counts}
        inside = mask.decode(runs).T
        if np.count_nonzero(inside) == mask.area(runs):
            return inside.take(columns, 0).take(rows, 1)
    raise ValueError("run lengths don't cover the image")


class Survey(NamedTuple):
    """What one mask holds, or several."""

    values: list[int]
    solid: list[int]
    """The values that fill a square of 3 × 3 pixels somewhere. Those of a blurred edge don't."""
    lossy: bool


def colour_value(red: Any, green: Any, blue: Any) -> Any:
    """Of whole numbers, or of arrays of them."""
    return COLOUR + (red << 16) + (green << 8) + blue


def _spelled(value: int) -> str:
    if value < COLOUR:
        return f"the value {value}"
    return f"the colour {','.join(map(str, (value - COLOUR).to_bytes(3)))}"


def _run_starts(values: np.ndarray) -> np.ndarray:
    """A mask has far fewer runs than pixels."""
    flat = values.ravel()
    return np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))[: flat.size]


def _distinct(values: np.ndarray) -> list[int]:
    return np.unique(values.ravel()[_run_starts(values)]).tolist()


def _decoded(file: Path | bytes, name: str) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """The numbers (H, W, bands) without alpha, any palette (N, 3) that they index, and whether they are a JPEG's."""
    if isinstance(tiff := open_tiff(file, name), Tiff):
        return tiff.values(), tiff.palette, False
    with opened(file, name) as image:
        lossy = image.format == "JPEG"
        numbers = np.atleast_3d(np.asarray(image.convert("L") if lossy else image))
        palette = np.reshape(image.getpalette() or (), (-1, 3)) if image.mode == "P" else None
        return numbers[..., : len(set(image.getbands()) - {"A"})], palette, lossy


def read_values(file: Path | bytes, colours: Collection[int], name: str = "") -> tuple[np.ndarray, bool]:
    """The value (H, W) at each place, and whether the file's compression is lossy.

    A palette may be for show alone, and equal bands hold a number, so either gives colours only if they are listed.
    """
    numbers, palette, lossy = _decoded(file, name)
    grey = numbers.shape[2] == 1 or (numbers == numbers[..., :1]).all()
    whole = numbers.dtype.kind != "f" or (numbers % 1 == 0).all()
    rgb = numbers.shape[2] == 3 and numbers.dtype == np.uint8
    if not (whole and (grey or rgb) and numbers.min() >= 0 and int(numbers.max()) < 2**15):
        raise AVEError(
            f"The mask {name or str(file)} needs a whole number from 0 to 32,767, or a colour, for each class."
        )
    values = numbers[..., 0].astype(np.int32)
    if rgb:
        coloured = colour_value(*numbers.astype(np.int32).transpose(2, 0, 1))
    elif colours and palette is not None and values.max() < len(palette):
        coloured = colour_value(*palette.astype(np.int32).T)[values]
    else:
        return values, lossy
    held = _distinct(coloured)
    listed = set(held) <= set(colours) and len(held) == len(_distinct(values))
    return coloured if listed or not grey else values, False


def _survey(values: np.ndarray, lossy: bool) -> Survey:
    middle = values[1:-1]
    tall = (middle == values[:-2]) & (middle == values[2:])
    wide = (middle[:, 1:-1] == middle[:, :-2]) & (middle[:, 1:-1] == middle[:, 2:])
    solid = middle[:, 1:-1][wide & tall[:, :-2] & tall[:, 1:-1] & tall[:, 2:]]
    return Survey(_distinct(values), _distinct(solid), lossy)


def surveys_of(
    read: Callable[[int], tuple[np.ndarray, bool]], count: int, files: Sequence[Path], *key: object
) -> list[Survey]:
    """Of the `count` masks that `read` gives from these files. `key` is whatever else they depend on."""

    def work() -> list[Survey]:
        surveys = pool("decode").map(lambda index: _survey(*read(index)), range(count))
        return list(progress(surveys, "Reading masks", total=count))

    return [Survey(*each) for each in remembered(files, "masks", work, *key)]


def merged(surveys: Iterable[Survey]) -> Survey:
    values, solid, lossy = zip(*surveys, strict=True)
    return Survey(sorted(set().union(*values)), sorted(set().union(*solid)), any(lossy))


def relabelled(values: np.ndarray, labels: Mapping[int, int], mask: object) -> np.ndarray:
    starts = _run_starts(values)
    present, runs = np.unique(values.ravel()[starts], return_inverse=True)
    if unknown := [value for value in present.tolist() if value not in labels]:
        fix = "Name it in classes.txt" if unknown[0] < COLOUR else "Name it in labelmap.txt, as in `sky:0,0,255::`"
        raise AVEError(f"The mask {mask} holds {_spelled(unknown[0])}, which is no class. {fix}.")
    table = np.array([labels[value] for value in present.tolist()], np.int16)
    return np.repeat(table[runs], np.diff(starts, append=values.size)).reshape(values.shape)


def require_same_size(mask: object, shape: Sequence[int], image: object, image_shape: Sequence[int]) -> None:
    if tuple(shape) != tuple(image_shape):
        raise AVEError(
            f"The mask {mask} is {shape[1]}×{shape[0]}, but {image} is {image_shape[1]}×{image_shape[0]}. "
            "Save each mask at its image's size."
        )
