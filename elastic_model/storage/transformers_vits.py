"""A ViT or a DINOv2 of any size, as the Transformers library stores it, renamed into an ElasticViT."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import interpolate

from ave_env.scenes import imagenet_classes
from ave_env.support import AVEError
from elastic_model.networks import ElasticViT, ModelConfig, with_weights
from elastic_model.storage.hub import DINOV2_SMALL, HUB, VIT_B, UnreachableError, from_hub, hub_file
from elastic_model.storage.pretrained import Weights, named_classes, patch_weight, tensors_in

LOCAL = "local-dir:"
PLACES = (HUB, LOCAL)
"""As timm spells them. The hub's own families need neither."""
FAMILIES = ("google/vit-", "facebook/dinov2-", "facebook/dino-vit")
KINDS = ("vit", "dinov2")
PROCESSOR = "preprocessor_config.json"
UNSUPPORTED = ("do_flip_channel_order", "do_color_quantize", "rescale_offset", "include_top")
"""A processor's other ways of changing colours."""
HALVES = (0.5, 0.5, 0.5)
IN_BLOCK = {
    "bilinear": {
        "norm1": "layernorm_before",
        "norm2": "layernorm_after",
        "mlp.fc1": "intermediate.dense",
        "mlp.fc2": "output.dense",
    },
    "bicubic": {name: name for name in ("norm1", "norm2", "mlp.fc1", "mlp.fc2")},
}
"""The names of a block's layers in a ViT, whose table we read bilinearly, and in a DINOv2."""


def is_transformers(name: str) -> bool:
    if name.startswith(PLACES):
        return _repository(name) in (VIT_B, DINOV2_SMALL) or "model_type" in _json(name, "config.json")
    return name.startswith(FAMILIES)


def from_transformers(name: str) -> ElasticViT:
    if (
        _repository(name) not in (VIT_B, DINOV2_SMALL)
        and (kind := _json(name, "config.json").get("model_type")) not in KINDS
    ):
        raise AVEError(f"{name} is a {kind} model. Of those stored by Transformers, only vit and dinov2 load.")
    try:
        theirs = {key.removeprefix("vit.").removeprefix("dinov2."): tensor for key, tensor in _weights(name).items()}
        config = _config(name, classifies="classifier.weight" in theirs)
        return with_weights(config, _renamed(theirs, config))
    except (KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise AVEError(f"{name} doesn't have the layout of a plain ViT or DINOv2: {cause}") from None


def _config(name: str, classifies: bool) -> ModelConfig:
    # These two are written out, as a cache that an earlier release filled holds only their weights.
    if _repository(name) == VIT_B:
        return ModelConfig(
            imagenet_classes(), positions=("bilinear",), layer_scale=None, norm_eps=1e-12, mean=HALVES, std=HALVES
        )
    if _repository(name) == DINOV2_SMALL:
        return ModelConfig((), width=384, heads=6, patch_size=14, native_grid=37, positions=("bicubic",))
    theirs = _json(name, "config.json")
    if theirs.get("use_swiglu_ffn") or theirs.get("hidden_act", "gelu") != "gelu":
        raise AVEError(f"{name} doesn't have the plain GELU blocks of an ElasticViT. Choose a smaller size.")
    if classifies and theirs.get("problem_type") == "regression":
        raise AVEError(f"{name} has the problem_type regression, and this needs a classifier.")
    processor = _json(name, PROCESSOR)
    mean, std = _colours(name, processor)
    labels = theirs.get("id2label", {"0": "0", "1": "1"})  # Transformers leaves out this default.
    config = ModelConfig(
        named_classes(len(labels), labels) if classifies else (),
        multi_label=classifies and theirs.get("problem_type") == "multi_label_classification",
        width=theirs["hidden_size"],
        depth=theirs["num_hidden_layers"],
        heads=theirs["num_attention_heads"],
        patch_size=theirs["patch_size"],
        native_grid=theirs["image_size"] // theirs["patch_size"],
        norm_eps=theirs["layer_norm_eps"],
        mean=mean,
        std=std,
    )
    if theirs["model_type"] == "vit":
        ratio = theirs["intermediate_size"] / theirs["hidden_size"]
        size = 2 * theirs["image_size"]
        return replace(config, mlp_ratio=ratio, scene_size=size, positions=("bilinear",), layer_scale=None)
    config = replace(config, mlp_ratio=float(theirs["mlp_ratio"]), positions=("bicubic",))
    if not classifies:
        return config
    # Its head was fitted at the processor's size, which is seldom the one that its table was made for.
    size = _input_size(processor) or theirs["image_size"]
    return replace(config, native_grid=size // config.patch_size, scene_size=2 * size, pool="token+mean")


def _colours(name: str, processor: dict[str, Any]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and deviation that do to pixels from 0 to 1 what the processor does to those from 0 to 255."""
    if odd := [setting for setting in UNSUPPORTED if processor.get(setting)]:
        raise AVEError(f"The processor of {name} sets {odd[0]}, which AVE doesn't apply. Write an observer for it.")
    scale = 255 * processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 255
    mean, std = (processor["image_mean"], processor["image_std"]) if processor.get("do_normalize", True) else (0, 1)
    return tuple((np.broadcast_to(mean, 3) / scale).tolist()), tuple((np.broadcast_to(std, 3) / scale).tolist())


def _input_size(processor: dict[str, Any]) -> int | None:
    size = processor.get("crop_size" if processor.get("do_center_crop") else "size")
    return size.get("height") or size.get("shortest_edge") if isinstance(size, dict) else size


def _resized(table: Tensor, grid: int) -> Tensor:
    """A square table (N, D) with `grid` entries a side, as DINOv2 resizes its own."""
    if len(table) == grid**2:
        return table
    square = table.T.unflatten(1, (math.isqrt(len(table)), -1))[None].float()
    return interpolate(square, (grid, grid), mode="bicubic")[0].flatten(1).T


def _renamed(theirs: Weights, config: ModelConfig) -> Weights:
    (reading,) = config.positions
    table = theirs["embeddings.position_embeddings"][0]
    weights = {"prefix": theirs["embeddings.cls_token"][0] + table[:1]}
    weights[f"positions.{reading}.table"] = _resized(table[1:], config.native_grid)
    layers = {"embed": "embeddings.patch_embeddings.projection", "norm": "layernorm"}
    if config.classes:
        layers["head"] = "classifier"
    for number in range(config.depth):
        ours = f"blocks.{number}"
        block = f"encoder.layer.{number}"
        layers |= {f"{ours}.{key}": f"{block}.{name}" for key, name in IN_BLOCK[reading].items()}
        layers[f"{ours}.attn.proj"] = f"{block}.attention.output.dense"
        for part in ("weight", "bias"):
            thirds = [theirs[f"{block}.attention.attention.{third}.{part}"] for third in ("query", "key", "value")]
            weights[f"{ours}.attn.qkv.{part}"] = torch.cat(thirds)
        if config.layer_scale:
            weights |= {f"{ours}.ls{n}.gamma": theirs[f"{block}.layer_scale{n}.lambda1"] for n in (1, 2)}
    for part in ("weight", "bias"):
        weights |= {f"{key}.{part}": theirs[f"{name}.{part}"] for key, name in layers.items()}
    weights["embed.weight"] = patch_weight(weights["embed.weight"])
    return weights


def _weights(name: str) -> Weights:
    weights: Weights = {}
    for file in _weight_files(name):
        with from_hub(str(file)):
            weights |= load_file(file) if file.suffix == ".safetensors" else tensors_in(file)
    return weights


def _weight_files(name: str) -> list[Path]:
    try:
        return [_file(name, "model.safetensors")]
    except UnreachableError:
        raise
    except AVEError:
        with suppress(AVEError):  # Older repositories, such as those of the larger ViTs, have only this.
            return [_file(name, "pytorch_model.bin")]
        with suppress(AVEError):
            shards = _json(name, "model.safetensors.index.json")["weight_map"].values()
            return [_file(name, Path(shard).name) for shard in sorted(set(shards))]
        raise


def _json(name: str, file: str) -> dict[str, Any]:
    path = _file(name, file)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise AVEError(f"Can't read {path}: {error}") from None


def _file(name: str, file: str) -> Path:
    if not name.startswith(LOCAL):
        return hub_file(_repository(name), file)
    if not (path := Path(name.removeprefix(LOCAL), file).expanduser()).is_file():
        fix = "Call the image processor's save_pretrained too" if file == PROCESSOR else "Copy the model's whole folder"
        raise AVEError(f"{path} is missing. {fix}.")
    return path


def _repository(name: str) -> str:
    return name.removeprefix(HUB)
