"""From a verbose line back to a call. For our own lines this is the inverse of `lines.fields`.

oneDNN's lines become the nearest call that we have, or raise an error that says what we lack.
"""

from ...primitives.errors import ArgumentError
from ...primitives.formulate import Signature
from ...primitives.primitive import PRIMITIVES
from . import fusions, spelling
from .draft import Draft
from .records import LogRecord

_NOT_OURS = ("concat", "lrn", "resampling", "rnn", "shuffle", "gemm_api", "zero_pad")


def signature_of(record: LogRecord) -> Signature:
    """`formulate` has yet to check it."""
    if record.primitive.startswith("onnx_"):
        raise ArgumentError("a graph ran this node outside the primitives")
    readers = {name: read for primitive in PRIMITIVES.values() for name, read in primitive.readers.items()}
    if record.primitive in _NOT_OURS and record.primitive not in readers:
        raise ArgumentError(f"stridewise has no {record.primitive} primitive")
    read = spelling.lookup("primitive", record.primitive, readers)
    if record.propagation.startswith("backward"):
        raise ArgumentError("stridewise has no backward passes")
    draft = Draft(record)
    read(draft)
    definition, given = draft.definition, draft.tensors
    operands = [draft.operand(each.role, given[each.name]) for each in definition.tensors if each.name in given]
    sides = [fusions.quantization(draft, side) for side in (0, 1)] if definition.takes_quantized else []
    schemes, post_ops = tuple([scheme for scheme, _ in sides]), list(fusions.post_ops(draft))
    operands += [part for _, parts in sides for part in parts] + [tensor for _, tensor in post_ops if tensor]
    fusions.storage(draft)
    return Signature(
        definition,
        tuple([each.parse(draft.values.get(each.name, each.default), each.name) for each in definition.attributes]),
        tuple([each.name in given for each in definition.tensors]),
        tuple([form for form, _ in post_ops]),
        tuple(operands),
        draft.out,
        schemes if any(schemes) else (),
    )
