"""What a policy is told of the episodes that it plays, what it may ask of them, and what that costs."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ave_agents.policies.moves import Move, checked
from ave_env.episodes import Episodes, observe
from ave_env.geometry import SQUARE, USUAL, Extent, Geometry, Layout, chosen_actions, view_layout
from ave_env.observers import AdaptedObserver, Belief, Beliefs, ObserverSpec, Step, View, ViewBeliefs
from ave_env.support import AVEError, like, to_numpy
from ave_env.tasks import Task

FAR_OUT = 8


@dataclass(frozen=True)
class Briefing:
    """What a policy is told before a batch of episodes. `scenes`, `truth` and the probes are for privileged ones."""

    count: int
    """The number of episodes."""
    budget: int
    """The tokens that each may spend."""
    glimpse_grid: int
    """A glimpse is this many patches wide."""
    rngs: Sequence[np.random.Generator]
    """One for each episode, seeded by the run and the scene, so that batching changes nothing."""
    scenes: Sequence[np.ndarray] | None = None
    """uint8 pixels (H, W, 3), which stand for the unit square. Of a very large scene, an overview."""
    truth: Callable[[], np.ndarray] | None = None
    """Gives the task's truth for each episode."""
    probe: Callable[[Layout], np.ndarray] | None = None
    """The log-likelihood of the truth (B,), were a layout sensed. It costs GFLOPs but no tokens."""
    geometry: Geometry = USUAL
    """The zoom limit and the scenes' shapes, for `glimpse_to_action`."""
    goals: np.ndarray | None = None
    """Each episode's, if the task has any."""
    belief: Callable[[], np.ndarray] | None = None
    """The current belief (B, ...), as the task reads it. Any pass of the observer that it needs is charged."""
    observe: Callable[[Any, Any, Any], Belief] | None = None
    """Runs the observer once on `patches`, `boxes` and a `mask`, such as some of those sensed. The pass is charged.
    A planner has sensed nothing, and so gets neither of these two."""
    goal_names: Sequence[str] | None = None
    """The words that `goals` index."""
    opening_tokens: int = 0
    """What the opening has already spent of the budget; 0 if the episodes have none."""
    probe_next: Callable[[Sequence[Layout]], np.ndarray] | None = None
    """As `probe`, for K candidates for the next step, each tried from the present state: (K, B)."""
    spec: ObserverSpec | None = None
    """The observer's, with the settings in force."""
    sizes: np.ndarray | None = None
    """Each scene's width and height (B, 2) in pixels, if the observer reads views."""
    goal_texts: Sequence[Any] | None = None
    """Each episode's goal in words, such as its question, if the task has any."""
    indices: np.ndarray | None = None
    """Each episode's scene, by its number in the data. It is for privileged policies, as are the next two."""
    scene_names: Sequence[str] | None = None
    """The same by name, with which to look up a recorded gaze."""
    targets: Sequence[np.ndarray] | None = None
    """The x, y, width and height (K, 4) of whatever each episode is about."""
    seen: Callable[[], Sequence[Sequence[View]]] | None = None
    """Each episode's views so far, if the observer reads views. The observer isn't run for this."""
    attention: Callable[[int], np.ndarray | None] | None = None
    """For one episode, a map of where its goal draws such an observer's attention in the first view. That is charged.
    It gives None for an observer that can't tell."""

    def __deepcopy__(self, memo: object) -> "Briefing":
        return self  # A policy keeps its last one, whose functions lead to the whole referee.

    def layout(self, for_extent: Callable[[Extent], np.ndarray]) -> Layout:
        """The boxes (T, 3) that a function gives for a scene's extent, for each episode."""
        if self.geometry.square:
            return Layout.repeat(for_extent(SQUARE), self.count)
        return Layout.stack([for_extent(extent) for extent in self.geometry.extents(self.count).tolist()])

    def views(self, rectangles: np.ndarray, tokens: int | None = None) -> Layout:
        """A step that shows each episode one rectangle (B, 4), or nothing where its row is NaN.

        A view costs at most `tokens`: by default, those of a glimpse.
        """
        assert self.spec
        tokens = self.glimpse_grid**2 if tokens is None else tokens
        nothing = np.zeros((0, 3), np.float32)
        layout = partial(view_layout, tokens=tokens, squashed=self.spec.squashes)
        return Layout.stack([nothing if np.isnan(each).any() else layout(each) for each in rectangles])


class Game:
    """A batch of episodes in play, as `Policy.choose_steps` has it."""

    def __init__(
        self,
        episodes: Episodes,
        briefing: Briefing,
        cells: np.ndarray | None,
        moves_on_partners: Callable[[Any], list[Move]],
    ) -> None:
        self._episodes = episodes
        self._cells = cells
        self._moves_on_partners = moves_on_partners
        self.briefing = replace(briefing, belief=self.belief, observe=self.observe)
        if isinstance(beliefs := episodes.beliefs, ViewBeliefs):
            self.briefing = replace(self.briefing, seen=beliefs.views.tolist, attention=self.attention)
        self.costs = np.zeros(episodes.count)
        """The GFLOPs that the episodes' own beliefs don't count."""

    @property
    def done(self) -> np.ndarray:
        """Which episodes have ended."""
        return self._episodes.done.copy()

    @property
    def spent(self) -> np.ndarray:
        """Each episode's tokens so far."""
        return self._episodes.spent.copy()

    def observation(self) -> Any:
        observation = observe(self._episodes)
        if isinstance(observation, dict):
            return {name: to_numpy(part) for name, part in observation.items()}
        return to_numpy(observation)

    def glimpses(self, actions: Any, who: str) -> Move:
        """The step that these actions ask for."""
        episodes = self._episodes
        rows = np.flatnonzero(~episodes.done)
        if actions is None:
            raise AVEError(f"{who}.act returned None, not actions.")
        try:
            if self._cells is not None:
                actions = chosen_actions(self._cells, actions, episodes.geometry)
            (boxes, mask), stopping = episodes.glimpses(actions, rows)
        except AVEError as error:
            raise type(error)(f"While {who} played: {error}") from None
        if np.abs(to_numpy(actions)[rows, :3]).max() > FAR_OUT:
            message = f"{who} gave actions far outside [-1, 1], which were clipped. Are they in pixels?"
            warnings.warn(message, stacklevel=1)
        layout = Layout(self._for_everyone(boxes, rows), self._for_everyone(mask, rows))
        return Move(layout, self._for_everyone(stopping, rows))

    def charge(self, gflops: np.ndarray | float) -> None:
        """Add a policy's own cost to the episodes that are still going."""
        self.costs += np.where(self._episodes.done, 0, gflops)

    def moves_on_partners(self, policy: Any) -> list[Move]:
        """For each episode, the moves that a policy makes on another scene."""
        return self._moves_on_partners(policy)

    def belief(self) -> np.ndarray:
        return to_numpy(self._episodes.belief().logits).copy()

    def attention(self, row: int) -> np.ndarray | None:
        beliefs = self._episodes.beliefs
        assert isinstance(beliefs, ViewBeliefs)
        goals = self.briefing.goal_texts
        return beliefs.attention(row, goals and goals[row])

    def confidence(self) -> np.ndarray:
        """The observer's (B,), in its present answer."""
        task = self._episodes.task
        if type(task).confidence is Task.confidence:
            raise AVEError(f"A policy can't stop when sure: the task scored by {task.metric} has no confidence.")
        return to_numpy(task.confidence(self._episodes.belief().logits))

    def beliefs_after(self, candidates: Sequence[Layout]) -> Iterator[np.ndarray]:
        """The belief after each candidate for the next step. The episodes are left as they were.

        Each is charged as though it were sensed from the start, since the saved state is only a cache.
        """
        episodes = self._episodes
        beliefs = episodes.beliefs
        if not isinstance(beliefs, Beliefs):
            raise AVEError(f"Glimpses can't be tried out with {episodes.setup.spec.name}. Its oracle is box-oracle.")
        rows = np.flatnonzero(~episodes.done)
        state = episodes.state()
        passes = [list(counts) for counts in beliefs.passes]
        unneeded = 0 if beliefs.observer.keeps_state else beliefs.gflops()
        for candidate in candidates:
            boxes, mask = checked(candidate, episodes.count, episodes.rules.budget, "A probe")
            episodes.step(Layout(boxes[rows], mask[rows]), rows)
            belief = self.belief()
            self.costs[rows] += (beliefs.gflops() - unneeded)[rows]
            episodes.restore(state)
            beliefs.passes = [list(counts) for counts in passes]
            yield belief

    def observe(self, patches: Any, boxes: Any, mask: Any) -> Belief:
        """The observer's belief from arrays of the policy's own. An episode with no patch gets zeros."""
        episodes = self._episodes
        if not episodes.setup.adapted:
            raise AVEError(f"briefing.observe takes patches, and {episodes.setup.spec.name} reads views.")
        observer = AdaptedObserver(episodes.setup.observer)  # The task's own may keep only a part of the logits.
        side = episodes.setup.spec.patch_size
        patches, boxes, mask = map(to_numpy, (patches, boxes, mask))
        shapes = (*mask.shape, side, side, 3), (*mask.shape, 3), (episodes.count,)
        if (patches.shape, boxes.shape, mask.shape[:-1]) != shapes or (patches.dtype, mask.dtype) != (np.uint8, bool):
            raise AVEError(
                f"briefing.observe takes uint8 patches ({episodes.count}, T, {side}, {side}, 3), boxes "
                f"({episodes.count}, T, 3) and a boolean mask ({episodes.count}, T)."
            )
        rows = np.flatnonzero(mask.any(1))
        if not len(rows):
            raise AVEError("briefing.observe was given no patch. Call it once something has been sensed.")
        self.costs[rows] += observer.observer.gflops(mask[rows].sum(1)) * ~episodes.done[rows]
        patches, boxes, mask = (like(part[rows], episodes.boxes) for part in (patches, boxes.astype(np.float32), mask))
        belief = observer.belief_of(Step(patches, boxes, mask), episodes.sought(rows), tokens=True)
        parts = (None if part is None else to_numpy(part).astype(np.float32) for part in belief)
        return Belief(*(None if part is None else self._for_everyone(part, rows) for part in parts))

    def _for_everyone(self, part: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The values of these rows, with zeros for the other episodes."""
        whole = np.zeros((self._episodes.count, *part.shape[1:]), part.dtype)
        whole[rows] = part
        return whole
