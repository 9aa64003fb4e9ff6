"""Comparisons, chats and `ave ask`, against a scripted server on loopback."""

import io
import json
import threading
from itertools import combinations
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from answering import (
    COLOURS,
    KEY,
    QUESTION,
    SIDE,
    SIZE,
    calling,
    capable,
    colour_in,
    coloured,
    pictures_in,
    serving,
    write_squares,
)
from ave_agents.policies import seeking
from ave_env import AVEError
from ave_env.support import without_code_from
from ave_scenarios import ask, evaluate
from elastic_model.vlms import load_vlm
from helpers import ave, read_csv

pytest.importorskip("openai")
pytestmark = pytest.mark.usefixtures("without_figures")
MODEL = "openai:scripted"


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares"))


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path / "cache") as server:
        yield server


def scores(data, policies, **keywords):
    return {row["policy"]: row for row in evaluate(data, model=MODEL, policies=policies, **keywords).rows}


def test_only_the_right_crop_gives_the_answer(squares, server):
    rows = scores(squares, "self,withheld:self,shuffled:self,blind,grid,central,box-oracle", budgets=512)
    right = {"self": 100, "box-oracle": 100}
    for policy, row in rows.items():
        assert row["score"] == row["exact"] == right.get(policy, 0), policy
        assert row["gflops"] is None and row["malformed"] == 0
    assert [rows[policy]["looked"] for policy in ("self", "withheld:self", "shuffled:self", "grid")] == [100, 0, 0, 0]
    assert rows["blind"]["tokens"] == 0 and rows["withheld:self"]["tokens"] <= 256 < rows["grid"]["tokens"] <= 512


@pytest.mark.parametrize("policy", ["self", "self:calls=text", "self:coordinates=pixels,opening=100"])
def test_the_model_is_charged_the_tokens_that_the_server_counts(squares, server, policy):
    (row,) = scores(squares, policy).values()
    last = [pictures for pictures in map(pictures_in, server.requests) if len(pictures) == 2]
    assert row["score"] == 100 and len(server.requests) == 2 * len(last) == 8
    assert row["tokens"] == np.mean([sum(map(server.tokens_of, pictures)) for pictures in last])
    assert all(("tools" in request) == ("text" not in policy) for request in server.requests)


def test_malformed_calls_are_told_and_counted_and_then_the_model_must_answer(squares, server):
    calls = "{oops", {"bbox_2d": [0, 0, 500, 500]}, {"bbox_2d": [5, 5, 1, 1]}, {"bbox_2d": [0, 0, 90, 90]}
    server.script = lambda request: calling(*calls)
    (row,) = scores(squares, "self", budgets=512, limit=1).values()
    assert (row["malformed"], row["unanswered"], row["score"]) == (2, 100, 0)
    first, second = server.requests
    results = [each for each in second["messages"] if each["role"] == "tool"]
    assert [each["tool_call_id"] for each in results] == ["id0", "id1", "id2", "id3"]
    assert [each["content"].startswith("Error") for each in results] == [True, False, True, True]
    assert (first.get("tool_choice"), second["tool_choice"], len(pictures_in(second))) == (None, "none", 2)


@pytest.mark.parametrize("failure", [(500, {"detail": f"error in {KEY}"}), (200, {"error": KEY})])
def test_a_failed_request_stops_the_run_which_resumes_without_paying_again(squares, server, tmp_path, capsys, failure):
    def fails_on_green(request):
        return failure if "green" in map(colour_in, pictures_in(request)) else capable(request)

    server.script = fails_on_green
    flags = "compare", "--data", squares, "--model", MODEL, "--policies", "self", "--out", tmp_path / "run"
    assert ave(*flags) == 2 and not (tmp_path / "run/results.csv").exists()
    answered = [request for request in server.requests if fails_on_green(request) != failure]
    server.script = capable
    server.requests.clear()
    assert ave(*flags) == 0
    assert float(read_csv(tmp_path / "run/results.csv")[0]["score"]) == 100
    assert len(answered) + len(server.requests) == 8
    written = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    printed = "".join(capsys.readouterr())
    assert "error" in printed and not any(KEY.encode() in each for each in [*written, printed.encode()])


def test_requests_run_together_and_are_tried_again(squares, server):
    together = threading.Barrier(4, timeout=30)

    def busy_at_first(request):
        if len(server.requests) <= 4 and together.wait() == 0:
            return 429, {}
        return capable(request)

    server.script = busy_at_first
    assert scores(squares, "box-oracle")["box-oracle"]["score"] == 100 and len(server.requests) == 5


def test_a_model_that_takes_no_temperature_is_asked_without(squares, server):
    server.script = lambda request: (400, {"error": "No temperature"}) if "temperature" in request else capable(request)
    assert ask(squares / "0.png", QUESTION, model=MODEL).text == "Red"


def test_neither_a_default_nor_a_file_says_where_pictures_go(server, monkeypatch):
    with without_code_from("episode.json", {"model": MODEL}), pytest.raises(AVEError, match="If you trust it"):
        load_vlm(MODEL)
    monkeypatch.setattr("openai.OpenAI", None)  # Were the address not required, this would still reach no host.
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(AVEError, match="Set OPENAI_BASE_URL"):
        load_vlm(MODEL)


def test_with_views_of_one_size_grid_and_tiles_cover_the_picture_within_the_budget(squares, server):
    server.tokens_of = lambda picture: 64
    spec = load_vlm(MODEL).spec
    assert (spec.squashes, spec.glimpse_grid) == (True, 8)
    wide = np.full((600, 3000, 3), 128, np.uint8)
    for policy, budget in (("grid", 128), ("tiles", 256)):
        answered = ask(wide, QUESTION, model=MODEL, policy=policy, budget=budget)
        covered = np.zeros(wide.shape[:2], bool)
        for x, y, width, height in answered.glimpses:
            covered[y : y + height, x : x + width] = True
        assert covered.all() and answered.tokens == budget


def where_the_square_is(picture):
    rows, columns = coloured(picture).nonzero()
    box = np.array([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1])
    return box / np.tile(picture.shape[1::-1], 2)


def seeker(monkeypatch, confidence, attends):
    """A model that is free but for its attention, at 3 GFLOPs, and an OWL-ViT of that confidence, at 7."""

    def detect(pictures, words):
        assert words == [QUESTION] and max(pictures[0].shape) < 300
        boxes = np.array([[0, 0, 1, 1], where_the_square_is(pictures[0])])
        return [SimpleNamespace(boxes=boxes, confidences=np.full(2, confidence))]

    def attend(view, goal):
        assert goal.question == QUESTION
        x, y, width, height = where_the_square_is(view.picture())
        attention = np.ones((6, 9))
        attention[int(6 * (y + height / 2)), int(9 * (x + width / 2))] = 20
        return attention, 3

    detector = SimpleNamespace(detect=detect, shortened=str, gflops=lambda _: [7], spec=SimpleNamespace(glimpse_grid=1))
    monkeypatch.setattr(seeking, "_owl_vit", lambda _: (detector, {}))
    vlm = load_vlm(MODEL)
    believe = vlm.believe
    vlm.believe = lambda *arguments: (believe(*arguments)[0], np.zeros(len(arguments[0])))
    vlm.gflops = np.zeros_like
    if attends:
        vlm.attend = attend
    return vlm


@pytest.mark.parametrize(
    ("policy", "confidence", "attends", "score", "gflops"),
    [
        ("seek", 0.2, True, 100, 7),
        ("seek", 0.001, False, 100, 7),
        ("seek:by=owl-vit", 0.001, True, 100, 7),
        ("seek", 0.001, True, 0, 7 + 3),  # Attention's view is too wide to read the square in.
        ("seek:by=attention", 0.2, True, 0, 3),
    ],
)
def test_seek_frames_the_detectors_box_or_else_the_attention_and_pays_for_what_it_asked(
    squares, server, monkeypatch, policy, confidence, attends, score, gflops
):
    (row,) = evaluate(squares, model=seeker(monkeypatch, confidence, attends), policies=policy, budgets=512).rows
    assert (row["score"], row["looked"], row["gflops"], len(server.requests)) == (score, 100, gflops, 4)


def test_seek_spends_more_views_on_other_places_and_refuses_attention_that_a_server_cant_give(squares, monkeypatch):
    answered = ask(squares / "0.png", QUESTION, model=seeker(monkeypatch, 0, True), policy="seek", budget=1024)
    corners = np.array(answered.glimpses)[:, :2]
    side = answered.glimpses[0][2]
    assert len(corners) == 3 and all(abs(one - other).max() > side / 3 for one, other in combinations(corners, 2))
    with pytest.raises(AVEError, match="needs a model that runs here"):
        ask(squares / "0.png", QUESTION, model=MODEL, policy="seek:by=attention")


def test_questions_of_one_picture_are_one_cluster_and_options_are_scored_by_accuracy(tmp_path, server):
    data = write_squares(tmp_path / "data", 5, options=list(COLOURS))
    server.script = lambda request: {"content": "A"}
    (once,) = scores(data, "blind").values()
    table = data / "metadata.jsonl"
    table.write_text("\n".join([table.read_text()] * 10))
    (often,) = scores(data, "blind").values()
    assert (once["metric"], once["score"], often["score"], often["n"]) == ("accuracy", 40, 40, 50)
    assert often["ci_high"] - often["ci_low"] >= 0.9 * (once["ci_high"] - once["ci_low"])


def test_chats_are_what_the_environment_shows_for_the_same_calls(squares, tmp_path):
    evaluate(squares, model=MODEL, policies="self,box-oracle", budgets=768, trajectories=True, out=tmp_path / "run")
    rows = pq.read_table(tmp_path / "run/chats.parquet").to_pylist()
    assert [(row["policy"], row["demonstration"]) for row in rows[::4]] == [("self", False), ("box-oracle", True)]
    env = gym.make("AVE/Answer-v0", data=squares, budget=768, patch_size=14)
    for number, row in enumerate(rows):
        texts = ["".join(part["text"] or "<image>" for part in each["content"]) for each in row["messages"]]
        first, _ = env.reset(options={"scene": number % 4})
        second = env.step(texts[2])[0]
        assert ["\n\n".join(texts[:2]), texts[3]] == [first["text"], second["text"]]
        assert env.step(texts[4])[1:3] == (1, True)
        whole, crop = (np.array(Image.open(io.BytesIO(image["bytes"]))) for image in row["images"])
        assert np.array_equal(whole, first["pictures"][0]) and colour_in(crop) == colour_in(second["pictures"][0])


def test_ask_prints_answers_as_text_and_draws_where_it_looked(squares, server, tmp_path, capsys):
    answered = ask(Image.open(squares / "1.png"), QUESTION, model=MODEL, options=["blue", "green"])
    ((x, y, width, height),) = answered.glimpses
    assert (answered.text, answered.size, answered.gflops) == ("green", SIZE, None)
    assert x <= 250 and y <= 360 and 250 + SIDE <= x + width < 300 and 360 + SIDE <= y + height < 410

    server.script = lambda request: {"content": "$\\x$ \x1b[2J"}
    (tmp_path / "broken.png").write_text("no picture")
    assert ave("ask", tmp_path / "broken.png", squares / "0.png", "Eh?", "--model", MODEL, "--out", tmp_path / "o") == 2
    assert "0.png: $\\x$ ?[2J" in capsys.readouterr().out
    record = json.loads((tmp_path / "o/answers.json").read_text())
    assert len(record["unreadable"]) == 1 and (tmp_path / "o" / record["results"][0]["path_picture"]).exists()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"question": " "}, "Give a question"),
        ({"options": "red"}, "2 to 26 options"),
        ({"policy": "box-oracle"}, "needs labels"),
        ({"budget": 3}, "budget"),
        ({"model": "elastic-vit-b"}, "no model that answers"),
    ],
)
def test_a_mistake_in_asking_is_named(squares, keywords, message):
    with pytest.raises(AVEError, match=message):
        ask(squares / "0.png", **{"question": QUESTION, "model": MODEL} | keywords)
