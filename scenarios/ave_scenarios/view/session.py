"""The viewer's commands. They run the model, so the window calls them from a worker thread."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ave_agents.policies import Move
from ave_env.episodes import SensingSettings
from ave_env.geometry import split
from ave_env.rendering import Snapshot
from ave_env.support import AVEError, names_in, require_choice, require_count, without_code_from
from ave_env.tasks import Task
from ave_scenarios.evaluation import names
from ave_scenarios.finding import phrases_in
from ave_scenarios.flags import GridFlags
from ave_scenarios.view.episode_file import Episode, load_episode, save_episode
from ave_scenarios.view.settings import Settings
from ave_scenarios.view.stage import Place, Stage, Step, is_glimpse
from ave_scenarios.view.state import YOU, Scores, Standing, State

RIVALS = ("grid", "central", "edge")
MOST_LANES = 4


@dataclass
class Lane:
    name: str
    plan: list[Step]
    """What its policy would do; nothing, for a person."""
    snapshots: list[Snapshot]
    moves: list[Step] = field(default_factory=list)
    said: Sequence[Move] = ()
    """The plan with the policy's words, if it speaks."""

    @property
    def unnumbered(self) -> int:
        """How many of the first moves are parts of a planned layout."""
        if len(self.plan) != 1 and all(map(is_glimpse, self.plan)):
            return 0
        return sum(move is planned for move, planned in zip(self.moves, self.plan, strict=False))

    @property
    def follows_plan(self) -> bool:
        return bool(self.plan) and all(move is planned for move, planned in zip(self.moves, self.plan, strict=False))


def unused_name(folder: Path, stem: str, suffix: str) -> Path:
    return next(path for number in count(1) if not (path := folder / f"{stem}-{number:03}{suffix}").exists())


def _knows(task: Task, words: str) -> bool:
    try:
        task.goal_number(words)
    except AVEError:
        return False
    return task.takes_any_goal


class Session:
    def __init__(self, settings: Settings) -> None:
        self.replayed: Episode | None = None
        given = settings
        if settings.episode is not None and (settings.replay or Path()).suffix.lower() != ".parquet":
            raise AVEError("--episode picks one of a comparison's trajectories: pass --replay trajectories.parquet.")
        if settings.replay:
            settings, self.replayed = load_episode(settings.replay, settings)
        self.asked = names(settings.policy, "--policy") if settings.policy else []
        if len(self.asked) > MOST_LANES:
            raise AVEError(f"A race has at most {MOST_LANES} policies, not {len(self.asked)}.")
        from_file = {name: value for name, value in vars(settings).items() if value != getattr(given, name)}
        with without_code_from(settings.replay, from_file):
            self.stage = Stage(settings)
        require_count("--scene", settings.scene, 0, len(self.stage.setup.source) - 1)
        self.stage.admit(self.asked)
        if self.replayed and (found := self.stage.setup.source.name(settings.scene)) != self.replayed.scene_name:
            raise AVEError(f"The episode was on {self.replayed.scene_name}, but this data has {found} in its place.")
        self.blind = settings.blind and not self.replayed
        self.place = self._first_place(settings)
        self.watched = [] if self.blind else self.asked
        self.lanes: list[Lane] = []
        self.playing = False
        self.message = ""
        self._forget_scores()

    def _forget_scores(self) -> None:
        self.blind_scores = Scores()
        self.race_scores = Scores()

    def _first_place(self, settings: Settings) -> Place:
        task = self.stage.setup.task
        if settings.goal is None or self.stage.detects:
            self._seek_something(self.stage, None)
            return self._place_on(self.stage.first_with_episodes(settings.scene, 1))
        offered = {words.casefold(): goal for goal, words in self._goals_in_words(settings.scene).items()}
        if task.goal_names is None and not offered:
            raise AVEError("--goal is for a task with goals, such as search.")
        if task.takes_any_goal and settings.goal.casefold() not in offered:
            self.stage.sought = task.goal_number(settings.goal)
            return Place(settings.scene, self.stage.sought)
        if not offered:
            raise AVEError(f"Scene {settings.scene} offers no episode. Choose another --scene.")
        require_choice(f"goal in scene {settings.scene}", settings.goal.casefold(), offered)
        return Place(settings.scene, offered[settings.goal.casefold()])

    @staticmethod
    def _seek_something(stage: Stage, words: str | None) -> None:
        """Scenes with no labels offer no goal, so they need one until the user types another."""
        task = stage.setup.task
        if task.without_truth and task.takes_any_goal:
            stage.sought = task.goal_number(words or next(iter(task.goal_names or ()), "an object"))

    def _place_on(self, scene: int) -> Place:
        """A blind player gets any of its goals, as the first is so often `person`."""
        goals = self.stage.goals(scene)
        return Place(scene, goals[scene % len(goals) if self.blind else 0])

    @property
    def state(self) -> State:
        lanes = tuple(
            (lane.name if lane.follows_plan or not lane.plan else f"{YOU}, after {lane.name}", lane.snapshots[-1])
            for lane in self.lanes
        )
        stage = self.stage
        task = stage.setup.task
        all_done = all(snapshot.done for _, snapshot in lanes)
        standings: tuple[Standing, ...] = ()
        winners = ""
        if len(lanes) > 1:
            standings = self.race_scores.standings(task, self.place)
            is_decided = all_done and self.race_scores.has(self.lanes[0].name, self.place)
            winners = self.race_scores.winners(self.place) if is_decided else ""
        elif self.blind and lanes and all_done and self.blind_scores.has(YOU, self.place):
            standings = self.blind_scores.standings(task, self.place)
        return State(
            lanes=lanes,
            scene=self.place.scene,
            scenes=len(stage.setup.source),
            model=stage.setup.spec.name,
            playing=self.playing,
            blind=self.blind,
            standings=standings,
            message=self.message,
            glimpse_grid=stage.rules.glimpse_grid,
            closest=stage.closest,
            backdrop=stage.backdrop(self.place.scene),
            winners=winners,
            policy=self.watched[0] if len(self.watched) == 1 else "several" if self.watched else YOU,
            policies=(YOU, *self.policies),
            budget=stage.rules.budget,
            budgets=stage.budgets,
        )

    @property
    def policies(self) -> list[str]:
        """Those that can be watched."""
        spec = self.stage.setup.spec
        has_attention = spec.width and spec.classes
        return list(dict.fromkeys([*self.rivals, *(["attention"] if has_attention else []), "random"]))

    @property
    def rivals(self) -> list[str]:
        setup = self.stage.setup
        if setup.task.policies:
            return list(dict.fromkeys([*self.asked, *setup.task.policies]))
        agents = self.stage.agents
        learned = [*["agent"] * bool(agents), "greedy"] if setup.has_map else agents
        return list(dict.fromkeys([*self.asked, *learned, *RIVALS]))

    def restart(self) -> None:
        self.lanes = []
        self.playing = False  # A scene that can't be read leaves the window empty.
        blank = self.stage.snapshot(self.place, [], None)
        if self.replayed:
            self.lanes = [Lane(f"replay of {self.replayed.player}", self.replayed.moves, [blank])]
            if self.replayed.model_fingerprint != self.stage.setup.spec.fingerprint:
                self.message = "This episode was saved with other weights, so the beliefs may differ."
        else:
            self.lanes = [self._watching(name, blank) for name in self.watched] or [Lane(YOU, [], [blank])]
        self.playing = any(lane.plan for lane in self.lanes)
        if not self.replayed and not self.watched:
            self._open(self.lanes[0])

    def _watching(self, policy: str, blank: Snapshot) -> Lane:
        plan, said = self.stage.moves(policy, self.place)
        return Lane(self.stage.label(policy), plan, [blank], said=said)

    def _open(self, lane: Lane) -> None:
        """A person gets the opening, as a policy does."""
        if not lane.moves:
            for step in self.stage.opening:
                self._take(lane, step, last=False)

    def _take(self, lane: Lane, move: Step, last: bool) -> None:
        taken = replace(lane, moves=[*lane.moves, move])
        said = lane.said if last and taken.follows_plan else ()
        earlier = lane.snapshots[-1]
        lane.snapshots.append(self.stage.snapshot(self.place, taken.moves, earlier, last, taken.unnumbered, said))
        lane.moves.append(move)

    def glimpse(self, box: np.ndarray) -> None:
        """A person's move, which takes over from any policy."""
        if len(self.lanes) != 1:
            return
        (lane,) = self.lanes
        tokens = self.stage.rules.glimpse_tokens
        self.playing = False
        self._open(lane)
        left = self.stage.rules.budget - lane.snapshots[-1].spent
        if left < tokens or lane.snapshots[-1].done:
            self.message = "The episode is over. R restarts it, and N moves on."
            return
        self._take(lane, split(box.astype(np.float32), self.stage.rules.glimpse_grid), left < 2 * tokens)
        last = lane.snapshots[-1]
        if self.blind and last.done and last.score is not None and not self.blind_scores.has(YOU, self.place):
            scores = {self.stage.label(name): self.stage.play(name, self.place)[1] for name in self.rivals}
            self.blind_scores.add(self.place, {YOU: last.score} | scores)

    def _pending(self) -> list[Lane]:
        return [lane for lane in self.lanes if lane.follows_plan and len(lane.moves) < len(lane.plan)]

    def advance(self) -> None:
        for lane in self._pending():
            self._take(lane, lane.plan[len(lane.moves)], len(lane.moves) + 1 == len(lane.plan))
        self.playing &= bool(self._pending())
        outcomes: dict[str, Any] = {lane.name: lane.snapshots[-1].score for lane in self.lanes}
        if len(self.lanes) > 1 and not self._pending() and None not in outcomes.values():
            self.race_scores.add(self.place, outcomes)

    def step(self) -> None:
        self.playing = False
        self.advance()

    def play_or_pause(self) -> None:
        if not any(lane.plan for lane in self.lanes):
            self.message = "Tab chooses a policy to watch."
        elif self._pending():
            self.playing = not self.playing
        else:
            self.restart()

    def undo(self) -> None:
        self.playing = False
        if self.blind:
            self.message = "An agent can't undo, so in blind mode nor can you."
            return
        furthest = max((len(lane.moves) for lane in self.lanes), default=0)
        for lane in self.lanes:
            given = 0 if lane.plan else len(self.stage.opening)
            if len(lane.moves) == furthest > given:
                del lane.moves[-1], lane.snapshots[-1]

    def go(self, by: int) -> None:
        total = len(self.stage.setup.source)
        if self.blind:  # Neighbours in a folder share a class, so stride far, in a way that still visits all.
            by *= next(stride for stride in count(round(0.618 * total)) if math.gcd(stride, total) == 1)
        self.place = self._place_on(self.stage.first_with_episodes(self.place.scene + by, by or 1))
        self.replayed = None
        self.restart()

    def next_goal(self) -> None:
        goals = self.stage.goals(self.place.scene)
        if self.blind or len(goals) < 2:
            self.message = (
                "In blind mode, each scene is played once." if self.blind else "This scene has no other goal."
            )
            return
        self.place = self.place._replace(goal=goals[(goals.index(self.place.goal) + 1) % len(goals)])
        self.replayed = None
        self.restart()

    def _watch(self, names: list[str]) -> None:
        self.watched = names
        self.blind = False
        self.replayed = None
        self.restart()

    def watch(self, name: str) -> None:
        self._watch([] if name == YOU else [name])

    def next_policy(self) -> None:
        choices = [[], *([name] for name in self.policies)]
        self._watch(choices[(choices.index(self.watched) + 1) % len(choices)] if self.watched in choices else [])

    def set_budget(self, budget: int) -> None:
        self.stage.set_budget(budget)
        self._forget_scores()
        self.replayed = None
        self.restart()

    def look_for(self, words: str) -> None:
        """With this observer if it knows the words, and otherwise as `ave find` does."""
        phrases_in(words)  # which refuses empty words
        if _knows(self.stage.setup.task, words):
            self.stage.sought = self.stage.setup.task.goal_number(words)
            self.place = Place(self.place.scene, self.stage.sought)
            self._watch(self.rivals[:1])
            return
        self.stage = self._detecting(words)
        self.asked = ["greedy"]
        self.place = Place(self.place.scene, 0)
        self._forget_scores()
        self._watch(self.asked)

    def _detecting(self, words: str) -> Stage:
        settings = replace(self.stage.settings, goal=words, policy=None)
        if self.stage.detects:
            return Stage(settings, self.stage.setup.observer)
        sizes: dict[str, Any] = dict.fromkeys(names_in(SensingSettings, GridFlags))
        sizes["task"] = "detect"
        return Stage(replace(settings, **sizes, model=None, budget=None))

    def toggle_race(self) -> None:
        racers = self.asked if len(self.asked) > 1 else self.rivals[:MOST_LANES]
        self._watch([] if len(self.watched) > 1 else racers)

    def toggle_blind(self) -> None:
        """Blind mode moves on, as this scene has been seen."""
        self.blind = not self.blind
        self.watched = []
        self.go(1 if self.blind else 0)

    def open(self, path: str) -> None:
        """A dropped image, folder or saved episode. If it can't be read, everything stays as it was."""
        settings = self.stage.settings
        if Path(path).suffix.lower() == ".json":
            other = Session(replace(settings, data=None, model=None, task=None, replay=Path(path), episode=None))
            other.restart()
            vars(self).update(vars(other))
            return
        dropped = replace(settings, data=path, split=None, labels=None, limit=None)
        dropped = dropped if settings.fit == "keep" else replace(dropped, fit=None)
        if "task" in self.stage.setup.non_default_settings:
            dropped = replace(dropped, task=settings.task or self.stage.setup.source.default_task)
        else:  # Its labels may not be the model's, and agreement needs none.
            dropped = replace(dropped, task=None, unlabelled=True)
        stage = Stage(replace(dropped, model=settings.model or self.stage.setup.spec.name), self.stage.setup.observer)
        self._seek_something(stage, self._goal_in_words)
        first = stage.first_with_episodes(0, 1)
        stage.snapshot(Place(first, stage.goals(first)[0]), [], None)
        self.stage = stage
        self.place = Place(first, 0)
        self._forget_scores()
        self.go(0)
        self.message = "Press / and type what to look for."

    def _goals_in_words(self, scene: int) -> dict[int, str]:
        names = self.stage.setup.task.goal_names
        return {goal: names[goal] for goal in self.stage.goals(scene)} if names else self.stage.goal_texts(scene)

    @property
    def _goal_in_words(self) -> str | None:
        if self.stage.detects:
            return self.stage.settings.goal
        names = self.stage.setup.task.goal_names
        return names[self.place.goal] if names else self.stage.goal_texts(self.place.scene).get(self.place.goal)

    def save(self) -> None:
        setup = self.stage.setup
        model = self.stage.settings.model
        model = model if isinstance(model, str) else setup.spec.name  # A task's default may change.
        settings = replace(self.stage.settings, scene=self.place.scene, goal=self._goal_in_words, model=model)
        paths = []
        for lane, (player, snapshot) in zip(self.lanes, self.state.lanes, strict=True):
            paths.append(unused_name(settings.out, "episode", ".json"))
            save_episode(paths[-1], settings, Episode(snapshot.name, setup.spec.fingerprint, player, lane.moves))
        self.message = f"Saved {', '.join(map(str, paths))}. Replay it with --replay, or drop it here." if paths else ""
