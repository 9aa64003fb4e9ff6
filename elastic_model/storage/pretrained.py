"""Other people's ViT weights, renamed into an ElasticViT."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ave_env.geometry import unit_grid
from ave_env.scenes import lemmas
from ave_env.support import AVEError
from elastic_model.networks import ElasticViT, ModelConfig, with_weights
from elastic_model.storage.hub import DINOV2_SMALL

HEAD_WIDTH = 64
SHARED = ("blocks.", "norm.", "norm_pre.", "fc_norm.", "head.")
TOKENS = ("cls_token", "pos_embed")
CONVERT_IT = (
    "A checkpoint of timm's or DeiT's lacks some of its network's settings: load it into its timm model, "
    "and call elastic_model.save_model(elastic_model.from_timm(model), FOLDER)."
)

Weights = dict[str, Tensor]


class NotPlainError(AVEError):
    """A timm model that ElasticViT can't reproduce."""


def default_classes(count: int, timm_model: Any = None) -> tuple[str, ...]:
    return named_classes(count, getattr(timm_model, "pretrained_cfg", {}).get("label_names") or ())


def named_classes(count: int, own: Any) -> tuple[str, ...]:
    """A model's own names, listed or by number; else those of the ImageNet that has this many classes; else numbers."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    own = [own[key] for key in sorted(own, key=int)] if isinstance(own, dict) else own
    subset = infer_imagenet_subset({"num_classes": count})
    usual = tuple(ImageNetInfo(subset).label_names() if subset else map(str, range(count)))
    if len(own) != count:
        return usual
    # ImageNet's classes in its own order keep their ids, however they are spelled.
    alike = sum(
        str(name).split(",")[0].lower() in lemmas().get(ours, "").lower() for name, ours in zip(own, usual, strict=True)
    )
    return usual if subset and alike > 0.8 * count else tuple(map(str, own))


def patch_weight(convolution: Tensor) -> Tensor:
    return convolution.permute(0, 2, 3, 1).flatten(1)


def _shared_names(theirs: Weights) -> Weights:
    """The tensors that timm's layout and the Beyond Grids checkpoint both have, under our names."""
    weights = {
        name.replace("gamma_1", "ls1.gamma").replace("gamma_2", "ls2.gamma").removeprefix("fc_"): tensor
        for name, tensor in theirs.items()
        if name.startswith(SHARED)
    }
    convolution = theirs["patch_embed.proj.weight"]
    weights["embed.weight"] = patch_weight(convolution)
    weights["embed.bias"] = theirs.get("patch_embed.proj.bias", torch.zeros(len(convolution)))
    return weights


def from_timm(vit: Any, reading: str = "bilinear") -> ElasticViT:
    """A plain timm `VisionTransformer`, with its table read `bilinear` or `nearest`."""
    refusal = "This is not a plain ViT with a class token and a classifier. Load it as canvas:NAME instead."
    model = _faithful_copy(vit, reading, refusal)
    if not model.config.classes:
        raise NotPlainError(refusal)
    return model


def timm_backbone(vit: Any) -> ElasticViT:
    """A plain timm `VisionTransformer`, which needs no classifier."""
    return _faithful_copy(vit, "bilinear", f"A backbone must be a plain ViT with a class token, like {DINOV2_SMALL}.")


def _faithful_copy(vit: Any, reading: str, refusal: str) -> ElasticViT:
    try:
        model = _rename_timm(vit, reading)
        same = _same_logits(vit.eval(), model)
    except (AttributeError, KeyError, RuntimeError, TypeError, IndexError):
        raise NotPlainError(refusal) from None
    if not same:
        raise NotPlainError(refusal)
    return model


def _rename_timm(vit: Any, reading: str) -> ElasticViT:
    theirs = vit.state_dict()
    block = vit.blocks[0]
    weights = _shared_names(theirs)
    prefix = torch.cat([theirs[name][0] for name in ("cls_token", "reg_token") if name in theirs])
    table = theirs["pos_embed"][0]
    if not vit.no_embed_class:
        prefix, table = prefix + table[: len(prefix)], table[len(prefix) :]
    weights |= {"prefix": prefix, f"positions.{reading}.table": table}
    for n in range(len(vit.blocks)):
        weights.setdefault(f"blocks.{n}.attn.qkv.bias", torch.zeros(3 * vit.embed_dim))
    patch_size = vit.patch_embed.patch_size[0]
    grid = vit.patch_embed.grid_size[0]
    norm_first = isinstance(vit.fc_norm, nn.Identity)
    colours = {key: tuple(getattr(vit, "pretrained_cfg", {}).get(key, (0.5,) * 3)) for key in ("mean", "std")}
    config = ModelConfig(
        default_classes(vit.num_classes, vit),
        width=vit.embed_dim,
        depth=len(vit.blocks),
        heads=block.attn.num_heads,
        mlp_ratio=block.mlp.fc1.out_features / vit.embed_dim,
        patch_size=patch_size,
        scene_size=2 * patch_size * grid,
        native_grid=grid,
        positions=(reading,),
        registers=len(prefix) - 1,
        layer_scale=1e-4 if "blocks.0.ls1.gamma" in weights else None,
        norm_eps=block.norm1.eps,
        pre_norm="norm_pre.weight" in weights,
        pool="token" if vit.global_pool == "token" else "norm-mean" if norm_first else "mean",
        mean=colours["mean"],
        std=colours["std"],
    )
    return with_weights(config, weights)


@torch.no_grad()
def _same_logits(vit: Any, model: ElasticViT) -> bool:
    """timm's ViTs have many options, so the test of a faithful copy is to run both."""
    config = model.config
    grid = config.native_grid
    size = config.patch_size
    pixels = torch.randint(256, (1, grid * size, grid * size, 3), generator=torch.Generator().manual_seed(0))
    patches = pixels.reshape(1, grid, size, grid, size, 3).transpose(2, 3).flatten(1, 2)
    image = ((pixels / 255 - torch.tensor(config.mean)) / torch.tensor(config.std)).permute(0, 3, 1, 2)
    ours = model(patches, torch.from_numpy(unit_grid(grid))[None]).logits
    return torch.allclose(ours, vit(image), rtol=1e-3, atol=1e-3)


def tensors_in(path: Path) -> Any:
    """What a PyTorch checkpoint holds, without running any code."""
    import argparse

    try:
        # DeiT's training script stores its flags beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise AVEError(
            f"{path} is damaged, or holds objects other than tensors, which are never loaded. {CONVERT_IT}"
        ) from None
    except (OSError, RuntimeError, EOFError, KeyError, IndexError):
        raise AVEError(f"{path} is truncated or is not a PyTorch checkpoint. Download it again.") from None


def from_beyond_grids(path: Path, is_certain: bool) -> ElasticViT:
    """A checkpoint in the layout of the Beyond Grids authors' `base_224.pth`, whose position table is unused."""
    stored = tensors_in(path)
    try:
        theirs = stored["model"]
        weights = _shared_names(theirs) | {"prefix": theirs["cls_token"][0]}
        if others := [name for name in theirs if not name.startswith((*SHARED, "patch_embed.proj.", *TOKENS))]:
            raise TypeError(f"it also holds {others[0]}")
        width, _, patch_size, _ = theirs["patch_embed.proj.weight"].shape
        config = ModelConfig(
            default_classes(len(weights["head.bias"])),
            width=width,
            depth=sum(name.endswith(".gamma_1") for name in theirs),
            heads=width // HEAD_WIDTH,
            mlp_ratio=len(weights["blocks.0.mlp.fc1.bias"]) / width,
            patch_size=patch_size,
        )
        model = with_weights(config, weights)
    except (KeyError, TypeError, IndexError, RuntimeError, AttributeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise AVEError(f"{path} doesn't have the layout of a Beyond Grids checkpoint ({cause}). {CONVERT_IT}") from None
    if "pos_embed" in theirs and not is_certain:
        raise AVEError(
            f"{path} may be DeiT III's, which uses its pos_embed, or Beyond Grids', which ignores it. "
            f"For Beyond Grids, pass beyond-grids:{path}. {CONVERT_IT}"
        )
    return model
