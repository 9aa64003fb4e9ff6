"""What `train-agent` or `train-method` left in a folder, and whether it got to the end."""

import os
import re
from pathlib import Path
from typing import Any

from ave_env.support import AVEError, read_json, write_json
from elastic_model.runs import with_placeholder_paths
from elastic_model.storage import read_record, record_path

METHOD_FORMAT = 1
PREFIXES = re.compile(r"(?:[a-z-]{2,}:)*")
"""Those before a model's path, such as `split:`. A Windows drive is not one."""


def model_to_store(model: dict[str, Any], folder: Path) -> dict[str, Any]:
    """An agent's record of its observer, with no absolute path. One in the same tree is found from `folder` instead."""
    prefix, path = _prefix_and_path(model["name"])
    if not path.is_absolute():
        return model
    stored = model | {"name": with_placeholder_paths(model["name"])}
    if path.parts[:2] == folder.absolute().parts[:2]:
        stored["relative_path"] = prefix + Path(os.path.relpath(path, folder)).as_posix()
    return stored


def model_as_found(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The record that `model_to_store` was given, if the observer still lies there."""
    model = dict(stored)
    if relative := model.pop("relative_path", None):
        prefix, path = _prefix_and_path(relative)
        place = Path(os.path.normpath(folder.absolute() / path))
        if place.exists():
            model["name"] = f"{prefix}{place}"
    return model


def _prefix_and_path(name: str) -> tuple[str, Path]:
    path = PREFIXES.sub("", name, count=1)
    return name.removesuffix(path), Path(path)


def method_in(folder: Path) -> dict[str, Any] | None:
    """The record of a method, whose observer lies beside it. Its `policy` is `agent`, or a heuristic's name."""
    file = record_path(folder, "method").with_name("method.json")
    return read_json(file, "method", METHOD_FORMAT) if file.exists() else None


def write_method(folder: Path, record: dict[str, Any]) -> None:
    """Call this last: it marks the run as finished."""
    write_json(folder / "method.json", {"kind": "method", "format": METHOD_FORMAT} | record)


def finished_runs(folder: Path) -> dict[str | None, Path]:
    """A method's seeds by their folders' names, or a lone agent under None. A run that was cut off is refused."""
    numbers = (each.name.removeprefix("seed-") for each in folder.glob("seed-*") if each.is_dir())
    seeds = [folder / f"seed-{number}" for number in sorted(filter(str.isdecimal, numbers), key=int)]
    if not seeds:
        _finished_record(folder)
        return {None: folder}
    if record_path(folder, "agent").exists():
        raise AVEError(f"{folder} holds an agent, and also seeds such as {seeds[0].name}. Move one or the other.")
    records = {seed: _finished_record(seed) for seed in seeds}
    for record in records.values():
        for number in record.get("seeds", ()):
            sibling = records.get(folder / f"seed-{number}")
            if sibling is None or _planned_steps(sibling) != _planned_steps(record):
                raise _unfinished(folder, f"before seed {number}")
    return {seed.name: seed for seed in seeds}


def _finished_record(path: Path) -> dict[str, Any]:
    if method := method_in(path):
        return method
    if not record_path(path, "agent").exists() and ((path / "logs").is_dir() or (path / "checkpoint.json").exists()):
        raise _unfinished(path, "before it saved an agent")
    record = read_record(path, "agent")
    step = record.get("step")
    if record["format"] < 3 and (checkpoint := record_path(path, "agent").with_name("checkpoint.json")).exists():
        step = read_record(checkpoint, "checkpoint")["step"]
    if step is not None and step < _planned_steps(record):
        raise _unfinished(path, f"at step {step:,} of {_planned_steps(record):,}")
    return record


def _planned_steps(record: dict[str, Any]) -> int:
    return record.get("made_by", {}).get("settings", {}).get("steps", 0)


def _unfinished(folder: Path, where: str) -> AVEError:
    return AVEError(f"Training in {folder} stopped {where}. Run the same command again to finish it.")
