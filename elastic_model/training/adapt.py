"""Make a pretrained ViT elastic, by distilling its own full view into a low-rank adapter."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ave_env import layouts
from ave_env.arrays import resolve_device
from ave_env.errors import require_between, require_count, require_each
from ave_env.progress import progress
from ave_env.scenes.source import SceneSource, load_scene
from ave_env.scenes.splits import hold_out
from elastic_model.loading import load_vit
from elastic_model.observers import ViTObserver
from elastic_model.precision import Precision, autocast, resolve_precision
from elastic_model.saving import write_model
from elastic_model.training.adapter import adapter_tensors, is_factor, load_adapter, trainable, with_adapter
from elastic_model.training.checkpoint import Checkpoint, deciding
from elastic_model.training.distil import WHOLE, Example, distillation_losses, draw_example
from elastic_model.training.schedule import set_rate, warm_cosine
from elastic_model.training.teacher import FIT, TeacherViews
from elastic_model.vit import ElasticViT

LONG = 64
"""Examples over this many tokens go in a batch of their own, so that short ones aren't padded to match."""


@dataclass(frozen=True)
class AdaptSettings:
    model: str = "vit-b"
    """The ViT to adapt: vit-b, a timm model's name, or a path."""
    out: Path = Path("runs/adapt")
    """The folder for the model and its checkpoint. Run again to resume."""
    start: Path | None = None
    """Go on from this adapter, of the same shape, with a new schedule or new photographs."""
    steps: int = 540
    batch: int = 16
    lr: float = 6e-4
    weight_decay: float = 0.05
    rank: int = 32
    """Of the change to each linear layer; the patch embedding gets four times this."""
    blocks: int = 6
    """How many of the first blocks get a low-rank change."""
    registers: int = 4
    plain_share: float = 0.03
    """The share of scenes shown as the plain grid, which keeps the full view as it was."""
    save_every: int = 20
    tune_every: int = 270
    """Steps between scores on the held-out scenes."""
    seed: int = 0
    device: str = "auto"
    precision: Precision = "auto"
    """The arithmetic of the frozen layers; the adapter is always kept in float32."""

    def __post_init__(self) -> None:
        require_each(require_count, self, ("steps", "batch", "rank", "save_every", "tune_every"))
        require_each(require_count, self, ("blocks", "registers", "seed"), 0)
        require_between("--lr", self.lr, 0)
        require_between("--plain-share", self.plain_share, 0, 1)
        require_between("--weight-decay", self.weight_decay, 0)


def adapt(settings: AdaptSettings, source: SceneSource) -> Path:
    device = resolve_device(settings.device)
    precision = resolve_precision(settings.precision, device)
    base = load_vit(settings.model)
    torch.manual_seed(settings.seed)
    student = with_adapter(base.model, settings.rank, settings.blocks, settings.registers, precision).to(device)
    config, parameters = student.config, trainable(student)
    start = settings.start and load_adapter(student, settings.start, base)
    views = TeacherViews(ViTObserver(base, device, precision), source)
    fitting, tuning = hold_out(source)
    spread = views.spread(
        [fitting.original(int(n)) for n in np.unique(np.linspace(0, len(fitting) - 1, 64).astype(int))]
    )

    @lru_cache(maxsize=4096)
    def pixels(index: int) -> np.ndarray:
        return load_scene(source, index, config.scene_size, FIT).pixels

    factors = [p for name, p in parameters.items() if is_factor(name)]
    others = [p for name, p in parameters.items() if not is_factor(name)]
    groups = [{"params": factors, "weight_decay": settings.weight_decay}, {"params": others, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    resolved = {"model": base.fingerprint, "start": start, "data": source.fingerprint(), "precision": precision}
    identity = deciding(settings, AdaptSettings, **resolved)
    checkpoint = Checkpoint(settings.out, identity, parameters, [optimizer])

    first = checkpoint.restore()
    bar = progress(range(first, settings.steps), "Adapting", initial=first, total=settings.steps)
    average = 0.0
    for step in bar:
        rng = np.random.default_rng([settings.seed, step])
        indices = [fitting.original(int(i)) for i in rng.integers(len(fitting), size=settings.batch)]
        examples = [draw_example(pixels(i), views[i], config.native_grid, settings.plain_share, rng) for i in indices]
        loss = 0.0
        for group in ([e for e in examples if len(e.boxes) <= LONG], [e for e in examples if len(e.boxes) > LONG]):
            if group:
                # A rich view errs less, so it counts for more, or the full view would drift.
                weights = torch.tensor([(len(example.boxes) / 25) ** 0.5 for example in group], device=device)
                with autocast(precision, device):
                    part = (distillation_losses(student, group, spread).total * weights).sum() / settings.batch
                part.backward()
                loss += part.item()
        if not np.isfinite(loss):
            raise checkpoint.diverged(step)
        torch.nn.utils.clip_grad_norm_(parameters.values(), 1.0)
        set_rate(optimizer, warm_cosine(step, settings.steps, min(30, settings.steps // 10), settings.lr))
        optimizer.step()
        optimizer.zero_grad()
        average += (loss - average) / min(50, step - first + 1)
        bar.set_postfix(loss=f"{average:.3f}", refresh=False)
        if (step + 1) % settings.save_every == 0 or step + 1 == settings.steps:
            checkpoint.save(step + 1)
        if (step + 1) % settings.tune_every == 0 or step + 1 == settings.steps:
            with autocast(precision, device):
                bar.write(f"step {step + 1}: {_report(student, tuning.indices[:200].tolist(), pixels, views, spread)}")

    write_model(settings.out, config, adapter_tensors(student), base, {"command": "adapt", "settings": identity})
    return settings.out


@torch.no_grad()
def _report(
    student: ElasticViT, indices: list[int], pixels: Callable[[int], np.ndarray], views: TeacherViews, spread: Any
) -> str:
    """Agreement with the teacher on the held-out scenes."""
    plans: dict[str, Callable[[int], np.ndarray]] = {
        "GRID 16": lambda _: layouts.grid(16),
        "EDGE 16": lambda index: layouts.edge(16, layouts.edge_map(pixels(index))),
    }
    parts = []
    for name, plan in plans.items():
        batches = (
            [Example(pixels(i), plan(i), WHOLE, views[i]) for i in indices[start : start + 25]]
            for start in range(0, len(indices), 25)
        )
        results = [distillation_losses(student, batch, spread) for batch in batches]
        agrees, loss = (torch.cat([getattr(r, field) for r in results]).float().mean() for field in ("agrees", "total"))
        parts.append(f"{name} agrees on {agrees:.1%} (loss {loss:.3f})")
    return f"{', '.join(parts)}, of {len(indices)} held-out scenes"
