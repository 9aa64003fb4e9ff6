"""Where a question draws a model's attention, as in "MLLMs Know Where to Look" (Zhang et al. 2025)."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

ANY_QUESTION = "Write a general description of the image."
"""Some tokens draw attention whatever is asked. This prompt finds them."""
IMPLEMENTATION = "ave_last_token"
FAINTEST = 1e-12


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **more: Any) -> tuple[Tensor, Tensor]:
    """Attention as usual, with the weights of the last token alone. Those of all would take gigabytes."""
    from transformers import AttentionInterface

    more.pop("output_attentions", None)
    output, _ = AttentionInterface()["sdpa"](module, query, key, value, mask, **more)
    keys = key.repeat_interleave(query.shape[1] // key.shape[1], dim=1)
    logits = query[:, :, -1:].float() @ keys.float().mT * (more.get("scaling") or query.shape[-1] ** -0.5)
    if mask is not None:
        logits = logits.masked_fill(~mask[:, :, -1:], -torch.inf)
    return output, logits.softmax(-1)


@contextmanager
def _last_token_alone(decoder: Any) -> Iterator[None]:
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(IMPLEMENTATION, _attend)
    AttentionMaskInterface.register(IMPLEMENTATION, AttentionMaskInterface()["sdpa"])
    usual = decoder.config._attn_implementation
    decoder.set_attn_implementation(IMPLEMENTATION)
    try:
        yield
    finally:
        decoder.set_attn_implementation(usual)


def attention_to_image(model: Any, inputs: dict[str, Any], **generation: Any) -> np.ndarray:
    """(layers, image tokens): as the model begins its reply to one chat, the mean over its heads."""
    with _last_token_alone(model.get_decoder()):
        output = model.generate(
            **inputs, **generation, max_new_tokens=1, output_attentions=True, return_dict_in_generate=True
        )
    is_image = inputs["input_ids"][0] == model.config.image_token_id
    return torch.stack([layer[0, :, -1].mean(0)[is_image] for layer in output.attentions[0]]).float().cpu().numpy()


def relative(asked: np.ndarray, anyway: np.ndarray) -> np.ndarray:
    """How many times more attention each token gets under the question. The earlier layers hardly heed a question."""
    ratios = asked / anyway.clip(FAINTEST)
    return ratios[len(ratios) // 2 :].mean(0)
