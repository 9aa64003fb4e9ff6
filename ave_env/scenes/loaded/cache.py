"""Decoded scenes in a fixed number of slots, filled ahead of need by threads."""

import os
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from ave_env.scenes.loaded.object_rows import ObjectRows, most_objects
from ave_env.scenes.loaded.scene import OVERVIEW, LargeScene, Scene, load_scene, uses_pyramids
from ave_env.scenes.source import SceneSource
from ave_env.scenes.tiles import TileCache
from ave_env.support import Array, like, namespace, on_device, pool, zeros

DEFAULT_BYTES = 2**30
SLOT_SHARE = 8
"""Beside pyramids, whole scenes and overviews get one part in this many of the bytes."""
RECENT_PYRAMIDS = 8
"""This many idle pyramids keep their fine tiles on disk. Older ones free them."""


class SceneBatch(NamedTuple):
    """B scenes held in slots. A scene smaller than its slot fills the top-left corner."""

    pixels: Array  # (slots, S, S, 3) uint8
    sizes: Array  # (slots, 2) int64: height, width
    slots: np.ndarray  # (B,) int64
    tiles: TileCache | None = None
    """Where large scenes are. Their slots in `pixels` are unused."""

    @classmethod
    def stack(cls, images: Sequence[Array]) -> "SceneBatch":
        """A copy of these arrays or tensors."""
        first = images[0]
        xp = namespace(first)
        sizes = np.array([image.shape[:2] for image in images], np.int64)
        pixels = xp.zeros((len(images), *sizes.max(0).tolist(), 3), dtype=xp.uint8, device=first.device)
        for slot, image in zip(pixels, images, strict=True):
            slot[: image.shape[0], : image.shape[1]] = image
        return cls(pixels, like(sizes, pixels), np.arange(len(images)))

    def to(self, device: str) -> "SceneBatch":
        """These scenes where `device` senses fastest: as arrays for the CPU, else as tensors."""
        where = None if device == "cpu" else device
        return SceneBatch(on_device(self.pixels, where), on_device(self.sizes, where), self.slots, self.tiles)

    def image(self, row: int) -> Array:
        slot = int(self.slots[row])
        height, width = self.sizes[slot]
        return self.pixels[slot, :height, :width]


class SceneCache:
    """Holds `max_bytes` of scenes, or the `in_use` that may be needed at once if that is more.

    It grows past `in_use` only once a scene is asked for again. One pass over the data gains nothing from more, and
    touching fresh memory can take as long as decoding into it.
    """

    def __init__(
        self, source: SceneSource, size: int, fit: str, in_use: int, max_bytes: int, device: str | None
    ) -> None:
        self.source = source
        self.size = size
        self.fit = fit
        large = uses_pyramids(size, fit)
        side = OVERVIEW if large else size
        affordable = 0 if source.generated else max_bytes // (SLOT_SHARE if large else 1) // (3 * side * side)
        capacity = min(len(source), max(in_use, affordable))
        self.needs_keys = False
        """Whether each scene's `key` will be asked for."""
        self._device = device
        self._side = side
        # Generated scenes are often far smaller than they may be, and their few slots are cheap to widen.
        first_side = 1 if source.generated else side
        self.pixels = zeros((capacity, first_side, first_side, 3), "uint8", device)
        self.tiles = TileCache(capacity, max_bytes - 3 * side * side * capacity) if large else None
        self.sizes = zeros((capacity, 2), "int64", device)
        self.extents = np.ones((capacity, 2))
        self.scenes = np.full(capacity, None, object)
        self.objects = np.full(capacity, None, object)
        """For each slot, its scene's objects as `info` gives them."""
        self._most_objects = cache(partial(most_objects, source))
        self._scene_in = [-1] * capacity
        self._slot_of: dict[int, int] = {}
        self._users = [0] * capacity
        self._idle = OrderedDict.fromkeys(
            range(capacity if large else min(capacity, in_use))
        )  # least recently used first
        self._reserve = range(len(self._idle), capacity)
        self._dropped: dict[int, None] = {}  # the latest scenes that the reserve would have kept
        self._ahead: OrderedDict[int, Future[Scene]] = OrderedDict()
        self._most_ahead = max(in_use, 16)
        self._process = os.getpid()

    def batch(self, slots: np.ndarray) -> SceneBatch:
        return SceneBatch(self.pixels, self.sizes, slots, self.tiles)

    def prefetch(self, indices: Iterable[int]) -> None:
        """Start decoding these scenes. An error waits until its scene is acquired."""
        if self._process != os.getpid():  # The threads that owed these were left behind in a fork.
            self._ahead = OrderedDict()
            self._process = os.getpid()
        if self.source.generated:
            return
        for index in indices:
            if index in self._ahead:
                self._ahead.move_to_end(index)
            elif index not in self._slot_of:
                self._ahead[index] = pool("decode").submit(load_scene, self.source, index, self.size, self.fit)
        while len(self._ahead) > self._most_ahead:
            self._ahead.popitem(last=False)[1].cancel()

    def acquire(self, indices: np.ndarray) -> np.ndarray:
        """The slots of these scenes, which stay put until released."""
        wanted: list[int] = indices.tolist()
        self.prefetch(wanted)
        # Hold what is here first, so that loading the rest can't evict it.
        held = [self._hold(self._slot_of[index]) for index in wanted if index in self._slot_of]
        try:
            for index in [index for index in wanted if index not in self._slot_of]:
                held.append(self._hold(self._slot_of[index] if index in self._slot_of else self._load(index)))
        except BaseException:
            self.release(np.array(held))
            raise
        return np.array([self._slot_of[index] for index in wanted], np.int64)

    def release(self, slots: np.ndarray) -> None:
        for slot in slots.tolist():
            self._users[slot] -= 1
            if not self._users[slot]:
                self._idle[slot] = None
                if self.tiles:
                    for older in islice(reversed(self._idle), RECENT_PYRAMIDS, RECENT_PYRAMIDS + 1):
                        self.tiles.free_disk(older)

    def close(self) -> None:
        while self._ahead and self._process == os.getpid():
            self._ahead.popitem()[1].cancel()

    def _hold(self, slot: int) -> int:
        self._users[slot] += 1
        self._idle.pop(slot, None)
        return slot

    def _load(self, index: int) -> int:
        future = self._ahead.pop(index, None)
        scene = future.result() if future else load_scene(self.source, index, self.size, self.fit)
        slot = self._vacate_for(index)
        self._slot_of[index] = slot
        self._scene_in[slot] = index
        self.objects[slot] = None if scene.objects is None else ObjectRows.of(scene.objects, self._most_objects)
        self.extents[slot] = scene.extent
        self.scenes[slot] = scene
        if self.tiles:
            self.tiles.hold(slot, scene.pyramid if isinstance(scene, LargeScene) else None, scene.frame)
        if isinstance(scene, LargeScene):
            scene.same_kind_as = self.pixels[:0]
            return slot
        if self.needs_keys:
            _ = scene.key  # Asked for later, it would wait for the pixels to come back from the device.
        height, width = scene.pixels.shape[:2]
        self._make_room(max(height, width))
        self.pixels[slot, :height, :width] = on_device(scene.pixels, self._device)
        self.sizes[slot] = on_device(np.array([height, width]), self._device)
        scene.pixels = self.pixels[slot, :height, :width]
        return slot

    def _vacate_for(self, index: int) -> int:
        if self._reserve and (index in self._dropped or not self._idle):
            self._idle = OrderedDict.fromkeys([*self._reserve, *self._idle])
            self._reserve = range(0)
        slot = next(iter(self._idle))
        self._slot_of.pop(self._scene_in[slot], None)
        if self._reserve:
            self._dropped[self._scene_in[slot]] = None
            if len(self._dropped) > len(self._reserve):
                del self._dropped[next(iter(self._dropped))]
        return slot

    def _make_room(self, needed: int) -> None:
        capacity, held = self.pixels.shape[:2]
        if needed > held:
            side = min(self._side, max(needed, 2 * held))
            wider = zeros((capacity, side, side, 3), "uint8", self._device)
            wider[:, :held, :held] = self.pixels
            self.pixels = wider
