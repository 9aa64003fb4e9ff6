"""A pretrained ViT's full view of each training scene, computed once and kept on disk."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ave_env.arrays import to_numpy
from ave_env.boxes import Layout, unit_grid
from ave_env.errors import AVEError
from ave_env.files import atomic, cache_folder, digest
from ave_env.progress import progress
from ave_env.scenes.source import SceneSource, load_scene
from ave_env.sensor import SceneBatch, sense
from ave_env.threads import pool
from elastic_model.observers import ViTObserver

SHARD = 50
BATCH = 5
FIT = "squash"


class TeacherViews:
    """`views[i]` is (1 + grid², D): the teacher's summary of scene i, then its tokens row by row."""

    def __init__(self, teacher: ViTObserver, source: SceneSource) -> None:
        self.teacher, self.source, scenes = teacher, source, source.fingerprint()
        if scenes and teacher.spec.fingerprint:
            self.folder = cache_folder() / "teacher" / digest(teacher.spec.fingerprint, teacher.precision, scenes)
        else:
            self._scratch = tempfile.TemporaryDirectory()
            self.folder = Path(self._scratch.name)
        missing = [start for start in range(0, len(source), SHARD) if not self._shard(start).exists()]
        self._check_space(len(missing))
        for start in progress(missing, "Teacher", unit=" shards"):
            stop = min(start + SHARD, len(source))
            views = [self._view(range(at, min(at + BATCH, stop))) for at in range(start, stop, BATCH)]
            with atomic(self._shard(start)) as partial:
                np.save(partial, np.concatenate(views).astype(np.float16))

    def __getitem__(self, index: int) -> np.ndarray:
        return np.array(np.load(self._shard(index), mmap_mode="r")[index % SHARD], np.float32)

    def _shard(self, index: int) -> Path:
        return self.folder / f"{index // SHARD:06}.npy"

    def _check_space(self, shards: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        spec = self.teacher.spec
        needed, free = shards * SHARD * (1 + spec.native_grid**2) * spec.width * 2, shutil.disk_usage(self.folder).free
        if needed > free:
            raise AVEError(
                f"The teacher's tokens need {needed / 1e9:.1f} GB in {self.folder}, which has {free / 1e9:.1f} GB "
                "free. Pass --limit N, or set AVE_CACHE to a larger disk."
            )

    def _view(self, indices: range) -> np.ndarray:
        spec = self.teacher.spec
        images = pool("decode").map(lambda index: load_scene(self.source, index, spec.scene_size, FIT).pixels, indices)
        layout = Layout.repeat(unit_grid(spec.native_grid), len(indices))
        patches = sense(SceneBatch.stack(list(images)), layout, spec.patch_size, "area")
        belief = self.teacher.observe(patches, *layout, tokens=True)
        return np.concatenate([to_numpy(belief.summary)[:, None], to_numpy(belief.tokens)], axis=1)


def pooled(tokens: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The mean of grid `tokens` (B, grid², D) over rectangles from `low` to `high` (B, T, 2): (B, T, D)."""
    grid = round(tokens.shape[1] ** 0.5)
    edges = torch.arange(grid, device=tokens.device) / grid
    overlap = (torch.minimum(high[..., None], edges + 1 / grid) - torch.maximum(low[..., None], edges)).clamp(min=0)
    weights = (overlap[:, :, 1, :, None] * overlap[:, :, 0, None, :]).flatten(2)
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-12) @ tokens
