"""From a policy's name to a policy."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ave_agents.policies import Policy, StopWhenSure, model_of
from ave_agents.referee import ModelId, require_suited
from ave_agents.roster.names import (
    AGENTS,
    CONTROLS,
    METHODS,
    PLANNERS,
    POLICIES,
    REGISTERED,
    RESERVED,
    TUNED,
    factory_for,
    shipped_agents,
)
from ave_agents.tuning import Tuning
from ave_env.support import (
    BUILT_IN,
    AVEError,
    as_instance,
    built_in_name,
    digest,
    is_reference,
    load_attribute,
    parse_settings,
    require_choice,
    split_settings,
)

OTHERWISE = "a trained agent's path or hf-hub:REPOSITORY, module:attribute, shuffled:POLICY, or POLICY@CONFIDENCE"
Runs = dict[str | None, Policy]
"""The seeds of one policy by their folders' names, or a lone policy under None."""


class NamedObserver(NamedTuple):
    model: Any
    """An observer, or its name."""
    brought: bool
    """Whether the policy is a method, which always plays with it. Otherwise it is a stored agent's."""


class Roster:
    """Makes each named policy once. Without a `tuning`, and so without an observer, it offers only `observer_of`."""

    def __init__(self, tuning: Tuning | None = None) -> None:
        self.tuning = tuning
        self._made: dict[str, Runs] = {}
        self._loaded: dict[Any, Runs] = {}
        """Those that are the same for every observer, by their names or by what made them."""

    def with_tuning(self, tuning: Tuning) -> "Roster":
        """A roster for that tuning's setup, with the policies that this one has loaded."""
        roster = Roster(tuning)
        roster._loaded = self._loaded
        return roster

    def observer_of(self, given: Any) -> NamedObserver | None:
        """The observer that a policy names, if any. `given` is a name, a policy, or what makes one."""
        while isinstance(given, str) and (wrapped := _wrapped(given)):
            given = wrapped[0]
        if isinstance(given, str) and _built_in(given):
            return None  # These follow the comparison's observer.
        policy = next(iter(self._load(given).values())).innermost()
        if (model := model_of(policy)) is not None:
            return NamedObserver(model, brought=True)
        if hasattr(policy, "record") and isinstance(model := policy.env_settings.get("model"), ModelId):
            return NamedObserver(model.name, brought=False)
        return None

    def __getitem__(self, name: str) -> Policy:
        runs = self.runs(name)
        if None not in runs:
            raise AVEError(f"{name} holds several seeds, and one is needed here. Pass a folder inside it.")
        return runs[None]

    def runs(self, name: str) -> Runs:
        if name not in self._made:
            self._made[name] = self._make(name)
        return self._made[name]

    def admit(self, given: Any, name: str) -> Policy:
        """A policy, or what makes one, once it is ready to play here."""
        assert self.tuning
        policy = self._load(given, name)[None]
        if hasattr(policy, "named_modules"):  # a torch module, whose dropout would otherwise stay on
            policy.eval()  # type: ignore[attr-defined]
        require_suited(policy, self.tuning.setup)
        return policy

    def _make(self, name: str) -> Runs:
        assert self.tuning
        if wrapped := _wrapped(name):
            inner, wrap = wrapped
            return {run: wrap(policy) for run, policy in self.runs(inner).items()}
        if not (built_in := _built_in(name)):
            return {run: self.admit(policy, name) for run, policy in self._load(name).items()}
        word, settings = built_in
        if factory := factory_for(word, self.tuning.setup):
            return {None: self.admit(_with_settings(factory, word, settings), name)}
        if settings:
            raise AVEError(f"The policy {word} takes no parameters.")
        return {None: TUNED[word](self.tuning)} if word in TUNED else self._make(str(self._shipped(word)))

    def _shipped(self, word: str) -> Path:
        assert self.tuning
        shipped = shipped_agents(self.tuning.setup)
        for algorithm in AGENTS[word]:
            if algorithm in shipped:
                return shipped[algorithm]
        kind = "trained" if word == "agent" else word
        raise AVEError(
            f"No {kind} agent ships for {self.tuning.setup.spec.name} with this task and min_side. "
            "Train one with `ave train-agent`."
        )

    def _load(self, given: Any, name: str | None = None) -> Runs:
        if not isinstance(given, str | type):
            return {None: as_instance(given, Policy, name or getattr(given, "__name__", type(given).__name__))}
        if given not in self._loaded:
            if isinstance(given, str):
                self._loaded[given] = _named(given)
            else:
                self._loaded[given] = {None: as_instance(given, Policy, given.__name__)}
        return self._loaded[given]


def _built_in(name: str) -> tuple[str, str] | None:
    """The word and the settings of a built-in name, in any case. One that is also a path is refused."""
    if name in REGISTERED or not (bare := built_in_name("policy", name, RESERVED)):
        return None
    word, settings = split_settings(bare)
    return (word.lower(), settings) if word.lower() in RESERVED else None


def _wrapped(name: str) -> tuple[str, Callable[[Policy], Policy]] | None:
    """For `shuffled:NAME` and `NAME@0.8`, the name within, and what is made of that policy."""
    prefix, _, inner = name.partition(":")
    if name not in REGISTERED and prefix.lower() in CONTROLS:
        return inner or "ppo", CONTROLS[prefix.lower()]
    inner, _, threshold = name.rpartition("@")
    if inner and threshold.replace(".", "", 1).isdecimal():
        return inner, partial(StopWhenSure, threshold=float(threshold))
    return None


def _named(name: str) -> Runs:
    """A user's own (registered, stored, or in a module), or a shipped method."""
    if method := built_in_name("policy", name, METHODS):
        return {None: _shipped_method(method.lower())}
    bare_name, settings = split_settings(built_in_name("policy", name, REGISTERED) or name)
    if factory := REGISTERED.get(bare_name) or REGISTERED.get(bare_name.lower()):
        return {None: _with_settings(factory, bare_name, settings)}
    if name.startswith("hf-hub:") or Path(name).expanduser().exists():
        return _stored(name)
    if not is_reference(bare_name):
        require_choice("policy", bare_name, [*RESERVED, *METHODS, *REGISTERED], OTHERWISE)
    return {None: _with_settings(load_attribute(bare_name), bare_name, settings)}


def _shipped_method(name: str) -> Policy:
    from elastic_model.storage import WEIGHTS  # which loads torch

    require_choice("shipped method", name, METHODS)  # None takes settings.
    policy = _policy_in(WEIGHTS / name, str(WEIGHTS / name))
    policy.model = BUILT_IN + name
    return policy


def _stored(name: str) -> Runs:
    """The policies in a folder that a training command wrote."""
    from ave_agents.trained import finished_runs  # which loads torch
    from elastic_model.storage import stored_folder

    runs = finished_runs(stored_folder(name))
    return {run: _policy_in(folder, name if run is None else str(folder)) for run, folder in runs.items()}


def _policy_in(folder: Path, name: str) -> Policy:
    from ave_agents.trained import load_agent, method_in

    method = method_in(folder)
    if method is None or method.get("policy") == "agent":
        return load_agent(name)
    require_choice(f"policy in {name}", method.get("policy"), PLANNERS)
    heuristic = POLICIES[method["policy"]]()
    heuristic.model = name
    return heuristic


def _with_settings(factory: Callable[..., Policy], name: str, text: str) -> Policy:
    """`name` and `text` are the two halves of `greedy:power=1`."""
    if not text:
        return as_instance(factory, Policy, name)
    settings = parse_settings(name, text)
    try:
        inspect.signature(factory).bind(**settings)
    except TypeError as error:
        raise AVEError(f"{name} can't be made with {text}: {error}.") from None
    policy = as_instance(factory(**settings), Policy, name)
    # A fingerprint that is the class's own would be the same for every value.
    if policy.fingerprint:
        vars(policy)["fingerprint"] = digest(policy.fingerprint, settings)
    return policy
