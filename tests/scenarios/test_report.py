"""report.html, in a real browser, and the figures' text."""

import os
import shutil

import pytest

from ave_env.support import font_with, usual_font
from ave_env.tasks.search import Search
from ave_scenarios import evaluate
from ave_scenarios.reporting import Curve, draw_curves, new_figure
from blobs import Blobs, ColourMapper
from helpers import assert_same

SEARCH = {"task": "search", "model": ColourMapper()}


def test_the_finding_names_the_best_its_lead_and_whoever_is_out_of_competition():
    said = evaluate(Blobs(), policies="grid,greedy,map-oracle", budgets=[8, 24, 256], **SEARCH)
    (lead,) = (row for row in said.differences if (row["budget"], row["policy"]) == (24, "greedy"))
    assert (
        said.finding.startswith("At a budget of 24 tokens, greedy scores best.")
        and "map-oracle (privileged) has" in said.finding
    )
    assert f"{lead['difference']:+.1f}" in said.finding and ("within noise" in said.finding) == (lead["p"] >= 0.05)
    assert "other budgets: " in said.finding and " at 8 (" in said.finding and " at 256 (" in said.finding
    tied = evaluate(Blobs(), policies="grid,central", budgets=16, **SEARCH)
    assert "senses the same patches as central" in tied.finding


def test_where_all_score_nothing_none_is_called_the_best():
    class Blind(Search):
        def outcome(self, belief, truth):
            return 0 * super().outcome(belief, truth)

    results = evaluate(Blobs(), policies="grid,greedy", budgets=[16, 24], task=Blind, model=ColourMapper())
    assert "every policy scores 0" in results.finding
    assert "tokens to reach" not in str(results)


def test_markers_stand_at_their_true_costs():
    axes = new_figure(4, 3).subplots()
    draw_curves(axes, [Curve(name, [16, 25], [(50, 40, 60)] * 2) for name in "abc"], "tokens", "score")
    drawn = [line.get_transform().transform(line.get_xydata()) for line in axes.get_lines()]
    assert_same(drawn, [axes.transData.transform([(16, 50), (25, 50)])] * 3)


@pytest.fixture
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in [*quiet.split(), "disable-sync", *(["no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_window_size(1200, 900)
        yield driver


def test_a_reader_steps_through_an_episode_with_the_policies_side_by_side(browser, tmp_path):
    results = evaluate(Blobs(), policies="grid,greedy", budgets=[9, 16], out=tmp_path / "run", **SEARCH)
    browser.get(shutil.copy(tmp_path / "run/report.html", tmp_path / "alone.html").as_uri())
    assert browser.find_element("css selector", "h1 + p").text == results.finding
    table = browser.find_element("tag name", "table")
    assert [cell.text for cell in table.find_elements("tag name", "th")] == ["policy", "up to 9 tokens", "16 tokens"]
    assert table.find_element("tag name", "caption").rect["y"] < table.find_element("tag name", "th").rect["y"]
    assert table.find_elements("class name", "best")
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")

    first, second = browser.find_elements("class name", "case")[:2]

    def tokens(case):
        frames = [frame for frame in case.find_elements("class name", "frame") if frame.is_displayed()]
        assert len({frame.rect["y"] for frame in frames}) == 1
        return [int(frame.text.split()[0]) for frame in frames]

    assert tokens(first) == [16, 16]
    first.find_element("tag name", "label").click()
    assert (tokens(first), tokens(second)) == ([16, 4], [16, 16])
    browser.switch_to.active_element.send_keys("\ue014")  # the right arrow
    assert tokens(first) == [16, 8]


@pytest.mark.skipif(font_with("猫") == usual_font(), reason="this system has no font for Chinese")
@pytest.mark.filterwarnings("error:Glyph")
def test_chinese_names_are_drawn_in_figures_and_in_the_viewer(tmp_path):
    import pygame

    from ave_env.rendering.text import fitted

    figure = new_figure(2, 2)
    figure.subplots().set_title("✓ 猫")
    for suffix in ("png", "pdf", "svg"):
        figure.savefig(tmp_path / f"title.{suffix}")
    cat, dog = (pygame.surfarray.array_alpha(fitted(name, 20, 100, (255, 255, 255))) for name in "猫犬")
    assert cat.any() and (cat != dog).any(), "an empty box would be the same for both"
