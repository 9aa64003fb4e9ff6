"""A pretrained ViT's full view of each training scene, computed once and kept on disk."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ave_env.arrays import on_device
from ave_env.boxes import Layout, unit_grid
from ave_env.errors import AVEError
from ave_env.files import atomic, cache_folder, digest
from ave_env.progress import progress
from ave_env.scenes.source import SceneSource, load_scene
from ave_env.sensor import SceneBatch, sense
from ave_env.threads import pool
from elastic_model.observers import ViTObserver
from elastic_model.precision import autocast
from elastic_model.vit import ElasticViT

SHARD = 50
BATCH = 5
FIT = "squash"


def tapped_blocks(depth: int) -> range:
    """The blocks whose inputs the student must match: every second one."""
    return range(2, depth, 2)


@contextmanager
def inner_states(model: ElasticViT, mask: np.ndarray) -> Iterator[list[Tensor]]:
    """Collects the normalised patch tokens (N, D) that enter each tapped block, in the order of `mask`."""
    rows = np.hstack([np.zeros((len(mask), len(model.prefix)), bool), mask])
    is_patch = rows[np.hstack([np.ones((len(mask), len(model.prefix)), bool), mask])]
    patches, states = on_device(np.flatnonzero(is_patch), str(model.prefix.device)), []

    def keep(_: object, inputs: tuple[Tensor]) -> None:
        states.append(F.layer_norm(inputs[0][patches].float(), inputs[0].shape[1:]))

    norms = (model.get_submodule(f"blocks.{block}.norm1") for block in tapped_blocks(len(model.blocks)))
    hooks = [norm.register_forward_pre_hook(keep) for norm in norms]
    try:
        yield states
    finally:
        for hook in hooks:
            hook.remove()


class TeacherViews:
    """`views[i]` is (1 + layers × grid², D): the summary of scene i, then its tokens at each tap and at the end."""

    def __init__(self, teacher: ViTObserver, source: SceneSource) -> None:
        self.teacher, self.source, scenes = teacher, source, source.fingerprint()
        self.layers = len(tapped_blocks(teacher.config.depth)) + 1
        if scenes and teacher.spec.fingerprint:
            key = digest(teacher.spec.fingerprint, teacher.precision, scenes, self.layers)
            self.folder = cache_folder() / "teacher" / key
        else:
            self._scratch = tempfile.TemporaryDirectory()
            self.folder = Path(self._scratch.name)
        missing = [start for start in range(0, len(source), SHARD) if not self._shard(start).exists()]
        self._check_space(len(missing))
        for start in progress(missing, "Teacher", unit=" shards"):
            if self._shard(start).exists():  # Another run on the same data got here first.
                continue
            stop = min(start + SHARD, len(source))
            views = [self._view(range(at, min(at + BATCH, stop))) for at in range(start, stop, BATCH)]
            with atomic(self._shard(start)) as partial:
                np.save(partial, np.concatenate(views))

    def __getitem__(self, index: int) -> np.ndarray:
        return np.array(np.load(self._shard(index), mmap_mode="r")[index % SHARD])

    def spread(self, indices: list[int]) -> tuple[Tensor, Tensor]:
        """The mean and deviation (layers, D) of each channel, over these scenes' tokens."""
        tokens = torch.from_numpy(np.stack([self[index][1:] for index in indices])).unflatten(1, (self.layers, -1))
        deviation, mean = torch.std_mean(tokens.float(), dim=(0, 2))
        return mean, deviation.clamp(min=1e-3)

    def _shard(self, index: int) -> Path:
        return self.folder / f"{index // SHARD:06}.npy"

    def _check_space(self, shards: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        spec, free = self.teacher.spec, shutil.disk_usage(self.folder).free
        needed = shards * SHARD * (1 + self.layers * spec.native_grid**2) * spec.width * 2
        if needed > free:
            raise AVEError(
                f"The teacher's tokens need {needed / 1e9:.1f} GB in {self.folder}, which has {free / 1e9:.1f} GB "
                "free. Pass --limit N, or set AVE_CACHE to a larger disk."
            )

    @torch.no_grad()
    def _view(self, indices: range) -> np.ndarray:
        spec, model, device = self.teacher.spec, self.teacher.model, self.teacher.device
        images = pool("decode").map(lambda index: load_scene(self.source, index, spec.scene_size, FIT).pixels, indices)
        layout = Layout.repeat(unit_grid(spec.native_grid), len(indices))
        patches = sense(SceneBatch.stack(list(images)), layout, spec.patch_size, "area")
        with inner_states(model, layout.mask) as states, autocast(self.teacher.precision, device):
            belief = model(on_device(patches, device), on_device(layout.boxes, device), tokens=True)
        parts = [belief.summary[:, None], *(state.unflatten(0, layout.mask.shape) for state in states), belief.tokens]
        return torch.cat([part.half() for part in parts], dim=1).cpu().numpy()


def pooled(tokens: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The mean of grid `tokens` (B, layers, grid², D) over rectangles from `low` to `high` (B, T, 2)."""
    grid = round(tokens.shape[2] ** 0.5)
    edges = torch.arange(grid, device=tokens.device) / grid
    overlap = (torch.minimum(high[..., None], edges + 1 / grid) - torch.maximum(low[..., None], edges)).clamp(min=0)
    weights = (overlap[:, :, 1, :, None] * overlap[:, :, 0, None, :]).flatten(2)
    return (weights / weights.sum(-1, keepdim=True).clamp(min=1e-12))[:, None] @ tokens  # (B, layers, T, D)
