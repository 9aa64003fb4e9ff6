"""The learning rate, as a function of the step alone."""

import math

import torch


def warm_cosine(step: int, steps: int, warmup: int, peak: float, start: float = 0.0, end: float = 0.0) -> float:
    if step < warmup:
        return start + (peak - start) * (step + (start == 0)) / warmup
    return end + (peak - end) * (1 + math.cos(math.pi * (step - warmup) / max(1, steps - warmup))) / 2


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = rate
