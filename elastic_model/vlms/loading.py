"""From a vision-language model's name to an observer."""

import os
from pathlib import Path
from typing import Any

from ave_env.observers import AnyObserver, own_observer
from ave_env.scenes import content_hashes
from ave_env.support import AVEError, built_in_name, digest, is_reference, refuse_if_from_a_file
from elastic_model.storage import HUB, pretrained_folder
from elastic_model.vlms.local import LocalVLM, from_folder
from elastic_model.vlms.served import SERVED, ServedVLM

NAMED = {"smolvlm": "HuggingFaceTB/SmolVLM-256M-Instruct@d039ab0d4b9311b617e8ffec1d06c8464364aeb3"}
NEEDED_FILES = ("*processor_config.json", "tokenizer_config.json")
CHOICES = f"smolvlm, {HUB}OWNER/NAME, a Transformers model's folder, {SERVED}NAME, or module:attribute"


def load_vlm(model: Any, device: str = "cpu", precision: str = "float32") -> AnyObserver:
    if not isinstance(model, str | os.PathLike):
        raise AVEError(f"To answer questions, the model must be an observer, or {CHOICES}; not {model!r}.")
    name = os.fspath(model)
    if isinstance(model, str) and name.startswith(SERVED) and name != SERVED:
        refuse_if_from_a_file(name, "a model on a server, which a file may not send pictures to")
        return ServedVLM(name.removeprefix(SERVED))
    if (word := (built_in_name("model", model, NAMED) or "").lower()) in NAMED:
        return _local(pretrained_folder(NAMED[word], NEEDED_FILES), word, NAMED[word], device, precision)
    if name.startswith(HUB):
        folder = pretrained_folder(name, NEEDED_FILES)
        return _local(folder, name, folder.name, device, precision)  # The hub names a folder by its commit.
    if ((folder := Path(name).expanduser()) / "config.json").is_file():
        files = sorted(file for file in folder.iterdir() if file.suffix in (".safetensors", ".json", ".jinja"))
        return _local(folder, name, content_hashes(files), device, precision)
    if is_reference(name):
        return own_observer(name)
    raise AVEError(f"{name} is no model that answers questions. Choose {CHOICES}.")


def _local(folder: Path, name: str, identity: object, device: str, precision: str) -> LocalVLM:
    return LocalVLM(*from_folder(folder, name), name, device, precision, digest("vlm", identity))
