"""The batched core: B episodes on preallocated arrays, which may be NumPy's or torch's.

Pixels, boxes and beliefs live on the setup's device. The bookkeeping (who is done, what is spent)
stays in NumPy, so that no decision waits for a GPU.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ave_env.episodes.rewards import AT_THE_END, Transition, paid, resolve_reward, sparse
from ave_env.episodes.rules import FROM_PATCHES, Rules
from ave_env.episodes.setup import Setup
from ave_env.geometry import Geometry, Layout, Perturbation, action_to_glimpse, outside, split
from ave_env.observers import Belief, Beliefs, Opening, Step, Uncut, ViewBeliefs
from ave_env.scenes import Scene
from ave_env.sensor import Canvases, mark_seen, sense_into
from ave_env.support import Array, AVEError, copied, like, namespace, scramble, to_numpy, zeros
from ave_env.tasks import Sensed

NO_GOAL = -1


class Episodes:
    def __init__(self, setup: Setup, rules: Rules, count: int, drawn: bool = False) -> None:
        """Episodes that are `drawn` hold patches and attention whatever the observation."""
        self.setup = setup
        self.task = setup.task
        self.rules = rules
        self.count = count
        self.everyone = np.arange(count)
        self.perturbation: Perturbation | None = rules.noise
        needs_patches = not setup.reads_views and (drawn or not setup.caches_encodings)
        self.keeps_patches = needs_patches or rules.observation in FROM_PATCHES
        rules.require_within_limits(setup, self.keeps_patches)

        side = setup.spec.patch_size
        self.patches = zeros((count, rules.budget * self.keeps_patches, side, side, 3), "uint8", setup.device)
        self.boxes = zeros((count, rules.budget, 3), "float32", setup.device)
        self.cpu_boxes = self.boxes if setup.device is None else np.zeros((count, rules.budget, 3), np.float32)
        """The same, so that nothing need wait for the device to read them."""
        self.mask = np.zeros((count, rules.budget), bool)
        self.spent = np.zeros(count, np.int64)
        """Tokens paid for. A noisy sensor loses some, so the mask may hold fewer."""
        self.steps = np.zeros(count, np.int64)
        self.done = np.ones(count, bool)
        self.indices = np.full(count, -1, np.int64)
        self.goals = np.zeros(count, np.int64)
        self.seeds = np.zeros(count, np.uint64)
        self.slots = np.zeros(count, np.int64)
        self.openings = np.full(count, None, object)
        """Each episode's first step, for an observer whose encodings are cached."""
        self._truths = np.zeros(0)
        self._truth_known = np.zeros(count, bool)

        paints = rules.observation == "canvas" and setup.device is None
        self.canvases = Canvases(count, rules.canvas_size) if paints else None
        self.beliefs: Beliefs | ViewBeliefs | None = None
        if setup.view_reader:
            self.beliefs = ViewBeliefs(setup.view_reader, count)
        elif observer := setup.adapted:
            prior = like(np.asarray(self.task.prior(), np.float32), self.boxes)
            tokens = rules.observation == "token_features"
            self.beliefs = Beliefs(observer, self._read, prior, count, rules.budget, tokens, drawn, setup.device)
        self.sharpness: np.ndarray | None = None
        """How sharply each place of the task's map has been seen (B, M, M), if the observation needs that."""
        if rules.observation == "map" and setup.has_map:
            first_map: Array = self.task.map(setup.first_belief())
            self.sharpness = np.zeros((count, *first_map.shape[1:]), np.float32)
        self.reward = resolve_reward(rules.reward, self.beliefs is not None)
        if self.task.without_truth and not callable(rules.reward):
            self.reward = None
        if self.beliefs and self.reward:
            self._before = namespace(self.boxes).zeros_like(self.beliefs.held.logits)

    @property
    def geometry(self) -> Geometry:
        """The zoom limit, and the shape of each episode's scene."""
        return self.setup.geometry_of(self.slots)

    def scenes(self, rows: np.ndarray) -> list[Scene]:
        return self.setup.cache.scenes[self.slots[rows]].tolist()

    def reset(
        self,
        rows: np.ndarray,
        indices: np.ndarray,
        seeds: np.ndarray,
        goals: np.ndarray | None = None,
        must_offer: np.ndarray | bool = False,
    ) -> np.ndarray:
        """Begin an episode in each of `rows`, on scene `indices[i]`, with a goal that is given or that its seed picks.

        Returns a mask of the rows that began. The others' scenes offer no such episode, and they stay as they were.
        Where the task takes any goal, a scene need offer a given one only with `must_offer`.
        """
        slots = self.setup.cache.acquire(indices)
        began = np.zeros(len(rows), bool)
        try:
            chosen = self._goals(slots, seeds, goals)
            goals = np.where(must_offer, chosen, goals) if goals is not None and self.task.takes_any_goal else chosen
            began = goals != NO_GOAL
        finally:
            self.setup.cache.release(slots[~began])
        if began.any():
            self._begin(*(values[began] for values in (rows, slots, indices, seeds, goals)))
        return began

    def _goals(self, slots: np.ndarray, seeds: np.ndarray, wanted: np.ndarray | None) -> np.ndarray:
        offers = [list(self.task.offered(scene)) for scene in self.setup.cache.scenes[slots]]
        if wanted is not None:
            goals = [goal if goal in offer else NO_GOAL for goal, offer in zip(wanted.tolist(), offers, strict=True)]
        else:
            draws = zip(scramble(seeds).tolist(), offers, strict=True)
            goals = [offer[bits % len(offer)] if len(offer) else NO_GOAL for bits, offer in draws]
        return np.array(goals, np.int64)

    def _begin(
        self, rows: np.ndarray, slots: np.ndarray, indices: np.ndarray, seeds: np.ndarray, goals: np.ndarray
    ) -> None:
        self.release(rows)
        self.slots[rows] = slots
        self.indices[rows] = indices
        self.seeds[rows] = seeds
        self.goals[rows] = goals
        self.openings[rows] = None
        at = like(rows, self.boxes)
        used = int(self.spent[rows].max())
        self.patches[at, :used] = 0
        self.boxes[at, :used] = 0
        self.cpu_boxes[rows, :used] = 0
        self.mask[rows, :used] = False
        for record in (self.spent, self.steps, self.done, self._truth_known, self.sharpness):
            if record is not None:
                record[rows] = 0
        if self.sharpness is not None and not (geometry := self.setup.geometry_of(slots)).square:
            self.sharpness[rows] = outside(geometry.extent, self.sharpness.shape[-1])  # Nothing is left to see there.
        for holder in (self.beliefs, self.canvases):
            if holder:
                holder.reset(rows)
        if self.rules.opening:
            self._sense(self.rules.opening_layout(self.setup.geometry_of(slots), len(rows)), rows)
            self.done[rows] = self._is_spent(rows)

    def _is_spent(self, rows: np.ndarray) -> np.ndarray:
        return self.spent[rows] + self.rules.glimpse_tokens > self.rules.budget

    def release(self, rows: np.ndarray) -> None:
        """End these episodes and give their scenes back to the cache."""
        self.setup.cache.release(self.slots[rows[self.indices[rows] >= 0]])
        self.indices[rows] = -1
        self.done[rows] = True

    def _changing(self) -> dict[str, Array]:
        """Every array that a step changes, and that can't be found again from the others."""
        names = "patches", "boxes", "mask", "spent", "steps", "done", "indices", "goals", "seeds", "sharpness"
        arrays = {name: getattr(self, name) for name in (*names, "openings", "cpu_boxes")}
        if self.beliefs:
            arrays |= self.beliefs.changing()
        if self.beliefs and self.reward:
            arrays["before"] = self._before
        return {name: array for name, array in arrays.items() if array is not None}

    def state(self) -> dict[str, Array]:
        return {name: copied(array) for name, array in self._changing().items()}

    def restore(self, state: dict[str, Array]) -> None:
        arrays = self._changing()
        if _shapes(arrays) != _shapes(state):
            raise AVEError("That state is from an environment with other settings.")
        begun = np.flatnonzero(state["indices"] >= 0)
        slots = self.setup.cache.acquire(state["indices"][begun])
        self._truth_known &= (self.indices == state["indices"]) & (self.goals == state["goals"])
        self.release(self.everyone)
        self.slots[begun] = slots
        for name, array in arrays.items():
            array[...] = like(state[name], array)
        if self.canvases:
            self.canvases.reset(self.everyone)

    def act(self, actions: Array, rows: np.ndarray) -> Array:
        """Take the glimpses that `actions` (B, 3 or 4) ask for, in `rows` alone. Returns rewards (B,)."""
        layout, stopping = self.glimpses(actions, rows)
        return self.step(layout, rows, stopping)

    def glimpses(self, actions: Array, rows: np.ndarray) -> tuple[Layout, np.ndarray]:
        """The patches that `actions` ask for in `rows`, and which of those episodes stop instead."""
        shape = (self.count, self.rules.action_size)
        try:
            actions = to_numpy(actions).astype(np.float64)
        except (TypeError, ValueError):
            raise AVEError(f"Actions must be numbers, in an array of shape {shape}.") from None
        if actions.shape != shape:
            raise AVEError(f"Actions must have shape {shape}, not {actions.shape}: {self.rules.action_words}.")
        if not np.isfinite(actions := actions[rows]).all():
            raise AVEError("An action holds NaN or infinity. Check the policy for divergence.")
        stopping = actions[:, 3] > 0 if self.rules.stop else np.zeros(len(rows), bool)
        grid = self.rules.glimpse_grid
        geometry = self.setup.geometry_of(self.slots[rows])
        boxes = split(action_to_glimpse(actions, grid, geometry), grid).astype(np.float32)
        return Layout(boxes, np.repeat(~stopping[:, None], grid**2, axis=1)), stopping

    def step(
        self, layout: Layout, rows: np.ndarray, last: np.ndarray | bool = False, words: np.ndarray | None = None
    ) -> Array:
        """Sense a layout, one scene of it for each of `rows`; `last` ends them. Returns rewards (B,).

        An observer that reads views gets `words`, an object for each of `rows`, with them.
        """
        if self.done[rows].any():
            cause = "hasn't begun" if (self.indices[rows] < 0).any() else "has ended"
            raise AVEError(f"The episode {cause}: call reset() before step().")
        cost = layout.mask.sum(1)
        if (self.spent[rows] + cost > self.rules.budget).any():
            raise AVEError(f"{(self.spent[rows] + cost).max()} tokens would exceed the budget of {self.rules.budget}.")
        self._keep_belief_before(rows)
        self._sense(layout, rows, words)
        self.steps[rows] += 1
        self.done[rows] = last | self._is_spent(rows)
        return self._rewards(rows, cost)

    def _keep_belief_before(self, rows: np.ndarray) -> None:
        """What the reward will count from: this step's start or, for one paid at the end, the first step's."""
        if self.reward is None or self.reward is sparse:
            return
        rows = rows[self.steps[rows] == 0] if self.reward in AT_THE_END else rows
        at = like(rows, self.boxes)
        self._before[at] = self.belief(rows).logits[at]

    def _rewards(self, rows: np.ndarray, cost: np.ndarray) -> Array:
        prices = np.zeros(self.count, np.float32)
        prices[rows] -= self.rules.token_price * cost
        rewards = like(prices, self.boxes)
        rows = rows[self.done[rows]] if self.reward in AT_THE_END else rows
        if self.reward is not None and len(rows):
            at = like(rows, rewards)
            truth = like(self.truth(rows), rewards)
            step = Transition(
                self.task, self._before[at], self.belief(rows).logits[at], truth, like(self.done[rows], rewards)
            )
            rewards[at] += paid(self.reward, step)
        return rewards

    def _sense(self, layout: Layout, rows: np.ndarray, words: np.ndarray | None = None) -> None:
        places = self.spent[rows, None] + layout.mask.cumsum(1) - 1
        cost = layout.mask.sum(1)
        layout = self._perturbed(layout, rows)
        self.spent[rows] += cost
        owners = rows[layout.mask.nonzero()[0]]
        boxes = layout.boxes[layout.mask]
        tokens = places[layout.mask]
        self.cpu_boxes[owners, tokens] = boxes
        if self.boxes is not self.cpu_boxes:
            self.boxes[like(owners, self.boxes), like(tokens, self.boxes)] = like(boxes, self.boxes)
        self.mask[owners, tokens] = True
        if self.keeps_patches:
            scenes = self.setup.cache.batch(self.slots)
            sense_into(self.patches, owners, tokens, scenes, boxes, self.setup.spec.resampling)
        if self.sharpness is not None:
            mark_seen(self.sharpness, owners, boxes, self.setup.geometry.sharpness(boxes[:, 2]))
        if isinstance(self.beliefs, ViewBeliefs):
            self.beliefs.add(rows, self.scenes(rows), layout, words)
        elif self.beliefs and self.beliefs.observer.keeps_state:
            sensed = layout.mask.any(1)
            self._update(rows[sensed], Layout(*(part[sensed] for part in layout)), places[sensed])
        elif self.beliefs:  # It is handed all the patches, once a belief is asked for.
            self.beliefs.stale[owners] = True

    def _update(self, rows: np.ndarray, layout: Layout, places: np.ndarray) -> None:
        """Hand a stateful observer the new patches, at once, so that it never gets two steps' together."""
        assert isinstance(self.beliefs, Beliefs)
        if not len(rows):
            return
        if self.setup.caches_encodings:
            step = Step(self._uncut(rows, layout), *layout)
        else:
            mask = like(layout.mask, self.boxes)
            patches = self.patches[like(rows[:, None], mask), like(places, mask)] * mask[..., None, None, None]
            step = Step(patches, *layout)
        self.beliefs.advance(rows, step, layout.mask, places, self.sought(rows))

    def _uncut(self, rows: np.ndarray, layout: Layout) -> Uncut:
        is_opening = np.equal(self.openings[rows], None)  # type: ignore[call-overload]
        for place in np.flatnonzero(is_opening).tolist():
            self.openings[rows[place]] = Opening(layout.boxes[place, layout.mask[place]])
        slots = self.slots[rows]
        return Uncut(
            [scene.key for scene in self.scenes(rows)],
            lambda places, chosen: self.setup.patches(slots[places], chosen),
            self.openings[rows].tolist(),
            is_opening,
            self.spent[rows] == self.rules.budget,
        )

    def _perturbed(self, layout: Layout, rows: np.ndarray) -> Layout:
        if self.perturbation is None or not len(rows):
            return layout
        each = []
        for boxes, mask, seed, spent in zip(*layout, self.seeds[rows], self.spent[rows], strict=True):
            lost = self.perturbation.lost_between(spent, spent + mask.sum(), rounding=int(seed) / 2**64)
            each.append(self.perturbation(Layout(boxes, mask), np.random.default_rng([seed, spent]), lost))
        return Layout(*map(np.stack, zip(*each, strict=True)))

    def _read(self, logits: Array, rows: np.ndarray) -> Array:
        parts = [self.boxes, like(self.mask, self.boxes), like(self.goals, self.boxes)]
        boxes, mask, goals = (part[like(rows, part)] for part in parts) if len(rows) < self.count else parts
        return self.task.read(logits, Sensed(boxes, mask, goals, self.setup.geometry_of(self.slots[rows])))

    def belief(self, rows: np.ndarray | None = None) -> Belief:
        """Every episode's belief, of which those in `rows` are sure to be current. Don't write to it.

        Its `logits` are what the task reads from the observer's.
        """
        assert self.beliefs
        rows = self.everyone if rows is None else rows
        stale = rows[self.beliefs.stale[rows]]
        if len(stale) and isinstance(self.beliefs, ViewBeliefs):
            beliefs = self.beliefs.advance(stale, self.task.goal_texts(self.scenes(stale), self.goals[stale]))
            self.beliefs.held.logits[stale] = self.task.read(beliefs, self.sensed(stale))
        elif len(stale) and isinstance(self.beliefs, Beliefs):
            used = int(np.flatnonzero(self.mask[stale].any(0))[-1]) + 1
            mask = self.mask[stale, :used]
            so_far = Step(self.patches[like(stale, self.boxes), :used], self.cpu_boxes[stale, :used], mask)
            self.beliefs.advance(stale, so_far, mask, np.broadcast_to(np.arange(used), mask.shape), self.sought(stale))
        return self.beliefs.held

    def sought(self, rows: np.ndarray) -> Sequence[Any] | None:
        """These episodes' goals, as an observer that takes any is told them."""
        takes_goals = self.setup.adapted and self.setup.adapted.takes_goals
        return self.task.goal_texts(self.scenes(rows), self.goals[rows]) if takes_goals else None

    def sensed(self, rows: np.ndarray) -> Sensed:
        """What these episodes have done so far, as NumPy arrays that are as wide as the most tokens spent."""
        used = max(1, int(self.spent[rows].max()))
        geometry = self.setup.geometry_of(self.slots[rows])
        return Sensed(self.cpu_boxes[rows, :used], self.mask[rows, :used], self.goals[rows], geometry)

    def has_truth(self, rows: np.ndarray) -> np.ndarray:
        """Which of these episodes have a goal that their scene offers, and so can be scored."""
        if self.task.without_truth or not self.task.takes_any_goal:
            return np.full(len(rows), not self.task.without_truth)
        each = zip(self.scenes(rows), self.goals[rows].tolist(), strict=True)
        return np.array([goal in self.task.offered(scene) for scene, goal in each], bool)

    def truth(self, rows: np.ndarray) -> np.ndarray:
        """Found once in an episode, when first asked for."""
        if len(unknown := rows[~self._truth_known[rows]]):
            found = self.task.truths(self.scenes(unknown), self.goals[unknown])
            if not len(self._truths):
                self._truths = np.zeros((self.count, *found.shape[1:]), found.dtype)
            if found.shape[1:] != self._truths.shape[1:]:
                raise AVEError(f"{type(self.task).__name__}.truth must give one shape in every episode. Pad it.")
            self._truths = self._truths.astype(np.promote_types(self._truths.dtype, found.dtype), copy=False)
            self._truths[unknown] = found
            self._truth_known[unknown] = True
        return self._truths[rows]


def _shapes(arrays: dict[str, Array]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(array.shape) for name, array in arrays.items()}
