"""What all episodes share, opened once: the scenes, the sensor's settings, the observer and the task."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ave_env.geometry import Geometry, Layout
from ave_env.observers import (
    DEFAULT_ENCODING_BYTES,
    AdaptedObserver,
    AnyObserver,
    Encodings,
    ObserverSpec,
    ViewObserver,
    ViewReader,
    resolve_observer,
)
from ave_env.scenes import DEFAULT_BYTES, MAX_SIDE, SceneCache, SceneSource, uses_pyramids
from ave_env.sensor import RESAMPLINGS, sense_layout
from ave_env.support import Array, AVEError, names_in, require_choice, require_count, resolve_device, weights_hash
from ave_env.tasks import Sensed, Task, classification, resolve_task

MAX_SCENE_SIZE = MAX_SIDE
MAX_EPISODES = 65_536
MAX_PATCH_SIZE = 2048
SENSOR_ALONE = ObserverSpec("none", (), resampling="bilinear")


@dataclass(frozen=True)
class SensingSettings:
    """What can change a score. Commands have these as flags, and record them."""

    task: str | None = None
    """classify, multi-label, search, segment, reconstruct, detect, answer or module:attribute.
    By default, what the labels suit."""
    fit: Literal["crop", "squash", "pad", "keep"] | None = None
    """How scenes are made square, or keep for their own shape. By default squash if objects are labelled, else crop."""
    resampling: Literal["area", "bilinear"] | None = None
    """Override the model's own resampling."""
    min_side: float | None = None
    """The smallest patch, as a fraction of the scene: by default the model's, which for a classifier is 1/32."""
    scene_size: int | None = None
    """Larger images are reduced to this many pixels a side: by default, the model's own size."""


@dataclass(frozen=True)
class SetupSettings(SensingSettings):
    patch_size: int | None = None
    """A patch's side in pixels. Only a setup without an observer has a choice."""
    device: str = "cpu"
    tensors: bool = False
    """Use torch tensors on the CPU too."""
    cache_bytes: int = DEFAULT_BYTES
    """The most memory for decoded scenes."""
    encoding_bytes: int = DEFAULT_ENCODING_BYTES
    """The most memory for glimpses that the observer has encoded."""


def open_observer(model: Any, source: SceneSource, task: Any, device: str, precision: str) -> AnyObserver:
    """The observer that `model` stands for or, with None, the task's own for these scenes."""
    task = resolve_task(task, source)
    return resolve_observer(task.default_model(source) if model is None else model, device, precision, task.loader)


class Setup:
    """Room for `count` episodes at once. Sizes, resampling and `min_side` that are not given are the observer's."""

    def __init__(
        self, source: SceneSource, observer: AnyObserver | None, count: int, seed: int = 0, **keywords: Any
    ) -> None:
        """`seed` is for the task. The keywords are the fields of `SetupSettings`."""
        self.settings = settings = SetupSettings(**keywords)
        self.source = source
        self.observer = observer
        task = resolve_task(settings.task, source)
        usual_fit = task.default_fit if task.default_fit in source.fits else None
        self.fit = (usual_fit or source.fit) if settings.fit is None else settings.fit
        own = observer.spec if observer else SENSOR_ALONE
        changes = {name: value for name, value in keywords.items() if name in names_in(own) and value is not None}
        self.spec = replace(own, fingerprint=own.fingerprint or weights_hash(observer), **changes)
        """The observer's, with the settings in force."""
        self.geometry = Geometry(self.spec.min_side)
        """The zoom limit. `geometry_of` adds the shapes of particular scenes."""
        require_count("patch_size", self.spec.patch_size, high=MAX_PATCH_SIZE)
        zooms_closer = self.fit == "keep" and self.spec.min_side < own.min_side
        if settings.scene_size is None and (zooms_closer or not observer):
            # The closest glimpse would be blurry, unless the scene is held this large.
            sharp = math.ceil(self.spec.patch_size / self.spec.min_side)
            sharp = MAX_SCENE_SIZE if uses_pyramids(sharp, self.fit) else sharp
            self.spec = replace(self.spec, scene_size=max(own.scene_size, sharp))
        require_choice("resampling", self.spec.resampling, RESAMPLINGS)
        require_choice("fit", self.fit, source.fits)
        require_count("The number of episodes", count, high=MAX_EPISODES)
        require_count("scene_size", self.spec.scene_size, high=MAX_SCENE_SIZE)
        require_count("cache_bytes", settings.cache_bytes, low=0)
        require_count("encoding_bytes", settings.encoding_bytes, low=0)
        if observer and self.spec.patch_size != own.patch_size:
            raise AVEError(f"{own.name} needs patch_size={own.patch_size}, not {self.spec.patch_size}.")

        device = resolve_device(settings.device)
        if self.reads_views and settings.tensors:
            raise AVEError(f"{own.name} answers with {own.belief}, which no tensor holds. Leave out tensors=True.")
        # Views are cut in the CPU's memory, wherever their observer runs.
        self.device = device if (settings.tensors or device != "cpu") and not self.reads_views else None
        """Where the arrays live, or None for NumPy."""
        self.task = task.bound(source, observer, self.spec, seed)
        # Twice the count, so that a failed reset can leave the old scenes in place.
        self.cache = SceneCache(source, self.spec.scene_size, self.fit, 2 * count, settings.cache_bytes, self.device)
        self.adapted: AdaptedObserver | None = None
        self.view_reader: ViewReader | None = None
        """The observer as the task uses it: the first if it reads patches, and the second if it reads views."""
        if isinstance(self.task.observer, ViewObserver):
            self.view_reader = ViewReader(self.task.observer, Encodings(settings.encoding_bytes))
        elif observer:
            self.adapted = AdaptedObserver(self.task.observer, settings.encoding_bytes)
        self.cache.needs_keys = self.caches_encodings

    def __deepcopy__(self, memo: dict[int, Any]) -> "Setup":
        """A copy of a policy shares the scenes and the observer of any setup that it holds."""
        return self

    def over(self, source: SceneSource, count: int | None = None) -> "Setup":
        """The same on other scenes, with room for all of them unless `count` says otherwise."""
        fit = self.fit if self.fit in source.fits else source.fit
        other = Setup(source, self.observer, count or len(source), self.task.seed, **vars(self.settings) | {"fit": fit})
        self.share_encodings_with(other)
        return other

    def share_encodings_with(self, other: "Setup") -> None:
        """`other` has the same observer and settings. Its scenes may differ, as encodings are found by pixels."""
        if self.adapted and other.adapted:
            other.adapted.encoder = self.adapted.encoder

    def require_truth(self) -> None:
        """For whatever scores or trains."""
        if self.task.without_truth:
            raise AVEError(self.task.without_truth)

    def geometry_of(self, slots: np.ndarray) -> Geometry:
        """With the shapes of the scenes in these slots of the cache."""
        return replace(self.geometry, extent=self.cache.extents[slots]) if self.fit == "keep" else self.geometry

    @property
    def precision(self) -> str:
        return getattr(self.observer, "precision", "custom")

    @cached_property
    def reads_views(self) -> bool:
        return isinstance(self.observer, ViewObserver)

    @property
    def caches_encodings(self) -> bool:
        return bool(self.adapted and self.adapted.encoder)

    @property
    def has_map(self) -> bool:
        """Whether the task can make a map of this observer's belief, as the observation "map" needs."""
        if type(self.task).map is Task.map:
            return False
        return bool(self.observer) and self.task.map(self.first_belief()) is not None

    def first_belief(self) -> np.ndarray:
        """Before any glimpse, as the task reads it, for a batch of one."""
        nothing = Sensed(np.zeros((1, 1, 3), np.float32), np.zeros((1, 1), bool), np.zeros(1, np.int64))
        if self.view_reader:
            return self.task.read(self.view_reader.believe([()], None)[0], nothing)
        return self.task.read(np.asarray(self.task.prior(), np.float32)[None], nothing)

    @property
    def non_default_settings(self) -> dict[str, Any]:
        """Where this differs from plain classification at the observer's own sizes."""
        own = self.observer.spec if self.observer else SENSOR_ALONE
        plain = resolve_task(classification(self.source), self.source)
        usual = {"task": plain.fingerprint, "min_side": own.min_side, "size": own.scene_size}
        actual = {"task": self.task.fingerprint, "min_side": self.spec.min_side, "size": self.spec.scene_size}
        return {name: value for name, value in actual.items() if value != usual[name]}

    def patches(self, slots: np.ndarray, layout: Layout) -> Array:
        """What the sensor makes of a layout, on the scenes in these slots of the cache."""
        return sense_layout(self.cache.batch(slots), layout, self.spec.patch_size, self.spec.resampling)
