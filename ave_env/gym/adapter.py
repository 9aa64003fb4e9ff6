"""What the single and the vector environment share: drawing scenes, `info` and rendering."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers.array_conversion import array_conversion

from ave_env.episodes import Observation, observation_space, observe
from ave_env.gym.keywords import already_open, open_episodes
from ave_env.scenes import SceneSource
from ave_env.support import Array, AVEError, like, namespace, require_count, scramble, to_numpy
from ave_env.tasks import Task

RENDER_FPS = 4
RESET_OPTIONS = ("scene", "goal")
MOST_EMPTY = 5000
"""A reset gives up after so many different scenes that offer no episode."""


class Schedule:
    """Which scene each episode gets: uniform draws with replacement, from its row's seed and how many came before.

    As later draws are known, their scenes can be decoded ahead.
    """

    def __init__(self, count: int, scenes: int) -> None:
        self.scenes = np.uint64(scenes)
        self.counters = np.zeros(count, np.uint64)
        self.seeded = np.zeros(count, bool)
        self.depth = np.arange(max(1, 8 // count), dtype=np.uint64)

    def seed(self, rows: np.ndarray, seeds: list[int]) -> None:
        for seed in seeds:
            require_count("seed", seed, low=0)
        self.counters[rows] = scramble(np.array([int(seed) % 2**64 for seed in seeds], np.uint64))
        self.seeded[rows] = True

    def draw(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next scene of each row, and a seed for its episode."""
        bits = scramble(self.counters[rows])
        self.counters[rows] += np.uint64(1)
        return (bits % self.scenes).astype(np.int64), bits

    def upcoming(self, rows: np.ndarray) -> list[int]:
        return (scramble(self.counters[rows] + self.depth[:, None]) % self.scenes).flatten().tolist()


class Objects(np.ndarray):
    """`NumpyToTorch` fails on a plain array of objects, for which there is no tensor."""


array_conversion.register(Objects, lambda value, *_, **__: value)


def open_to_numpy(array: Any) -> Any:
    """The same tensor, which NumPy can also read on any device, as `RecordEpisodeStatistics` needs."""
    if isinstance(array, np.ndarray):
        return array
    from ave_env.gym.tensors import NumpyReadable, Tensor

    return array.as_subclass(NumpyReadable) if type(array) is Tensor else array


class State(NamedTuple):
    """The episodes in play, and the scenes that would come next."""

    episodes: dict[str, Array]
    schedule: Schedule
    goal_names: tuple[str, ...]
    """An observer that reads words adds to them."""


class Adapter:
    def __init__(self, count: int, **keywords: Any) -> None:
        self._keywords = keywords
        self.episodes = open_episodes(count, keywords)
        self.setup = self.episodes.setup
        self.schedule = Schedule(count, len(self.setup.source))
        self.observation_space = observation_space(self.episodes)
        self.action_space = spaces.Box(-1, 1, (self.episodes.rules.action_size,), np.float32)
        self.render_mode = keywords.get("render_mode")
        self._tensors = keywords.get("tensors", False)
        self._screen: Any = None
        self._goal = keywords.get("goal")
        self._goals(self._goal, self.episodes.everyone[:0])  # Refuse now one that is unknown.

    def state(self) -> State:
        return State(self.episodes.state(), deepcopy(self.schedule), tuple(self.setup.task.goal_names or ()))

    def restore(self, state: State) -> None:
        if not isinstance(state, State):
            raise AVEError(f"restore_state() takes what clone_state() gave, not {type(state).__name__}.")
        if state.schedule.scenes != self.schedule.scenes:
            raise AVEError("That state is from an environment with other scenes.")
        known = self.setup.task.goal_names or ()
        if any(ours != theirs for ours, theirs in zip(known, state.goal_names, strict=False)):
            raise AVEError("That state is from an environment with other goals.")
        for words in state.goal_names[len(known) :]:
            self.setup.task.goal_number(words)
        self.episodes.restore(state.episodes)
        self.schedule = deepcopy(state.schedule)

    def __getstate__(self) -> tuple[Any, ...]:
        """The keywords as given, so that a pickle names its data and its model rather than holding them."""
        return self._keywords, self.episodes.count, self.episodes.perturbation, self.state()

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        keywords, count, perturbation, state = saved
        Adapter.__init__(self, count, **keywords)
        self.episodes.perturbation = perturbation
        self.restore(state)

    def __deepcopy__(self, memo: object) -> "Adapter":
        """It shares the data and the observer, which no step changes."""
        keywords, *rest = self.__getstate__()
        twin = Adapter.__new__(Adapter)
        twin.__setstate__((already_open(keywords, self.setup), *rest))
        twin._keywords = keywords
        return twin

    def reset(self, rows: np.ndarray, rng: np.random.Generator, scene: Any = None, goal: Any = None) -> None:
        """Begin these episodes, with `scene` and `goal` if given. Rows never seeded take a seed from `rng`."""
        total = len(self.setup.source)
        scenes = None if scene is None else self._chosen("scene", scene, total)[rows]
        goals = self._goals(self._goal if goal is None else goal, rows)
        if len(unseeded := rows[~self.schedule.seeded[rows]]):
            self.schedule.seed(unseeded, rng.integers(2**63, size=len(unseeded)).tolist())
        if scenes is None:
            self._begin_drawn(rows, goals)
            self.setup.cache.prefetch(self.schedule.upcoming(rows))
            return
        began = self.episodes.reset(rows, scenes, self.schedule.draw(rows)[1], goals)
        if not began.all():
            raise AVEError(f"Scene {scenes[~began][0]} offers no {_episode(goals)}. Choose another.")
        if self.episodes.count < total:  # Scenes picked by hand are usually picked in order.
            self.setup.cache.prefetch(((scenes + self.episodes.count) % total).tolist())

    def _goals(self, goal: Any, rows: np.ndarray) -> np.ndarray | None:
        """None leaves them to the scenes. Scenes with no labels offer none, so there an episode keeps its last."""
        task = self.setup.task
        if goal is None and task.without_truth and task.takes_any_goal:
            if (self.episodes.indices[rows] < 0).any():
                raise AVEError('These scenes have no boxes to take a goal from. Pass one, as in goal="umbrella".')
            return self.episodes.goals[rows]
        if goal is None:
            return None
        if task.goal_names is None:
            raise AVEError("options['goal'] is for a task with goals, such as search.")
        if to_numpy(goal).dtype.kind == "U":
            goal = np.vectorize(task.goal_number)(goal)
        return self._chosen("goal", goal, len(task.goal_names))[rows]

    def _begin_drawn(self, rows: np.ndarray, goals: np.ndarray | None) -> None:
        """Draw again for each row whose scene offers no episode."""
        empty: dict[int, set[int]] = {}
        while len(rows):
            drawn, seeds = self.schedule.draw(rows)
            must_offer = goals is None or np.array([*map(self.setup.task.may_offer, goals.tolist())])
            waiting = ~self.episodes.reset(rows, drawn, seeds, goals, must_offer)
            rows = rows[waiting]
            goals = None if goals is None else goals[waiting]
            for place, index in enumerate(drawn[waiting].tolist()):
                lacking = empty.setdefault(-1 if goals is None else int(goals[place]), set())
                lacking.add(index)
                if len(lacking) == min(len(self.setup.source), MOST_EMPTY):
                    raise AVEError(f"None of the {len(lacking):,} scenes tried offers an {_episode(goals)}.")

    def _chosen(self, option: str, value: Any, total: int) -> np.ndarray:
        chosen = to_numpy(value)
        count = self.episodes.count
        if (
            chosen.dtype.kind not in "iu"
            or chosen.shape not in ((), (count,))
            or not ((chosen >= 0) & (chosen < total)).all()
        ):
            each = f", or {count} of them" if count > 1 else ""
            raise AVEError(f"options[{option!r}] must be a whole number from 0 to {total - 1}{each}, not {value!r}.")
        return np.broadcast_to(chosen, count).astype(np.int64)

    def outward(self, values: Any) -> Any:
        """An array or a dict of arrays, as the kind that the user asked for."""
        if isinstance(values, dict):
            return {name: self.outward(part) for name, part in values.items()}
        return like(values, self.episodes.boxes) if self._tensors else to_numpy(values)

    def observation(self, copy: bool = True) -> Observation:
        return self.outward(observe(self.episodes, copy))

    def info(self, rows: np.ndarray) -> dict[str, Any]:
        """Gymnasium's vector form: for each key an array, and under `_key` the episodes that have it."""
        episodes = self.episodes
        setup = self.setup
        info = {}

        def add(key: str, owners: np.ndarray, values: Any) -> None:
            whole = namespace(values).zeros(
                (episodes.count, *values.shape[1:]), dtype=values.dtype, device=values.device
            )
            whole[like(owners, whole)] = values
            info[key] = whole
            info[f"_{key}"] = np.zeros(episodes.count, bool)
            info[f"_{key}"][owners] = True

        add("scene", rows, episodes.indices[rows])
        add("tokens", rows, episodes.spent[rows])
        if setup.task.goal_names is not None:
            add("goal", rows, episodes.goals[rows])
        objects = setup.cache.objects[episodes.slots[rows]]
        if (known := objects != None).any():  # noqa: E711 (for each element)
            add("objects", rows[known], objects[known])
            info["objects"] = info["objects"].view(Objects)
        ended = rows[episodes.done[rows]]
        if len(ended) and setup.observer and type(setup.task).answer is not Task.answer:
            belief = episodes.belief(ended).logits[like(ended, episodes.boxes)]
            add("answer", ended, self.outward(setup.task.answer(belief)))
            add("confidence", ended, self.outward(setup.task.confidence(belief)))
        scored = ended[episodes.has_truth(ended)]
        if len(scored) and (episodes.reward or not setup.task.truth_needs_observer):
            truth = episodes.truth(scored)
            add("label", scored, self.outward(truth))
            if episodes.reward:
                belief = episodes.belief(scored).logits[like(scored, episodes.boxes)]
                add("score", scored, self.outward(setup.task.outcome(belief, like(truth, belief))))
        return info

    def render(self, rows: np.ndarray) -> list[np.ndarray] | None:
        if self.render_mode is None:
            return None
        if (self.episodes.indices[rows] < 0).any():
            raise AVEError("There is nothing to draw yet: call reset() before render().")
        from ave_env.rendering import Screen

        self._screen = self._screen or Screen()
        if self.render_mode == "rgb_array":
            return [self._screen.frame(self.episodes, row) for row in rows.tolist()]
        self._screen.show(self.episodes, int(rows[0]), RENDER_FPS)
        return None

    def close(self) -> None:
        self.setup.cache.close()
        if self._screen:
            self._screen.close()
            self._screen = None


class Adapted:
    """The members that the single and the vector environment have in common."""

    adapter: Adapter

    @property
    def scenes(self) -> SceneSource:
        return self.adapter.setup.source

    @property
    def task(self) -> Task:
        return self.adapter.setup.task

    def clone_state(self) -> State:
        """A cheap copy of the episodes in play, for planning. It holds neither scenes nor weights."""
        return self.adapter.state()

    def restore_state(self, state: State) -> None:
        """Go back to a state from `clone_state`, which may be used again. Wrappers keep their own state."""
        self.adapter.restore(state)


def _episode(goals: np.ndarray | None) -> str:
    return "episode of this task" if goals is None else "episode with that goal"
