"""Arithmetic cheaper than float32, and the choice of it for this machine."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ave_env.support import AVEError, require_choice

Precision = Literal["float32", "bfloat16", "int8", "auto"]
ANY_SHAPE = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""All but cuDNN's attention, which builds a new plan for every count of tokens."""
WEIGHT_LEVELS = 100
"""Short of 127, because CPUs without VNNI add pairs of products in 16 bits, which would overflow."""


def resolve_precision(precision: str, device: str, int8: bool = True) -> str:
    """`auto` is bfloat16 where the hardware multiplies it natively, else int8 on x86, else float32."""
    require_choice("precision", precision, get_args(Precision) if int8 else ("float32", "bfloat16", "auto"))
    if precision == "int8" and device != "cpu":
        raise AVEError("int8 is for the CPU. On a GPU, use --precision bfloat16.")
    if precision != "auto":
        return precision
    if device.startswith("cuda"):
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    if device != "cpu":
        return "float32"
    if torch.cpu._is_avx512_bf16_supported():
        return "bfloat16"
    return "int8" if int8 and int8_available() else "float32"


@contextlib.contextmanager
def autocast(precision: str, device: str) -> Iterator[None]:
    """Compute in `precision`, whatever `torch.autocast` a caller has set."""
    kind = torch.device(device).type
    reduced = precision == "bfloat16"
    exact = _without_tf32() if kind == "cuda" and not reduced else contextlib.nullcontext()
    attention = sdpa_kernel(ANY_SHAPE) if kind == "cuda" else contextlib.nullcontext()
    with torch.autocast(kind, torch.bfloat16 if reduced else None, enabled=reduced), exact, attention:
        yield


@contextlib.contextmanager
def _without_tf32() -> Iterator[None]:
    """TF32 keeps ten bits of a float32's 23. Convolutions use it by default, and scripts often turn it on."""
    backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def freeze_linears(module: nn.Module, precision: str, backward: bool = False) -> None:
    """Convert the frozen linear layers in `module` once, rather than at every pass."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear) and precision == "int8":
            module.set_submodule(name, Int8Linear(layer, backward))
        elif isinstance(layer, nn.Linear) and precision == "bfloat16":
            layer.to(torch.bfloat16)
        elif isinstance(layer, nn.Linear) and layer.weight.is_cpu:
            layer.weight.data = layer.weight.data.T.contiguous().T  # MKL is about a tenth faster this way round.


def int8_available() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


class _Product:
    """x @ weight.T + bias, with a scale for each row of both, so that no scene affects another."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.bias = bias.float().numpy()
        self.scales = weight.abs().amax(1).clamp(min=1e-12) / WEIGHT_LEVELS
        levels = (weight / self.scales[:, None]).round()
        self.packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self.sums = (levels.sum(1) * self.scales).numpy()
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, x: Tensor) -> Tensor:
        from elastic_model.networks.int8_kernel import quantised, restore

        levels, zeros, steps = quantised(x.detach().flatten(0, -2).float().contiguous().numpy())
        weights = self.packed, self.scales, self.zero_points
        product = torch.ops.onednn.qlinear_pointwise(
            torch.from_numpy(levels), 1.0, 0, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        restore(product.numpy(), zeros, steps, self.sums, self.bias)
        return product.unflatten(0, x.shape[:-1])


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: "Int8Linear") -> Tensor:
        ctx.layer = layer
        return layer.product(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.transposed(gradient), None


class Int8Linear(nn.Module):
    """A frozen `nn.Linear` in 8 bits, two or three times as fast on x86. With `backward`, so are its gradients."""

    def __init__(self, linear: nn.Linear, backward: bool = False) -> None:
        super().__init__()
        if not int8_available():
            raise AVEError("int8 needs an x86 CPU with AVX2. Use --precision float32.")
        weight = linear.weight.detach()
        self.product = _Product(weight, linear.bias.detach())
        self.transposed = _Product(weight.T.contiguous(), torch.zeros(linear.in_features)) if backward else None

    def forward(self, x: Tensor) -> Tensor:
        return _Frozen.apply(x, self)
