"""The commands and examples on a GPU, held to the CPU's results. With no GPU, they run on a simulated one."""

import runpy

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

from ave_agents import load_agent
from ave_scenarios import evaluate
from blobs import Blobs, ColourMapper
from elastic_model import load_model, save_model
from forms import write_parquet
from helpers import CLASSES, GPU, ROOT, SIMULATING, assert_same, ave, python, read_csv, tinted, tiny_model
from model.test_mapper import QUICK, write_squares

pytestmark = pytest.mark.usefixtures("without_figures")

on_a_gpu = pytest.mark.parametrize("device", [GPU])
BRIEFLY = "--steps", 32, "--rollout", 32, "--batch", 16, "--n-envs", 4


def scores_on_both(device, out, *flags):
    for name in ("cpu", device):
        assert ave("compare", *flags, "--device", name, "--out", out / name) == 0
    return ([float(row["score"]) for row in read_csv(out / name / "results.csv")] for name in ("cpu", device))


@on_a_gpu
def test_every_policy_scores_as_on_the_cpu(device, tmp_path):
    policies = "grid,central,edge,random,attention,oracle,ppo,sac@0.9,shuffled"
    flags = "--data", "needle", "--limit", 12, "--budgets", 16, "--policies", policies, "--trajectories"
    assert_same(*scores_on_both(device, tmp_path, *flags), 100 / 12)


@on_a_gpu
@pytest.mark.parametrize("kind", ["canvas:", "stitched:", "split:", "apart:split:", "painter"])
def test_every_observer_scores_as_on_the_cpu(device, kind, folders, model_path, tmp_path):
    model = ("--task", "reconstruct") if kind == "painter" else ("--model", f"{kind}{model_path}")
    flags = "--data", folders, *model, "--budgets", 8, "--policies", "grid,random", "--fit", "keep"
    assert_same(*scores_on_both(device, tmp_path, *flags), 0.1 if kind == "painter" else 100 / 12)


@on_a_gpu
def test_a_searchs_answer_reaches_the_device(device):
    envs = gym.make_vec("AVE/Search-v0", 2, data=Blobs(), model=ColourMapper(), budget=4, device=device, tensors=True)
    envs.reset(seed=0)
    assert envs.step(torch.zeros(2, 3))[4]["answer"].device.type == device


@on_a_gpu
@pytest.mark.parametrize("task", ["search", "segment"])
def test_a_mapper_is_fitted_and_an_agent_trained_with_it(device, task, model_path, tmp_path):
    data = "--task", task, "--data", write_squares(tmp_path / "data", outlines=True, count=12)
    assert ave("transfer", *data, "--model", model_path, *QUICK, "--device", device, "--out", tmp_path / "mapper") == 0
    given = *data, "--model", tmp_path / "mapper"
    assert ave("train-agent", *given, *BRIEFLY, "--device", device, "--out", tmp_path / "agent") == 0
    flags = "--split", "train", "--allow-seen", "--budgets", 48, "--policies", f"grid,greedy,{tmp_path / 'agent'}"
    assert_same(*scores_on_both(device, tmp_path, *given, *flags), 100 / 12)


@on_a_gpu
@pytest.mark.parametrize("algorithm", ["ppo", "sac", "supervised"])
def test_an_agent_trains_and_acts_on_tensors(device, algorithm, tmp_path):
    briefly = ("--steps", 32, "--n-envs", 4) if algorithm == "supervised" else BRIEFLY
    flags = "--data", "needle", "--limit", 40, "--algorithm", algorithm, *briefly
    assert ave("train-agent", *flags, "--device", device, "--out", tmp_path) == 0
    envs = (
        gym.make_vec("ave_env:AVE/Needle-v0", 2, device=name, tensors=True, opening=True) for name in ("cpu", device)
    )
    assert_same(*(load_agent(tmp_path).act(env.reset(seed=0)[0]) for env in envs), 0.05)


@on_a_gpu
def test_a_method_trains_to_what_it_does_on_the_cpu(device, tmp_path):
    flags = "--preset", "needle", "--limit", 40, "--steps", 4, "--batch", 8, "--width", 16, "--lr", 1e-4
    for name in ("cpu", device):
        assert ave("train-method", *flags, "--device", name, "--out", tmp_path / name) == 0
    assert_same(*(load_model(tmp_path / name).state_dict() for name in ("cpu", device)), 1e-3)


@on_a_gpu
def test_the_other_commands_give_what_they_do_on_the_cpu(device, folders, tmp_path):
    save_model(tiny_model(positions=("bilinear",), native_grid=8), model_path := tmp_path / "base")

    def on_both(command, *flags):
        for name in ("cpu", device):
            out = tmp_path / command / name
            given = "--data", folders, "--model", model_path, "--device", name, "--out", out
            assert ave(command, *given, *(str(flag).format(out=out) for flag in flags)) == 0
            yield out

    def confidences(model):
        results = evaluate(folders, model=model, policies="grid", budgets=16, device="cpu", allow_seen=True)
        return [row["confidence"] for row in results.outcomes]

    assert_same(*map(confidences, on_both("transfer", "--budgets", 16)), 0.02)
    adapting = "--steps", 2, "--batch", 2, "--rank", 2, "--split-share", 0.5, "--precision", "float32"
    on_cpu, on_device = map(confidences, on_both("adapt", *adapting))
    assert_same(on_cpu, on_device, 0.02)
    assert on_device != confidences(model_path)
    sweeps = on_both("elasticity", "--experiments", "single", "--points", 2)
    assert_same(*([float(row["score"]) for row in read_csv(out / "single.csv")] for out in sweeps), 100 / 12)
    recordings = on_both("view", "--policy", "central", "--budget", 8, "--record", "{out}/episode.gif")
    on_cpu, on_device = (np.asarray(Image.open(out / "episode.gif").convert("RGB"), float) for out in recordings)
    assert on_cpu.std() > 10 and np.abs(on_cpu - on_device).mean() < 2


@on_a_gpu
@pytest.mark.draws
def test_growing_crops_stop_as_on_the_cpu(device, folders, model_path, tmp_path):
    flags = "--data", folders, "--tune-on", folders, "--allow-seen", "--model", f"apart:{model_path}", "--budgets", 52
    assert_same(*scores_on_both(device, tmp_path, *flags, "--policies", "growing@0.5"), 100 / 12)


@on_a_gpu
def test_position_codes_are_compared(device, tmp_path):
    labels = [index % 3 for index in range(30)]
    pictures = [tinted(CLASSES[label], index, 32) for index, label in enumerate(labels)]
    write_parquet(tmp_path / "data/train.parquet", pictures, labels, CLASSES)
    flags = "--preset", "small", "--seeds", 1, "--epochs", 1, "--batch", 8, "--precision", "float32"
    scores = []
    for name in ("cpu", device):
        assert ave("embeddings", "--data", tmp_path / "data", *flags, "--device", name, "--out", tmp_path / name) == 0
        scores.append({row["code"]: float(row["score"]) for row in read_csv(tmp_path / name / "results.csv")})
    assert list(scores[1]) == ["pe", "cre", "cre+pe"]
    assert_same(*scores, 34)  # one of the three test scenes


@on_a_gpu
def test_the_other_examples_parts_score_as_on_the_cpu(device, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    counting = {"data": "own_task:Dots", "task": "own_task:Count", "policies": "grid", "budgets": 64}
    recurrent = runpy.run_path(str(ROOT / "examples/recurrent_observer.py"))["Recurrent"]()
    needle = {"data": "needle", "policies": "own_policy:Reddest", "budgets": 8}

    def scores(name):
        runs = counting, needle, needle | {"model": recurrent.to(name)}
        return [evaluate(**settings, limit=12, device=name).rows[0]["score"] for settings in runs]

    assert_same(scores("cpu"), scores(device), 100 / 12)


@on_a_gpu
def test_the_examples_own_parts_take_tensors(device):
    parts = runpy.run_path(str(ROOT / "examples/own_parts.py"))
    own = {"data": parts["Swatches"](), "model": parts["MeanColour"](), "device": device}
    env = gym.make("ave_env:AVE/ImageNet-v0", reward=parts["probability_gain"], budget=4, **own)
    env.reset(seed=0)
    assert env.step(torch.tensor([0.0, 0, -1], device=device))[1] > 0.3
    assert evaluate(policies="grid", budgets=4, **own).rows[0]["score"] == 100


@pytest.mark.cuda
@pytest.mark.parametrize("observation", ["tokens", "canvas", "features", "token_features"])
@pytest.mark.parametrize("prefix", ["", "canvas:", "apart:split:"])
def test_a_step_waits_for_the_device_only_to_read_the_actions(prefix, observation, folders, model_path):
    if not SIMULATING:
        pytest.skip("waits are counted on the simulated device")
    from simulated import WAITS

    if prefix == "canvas:" and observation == "token_features":
        observation = "glimpse"
    keywords = {"data": folders, "model": f"{prefix}{model_path}", "observation": observation, "budget": 8}
    envs = gym.make_vec("ave_env:AVE/ImageNet-v0", 2, device="sim", tensors=True, **keywords)
    envs.reset(seed=0)
    for _ in range(3):  # a first step, a last, and an automatic reset
        WAITS.clear()
        envs.step(torch.zeros(2, 3, device="sim"))
        assert len(WAITS) == 1, WAITS


def test_the_gpu_tests_pass_on_a_simulated_device():
    output = python(
        "-m", "pytest", "-p", "simulated", "-m", "cuda", "-q", "-p", "no:cacheprovider", cwd=ROOT, timeout=800
    )
    assert " passed" in output and "skipped" not in output


def test_the_simulated_device_refuses_to_mix_with_the_cpu():
    script = "import simulated, torch; torch.ones(2, device='sim') + torch.ones(2)"
    assert "same device" in python("-c", script, status=1)
