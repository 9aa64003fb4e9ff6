"""From a model's name to an observer."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from ave_env.observers import AnyObserver, Observer, own_observer, weightless_observer
from ave_env.support import BUILT_IN, AVEError, digest, is_reference
from elastic_model.mapping import map_observer, read_mapper
from elastic_model.networks import ElasticViT, with_weights
from elastic_model.observers.image_observers import CanvasObserver, StitchedObserver, timm_classifier, vit_classifier
from elastic_model.observers.vit_observers import ApartObserver, SplitObserver, ViTObserver
from elastic_model.storage import (
    COMPOSED,
    NamedModel,
    NotPlainError,
    built_in_model,
    find_mapper,
    is_timm,
    load_vit,
    own_model,
    timm_model,
)
from elastic_model.words import OWL_VIT, OwlObserver


def load_observer(name: str | Path, device: str = "cpu", precision: str = "float32") -> AnyObserver:
    """The observer that a model's name, a path or `module:attribute` stands for, after any of the `PREFIXES`."""
    built_in = built_in_model(name)
    if built_in in COMPOSED:
        prefixes, _, inner = COMPOSED[built_in].rpartition(":")
        observer = load_observer(f"{prefixes}:{BUILT_IN}{inner}", device, precision)
        observer.spec = replace(observer.spec, name=built_in)
        return observer
    prefix, _, rest = str(name).partition(":")
    if prefix in PREFIXES and rest:
        return PREFIXES[prefix](rest, device, precision)
    if is_reference(name) and not Path(name).exists():
        return own_observer(str(name))
    if weightless := weightless_observer(name):
        return weightless
    if built_in == OWL_VIT:
        return cast(AnyObserver, OwlObserver(device, precision))  # Its `update` also takes the goals.
    if path := find_mapper(name):
        return map_observer(read_mapper(path, built_in or str(name)), device, precision)
    return ViTObserver(load_vit(name), device, precision)


def load_baseline(name: str, device: str = "cpu", precision: str = "float32") -> AnyObserver:
    """A model fed as Beyond Grids feeds it: a plain ViT by its nearest position, and any other stitched."""
    if name.partition(":")[0] in PREFIXES or built_in_model(name) in COMPOSED or is_reference(name):
        return load_observer(name, device, precision)
    try:
        named = load_vit(name)
    except NotPlainError:
        return load_observer(f"stitched:{name}", device, precision)
    is_plain = named.model.config.positions == ("bilinear",)
    return ViTObserver(_with_nearest_table(named) if is_plain else named, device, precision)


def make_observer(model: ElasticViT, name: str = "custom", device: str = "cpu", precision: str = "float32") -> Observer:
    """A frozen copy of `model`, to pass to an environment."""
    return ViTObserver(own_model(deepcopy(model), name), device, precision)


def _around_a_vit(wrapper: Callable[..., AnyObserver], name: str, device: str, precision: str) -> AnyObserver:
    inner = load_observer(name, device, precision)
    if not isinstance(inner, ViTObserver | SplitObserver):
        raise AVEError(f"split: and apart: go before a ViT that classifies, or before split:, not before {name}.")
    return wrapper(inner)


def _on_images(kind: type[CanvasObserver], name: str, device: str, precision: str) -> AnyObserver:
    classifier = timm_classifier(timm_model(name), name) if is_timm(name) else vit_classifier(load_vit(name))
    return kind(classifier, device, precision)


def _nearest(name: str, device: str, precision: str) -> AnyObserver:
    return ViTObserver(_with_nearest_table(load_vit(name)), device, precision)


def _with_nearest_table(named: NamedModel) -> NamedModel:
    config = named.model.config
    if "bilinear" not in config.positions:
        raise AVEError(f"{named.name} has no position table for nearest: to read.")
    config = replace(config, positions=tuple("nearest" if code == "bilinear" else code for code in config.positions))
    weights = {key.replace(".bilinear.", ".nearest."): value for key, value in named.model.state_dict().items()}
    fingerprint = digest("nearest", named.fingerprint)
    return NamedModel(with_weights(config, weights), f"nearest:{named.name}", fingerprint, seen=named.seen)


PREFIXES: dict[str, Callable[[str, str, str], AnyObserver]] = {
    "split": partial(_around_a_vit, SplitObserver),
    "apart": partial(_around_a_vit, ApartObserver),
    "canvas": partial(_on_images, CanvasObserver),
    "stitched": partial(_on_images, StitchedObserver),
    "nearest": _nearest,
}
"""Each takes the rest of the name, the device and the precision."""
