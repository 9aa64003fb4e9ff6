"""The run of `ave train-method`: an ElasticViT and its policy are trained together, scored and saved."""

from typing import Any

import torch

from ave_agents.policies import Policy
from ave_agents.rl.earlier_recipe import refuse_earlier_recipe
from ave_agents.rl.method_episodes import Player
from ave_agents.rl.method_learner import Learner
from ave_agents.rl.method_settings import MethodSettings
from ave_agents.rl.record import SCORED_AT_ONCE, HeldOutScore, held_out_score, trained_in
from ave_agents.rl.settings import PLAYED_BY
from ave_agents.roster import POLICIES
from ave_agents.trained import Agent, write_method
from ave_env.episodes import Setup
from ave_env.scenes import RandomCrops, SceneSource
from ave_env.support import copy_from_first, is_first_process, own_device, process_count, say
from ave_env.tasks import classification
from elastic_model import load_observer, make_observer
from elastic_model.networks import resolve_precision
from elastic_model.optimising import outside_autocast
from elastic_model.runs import Run, RunScenes, is_endless
from elastic_model.storage import write_model

HELD_OUT_SCENES = 1000


@outside_autocast()
def train_method(settings: MethodSettings, source: SceneSource) -> HeldOutScore:
    """Processes each play their own episodes, and average their gradients."""
    refuse_earlier_recipe(settings, source)
    device = own_device(settings.device)
    precision = resolve_precision(settings.precision, device, int8=False)
    fit = settings.fit or source.fit
    torch.manual_seed(settings.seed)
    start = settings.starting_point(source)
    learner = Learner(settings, start.model, device, precision)
    network = learner.network
    spotter = learner.spotter

    scenes = RunScenes(source, settings.out)
    held_out = scenes.held_out(HELD_OUT_SCENES)
    fitting = scenes.fitting
    if settings.min_crop < 1 and not is_endless(fitting):
        fitting = RandomCrops(fitting, settings.min_crop, settings.seed)

    resolved = {"precision": precision, "fit": fit, "weights": start.fingerprint, "processes": process_count()}
    run = Run("train-method", settings, MethodSettings, scenes, **resolved)
    run.resume(learner.tensors, [*learner.observer_optimizers, *learner.agent_optimizers])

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
        run.log({"held_out/score": score.score})
        return score

    player = Player(setup_of(fitting, settings.batch), settings.rules, settings.batch)
    with run.training(settings.steps, settings.tune_every):
        for step in range(run.step, settings.steps):
            run.reached(step + 1, learner.update(player, step))
            if run.step % settings.tune_every == 0 and run.step < settings.steps:
                say(f"step {run.step:,}: {score_held_out()}")
        score = score_held_out()

    if is_first_process():
        seen = start.seen | scenes.seen
        write_model(settings.out, network.config, network.state_dict(), None, run.made_by, seen)
        policy = policy_in(setup_of(held_out, 1, load_observer(settings.out)))
        if isinstance(policy, Agent):
            policy.seen = seen
            policy.save(settings.out)
        write_method(settings.out, {"policy": settings.policies, "held_out": score._asdict(), "made_by": run.made_by})
    return score
