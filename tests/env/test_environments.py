"""Laws that hold for every registered environment."""

import multiprocessing
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.env_checker import check_env as check_sb3

from ave_env import AVEError, Belief, Perturbation, action_to_glimpse
from ave_env.episodes.rules import OBSERVATIONS
from ave_env.gym.registration import ENVIRONMENTS
from ave_env.wrappers import NoisySensor, PyramidActions, VectorNoisySensor, VectorPyramidActions
from elastic_model import make_observer
from helpers import IDS_OF_PATCHES, TORCH_DEVICES, assert_same, noise, python, tiny_model

IMAGENET = "ave_env:AVE/ImageNet-v0"


LACKING = dict.fromkeys(IDS_OF_PATCHES, ("map",))
LACKING |= {"AVE/Search-v0": (), "AVE/Segment-v0": ()}
LACKING["AVE/Reconstruct-v0"] = ("features", "token_features")
OFFERED = [(name, kind) for name in LACKING for kind in OBSERVATIONS if kind not in LACKING[name]]
each_observation = pytest.mark.parametrize(("any_env", "observation"), OFFERED, indirect=["any_env"])


@pytest.fixture
def small(folders, observer):
    return {"data": folders, "model": observer, "budget": 12}


def actions(steps, *shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (steps, *shape)).astype(np.float32)


class Counting:
    def __init__(self, observer):
        self.inner = observer
        self.spec = observer.spec
        self.gflops = observer.gflops
        self.scenes = 0

    def __deepcopy__(self, memo):
        return self

    def observe(self, patches, boxes, mask, *, tokens=False):
        self.scenes += len(mask)
        return self.inner.observe(patches, boxes, mask, tokens=tokens)


def test_an_observer_with_a_width_and_no_features_is_told_what_to_leave_out(observer, folders):
    class LogitsAlone(Counting):
        def observe(self, patches, boxes, mask, *, tokens=False):
            return Belief(super().observe(patches, boxes, mask).logits)

    env = gym.make("AVE/Photos-v0", data=folders, model=LogitsAlone(observer))
    with pytest.raises(AVEError, match="leave width out of its spec"):
        env.reset(seed=0)
        env.step([0, 0, 0])


@pytest.mark.hub
@pytest.mark.parametrize("task", ["Search", "Segment"])
def test_each_version_of_an_id_keeps_its_map_observer(task, real_data):
    first, second = (gym.make(f"AVE/{task}-v{number}", data=real_data / "coco") for number in "01")
    assert [env.unwrapped.task.spec.name for env in (first, second)] == ["mapper-coco", "mapper-coco-v2"]
    assert [env.reset(seed=0)[1]["tokens"] for env in (first, second)] == [0, 100]
    assert second.step([0, 0, 1])[0] in second.observation_space


def test_an_observation_that_the_task_or_the_observer_lacks_is_refused(any_env):
    for kind in LACKING[any_env[0]]:
        with pytest.raises(AVEError, match=f"observation='{kind}' needs"):
            gym.make(any_env[0], **any_env[1], observation=kind)


@each_observation
def test_gymnasiums_and_sb3s_checkers_pass(any_env, observation):
    env = gym.make(any_env[0], **any_env[1], observation=observation)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env, skip_render_check=True)
    check_sb3(env, warn=False)


def test_rendering_passes_the_checker(any_env):
    check_env(gym.make(any_env[0], **any_env[1], render_mode="rgb_array"))


@each_observation
@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_equals_single(any_env, mode, observation):
    name = any_env[0]
    keywords = any_env[1] | {"stop": True, "token_price": 0.01, "observation": observation}
    ours = gym.make_vec(name, 3, autoreset_mode=mode, **keywords)
    theirs = gym.make_vec(name, 3, "sync", vector_kwargs={"autoreset_mode": mode}, **keywords)
    assert ours.observation_space == theirs.observation_space and ours.metadata["autoreset_mode"] == mode
    assert_same(ours.reset(seed=7)[0], theirs.reset(seed=7)[0])
    for action in actions(9, 3, 4) - np.float32([0, 0, 0, 0.6]):
        *first, info = ours.step(action)
        *second, expected = theirs.step(action)
        assert first[0] in ours.observation_space
        for pair in zip(first, second, strict=True):
            assert_same(*pair, 1e-4)
        assert info.keys() == expected.keys()
        for key in {"scene", "goal", "tokens", "label", "_label", "score", "_final_obs"} & info.keys():
            assert_same(info[key], expected[key], 1e-4)
        for row in np.flatnonzero(info.get("_final_obs", [])):
            assert_same(info["final_obs"][row], expected["final_obs"][row], 1e-4)
            assert_same(info["final_info"]["label"][row], expected["final_info"]["label"][row])
        if mode == AutoresetMode.DISABLED and first[2].any():
            assert_same(*(envs.reset(options={"reset_mask": first[2]})[0] for envs in (ours, theirs)), 1e-4)


def test_one_seed_gives_one_run_of_episodes(any_env):
    def scenes(seed):
        env = gym.make(any_env[0], **any_env[1])
        return [env.reset(seed=seed)[1]["scene"], *(env.reset()[1]["scene"] for _ in range(12))]

    assert scenes(1) == scenes(1) != scenes(2)


@pytest.mark.parametrize("device", TORCH_DEVICES)
@each_observation
def test_numpy_and_torch_give_the_same_episode(any_env, observation, device):
    name = any_env[0]
    keywords = any_env[1] | {"observation": observation, "autoreset_mode": "same_step"}
    arrays = gym.make_vec(name, 3, **keywords)
    tensors = gym.make_vec(name, 3, device=device, tensors=True, **keywords)
    assert_same(arrays.reset(seed=0)[0], tensors.reset(seed=0)[0], 1e-6)
    for action in actions(5, 3, 3):
        first = arrays.step(action)
        second = tensors.step(torch.from_numpy(action).to(device))
        assert second[1].device.type == second[2].device.type == device
        for pair in zip(first[:4], second[:4], strict=True):
            assert_same(*pair, 0.05)  # A patch may differ by one grey level.


def totals_of(name, keywords):
    """What each reward pays over one and the same episode, and that episode's last step."""
    totals = {}
    for reward in ("dense", "final", "sparse"):
        env = gym.make(name, **keywords, reward=reward)
        env.reset(seed=3)
        steps = [env.step(action) for action in actions(3 - keywords.get("opening", False), 3)]
        totals[reward] = sum(step[1] for step in steps)
        assert reward == "dense" or not any(step[1] for step in steps[:-1])
    return totals, steps[-1], env


@pytest.mark.parametrize("opening", [False, True])
def test_dense_rewards_sum_to_the_final_one(any_env, opening):
    totals, (*_, info), _ = totals_of(any_env[0], any_env[1] | {"opening": opening})
    assert totals["dense"] == pytest.approx(totals["final"], abs=1e-4) and totals["final"] != 0
    assert totals["sparse"] == pytest.approx(info["score"])


@pytest.mark.parametrize("any_env", list(ENVIRONMENTS)[:4], indirect=True)
def test_a_classifiers_rewards_sum_to_the_whole_gain(any_env):
    totals, last, env = totals_of(*any_env)
    seen, _, terminated, truncated, info = last
    observer = env.unwrapped.adapter.setup.observer
    logits = observer.observe(*(seen[key][None] for key in ("patches", "boxes", "mask"))).logits[0]
    if observer.spec.multi_label:
        truth = torch.tensor(info["label"]).float()
        gain = len(logits) * np.log(2) - torch.nn.functional.binary_cross_entropy_with_logits(
            logits, truth, reduction="sum"
        )
    else:
        gain = logits.log_softmax(0)[info["label"]] + np.log(len(logits))
        assert totals["sparse"] == (logits.argmax() == info["label"])
    assert terminated and not truncated and totals["sparse"] == info["score"]
    assert totals["dense"] == pytest.approx(float(gain), abs=1e-4) == totals["final"]


@pytest.mark.parametrize("observation", [name for name in OBSERVATIONS if name != "map"])
def test_unseen_pixels_and_labels_never_reach_an_observation(observer, observation):
    def play(scene, label):
        env = gym.make(IMAGENET, data=([scene], [label]), model=observer, budget=12, observation=observation)
        return [env.reset(seed=0)[0], *(env.step(action)[0] for action in moves)]

    moves = actions(3, 3)
    scene = noise()
    seen = np.zeros((64, 64, 1), bool)
    for x, y, side in action_to_glimpse(moves) * 64:
        seen[int(y) : int(np.ceil(y + side)), int(x) : int(np.ceil(x + side))] = True
    assert not seen.all()
    for pair in zip(play(scene, 0), play(np.where(seen, scene, 255 - scene), 2), strict=True):
        assert_same(*pair)


@pytest.mark.parametrize(
    ("keywords", "passes"),
    [({"reward": None}, 0), ({"reward": "sparse"}, 1), ({}, 3), ({"reward": "sparse", "observation": "features"}, 3)],
)
def test_the_observer_runs_only_when_it_is_needed(small, keywords, passes):
    env = gym.make(IMAGENET, **small | {"model": (counting := Counting(small["model"]))}, **keywords)
    env.reset(seed=0)
    for action in actions(3, 3):
        env.step(action)
    assert counting.scenes == passes


def test_without_a_model_the_label_comes_in_the_last_info(folders):
    env = gym.make(IMAGENET, data=folders, model=None, budget=9)
    assert "label" not in env.reset(options={"scene": 9})[1]
    first, last = (env.step(action) for action in actions(2, 3))
    assert "label" not in first[4] and last[4]["label"] == 2
    assert (first[1], last[1], last[2], last[4]["tokens"]) == (0, 0, True, 8)
    assert last[0]["patches"].shape == (9, 16, 16, 3) and last[0]["mask"].sum() == 8


def test_stopping_spends_nothing_and_tokens_have_a_price(small):
    env = gym.make(IMAGENET, **small, stop=True, token_price=0.5, reward="sparse")
    env.reset(options={"scene": 0})
    assert env.step([0, 0, 0, 0])[1:3] == (-2, False)
    _, reward, terminated, _, info = env.step([0, 0, 0, 0.1])
    assert (terminated, info["tokens"], reward) == (True, 4, info["score"])
    env.reset(options={"scene": 0})
    assert env.step([0, 0, 0, 1])[1] == 0  # A uniform belief is no answer, even when the label is class 0.


def test_an_opening_glimpse_equals_taking_it(small):
    opened, plain = (gym.make(IMAGENET, **small, opening=opening) for opening in (True, False))
    plain.reset(seed=0)
    assert_same(opened.reset(seed=0)[0], plain.step([0, 0, -1])[0])
    assert opened.step([0.3, 0, 0])[1] == pytest.approx(plain.step([0.3, 0, 0])[1], abs=1e-5)


def test_observations_are_fresh_arrays_and_actions_are_clipped(small):
    env = gym.make(IMAGENET, **small)
    env.reset(seed=0)
    first = env.step([9, -1e30, 2])[0]
    second = env.step([1, -1, 1])[0]
    assert first["mask"].sum() == 4 and not first["patches"][4:].any()
    assert_same(second["patches"][:4], second["patches"][4:8])


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ([np.nan, 0, 0], "NaN"),
        ([0, np.inf, 0], "infinity"),
        ([0, 0], "shape"),
        ([[0, 0, 0]], "shape"),
        (list("abc"), "numbers"),
    ],
)
def test_a_bad_action_is_refused_and_costs_nothing(small, action, cause):
    env = gym.make(IMAGENET, **small)
    env.reset(seed=0)
    with pytest.raises(AVEError, match=cause):
        env.step(action)
    assert env.step([0, 0, 0])[4]["tokens"] == 4


def test_a_step_outside_an_episode_is_refused(small):
    env = gym.make(IMAGENET, **small | {"budget": 4})
    with pytest.raises(AVEError, match="hasn't begun"):
        env.step([0, 0, 0])
    env.reset(seed=0)
    env.step([0, 0, 0])
    with pytest.raises(AVEError, match="has ended"):
        env.step([0, 0, 0])
    for scene in (12, -1, 1.5):
        with pytest.raises(AVEError, match="from 0 to 11"):
            env.reset(options={"scene": scene})


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"budget": 3}, "can't pay for one 2×2 glimpse"),
        ({"budget": 10**9}, "from 1 to 4,096"),
        ({"observation": "token"}, "Did you mean 'tokens'"),
        ({"reward": "shaped"}, "Unknown reward"),
        ({"resampling": "cubic"}, "Unknown resampling"),
        ({"model": "vit-bb"}, "Did you mean 'vit-b'"),
        ({"model": "elastic-vit-b-2"}, "Did you mean 'elastic-vit-b-v2'"),
        ({"budgit": 4}, "Did you mean 'budget'"),
        ({"data": None}, "needs data="),
        ({"data": "samples"}, "use AVE/Photos-v0"),
        ({"device": "abacus"}, "can't be used here"),
        ({"model": None, "observation": "features"}, "model is None"),
    ],
)
def test_bad_keywords_name_their_cause(small, keywords, cause):
    with pytest.raises(AVEError, match=cause):
        gym.make(IMAGENET, **small | keywords)


def test_agreement_is_with_the_observers_own_full_view():
    observer = make_observer(tiny_model(range(50)))
    env = gym.make("AVE/Photos-v0", model=observer, budget=16, glimpse_grid=4, reward="sparse")
    for scene in range(3):
        env.reset(options={"scene": scene})
        assert env.step([0, 0, -1])[1] == 1


def test_a_noisy_sensor_charges_for_what_it_loses_and_vector_equals_single(small):
    noisy = Perturbation((0.5, 1), 0.3, 0.25)
    env = NoisySensor(PyramidActions(gym.make(IMAGENET, **small)), noisy)
    envs = VectorNoisySensor(VectorPyramidActions(gym.make_vec(IMAGENET, 2, **small)), noisy)
    env.reset(seed=6), envs.reset(seed=5)
    for choice in (0, 4, 84):
        seen, reward, *_, info = env.step(choice)
        batch, rewards, *_ = envs.step(np.array([1, choice]))
        assert_same(seen, {key: part[1] for key, part in batch.items()})
        assert reward == pytest.approx(rewards[1], abs=1e-4)
    assert (seen["mask"].sum(), info["tokens"]) == (9, 12)


def test_pyramid_actions_are_its_cells(small):
    env = PyramidActions(gym.make(IMAGENET, **small, stop=True), levels=2)
    env.reset(seed=0)
    assert env.action_space.n == 6
    assert_same(env.step(2)[0]["boxes"][0], [0.5, 0, 0.25], 1e-6)
    assert env.step(5)[2]


@pytest.mark.parametrize("context", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_the_environment_survives_worker_processes(folders, context, monkeypatch):
    monkeypatch.setattr("ave_env.support.threads.thread_count", lambda: 2)
    keywords = {"data": folders, "model": None, "budget": 1024, "glimpse_grid": 16}
    here = gym.make_vec(IMAGENET, 2, **keywords)  # which starts this process's thread pools
    here.reset(seed=0)
    expected = here.step(np.zeros((2, 3)))[0]
    workers = gym.make_vec(IMAGENET, 2, "async", vector_kwargs={"context": context}, **keywords)
    workers.reset_async(seed=0)
    workers.reset_wait(timeout=120)
    assert_same(workers.step(np.zeros((2, 3)))[0], expected)
    workers.close()


def test_record_video_works(small, tmp_path):
    env = gym.wrappers.RecordVideo(gym.make(IMAGENET, **small, render_mode="rgb_array"), str(tmp_path / "videos"))
    env.reset(seed=0)
    before = env.render()
    for action in actions(3, 3):
        env.step(action)
    assert (env.render() != before).any()
    env.close()
    assert next(tmp_path.glob("videos/*.mp4")).stat().st_size > 1000


def test_a_step_without_a_model_and_the_help_load_neither_torch_nor_pygame():
    python("-c", """
import sys, gymnasium as gym
env = gym.make("ave_env:AVE/Photos-v0", model=None)
env.reset(), env.step([0, 0, 0])
from ave_scenarios.cli import run
try:
    run(["--help"])
except SystemExit:
    assert not {"torch", "pygame"} & set(sys.modules)
""")  # fmt: skip
