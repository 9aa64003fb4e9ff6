"""A pack: its record, a TIFF for each pyramid, and shards that are memory-mapped, and so shared between processes."""

import io
import json
import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ave_env.scenes.content import first_place
from ave_env.scenes.images import opened
from ave_env.scenes.source import IGNORED, Label, SceneSource, TiledImage
from ave_env.scenes.tiles import open_tiled, overview
from ave_env.support import AVEError, atomic, digest, read_json

FORMAT = 3
"""Format 1 has neither masks nor checksums. Format 2 has only square scenes, and is written while that is enough."""
RECORD = "pack.json"


def shard_path(folder: Path, number: int) -> Path:
    return folder / f"{number:06}.safetensors"


def pyramid_path(folder: Path, index: int) -> Path:
    return folder / f"{index:08}.tif"


def compressed(masks: np.ndarray | None) -> np.ndarray | None:
    """The bytes of a 16-bit PNG, which is a small part of the masks' own size."""
    if masks is None:
        return None
    Image.fromarray((masks - IGNORED).astype(np.uint16)).save(data := io.BytesIO(), "PNG", compress_level=1)
    return np.frombuffer(data.getvalue(), np.uint8)


def _checksum(tensor: np.ndarray) -> int:
    return zlib.crc32(tensor.data, zlib.crc32(f"{tensor.dtype}{tensor.shape}".encode()))


def write_shard(path: Path, tensors: dict[str, np.ndarray], description: dict[str, Any]) -> None:
    description = description | {"checksums": {key: _checksum(tensor) for key, tensor in tensors.items()}}
    with atomic(path) as partial:
        save_file(tensors, partial, {"scenes": json.dumps(description), "checksum": digest(description)})


def damaged(path: Path, cause: object = "its bytes have changed") -> AVEError:
    return AVEError(f"Can't read {path} ({cause}). Delete it and run `ave pack` again to remake it.")


class Shard:
    def __init__(self, path: Path, expected: str | None = None) -> None:
        self.path = path
        try:
            self.tensors = safe_open(path, "numpy")
            metadata = self.tensors.metadata()
            self.description = json.loads(metadata["scenes"])
            self.checksums = self.description.get("checksums", {})
        except (OSError, SafetensorError, KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise damaged(path, error) from None
        if (expected := expected or metadata.get("checksum")) and expected != digest(self.description):
            raise damaged(path)
        self.unchecked = set(self.checksums)

    def tensor(self, key: str) -> np.ndarray:
        """Each is checked when it is first read, so that a large pack opens at once."""
        try:
            tensor = self.tensors.get_tensor(key)
        except (SafetensorError, TypeError, AttributeError) as error:
            raise damaged(self.path, error) from None
        if key in self.unchecked and _checksum(tensor) != self.checksums[key]:
            raise damaged(self.path)
        self.unchecked.discard(key)
        return tensor

    def masks(self, place: int) -> np.ndarray | None:
        if (key := f"masks {place}") not in self.checksums:
            return None
        with opened(self.tensor(key).tobytes(), str(self.path)) as image:
            return np.asarray(image).astype(np.int16) + IGNORED


@lru_cache(maxsize=8192)
def _mapped(pack: "PackedScenes", number: int) -> Shard:
    """Kept for each opening of a pack, as what an earlier one checked may have changed since."""
    shard = Shard(shard_path(pack.folder, number), pack.record["checksums"][number])
    shard.description = _fields_of_old_shards(pack, number, shard.description) | shard.description
    return shard


def _fields_of_old_shards(pack: "PackedScenes", number: int, description: dict[str, Any]) -> dict[str, Any]:
    """What stands for each field that an earlier release didn't write."""
    count = len(description["names"])
    fields: dict[str, Any] = dict.fromkeys(("labels", "objects", "crowds"), [None] * count)
    fields |= dict.fromkeys(("undecided", "keys"), [()] * count)
    fields |= {"origins": range(pack.starts[number], pack.starts[number + 1]), "pyramids": {}}
    if pack.record["source"] and not description["skipped"]:
        # A scene's place in its source then follows from its place in the pack.
        first = first_place(pack.record["source"]) + number * pack.record["shard"]
        fields["keys"] = [(first + place,) for place in range(count)]
    return fields


class PackedScenes(SceneSource):
    def __init__(self, folder: Path) -> None:
        record = read_json(folder / RECORD, "pack", FORMAT)
        if "counts" not in record:
            raise AVEError(f"{folder} is only partly packed. Run the same `ave pack` again to finish it.")
        signed = {key: value for key, value in record.items() if key != "checksum"}
        if (record["format"] != 1 or "checksums" in record) and record.get("checksum") != digest(signed):
            raise AVEError(f"{folder / RECORD} has changed since it was written. Delete {folder}, and pack it again.")
        self.record: dict[str, Any] = {"checksums": [None] * len(record["counts"])} | record
        self.folder = folder.absolute()
        self.starts = np.cumsum([0, *record["counts"]])
        self.labelled = record["labelled"]
        self.fit = record["fit"]
        self.fits = (record["fit"],)
        self.classes = record["classes"] and tuple(record["classes"])
        self._fingerprint = digest(record, record["source"] or (folder / RECORD).stat().st_mtime_ns)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def _find(self, index: int) -> tuple[Shard, int]:
        number = int(np.searchsorted(self.starts, index, side="right")) - 1
        return _mapped(self, number), index - int(self.starts[number])

    def _described(self, field: str, index: int) -> Any:
        shard, place = self._find(index)
        return shard.description[field][place]

    def _boxes(self, field: str, index: int) -> np.ndarray | None:
        rows = self._described(field, index)
        return None if rows is None else np.array(rows, np.float32).reshape(-1, 5)

    def image(self, index: int, size: int) -> np.ndarray:
        shard, place = self._find(index)
        return overview(tiled, size) if (tiled := self.tiled(index)) else shard.tensor(str(place))

    def tiled(self, index: int) -> TiledImage | None:
        shard, place = self._find(index)
        if (number := shard.description["pyramids"].get(str(place))) is None:
            return None
        path = pyramid_path(self.folder, number)
        if not path.is_file() or (tiled := open_tiled(path)) is None:
            raise damaged(shard.path, f"its pyramid {path.name} is missing")
        return tiled

    def label(self, index: int) -> Label:
        return self._described("labels", index)

    def name(self, index: int) -> str:
        return self._described("names", index)

    def objects(self, index: int) -> np.ndarray | None:
        return self._boxes("objects", index)

    def crowds(self, index: int) -> np.ndarray | None:
        return self._boxes("crowds", index)

    def undecided(self, index: int) -> Sequence[int]:
        return self._described("undecided", index)

    def masks(self, index: int) -> np.ndarray | None:
        shard, place = self._find(index)
        return shard.masks(place)

    def origin(self, index: int) -> int:
        return self._described("origins", index)

    def content_keys(self, index: int) -> Sequence[int]:
        return self._described("keys", index)

    def fingerprint(self) -> str:
        return self._fingerprint
