"""The top of report.html."""

import re

from ave_agents import Planner
from ave_env import Layout
from ave_env.geometry import unit_grid
from ave_scenarios import evaluate
from blobs import Blobs, ColourMapper


class Coarse(Planner):
    def plan(self, briefing):
        return Layout.repeat(unit_grid(1), briefing.count)


def test_the_page_opens_with_how_sharply_each_policy_saw_a_small_target(tmp_path, without_figures):
    for side, across in ((8, ["0", "4"]), (16, [])):  # 16 patches of 2 px put 4 px across an eighth of the scene.
        settings = {"task": "search", "model": ColourMapper(), "budgets": 256, "out": tmp_path}
        evaluate(Blobs(20, side), policies=[Coarse, "grid"], **settings)
        assert re.findall(r"(\d+) px across", (tmp_path / "report.html").read_text()) == across
