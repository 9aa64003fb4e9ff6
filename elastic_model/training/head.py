"""A linear head on frozen features."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ave_env.support import AVEError, alone, progress
from elastic_model.optimising import outside_autocast, take_step, warm_cosine

FEWEST_STEPS = 40
"""In an epoch. A small data set gets small batches, or 25 epochs would be only a handful of steps."""


@alone()
@outside_autocast()
def fit_head(
    features: np.ndarray, truth: np.ndarray, classes: int, epochs: int, lr: float, weight_decay: float, seed: int
) -> dict[str, Tensor]:
    """`head.weight` and `head.bias`, for classes (N,) or a multi-label mask (N, C)."""
    inputs = torch.from_numpy(features).float()
    targets = torch.from_numpy(truth)
    mean = inputs.mean(0)
    scale = float((inputs - mean).square().mean().sqrt().clamp(min=1e-6)) * math.sqrt(inputs.shape[1])
    inputs = (inputs - mean) / scale  # unit length on average, so that one rate suits any backbone

    multi = targets.ndim == 2
    shares = ((targets.sum(0) if multi else targets.bincount(minlength=classes)) + 0.5) / (len(targets) + 1)
    weight = torch.zeros(classes, inputs.shape[1], requires_grad=True)
    bias = (shares.logit() if multi else shares.log()).float().requires_grad_()
    groups = [{"params": [weight], "weight_decay": weight_decay}, {"params": [bias], "weight_decay": 0.0}]
    # Plain momentum keeps each class's weights in the span of its examples; Adam's don't generalise as well.
    optimizer = torch.optim.SGD(groups, momentum=0.9)

    batches = min(len(inputs), max(FEWEST_STEPS, len(inputs) // 256))
    generator = torch.Generator().manual_seed(seed)
    for epoch in progress(range(epochs), "Fitting the head", unit=" epochs"):
        for number, rows in enumerate(torch.randperm(len(inputs), generator=generator).tensor_split(batches)):
            logits = F.linear(inputs[rows], weight, bias)
            if multi:
                loss = F.binary_cross_entropy_with_logits(logits, targets[rows].float(), reduction="sum") / len(rows)
            else:
                loss = F.cross_entropy(logits, targets[rows])
            loss.backward()
            take_step(optimizer, warm_cosine(epoch * batches + number, epochs * batches, 0, lr))
    if not weight.isfinite().all():
        raise AVEError("The head diverged, and nothing was saved. Try a lower --lr.")
    folded = weight.detach() / scale
    return {"head.weight": folded, "head.bias": bias.detach() - folded @ mean}
