"""Everything about an ElasticViT but its weights."""

from dataclasses import dataclass

import numpy as np

from elastic_model.networks.conv_stem import stem_products

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class ModelConfig:
    """The defaults are the paper's ViT-B."""

    classes: tuple[str, ...]
    """Empty for a backbone with no classifier."""
    multi_label: bool = False
    """Whether a scene may have several classes."""
    width: int = 768
    """The length of a token's features."""
    depth: int = 12
    """The number of blocks."""
    heads: int = 12
    """Of attention, in each block."""
    mlp_ratio: float = 4.0
    """How much wider a block's hidden layer is."""
    patch_size: int = 16
    """A patch's side, in pixels."""
    scene_size: int = 448
    """Larger images are reduced to this many pixels a side."""
    native_grid: int = 14
    """The full view is this many patches wide."""
    resampling: str = "bilinear"
    """`area` or `bilinear`: how the sensor makes its patches."""
    positions: tuple[str, ...] = ("corners",)
    """Position codes, which are summed."""
    contracted_table: bool = False
    """Read the position table as if wide patches were a small picture in the middle of the scene."""
    registers: int = 0
    """Tokens beside the class token that show no patch."""
    layer_scale: float | None = 1e-4
    """LayerScale's first value, or None for none."""
    norm_eps: float = 1e-6
    """LayerNorm's epsilon."""
    pre_norm: bool = False
    """Whether there is a norm before the first block, as in CLIP."""
    pool: str = "token"
    """`token`: the class token. `mean`: the patches' mean, then the last norm. `norm-mean`: the reverse.
    `token+mean`: the class token beside the patches' mean, as DINOv2's classifiers have it."""
    mean: tuple[float, ...] = IMAGENET_MEAN
    """Of red, green and blue, from 0 to 1, which is taken from the pixels."""
    std: tuple[float, ...] = IMAGENET_STD
    """Their standard deviations, by which the pixels are divided."""
    stem: tuple[int, ...] = ()
    """The channels of each layer of a convolutional patch embedding. With none, the embedding is linear."""

    @property
    def feature_width(self) -> int:
        """The length of a belief's summary, which the head reads, and of its tokens' features."""
        return 2 * self.width if self.pool == "token+mean" else self.width

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        """The matrix products of a plain forward pass, without the savings that our own pass makes."""
        length = np.asarray(counts, np.float64) + 1 + self.registers
        block = length * (4 + 2 * self.mlp_ratio) * self.width**2 + 2 * length**2 * self.width
        linear = 3 * self.patch_size**2 * self.width
        embedding = stem_products(self.patch_size, self.stem, self.width) if self.stem else linear
        ends = counts * float(embedding) + self.width * len(self.classes)
        return 2 * (self.depth * block + ends) / 1e9
