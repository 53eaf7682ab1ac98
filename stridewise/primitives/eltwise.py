"""Eltwise, which is a post-op run alone, and the other element-wise primitives: where and reorder."""

import string
from functools import partial
from typing import Any

import numpy as np

from . import dtypes
from .attributes import Attribute, Bound, ElementType, Finite, LayoutTag, Nullable, OneOf
from .definition import Definition, Operand, Outline, TensorParameter, spread
from .dtypes import DType
from .errors import ArgumentError, ArgumentTypeError
from .layout import broadcast, memory_order, order_like
from .memory import Dims, with_rank
from .operations import UNARY
from .post_ops import PostOp, PostOpForm, binary_step, unary_step

_PARAMETERS = {
    "leaky_relu": (Attribute("alpha", Finite(), 0.01),),
    "elu": (Attribute("alpha", Finite(), 1.0),),
    "gelu": (Attribute("approximate", OneOf(["none", "tanh"]), "none"),),
    "hardsigmoid": (Attribute("alpha", Finite(), 1 / 6), Attribute("beta", Finite(), 0.5)),
    "clip": (Attribute("low", Bound(), type_from=("x",)), Attribute("high", Bound(), type_from=("x",))),
}


def _form(op: str, parameters: tuple[Any, ...]) -> PostOpForm:
    if op == "gelu":
        return PostOpForm("gelu" if parameters == ("none",) else "gelu_tanh")
    return PostOpForm(op, False, *zip(*parameters)) if op == "clip" else PostOpForm(op, False, parameters)


def post_op(op: str, *parameters: Any) -> PostOp:
    """From a user's values for all of the operation's parameters."""
    parsed = [each.parse(value, each.name) for each, value in zip(_PARAMETERS.get(op, ()), parameters)]
    return PostOp(_form(op, tuple(parsed)))


def _rule(op: str, x: Operand, *rest: Any) -> Outline:
    inputs = [x.desc]
    if op == "prelu":
        step, result = binary_step(PostOpForm(op), x.desc.dtype, rest[0], 1)
        inputs.append(spread("slope", rest[0].used_as(step.dtype), x.desc.shape))
    else:
        step, result = unary_step(_form(op, rest), x.desc.dtype)
    return Outline(inputs, x.desc.shape, memory_order(x.desc), result, step.dtype, [step])


def _tensors(op: str) -> tuple[TensorParameter, ...]:
    x = TensorParameter("x", "src", kinds=UNARY[op].kinds)
    return (x, TensorParameter("slope", "wei", kinds=dtypes.REAL)) if op == "prelu" else (x,)


ELTWISE = {
    op: Definition(
        op,
        primitive="eltwise",
        tensors=_tensors(op),
        attributes=_PARAMETERS.get(op, ()),
        rule=partial(_rule, op),
    )
    for op in UNARY
    if op != "gelu_tanh"
}


def _where(condition: Operand, a: Operand, b: Operand) -> Outline:
    shape = broadcast(a.desc.shape, b.desc.shape)
    if shape is None or (shape := broadcast(condition.desc.shape, shape)) is None:
        raise ArgumentError(
            f"condition of shape {condition.desc.shape}, a of shape {a.desc.shape} and b of shape {b.desc.shape} "
            "do not broadcast"
        )
    result = dtypes.resolve(np.maximum, a.type, b.type)[-1]
    inputs = [with_rank(desc, len(shape)) for desc in (condition.desc, a.used_as(result), b.used_as(result))]
    return Outline(inputs, shape, order_like(shape, *inputs), result, result, [])


WHERE = Definition(
    "where",
    primitive="where",
    tensors=(
        TensorParameter("condition", "src0", kinds=dtypes.REAL),
        TensorParameter("a", "src1"),
        TensorParameter("b", "src2"),
    ),
    attributes=(),
    rule=_where,
)


def _order(tag: str, shape: Dims) -> Dims:
    """A tag lists the dims' letters from the outermost in memory: by position, or as those of images or weights."""
    named = [head + tail for head in ("nc", "oi", "goi") for tail in ("", "w", "hw", "dhw")]
    spellings = [each for each in (string.ascii_lowercase[: len(shape)], *named) if len(each) == len(shape)]
    for letters in spellings:
        if sorted(letters) == sorted(tag):
            return tuple(map(letters.index, tag))
    choices = " or ".join(map(repr, spellings)) or "one for each dim"
    raise ArgumentError(f"layout {tag!r} does not fit x of shape {shape}: it must order the letters of {choices}")


def _reorder(x: Operand, layout: str | None, dtype: DType | None) -> Outline:
    shape, source = x.desc.shape, x.desc.dtype
    if dtype is not None and source.kind == "c" and dtype.kind != "c":
        raise ArgumentTypeError(f"dtype {dtype} cannot hold x of dtype {source}")
    order = memory_order(x.desc) if layout is None else _order(layout, shape)
    return Outline([x.desc], shape, order, source, source, [], stored=dtype, order_is_binding=layout is not None)


REORDER = Definition(
    "reorder",
    primitive="reorder",
    tensors=(TensorParameter("x", "src"),),
    attributes=(Attribute("layout", Nullable(LayoutTag())), Attribute("dtype", Nullable(ElementType()))),
    rule=_reorder,
)
