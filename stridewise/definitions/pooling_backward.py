"""The gradients of max and average pooling. A maximum's winners are found again in `x`, so nothing else is saved."""

from functools import partial
from typing import Any

from ..primitives.definition import Definition, Operand, Outline
from ..primitives.gradients import GRAD, check_grad, gradient_types
from ..primitives.primitive import LogFields, Primitive
from ..primitives.problem import Problem
from ..primitives.window import IMAGE_RANKS
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts
from .pooling import AVG_POOL, MAX_POOL, read_pooling


def _rule(forward: Definition, grad: Operand, x: Operand, *attributes: Any) -> Outline:
    outline, (result, accumulator) = forward.rule(x, *attributes), gradient_types(grad, x)
    check_grad(grad, outline.shape)
    return outline._replace(inputs=[grad.desc, x.desc], shape=x.desc.shape, dtype=result, accumulator=accumulator)


def _log(problem: Problem) -> LogFields:
    forward = problem._replace(inputs=problem.inputs[1:], dst=problem.inputs[0])
    return MAX_POOL.primitive.log(forward)._replace(inputs=parts.described(problem, whole=2))


def _read(draft: Draft) -> None:
    read_pooling(draft)
    draft.definition = MAX_POOL_BACKWARD if draft.definition is MAX_POOL else AVG_POOL_BACKWARD
    draft.tensors["grad"] = draft.desc("diff_dst", draft.out.shape)
    draft.out = draft.desc("diff_src", draft.tensors["x"].shape)


_PRIMITIVE = Primitive(
    "pooling_backward",
    log=_log,
    readers=dict.fromkeys(MAX_POOL.primitive.readers, _read),
    propagation="backward_data",
    result_role="diff_src",
)


def _definition(forward: Definition, doc: str) -> Definition:
    return Definition(
        f"backward.{forward.name}",
        _PRIMITIVE,
        doc=doc,
        tensors=(GRAD._replace(ranks=IMAGE_RANKS), *forward.tensors),
        attributes=forward.attributes,
        rule=partial(_rule, forward),
        positional="grad x kernel",
    )


MAX_POOL_BACKWARD = _definition(
    MAX_POOL,
    "The gradient of `x` in `max_pool`. A window's goes to its last NaN, or else to its first largest element.",
)
AVG_POOL_BACKWARD = _definition(AVG_POOL, "The gradient of `x` in `avg_pool`. The values of `x` are not read.")
