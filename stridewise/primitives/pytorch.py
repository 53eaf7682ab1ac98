"""PyTorch's CPU tensors as arrays on the same memory. Whoever has a tensor has imported PyTorch already."""

import ctypes
import sys
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from . import dtypes
from .errors import ArgumentTypeError

_NOWHERE = 64
"""An aligned address for an empty tensor, which may have none."""
_ALL_MEMORY = memoryview((ctypes.c_char * (sys.maxsize // 2)).from_address(1))
"""From address 1 on, since no buffer starts at 0."""
_ARRAYS_KEPT = 1024
"""Making an array takes twice as long as finding it, and in a loop the same addresses come again. They own nothing."""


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
            f"{argument} requires gradients, which a plain call does not record; pass its .detach(), call under "
            'torch.no_grad(), or write the model in PyTorch and use torch.compile(model, backend="stridewise")'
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
def _dtype_of(dtype: Any) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    return dtypes.bfloat16("a tensor") if name == "bfloat16" else dtypes.canonical(np.dtype(name))


def _array_at(address: int, dtype: Any, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    if not address and all(shape):
        raise ArgumentTypeError(f"a tensor of shape {tuple(shape)} has no memory; its storage may have been freed")
    dtype = _dtype_of(dtype)
    return np.ndarray(shape, dtype, _ALL_MEMORY, (address or _NOWHERE) - 1, [each * dtype.itemsize for each in strides])


_recent_array_at = lru_cache(maxsize=_ARRAYS_KEPT)(_array_at)


def borrowed(tensor: Any) -> np.ndarray:
    """An array on a plain tensor's memory, for reading while the caller keeps that alive.

    Unlike `tensor.numpy()`, this leaves no trace on the tensor, which can still grow and stays copy-on-write.
    """
    return _array_at(tensor.const_data_ptr(), tensor.dtype, tensor.shape, tensor.stride())


def borrowed_for_one_call(tensors: Iterable[Any]) -> list[np.ndarray]:
    """As `borrowed`, but other calls may get the same array objects, so their flags and shapes must stay."""
    return [_recent_array_at(x.const_data_ptr(), x.dtype, x.shape, x.stride()) for x in tensors]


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


def _count_change(torch: Any, tensor: Any) -> None:
    """So that autograd refuses a backward pass that needs the old values."""
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)


def writable_array_of(out: Any) -> np.ndarray:
    """Counts as a change in place."""
    array = array_of(out, "out")
    if array.size and array.ctypes.data != out.data_ptr():
        raise ArgumentTypeError("out is a lazy tensor, such as a conjugated view, which cannot be written in place")
    _count_change(sys.modules["torch"], out)
    return array


def _is_unobserved(torch: Any) -> bool:
    """Whether PyTorch has no trace, mode or forward-mode level open. False if this version cannot tell."""
    try:
        core = torch._C
        modes = core._len_torch_dispatch_stack() or core._is_torch_function_mode_enabled()
        return not modes and not core._is_tracing() and torch.autograd.forward_ad._current_level < 0
    except AttributeError:
        return False


def _borrowed_if_ordinary(torch: Any, tensor: Any, is_out: bool) -> np.ndarray | None:
    """None for any that `array_of` might refuse or copy. Sparse, nested and wrapped ones lack an address or a shape."""
    if not tensor.is_cpu or (tensor.requires_grad and torch.is_grad_enabled()) or tensor.is_neg():
        return None
    try:
        # `data_ptr` gives a copy-on-write tensor memory of its own. PyTorch before 2.13 has no other.
        address = tensor.data_ptr() if is_out or not hasattr(tensor, "const_data_ptr") else tensor.const_data_ptr()
        dtype = tensor.dtype
        if not address or (dtype.is_complex and tensor.is_conj()):
            return None
        array = _recent_array_at(address, dtype, tensor.shape, tensor.stride())
    except (RuntimeError, TypeError, ValueError):
        return None
    if is_out:
        _count_change(torch, tensor)
    return array


def arrays_for_one_call(torch: Any, arguments: Sequence[Any]) -> list[Any] | None:
    """`out` and then the inputs, with arrays in place of tensors, or None if there is no tensor among them.

    It refuses what `array_of` and `writable_array_of` do, but borrows ordinary tensors in a fraction of their time.
    """
    arrays: list[Any] | None = None
    plain: tuple[type, ...] = ()
    for index, each in enumerate(arguments):
        if each is not None and isinstance(each, torch.Tensor):
            if arrays is None:
                arrays, plain = list(arguments), (torch.Tensor, torch.nn.Parameter) if _is_unobserved(torch) else ()
            array = _borrowed_if_ordinary(torch, each, not index) if type(each) in plain else None
            if array is None:
                array = array_of(each, "") if index else writable_array_of(each)
            arrays[index] = array
    return arrays
