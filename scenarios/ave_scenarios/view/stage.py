"""The real core, behind the viewer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ave_agents.policies import Move
from ave_agents.referee import Referee, Rollout, play_out, split_steps, stepping_rules
from ave_agents.roster import NamedObserver, Roster, shipped_agents
from ave_agents.tuning import Tuning
from ave_env.episodes import Episodes, Rules, Setup, open_observer
from ave_env.geometry import MAX_PATCHES, Layout, around, split
from ave_env.gym import MOST_EMPTY
from ave_env.observers import AnyObserver
from ave_env.rendering import Snapshot, take_snapshot
from ave_env.scenes import BrokenSceneError
from ave_env.support import AVEError, resolve_device
from ave_env.tasks import Detect
from ave_scenarios.evaluation import names
from ave_scenarios.finding import phrases_in
from ave_scenarios.view.backdrop import Backdrop
from ave_scenarios.view.settings import Settings

Step = np.ndarray
"""The patch boxes (n, 3) of one step."""
NO_GLIMPSE = np.full(3, np.nan)


class Place(NamedTuple):
    """Which episode."""

    scene: int
    goal: int


class Stage:
    """It steps by patch boxes, so that glimpses and planned layouts play in one episode."""

    def __init__(self, settings: Settings, observer: AnyObserver | None = None) -> None:
        roster = Roster()
        asked = names(settings.policy, "--policy") if settings.policy else []
        named = [each for each in map(roster.observer_of, asked) if each]
        settings = replace(settings, model=_model_for(named, settings.model))
        self._is_a_methods_observer = any(each.brought for each in named)
        source = settings.scenes("val", settings.unlabelled)
        options: dict[str, Any] = settings.setup_options() | {"device": resolve_device(settings.device)}
        if _is_detection(settings) and settings.goal:
            options["task"] = Detect(phrases_in(settings.goal))
        observer = observer or open_observer(
            settings.model, source, settings.task, options["device"], settings.precision
        )
        self.setup = Setup(source, observer, 2, settings.seed, **options)
        self.roster = roster.with_tuning(Tuning(self.setup, source.training_scenes()))
        self.agents = list(shipped_agents(self.setup))
        self.settings = settings
        self.detects = _is_detection(settings)
        """Its goal, if any, is then the task's own phrases, and no episode's."""
        self.set_budget(settings.budget)
        self.closest = self.setup.geometry.closest(self.rules.glimpse_grid)
        self.sought: int | None = None
        """A goal that the user gave, which is looked for in every scene, labelled there or not."""
        self._backdrop = Backdrop(source, 0, self.setup.fit)

    def set_budget(self, budget: int | None) -> None:
        grids: dict[str, Any] = {"glimpse_grid": self.settings.glimpse_grid, "opening_grid": self.settings.opening_grid}
        self.rules = stepping_rules(self.setup.spec, budget=budget, **grids)
        self.opening = [*self.rules.opening_layout(self.setup.geometry, 1).boxes] if self.rules.opening else []
        """The steps with which a person's episode begins."""
        if earlier := vars(self).get("episodes"):
            earlier.release(earlier.everyone)
        self.episodes = Episodes(self.setup, Rules(self.rules.budget, 1, "features", reward=None), 1, drawn=True)
        self.settings = replace(self.settings, budget=self.rules.budget, glimpse_grid=self.rules.glimpse_grid)

    @property
    def budgets(self) -> tuple[int, ...]:
        """Those that the window offers."""
        opening = (self.setup.spec.opening_grid or 0) ** 2
        usual = (opening + glimpses * self.rules.glimpse_tokens for glimpses in (2, 4, 6, 12, 24, 49))
        return tuple(
            sorted(
                {self.rules.budget, *(budget for budget in usual if budget <= MAX_PATCHES or self.setup.reads_views)}
            )
        )

    def admit(self, policies: list[str]) -> None:
        """Refuse now any that couldn't play."""
        for name in policies:
            try:
                self.roster[name]
            except AVEError as error:
                if not self._is_a_methods_observer:
                    raise
                raise AVEError(
                    f"A race has one observer, here the method's own, and {name} can't play with it. "
                    f"Watch them one at a time. The cause: {error}"
                ) from None

    def backdrop(self, scene: int) -> Backdrop:
        """The same one for as long as the scene is."""
        if self._backdrop.index != scene:
            self._backdrop = Backdrop(self.setup.source, scene, self.setup.fit)
        return self._backdrop

    def goals(self, scene: int) -> list[int]:
        try:
            with Referee(self.setup, np.array([scene])) as referee:
                offered = referee.goals.tolist()
        except BrokenSceneError:  # Stop there all the same, so that showing it says what is wrong.
            return [self.sought or 0]
        return offered if self.sought is None else [self.sought, *(goal for goal in offered if goal != self.sought)]

    def goal_texts(self, scene: int) -> dict[int, str]:
        """The goals that a scene offers, in words. Empty if the task has none."""
        with Referee(self.setup, np.array([scene])) as referee:
            texts = self.setup.task.goal_texts(referee.scenes, referee.goals)
            return {} if texts is None else dict(zip(referee.goals.tolist(), map(str, texts), strict=True))

    def first_with_episodes(self, scene: int, stride: int) -> int:
        """This scene or, going on by `stride`, the first that offers an episode."""
        total = len(self.setup.source)
        tried = ((scene + step * stride) % total for step in range(min(total, MOST_EMPTY)))
        if (found := next((each for each in tried if self.goals(each)), None)) is None:
            raise AVEError("No scene offers an episode of this task.")
        return found

    def snapshot(
        self,
        place: Place,
        moves: list[Step],
        earlier: Snapshot | None,
        last: bool = False,
        unnumbered: int = 0,
        said: Sequence[Move] = (),
    ) -> Snapshot:
        """The episode after these moves. Replaying them is cheap: the observer runs once, or has them cached.

        The first `unnumbered` are parts of a planned layout, and no glimpses, even where they tile a square.
        `said` are the same moves with a policy's words, on which a conversation's last reply depends.
        """
        rows = self.episodes.everyone
        self.episodes.reset(rows, np.array([place.scene]), rows, np.array([place.goal]))
        play_out(self.episodes, said or (Move(Layout.repeat(move, 1)) for move in moves))
        glimpses = [NO_GLIMPSE if number < unnumbered else _as_glimpse(move) for number, move in enumerate(moves)]
        snapshot = take_snapshot(self.episodes, 0, earlier, np.array(glimpses).reshape(-1, 3))
        return replace(snapshot, done=last)

    def play(self, policy: str, place: Place) -> tuple[Rollout, float]:
        """A policy's whole episode, and its outcome."""
        settings = self.settings
        scenes = np.array([place.scene])
        with Referee(
            self.setup, scenes, settings.seed, settings.glimpse_grid, place.goal, opening_grid=settings.opening_grid
        ) as referee:
            rollout = referee.play(self.roster[policy], self.rules.budget)
            return rollout, float(referee.outcomes(rollout)["outcome"][0])

    def moves(self, policy: str, place: Place) -> tuple[list[Step], Sequence[Move]]:
        """A policy's steps and, if it speaks, its moves with their words.

        A lone step is shown a glimpse at a time, unless the observer would then take it in that way too.
        """
        rollout, _ = self.play(policy, place)
        steps = [boxes[mask] for boxes, mask in split_steps(rollout.layout, rollout.steps) if mask.any()]
        if len(steps) != 1 or not self.setup.adapted or self.setup.adapted.keeps_state:
            return steps, rollout.moves if any(move.words is not None for move in rollout.moves) else ()
        tokens = self.rules.glimpse_tokens
        return np.split(steps[0], range(tokens, len(steps[0]), tokens)), ()

    def label(self, policy: str) -> str:
        return f"{policy} (privileged)" if self.roster[policy].privileged else policy


def _is_detection(settings: Settings) -> bool:
    return str(settings.task).lower() == "detect"


def _model_for(named: list[NamedObserver], given: Any) -> Any:
    """A method's own observer; or the one given; or the one that stored agents agree on."""
    if brought := [each.model for each in named if each.brought]:
        if any(model != brought[0] for model in brought):
            raise AVEError("These methods bring different observers, and a race has one. Watch them one at a time.")
        return brought[0]
    agreed = {each.model for each in named}
    return agreed.pop() if given is None and len(agreed) == 1 else given


def is_glimpse(move: Step) -> bool:
    return _as_glimpse(move) is not NO_GLIMPSE


def _as_glimpse(move: Step) -> np.ndarray:
    """The glimpse that these patches tile, or NaN if they tile none."""
    glimpse = around(move)
    grid = round(glimpse[2] / move[0, 2])
    # An opening may leave out the rows or columns that lie outside the scene, and slide its last ones inside.
    is_opening = not glimpse[:2].any() and glimpse[2] > 0.99 and len(move) > grid and np.ptp(move[:, 2]) < 1e-6
    tiled = is_opening or (grid**2 == len(move) and np.allclose(split(glimpse, grid), move, atol=1e-4))
    return glimpse if tiled else NO_GLIMPSE
