"""Evaluation as a library."""

import json
import sys
from dataclasses import dataclass

import matplotlib
import numpy as np
import pytest

from ave_agents import Planner, Policy, register_policy
from ave_agents.roster.names import POLICIES
from ave_env import AVEError, Layout, Needle
from ave_env.geometry.boxes import centred, split
from ave_env.geometry.layouts import central_layout
from ave_env.scenes.opening import open_scenes
from ave_scenarios import Results, evaluate
from blobs import Blobs, ColourMapper
from helpers import ROOT, ave, read_csv


@dataclass
class Staring(Policy):
    zoom: float = 0.0

    def act(self, observation):
        return np.tile([0, 0, self.zoom], (self.briefing.count, 1))


@dataclass(frozen=True)
class Corner(Planner):
    side: float = 0.5

    def plan(self, briefing):
        return Layout.repeat(np.array([[0, 0, self.side]]), briefing.count)


@pytest.fixture
def own_names():
    before = dict(POLICIES)
    yield
    POLICIES.clear()
    POLICIES.update(before)


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(AVEError, match="Did you mean 'budgets'"):
        evaluate("needle", budget=16)


def test_it_prints_and_writes_nothing_and_its_files_are_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    style = dict(matplotlib.rcParams)
    results = evaluate(data="needle", policies=["grid", "ppo"], budgets=[16, 8], limit=12)
    assert not list(tmp_path.iterdir())
    results.write("library")
    assert not capsys.readouterr().out and dict(matplotlib.rcParams) == style
    assert results.figures["accuracy"]._repr_png_().startswith(b"\x89PNG")
    monkeypatch.setattr(Results, "figures", {})
    assert (
        ave(
            "compare",
            "--data",
            "needle",
            "--policies",
            "grid,ppo",
            "--budgets",
            "8,16",
            "--limit",
            12,
            "--out",
            "command",
        )
        == 0
    )
    for name, rows in (("results", results.rows), ("differences", results.differences), ("scenes", results.outcomes)):
        assert (stored := read_csv(tmp_path / f"library/{name}.csv")) == read_csv(tmp_path / f"command/{name}.csv")
        assert [list(row) for row in rows] == [list(row) for row in stored]
    assert str(results) in capsys.readouterr().out and results._repr_html_().count("<tr>") == 5
    assert evaluate(repeat="library").rows == results.rows


def test_it_takes_objects_and_dataclass_policies_are_told_apart(observer, folders):
    policies = [Staring(-1), Staring(-1), Staring(1), Corner, "grid"]
    results = evaluate(open_scenes(folders), model=observer, policies=policies, budgets=4)
    assert [row["policy"] for row in results.rows] == ["Staring 1", "Staring 2", "Staring 3", "Corner", "grid"]
    first, same, closer, _, grid = np.reshape([row["confidence"] for row in results.outcomes], (5, -1)).tolist()
    assert first == same == grid != closer
    assert evaluate(folders, model=observer, policies={"mine": Corner()}, budgets=4).rows[0]["policy"] == "mine"


def test_a_subclass_never_shares_its_parents_finished_batches(own_names, tmp_path):
    class Aimed(POLICIES["grid"]):
        privileged = True

        def plan(self, briefing):
            targets = [np.argwhere(scene[..., 0] > 180).mean(0)[::-1] / 128 for scene in briefing.scenes]
            return Layout.full(split(centred(np.array(targets), np.full(briefing.count, 1 / 8)), 2))

    register_policy("aimed", Aimed)
    run = {"data": Needle("val", distractors=0), "budgets": 16, "limit": 20, "out": tmp_path}
    assert evaluate(policies="grid", **run).rows[0]["score"] < 60 < evaluate(policies="aimed", **run).rows[0]["score"]
    assert Aimed.fingerprint is None


def test_a_planner_past_the_zoom_limit_is_marked_everywhere(observer, folders, tmp_path):
    run = {"model": observer, "policies": {"wide": Corner(1 / 32), "close": Corner(1 / 40)}, "budgets": 4}
    results = evaluate(folders, out=tmp_path, **run)
    for file in ("results.md", "results.tex", "report.html", "accuracy.svg"):
        text = (tmp_path / file).read_text()
        assert "close (past the zoom limit)" in text and "wide (past" not in text
    assert json.loads((tmp_path / "run.json").read_text())["notes"] == results.notes
    assert any(note.startswith("close sensed patches under min_side") for note in results.notes)
    assert "zoom limit" not in str(evaluate(folders, min_side=1 / 40, **run))


@pytest.mark.parametrize(
    "setting",
    [
        {"model": "canvas:x"},
        {"model": "needle:x"},
        {"data": "canvas:x"},
        {"tune_on": "nearest:x"},
        {"task": "canvas:x"},
        {"judge": "needle.py:x"},
        {"policies": "stitched:x"},
        {"policies": "grid, SHUFFLED:shuffled:canvas:x@0.5"},
        {"policies": ["canvas:x"]},
        {"model": "canvas:needle:x"},
    ],
)
def test_a_record_imports_nothing_wherever_the_name_stands(setting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for module in ("canvas", "stitched", "nearest", "needle"):
        (tmp_path / f"{module}.py").write_text("open('imported', 'w')\nraise SystemExit")
    record = json.loads((ROOT / "tests/formats/1/run.json").read_text())
    record["settings"] |= setting
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert ave("compare", "--repeat", "run.json") == 2
    with pytest.raises(AVEError):
        evaluate(repeat="run.json")
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize("task", ["search", "segment", "reconstruct"])
def test_every_policy_plays_every_task_and_the_report_is_drawn(task, tmp_path, monkeypatch):
    policies = ["grid", "central", "edge", "edge:glimpses=true", "greedy", "fixed", "zoom", "shuffled:greedy", "oracle"]
    model = None if task == "reconstruct" else ColourMapper()
    run = {"task": task, "model": model, "budgets": 16, "tune_on": Blobs(3), "tune_on_all": True, "batch": 4}
    results = evaluate(Blobs(6), policies=policies, **run)
    scores = {row["policy"]: row["score"] for row in results.rows}
    assert list(scores) == policies and scores["oracle"] > scores["shuffled:greedy"]
    run["out"] = tmp_path
    drawn = evaluate(Blobs(6), policies="greedy,grid", **run)
    assert (tmp_path / "groups.csv").exists() == (task == "search") and (tmp_path / "gallery.png").exists()
    monkeypatch.setattr(Results, "_write", lambda *_: None)
    assert evaluate(Blobs(6), policies="greedy,grid", **run).rows == drawn.rows


def test_greedy_finds_what_a_grid_and_its_own_shuffled_boxes_miss():
    run = {"task": "search", "model": ColourMapper(), "budgets": 24}
    results = evaluate(Blobs(80, side=8), policies="greedy,grid,shuffled:greedy", **run)
    assert all(row["ci_high"] < -5 for row in results.differences[:2])


def test_a_quadtrees_cells_can_be_whole_glimpses_that_are_encoded_apart():
    run = {"task": "search", "model": (observer := ColourMapper()), "budgets": 28, "trajectories": True}
    steps = evaluate(Blobs(1), policies="central:glimpses=true", **run).trajectories.to_pylist()
    assert [step["boxes"] for step in steps] == split(central_layout(7), 2).tolist() and observer.encoded == 7
