"""What an agent learns before RL, from a search that knows the truth."""

import math

import numpy as np
import torch
from torch import Tensor

from ave_agents.policies import MapOracle
from ave_agents.rl import imitation
from ave_agents.rl.demonstrations import SCENES_AT_ONCE, Steps, tried_steps
from ave_agents.rl.settings import AgentSettings
from ave_agents.trained import Agent, ViewScorer
from ave_agents.tuning import LayoutScorer
from ave_env.episodes import Rules, Setup
from ave_env.scenes import SceneSource, Subset
from ave_env.support import AVEError, alone, say
from elastic_model.runs import is_endless

FEWEST_NEW_SCENES = 20
TRIED_GLIMPSES = 6
FIT_RATE = 3e-3
LEAST_GAIN = 1e-4


def new_to_the_observer(setup: Setup) -> SceneSource:
    """An observer is too sure of the scenes that it was fitted to, and an agent would learn to trust it so."""
    source = setup.source
    if is_endless(source) or not (fitted := setup.spec.seen.among(source)).any():
        return source
    if (new := np.flatnonzero(~fitted)).size < FEWEST_NEW_SCENES:
        raise AVEError(
            f"{setup.spec.name} was fitted to all but {len(new)} of these scenes, and the agent must learn from the "
            f"maps of at least {FEWEST_NEW_SCENES} others. Add scenes to --data."
        )
    say(f"Training on the {len(new):,} of {len(source):,} scenes that {setup.spec.name} wasn't fitted to.")
    return Subset(source, new)


@alone()
def warm_start(agent: Agent, settings: AgentSettings, rules: Rules, plain: Setup, training: SceneSource) -> None:
    """The agent is kept as it is then, to show what RL adds. One process does this for all."""
    learn = _learn_from_the_oracle if rules.observation == "map" else _imitate_a_search
    learn(agent, settings, rules, plain, training)
    agent.save(settings.out / "before-rl")


def _learn_from_the_oracle(
    agent: Agent, settings: AgentSettings, rules: Rules, plain: Setup, training: SceneSource
) -> None:
    rng = np.random.default_rng(settings.seed)
    indices = rng.choice(len(training), min(settings.imitate, len(training)), replace=False)
    oracle = MapOracle(TRIED_GLIMPSES, settings.levels, follows_truth=False)
    steps = tried_steps(plain.over(training, SCENES_AT_ONCE), rules, indices, oracle, settings.seed)
    explained = _fit_gains(agent.body, steps, settings.reward, settings.token_price * rules.glimpse_tokens, rng)
    print(f"The fit to {len(steps['step']):,} steps of the oracle removed {explained:.1%} of the error in their gains.")


def _fit_gains(scorer: ViewScorer, steps: Steps, reward: str, glimpse_price: float, rng: np.random.Generator) -> float:
    """Afterwards a view's score is the log of its expected gain, and that of stopping is the log of a glimpse's price.

    Returns the share of the squared error on the last tenth of the steps that the fit removed.
    """
    device = scorer.log_gain.device
    before = steps["log_likelihood"][:, None]
    after = steps["log_likelihoods"]
    gains = np.exp(after) - np.exp(before) if reward == "likelihood" else after - before
    arrays = {"gains": gains.astype(np.float32)} | {name: steps[name] for name in ("map", "left", "cells")}

    def batch(rows: np.ndarray) -> dict[str, Tensor]:
        return {name: torch.as_tensor(values[rows], device=device) for name, values in arrays.items()}

    def expected(part: dict[str, Tensor]) -> Tensor:
        return scorer.log_values_and_summary(part)[0].gather(1, part["cells"]).exp()

    def error(rows: np.ndarray) -> Tensor:
        part = batch(rows)
        return (expected(part) - part["gains"]).square().sum()

    with torch.no_grad():  # It starts as `greedy` does, at the gains' own scale.
        some = batch(rng.choice(len(gains), min(len(gains), 512), replace=False))
        scorer.level_scores.bias[:-1] += math.log(max(gains.mean(), LEAST_GAIN) / float(expected(some).mean()))
    removed = imitation.fit_with_early_stopping(scorer, error, len(gains), FIT_RATE, rng)
    with torch.no_grad():
        scorer.level_scores.bias[-1] = math.log(max(glimpse_price, LEAST_GAIN))
    return removed


def _imitate_a_search(agent: Agent, settings: AgentSettings, rules: Rules, plain: Setup, training: SceneSource) -> None:
    rng = np.random.default_rng(settings.seed)
    with LayoutScorer(plain, "Scripting") as scorer:
        actions = imitation.script(scorer, rules, agent.body.shape.script_steps)
    indices = np.sort(rng.choice(len(training), settings.imitate, replace=settings.imitate > len(training)))
    lessons = imitation.search(plain.over(training, imitation.SEARCH_BATCH), indices, actions, rules, rng)
    removed = imitation.imitate(agent, actions, lessons, rng)
    print(
        f"Imitation removed {removed:.1%} of the error between the agent's moves and the better ones that were found."
    )
