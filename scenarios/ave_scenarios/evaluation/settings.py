"""The flags of `ave compare`, which are also the keywords of `evaluate`. There they may hold objects and lists too."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ave_env.geometry import MAX_BUDGET, Perturbation
from ave_env.scenes import SceneSource, Unlabelled, open_scenes
from ave_env.support import AVEError, parse_settings, path_name, require_count, split_list
from ave_scenarios.flags import ScoringFlags

NOISE = "scale=0.5:2,shake=0.3,drop=0.2"


@dataclass(frozen=True)
class Comparison(ScoringFlags):
    policies: str | None = None
    """Comma-separated: grid, central, edge, greedy, agent, random, zoom, fixed, growing, shuffled:NAME, NAME@0.8,
    the path of an agent or a method, hf-hub:REPOSITORY, or module:attribute. The first is the baseline for differences.
    A name may end in parameters, as greedy:power=1 does, and a folder of seeds is one method.
    By default grid, central, edge, greedy where the task has a map, and an agent where one ships for the model."""
    names: str | None = None
    """What tables and plots call the --policies, comma-separated, in the same order."""
    budgets: str | None = None
    """Token budgets, comma-separated: by default 16,25,49, or 2, 4 and 6 of a map observer's glimpses.
    Where the model's opening is wide, they are that and 2, 6 and 12 glimpses."""
    judge: str | None = None
    """A second model, which scores the same boxes."""
    tune_on: str | None = None
    """Training data on which to tune zoom and fixed, where no tuning ships for the model and budget.
    Several are comma-separated, and are then scored by agreement."""
    tune_on_all: bool = False
    """Tune on all of --tune-on, and not only on its held-out tenth: for scenes that the model wasn't fitted to."""
    policy_seed: int | None = None
    """Drives the policies and the noise, and leaves the choice of scenes to --seed. By default, it is --seed."""
    noise: str | None = None
    """Perturb every policy's patches, as in scale=0.5:2,shake=0.3,drop=0.2.
    On scene i, it is an environment's noise after reset(seed=POLICY_SEED + i)."""
    trajectories: bool = False
    """Also write each episode's glimpses with the belief after each, up to 8 GiB, and the score after every glimpse."""
    target: float | None = None
    """Report the tokens that each policy needs for this score; by default, nine tenths of the best."""
    columns: int | None = None
    """Size the figures for 1 or 2 columns of a paper: 3.25 or 6.75 inches wide, with 8 pt text."""
    out: Path | None = None


def names(text: str, flag: str) -> list[str]:
    """The distinct items of a comma-separated flag."""
    items = list(dict.fromkeys(split_list(text)))
    if not items:
        raise AVEError(f"{flag} is empty. List its values with commas between them.")
    return items


def listed(value: Any, flag: str) -> list[Any]:
    """The items of text or of a list; any other value stands alone. Paths become text."""
    if isinstance(value, str):
        return names(value, flag)
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not items:
        raise AVEError(f"{flag} is empty.")
    return [path_name(item) if isinstance(item, os.PathLike) else item for item in items]


def budget_list(budgets: str | int | Sequence[int]) -> list[int]:
    items: list[Any]
    if isinstance(budgets, str):
        items = [
            int(item) if item.isdecimal() else item for item in names(re.sub(r"[\s;]+", ",", budgets), "--budgets")
        ]
    else:
        items = listed(np.ravel(budgets).tolist(), "--budgets")
    for item in items:
        require_count("Each of --budgets", item, high=MAX_BUDGET)
    return sorted(set(items))


def photographs(text: str, flag: str, split: str = "train") -> SceneSource:
    """The images of the comma-separated data sets, end to end, without labels."""
    return Unlabelled([open_scenes(name, split, unlabelled=True) for name in names(text, flag)])


def parse_noise(text: str) -> Perturbation:
    """Each part of `NOISE` is optional, and a scale may be one number."""
    if not text.strip():
        raise AVEError(f"--noise is empty. Write, say, {NOISE}.")
    return Perturbation(**parse_settings("--noise", text, {"scale": _span, "shake": float, "drop": float}, NOISE))


def _span(text: str) -> tuple[float, float]:
    low, _, high = text.partition(":")
    return float(low), float(high or low)
