"""Reorder: a copy to another layout or type."""

import string
from typing import TYPE_CHECKING

from ..primitives.attributes import Attribute, ElementType, LayoutTag, Nullable
from ..primitives.definition import Definition, Operand, Outline, TensorParameter
from ..primitives.dtypes import DType
from ..primitives.errors import ArgumentError, ArgumentTypeError
from ..primitives.layout import memory_order
from ..primitives.memory import Dims
from ..primitives.primitive import BenchdnnDriver, InPlace, LogFields, Primitive
from ..primitives.problem import Problem
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase


def _order(tag: str, shape: Dims) -> Dims:
    """A tag lists the dims' letters from the outermost in memory: by position, or as those of images or weights."""
    named = [head + tail for head in ("nc", "oi", "goi") for tail in ("", "w", "hw", "dhw")]
    spellings = [each for each in (string.ascii_lowercase[: len(shape)], *named) if len(each) == len(shape)]
    for letters in spellings:
        if sorted(letters) == sorted(tag):
            return tuple(map(letters.index, tag))
    choices = " or ".join(map(repr, spellings)) or "one for each dim"
    raise ArgumentError(f"layout {tag!r} does not fit x of shape {shape}: it must order the letters of {choices}")


def _rule(x: Operand, layout: str | None, dtype: DType | None) -> Outline:
    shape, source = x.desc.shape, x.desc.dtype
    if dtype is not None and source.kind == "c" and dtype.kind != "c":
        raise ArgumentTypeError(f"dtype {dtype} cannot hold x of dtype {source}")
    order = memory_order(x.desc) if layout is None else _order(layout, shape)
    return Outline(
        [x.desc],
        shape,
        order=order,
        dtype=source,
        accumulator=source,
        steps=[],
        stored=dtype,
        order_is_binding=layout is not None,
    )


def _log(problem: Problem) -> LogFields:
    return LogFields(parts.described(problem), parts.shapes(problem.dst))


def _read(draft: Draft) -> None:
    draft.set_unary(REORDER, *draft.shapes(1))
    draft.values["dtype"] = draft.out.dtype if draft.saturates else None


def _complete(case: "BenchdnnCase") -> None:
    case.fit_shapes(1)
    case.options.setdefault("dtag", case.options.get("tag", "abx").rpartition(":")[2])


_PRIMITIVE = Primitive(
    "reorder",
    log=_log,
    readers={"reorder": _read},
    benchdnn=(BenchdnnDriver("reorder", "reorder", complete=_complete),),
    propagation="undef",
    in_place=InPlace.ANY,
)

REORDER = Definition(
    "reorder",
    _PRIMITIVE,
    doc="""A copy of the same shape whose dims lie in memory as `layout` says ("acdb", "nhwc"), or else like
    those of `x`.

    Converting to an integer `dtype` rounds half to even and saturates, and takes NaN to 0. It follows the post-ops.
    """,
    tensors=(TensorParameter("x", "src"),),
    attributes=(Attribute("layout", Nullable(LayoutTag())), Attribute("dtype", Nullable(ElementType()))),
    rule=_rule,
    positional="x layout dtype",
)
