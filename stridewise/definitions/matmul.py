"""Matmul and gemm: matrix products with numpy.matmul's shapes."""

import math
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from .._symbolic import as_float, pinned, type_of
from ..primitives.attributes import (
    FLAG,
    Attribute,
    Scalar,
)
from ..primitives.definition import (
    ALL_DIMS,
    BATCH_DIMS,
    STORAGE,
    Definition,
    Keywords,
    Operand,
    Outline,
    TensorParameter,
    check_addend,
    contraction_types,
    spread,
)
from ..primitives.dtypes import DType
from ..primitives.errors import ArgumentError, ArgumentTypeError
from ..primitives.layout import broadcast
from ..primitives.memory import Dims, MemoryDesc, transposed, with_dim, with_rank
from ..primitives.primitive import BenchdnnDriver, GraphLayout, LogFields, Primitive
from ..primitives.problem import Problem, Step
from ..primitives.quantization import unpacked
from ..primitives.tensors import MAX_RANK
from ..verbose.reading.draft import Draft
from ..verbose.reading.sizes import IMAGE, Sizes
from ..verbose.reading.spelling import ANY
from ..verbose.writing import parts, words

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase


def _factor(argument: str, value: Any, accumulator: DType) -> Any:
    """`value` in the accumulator's type, which it may not change."""
    if accumulator.kind == "c":
        return complex(pinned(value))
    if accumulator.kind == "f" and not isinstance(value, complex):
        return as_float(value)
    if accumulator.kind in "iu" and not isinstance(value, complex) and value % 1 == 0:
        if type_of(value) is int and np.iinfo(accumulator).min <= value <= np.iinfo(accumulator).max:
            return value
        return np.array(int(value) % 2**64, np.uint64).astype(accumulator).item()
    if value == 0:
        return False
    raise ArgumentTypeError(f"{argument}={value} cannot scale a {accumulator} result; convert a or b first")


def _places(operand: Operand, rank: int, transpose: bool, summed: int) -> Dims:
    """Where each of an operand's dims lies in its normal form."""
    dims = tuple(range(rank - len(operand.desc.shape), rank))
    return (summed,) if len(dims) == 1 else dims[:-2] + dims[:-3:-1] if transpose else dims


def _product(
    a: Operand,
    b: Operand,
    addend: Operand | None,
    alpha: Any = 1,
    beta: Any = 1,
    trans_a: bool = False,
    trans_b: bool = False,
    addend_name: str = "c",
) -> Outline:
    vector_a, vector_b = len(a.desc.shape) == 1, len(b.desc.shape) == 1
    left = with_dim(a.desc, 0) if vector_a else transposed(a.desc) if trans_a else a.desc
    right = with_dim(b.desc, 1) if vector_b else transposed(b.desc) if trans_b else b.desc
    (rows, depth), (other_depth, columns) = left.shape[-2:], right.shape[-2:]
    batch = broadcast(left.shape[:-2], right.shape[:-2])
    if batch is None or depth != other_depth:
        cause = "their batch dims do not broadcast" if batch is None else f"inner dims {depth} and {other_depth} differ"
        raise ArgumentError(f"a of shape {a.desc.shape} cannot multiply b of shape {b.desc.shape}: {cause}")
    rank = len(batch) + 2
    shape = batch + (rows,) * (not vector_a) + (columns,) * (not vector_b)
    hidden_dims = (rank - 2,) * vector_a + (rank - 1,) * vector_b
    result, accumulator = contraction_types(a, b)
    inputs, steps = [with_rank(left, rank), with_rank(right, rank)], []
    if alpha != 1:
        steps.append(Step("scale", accumulator, parameters=(_factor("alpha", alpha, accumulator),)))
    if addend is not None:
        desc = spread(addend_name, addend.used_as(accumulator) if beta else addend.desc, shape)
        for dim in hidden_dims:
            desc = with_dim(desc, dim)
        inputs.append(desc)
        if beta != 0:
            check_addend(addend_name, addend, accumulator)
            factors = () if beta == 1 else (_factor("beta", beta, accumulator),)
            steps.append(
                Step(
                    "add_scaled" if factors else "add",
                    accumulator,
                    operand=2,
                    operand_dtype=accumulator,
                    parameters=factors,
                )
            )
    places = _places(a, rank, trans_a, summed=rank - 1), _places(b, rank, trans_b, summed=rank - 2)
    return Outline(
        inputs,
        shape,
        order=None,
        dtype=result,
        accumulator=accumulator,
        steps=steps,
        hidden_dims=hidden_dims,
        places=places,
    )


def _log(problem: Problem) -> LogFields:
    a, b = [unpacked(desc, each and each.packed) for desc, each in zip(problem.inputs, problem.quantization)]
    own = problem.steps[: problem.first_post_op]
    bias = [words.masked("bia", problem.inputs[2])] if "bia" in problem.roles else []
    unread_c = bool(bias) and all(step.operand != 2 for step in own)
    attributes = {
        "alpha": [words.number(step.parameters[0]) for step in own if step.op == "scale"],
        "beta": [words.number(step.parameters[0]) for step in own if step.op == "add_scaled"] + ["0"] * unread_c,
    }
    return LogFields(parts.factors(problem, a, b) + bias, parts.shapes(a, b), attributes=attributes)


def _read(draft: Draft) -> None:
    if re.match(r"(?i)[bm]", draft.record.sizes):  # the older form: b4m2n3k8
        sizes = Sizes(draft.record.sizes, ("b", "mb", "m", "n", "k"))
        batch = tuple([sizes[name] for name in ("b", "mb") if name in sizes])
        a, b = (*batch, sizes["m"], sizes["k"]), (*batch, sizes["k"], sizes["n"])
    else:
        a, b = draft.shapes(2)
    if len(a) != len(b) or len(a) < 2:
        raise ArgumentError(f"the shapes {a} and {b} must have one rank, of at least 2")
    shape = (*(broadcast(a[:-2], b[:-2]) or a[:-2]), a[-2], b[-1])
    if draft.record.sizes.count(":") > 1 and draft.shapes(3)[2] != shape:
        raise ArgumentError(f"the product of {a} and {b} does not have the shape {draft.shapes(3)[2]}")
    draft.definition, draft.out = GEMM, draft.desc("dst", shape, channels=False)
    draft.tensors = {"a": draft.desc("src", a, channels=False), "b": draft.desc("wei", b, channels=False)}
    if "bia" in draft.memories:
        draft.tensors["c"] = draft.memory("bia").broadcast_to(shape)
    draft.take_numbers(alpha="alpha", beta="beta")


def _read_inner_product(draft: Draft) -> None:
    """A product with transposed weights. Any spatial dims join the channels. A bias gets no gradient."""
    sizes = Sizes(draft.record.sizes, ("oc", *IMAGE))
    (rows, *summed), columns = sizes.image, sizes["oc"]

    def matrix(argument: str, count: int) -> MemoryDesc:
        memory = draft.memory(argument)
        if len(summed) > 1:
            memory = memory._replace(tag="ba" if memory.tag.endswith("a") and not memory.blocked else "", strides=None)
        return memory.of_shape((count, math.prod(summed)))

    x, w, y = matrix("src", rows), matrix("wei", columns), draft.desc("dst", (rows, columns))
    passes = {"backward_data": (y, w, x), "backward_weights": (transposed(y), x, w)}
    a, b, draft.out = passes.get(draft.record.propagation, (x, transposed(w), y))
    draft.definition, draft.tensors = GEMM, {"a": a, "b": b}
    if draft.record.propagation in passes:
        if draft.record.propagation == "backward_weights":  # there the second factor is no weight
            draft.memories["wei"] = draft.memories["wei"]._replace(tag="", chosen=False)
        return
    draft.weights_mask = lambda mask: 2 * (mask & 1) + (mask >> 1 != 0)  # oneDNN's first dim is our second
    if "bia" in draft.memories:
        draft.tensors["c"] = draft.desc("bia", (columns,))


def _complete(case: "BenchdnnCase") -> None:
    if case.sizes[:1].isdigit():
        rank = len(case.fit_shapes(2, 3)[0])
    else:
        rank = 2 + ("b" in case.sizes)
        case.ranks = dict.fromkeys(["src", "wei", "dst"], rank)
    last, last_two = 1 << rank - 1, 3 << max(0, rank - 2)
    case.policies = {each: {"per_oc": last, "per_dim_1": last, "per_ocic": last_two} for each in ("src", "wei", "dst")}
    case.add_bias(mask=case.options["bia-mask"])


def _complete_inner_product(case: "BenchdnnCase") -> None:
    case.fit_named_sizes(("oc", *IMAGE))
    case.ranks["dst"], case.policies["wei"] = 2, {"per_oc": 1}
    case.add_bias()


_DRIVER = BenchdnnDriver(
    "matmul",
    "matmul",
    inputs="src wei",
    tag=ANY,
    options={"wtag": "", "bia-dt": "", "bia-mask": "2"},
    complete=_complete,
    aliases={"gemm": {}},
    implied_by=r"([0-9]+x)+([0-9]+):([0-9]+x)*\2x[0-9]+(:[0-9x]+)?",  # the inner dims agree
)
_INNER_PRODUCT_DRIVER = BenchdnnDriver(
    "ip",
    "inner_product",
    inputs="src wei",
    tag=ANY,
    options={"dir": "fwd_b", "mb": "", "wtag": "", "bia-dt": ""},
    complete=_complete_inner_product,
)


def _gemm_as_matmul(
    *, a: Any, b: Any, c: Any, alpha: complex, beta: complex, trans_a: bool, trans_b: bool, **storage: Any
) -> Keywords | str:
    def swapped(tensor: Any) -> Any:
        return tensor if len(tensor.shape) < 2 else transposed(tensor) if type(tensor) is MemoryDesc else tensor.mT

    if alpha != 1 or (c is not None and beta not in (0, 1)):
        return "matmul has no alpha or beta"
    return {"a": swapped(a) if trans_a else a, "b": swapped(b) if trans_b else b, "bias": c if beta else None} | storage


def _matmul_as_gemm(*, bias: Any, **others: Any) -> Keywords:
    return others | {"c": bias, "alpha": 1.0, "beta": 1.0, "trans_a": False, "trans_b": False}


_PRIMITIVE = Primitive(
    "matmul",
    log=_log,
    readers={"matmul": _read}
    | {f"inner_product{each}": _read_inner_product for each in ("", ":backward_data", ":backward_weights")},
    benchdnn=(_DRIVER, _INNER_PRODUCT_DRIVER),
    log_attributes=("alpha", "beta"),
    propagation="undef",
    graph_layout=GraphLayout.ROWS,
    multiply_adds=lambda problem: math.prod(problem.dst.shape) * problem.inputs[0].shape[-1],
)
_OPERANDS = (
    TensorParameter("a", "src", range(1, MAX_RANK + 1), broadcast=BATCH_DIMS),
    TensorParameter("b", "wei", range(1, MAX_RANK + 1), broadcast=BATCH_DIMS),
)

MATMUL = Definition(
    "matmul",
    _PRIMITIVE,
    doc="""`a @ b + bias`, with `numpy.matmul`'s shapes: 1-D operands and broadcast batches.

    `a` and `b` may be `Quantized`. With `out_scale`, `round(result / out_scale) + out_zero_point` is what is stored.
    """,
    tensors=(*_OPERANDS, TensorParameter("bias", "bia", optional=True, broadcast=ALL_DIMS)),
    attributes=STORAGE,
    rule=lambda a, b, bias: _product(a, b, bias, addend_name="bias"),
    out_ranks=range(MAX_RANK + 1),
    restates={"gemm": _gemm_as_matmul},
)

GEMM = Definition(
    "gemm",
    _PRIMITIVE,
    doc="""`alpha * a @ b + beta * c`, after swapping the last two dims of `a` or `b` if asked.

    `beta=0` never reads `c`.
    """,
    tensors=(*_OPERANDS, TensorParameter("c", "bia", optional=True, broadcast=ALL_DIMS)),
    attributes=(
        Attribute("alpha", Scalar(), 1.0, type_from=("a", "b")),
        Attribute("beta", Scalar(), 1.0, type_from=("a", "b")),
        Attribute("trans_a", FLAG, False),
        Attribute("trans_b", FLAG, False),
        *STORAGE,
    ),
    rule=_product,
    out_ranks=range(MAX_RANK + 1),
    restates={"matmul": _matmul_as_gemm},
)
