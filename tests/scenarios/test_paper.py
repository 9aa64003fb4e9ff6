"""What a paper needs of a comparison: seeds, sweeps, trajectories, figures and a scorecard."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats

from ave_agents import Policy, register_policy
from ave_agents.roster.names import POLICIES
from ave_env import AVEError, Needle
from ave_scenarios import evaluate
from ave_scenarios.evaluation.episodes import spread_out
from ave_scenarios.evaluation.figures import token_density
from ave_scenarios.view.session import Session
from ave_scenarios.view.settings import Settings as ViewSettings
from helpers import assert_same, ave, read_csv

pytestmark = pytest.mark.usefixtures("without_figures")

NEEDLE = {"data": "needle", "limit": 30, "budgets": 16}


class Staring(Policy):
    fingerprint = "staring"

    def __init__(self, zoom=0.0, upper=False):
        self.action = [0, -upper, zoom]

    def act(self, observation):
        return np.tile(self.action, (self.briefing.count, 1))


def test_several_seeds_train_and_compete_as_one_method(tmp_path, capsys):
    training = "--data", "needle", "--steps", 16, "--rollout", 16, "--batch", 16, "--n-envs", 4, "--out", tmp_path / "a"
    assert ave("train-agent", *training, "--seed", 9, "--seeds", 2) == 0
    assert ave("train-agent", *training) == 2 and "with --seeds" in capsys.readouterr().err
    policies = f"grid,{tmp_path / 'a'},shuffled:{tmp_path / 'a'}"
    results = evaluate(policies=policies, out=tmp_path / "c", **NEEDLE)
    assert len(results.rows) == 3 and str(results).count("(2 seeds)") == 2
    assert [row["run"] for row in read_csv(tmp_path / "c/seeds.csv")] == ["seed-9", "seed-10"] * 2
    assert results.seeds[1]["score"] == evaluate(policies=tmp_path / "a/seed-10", **NEEDLE).rows[0]["score"]


def test_a_methods_score_and_probability_of_improvement_are_rliables():
    ours, theirs = ([Staring(zoom) for zoom in zooms] for zooms in (np.linspace(-1, 0.6, 7), (-1, -0.5, 0)))
    results = evaluate(policies={"theirs": theirs, "ours": ours, "ppo": "ppo"}, **NEEDLE)
    second, first = ([row["score"] for row in results.seeds if row["policy"] == name] for name in ("theirs", "ours"))
    assert results.rows[1]["score"] == pytest.approx(stats.trim_mean(first, 0.25)) != np.mean(first)
    chances = [row["probability_of_improvement"] for row in results.differences]
    assert chances == pytest.approx([stats.mannwhitneyu(np.round(first, 6), np.round(second, 6)).statistic / 21, 1, 1])
    assert len(results.outcomes) == 11 * 30


def test_the_policy_seed_moves_the_policy_and_not_the_scenes():
    def played(**seeds):
        outcomes = evaluate(policies="random", **NEEDLE, **seeds).outcomes
        return [row["scene"] for row in outcomes], [row["confidence"] for row in outcomes]

    alone, both, other = played(seed=3), played(seed=3, policy_seed=3), played(seed=3, policy_seed=4)
    assert alone == both and alone[0] == other[0] and alone[1] != other[1]


def test_parameters_in_a_name_sweep_and_registering_again_replaces(tmp_path, monkeypatch):
    monkeypatch.setitem(POLICIES, "mine", None)  # so that it is removed afterwards
    register_policy("mine", lambda: 1 / 0)
    register_policy("mine", Staring)
    with pytest.raises(AVEError, match="exists already"):
        register_policy("grid", Staring)
    swept = ["mine:zoom=-1", "mine:zoom=0.5,upper=true", f"{__name__}:Staring:zoom=0.5"]
    expected = evaluate(policies=[Staring(-1), Staring(0.5, True), Staring(0.5)], **NEEDLE).outcomes
    for _ in range(2):  # The second run reads the first one's batches, which must be each value's own.
        results = evaluate(policies=",".join(swept), out=tmp_path, **NEEDLE)
        assert [row["policy"] for row in results.rows] == swept
        assert [row["confidence"] for row in results.outcomes] == [row["confidence"] for row in expected]
    with pytest.raises(AVEError, match="unexpected keyword argument 'zom'"):
        evaluate(policies="mine:zom=1", **NEEDLE)


def test_objects_of_one_class_never_share_batches_by_the_classs_fingerprint(tmp_path):
    first, second = (evaluate(policies=Staring(zoom), out=tmp_path, **NEEDLE).outcomes for zoom in (-1, 1))
    assert first != second


def test_the_score_after_each_glimpse_is_that_of_a_run_at_that_budget(tmp_path):
    run = NEEDLE | {"policies": "ppo,ppo@0.9,grid", "batch": 8}
    results = evaluate(trajectories=True, out=tmp_path, **run)
    separate = evaluate(**run | {"policies": "ppo,ppo@0.9", "budgets": [4, 8, 12, 16]}).rows
    for name, steps in (("ppo", 4), ("ppo@0.9", None), ("grid", 1)):
        curve = [(row["tokens"], row["score"]) for row in results.steps if row["policy"] == name]
        own = [row for row in (results.rows if name == "grid" else separate) if row["policy"] == name]
        assert curve == [(row["tokens"], row["score"]) for row in own][: len(curve)] and steps in (None, len(curve))
    table = pq.read_table(tmp_path / "trajectories.parquet")
    first = [row for row in table.to_pylist() if row["episode"] == 0]
    assert [(row["step"], row["tokens"], len(row["boxes"])) for row in first] == [(n, 4 * n, 4) for n in range(1, 5)]
    assert Needle().classes[np.argmax(first[-1]["belief"])] == results.outcomes[0]["answer"]
    assert evaluate(trajectories=True, out=tmp_path, **run).trajectories.to_pylist() == table.to_pylist()
    evaluate(out=tmp_path, **run)
    assert not (tmp_path / "trajectories.parquet").exists() and not (tmp_path / "steps.csv").exists()


def test_the_viewer_replays_any_trajectory_to_the_same_outcome(tmp_path):
    run = {"data": "needle", "limit": 3, "seed": 4, "budgets": "8,16", "policies": "grid,ppo"}
    last_steps = {
        step["episode"]: step for step in evaluate(trajectories=True, out=tmp_path, **run).trajectories.to_pylist()
    }
    for episode, step in last_steps.items():
        session = Session(ViewSettings(replay=tmp_path / "trajectories.parquet", episode=episode))
        session.restart()
        while session.playing:
            session.advance()
        ((_, shown),) = session.state.lanes
        assert (shown.name, shown.spent, shown.score) == (step["scene"], step["tokens"], step["outcome"])
    with pytest.raises(AVEError, match="has no episode 12"):
        Session(ViewSettings(replay=tmp_path / "trajectories.parquet", episode=12))
    with pytest.raises(AVEError, match="pass --replay trajectories"):
        Session(ViewSettings(episode=0))


def test_trajectories_past_the_limit_are_refused_at_once():
    with pytest.raises(AVEError, match="GiB of beliefs"):
        evaluate("needle", task="reconstruct", policies="random", budgets=400, trajectories=True)


@pytest.mark.draws
def test_figures_fit_a_column_and_latex_has_the_best_in_bold():
    results = evaluate(policies="grid,ppo,oracle", columns=1, **NEEDLE | {"budgets": [4, 8]})
    assert results.figures["accuracy"].get_figwidth() == results.figures["looks"].get_figwidth() == 3.25
    lines = results.figures["accuracy"].axes[0].get_lines()
    assert len({line.get_linestyle() for line in lines}) == len({line.get_marker() for line in lines}) == 3
    header, *rows = (line.split("&") for line in results.latex.splitlines() if "&" in line)
    assert [cell.strip(" \\") for cell in header] == ["policy", "4 tokens", "up to 8 tokens"], "GRID spends 4 of 8"
    assert [["textbf" in cell for cell in row[1:]] for row in rows] == [[True, False], [True, True], [False, False]]
    numbers = [text.get_text() for text in results.figures["gallery"].axes[8].texts]
    assert numbers == ["1", "2"] and not results.figures["gallery"].axes[0].texts
    assert len(evaluate(policies="grid,ppo", **NEEDLE).figures["accuracy"].axes[0].patches) == 2  # bars


def test_the_map_of_looks_spreads_each_token_over_its_box():
    density = token_density(np.array([[0, 0, 1], [0.5, 0, 0.25], [0, 0, 0]]), np.ones(3))
    assert_same([density[5, 40], density[40, 5], density.mean()], [8.5, 0.5, 1], 1e-9)


def test_crops_of_one_photograph_count_once_and_too_few_have_no_interval(observer):
    results = evaluate("samples", model=observer, policies="grid,random", budgets=4)
    assert "on 48 scenes from 6 images" in str(results)
    assert len({place % 6 for place in spread_out(results._scores[0])}) == 4
    few = evaluate(policies="grid,ppo", **NEEDLE | {"limit": 4})
    assert np.isnan([few.rows[0]["ci_low"], few.differences[0]["ci_high"], few.differences[0]["p"]]).all()
    assert "nan" not in str(few) + few.latex and "Intervals need 5" in str(few)
