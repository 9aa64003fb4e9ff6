"""What a trained agent's record says: the setup that it was trained in, and its score on the scenes held out."""

from typing import Any, NamedTuple

import numpy as np

from ave_agents.policies import Policy
from ave_agents.referee import Referee
from ave_env.episodes import Setup
from ave_env.support import AVEError, gathered, process_count, process_rank

HELD_OUT_SCENES = 500
SCORED_AT_ONCE = 32
"""Scenes. Memory then follows their episodes, however many are held out."""


class HeldOutScore(NamedTuple):
    metric: str
    score: float
    ci_low: float
    ci_high: float
    n: int
    tokens: float
    gflops: float

    def __str__(self) -> str:
        return f"{self.metric} {self.score:.1f} on {self.n} held-out episodes, from {self.tokens:.1f} tokens"


def held_out_score(setup: Setup, policy: Policy, budget: int) -> HeldOutScore:
    """On all the setup's scenes, which processes share between them."""
    count = len(setup.source)
    own = []
    for start in range(0, count, SCORED_AT_ONCE)[process_rank() :: process_count()]:
        with Referee(setup, np.arange(start, min(start + SCORED_AT_ONCE, count))) as referee:
            if referee.count:
                own.append(referee.outcomes(referee.play(policy, budget)))
    parts = [part for each in gathered(own) for part in each]
    if not parts:
        raise AVEError(f"None of the {count:,} held-out scenes offers an episode of this task. Give more.")
    outcomes = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    score, low, high = map(float, setup.task.summarise(outcomes).estimate)
    costs = (float(outcomes[name].mean()) for name in ("tokens", "gflops"))
    return HeldOutScore(setup.task.title, score, low, high, len(outcomes["tokens"]), *costs)


def trained_in(setup: Setup) -> dict[str, Any]:
    spec = setup.spec
    return {
        "model": {name: getattr(spec, name) for name in ("name", "fingerprint", "resampling", "opening_grid")},
        "task": setup.non_default_settings.get("task"),
        "metric": setup.task.metric,
        "fit": setup.fit,
        "min_side": spec.min_side,
    }
