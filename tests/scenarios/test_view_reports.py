"""Comparisons whose observer reads views: outcomes that are text or ragged, further metrics, and unknown costs."""

import re
from typing import ClassVar

import numpy as np
import pytest

from ave_agents import Policy
from ave_agents.policies import Move
from ave_env import ObserverSpec, SceneSource, Task
from ave_env.episodes import MAX_SCENE_SIZE
from ave_env.observers import object_array
from ave_env.tasks import Depiction, Proportion
from ave_scenarios import evaluate
from ave_scenarios.evaluation.episodes import at_one_budget
from helpers import ave, noise, read_csv

REPLY = "<b>=reply</b> $x$ 猫"


class Wide(SceneSource):
    """The brightest pixel is in the left half of the even scenes, and in the right half of the others."""

    labelled = "none"
    classes = ()
    fits = ("keep",)

    def __len__(self):
        return 10

    def image(self, index, size):
        pixels = noise(64, 128, index) // 2
        pixels[16:48, 16 + 64 * (index % 2) :][:, :32] = 255
        return pixels

    def fingerprint(self):
        return "wide"


class Reader:
    def __init__(self, gflops=np.nan):
        sizes = {"patch_size": 8, "glimpse_grid": 4, "scene_size": MAX_SCENE_SIZE, "min_side": 1e-4}
        self.spec = ObserverSpec("reader", (), belief="text", squashes=True, fingerprint="reader", **sizes)
        self.cost = gflops
        self.calls = 0

    def encode_views(self, pictures):
        self.calls += 1
        return [bool(picture.max() > 200) for picture in pictures]

    def believe(self, views, goals):
        self.calls += 1
        return [REPLY if any(view.code for view in own) else "" for own in views], np.zeros(len(views))

    def gflops(self, counts):
        return np.full(len(counts), self.cost)


class Spot(Task):
    metric = "found"
    fingerprint = "spot"
    default_fit = "keep"

    def goals(self, scene):
        return [f"What is in {scene.index}?"]

    def truths(self, scenes, goals):
        return object_array([REPLY] * len(scenes))

    def outcome(self, belief, truth):
        return belief == truth

    def tally(self, belief, truth, scenes, goals):
        ragged = object_array([np.full((scene.index % 3, 2), 0.1, np.float32) for scene in scenes])
        return {"reply": belief, "ragged": ragged, "silent": belief == ""}

    def metrics(self, outcomes):
        for scene, rows in zip(outcomes["scene"], outcomes["ragged"], strict=True):
            assert rows.shape == (scene % 3, 2) and rows.dtype == np.float32
        return {"silent": Proportion(outcomes["silent"], outcomes["origin"])}

    def describe(self, episode):
        return "a square", episode["reply"]

    def depict(self, scene, goal, belief, truth):
        return Depiction(boxes=np.array([[0.125, 0.125, 0.25, 0.25, 0.9]]), labels=["<i>"], text=[goal, belief])


class Halves(Policy):
    gets_observations = False
    env_settings: ClassVar = {"opening": False}
    fingerprint = "halves"

    def __init__(self, *lefts):
        self.lefts = lefts

    def choose_steps(self, game):
        for left in self.lefts:
            yield Move(game.briefing.views(np.tile([left, 0.05, 0.5, 0.4], (game.briefing.count, 1))))


def compared(observer, **settings):
    policies = {"left": Halves(0), "both": Halves(0, 0.5), "seeds": [Halves(0), Halves(0.5)]}
    return evaluate(Wide(), task=Spot, model=observer, policies=policies, budgets=32, **settings)


def test_a_finished_run_is_read_back_whole_and_drawn_without_the_observer(tmp_path, without_figures):
    first = compared(Reader(), trajectories=True, out=tmp_path)
    again = compared(observer := Reader(), trajectories=True, out=tmp_path)
    assert (again.rows, again.outcomes, again.trajectories) == (first.rows, first.outcomes, first.trajectories)
    assert not observer.calls and len(list(tmp_path.glob("progress/*/1.safetensors"))) == 3, "8 scenes at once"
    assert [(row["goal"], row["answer"]) for row in again.outcomes[:2]] == [
        ("What is in 0?", REPLY),
        ("What is in 1?", ""),
    ]
    assert again.trajectories["belief"].to_pylist()[:2] == [REPLY, ""]


def test_further_metrics_have_columns_and_paired_differences():
    results = compared(Reader(2.0))
    assert [(row["score"], row["silent"]) for row in results.rows] == [(50, 50), (100, 0), (50, 50)]
    assert [(row["pixels"], row["gflops"]) for row in results.rows[:2]] == [(1024, 2), (2048, 4)]
    assert results.rows[0]["silent_low"] == pytest.approx(23.66, abs=0.01), "Wilson's, for 5 of 10"
    leads = {row["metric"]: row["difference"] for row in results.differences if row["policy"] == "both"}
    assert leads == {"found": 50, "silent": -50} and "0.0 (0.0, 27.8)" in str(results)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_an_unknown_cost_is_blank_and_the_report_draws_views_and_plain_text(tmp_path):
    results = compared(Reader(), out=tmp_path)
    assert {row["gflops"] for name in ("results", "scenes") for row in read_csv(tmp_path / f"{name}.csv")} == {""}
    assert "nan" not in str(results) and "gflops" not in results.figures
    assert "-50.0 (" in (tmp_path / "results.md").read_text(), "the paired difference in a further metric"
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;=reply" in page and "&lt;i&gt; 0.90" in page and "<b>=" not in page
    drawn = set(re.findall(r'<rect class="glimpse" x="(.*?)" y="(.*?)" width="(.*?)" height="(.*?)"', page))
    assert drawn == {(x, "0.0500", "0.5000", "0.4000") for x in ("0.0000", "0.5000")}
    assert ave("frontier", tmp_path, "--out", tmp_path / "front") == 0
    assert {row["frontier"] for row in read_csv(tmp_path / "front/frontier.csv")} == {"tokens"}


def test_pictures_are_of_a_budget_at_which_the_policies_differ():
    policies = [Halves(0, 0, 0, 0, 0), Halves(0, 0, 0, 0, 0.5)]
    results = evaluate(Wide(), task=Spot, model=Reader(), policies=policies, budgets=[64, 80], limit=2)
    assert [scored.entry.budget for scored in at_one_budget(results._scores)] == [80, 80]
