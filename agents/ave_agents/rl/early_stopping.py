"""Supervised fitting, for the warm starts that come before RL."""

import math
from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from ave_env.support import alone, progress
from elastic_model.optimising import take_step

BATCH = 256
EPOCHS = 40
PATIENCE = 5


@alone()
def fit_while_it_gains(
    network: nn.Module, error: Callable[[np.ndarray], Tensor], count: int, rate: float, rng: np.random.Generator
) -> float:
    """Lower the summed `error` of `count` rows, and keep the weights that were best on the last tenth of them.

    Returns the share of that tenth's error that was removed.
    """

    def batches(rows: np.ndarray) -> list[np.ndarray]:
        return np.array_split(rows, max(1, math.ceil(len(rows) / BATCH)))

    fitting, checking = np.split(np.arange(count), [count * 9 // 10])
    optimizer = torch.optim.Adam(network.parameters(), rate)
    errors = []
    best = {}
    for epoch in progress(range(EPOCHS), "Imitating", unit=" epochs"):
        with torch.no_grad():
            errors.append(sum(float(error(rows)) for rows in batches(checking)))
        if errors[-1] == min(errors):
            best = deepcopy(network.state_dict())
        elif epoch - np.argmin(errors) >= PATIENCE:
            break
        for rows in batches(rng.permutation(fitting)):
            error(rows).backward()
            take_step(optimizer)
    network.load_state_dict(best)
    return 1 - min(errors) / max(errors[0], 1e-12)
