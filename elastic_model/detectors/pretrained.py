"""A Transformers model for object detection, or for zero-shot detection, as a detector."""

import inspect
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from ave_env.support import AVEError, resolve_device, weights_hash
from elastic_model.detectors.detector import Detector, Proposals, likeliest
from elastic_model.detectors.owl import LIKELY
from elastic_model.networks import autocast, resolve_precision
from elastic_model.words import steady

UNUSED_CLASS = "N/A"
"""DETR's name for the numbers that COCO skips."""
USUAL_SIDE = 800
LIKELY_CLASS = 0.5
"""Transformers' own default."""


class PretrainedDetector(Detector):
    """Its own processor prepares each picture and reads the boxes."""

    def __init__(self, folder: Path, name: str, device: str = "cpu", precision: str = "float32") -> None:
        self._device = resolve_device(device)
        self.precision = resolve_precision(steady(precision), self._device, int8=False)
        self.model, self.processor, self.reads_words = _load(folder, name)
        self.likely = LIKELY if self.reads_words else LIKELY_CLASS
        self.model.eval().requires_grad_(False).to(self._device)
        images = getattr(self.processor, "image_processor", self.processor)
        size = dict(images.size)
        self._resizes = bool(size.get("height") and size.get("width"))
        """Whether it takes one size alone. Any other model gets each view as it is."""
        side = math.isqrt(size["height"] * size["width"]) if self._resizes else size.get("shortest_edge") or USUAL_SIDE
        squashes = self._resizes and self.model.config.model_type != "owlv2"  # which pads a picture instead
        own = () if self.reads_words else self.model.config.id2label.values()
        classes = [label for label in dict.fromkeys(own) if label != UNUSED_CLASS]
        super().__init__(name, side, squashes, classes, weights_hash(self.model))
        self._gflops_of = cache(self._count_gflops)

    def check_words(self, words: str) -> None:
        most = getattr(getattr(self.model.config, "text_config", None), "max_position_embeddings", math.inf)
        if self.reads_words and len(self.processor.tokenizer(words, verbose=False)["input_ids"]) > most:
            raise AVEError(f"{self.spec.name} can't read as much as {words[:60]!r}. Use fewer words.")

    def detect(self, pictures: Sequence[np.ndarray], words: Sequence[str] = ()) -> list[Proposals]:
        """Only pictures of one shape share a pass, as padding would change their boxes. A CPU gains nothing by it."""
        batches: dict[object, list[int]] = {}
        for number, picture in enumerate(pictures):
            batches.setdefault(number if self._device == "cpu" else picture.shape, []).append(number)
        found: dict[int, Proposals] = {}
        for numbers in batches.values():
            images = [Image.fromarray(pictures[number]) for number in numbers]
            found |= zip(numbers, self._detect_batch(images, words), strict=True)
        return [found[number] for number in range(len(pictures))]

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        """A usual view's operations are counted once. A view of another size is charged in proportion."""
        share = np.ones(np.shape(counts)) if self._resizes else np.asarray(counts) / self.spec.native_grid**2
        return share * self._gflops_of(tuple(self.labels))

    def _count_gflops(self, labels: tuple[str, ...]) -> float:
        def attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
            return sdpa_flop_count(query, key, value)

        side = self.spec.native_grid * self.spec.patch_size
        uncounted = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention}
        with FlopCounterMode(display=False, custom_mapping=uncounted) as counter:
            self.detect([np.zeros((side, side, 3), np.uint8)], labels or ["a thing"])
        return counter.get_total_flops() / 1e9

    def _detect_batch(self, images: list[Image.Image], words: Sequence[str]) -> list[Proposals]:
        passes = [self._pass(images, phrases) for phrases in self._phrases_by_pass(words)]
        names = words if self.reads_words else self.model.config.id2label
        found = []
        for image, results in zip(images, zip(*passes, strict=True), strict=True):
            corners = torch.cat([result["boxes"] for result in results]).cpu() / torch.tensor(2 * image.size)
            confidences = torch.cat([result["scores"] for result in results]).cpu()
            if self._reads_one_phrase:
                classes = torch.cat([torch.full((len(each["scores"]),), n) for n, each in enumerate(results)])
            else:
                classes = results[0]["labels"].cpu()
            used = torch.tensor([names[number] != UNUSED_CLASS for number in classes.tolist()], dtype=torch.bool)
            found.append(likeliest(corners[used], confidences[used], classes[used], names, self.reads_words))
        return found

    @property
    def _reads_one_phrase(self) -> bool:
        """Grounding DINO labels a box with pieces of its text. So each phrase gets a pass of its own."""
        read = getattr(self.processor, "post_process_grounded_object_detection", None)
        return read is not None and "text_threshold" in inspect.signature(read).parameters

    def _phrases_by_pass(self, words: Sequence[str]) -> list[list[str]]:
        return [[phrase] for phrase in words] if self._reads_one_phrase else [list(words)]

    @torch.no_grad()
    def _pass(self, images: list[Image.Image], phrases: list[str]) -> list[dict[str, Any]]:
        texts = {"text": [phrases] * len(images)} if self.reads_words else {}
        inputs = self.processor(images=images, do_resize=self._resizes, return_tensors="pt", **texts)
        with autocast(self.precision, self._device):
            outputs = self.model(**inputs.to(self._device))
        for key in outputs.keys() & {"logits", "pred_boxes"}:  # bfloat16 would round a box to several pixels.
            outputs[key] = outputs[key].float()
        sizes = [image.size[::-1] for image in images]
        if self.reads_words:
            return self.processor.post_process_grounded_object_detection(outputs, threshold=0, target_sizes=sizes)
        return self.processor.post_process_object_detection(outputs, threshold=0, target_sizes=sizes)


def _load(folder: Path, name: str) -> tuple[Any, Any, bool]:
    """The model, its processor, and whether it reads words."""
    try:
        import transformers
    except ImportError:
        raise AVEError(f"{name} needs Transformers. In AVE's checkout, run: pip install '.[find]'") from None
    transformers.utils.logging.disable_progress_bar()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # It would list unused weights. Missing ones are refused below.
    safely = {"trust_remote_code": False, "local_files_only": True}
    try:
        config = transformers.AutoConfig.from_pretrained(folder, **safely)
        reads_words = type(config) in transformers.MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING
        if not reads_words and type(config) not in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING:
            raise AVEError(f"{name} is a {config.model_type} model, which is not a detector.")
        if reads_words:
            kind = transformers.AutoModelForZeroShotObjectDetection
            processor = transformers.AutoProcessor.from_pretrained(folder, **safely)
        else:
            kind = transformers.AutoModelForObjectDetection
            processor = transformers.AutoImageProcessor.from_pretrained(folder, **safely)
        model, report = kind.from_pretrained(
            folder, dtype=torch.float32, use_kernels=False, output_loading_info=True, **safely
        )
    except AVEError:
        raise
    except (OSError, ValueError) as error:
        raise AVEError(f"Transformers can't load {name}: {str(error).splitlines()[0]}") from None
    finally:
        transformers.logging.set_verbosity(verbosity)
    if missing := sorted(report["missing_keys"]):
        raise AVEError(f"{name} is not a whole detector: it has no weights for {missing[0]}.")
    return model, processor, reads_words
