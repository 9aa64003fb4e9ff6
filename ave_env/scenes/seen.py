"""The scenes that something was trained or tuned on."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ave_env.scenes.content import KIND_SHIFT, MOST_DECODED, NO_KEY, Kind, first_place, keys_of
from ave_env.scenes.derived import Derived, Joined, RandomCrops
from ave_env.scenes.former import recorded_fingerprints
from ave_env.scenes.source import ENDLESS, SceneSource
from ave_env.support import AVEError, atomic, check_format

FILE = "seen.safetensors"
FORMAT = 1
ANY_INDEX = 2**32


@dataclass(frozen=True, eq=False)
class Seen:
    """A set of scenes, known by their content. An endless source counts as a whole."""

    spans: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64), repr=False)
    """The start and stop (N, 2) of each run of their keys, in order and apart."""
    without_files: bool = False
    """Whether some are known only by their pixels, so that image files must be decoded to be compared."""

    @classmethod
    def of(cls, *sources: SceneSource) -> "Seen":
        return reduce(cls.__or__, (_seen_in(part) for source in sources for part in _parts(source)), cls())

    @classmethod
    def read(cls, folder: Path) -> "Seen":
        """What `write` left beside a model, an agent or a tuning; else the data that a record there names."""
        folder = folder.parent if folder.is_file() else folder
        # A method of an earlier release has an empty list. The lists that its run kept for resuming are whole.
        of_the_run = [folder / "scenes" / part for part in ("fitted", "held-out") if (folder / "method.json").exists()]
        return reduce(cls.__or__, map(cls._read_one, [folder, *of_the_run]))

    @classmethod
    def _read_one(cls, folder: Path) -> "Seen":
        if not (file := folder / FILE).is_file():
            firsts = np.array([first_place(each) for each in recorded_fingerprints(folder)], np.int64)
            return cls(_merged(firsts, firsts + ANY_INDEX))
        try:
            with safe_open(file, "numpy") as stored:
                record = check_format(file, json.loads(stored.metadata()["record"]), "list of seen scenes", FORMAT)
                starts = stored.get_tensor("starts")
                return cls(_merged(starts, starts + stored.get_tensor("lengths")), record["without_files"])
        except AVEError:
            raise
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise AVEError(f"Can't read {file}, which lists the scenes trained on ({error}). Copy it again.") from None

    def write(self, folder: Path) -> None:
        record = {"kind": "list of seen scenes", "format": FORMAT, "without_files": self.without_files}
        starts, stops = self.spans.T.copy()
        with atomic(folder / FILE) as partial:
            partial.write_bytes(save({"starts": starts, "lengths": stops - starts}, {"record": json.dumps(record)}))

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(_merged(*np.vstack([self.spans, other.spans]).T), self.without_files or other.without_files)

    def __bool__(self) -> bool:
        return bool(len(self.spans))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Seen) and np.array_equal(self.spans, other.spans)

    def __hash__(self) -> int:
        return hash(self.spans.tobytes())

    def among(self, source: SceneSource) -> np.ndarray:
        """A mask over the source's scenes."""
        if not self:
            return np.zeros(len(source), bool)
        if len(source) > ENDLESS:
            raise AVEError("These scenes are endless. Pass --limit N.")
        kinds = np.unique(self.spans[:, 0] >> KIND_SHIFT).tolist()
        keys = keys_of(source, np.arange(len(source)), kinds, decode_files=self.without_files)
        # A key lies in a span when an odd number of starts and stops come no later than it.
        return (np.searchsorted(self.spans.ravel(), keys, side="right") % 2 == 1).any(1)


def _parts(source: SceneSource) -> Iterator[SceneSource]:
    """Sources that show the same pictures between them, and that are either short enough to list or not derived."""
    if isinstance(source, Joined):
        for each in source.sources:
            yield from _parts(each)
    elif isinstance(source, RandomCrops) or (isinstance(source, Derived) and source.origin_period() > ENDLESS):
        yield from _parts(source.source)
    else:
        yield source


def _seen_in(source: SceneSource) -> Seen:
    count = source.origin_period()
    endless = count > ENDLESS
    keys = keys_of(source, np.arange(1 if endless else count), list(Kind), decode_files=count <= MOST_DECODED)
    kinds = keys >> KIND_SHIFT
    without_files = (kinds == Kind.PIXELS).any(1) & (kinds != Kind.FILE).all(1)
    starts = keys[keys != NO_KEY]
    return Seen(_merged(starts, starts + (count if endless else 1)), bool(without_files.any()))


def _merged(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Spans that cover the same keys, with those that touch made one."""
    starts = np.sort(starts)
    stops = np.sort(stops)
    gaps = np.flatnonzero(starts[1:] > stops[:-1])
    return np.column_stack([np.r_[starts[:1], starts[gaps + 1]], np.r_[stops[gaps], stops[-1:]]])
