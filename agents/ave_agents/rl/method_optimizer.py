"""A method's optimisers: Muon for the convolutions, and AdamW for the rest."""

from typing import Any

import torch
from torch import Tensor, nn

from elastic_model.optimising import decay_groups, take_step

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ITERATIONS = 4
ADAM_SIZE = 0.2
"""The root mean square of AdamW's usual update. Muon's is scaled to it, so that one learning rate serves both."""


class Muon(torch.optim.Optimizer):
    """Steps along the momentum with its singular values evened out (Jordan et al., 2024).

    PyTorch's own takes no convolutions, and works in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, kernels: list[Tensor], weight_decay: float) -> None:
        super().__init__([{"params": kernels}], {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for kernel in group["params"]:
            if not self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            momentum = self.state[kernel]["momentum"].lerp_(kernel.grad, 1 - MOMENTUM)
            update = _orthogonalised(kernel.grad.lerp(momentum, MOMENTUM).flatten(1))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(update.view_as(kernel), alpha=group["lr"] * ADAM_SIZE * max(update.shape) ** 0.5)


def _orthogonalised(matrix: Tensor) -> Tensor:
    first, third, fifth = NEWTON_SCHULZ
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), x, beta=first)
    return x


class Optimizers(list[torch.optim.Optimizer]):
    """Those of one network."""

    def __init__(self, network: nn.Module, weight_decay: float) -> None:
        # A 1×1 convolution is a network's output, whose rows have scales of their own.
        kernels: list[Tensor] = [each for each in network.parameters() if each.ndim == 4 and each.shape[-1] > 1]
        taken = set(kernels)
        groups = decay_groups(network, weight_decay)
        for group in groups:
            group["params"] = [each for each in group["params"] if each not in taken]
        super().__init__([torch.optim.AdamW(groups, fused=True)])
        if kernels:
            self.append(Muon(kernels, weight_decay))

    def step(self, rate: float) -> None:
        adam, *others = self
        take_step(adam, rate, clipped=[each for group in adam.param_groups for each in group["params"]])
        for muon in others:  # Its steps have one size, whatever the gradient's.
            take_step(muon, rate)
