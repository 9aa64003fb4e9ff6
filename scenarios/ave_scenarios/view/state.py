"""What the viewer shows, with the running scores. The session publishes a new state after every change."""

from dataclasses import dataclass
from typing import NamedTuple

from ave_env.rendering import Snapshot
from ave_env.tasks import Task, brief
from ave_scenarios.view.backdrop import Backdrop
from ave_scenarios.view.stage import Place

YOU = "you"


class Standing(NamedTuple):
    """One player's result, in blind mode or in a race."""

    name: str
    last: str
    overall: str
    scenes: int


@dataclass(frozen=True, eq=False)
class State:
    lanes: tuple[tuple[str, Snapshot], ...] = ()
    """Who is playing, and their episode: one lane, or several in a race."""
    scene: int = 0
    scenes: int = 0
    model: str = ""
    playing: bool = False
    blind: bool = False
    standings: tuple[Standing, ...] = ()
    message: str = ""
    failed: bool = False
    """Whether the message reports an error."""
    glimpse_grid: int = 1
    closest: float = 1.0
    """The side of a glimpse at full zoom."""
    backdrop: Backdrop | None = None
    winners: str = ""
    """Of a race that has ended, in words."""
    policy: str = YOU
    policies: tuple[str, ...] = ()
    budget: int = 0
    budgets: tuple[int, ...] = ()
    """What is chosen, and what may be."""


class Scores:
    def __init__(self) -> None:
        self.outcomes: dict[str, dict[Place, float]] = {}

    def has(self, player: str, place: Place) -> bool:
        return place in self.outcomes.get(player, {})

    def add(self, place: Place, outcomes: dict[str, float]) -> None:
        for player, outcome in outcomes.items():
            self.outcomes.setdefault(player, {})[place] = outcome

    def standings(self, task: Task, place: Place) -> tuple[Standing, ...]:
        rows = []
        for player, own in self.outcomes.items():
            total = sum(own.values())
            overall = f"{total:.3g} of {len(own)}" if task.unit == "%" else f"mean {total / len(own):.3g}"
            rows.append(Standing(player, brief(task.verdict(own[place])) if place in own else "", overall, len(own)))
        return tuple(rows)

    def winners(self, place: Place) -> str:
        """Who did best here, and who leads over all the scenes so far."""
        here = _best({player: own[place] for player, own in self.outcomes.items()})
        overall = _best({player: sum(own.values()) for player, own in self.outcomes.items()})
        won = f"Best here: {here}" if here else "A tie here"
        return f"{won} · in the lead: {overall}" if overall else f"{won} · level overall"


def _best(outcomes: dict[str, float]) -> str:
    """Nobody, if all did alike."""
    best = [player for player, outcome in outcomes.items() if outcome == max(outcomes.values())]
    return ", ".join(best) if len(best) < len(outcomes) else ""
