"""What every trainer shares: the optimiser's step, and learning rates as functions of the step alone."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ave_env.support import average_gradients

MAX_GRADIENT_NORM = 1.0


def take_step(optimizer: torch.optim.Optimizer, rate: float | None = None, clipped: Iterable[Tensor] = ()) -> None:
    """Average the gradients over the processes, scale those of `clipped` to a norm of at most 1, apply and clear them.

    A fit that processes don't share belongs inside `alone()`.
    """
    average_gradients(parameter for group in optimizer.param_groups for parameter in group["params"])
    if rate is not None:
        for group in optimizer.param_groups:
            group["lr"] = rate
    torch.nn.utils.clip_grad_norm_(list(clipped), MAX_GRADIENT_NORM)
    optimizer.step()
    optimizer.zero_grad()


def decay_groups(network: nn.Module, weight_decay: float) -> list[dict[str, Any]]:
    """An optimiser's groups. Matrices decay; biases, norms, the class token and position codes don't."""
    decays = {
        p: p.ndim > 1 and "prefix" not in name and "positions" not in name for name, p in network.named_parameters()
    }
    return [
        {"params": [p for p, decay in decays.items() if decay == wanted], "weight_decay": weight_decay * wanted}
        for wanted in (True, False)
    ]


def warm_cosine(step: int, steps: int, warmup: int, peak: float, start: float = 0.0, end: float = 0.0) -> float:
    if step < warmup:
        return start + (peak - start) * (step + (start == 0)) / warmup
    return end + (peak - end) * (1 + math.cos(math.pi * (step - warmup) / max(1, steps - warmup))) / 2


@contextmanager
def outside_autocast() -> Iterator[None]:
    """Switch off a caller's `torch.autocast`, which would reach a trainer's losses and gradients too."""
    with ExitStack() as stack:
        for device in ("cpu", "cuda", "mps"):
            # Cast weights are cached until the outermost block ends, and would be stale after the first step.
            stack.enter_context(torch.autocast(device, enabled=False, cache_enabled=False))
        yield
