"""Binary: an element-wise operation on two broadcast operands."""

from . import dtypes
from .attributes import Attribute, OneOf
from .definition import Definition, Operand, Outline, TensorParameter
from .errors import ArgumentError
from .layout import broadcast, order_like
from .memory import with_rank
from .operations import BINARY as OPERATIONS
from .problem import Step


def _rule(a: Operand, b: Operand, op: str) -> Outline:
    shape = broadcast(a.desc.shape, b.desc.shape)
    if shape is None:
        raise ArgumentError(f"a of shape {a.desc.shape} and b of shape {b.desc.shape} do not broadcast")
    left, right, result = dtypes.resolve(OPERATIONS[op].typed_like, a.type, b.type)
    inputs = [with_rank(a.used_as(left), len(shape)), with_rank(b.used_as(right), len(shape))]
    step = Step(op, dtypes.widened(left), 1, dtypes.widened(right))
    return Outline(inputs, shape, order_like(shape, *inputs), result, step.dtype, [step])


BINARY = Definition(
    "binary",
    primitive="binary",
    tensors=(TensorParameter("a", "src0"), TensorParameter("b", "src1")),
    attributes=(Attribute("op", OneOf(OPERATIONS)),),
    rule=_rule,
)
