"""PyTorch's CPU tensors as arrays on the same memory. Whoever has a tensor has imported PyTorch already."""

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from . import dtypes
from .errors import ArgumentTypeError

_NOWHERE = 64
"""An aligned address for an empty tensor, which may have none."""


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def array_of(tensor: Any, argument: str) -> np.ndarray:
    """Copies only a tensor whose negation or conjugation is pending, since its memory holds other values."""
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise ArgumentTypeError(f"{argument} is on the device {tensor.device}, not on the CPU")
    if tensor.is_nested:
        raise ArgumentTypeError(f"{argument} is a nested tensor; pad it, or pass its parts one by one")
    if tensor.layout is not torch.strided:
        raise ArgumentTypeError(f"{argument} has the layout {tensor.layout}; pass its .to_dense()")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ArgumentTypeError(
            f"{argument} requires gradients, which stridewise does not compute; pass its .detach(), "
            "or call under torch.no_grad()"
        )
    if watcher := _watcher(torch, tensor):
        raise ArgumentTypeError(f"{argument} {watcher}")
    bfloat16 = dtypes.bfloat16(argument) if tensor.dtype is torch.bfloat16 else None
    try:
        if bfloat16 is not None:
            return tensor.resolve_neg().view(torch.int16).numpy(force=True).view(bfloat16)
        return tensor.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise ArgumentTypeError(f"{argument} of dtype {tensor.dtype} cannot be read as an array: {error}") from error


@cache
def _all_memory() -> np.ndarray:
    """From address 1 on, since no buffer starts at 0."""
    return np.frombuffer(memoryview((ctypes.c_char * (sys.maxsize // 2)).from_address(1)), np.uint8)


@cache
def _dtype_of(dtype: Any) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    return dtypes.bfloat16("a tensor") if name == "bfloat16" else dtypes.canonical(np.dtype(name))


def borrowed(tensor: Any) -> np.ndarray:
    """An array on a plain tensor's memory, for reading while the caller keeps that alive.

    Unlike `tensor.numpy()`, this leaves no trace on the tensor, which can still grow and stays copy-on-write.
    """
    dtype, offset = _dtype_of(tensor.dtype), (tensor.const_data_ptr() or _NOWHERE) - 1
    steps = None if tensor.is_contiguous() else [each * dtype.itemsize for each in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, _all_memory(), offset, steps)


def tensor_of(array: np.ndarray) -> Any:
    """A tensor on the array's memory."""
    torch = sys.modules["torch"]
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _watcher(torch: Any, tensor: Any) -> str | None:
    """What in PyTorch is following the work on a tensor, and would silently miss ours."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if torch.jit.is_tracing() or (proxies and proxies.get_proxy_mode()):
        return "is being traced, and the trace would leave out what stridewise does; make the call outside it"
    if torch._is_functional_tensor(tensor):
        return "is inside torch.func.functionalize, where tensors have no memory; make the call outside it"
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        return "has a forward-mode tangent, which stridewise does not compute; pass its primal"
    return None


def writable_array_of(out: Any) -> np.ndarray:
    """Counts as a change in place, so that autograd refuses a backward pass that needs the old values."""
    array = array_of(out, "out")
    if array.size and array.ctypes.data != out.data_ptr():
        raise ArgumentTypeError("out is a lazy tensor, such as a conjugated view, which cannot be written in place")
    if not out.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(out)
    return array


@dataclass(frozen=True)
class Unwrapping:
    """A compiled entry, which takes only arrays, made to take tensors too. Like it, this declines by returning None."""

    entry: Callable[..., np.ndarray | None]

    def __call__(self, out: Any, *operands: Any) -> Any:
        try:
            arrays = [array_of(each, "") if is_tensor(each) else each for each in operands]
            result = self.entry(writable_array_of(out) if is_tensor(out) else out, *arrays)
        except ArgumentTypeError:
            return None
        return result if result is None or out is None else out
