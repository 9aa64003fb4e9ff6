"""Scoring an answer, reading a tool call, and the episode as an environment."""

import json
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from answering import COLOURS, SIZE, box_round_the_square, colour_in, write_squares
from ave_agents.trl import ZoomTraining
from ave_env import AVEError
from ave_env.gym import ZoomEpisodes
from ave_env.scenes import MAX_SIDE, load_scene, open_scenes
from ave_env.tasks import ANSWER_NOW, Call, Reply, ZoomTool
from ave_env.tasks.answer_scores import anls, chosen_option, exact_match
from ave_env.tasks.zoom import MalformedCallError


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares"))


def zoom(*box):
    return Call.of({"bbox_2d": list(box)}).written


def edits(first, second):
    if not first or not second:
        return len(first + second)
    changed = edits(first[1:], second[1:]) + (first[0] != second[0])
    return min(changed, edits(first[1:], second) + 1, edits(first, second[1:]) + 1)


@given(st.text("abA", max_size=5), st.lists(st.text("abB", min_size=1, max_size=5), min_size=1, max_size=2))
def test_anls_is_the_papers(answer, truths):
    distances = [edits(answer.lower(), truth.lower()) / max(len(answer), len(truth)) for truth in truths]
    assert anls(answer, truths) == pytest.approx(max(1 - each if each < 0.5 else 0 for each in distances))


def test_half_wrong_is_wrong_and_only_case_spaces_and_a_last_stop_are_forgiven():
    assert (anls("abxy", ["abcd"]), anls("abcx", ["abcd"])) == (0, 0.75)
    assert exact_match(Reply("<think>x</think> ACME  ltd.\n").answer, ["Acme Ltd."])
    assert not exact_match("950", ["9.50"])


@pytest.mark.parametrize(
    ("reply", "option"),
    [
        ("b", "dark red"),
        ("(C).", "blue"),
        ("Answer: A", "red"),
        ("The answer is **B**, surely", "dark red"),
        ("C. blue. Option A is wrong", "blue"),
        ("I pick option B", "dark red"),
        ("<think>(A)?</think>So <answer>C</answer>", "blue"),
        ("A blue car", "blue"),
        ("The answer is A blue car", "blue"),
        ("It is dark red.", "dark red"),
        ("It is red or blue.", None),
        ("(A) or (B)", None),
        ("D", None),
        ("Bored", None),
        ("<think>It must be (A)", None),
    ],
)
def test_an_option_is_named_by_its_letter_or_text_and_never_guessed(reply, option):
    assert chosen_option(Reply(reply).answer, ["red", "dark red", "blue"]) == option


def test_a_call_gets_the_rectangle_that_it_asked_for_cut_to_the_picture_and_grown():
    def pixels(tool, *box):
        return (2000 * tool.rectangle(Call.of({"bbox_2d": list(box)}), (2000, 1000), 0, 256)).round().tolist()

    assert pixels(ZoomTool(1), 100, 200, 400, 300) == [200, 200, 600, 100]
    assert pixels(ZoomTool(1, (500, 250)), 100, 200, 400, 300) == [400, 800, 1200, 200]
    assert pixels(ZoomTool(1), 999, -5, 1200, 1) == [1968, 0, 32, 32]


@pytest.mark.parametrize(
    "call",
    [
        Call("zoom please"),
        Call("[1]"),
        Call.of({"bbox_2d": [0, 0, 9, 9]}, "crop"),
        Call.of({"bbox_2d": [0, 0, 9, 9], "img_idx": 1}),
        *(Call.of({"bbox_2d": box}) for box in (None, [0, 0, 9], [0, 0, "9", 9], [0, 0, np.nan, 9], [0, 0, 9**400, 9])),
        *(Call.of({"bbox_2d": box}) for box in ([9, 9, 0, 0], [1100, 0, 1200, 9])),
    ],
)
def test_a_malformed_call_is_the_models_mistake(call):
    with pytest.raises(MalformedCallError):
        ZoomTool(1).rectangle(call, SIZE, 0, 256)


@pytest.mark.parametrize("keywords", [{}, {"coordinates": "pixels"}, {"squashes": True, "coordinates": "pixels"}])
def test_zooming_shows_the_square_and_costs_its_tokens(squares, keywords):
    env = gym.make("AVE/Answer-v0", data=squares, token_price=0.001, **keywords)
    first, opened = env.reset(options={"scene": 1})
    assert colour_in(first["pictures"][0]) is None and "green" not in first["text"]
    box = box_round_the_square(first["pictures"][0], in_pixels=bool(keywords))
    seen, price, ended, _, info = env.step(f"Let me look. {zoom(*box)}")
    (crop,) = seen["pictures"]
    assert (colour_in(crop), seen["text"].count("<image>"), ended) == ("green", 1, False)
    assert info["tokens"] - opened["tokens"] == crop.size / 3 / 32**2 == pytest.approx(-1000 * price)
    assert env.step("<answer>Green</answer>")[1:3] == (1, True)
    with pytest.raises(AVEError, match="reset"):
        env.step("green")


def test_the_budget_and_malformed_calls_both_end_in_having_to_answer(squares):
    env = gym.make("AVE/Answer-v0", data=squares, budget=600)
    env.reset(seed=0)
    seen, *_, info = env.step(zoom(0, 0, 500, 500) + zoom(0, 0, 9, 9))
    assert len(seen["pictures"]) == 1 and seen["text"].endswith(ANSWER_NOW) and info["malformed"] == 0
    assert env.step(zoom(0, 0, 9, 9))[1:3] == (0, True)

    env.reset(seed=0)
    steps = [env.step("<tool_call>{") for _ in range(4)]
    assert [step[2] for step in steps] == [False, False, False, True]
    assert "Error: A call must be" in steps[0][0]["text"] and steps[2][4]["malformed"] == 3


def test_it_passes_gymnasiums_checks(squares):
    check_env(gym.make("AVE/Answer-v0", data=squares, glimpse_grid=4).unwrapped)


def test_options_that_tell_the_answer_are_shuffled_by_the_seed(tmp_path):
    write_squares(tmp_path, 1).joinpath("metadata.jsonl").unlink()
    (tmp_path / "0.json").write_text(json.dumps({"question": "Colour?", "options": list(COLOURS)}))
    episodes = ZoomEpisodes(tmp_path)
    letters = Counter()
    for seed in range(60):
        episode = episodes.begin(0, 0, seed)
        assert episode.prompt == episodes.begin(0, 0, seed).prompt
        (right,) = (letter for letter in "ABC" if episode.score(Reply(letter)))
        assert f"{right}. red" in episode.prompt
        letters[right] += 1
    assert min(letters[letter] for letter in "ABC") >= 10


def test_trl_gets_one_tool_and_the_environments_reward(squares):
    training = ZoomTraining(squares, budget=512, token_price=0.001)
    environment = training.environment()
    assert [name for name in vars(type(environment)) if name[0] != "_"] == ["reset", "image_zoom_in_tool"]
    whole, _ = environment.reset(**training.rows()[2])
    assert "Error" in environment.image_zoom_in_tool([1, 2])[0]["text"]
    crop, last = environment.image_zoom_in_tool(box_round_the_square(whole["image"]), "square", 0)
    assert (colour_in(crop["image"]), last["text"]) == ("blue", ANSWER_NOW)
    completions = [[{"role": role, "content": "blue"}] for role in ("assistant", "tool")]
    price = 0.001 * crop["image"].width * crop["image"].height / 32**2
    assert training.reward(completions, [environment] * 2) == pytest.approx([1 - price, -price])


def test_a_scene_loaded_for_zooming_has_the_same_pixels_at_every_level(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 2400, 3), np.uint8)).save(tmp_path / "wide.png")
    source = open_scenes(tmp_path)
    usual, ready = (load_scene(source, 0, MAX_SIDE, "keep", for_zooming).pyramid for for_zooming in (False, True))
    assert usual.levels > 3
    for level in range(usual.levels):
        assert np.array_equal(usual.whole(level), ready.whole(level))
