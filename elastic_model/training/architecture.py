"""The network that a run starts from: a new one of a given shape, or a saved one."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from torch import nn

from ave_env.observers import ObserverSpec
from ave_env.scenes import SceneSource, Seen
from ave_env.support import AVEError, require_count, require_each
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

    def starting_model(self, source: SceneSource) -> tuple[ElasticViT, Seen]:
        start = self.starting_point(source)
        return start.model, start.seen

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
            model.head = nn.Linear(model.config.width, len(classes))
        return start


def classes_of(source: SceneSource) -> tuple[str, ...]:
    """The classes of a new head: the source's, or 0 up to its largest bare label."""
    if source.labelled == "none":
        raise AVEError("Training needs labelled scenes, such as class folders. `ave adapt` needs none.")
    if source.classes is not None:
        return tuple(source.classes)
    return tuple(map(str, range(1 + int(Labels(source, None)(np.arange(len(source))).max()))))
