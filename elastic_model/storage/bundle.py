"""The one way that tensors are stored: a folder with KIND.json and the safetensors file that it names.

The tensors go first, under a name made from their hash, and the JSON then replaces the old one in a
single step. So a save that is cut off at any point leaves the previous one whole.
"""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from ave_env.support import AVEError, atomic, read_json, write_json

FORMATS = {"model": 2, "agent": 4, "checkpoint": 1, "mapper": 2}


class Bundle(NamedTuple):
    record: dict[str, Any]
    tensors: dict[str, Tensor]


def save_bundle(folder: Path, kind: str, record: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    data = safetensors.torch.save({name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()})
    checksum = hashlib.sha256(data).hexdigest()
    file = folder / f"{kind}-{checksum[:12]}.safetensors"
    with atomic(file) as partial:
        partial.write_bytes(data)
    header = {"kind": kind, "format": FORMATS[kind], "tensors": file.name, "sha256": checksum}
    write_json(folder / f"{kind}.json", header | record | header)  # A record that was loaded has an old header.
    for old in folder.glob(f"{kind}-{'[0-9a-f]' * 12}.safetensors"):
        if old != file:
            old.unlink()


def record_path(path: Path, kind: str) -> Path:
    """The JSON of the bundle that `path` is, or is part of."""
    return path if path.suffix == ".json" else (path.parent if path.is_file() else path) / f"{kind}.json"


def read_record(path: Path, kind: str) -> dict[str, Any]:
    file = record_path(path, kind)
    if not file.exists():
        raise AVEError(f"{path} holds no saved {kind}: {file.name} is missing.")
    return read_json(file, kind, FORMATS[kind])


def load_bundle(path: Path, kind: str) -> Bundle:
    record = read_record(path, kind)
    file = record_path(path, kind).with_name(Path(str(record.get("tensors"))).name)
    try:
        data = file.read_bytes()
    except OSError as error:
        raise AVEError(f"Can't read {file}: {error.strerror}. Copy the {kind}'s whole folder.") from None
    if hashlib.sha256(data).hexdigest() != record.get("sha256"):
        raise AVEError(f"{file} is truncated or altered: its checksum is not the recorded one. Copy it again.")
    return Bundle(record, safetensors.torch.load(data))
