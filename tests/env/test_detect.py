"""The task `detect`: its score, its policies and its environment."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import ave_scenarios
from ave_agents.policies import GreedyTiles
from ave_agents.policies.detecting import BoxOracle, Tiles
from ave_agents.referee import Referee
from ave_env import AVEError, glimpse_to_action, open_scenes
from ave_env.episodes import Setup
from ave_env.geometry import Tiling
from ave_env.observers import object_array
from ave_env.tasks import Detect, outcomes_of
from ave_env.tasks.detect_scoring import average_precision
from detecting import VIEW, painted, scattered, squares, write_coco
from elastic_model.detectors import load_detector
from helpers import assert_same


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_coco(root := tmp_path_factory.mktemp("squares"), [scattered(seed) for seed in range(8)])
    return root


def referee_of(scenes, count=None, task="detect"):
    count = count or len(scenes)
    return Referee(Setup(scenes, load_detector(squares), count, task=task), np.arange(count))


@pytest.mark.parametrize("seed", range(3))
def test_the_scores_are_pycocotools(seed, tmp_path):
    """With crowds, ties, empty scenes, boxes of exactly 32 px, and more boxes than COCO counts."""
    rng = np.random.default_rng(seed)

    def boxes(count):
        return np.hstack([rng.integers(0, 40, (count, 2)), rng.choice([20, 28, 32, 40], (count, 2))]).tolist()

    true = [[(*box, rng.choice(["red", "green"])) for box in boxes(count)] for count in (0, 1, 5, 9, 14, 3)]
    file = write_coco(tmp_path, true, (110, 90), crowds=(2, 7, 8, 20))
    guesses = []
    for own, extra in zip(true, (4, 0, 6, 260, 9, 0), strict=True):
        near = [(*np.add(box, rng.integers(0, 4, 4)), colour == "green") for *box, colour in own * 2]
        rows = np.array([*near, *((*box, rng.integers(2)) for box in boxes(extra))], np.float64)
        guesses.append(np.insert(rows, 4, rng.integers(1, 30, len(rows)) / 30, axis=1))

    truth = COCO(file)
    results = [
        {"image_id": 100 + number, "category_id": 7 + int(row[5]), "bbox": row[:4].tolist(), "score": row[4]}
        for number, rows in enumerate(guesses)
        for row in rows
    ]
    theirs = COCOeval(truth, truth.loadRes(results), "bbox")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()

    with referee_of(open_scenes(tmp_path)) as referee:
        task = referee.setup.task
        belief = object_array([rows / (110, 110, 110, 110, 1, 1) for rows in guesses])
        outcomes = outcomes_of(task, belief, referee.truth(), referee.scenes)
    scores = [task.summarise(outcomes), *map(task.metrics(outcomes).get, ("ap50", "ap_small"))]
    assert_same([score.estimate.value for score in scores], list(100 * theirs.stats[[0, 1, 3]]), 1e-6)
    assert 0 < theirs.stats[0] < theirs.stats[1] < 1

    # A weight of 2 is the scene twice over, once no two boxes tie.
    ranked = [np.hstack([rows[:, :1], rng.random((len(rows), 1)), rows[:, 2:]]) for rows in outcomes["ranked"]]
    drawn = [1, 2, 2, 4, 4, 4]
    repeated = average_precision([ranked[n] for n in drawn], outcomes["objects"][drawn], np.ones((1, 6)))
    assert_same(average_precision(ranked, outcomes["objects"], np.bincount(drawn, minlength=6)[None]), repeated, 1e-9)


def test_a_false_alarm_costs_in_a_scene_or_a_class_that_has_no_object():
    red = [0.1, 0.1, 0.2, 0.2]
    truth = object_array([np.array([[*red, 0, 0]])] * 2 + [np.zeros((0, 6))] * 2)
    hit = [*red, 0.5, 0]
    false_alarm = [*red, 0.75, 1]
    belief = object_array([np.reshape(rows, (-1, 6)) for rows in ([hit], [false_alarm, hit], [], [false_alarm])])
    assert_same(Detect().outcome(belief, truth), np.array([1, 0.5, 1, 0.25]), 1e-6)


def test_tiles_are_where_sahi_cuts_them():
    """The expected corners are those of sahi.slicing.get_slice_bboxes."""
    street = Tiling.of((1280, 736), 320)
    assert (street.lefts.tolist(), street.tops.tolist()) == ([0, 256, 512, 768, 960], [0, 256, 416])
    assert Tiling.of((1000, 200), 512).rectangles().tolist() == [
        [0, 0, 512, 200],
        [410, 0, 512, 200],
        [488, 0, 512, 200],
    ]
    assert not len(Tiling.of((300, 200), 320).rectangles())


def test_greedy_finds_what_tiles_finds_for_a_fraction_and_its_control_does_not(data):
    policies = "grid,tiles,greedy,box-oracle,shuffled:greedy"
    budgets = [4 * VIEW, 21 * VIEW]
    results = ave_scenarios.evaluate(data, task="detect", model=squares, policies=policies, budgets=budgets)
    rows = {(row["policy"], row["budget"] // VIEW): row for row in results.rows}
    score = {key: row["score"] for key, row in rows.items()}
    assert score["greedy", 21] == score["tiles", 21] == 100
    assert score["greedy", 4] > 90 and score["box-oracle", 4] > 90
    assert max(score["grid", 21], score["tiles", 4], score["shuffled:greedy", 4]) < 75
    assert [rows[key]["gflops"] for key in (("grid", 21), ("greedy", 4), ("tiles", 21))] == [2, 8, 42]


def test_greedy_goes_deeper_on_a_large_scene_and_in_the_end_sweeps_it_all():
    """The first view shows neither square. A wider tile shows one, and only the closest tiles show the other."""
    boxes = [(900, 200, 12, 12, "red"), (500, 260, 3, 3, "green")]
    scenes = open_scenes([painted(1100, 300, boxes)], unlabelled=True)
    with referee_of(scenes) as referee:
        early, late, tiled = (
            referee.play(policy, views * VIEW).belief[0][:, :4] * 1100
            for policy, views in ((GreedyTiles(), 7), (GreedyTiles(), 100), (Tiles(), 100))
        )
    assert_same(early, np.array([boxes[0][:4]]), 0.01)
    assert_same(late, np.array([box[:4] for box in boxes]), 0.01)
    assert_same(late, tiled, 0.01)


@pytest.mark.parametrize("policy", [GreedyTiles(0.3), BoxOracle()])
def test_an_episode_does_not_depend_on_its_batch(policy, data):
    with referee_of(open_scenes(data)) as referee:
        together = referee.play(policy, 21 * VIEW)
        setup = referee.setup
    for index in (0, 3):
        with Referee(setup, np.array([index])) as referee:
            alone = referee.play(policy, 21 * VIEW)
        assert_same([alone.belief[0], alone.tokens[0]], [together.belief[index], together.tokens[index]])


def test_a_closer_look_at_an_object_is_paid_and_stock_ppo_runs(data):
    from stable_baselines3 import PPO

    env = gym.make("ave_env:AVE/Detect-v0", data=data, model=squares, budget=3 * VIEW)
    observation, _ = env.reset(options={"scene": 1})
    ((x, y, *_),) = scattered(1)
    assert observation in env.observation_space and observation["map"][0].max() > 0
    geometry = env.unwrapped.adapter.episodes.geometry
    corner = np.clip([x - 60, y - 60], 0, [512 - 128, 384 - 128]) / 512
    reward = env.step(glimpse_to_action(np.array([[*corner, 0.25]]), 4, geometry)[0])[1]
    assert reward > 0.1
    PPO("MultiInputPolicy", env, n_steps=8, batch_size=8, n_epochs=1, device="cpu").learn(8)


def test_scenes_without_boxes_are_not_scored(folders):
    with pytest.raises(AVEError, match="needs scenes with boxes"):
        ave_scenarios.evaluate(folders, task="detect", model=squares)


def test_the_environment_passes_gymnasiums_checks_and_a_vector_equals_single_ones(data):
    settings = {"data": data, "model": squares, "budget": 3 * VIEW}
    env = gym.make("ave_env:AVE/Detect-v0", **settings)
    check_env(env.unwrapped, skip_render_check=True)
    vector = gym.make_vec("ave_env:AVE/Detect-v0", 3, **settings)
    vector.reset(seed=5)
    actions = np.random.default_rng(0).uniform(-1, 1, (2, 3, 3)).astype(np.float32)
    together = [vector.step(action) for action in actions]
    for row in range(3):
        env.reset(seed=5 + row)
        for action, (observations, rewards, ended, *_) in zip(actions, together, strict=True):
            observation = {name: part[row] for name, part in observations.items()}
            assert_same(env.step(action[row])[:3], (observation, rewards[row], ended[row]), 1e-6)
    assert ended.all() and any(step[1].any() for step in together)
