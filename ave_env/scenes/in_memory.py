"""Scenes from Python: an array of images, a torch-style `Dataset`, or one that torchvision downloads by name."""

import copy
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from http.client import HTTPException
from pathlib import Path
from tarfile import TarError
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ave_env.scenes.classes import WHOLE_NUMBER, from_class_list, from_names, refuse_dummy
from ave_env.scenes.images import Brightest, Scale, brightest_in, brightest_of, measured_once, to_rgb
from ave_env.scenes.source import BrokenSceneError, Label, SceneSource
from ave_env.support import AVEError, cache_folder, digest, progress, require_choice, to_numpy

DOWNLOADS = ("imagenette", "cifar10", "cifar100", "flowers102")


class DatasetScenes(SceneSource):
    """Items are images, (image, label) pairs, or dicts with `image` and `label`.

    A label is a class index, or a vector of zeros and ones. `labels` overrides the items' own.
    """

    def __init__(
        self, dataset: Any, labels: Any = None, fingerprint: str | None = None, unlabelled: bool = False
    ) -> None:
        self.dataset = dataset
        self._fingerprint = fingerprint
        if labels is None and len(dataset):
            labels = self._listed_labels()
        if labels is not None and len(labels) != len(dataset):
            raise AVEError(f"There are {len(dataset)} images but {len(labels)} labels.")
        self.labels = labels
        self.augmented = not isinstance(dataset, list | tuple) and not hasattr(dataset, "shape")
        self._known: dict[int, Any] = {}
        self._latest: dict[int, tuple[int, Any]] = {}
        """For each thread, the index and the label of the image that it drew last."""
        self._renumbered: dict[int, int] | None = None
        first = self._label(0) if len(dataset) and not unlabelled else None
        self.labelled = "none" if first is None else "multi" if first.ndim else "single"
        if not unlabelled and (found := _class_names(dataset)) is not None:
            names, are_folders = found
            listed = list(names.values())
            if are_folders and self.labelled == "single":
                refuse_dummy(listed, "The data set")
            numbered = are_folders and self.labelled == "single" and all(map(WHOLE_NUMBER.fullmatch, listed))
            ours, self.classes = from_names(listed) if numbered else from_class_list(listed, np.arange(len(listed)))
            self._renumbered = dict(zip(names, ours.tolist(), strict=True))
        elif first is not None and first.ndim:
            self.classes = tuple(map(str, range(len(first))))

    def _listed_labels(self) -> Any:
        """Labels that cost no decoding, where they are surely the items' own: `targets` is often left stale."""
        dataset = self.dataset
        if getattr(dataset, "target_transform", None) is not None or getattr(dataset, "targets", None) is None:
            return None
        stock = _is_torchvisions(dataset)
        if stock and hasattr(dataset, "samples"):
            return [label for _, label in dataset.samples]
        return dataset.targets if stock or self._item(0)[1] is None else None

    def __len__(self) -> int:
        return len(self.dataset)

    def _item(self, index: int) -> tuple[Any, Any]:
        item = self.dataset[index]
        if isinstance(item, Mapping):
            return item.get("image", item.get("img")), item.get("label")
        return (item[0], item[1] if len(item) > 1 else None) if isinstance(item, tuple | list) else (item, None)

    def _own_label(self, index: int) -> Any:
        latest, label = self._latest.get(threading.get_ident(), (None, None))
        if latest == index:
            return label
        if index not in self._known:
            self._known[index] = self._item(index)[1]
        return self._known[index]

    def _label(self, index: int) -> np.ndarray | None:
        if (label := self._own_label(index) if self.labels is None else self.labels[index]) is None:
            return None
        label = to_numpy(label).squeeze()
        numeric = label.dtype.kind in "biuf" and label.ndim <= 1
        if not numeric or not (np.isin(label, (0, 1)).all() if label.ndim else label >= 0 and label == int(label)):
            raise AVEError(f"The label of item {index} must be a class index or a vector of 0 and 1, not {label!r}.")
        return label

    def image(self, index: int, size: int) -> np.ndarray:
        try:
            image, label = self._item(index)
            self._known[index] = label  # It won't cost another decoding.
            self._latest[threading.get_ident()] = index, label
            return _pixels(image, index, self.scale)
        except OSError as error:
            raise BrokenSceneError(f"Can't read item {index}: {error}.") from None

    @measured_once
    def scale(self) -> Brightest:
        if self._original is not None:
            return self._original.scale()
        found = Brightest()
        for index in progress(range(len(self)), "Finding the brightest value", unit=" images"):
            with suppress(OSError):  # Whoever plays this scene will report it.
                if isinstance(image := self._item(index)[0], Image.Image):
                    found = brightest_of([found, brightest_in(image)])
        return found

    def label(self, index: int) -> Label:
        if (label := self._label(index)) is None:
            return None
        labels = np.flatnonzero(label) if label.ndim else label.astype(np.int64)
        if self._renumbered is None:
            return labels.tolist()
        try:
            return [self._renumbered[n] for n in labels.tolist()] if label.ndim else self._renumbered[int(labels)]
        except KeyError:
            raise AVEError(
                f"Item {index} has the label {label}, outside its {len(self._renumbered)} classes."
            ) from None

    @cached_property
    def _original(self) -> "DatasetScenes | None":
        """The data set that this one is a part of, or itself without its transforms."""
        dataset = self.dataset
        if _is_subset(dataset):
            return DatasetScenes(dataset.dataset, unlabelled=True)
        if not _is_torchvisions(dataset) or getattr(dataset, "transform", None) is None:
            return None
        plain = copy.copy(dataset)
        plain.transform = plain.transforms = None
        return DatasetScenes(plain, unlabelled=True)

    def made_from(self, index: int) -> tuple[SceneSource, int] | None:
        if self._original is None:
            return None
        return self._original, int(self.dataset.indices[index]) if _is_subset(self.dataset) else index

    def image_file(self, index: int) -> Path | None:
        listed = _is_torchvisions(self.dataset) and hasattr(self.dataset, "samples")
        return Path(self.dataset.samples[index][0]) if listed else None

    def fingerprint(self) -> str | None:
        return self._fingerprint


def _is_torchvisions(dataset: Any) -> bool:
    return getattr(type(dataset).__getitem__, "__module__", "").startswith("torchvision.")


def _is_subset(dataset: Any) -> bool:
    return (type(dataset).__module__, type(dataset).__name__) == ("torch.utils.data.dataset", "Subset")


def _class_names(dataset: Any) -> tuple[dict[int, str], bool] | None:
    """Each label's name, and whether those are folders'. Missing them would score ranks as a model's classes."""
    while dataset is not None and getattr(dataset, "target_transform", None) is None:
        in_timm = getattr(getattr(dataset, "reader", None), "class_to_idx", None)
        for mapping in (getattr(dataset, "wnid_to_idx", None), getattr(dataset, "class_to_idx", None), in_timm):
            if isinstance(mapping, Mapping) and mapping:
                merged: dict[int, list[str]] = {}
                for name, label in mapping.items():
                    merged.setdefault(int(label), []).append(str(name))
                return {label: "/".join(merged[label]) for label in sorted(merged)}, True
        features = getattr(dataset, "features", None)
        on_hub = getattr(features.get("label"), "names", None) if isinstance(features, Mapping) else None
        for names in (getattr(dataset, "wnids", None), getattr(dataset, "classes", None), on_hub):
            if names is not None:
                return dict(enumerate(map(str, names))), False
        parts = [_class_names(part) for part in getattr(dataset, "datasets", ())]
        if any(part != parts[0] for part in parts):
            raise AVEError("The parts of this ConcatDataset number their classes differently.")
        if parts:
            return parts[0]
        dataset = getattr(dataset, "dataset", None)  # torch's Subset
    return None


def _pixels(image: Any, index: int, scale: Scale) -> np.ndarray:
    if isinstance(image, Image.Image):
        return to_rgb(ImageOps.exif_transpose(image), scale)
    pixels = to_numpy(image)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.dtype.kind == "f" and pixels.size and 0 <= pixels.min() <= pixels.max() <= 1:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise AVEError(
            f"Item {index} is {pixels.dtype} of shape {pixels.shape}. An image must be uint8, or floats from 0 to 1: "
            "leave out any Normalize, as each model does its own."
        )
    if pixels.shape[2:] == (3,):
        return np.ascontiguousarray(pixels)
    return to_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))


def download(name: str, split: str) -> DatasetScenes:
    from torchvision import datasets

    require_choice("split", split, ("train", "val", "test"))
    root = cache_folder() / "datasets"
    dataset: Any
    try:
        if name == "imagenette":
            dataset = datasets.Imagenette(root, "train" if split == "train" else "val", download=True)
            targets = [label for _, label in dataset._samples]
        elif name == "flowers102":
            dataset = datasets.Flowers102(root, split, download=True)
            targets = dataset._labels
        else:
            dataset = getattr(datasets, name.upper())(root, train=split == "train", download=True)
            targets = dataset.targets
    except (OSError, RuntimeError, EOFError, HTTPException, TarError) as error:
        raise AVEError(
            f"Can't download {name} ({error}). Check the connection, or put torchvision's files for it in {root}."
        ) from None
    return DatasetScenes(dataset, targets, fingerprint=digest(name, split, len(dataset)))
