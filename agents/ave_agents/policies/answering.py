"""Policies for a model that answers in text, and the controls that show whether its zooms do anything."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from ave_agents.policies.controls import Wrapper
from ave_agents.policies.detecting import BoxOracle, Tiles, ViewPolicy, closer_views, in_turn, sizes_of, whole
from ave_agents.policies.game import Briefing, Game
from ave_agents.policies.moves import Move
from ave_agents.policies.policy import Policy
from ave_agents.policies.seeking import SeekAnswer
from ave_env.geometry import Layout, Tiling
from ave_env.observers import object_array
from ave_env.support import AVEError, digest, require_choice, require_count
from ave_env.tasks import COORDINATES, Reply, Zooming, ZoomTool

NOWHERE = np.full(4, np.nan)


def _spec(briefing: Briefing) -> Any:
    assert briefing.spec
    return briefing.spec


def _whole_pictures(briefing: Briefing) -> np.ndarray:
    sizes = sizes_of(briefing)
    return np.hstack([np.zeros_like(sizes), sizes]) / sizes.max(1, keepdims=True)


class Blind(ViewPolicy):
    """No picture at all. Whatever it scores can be guessed from the question."""

    fingerprint = "blind"

    def choose_steps(self, game: Game) -> Iterator[Move]:
        yield Move.stop(np.ones(game.briefing.count, bool))


class Reduced(ViewPolicy):
    """The whole picture, as sharp as the budget allows. A model whose views have one size gets it in equal parts."""

    fingerprint = "reduced"

    def choose_steps(self, game: Game) -> Iterator[Move]:
        briefing = game.briefing
        sizes = sizes_of(briefing)
        if _spec(briefing).squashes:
            yield from in_turn(briefing, [_equal_parts(size, 1 + closer_views(briefing)) for size in sizes])
        else:
            yield Move(briefing.views(_whole_pictures(briefing), briefing.budget))


def _equal_parts(size: np.ndarray, most: int) -> list[np.ndarray]:
    """The rows and columns whose parts have the shortest sides, and so lose the least when they are reduced."""
    grids = [np.array((most // rows, rows)) for rows in range(1, most + 1)]
    grid = min(grids, key=lambda each: sorted(size / each, reverse=True))
    part = size / grid
    return [np.concatenate([part * (column, row), part]) for row, column in np.ndindex(*grid[::-1])]


class Centre(ViewPolicy):
    """The whole picture, and then its middle, each view half as wide as the last."""

    fingerprint = "centre"

    def choose_steps(self, game: Game) -> Iterator[Move]:
        briefing = game.briefing
        shares = 0.5 ** np.arange(1 + closer_views(briefing))[:, None]
        shares = shares[shares[:, 0] >= briefing.geometry.closest(briefing.glimpse_grid)]
        yield from in_turn(
            briefing, [np.hstack([(1 - shares) / 2 * size, shares * size]) for size in sizes_of(briefing)]
        )


class CoveringTiles(Tiles):
    """The whole picture, and then tiles at its own resolution, or as near that as lets the budget cover it."""

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return f"covering {super().fingerprint}"

    def choose_steps(self, game: Game) -> Iterator[Move]:
        briefing = game.briefing
        if self.size:
            yield from super().choose_steps(game)
            return
        yield whole(briefing)
        yield from in_turn(briefing, [self._tiles(briefing, size.tolist()) for size in sizes_of(briefing)])

    def _tiles(self, briefing: Briefing, size: Sequence[int]) -> Any:
        side = briefing.glimpse_grid * _spec(briefing).patch_size
        while side < max(size):
            if len(tiles := Tiling.of(size, side, self.overlap).rectangles()) <= closer_views(briefing):
                return tiles
            side += 1 + side // 50
        return []


class SelfZoom(ViewPolicy):
    """The model chooses, by calling the zoom tool, until it answers or the budget is spent."""

    def __init__(self, coordinates: str = "relative", calls: str = "native", opening: int | None = None) -> None:
        """`coordinates` run from 0 to 1000 if `relative`, or are the first view's `pixels`.

        A server is offered the tool as such if `calls` is `native`, and with `text` in the prompt, as a local model
        always is. `opening` is the tokens of the first view, by default those of any other.
        """
        require_choice("self's coordinates", coordinates, COORDINATES)
        require_choice("self's calls", calls, ("native", "text"))
        if opening is not None:
            require_count("self's opening", opening)
        self.coordinates = coordinates
        self.calls = calls
        self.opening = opening
        self.fingerprint = digest("self", coordinates, calls, opening)

    def choose_steps(self, game: Game) -> Iterator[Move]:
        briefing = game.briefing
        assert briefing.belief
        opening, sessions = self._opening(briefing)
        yield opening
        talking = [session.tool.zooms > 0 for session in sessions]
        while any(talking):
            turns = np.full(briefing.count, None, object)
            plans: list[list[np.ndarray]] = [[] for _ in sessions]
            for row, (session, belief) in enumerate(zip(sessions, briefing.belief(), strict=True)):
                reply = belief if isinstance(belief, Reply) else Reply(belief)
                talking[row] = talking[row] and bool(reply.calls) and not session.must_answer
                if talking[row]:
                    turns[row], plans[row] = session.respond(reply)
            steps = list(zip_longest(*plans, fillvalue=NOWHERE)) or [(NOWHERE,) * briefing.count]
            for number, rectangles in enumerate(steps):
                yield Move(briefing.views(np.array(rectangles)), words=None if number else turns)

    def _opening(self, briefing: Briefing) -> tuple[Move, list[Zooming]]:
        """The view of the whole picture, whose words offer the tool."""
        spec = _spec(briefing)
        tokens = briefing.glimpse_grid**2
        first = self.opening or tokens
        if first > briefing.budget or (spec.squashes and first != tokens):
            raise AVEError(f"self's opening of {first} tokens doesn't suit this budget and model. Leave it out.")
        tool = ZoomTool((briefing.budget - first) // tokens, native=self.calls == "native")
        closest = briefing.geometry.closest(briefing.glimpse_grid)
        layout = briefing.views(_whole_pictures(briefing), first)
        sessions = []
        for size, boxes, mask in zip(sizes_of(briefing), *layout, strict=True):
            own = tool.in_pixels_of(boxes[mask], spec.patch_size) if self.coordinates == "pixels" else tool
            sessions.append(Zooming(own, size, closest, tokens))
        return Move(layout, words=object_array([session.tool for session in sessions])), sessions


class Withheld(Wrapper):
    """A policy's first view alone. It makes its calls as before, and is never shown their crops."""

    gets_observations = False

    def __init__(self, policy: Policy) -> None:
        if policy.gets_observations or policy.innermost().plans_ahead:
            raise AVEError(
                "withheld: goes before a policy that takes a model's views one by one, such as self or seek."
            )
        super().__init__(policy, "withheld")

    def choose_steps(self, game: Game) -> Iterator[Move]:
        for number, move in enumerate(self.policy.choose_steps(game)):
            nothing = Layout(move.layout.boxes, np.zeros_like(move.layout.mask))
            yield move._replace(layout=nothing) if number else move


POLICIES = {
    "grid": Reduced,
    "central": Centre,
    "tiles": CoveringTiles,
    "seek": SeekAnswer,
    "self": SelfZoom,
    "blind": Blind,
    "box-oracle": BoxOracle,
}
"""What these names mean for an observer whose belief is text."""
