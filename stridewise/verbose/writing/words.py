"""Types, sizes, descriptors and numbers as oneDNN spells them."""

import math
from typing import Any

from ...primitives import dtypes
from ...primitives.layout import is_dense, memory_order
from ...primitives.memory import Dims, MemoryDesc
from ...primitives.operations import OPERATIONS
from ...primitives.problem import Step

LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFG"
OPEN_BOUND = "3.40282e+38"  # oneDNN's tools cannot read "inf"


def dtype(dtype: dtypes.DType, bits: int | None = None) -> str:
    if dtype.kind == "b":
        return "boolean"
    prefix = "bf" if dtypes.name(dtype) == "bfloat16" else {"i": "s"}.get(dtype.kind, dtype.kind)
    return f"{prefix}{bits or 8 * dtype.itemsize}"


def dims(dims: Dims) -> str:
    return "x".join(map(str, dims)) or "1"


def tag(desc: MemoryDesc) -> str:
    repeated = [size > 1 and not step and 0 not in desc.shape for size, step in zip(desc.shape, desc.steps)]
    order = sorted(memory_order(desc), key=lambda dim: not repeated[dim])
    return "".join(LETTERS[dim] for dim in order) or "a"


def strides(desc: MemoryDesc) -> str:
    return "" if is_dense(desc) else dims(desc.strides)


def descriptor(argument: str, desc: MemoryDesc, bits: int | None = None) -> str:
    return f"{argument}:{dtype(desc.dtype, bits)}::blocked:{tag(desc)}:{strides(desc)}:f0"


def mask(desc: MemoryDesc) -> int:
    """A bit for each dim that the tensor does not broadcast along."""
    return sum(1 << dim for dim, size in enumerate(desc.shape) if size != 1)


def number(value: Any) -> str:
    if isinstance(value, complex):
        return repr(value).strip("()").replace("e+", "e")
    if isinstance(value, float) and math.isinf(value):
        return "-" * (value < 0) + OPEN_BOUND
    return repr(value + 0).removesuffix(".0").replace("e+", "e")  # "+" separates post-ops


def parameters(step: Step, running: dtypes.DType) -> list[str]:
    """Those of a unary operation on a `running` value. Bounds tell what type it gives, as 0 and 0.0 do in Python."""
    operation = OPERATIONS[step.op]
    texts = [*map(number, step.parameters or operation.logged_parameters)]
    has_bounds = any(each.type_from for each in operation.parameters)
    if has_bounds and step.dtype.kind == "b":
        return []
    if has_bounds and step.dtype.kind == "f" and dtypes.kind(running) != "f":
        return [text + ".0" * text.lstrip("-").isdigit() for text in texts]
    return texts


def masked(argument: str, desc: MemoryDesc) -> str:
    """The descriptor of a tensor that broadcasts to a shape which the line gives elsewhere."""
    return f"{descriptor(argument, desc)}_mask{mask(desc)}"


def brief(desc: MemoryDesc) -> str:
    """A tensor within an attribute: its type, its mask, and its tag unless that is C order."""
    letters = tag(desc)
    return f"{dtype(desc.dtype)}:{mask(desc)}" + f":{letters}" * (not LETTERS.startswith(letters))
