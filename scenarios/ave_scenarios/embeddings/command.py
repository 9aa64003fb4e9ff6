"""Train each backbone with each position code, over several seeds."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from ave_env.observers import ObserverSpec
from ave_env.scenes import SceneSource, Subset
from ave_env.support import AVEError, is_first_process, require_choice, require_count
from ave_env.tasks import Labels
from ave_scenarios.embeddings.analysis import write_analysis
from ave_scenarios.embeddings.networks import BACKBONES, CODES, build
from ave_scenarios.evaluation import names
from ave_scenarios.flags import DataFlags
from ave_scenarios.reporting import Report, run_record
from elastic_model.runs import RunScenes
from elastic_model.training import Batches, Recipe, classes_of, fit, outcomes

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": {"size": "small", "backbones": "vit", "epochs": 5, "seeds": 3, "min_crop": 1.0},
}


@dataclass(frozen=True)
class Settings(DataFlags):
    preset: str = "paper"
    """Defaults for the other flags: paper, or small for a CPU."""
    backbones: str = "vit,t2t,swin"
    codes: str = "pe,cre,cre+pe"
    """Comma-separated: pe, cre, cre+pe, corners, cre+corners. The first is the baseline for differences."""
    size: Literal["paper", "small"] = "paper"
    """ViT-B/16, T2T-ViT-14 and Swin-T on 224 px, or tiny ones on 32 px."""
    seeds: int = 5
    """Runs of each, seeded from --seed upwards."""
    epochs: int = 400
    batch: int = 128
    lr: float = 1e-3
    min_crop: float = 0.7
    """The least share of an image's area that a random crop keeps; 1 turns crops off."""
    device: str = "auto"
    precision: Literal["float32", "bfloat16", "auto"] = "auto"
    out: Path = Path("runs/embeddings")


def sixty_thirty_ten(source: SceneSource, seed: int) -> list[Subset]:
    """The paper's train, validation and test parts. All are cut from the data's train split."""
    if not 10 <= len(source) <= 2**25:
        raise AVEError(f"A 60/30/10 split needs from ten to some millions of scenes, not {len(source):,}. Try --limit.")
    order = np.random.default_rng(seed).permutation(len(source))
    return [Subset(source, np.sort(part)) for part in np.split(order, [len(order) * 6 // 10, len(order) * 9 // 10])]


def run(settings: Settings) -> None:
    require_count("--seeds", settings.seeds)
    backbones = names(settings.backbones.lower(), "--backbones")
    codes = names(settings.codes.lower(), "--codes")
    for kind, chosen, known in (("backbone", backbones, BACKBONES), ("position code", codes, CODES)):
        for name in chosen:
            require_choice(kind, name, known)
    source = settings.scenes("train")
    if source.labelled == "multi":
        raise AVEError("This experiment needs one class for each scene.")
    classes = classes_of(source)
    training, validation, test = sixty_thirty_ten(source, settings.seed)
    report = Report(settings.out)
    runs = []
    for backbone, code, seed in product(backbones, codes, range(settings.seed, settings.seed + settings.seeds)):
        if is_first_process():
            print(f"{backbone} with {code}, seed {seed}")
        torch.manual_seed(seed)
        network, config = build(backbone, code, settings.size, classes)
        recipe = _recipe(settings, settings.out / "runs" / f"{settings.size}-{backbone}-{code}-{seed}", seed)
        fit(network, config, recipe, RunScenes(training, recipe.out, validation))
        batches = Batches(recipe, config, training, Labels(training, ObserverSpec(backbone, classes)), 0, 1)
        right = outcomes(network, batches, test, np.arange(len(test)))
        runs.append(
            {"backbone": backbone, "code": code, "seed": seed, "score": 100 * float(right.mean()), "n": len(test)}
        )
    if is_first_process():
        write_analysis(report, runs)
        report.finish(run_record("embeddings", settings, {"data": source.fingerprint()}))


def _recipe(settings: Settings, out: Path, seed: int) -> Recipe:
    """What the paper states, with crops, flips, a short warm-up and weight decay 0.05 where it is silent."""
    shared = {name: getattr(settings, name) for name in ("epochs", "batch", "lr", "min_crop", "device", "precision")}
    plain: dict[str, Any] = {"three_augment": False, "colour_jitter": 0, "repeats": 1, "mixup": 0, "patchmix": 0}
    plain |= {"elastic_share": 0, "drop_path": 0, "finetune_epochs": 0, "optimizer": "adamw", "loss": "ce"}
    plain |= {"micro_batch": 32} if settings.size == "small" else {}  # which fits a CPU's cache
    return Recipe(out=out, seed=seed, warmup_epochs=settings.epochs / 40, **shared, **plain)
