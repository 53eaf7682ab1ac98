"""Matmul and gemm: matrix products with numpy.matmul's shapes."""

from typing import Any

import numpy as np

from .._symbolic import as_float, pinned, type_of
from .attributes import FLAG, Attribute, Scalar
from .definition import STORAGE, Definition, Operand, Outline, TensorParameter, check_addend, contraction_types, spread
from .dtypes import DType
from .errors import ArgumentError, ArgumentTypeError
from .layout import broadcast
from .memory import MAX_RANK, Dims, transposed, with_dim, with_rank
from .problem import Step


def _factor(argument: str, value: Any, accumulator: DType) -> Any:
    """`value` in the accumulator's type, which it may not change."""
    if accumulator.kind == "c":
        return complex(pinned(value))
    if accumulator.kind == "f" and not isinstance(value, complex):
        return as_float(value)
    if accumulator.kind in "iu" and not isinstance(value, complex) and value % 1 == 0:
        if type_of(value) is int and np.iinfo(accumulator).min <= value <= np.iinfo(accumulator).max:
            return value
        return np.array(int(value) % 2**64, np.uint64).astype(accumulator).item()
    if value == 0:
        return False
    raise ArgumentTypeError(f"{argument}={value} cannot scale a {accumulator} result; convert a or b first")


def _places(operand: Operand, rank: int, transpose: bool, summed: int) -> Dims:
    """Where each of an operand's dims lies in its normal form."""
    dims = tuple(range(rank - len(operand.desc.shape), rank))
    return (summed,) if len(dims) == 1 else dims[:-2] + dims[:-3:-1] if transpose else dims


def _product(
    a: Operand,
    b: Operand,
    addend: Operand | None,
    alpha: Any = 1,
    beta: Any = 1,
    trans_a: bool = False,
    trans_b: bool = False,
    addend_name: str = "c",
) -> Outline:
    vector_a, vector_b = len(a.desc.shape) == 1, len(b.desc.shape) == 1
    left = with_dim(a.desc, 0) if vector_a else transposed(a.desc) if trans_a else a.desc
    right = with_dim(b.desc, 1) if vector_b else transposed(b.desc) if trans_b else b.desc
    (rows, depth), (other_depth, columns) = left.shape[-2:], right.shape[-2:]
    batch = broadcast(left.shape[:-2], right.shape[:-2])
    if batch is None or depth != other_depth:
        cause = "their batch dims do not broadcast" if batch is None else f"inner dims {depth} and {other_depth} differ"
        raise ArgumentError(f"a of shape {a.desc.shape} cannot multiply b of shape {b.desc.shape}: {cause}")
    rank = len(batch) + 2
    shape = batch + (rows,) * (not vector_a) + (columns,) * (not vector_b)
    hidden_dims = (rank - 2,) * vector_a + (rank - 1,) * vector_b
    result, accumulator = contraction_types(a, b)
    inputs, steps = [with_rank(left, rank), with_rank(right, rank)], []
    if alpha != 1:
        steps.append(Step("scale", accumulator, parameters=(_factor("alpha", alpha, accumulator),)))
    if addend is not None:
        desc = spread(addend_name, addend.used_as(accumulator) if beta else addend.desc, shape)
        for dim in hidden_dims:
            desc = with_dim(desc, dim)
        inputs.append(desc)
        if beta != 0:
            check_addend(addend_name, addend, accumulator)
            factors = () if beta == 1 else (_factor("beta", beta, accumulator),)
            steps.append(Step("add_scaled" if factors else "add", accumulator, 2, accumulator, parameters=factors))
    places = _places(a, rank, trans_a, rank - 1), _places(b, rank, trans_b, rank - 2)
    return Outline(inputs, shape, None, result, accumulator, steps, hidden_dims, places=places)


_OPERANDS = TensorParameter("a", "src", range(1, MAX_RANK + 1)), TensorParameter("b", "wei", range(1, MAX_RANK + 1))

MATMUL = Definition(
    "matmul",
    primitive="matmul",
    tensors=(*_OPERANDS, TensorParameter("bias", "bia", optional=True)),
    attributes=STORAGE,
    rule=lambda a, b, bias: _product(a, b, bias, addend_name="bias"),
)

GEMM = Definition(
    "gemm",
    primitive="matmul",
    tensors=(*_OPERANDS, TensorParameter("c", "bia", optional=True)),
    attributes=(
        Attribute("alpha", Scalar(), 1.0, type_from=("a", "b")),
        Attribute("beta", Scalar(), 1.0, type_from=("a", "b")),
        Attribute("trans_a", FLAG, False),
        Attribute("trans_b", FLAG, False),
        *STORAGE,
    ),
    rule=_product,
)
