"""From a model's name to an observer."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from ave_env.errors import AVEError, require_choice
from ave_env.files import digest
from ave_env.observer import Observer
from ave_env.plugins import is_reference, load_attribute
from elastic_model import pretrained
from elastic_model.image_observers import CanvasObserver, StitchedObserver, timm_classifier, vit_classifier
from elastic_model.observers import ViTObserver
from elastic_model.saving import NamedModel, read_model, weights_fingerprint, write_model
from elastic_model.vit import ElasticViT, with_weights

WEIGHTS = Path(__file__).parent / "weights"
SHIPPED = {
    "elastic-vit-b": "elastic-vit-b-v1",
    "elastic-vit-b-coco": "elastic-vit-b-coco-v1",
    "needle-vit": "needle-vit-v1",
}
"""Each short name's current version. A versioned name never changes its weights."""

BEYOND_GRIDS = "apardyl/BeyondGrids"
OTHERWISE = "canvas:NAME, nearest:NAME or stitched:NAME, a timm model's name, or the path of a saved model"


def load_vit(name: str | Path) -> NamedModel:
    """The ElasticViT that a name or a path stands for."""
    name = str(name)
    version = SHIPPED.get(name, name)
    if version in SHIPPED.values():
        model, fingerprint = read_model(WEIGHTS / version, load_vit)
        return NamedModel(model, name, fingerprint, version)
    path = Path(name).expanduser()
    if name in ("vit-b", pretrained.VIT_B):
        name, model = "vit-b", pretrained.vit_b()
    elif path.is_file() and path.suffix.lower() in (".pth", ".pt"):
        model = pretrained.from_beyond_grids(path)
    elif path.exists():
        model, fingerprint = read_model(path, load_vit)
        return NamedModel(model, name, fingerprint)
    elif name.lower() == BEYOND_GRIDS.lower():
        model = pretrained.from_beyond_grids(pretrained.hub_file(BEYOND_GRIDS, "base_224.pth"))
    else:
        model = pretrained.from_timm(timm_model(name))
    return NamedModel(model, name, weights_fingerprint(model), None if path.is_file() else name)


def timm_model(name: str) -> Any:
    import timm

    short = name.removeprefix("timm/")
    if not (timm.is_model(short) or name.startswith(("hf-hub:", "local-dir:"))):
        require_choice("model", name, [*SHIPPED, "vit-b"], OTHERWISE)
    with pretrained.from_hub(name):
        try:
            return timm.create_model(short, pretrained=True).eval()
        except RuntimeError as error:
            raise AVEError(f"timm can't load {name}: {error}") from None


def load_observer(name: str | Path, device: str = "cpu", precision: str = "float32") -> Observer:
    """The observer that a model's name, a path or `module:attribute` stands for."""
    kind, _, rest = str(name).partition(":")
    if kind in ("canvas", "stitched") and rest:
        return _image_observer(kind, rest, device, precision)
    if kind == "nearest" and rest:
        return ViTObserver(_with_nearest_table(load_vit(rest)), device, precision)
    if kind not in ("hf-hub", "local-dir") and is_reference(name) and not Path(name).exists():
        found = load_attribute(str(name))
        observer = (
            found() if isinstance(found, type) or (not isinstance(found, Observer) and callable(found)) else found
        )
        if not isinstance(observer, Observer):
            raise AVEError(f"{name} is not an observer: it needs `spec`, `observe` and `gflops`.")
        return observer
    return ViTObserver(load_vit(name), device, precision)


def load_baseline(name: str, device: str = "cpu", precision: str = "float32") -> Observer:
    """A model fed as Beyond Grids feeds it: a plain ViT by its nearest position, and any other stitched."""
    if ":" in name and not name.startswith(("hf-hub:", "local-dir:")):
        return load_observer(name, device, precision)
    try:
        named = load_vit(name)
    except pretrained.NotPlainError:
        return _image_observer("stitched", name, device, precision)
    is_plain = named.model.config.positions == ("bilinear",)
    return ViTObserver(_with_nearest_table(named) if is_plain else named, device, precision)


def _image_observer(kind: str, name: str, device: str, precision: str) -> Observer:
    is_ours = name in ("vit-b", *SHIPPED, *SHIPPED.values()) or Path(name).exists()
    classifier = vit_classifier(load_vit(name)) if is_ours else timm_classifier(timm_model(name), name)
    return (CanvasObserver if kind == "canvas" else StitchedObserver)(classifier, device, precision)


def _with_nearest_table(named: NamedModel) -> NamedModel:
    config = named.model.config
    if "bilinear" not in config.positions:
        raise AVEError(f"{named.name} has no position table for nearest: to read.")
    config = replace(config, positions=tuple("nearest" if code == "bilinear" else code for code in config.positions))
    weights = {key.replace(".bilinear.", ".nearest."): value for key, value in named.model.state_dict().items()}
    return NamedModel(with_weights(config, weights), f"nearest:{named.name}", digest("nearest", named.fingerprint))


def load_model(name: str | Path) -> ElasticViT:
    """The network itself, for fine-tuning or inspection."""
    return load_vit(name).model


def make_observer(model: ElasticViT, name: str = "custom", device: str = "cpu", precision: str = "float32") -> Observer:
    """A frozen copy of `model`, to pass to an environment."""
    return ViTObserver(NamedModel(deepcopy(model), name, weights_fingerprint(model)), device, precision)


def save_model(model: ElasticViT, folder: str | Path) -> None:
    """Write a folder that every command takes as --model."""
    write_model(Path(folder), model.config, model.state_dict(), None, {})
