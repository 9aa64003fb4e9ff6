"""Plays any policy on a batch of scenes, under one token count and with no leaks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ave_agents.policies import Briefing, Game, Move, Policy, checked, in_steps
from ave_agents.referee.needs import pyramid_of, rules_for, step_tokens
from ave_agents.referee.partners import handed_over, partner_of
from ave_agents.referee.rollout import Rollout, play_out, split_steps
from ave_env.episodes import Episodes, Rules, Setup, observation_space
from ave_env.geometry import MAX_PATCHES, Layout, Perturbation
from ave_env.observers import Beliefs
from ave_env.scenes import Scene
from ave_env.sensor import scene_size
from ave_env.support import first_draws, fresh_copy, to_numpy
from ave_env.tasks import Sensed, outcomes_of


class Referee:
    """Holds a batch of scenes in the cache until it is closed, and plays every episode that they offer.

    Use it in a `with` block.
    """

    def __init__(
        self,
        setup: Setup,
        indices: np.ndarray,
        seed: int = 0,
        glimpse_grid: int | None = None,
        goal: int | None = None,
        noise: Perturbation | None = None,
        opening_grid: int | None = None,
    ) -> None:
        """With `goal`, the first scene offers only that episode."""
        self.setup = setup
        self.seed = seed
        self.noise = noise
        self.glimpse_grid = glimpse_grid
        self.opening_grid = opening_grid
        self._slots = setup.cache.acquire(indices)
        offered = [
            (scene, own)
            for place, scene in enumerate(setup.cache.scenes[self._slots])
            for own in (setup.task.offered(scene) if place or goal is None else [goal])
        ]
        self.scenes: list[Scene] = [scene for scene, _ in offered]
        """One for each episode, as are `indices` and `goals`."""
        self.indices = np.array([scene.index for scene in self.scenes], np.int64)
        self.goals = np.array([own for _, own in offered], np.int64)
        self.count = len(offered)
        slot_of = dict(zip(indices.tolist(), self._slots.tolist(), strict=True))
        self.geometry = setup.geometry_of(np.array([slot_of[scene.index] for scene in self.scenes], np.int64))
        self._truth: np.ndarray | None = None
        self._answers: dict[Any, tuple[Any, ...]] = {}
        # By identity, as a dataclass has no hash. Holding the policy keeps its identity from being reused.
        self._played: dict[tuple[int, int], tuple[Policy, Rollout]] = {}

    def __enter__(self) -> "Referee":
        return self

    def __exit__(self, *_: object) -> None:
        self.setup.cache.release(self._slots)

    def truth(self) -> np.ndarray:
        if self._truth is None:
            self._truth = self.setup.task.truths(self.scenes, self.goals)
        return self._truth.copy()

    def outcomes(self, rollout: Rollout) -> dict[str, np.ndarray]:
        """The task's outcomes of these episodes, with their costs."""
        task = self.setup.task
        path = Sensed(*rollout.layout, self.goals, self.geometry, rollout.steps)
        scored = outcomes_of(task, rollout.belief, self.truth(), self.scenes, self.goals)
        scored |= task.tally_path(path, self.truth(), self.scenes)
        return scored | self._sensing_costs(rollout.tokens) | {"gflops": rollout.gflops, "too_close": rollout.too_close}

    def _sensing_costs(self, tokens: np.ndarray) -> dict[str, np.ndarray]:
        return {"tokens": tokens, "pixels": tokens * self.setup.spec.patch_size**2}

    def play(self, policy: Policy, budget: int) -> Rollout:
        """A policy is played once at each budget, however often that is asked for."""
        if (key := (id(policy), budget)) not in self._played:
            with self._game(policy, budget) as (episodes, game):
                rollout = self._rollout(episodes, policy.choose_steps(game), share=True)
            self._played[key] = policy, rollout._replace(gflops=rollout.gflops + game.costs)
        return self._played[key][1]

    def replay(self, layout: Layout, steps: np.ndarray) -> Rollout:
        """A rollout's patches again, in exactly its steps. They have been through any noise already."""
        return self.sense_moves([*map(Move, split_steps(layout, steps))], share=True)

    def sense(self, layout: Layout, step_tokens: int | None = None, opening_tokens: int = 0) -> Rollout:
        """A layout of the caller's own, cut into steps as `in_steps` does."""
        return self.sense_moves(in_steps(layout, step_tokens, opening_tokens))

    def sense_moves(self, moves: Sequence[Move], noise: Perturbation | None = None, share: bool = False) -> Rollout:
        """With `share`, the answer is kept for whoever senses the same patches."""
        tokens = np.sum([move.layout.mask.sum(1) for move in moves], axis=0)
        with self._episodes(_unobserved(Rules(max(1, int(tokens.max())), 1, noise=noise))) as episodes:
            return self._rollout(episodes, moves, share)

    def trace(self, rollout: Rollout) -> dict[str, np.ndarray]:
        """The outcomes after each step of each episode, with its `place` in the batch, `step`, `boxes` and `belief`.

        The steps are sensed again, and that is not charged.
        """
        layouts = split_steps(rollout.layout, rollout.steps)
        widest = max(layout.mask.shape[1] for layout in layouts)
        records = []

        def recorded(episodes: Episodes) -> Iterator[Move]:
            for step, layout in enumerate(layouts):
                yield Move(layout)
                rows = np.flatnonzero((rollout.steps == step).any(1) | (step == 0))
                belief = to_numpy(episodes.belief(rows).logits)[rows]
                scenes = [self.scenes[row] for row in rows]
                record = outcomes_of(self.setup.task, belief, self.truth()[rows], scenes, self.goals[rows])
                record |= {"place": rows, "step": np.full(len(rows), step + 1), "belief": belief}
                record["boxes"] = np.pad(layout.boxes[rows], ((0, 0), (0, widest - layout.mask.shape[1]), (0, 0)))
                record |= self._sensing_costs(((rollout.steps >= 0) & (rollout.steps <= step)).sum(1)[rows])
                records.append(record)

        with self._episodes(_unobserved(Rules(max(1, int(rollout.tokens.max())), 1))) as episodes:
            moves = recorded(episodes)
            play_out(episodes, moves)
            next(moves, None)  # The loop leaves at the last step, which is still to be recorded.
        return {name: np.concatenate([record[name] for record in records]) for name in records[0]}

    def _rollout(self, episodes: Episodes, moves: Iterable[Move], share: bool) -> Rollout:
        taken: list[Move] = []
        path = play_out(episodes, moves, taken)
        belief, summary, gflops = self._answer(episodes, path, share)
        too_close = np.zeros(self.count, bool)
        for move in taken:
            too_close |= (self.geometry.too_close(move.layout.boxes[..., 2]) & move.layout.mask).any(1)
        assert path.steps is not None
        return Rollout(path.layout, path.steps, belief, summary, episodes.spent, gflops, too_close, taken)

    def _answer(self, episodes: Episodes, path: Sensed, share: bool) -> tuple[Any, ...]:
        """Policies often coincide, as CENTRAL and GRID do, and then one pass of the observer serves both."""
        beliefs = episodes.beliefs
        assert beliefs
        key = None
        if share and isinstance(beliefs, Beliefs) and not any(beliefs.passes):
            key = path.boxes.tobytes(), path.mask.tobytes(), beliefs.with_tokens
        if key in self._answers:
            return self._answers[key]
        belief, summary = (None if part is None else to_numpy(part) for part in episodes.belief()[:2])
        answer = belief, summary, beliefs.gflops()
        if key:
            self._answers[key] = answer
        return answer

    def rules(self, policy: Policy, budget: int) -> Rules:
        return rules_for(policy, self.setup, budget, self.glimpse_grid, self.noise, self.opening_grid)

    @contextmanager
    def _game(self, policy: Policy, budget: int) -> Iterator[tuple[Episodes, Game]]:
        rules = self.rules(policy, budget)
        with self._episodes(rules if policy.gets_observations else _unobserved(rules)) as episodes:
            if policy.gets_observations:
                observation_space(episodes)  # refuses an observation that this observer can't give
            cells = pyramid_of(rules, self.setup)
            game = Game(episodes, self._briefing(rules), cells, partial(self._moves_on_partners, budget))
            if policy.privileged:
                game.briefing = self._privileged(game, rules, step_tokens(policy, rules))
            yield episodes, game

    def _briefing(self, rules: Rules) -> Briefing:
        """Whatever can be written to is a copy, so that no policy changes what its rivals get."""
        # Seeded through a draw, as a generator's seed can be read back, and an index often tells the class.
        episodes = zip(self.indices.tolist(), self.goals.tolist(), strict=True)
        seeds = (np.random.SeedSequence([self.seed, *episode]).generate_state(4) for episode in episodes)
        task = self.setup.task
        texts = task.goal_texts(self.scenes, self.goals)
        return Briefing(
            self.count,
            rules.budget,
            rules.glimpse_grid,
            [*map(np.random.default_rng, seeds)],
            geometry=deepcopy(self.geometry),
            goals=None if task.goal_names is None else self.goals.copy(),
            goal_names=None if task.goal_names is None else tuple(task.goal_names),
            opening_tokens=rules.spent_at_start,
            spec=self.setup.spec,
            # Only where views are cut in pixels, as the size of a cropped photograph could tell its class.
            sizes=np.array([*map(scene_size, self.scenes)]) if self.setup.reads_views else None,
            goal_texts=None if texts is None else tuple(texts),
        )

    def _privileged(self, game: Game, rules: Rules, tokens_in_a_step: int) -> Briefing:
        task = self.setup.task

        def probe(layout: Layout) -> np.ndarray:
            layout = checked(layout, self.count, max(rules.budget, MAX_PATCHES), "A probe")
            at_once = tokens_in_a_step == rules.budget
            moves = in_steps(layout, None if at_once else tokens_in_a_step, rules.spent_at_start)
            rollout = self.sense_moves(moves, rules.noise)
            game.costs += rollout.gflops
            return task.log_likelihood(rollout.belief, self.truth())

        def probe_next(candidates: Sequence[Layout]) -> np.ndarray:
            truth = self.truth()
            return np.stack([task.log_likelihood(belief, truth) for belief in game.beliefs_after(candidates)])

        copies = {scene: to_numpy(scene.pixels).copy() for scene in set(self.scenes)}
        episodes = zip(self.scenes, self.goals.tolist(), strict=True)
        return replace(
            game.briefing,
            scenes=[copies[scene] for scene in self.scenes],
            truth=self.truth,
            probe=probe,
            probe_next=probe_next,
            indices=self.indices.copy(),
            scene_names=[self.setup.source.name(index) for index in self.indices.tolist()],
            targets=[task.targets(scene, task.offered(scene).get(goal, goal)).copy() for scene, goal in episodes],
        )

    @contextmanager
    def _episodes(self, rules: Rules) -> Iterator[Episodes]:
        """On scene i, the noise is what an environment gives after `reset(seed=seed + i)`."""
        episodes = Episodes(self.setup, rules, self.count)
        seeds = first_draws(self.indices.astype(np.uint64) + np.uint64(self.seed % 2**64))
        try:
            episodes.reset(episodes.everyone, self.indices, seeds, self.goals)
            yield episodes
        finally:
            episodes.release(episodes.everyone)

    def _moves_on_partners(self, budget: int, policy: Policy) -> list[Move]:
        partners = {index: partner_of(self.setup, index) for index in dict.fromkeys(self.indices.tolist())}
        scenes = np.unique(list(partners.values()))
        # The policy itself would remember scenes on which it is yet to be scored.
        player = fresh_copy(policy, [self.setup.observer])
        moves: list[Move] = []
        with (
            Referee(self.setup, scenes, self.seed, self.glimpse_grid, None, self.noise, self.opening_grid) as other,
            other._game(player, budget) as (episodes, game),
        ):
            play_out(episodes, player.choose_steps(game), moves)
        # A scene's nth goal gets its partner's nth.
        rows = []
        for scene, goal in zip(self.scenes, self.goals.tolist(), strict=True):
            offered = np.flatnonzero(other.indices == partners[scene.index])
            rows.append(offered[list(self.setup.task.offered(scene)).index(goal) % len(offered)])
        glimpse_tokens = self.rules(policy, budget).glimpse_tokens
        return [handed_over(move, rows, glimpse_tokens, other.geometry, self.geometry, self.setup) for move in moves]


def _unobserved(rules: Rules) -> Rules:
    """The same, for steps of any size. No one is shown an observation, so cached encodings can skip the sensor."""
    opening_grid = rules.opening_grid or rules.glimpse_grid
    return replace(rules, glimpse_grid=1, observation="features", reward=None, stop=False, opening_grid=opening_grid)
