"""How an observer and its agent learn together, from class labels alone.

First the agent learns which places of the opening tell the class. Then the observer learns from the agent's glimpses,
and the agent by REINFORCE, from which of several tries of a scene let the observer do best.
"""

import numpy as np
import torch
from torch import Tensor, nn

from ave_agents.policies import Planner
from ave_agents.rl.method_episodes import Choice, Played, Player
from ave_agents.rl.method_optimizer import Optimizers
from ave_agents.rl.method_settings import MethodSettings
from ave_agents.roster import POLICIES
from ave_agents.trained import Spotter, SpotterShape
from ave_env.geometry import glimpse_to_action
from ave_env.support import on_device, process_rank, to_numpy
from ave_env.tasks import Task
from elastic_model import ElasticViT
from elastic_model.networks import autocast

WARMUP_STEPS = 30
DECAY_SHARE = 0.7
"""The learning rates fall to 0 over this last share of the steps."""
AIMING_SHARE = 0.4
"""For this first share of the steps, the zoom is fixed and the observer isn't shown the opening. Until the agent aims
well, it would gain by looking wide, and the observer by leaning on the opening, and neither would then improve."""
ZOOM_SCALE = 0.05
"""The zoom must change slowly, as the observer has to follow it."""
ADVANTAGE_SIZE = 0.2
"""The standard deviation that advantages are scaled to, against which --entropy is weighed."""
CUT_SHORT_SHARE = 0.25
"""Of the scenes. The observer must answer at smaller budgets too."""


class Learner:
    """The networks and their optimisers. The agent is unused when the observer trains under a heuristic."""

    def __init__(self, settings: MethodSettings, network: ElasticViT, device: str, precision: str) -> None:
        self.settings = settings
        self.device = device
        self.precision = precision
        self.network = network.to(device).train()
        self.spotter = _new_spotter(settings)
        self.guesser = nn.Conv2d(settings.agent_width, len(network.config.classes), 1)
        nn.init.zeros_(self.guesser.weight)
        agent = nn.ModuleDict({"spotter": self.spotter, "guesser": self.guesser}).to(device)
        self.tensors = network.state_dict(prefix="observer.") | agent.state_dict(prefix="agent.")
        self.observer_optimizers = Optimizers(network, settings.weight_decay)
        self.agent_optimizers = Optimizers(agent, settings.weight_decay)
        self.guess_steps = round(settings.guess_share * settings.steps) if settings.has_agent else 0

    def update(self, player: Player, step: int) -> Tensor:
        """Play one batch, and learn from it. Returns the loss to log."""
        settings = self.settings
        task = player.episodes.task
        rng = np.random.default_rng([settings.seed, process_rank(), step])
        if not settings.has_agent:
            planner = POLICIES[settings.policies]()
            assert isinstance(planner, Planner)
            played = player.with_heuristic(planner, rng)
            return self._teach_observer(played, task, 1, step)[0]
        if step < self.guess_steps:
            played = player.with_agent(self.spotter, rng, settings.tries)
            loss = _guessing_loss(self.guesser, played, settings.tries, task)
            self._teach_agent(loss, step)
            return loss

        tries = settings.tries if step % settings.explore_every == 0 else 1
        can_aim = step >= AIMING_SHARE * settings.steps
        played = player.with_agent(self.spotter, rng, tries, learns_zoom=can_aim)
        shown = _shown(played, rng, tries, settings.opening_share if can_aim else 0)
        loss, logits = self._teach_observer(played._replace(mask=shown), task, tries, step)
        if tries > 1:
            rewards = task.worth(to_numpy(logits), to_numpy(played.truth)).reshape(-1, tries)
            entropy_reward = settings.entropy * (1 - step / settings.steps)
            self._teach_agent(_agent_loss(played.choices, on_device(rewards, self.device), entropy_reward), step)
        return loss

    def _teach_observer(self, played: Played, task: Task, tries: int, step: int) -> tuple[Tensor, Tensor]:
        """Returns the loss and the logits."""
        with autocast(self.precision, self.device):
            logits = self.network(played.patches, played.boxes, played.mask).logits.float()
        loss = _observer_loss(task.log_likelihood(logits, played.truth).view(-1, tries))
        loss.backward()
        self.observer_optimizers.step(self.settings.lr * _rate(step, self.guess_steps, self.settings.steps))
        return loss, logits.detach()

    def _teach_agent(self, loss: Tensor, step: int) -> None:
        loss.backward()
        self.agent_optimizers.step(self.settings.agent_lr * _rate(step, 0, self.settings.steps))


def _rate(step: int, first: int, steps: int) -> float:
    """The share of the full learning rate, for a network that begins to learn at step `first`."""
    return min(1, (step - first + 1) / WARMUP_STEPS, (1 - step / steps) / DECAY_SHARE)


def _new_spotter(settings: MethodSettings) -> Spotter:
    """It starts with no preference among the places, and with glimpses of the side that was asked for."""
    zoom = float(glimpse_to_action(np.array([0, 0, settings.glimpse_side]), settings.glimpse_grid)[2])
    sizes = settings.agent_cells, settings.agent_width
    spotter = Spotter(SpotterShape(*sizes, stride=2, normalised=True, zoom=zoom, zoom_scale=ZOOM_SCALE))
    for parameter in spotter.head.parameters():
        nn.init.zeros_(parameter)
    return spotter


def _shown(played: Played, rng: np.random.Generator, tries: int, opening_share: float) -> np.ndarray:
    """The tokens (B, T) that the observer learns from. A scene's tries are shown alike, so that they compare."""
    scenes = len(played.mask) // tries
    glimpses = len(played.choices)
    first = np.where(rng.random(scenes) < opening_share, 0, 1)
    # With several tries the agent is judged, and every one of its glimpses must count.
    is_cut_short = (rng.random(scenes) < CUT_SHORT_SHARE) & (tries == 1)
    last = np.where(is_cut_short, rng.integers(first, glimpses + 1), glimpses)
    return (played.steps >= first.repeat(tries)[:, None]) & (played.steps <= last.repeat(tries)[:, None])


def _observer_loss(log_likelihoods: Tensor) -> Tensor:
    """From (scenes, tries): the likelihood is averaged over a scene's tries, so one that missed teaches little."""
    return (np.log(log_likelihoods.shape[1]) - log_likelihoods.logsumexp(1)).mean()


def _agent_loss(choices: list[Choice], rewards: Tensor, entropy_reward: float) -> Tensor:
    """REINFORCE. Of the rewards (scenes, tries), a scene's tries are one another's baseline."""
    advantages = (rewards - rewards.mean(1, keepdim=True)).flatten()
    advantages = ADVANTAGE_SIZE * advantages / (advantages.std() + 1e-6)
    log_chance = torch.stack([choice.log_chance for choice in choices])  # (glimpses, B)
    log_chances = torch.stack([choice.log_chances for choice in choices])
    entropy = -(log_chances.exp() * log_chances).sum(2)
    return -(advantages * log_chance + entropy_reward * entropy).mean()


def _guessing_loss(guesser: nn.Module, played: Played, tries: int, task: Task) -> Tensor:
    """Each place guesses the class from the opening, and the guesses are mixed by the places' chances.

    That draws the agent to the places that tell most. Unlike REINFORCE, it needs no glimpse to hit the object by luck,
    and no observer that can already read it. A guess reads its own place alone, or any place near the object would do.
    The guesser is dropped after training.
    """
    first = played.choices[0]
    logits = guesser(first.features).flatten(2).mT  # (scenes, cells², C)
    truth = played.truth[::tries].repeat_interleave(logits.shape[1], dim=0)
    log_likelihoods = task.log_likelihood(logits.flatten(0, 1), truth).view(logits.shape[:2])
    return -(first.log_chances[::tries] + log_likelihoods).logsumexp(1).mean()
