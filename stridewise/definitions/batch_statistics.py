"""The statistics that batch normalisation takes from its input in training."""

from ..primitives.definition import Definition, Operand, Outline, float_types
from ..primitives.errors import ArgumentError
from ..primitives.primitive import LogFields, Primitive
from ..primitives.problem import Problem
from ..verbose.reading.draft import Draft
from ..verbose.reading.spelling import Memory
from ..verbose.writing import parts
from .normalization import BATCH_NORM, channel_shape, channel_sizes


def _rule(x: Operand) -> Outline:
    (images, channels, *pixels), (_, accumulator) = x.desc.shape, float_types(x.desc.dtype)
    if 0 in (images, *pixels):
        raise ArgumentError(f"x of shape {x.desc.shape} has no values to take statistics of")
    return Outline([x.desc], (2, channels), order=None, dtype=accumulator, accumulator=accumulator, steps=[])


def _log(problem: Problem) -> LogFields:
    return LogFields(parts.described(problem), channel_sizes(problem.inputs[0].shape), "flags:")


def _read(draft: Draft) -> None:
    if "g" in draft.word("flags"):
        return BATCH_NORM.primitive.readers["batch_normalization"](draft)
    shape = channel_shape(draft, grouped=False)
    draft.definition, draft.tensors = BATCH_STATISTICS, {"x": draft.desc("src", shape)}
    draft.out = draft.memories.get("stats", Memory("f32")).of_shape((2, shape[1]))
    if not draft.record.ours:
        draft.attributes.pop("post-ops", None)


BATCH_STATISTICS = Definition(
    "batch_statistics",
    Primitive(
        "batch_statistics",
        log=_log,
        readers={"batch_normalization": _read},
        propagation="forward_training",
        result_role="stats",
        stands_for="only the statistics are taken, and x is not normalised",
    ),
    doc="The mean and the biased variance of each channel of `x` (N, C, ...), as two rows, for training `batch_norm`.",
    tensors=BATCH_NORM.tensors[:1],
    rule=_rule,
    out_ranks=range(2, 3),
)
