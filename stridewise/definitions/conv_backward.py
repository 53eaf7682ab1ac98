"""The gradients of conv and of its transpose, by data and by weights.

By data, each of the two is the other: the problem is the other's, on `grad` and `w`, with a result of the given size.
By weights, the problem has the inputs `grad` and `x`, and the forward window.
"""

import math
from functools import partial
from typing import Any

from ..primitives.attributes import NATURAL, Attribute, PerDim
from ..primitives.definition import STORAGE, Definition, Operand, Outline, TensorParameter
from ..primitives.dtypes import REAL
from ..primitives.errors import ArgumentError
from ..primitives.gradients import GRAD, check_grad, gradient_types
from ..primitives.layout import memory_order
from ..primitives.memory import Dims, dense
from ..primitives.primitive import GraphLayout, LogFields, Primitive
from ..primitives.problem import Problem, Window
from ..primitives.window import IMAGE_RANKS, per_dim, reversed_window
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts
from .conv import CONV, CONV_TRANSPOSE


def _forward_window(forward: Definition, grad: Operand, *, x: Dims, w: Dims, options: tuple[Any, ...]) -> Window:
    """Validates the forward call on tensors of those shapes."""
    outline = forward.rule(*[Operand(dense(shape, grad.desc.dtype, None)) for shape in (x, w)], None, *options)
    check_grad(grad, outline.shape)
    assert outline.window is not None
    return outline.window


def _options(forward: Definition) -> list[Attribute]:
    return [each for each in forward.attributes if each not in STORAGE]


def _groups(forward: Definition, options: tuple[Any, ...]) -> int:
    return options[[each.name for each in forward.attributes].index("groups")]


def _data_rule(forward: Definition, grad: Operand, w: Operand, size: Any, *options: Any) -> Outline:
    weights, (result, accumulator) = w.desc.shape, gradient_types(grad, w)
    channels = weights[1] * _groups(forward, options) if forward is CONV else weights[0]
    shape = (grad.desc.shape[0], channels, *per_dim("size", size, grad.desc.shape, "grad"))
    window = _forward_window(forward, grad, x=shape, w=weights, options=options)
    return Outline(
        [grad.desc, w.desc], shape, order=memory_order(grad.desc), dtype=result, accumulator=accumulator, steps=[],
        window=reversed_window(window),
    )  # fmt: skip


def _weights_rule(forward: Definition, grad: Operand, x: Operand, kernel: Any, *options: Any) -> Outline:
    groups, (result, accumulator) = _groups(forward, options), gradient_types(grad, x)
    filters, channels = [each.desc.shape[1] for each in ((grad, x) if forward is CONV else (x, grad))]
    if filters % groups or channels % groups:
        shapes = f"grad of shape {grad.desc.shape} and x of shape {x.desc.shape}"
        raise ArgumentError(f"groups={groups} does not divide the channels of both {shapes}")
    shape = (filters, channels // groups, *per_dim("kernel", kernel, x.desc.shape))
    window = _forward_window(forward, grad, x=x.desc.shape, w=shape, options=options)
    return Outline(
        [grad.desc, x.desc], shape, order=None, dtype=result, accumulator=accumulator, steps=[], window=window
    )


def _log_data(forward: Definition, problem: Problem) -> LogFields:
    (grad, w), window = problem.inputs[:2], problem.window
    assert window is not None
    fields = forward.primitive.log(
        problem._replace(inputs=(problem.dst, w), roles=("src", "wei"), dst=grad, window=reversed_window(window))
    )
    return fields._replace(inputs=[*parts.described(problem)[:1], fields.inputs[1]])


def _log_weights(forward: Definition, problem: Problem) -> LogFields:
    grad, x = problem.inputs[:2]
    fields = forward.primitive.log(problem._replace(inputs=(x, problem.dst), roles=("src", "diff_wei"), dst=grad))
    return fields._replace(inputs=parts.described(problem, whole=2), result=fields.inputs[1])


def _read_forward(forward: Definition, draft: Draft, **roles: str) -> None:
    """Reads the line as the forward one, in which each of `roles` has the descriptor of the given gradient."""
    memories = draft.memories
    draft.memories = memories | {role: draft.memory(gradient) for role, gradient in roles.items()}
    forward.primitive.readers[forward.primitive.logged_name](draft)
    draft.memories = memories


def _read_data(forward: Definition, draft: Draft) -> None:
    _read_forward(forward, draft, src="diff_src", dst="diff_dst")
    draft.definition = CONV_DATA if forward is CONV else CONV_TRANSPOSE_DATA
    draft.tensors, draft.out = {"grad": draft.out, "w": draft.tensors["w"]}, draft.tensors["x"]
    draft.values["size"] = draft.out.shape[2:]


def _read_weights(forward: Definition, draft: Draft) -> None:
    _read_forward(forward, draft, wei="diff_wei", dst="diff_dst")
    draft.definition = CONV_WEIGHTS if forward is CONV else CONV_TRANSPOSE_WEIGHTS
    draft.tensors, draft.out = {"grad": draft.out, "x": draft.tensors["x"]}, draft.tensors["w"]
    draft.values["kernel"] = draft.out.shape[2:]


_GRAD = GRAD._replace(ranks=IMAGE_RANKS)


def _by_data(forward: Definition, opposite: Definition) -> Definition:
    primitive = Primitive(
        f"{forward.name}_data",
        log=partial(_log_data, forward),
        readers={forward.primitive.logged_name: partial(_read_data, forward)},
        log_attributes=forward.primitive.log_attributes,
        propagation="backward_data",
        result_role="diff_src",
        graph_layout=GraphLayout.CHANNELS_LAST,
        multiply_adds=opposite.primitive.multiply_adds,
    )
    return Definition(
        f"backward.{primitive.name}",
        primitive,
        doc=f"The gradient of `x` in `{forward.name}(x, w)`, laid out like `grad`. `size` is the spatial dims of `x`.",
        tensors=(_GRAD, TensorParameter("w", "wei", IMAGE_RANKS, kinds=REAL)),
        attributes=(Attribute("size", PerDim(NATURAL)), *_options(forward)),
        positional="grad w size",
        rule=partial(_data_rule, forward),
    )


def _by_weights(forward: Definition) -> Definition:
    def multiply_adds(problem: Problem) -> int:
        return math.prod(problem.inputs[forward is not CONV].shape + problem.dst.shape[1:])

    primitive = Primitive(
        f"{forward.name}_weights",
        log=partial(_log_weights, forward),
        readers={forward.primitive.logged_name: partial(_read_weights, forward)},
        log_attributes=forward.primitive.log_attributes,
        propagation="backward_weights",
        result_role="diff_wei",
        multiply_adds=multiply_adds,
    )
    return Definition(
        f"backward.{primitive.name}",
        primitive,
        doc=f"The gradient of `w` in `{forward.name}(x, w)`. `kernel` is the spatial dims of `w`.",
        tensors=(_GRAD, TensorParameter("x", "src", IMAGE_RANKS, kinds=REAL)),
        attributes=(Attribute("kernel", PerDim()), *_options(forward)),
        positional="grad x kernel",
        rule=partial(_weights_rule, forward),
    )


CONV_DATA, CONV_TRANSPOSE_DATA = _by_data(CONV, CONV_TRANSPOSE), _by_data(CONV_TRANSPOSE, CONV)
CONV_WEIGHTS, CONV_TRANSPOSE_WEIGHTS = _by_weights(CONV), _by_weights(CONV_TRANSPOSE)
