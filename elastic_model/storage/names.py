"""From a model's name or path to its network."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ave_env.scenes import Seen
from ave_env.support import BUILT_IN, AVEError, built_in_name, path_name, require_choice
from elastic_model.networks import ElasticViT, with_weights
from elastic_model.storage import pretrained
from elastic_model.storage.bundle import record_path
from elastic_model.storage.hub import DINOV2_SMALL, HUB, VIT_B, from_hub, hub_file, is_stored_by_ave, stored_folder
from elastic_model.storage.saving import NamedModel, read_model, weights_fingerprint, write_model
from elastic_model.storage.transformers_vits import LOCAL, PLACES, from_transformers, is_transformers

WEIGHTS = Path(__file__).parent.parent / "weights"
SHIPPED = {
    "elastic-vit-b": "elastic-vit-b-v1",
    "elastic-vit-b-v2": "elastic-vit-b-v2",
    "elastic-vit-b-coco": "elastic-vit-b-coco-v1",
    "elastic-vit-b-paper": "elastic-vit-b-paper-v1",
    "needle-vit": "needle-vit-v1",
    "method-digits-v1": "method-digits-v1",
    "method-digits-grid-v1": "method-digits-grid-v1",
    "method-clutter-v1": "method-clutter-v1",
    "method-clutter-grid-v1": "method-clutter-grid-v1",
}
"""Each name's folder in `WEIGHTS`, which is a name for it too. A name never moves: new weights get a new one."""
SHIPPED_MAPPERS = {"mapper-coco": "mapper-coco-v1", "mapper-coco-v2": "mapper-coco-v2"}
COMPOSED = {"elastic-vit-b-x4": "apart:split:elastic-vit-b-v2"}
"""Names for a model behind prefixes."""
BEYOND_GRIDS = "apardyl/BeyondGrids"
BEYOND_GRIDS_FILE = "base_224.pth"
AUTHORS_FILE = "beyond-grids:"
"""Before a path, this says that the file is in the layout of theirs."""
CHECKPOINTS = (".pth", ".pt", ".tar", ".bin", ".ckpt")
NAMES = (*SHIPPED, *COMPOSED, *SHIPPED_MAPPERS, "vit-b", "owl-vit")
VERSIONS = (*SHIPPED.values(), *SHIPPED_MAPPERS.values())
OTHERWISE = "a name after split:, apart:, canvas:, nearest:, stitched: or hf-hub:, a timm model's name, or a path"


def load_vit(name: str | Path) -> NamedModel:
    """The classifier that a name or a path stands for."""
    named = _load(name, pretrained.from_timm)
    if not named.model.config.classes:
        raise AVEError(f"{name} has no classifier. It is a backbone, for `ave transfer --task search` or `segment`.")
    return named


def load_backbone(name: str | Path) -> NamedModel:
    """As `load_vit`, but the network needs no classifier."""
    named = _load(name, pretrained.timm_backbone)
    if named.model.config.pool != "token+mean":
        return named
    # A backbone gives each token's own features, without the class token's beside them.
    weights = {key: tensor for key, tensor in named.model.state_dict().items() if not key.startswith("head.")}
    return named._replace(model=with_weights(replace(named.model.config, classes=(), pool="token"), weights))


def built_in_model(name: str | Path) -> str | None:
    """The name, if it is one of AVE's own. One that is also a path is refused."""
    found = built_in_name("model", name, (*NAMES, *VERSIONS))
    return found and found.lower()


def _load(given: str | Path, from_timm: Callable[[Any], ElasticViT]) -> NamedModel:
    name = built_in_model(given) or str(given).removeprefix(BUILT_IN)
    path = _path_of(given)
    if name.startswith(AUTHORS_FILE):
        path = Path(name.removeprefix(AUTHORS_FILE)).expanduser()
        if not path.is_file():
            raise AVEError(f"{path} is not a file. Check --model.")
        model = pretrained.from_beyond_grids(path, is_certain=True)
    elif path and (local := _as_local_dir(path)):
        model = from_transformers(local) if is_transformers(local) else from_timm(timm_model(local))
    elif path and path.is_file() and path.name.lower().endswith(CHECKPOINTS):
        model = pretrained.from_beyond_grids(path, is_certain=path.name == BEYOND_GRIDS_FILE)
    elif path and path.suffix == ".safetensors" and not record_path(path, "model").exists():
        raise AVEError(f"{path} has no model.json or config.json beside it. {pretrained.CONVERT_IT}")
    elif path:
        return read_model(path, load_vit)._replace(name=path_name(name) if name in (*NAMES, *VERSIONS) else name)
    elif (version := SHIPPED.get(name, name)) in SHIPPED.values():
        return read_model(WEIGHTS / version, load_vit)._replace(name=name, lasting_name=version)
    elif is_timm(given):
        model = from_timm(timm_model(name))
    elif name in ("vit-b", VIT_B):
        name = "vit-b"
        model = from_transformers(VIT_B)
    elif name in (*SHIPPED_MAPPERS, *SHIPPED_MAPPERS.values()):
        raise AVEError(f"{name} is a map observer, and this needs a ViT. Its backbone is {DINOV2_SMALL}.")
    elif name in COMPOSED:
        raise AVEError(f"{name} is {COMPOSED[name]}, and this needs the ViT alone. Leave out its prefixes.")
    elif name == "owl-vit":
        raise AVEError("owl-vit looks for words, and this needs a ViT that classifies. Use it with --task search.")
    elif name.lower() == BEYOND_GRIDS.lower():
        model = pretrained.from_beyond_grids(hub_file(BEYOND_GRIDS, BEYOND_GRIDS_FILE), is_certain=True)
    else:
        model = from_transformers(name)
    is_local = path or name.startswith(LOCAL)
    return NamedModel(model, name, weights_fingerprint(model), None if is_local else name)


def _as_local_dir(path: Path) -> str | None:
    """The name of a folder that Transformers or timm saved, given it or a file of the model in it."""
    folder = path.parent if path.name in ("config.json", "model.safetensors", "pytorch_model.bin") else path
    is_ours = (folder / "model.json").exists() or (folder / "mapper.json").exists()
    return f"{LOCAL}{folder}" if (folder / "config.json").is_file() and not is_ours else None


def _path_of(name: str | Path) -> Path | None:
    """The file or folder that a name stands for, if any. One of ours on the hub is downloaded."""
    if built_in_model(name) or str(name).startswith(BUILT_IN):
        return None
    if str(name).startswith(HUB):
        return stored_folder(name) if is_stored_by_ave(str(name)) else None
    path = Path(name).expanduser()
    return path if path.exists() else None


def find_mapper(name: str | Path) -> Path | None:
    """Where the map observer of this name or path is, if it is one."""
    if built_in := built_in_model(name):
        version = SHIPPED_MAPPERS.get(built_in, built_in)
        return WEIGHTS / version if version in SHIPPED_MAPPERS.values() else None
    if not (path := _path_of(name)):
        return None
    record = record_path(path, "mapper")
    is_part = path.is_dir() or path.name == "mapper.json" or path.match("mapper-*.safetensors")
    if not (is_part and record.is_file()):
        return None
    if path.is_dir() and record_path(path, "model").is_file():
        raise AVEError(f"{path} holds a classifier and a map observer. Pass {record} or {path / 'model.json'}.")
    return path


def is_timm(name: str | Path) -> bool:
    """Whether a name or a folder is left to timm, being none of ours and no model of Transformers'."""
    if built_in_model(name) or str(name).startswith(AUTHORS_FILE):
        return False
    if path := _path_of(name):
        local = _as_local_dir(path)
        return local is not None and not is_transformers(local)
    name = str(name).removeprefix(BUILT_IN)
    return name.lower() != BEYOND_GRIDS.lower() and not is_transformers(name)


def timm_model(name: str) -> Any:
    import timm

    if path := _path_of(name):
        name = _as_local_dir(path) or name
    short = name.removeprefix(BUILT_IN).removeprefix("timm/")
    if not (timm.is_model(short) or name.startswith(PLACES)):
        require_choice("model", name, NAMES, OTHERWISE)
    with from_hub(name):
        try:
            return timm.create_model(short, pretrained=True).eval()
        except (RuntimeError, KeyError) as error:
            raise AVEError(f"timm can't load {name}: {error}") from None


def load_model(name: str | Path) -> ElasticViT:
    """The network itself, for fine-tuning or inspection."""
    named = load_vit(name)
    vars(named.model)["seen"] = named.seen  # for whatever is made from it
    return named.model


def own_model(model: ElasticViT, name: str) -> NamedModel:
    """A user's network, once it is known to be one that its config would build again."""
    try:
        if isinstance(model, ElasticViT):
            with_weights(model.config, model.state_dict())
            return NamedModel(model, name, weights_fingerprint(model), seen=getattr(model, "seen", Seen()))
    except RuntimeError:
        raise AVEError(
            f"This {type(model).__name__}'s layers are not those of its `config`, so it couldn't be loaded again. "
            "After giving it a new head, give its config the new classes."
        ) from None
    raise AVEError(
        f"This needs an ElasticViT, not a {type(model).__name__}. Convert a timm ViT with from_timm, take a compiled "
        "or parallel one out of its wrapper, or pass an observer of your own as --model module:attribute."
    )


def save_model(model: ElasticViT, folder: str | Path) -> None:
    """Write a folder that every command takes as --model."""
    seen = own_model(model, str(folder)).seen
    write_model(Path(folder), model.config, model.state_dict(), None, {}, seen)
