"""Post-ops, and the types that they run in."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._symbolic import as_float, maximum, minimum, type_of
from . import dtypes, pickles
from .attributes import FLAG
from .definition import Operand, check_kind
from .dtypes import DType
from .errors import ArgumentTypeError
from .operations import COMPARISONS, OPERATIONS, WITH_TENSOR
from .problem import Step

MAX_POST_OPS = 32
MAX_INPUTS = 7 + MAX_POST_OPS
"""In any problem: two operands, each with a scale and a zero point, a bias, and the post-ops' tensors."""


class PostOpForm(NamedTuple):
    """A post-op without its tensor."""

    op: str
    reverse: bool = False
    parameters: tuple[Any, ...] = ()
    parameter_types: tuple[type, ...] = ()
    """Part of the cache key: 6 equals 6.0, but only one of them turns integers into floats."""
    is_chained: bool = True
    """False for those that only graphs make. The remaining fields are theirs, and `fusion.py` explains them."""
    reads: tuple[int, ...] = (1,)
    dtype: DType | None = None
    axes: tuple[int, ...] = ()
    number: bytes = b""

    @property
    def takes_tensor(self) -> bool:
        return self.op in (WITH_TENSOR if self.is_chained else ("load", "store"))

    @property
    def stored(self) -> tuple[str, bool, tuple[Any, ...]]:
        """What pickles and graphs keep of it, for `restored_form`."""
        return self.op, self.reverse, self.parameters


TO_FLOAT32 = PostOpForm("to_float32")


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class PostOp:
    """An operation fused into a primitive; made by the functions in `stridewise.post`."""

    _form: PostOpForm
    _tensor: Any = None

    def __repr__(self) -> str:
        shown = [f"<shape {getattr(self._tensor, 'shape', ())}>"] * (self._tensor is not None)
        shown += [*map(repr, self._form.parameters), *["reverse=True"] * self._form.reverse]
        return f"post.{self._form.op}({', '.join(shown)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced("post-op", *self._form.stored, self._tensor)


def form_of(op: str, parameters: tuple[Any, ...]) -> PostOpForm:
    """From a unary function's name and its parsed attributes."""
    if op == "gelu":
        return PostOpForm("gelu" if parameters == ("none",) else "gelu_tanh")
    return restored_form(op, False, tuple([bound for bound, _ in parameters]) if op == "clip" else parameters)


def post_op(op: str, *parameters: Any) -> PostOp:
    """From a user's values for all of a unary operation's parameters."""
    parsed = [each.parse(value, each.name) for each, value in zip(OPERATIONS[op].parameters, parameters)]
    return PostOp(form_of(op, tuple(parsed)))


def post_op_on(op: str, argument: str, tensor: Any, reverse: Any = False) -> PostOp:
    """For an operation that reads a tensor, which the user knows as `argument`."""
    if tensor is None:
        raise ArgumentTypeError(f"post.{op} needs a {argument}, not None")
    return PostOp(PostOpForm(op, FLAG.parse(reverse, "reverse")), tensor)


def restored_form(op: str, reverse: bool, parameters: tuple[Any, ...]) -> PostOpForm:
    """Only clip's result depends on its parameters' types."""
    return PostOpForm(op, reverse, parameters, tuple(map(type, parameters)) if op == "clip" else ())


def unpickled(op: str, reverse: bool, parameters: tuple[Any, ...], tensor: Any) -> PostOp:
    return PostOp(restored_form(op, reverse, parameters), tensor)


def binary_step(form: PostOpForm, running: DType, tensor: Operand, slot: int) -> tuple[Step, DType]:
    """The step for a post-op with a tensor, and the type of the result so far if it were stored."""
    if form.op == "prelu":
        check_kind("slope", tensor, dtypes.REAL)
        step, result = unary_step(form, running)
        return step._replace(operand=slot, operand_dtype=step.dtype), result
    other = tensor.weak or dtypes.weakened(tensor.desc.dtype)
    if form.op in COMPARISONS and running.kind in "iu" and other is int and not tensor.weak:
        other = tensor.desc.dtype  # Python integers compare by value, whatever the other side can hold
    left, right, result = dtypes.resolve(OPERATIONS[form.op].typed_like, running, other)
    return Step(form.op, dtypes.widened(left), slot, dtypes.widened(right), form.reverse), result


def unary_step(form: PostOpForm, running: DType) -> tuple[Step, DType]:
    """The step for a post-op without a tensor, and the type of the result so far if it were stored."""
    operation = OPERATIONS[form.op]
    if dtypes.kind(running) not in operation.kinds:
        raise ArgumentTypeError(f"{form.op} is not defined for {running}")
    if form.op == TO_FLOAT32.op:
        return Step(form.op, dtypes.FLOAT32), dtypes.FLOAT32
    if form.op == "round" and running.kind in "iu":
        return Step(form.op, running), running
    operand, result = dtypes.resolve(operation.typed_like, running)
    if form.op != "clip":
        return Step(form.op, dtypes.widened(operand), parameters=form.parameters), result
    for bound in form.parameters:
        if bound is not None:
            result = dtypes.resolve(np.maximum, result, type_of(bound))[-1]
    dtype = dtypes.widened(result)
    return Step(form.op, dtype, parameters=_clip_bounds(dtype, *form.parameters)), result


def _clip_bounds(dtype: DType, low: Any, high: Any) -> tuple[Any, Any]:
    """Both bounds as values of `dtype`; an open one is the type's extreme."""
    if dtype.kind == "f":
        return -math.inf if low is None else as_float(low), math.inf if high is None else as_float(high)
    least, most = (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    low, high = least if low is None else low, most if high is None else high
    return minimum(maximum(low, least), most), minimum(maximum(high, least), most)
