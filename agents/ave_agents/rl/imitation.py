"""A warm start for a slow observer: imitate a search, which learns far more from each pass than RL does."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ave_agents.policies import Briefing, Policy
from ave_agents.referee import Referee
from ave_agents.trained import Agent, TokenPool
from ave_agents.tuning import LayoutScorer, continued, first_sequence
from ave_env.episodes import Rules, Setup
from ave_env.geometry import Geometry, Layout, action_to_glimpse, glimpse_to_action, split, unit_grid
from ave_env.support import progress
from elastic_model.optimising import take_step

STOP = 3
"""Its place in an action, after x, y and zoom."""
SEARCH_BATCH = 32
PAIRS = 2
"""Each scene tries this many random moves, and their opposites."""
MOVE = (0.12, 0.12, 0.2)
"""The deviation of a move in x, y and zoom, in the action's units."""
STOP_SCALE = 0.25
"""From the reward's units to the action's, so that its error doesn't swamp the aim's."""
FIT_RATE = 1e-3
FIT_BATCH = 256
MOST_EPOCHS = 40
PATIENCE = 5
SMALLEST_TILING = 4


class Lessons(NamedTuple):
    """One row for each step of each searched scene, in the order of the scenes."""

    observations: dict[str, np.ndarray]
    actions: np.ndarray
    """Where the agent may stop, the fourth value is what stopping gains over one more glimpse, times `STOP_SCALE`."""


def script(scorer: LayoutScorer, rules: Rules, steps: int) -> np.ndarray:
    """Actions (steps, 3) that suit scenes on average: the best sequence for the budget, then more for larger ones."""
    grid = rules.glimpse_grid
    count = rules.budget // grid**2
    if rules.stop and count < SMALLEST_TILING:
        # Any glimpse may be the last, so each is the best that can be added to those before it.
        glimpses = unit_grid(1)[: int(rules.opening)]
        while len(glimpses) < count:
            glimpses = continued(glimpses, len(glimpses) + 1, grid, scorer)
    else:
        glimpses = first_sequence(count, grid, scorer, rules.opening)
    return glimpse_to_action(continued(glimpses, steps, grid, scorer), grid, scorer.setup.geometry)


class _Recorder(Policy):
    def __init__(self, actions: np.ndarray, rules: Rules) -> None:
        self.actions = actions
        self.observation = rules.observation
        self.glimpse_grid = rules.glimpse_grid
        self.watches = rules.stop

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        self.observations: list[dict[str, np.ndarray]] = []
        self.beliefs: list[np.ndarray] = []

    def act(self, observation: Any) -> np.ndarray:
        self.observations.append(observation)
        if self.watches:
            assert self.briefing.belief
            self.beliefs.append(self.briefing.belief())
        return np.tile(self.actions[len(self.observations) - 1], (self.briefing.count, 1))


def search(setup: Setup, indices: np.ndarray, actions: np.ndarray, rules: Rules, rng: np.random.Generator) -> Lessons:
    """On each scene, move the script's later glimpses together, and weigh each move by the truth's probability.

    The first glimpse stays, as it is taken before anything is seen.
    """
    grid = rules.glimpse_grid
    seen = []
    better = []
    actions = actions[: rules.budget // grid**2]
    for batch in progress(np.array_split(indices, math.ceil(len(indices) / SEARCH_BATCH)), "Searching"):
        with Referee(setup, batch) as referee:
            if not referee.count:
                continue
            moves = rng.normal(0, MOVE, (PAIRS, referee.count, 1, 3))
            tries = np.stack([_moved(actions, move, grid, setup.geometry) for move in (0 * moves[0], *moves, *-moves)])
            recorder = _Recorder(actions, rules)
            beliefs = [referee.play(recorder, rules.budget).belief]
            for boxes in (split(action_to_glimpse(tried, grid, referee.geometry), grid) for tried in tries[1:]):
                beliefs.append(referee.sense(Layout.full(boxes.reshape(referee.count, -1, 3)), grid**2).belief)
            truth = referee.truth()
        log_likelihoods = np.stack([setup.task.log_likelihood(belief, truth) for belief in beliefs])
        weights = torch.from_numpy(log_likelihoods).softmax(0).numpy()
        best = (weights[..., None, None] * tries).sum(0)
        if rules.stop:
            so_far = np.stack([setup.task.log_likelihood(each, truth) for each in (*recorder.beliefs, beliefs[0])], 1)
            best = np.dstack([best, STOP_SCALE * _stopping_gains(so_far, rules)])
        better.append(best)
        seen.append(
            {name: np.stack([step[name] for step in recorder.observations], 1) for name in recorder.observations[0]}
        )
    observations = {name: np.concatenate([part[name] for part in seen]) for name in seen[0]}
    return Lessons(
        {name: part.reshape(-1, *part.shape[2:]) for name, part in observations.items()},
        np.concatenate(better).reshape(-1, rules.action_size).astype(np.float32),
    )


def _stopping_gains(likelihoods: np.ndarray, rules: Rules) -> np.ndarray:
    """From the truth's log-likelihood (B, steps + 1), before each glimpse and after the last."""
    return rules.token_price * rules.glimpse_tokens - np.diff(likelihoods, axis=1)


def _moved(actions: np.ndarray, move: np.ndarray, grid: int, geometry: Geometry) -> np.ndarray:
    """Actions (steps, 3) under moves (B, 1, 3). Later glimpses scale about the centre, so that tiles still abut."""
    moved = actions + move
    factor = action_to_glimpse(moved, grid, geometry)[..., 2:] / action_to_glimpse(actions, grid, geometry)[..., 2:]
    moved[..., :2] = actions[:, :2] * factor + move[..., :2]
    moved[:, 0] = actions[0]
    return moved.clip(-1, 1)


def imitate(agent: Agent, actions: np.ndarray, lessons: Lessons, rng: np.random.Generator) -> float:
    """Set the agent to play the script, then fit its corrections, for as long as the last tenth of scenes gains.

    An agent that may stop also learns what that gains.
    Returns the share of that tenth's squared error that the corrections removed.
    """
    head: Any = agent.network.get_submodule("1")
    device = head.weight.device
    with torch.no_grad():
        head.weight[:3] = 0
        head.bias[:3] = 0
        head.weight[:3, -len(actions) :] = torch.from_numpy(actions.T)
        if lessons.actions.shape[1] > STOP and "confidence" in lessons.observations:
            _stop_when_sure(agent.body, head, lessons)

    def error(rows: np.ndarray) -> Tensor:
        seen = {name: torch.as_tensor(part[rows], device=device) for name, part in lessons.observations.items()}
        wanted = torch.as_tensor(lessons.actions[rows], device=device)
        return nn.functional.mse_loss(agent.network(seen), wanted, reduction="sum")

    return fit_with_early_stopping(agent.network, error, len(lessons.actions), FIT_RATE, rng)


def _stop_when_sure(pool: TokenPool, head: nn.Linear, lessons: Lessons) -> None:
    """Start stopping as a straight line in the confidence, which a short fit would lose among the features."""
    sure = np.tanh(lessons.observations["confidence"][:, 0])
    is_first = ~lessons.observations["mask"].any(1)
    inputs = np.column_stack([sure, is_first, np.ones(len(sure))])
    slope, at_first, offset = np.linalg.lstsq(inputs, lessons.actions[:, STOP], rcond=None)[0].tolist()
    head.weight[STOP] = 0
    head.weight[STOP, pool.pass_on_confidence()] = slope
    head.weight[STOP, -pool.shape.script_steps] = at_first
    head.bias[STOP] = offset


def fit_with_early_stopping(
    network: nn.Module, error: Callable[[np.ndarray], Tensor], count: int, rate: float, rng: np.random.Generator
) -> float:
    """Lower the summed `error` of `count` rows, and keep the weights that were best on the last tenth of them.

    Returns the share of that tenth's error that was removed.
    """

    def batches(rows: np.ndarray) -> list[np.ndarray]:
        return np.array_split(rows, max(1, math.ceil(len(rows) / FIT_BATCH)))

    fitting, checking = np.split(np.arange(count), [count * 9 // 10])
    optimizer = torch.optim.Adam(network.parameters(), rate)
    errors = []
    best = {}
    for epoch in progress(range(MOST_EPOCHS), "Imitating", unit=" epochs"):
        with torch.no_grad():
            errors.append(sum(float(error(rows)) for rows in batches(checking)))
        if errors[-1] == min(errors):
            best = deepcopy(network.state_dict())
        elif epoch - np.argmin(errors) >= PATIENCE:
            break
        for rows in batches(rng.permutation(fitting)):
            error(rows).backward()
            take_step(optimizer)
    network.load_state_dict(best)
    return 1 - min(errors) / max(errors[0], 1e-12)
