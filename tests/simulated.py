"""A second torch device, "sim", that computes on the CPU but refuses what a GPU would refuse.

Importing this changes torch for the whole process, so only `pytest -p simulated -m cuda` does.
"""

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


_setup_privateuseone_for_python_backend("sim", Backend())
DEVICE = torch.device("sim:0")
CROSSING = (aten.copy_.default, aten._to_copy.default)
INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default)
READING = (aten._local_scalar_dense.default, aten.nonzero.default, aten.masked_select.default, aten.equal.default)
WAITS = []
"""Each operation for which a GPU would have been waited for."""


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        if inner.dtype == torch.float64:
            raise TypeError("The device has no float64, as Apple's GPU has none.")
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=DEVICE, **layout)
        wrapper.inner = inner
        return wrapper

    def __repr__(self):
        return f"Simulated({self.inner})"

    def __format__(self, spec):
        return format(self.inner, spec)

    def tolist(self):
        WAITS.append("tolist")
        return self.inner.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        _refuse_mixing(operation, args, kwargs)
        if _would_wait(operation, args, kwargs):
            WAITS.append(operation)
        return return_and_correct_aliasing(operation, args, kwargs, _run(operation, *args, **kwargs))


def _refuse_mixing(operation, args, kwargs):
    """As CUDA does, it allows copies, indices from the CPU, and the CPU's single numbers."""
    operands = (args[0], args[2:]) if operation in INDEXING else (args, kwargs)
    tensors = [leaf for leaf in tree_leaves(operands) if isinstance(leaf, torch.Tensor)]
    if operation not in CROSSING and any(tensor.is_cpu and tensor.ndim for tensor in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, but found sim and cpu in {operation}.")


def _would_wait(operation, args, kwargs):
    """Whether the CPU needs a value, or a size, that only the device knows."""
    if operation in INDEXING:
        return any(isinstance(index, Simulated) and index.dtype == torch.bool for index in args[1])
    if operation is aten.copy_.default:
        return args[0].is_cpu
    return operation in READING or (operation is aten._to_copy.default and str(kwargs.get("device")) == "cpu")


def _on_cpu(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.inner if isinstance(value, Simulated) else value


def _gru_cell(from_input, from_state, state, input_bias, state_bias):
    """Off the CPU, `GRUCell` calls a fused kernel that the CPU lacks."""
    given = (from_input + input_bias).chunk(3, 1)
    held = (from_state + state_bias).chunk(3, 1)
    new = (given[2] + (given[0] + held[0]).sigmoid() * held[2]).tanh()
    return new.lerp(state, (given[1] + held[1]).sigmoid()), new


def _run(operation, *args, **kwargs):
    operation = _gru_cell if operation is aten._thnn_fused_gru_cell.default else operation
    result = operation(*tree_map(_on_cpu, args), **tree_map(_on_cpu, kwargs))
    if (kwargs.get("device") or DEVICE).type == "cpu" or (operation is aten.copy_.default and args[0].is_cpu):
        return result
    return tree_map(lambda value: Simulated(value) if isinstance(value, torch.Tensor) else value, result)


FACTORIES = "empty.memory_format empty_strided arange arange.start arange.start_step linspace eye eye.m randperm"
library = torch.library.Library("aten", "IMPL")
for name in FACTORIES.split():
    packet, _, overload = name.partition(".")
    factory = getattr(getattr(aten, packet), overload or "default")
    library.impl(name, lambda *args, _factory=factory, **kwargs: _run(_factory, *args, **kwargs), "PrivateUse1")
# torch.tensor(…, device=) copies with subclasses' dispatch turned off.
library.impl("_copy_from", lambda source, target, _=False: (target.inner.copy_(source), target)[1], "PrivateUse1")
