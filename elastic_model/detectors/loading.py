"""From whatever a user passes as `model` to a detector."""

import os
from pathlib import Path
from typing import Any

import torch

from ave_env.support import AVEError, built_in_name, is_reference, load_attribute
from elastic_model.detectors.detector import Detector
from elastic_model.detectors.function import FunctionDetector
from elastic_model.detectors.owl import OwlDetector
from elastic_model.detectors.pretrained import PretrainedDetector
from elastic_model.storage import pretrained_folder
from elastic_model.words import OWL_VIT

KINDS = (
    "owl-vit, a Transformers detector as hf-hub:REPOSITORY or a folder, "
    "or a function from a picture to its boxes, which module:attribute may name"
)


def load_detector(model: Any, device: str = "cpu", precision: str = "float32") -> Detector:
    """`model` is a name, a folder, a function or a detector. The precision `auto` is float32, which is steady."""
    if not isinstance(model, str | os.PathLike):
        return _from_object(model, getattr(model, "__name__", type(model).__name__))
    if built_in_name("model", model, [OWL_VIT]):
        return OwlDetector(device, precision)
    name = os.fspath(model)
    if name.startswith("hf-hub:"):
        return PretrainedDetector(pretrained_folder(name, needs=["*processor_config.json"]), name, device, precision)
    folder = Path(name.removeprefix("local-dir:")).expanduser()
    if (folder / "config.json").is_file():
        return PretrainedDetector(folder, name, device, precision)
    if is_reference(name):
        return _from_object(load_attribute(name), name)
    raise AVEError(f"{name} is not a detector. Give {KINDS}.")


def _from_object(model: Any, name: str) -> Detector:
    if isinstance(model, Detector):
        return model
    if not callable(model) or isinstance(model, type | torch.nn.Module):
        raise AVEError(f"{name} is not a detector. Give {KINDS}. docs/find.md wraps a network in such a function.")
    return FunctionDetector(model, name)
