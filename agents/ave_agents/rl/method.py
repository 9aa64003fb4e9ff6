"""Train an ElasticViT and its policy together, from class labels alone.

Each scene is played several times. The observer learns from the labels, and the agent by REINFORCE, from which of
the tries let the observer do best.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ave_agents.policies import Policy
from ave_agents.rl.method_episodes import Choice, Played, Player
from ave_agents.rl.method_optimizer import Optimizers
from ave_agents.rl.method_settings import MethodSettings
from ave_agents.rl.record import SCORED_AT_ONCE, HeldOutScore, held_out_score, trained_in
from ave_agents.rl.settings import PLAYED_BY
from ave_agents.roster import POLICIES
from ave_agents.trained import Agent, Spotter, SpotterShape, write_method
from ave_env.episodes import Setup
from ave_env.geometry import glimpse_to_action
from ave_env.scenes import RandomCrops, SceneSource
from ave_env.support import (
    AVEError,
    copy_from_first,
    is_first_process,
    on_device,
    own_device,
    process_count,
    process_rank,
    say,
    to_numpy,
)
from ave_env.tasks import Task, classification
from elastic_model import load_observer, make_observer
from elastic_model.networks import autocast, resolve_precision
from elastic_model.optimising import outside_autocast
from elastic_model.runs import Run, RunScenes, is_endless
from elastic_model.storage import read_record, record_path, write_model

HELD_OUT_SCENES = 1000
WARMUP_STEPS = 30
DECAY_SHARE = 0.7
"""The learning rates fall to 0 over this last share of the steps."""
ADVANTAGE_SIZE = 0.2
AIMING_SHARE = 0.4
ZOOM_SCALE = 0.05
"""The zoom must change slowly, as the observer has to follow it."""
CUT_SHORT_SHARE = 0.25
"""Of the scenes. The observer must answer at smaller budgets too."""


@outside_autocast()
def train_method(settings: MethodSettings, source: SceneSource) -> HeldOutScore:
    """Processes each play their own episodes, and average their gradients."""
    _refuse_earlier_recipe(settings)
    device = own_device(settings.device)
    precision = resolve_precision(settings.precision, device, int8=False)
    fit = settings.fit or source.fit
    torch.manual_seed(settings.seed)
    start = settings.starting_point(source)
    network = start.model.to(device).train()
    spotter = _new_spotter(settings)
    guesser = nn.Conv2d(settings.agent_width, len(network.config.classes), 1)
    nn.init.zeros_(guesser.weight)
    agent = nn.ModuleDict({"spotter": spotter, "guesser": guesser}).to(device)
    observer_optimizers = Optimizers(network, settings.weight_decay)
    agent_optimizers = Optimizers(agent, settings.weight_decay)

    scenes = RunScenes(source, settings.out)
    held_out = scenes.held_out(HELD_OUT_SCENES)
    fitting = scenes.fitting
    if settings.min_crop < 1 and not is_endless(fitting):
        fitting = RandomCrops(fitting, settings.min_crop, settings.seed)

    resolved = {"precision": precision, "fit": fit, "weights": start.fingerprint, "processes": process_count()}
    run = Run("train-method", settings, MethodSettings, scenes, **resolved)
    tensors = network.state_dict(prefix="observer.") | agent.state_dict(prefix="agent.")
    run.resume(tensors, [*observer_optimizers, *agent_optimizers])

    def setup_of(some: SceneSource, count: int, observer: Any = None) -> Setup:
        observer = observer or make_observer(network, device=device)
        return Setup(some, observer, count, task=classification(source), fit=fit, device=device)

    def policy_in(setup: Setup) -> Policy:
        if not settings.has_agent:
            return POLICIES[settings.policies]()
        rules = {name: getattr(settings.rules, name) for name in PLAYED_BY}
        return Agent(spotter, {"algorithm": "reinforce", "rules": rules} | trained_in(setup) | {"made_by": run.made_by})

    def score_held_out() -> HeldOutScore:
        copy_from_first([*network.buffers(), *spotter.buffers()])  # Each process has its own batch statistics.
        setup = setup_of(held_out, SCORED_AT_ONCE)
        spotter.eval()
        score = held_out_score(setup, policy_in(setup), settings.budget)
        spotter.train()
        return score

    training = setup_of(fitting, settings.batch)
    task = training.task
    player = Player(training, settings.rules, settings.batch)
    guess_steps = round(settings.guess_share * settings.steps) if settings.has_agent else 0

    def teach_observer(played: Played, mask: np.ndarray, tries: int, step: int) -> tuple[Tensor, Tensor]:
        """Returns the loss and the logits."""
        with autocast(precision, device):
            logits = network(played.patches, played.boxes, mask).logits.float()
        loss = _observer_loss(task.log_likelihood(logits, played.truth).view(-1, tries))
        loss.backward()
        observer_optimizers.step(settings.lr * _rate(step, guess_steps, settings.steps))
        return loss, logits.detach()

    def teach_agent(loss: Tensor, step: int) -> None:
        loss.backward()
        agent_optimizers.step(settings.agent_lr * _rate(step, 0, settings.steps))

    def learn(step: int, rng: np.random.Generator) -> Tensor:
        """One update. Returns the loss to log."""
        if not settings.has_agent:
            played = player.with_heuristic(POLICIES[settings.policies](), rng)
            return teach_observer(played, played.mask, 1, step)[0]
        if step < guess_steps:
            played = player.with_agent(spotter, rng, settings.tries)
            loss = _guessing_loss(guesser, played, settings.tries, task)
            teach_agent(loss, step)
            return loss
        tries = settings.tries if step % settings.explore_every == 0 else 1
        # Until the agent aims well, it would gain by looking wide, and the observer by leaning on the opening.
        can_aim = step >= AIMING_SHARE * settings.steps
        played = player.with_agent(spotter, rng, tries, learns_zoom=can_aim)
        mask = _shown(played, rng, tries, settings.opening_share if can_aim else 0)
        loss, logits = teach_observer(played, mask, tries, step)
        if tries > 1:
            rewards = task.worth(to_numpy(logits), to_numpy(played.truth)).reshape(-1, tries)
            entropy_reward = settings.entropy * (1 - step / settings.steps)
            teach_agent(_agent_loss(played.choices, on_device(rewards, device), entropy_reward), step)
        return loss

    with run.training(settings.steps, settings.tune_every):
        for step in range(run.step, settings.steps):
            loss = learn(step, np.random.default_rng([settings.seed, process_rank(), step]))
            run.reached(step + 1, loss)
            if run.step % settings.tune_every == 0 and run.step < settings.steps:
                score = score_held_out()
                run.log({"held_out/score": score.score})
                say(f"step {run.step:,}: {score}")
        score = score_held_out()
        run.log({"held_out/score": score.score})

    if is_first_process():
        seen = start.seen | scenes.seen
        write_model(settings.out, network.config, network.state_dict(), None, run.made_by, seen)
        policy = policy_in(setup_of(held_out, 1, load_observer(settings.out)))
        if isinstance(policy, Agent):
            policy.seen = seen
            policy.save(settings.out)
        write_method(settings.out, {"policy": settings.policies, "held_out": score._asdict(), "made_by": run.made_by})
    return score


def _refuse_earlier_recipe(settings: MethodSettings) -> None:
    is_begun = record_path(settings.out, "checkpoint").exists()
    if is_begun and "random_share" in read_record(settings.out, "checkpoint")["settings"]:
        raise AVEError(
            f"{settings.out} holds a run of an earlier release, which trained in another way. "
            "Finish it with that release, or choose another --out."
        )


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
