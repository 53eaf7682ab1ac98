"""The gradients of attention. They share most of their work, so one primitive gives all three, end to end."""

import math
from typing import NamedTuple

from ..primitives.definition import NO_DIMS, Definition, Operand, Outline
from ..primitives.gradients import GRAD, check_grad, gradient_types
from ..primitives.memory import Dims, dense, with_rank
from ..primitives.primitive import Primitive
from ..primitives.problem import Problem
from ..verbose.reading.draft import Draft
from .attention import ATTENTION, log_attention, read_attention


class JoinedPart(NamedTuple):
    """Where one lies in the result. Its memory is (..., length, heads, dim): the rows that a linear layer takes."""

    start: int
    shape: Dims

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)

    @property
    def order(self) -> Dims:
        """Its dims from the outermost in memory. The same permutation leads back."""
        rank = len(self.shape)
        return (*range(rank - 3), rank - 2, rank - 3, rank - 1) if rank > 2 else (0, 1)

    @property
    def stored_shape(self) -> Dims:
        return tuple([self.shape[dim] for dim in self.order])

    @property
    def strides(self) -> Dims:
        return tuple([math.prod(self.stored_shape[dim + 1 :]) for dim in self.order])


def joined_gradients(*shapes: Dims) -> list[JoinedPart]:
    """For the shapes of q, k and v."""
    return [JoinedPart(sum(map(math.prod, shapes[:slot])), shape) for slot, shape in enumerate(shapes)]


def _rule(
    grad: Operand, q: Operand, k: Operand, v: Operand, mask: Operand | None, scale: float | None, causal: bool
) -> Outline:
    forward = ATTENTION.rule(q, k, v, mask, scale, causal)
    check_grad(grad, forward.shape)
    result, accumulator = gradient_types(grad, Operand(dense((), forward.dtype)))
    inputs = [with_rank(grad.desc, rank := len(forward.inputs[0].shape)), *forward.inputs[:3]]
    inputs += [with_rank(mask.used_as(accumulator), rank)] if mask else []
    size = joined_gradients(q.desc.shape, k.desc.shape, v.desc.shape)[-1].stop
    return Outline(
        inputs, (size,), order=None, dtype=result, accumulator=accumulator, steps=[], details=forward.details
    )


def _read(draft: Draft) -> None:
    """oneDNN's lines do not describe the gradients."""
    read_attention(draft)
    shape = (joined_gradients(*[draft.tensors[name].shape for name in "qkv"])[-1].stop,)
    draft.definition, draft.tensors["grad"] = ATTENTION_BACKWARD, draft.desc("diff_dst", draft.out.shape)
    draft.out = draft.desc("diff_qkv", shape) if "diff_qkv" in draft.memories else dense(shape, draft.out.dtype)


def _multiply_adds(problem: Problem) -> int:
    (*queries, width), (keys, depth) = problem.inputs[0].shape, problem.inputs[2].shape[-2:]
    return math.prod(queries) * keys * (3 * depth + 2 * width)


_Q, _K, _V, _MASK = ATTENTION.tensors

ATTENTION_BACKWARD = Definition(
    "backward.attention_joined",
    Primitive(
        "attention_backward",
        log=lambda problem: log_attention(problem, first=1),
        readers={"sdpa": _read, "sdpa:backward_data": _read},
        log_attributes=ATTENTION.primitive.log_attributes,
        propagation="backward",
        result_role="diff_qkv",
        multiply_adds=_multiply_adds,
    ),
    doc="""The gradients of `q`, `k` and `v` in `attention`, end to end, each as (..., length, heads, dim).

    `backward.attention` cuts it into the three.
    """,
    tensors=(GRAD._replace(ranks=_Q.ranks), *[each._replace(broadcast=NO_DIMS) for each in (_Q, _K, _V)], _MASK),
    attributes=ATTENTION.attributes,
    rule=_rule,
    out_ranks=range(1, 2),
)
