"""Methods, and rows that are compared across observers."""

import json
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from ave_agents import Planner, Policy
from ave_env import AVEError, Belief, Layout, ObserverSpec, Task
from ave_env.support import fresh_copy
from ave_scenarios import evaluate
from blobs import Blobs, ColourMapper
from elastic_model import make_observer, save_model
from helpers import CLASSES, ROOT, ave, read_csv, tiny_model

pytestmark = pytest.mark.usefixtures("without_figures")


class MeanColour(torch.nn.Module):
    """Right on every scene of `folders`, and with no fingerprint."""

    spec = ObserverSpec("mean-colour", CLASSES, patch_size=4, scene_size=48)

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.eye(3).flip(0))

    def observe(self, patches, boxes, mask, *, tokens=False):
        return Belief((patches.float().mean((2, 3)) * mask[..., None]).sum(1) @ self.weight / 255)

    def gflops(self, counts):
        return 1e-9 * counts


class Whole(Planner):
    def __init__(self, model=None):
        self.model = model

    def plan(self, briefing):
        return Layout.repeat(np.array([[0, 0, 1]]), briefing.count)


def test_a_method_has_one_row_with_its_own_observer_and_pairs_with_every_other(folders, observer, tmp_path):
    other = make_observer(tiny_model(seed=3), "other")
    policies = {"ours": Whole(MeanColour()), "grid": "grid"}
    results = evaluate(folders, model=[observer, other], policies=policies, budgets=4, out=tmp_path)
    names = ["mean-colour", observer.spec.name, "other"]
    assert [(row["model"], row["policy"]) for row in results.rows] == list(
        zip(names, ["ours", "grid", "grid"], strict=True)
    )
    scores = {row["model"]: row["score"] for row in results.rows}
    assert scores["mean-colour"] == 100 > scores["other"] and len(results.differences) == 3
    for row in results.differences:
        assert row["difference"] == pytest.approx(scores[row["model"]] - scores[row["baseline_model"]])
        assert not row["same_layouts"]
    assert "minus ours" in str(results) and f"{scores['other'] - 100:+.1f} (" in str(results)


def test_where_the_default_observer_does_not_suit_the_others_play_with_the_methods(folders, monkeypatch):
    monkeypatch.setattr(Task, "default_model", lambda *_: "needle-vit")
    results = evaluate(folders, policies=["grid", Whole(MeanColour())], budgets={"grid": 4, "Whole": [1, 2]})
    assert [(row["model"], row["budget"]) for row in results.rows] == [("mean-colour", n) for n in (4, 1, 2)]
    with pytest.raises(AVEError, match="with --model"):
        evaluate(folders, policies=["grid", Whole(MeanColour()), Whole(MeanColour())])


def test_the_seeds_of_a_method_each_play_with_their_own_observer_and_no_other_loads(folders):
    wrong = MeanColour()
    wrong.weight.data = wrong.weight.data.roll(1, 0)
    results = evaluate(folders, model="no-such-model", policies=[[Whole(MeanColour()), Whole(wrong)]], budgets=1)
    assert [row["score"] for row in results.seeds] == [100, 0] and len(results.rows) == 1


def test_weights_stand_in_for_a_fingerprint_but_reuse_nothing(folders, tmp_path):
    def fingerprint(observer):
        results = evaluate(folders, model=observer, policies="grid", budgets=1, out=tmp_path)
        return results.record["fingerprints"]["model mean-colour"]

    changed = MeanColour()
    changed.weight.data[0, 0] += 1e-3
    assert fingerprint(MeanColour()) == fingerprint(MeanColour()) != fingerprint(changed)
    assert not (tmp_path / "progress").exists()


def test_without_a_model_the_stored_agents_observer_plays(folders, model_path, tmp_path, capsys):
    briefly = "--steps", 32, "--rollout", 32, "--batch", 16, "--n-envs", 4, "--observation", "token_features"
    assert ave("train-agent", "--data", folders, "--model", model_path, *briefly, "--out", tmp_path) == 0
    run = {"policies": ["grid", tmp_path], "budgets": 8, "allow_seen": True}
    assert {row["model"] for row in evaluate(folders, **run).rows} == {str(model_path)}
    save_model(tiny_model(seed=3), tmp_path / "other")
    with pytest.raises(AVEError) as refusal:
        evaluate(folders, model=tmp_path / "other", **run)
    assert str(model_path) in str(refusal.value) and str(tmp_path / "other") in str(refusal.value)


def test_a_stored_agent_cannot_name_code_as_its_observer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "planted.py").write_text("open('imported', 'w')")
    file = shutil.copytree(ROOT / "tests/formats/1/agent", tmp_path / "mine") / "agent.json"
    record = json.loads(file.read_text())
    record["model"] = {"name": "planted:x", "fingerprint": "0" * 16}
    file.write_text(json.dumps(record))
    with pytest.raises(AVEError):
        evaluate("needle", policies="mine", limit=2)
    assert not (tmp_path / "imported").exists()


class Remembering(Planner):
    """It spends a token for each time that it, or an object that it shares a memory with, has played."""

    def __init__(self):
        self.memory = {"lock": threading.Lock(), "plays": []}

    def plan(self, briefing):
        self.memory["plays"].append(1)
        return Layout.repeat(np.tile([0, 0, 1], (len(self.memory["plays"]), 1)), briefing.count)


def test_no_row_gains_by_what_a_policy_remembers_of_another(folders, observer):
    policy = Remembering()
    results = evaluate(folders, model=observer, policies=[policy, policy], budgets=[4, 8])
    assert [row["tokens"] for row in results.rows] == [1] * 4 and not policy.memory["plays"]


def test_a_copy_of_a_method_shares_only_its_observer():
    class Joint(Policy, torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = MeanColour()
            self.own = torch.nn.Linear(1, 1)
            self.last = 2 * self.own.weight  # which `deepcopy` refuses

    method = Joint()
    copy = fresh_copy(method, [method.model])
    assert copy.model is method.model is not None
    assert copy.own.weight is not method.own.weight and torch.equal(copy.own.weight, method.own.weight)


def test_the_same_layouts_differ_by_exactly_nothing():
    results = evaluate("needle", policies="grid,central,random", budgets=16, limit=40)
    same, other, _ = results.differences
    assert [same[name] for name in ("same_layouts", "difference", "ci_low", "ci_high")] == [True, 0, 0, 0]
    assert not other["same_layouts"] and other["ci_low"] < other["ci_high"]
    assert str(results).count("0 (same layouts)") == 1


def test_a_wide_opening_sets_the_budgets_and_is_replayed_as_it_was_cut(tmp_path):
    observer = ColourMapper()
    observer.spec = replace(observer.spec, glimpse_grid=2, opening_grid=5)
    run = {"task": "search", "model": observer, "policies": "greedy,grid", "trajectories": True}
    results = evaluate(Blobs(6), judge=observer, batch=2, out=tmp_path, **run)
    played, judged = np.split(np.array([row["score"] for row in results.rows]), 2)
    assert [row["tokens"] for row in results.rows[:3]] == [33, 49, 73] and played.tolist() == judged.tolist()
    assert [len(step["boxes"]) for step in results.trajectories.to_pylist()[:3]] == [25, 4, 4]
    narrow = evaluate(Blobs(2), opening_grid=3, **run)
    assert [len(step["boxes"]) for step in narrow.trajectories.to_pylist()[:3]] == [9, 4, 4]
    assert read_csv(tmp_path / "steps.csv")[0]["tokens"] == "25"
