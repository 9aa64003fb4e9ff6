"""The one call by which anything uses an observer. The documented forms are told apart here, and nowhere else."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from ave_env.observers.encoder import Encoder
from ave_env.observers.protocol import Belief, keeps_state
from ave_env.observers.step import Step, Uncut, as_it_takes, call_frozen
from ave_env.support import Array, AVEError

Parts = dict[str, Array]
"""A state as named arrays, each with a row for each episode."""
LONE = "state"
"""The name of a state that the observer itself has as one array."""


class AdaptedObserver:
    """Takes a state, a step's patches and the goals, and gives a belief and a state.

    An observer with `observe` has an empty state, and must be handed all of an episode's patches at each call.
    """

    def __init__(self, observer: Any, encoding_bytes: int = 0) -> None:
        self.observer = observer
        self.spec = observer.spec
        self.keeps_state = keeps_state(observer)
        self.encoder = Encoder(observer, encoding_bytes) if self.keeps_state and hasattr(observer, "encode") else None
        method = observer.update if self.keeps_state else observer.observe
        self.takes_goals = "goals" in inspect.signature(method).parameters
        self._state_is_dict = True

    def initial_state(self, count: int) -> Parts:
        if not self.keeps_state:
            return {}
        state = call_frozen(self.observer, "initial_state", count)
        self._state_is_dict = isinstance(state, dict)
        return self._parts(state, count, "initial_state")

    def __call__(
        self, state: Parts, step: Step, goals: Sequence[Any] | None = None, tokens: bool = False
    ) -> tuple[Belief, Parts]:
        """It may write to `state`, of which the belief may be a view. `tokens` asks for each patch's features."""
        told = {"goals": goals} if self.takes_goals else {}
        if self.encoder:
            step = step._replace(patches=self.encoder(step))
        step = as_it_takes(self.observer, step)
        if not self.keeps_state:
            return self._checked(call_frozen(self.observer, "observe", *step, tokens=tokens, **told)), state
        own_form = dict(state) if self._state_is_dict else state[LONE]
        answer = call_frozen(self.observer, "update", own_form, *step, **told)
        if isinstance(answer, Belief) or not isinstance(answer, tuple) or len(answer) != 2:
            raise AVEError(f"{self.spec.name} must return (belief, state) from `update`.")
        after = self._parts(answer[1], len(step.mask), "update")
        if _shapes(after) != _shapes(state):
            raise AVEError(f"{self.spec.name} must keep its state's shape, {_shapes(state)}, not {_shapes(after)}.")
        return self._checked(answer[0]), after

    def belief_of(self, step: Step, goals: Sequence[Any] | None = None, tokens: bool = False) -> Belief:
        """From these patches alone, in one pass."""
        assert not isinstance(step.patches, Uncut)
        return self(self.initial_state(len(step.mask)), step, goals, tokens)[0]

    def gflops(self, counts: Sequence[int]) -> float:
        """The cost of one episode's passes, which were over these numbers of tokens."""
        passes = np.array(counts, np.int64)
        if self.encoder and self.encoder.has_context and len(passes) > 1:
            later = self.observer.gflops(passes[1:], opening=counts[0])
            return float(np.sum(self.observer.gflops(passes[:1])) + np.sum(later))
        return float(np.sum(self.observer.gflops(passes)))

    def _checked(self, belief: Any) -> Belief:
        if not isinstance(belief, tuple) or len(belief) != len(Belief._fields):
            raise AVEError(f"{self.spec.name} must return a Belief, not {type(belief).__name__}.")
        return Belief(*belief)

    def _parts(self, state: Any, count: int, method: str) -> Parts:
        parts = state if isinstance(state, dict) else {LONE: state}
        if not all(tuple(getattr(part, "shape", ())[:1]) == (count,) for part in parts.values()):
            raise AVEError(
                f"The state from {self.spec.name}'s `{method}` must be an array, or a dict of arrays, "
                "with a row for each episode."
            )
        return parts


def _shapes(parts: Parts) -> dict[str, tuple[int, ...]]:
    return {name: tuple(part.shape) for name, part in parts.items()}
