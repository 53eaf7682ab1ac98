"""Conv: cross-correlation over one to three spatial dims."""

from functools import partial
from typing import Any

import numpy as np

from .definition import (
    OUT_DTYPE,
    Attribute,
    Definition,
    Operand,
    Outline,
    Tensor,
    check_addend,
    choice,
    contraction_types,
    integer,
    spread,
)
from .errors import ArgumentError
from .layout import memory_order
from .memory import Dims, describe
from .problem import Step, Window

_padding_word = choice(["valid", "same"])


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _check_length(value: Any, argument: str) -> None:
    if not 1 <= len(value) <= 3:
        raise ArgumentError(f"{argument} must have an entry for each of 1 to 3 spatial dims, not {len(value)}")


def _positive_per_dim(value: Any, argument: str) -> int | Dims:
    if type(value) is int or not _is_sequence(value):
        return integer(value, argument, 1)
    _check_length(value, argument)
    return tuple([integer(entry, argument, 1) for entry in value])


def _padding(value: Any, argument: str) -> str | int | tuple[Dims, ...]:
    if isinstance(value, str):
        return _padding_word(value, argument)
    if type(value) is int or not _is_sequence(value):
        return integer(value, argument, 0)
    _check_length(value, argument)
    pairs = [entry if _is_sequence(entry) else (entry, entry) for entry in value]
    if any(len(pair) != 2 for pair in pairs):
        raise ArgumentError(f"{argument} takes an integer or a (before, after) pair for each dim, not {value!r}")
    return tuple([(integer(before, argument, 0), integer(after, argument, 0)) for before, after in pairs])


def _per_dim(argument: str, value: Any, shape: Dims) -> Any:
    spatial = len(shape) - 2
    if type(value) is int:
        return (value,) * spatial
    if len(value) != spatial:
        hint = "; write one dim's pair as [(before, after)]" if argument == "padding" and spatial == 1 else ""
        raise ArgumentError(
            f"{argument} has {len(value)} entries but x of shape {shape} has {spatial} spatial dims{hint}"
        )
    return value


def _pairs(padding: Any, shape: Dims, reach: list[int], stride: Dims) -> list[Dims]:
    if padding == "same":
        totals = [max(0, (-(-size // s) - 1) * s + r - size) for size, r, s in zip(shape[2:], reach, stride)]
        return [(total // 2, total - total // 2) for total in totals]
    if padding == "valid":
        padding = 0
    return [(padding, padding)] * len(reach) if type(padding) is int else _per_dim("padding", padding, shape)


def _rule(
    x: Operand, w: Operand, bias: Operand | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Outline:
    image, weights = x.desc.shape, w.desc.shape

    def mismatch(cause: str) -> ArgumentError:
        return ArgumentError(f"x of shape {image} cannot be convolved with w of shape {weights}: {cause}")

    if len(image) != len(weights):
        raise mismatch("their ranks differ")
    if image[1] != weights[1] * groups:
        raise mismatch(f"with groups={groups}, w takes {weights[1] * groups} channels and x has {image[1]}")
    if weights[0] % groups:
        raise mismatch(f"groups={groups} does not divide the {weights[0]} output channels")
    if 0 in weights[2:]:
        raise mismatch("the kernel is empty")
    stride, dilation = _per_dim("stride", stride, image), _per_dim("dilation", dilation, image)
    reach = [(size - 1) * d + 1 for size, d in zip(weights[2:], dilation)]
    before, after = zip(*_pairs(padding, image, reach, stride))
    slack = [size + b + a - r for size, b, a, r in zip(image[2:], before, after, reach)]
    if min(slack) < 0 and padding != "same":
        raise mismatch(f"the kernel spans {tuple(reach)}, more than the padded input")
    shape = (image[0], weights[0], *[room // s + 1 for room, s in zip(slack, stride)])
    result, accumulator = contraction_types(x, w)
    inputs, steps = [x.desc, w.desc], []
    if bias is not None:
        check_addend("bias", bias, accumulator)
        desc = bias.used_as(accumulator)
        if len(desc.shape) == 1:
            if desc.shape[0] not in (1, weights[0]):
                raise ArgumentError(f"bias of shape {desc.shape} does not match w of shape {weights}")
            desc = describe(desc.shape + (1,) * len(reach), desc.dtype, desc.strides + (0,) * len(reach))
        inputs.append(spread("bias", desc, shape))
        steps.append(Step("add", accumulator, 2, accumulator))
    window = Window(stride, dilation, before, after, groups)
    return Outline(inputs, shape, memory_order(x.desc), result, accumulator, steps, window=window)


CONV = Definition(
    "conv",
    primitive="conv",
    tensors=(Tensor("x", "src", range(3, 6)), Tensor("w", "wei", range(3, 6)), Tensor("bias", "bia", range(6), True)),
    attributes=(
        Attribute("stride", _positive_per_dim, 1),
        Attribute("padding", _padding, 0),
        Attribute("dilation", _positive_per_dim, 1),
        Attribute("groups", partial(integer, minimum=1), 1),
        OUT_DTYPE,
    ),
    rule=_rule,
)
