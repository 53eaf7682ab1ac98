"""Eltwise: a post-op run alone. `primitives/operations.py` lists its functions."""

from functools import partial
from typing import TYPE_CHECKING, Any

from ..primitives.definition import (
    Definition,
    Operand,
    Outline,
    TensorParameter,
    spread,
)
from ..primitives.dtypes import REAL
from ..primitives.errors import ArgumentError
from ..primitives.layout import memory_order
from ..primitives.memory import MemoryDesc
from ..primitives.operations import UNARY_OPERATIONS, WITH_TENSOR, Operation
from ..primitives.post_ops import PostOpForm, binary_step, form_of, unary_step
from ..primitives.primitive import BenchdnnDriver, InPlace, LogFields, Primitive
from ..primitives.problem import Problem
from ..verbose.reading import fusions
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts, words
from .binary import BINARY

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase


def _rule(op: str, x: Operand, *rest: Any) -> Outline:
    inputs = [x.desc]
    if op == "prelu":
        step, result = binary_step(PostOpForm(op), x.desc.dtype, rest[0], slot=1)
        inputs.append(spread("slope", rest[0].used_as(step.dtype), x.desc.shape))
    else:
        step, result = unary_step(form_of(op, rest), x.desc.dtype)
    return Outline(
        inputs,
        x.desc.shape,
        order=memory_order(x.desc),
        dtype=result,
        accumulator=step.dtype,
        steps=[step],
        is_ufunc=True,
    )


def _log(problem: Problem) -> LogFields:
    step = problem.steps[0]
    texts = words.parameters(step, problem.inputs[0].dtype)
    logged = UNARY_OPERATIONS[step.op].logged.removeprefix("eltwise_")
    name = step.op if step.op == "leaky_relu" and texts == ["0"] else logged
    alpha, beta = [*texts, "0", "0"][:2]
    unbounded = step.op == "clip" and not texts
    auxiliary = f"alg:eltwise_{name}" + f" alpha:{alpha} beta:{beta}" * (not unbounded)
    return LogFields(parts.described(problem), parts.shapes(problem.dst), auxiliary)


def _read(draft: Draft) -> None:
    word, (shape,) = draft.word("alg"), draft.shapes(1)
    if word == "eltwise_prelu":
        draft.set_unary(ELTWISE["prelu"], shape)
        draft.tensors["slope"] = draft.memory("wei").broadcast_to(shape)
        return
    op, parameters = fusions.unary(word, [draft.word(key) for key in ("alpha", "beta") if key in draft.auxiliary])
    draft.set_unary(ELTWISE[op], shape)
    draft.values |= {each.name: value for each, value in zip(draft.definition.attributes, parameters)}


def _read_backward(draft: Draft) -> None:
    """The gradient of ReLU is `(x > 0) * grad`. The others' take several steps, which only a graph can join."""
    _read(draft)
    if draft.definition is not ELTWISE["relu"]:
        raise ArgumentError(f"the gradient of {draft.definition.name} is no single primitive; graphs spell it out")
    x, grad = draft.tensors["x"], draft.memory("diff_dst")
    draft.definition, draft.values, draft.out = BINARY, {"op": "greater"}, draft.desc("diff_src", x.shape)
    draft.tensors = {"a": x, "b": MemoryDesc((1,) * len(x.shape), x.dtype)}
    draft.attributes["post-ops"] = f"binary_mul:{grad.type}:{words.mask(x)}:{words.tag(draft.out)}"


def _read_prelu(draft: Draft) -> None:
    shape, slope = draft.shapes(2)
    draft.set_unary(ELTWISE["prelu"], shape)
    draft.tensors["slope"] = draft.desc("wei", slope)


def _complete(case: "BenchdnnCase") -> None:
    case.fit_shapes(1)
    case.auxiliary["alg"] = algorithm = fusions.plain_algorithm(case.algorithm("eltwise_"))
    if "alpha" in case.options or "beta" in case.options:
        case.auxiliary |= {name: case.options.get(name, "0") for name in ("alpha", "beta")}
    elif algorithm in fusions.UNARY_ALGORITHMS:
        case.note_default_parameters(algorithm)


def _complete_prelu(case: "BenchdnnCase") -> None:
    case.fit_shapes(2)
    if "dt" not in case.options:
        case.options.setdefault("ddt", case.types()[0])


def _alias(operation: Operation) -> dict[str, str]:
    alpha, beta, *_ = *map(str, operation.logged_parameters), "", ""
    return {"alg": operation.logged, "alpha": alpha, "beta": beta}


_DRIVER = BenchdnnDriver(
    "eltwise",
    "eltwise",
    options={"alg": "relu", "alpha": "", "beta": "", "mb": ""},
    complete=_complete,
    aliases={
        name: _alias(operation)
        for name, operation in UNARY_OPERATIONS.items()
        if name not in WITH_TENSOR and all(isinstance(each.default, str) for each in operation.parameters)
    },
)

_PRIMITIVE = Primitive(
    "eltwise",
    log=_log,
    readers={"eltwise": _read, "prelu": _read_prelu, "eltwise:backward_data": _read_backward},
    benchdnn=(_DRIVER, BenchdnnDriver("prelu", "prelu", inputs="src wei", complete=_complete_prelu)),
    in_place=InPlace.ANY,
)


def _definition(operation: Operation) -> Definition:
    x = TensorParameter("x", "src", kinds=operation.kinds)
    tensors = (x, TensorParameter("slope", "wei", kinds=REAL)) if operation.name == "prelu" else (x,)
    return Definition(
        operation.name,
        _PRIMITIVE,
        doc=operation.doc,
        tensors=tensors,
        attributes=operation.parameters,
        rule=partial(_rule, operation.name),
        positional=" ".join([each.name for each in tensors] + [each.name for each in operation.parameters]),
    )


ELTWISE = {name: _definition(operation) for name, operation in UNARY_OPERATIONS.items() if operation.doc}
