"""Packing a source: each scene is decoded and fitted once. A pack that was cut off is finished later."""

import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ave_env.scenes.content import MOST_DECODED, NO_KEY, Kind, keys_of
from ave_env.scenes.crop import Crop
from ave_env.scenes.loaded import WHOLE, LargeScene, Scene, load_scene, uses_pyramids
from ave_env.scenes.packs.reading import FORMAT, RECORD, Shard, compressed, pyramid_path, shard_path, write_shard
from ave_env.scenes.source import ENDLESS, IGNORED, MAX_SIDE, BrokenSceneError, SceneSource
from ave_env.scenes.tiles import streaming_to, write_tiff
from ave_env.support import LOCK_FILE, AVEError, digest, pool, progress, read_json, write_json

LARGEST_MASKS = 4096
SHARD = 256
FIRST_MAX_SIDE = 100_000
"""The size in the record of a pack that an earlier release began with every pixel kept."""


class _Packed(NamedTuple):
    pixels: np.ndarray | None
    """None for a pyramid, which has a file to itself."""
    masks: np.ndarray | None
    description: dict[str, Any]


def pack(source: SceneSource, folder: Path, size: int, fit: str, skip_broken: bool = False) -> list[str]:
    """Write `source` to `folder`, keeping any shards that an earlier try finished. Returns what was skipped."""
    if len(source) > ENDLESS:
        raise AVEError("These scenes are endless. Pass --limit N.")
    if source.questions(0):
        raise AVEError("A pack can't hold questions. Use the data as it is, or pass --unlabelled to pack its images.")
    try:
        record = _record(source, folder, size, fit)
        _write_missing_shards(source, folder, record, skip_broken)
        return _finish(folder, record, -(-len(source) // SHARD))
    except OSError as error:
        cause = error.strerror or str(error).rstrip(".")
        raise AVEError(f"The pack in {folder} is unfinished: {cause}. Mend that, and run this again.") from None


def _record(source: SceneSource, folder: Path, size: int, fit: str) -> dict[str, Any]:
    """The new pack's record. A folder that holds anything but the start of this same pack is refused."""
    record: dict[str, Any] = {
        "kind": "pack",
        "format": FORMAT if fit == "keep" or uses_pyramids(size, fit) else 2,
        "source": source.fingerprint(),
        "size": size,
        "fit": fit,
        "labelled": source.labelled,
        "classes": source.classes and list(source.classes),
        "shard": SHARD,
    }
    if (folder / RECORD).exists():
        earlier = read_json(folder / RECORD, "pack", FORMAT)
        # A pack that an earlier release began is finished in that release's format.
        if earlier["format"] == 1:
            record |= {"format": 1, "source": earlier["source"]}
        if (earlier.get("size"), size) == (FIRST_MAX_SIDE, MAX_SIDE):
            record["size"] = FIRST_MAX_SIDE
        if not record["source"] or any(earlier.get(key) != value for key, value in record.items()):
            raise AVEError(f"{folder} holds a pack of other data or settings. Choose another --out, or delete it.")
    elif folder.exists() and any(entry.name != LOCK_FILE for entry in folder.iterdir()):
        raise AVEError(f"{folder} is not empty. Choose a new folder for the pack.")
    return record


def _write_missing_shards(source: SceneSource, folder: Path, record: dict[str, Any], skip_broken: bool) -> None:
    shards = [range(start, min(start + SHARD, len(source))) for start in range(0, len(source), SHARD)]
    missing = [number for number in range(len(shards)) if not shard_path(folder, number).exists()]
    if not missing:
        return
    size = record["size"]
    fit = record["fit"]
    large = uses_pyramids(size, fit)

    def attempt(index: int, tolerant: bool = skip_broken) -> _Packed | str:
        try:
            with streaming_to(folder / f".{index}.streamed.tif") if large else nullcontext():
                item = _packed(load_scene(source, index, size, fit), folder, size, fit)
            return item if record["format"] > 1 else item._replace(masks=None)
        except BrokenSceneError as error:
            if tolerant:
                return str(error)
            raise BrokenSceneError(f"{error} Mend it, or pass --skip-broken.") from None

    tried = 0 if large else min(32, len(source))  # Each pyramid checks for its own room.
    trial = [attempt(int(index), True) for index in np.linspace(0, len(source) - 1, tried)]
    typical = np.mean([np.asarray(item.pixels).size for item in trial if isinstance(item, _Packed)] or [0])
    _check_space(folder, 1.1 * float(typical) * sum(len(shards[number]) for number in missing))
    write_json(folder / RECORD, record)
    keys = keys_of(source, np.arange(len(source)), list(Kind), decode_files=not large and len(source) <= MOST_DECODED)
    for number in progress(missing, "Packing", unit=" shards"):
        attempts = dict(zip(shards[number], pool("decode").map(attempt, shards[number]), strict=True))
        write_shard(shard_path(folder, number), *_contents(attempts, keys))


def _packed(scene: Scene, folder: Path, size: int, fit: str) -> _Packed:
    """A scene that keeps its shape, or is a pyramid, is stored as its image, and fitted again when it is read."""
    if not isinstance(scene, LargeScene) and fit != "keep":
        masks = scene.masks(min(size, LARGEST_MASKS))
        return _Packed(scene.pixels, compressed(masks), _description(scene, scene.frame))
    assert scene.source
    if (masks := scene.source.masks(scene.index)) is not None:
        masks = compressed(WHOLE.masks(masks, np.minimum(masks.shape, min(size, LARGEST_MASKS)), IGNORED))
    if not isinstance(scene, LargeScene):
        return _Packed(scene.picture.copy(), masks, _description(scene, WHOLE))
    if not (path := pyramid_path(folder, scene.index)).exists():
        _check_space(folder, 4 * scene.pyramid.shape[0] * scene.pyramid.shape[1])
        write_tiff(path, scene.pyramid)
    return _Packed(None, masks, _description(scene, WHOLE))


def _description(scene: Scene, frame: Crop) -> dict[str, Any]:
    """The scene's entry in each list of its shard. Boxes are fractions of the `frame`."""

    def framed(rows: np.ndarray | None) -> list | None:
        return None if rows is None else frame.objects(np.reshape(rows, (-1, 5))).tolist()

    source = scene.source
    assert source
    return {
        "names": source.name(scene.index),
        "labels": np.asarray(scene.label).tolist(),
        "objects": framed(source.objects(scene.index)),
        "crowds": framed(source.crowds(scene.index)),
        "undecided": list(map(int, source.undecided(scene.index))),
        "origins": int(source.origin(scene.index)),
    }


def _contents(attempts: dict[int, _Packed | str], keys: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """A shard's tensors and its description."""
    items = {index: item for index, item in attempts.items() if isinstance(item, _Packed)}
    tensors = {}
    description: dict[str, Any] = {
        "names": [],
        "keys": [row[row != NO_KEY].tolist() for row in keys[list(items)]],
        "skipped": [message for message in attempts.values() if isinstance(message, str)],
    }
    for place, (index, item) in enumerate(items.items()):
        if item.pixels is None:
            description.setdefault("pyramids", {})[str(place)] = index
        else:
            tensors[str(place)] = np.ascontiguousarray(item.pixels)
        if item.masks is not None:
            tensors[f"masks {place}"] = item.masks
        for field, value in item.description.items():
            description.setdefault(field, []).append(value)
    return tensors, description


def _finish(folder: Path, record: dict[str, Any], shards: int) -> list[str]:
    described = [Shard(shard_path(folder, number)).description for number in range(shards)]
    record["counts"] = [len(shard["names"]) for shard in described]
    if record["format"] > 1:
        record["checksums"] = [digest(shard) for shard in described]
        record["checksum"] = digest(record)
    write_json(folder / RECORD, record)
    return [message for shard in described for message in shard["skipped"]]


def _check_space(folder: Path, needed: float) -> None:
    free = shutil.disk_usage(next(place for place in (folder, *folder.absolute().parents) if place.exists())).free
    if needed > free:
        raise AVEError(
            f"The pack needs about {needed / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. "
            "Choose another --out, a smaller --size or a --limit."
        )
