"""Softmax and its logarithm, along one axis."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ..primitives.definition import (
    AXIS,
    Definition,
    Operand,
    Outline,
    TensorParameter,
    dim_of,
    float_types,
)
from ..primitives.dtypes import REAL
from ..primitives.layout import memory_order
from ..primitives.primitive import BenchdnnDriver, InPlace, LogFields, Primitive
from ..primitives.problem import Problem
from ..primitives.tensors import MAX_RANK
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase


class SoftmaxDetails(NamedTuple):
    axis: int
    log: bool


def _rule(x: Operand, axis: int, log: bool) -> Outline:
    shape, (result, accumulator) = x.desc.shape, float_types(x.desc.dtype)
    details = SoftmaxDetails(dim_of(axis, shape), log)
    return Outline(
        [x.desc], shape, order=memory_order(x.desc), dtype=result, accumulator=accumulator, steps=[], details=details
    )


def _log(problem: Problem) -> LogFields:
    axis, log = problem.details_as(SoftmaxDetails)
    auxiliary = f"alg:softmax_{'log' if log else 'accurate'} axis:{axis}"
    return LogFields(parts.described(problem), parts.shapes(problem.dst), auxiliary)


def read_softmax(draft: Draft) -> None:
    log = "log" in draft.record.primitive + draft.auxiliary.get("alg", "").lower()
    draft.set_unary(LOG_SOFTMAX if log else SOFTMAX, *draft.shapes(1))
    draft.values["axis"] = spelling.integer(draft.word("axis"))


_ALGORITHMS = dict.fromkeys(["softmax", "accurate", "inf_as_zero", "accurate_inf_as_zero"], "softmax_accurate")
_ALGORITHMS |= dict.fromkeys(["logsoftmax", "log"], "softmax_log")
"""By benchdnn's names. The forms with "inf_as_zero" differ only on infinite inputs, which are never generated."""


def _complete(case: "BenchdnnCase") -> None:
    case.fit_shapes(1)
    algorithm = spelling.lookup("algorithm", case.options["alg"].lower().removeprefix("softmax_"), _ALGORITHMS)
    case.auxiliary = {"alg": algorithm, "axis": case.options["axis"]}


_DRIVER = BenchdnnDriver(
    "softmax",
    "softmax",
    options={"alg": "softmax", "axis": "1", "mb": ""},
    complete=_complete,
    aliases={"log_softmax": {"alg": "logsoftmax"}},
)
_PRIMITIVE = Primitive(
    "softmax",
    log=_log,
    readers=dict.fromkeys(["softmax", "softmax_v2", "logsoftmax"], read_softmax),
    benchdnn=(_DRIVER,),
    in_place=InPlace.FIRST,
)
_TENSORS = (TensorParameter("x", "src", range(1, MAX_RANK + 1), kinds=REAL),)

SOFTMAX = Definition(
    "softmax",
    _PRIMITIVE,
    doc="`exp(x)` over its sum along `axis`.",
    tensors=_TENSORS,
    attributes=(AXIS,),
    rule=partial(_rule, log=False),
    positional="x axis",
)

LOG_SOFTMAX = Definition(
    "log_softmax",
    _PRIMITIVE,
    doc="The logarithm of `softmax`, which stays finite where that underflows.",
    tensors=_TENSORS,
    attributes=(AXIS,),
    rule=partial(_rule, log=True),
    positional="x axis",
)
