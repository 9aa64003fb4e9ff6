"""Train an agent through the native `VecEnv`, scoring it on held-out scenes as it goes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from ave_agents.referee import require_suited
from ave_agents.rl import sb3_loop, supervised
from ave_agents.rl.algorithms import Learner, make_learner
from ave_agents.rl.record import HELD_OUT_SCENES, SCORED_AT_ONCE, held_out_score, trained_in
from ave_agents.rl.settings import AgentSettings
from ave_agents.rl.vec_env import make_vec_env
from ave_agents.rl.warm_starts import new_to_the_observer, warm_start
from ave_agents.trained import Agent, load_agent
from ave_env.episodes import Rules, Setup
from ave_env.gym import VectorPyramidActions
from ave_env.scenes import USUAL_CROPS, Derived, RandomCrops, SceneSource, load_scene, sample
from ave_env.support import (
    AVEError,
    copy_from_first,
    is_first_process,
    is_reference,
    load_attribute,
    process_count,
    say,
)
from elastic_model.optimising import outside_autocast
from elastic_model.runs import Run, RunScenes, is_endless

SCRIPT_SCENES = 200


@outside_autocast()
def train_agent(settings: AgentSettings, setup: Setup, seeds: Sequence[int] = ()) -> Agent:
    """On the setup's scenes, sharing its cached encodings. `seeds` are those of all the runs that make one method."""
    setup.require_truth()
    source = new_to_the_observer(setup) if settings.imitate and settings.observation == "map" else setup.source
    scenes = RunScenes(source, settings.out)
    held_out = setup.over(scenes.held_out(HELD_OUT_SCENES), SCORED_AT_ONCE)
    rules = _rules(settings, held_out)
    settings = replace(settings, **{name: getattr(rules, name) for name in settings.rules})
    if settings.observation == "map":
        settings = replace(settings, levels=min(settings.levels, held_out.geometry.levels_to_limit(rules.glimpse_grid)))
    run = Run("train-agent", settings, AgentSettings, scenes, **_resolved(held_out))

    training = _training_scenes(settings, scenes.fitting, held_out)
    device = held_out.settings.device
    if settings.algorithm == "supervised":
        envs = supervised.make_envs(settings, training, held_out)
        learner = supervised.make_learner(settings, device)
    else:
        envs = _make_envs(settings, training, held_out)
        held_out.share_encodings_with(envs.envs.unwrapped.adapter.setup)
        learner = make_learner(settings, rules, envs, held_out.geometry, device)

    played_by = {"algorithm": settings.algorithm, "rules": settings.rules, "levels": settings.levels}
    record: dict[str, Any] = {**played_by, **trained_in(held_out), "made_by": run.made_by}
    if seeds:
        record["seeds"] = list(seeds)
    agent = Agent(learner.network, record)
    agent.seen = scenes.seen
    run.on_save = partial(_save_agent, agent, run)
    resumed = _resume(run, learner, settings, held_out)
    if settings.imitate and not resumed:
        if is_first_process():
            warm_start(agent, settings, rules, held_out.over(sample(scenes.fitting, SCRIPT_SCENES, seed=0)), training)
        copy_from_first(learner.tensors.values())
        run.save()

    scored_at = run.step

    def score() -> None:
        result = held_out_score(held_out, agent, rules.budget)
        agent.record["held_out"] = result._asdict()
        run.log({"held_out/score": result.score})
        say(f"step {run.step:,}: {result}")

    def check_in() -> None:
        nonlocal scored_at
        if run.step - scored_at >= settings.tune_every:
            scored_at = run.step
            run.save()
            score()

    with run.training(settings.steps), closing(envs):
        if run.step < settings.steps:
            score()
            learn = supervised.learn if settings.algorithm == "supervised" else sb3_loop.learn
            learn(learner, envs, settings, run, check_in)
        score()
    if is_first_process():
        _save_agent(agent, run)
    return agent


def _save_agent(agent: Agent, run: Run) -> None:
    agent.record["step"] = run.step
    agent.save(run.folder)


def _resolved(setup: Setup) -> dict[str, Any]:
    """What decides the result, beside the run's own settings."""
    return {
        "model": setup.spec.fingerprint,
        "precision": getattr(setup.observer, "precision", None),
        "task": setup.task.fingerprint or type(setup.task).__qualname__,
        "resampling": setup.spec.resampling,
        "fit": setup.fit,
        "min_side": setup.spec.min_side,
        "scene_size": setup.spec.scene_size,
        "processes": process_count(),
    }


def _rules(settings: AgentSettings, setup: Setup) -> Rules:
    spec = setup.spec
    on_map = setup.has_map and settings.algorithm == "ppo" and not settings.imitate
    observation = settings.observation or ("map" if on_map else "tokens")
    if observation == "map" and settings.algorithm != "ppo":
        raise AVEError("--observation map is for ppo.")
    if observation != "map" and setup.task.goal_names is not None:
        raise AVEError("This task has goals, and only --observation map, with ppo, shows an agent its goal.")
    given = settings.rules | {"observation": observation, "token_price": settings.token_price}
    if settings.budget is None and not spec.opening_grid:
        given["budget"] = 4 * max(2, spec.glimpse_grid) ** 2
    rules = Rules.suited_to(spec, **given)
    if not rules.opening or rules.opening_tokens == rules.glimpse_tokens:
        return replace(rules, opening_grid=None)
    if settings.imitate and observation != "map":
        raise AVEError(f"--imitate needs steps of one size. Pass --opening-grid {rules.glimpse_grid}, or --no-opening.")
    return rules


def _make_envs(settings: AgentSettings, training: SceneSource, held_out: Setup) -> Any:
    rules = settings.rules
    rules["opening_grid"] = settings.opening_grid or settings.glimpse_grid  # With None, it would be the model's.
    pyramid = partial(VectorPyramidActions, levels=settings.levels, overlap=True)
    return make_vec_env(
        "AVE/Photos-v0",
        settings.n_envs,
        wrapper=pyramid if settings.observation == "map" else None,
        data=training,
        unlabelled=False,
        model=held_out.observer,
        reward=load_attribute(settings.reward) if is_reference(settings.reward) else settings.reward,
        token_price=settings.token_price,
        **rules,
        **vars(held_out.settings),
    )


def _resume(run: Run, learner: Learner, settings: AgentSettings, held_out: Setup) -> bool:
    """Whether there was a checkpoint. A finished agent that is to be trained further is also kept as it is."""
    if not all((run.folder / name).exists() for name in ("agent.json", "checkpoint.json")):
        return run.resume(learner.tensors, learner.optimizers, extendable=True)
    earlier = load_agent(run.folder)
    began = earlier.record["made_by"]["settings"]
    if began["model"] is None:  # That model was known only by its name.
        run.settings["model"] = None
    run.resume(learner.tensors, learner.optimizers, extendable=True)
    require_suited(earlier, held_out)  # Checkpoints of the first release don't record the resampling.
    if began["steps"] <= run.step < settings.steps and is_first_process():
        kept = run.folder / f"steps-{began['steps']}"
        earlier.save(kept)
        say(f"Going on from step {run.step:,}. The agent as it was is kept in {kept}.")
    return True


def _training_scenes(settings: AgentSettings, fitting: SceneSource, held_out: Setup) -> SceneSource:
    min_crop = settings.min_crop or (1.0 if is_endless(fitting) else 0.6)  # A crop could cut a generated target away.
    if min_crop == 1:
        return fitting
    by_observer = fitting.labelled == "none" and held_out.task.truth_needs_observer and not fitting.augmented
    labelled = _Answered(held_out.over(fitting, 1)) if by_observer else fitting
    return RandomCrops(
        labelled, min_crop, settings.seed, settings.crops or (2 if held_out.caches_encodings else USUAL_CROPS)
    )


class _Answered(Derived):
    """Unlabelled scenes with the observer's answers as labels, so that a scene's crops share one full-view pass."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.source)
        self.setup = setup
        self.labelled = "single"
        self.label = cache(self._truth)  # type: ignore[method-assign]  # The task would need the scene decoded again.

    def _truth(self, index: int) -> int:
        scene = load_scene(self.source, index, self.setup.spec.scene_size, self.setup.fit)
        return int(self.setup.task.truths([scene], np.zeros(1, np.int64))[0])
