"""What a policy needs, and the one place where that, its observer and the user's wishes become `Rules`."""

from dataclasses import replace
from typing import Any

import gymnasium as gym

from ave_agents.policies import Policy
from ave_env.episodes import FROM_PATCHES, NO_KEYWORDS, Rules, Setup
from ave_env.geometry import Perturbation, pyramid_actions
from ave_env.gym import NoisySensor, PyramidActions, VectorNoisySensor, VectorPyramidActions
from ave_env.observers import ObserverSpec
from ave_env.support import AVEError, require_choice

RULES = ("observation", "glimpse_grid", "stop", "opening", "opening_grid", "canvas_size")
HONOURED = (*RULES, *NO_KEYWORDS)
SENSING = ("resampling", "scene_size", "patch_size", "min_side")
CHECKED = ("budget", "model", "metric", "fit", *SENSING)
"""These are the same for every policy of a comparison, so one can't have its own."""
HARMLESS = (
    *(gym.RewardWrapper, gym.vector.VectorRewardWrapper, gym.wrappers.NormalizeReward),
    *(gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker, gym.wrappers.RecordVideo),
    *(gym.wrappers.RecordEpisodeStatistics, gym.wrappers.vector.RecordEpisodeStatistics),
    gym.wrappers.vector.NormalizeReward,
)
"""Wrappers that change neither what an agent sees nor what its actions do."""


class ModelId(str):
    """What identifies an observer's weights, as plain text that can be saved, with its name for messages."""

    name: str

    @classmethod
    def of(cls, name: str, fingerprint: str | None) -> "ModelId":
        model = cls(fingerprint or name)
        model.name = name
        return model


def needs_of(policy: Policy) -> dict[str, Any]:
    """All that a policy asks of its episodes, as one value: its attributes, and over those its `env_settings`."""
    policy = policy.innermost()
    for setting in policy.env_settings:
        require_choice(f"setting in {type(policy).__name__}.env_settings", setting, (*HONOURED, *CHECKED))
    needs: dict[str, Any] = {"observation": policy.observation, "stop": policy.stop}
    if policy.glimpse_grid:
        needs["glimpse_grid"] = policy.glimpse_grid
    if policy.plans_ahead:
        needs["opening"] = False
    return needs | dict(policy.env_settings)


def rules_for(
    policy: Policy,
    setup: Setup,
    budget: int,
    glimpse_grid: int | None = None,
    noise: Perturbation | None = None,
    opening_grid: int | None = None,
) -> Rules:
    """How this policy is played here. The last three are the whole comparison's. Any conflict is refused."""
    require_suited(policy, setup, budget)
    needs = needs_of(policy)
    name = _name_of(policy)
    own_noise = needs.get("noise")
    if own_noise and noise and own_noise != noise:
        raise AVEError(f"{name} needs the noise {own_noise}, and this comparison has {noise}.")
    if policy.innermost().plans_ahead and (needs["opening"] or needs.get("pyramid_levels")):
        raise AVEError(
            f"{name} plans all its boxes, so it can have neither an opening glimpse nor a pyramid's actions."
        )
    asked: dict[str, Any] = {"glimpse_grid": glimpse_grid, "opening_grid": opening_grid}
    own = {setting: value for setting, value in needs.items() if setting in HONOURED}
    own["noise"] = own_noise or noise
    rules = stepping_rules(setup.spec, budget=budget, **asked | own)
    rules.require_within_limits(setup, policy.gets_observations and rules.observation in FROM_PATCHES)
    pyramid_of(rules, setup)  # which refuses more levels than the zoom limit allows
    return rules


def stepping_rules(spec: ObserverSpec, opening: bool | None = None, **given: Any) -> Rules:
    """The rules for a policy or a person.

    If `opening` is unset, there is one where the observer is made for it, or where a width of its own is asked for.
    """
    rules = Rules.suited_to(spec, reward=None, **given)
    if rules.observation == "glimpse":  # which has room for one glimpse alone
        rules = replace(rules, opening_grid=None)
    if opening is None:
        fits = rules.budget >= rules.opening_tokens + rules.glimpse_tokens
        opening = rules.opening_tokens != rules.glimpse_tokens or (spec.opening_grid is not None and fits)
    rules = replace(rules, opening=opening)
    if rules.opening_tokens != rules.glimpse_tokens and not rules.opening_trimmed:
        rules.require_a_first_step()
    return rules


def pyramid_of(rules: Rules, setup: Setup) -> Any:
    """The action for each number that a policy may give, or None if it gives the actions themselves."""
    if rules.pyramid_levels is None:
        return None
    return pyramid_actions(rules.pyramid_levels, rules.pyramid_overlap, rules.glimpse_grid, rules.stop, setup.geometry)


def step_tokens(policy: Policy, rules: Rules) -> int:
    """How many patches each of a policy's steps senses, after any opening. A plan may be sensed in one."""
    policy = policy.innermost()
    return rules.budget if policy.plans_ahead and policy.glimpse_grid == 1 else rules.glimpse_tokens


def require_suited(policy: Policy, setup: Setup, budget: int | None = None) -> None:
    """Refuse to play a policy where its actions or its observations would mean something else."""
    needs = needs_of(policy)
    name = _name_of(policy)
    shared = _shared_settings(setup) | ({} if budget is None else {"budget": budget})
    model = shared.pop("model")
    if needs.get("model", model) not in (model, setup.spec.name):
        needed = getattr(needs["model"], "name", needs["model"])
        if needed == setup.spec.name:
            raise AVEError(
                f"{name} was trained with the model {needed}, whose weights have changed since. "
                "Pass the earlier ones as --model, or train it again."
            )
        raise AVEError(
            f"{name} was trained with the model {needed}, not with {setup.spec.name}. "
            "Pass that as --model, or train it with this one."
        )
    if needs.get("metric", shared["metric"]) != shared["metric"]:
        raise AVEError(
            f"{name} reads the map of a task scored by {needs['metric']}, not by {shared['metric']}. "
            "Pass that --task, or train it on this one."
        )
    for setting, actual in shared.items():
        if needs.get(setting, actual) != actual:
            raise AVEError(
                f"{name} needs {setting}={needs[setting]!r}, and this comparison has {actual!r}. "
                "Compare under its settings, or train it under these."
            )


def _name_of(policy: Policy) -> str:
    policy = policy.innermost()
    name = getattr(policy, "name", None)
    return name if isinstance(name, str) else type(policy).__name__


def _shared_settings(setup: Setup) -> dict[str, Any]:
    spec = setup.spec
    shared = {"model": ModelId.of(spec.name, spec.fingerprint), "metric": setup.task.metric, "fit": setup.fit}
    return shared | {name: getattr(spec, name) for name in SENSING}


def settings_of(env: Any) -> dict[str, Any]:
    """The `env_settings` for a policy that was trained in this environment, single or vector, with its wrappers.

    A wrapper that the referee can't reproduce is refused.
    """
    settings: dict[str, Any] = {}
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        if isinstance(env, PyramidActions | VectorPyramidActions):
            settings |= {"pyramid_levels": env.levels, "pyramid_overlap": env.overlap}
        # Stable-Baselines3's Monitor goes by its name, as importing that library takes seconds.
        elif not isinstance(env, (NoisySensor, VectorNoisySensor, *HARMLESS)) and type(env).__name__ != "Monitor":
            raise unknown_wrapper(env)
        env = env.env
    if not hasattr(env, "adapter"):
        raise AVEError(
            f"{type(env).__name__} is not one of AVE's environments. Pass one from gym.make or gym.make_vec."
        )
    episodes = env.adapter.episodes
    rules = episodes.rules
    settings |= {name: getattr(rules, name) for name in (*RULES, "budget")} | _shared_settings(episodes.setup)
    settings["opening_grid"] = rules.opening_grid or rules.glimpse_grid
    if episodes.perturbation:
        settings["noise"] = episodes.perturbation
    if rules.observation in FROM_PATCHES:  # which any observer can then be asked about
        del settings["model"]
    if rules.observation != "map":
        del settings["metric"]
    return settings


def unknown_wrapper(wrapper: object) -> AVEError:
    return AVEError(
        f"The referee can't reproduce the wrapper {type(wrapper).__name__}. "
        "Do its work in the `act` of your own Policy, and take the settings from the environment without it."
    )
