"""The Recurrent Attention Model (Mnih et al., 2014) on cluttered MNIST, from training to its scorecard.

python examples/recurrent_attention.py MNIST_FOLDER [UPDATES] [BENCHMARK FLAGS…]
"""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_model, save_model
from torch import nn
from torch.distributions import Normal

from ave_agents import Policy
from ave_env import Belief, ObserverSpec, glimpse_to_action

SIDES = (0.96, 0.48, 0.24, 0.12)  # A retina is four patches around one point. Each is one step, and one token.
ZOOMS = [glimpse_to_action(np.array([0, 0, side]), glimpse_grid=1)[2] for side in SIDES]
PATCH = 12
LOOKS = 4
BUDGET = LOOKS * len(SIDES)
WIDTH = 256
WEIGHTS = Path("runs/recurrent-attention.safetensors")


class Core(nn.Module):
    """The observer. It gathers a retina's patches, and then takes one step of its recurrent network."""

    spec = ObserverSpec("RAM", tuple("0123456789"), WIDTH, PATCH, scene_size=100, glimpse_grid=1)

    def __init__(self):
        super().__init__()
        self.what = nn.Sequential(nn.Linear(len(SIDES) * PATCH**2, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
        self.where = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, WIDTH))
        self.cell = nn.RNNCell(WIDTH, WIDTH, nonlinearity="relu")
        self.head = nn.Linear(WIDTH, 10)

    def initial_state(self, count):
        zeros = self.head.weight.new_zeros
        return {"hidden": zeros(count, WIDTH), "retina": zeros(count, len(SIDES), PATCH**2), "steps": zeros(count)}

    def update(self, state, patches, boxes, mask):
        retina = torch.cat([state["retina"][:, 1:], patches[..., 0].flatten(2) / 128], dim=1)
        steps = state["steps"] + 1
        hidden = state["hidden"]
        if steps[0] % len(SIDES) == 0:  # The episodes of a batch move in step.
            centre = 2 * boxes[:, 0, :2] + boxes[:, 0, 2:] - 1
            hidden = self.cell(F.relu(self.what(retina.flatten(1)) + self.where(centre)), hidden)
        return Belief(self.head(hidden), summary=hidden), {"hidden": hidden, "retina": retina, "steps": steps}

    def gflops(self, counts):
        return 2 * counts * sum(weights.numel() for weights in self.parameters()) / len(SIDES) / 1e9


class RAM(Policy, nn.Module):
    observation = "features"  # They begin with the observer's summary.
    glimpse_grid = 1
    env_settings = {"opening": False}  # noqa: RUF012
    gflops = 2 * 2 * WIDTH / 1e9

    def __init__(self):
        super().__init__()
        self.model = Core()  # This makes it a method: it always plays with its own observer.
        self.locator = nn.Linear(WIDTH, 2, bias=False)
        self.baseline = nn.Linear(WIDTH, 1)

    def begin(self, briefing):
        self.zooms = iter(ZOOMS * briefing.budget)

    @torch.no_grad()
    def act(self, observation):
        hidden = torch.as_tensor(observation[:, :WIDTH], device=self.locator.weight.device)
        return F.pad(self.locator(hidden).tanh(), (0, 1), value=next(self.zooms)).cpu().numpy()


def train(ram, data, updates, count=128):
    """The core learns from the labels, and the locator by REINFORCE. With `model=None`, the environment only senses."""
    sensor = {"model": None, "patch_size": PATCH, "scene_size": 100, "resampling": "area", "observation": "glimpse"}
    scenes = {"data": data, "split": "train", "unlabelled": False}
    envs = gym.make_vec("ave_env:AVE/Photos-v0", count, budget=BUDGET, glimpse_grid=1, **scenes, **sensor)
    optimizer = torch.optim.Adam(ram.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, updates, pct_start=0.1)
    for update in range(updates):
        envs.reset(seed=update * count)
        state = ram.model.initial_state(count)
        log_chances = []
        baselines = []
        for _ in range(LOOKS):
            hidden = state["hidden"].detach()
            aims = Normal(ram.locator(hidden).tanh(), 0.08)
            aim = aims.sample()
            log_chances.append(aims.log_prob(aim).sum(1))
            baselines.append(ram.baseline(hidden)[:, 0])
            for zoom in ZOOMS:
                seen, _, _, _, info = envs.step(F.pad(aim, (0, 1), value=zoom).numpy())
                glimpse = torch.from_numpy(seen["patches"]), torch.from_numpy(seen["boxes"])
                belief, state = ram.model.update(state, *glimpse, mask=None)
        labels = torch.from_numpy(info["label"])
        rewards = (belief.logits.argmax(1) == labels).float()
        advantages = rewards - torch.stack(baselines)
        reinforce = -(advantages.detach() * torch.stack(log_chances)).mean()
        optimizer.zero_grad()
        (F.cross_entropy(belief.logits, labels) + advantages.square().mean() + reinforce).backward()
        optimizer.step()
        schedule.step()
        if update % 100 == 99:
            print(f"update {update + 1}: {rewards.mean():.0%} right", flush=True)


def trained():
    """Commands take this as recurrent_attention:trained."""
    load_model(ram := RAM(), WEIGHTS)
    return ram


if __name__ == "__main__":
    mnist = sys.argv[1]
    torch.manual_seed(0)
    train(ram := RAM(), f"cluttered-mnist:from={mnist}", int(sys.argv[2]) if len(sys.argv) > 2 else 20_000)
    WEIGHTS.parent.mkdir(exist_ok=True)
    save_model(ram, str(WEIGHTS))
    entry = ["--policy", "recurrent_attention:trained", "--name", "RAM", "--budgets", str(BUDGET)]
    entry += ["--cases", "digits", "--mnist", mnist]
    here = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
    subprocess.run(
        [sys.executable, "-m", "ave_scenarios", "benchmark", *entry, *sys.argv[3:]], env=os.environ | here, check=True
    )
