"""A saved episode: where its scene came from, and the patch boxes of each move."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np

from ave_agents.policies import checked
from ave_env.geometry import Layout
from ave_env.support import AVEError, names_in, read_json, write_json
from ave_scenarios.evaluation import read_trajectory
from ave_scenarios.flags import EpisodeFlags, GridFlags
from ave_scenarios.reporting import with_collage_v1_defaults
from ave_scenarios.view.settings import Settings

FORMAT = 3
SAVED = (*names_in(EpisodeFlags, GridFlags), "budget", "scene", "goal")
"""An older file lacks some of these, which then take their defaults."""


class Episode(NamedTuple):
    scene_name: str
    model_fingerprint: str | None
    player: str
    moves: list[np.ndarray]


def save_episode(path: Path, settings: Settings, episode: Episode) -> None:
    saved: dict[str, Any] = {name: getattr(settings, name) for name in SAVED}
    for name in ("data", "labels", "model"):  # so that it replays from any folder
        if saved[name] is not None and Path(saved[name]).exists():
            saved[name] = str(Path(saved[name]).absolute())
    record = episode._replace(moves=[move.tolist() for move in episode.moves])._asdict()
    write_json(path, {"kind": "episode", "format": FORMAT, "settings": saved} | record)


def load_episode(path: Path, given: Settings) -> tuple[Settings, Episode]:
    """The episode, and `given` with its settings. A --data, --model or --task that was given is kept."""
    record: dict[str, Any]
    if path.suffix.lower() == ".parquet":
        record = {"format": FORMAT} | read_trajectory(path, given.episode or 0)
    else:
        record = read_json(path, "episode", FORMAT)
    try:
        saved = {name: record["settings"].get(name, getattr(Settings, name)) for name in SAVED}
        kinds = get_type_hints(Settings)
        if wrong := [name for name, value in saved.items() if not _is_a(value, kinds[name])]:
            raise TypeError(f"its {wrong[0]} has the wrong type")
        moves = [np.array(move, np.float32).reshape(-1, 3) for move in record["moves"]]
        episode = Episode(str(record["scene_name"]), record["model_fingerprint"], str(record["player"]), moves)
        checked(Layout.repeat(np.concatenate([np.zeros((0, 3)), *moves]), 1), 1, saved["budget"], str(path))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise AVEError(f"{path} is not a whole episode: {error}") from None
    if record["format"] < 3:
        saved = with_collage_v1_defaults(saved)
    if saved["model"] is None and (saved["task"] in ("search", "segment") or (saved["goal"] and not saved["task"])):
        saved["model"] = "mapper-coco"  # which was their default when files didn't always name the model
    for name in ("data", "model", "task"):
        if getattr(given, name) is not None:
            del saved[name]
    saved["labels"] = saved["labels"] and Path(saved["labels"])
    return replace(given, **saved), episode


def _is_a(value: Any, kind: Any) -> bool:
    """Whether a value from JSON suits a setting's declared type."""
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if options := get_args(kind):
        return any(_is_a(value, option) for option in options)
    in_json: dict[type, Any] = {Path: str, float: (int, float)}
    return isinstance(value, in_json.get(kind, kind))
