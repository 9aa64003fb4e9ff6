"""What all detectors share: each view's boxes are placed in the scene, and merged with the other views'."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torchvision.ops import batched_nms

from ave_env.observers import ObserverSpec, view_spec
from ave_env.support import AVEError, digest
from ave_env.tasks import class_map
from elastic_model.detectors.merging import merged
from elastic_model.networks import Frozen

TOKEN = 32
"""A token's side, in pixels."""
CLOSEST_VIEW = 1 / 16
"""The zoom limit, as a fraction of the scene."""
FAINTEST = 0.01
"""A network's boxes under this confidence are dropped."""
MOST_BOXES = 300
"""Of a network, in one view."""
DUPLICATE = 0.4
"""The intersection over union above which two boxes of a network that gives duplicates are one."""


class Proposals(NamedTuple):
    """What a detector finds in one picture."""

    boxes: np.ndarray
    """(K, 4): x, y, width and height, as fractions of the picture's width and height."""
    confidences: np.ndarray
    labels: Sequence[str]


class Detector(Frozen, ABC):
    """A view observer. Its belief has a row (x, y, width, height, confidence, class) for each box, likeliest first."""

    spec: ObserverSpec
    reads_words = False
    """Whether it finds whatever is put in words, rather than classes of its own."""
    likely = 0.0
    """The confidence from which a box is worth telling a user of."""
    precision = "custom"

    def __init__(self, name: str, side: int, squashes: bool, classes: Sequence[str], fingerprint: str | None) -> None:
        """A usual view has the pixels of a square of this `side`."""
        grid = max(1, round(side / TOKEN))
        self.spec = view_spec(
            name,
            classes,
            TOKEN,
            grid,
            CLOSEST_VIEW,
            belief="boxes",
            multi_label=True,
            squashes=squashes,
            fingerprint=fingerprint,
        )
        self.labels = list(classes)
        """What a belief's classes index."""
        self._numbers: dict[str, int] = {}
        self._takes_any_label = True

    @abstractmethod
    def detect(self, pictures: Sequence[np.ndarray], words: Sequence[str] = ()) -> list[Proposals]:
        """The boxes in each uint8 picture (H, W, 3). Only a detector that reads words uses `words`."""

    @abstractmethod
    def gflops(self, counts: np.ndarray) -> np.ndarray:
        """The cost of a view of each of these numbers of tokens, or NaN if it can't be known."""

    def check_words(self, words: str) -> None:
        """Raise `AVEError` if it can't read them."""

    def looking_for(self, names: Sequence[str] | None) -> Self:
        """A copy that reports only these classes or phrases. With None, it reports all its own classes."""
        if names is None and self.reads_words:
            raise AVEError(f'{self.spec.name} needs words to look for. Give some, such as "a red umbrella".')
        for name in names or ():
            self.check_words(name)
        own = self.spec.classes
        if own and (unknown := [name for name in names or () if (class_map(own, [name]) < 0).all()]):
            raise AVEError(
                f"{self.spec.name} has no class {unknown[0]!r}. Its {len(own)} classes include {', '.join(own[:5])}. "
                "Name one of them, or use the model owl-vit, which reads any words."
            )
        other = copy.copy(self)
        other.labels = list(own if names is None else names)
        other._numbers = {}
        other._takes_any_label = names is None
        return other

    def with_grid(self, grid: int) -> Self:
        """A copy whose views are this many tokens wide, for a budget that can't pay for a usual one."""
        other = copy.copy(self)
        fingerprint = self.spec.fingerprint and digest(self.spec.fingerprint, grid)
        other.spec = replace(self.spec, glimpse_grid=grid, fingerprint=fingerprint)
        return other

    def encode_views(self, pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Rows as a belief has, with each box in fractions of its view."""
        codes = []
        for boxes, confidences, labels in self.detect(pictures, self.labels):
            low = boxes[:, :2].clip(0, 1)
            sizes = (boxes[:, :2] + boxes[:, 2:]).clip(0, 1) - low
            classes = np.array([self._number(label) for label in labels], np.int64)
            rows = np.column_stack([low, sizes, confidences, classes])
            codes.append(rows[(classes >= 0) & (sizes > 0).all(1)])
        return codes

    def believe(self, views: Sequence[Sequence[Any]], goals: Any) -> tuple[list[np.ndarray], np.ndarray]:
        beliefs = []
        for episode in views:
            sensed = [view for view in episode if view.rectangle is not None]
            beliefs.append(merged([view.code for view in sensed], [view.rectangle for view in sensed]))
        return beliefs, np.zeros(len(views))

    def _number(self, label: str) -> int:
        """The label's place in `labels`, or -1 if it isn't sought."""
        if label in self._numbers:
            return self._numbers[label]
        if self._takes_any_label and label not in self.labels:
            self.labels.append(label)
        number = int(class_map([label], self.labels)[0])
        if number < 0 and not self.spec.classes and -1 not in self._numbers.values():
            sought = ", ".join(map(repr, self.labels[:5]))
            message = f"{self.spec.name} gave the label {label!r}. Only those that are sought are kept: {sought}."
            warnings.warn(message, stacklevel=1)
        self._numbers[label] = number
        return number


def likeliest(
    corners: torch.Tensor, confidences: torch.Tensor, classes: torch.Tensor, names: Any, has_duplicates: bool
) -> Proposals:
    """A network's boxes that are worth keeping, from their `corners` (K, 4). The best one is always kept."""
    corners = corners.float().cpu()
    confidences = confidences.float().cpu()
    classes = classes.cpu()
    if has_duplicates:
        order = batched_nms(corners, confidences, classes, DUPLICATE)
    else:
        order = confidences.argsort(descending=True, stable=True)
    strong = int((confidences[order] >= FAINTEST).sum())
    kept = order[: min(max(strong, 1), MOST_BOXES)]
    boxes = torch.cat([corners[kept, :2], corners[kept, 2:] - corners[kept, :2]], dim=1)
    labels = [names[number] for number in classes[kept].tolist()]
    return Proposals(boxes.double().numpy(), confidences[kept].double().numpy(), labels)
