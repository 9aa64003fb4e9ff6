"""A policy trained by REINFORCE on the vector environment, with no RL library.

python examples/plain_pytorch.py [UPDATES]
"""

import sys

import gymnasium as gym
import torch
from torch.distributions import Categorical

updates = int(sys.argv[1]) if len(sys.argv) > 1 else 150
torch.manual_seed(0)
# Each episode opens on the whole scene, and has one glimpse left to spend.
envs = gym.make_vec("ave_env:AVE/Needle-v0", 128, budget=8, opening=True, observation="canvas", canvas_size=16)
scorer = torch.nn.Conv2d(3, 1, 1)  # how much each canvas pixel deserves a closer look
optimizer = torch.optim.Adam(scorer.parameters(), 0.1)

envs.reset(seed=0)
for update in range(updates):
    canvas = torch.from_numpy(envs.reset()[0]).permute(0, 3, 1, 2)
    policy = Categorical(logits=scorer((canvas - 110.0) / 32).flatten(1))
    pixel = policy.sample()
    aim = (torch.stack([pixel % 16, pixel // 16], dim=1) + 0.5) / 8 - 1
    _, reward, _, _, info = envs.step(torch.cat([aim, torch.full((128, 1), 0.4)], dim=1))
    loss = -(policy.log_prob(pixel) * torch.from_numpy(reward - reward.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if update % 10 == 9:
        print(f"update {update + 1}: {info['score'].mean():.0%} right")
