"""The gradients of softmax and of its logarithm, from their results."""

from functools import partial

from ..primitives.definition import AXIS, Definition, Operand, Outline, TensorParameter, dim_of
from ..primitives.dtypes import REAL
from ..primitives.gradients import GRAD, check_grad, gradient_types
from ..primitives.layout import memory_order
from ..primitives.primitive import LogFields, Primitive
from ..primitives.problem import Problem
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts
from .softmax import LOG_SOFTMAX, SOFTMAX, SoftmaxDetails, read_softmax


def _rule(grad: Operand, y: Operand, axis: int, log: bool) -> Outline:
    shape, (result, accumulator) = y.desc.shape, gradient_types(grad, y)
    check_grad(grad, shape)
    return Outline(
        [grad.desc, y.desc], shape, order=memory_order(y.desc), dtype=result, accumulator=accumulator, steps=[],
        details=SoftmaxDetails(dim_of(axis, shape, "y"), log),
    )  # fmt: skip


def _log(problem: Problem) -> LogFields:
    return SOFTMAX.primitive.log(problem)._replace(inputs=parts.described(problem, whole=2))


def _read(draft: Draft) -> None:
    read_softmax(draft)
    shape = draft.out.shape
    draft.definition = LOG_SOFTMAX_BACKWARD if draft.definition is LOG_SOFTMAX else SOFTMAX_BACKWARD
    draft.tensors = {"grad": draft.desc("diff_dst", shape), "y": draft.desc("dst", shape)}
    draft.out = draft.desc("diff_src", shape)


_PRIMITIVE = Primitive(
    "softmax_backward",
    log=_log,
    readers=dict.fromkeys(SOFTMAX.primitive.readers, _read),
    propagation="backward_data",
    result_role="diff_src",
)
_RANKS = SOFTMAX.tensors[0].ranks
_definition = partial(
    Definition,
    primitive=_PRIMITIVE,
    tensors=(GRAD._replace(ranks=_RANKS), TensorParameter("y", "dst", _RANKS, kinds=REAL)),
    attributes=(AXIS,),
    positional="grad y axis",
)

SOFTMAX_BACKWARD = _definition(
    "backward.softmax", doc="The gradient of `x`, where `y` is `softmax(x, axis)`.", rule=partial(_rule, log=False)
)
LOG_SOFTMAX_BACKWARD = _definition(
    "backward.log_softmax",
    doc="The gradient of `x`, where `y` is `log_softmax(x, axis)`.",
    rule=partial(_rule, log=True),
)
