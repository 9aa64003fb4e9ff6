"""Runs an observer's `encode` on the glimpses that aren't cached, in the context of their openings if it has one."""

import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from cachetools import LRUCache

from ave_env.geometry import Layout
from ave_env.observers.step import Step, Uncut, as_it_takes, call_frozen
from ave_env.support import Array, copied, like, namespace

DEFAULT_ENCODING_BYTES = 2**30
ENTRY_BYTES = 1000
"""About what Python spends on an entry and its key, beside its array."""
CONTEXT_SHARE = 0.25
"""Of the bytes. A context is far larger than a glimpse's encoding, and in one cache it would push those out."""


class Encodings:
    """Arrays by key. Past `max_bytes`, the least recently used go."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._kept: LRUCache[Hashable, Any] = LRUCache(max_bytes, _size)

    @property
    def bytes(self) -> float:
        return self._kept.currsize

    def get(self, keys: Sequence[Hashable], encode: Callable[[np.ndarray], Sequence[Any]]) -> list[Any]:
        """An array for each key. `encode` is asked for the places of those that are missing, twins only once."""
        found = {key: self._kept.get(key) for key in keys}
        missing = {key: place for place, key in enumerate(keys) if found[key] is None}
        if missing:
            for key, value in zip(missing, encode(np.array(list(missing.values()))), strict=True):
                found[key] = value
                self.put(key, value)
        return [found[key] for key in keys]

    def put(self, key: Hashable, value: Any) -> None:
        if _size(value) <= self.max_bytes:
            self._kept[key] = value


def _size(value: Any) -> int:
    return ENTRY_BYTES + (value.nbytes if hasattr(value, "nbytes") else sys.getsizeof(value))


class Encoder:
    def __init__(self, observer: Any, max_bytes: int) -> None:
        self.observer = observer
        self.has_context = hasattr(observer, "encode_opening")
        context_bytes = int(CONTEXT_SHARE * max_bytes) if self.has_context else 0
        self.codes = Encodings(max_bytes - context_bytes)
        self.contexts = Encodings(context_bytes)

    def __call__(self, step: Step) -> Array:
        """What the observer's `update` takes for this step."""
        uncut = step.patches
        if not isinstance(uncut, Uncut):
            return like(call_frozen(self.observer, "encode", *as_it_takes(self.observer, step)), uncut)
        layout = Layout(step.boxes, step.mask)
        in_context = ~uncut.is_opening & self.has_context
        keys = [
            (scene, boxes.tobytes(), mask.tobytes(), opening.boxes.tobytes() if later else None)
            for scene, boxes, mask, opening, later in zip(
                uncut.scenes, *layout, uncut.openings, in_context.tolist(), strict=True
            )
        ]
        codes = self.codes.get(keys, lambda rows: self._encode(uncut, layout, rows))
        return namespace(codes[0]).stack(codes)

    def _encode(self, uncut: Uncut, layout: Layout, rows: np.ndarray) -> list[Array]:
        in_context = rows[~uncut.is_opening[rows] & self.has_context]
        openings = rows[uncut.is_opening[rows] & ~uncut.is_last[rows] & self.has_context]
        alone = np.setdiff1d(rows, np.union1d(in_context, openings))
        codes: dict[int, Array] = {}
        if len(alone):
            codes.update(zip(alone, self._run("encode", uncut, layout, alone)[0], strict=True))
        if len(openings):
            fresh, contexts = self._run("encode_opening", uncut, layout, openings)
            codes.update(zip(openings, fresh, strict=True))
            self._share(uncut, openings, contexts)
        if len(in_context):
            contexts = self._contexts(uncut, in_context)
            codes.update(zip(in_context, self._run("encode", uncut, layout, in_context, contexts)[0], strict=True))
        return [copied(codes[row]) for row in rows]  # A view would keep its whole batch in memory.

    def _run(self, method: str, uncut: Uncut, layout: Layout, rows: np.ndarray, *more: Any) -> tuple[Array, Any]:
        """The encodings of these rows of the layout, and from `encode_opening` their contexts."""
        chosen = Layout(layout.boxes[rows], layout.mask[rows])
        return self._run_on(method, uncut.cut(rows, chosen), chosen, *more)

    def _run_on(self, method: str, patches: Array, layout: Layout, *more: Any) -> tuple[Array, Any]:
        answer = call_frozen(self.observer, method, *as_it_takes(self.observer, Step(patches, *layout)), *more)
        codes, contexts = answer if method == "encode_opening" else (answer, None)
        return like(codes, patches), contexts

    def _share(self, uncut: Uncut, rows: np.ndarray, contexts: Any) -> None:
        """Hand these rows' contexts to every episode with the same opening, so that none needs the cache for it."""
        by_key = {_opening_key(uncut, row): context for row, context in zip(rows.tolist(), contexts, strict=True)}
        for key, context in by_key.items():
            self.contexts.put(key, context)
        for row, opening in enumerate(uncut.openings):
            opening.context = by_key.get(_opening_key(uncut, row), opening.context)

    def _contexts(self, uncut: Uncut, rows: np.ndarray) -> list[Any]:
        lacking = np.array([row for row in rows.tolist() if uncut.openings[row].context is None], np.int64)

        def encode_again(places: np.ndarray) -> Any:
            layout = Layout.stack([uncut.openings[row].boxes for row in lacking[places]])
            return self._run_on("encode_opening", uncut.cut(lacking[places], layout), layout)[1]

        found = self.contexts.get([_opening_key(uncut, row) for row in lacking.tolist()], encode_again)
        for row, context in zip(lacking.tolist(), found, strict=True):
            uncut.openings[row].context = context
        return [uncut.openings[row].context for row in rows.tolist()]


def _opening_key(uncut: Uncut, row: int) -> tuple[Any, bytes]:
    return uncut.scenes[row], uncut.openings[row].boxes.tobytes()
