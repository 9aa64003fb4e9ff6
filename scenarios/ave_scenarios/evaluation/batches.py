"""What one entry did on one batch of scenes: playing it, keeping it so that a killed run resumes, and joining them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ave_agents.referee import Referee, Rollout
from ave_env.geometry import Layout, rectangle_around
from ave_env.observers import object_array
from ave_env.support import AVEError, atomic, digest, scramble
from ave_scenarios.evaluation.chat_records import chats_of
from ave_scenarios.evaluation.entries import Entry
from ave_scenarios.reporting import code_fingerprint

Arrays = dict[str, np.ndarray]
DEPICTED = ("boxes", "labels", "text", "objects")


class EpisodeLog(NamedTuple):
    """What a report needs to draw one episode."""

    boxes: np.ndarray
    """The patches (K, 3), with a side of 0 where nothing was sensed. For an observer of views, the views (K, 4)."""
    steps: np.ndarray
    """(K,) the step in which each was paid for."""
    tokens: np.ndarray
    """(K,) what each cost."""
    depiction: dict[str, Any] | None = None
    """For an observer of views, which is too slow to ask again: the task's `Depiction` of the final belief."""


class Batch(NamedTuple):
    read: np.ndarray
    """The scenes that could be read, whether or not they offer an episode."""
    outcomes: Arrays
    logs: list[EpisodeLog]
    """Empty for a batch that no picture shows."""
    trace: Arrays
    """Empty unless trajectories are kept."""


def play_batch(
    entry: Entry, player: Referee, scorer: Referee, indices: np.ndarray, logged: bool, traced: bool
) -> Batch:
    if not player.count:
        return Batch(indices, {}, [], {})
    rollout = player.play(entry.policy, entry.budget)
    if scorer is not player:
        if not np.array_equal(scorer.goals, player.goals):
            raise AVEError("The judge must number its classes as the model does, so that both have the same goals.")
        rollout = rollout._replace(belief=scorer.replay(rollout.layout, rollout.steps).belief)
    outcomes = scorer.outcomes(rollout) | {"layout_hash": _hashes(rollout.layout)}
    goals = scorer.setup.task.goal_texts(scorer.scenes, scorer.goals)
    if goals is not None and all(isinstance(goal, str) for goal in goals):
        outcomes["goal_text"] = object_array([str(goal) for goal in goals])
    logs = _logs(scorer, rollout) if logged else []
    if traced and scorer.setup.task.is_chat:  # A reply after every step would be paid for, and never read.
        return Batch(indices, outcomes | {"chat": chats_of(scorer, rollout, entry.budget)}, logs, {})
    return Batch(indices, outcomes, logs, _traced(scorer, rollout) if traced else {})


def _hashes(layout: Layout) -> np.ndarray:
    """(B,) numbers that are equal where the same boxes were sensed, in whatever order."""
    x, y, side = np.moveaxis(np.rint(layout.boxes * layout.mask[..., None] * 2**20).astype(np.int64), -1, 0)
    return (scramble((x << 42) + (y << 21) + side) * layout.mask).sum(1).astype(np.int64)


def _logs(referee: Referee, rollout: Rollout) -> list[EpisodeLog]:
    patches = rollout.layout.boxes * rollout.layout.mask[..., None]
    paid = [(boxes[steps >= 0], steps[steps >= 0]) for boxes, steps in zip(patches, rollout.steps, strict=True)]
    if not referee.setup.reads_views:
        return [EpisodeLog(boxes, steps, np.ones(len(steps), np.int32)) for boxes, steps in paid]
    task = referee.setup.task
    truths = referee.truth()
    logs = []
    for row, (boxes, steps) in enumerate(paid):
        scene = referee.scenes[row]
        numbers, tokens = np.unique(steps, return_counts=True)
        views = np.array([rectangle_around(boxes[steps == step], scene.extent) for step in numbers]).reshape(-1, 4)
        shown = task.depict(scene, task.offered(scene)[referee.goals[row]], rollout.belief[row], truths[row])
        logs.append(EpisodeLog(views, numbers, tokens, {name: getattr(shown, name) for name in DEPICTED}))
    return logs


def _traced(referee: Referee, rollout: Rollout) -> Arrays:
    """A belief that is neither numbers nor text is left out, as only its own code could read it back."""
    trace = referee.trace(rollout)
    if trace["belief"].dtype == object:
        kept = [belief if isinstance(belief, str | np.ndarray) else None for belief in trace["belief"]]
        trace["belief"] = object_array(kept)
    return trace


def joined(batches: Sequence[Batch]) -> tuple[Arrays, dict[int, EpisodeLog], Arrays]:
    """The outcomes in the order of scenes and then goals, the logs by their place in that order, and the trace."""
    if not any(len(batch.read) for batch in batches):
        raise AVEError("No scene could be read.")
    batches = [batch for batch in batches if batch.outcomes]
    if not batches:
        raise AVEError("No scene offers an episode of this task.")
    outcomes = _concatenated([batch.outcomes for batch in batches])
    order = np.lexsort((outcomes["goal"], outcomes["scene"]))
    places = np.split(np.argsort(order), np.cumsum([len(batch.outcomes["scene"]) for batch in batches])[:-1])
    logs: dict[int, EpisodeLog] = {}
    for batch, own in zip(batches, places, strict=True):
        logs |= zip(own.tolist(), batch.logs, strict=False)
    return {name: values[order] for name, values in outcomes.items()}, logs, _joined_trace(batches, places)


def _joined_trace(batches: Sequence[Batch], places: Sequence[np.ndarray]) -> Arrays:
    """In the order of episodes, and then of steps."""
    if not batches[0].trace:
        return {}
    widest = max(batch.trace["boxes"].shape[1] for batch in batches)
    traces = []
    for batch, own in zip(batches, places, strict=True):
        boxes = batch.trace["boxes"]
        padded = np.pad(boxes, ((0, 0), (0, widest - boxes.shape[1]), (0, 0)))
        traces.append(batch.trace | {"boxes": padded, "place": own[batch.trace["place"]]})
    trace = _concatenated(traces)
    order = np.lexsort((trace["step"], trace["place"]))
    return {name: values[order] for name, values in trace.items()}


def _concatenated(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Journal:
    """The finished batches of one entry, on disk. `shared` is all else that decides them.

    Nothing is kept unless each part declares a fingerprint. Weights alone won't do, as their code may have been edited.
    """

    def __init__(self, folder: Path | None, entry: Entry, *shared: Any) -> None:
        observers = [setup.observer for setup in (entry.setup, entry.scorer) if setup.observer]
        declared = [entry.policy.fingerprint, entry.setup.task.fingerprint, *shared]
        declared += [observer.spec.fingerprint for observer in observers]
        self.folder = None
        if folder and None not in declared:
            self.folder = folder / digest(code_fingerprint(), shared, entry.identity())

    def read(self, number: int, indices: np.ndarray) -> Batch | None:
        """A batch with scenes skipped is played again, in case they have been mended."""
        if not self.folder:
            return None
        try:
            read, outcomes, logs, trace = _load(self.folder / f"{number}.safetensors")
        except (OSError, SafetensorError):
            return None
        batch = Batch(read, outcomes, [EpisodeLog(*log) for log in logs], trace)
        return batch if np.array_equal(read, indices) else None

    def write(self, number: int, batch: Batch) -> None:
        if self.folder:
            _save(self.folder / f"{number}.safetensors", batch)


def _save(file: Path, batch: Batch) -> None:
    """Arrays of numbers are tensors, and all else is JSON that points to them. Nothing is pickled."""
    tensors: Arrays = {}

    def as_json(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise AVEError(f"A task may keep numbers, text, and arrays or lists of them, not a {type(value).__name__}.")
        if value.dtype.kind not in "biuf":
            return {"$items": value.tolist(), "dtype": value.dtype.str}
        key = str(len(tensors))
        tensors[key] = np.require(value, requirements="C")
        return {"$tensor": key}

    structure = json.dumps(batch, default=as_json)
    with atomic(file) as partial:
        save_file(tensors, partial, {"batch": structure})


def _load(file: Path) -> Any:
    with safe_open(file, "numpy") as stored:

        def from_json(value: dict[str, Any]) -> Any:
            if "$tensor" in value:
                return stored.get_tensor(value["$tensor"])
            if "$items" in value:
                is_text = np.dtype(value["dtype"]).kind == "U"
                return np.array(value["$items"], str) if is_text else object_array(value["$items"])
            return value

        return json.loads(stored.metadata()["batch"], object_hook=from_json)
