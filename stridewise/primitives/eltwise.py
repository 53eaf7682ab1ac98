"""Eltwise, which is a post-op run alone, and the other element-wise primitives: where and reorder."""

import string
from functools import partial
from typing import Any

import numpy as np

from . import dtypes
from .definition import (
    Attribute,
    Definition,
    Operand,
    Outline,
    Tensor,
    check_real,
    choice,
    finite,
    optional,
    real,
    spread,
)
from .dtypes import DType
from .errors import ArgumentError, ArgumentTypeError, AttributeTypeError
from .layout import broadcast, memory_order, order_like
from .memory import Dims, with_rank
from .operations import UNARY
from .post_ops import Form, PostOp, binary_step, unary_step


def _bound(value: Any, argument: str) -> tuple[Any, type]:
    """With its type, which the result's depends on."""
    parsed = None if value is None else real(value, argument)
    return parsed, type(parsed)


_PARAMETERS = {
    "leaky_relu": (Attribute("alpha", finite, 0.01),),
    "elu": (Attribute("alpha", finite, 1.0),),
    "gelu": (Attribute("approximate", choice(["none", "tanh"]), "none"),),
    "hardsigmoid": (Attribute("alpha", finite, 1 / 6), Attribute("beta", finite, 0.5)),
    "clip": (Attribute("low", _bound), Attribute("high", _bound)),
}


def _form(op: str, parameters: tuple[Any, ...]) -> Form:
    if op == "gelu":
        return Form("gelu" if parameters == ("none",) else "gelu_tanh")
    return Form(op, False, *zip(*parameters)) if op == "clip" else Form(op, False, parameters)


def post_op(op: str, *parameters: Any) -> PostOp:
    """From a user's values for all of the operation's parameters."""
    parsed = [each.parse(value, each.name) for each, value in zip(_PARAMETERS.get(op, ()), parameters)]
    return PostOp(_form(op, tuple(parsed)))


def _rule(op: str, x: Operand, *rest: Any) -> Outline:
    inputs = [x.desc]
    if op == "prelu":
        step, result = binary_step(Form(op), x.desc.dtype, rest[0], 1)
        inputs.append(spread("slope", rest[0].used_as(step.dtype), x.desc.shape))
    else:
        step, result = unary_step(_form(op, rest), x.desc.dtype)
    return Outline(inputs, x.desc.shape, memory_order(x.desc), result, step.dtype, [step])


ELTWISE = {
    op: Definition(
        op,
        primitive="eltwise",
        tensors=(Tensor("x", "src"), Tensor("slope", "wei")) if op == "prelu" else (Tensor("x", "src"),),
        attributes=_PARAMETERS.get(op, ()),
        rule=partial(_rule, op),
    )
    for op in UNARY
    if op != "gelu_tanh"
}


def _where(condition: Operand, a: Operand, b: Operand) -> Outline:
    check_real(condition=condition)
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
    tensors=(Tensor("condition", "src0"), Tensor("a", "src1"), Tensor("b", "src2")),
    attributes=(),
    rule=_where,
)


def _tag(value: Any, argument: str) -> str:
    if not isinstance(value, str):
        raise AttributeTypeError(f'{argument} must be a tag such as "acdb" or "nhwc", not {value!r}')
    return value.strip().lower()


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
    tensors=(Tensor("x", "src"),),
    attributes=(Attribute("layout", optional(_tag)), Attribute("dtype", optional(dtypes.parse))),
    rule=_reorder,
)
