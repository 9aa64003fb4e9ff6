"""The protocols of a scene source, and of an image that is read a part at a time."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ave_env.support import AVEError

MAX_SIDE = 1_000_000
FITS = ("crop", "squash", "pad", "keep")
BACKGROUND = -1
IGNORED = -2
"""In masks, the places that show no class, and those that count neither way."""
ENDLESS = 2**26
"""A source with more scenes than this is never listed."""

LabelKind = Literal["single", "multi", "none"]
Label = int | Sequence[int] | None


class TiledImage(Protocol):
    """Level 0 is the image. Each next level halves it, rounding up: a pixel is the mean of four."""

    shape: tuple[int, int]
    """Height and width at level 0."""
    levels: Collection[int]
    """Those that it can read, which must include 0. The others are computed from them."""

    def read(self, level: int, rows: slice, columns: slice) -> np.ndarray:
        """uint8 RGB pixels. The slices lie inside the level. It is called from several threads at once."""
        ...


def level_shape(shape: tuple[int, int], level: int) -> tuple[int, int]:
    return -(-shape[0] >> level), -(-shape[1] >> level)


def paste(pixels: np.ndarray, part: np.ndarray, top: int, left: int) -> None:
    """As much of `part` as falls inside `pixels`, which it must touch."""
    part = part[max(0, -top) : len(pixels) - top, max(0, -left) : pixels.shape[1] - left]
    pixels[max(0, top) :, max(0, left) :][: len(part), : part.shape[1]] = part


class Question(NamedTuple):
    """What is asked of a scene, for the task `answer`."""

    text: str
    """The question, without its options."""
    answers: Sequence[str]
    """Each of these is right. Where there are options, they are among them."""
    options: Sequence[str] = ()
    """Up to 26 answers to choose from."""
    boxes: np.ndarray | None = None
    """(K, 4) rows of x, y, width and height as fractions of the image: where the answer is. None if unknown."""
    category: str = ""
    """Reports also score each category apart."""
    shuffled: bool = False
    """Whether the options' order tells the answer, so that the task must shuffle them."""


class BrokenSceneError(AVEError):
    """An image that can't be read."""


class _UsualFit:
    """`squash` where scenes have boxes or masks, so that none is cropped away, and otherwise `crop`."""

    def __get__(self, source: "SceneSource | None", owner: type) -> str:
        if source is None:
            return "crop"
        tried = range(0, len(source), len(source) // 16 + 1)
        annotated = any(source.objects(index) is not None or source.masks(index) is not None for index in tried)
        return vars(source).setdefault("fit", "squash" if annotated else "crop")


_USUAL_FIT: Any = _UsualFit()


class SceneSource(ABC):
    """Numbered scenes. Implement `__len__` and `image`, and `label` where there are labels.

    Methods are called from several threads at once.
    """

    labelled: LabelKind = "single"
    """One class for each scene, any number of them, or no labels at all."""
    classes: Sequence[str] | None = None
    """What the labels index. None means that they index the model's classes."""
    fit: str = _USUAL_FIT
    """How a scene is made square, unless the user says otherwise: `squash` if it has boxes or masks, else `crop`."""
    fits: Sequence[str] = FITS
    """The ways that it can be; a pack was fitted once and for all."""
    generated: bool = False
    """Whether scenes are made so quickly that caching them would only cost time."""
    augmented: bool = False
    """Whether `image` may give other pixels each time. `label` then gives that of the thread's latest image."""
    default_model: str | None = None
    """The model that suits these scenes, where that is not the usual one."""
    default_task: str | None = None
    """The task that suits them, where that is not classification."""
    default_limit: int | None = None
    """How many of them a comparison plays when it is given no limit, where that is not all."""
    default_budgets: Sequence[int] | None = None
    """Those that a comparison of their default task plays when it is given none, where they are not the model's."""
    note: str | None = None
    """What a reader of any score on these scenes must know."""
    provenance: Sequence[str] = ()
    """Lines for the user: what was read, and then whatever was passed over."""

    def __deepcopy__(self, memo: object) -> "SceneSource":
        return self  # Gymnasium deep-copies keywords, and a source is large and never changes.

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def image(self, index: int, size: int) -> np.ndarray:
        """uint8 RGB pixels (H, W, 3). They may be reduced, while the shorter side keeps `size`."""

    def tiled(self, index: int) -> TiledImage | None:
        """The same image, if it can be read a part at a time. A large scene is then never decoded whole."""
        return None

    def label(self, index: int) -> Label:
        """The scene's class; or, for `labelled = "multi"`, all the classes in it."""
        return None

    def name(self, index: int) -> str:
        """What reports and the viewer call the scene."""
        return str(index)

    def objects(self, index: int) -> np.ndarray | None:
        """(K, 5) rows of x, y, width, height as fractions of the image, and class; None if unknown."""
        return None

    def crowds(self, index: int) -> np.ndarray | None:
        """Rows as `objects` has, for regions that hold many objects of a class, which aren't boxed one by one."""
        return None

    def undecided(self, index: int) -> Sequence[int]:
        """The classes that count as neither present nor absent, such as one whose objects VOC all marks difficult."""
        return ()

    def masks(self, index: int) -> np.ndarray | None:
        """The class (H, W) at each place of the image, at any resolution; None if unknown.

        -1 is background, and -2 counts neither way.
        """
        return None

    def questions(self, index: int) -> Sequence[Question]:
        """What is asked of the scene. Each question is an episode of the task `answer`."""
        return ()

    def origin(self, index: int) -> int:
        """Scenes with the same number are cut from one image, so intervals don't take them as independent."""
        return index

    def origin_period(self) -> int:
        """After this many scenes, the origins repeat in the same order."""
        return len(self)

    def made_from(self, index: int) -> "tuple[SceneSource, int] | None":
        """The source and index of the scene that this one shows, crops or pastes. None if it is an original."""
        return None

    def image_file(self, index: int) -> Path | bytes | None:
        """The file that `image` decodes, or its bytes. A scene is then recognised without being decoded."""
        return None

    def content_keys(self, index: int) -> Sequence[int]:
        """The keys by which `Seen` knows the scene, if the source has them at hand, as a pack does."""
        return ()

    def training_scenes(self) -> "SceneSource | None":
        """Other scenes of this kind, on which rivals may be tuned, if the source can make them by itself."""
        return None

    def fingerprint(self) -> str | None:
        """A string that changes whenever the scenes do. With None, no result is ever reused."""
        return None
