"""The examples and the README's Python run, and do what they say."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from ave_scenarios import evaluate
from helpers import ROOT, ave, class_folders, read_csv


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(ROOT / "examples")
    monkeypatch.setattr(sys, "path", list(sys.path))
    return run


def test_own_policy_is_significantly_better(example, tmp_path):
    flags = "--budgets", 16, "--limit", 60, "--out", tmp_path
    assert ave("compare", "--data", "needle", "--policies", "grid,own_policy:Reddest", *flags) == 0
    (row,) = read_csv(tmp_path / "differences.csv")
    assert float(row["ci_low"]) > 40 and float(row["p"]) < 0.001


def test_plain_pytorch_learns(example):
    assert int(re.findall(r"(\d+)%", example("plain_pytorch.py", 70))[-1]) > 50


def test_own_classifier_learns(example):
    assert int(re.findall(r"(\d+)% right", example("own_classifier.py", 140))[-1]) > 50  # Chance is 10.


def test_own_parts_work_in_python_and_in_commands(example, tmp_path):
    assert "score 1" in example("own_parts.py")
    assert ave("compare", "--data", "own_parts:Swatches", "--model", "own_parts:MeanColour", "--out", tmp_path) == 0
    assert {row["score"] for row in read_csv(tmp_path / "results.csv")} == {"100"}
    parts = "--data", "own_parts:Swatches", "--model", "own_parts:MeanColour", "--reward", "own_parts:probability_gain"
    assert ave("train-agent", *parts, "--steps", 128, "--rollout", 128, "--batch", 64, "--out", tmp_path / "a") == 0


def test_own_classes_go_from_folders_to_a_comparison(model_path, tmp_path):
    class_folders(tmp_path / "data/train")
    class_folders(tmp_path / "data/val", 6)  # of which the first 4 of each class are left out, as copies
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    arguments = ROOT / "examples/own_classes.sh", tmp_path / "data", tmp_path, model_path
    arguments += "--imitate", "32", "--steps", "128", "--rollout", "128", "--batch", "64"
    subprocess.run(["bash", *arguments], check=True, env=os.environ | path)
    assert [row["n"] for row in read_csv(tmp_path / "compare/results.csv")] == ["6"] * 6


def test_own_task_runs_in_an_environment_in_evaluate_and_in_training(example, tmp_path):
    assert "'score': True" in example("own_task.py")
    rows = evaluate("own_task:Dots", task="own_task:Count", policies="grid", budgets=[4, 64]).rows
    assert [(row["metric"], row["score"]) for row in rows] == [("exact", 0), ("exact", 100)]
    own = "--task", "own_task:Count", "--data", "own_task:Dots"
    assert ave("train-agent", *own, "--steps", 128, "--rollout", 128, "--batch", 64, "--out", tmp_path) == 0
    scoring = "compare", *own, "--policies", tmp_path, "--budgets", 16, "--out", tmp_path / "scored"
    assert [ave(*scoring), ave(*scoring, "--allow-seen")] == [2, 0]  # It has only the scenes that it trained on.


def test_the_recurrent_observer_learns(example):
    sys.path.append(str(ROOT / "examples"))
    assert float(re.search(r"Reddest(?:\s+\S+){3}\s+(\S+)", example("recurrent_observer.py", 60))[1]) > 60


def test_a_method_learns_is_paired_with_ppo_and_gets_a_scorecard(example, tmp_path, monkeypatch):
    sys.path.append(str(ROOT / "examples"))
    monkeypatch.chdir(tmp_path)
    printed = example("own_method.py", 200, "--limit", 40)
    card = (tmp_path / "runs/benchmark/scorecard.md").read_text()
    assert float(re.search(r"top1 +\| (\S+) .*\| open +\| recurrent", card)[1]) > 60
    score, lead = re.search(r"recurrent +Ours(?: +\S+){3} +(\S+) \(.*?\) +(\S+) \(", printed).groups()
    ppo = re.search(r"needle-vit +ppo(?: +\S+){3} +(\S+)", printed)[1]
    assert float(score) > 70 and float(lead) == pytest.approx(float(score) - float(ppo))


def test_the_tutorial_goes_from_a_policy_to_a_table_and_a_figure(example, tmp_path):
    printed = example("tutorial.py", 40, tmp_path)
    assert re.search(r"\nOurs +& +\\textbf", printed.replace("\n ", "\n")) and (tmp_path / "accuracy.pdf").exists()


def test_the_stock_sb3_recipe_runs(example):
    assert re.search(r"needle-vit +ppo +16 +16", example("stock_sb3.py", 1))


def test_the_examples_import_only_public_names():
    for file in (ROOT / "examples").glob("*.py"):
        assert not re.search(
            r"\b(ave_env|ave_agents|ave_scenarios|elastic_model)\.(?!wrappers|trl)\w+ import", file.read_text()
        )
