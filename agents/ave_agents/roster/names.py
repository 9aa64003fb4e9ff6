"""The names that policies go by."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from pathlib import Path

from ave_agents.policies import (
    FOR_BOXES,
    FOR_TEXT,
    Attention,
    Central,
    Edge,
    Greedy,
    Grid,
    MapOracle,
    Oracle,
    Policy,
    Random,
    Seek,
    Shuffled,
    Withheld,
)
from ave_agents.tuning import SHIPPED, Fixed, Growing, Tuning, Zoom
from ave_env.episodes import Setup
from ave_env.geometry import USUAL
from ave_env.support import AVEError

POLICIES: dict[str, Callable[..., Policy]] = {
    "grid": Grid,
    "central": Central,
    "edge": Edge,
    "random": Random,
    "attention": Attention,
    "greedy": Greedy,
    "seek": Seek,
    "oracle": Oracle,
    "map-oracle": MapOracle,
}
PLANNERS = ("grid", "central", "edge")
"""The heuristics that an observer can be trained under."""
TUNED: dict[str, Callable[[Tuning], Policy]] = {"zoom": Zoom, "fixed": Fixed, "growing": Growing}
AGENTS = {"agent": ("ppo", "sac"), "ppo": ("ppo",), "sac": ("sac",)}
"""The algorithms whose shipped agent each name stands for, best first."""
METHODS = ("method-digits-v1", "method-digits-grid-v1", "method-clutter-v1", "method-clutter-grid-v1")
"""Shipped ones. Each is also the name of its observer, and lies in that one's folder."""
FOR_VIEWS: dict[str, Mapping[str, Callable[..., Policy]]] = {"boxes": FOR_BOXES, "text": FOR_TEXT}
"""What names mean with an observer that reads views, by the kind of its belief."""
FOR_ANY_VIEWS: dict[str, Callable[..., Policy]] = {
    "central": partial(Central, glimpses=True),
    "edge": partial(Edge, glimpses=True),
    "random": Random,
}
CONTROLS: dict[str, Callable[[Policy], Policy]] = {"shuffled": Shuffled, "withheld": Withheld}
"""Each goes before another policy's name."""
RESERVED = tuple(dict.fromkeys(chain(POLICIES, TUNED, AGENTS, *FOR_VIEWS.values(), CONTROLS)))
REGISTERED: dict[str, Callable[..., Policy]] = {}


def register_policy(name: str, factory: Callable[..., Policy]) -> None:
    """Make `name` usable wherever a policy is named, in this process. Registering it again replaces it."""
    if name in RESERVED:
        raise AVEError(f"A policy named {name!r} exists already. Choose another name.")
    REGISTERED[name] = factory


def factory_for(name: str, setup: Setup) -> Callable[..., Policy] | None:
    """What makes the policy that a reserved name means with this observer; None if that is tuned or shipped."""
    offered: dict[str, Callable[..., Policy] | None] = {**POLICIES, **dict.fromkeys([*TUNED, *AGENTS])}
    if setup.reads_views:
        offered = {**FOR_ANY_VIEWS, **FOR_VIEWS.get(setup.spec.belief, {})}
    if name not in offered:
        raise AVEError(
            f"The policy {name} can't play with {setup.spec.name}, which answers with {setup.spec.belief}. "
            f"Choose from {', '.join(offered)}."
        )
    return offered[name]


def shipped_agents(setup: Setup) -> dict[str, Path]:
    """The shipped agents that were trained with this observer on this task, by algorithm.

    Of several, it is the one that was trained under this `fit`.
    """
    from elastic_model.storage import read_record

    if not setup.task.fingerprint or setup.reads_views:
        return {}
    records = {file.parent: read_record(file, "agent") for file in sorted(SHIPPED.glob("*/agent.json"))}
    wanted = setup.spec.fingerprint, setup.non_default_settings.get("task"), setup.spec.min_side
    # The first agents record no fit, and their photographs were squashed.
    best_last = sorted(records.items(), key=lambda item: item[1].get("fit", "squash") == setup.fit)
    return {
        record["algorithm"]: path
        for path, record in best_last
        if (record["model"]["fingerprint"], record.get("task"), record.get("min_side", USUAL.min_side)) == wanted
    }


def usual_policies(setup: Setup) -> list[str]:
    """The heuristics, `greedy` where there is a map for it, and the best agent where one ships."""
    if setup.task.policies:
        return list(setup.task.policies)
    agents = shipped_agents(setup)
    if setup.has_map:
        return ["grid", "central", "edge", "greedy", *(["agent"] if agents else [])]
    return ["grid", "central", "edge", *(["ppo"] if "ppo" in agents else [])]
