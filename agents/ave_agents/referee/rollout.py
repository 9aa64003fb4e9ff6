"""The one loop that plays episodes, and what it records."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ave_agents.policies import Move
from ave_env.episodes import Episodes
from ave_env.geometry import Layout
from ave_env.tasks import Sensed

UNPAID = -1


class Rollout(NamedTuple):
    """What came of playing a batch of episodes."""

    layout: Layout
    """The patches as they were sensed, end to end. One that a noisy sensor lost keeps its place, unmarked."""
    steps: np.ndarray
    """The step (B, T), from 0, in which each token was paid for, or `UNPAID`."""
    belief: np.ndarray
    """As the task reads it."""
    summary: Any
    tokens: np.ndarray
    gflops: np.ndarray
    """Every observer pass that the decisions and the answer needed, plus the policy's network."""
    too_close: np.ndarray
    """Which episodes asked for patches past the zoom limit."""
    moves: Sequence[Move] = ()
    """As they were asked for, before any noise, and without an opening. An episode that had ended has no patches."""


def play_out(episodes: Episodes, moves: Iterable[Move], taken: list[Move] | None = None) -> Sensed:
    """Step episodes that have just begun, until they have all ended or the moves run out. Returns their path.

    Each move is added to `taken`, if that is given.
    """
    spent = [np.zeros_like(episodes.spent), episodes.spent.copy()]  # An opening is the first step.
    for layout, last, words in () if episodes.done.all() else moves:
        rows = np.flatnonzero(~episodes.done)
        if taken is not None:
            taken.append(Move(Layout(layout.boxes, layout.mask & ~episodes.done[:, None]), last, words))
        ends = np.broadcast_to(last, episodes.count)[rows]
        episodes.step(Layout(layout.boxes[rows], layout.mask[rows]), rows, ends, None if words is None else words[rows])
        spent.append(episodes.spent.copy())
        if episodes.done.all():
            break
    path = episodes.sensed(episodes.everyone)
    steps = np.full(path.mask.shape, UNPAID)
    for own, costs in zip(steps, np.diff(spent, axis=0).T, strict=True):
        paid = costs[costs > 0]
        own[: paid.sum()] = np.arange(len(paid)).repeat(paid)
    return path._replace(steps=steps)


def split_steps(layout: Layout, steps: np.ndarray) -> list[Layout]:
    """A rollout's layout, cut into its steps. Each is as wide as the most tokens that an episode paid for in it."""
    step_count = max(1, int(steps.max()) + 1)
    counts = np.stack([np.bincount(own[own != UNPAID], minlength=step_count) for own in steps])  # (B, steps)
    starts = counts.cumsum(1) - counts
    layouts = []
    for start, count in zip(starts.T[..., None], counts.T[..., None], strict=True):
        offsets = np.arange(max(1, int(count.max())))
        places = np.minimum(start + offsets, steps.shape[1] - 1)
        mask = np.take_along_axis(layout.mask, places, 1) & (offsets < count)
        layouts.append(Layout(np.take_along_axis(layout.boxes, places[..., None], 1) * mask[..., None], mask))
    return layouts
