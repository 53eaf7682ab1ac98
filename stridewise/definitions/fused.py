"""Fused: element-wise steps and reductions that form a graph, with any number of inputs and results.

It has no public function. Graphs make its calls, and `primitives/fusion.py` has its steps. All its tensors have one
rank, and on each axis one size or 1.
"""

import functools

from ..primitives.definition import Definition, Operand, Outline, TensorParameter
from ..primitives.errors import ArgumentError
from ..primitives.fusion import shapes_of
from ..primitives.layout import broadcast, order_like
from ..primitives.memory import Dims, MemoryDesc
from ..primitives.primitive import InPlace, LogFields, Primitive
from ..primitives.problem import Problem
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts


def _rule(x: Operand) -> Outline:
    dtype = x.desc.dtype
    return Outline([x.desc], x.desc.shape, order=None, dtype=dtype, accumulator=dtype, steps=[])


def _joined(first: Dims, second: Dims) -> Dims:
    if len(first) != len(second) or (shape := broadcast(first, second)) is None:
        raise ArgumentError(f"the tensors of a fused call do not fit together: shapes {first} and {second}")
    return shape


def _reshaped(outline: Outline, out: MemoryDesc | None) -> Outline:
    """The last value broadcasts to `out`, so a call without steps can fill an array."""
    shape = shapes_of(outline.inputs, outline.steps)[-1]
    shape = _joined(shape, out.shape) if out else shape
    if 0 in functools.reduce(_joined, [each.shape for each in outline.inputs], shape) and outline.steps:
        raise ArgumentError("a fused call takes no empty tensor")
    return outline._replace(shape=shape, order=order_like(shape, *outline.inputs))


def _log(problem: Problem) -> LogFields:
    return LogFields(parts.described(problem), parts.shapes(problem.inputs[0], problem.dst))


def _read(draft: Draft) -> None:
    shape, result = draft.shapes(2)
    draft.definition, draft.tensors, draft.out = FUSED, {"x": draft.desc("src", shape)}, draft.desc("dst", result)


FUSED = Definition(
    "fused",
    Primitive("fused", log=_log, readers={"fused": _read}, propagation="undef", in_place=InPlace.ANY, public=False),
    doc="",
    tensors=(TensorParameter("x", "src"),),
    rule=_rule,
    reshaped=_reshaped,
)
