"""The stored form of a map observer: its head, and the name and fingerprint of its backbone."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from ave_env.scenes import Seen
from ave_env.support import AVEError, digest
from elastic_model.mapping.head import MapHead, MapperConfig
from elastic_model.networks import with_weights
from elastic_model.storage import (
    NamedModel,
    load_backbone,
    load_bundle,
    record_path,
    same_base,
    save_bundle,
    stored_config,
)

COPIED = "backbone."


class Mapper(NamedTuple):
    backbone: NamedModel
    head: MapHead
    name: str
    fingerprint: str
    seen: Seen = Seen()


def write_mapper(folder: Path, backbone: NamedModel, head: MapHead, made_by: dict[str, Any], seen: Seen) -> None:
    """A backbone that is known only by its path is copied in."""
    tensors = dict(head.state_dict())
    reference: dict[str, Any] = {"name": backbone.lasting_name, "fingerprint": backbone.fingerprint}
    if not backbone.lasting_name:
        reference["config"] = asdict(backbone.model.config)
        tensors |= {COPIED + name: tensor for name, tensor in backbone.model.state_dict().items()}
    (seen | backbone.seen).write(folder)
    save_bundle(folder, "mapper", {"backbone": reference, "made_by": made_by, "config": asdict(head.config)}, tensors)


def read_mapper(path: Path, name: str) -> Mapper:
    record, tensors = load_bundle(path, "mapper")
    try:
        reference = record["backbone"]
        if reference["name"]:
            backbone = same_base(path, reference, load_backbone)
        else:
            copied = {key.removeprefix(COPIED): tensors.pop(key) for key in list(tensors) if key.startswith(COPIED)}
            model = with_weights(stored_config(reference["config"]), copied)
            backbone = NamedModel(model, name, reference["fingerprint"])
        config = MapperConfig(**record["config"] | {"classes": tuple(record["config"]["classes"])})
        head = MapHead.around(config, backbone.model.config.width, tensors)
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise AVEError(f"The weights in {path} don't match its mapper.json: {cause}") from None
    seen = Seen.read(record_path(path, "mapper").parent)
    return Mapper(backbone, head, name, digest(record["sha256"], reference, record["config"]), seen)
