"""Where the largest or the smallest few elements are along one axis."""

from typing import TYPE_CHECKING, NamedTuple

from ..primitives import dtypes
from ..primitives.attributes import FLAG, NATURAL, Attribute
from ..primitives.definition import AXIS, Definition, Operand, Outline, TensorParameter, dim_of
from ..primitives.errors import ArgumentError
from ..primitives.layout import memory_order
from ..primitives.primitive import BenchdnnDriver, LogFields, Primitive
from ..primitives.problem import Problem
from ..primitives.tensors import MAX_RANK
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase


class TopKDetails(NamedTuple):
    axis: int
    largest: bool


def _rule(x: Operand, k: int, axis: int, largest: bool) -> Outline:
    shape, dim = x.desc.shape, dim_of(axis, x.desc.shape)
    if k > shape[dim]:
        raise ArgumentError(f"k={k} is more than axis {axis} of x of shape {shape} holds")
    return Outline(
        [x.desc],
        (*shape[:dim], k, *shape[dim + 1 :]),
        order=memory_order(x.desc),
        dtype=dtypes.INT64,
        accumulator=dtypes.INT64,
        steps=[],
        details=TopKDetails(dim, largest),
    )


def _log(problem: Problem) -> LogFields:
    axis, largest = problem.details_as(TopKDetails)
    auxiliary = f"k:{problem.dst.shape[axis]} axis:{axis} largest:{largest:d}"
    return LogFields(parts.described(problem), parts.shapes(problem.inputs[0]), auxiliary)


def _read(draft: Draft) -> None:
    (shape,) = draft.shapes(1)
    draft.values |= {name: spelling.integer(draft.word(name)) for name in ("k", "axis", "largest")}
    dim, k = dim_of(draft.values["axis"], shape), NATURAL.parse(draft.values["k"], "k")
    draft.definition, draft.out = ARG_TOP_K, draft.desc("dst", (*shape[:dim], k, *shape[dim + 1 :]))
    draft.tensors = {"x": draft.desc("src", shape)}


def _complete(case: "BenchdnnCase") -> None:
    case.options.setdefault("ddt", "s64")
    case.auxiliary = {"k": case.options["k"], "axis": case.options["axis"], "largest": 1}


_DRIVER = BenchdnnDriver("top_k", "top_k", options={"k": "1", "axis": "-1"}, complete=_complete)

ARG_TOP_K = Definition(
    "arg_top_k",
    Primitive("top_k", log=_log, readers={"top_k": _read}, benchdnn=(_DRIVER,)),
    doc="The indices of the `k` largest along `axis`, best first. NaN is above all, and of equals the first wins.",
    tensors=(TensorParameter("x", "src", range(1, MAX_RANK + 1), kinds=dtypes.REAL),),
    attributes=(Attribute("k", NATURAL), AXIS, Attribute("largest", FLAG, True)),
    rule=_rule,
    positional="x k axis",
)
