"""A run's settings: which must match to resume it or to share it between processes, and how they are stored."""

import re
from pathlib import Path, PurePath
from typing import Any

from ave_env.support import AVEError, digest, flag, require_agreement, values_of

PER_MACHINE = ("data", "labels", "out", "device", "workers", "micro_batch")
"""Processes may differ in these. Their scenes are compared by content instead."""
FREE_TO_CHANGE = (*PER_MACHINE, "save_every", "tune_every")
"""These don't change a run's result."""
FINGERPRINTS = {"data": "--data", "model": "--model", "weights": "--model", "start": "--start", "task": "--task"}
"""Stored values that would mean nothing in a message, and the flag behind each."""
EARLIER_DEFAULTS = {"sampling": "mixed", "split_share": 0.0, "overlap_share": 0.0, "imitate": 0, "opening_grid": None}
"""What these settings were in a run that was saved before they existed."""
FOLDERS = re.compile(r"(^|[,=]|:(?!//))(?:[/~]|[A-Za-z]:[/\\]|\\\\)[^,]*?(?=[^,/\\]*(,|$))")
"""An absolute path up to its last name, wherever a setting can hold one: `/a/b`, `split:/a/b`, `x,from=C:\\a\\b`."""


def with_placeholder_paths(value: Any) -> Any:
    """A setting or a whole record, with each absolute path cut to `path/to/NAME`, so that it can be shared."""
    if isinstance(value, dict):
        return {name: with_placeholder_paths(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [with_placeholder_paths(each) for each in value]
    return FOLDERS.sub(r"\1path/to/", str(value)) if isinstance(value, str | PurePath) else value


def resume_settings(settings: Any, kind: Any, resolved: dict[str, Any]) -> dict[str, Any]:
    """The fields of `kind` that decide a run's result, and what some of them were `resolved` to."""
    given = {name: value for name, value in values_of(settings, kind).items() if name not in FREE_TO_CHANGE}
    return with_placeholder_paths(given | resolved)


def require_same_settings(settings: Any, **resolved: Any) -> None:
    """In every process of a job."""
    given = {flag(name): value for name, value in vars(settings).items() if name not in PER_MACHINE}
    found = {f"what {FINGERPRINTS.get(name, flag(name))} stands for": value for name, value in resolved.items()}
    require_agreement(with_placeholder_paths(given | found))


def require_resumable(folder: Path, saved: dict[str, Any], wanted: dict[str, Any]) -> None:
    """Refuse to go on from a checkpoint with other settings. One that it doesn't record can't be compared."""
    saved = EARLIER_DEFAULTS | with_placeholder_paths(saved)
    for name, value in wanted.items():
        if name not in saved or digest(saved[name]) == digest(value):
            continue
        if name == "processes":
            raise AVEError(
                f"{folder} holds a run whose number of processes is {saved[name]}, not {value}, and that changes "
                "the result. Resume it with the same number, or choose another --out."
            )
        if name in FINGERPRINTS:
            difference = f"another {FINGERPRINTS[name]}"
        else:
            difference = f"{flag(name)} {saved[name]}, not {value}"
        raise AVEError(
            f"{folder} holds a run with {difference}. Repeat its settings to resume it, or choose another --out."
        )
