"""Post-ops, and the types that they run in."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import dtypes
from .definition import Operand
from .dtypes import DType
from .errors import ArgumentTypeError
from .operations import COMPARISONS, OPERATIONS
from .problem import Step

MAX_POST_OPS = 32


class Form(NamedTuple):
    """A post-op without its tensor."""

    op: str
    reverse: bool = False
    parameters: tuple[Any, ...] = ()
    parameter_types: tuple[type, ...] = ()
    """Part of the cache key: 6 equals 6.0, but only one of them turns integers into floats."""


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class PostOp:
    """An operation fused into a primitive; made by the functions in `stridewise.post`."""

    _form: Form
    _tensor: Any = None

    def __repr__(self) -> str:
        shown = [f"<shape {getattr(self._tensor, 'shape', ())}>"] * (self._tensor is not None)
        shown += [*map(repr, self._form.parameters), *["reverse=True"] * self._form.reverse]
        return f"post.{self._form.op}({', '.join(shown)})"


def binary_step(form: Form, running: DType, tensor: Operand, slot: int) -> tuple[Step, DType]:
    """The step for a post-op with a tensor, and the type of the result so far if it were stored."""
    other = tensor.weak or dtypes.weakened(tensor.desc.dtype)
    if form.op in COMPARISONS and running.kind in "iu" and other is int and not tensor.weak:
        other = tensor.desc.dtype  # Python integers compare by value, whatever the other side can hold
    left, right, result = dtypes.resolve(OPERATIONS[form.op].typed_like, running, other)
    return Step(form.op, dtypes.widened(left), slot, dtypes.widened(right), form.reverse), result


def unary_step(form: Form, running: DType) -> tuple[Step, DType]:
    """The step for a post-op without a tensor, and the type of the result so far if it were stored."""
    operation = OPERATIONS[form.op]
    if running.kind == "c" and not operation.takes_complex:
        raise ArgumentTypeError(f"the post-op {form.op} is not defined for {running}")
    result = dtypes.resolve(operation.typed_like, running)[-1]
    for bound in form.parameters:
        if bound is not None:
            result = dtypes.resolve(np.maximum, result, type(bound))[-1]
    dtype = dtypes.widened(result)
    parameters = _clip_bounds(dtype, *form.parameters) if form.op == "clip" else ()
    return Step(form.op, dtype, parameters=parameters), result


def _clip_bounds(dtype: DType, low: Any, high: Any) -> tuple[Any, Any]:
    """Both bounds as values of `dtype`; an open one is the type's extreme."""
    if dtype.kind == "f":
        return -math.inf if low is None else float(low), math.inf if high is None else float(high)
    least, most = (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    low, high = least if low is None else low, most if high is None else high
    return min(max(low, least), most), min(max(high, least), most)
