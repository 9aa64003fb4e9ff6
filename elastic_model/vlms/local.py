"""A Transformers image-text-to-text model as an observer."""

import inspect
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from ave_env.observers import View
from ave_env.support import AVEError, progress
from ave_env.tasks import USUAL_GRID, Chat, Prompt, Reply, chat_of, in_whole_tokens, vlm_spec
from elastic_model.networks import freeze_linears, resolve_precision
from elastic_model.vlms.attention import ANY_QUESTION, attention_to_image, relative
from elastic_model.vlms.costs import PROBES, Costs

ONE_VIEW = {"do_image_splitting": False, "do_pan_and_scan": False, "crop_to_patches": False}
"""Processors' ways of tiling a picture. Choosing views is the policy's job."""
GREEDY = {"do_sample": False, "num_beams": 1, "use_cache": True}
BRIEF_REPLY = 64
REPLY_WITH_TOOLS = 512
REPLY_WITH_THOUGHTS = 4096
CHATS_IN_A_BATCH = 8
SERVE_IT = "Serve it, and pass openai:NAME."


@dataclass
class Features:
    """What the vision tower made of one view. They wait in the CPU's memory."""

    kind: type
    """The model's own class of output."""
    tokens: Any
    """A tensor or a list of them, with one entry, as the model gave it."""
    layers: list[Any]
    """The same from earlier layers, for a model that also reads those."""

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for part in (self.tokens, *self.layers) for each in part)


def from_folder(folder: Path, name: str) -> tuple[Any, Any]:
    """The model and its processor. A model that needs code of its own is refused."""
    try:
        from transformers import AutoModelForImageTextToText, AutoProcessor
        from transformers.utils import logging
    except ImportError:
        raise AVEError(f"{name} needs Transformers. In AVE's checkout, run: pip install '.[ask]'") from None
    logging.disable_progress_bar()
    safely = {"trust_remote_code": False, "local_files_only": True}
    try:
        processor = AutoProcessor.from_pretrained(folder, **safely)
        model = AutoModelForImageTextToText.from_pretrained(folder, use_safetensors=True, use_kernels=False, **safely)
    except (OSError, ValueError, ImportError) as error:
        raise AVEError(
            f"Can't load {name} as an image-text-to-text model that Transformers itself implements, with safetensors "
            f"weights: {str(error).strip().splitlines()[0]} Serve any other model, and pass openai:NAME."
        ) from None
    if not getattr(processor, "chat_template", None) or not hasattr(processor, "image_processor"):
        raise AVEError(f"{name} has no image processor with a chat template. Choose a model that was tuned to chat.")
    return model, processor


class LocalVLM:
    """Each view goes through the vision tower once. Replies are greedy, and so the same every time."""

    def __init__(
        self,
        model: Any,
        processor: Any,
        name: str = "vlm",
        device: str = "cpu",
        precision: str = "float32",
        fingerprint: str | None = None,
    ) -> None:
        """It takes the model over. `int8` is for the vision tower alone, and `auto` never chooses it."""
        self.device = device
        self.precision = resolve_precision(precision, device, int8=precision == "int8")
        dtype = torch.bfloat16 if self.precision == "bfloat16" else torch.float32
        self.model = model.to(device, dtype).eval().requires_grad_(False)
        self.processor = processor
        self.processor.tokenizer.padding_side = "left"
        self.calls_tools = "tool_call" in str(processor.chat_template)
        self._greedily = GREEDY | {"pad_token_id": processor.tokenizer.pad_token_id}
        self._thinks = "<think>" in str(processor.chat_template)
        self._takes_features = "mm_encoder_outputs" in inspect.signature(model.forward).parameters
        special = {*processor.tokenizer.all_special_tokens, getattr(processor, "image_token", "<image>"), "<image>"}
        self._special = re.compile("|".join(map(re.escape, sorted(special, key=len, reverse=True))))
        self._options = {key: value for key, value in ONE_VIEW.items() if hasattr(processor.image_processor, key)}

        self._token_side = 1  # until the probes have found it
        token_side, grid, squashes = self._measured()
        self._token_side = token_side
        self.spec = vlm_spec(name, token_side, grid, squashes, fingerprint)
        if (tokens := self._tokens_of(grid * token_side)) > grid**2:
            raise AVEError(f"{name} reads {tokens} tokens of a view that would be charged {grid**2}. {SERVE_IT}")
        pixels = self._inputs([_probe(grid * token_side)])["pixel_values"]
        passes = math.prod(pixels.shape[:-3]) if squashes else 1
        self._costs = Costs(self.model, pixels.numel() / 3 / grid**2 if squashes else token_side**2, passes)
        if self.precision == "int8":
            _in_int8(self.model.get_encoder("image"))

    def _measured(self) -> tuple[int, int, bool]:
        """A token's side, a view's grid, and whether every picture costs the same, from what the processor does."""
        small, large = map(self._tokens_of, PROBES)
        if hasattr(self.processor.image_processor, "merge_size") or large == 4 * small:
            self._options["do_resize"] = False
            return round(PROBES[1] / math.sqrt(self._tokens_of(PROBES[1]))), USUAL_GRID, False
        side = self._inputs([_probe(PROBES[0])])["pixel_values"].shape[-1]
        grid = math.ceil(math.sqrt(self._tokens_of(side)))
        if side % grid == 0:
            self._options["do_resize"] = False  # A view already has the size that the model takes.
        return side // grid, grid, True

    def _tokens_of(self, side: int) -> int:
        ids = self._inputs([_probe(side)])["input_ids"]
        count = int((ids == getattr(self.model.config, "image_token_id", -1)).sum())
        if not count:
            raise AVEError(f"This model has no image tokens in its prompt to charge. {SERVE_IT}")
        return count

    def _inputs(self, chats: Sequence[Chat]) -> Any:
        conversations = [[self._plain(message) for message in chat.messages] for chat in chats]
        texts = self.processor.apply_chat_template(conversations, add_generation_prompt=True, tokenize=False)
        images = [[self._image(view.picture()) for view in chat.views] for chat in chats]
        first_token = self.processor.tokenizer.bos_token
        return self.processor(
            text=texts,
            padding=True,
            return_tensors="pt",
            add_special_tokens=not (first_token and texts[0].startswith(first_token)),
            **({"images": images} | self._options if any(images) else {}),
        )

    def _plain(self, message: dict[str, Any]) -> dict[str, Any]:
        """Text stays text: an <image> in a question or a reply would be taken for a view's place."""
        content = [
            part | {"text": self._special.sub("", part["text"])} if part["type"] == "text" else {"type": "image"}
            for part in message["content"]
        ]
        return message | {"content": content}

    def _image(self, picture: np.ndarray) -> Image.Image:
        return in_whole_tokens(picture, self._token_side)

    @torch.inference_mode()
    def encode_views(self, pictures: Sequence[np.ndarray]) -> list[Features | bool]:
        """One at a time, which fills a CPU. A model that can't be handed features encodes its views when it replies."""
        return [self._takes_features and self._features(picture) for picture in pictures]

    def _features(self, picture: np.ndarray) -> Features:
        encoder = self.model.base_model.get_image_features
        inputs = self._inputs([_showing(picture)]).to(self.device, self.model.dtype)
        output = encoder(**_taken_by(encoder, inputs), return_dict=True)
        layers = [_moved(layer, "cpu") for layer in output.get("deepstack_features") or ()]
        return Features(type(output), _moved(output.pooler_output, "cpu"), layers)

    def believe(self, views: Sequence[Sequence[View]], goals: Any) -> tuple[list[Reply], np.ndarray]:
        chats = [chat_of(own, goal) for own, goal in zip(views, goals, strict=True)]
        texts = [""] * len(chats)
        gflops = np.zeros(len(chats))
        with progress(None, "Answering", total=len(chats), unit=" questions", leave=False) as bar:
            for rows in _batches(chats):
                for row, (text, cost) in zip(rows, self._generate([chats[row] for row in rows]), strict=True):
                    texts[row] = text
                    gflops[row] = cost
                bar.update(len(rows))
        return [Reply(text).after(own) for text, own in zip(texts, views, strict=True)], gflops

    @torch.inference_mode()
    def _generate(self, chats: Sequence[Chat]) -> list[tuple[str, float]]:
        """Each chat's next reply, and its GFLOPs."""
        inputs = self._with_features(chats)
        longest = REPLY_WITH_THOUGHTS if self._thinks else REPLY_WITH_TOOLS if chats[0].tool else BRIEF_REPLY
        output = self.model.generate(**inputs, **self._greedily, max_new_tokens=longest)
        written = output[:, inputs["input_ids"].shape[1] :].cpu().numpy()
        ends = np.isin(written, self.model.generation_config.eos_token_id or ())
        lengths = np.where(ends.any(1), ends.argmax(1) + 1, written.shape[1])
        texts = self.processor.tokenizer.batch_decode(written.tolist(), skip_special_tokens=True)
        costs = self._costs.of_replies(inputs["attention_mask"].sum(1).cpu().numpy(), lengths)
        return list(zip(map(str.strip, texts), costs.tolist(), strict=True))

    @torch.inference_mode()
    def attend(self, view: View, goal: str) -> tuple[np.ndarray | None, float]:
        """How much the question draws attention to each of the view's tokens (rows, columns), and the GFLOPs.

        There is no map if the model's tokens don't tile the view.
        """
        shape = [math.ceil(length / self._token_side) for length in view.picture().shape[:2]]
        # Options would draw attention to whatever they name.
        questions = (goal.question if isinstance(goal, Prompt) else goal, ANY_QUESTION)
        alone = replace(view, words=None)
        asked, anyway = (self._with_features([chat_of([alone], Prompt.of(question))]) for question in questions)
        if (asked["input_ids"] == self.model.config.image_token_id).sum() != math.prod(shape):
            return None, 0.0
        ratios = relative(*(attention_to_image(self.model, each, **self._greedily) for each in (asked, anyway)))
        lengths = np.array([each["input_ids"].shape[1] for each in (asked, anyway)])
        return ratios.reshape(shape), float(self._costs.of_replies(lengths, np.ones(2)).sum())

    def _with_features(self, chats: Sequence[Chat]) -> dict[str, Any]:
        """The model's inputs, with the views' codes in place of their pixels if it can take them."""
        inputs = dict(self._inputs(chats).to(self.device, self.model.dtype))
        if self._takes_features and (codes := [view.code for chat in chats for view in chat.views]):
            inputs = {name: value for name, value in inputs.items() if not name.startswith("pixel_")}
            inputs["mm_encoder_outputs"] = {"image": self._joined(codes)}
        return inputs

    def _joined(self, codes: Sequence[Features]) -> Any:
        """As the vision tower would have given them for all these views at once."""

        def joined(parts: Sequence[Any]) -> Any:
            whole = torch.cat(list(parts)) if torch.is_tensor(parts[0]) else [each for part in parts for each in part]
            return _moved(whole, self.device)

        fields = {"pooler_output": joined([code.tokens for code in codes])}
        if codes[0].layers:
            fields["deepstack_features"] = list(map(joined, zip(*(code.layers for code in codes), strict=True)))
        return codes[0].kind(**fields)

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        return self._costs.of_views(counts)


def _in_int8(tower: nn.Module) -> None:
    for layer in tower.modules():
        if isinstance(layer, nn.Linear) and layer.bias is None:
            layer.bias = nn.Parameter(torch.zeros(layer.out_features), requires_grad=False)
    freeze_linears(tower, "int8")


def _showing(picture: np.ndarray) -> Chat:
    return chat_of([View(None, 1, picture=lambda: picture)], "")


def _probe(side: int) -> Chat:
    return _showing(np.full((side, side, 3), 200, np.uint8))


def _taken_by(function: Any, inputs: Any) -> dict[str, Any]:
    return {name: inputs[name] for name in inspect.signature(function).parameters if name in inputs}


def _moved(features: Any, device: str) -> Any:
    return features.to(device) if torch.is_tensor(features) else [each.to(device) for each in features]


def _batches(chats: Sequence[Chat]) -> list[list[int]]:
    """The places of chats that are alike, so that little is padded."""

    def kind(row: int) -> tuple[bool, int]:
        return chats[row].tool is None, len(chats[row].views)

    groups = (list(rows) for _, rows in groupby(sorted(range(len(chats)), key=kind), kind))
    return [
        rows[start : start + CHATS_IN_A_BATCH] for rows in groups for start in range(0, len(rows), CHATS_IN_A_BATCH)
    ]
