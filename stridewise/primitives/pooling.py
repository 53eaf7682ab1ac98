"""Max and average pooling over one to three spatial dims, with PyTorch's rules for the last window."""

from functools import partial
from typing import Any

from . import dtypes
from .attributes import FLAG, Attribute, Nullable, PerDim
from .definition import Definition, Operand, Outline, TensorParameter, float_types
from .errors import ArgumentError
from .layout import memory_order
from .problem import PoolDetails, Window
from .window import DILATION, IMAGE_RANKS, PADDING, padding_pairs, per_dim, reach_of


def _rule(
    op: str, x: Operand, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool, count_pad: bool = False
) -> Outline:
    image, dtype = x.desc.shape, x.desc.dtype
    kernel, dilation = per_dim("kernel", kernel, image), per_dim("dilation", dilation, image)
    stride = kernel if stride is None else per_dim("stride", stride, image)
    reach = reach_of(kernel, dilation)
    before, after = zip(*padding_pairs(padding, image, reach, stride))
    shape = image[:2]
    for size, b, a, r, s in zip(image[2:], before, after, reach, stride):
        last = (size + b + a - r + (s - 1) * ceil_mode) // s
        if last < 0 and padding != "same":
            raise ArgumentError(f"the kernel spans {tuple(reach)}, more than the padded x of shape {image}")
        shape += (last + (last * s < size + b if ceil_mode else 1),)
    result, accumulator = (dtype, dtypes.widened(dtype)) if op == "max" else float_types(dtype)
    window, details = Window(stride, dilation, before, after, 1), PoolDetails(op, kernel, count_pad)
    return Outline([x.desc], shape, memory_order(x.desc), result, accumulator, [], window=window, details=details)


_TENSORS = (TensorParameter("x", "src", IMAGE_RANKS, kinds=dtypes.REAL),)
_GEOMETRY = (
    Attribute("kernel", PerDim()),
    Attribute("stride", Nullable(PerDim())),
    PADDING,
    DILATION,
    Attribute("ceil_mode", FLAG, False),
)
_COUNT_PAD = Attribute("count_include_pad", FLAG, False)

MAX_POOL = Definition("max_pool", "pooling", _TENSORS, _GEOMETRY, partial(_rule, "max"))
AVG_POOL = Definition("avg_pool", "pooling", _TENSORS, (*_GEOMETRY, _COUNT_PAD), partial(_rule, "avg"))
