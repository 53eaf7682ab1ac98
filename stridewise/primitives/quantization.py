"""What quantized operands and a quantized result make of a matmul or a conv.

The primitive's rule sees real operands. Their scales and zero points are attached to its outline afterwards.
"""

import math
from collections.abc import Sequence

import numpy as np

from . import dtypes
from .definition import Operand, Outline
from .dtypes import FLOAT32, DType
from .errors import ArgumentError, ArgumentTypeError
from .memory import MemoryDesc, describe, placed, retyped
from .problem import Quantization, Step
from .quantized import Schemes

Pair = tuple[Quantization | None, Quantization | None]
ROUNDED_GROUP = 32
"""Where activations are rounded for quantized weights, at most this many share a scale. Such groups are aligned."""


def unpacked(desc: MemoryDesc, axis: int | None) -> MemoryDesc:
    """The descriptor of the 4-bit values that bytes hold in pairs along `axis`. With None, `desc` itself."""
    if axis is None:
        return desc
    shape = tuple([size * (1 + (dim == axis)) for dim, size in enumerate(desc.shape)])
    strides = tuple([1 if dim == axis else 2 * stride for dim, stride in enumerate(desc.strides)])
    return describe(shape, desc.dtype, strides)


def as_real(operands: Sequence[Operand], schemes: Schemes) -> list[Operand]:
    """The two main operands in the result's type: that of a plain float operand, or else float32."""
    dtype = FLOAT32
    for operand, scheme in zip(operands, schemes):
        if operand.desc.dtype.kind == "c":
            raise ArgumentTypeError(f"a Quantized cannot be multiplied with a {operand.desc.dtype} operand")
        if scheme is None and dtypes.kind(operand.desc.dtype) == "f":
            dtype = operand.desc.dtype
    descs = [unpacked(operand.desc, scheme and scheme.packed) for operand, scheme in zip(operands, schemes)]
    return [Operand(retyped(desc, dtype)) for desc in descs]


def attach(outline: Outline, operands: Sequence[Operand], schemes: Schemes) -> tuple[Outline, Pair]:
    inputs, rank = list(outline.inputs), len(outline.inputs[0].shape)
    found: list[Quantization | None] = [None, None]
    for side, scheme in enumerate(schemes):
        inputs[side] = retyped(inputs[side], operands[side].desc.dtype)
        if scheme is not None:
            places, slot = outline.places[side] if outline.places else range(rank), len(inputs)
            inputs += [placed(part.desc, places, rank) for part in operands[slot : slot + 1 + scheme.has_zero_point]]
            axis = None if scheme.axis is None else places[scheme.axis]
            zero_point = slot + 1 if scheme.has_zero_point else None
            each = Quantization(slot, zero_point, axis, scheme.group_size, scheme.bits)
            if scheme.packed is not None:
                inputs[side] = placed(operands[side].desc, places, rank)
                each = each._replace(packed=places[scheme.packed])
            found[side] = each._replace(allows_int8=scheme.allows_int8)
    a, b = found
    if a is None or b is None or not _sums_integers(inputs, a, b, outline.window is not None):
        return outline._replace(inputs=inputs), (a, b)
    assert b.scale is not None
    if outline.window is not None:  # output channels are dim 0 of the weights and dim 1 of the result
        inputs[b.scale] = placed(inputs[b.scale], (1,), rank)
    steps = [Step("multiply", FLOAT32, each.scale, FLOAT32) for each in (a, b)] + outline.steps
    a, b = (each._replace(scale=None, group_size=None) for each in (a, b))
    return outline._replace(inputs=inputs, accumulator=dtypes.INT32, steps=steps), (a, b)


def _sums_integers(inputs: Sequence[MemoryDesc], a: Quantization, b: Quantization, conv: bool) -> bool:
    """Whether the scales can wait until after the sum, and no values can make that overflow int32."""
    dims = range(len(inputs[0].shape))
    summed = (dims, dims[1:]) if conv else (dims[-1:], dims[-2:-1])
    largest = math.prod([inputs[1].shape[dim] for dim in summed[1]])
    for values, each, fixed in zip(inputs, (a, b), summed):
        for part in [inputs[slot] for slot in (each.scale, each.zero_point) if slot is not None]:
            if any(size != 1 and (dim in fixed or size != values.shape[dim]) for dim, size in enumerate(part.shape)):
                return False
        symmetric = values.dtype.kind == "i" and each.zero_point is None
        largest *= 2 ** (each.bits - 1) if symmetric else 2**each.bits - 1
    return largest < 2**31


def requantizing(running: DType, stored: DType | None, scale: float, zero_point: int) -> list[Step]:
    """The steps that leave `round(value / scale) + zero_point`, for a store that saturates."""
    if stored is None or stored.kind not in "iu":
        raise ArgumentTypeError(f"out_scale and out_zero_point need an integer out_dtype, not {stored}")
    if not np.iinfo(stored).min <= zero_point <= np.iinfo(stored).max:
        raise ArgumentError(f"out_zero_point {zero_point} is out of bounds for {stored}")
    dtype = dtypes.FLOAT64 if running.itemsize >= 8 else FLOAT32
    return [
        Step("divide_by", dtype, parameters=(scale,)),
        Step("round", dtype),
        Step("shift", dtype, parameters=(float(zero_point),)),
    ]
