"""Picking slices along one axis by their indices."""

from typing import TYPE_CHECKING, NamedTuple

from ..primitives import dtypes
from ..primitives.attributes import Attribute
from ..primitives.definition import AXIS, Definition, Operand, Outline, TensorParameter, dim_of
from ..primitives.errors import ArgumentError, IndexRangeError
from ..primitives.memory import Dims
from ..primitives.primitive import BenchdnnDriver, Limit, LogFields, Primitive
from ..primitives.problem import Problem
from ..primitives.tensors import MAX_RANK
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase


class TakeDetails(NamedTuple):
    """The inputs keep their own ranks."""

    axis: int


def _shape(x: Dims, indices: Dims, dim: int) -> Dims:
    return *x[:dim], *indices, *x[dim + 1 :]


def _rule(x: Operand, indices: Operand, axis: int) -> Outline:
    dim, dtype = dim_of(axis, x.desc.shape), x.desc.dtype
    if len(shape := _shape(x.desc.shape, indices.desc.shape, dim)) > MAX_RANK:
        raise ArgumentError(f"the result would have shape {shape}, and its rank can be at most {MAX_RANK}")
    inputs, details = [x.desc, indices.desc], TakeDetails(dim)
    return Outline(inputs, shape, order=None, dtype=dtype, accumulator=dtype, steps=[], details=details)


def _limits(problem: Problem) -> list[Limit]:
    size = problem.inputs[0].shape[problem.details.axis]

    def error(index: int) -> Exception:
        return IndexRangeError(f"index {index} is out of bounds for an axis of size {size}")

    return [Limit(1, low=-size, high=size - 1, error=error)]


def _log(problem: Problem) -> LogFields:
    x, indices = problem.inputs[:2]
    sizes = parts.shapes(x, indices) if indices.shape else parts.shapes(x)
    return LogFields(parts.described(problem, whole=2), sizes, f"axis:{problem.details.axis}")


def _read(draft: Draft) -> None:
    x, indices = [*map(spelling.dims, draft.record.sizes.split(":")), ()][:2]
    dim = dim_of(spelling.integer(draft.auxiliary.get("axis", "0")), x)
    draft.definition, draft.out = TAKE, draft.desc("dst", _shape(x, indices, dim))
    draft.tensors = {"x": draft.desc("src", x), "indices": draft.desc("indices", indices)}
    draft.values["axis"] = dim


def _complete(case: "BenchdnnCase") -> None:
    x, indices = [*case.shapes(), ()][:2]
    case.ranks["dst"] = len(indices)  # which `add_tensor` goes by
    case.add_tensor("indices", "s32")
    case.ranks["dst"], case.auxiliary["axis"] = len(x) + len(indices) - 1, case.options["axis"]


TAKE = Definition(
    "take",
    Primitive(
        "take",
        log=_log,
        readers={"take": _read},
        limits=_limits,
        benchdnn=(BenchdnnDriver("take", "take", options={"axis": "0"}, complete=_complete),),
    ),
    doc="`numpy.take`. Negative `indices` count from the end. One out of range is an error, and nothing is written.",
    tensors=(
        TensorParameter("x", "src", range(1, MAX_RANK + 1)),
        TensorParameter("indices", "indices", kinds=dtypes.INTEGER),
    ),
    attributes=(Attribute("axis", AXIS.type),),
    rule=_rule,
    positional="x indices axis",
)
