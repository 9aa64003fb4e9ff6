"""Make a pretrained ViT elastic, by distilling its own full view into a low-rank adapter.

Every policy is scored with the result, so each heuristic's layouts get the same share of its training. The adapter is
merged into its base when it loads, and so costs only its register tokens.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from ave_env.geometry import edge_layout, edge_map, grid_layout
from ave_env.scenes import SceneSource, Seen, load_scene, sample
from ave_env.support import (
    AVEError,
    is_first_process,
    own_device,
    pool,
    process_count,
    process_rank,
    require_between,
    require_choice,
    require_count,
    require_each,
    say,
)
from elastic_model.networks import ElasticViT, Precision, autocast, resolve_precision
from elastic_model.observers import ViTObserver
from elastic_model.optimising import outside_autocast, take_step, warm_cosine
from elastic_model.runs import Run, RunScenes
from elastic_model.storage import load_vit, record_path, write_model
from elastic_model.training.adapter import adapter_tensors, is_factor, load_adapter, trainable, with_adapter
from elastic_model.training.distil import distillation_losses
from elastic_model.training.sampling import WHOLE, Sampling, SamplingKind, StudentView
from elastic_model.training.teacher import View, channel_spread, full_views, varied

LONG = 64
"""Examples over this many tokens go in a batch of their own, so that short ones aren't padded to match."""
ROUND = 256
"""About this many of the teacher's views are in memory at once."""
HELD_OUT_SCENES = 200
SPREAD_SCENES = 32
PLAIN_SHARE = 0.06


@dataclass(frozen=True)
class AdaptSettings:
    model: str = "vit-b"
    """The ViT to adapt: vit-b, a timm model's name, or a path."""
    out: Path = Path("runs/adapt")
    """The folder for the model and its checkpoint and logs. Run again to resume."""
    start: Path | None = None
    """Go on from this adapter, with a new schedule, new photographs or more --blocks."""
    steps: int = 540
    batch: int = 16
    reuse: int = 3
    """How many layouts are learned from each view of the teacher, which costs more than most of them."""
    lr: float = 6e-4
    weight_decay: float = 0.05
    rank: int = 32
    """Of the change to each linear layer; the patch embedding gets four times this."""
    blocks: int = 6
    """How many of the first blocks get a low-rank change."""
    registers: int = 4
    sampling: SamplingKind = "mixed"
    """`paper` is that of Beyond Grids: 196 small patches anywhere, not antialiased. `paper-dropped` has fewer."""
    plain_share: float | None = None
    """The share of scenes shown as the plain grid, which keeps the full view as it was: 0.06, or 0 for the paper's."""
    split_share: float = 0.0
    """The share whose patches are each cut into 2×2 tokens, as `split:` does."""
    overlap_share: float = 0.0
    """The share shown as crops that overlap, each with a grid of its own."""
    save_every: int = 20
    tune_every: int = 270
    """Steps between scores on the held-out scenes."""
    seed: int = 0
    device: str = "auto"
    precision: Precision = "auto"
    """The arithmetic of the frozen layers; the adapter is always kept in float32."""

    def __post_init__(self) -> None:
        require_each(require_count, self, ("steps", "batch", "reuse", "rank", "save_every", "tune_every"))
        require_each(require_count, self, ("blocks", "registers", "seed"), 0)
        require_between("--lr", self.lr, 0)
        require_between("--weight-decay", self.weight_decay, 0)
        require_choice("sampling", self.sampling, get_args(SamplingKind))
        for name, share in self.shares.items():
            require_between(f"--{name.replace('_', '-')}", share, 0, 1)
        require_between("The sum of the plain, split and overlap shares", sum(self.shares.values()), 0, 1)

    @property
    def shares(self) -> dict[str, float]:
        usual = PLAIN_SHARE if self.sampling == "mixed" else 0.0
        plain = usual if self.plain_share is None else self.plain_share
        return {"plain_share": plain, "split_share": self.split_share, "overlap_share": self.overlap_share}


@outside_autocast()
def adapt(settings: AdaptSettings, source: SceneSource) -> Path:
    device = own_device(settings.device)
    if settings.batch % process_count():
        raise AVEError(f"--batch {settings.batch} must be a multiple of the {process_count()} processes that share it.")
    precision = resolve_precision(settings.precision, device)
    base = load_vit(settings.model)
    torch.manual_seed(settings.seed)
    paper = settings.sampling != "mixed"
    student = with_adapter(base.model, settings.rank, settings.blocks, settings.registers, precision, paper).to(device)
    config = student.config
    sampling = Sampling(settings.sampling, config.native_grid, **settings.shares)
    parameters = trainable(student)
    start = settings.start and load_adapter(student, settings.start, base)
    teacher = ViTObserver(base, device, precision)
    scenes = RunScenes(source, settings.out)
    resolved = {"model": base.fingerprint, "start": start, "precision": precision, "processes": process_count()}
    run = Run("adapt", settings, AdaptSettings, scenes, **resolved, **settings.shares)

    def views_of(chosen: SceneSource) -> list[View]:
        return full_views(teacher, [_pixels(chosen, index, teacher) for index in range(len(chosen))])

    spread = channel_spread(views_of(sample(scenes.fitting, SPREAD_SCENES, seed=0)))
    held_out = scenes.held_out(HELD_OUT_SCENES)
    held_out_views = cache(lambda: views_of(held_out))

    factors = [p for name, p in parameters.items() if is_factor(name)]
    others = [p for name, p in parameters.items() if not is_factor(name)]
    groups = [{"params": factors, "weight_decay": settings.weight_decay}, {"params": others, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    run.resume(parameters, [optimizer])

    batches = _batches(settings, scenes.fitting, teacher, run.step)
    with run.training(settings.steps, settings.save_every):
        for step, views in zip(range(run.step, settings.steps), batches, strict=False):
            rng = np.random.default_rng([settings.seed, 0, step, process_rank()])
            loss = torch.zeros((), device=device)
            for group in _groups([sampling.example(view, rng) for view in views]):
                weights = torch.tensor([example.weight for example in group], device=device)
                with autocast(precision, device):
                    part = (distillation_losses(student, group, spread).total * weights).sum() / len(views)
                part.backward()
                loss += part.detach()
            rate = warm_cosine(step, settings.steps, min(30, settings.steps // 10), settings.lr)
            take_step(optimizer, rate, clipped=parameters.values())
            run.reached(step + 1, loss)

            if is_first_process() and (run.step % settings.tune_every == 0 or run.step == settings.steps):
                unseen = held_out_views()
                with autocast(precision, device):
                    say(f"step {run.step}: {_report(student, unseen, spread)}")

    inherited = Seen.read(record_path(settings.start, "model").parent) if settings.start else Seen()
    if is_first_process():
        write_model(settings.out, config, adapter_tensors(student), base, run.made_by, scenes.seen | inherited)
    return settings.out


def _groups(examples: list[StudentView]) -> list[list[StudentView]]:
    def kind(example: StudentView) -> tuple[bool, bool]:
        return example.split, example.tokens > LONG

    return [list(group) for _, group in groupby(sorted(examples, key=kind), kind)]


def _pixels(scenes: SceneSource, index: int, teacher: ViTObserver) -> np.ndarray:
    return load_scene(scenes, index, teacher.spec.scene_size, "squash").pixels


def _batches(settings: AdaptSettings, scenes: SceneSource, teacher: ViTObserver, first: int) -> Iterator[list[View]]:
    """This process's views for each step from `first` on. A round's follow from the seed, so a run can resume in it."""
    share = settings.batch // process_count()
    batches = min(math.ceil(ROUND / settings.batch), math.ceil(settings.steps / settings.reuse))
    count = batches * share
    number, done = divmod(first, batches * settings.reuse)

    def picture(rng: np.random.Generator) -> np.ndarray:
        return varied(_pixels(scenes, int(rng.integers(len(scenes))), teacher), rng)

    while True:
        rng = np.random.default_rng([settings.seed, 1, number, process_rank()])
        views = full_views(teacher, list(pool("decode").map(picture, rng.spawn(count))))
        order = np.concatenate([rng.permutation(count) for _ in range(settings.reuse)])
        for rows in order.reshape(-1, share)[done:]:
            yield [views[row] for row in rows]
        del views  # or two rounds would be held while the next is made
        number = number + 1
        done = 0


@torch.no_grad()
def _report(student: ElasticViT, views: list[View], spread: tuple[Tensor, Tensor]) -> str:
    """Agreement with the teacher on the held-out scenes."""
    plans: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "GRID 16": lambda _: grid_layout(16),
        "EDGE 25": lambda pixels: edge_layout(25, edge_map(pixels)),
    }
    parts = []
    for name, plan in plans.items():
        examples = [StudentView(view.pixels, plan(view.pixels), WHOLE, view) for view in views]
        batches = (examples[start : start + 25] for start in range(0, len(examples), 25))
        results = [distillation_losses(student, batch, spread) for batch in batches]
        agrees, loss = (torch.cat([getattr(r, field) for r in results]).float().mean() for field in ("agrees", "total"))
        parts.append(f"{name} agrees on {agrees:.1%} (loss {loss:.3f})")
    return f"{', '.join(parts)}, of {len(views)} held-out scenes"
