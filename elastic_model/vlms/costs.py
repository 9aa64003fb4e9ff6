"""A vision-language model's GFLOPs, from the sizes of its layers. A multiply-add counts as two."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import nn

PROBES = (448, 896)
"""The sides of two pictures whose tokens are counted. Most models' tokens fit them a whole number of times."""
LAYERS = (nn.Linear, nn.Conv2d, nn.Conv3d)


def _weights(modules: Iterable[nn.Module]) -> int:
    return sum(module.weight.numel() for module in modules if isinstance(module, LAYERS))


def _first(config: Any, *names: str) -> float:
    return next((value for name in names if isinstance(value := getattr(config, name, None), int)), np.nan)


class Costs:
    """What this can't count, such as a mixture of experts, gives NaN."""

    def __init__(self, model: Any, pixels_in_a_token: float, passes: int) -> None:
        """The vision tower reads that many pixels for each token, in that many `passes` for each view."""
        vision = getattr(model.config, "vision_config", None)
        text = model.config.get_text_config()
        in_tower = {module for name, module in model.get_encoder("image").named_modules() if "merger" not in name}
        in_text = {*model.get_decoder().modules()} - {model.get_output_embeddings()}
        head = _weights([model.get_output_embeddings()])

        self._patches_in_a_token = pixels_in_a_token / _first(vision, "patch_size") ** 2
        self._passes = passes
        self._for_a_patch = _weights(in_tower) if in_tower.isdisjoint(in_text) else np.nan
        self._for_an_image_token = _weights({*model.modules()} - in_tower - in_text) - head
        self._for_two_patches = 2 * _first(vision, "embed_dim", "hidden_size")
        depth = _first(vision, "depth", "num_hidden_layers")
        whole = getattr(vision, "fullatt_block_indexes", None)  # Qwen2.5-VL's other blocks attend within windows.
        self._whole_blocks = depth if whole is None else len(whole)
        self._windowed_blocks = depth - self._whole_blocks
        self._window = 0 if whole is None else (_first(vision, "window_size") / _first(vision, "patch_size")) ** 2

        has_experts = any("experts" in name for name, _ in model.named_modules())
        self._for_a_token = np.nan if has_experts else _weights(in_text)
        self._for_a_written_token = head
        head_width = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
        self._for_two_tokens = 2 * text.num_hidden_layers * text.num_attention_heads * head_width

    def of_views(self, counts: np.ndarray) -> np.ndarray:
        tokens = np.asarray(counts, np.float64)
        patches = tokens * self._patches_in_a_token
        linear = patches * self._for_a_patch + tokens * self._for_an_image_token
        pairs = patches * (self._whole_blocks * patches / self._passes + self._windowed_blocks * self._window)
        return 2 * (linear + pairs * self._for_two_patches) / 1e9

    def of_replies(self, prompts: np.ndarray, written: np.ndarray) -> np.ndarray:
        """From the tokens of each prompt, and those written after it. The last of these is never read."""
        read = (prompts + written - 1).astype(np.float64)
        pairs = prompts**2.0 + (written - 1) * (prompts + 1 + read) / 2
        return 2 * (read * self._for_a_token + written * self._for_a_written_token + pairs * self._for_two_tokens) / 1e9
