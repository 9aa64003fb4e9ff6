"""`ave frontier`."""

import numpy as np
from matplotlib.colors import to_hex, to_rgb

from ave_scenarios import evaluate
from ave_scenarios.frontier import Point, draw_frontier, frontier
from ave_scenarios.reporting import PUBLISHED
from helpers import ave, read_csv


def test_the_frontier_holds_the_unprivileged_points_that_nothing_cheaper_beats():
    given = {"a": (4, 30), "b": (8, 25), "c": (8, 50), "spy": (6, 99), "d": (16, 50), "e": (20, 60)}
    points = [
        Point("", "", name, name == "spy", cost, 0, score, 0, 0, False, "") for name, (cost, score) in given.items()
    ]
    assert [point.policy for point in frontier(points, "tokens")] == ["a", "c", "e"]


def test_a_frontier_joins_runs_on_the_same_scenes_alone(tmp_path, capsys, without_figures):
    for name, limit in (("grid", 30), ("ppo", 30), ("random", 20)):
        evaluate("needle", policies=name, budgets=[8, 16], limit=limit, out=tmp_path / name)
    assert ave("frontier", tmp_path / "grid", tmp_path / "ppo", "--published", "--out", tmp_path / "both") == 0
    best = read_csv(tmp_path / "both/frontier.csv")[-1]
    assert (best["policy"], best["score"]) == ("ppo", "100") and (tmp_path / "both/frontier.pdf").exists()
    assert ave("frontier", tmp_path / "grid", tmp_path / "random", "--out", tmp_path / "mixed") == 2
    assert "differ in their scenes" in capsys.readouterr().err


def test_no_observer_on_a_frontier_shares_a_colour_with_another_or_with_the_published_points():
    points = [Point(f"model {n}", "area", "grid", False, 16 + n, 1 + n, 50, 40, 60, False, "") for n in range(12)]
    legend = draw_frontier(points, "top1", "", published=False).legends[0]
    keys = zip(legend.get_texts(), legend.get_lines(), strict=True)
    shades = {to_hex(line.get_color()) for text, line in keys if text.get_text().startswith("model")}
    assert len(shades - {to_hex(PUBLISHED["color"])}) == len(points)
    assert not any(np.allclose(to_rgb(shade), to_rgb(PUBLISHED["color"]), atol=0.1) for shade in shades)
