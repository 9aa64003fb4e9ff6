"""The results of a search that hasn't ended, kept as they come so that it can resume."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ave_env.support import atomic


class Journal:
    """unfinished-SEARCH.jsonl has a line for each picture, and a hidden folder has their drawings and GeoJSON."""

    def __init__(self, folder: Path, search: str) -> None:
        """`search` stands for all the settings that can change a result."""
        self.file = folder / f"unfinished-{search}.jsonl"
        self.attachments = folder / f".unfinished-{search}"
        self._starts: dict[str, int] = {}
        """Where each picture's line begins, by its key."""
        if self.file.exists():
            self._resume()

    def _resume(self) -> None:
        """A line that was cut off is dropped, and so is one whose files are gone."""
        with self.file.open("rb+") as file:
            start = 0
            for line in file:
                if not line.endswith(b"\n"):
                    file.truncate(start)
                    break
                with suppress(ValueError, KeyError, TypeError):
                    entry = json.loads(line)
                    if all((self.attachments / f"{entry['key']}{suffix}").exists() for suffix in entry["attached"]):
                        self._starts[entry["key"]] = start
                start += len(line)

    def keys(self) -> set[str]:
        return set(self._starts)

    def add(self, key: str, result: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        """`files` are by their suffixes. They are written first, so a whole line means that they are whole."""
        for suffix, content in files.items():
            with atomic(self.attachments / f"{key}{suffix}") as partial:
                partial.write_bytes(content)
        with self.file.open("ab") as file:
            self._starts[key] = file.tell()
            file.write(json.dumps({**result, "key": key, "attached": list(files)}).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def entries(self, keys: Iterable[str]) -> Iterator[tuple[dict[str, Any], dict[str, Path]]]:
        """Each of these pictures' result, and its files by their suffixes."""
        with self.file.open("rb") as file:
            for key in keys:
                file.seek(self._starts[key])
                result = json.loads(file.readline())
                del result["key"]
                yield result, {suffix: self.attachments / f"{key}{suffix}" for suffix in result.pop("attached")}

    def remove(self) -> None:
        self.file.unlink(missing_ok=True)
        shutil.rmtree(self.attachments, ignore_errors=True)
