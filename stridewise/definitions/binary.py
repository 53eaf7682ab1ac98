"""Binary: an element-wise operation on two broadcast operands."""

import re
from typing import TYPE_CHECKING

from ..primitives import dtypes
from ..primitives.attributes import Attribute, OneOf
from ..primitives.definition import ALL_DIMS, Definition, Operand, Outline, TensorParameter
from ..primitives.errors import ArgumentError
from ..primitives.layout import broadcast, order_like
from ..primitives.memory import with_rank
from ..primitives.operations import BINARY_OPERATIONS
from ..primitives.primitive import BenchdnnDriver, InPlace, LogFields, Primitive
from ..primitives.problem import Problem, Step
from ..verbose.reading import fusions, spelling
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts, words
from .where import read_select

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase


def _rule(a: Operand, b: Operand, op: str) -> Outline:
    shape = broadcast(a.desc.shape, b.desc.shape)
    if shape is None:
        raise ArgumentError(f"a of shape {a.desc.shape} and b of shape {b.desc.shape} do not broadcast")
    left, right, result = dtypes.resolve(BINARY_OPERATIONS[op].typed_like, a.type, b.type)
    inputs = [with_rank(a.used_as(left), len(shape)), with_rank(b.used_as(right), len(shape))]
    step = Step(op, dtypes.widened(left), operand=1, operand_dtype=dtypes.widened(right))
    return Outline(
        inputs,
        shape,
        order=order_like(shape, *inputs),
        dtype=result,
        accumulator=step.dtype,
        steps=[step],
        is_ufunc=True,
    )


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
    """The tensors after the second are added by post-ops."""
    further = [memory for name, memory in draft.memories.items() if re.fullmatch("src([2-9]|[0-9]{2,})", name)]
    adds = [
        f"binary_add:{each.type}:-1:{each.tag}:{words.dims(each.strides) if each.strides else ''}" for each in further
    ]
    draft.attributes["post-ops"] = "+".join(adds + draft.entries("post-ops"))
    draft.values["op"] = "add"
    draft.set_broadcasting(BINARY, draft.shapes(1) * 2)


def _complete(case: "BenchdnnCase") -> None:
    case.auxiliary["alg"] = case.algorithm("binary_")
    if case.auxiliary["alg"] != "binary_select":
        case.fit_shapes(2, 3)  # older descriptors end with the result's shape
        return
    # The condition is a third input of 8-bit integers, by default shaped and laid out like the first.
    case.set_shapes([*(shapes := case.fit_shapes(2, 3)), shapes[0]][:3])
    case.add_tensor("src2", "s8", tag=case.tags()[0])


def _complete_sum(case: "BenchdnnCase") -> None:
    case.fit_shapes(1)
    case.inputs = ["src"] * max(2, len(case.options.get("sdt", "").split(":")))
    scale, *others = {spelling.number(text) for text in case.options["scales"].split(":")}
    if others:
        raise ArgumentError("stridewise has no sum with scales that differ")
    if scale != 1:
        case.options["attr-post-ops"] = f"mul:f32+{case.options.get('attr-post-ops', '')}"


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
    propagation="undef",
    in_place=InPlace.ANY,
    broadcasts=True,
)

BINARY = Definition(
    "binary",
    _PRIMITIVE,
    doc="""The element-wise operation named `op`, such as "add", with NumPy's broadcasting and type promotion.""",
    tensors=(TensorParameter("a", "src0", broadcast=ALL_DIMS), TensorParameter("b", "src1", broadcast=ALL_DIMS)),
    attributes=(Attribute("op", OneOf(BINARY_OPERATIONS)),),
    rule=_rule,
    positional="op a b",
    shorthands={op: f"`numpy.{op}(a, b)`, followed by the post-ops." for op in BINARY_OPERATIONS},
)
