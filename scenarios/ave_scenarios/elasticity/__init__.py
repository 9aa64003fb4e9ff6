"""`ave elasticity`: the experiments of Beyond Grids, on each model, with a CSV and a figure for each."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ave_env.episodes import Setup
from ave_env.support import is_first_process, require_choice, require_count
from ave_env.tasks import NamingClasses, resolve_task
from ave_scenarios.elasticity.analysis import Scores, picture, write_experiment, write_ranks
from ave_scenarios.elasticity.experiments import EXPERIMENTS, Condition, Sampled, combined
from ave_scenarios.evaluation import Entry, Runner, listed, names
from ave_scenarios.flags import ScoringFlags
from ave_scenarios.reporting import Report, check_repeat, marked, run_record

ELASTIC_SHARES = (0.0, 0.15, 0.5, 1.0)
TRAINING = ("share", "patchmix")
RANKED = ("single", "pairs", "combined")


@dataclass(frozen=True)
class Settings(ScoringFlags):
    model: str | None = None
    """Models to compare, comma-separated: ours, any timm name, or paths."""
    experiments: str = "single,pairs,combined"
    """Comma-separated, or all for the first ten.
    single: patch scale from 0.5 to 2, shake up to 50% of a patch, and up to 80% dropped.
    pairs, combined: two or all three together; strength 1 is scale 0.5, shake 50% and 80% dropped.
    scarce: 80% dropped, at scales from 1 to 0.5, which is the cheapest.
    stability: all three at strength 1, under five seeds.
    density: coarser and finer grids.
    blocks: 2×2 blocks cut to one token, by rescaling or by dropping three.
    redundancy: random patches added to the grid.
    sharpening (ours): sharper glimpses added to a 4×4 grid.
    overlap (ours): one glimpse with a side from 1/4 to 3/4, added over a grid or a central crop.
    share, patchmix: train models on the data's train split, with 0, 15, 50 and 100% elastic batches, or with and
    without PatchMix, and run combined on them."""
    points: int = 3
    """Points in each sweep, from no perturbation to the strongest."""
    feeding: Literal["paper", "own"] = "paper"
    """As in the paper, plain ViTs read their nearest table position, and other timm models get their patches
    stitched into an image with the gaps zeroed. With own, each is fed as in ave compare."""
    recipe: str = "tiny"
    """The train-model preset for share and patchmix."""
    epochs: int | None = None
    """Override the recipe's."""
    out: Path = Path("runs/elasticity")


def run(settings: Settings) -> None:
    require_count("--points", settings.points, 2, 50)
    asked = names(settings.experiments.lower(), "--experiments")
    asked = list(dict.fromkeys(name for item in asked for name in (EXPERIMENTS if item == "all" else [item])))
    for name in asked:
        require_choice("experiment", name, [*EXPERIMENTS, *TRAINING])
    runner = Runner(settings.scenes("val", settings.unlabelled), settings, settings.out)
    report = Report(settings.out)
    results = {}
    setups: list[Setup] = []

    if sweeps := {name: EXPERIMENTS[name](settings.points) for name in asked if name in EXPERIMENTS}:
        default = resolve_task(settings.task, runner.source).default_model(runner.source)
        models = listed(settings.model or default, "--model")
        setups = [runner.setup(_fed(model, runner) if settings.feeding == "paper" else model) for model in models]
        runner.unseen.leave_out((setup.spec.name, setup.spec.seen) for setup in setups)
        check_repeat(settings.repeat, runner.fingerprints(setups))
        conditions = [condition for sweep in sweeps.values() for condition in sweep]
        scores = _score(runner, {setup.spec.name: setup for setup in setups}, conditions)
        results = {name: (conditions, scores) for name, conditions in sweeps.items()}
    for name in (name for name in asked if name in TRAINING):
        conditions = combined(settings.points)
        trained = _trained(name, settings, runner)
        runner.unseen.leave_out((label, setup.spec.seen) for label, setup in trained.items())
        results[name] = conditions, _score(runner, trained, conditions)
        setups += trained.values()

    if is_first_process():
        for name, (conditions, scores) in results.items():
            write_experiment(report, name, conditions, scores)
        if ranked := [c for name in RANKED for c in sweeps.get(name, ())]:
            write_ranks(report, ranked, results[next(iter(sweeps))][1])
        shown = int(np.setdiff1d(runner.unseen.indices, list(runner.skipped))[0])
        report.figure("perturbations", picture(setups[0], shown), ["png"])
        print(*runner.notes(setups), sep="\n")
        report.finish(run_record("elasticity", settings, runner.fingerprints(setups), skipped=runner.skipped_names()))


def _fed(model: Any, runner: Runner) -> Any:
    """The paper's feeding is for classifiers that were made for a plain grid."""
    from elastic_model.observers import load_baseline

    plain = isinstance(model, str) and isinstance(resolve_task(runner.settings.task, runner.source), NamingClasses)
    return load_baseline(model, runner.device, runner.settings.precision) if plain else model


def _trained(experiment: str, settings: Settings, runner: Runner) -> dict[str, Setup]:
    """The models that an experiment trains for itself, by their labels."""
    from ave_scenarios.train_model import held_out_scores
    from elastic_model.training import PRESETS, Recipe, train_model

    require_choice("recipe", settings.recipe, PRESETS)
    recipe = replace(Recipe(**PRESETS[settings.recipe]), seed=settings.seed, device=settings.device)
    recipe = replace(recipe, epochs=settings.epochs or recipe.epochs)
    source = replace(settings, split="train", limit=None).scenes("train")
    if experiment == "share":
        recipes = {f"{share:.0%} elastic": replace(recipe, elastic_share=share) for share in ELASTIC_SHARES}
    else:
        mixed = replace(recipe, patchmix=recipe.patchmix or 1.0)
        recipes = {"with PatchMix": mixed, "without": replace(recipe, patchmix=0.0)}
    setups = {}
    for label, each in recipes.items():
        print(f"Training with {each.elastic_share:.0%} elastic batches and PatchMix α = {each.patchmix:g}")
        # The folder is named by what varies, so that the two experiments share their common model.
        folder = settings.out / "models" / f"share-{each.elastic_share:g}-patchmix-{each.patchmix:g}"
        setups[label] = runner.setup(train_model(replace(each, out=folder), source, held_out_scores))
    return setups


def _score(runner: Runner, setups: dict[str, Setup], conditions: list[Condition]) -> Scores:
    distinct = {condition.key: condition for condition in conditions}
    scores = {}
    for label, setup in setups.items():
        policies = {key: Sampled(condition, setup.spec.native_grid) for key, condition in distinct.items()}
        entries = [Entry(key, policy, policy.most_tokens(), setup) for key, policy in policies.items()]
        scored = runner.score(entries)
        scores[marked(label, ", ".join(scored[0].observer_marks))] = dict(zip(distinct, scored, strict=True))
    return scores
