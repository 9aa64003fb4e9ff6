"""Writing files: each whole or not at all, one run at a time in a folder, and a cache of slow results."""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import platformdirs
from safetensors import SafetensorError

from ave_env.support.errors import AVEError, WriteError

LOCK_FILE = ".ave.lock"
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
"""How a file system that has no locks, such as NFS without its lock daemon, answers."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which replaces `path` once the block ends without an error."""
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        usual_mode = partial.stat().st_mode
        yield partial
        partial.chmod(usual_mode)  # safetensors makes files that only their owner can read.
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise WriteError(f"Can't write {path}: {cause}. Make room there, or choose another folder.") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, record: dict[str, Any]) -> None:
    write_text(path, json.dumps(record, indent=2, ensure_ascii=False, default=str) + "\n")


def check_format(path: Path, record: Any, kind: str, newest: int) -> dict[str, Any]:
    """`record`, once it is known to be of this kind, in a format that this release reads."""
    found = record.get("kind") if isinstance(record, dict) else None
    if found != kind or not isinstance(record.get("format"), int):
        instead = f", but a saved {found}" if isinstance(found, str) and found != kind else ""
        raise AVEError(f"{path} is not a saved AVE {kind}{instead}.")
    if record["format"] > newest:
        raise AVEError(
            f"{path} is in {kind} format {record['format']}, and this release reads up to {newest}. Upgrade AVE."
        )
    return record


def read_json(path: Path, kind: str, newest: int) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise AVEError(f"Can't read the {kind} in {path}: {error}") from None
    return check_format(path, record, kind, newest)


def digest(*parts: Any) -> str:
    """A short fingerprint of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def cache_folder() -> Path:
    """Where work that can be redone is kept: AVE_CACHE, or the user's cache folder."""
    return Path(os.environ.get("AVE_CACHE") or platformdirs.user_cache_dir("ave"))


class CachedResult:
    """A slow, JSON-like result, kept on disk under a key that covers all that it depends on.

    A cache that is damaged or can't be written only costs time.
    """

    def __init__(self, kind: str, *key: Any) -> None:
        self.file = cache_folder() / kind / f"{digest(*key)}.json"

    def read(self) -> Any:
        """None if nothing is kept."""
        with suppress(OSError, ValueError):
            return json.loads(self.file.read_bytes())
        return None

    def write(self, result: Any) -> None:
        with suppress(OSError):
            write_text(self.file, json.dumps(result))

    def get(self, work: Callable[[], Any]) -> Any:
        """What is kept, or else the result of `work`, which is then kept."""
        if (result := self.read()) is None:
            result = work()
            self.write(result)
        return result


@contextmanager
def locked(folder: Path | str) -> Iterator[None]:
    """Hold `folder`, or refuse if another process does. A process may nest these.

    The system frees the lock of a killed run. A block that writes nothing leaves nothing, not even the folder.
    """
    from filelock import FileLock, Timeout

    place = Path(folder).resolve()
    made = list(takewhile(lambda path: not path.exists(), (place, *place.parents)))
    try:
        place.mkdir(parents=True, exist_ok=True)
        lock = FileLock(place / LOCK_FILE, thread_local=False, blocking=False, is_singleton=True)
        lock.acquire()
    except Timeout:
        raise AVEError(f"Another run is using {folder}. Wait for it to end, or choose another --out.") from None
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise AVEError(f"Can't write to {folder}: {error.strerror}. Choose another folder.") from None
    try:
        yield
    finally:
        if lock.lock_counter <= 1:
            with suppress(OSError):  # Windows won't delete an open file, and filelock does it there.
                (place / LOCK_FILE).unlink()  # While it is held: filelock refuses a lock on a deleted file.
        lock.release()
        with suppress(OSError):  # not empty
            for path in made:
                path.rmdir()
