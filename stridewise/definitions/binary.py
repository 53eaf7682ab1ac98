"""Binary: an element-wise operation on two broadcast operands."""

from ..primitives import dtypes
from ..primitives.attributes import Attribute, OneOf
from ..primitives.definition import Definition, Operand, Outline, TensorParameter
from ..primitives.errors import ArgumentError
from ..primitives.layout import broadcast, order_like
from ..primitives.memory import with_rank
from ..primitives.operations import BINARY_OPERATIONS
from ..primitives.primitive import InPlace, LogFields, Primitive
from ..primitives.problem import Problem, Step
from ..verbose.reading import fusions, spelling
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts, words


def _rule(a: Operand, b: Operand, op: str) -> Outline:
    shape = broadcast(a.desc.shape, b.desc.shape)
    if shape is None:
        raise ArgumentError(f"a of shape {a.desc.shape} and b of shape {b.desc.shape} do not broadcast")
    left, right, result = dtypes.resolve(BINARY_OPERATIONS[op].typed_like, a.type, b.type)
    inputs = [with_rank(a.used_as(left), len(shape)), with_rank(b.used_as(right), len(shape))]
    step = Step(op, dtypes.widened(left), 1, dtypes.widened(right))
    return Outline(inputs, shape, order_like(shape, *inputs), result, step.dtype, [step], is_ufunc=True)


def _log(problem: Problem) -> LogFields:
    a, b = problem.inputs[:2]
    inputs = [words.descriptor("src", a), words.descriptor("src", b)]
    return LogFields(inputs, parts.shapes(a, b), f"alg:{BINARY_OPERATIONS[problem.steps[0].op].logged}")


def _read(draft: Draft) -> None:
    draft.values["op"] = spelling.lookup("algorithm", draft.word("alg"), fusions.BINARY_OPS)
    draft.set_broadcasting(BINARY, draft.shapes(2))


def _read_sum(draft: Draft) -> None:
    if "src2" in draft.memories:
        raise ArgumentError("stridewise has no sum of more than two tensors")
    draft.values["op"] = "add"
    draft.set_broadcasting(BINARY, draft.shapes(1) * 2)


_PRIMITIVE = Primitive(
    "binary",
    log=_log,
    readers={"binary": _read, "sum": _read_sum},
    propagates=False,
    in_place=InPlace.ANY,
    broadcasts=True,
)

BINARY = Definition(
    "binary",
    _PRIMITIVE,
    doc="""The element-wise operation named `op`, such as "add", with NumPy's broadcasting and type promotion.""",
    tensors=(TensorParameter("a", "src0"), TensorParameter("b", "src1")),
    attributes=(Attribute("op", OneOf(BINARY_OPERATIONS)),),
    rule=_rule,
    positional="op a b",
    shorthands={op: f"`numpy.{op}(a, b)`, followed by the post-ops." for op in BINARY_OPERATIONS},
)
