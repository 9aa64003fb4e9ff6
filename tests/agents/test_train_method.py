"""`ave train-method`, and sharing what it stores."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from ave_agents import load_agent
from ave_agents.rl import MethodSettings, train_method
from ave_agents.rl import method as loop
from ave_agents.rl.method_episodes import Choice, Played
from ave_agents.rl.method_learner import _guessing_loss
from ave_agents.rl.method_optimizer import Muon
from ave_agents.roster.names import METHODS
from ave_agents.tuning import SHIPPED
from ave_env import AVEError, SceneSource
from ave_env.scenes import Seen
from ave_env.tasks.classify import Classify
from ave_scenarios import evaluate
from elastic_model import load_model
from elastic_model.storage import load_bundle, save_bundle
from helpers import assert_same, ave, python, tiny_model
from hub import serving

pytestmark = pytest.mark.usefixtures("without_figures")

SMALL = {"width": 16, "heads": 1, "stem": "8,8", "patch_size": 4, "scene_size": 64, "agent_cells": 8, "agent_width": 8}
SMALL |= {"budget": 8, "glimpse_grid": 2, "opening_grid": 2, "glimpse_side": 0.125, "min_crop": 1, "batch": 32}
SMALL |= {"explore_every": 1, "guess_share": 0.05, "device": "cpu"}
BRIEFLY = "train-method", "--preset", "needle", "--steps", 6, "--batch", 8, "--limit", 40, "--width", 16, "--depth", 1


class Stripes(SceneSource):
    """One bright square in the dark. Its stripes are the class, and average away from afar."""

    classes = ("across", "down")

    def __init__(self, first=0):
        self.first = first

    def __len__(self):
        return 400

    def label(self, index):
        return index // 16 % 2

    def image(self, index, size):
        rng = np.random.default_rng(self.first + index)
        pixels = rng.integers(0, 20, (64, 64, 3), dtype=np.uint8)
        stripes = np.tile(np.array([255, 255, 100, 100] * 4, np.uint8), (16, 1))
        x, y = 8 + 32 * rng.integers(2, size=2)  # Places in a cycle would give a shuffled partner the same one.
        pixels[y : y + 16, x : x + 16] = (stripes if self.label(index) else stripes.T)[..., None]
        return pixels


def test_a_method_learns_from_nothing_what_the_same_network_cannot_under_the_grid(tmp_path):
    for policy, steps in (("agent", 130), ("grid", 60)):
        train_method(MethodSettings(**SMALL | {"steps": steps}, policies=policy, out=tmp_path / policy), Stripes())
    policies = [tmp_path / "grid", tmp_path / "agent", f"shuffled:{tmp_path / 'agent'}"]
    grid, agent, shuffled = evaluate(Stripes(1000), policies=policies, budgets=8).rows
    assert agent["score"] > 90 and max(grid["score"], shuffled["score"]) < 75
    assert [grid["model"], agent["model"]] == [str(tmp_path / "grid"), str(tmp_path / "agent")]
    for method in policies[:2]:
        with pytest.raises(AVEError, match="used in training"):
            evaluate(Stripes(), policies=[method], budgets=8)
    Seen().write(tmp_path / "agent")  # as an earlier release left it
    for stored in ({"policies": [tmp_path / "agent"]}, {"model": tmp_path / "agent", "policies": "grid"}):
        with pytest.raises(AVEError, match="used in training"):
            evaluate(Stripes(), budgets=8, **stored)


def test_it_learns_several_labels_and_reads_no_box(tmp_path):
    class Tagged(Stripes):
        labelled = "multi"
        fit = "crop"

        def label(self, index):
            return [index // 16 % 2]

        def image(self, index, size):
            return Stripes(self.first).image(index, size)

    class Misboxed(Tagged):
        def objects(self, index):
            return np.array([[0, 0, 0.1, 0.1, 0]], np.float32)

    score = train_method(MethodSettings(**SMALL, steps=130, out=tmp_path / "long"), Tagged())
    assert score.score > 90 and "mAP" in score.metric
    for kind in (Tagged, Misboxed):
        train_method(MethodSettings(**SMALL, steps=12, out=tmp_path / kind.__name__), kind())
    assert_same(*(load_agent(tmp_path / name).network.state_dict() for name in ("Tagged", "Misboxed")))


def test_guessing_draws_the_agent_to_the_place_that_tells_the_class():
    truth = torch.tensor([0, 1])
    logits = torch.zeros(2, 2, 1, 3)  # scenes, classes, and a row of three places
    logits[[0, 1], truth, 0, [2, 0]] = 3
    scores = torch.zeros(2, 3, requires_grad=True)
    played = Played(None, None, None, None, truth, [Choice(None, scores.log_softmax(1), logits)])
    _guessing_loss(torch.nn.Identity(), played, 1, Classify()).backward()
    assert scores.grad.argmin(1).tolist() == [2, 0]


def test_muon_steps_along_the_gradients_singular_vectors_with_nearly_even_sizes():
    kernel = torch.zeros(8, 4, 3, 3)
    kernel.grad = torch.randn(kernel.shape, generator=torch.Generator().manual_seed(0))
    kernel.grad *= torch.logspace(0, 1, 8).view(8, 1, 1, 1)
    optimizer = Muon([kernel], weight_decay=0)
    optimizer.param_groups[0]["lr"] = 1 / (0.2 * 6)
    optimizer.step()
    left, _, right = torch.linalg.svd(kernel.grad.flatten(1), full_matrices=False)
    sizes = left.T @ -kernel.flatten(1) @ right.T
    assert_same(sizes, sizes.diag().diag(), 1e-3)
    assert sizes.diag().min() > 0.6 and sizes.diag().max() < 1.3


@pytest.mark.parametrize("patch_size", [8, 13])
def test_a_convolutional_stem_is_charged_what_torch_counts(patch_size):
    plain, model = (tiny_model(patch_size=patch_size, stem=stem) for stem in ((), (4, 6, 6, 10)))
    counted = []
    for each in (plain, model):
        with FlopCounterMode(display=False) as counter:
            each.embed_pixels(torch.zeros(3, patch_size, patch_size, 3))
        counted.append(counter.get_total_flops() / 1e9)
    assert model.config.gflops(3) - plain.config.gflops(3) == pytest.approx(counted[1] - counted[0])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"stem": "8,x"}, "--stem"),
        ({"budget": 1}, "--budget 1"),
        ({"batch": 6}, "--tries"),
        ({"glimpse_side": 2}, "side"),
    ],
)
def test_a_wrong_setting_is_refused(given, cause):
    with pytest.raises(AVEError, match=cause):
        MethodSettings(**given)


def test_a_run_that_was_cut_off_is_refused_and_resumes_to_the_same_weights(tmp_path, monkeypatch):
    settings = MethodSettings(**SMALL | {"steps": 12, "tune_every": 6}, out=tmp_path / "whole")
    train_method(settings, Stripes())
    cut = replace(settings, out=tmp_path / "cut")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "held_out_score", lambda *_: 1 / 0)
        train_method(cut, Stripes())
    with pytest.raises(AVEError, match="same command again"):
        evaluate(Stripes(1000), policies=[cut.out], budgets=8)
    train_method(cut, Stripes())
    assert_same(load_model(cut.out).state_dict(), load_model(settings.out).state_dict())
    assert_same(load_agent(cut.out).network.state_dict(), load_agent(settings.out).network.state_dict())

    with monkeypatch.context() as patch, pytest.raises(AVEError, match="number of processes is 1, not 2"):
        patch.setattr(loop, "process_count", lambda: 2)
        train_method(cut, Stripes())
    record, tensors = load_bundle(cut.out, "checkpoint")
    save_bundle(cut.out, "checkpoint", record | {"settings": {"random_share": 0.3}}, tensors)
    with pytest.raises(AVEError, match="earlier release"):
        train_method(cut, Stripes())


def test_a_card_gives_the_command_and_the_score_and_keeps_what_a_user_added(model_path, folders, tmp_path):
    command = *BRIEFLY, "--data", folders, "--model", model_path, "--policies", "edge", "--out", tmp_path
    assert ave(*command) == 0
    card = (tmp_path / "README.md").read_text()
    assert f"--data path/to/{folders.name} " in card and "--policies edge" in card and str(folders.parent) not in card
    assert card.startswith("---\nlibrary_name: ave") and "| Top-1" in card
    (tmp_path / "README.md").write_text(edited := f"{card}\n## My notes\n")
    assert ave(*command) == 0 and (tmp_path / "README.md").read_text() == edited


def test_agents_and_methods_load_from_a_hub_as_from_a_folder(tmp_path):
    assert ave(*BRIEFLY, "--out", tmp_path / "hub/me/method") == 0
    script = """
import sys, ave_scenarios
from ave_env import AVEError
for name in sys.argv[1:]:
    try:
        results = ave_scenarios.evaluate("needle", policies=[name], budgets=16, limit=8)
        print("got", results.rows[0]["model"], [row["confidence"] for row in results.outcomes])
    except AVEError as error:
        print("got", error)
"""
    shutil.copytree(SHIPPED / "ppo-needle-v1", tmp_path / "hub/me/agent")
    names = "hf-hub:me/method", tmp_path / "hub/me/method", "hf-hub:me/agent@main", "ppo", "hf-hub:me/none"
    with serving(tmp_path / "hub") as (address, asked):
        hub = {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "cache"), "NO_PROXY": "127.0.0.1"}
        lines = [
            line.split(" ", 2) for line in python("-c", script, *names, env=hub).splitlines() if line[:4] == "got "
        ]
    assert lines[0][1] == "hf-hub:me/method" and lines[0][2] == lines[1][2] and lines[2] == lines[3]
    assert "me/none" in lines[4][2] and not any("checkpoint" in path for path in asked)


@pytest.mark.parametrize("name", METHODS)
def test_a_shipped_method_plays_by_name_with_its_own_observer(name):
    images = np.random.default_rng(0).integers(0, 255, (2, 64, 64, 3), dtype=np.uint8)
    budget = 1 if "grid" in name else 2
    (row,) = evaluate((images, [0, 1]), policies=[name], budgets=budget).rows
    assert (row["model"], row["tokens"]) == (name, budget) and row["pixels"] < 3100
