"""The training regime of Beyond Grids, on one process or many."""

import signal
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from timm.optim import Lamb
from torch import Tensor, nn
from torch.utils.data import DataLoader

from ave_env.observers import Belief, ObserverSpec
from ave_env.scenes import SceneSource
from ave_env.support import (
    Array,
    gathered,
    is_first_process,
    on_device,
    own_device,
    process_count,
    process_rank,
    say,
    weights_hash,
)
from ave_env.tasks import Labels
from elastic_model.networks import ModelConfig, autocast, resolve_precision
from elastic_model.optimising import decay_groups, outside_autocast, take_step, warm_cosine
from elastic_model.runs import Run, RunScenes
from elastic_model.storage import write_model
from elastic_model.training.batches import Batches, Guarded, Pass
from elastic_model.training.recipe import Recipe

HELD_OUT_SCENES = 2000
SHARED = ("classes", "patch_size", "scene_size", "native_grid", "resampling", "multi_label")
"""What an observer's spec takes from its network's config."""


class NetworkObserver:
    """A network that is being trained, of any backbone, as an observer to score. Its GFLOPs aren't counted."""

    def __init__(self, network: nn.Module, config: ModelConfig, precision: str) -> None:
        self.network = network
        self.device = str(next(network.parameters()).device)
        self.precision = resolve_precision(precision, self.device, int8=False)
        self.spec = ObserverSpec(
            "The model", fingerprint=weights_hash(network), **{name: getattr(config, name) for name in SHARED}
        )

    @torch.no_grad()
    def observe(self, patches: Array, boxes: Array, mask: Array, *, tokens: bool = False) -> Belief:
        sensed = on_device(patches, self.device), on_device(boxes, self.device), on_device(mask, "cpu")
        with autocast(self.precision, self.device):
            return Belief(self.network.eval()(*sensed).logits.float())

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        return np.full(len(counts), np.nan)


Scoring = Callable[[NetworkObserver, SceneSource, Recipe], dict[str, float]]
"""Scores an observer on held-out scenes, each score under its name. Policies and the referee lie above this package."""


def train_model(recipe: Recipe, source: SceneSource, score: Scoring | None = None) -> Path:
    torch.manual_seed(recipe.seed)
    start = recipe.starting_point(source)
    model = start.model
    scenes = RunScenes(source, recipe.out)
    run = fit(model, model.config, recipe, scenes, score, weights=start.fingerprint)
    if recipe.finetune_epochs:
        fit(model, model.config, recipe.finetuning(), scenes, score)
    if is_first_process():
        write_model(recipe.out, model.config, model.state_dict(), None, run.made_by, start.seen | scenes.seen)
    gathered(None)  # A caller may load the model next, in every process.
    return recipe.out


@outside_autocast()
def fit(
    network: nn.Module, config: ModelConfig, recipe: Recipe, scenes: RunScenes, score: Scoring | None, **resolved: Any
) -> Run:
    """Train `network` in place, resuming if `recipe.out` has a checkpoint."""
    device = own_device(recipe.device)
    precision = resolve_precision(recipe.precision, device, int8=False)
    recipe = replace(recipe, precision=precision)  # type: ignore[arg-type]
    run = Run("train-model", recipe, Recipe, scenes, **resolved)
    held_out = scenes.held_out(HELD_OUT_SCENES)
    labels = Labels(scenes.fitting, ObserverSpec("The model", config.classes, multi_label=config.multi_label))
    batches = Batches(recipe, config, scenes.fitting, labels, process_rank(), process_count())
    optimizer = make_optimizer(network.to(device), recipe)
    run.resume(network.state_dict(), [optimizer])

    warmup = round(recipe.warmup_epochs * batches.steps_per_epoch)
    with run.training(batches.steps, recipe.save_every):
        passes = _loaded(batches, run.step, device)
        for step in range(run.step, batches.steps):
            network.train()
            loss = sum(_backward(network, next(passes), config, recipe, device) for _ in batches.pairs)
            rate = warm_cosine(step, batches.steps, warmup, recipe.lr, recipe.warmup_lr, recipe.final_lr)
            take_step(optimizer, rate, clipped=network.parameters())
            run.reached(step + 1, torch.as_tensor(loss))
            run.log({"train/lr": rate})

            epoch, within = divmod(run.step, batches.steps_per_epoch)
            if within == 0:
                run.save()
            if within == 0 and score:
                scores = score(NetworkObserver(network, config, precision), held_out, recipe)
                run.log({f"held_out/{name}": value for name, value in scores.items()})
                say(f"epoch {epoch}, held out: " + ", ".join(f"{name} {value:.1f}%" for name, value in scores.items()))
    return run


def _loaded(batches: Batches, first_step: int, device: str) -> Iterator[Pass]:
    usual_workers = 0 if device == "cpu" else 8
    loader = DataLoader(
        Guarded(batches),
        batch_size=None,
        sampler=range(first_step * len(batches.pairs), len(batches)),
        num_workers=usual_workers if batches.recipe.workers is None else batches.recipe.workers,
        pin_memory=device.startswith("cuda"),
        worker_init_fn=_ignore_ctrl_c,
    )
    return map(Guarded.opened, loader)


def _ignore_ctrl_c(_worker: int) -> None:
    """The run finishes its step, and needs the workers for that."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _backward(network: nn.Module, batch: Pass, config: ModelConfig, recipe: Recipe, device: str) -> Tensor:
    """Add one pass's gradient. Summed over passes and averaged over processes, its loss is the global batch's mean."""
    patches, boxes, mask, targets = batch.tokens(config, device)
    gates = on_device(batch.gates, device) if recipe.drop_path else None
    with autocast(recipe.precision, device):
        logits = network(patches, boxes, mask, gates=gates).logits
    loss = _losses(logits.float(), targets, recipe, config.multi_label).sum() / recipe.batch * process_count()
    loss.backward()
    return loss.detach()


def _losses(logits: Tensor, targets: Tensor, recipe: Recipe, multi_label: bool) -> Tensor:
    if recipe.loss == "ce" and not multi_label:
        return F.cross_entropy(logits, targets, label_smoothing=recipe.smoothing, reduction="none")
    targets = (targets > 0).float() if recipe.binarise else targets
    targets = targets * (1 - recipe.smoothing) + recipe.smoothing / targets.shape[1]
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(1)


def make_optimizer(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    groups = decay_groups(network, recipe.weight_decay)
    return Lamb(groups) if recipe.optimizer == "lamb" else torch.optim.AdamW(groups, fused=True)
