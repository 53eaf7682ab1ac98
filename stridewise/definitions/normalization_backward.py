"""The gradients of the normalisations. Each has a primitive for that of x, and one for those of its scale and bias.

A problem's `details` are those of the forward primitive. All but batch normalisation take the statistics from x again.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..primitives.definition import Definition, Operand, Outline, TensorParameter
from ..primitives.dtypes import REAL
from ..primitives.errors import ArgumentError
from ..primitives.gradients import GRAD, check_grad, gradient_types
from ..primitives.layout import memory_order
from ..primitives.memory import Dims
from ..primitives.primitive import LogFields, Primitive
from ..primitives.problem import Problem
from ..primitives.tensors import MAX_RANK
from ..verbose.reading.draft import Draft
from ..verbose.reading.spelling import Memory
from ..verbose.writing import parts
from .normalization import (
    BATCH_NORM,
    GROUP_NORM,
    LAYER_NORM,
    RMS_NORM,
    NormDetails,
    channel_shape,
    details_of,
    fitted,
    parameter_desc,
)

_SUMS = tuple(
    TensorParameter(name, role, optional=True, kinds=REAL)
    for name, role in (("grad_scale", "diff_scale"), ("grad_bias", "diff_shift"))
)
_DEFINITIONS: dict[tuple[Definition, str], Definition] = {}
"""By the forward function, and "data" or "weights"."""


def _weights_shape(shape: Dims, details: Any) -> Dims:
    if not isinstance(details, NormDetails):
        return 2, shape[1]
    return (2,) * details.centred + shape[details.axis :]


def _rule(forward: Definition, part: str, grad: Operand, x: Operand, *rest: Any) -> Outline:
    names = [each.name for each in _DEFINITIONS[forward, part].tensors[2:]]
    others, shape = dict(zip(names, rest)), x.desc.shape
    details, (result, accumulator) = details_of(forward, shape, *rest[len(names) :]), gradient_types(grad, x)
    check_grad(grad, shape)
    if (others.get("grad_scale") is None) != (others.get("grad_bias") is None):
        raise ArgumentError("grad_scale and grad_bias go together")
    inputs = [grad.desc, x.desc]
    inputs += [fitted(name, each.used_as(accumulator), shape, details) for name, each in others.items() if each]
    outline = Outline(inputs, shape, memory_order(x.desc), result, accumulator, steps=[], details=details)
    if part == "data":
        return outline
    if len(shape := _weights_shape(shape, details)) > MAX_RANK:
        raise ArgumentError(f"the result would have shape {shape}, and its rank can be at most {MAX_RANK}")
    return outline._replace(shape=shape, order=None, dtype=accumulator)


def _log(forward: Primitive, problem: Problem) -> LogFields:
    """The flag G means that the statistics are constants, which they are not if the sums are given."""
    fields = forward.log(problem._replace(dst=problem.inputs[1]))
    flags = fields.auxiliary.replace("G", "") if "diff_scale" in problem.roles else fields.auxiliary
    return fields._replace(inputs=parts.described(problem, whole=2), auxiliary=flags)


def _read(forward: Definition, part: str, draft: Draft) -> None:
    flags = draft.word("flags").replace("s", "ch")
    forward = RMS_NORM if forward is LAYER_NORM and "m" in flags else forward
    if set(flags) - set("gch" if forward is BATCH_NORM else "chm" if forward is RMS_NORM else "ch"):
        raise ArgumentError(f"stridewise has no backward {draft.record.primitive} with the flags {flags.upper()}")
    over_rows = forward.primitive is LAYER_NORM.primitive
    shape = draft.shapes(1)[0] if over_rows else channel_shape(draft, grouped=forward is GROUP_NORM)
    draft.definition = definition = _DEFINITIONS[forward, part]
    draft.take_numbers(eps="eps", axis="axis")
    draft.tensors = {"grad": draft.desc("diff_dst", shape), "x": draft.desc("src", shape)}
    for tensor in definition.tensors[2:]:
        if "c" in flags if tensor.name == "scale" else not (tensor in _SUMS and "g" in flags):
            draft.tensors[tensor.name] = parameter_desc(draft, tensor.role, shape, per_channel=not over_rows)
    if part == "data":
        draft.out = draft.desc("diff_src", shape)
        return
    values = [each.parse(draft.values.get(each.name, each.default), each.name) for each in definition.attributes]
    stored = draft.memories["diff_scale"] if draft.record.ours and "diff_scale" in draft.memories else Memory("f32")
    draft.out = stored.of_shape(_weights_shape(shape, details_of(forward, shape, *values)))


def _primitives(forward: Definition) -> dict[str, Primitive]:
    """By part. oneDNN's "backward" makes both."""
    own, name = forward.primitive, forward.primitive.logged_name
    make: Callable[..., Primitive] = partial(Primitive, log=partial(_log, own), positive_roles=own.positive_roles)
    return {
        "data": make(
            f"{own.name}_backward_data",
            readers=dict.fromkeys([name, f"{name}:backward"], partial(_read, forward, "data")),
            propagation="backward_data",
            result_role="diff_src",
            stands_for="only the gradient of src is made" + ", and no sums are taken" * (forward is BATCH_NORM),
        ),
        "weights": make(
            f"{own.name}_backward_weights",
            readers={name: partial(_read, forward, "weights")},
            propagation="backward_weights",
            result_role="diff_scale",
        ),
    }


def _define(forward: Definition, primitives: dict[str, Primitive], **docs: str) -> tuple[Definition, Definition]:
    x, *others = [each for each in forward.tensors if each.name != "bias"]
    tensors = {
        "data": [*others, *_SUMS * (forward is BATCH_NORM)],
        "weights": [each for each in others if each.name != "scale"],
    }
    for part, doc in docs.items():
        _DEFINITIONS[forward, part] = Definition(
            f"backward.{forward.name}_{part}",
            primitives[part],
            doc=doc,
            tensors=(GRAD._replace(ranks=x.ranks), x, *tensors[part]),
            attributes=forward.attributes,
            rule=partial(_rule, forward, part),
            out_ranks=range(2, 3) if part == "weights" and forward in (GROUP_NORM, BATCH_NORM) else None,
        )
    return _DEFINITIONS[forward, "data"], _DEFINITIONS[forward, "weights"]


_OVER_LAST_DIMS = _primitives(LAYER_NORM)
LAYER_NORM_DATA, LAYER_NORM_WEIGHTS = _define(
    LAYER_NORM,
    _OVER_LAST_DIMS,
    data="The gradient of `x` in `layer_norm`.",
    weights="The gradients of a scale and a bias of shape `x.shape[axis:]` in `layer_norm`, stacked.",
)
RMS_NORM_DATA, RMS_NORM_WEIGHTS = _define(
    RMS_NORM,
    _OVER_LAST_DIMS,
    data="The gradient of `x` in `rms_norm`.",
    weights="The gradient of a scale of shape `x.shape[axis:]` in `rms_norm`.",
)
GROUP_NORM_DATA, GROUP_NORM_WEIGHTS = _define(
    GROUP_NORM,
    _primitives(GROUP_NORM),
    data="The gradient of `x` in `group_norm`.",
    weights="The gradients of the scale and the bias in `group_norm`, as two rows.",
)
BATCH_NORM_DATA, BATCH_NORM_WEIGHTS = _define(
    BATCH_NORM,
    _primitives(BATCH_NORM),
    data="""The gradient of `x` in `batch_norm`.

    If the statistics are those of `x`, as in training, pass the two rows of `batch_norm_weights`. Without them, the
    statistics count as constants.
    """,
    weights="The gradients of the scale and the bias in `batch_norm`, as two rows.",
)
