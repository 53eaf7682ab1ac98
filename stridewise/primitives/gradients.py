"""What the rules of backward primitives share."""

import numpy as np

from . import dtypes
from .definition import Operand, TensorParameter, float_types
from .dtypes import DType
from .errors import ArgumentError
from .memory import Dims

GRAD = TensorParameter("grad", "diff_dst", kinds=dtypes.REAL)
"""The gradient of the forward result, which is the first tensor of each."""


def check_grad(grad: Operand, shape: Dims) -> None:
    if grad.desc.shape != shape:
        raise ArgumentError(f"grad has shape {grad.desc.shape} but the forward result has shape {shape}")


def gradient_types(grad: Operand, other: Operand) -> tuple[DType, DType]:
    """The result type and the accumulator, which are floats."""
    return float_types(dtypes.resolve(np.multiply, grad.desc.dtype, other.desc.dtype)[-1])
