"""google/owlvit-base-patch32 in parts. Transformers runs its text tower and heads, and an ElasticViT its patches."""

import unicodedata
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ave_env.support import AVEError
from elastic_model.networks import ElasticViT, FrozenViT, ModelConfig, with_weights
from elastic_model.storage import from_hub, pretrained_folder

REPOSITORY = "google/owlvit-base-patch32"
CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)
REMEMBERED_GOALS = 4096
IN_BLOCK = {
    "norm1": "layer_norm1",
    "norm2": "layer_norm2",
    "attn.proj": "self_attn.out_proj",
    "mlp.fc1": "mlp.fc1",
    "mlp.fc2": "mlp.fc2",
}


def load_pretrained() -> tuple[Any, Any]:
    """Transformers' model and tokeniser."""
    try:
        from transformers import AutoTokenizer, OwlViTForObjectDetection
        from transformers.utils import logging
    except ImportError:
        raise AVEError("owl-vit needs Transformers. In AVE's checkout, run: pip install '.[find]'") from None
    logging.disable_progress_bar()
    folder = pretrained_folder(REPOSITORY, needs=["vocab.json"])
    with from_hub(REPOSITORY):
        model = OwlViTForObjectDetection.from_pretrained(folder, use_kernels=False)
        return model, AutoTokenizer.from_pretrained(folder)


def steady(precision: str) -> str:
    """`auto` is float32 for a detector. In int8, a confidence moves by 0.1 with the number of threads."""
    return "float32" if precision == "auto" else precision


class OwlViT:
    def __init__(self, model: Any, tokeniser: Any, device: str, precision: str) -> None:
        """It takes the model over."""
        tower = model.owlvit.vision_model
        self.backbone = FrozenViT(_as_elastic(tower, model.config.vision_config), device, steady(precision))
        for block in self.backbone.model.blocks:
            block.get_submodule("mlp").act = tower.encoder.layers[0].mlp.activation_fn
        del model.owlvit.vision_model
        self.model = model.eval().requires_grad_(False).to(self.backbone.device)
        self.tokeniser = tokeniser
        self.table_cells = self.backbone.config.native_grid
        self.most_pieces = model.config.text_config.max_position_embeddings - 2  # Two marks enclose the words.
        self.embedding = lru_cache(REMEMBERED_GOALS)(self._embedding)

    def token_ids(self, words: str) -> list[int]:
        if not words.strip():
            raise AVEError('There are no words to look for. Give some, such as "a red umbrella".')
        if not any(unicodedata.name(letter, "").startswith(("LATIN", "DIGIT")) for letter in words):
            raise AVEError(f"owl-vit reads English, and can't read {words[:60]!r}. Say it in English.")
        ids = self.tokeniser(words, verbose=False)["input_ids"]
        if (pieces := len(ids) - 2) > self.most_pieces:
            raise AVEError(
                f"owl-vit reads up to {self.most_pieces} word pieces, and {words[:60]!r} has {pieces}. Use fewer words."
            )
        return ids

    @torch.no_grad()
    def _embedding(self, words: str) -> Tensor:
        ids = torch.tensor([self.token_ids(words)], device=self.backbone.device)
        pooled = self.model.owlvit.text_model(input_ids=ids).pooler_output
        return nn.functional.normalize(self.model.owlvit.text_projection(pooled))[0]

    @torch.no_grad()
    def describe(self, tokens: Tensor, class_token: Tensor, places: Tensor) -> Tensor:
        """For each token (B, T, D) at `places` (B, T, 3) in the position table, what is there and its box.

        The first values are a vector whose product with a goal's embedding, plus the next value, is the goal's logit.
        The last four are the box's middle, width and height, as fractions of the table.
        """
        features = self.model.layer_norm(tokens * class_token[:, None])
        head = self.model.class_head
        scale = nn.functional.elu(head.logit_scale(features)) + 1
        vectors = nn.functional.normalize(head.dense0(features), dim=-1)
        first_guess = torch.cat([places[..., :2] + places[..., 2:], places[..., 2:].expand(-1, -1, 2)], -1).clamp(0, 1)
        bias = (first_guess + 1e-4).log() - (1e-4 - first_guess).log1p()
        boxes = (self.model.box_head(features) + bias).sigmoid()
        return torch.cat([scale * vectors, scale * head.logit_shift(features), boxes], dim=-1)

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        """The text tower runs once for a goal, whatever is searched, and is left out."""
        heads = (*self.model.class_head.parameters(), *self.model.box_head.parameters())
        return self.backbone.config.gflops(counts) + 2 * np.asarray(counts) * sum(map(torch.numel, heads)) / 1e9


def _as_elastic(tower: Any, theirs: Any) -> ElasticViT:
    config = ModelConfig(
        classes=(),
        width=theirs.hidden_size,
        depth=theirs.num_hidden_layers,
        heads=theirs.num_attention_heads,
        mlp_ratio=theirs.intermediate_size / theirs.hidden_size,
        patch_size=theirs.patch_size,
        native_grid=theirs.image_size // theirs.patch_size,
        positions=("bilinear",),
        layer_scale=None,
        norm_eps=theirs.layer_norm_eps,
        pre_norm=True,
        mean=CLIP_MEAN,
        std=CLIP_STD,
    )
    stored = tower.state_dict()
    table = stored["embeddings.position_embedding.weight"]
    weights = {
        "prefix": stored["embeddings.class_embedding"] + table[:1],
        "positions.bilinear.table": table[1:],
        "embed.weight": stored["embeddings.patch_embedding.weight"].permute(0, 2, 3, 1).flatten(1),
        "embed.bias": torch.zeros(config.width),
    }
    for part in ("weight", "bias"):
        weights[f"norm_pre.{part}"] = stored[f"pre_layernorm.{part}"]
        weights[f"norm.{part}"] = stored[f"post_layernorm.{part}"]
        for number in range(config.depth):
            layer = f"encoder.layers.{number}"
            weights |= {f"blocks.{number}.{key}.{part}": stored[f"{layer}.{n}.{part}"] for key, n in IN_BLOCK.items()}
            thirds = [stored[f"{layer}.self_attn.{third}_proj.{part}"] for third in "qkv"]
            weights[f"blocks.{number}.attn.qkv.{part}"] = torch.cat(thirds)
    return with_weights(config, weights)
