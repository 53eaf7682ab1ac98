"""Running sums along one axis."""

from typing import NamedTuple

from ..primitives import dtypes
from ..primitives.attributes import Attribute
from ..primitives.definition import AXIS, Definition, Operand, Outline, TensorParameter, dim_of
from ..primitives.fusion import fold_types
from ..primitives.layout import memory_order
from ..primitives.primitive import LogFields, Primitive
from ..primitives.problem import Problem
from ..primitives.tensors import MAX_RANK
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts


class CumsumDetails(NamedTuple):
    axis: int


def _rule(x: Operand, axis: int) -> Outline:
    shape, (result, _) = x.desc.shape, fold_types("sum", x.desc.dtype)
    return Outline(
        [x.desc],
        shape,
        order=memory_order(x.desc),
        dtype=result,
        accumulator=dtypes.widened(result),
        steps=[],
        details=CumsumDetails(dim_of(axis, shape)),
    )


def _log(problem: Problem) -> LogFields:
    return LogFields(parts.described(problem), parts.shapes(problem.dst), f"axis:{problem.details.axis}")


def _read(draft: Draft) -> None:
    draft.set_unary(CUMSUM, *draft.shapes(1))
    draft.values["axis"] = spelling.integer(draft.auxiliary.get("axis", "-1"))


CUMSUM = Definition(
    "cumsum",
    Primitive("cumsum", log=_log, readers={"cumsum": _read}),
    doc="The running sums of `x` along `axis`, in NumPy's result type. Floats are summed in double precision.",
    tensors=(TensorParameter("x", "src", range(1, MAX_RANK + 1)),),
    attributes=(Attribute("axis", AXIS.type),),
    rule=_rule,
    positional="x axis",
)
