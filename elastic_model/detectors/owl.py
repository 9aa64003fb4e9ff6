"""OWL-ViT as a detector of whatever is put in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.ops import box_convert

from ave_env.geometry import unit_grid
from ave_env.support import digest, on_device
from elastic_model.detectors.detector import Detector, Proposals, likeliest
from elastic_model.networks import autocast
from elastic_model.storage import REVISIONS
from elastic_model.words import OWL_REPOSITORY, OWL_VIT, OwlViT, load_pretrained

LIKELY = 0.17
"""It was chosen on COCO's training images."""


class OwlDetector(Detector):
    """As in Transformers, a picture is squashed to 768 px, and each token's box takes the phrase that suits it best."""

    reads_words = True
    likely = LIKELY

    def __init__(self, device: str = "cpu", precision: str = "float32", pretrained: Any = None) -> None:
        """`pretrained` is Transformers' model and tokeniser, by default the published ones."""
        model, tokeniser = pretrained or load_pretrained()
        self.network = OwlViT(model, tokeniser, device, precision)
        self.precision = self.network.backbone.precision
        side = self.network.table_cells * self.network.backbone.config.patch_size
        fingerprint = None if pretrained else digest(OWL_VIT, "boxes", REVISIONS[OWL_REPOSITORY])
        super().__init__(OWL_VIT, side, True, (), fingerprint)

    def check_words(self, words: str) -> None:
        self.network.token_ids(words)

    def shortened(self, words: str) -> str:
        """As many of the first words as it can read."""
        pieces = self.network.tokeniser(words, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        spans = pieces["offset_mapping"]
        most = self.network.most_pieces
        return words if len(spans) <= most else words[: spans[most][0]].rsplit(" ", 1)[0]

    def detect(self, pictures: Sequence[np.ndarray], words: Sequence[str] = ()) -> list[Proposals]:
        side = self.spec.glimpse_grid * self.spec.patch_size
        squashed = [Image.fromarray(picture).resize((side, side), Image.Resampling.BICUBIC) for picture in pictures]
        with autocast("float32", self.network.backbone.device):
            codes = self._described(np.array(squashed))
            embeddings = torch.stack([self.network.embedding(phrase) for phrase in words])
            logits, classes = (codes[..., :-5] @ embeddings.T + codes[..., -5:-4]).max(-1)
        corners = box_convert(codes[..., -4:], "cxcywh", "xyxy")
        each = zip(corners, logits.sigmoid(), classes, strict=True)
        return [likeliest(*found, words, has_duplicates=True) for found in each]

    def _described(self, squares: np.ndarray) -> torch.Tensor:
        """`OwlViT.describe` of each token of these pictures (B, S, S, 3), with its box as fractions of its picture."""
        network = self.network
        cells = self.spec.glimpse_grid
        patch = self.spec.patch_size
        by_cell = squares.reshape(-1, cells, patch, cells, patch, 3).swapaxes(2, 3)
        patches = by_cell.reshape(-1, cells**2, patch, patch, 3)
        # A view of fewer tokens than usual reads a block in the middle of the position table.
        span = cells / network.table_cells
        margin = (network.table_cells - cells) // 2 / network.table_cells
        block = (span * unit_grid(cells) + (margin, margin, 0)).astype(np.float32)
        places = on_device(np.tile(block, (len(squares), 1, 1)), network.backbone.device)
        belief: Any = network.backbone.observe(patches, places, np.ones(patches.shape[:2], bool), tokens=True)
        codes = network.describe(belief.tokens, belief.summary, places)
        codes[..., -4:-2] -= margin
        codes[..., -4:] /= span
        return codes

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        return self.network.gflops(np.full(np.shape(counts), self.spec.glimpse_grid**2))
