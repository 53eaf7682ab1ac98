"""From a verbose line back to a call. For our own lines this is the inverse of `lines.fields`.

oneDNN's lines become the nearest call that we have, or raise an error that says what we lack.
"""

import functools
from collections.abc import Callable

from ...primitives import normalization
from ...primitives.attention import ATTENTION
from ...primitives.binary import BINARY
from ...primitives.definition import Definition
from ...primitives.eltwise import ELTWISE, REORDER, WHERE
from ...primitives.errors import ArgumentError
from ...primitives.formulate import Signature
from ...primitives.layout import broadcast
from ...primitives.memory import Dims, MemoryDesc
from ...primitives.reduce import REDUCE
from ..writing.lines import REDUCTIONS
from . import fusions, products, spelling
from .draft import Draft
from .records import LogRecord
from .sizes import IMAGE, Sizes
from .spelling import Memory

_NOT_OURS = ("concat", "lrn", "resampling", "rnn", "shuffle", "gemm_api", "zero_pad")


def signature_of(record: LogRecord) -> Signature:
    """`formulate` has yet to check it."""
    if record.primitive.startswith("onnx_"):
        raise ArgumentError("a graph ran this node outside the primitives")
    if record.primitive in _NOT_OURS:
        raise ArgumentError(f"stridewise has no {record.primitive} primitive")
    read = spelling.lookup("primitive", record.primitive, _READERS)
    if record.propagation.startswith("backward"):
        raise ArgumentError("stridewise has no backward passes")
    draft = Draft(record)
    read(draft)
    definition, given = draft.definition, draft.tensors
    operands = [draft.operand(each.role, given[each.name]) for each in definition.tensors if each.name in given]
    sides = [fusions.quantization(draft, side) for side in (0, 1)] if definition.takes_quantized else []
    schemes, post_ops = tuple([scheme for scheme, _ in sides]), list(fusions.post_ops(draft))
    if post_ops and not (definition.takes_post_ops or definition.primitive == "layer_norm"):  # as graphs do
        raise ArgumentError(f"stridewise fuses no post-ops into {record.primitive}")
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


def _common(*shapes: Dims) -> Dims:
    """Their broadcast. If they clash, any shape will do, since the primitive's rule reports that."""
    return functools.reduce(lambda first, second: broadcast(first, second) or first, shapes)


def _broadcasting(draft: Draft, definition: Definition, shapes: list[Dims]) -> None:
    arguments = zip(definition.tensors, ("src", "src1", "src2"), shapes)
    draft.definition, draft.out = definition, draft.desc("dst", _common(*shapes))
    draft.tensors = {tensor.name: draft.desc(argument, shape) for tensor, argument, shape in arguments}


def _same_shape(draft: Draft, definition: Definition, shape: Dims) -> None:
    draft.definition, draft.out = definition, draft.desc("dst", shape)
    draft.tensors = {"x": draft.desc("src", shape)}


def _binary(draft: Draft) -> None:
    draft.values["op"] = spelling.lookup("algorithm", draft.word("alg"), fusions.BINARY_OPS)
    _broadcasting(draft, BINARY, draft.shapes(2))


def _sum(draft: Draft) -> None:
    if "src2" in draft.memories:
        raise ArgumentError("stridewise has no sum of more than two tensors")
    draft.values["op"] = "add"
    _broadcasting(draft, BINARY, draft.shapes(1) * 2)


def _eltwise(draft: Draft) -> None:
    word, (shape,) = draft.word("alg"), draft.shapes(1)
    if word == "eltwise_prelu":
        _same_shape(draft, ELTWISE["prelu"], shape)
        draft.tensors["slope"] = draft.memory("wei").broadcast_to(shape)
        return
    op, parameters = fusions.unary(word, [draft.word(key) for key in ("alpha", "beta") if key in draft.auxiliary])
    _same_shape(draft, ELTWISE[op], shape)
    draft.values |= {each.name: value for each, value in zip(draft.definition.attributes, parameters)}


def _prelu(draft: Draft) -> None:
    shape, slope = draft.shapes(2)
    _same_shape(draft, ELTWISE["prelu"], shape)
    draft.tensors["slope"] = draft.desc("wei", slope)


def _softmax(draft: Draft) -> None:
    log = "log" in draft.record.primitive + draft.auxiliary.get("alg", "").lower()
    _same_shape(draft, normalization.LOG_SOFTMAX if log else normalization.SOFTMAX, *draft.shapes(1))
    draft.values["axis"] = spelling.integer(draft.word("axis"))


def _normalization(draft: Draft, definition: Definition, shape: Dims, dim: int) -> None:
    """oneDNN has no descriptors for the other tensors. Its flags tell which there are, and they run along `dim`."""
    flags = draft.word("flags").replace("s", "ch")
    if set(flags) - set("gchm"):
        raise ArgumentError(f"stridewise has no {draft.record.primitive} with the flags {flags.upper()}")
    if ("g" in flags) != (definition is normalization.BATCH_NORM):
        raise ArgumentError(
            f"stridewise has no {draft.record.primitive} with{'' if 'g' in flags else 'out'} given means"
        )
    _same_shape(draft, definition, shape)
    draft.take_numbers(eps="eps", axis="axis")
    if "h" in flags and definition is normalization.RMS_NORM:
        raise ArgumentError("stridewise has no RMS normalisation with a shift")
    for tensor in definition.tensors[1:]:
        if {"scale": "c", "shift": "h"}.get(tensor.role, "g") in flags:
            memory = draft.memories.get(tensor.role)
            desc = (memory if memory and memory.mask is not None else Memory("f32", mask=1 << dim)).broadcast_to(shape)
            per_channel = definition.primitive != "layer_norm"
            draft.tensors[tensor.name] = (
                MemoryDesc(desc.shape[1:2], desc.dtype, desc.strides[1:2]) if per_channel else desc
            )


def _layer_norm(draft: Draft) -> None:
    definition = normalization.RMS_NORM if "m" in draft.word("flags") else normalization.LAYER_NORM
    (shape,) = draft.shapes(1)
    _normalization(draft, definition, shape, max(0, len(shape) - 1))


def _channel_norm(draft: Draft) -> None:
    named, _, further = draft.record.sizes.rpartition("_")
    if not further[:1].isdigit():  # only ranks above 5 end in plain dims
        named, further = draft.record.sizes, ""
    grouped = draft.record.primitive == "group_normalization"
    sizes = Sizes(named, ("g",) * grouped + IMAGE)
    draft.values["groups"] = sizes["g"]
    shape = sizes.image + (spelling.dims(further) if further else ())
    _normalization(draft, normalization.GROUP_NORM if grouped else normalization.BATCH_NORM, shape, 1)


def _reduction(draft: Draft) -> None:
    (shape, result), words = draft.shapes(2), {f"reduction_{word}": op for op, (word, _) in REDUCTIONS.items()}
    op = spelling.lookup("algorithm", draft.word("alg"), words)
    if REDUCTIONS[op][1] and (op := f"l{draft.word('p')}") not in REDUCTIONS:
        raise ArgumentError("stridewise has only the norms with p:1 and p:2")
    axes = tuple([dim for dim, (size, left) in enumerate(zip(shape, result)) if size != left])
    draft.values |= {"op": op, "axis": [*map(spelling.integer, draft.entries("axes"))] or axes, "keepdims": True}
    draft.definition, draft.tensors, draft.out = REDUCE, {"x": draft.desc("src", shape)}, draft.desc("dst", result)


def _attention(draft: Draft) -> None:
    if "score-scale" not in draft.attributes:
        raise ArgumentError("oneDNN's sdpa lines are not read")
    q, k, v = shapes = draft.shapes(3)
    if min(map(len, shapes)) < 3:
        raise ArgumentError("the shapes of sdpa must have a rank of at least 3")
    queries = (*_common(q[:-3], k[:-3], v[:-3]), *q[-3:-1])
    draft.definition, draft.out = ATTENTION, draft.desc("dst", (*queries, v[-1]))
    draft.tensors = {each.name: draft.desc(each.role, shape) for each, shape in zip(ATTENTION.tensors, shapes)}
    if "msk" in draft.memories:
        draft.tensors["mask"] = draft.memory("msk").broadcast_to((*queries, k[-2]))
    draft.values["causal"] = "msk" in draft.auxiliary
    draft.take_numbers(scale="score-scale")


_READERS: dict[str, Callable[[Draft], None]] = {
    "binary": _binary,
    "sum": _sum,
    "where": lambda draft: _broadcasting(draft, WHERE, draft.shapes(3)),
    "eltwise": _eltwise,
    "prelu": _prelu,
    "reorder": lambda draft: _same_shape(draft, REORDER, *draft.shapes(1)),
    "matmul": products.matmul,
    "inner_product": products.inner_product,
    "convolution": products.convolution,
    "deconvolution": products.convolution,
    "pooling": products.pooling,
    "pooling_v2": products.pooling,
    "softmax": _softmax,
    "softmax_v2": _softmax,
    "logsoftmax": _softmax,
    "layer_normalization": _layer_norm,
    "group_normalization": _channel_norm,
    "batch_normalization": _channel_norm,
    "reduction": _reduction,
    "sdpa": _attention,
}
