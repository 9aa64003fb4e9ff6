"""The settings of `ave train-model`: the network that it starts from, its recipe, and its presets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from torch import nn

from ave_env.geometry import MAX_PATCHES
from ave_env.observers import ObserverSpec
from ave_env.scenes import SceneSource
from ave_env.support import AVEError, require_between, require_count, require_each
from ave_env.tasks import Labels
from elastic_model.networks import ElasticViT, ModelConfig
from elastic_model.storage import NamedModel, load_vit


@dataclass(frozen=True)
class Architecture:
    """The defaults are the paper's ViT-B."""

    model: str | None = None
    """Start from this model, and take its architecture, instead of from scratch."""
    width: int = 768
    depth: int = 12
    heads: int = 12
    mlp_ratio: float = 4.0
    patch_size: int = 16
    scene_size: int = 448
    native_grid: int = 14
    """The plain grid is this many patches wide."""
    positions: str = "corners"
    """Position codes to sum, comma-separated: corners, nearest, bilinear, circle."""
    resampling: Literal["bilinear", "area"] = "bilinear"
    layer_scale: float | None = 1e-4
    pool: Literal["token", "mean"] = "token"

    def __post_init__(self) -> None:
        require_each(require_count, self, ("width", "depth", "heads", "patch_size", "scene_size", "native_grid"))
        if self.width % self.heads:
            raise AVEError(f"--width {self.width} must be a multiple of --heads {self.heads}.")

    def config(self, classes: tuple[str, ...], multi_label: bool) -> ModelConfig:
        shared = ("width", "depth", "heads", "mlp_ratio", "patch_size", "scene_size", "native_grid")
        copied = {name: getattr(self, name) for name in (*shared, "resampling", "layer_scale", "pool")}
        codes = tuple(code.strip() for code in self.positions.split(",") if code.strip())
        return ModelConfig(classes, multi_label, positions=codes, **copied)

    def starting_point(self, source: SceneSource) -> NamedModel:
        """The network for these scenes' classes, with the fingerprint and the seen scenes of any saved one."""
        classes = classes_of(source)
        multi_label = source.labelled == "multi"
        if self.model is None:
            return NamedModel(ElasticViT(self.config(classes, multi_label)), "A new model", fingerprint="new")
        start = load_vit(self.model)
        model = start.model
        try:
            Labels(source, ObserverSpec(self.model, model.config.classes, multi_label=model.config.multi_label))
        except AVEError:  # other classes, so a new head
            model.config = replace(model.config, classes=classes, multi_label=multi_label)
            model.head = nn.Linear(model.config.feature_width, len(classes))
        return start


def classes_of(source: SceneSource) -> tuple[str, ...]:
    """The classes of a new head: the source's, or 0 up to its largest bare label."""
    if source.labelled == "none":
        raise AVEError("Training needs labelled scenes, such as class folders. `ave adapt` needs none.")
    if source.classes is not None:
        return tuple(source.classes)
    return tuple(map(str, range(1 + int(Labels(source, None)(np.arange(source.origin_period())).max()))))


@dataclass(frozen=True)
class Recipe(Architecture):
    """The defaults are the paper's: ViT-B on ImageNet, by the DeiT III recipe."""

    out: Path = Path("runs/train-model")
    """The folder for the model, its checkpoints and TensorBoard logs. Run again to resume."""

    elastic_share: float = 1.0
    """The share of batches with elastic patches; the rest get the plain grid."""
    layouts: Literal["paper", "mix"] = "paper"
    """Elastic patches are the paper's random ones, or a mix of every policy's kind."""
    tokens: tuple[int, int] | None = None
    """A range of token counts for elastic batches, instead of as many as the plain grid has."""

    epochs: int = 800
    epoch_size: int | None = None
    """Scenes in an epoch, where that is not all of them."""
    batch: int = 2048
    """The global batch, however many processes share it."""
    micro_batch: int = 128
    """The most scenes in one pass of one process; gradients accumulate up to the batch."""
    optimizer: Literal["lamb", "adamw"] = "lamb"
    lr: float = 3e-3
    warmup_lr: float = 1e-6
    final_lr: float = 1e-5
    warmup_epochs: float = 5
    weight_decay: float = 0.05
    drop_path: float = 0.2
    loss: Literal["bce", "ce"] = "bce"
    binarise: bool = False
    """Count every class in a mix as fully present, as the authors' code does."""
    smoothing: float = 0.0
    finetune_epochs: int = 20
    """A last stage of AdamW at 1e-5, with weight decay 0.1 and label smoothing 0.1."""

    min_crop: float = 0.08
    """The least share of an image's area that a random crop keeps; 1 turns crops off."""
    flip: bool = True
    three_augment: bool = True
    colour_jitter: float = 0.3
    repeats: int = 3
    """Repeated augmentation: each image comes this many times in a row."""
    mixup: float = 0.8
    """MixUp's α; 0 turns it off."""
    patchmix: float = 1.0
    """PatchMix's α; 0 turns it off. With both on, each gets half the batches."""

    seed: int = 0
    device: str = "auto"
    precision: Literal["float32", "bfloat16", "auto"] = "auto"
    workers: int | None = None
    """Loader processes for each training process: by default none on a CPU, and 8 beside a GPU."""
    save_every: int = 500
    """Steps between checkpoints. Each epoch ends with one too."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_each(require_count, self, ("epochs", "repeats", "save_every"))
        require_each(require_count, self, ("finetune_epochs", "seed"), 0)
        require_each(require_between, self, ("elastic_share", "smoothing", "min_crop", "colour_jitter"), 0, 1)
        require_each(require_between, self, ("lr", "weight_decay", "mixup", "patchmix", "warmup_epochs"), 0)
        require_between("--drop-path", self.drop_path, 0, 0.9)
        require_count("--micro-batch", self.micro_batch, low=2)
        if self.batch < 2 or self.batch % 2:
            raise AVEError(f"--batch must be even, as scenes are mixed in pairs, not {self.batch}.")
        if self.tokens and not 1 <= self.tokens[0] <= self.tokens[1] <= MAX_PATCHES:
            raise AVEError(f"--tokens must be LOW HIGH, from 1 to {MAX_PATCHES}, not {self.tokens}.")

    def finetuning(self) -> "Recipe":
        changes: dict[str, Any] = {"optimizer": "adamw", "lr": 1e-5, "final_lr": 1e-5, "weight_decay": 0.1}
        changes |= {"loss": "ce", "smoothing": 0.1, "binarise": False, "warmup_epochs": 0, "seed": self.seed + 1}
        return replace(self, epochs=self.finetune_epochs, out=self.out / "finetune", **changes)


_QUICK: dict[str, Any] = {
    **{"optimizer": "adamw", "loss": "ce", "layer_scale": None, "drop_path": 0.0, "finetune_epochs": 0},
    **{"three_augment": False, "colour_jitter": 0.0, "repeats": 1, "mixup": 0.0, "mlp_ratio": 2.0, "batch": 128},
}
_CIFAR: dict[str, Any] = {"patch_size": 4, "scene_size": 32, "native_grid": 8}

PRESETS: dict[str, dict[str, Any]] = {
    "imagenet": {},
    "small": _CIFAR | {"width": 192, "depth": 9, "heads": 6, "epochs": 200, "batch": 512, "micro_batch": 512}
    | {"min_crop": 0.5, "drop_path": 0.1, "layer_scale": 0.1, "finetune_epochs": 5},
    "tiny": _QUICK | _CIFAR | {"width": 64, "depth": 3, "heads": 2, "epochs": 7, "warmup_epochs": 0.3}
    | {"min_crop": 1.0, "patchmix": 0.2, "tokens": (8, 64), "micro_batch": 32},
    "needle": _QUICK | {"width": 64, "depth": 3, "heads": 2, "patch_size": 8, "scene_size": 128, "native_grid": 16}
    | {"resampling": "area", "layouts": "mix", "tokens": (8, 64), "epochs": 8, "epoch_size": 50_000}
    | {"warmup_epochs": 0.3, "min_crop": 1.0, "flip": False, "patchmix": 0.0, "lr": 2e-3},
}  # fmt: skip
