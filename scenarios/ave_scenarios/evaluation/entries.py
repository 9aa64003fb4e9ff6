"""From whatever a user passes as `policies` and `model` to who plays with which observer."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ave_agents.policies import Policy, seen_by
from ave_agents.roster import Roster, usual_policies
from ave_agents.tuning import Tuning
from ave_env.episodes import Setup, usual_budgets
from ave_env.scenes import SceneSource
from ave_env.support import BUILT_IN, AVEError, as_instance, fresh_copy, require_choice, weights_hash, without_code_from
from ave_env.tasks import resolve_task
from ave_scenarios.evaluation.settings import Comparison, budget_list, listed

Seeds = dict[str | None, Any]
"""A policy or its name, under None, or each of a list of seeds under its place."""
Opener = Callable[[Any], Setup]
"""From a model, or None for the task's default, to its setup."""


class Entry(NamedTuple):
    """One policy at one budget."""

    name: str
    policy: Policy
    budget: int
    setup: Setup
    """The one that it plays in."""
    run: str | None = None
    """Which of a method's seeds this is."""
    is_method: bool = False
    """Whether it brought its own observer."""
    judge: Setup | None = None
    """Another, which scores the same boxes."""

    @property
    def scorer(self) -> Setup:
        return self.judge or self.setup

    @property
    def fingerprint(self) -> str | None:
        return self.policy.fingerprint or weights_hash(self.policy)

    def identity(self) -> dict[str, Any]:
        """All about it that decides its outcomes, by the names that a message gives them."""
        policy = self.policy
        task = self.setup.task
        facts: dict[str, Any] = {
            "the policy": [type(policy).__qualname__, self.fingerprint],
            "the policy's settings": [_parameters(policy), repr(policy.env_settings)],
            "the budget": self.budget,
            "the task": [task.metric, task.fingerprint, _parameters(task)],
        }
        for role, setup in {"the model": self.setup, "the judge": self.scorer}.items():
            spec = setup.spec
            facts[role] = spec.fingerprint
            sensing = [spec.resampling, setup.fit, setup.precision, spec.glimpse_grid, spec.opening_grid]
            facts[f"{role}'s settings"] = [*sensing, setup.non_default_settings]
        return facts


def _parameters(thing: object) -> dict[str, Any]:
    """Its plain attributes, which tell apart two objects whose class has one fingerprint for all."""
    plain = str | int | float | list | tuple
    return {name: repr(value) for name, value in vars(thing).items() if name[0] != "_" and isinstance(value, plain)}


class UnsuitedModelError(AVEError):
    """The observer loaded, and can't do this task on these scenes."""


def entries_of(
    settings: Comparison, source: SceneSource, open_setup: Opener, tune_on: SceneSource | None, with_usual: bool
) -> list[Entry]:
    """In the order of the rows: each shared observer's, and then its judge's.

    A method plays once, with its own observer, and stands among the first shared observer's rows.
    The usual policies play if none are given, and `with_usual` before those that are.
    """
    budgets_by_name, budgets = _budgets(settings.budgets)
    roster = Roster()
    setup_of = _once_each(open_setup)
    given = {} if settings.policies is None else _by_name(settings.policies, settings.names)
    methods = {name: found for name, seeds in given.items() if (found := _own_setups(name, seeds, roster, setup_of))}
    method_setups = [setup for own in methods.values() for setup in own.values()]
    if given and len(methods) == len(given) and not with_usual:
        shared = method_setups[:1]
    elif settings.model is None:
        shared = [_default_setup(settings, source, given, roster, setup_of, method_setups)]
    else:
        shared = [setup_of(model) for model in listed(settings.model, "--model")]
        if len({setup.spec.name for setup in shared}) < len(shared):
            raise AVEError("Two of the models have the same name, so their rows can't be told apart. Rename one.")
    judge = None if settings.judge is None else open_setup(settings.judge)
    budgets = budgets or list(usual_budgets(shared[0], settings.glimpse_grid, settings.opening_grid))
    rosters = {
        setup: roster.with_tuning(Tuning(setup, tune_on, settings.tune_on_all)) for setup in (*shared, *method_setups)
    }

    entries: list[Entry] = []
    for setup in shared:
        rows = []
        players = given
        if with_usual or not given:
            players = _by_name({name: BUILT_IN + name for name in usual_policies(setup)}, settings.names) | given
        for name in budgets_by_name:
            require_choice("policy in budgets", name, players)
        for name, seeds in players.items():
            if name in methods and setup is not shared[0]:
                continue
            for seed, policy in seeds.items():
                own = methods[name][seed] if name in methods else setup
                runs = _runs(rosters[own], name, seed, policy)
                # Each has a copy, so that no policy gains by what it remembers of the same scenes in another row.
                rows += [
                    Entry(name, fresh_copy(each, [own.observer, seen_by(each)]), budget, own, run, name in methods)
                    for budget in budgets_by_name.get(name, budgets)
                    for run, each in runs.items()
                ]
        entries += rows
        if judge:
            entries += [entry._replace(judge=judge) for entry in rows]
    return entries


def _budgets(given: Any) -> tuple[dict[str, list[int]], list[int]]:
    """Those of particular policies, by their names, and those of the rest. Either may be empty."""
    if isinstance(given, Mapping):
        return {name: budget_list(own) for name, own in given.items()}, []
    return {}, [] if given is None else budget_list(given)


def _once_each(open_setup: Opener) -> Opener:
    setups: dict[str | int, Setup] = {}

    def setup_of(model: Any) -> Setup:
        key = os.fspath(model) if isinstance(model, str | os.PathLike) else id(model)
        if key not in setups:
            setups[key] = open_setup(model)
        return setups[key]

    return setup_of


def _own_setups(name: str, seeds: Seeds, roster: Roster, setup_of: Opener) -> dict[str | None, Setup]:
    """For each seed of a method. A policy that brings no observer has none."""
    named = {seed: roster.observer_of(policy) for seed, policy in seeds.items()}
    models = {seed: observer.model for seed, observer in named.items() if observer and observer.brought}
    if 0 < len(models) < len(seeds):
        raise AVEError(f"Only some seeds of {name} bring an observer. Give each its `model`, or none.")
    return {seed: setup_of(model) for seed, model in models.items()}


def _default_setup(
    settings: Comparison,
    source: SceneSource,
    given: Mapping[str, Seeds],
    roster: Roster,
    setup_of: Opener,
    method_setups: Sequence[Setup],
) -> Setup:
    """The observer that the stored agents agree on, or the task's default, or else the one that a method brings."""
    observers = [roster.observer_of(policy) for seeds in given.values() for policy in seeds.values()]
    trained_with = {observer.model for observer in observers if observer and not observer.brought}
    if len(trained_with) == 1:
        (model,) = trained_with
        default = resolve_task(settings.task, source).default_model(source)
        if hasattr(default, "spec") and default.spec.name == model:
            return setup_of(None)  # A user's task made this observer, and no name would load it.
        try:
            with without_code_from("A stored agent", {"model": model}):
                return setup_of(model)
        except AVEError as error:
            raise AVEError(f"Without --model, the agents play with {model}, as in their training. {error}") from None
    try:
        return setup_of(None)
    except UnsuitedModelError as error:
        if len(set(method_setups)) == 1:
            return method_setups[0]
        if method_setups:
            choices = ", ".join(dict.fromkeys(setup.spec.name for setup in method_setups))
            raise AVEError(f"The methods' observers differ: {choices}. Name the other rows' with --model.") from error
        raise


def _runs(roster: Roster, name: str, seed: str | None, given: Any) -> dict[str | None, Policy]:
    """A name may stand for a folder of seeds."""
    if not isinstance(given, str):
        return {seed: roster.admit(given, name)}
    return roster.runs(given) if seed is None else {seed: roster[given]}


def _by_name(policies: Any, chosen_names: str | Sequence[str] | None) -> dict[str, Seeds]:
    """By the name that reports call each."""
    if isinstance(policies, Mapping):
        given = listed(list(policies.values()), "--policies")
        called = list(policies)
    else:
        given = listed(policies, "--policies")
        own = [_own_name(each) for each in given]
        called = [f"{name} {own[: n + 1].count(name)}" if own.count(name) > 1 else name for n, name in enumerate(own)]
    called = [str(name) for name in (called if chosen_names is None else listed(chosen_names, "--names"))]
    if not len(set(called)) == len(called) == len(given):
        raise AVEError(f"--names needs {len(given)} different names, one for each policy, in their order.")
    return {name: _seeds(policy, name) for name, policy in zip(called, given, strict=True)}


def _seeds(given: Any, name: str) -> Seeds:
    """Whatever makes a policy is called once, so that a method and its observer belong together."""
    several = isinstance(given, list | tuple)
    seeds: Seeds = {str(place): each for place, each in enumerate(listed(given, name))} if several else {None: given}
    return {seed: each if isinstance(each, str) else as_instance(each, Policy, name) for seed, each in seeds.items()}


def _own_name(policy: Any) -> str:
    if isinstance(policy, list | tuple):
        return _own_name(listed(policy, "A method's list of seeds")[0])
    return policy if isinstance(policy, str) else getattr(policy, "__name__", type(policy).__name__)
