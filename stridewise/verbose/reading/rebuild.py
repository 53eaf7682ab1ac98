"""From a verbose line back to a call. For our own lines this is the inverse of `lines.fields`.

oneDNN's lines become the nearest call that we have, or raise an error that says what we lack.
"""

import re
from collections.abc import Callable

from ...primitives.errors import ArgumentError
from ...primitives.formulate import Signature
from ...primitives.primitive import PRIMITIVES
from ...primitives.problem import Problem
from . import fusions, spelling
from .draft import Draft
from .records import LogRecord
from .steps import steps

_NOT_OURS = ("concat", "lrn", "shuffle", "gemm_api", "zero_pad")


def _reader(record: LogRecord) -> Callable[[Draft], None]:
    if record.primitive.startswith(("onnx_", "torch_")):
        raise ArgumentError("a graph ran this node outside the primitives")
    readers = {
        f"{name}:{primitive.propagation}" if primitive.is_for_training and ":" not in name else name: read
        for primitive in PRIMITIVES.values()
        for name, read in primitive.readers.items()
    }
    if read := readers.get(f"{record.primitive}:{record.propagation}"):
        return read
    if record.primitive in _NOT_OURS and record.primitive not in readers:
        raise ArgumentError(f"stridewise has no {record.primitive} primitive")
    read = spelling.lookup("primitive", record.primitive, {name: readers[name] for name in readers if ":" not in name})
    if record.propagation.startswith("backward"):
        raise ArgumentError(f"stridewise has no {record.propagation} pass of {record.primitive}")
    return read


def signature_of(record: LogRecord) -> Signature:
    """The call is not validated here: `formulate` does that."""
    read = _reader(record)
    draft = Draft(record)
    read(draft)
    definition, given = draft.definition, draft.tensors
    quantizable = ("src", "wei") if definition.takes_quantized else ()
    if any(each.type.lower() in ("s4", "u4") for role, each in draft.memories.items() if role not in quantizable):
        raise ArgumentError("stridewise takes 4-bit integers only as the operands of a quantized product")
    operands = [draft.operand(each.role, given[each.name]) for each in definition.tensors if each.name in given]
    sides = [fusions.quantization(draft, side) for side in (0, 1)] if definition.takes_quantized else []
    schemes = tuple([scheme for scheme, _ in sides])
    post_ops = [*fusions.post_ops(draft), *steps(draft), *fusions.storage(draft)]
    operands += [part for _, parts in sides for part in parts] + [tensor for _, tensor in post_ops if tensor]
    return Signature(
        definition,
        attributes=tuple(
            [each.parse(draft.values.get(each.name, each.default), each.name) for each in definition.attributes]
        ),
        present=tuple([each.name in given for each in definition.tensors]),
        post_ops=tuple([form for form, _ in post_ops]),
        operands=tuple(operands),
        out=draft.out,
        schemes=schemes if any(schemes) else (),
    )


def substitutions(record: LogRecord, problem: Problem) -> list[str]:
    """How the problem made from one of oneDNN's records differs from it, other than in its values."""
    if record.ours:
        return []
    converts = problem.steps or problem.accumulator != problem.dst.dtype
    saturates = problem.saturate or any([step.op == "saturate" for step in problem.steps[-1:]])
    part = PRIMITIVES[problem.primitive].stands_for
    applies = {
        part: part and (record.propagation != "backward_data" or "diff_scale" in problem.roles),
        "a plain layout stands in for a blocked one": re.search(
            r"[a-zA-Z][0-9]+[a-z](:|\+| |$)", f"{record.descriptors} {record.attributes}"
        ),
        "the scales are float32": re.search(r"scales:\S*:(bf16|f16|f8_|e8m0)", record.attributes),
        "an integer that overflows wraps as in NumPy, where oneDNN saturates it": (
            problem.dst.dtype.kind in "iu" and converts and not saturates
        ),
    }
    return [note for note, found in applies.items() if found]
