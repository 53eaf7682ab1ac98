"""Where: one of two broadcast operands for each element, as a condition says."""

from typing import TYPE_CHECKING

import numpy as np

from ..primitives import dtypes
from ..primitives.definition import ALL_DIMS, Definition, Operand, Outline, TensorParameter
from ..primitives.dtypes import REAL
from ..primitives.errors import ArgumentError
from ..primitives.layout import broadcast, order_like
from ..primitives.memory import with_rank
from ..primitives.primitive import BenchdnnDriver, InPlace, LogFields, Primitive
from ..primitives.problem import Problem
from ..verbose.reading.draft import Draft, common_shape
from ..verbose.writing import parts, words

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase


def _rule(condition: Operand, a: Operand, b: Operand) -> Outline:
    shape = broadcast(a.desc.shape, b.desc.shape)
    if shape is None or (shape := broadcast(condition.desc.shape, shape)) is None:
        raise ArgumentError(
            f"condition of shape {condition.desc.shape}, a of shape {a.desc.shape} and b of shape {b.desc.shape} "
            "do not broadcast"
        )
    result = dtypes.resolve(np.maximum, a.type, b.type)[-1]
    inputs = [with_rank(desc, len(shape)) for desc in (condition.desc, a.used_as(result), b.used_as(result))]
    return Outline(inputs, shape, order=order_like(shape, *inputs), dtype=result, accumulator=result, steps=[])


def _log(problem: Problem) -> LogFields:
    inputs = problem.inputs[: problem.own_inputs]
    return LogFields([words.descriptor("src", desc) for desc in inputs], parts.shapes(*inputs), "alg:binary_select")


def _read(draft: Draft) -> None:
    draft.set_broadcasting(WHERE, draft.shapes(3))


def read_select(draft: Draft) -> None:
    """oneDNN's binary_select has the condition last."""
    a, b, condition = draft.shapes(3) if draft.record.sizes.count(":") > 1 else [*draft.shapes(2), *draft.shapes(1)]
    draft.definition, draft.out = WHERE, draft.desc("dst", common_shape(a, b, condition))
    draft.tensors = {"a": draft.desc("src", a), "b": draft.desc("src1", b), "condition": draft.desc("src2", condition)}


def _complete(case: "BenchdnnCase") -> None:
    case.fit_shapes(3)
    if "sdt" not in case.options:
        _, a, b, _ = case.types()
        case.options["sdt"] = f"boolean:{a}:{b}"


_PRIMITIVE = Primitive(
    "where",
    log=_log,
    readers={"where": _read, "binary_select": read_select},
    benchdnn=(BenchdnnDriver("where", "where", inputs="src src src", complete=_complete),),
    propagation="undef",
    in_place=InPlace.ANY,
    broadcasts=True,
)

WHERE = Definition(
    "where",
    _PRIMITIVE,
    doc="`a` where `condition` is not zero, else `b`, with NumPy's broadcasting and type promotion.",
    tensors=(
        TensorParameter("condition", "src0", kinds=REAL, broadcast=ALL_DIMS),
        TensorParameter("a", "src1", broadcast=ALL_DIMS),
        TensorParameter("b", "src2", broadcast=ALL_DIMS),
    ),
    rule=_rule,
)
