"""What the environment needs of an observer."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeGuard, runtime_checkable

import numpy as np

from ave_env.geometry import USUAL
from ave_env.scenes import Seen
from ave_env.support import Array, AVEError


@dataclass(frozen=True)
class ObserverSpec:
    """An observer's name, its classes, and the patches that it expects."""

    name: str
    """What tables call it."""
    classes: Sequence[str]
    """The names that its logits index."""
    width: int = 0
    """The length D of its summary and of each token's features. At 0, it need return only logits."""
    patch_size: int = 16
    """A patch's side, in pixels."""
    scene_size: int = 448
    """Larger images are reduced to this many pixels a side."""
    native_grid: int = 14
    """Its full view is this many patches wide."""
    resampling: str = "area"
    """`area` or `bilinear`: how the sensor makes a patch."""
    multi_label: bool = False
    """Whether each class has a log-odds of its own, rather than a share of one softmax."""
    fingerprint: str | None = None
    """Changes whenever the weights do. With None, no result is ever reused."""
    min_side: float = USUAL.min_side
    """The smallest patch, as a fraction of the scene, unless the user says otherwise."""
    glimpse_grid: int = 2
    """A glimpse is this many patches wide, unless the user says otherwise."""
    belief_shape: tuple[int, ...] | None = None
    """Of one episode's logits: (C, M, M) for maps, (M, M) for the goal's map, (S, S, 3) for an image. None is (C,)."""
    opening_grid: int | None = None
    """The opening is this many patches wide, unless the user says otherwise. None means as wide as a glimpse."""
    seen: Seen = field(default_factory=Seen, compare=False, repr=False)
    """The scenes that it was trained on."""
    belief: Literal["logits", "boxes", "text"] = "logits"
    """What it answers with. A policy's name, such as `greedy`, means the policy for that kind of belief."""
    squashes: bool = False
    """Whether it takes every view as a square of `glimpse_grid` patches a side. Otherwise a view keeps its shape."""

    @property
    def logits_shape(self) -> tuple[int, ...]:
        """Of one episode's logits, whether or not `belief_shape` is given."""
        return (len(self.classes),) if self.belief_shape is None else tuple(self.belief_shape)


class Belief(NamedTuple):
    """An observer's answer. Only the logits are always needed."""

    logits: Array
    """(B, C), or (B, *belief_shape). From an observer that reads views, an object (B,) of boxes or text."""
    summary: Array | None = None
    """(B, D): features of the whole episode."""
    tokens: Array | None = None
    """(B, T, D): each token's features, zero where masked."""
    attention: Array | None = None
    """(B, T), summing to 1 over a scene's tokens."""


@runtime_checkable
class Observer(Protocol):
    """Frozen and batched. It keeps no state, and sees all of an episode's patches again at each step."""

    spec: ObserverSpec
    """Its name, its classes and the patches that it expects."""

    def observe(self, patches: Array, boxes: Array, mask: Array, *, tokens: bool = False) -> Belief:
        """The belief from uint8 patches (B, T, P, P, 3), boxes (B, T, 3) and a mask (B, T).

        A torch module always gets tensors, on its own device. Any other observer gets the environment's kind
        of array. The belief may hold either kind. Every scene has a token. Per-token features and attention are
        needed only if `tokens` is set. If it has a parameter `goals`, that gets each episode's goal, by name.
        """
        ...

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        """The cost of one pass over each of these numbers of tokens; a multiply-add counts as two."""
        ...


State = Any
"""An array, or a dict of arrays, with a row for each episode."""


@runtime_checkable
class StatefulObserver(Protocol):
    """Frozen and batched. It is handed each glimpse once, so a step costs the same however long the episode.

    It may also have `encode(patches, boxes, mask)`, which returns an array with a row for each episode, from those
    arguments alone. `update` then gets that in place of the patches, and the core caches it by scene and boxes.

    To encode glimpses in the context of an episode's first step, add `encode_opening(patches, boxes, mask)`. It returns
    what `encode` would, and a list with an array of context for each episode. Later steps then call
    `encode(patches, boxes, mask, contexts)`, and are charged `gflops(counts, opening=tokens)`.
    """

    spec: ObserverSpec
    """Its name, its classes and the patches that it expects."""

    def initial_state(self, count: int) -> State:
        """The state of `count` episodes that have sensed nothing. The core keeps it, and resets it."""
        ...

    def update(self, state: State, patches: Array, boxes: Array, mask: Array) -> tuple[Belief, State]:
        """The belief and the state after one step's patches. It may write to `state`.

        The arrays are as `Observer.observe` gets them. Any per-token features and attention are the new patches'.
        If it has a parameter `goals`, that gets each episode's goal, by name.
        """
        ...

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        """The cost of taking in each of these numbers of new tokens; a multiply-add counts as two."""
        ...


def _no_picture() -> np.ndarray:
    raise AVEError("This step sensed nothing, so it has no picture.")


@dataclass(eq=False)
class View:
    """One step's patches, as one picture."""

    rectangle: np.ndarray | None
    """Its x, y, width and height, as fractions of the scene's longer side. None for a step that sensed nothing."""
    tokens: int
    """What it cost."""
    words: Any = None
    """What the policy said with this step, such as a tool call."""
    picture: Callable[[], np.ndarray] = _no_picture
    """Cuts its uint8 pixels (H, W, 3) from the scene."""
    key: Hashable = None
    """The same for views that show the same pixels."""
    code: Any = None
    """What `encode_views` made of it."""


@runtime_checkable
class ViewObserver(Protocol):
    """Frozen and batched. It reads pictures, as a detector or a vision-language model does.

    A token is `spec.patch_size` pixels wide, and its usual view is `spec.glimpse_grid` tokens wide.

    It may also have `attend(view, goal)`, which returns a map (rows, columns) of where in an encoded view the goal
    draws its attention, and the GFLOPs of this. `seek` then looks there for whatever OWL-ViT can't find.
    """

    spec: ObserverSpec
    """Its name, the size of its views, and the kind of its `belief`."""

    def encode_views(self, pictures: Sequence[np.ndarray]) -> Sequence[Any]:
        """A code for each uint8 picture (H, W, 3), from that alone. The core keeps it, so a view is encoded once."""
        ...

    def believe(self, views: Sequence[Sequence[View]], goals: Any) -> tuple[Sequence[Any], np.ndarray]:
        """Each episode's belief from all its views so far, of which there may be none, and the GFLOPs (B,) of this.

        It is called only when something reads the belief. `goals` are in words, or None if the task has none.
        """
        ...

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        """The cost of encoding views of these numbers of tokens, or NaN if that can't be known."""
        ...


AnyObserver = Observer | StatefulObserver | ViewObserver
MEMBERS = "`spec`, `gflops`, and either `observe`, or `initial_state` and `update`, or `encode_views` and `believe`"


def is_observer(thing: object) -> bool:
    return isinstance(thing, AnyObserver)


def keeps_state(observer: object) -> TypeGuard[StatefulObserver]:
    """One that can also observe all patches at once is used that way."""
    return isinstance(observer, StatefulObserver) and not isinstance(observer, Observer)
