import json
import re
from dataclasses import replace
from pathlib import Path

import matplotlib
import pytest
from PIL import ImageFont

from ave_agents.policies import Grid, Random
from ave_env.observers import resolve_observer
from ave_scenarios import evaluate
from ave_scenarios.benchmark.scorecard import rank
from ave_scenarios.benchmark.suites import SUITES, Published
from ave_scenarios.evaluation import Results
from ave_scenarios.reporting import Report
from helpers import ave

pytestmark = pytest.mark.filterwarnings("ignore:EDGE sees no edges")

RIVALS = ("grid", "central", "ppo-needle-v1")


class Brings(Grid):
    model = "split:needle-vit"


class OnePatchAtATime(Random):
    def __init__(self):
        self.model = resolve_observer("needle-vit")
        self.model.spec = replace(self.model.spec, name="mine", glimpse_grid=1)


@pytest.fixture
def small(request, monkeypatch, tmp_path):
    """A command for a Needle case of eight scenes, with nothing drawn."""
    for suite in SUITES.values():
        expected = {"ppo-needle-v1": {16: 100.0}}
        monkeypatch.setitem(
            suite.cases, "needle", suite.cases["needle"]._replace(scenes=8, expected=expected, rivals=RIVALS)
        )
    monkeypatch.setattr(Results, "write", lambda *_: None)
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr(Report, "figure", lambda *_: None)
    return "benchmark", "--cases", "needle,imagenet", "--out", tmp_path


def card_in(folder):
    return json.loads((folder / "scorecard.json").read_text())


@pytest.mark.parametrize("suite", SUITES)
def test_a_scorecard_marks_subsets_and_says_what_was_not_played(suite, small, tmp_path, capsys):
    small = *small, "--suite", suite
    for limit, whole in ((6, False), (8, True)):
        assert ave(*small, "--policy", "random", "--limit", limit) == 0
        card = card_in(tmp_path)
        assert (card["suite"], card["cases"]["needle"]["whole"]) == (suite, whole)
        assert ("SUBSET: 6 of 8" in capsys.readouterr().out) != whole
        assert ("SUBSET: 6 of 8" in (tmp_path / "scorecard.tex").read_text()) != whole
    assert card["cases"]["imagenet"]["not_played"] == "it needs --imagenet."
    reasons = (tmp_path / "not_played.md").read_text()
    assert "it needs --imagenet." in reasons and "collage" not in reasons
    assert tuple(row["baseline"] for row in card["cases"]["needle"]["differences"]) == RIVALS
    assert ave(*small, "--cases", "needle", "--policy", "greedy") == 2 and "needs a map" in capsys.readouterr().err


def test_a_method_is_on_the_open_track_with_its_observer_and_the_batch_changes_nothing(small, tmp_path):
    cards = []
    for policy, batch in (("random", 3), ("random", 8), (f"{__name__}:Brings", 8)):
        assert ave(*small, "--policy", policy, "--batch", batch) == 0
        cards.append((tmp_path / "scorecard.md").read_text())
    assert cards[0] == cards[1] and "| fixed " in cards[0] and "needle-vit-v1" in cards[0]
    assert "| open " in cards[2] and "split:needle-vit" in cards[2] and "rank by pixels" in cards[2]


@pytest.mark.parametrize("suite", SUITES)
def test_a_method_scores_as_it_does_in_a_comparison(suite, small, tmp_path):
    policy = f"{__name__}:OnePatchAtATime"
    assert ave(*small, "--suite", suite, "--policy", policy) == 0
    (compared,) = evaluate("needle", policies=policy, budgets=16, limit=8).rows
    assert card_in(tmp_path)["cases"]["needle"]["rows"][-1] == compared and compared["glimpse_grid"] == 1


def test_a_cases_own_glimpse_is_for_the_fixed_track_alone(small, monkeypatch, tmp_path):
    cases = SUITES["v3"].cases
    monkeypatch.setitem(cases, "needle", cases["needle"]._replace(glimpse_grid=4, rivals=("ppo-needle-v1",)))
    for policy, grid in (("random", 4), (f"{__name__}:OnePatchAtATime", 1)):
        assert ave(*small, "--policy", policy) == 0
        assert [row["glimpse_grid"] for row in card_in(tmp_path)["cases"]["needle"]["rows"][-2:]] == [2, grid]


def test_a_rank_is_among_rivals_that_cost_no_more_and_cannot_be_bought():
    curves = {"cheap": [(4, 30)], "costly": [(64, 99)], "steep": [(4, 10), (16, 70)]}
    assert rank(50, 16, curves, on_curves=False) == rank(50, 16, curves, on_curves=True) == "2 of 3, behind steep"
    assert rank(50, 15, curves, on_curves=False) == "1 of 3"
    assert rank(50, 15, curves, on_curves=True) == "2 of 3, behind steep", "a token short of a rival's point"
    assert rank(100, 64 * 49, curves, on_curves=True) == "unranked: 49× the costliest rival"
    assert rank(100, None, curves, on_curves=True) == ""


def test_a_lead_is_over_a_rival_with_at_least_as_many_pixels(small, tmp_path):
    assert ave(*small, "--policy", f"{__name__}:OnePatchAtATime", "--budgets", "3,7") == 0
    fewer, more = card_in(tmp_path)["cases"]["needle"]["standings"]
    assert (fewer["budget"], fewer["rank by pixels"]) == (3, "1 of 1") and more["rank by pixels"].endswith("needle-v1")
    rival, *_, pixels, _ = more["best rival"].split()
    assert (rival, more["pixels"], pixels) == ("ppo-needle-v1", "448", "512")


@pytest.mark.draws
def test_published_figures_are_marked_and_the_latex_fits_a_column(small, monkeypatch, tmp_path):
    cases = SUITES["v3"].cases
    papers = (Published("A paper's long name", "Some et al.", 77.7, 1000),)
    monkeypatch.setitem(cases, "needle", cases["needle"]._replace(published=papers))
    assert ave(*small, "--policy", "oracle", "--name", "Our_method with a long name & more", "--limit", 6) == 0
    assert "AVE did not measure these" in (tmp_path / "published.md").read_text()
    assert "77.7" not in (tmp_path / "scorecard.md").read_text() and (tmp_path / "curves-needle.pdf").exists()
    latex = (tmp_path / "scorecard.tex").read_text()
    assert re.search(r"\\dagger\$ & 1,000 &  & 77.7", latex) and "(privileged)" in latex

    font = ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts/ttf/cmr10.ttf", 80)
    rows = [line.split(" & ") for line in latex.splitlines() if " & " in line]
    letters = [[re.sub(r"[\\{}$^]", "", re.sub(r"\\[a-z]+", "m", cell)).strip() for cell in row] for row in rows]
    points = [[font.getlength(cell) / 10 for cell in row] for row in letters]
    assert 1.07 * sum(map(max, zip(*points, strict=True))) + 6 * 3 < 3.25 * 72, "8 pt letters are 7% wider than these"


def test_own_data_has_the_usual_rivals_and_is_marked_as_outside_the_suite(small, folders, model_path, tmp_path):
    own = "benchmark", "--data", folders, "--model", model_path, "--out", tmp_path
    assert ave(*own, "--policy", "grid", "--budgets", 4) == 0
    card = card_in(tmp_path)
    budgets = {}
    for row in card["cases"]["own-data"]["rows"]:
        budgets.setdefault(row["policy"], []).append(row["budget"])
    assert budgets == {name: [16, 25, 49] for name in ("grid", "central", "edge")} | {"grid (yours)": [4]}
    assert card["outside_the_suite"]
    for suffix in ("md", "tex", "json"):
        text = (tmp_path / f"scorecard.{suffix}").read_text()
        assert "OUTSIDE THE SUITE" in text and str(tmp_path.parent) not in text


def test_without_a_policy_it_checks_the_installation(small, monkeypatch, capsys):
    assert ave(*small) == 0 and "yes" in capsys.readouterr().out
    cases = SUITES["v3"].cases
    monkeypatch.setitem(cases, "needle", cases["needle"]._replace(expected={"ppo-needle-v1": {16: 50.0}}))
    assert ave(*small) == 2 and "should score 50.0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--suite", "v1"), "withdrawn"),
        (("--suite", "v2", "--budgets", 4), "its own data and budgets"),
        (("--suite", "v2", "--vstar", "."), "no part in suite v2"),
        (("--model", "needle-vit"), "for your own --data"),
    ],
)
def test_nothing_that_is_asked_for_is_ignored(flags, cause, small, capsys):
    assert ave(*small, "--policy", "grid", *flags) == 2 and cause in capsys.readouterr().err
