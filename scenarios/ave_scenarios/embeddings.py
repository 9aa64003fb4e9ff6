"""`ave embeddings`, the experiment of Circle Relationship Embedding: each backbone with each position code."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from scipy import stats
from torch import nn

from ave_env.scenes import SceneSource, Subset
from ave_env.support import AVEError, is_first_process, require_choice, require_count, say
from ave_scenarios.evaluation import names
from ave_scenarios.flags import DataFlags
from ave_scenarios.reporting import MARKERS, Report, Row, colour, new_figure, run_record, styled, with_interval
from ave_scenarios.train_model import held_out_scores
from elastic_model.networks import ElasticViT, ModelConfig, Swin, T2TViT
from elastic_model.runs import RunScenes
from elastic_model.training import NetworkObserver, Recipe, classes_of, fit

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": {"size": "small", "backbones": "vit", "epochs": 5, "seeds": 3, "min_crop": 1.0},
}
CODES = {
    "pe": ("nearest",),
    "cre": ("circle",),
    "cre+pe": ("circle", "nearest"),
    "corners": ("corners",),
    "cre+corners": ("circle", "corners"),
}
BACKBONES = ("vit", "t2t", "swin")

_SMALL: dict[str, Any] = {"patch_size": 4, "native_grid": 8, "scene_size": 32}
_TINY_VIT: dict[str, Any] = {"width": 64, "depth": 3, "heads": 2, "mlp_ratio": 2.0}
SIZES: dict[str, dict[str, dict[str, Any]]] = {
    "paper": {  # ViT-B/16, T2T-ViT-14 and Swin-T, on 224 px
        "images": {"scene_size": 224},
        "vit": {},
        "t2t": {"width": 384, "depth": 14, "heads": 6, "mlp_ratio": 3.0},
        "swin": {},
    },
    "small": {
        "images": _SMALL,
        "vit": _TINY_VIT | {"patch_size": 8, "native_grid": 4},  # a grid for which the paper gives the distances
        "t2t": _TINY_VIT,
        "swin": {"embed_dim": 32, "depths": (2, 2), "num_heads": (2, 4), "window_size": 4, "mlp_ratio": 2.0},
    },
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
        say(f"{backbone} with {code}, seed {seed}")
        torch.manual_seed(seed)
        network, config = build(backbone, code, settings.size, classes)
        recipe = _recipe(settings, settings.out / "runs" / f"{settings.size}-{backbone}-{code}-{seed}", seed)
        fit(network, config, recipe, RunScenes(training, recipe.out, validation), held_out_scores)
        (score,) = held_out_scores(NetworkObserver(network, config, recipe.precision), test, recipe).values()
        runs.append({"backbone": backbone, "code": code, "seed": seed, "score": score, "n": len(test)})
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


def build(backbone: str, code: str, size: str, classes: tuple[str, ...]) -> tuple[nn.Module, ModelConfig]:
    config = ModelConfig(classes, positions=CODES[code], layer_scale=None, **SIZES[size]["images"])
    if backbone == "swin":
        return Swin(config, drop_path_rate=0.0, **SIZES[size]["swin"]), config
    config = replace(config, **SIZES[size][backbone])
    return (T2TViT if backbone == "t2t" else ElasticViT)(config), config


@styled
def write_analysis(report: Report, runs: list[Row]) -> None:
    """Mean ± sd over seeds, and each code's difference from the first, paired by seed."""
    backbones, codes = (list(dict.fromkeys(run[key] for run in runs)) for key in ("backbone", "code"))
    scores = np.array([run["score"] for run in runs]).reshape(len(backbones), len(codes), -1)
    seeds = scores.shape[2]
    table = []
    figure = new_figure(1 + 3.2 * len(backbones), 3.6)
    for axes, backbone, block in zip(
        figure.subplots(1, len(backbones), squeeze=False)[0], backbones, scores, strict=True
    ):
        for place, (code, own) in enumerate(zip(codes, block, strict=True)):
            spread = own.std(ddof=1) if seeds > 1 else 0.0
            gaps = own - block[0]
            row = {"backbone": backbone, "code": code, "top1": f"{own.mean():.2f}"}
            if seeds > 1:
                row["top1"] += f" ± {spread:.2f}"
                half = stats.t.ppf(0.975, seeds - 1) * stats.sem(gaps)
                interval = gaps.mean(), gaps.mean() - half, gaps.mean() + half
                row[f"minus {codes[0]}"] = with_interval(interval, signed=True) if place else ""
            table.append(row)
            axes.errorbar(place, own.mean(), spread, color=colour(place), marker=MARKERS[place], capsize=4)
            axes.plot(np.full(seeds, place + 0.15), own, ".", color=colour(place), alpha=0.5)
        axes.set_xticks(range(len(codes)), codes)
        axes.set(title=backbone, xlim=(-0.5, len(codes) - 0.5), ylabel="Test top-1 (%), mean ± sd")
    report.data("results", runs)
    report.table(
        "results", table, f"Test top-1 (%) on {runs[0]['n']:,} scenes: mean ± sd of {seeds} seeds; 95% intervals."
    )
    report.figure("embeddings", figure)
