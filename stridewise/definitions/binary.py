"""Binary: an element-wise operation on two broadcast operands."""

from ..primitives import dtypes
from ..primitives.attributes import Attribute, OneOf
from ..primitives.definition import Definition, Operand, Outline, TensorParameter
from ..primitives.errors import ArgumentError
from ..primitives.layout import broadcast, order_like
from ..primitives.memory import with_rank
from ..primitives.operations import BINARY_OPERATIONS
from ..primitives.primitive import BenchdnnDriver, InPlace, LogFields, Primitive
from ..primitives.problem import Problem, Step
from ..verbose.reading import fusions, spelling
from ..verbose.reading.benchdnn.case import BenchdnnCase
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts, words
from .where import read_select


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
    if draft.word("alg") == "binary_select":
        return read_select(draft)
    draft.values["op"] = spelling.lookup("algorithm", draft.word("alg"), fusions.BINARY_OPS)
    draft.set_broadcasting(BINARY, draft.shapes(2))


def _read_sum(draft: Draft) -> None:
    if "src2" in draft.memories:
        raise ArgumentError("stridewise has no sum of more than two tensors")
    draft.values["op"] = "add"
    draft.set_broadcasting(BINARY, draft.shapes(1) * 2)


def _complete(case: BenchdnnCase) -> None:
    case.auxiliary["alg"] = case.algorithm("binary_")
    if case.auxiliary["alg"] != "binary_select":
        case.fit_shapes(2, 3)  # older descriptors end with the result's shape
        return
    # The condition is a third input of 8-bit integers, by default shaped and laid out like the first.
    case.set_shapes([*(shapes := case.fit_shapes(2, 3)), shapes[0]][:3])
    case.add_tensor("src2", "s8", tag=case.tags()[0])


def _complete_sum(case: BenchdnnCase) -> None:
    case.fit_shapes(1)
    if case.options.get("sdt", "").count(":") > 1:
        raise ArgumentError("stridewise has no sum of more than two tensors")
    if any(spelling.number(scale) != 1 for scale in case.options["scales"].split(":")):
        raise ArgumentError("stridewise has no sum with scales")


_DRIVER = BenchdnnDriver(
    "binary",
    "binary",
    inputs="src src",
    options={"alg": "add"},
    complete=_complete,
    aliases={op: {"alg": each.logged} for op, each in BINARY_OPERATIONS.items()} | {"binary_select": {"alg": "select"}},
)
_SUM_DRIVER = BenchdnnDriver("sum", "sum", inputs="src src", options={"scales": "1"}, complete=_complete_sum)

_PRIMITIVE = Primitive(
    "binary",
    log=_log,
    readers={"binary": _read, "sum": _read_sum},
    benchdnn=(_DRIVER, _SUM_DRIVER),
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
