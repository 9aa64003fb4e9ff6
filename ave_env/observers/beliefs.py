"""The observer's state and belief in each episode, and what they have cost."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ave_env.observers.adapted import AdaptedObserver, Parts
from ave_env.observers.protocol import Belief
from ave_env.observers.step import Step
from ave_env.support import Array, AVEError, copied, like, namespace, zeros

Read = Callable[[Array, np.ndarray], Array]
"""From the logits of some rows to the part of them that is kept."""


class Beliefs:
    def __init__(
        self,
        observer: AdaptedObserver,
        read: Read,
        prior: Array,
        count: int,
        budget: int,
        tokens: bool,
        attention: bool,
        device: str | None,
    ) -> None:
        """`prior` is one episode's logits before any glimpse. `tokens` and `attention` ask for those of each patch."""
        self.observer = observer
        self.read = read
        self.prior = prior
        self.count = count
        self.with_tokens = tokens or attention
        width = observer.spec.width
        self.held = Belief(
            zeros((count, *read(prior[None], np.zeros(1, np.int64)).shape[1:]), "float32", device),
            zeros((count, width), "float32", device) if width else None,
            zeros((count, budget, width), "float32", device) if tokens else None,
            zeros((count, budget), "float32", device) if self.with_tokens else None,
        )
        self._initial = {name: copied(part) for name, part in observer.initial_state(1).items()}
        self.state = {name: namespace(part).concat([part] * count) for name, part in self._initial.items()}
        self.stale = np.zeros(count, bool)
        """Which episodes have sensed patches that the observer has yet to be handed."""
        self.passes: list[list[int]] = [[] for _ in range(count)]
        """For each episode, the number of tokens in each pass so far."""

    def reset(self, rows: np.ndarray) -> None:
        at = like(rows, self.held.logits)
        priors = namespace(self.prior).broadcast_to(self.prior, (len(rows), *self.prior.shape))
        self.held.logits[at] = like(self.read(priors, rows), self.prior)
        for field in self.held[1:]:
            if field is not None:
                field[at] = 0
        for name, part in self.state.items():
            part[like(rows, part)] = self._initial[name]
        self.stale[rows] = False
        for row in rows.tolist():
            self.passes[row] = []

    def advance(
        self, rows: np.ndarray, step: Step, mask: np.ndarray, places: np.ndarray, goals: Sequence[Any] | None
    ) -> None:
        """Call the observer once for `rows`. The step's `mask` marks tokens that are at `places` in the budget."""
        everyone = len(rows) == self.count
        before = {name: part if everyone else part[like(rows, part)] for name, part in self.state.items()}
        belief, after = self.observer(before, step, goals, self.with_tokens)
        self._keep_belief(rows, belief, mask, places)  # First, as it may be a view of the state.
        self._keep_state(rows, after)
        self.stale[rows] = False
        for row, count in zip(rows.tolist(), mask.sum(1).tolist(), strict=True):
            self.passes[row].append(count)

    def _keep_state(self, rows: np.ndarray, state: Parts) -> None:
        # One part may have been handed on as another, as when a state holds the last two glimpses.
        changed = {name: copied(part) for name, part in state.items() if part is not self.state[name]}
        for name, part in changed.items():
            self.state[name][like(rows, self.state[name])] = like(part, self.state[name])

    def _keep_belief(self, rows: np.ndarray, fresh: Belief, mask: np.ndarray, places: np.ndarray) -> None:
        held = self.held
        at = like(rows, held.logits)
        logits = self._checked("logits", fresh.logits, (len(rows), *self.prior.shape))
        held.logits[at] = like(self.read(logits, rows), held.logits)
        if held.summary is not None:
            held.summary[at] = self._checked("summary", fresh.summary, (len(rows), *held.summary.shape[1:]))
        for name, field, value in zip(Belief._fields[2:], held[2:], fresh[2:], strict=True):
            if field is None or (value is None and name == "attention"):
                continue
            value = self._checked(name, value, (*mask.shape, *field.shape[2:]))
            episodes, tokens = mask.nonzero()
            sensed = value[like(episodes, field), like(tokens, field)]
            field[like(rows[episodes], field), like(places[mask], field)] = sensed

    def _checked(self, name: str, value: Array | None, shape: tuple[int, ...]) -> Array:
        found = None if value is None else tuple(value.shape)
        if found != shape:
            fault = f"{self.observer.spec.name} must return {name} of shape {shape}, to match its spec, not {found}."
            if value is None and name != "logits":
                fault += " If it has no features, leave width out of its spec."
            raise AVEError(fault)
        xp = namespace(value)
        return like(xp.astype(value, xp.float32, copy=False), self.held.logits)

    def changing(self) -> dict[str, Array]:
        """Every array that a step changes."""
        states = {f"state {name}": part for name, part in self.state.items()}
        return self.held._asdict() | {"stale": self.stale} | states

    def gflops(self) -> np.ndarray:
        """The cost of each episode's passes so far."""
        return np.array([self.observer.gflops(counts) for counts in self.passes])
