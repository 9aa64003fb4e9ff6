"""trajectories.parquet: a row for each step of each episode, with its patch boxes and the belief after it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ave_env.episodes import Setup
from ave_env.support import AVEError, check_format, names_in
from ave_scenarios.evaluation.scores import Scored
from ave_scenarios.flags import EpisodeFlags
from ave_scenarios.reporting import with_collage_v1_defaults

FORMAT = 2
MOST_BYTES = 8 * 2**30
"""Beliefs are held in memory until they are written."""


def require_room(setup: Setup, steps: int) -> None:
    """Refuse now what would run out of memory later. `steps` are the most on one scene, by all entries together."""
    if setup.reads_views:  # Its beliefs are small, and even an empty one costs a pass of the model.
        return
    needed = len(setup.source) * steps * setup.first_belief().nbytes
    if needed > MOST_BYTES:
        raise AVEError(
            f"These trajectories would hold {needed / 2**30:.0f} GiB of beliefs, and the limit is "
            f"{MOST_BYTES / 2**30:.0f}. Pass --limit, or fewer policies or budgets."
        )


def trajectory_table(scores: Sequence[Scored], record: dict[str, Any]) -> pa.Table:
    runs = [run for scored in scores for run in scored.each_run]
    firsts = np.cumsum([0, *(run.count for run in runs)])
    settings = {name: record["settings"][name] for name in names_in(EpisodeFlags) if name != "model"}
    for name in ("data", "labels"):  # so that it opens from any folder
        if settings[name] and Path(settings[name]).exists():
            settings[name] = str(Path(settings[name]).absolute())
    about = {"kind": "trajectories", "format": FORMAT, "settings": settings}
    about["models"] = {run.setup.spec.name: run.setup.spec.fingerprint for run in runs}
    about["belief_shapes"] = {run.setup.spec.name: _shape(run.trace["belief"]) for run in runs}
    parts = [_rows(run, first) for run, first in zip(runs, firsts.tolist(), strict=False)]
    table = pa.concat_tables(parts, promote_options="permissive")
    return table.replace_schema_metadata({"ave": json.dumps(about)})


def _lists(values: pa.Array, counts: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.concatenate([[0], counts.cumsum()]), values)


def _beliefs(beliefs: np.ndarray) -> pa.Array:
    """Flattened, or as text."""
    if beliefs.dtype != object:
        return _lists(pa.array(beliefs.ravel()), np.full(len(beliefs), beliefs[0].size))
    return pa.array([belief.ravel() if isinstance(belief, np.ndarray) else belief for belief in beliefs])


def _shape(beliefs: np.ndarray) -> tuple[int, ...]:
    """Of one belief, with -1 for a length that varies. Text has none."""
    if beliefs.dtype != object:
        return beliefs.shape[1:]
    return (-1, *beliefs[0].shape[1:]) if isinstance(beliefs[0], np.ndarray) else ()


def _rows(run: Scored, first_episode: int) -> pa.Table:
    steps = run.trace
    count = len(steps["step"])
    shared = {"model": run.setup.spec.name, "policy": run.entry.name, "run": run.entry.run or ""}
    columns: dict[str, Any] = {"episode": first_episode + steps["place"]}
    columns |= {name: pa.repeat(value, count) for name, value in shared.items()}
    columns |= {"budget": np.full(count, run.entry.budget), "glimpse_grid": np.full(count, run.rules.glimpse_grid)}
    columns["opening_grid"] = pa.repeat(pa.scalar(run.rules.opening_grid, pa.int64()), count)
    columns["scene"] = [
        run.setup.source.name(index).encode(errors="backslashreplace").decode() for index in steps["scene"].tolist()
    ]
    columns["scene_index"] = steps["scene"]
    goals = run.outcomes["goal_text"][steps["place"]] if "goal_text" in run.outcomes else [None] * count
    columns["goal"] = pa.array(goals, pa.string())
    columns |= {"step": steps["step"], "tokens": steps["tokens"]}
    sensed = steps["boxes"][..., 2] > 0
    columns["boxes"] = _lists(pa.FixedSizeListArray.from_arrays(steps["boxes"][sensed].ravel(), 3), sensed.sum(1))
    columns["belief"] = _beliefs(steps["belief"])
    columns |= {name: steps[name].astype(np.float32) for name in ("confidence", "outcome")}
    return pa.table(columns | {"seen": np.full(count, run.seen)})


def read_trajectory(path: Path, episode: int) -> dict[str, Any]:
    """One episode, with the fields of the viewer's own episode file."""
    if not path.exists():
        raise AVEError(f"{path} doesn't exist. Only `ave compare --trajectories` writes it.")
    try:
        schema = pq.read_schema(path)
        about = json.loads((schema.metadata or {}).get(b"ave", "null"))
        about = check_format(path, about, "trajectories", FORMAT)
        wanted = [name for name in schema.names if name != "belief"]
        steps = pq.read_table(path, columns=wanted, filters=[("episode", "=", episode)]).sort_by("step").to_pylist()
    except (OSError, pa.ArrowException, json.JSONDecodeError) as error:
        raise AVEError(f"Can't read the trajectories in {path}: {str(error).splitlines()[0]}") from None
    if not steps:
        raise AVEError(f"{path} has no episode {episode}. Its column `episode` holds their numbers.")
    first = steps[0]
    settings = about.get("settings", {}) | {name: first[name] for name in ("model", "budget", "glimpse_grid", "goal")}
    if about["format"] < 2:
        settings = with_collage_v1_defaults(settings)
    return {
        "settings": settings | {"scene": first["scene_index"], "opening_grid": first.get("opening_grid")},
        "scene_name": first["scene"],
        "model_fingerprint": about.get("models", {}).get(first["model"]),
        "player": first["policy"],
        "moves": [step["boxes"] for step in steps if step["boxes"]],
    }
