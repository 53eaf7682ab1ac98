"""Reduce: a sum, mean, extreme, product or norm over any axes."""

from typing import TYPE_CHECKING, NamedTuple

from ..primitives import dtypes
from ..primitives.attributes import FLAG, Attribute, Axes, Nullable, OneOf
from ..primitives.definition import Definition, Operand, Outline, TensorParameter, check_kind, dim_of
from ..primitives.errors import ArgumentError
from ..primitives.fusion import COMPLEX_FOLDS, fold_types
from ..primitives.layout import memory_order
from ..primitives.memory import Dims
from ..primitives.operations import POSITION_FOLDS
from ..primitives.primitive import BenchdnnDriver, LogFields, Primitive
from ..primitives.problem import Problem
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase

_OPS = {op: (op, 0) for op in ("sum", "mean", "max", "min")}
_OPS |= {"prod": ("mul", 0), "l1": ("norm_lp_sum", 1), "l2": ("norm_lp_sum", 2)}
_OPS |= {op: (op, 0) for op in ("var", "std", "logsumexp", "any", "all", *POSITION_FOLDS)}
"""Each with its algorithm in logs, which is oneDNN's if that has one, and its p."""
EXTENT = "extent"
"""For dynamic quantization: -min and max of all of a float32 tensor, along the result's first dim. It is private."""


class ReduceDetails(NamedTuple):
    op: str
    axes: Dims


def _extent(x: Operand, axis: Dims | None, keepdims: bool) -> Outline:
    dims, dtype = tuple(range(len(x.desc.shape))), x.desc.dtype
    if not dims or dtype != dtypes.FLOAT32 or axis is not None or not keepdims:
        raise ArgumentError(f"op {EXTENT!r} takes a float32 x that has dims, with keepdims and without axis")
    shape, details = (2, *[1 for _ in dims[1:]]), ReduceDetails(EXTENT, dims)
    return Outline([x.desc], shape, order=None, dtype=dtype, accumulator=dtype, steps=[], details=details)


def _rule(x: Operand, op: str, axis: Dims | None, keepdims: bool) -> Outline:
    if op not in COMPLEX_FOLDS:
        check_kind("x", x, dtypes.REAL)
    sizes = x.desc.shape
    if op == EXTENT:
        return _extent(x, axis, keepdims)
    axes = tuple(range(len(sizes)) if axis is None else sorted([dim_of(each, sizes) for each in axis]))
    if len(set(axes)) != len(axes):
        raise ArgumentError(f"axis {axis} names a dim of x of shape {sizes} twice")
    hidden = () if keepdims else axes
    shown = [dim for dim in range(len(sizes)) if dim not in hidden]
    shape = tuple([1 if dim in axes else sizes[dim] for dim in shown])
    order = tuple([shown.index(dim) for dim in memory_order(x.desc) if dim in shown])
    if op in POSITION_FOLDS and any([sizes[axis] == 0 for axis in axes]):
        raise ArgumentError(f"{op} has no result, as x of shape {sizes} is empty along axis {axis}")
    result, _ = fold_types(op, x.desc.dtype)
    return Outline(
        [x.desc],
        shape,
        order=order,
        dtype=result,
        accumulator=dtypes.widened(result),
        steps=[],
        hidden_dims=hidden,
        details=ReduceDetails(op, axes),
    )


def _log(problem: Problem) -> LogFields:
    (op, axes), x = problem.details_as(ReduceDetails), problem.inputs[0]
    word, p = _OPS.get(op, (op, 0))
    # The shapes tell the axes, unless one of those has size 1.
    attributes = {"axes": [*map(str, axes)] if any(x.shape[axis] == 1 for axis in axes) else []}
    auxiliary = f"alg:reduction_{word} p:{p} eps:0"
    return LogFields(parts.described(problem), parts.shapes(x, problem.dst), auxiliary=auxiliary, attributes=attributes)


def _read(draft: Draft) -> None:
    (shape, result), by_word = draft.shapes(2), {f"reduction_{word}": op for op, (word, _) in _OPS.items()}
    by_word |= {f"reduction_norm_lp_{word}": "l2" for word in ("max", "power_p_max", "power_p_sum")}
    draft.definition, draft.tensors, draft.out = REDUCE, {"x": draft.desc("src", shape)}, draft.desc("dst", result)
    if draft.word("alg") == f"reduction_{EXTENT}":
        draft.values |= {"op": EXTENT, "keepdims": True}
        return
    op = spelling.lookup("algorithm", draft.word("alg"), by_word)
    if _OPS[op][1]:
        # The "max" and "sum" forms differ only in how they apply eps. The "power_p" forms take no root.
        p, eps = spelling.number(draft.word("p")), spelling.number(draft.auxiliary.get("eps", "0"))
        if eps or p not in ((1,) if "power_p" in draft.word("alg") else (1, 2)):
            raise ArgumentError("stridewise has only the norms with p:1 and p:2, and with eps:0")
        op = "l1" if p == 1 else "l2"
    axes = tuple([dim for dim, (size, left) in enumerate(zip(shape, result)) if size != left])
    draft.values |= {"op": op, "axis": [*map(spelling.integer, draft.entries("axes"))] or axes, "keepdims": True}


def _complete(case: "BenchdnnCase") -> None:
    case.fit_shapes(2)
    case.auxiliary = {"alg": case.algorithm("reduction_"), "p": case.options["p"], "eps": case.options["eps"]}


_DRIVER = BenchdnnDriver("reduction", "reduction", options={"alg": "sum", "p": "1", "eps": "0"}, complete=_complete)

REDUCE = Definition(
    "reduce",
    Primitive(
        "reduce",
        log=_log,
        readers={"reduction": _read},
        benchdnn=(_DRIVER,),
        log_attributes=("axes",),
        propagation="undef",
    ),
    doc='The "sum", "mean", "max", "min", "prod", "l1", "l2", "var", "std", "logsumexp", "any", "all", "argmax" or '
    '"argmin" over the given axes, or over all.',
    tensors=(TensorParameter("x", "src"),),
    attributes=(
        Attribute("op", OneOf(_OPS, private=[EXTENT])),
        Attribute("axis", Nullable(Axes())),
        Attribute("keepdims", FLAG, False),
    ),
    rule=_rule,
    positional="op x axis",
)
