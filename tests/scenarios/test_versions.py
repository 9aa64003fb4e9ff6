"""What was stored while a short name meant one version still finds it once the name has moved on."""

import json
import shutil

import gymnasium as gym
import pytest

from ave_agents import load_agent, settings_of
from ave_agents.policies import Random
from ave_env import AVEError
from ave_scenarios import evaluate
from ave_scenarios.view.session import Session
from ave_scenarios.view.settings import Settings
from elastic_model import load_observer, make_observer, save_model
from elastic_model.observers import loading
from elastic_model.storage import names, versions
from helpers import ave, read_csv, tiny_model

SHORT = "elastic-vit-b"
FIRST, SECOND = BOTH = (f"{SHORT}-v1", f"{SHORT}-v2")
TRAINING = ("--budget", 8, "--steps", 16, "--n-envs", 2, "--rollout", 16, "--batch", 8, "--device", "cpu")
ADAPTING = ("--model", SHORT, "--steps", 2, "--batch", 2, "--rank", 2, "--precision", "float32", "--device", "cpu")


def fingerprint(name):
    return load_observer(name).spec.fingerprint


@pytest.fixture(scope="module")
def stored(tmp_path_factory, folders):
    """A folder of what was made with the first of two tiny versions. The short name now means the second."""
    root = tmp_path_factory.mktemp("versions")
    with pytest.MonkeyPatch.context() as patch:
        for seed, version in enumerate(BOTH):
            save_model(tiny_model(seed=seed), root / version)
        for module in (names, versions):
            patch.setattr(module, "WEIGHTS", root)
        for module in (names, versions, loading):
            patch.setattr(module, "VERSIONS", BOTH)
        patch.setitem(versions.SHIPPED, SHORT, FIRST)
        data = "--data", folders
        assert ave("train-agent", *data, *TRAINING, "--observation", "token_features", "--out", root / "agent") == 0
        assert ave("transfer", *data, "--out", root / "head") == 0
        assert ave("adapt", *data, *ADAPTING, "--out", root / "adapter") == 0
        compare = "compare", *data, "--budgets", 8, "--policies"
        assert ave(*compare, f"grid,{root / 'agent'}", "--out", root / "with-agent") == 0
        assert ave(*compare, "grid,zoom", "--tune-on", folders, "--trajectories", "--out", root / "plain") == 0
        assert ave("elasticity", *data, "--experiments", "scarce", "--points", 2, "--out", root / "sweep") == 0
        session = Session(Settings(data=str(folders), out=root))
        session.restart()
        session.save()
        patch.setitem(versions.SHIPPED, SHORT, SECOND)
        yield root


@pytest.mark.parametrize("prefix", ["", "split:", "apart:split:", "canvas:"])
def test_a_version_is_found_by_its_fingerprint_behind_any_prefix(stored, prefix):
    assert fingerprint(prefix + SHORT) == fingerprint(prefix + SECOND) != fingerprint(prefix + FIRST)
    for version in BOTH:
        assert versions.version_with(prefix + SHORT, fingerprint(prefix + version)) == prefix + version
    assert versions.version_with(prefix + SECOND, fingerprint(prefix + FIRST)) is None
    assert versions.version_with(prefix + SHORT, "0" * 16) is None


@pytest.mark.parametrize("model", [(), ("--model", SHORT)])
def test_an_agent_and_its_rivals_play_with_the_agents_version(stored, folders, tmp_path, capsys, model):
    policies = f"grid,{stored / 'agent'}"
    assert ave("compare", "--data", folders, "--budgets", 8, "--policies", policies, *model, "--out", tmp_path) == 0
    assert read_csv(tmp_path / "results.csv") == read_csv(stored / "with-agent/results.csv")
    assert json.loads((tmp_path / "run.json").read_text())["fingerprints"][f"model {SHORT}"] == fingerprint(FIRST)
    assert f"{SHORT} stands for {FIRST}" in capsys.readouterr().out


def test_with_nothing_stored_the_short_name_is_the_current_version(stored, folders):
    results = evaluate(folders, policies="grid", budgets=4)
    assert results.record["fingerprints"][f"model {SHORT}"] == fingerprint(SECOND)
    assert not any("stands for" in note for note in results.notes)


def test_a_policy_from_python_finds_its_version(stored, folders):
    env = gym.make("ave_env:AVE/ImageNet-v0", data=folders, model=FIRST, budget=8, observation="token_features")
    declared = type("Declared", (Random,), {"env_settings": settings_of(env)})
    for policy in (load_agent(stored / "agent"), declared, f"shuffled:{stored / 'agent'}@0.9"):
        results = evaluate(folders, policies=[policy], budgets=8)
        assert results.record["fingerprints"][f"model {SHORT}"] == fingerprint(FIRST)


def test_neither_a_versioned_name_nor_a_users_own_weights_give_way(stored, folders):
    for model in (SECOND, make_observer(tiny_model(seed=5), SHORT)):
        with pytest.raises(AVEError, match=f"trained with the model {FIRST}"):
            evaluate(folders, model=model, policies=str(stored / "agent"), budgets=8)


@pytest.mark.parametrize(
    ("command", "run", "table"), [("compare", "plain", "results"), ("elasticity", "sweep", "scarce")]
)
def test_a_repeated_run_has_its_own_version_and_tuning(stored, tmp_path, capsys, monkeypatch, command, run, table):
    monkeypatch.setattr("ave_agents.tuning.tuned.LayoutScorer", None)  # so that tuning again would fail
    assert ave(command, "--repeat", stored / run, "--out", tmp_path) == 0
    assert read_csv(tmp_path / f"{table}.csv") == read_csv(stored / run / f"{table}.csv")
    said = capsys.readouterr()
    assert f"stands for {FIRST}" in said.out and "differs" not in said.err


def test_the_viewer_replays_and_watches_with_the_version_needed(stored, folders):
    replays = (Settings(replay=stored / file) for file in ("episode-001.json", "plain/trajectories.parquet"))
    for settings in (*replays, Settings(data=str(folders), policy=f"grid,{stored / 'agent'}")):
        session = Session(settings)
        session.restart()
        assert (session.stage.setup.spec.fingerprint, session.message) == (fingerprint(FIRST), "")


def test_training_resumes_with_the_version_that_it_began_with(stored, folders, tmp_path):
    commands = {"agent": ("train-agent", *TRAINING, "--observation", "token_features"), "adapter": ("adapt", *ADAPTING)}
    for name, command in commands.items():
        assert ave(*command, "--data", folders, "--out", shutil.copytree(stored / name, tmp_path / name)) == 0
    assert load_agent(tmp_path / "agent").record["model"]["fingerprint"] == fingerprint(FIRST)
    assert fingerprint(tmp_path / "adapter") == fingerprint(stored / "adapter")


def test_heads_and_adapters_rest_on_the_first_version(stored, folders, tmp_path):
    assert ave("adapt", "--data", folders, *ADAPTING, "--start", stored / "adapter", "--out", tmp_path / "more") == 0
    seen = "--policies", stored / "agent", "--budgets", 8
    assert ave("transfer", "--data", folders, *seen, "--out", tmp_path / "head") == 0
    for folder in (stored / "head", stored / "adapter", tmp_path / "more", tmp_path / "head"):
        assert json.loads((folder / "model.json").read_text())["base"]["name"] == FIRST
        assert load_observer(folder).spec.fingerprint not in map(fingerprint, BOTH)
