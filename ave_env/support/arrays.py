"""NumPy arrays and torch tensors behind one interface, without importing torch until it is asked for.

Shapes use one legend: B episodes, T tokens, P patch side, D width, C classes, S scene side.
"""

from typing import Any, TypeAlias

import numpy as np
from array_api_compat import is_torch_array

from ave_env.support.errors import AVEError

Array: TypeAlias = Any
"""A NumPy array or a torch tensor."""


def namespace(array: Array) -> Any:
    """The array-API module for `array`."""
    if is_torch_array(array):
        import array_api_compat.torch

        return array_api_compat.torch
    return np


def to_numpy(array: Array) -> np.ndarray:
    if not is_torch_array(array):
        return np.asarray(array)
    import torch

    array = array.detach().cpu()
    return (array.float() if array.dtype == torch.bfloat16 else array).numpy()  # which NumPy lacks


def copied(array: Array) -> Array:
    """A copy that shares nothing, not even gradients."""
    return array.detach().clone() if is_torch_array(array) else array.copy()


def like(values: Array, other: Array) -> Array:
    """`values` as the kind of array that `other` is, on its device."""
    return on_device(values, str(other.device) if is_torch_array(other) else None)


def on_device(values: Array, device: str | None) -> Array:
    """`values` as a tensor on `device`, or as a NumPy array if that is None."""
    if device is None:
        return to_numpy(values)
    import torch

    if not is_torch_array(values):
        values = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    if values.dtype == torch.float64 and not device.startswith(("cpu", "cuda")):
        values = values.float()  # Apple's GPU has no float64.
    # Only CUDA has read its source by the time that such a copy returns.
    return values.to(device, non_blocking=values.is_cpu and device.startswith("cuda"))


def zeros(shape: tuple[int, ...], dtype: str, device: str | None) -> Array:
    if device is None:
        return np.zeros(shape, dtype)
    import torch

    return torch.zeros(shape, dtype=getattr(torch, dtype), device=device)


def resolve_device(device: object) -> str:
    """Check a device's name; `auto` is the GPU where there is one."""
    if device == "cpu":
        return "cpu"
    import torch

    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        torch.empty(0, device=str(device))
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        raise AVEError(f"Device {device!r} can't be used here ({cause}). Try cpu.") from None
    return str(device)
