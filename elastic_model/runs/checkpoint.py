"""What a run keeps in order to resume exactly: a loop's state, or the batches that a frozen model has encoded.

Every loop draws a step's randomness from (seed, step), so no generator's state is saved.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from safetensors import SafetensorError
from torch import Tensor

from ave_env.support import AVEError, atomic, digest
from elastic_model.storage import load_bundle, read_record, record_path, save_bundle


def checkpoint_in(folder: Path) -> dict[str, Any] | None:
    """The record of the folder's checkpoint, with its `step` and `settings`, if there is one."""
    return read_record(folder, "checkpoint") if record_path(folder, "checkpoint").exists() else None


@dataclass
class Checkpoint:
    folder: Path
    tensors: dict[str, Any]
    """Live tensors, saved as they are and restored in place."""
    optimizers: Sequence[torch.optim.Optimizer]

    def save(self, step: int, settings: dict[str, Any]) -> None:
        tensors: dict[str, Tensor] = {f"weights/{name}": tensor for name, tensor in self.tensors.items()}
        for number, optimizer in enumerate(self.optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer/{number}/{index}/{key}": value for key, value in state.items()}
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise self.diverged(step)
        # LAMB counts its steps in its groups, not in its state.
        counters = [[int(group.get("step", 0)) for group in each.param_groups] for each in self.optimizers]
        save_bundle(self.folder, "checkpoint", {"step": step, "settings": settings, "group_steps": counters}, tensors)

    def restore(self) -> None:
        record, tensors = load_bundle(self.folder, "checkpoint")
        if any(f"weights/{name}" not in tensors for name in self.tensors):
            raise AVEError(f"{self.folder} holds the checkpoint of another kind of run. Choose another --out.")
        with torch.no_grad():
            for name, tensor in self.tensors.items():
                tensor.copy_(tensors[f"weights/{name}"])
        for number, optimizer in enumerate(self.optimizers):
            state: dict[int, dict[str, Tensor]] = {}
            for name in (name for name in tensors if name.startswith(f"optimizer/{number}/")):
                index, key = name.split("/")[2:]
                state.setdefault(int(index), {})[key] = tensors[name]
            groups = optimizer.state_dict()["param_groups"]
            for group, steps in zip(groups, record["group_steps"][number], strict=True):
                if steps:
                    group["step"] = steps
            optimizer.load_state_dict({"state": state, "param_groups": groups})

    def diverged(self, step: int) -> AVEError:
        saved = checkpoint_in(self.folder)
        last = f"The last good checkpoint is still in {self.folder}." if saved else "Nothing was saved yet."
        return AVEError(f"Training stopped at step {step}: the loss is not finite. {last} Try a lower --lr.")


class EncodedBatches:
    """Kept in OUT/encoded until the run has finished. A batch that is damaged or can't be written only costs time."""

    def __init__(self, out: Path, settings: dict[str, Any] | None) -> None:
        """`settings` are all that decides the encodings. With None, as some input can't be identified, none is kept."""
        self.folder = out / "encoded"
        self.settings = settings

    def read(self, *key: Any) -> dict[str, np.ndarray] | None:
        with suppress(OSError, SafetensorError):
            return safetensors.numpy.load(self._file(key).read_bytes())
        return None

    def write(self, arrays: dict[str, np.ndarray], *key: Any) -> None:
        if self.settings is not None:
            contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
            with suppress(OSError), atomic(self._file(key)) as partial:
                partial.write_bytes(safetensors.numpy.save(contiguous))

    def clear(self) -> None:
        """Those of runs with other settings go too, and any other file stays."""
        for file in self.folder.glob("batch-*.safetensors"):
            file.unlink()
        with suppress(OSError):
            self.folder.rmdir()

    def _file(self, key: Any) -> Path:
        return self.folder / f"batch-{digest(self.settings, key)}.safetensors"
