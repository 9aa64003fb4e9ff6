"""run.json: all that is needed to cite a run, or to repeat it."""

import hashlib
import os
import platform
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from ave_env.geometry import Perturbation
from ave_env.support import AVEError, path_name, read_json, without_code_from
from ave_scenarios.reporting.upgrading import upgraded_run

FORMAT = 2
RECORD = "run.json"
PACKAGES = ("ave_env", "elastic_model", "ave_agents", "ave_scenarios")
LIBRARIES = ("ave", "torch", "timm", "numpy", "numba", "gymnasium", "scikit-image", "pillow", "opencv-python-headless")


@cache
def code_fingerprint() -> str:
    """Of AVE's own source, since an edit or an upgrade may change any result."""
    running = hashlib.sha256()
    for package in PACKAGES:
        spec = find_spec(package)
        assert spec and spec.origin
        for file in sorted(Path(spec.origin).parent.rglob("*.py")):
            running.update(file.read_bytes())
    return running.hexdigest()[:16]


def _version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:  # an uninstalled tree
        return None


def _recorded(value: Any) -> Any:
    """A setting as its flag would spell it. An object has no spelling, so a repeat must be given it again."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return path_name(value)
    if isinstance(value, Perturbation):
        return f"scale={value.scale[0]}:{value.scale[1]},shake={value.shake},drop={value.drop}"
    if isinstance(value, list | tuple | range) and all(
        isinstance(item, str | Integral | os.PathLike) for item in value
    ):
        return ",".join(str(_recorded(item)) for item in value)
    return f"<a {type(value).__name__} from Python>"


def run_record(command: str, settings: Any, fingerprints: Mapping[str, str | None], **more: Any) -> dict[str, Any]:
    versions = {"python": platform.python_version(), "code": code_fingerprint()} | {n: _version(n) for n in LIBRARIES}
    return {
        "kind": "run",
        "format": FORMAT,
        "command": command,
        "settings": {name: _recorded(value) for name, value in vars(settings).items() if name != "repeat"},
        "fingerprints": dict(fingerprints),
        "versions": versions,
        "machine": f"{platform.system()} {platform.machine()}",
        **more,
    }


def read_run(path: str | os.PathLike) -> dict[str, Any]:
    file = Path(path) / RECORD if Path(path).is_dir() else Path(path)
    return upgraded_run(read_json(file, "run", FORMAT), file)


@contextmanager
def recorded_settings(
    path: str | os.PathLike, command: str, kind: Any, given: Collection[str]
) -> Iterator[dict[str, Any]]:
    """The settings of an earlier run, bar --out, so that repeating it neither reuses nor overwrites it.

    Run within this block: it refuses any code that the record names, except in the settings `given` again.
    """
    record = read_run(path)
    if record.get("command") != command or not isinstance(record.get("settings"), dict):
        raise AVEError(f"{path} records a run of `ave {record.get('command')}`, not of `ave {command}`.")
    values = {}
    for field in fields(kind):
        if field.name in record["settings"]:
            value = record["settings"][field.name]
            is_path = isinstance(value, str) and "Path" in str(field.type)
            values[field.name] = Path(value) if is_path else tuple(value) if isinstance(value, list) else value
    out = values.pop("out", None) or f"runs/{command}"
    with without_code_from(path, {name: value for name, value in values.items() if name not in given}):
        yield values | {"out": Path(f"{out}-repeat")}


def check_repeat(path: str | os.PathLike | None, fingerprints: Mapping[str, str | None]) -> None:
    """Say which inputs are no longer those of the run being repeated."""
    recorded = read_run(path).get("fingerprints", {}) if path else {}
    for name, fingerprint in fingerprints.items():
        if path and fingerprint is None:
            print(f"Warning: {name} has no fingerprint, so it may differ from the recorded run's.", file=sys.stderr)
        elif recorded.get(name, fingerprint) != fingerprint:
            print(f"Warning: {name} differs from the recorded run's, so results may too.", file=sys.stderr)
