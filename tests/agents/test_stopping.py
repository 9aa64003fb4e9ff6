"""Spending fewer tokens on easy scenes: growing crops, a learned stop, and the figure of what each cost buys."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from ave_agents.rl import imitation
from ave_agents.rl.imitation import _stopping_gains
from ave_agents.rl.sb3_loop import KeepTryingToStop
from ave_agents.rl.settings import AgentSettings
from ave_agents.rl.vec_env import make_vec_env
from ave_agents.trained import PoolShape, TokenPool
from ave_env import AVEError, Belief, ObserverSpec, SceneSource
from ave_env.episodes import Rules
from ave_env.geometry import USUAL, action_to_glimpse
from ave_scenarios import evaluate
from helpers import assert_same, trained


class BrightOrDim(SceneSource):
    generated = True
    classes = ("lit", "other")

    def __len__(self):
        return 400

    def image(self, index, size):
        return np.full((16, 16, 3), 250 if index // 10 % 2 else 20, np.uint8)

    def label(self, index):
        return 0


class SlowInTheDark:
    """A further glimpse gains under 0.2 on a bright scene, and over 0.8 on a dim one."""

    spec = ObserverSpec("slow in the dark", BrightOrDim.classes, patch_size=4, scene_size=16)

    def observe(self, patches, boxes, mask, *, tokens=False):
        count = np.minimum(mask.sum(1), 17)
        evidence = np.where(patches[:, 0, 0, 0, 0] > 128, 0.2 * count, 0.3 * count - 5)
        return Belief(np.stack([evidence, np.zeros(len(mask))], axis=1).astype(np.float32))

    def gflops(self, counts):
        return 1.0 * counts


def scored(policies, budget, **settings):
    scenes = BrightOrDim()
    settings |= {"tune_on": scenes, "allow_seen": True}  # There are only two different scenes.
    return evaluate(scenes, model=SlowInTheDark(), policies=policies, budgets=budget, **settings)


def test_growing_crops_stop_where_the_observer_is_sure():
    results = scored("growing@0.5,growing@0.9,growing,shuffled:growing@0.9", 60, trajectories=True)
    costs = [(row["tokens"], row["gflops"], row["score"]) for row in results.rows]
    # A crop has 16 tokens, and the next 36. Only a policy that may stop pays for a pass over the first alone.
    assert costs[:2] == [(16, 16, 50), (34, 16 + 52 / 2, 100)]
    assert (costs[2][0], costs[2][2], costs[3][0]) == (52, 100, 34)
    steps = [(row["step"], row["tokens"]) for row in results.steps if row["policy"] == "growing"]
    assert steps == [(1, 16), (2, 52)]


def test_a_sweep_of_thresholds_is_one_curve():
    legend = scored("growing@0.5,growing@0.9,grid", 60).figures["accuracy"].legends[0]
    assert [text.get_text() for text in legend.get_texts()] == ["growing@… (seen)", "grid"]


def test_stopping_gains_the_price_less_what_the_next_glimpse_would_tell():
    gains = _stopping_gains(np.array([[-3.0, -1.0, -0.9]]), Rules(8, 2, stop=True, token_price=0.1))
    assert gains[0] == pytest.approx([0.4 - 2, 0.4 - 0.1])


@pytest.mark.parametrize("start", [{"steps": 4000}, {"imitate": 200, "steps": 1, "lr": 0.0}])
def test_an_agent_learns_to_stop_on_the_easy_scenes_alone(tmp_path, start):
    sizes = {"n_envs": 32, "rollout": 256, "batch": 64, "lr": 0.01} | start
    settings = AgentSettings("ppo", tmp_path, budget=16, stop=True, token_price=0.1, gamma=1, **sizes)
    outcomes = scored([trained(settings, BrightOrDim(), SlowInTheDark())], 16, limit=40).outcomes
    assert {(int(row["scene"]) // 10 % 2, row["tokens"]) for row in outcomes} == {(1, 4), (0, 16)}


def test_imitation_starts_out_stopping_by_the_confidence(monkeypatch):
    monkeypatch.setattr(imitation, "fit_with_early_stopping", lambda *_: 0.0)
    rng = np.random.default_rng(0)
    sure = rng.random((60, 1), np.float32)
    mask = np.arange(8) < 4 * (np.arange(60)[:, None] % 2)
    seen = {"mask": mask, "boxes": np.full((60, 8, 3), 0.5, np.float32), "confidence": sure}
    seen |= {"features": rng.random((60, 8, 5), np.float32), "attention": np.zeros((60, 8), np.float32)}
    actions = np.zeros((60, 4), np.float32)
    actions[:, 3] = np.where(mask.any(1), np.tanh(sure[:, 0]) - 0.5, np.tanh(sure[:, 0]) - 3)
    pool = TokenPool(PoolShape(5, script_steps=2))
    agent = SimpleNamespace(body=pool, network=torch.nn.Sequential(pool, torch.nn.Linear(pool.shape.features, 4)))
    imitation.imitate(agent, np.zeros((2, 3)), imitation.Lessons(seen, actions), rng)
    outputs = agent.network({name: torch.from_numpy(part) for name, part in seen.items()})
    assert_same(outputs.detach().numpy(), actions, 1e-4)


def test_where_it_may_stop_a_short_script_begins_with_the_best_single_glimpse():
    class Scorer:
        """One glimpse is best at a side of 0.8, and several are best if the first is the whole scene."""

        setup = SimpleNamespace(geometry=USUAL)

        def __call__(self, boxes, step_tokens):
            return -abs(2 * boxes[0, 2] - (0.8 if len(boxes) == step_tokens else 1))

    for stop, side in ((True, 0.8), (False, 1)):
        actions = imitation.script(Scorer(), Rules(12, 2, stop=stop), 3)
        assert action_to_glimpse(actions, 2, USUAL)[0, 2] == pytest.approx(side, abs=1e-4)


@pytest.mark.parametrize(("bias", "left"), [(-8.0, -4.0), (8.0, 8.0)])
def test_a_stop_that_is_seldom_tried_comes_back_within_reach(bias, left):
    envs = make_vec_env("ave_env:AVE/Needle-v0", 4, model=None, stop=True)
    model = PPO("MultiInputPolicy", envs, learning_rate=0.0, n_steps=8, batch_size=32, n_epochs=1, seed=0)
    head = model.policy.action_net
    head.bias.data.fill_(bias)
    model.learn(2 * 32, KeepTryingToStop())
    assert head.bias.tolist() == [bias, bias, bias, left]


def test_growing_needs_a_square(folders, observer):
    with pytest.raises(AVEError, match="another --fit"):
        evaluate(folders, model=observer, policies="growing", fit="keep")
