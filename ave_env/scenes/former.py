"""How earlier releases identified data, so that their runs resume and their models keep their seen scenes."""

import json
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

from ave_env.scenes.derived import Derived
from ave_env.scenes.files import AnnotatedFiles
from ave_env.scenes.readers import ParquetScenes
from ave_env.scenes.source import SceneSource

RECORDS = ("model.json", "mapper.json", "agent.json")


def former_fingerprints(source: SceneSource) -> list[str | None]:
    """Those of the first and the second release. Most readers' have never changed."""
    return [_as_in_release(source, release).fingerprint() for release in (1, 2)]


def _as_in_release(source: SceneSource, release: int) -> SceneSource:
    former: Any = copy(source)
    if isinstance(source, AnnotatedFiles):
        former.fingerprint = source.boxes_fingerprint if release == 1 else source.boxes_and_masks_fingerprint
    elif isinstance(source, ParquetScenes) and release == 1:
        former.fingerprint = source.quick_fingerprint
    elif isinstance(source, Derived):
        former.source = _as_in_release(source.source, release)
        former.sources = [_as_in_release(part, release) for part in getattr(source, "sources", ())]
    return former


def recorded_fingerprints(folder: Path) -> Iterator[str]:
    """The fingerprints of the training data, which are all that the first releases stored."""
    for name in RECORDS:
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):  # Loading it reports a damaged one.
            settings = json.loads((folder / name).read_bytes())["made_by"]["settings"]
            yield from (value for setting, value in settings.items() if setting.partition(" ")[0] == "data" and value)
