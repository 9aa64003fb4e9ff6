"""The stored form of a model: all its weights, or only what it changes in a named base model."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ave_env.scenes import Seen
from ave_env.support import BUILT_IN, AVEError, digest
from elastic_model.networks import ElasticViT, ModelConfig, with_weights
from elastic_model.storage.bundle import load_bundle, record_path, save_bundle


class NamedModel(NamedTuple):
    model: ElasticViT
    name: str
    fingerprint: str
    lasting_name: str | None = None
    """A name that finds these very weights on any machine and in any release, as a path does not."""
    seen: Seen = Seen()
    """The scenes that it, or any model that it was made from, was trained or tuned on."""


def weights_fingerprint(model: torch.nn.Module) -> str:
    running = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        running.update(name.encode())
        running.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    return running.hexdigest()[:16]


def merged(base: dict[str, Tensor], changes: dict[str, Tensor]) -> dict[str, Tensor]:
    """LAYER.up @ LAYER.down adds to a weight and LAYER.shift to a bias; any other tensor replaces its twin."""
    weights = dict(base)
    for name, tensor in changes.items():
        layer, _, part = name.rpartition(".")
        if part == "up":
            weights[f"{layer}.weight"] = base[f"{layer}.weight"].addmm(tensor.float(), changes[f"{layer}.down"].float())
        elif part == "shift":
            weights[f"{layer}.bias"] = base[f"{layer}.bias"] + tensor
        elif part != "down":
            weights[name] = tensor
    return weights


def write_model(
    folder: Path,
    config: ModelConfig,
    tensors: dict[str, Tensor],
    base: NamedModel | None,
    made_by: dict[str, Any],
    seen: Seen,
) -> None:
    """Save whole weights or, given a `base`, changes to it. A base known only by its path is copied in."""
    (seen | base.seen if base else seen).write(folder)  # First, so that no model is ever there without it.
    if base and not base.lasting_name:
        changes = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
        tensors = merged({k: v.cpu() for k, v in base.model.state_dict().items()}, changes)
        base = None
    reference = base and {"name": base.lasting_name, "fingerprint": base.fingerprint}
    save_bundle(folder, "model", {"base": reference, "made_by": made_by, "config": asdict(config)}, tensors)


def stored_config(stored: dict[str, Any]) -> ModelConfig:
    return ModelConfig(**{k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()})  # type: ignore[arg-type]


def stored_fingerprint(record: dict[str, Any]) -> str:
    return digest(record["sha256"], record["base"], record["config"])


def same_base(path: Path, reference: dict[str, str], load_base: Callable[[str], NamedModel]) -> NamedModel:
    """The model that the file at `path` names, once it is known to have the weights that the file was fitted to."""
    base = load_base(BUILT_IN + reference["name"])
    if base.fingerprint != reference["fingerprint"]:
        raise AVEError(
            f"{path} was fitted to other weights than the {base.name} here has. Get the original ones, or fit it again."
        )
    return base


def read_model(path: Path, load_base: Callable[[str], NamedModel]) -> NamedModel:
    """A saved model, merged into its base."""
    record, tensors = load_bundle(path, "model")
    seen = Seen.read(record_path(path, "model").parent)
    try:
        config = stored_config(record["config"])
        if record["base"]:
            base = same_base(path, record["base"], load_base)
            tensors = merged(base.model.state_dict(), tensors)
            seen |= base.seen
        return NamedModel(with_weights(config, tensors), str(path), stored_fingerprint(record), seen=seen)
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise AVEError(f"The weights in {path} don't match its model.json: {cause}") from None
