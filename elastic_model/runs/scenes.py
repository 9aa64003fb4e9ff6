"""A run's scenes: which are held out, which can't be read, and which it remembers, to resume after a few changed."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ave_env.scenes import BrokenSceneError, Derived, SceneSource, Seen, Subset, former_fingerprints, hold_out, sample
from ave_env.support import AVEError, digest, pool, process_count, read_json, require_agreement, say, write_json
from elastic_model.runs.checkpoint import checkpoint_in
from elastic_model.runs.settings import with_placeholder_paths

FORMAT = 1
CHANGED_SHARE = 0.1
"""With more of its scenes added, removed or replaced than this, it is another data set."""
SKIPPED = "skipped.txt"
TRIAL_SIZE = 32
"""A JPEG decodes far faster at a small size, and is still read to its end."""
MOST_TRIES = 20


class RunScenes:
    """Divides a source into scenes for `fitting` and `held_out` ones. While the run lasts, none changes sides."""

    def __init__(self, source: SceneSource, out: Path, validation: SceneSource | None = None) -> None:
        """With a `validation` set, all of `source` is fitted, and the run resumes only on the very same scenes."""
        self.out = out
        self._folder = out / "scenes"
        self._fitted = Seen()
        self._held = Seen()
        self._saved = False
        fingerprint = source.fingerprint()
        require_same_scenes(source)
        checkpoint = checkpoint_in(out)
        self._record: dict[str, Any] = {
            "kind": "record of scenes",
            "format": FORMAT,
            "first": _as_recorded(source, checkpoint["settings"].get("data")) if checkpoint else fingerprint,
            "latest": fingerprint,
            "count": len(source),
            "classes": digest(source.classes and list(source.classes)),
            "held_out": None,  # Their indices, where those are not `hold_out`'s.
            "changes": [],
        }
        if checkpoint and validation is None:
            self._resume(source, checkpoint["step"])
        fitting, self._held_out = self._divided(source) if validation is None else (source, validation)
        self._fitted |= Seen.of(fitting)
        self._held |= Seen.of(self._held_out)
        self.fitting: SceneSource = _Readable(fitting, out)

    def held_out(self, most: int) -> SceneSource:
        """Scenes to score: up to `most` of them, and the same ones each time."""
        return _readable_part(sample(self._held_out, most, seed=0), self.out)

    @property
    def fingerprint(self) -> str | None:
        """Of the scenes as they were when the run began."""
        return self._record["first"]

    @property
    def seen(self) -> Seen:
        """Every scene that the run has ever had, on either side. Whatever it stores must list these."""
        return self._fitted | self._held

    @property
    def changes(self) -> list[dict[str, Any]]:
        """Each time that the run resumed on changed data."""
        return self._record["changes"]

    def save(self) -> None:
        if not self._saved:
            self._fitted.write(self._folder / "fitted")
            self._held.write(self._folder / "held-out")
            write_json(self._folder / "scenes.json", self._record)
            self._saved = True

    def _divided(self, source: SceneSource) -> tuple[SceneSource, SceneSource]:
        if self._record["held_out"] is None:
            return hold_out(source)
        held = np.array(self._record["held_out"], np.int64)
        return Subset(source, np.setdiff1d(np.arange(len(source)), held)), Subset(source, held)

    def _resume(self, source: SceneSource, step: int) -> None:
        if not (self._folder / "scenes.json").exists():  # An earlier release began it, on these very scenes.
            self._record["held_out"] = None if is_endless(source) else list(_formerly_held_out(source))
            return
        now = self._record
        self._record = read_json(self._folder / "scenes.json", now["kind"], FORMAT)
        self._fitted = Seen.read(self._folder / "fitted")
        self._held = Seen.read(self._folder / "held-out")
        if now["latest"] == self._record["latest"]:
            return
        count = self._record["count"]
        allowed = max(1, int(CHANGED_SHARE * count))
        if now["classes"] != self._record["classes"]:
            raise self._other_data("other classes")
        if is_endless(source) or abs(len(source) - count) > allowed:
            raise self._other_data("other scenes")
        held = self._held.among(source)
        known = int((held | self._fitted.among(source)).sum())
        new = len(source) - known
        gone = max(0, count - known)
        if max(new, gone) > allowed:
            raise self._other_data(f"other scenes: only {known:,} of these {len(source):,} are among them")
        if not held.any():
            raise self._other_data("held-out scenes of which none is left")
        self._record["latest"] = now["latest"]
        self._record["held_out"] = np.flatnonzero(held).tolist()
        self.changes.append({"step": step, "data": now["latest"], "new": new, "gone": gone})
        say(f"The data has changed ({new:,} scenes are new, {gone:,} are gone). The run goes on, and records that.")

    def _other_data(self, difference: str) -> AVEError:
        return AVEError(
            f"{self.out} holds a run with {difference}. Pass its --data to resume it, or choose another --out."
        )


def require_same_scenes(source: SceneSource) -> None:
    """In every process of a job."""
    if process_count() > 1:
        require_agreement({"the number of scenes": len(source), "the scenes' fingerprint": source.fingerprint()})


def is_endless(source: SceneSource) -> bool:
    """Whether the scenes are made on demand, rather than read from files."""
    return source.generated or len(source) > 2**25


class _Readable(Derived):
    """Scenes to fit. Each is tried when it is first used, and another stands in for one that can't be read."""

    def __init__(self, source: SceneSource, out: Path) -> None:
        super().__init__(source)
        self.out = out
        self._tried = np.zeros(0 if is_endless(source) else len(source), bool)
        self._stand_ins: dict[int, int] = {}

    def locate(self, index: int) -> tuple[SceneSource, int]:
        if index < len(self._tried) and not self._tried[index]:
            if fault := _fault(self.source, index):
                self._stand_ins[index] = self._stand_in(index, fault)
            self._tried[index] = True
        return self.source, self._stand_ins.get(index, index)

    def _stand_in(self, index: int, fault: str) -> int:
        for other in np.random.default_rng(index).integers(len(self), size=MOST_TRIES).tolist():
            if not _fault(self.source, other):
                _list_as_skipped(self.source.name(index), fault, self.out)
                return other
        raise BrokenSceneError(f"Hardly any of the training scenes can be read. {fault}")


def _readable_part(held_out: SceneSource, out: Path) -> SceneSource:
    """Scenes to score, where a stand-in would count twice."""
    faults = list(pool("decode").map(partial(_fault, held_out), range(len(held_out))))
    if all(faults):
        raise BrokenSceneError(f"None of the held-out scenes can be read. {faults[0]}")
    for index, fault in enumerate(faults):
        if fault:
            _list_as_skipped(held_out.name(index), fault, out)
    return Subset(held_out, np.flatnonzero([not fault for fault in faults])) if any(faults) else held_out


def _fault(source: SceneSource, index: int) -> str | None:
    try:
        if not source.generated:
            source.image(index, TRIAL_SIZE)
    except BrokenSceneError as error:
        return str(error)
    return None


def _list_as_skipped(name: str, fault: str, out: Path) -> None:
    """The fault has the file's full path, so it is only printed. Workers and other processes append to the list too."""
    line = f"{with_placeholder_paths(name)}\n"
    out.mkdir(parents=True, exist_ok=True)
    with (out / SKIPPED).open("a+", encoding="utf-8", errors="backslashreplace") as file:
        file.seek(0)
        if line not in file:
            file.write(line)
    print(f"Skipped: {fault}", file=sys.stderr)


def _as_recorded(source: SceneSource, stored: str | None) -> str | None:
    """The source's fingerprint, or the `stored` one if an earlier release gave that to the same scenes."""
    current = source.fingerprint()
    if stored == current:
        return current
    wholes = [current, *former_fingerprints(source)]
    fitted_parts = [digest(whole, "rest", len(_formerly_held_out(source))) for whole in wholes]  # train-model's
    return stored if stored in wholes + fitted_parts else current


def _formerly_held_out(source: SceneSource) -> range:
    return range(0, min(len(source), 50_000), 10)
