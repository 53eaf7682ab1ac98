"""`sw.correlate`: a `conv` on a view of a plain array."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._typing import DTypeLike, Padding, PerDim, TensorLike
from ..dispatch.arguments import Symbol
from ..primitives import attributes
from ..primitives.definition import dim_of
from ..primitives.dtypes import FLOAT64, INT32, INT64, DType
from ..primitives.errors import ArgumentError, ArgumentTypeError
from ..primitives.memory import Dims
from ..primitives.tensors import view_of
from ..primitives.window import PADDING
from .generated import conv
from .making import POST_OP_FUNCTIONS

_MOST_AXES = 3
_MOST_CHANNELS = 64
"""Each has its own copy of the kernel. More are better taken as a further spatial dim, where the kernel has one tap."""
_LONG_KERNEL_BYTES = 2048
"""From about here on, transforms in float64 are faster than sums of integers as wide as the kernel's (Zen 5)."""
_LARGEST_ROUNDED_SUM = 2**40
"""Up to here, the error bound of `jit:fft` in float64 is about 1/4, so rounding gives the exact sum."""


def correlate(
    x: TensorLike, kernel: TensorLike, *, axes: PerDim | None = None, padding: Padding = "same",
    padding_mode: str = "zeros", out_dtype: DTypeLike | None = None,
) -> np.ndarray:  # fmt: skip
    """Cross-correlates `x` with a `kernel` of 1 to 3 dims, which run along `axes`: by default the first ones of `x`.

    The other dims are batches, so `correlate(photo, kernel)` filters each colour of an HxWx3 image. `padding`,
    `padding_mode` and `out_dtype` are as for `conv`. Integers are summed in up to 64 bits, and give int64, or int32 if
    both tensors are bytes. Unlike in NumPy and SciPy, a complex kernel is not conjugated.
    """
    call = as_conv(x, kernel, axes=axes, padding=padding, padding_mode=padding_mode, out_dtype=out_dtype)
    return call.restore(conv(*call.tensors, **call.keywords))


class ConvCall(NamedTuple):
    tensors: tuple[np.ndarray, np.ndarray]
    keywords: dict[str, Any]
    restore: Callable[[np.ndarray], np.ndarray]
    """Gives conv's result the dims of `x`."""


def as_conv(x: Any, kernel: Any, *, axes: Any, padding: Any, padding_mode: str, out_dtype: Any) -> ConvCall:
    if isinstance(x, Symbol) or isinstance(kernel, Symbol):
        raise ArgumentTypeError("correlate takes arrays; in a graph, use conv")
    x, kernel = view_of(x, "x"), view_of(kernel, "kernel")
    along = _kernel_axes(axes, x.shape, kernel.shape)
    padding = PADDING.parse(padding, "padding")
    pairs = _padding_pairs(padding, kernel.shape)
    for axis, taps, pair in zip(along, kernel.shape, pairs):
        if taps > x.shape[axis] + sum(pair) and padding != "same":
            raise ArgumentError(f"kernel of shape {kernel.shape} is larger than x of shape {x.shape} with its padding")
    post_ops = []
    if x.dtype.kind in "biu" and kernel.dtype.kind in "biu":
        if x.dtype.name == "uint64":  # conv would sum it with signed weights in float64
            x = x.view(x.dtype.str.replace("u", "i"))
        kernel, result_dtype = _for_exact_sums(x.dtype, kernel)
        out_dtype = result_dtype if out_dtype is None and result_dtype != kernel.dtype else out_dtype
        post_ops = [POST_OP_FUNCTIONS["round"]()] if kernel.dtype == FLOAT64 else []

    # The dims keep their order in memory. Batches inside the innermost of `axes` become channels, the others images.
    by_stride = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]) if x.shape[axis] > 1 else -math.inf)
    spatial = [axis for axis in by_stride if axis in along]
    inner = by_stride[by_stride.index(spatial[-1]) + 1 :] if x.size else []
    outer = [axis for axis in by_stride if axis not in spatial + inner]
    images, channels = [math.prod([x.shape[axis] for axis in group]) for group in (outer, inner)]
    order, kernel_order = outer + spatial + inner, list(map(along.index, spatial))
    image = x.transpose(order).reshape(images, *[x.shape[axis] for axis in spatial], channels)
    kernel, pairs = kernel.transpose(kernel_order), [pairs[dim] for dim in kernel_order]
    if channels > _MOST_CHANNELS and kernel.ndim < _MOST_AXES:
        image, kernel, pairs, channels = image[..., None], kernel[..., None], [*pairs, (0, 0)], 1

    def restore(result: np.ndarray) -> np.ndarray:
        sizes = dict(enumerate(x.shape)) | dict(zip(spatial, result.shape[2:]))
        result = result.transpose(0, *range(2, result.ndim), 1).reshape([sizes[axis] for axis in order])
        return result.transpose([order.index(axis) for axis in range(x.ndim)])

    tensors = image.transpose(0, -1, *range(1, image.ndim - 1)), kernel[None, None].repeat(channels, 0)
    keywords = {"groups": channels, "padding": padding if isinstance(padding, str) else pairs}
    return ConvCall(
        tensors, keywords | {"padding_mode": padding_mode, "out_dtype": out_dtype, "post_ops": post_ops}, restore
    )


def _kernel_axes(axes: Any, shape: Dims, kernel: Dims) -> list[int]:
    if not 1 <= len(kernel) <= min(_MOST_AXES, len(shape)) or 0 in kernel:
        raise ArgumentError(
            f"kernel of shape {kernel} must not be empty, and must have 1 to {_MOST_AXES} dims "
            f"but no more than x of shape {shape}"
        )
    given = range(len(kernel)) if axes is None else attributes.Axes().parse(axes, "axes")
    dims = [dim_of(axis, shape) for axis in given]
    if not len(dims) == len(set(dims)) == len(kernel):
        raise ArgumentError(f"axes={axes} must name a different dim of x for each dim of kernel, of shape {kernel}")
    return dims


def _padding_pairs(parsed: Any, kernel: Dims) -> list[Dims]:
    """(before, after) for each dim of the kernel. Zeros stand for "same" too, which conv works out."""
    if not isinstance(parsed, tuple):
        return [(0, 0) if isinstance(parsed, str) else (parsed, parsed)] * len(kernel)
    if len(parsed) != len(kernel):
        raise ArgumentError(f"padding has {len(parsed)} entries but kernel of shape {kernel} has {len(kernel)} dims")
    return list(parsed)


def _for_exact_sums(x: DType, kernel: np.ndarray) -> tuple[np.ndarray, DType]:
    """The kernel in the narrowest type in which conv's sums cannot wrap, and the result's type.

    The first depends on the kernel's values, and the second does not. A long kernel becomes float64, which lets conv
    use the FFT. Its sums must then be rounded.
    """
    largest = 1 if x.kind == "b" else max(np.iinfo(x).max, -np.iinfo(x).min)
    bound = largest * max(1.0, np.abs(kernel, dtype=np.float64).sum())
    sums: DType = next((each for each in (np.dtype("int16"), INT32) if bound <= np.iinfo(each).max), INT64)
    # Sums that fit int16 are those of masks, whose empty stretches make the FFT the slower way.
    if sums.itemsize > 2 and kernel.size * sums.itemsize >= _LONG_KERNEL_BYTES and bound <= _LARGEST_ROUNDED_SUM:
        sums = FLOAT64
    are_bytes = x.itemsize == kernel.dtype.itemsize == 1 and kernel.size * 255**2 <= np.iinfo(INT32).max
    return kernel.astype(sums), INT32 if are_bytes else INT64
