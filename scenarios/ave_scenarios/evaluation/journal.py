"""Finished batches of an evaluation, kept so that a killed run resumes."""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from ave_env.files import atomic, digest
from ave_scenarios.evaluation.outcome import Arrays

PACKAGES = ("ave_env", "elastic_model", "ave_agents", "ave_scenarios")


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


class Journal:
    """The batches of one entry. If any of `identity` is None, it is unknown, and nothing is kept."""

    def __init__(self, folder: Path | None, *identity: Any) -> None:
        known = folder is not None and None not in identity
        self.folder = folder / digest(code_fingerprint(), identity) if folder and known else None

    def read(self, number: int) -> Arrays | None:
        try:
            return load_file(self.folder / f"{number}.safetensors") if self.folder else None
        except (OSError, SafetensorError):
            return None

    def write(self, number: int, arrays: Arrays) -> None:
        if self.folder:
            with atomic(self.folder / f"{number}.safetensors") as partial:
                save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, partial)
