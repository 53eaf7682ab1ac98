"""The geometry that conv, its transpose and pooling share: stride, padding and dilation."""

from typing import Any

import numpy as np

from .definition import Attribute, choice, integer
from .errors import ArgumentError
from .memory import Dims

_padding_word = choice(["valid", "same"])


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _check_length(value: Any, argument: str) -> None:
    if not 1 <= len(value) <= 3:
        raise ArgumentError(f"{argument} must have an entry for each of 1 to 3 spatial dims, not {len(value)}")


def integers(value: Any, argument: str, minimum: int = 1) -> int | Dims:
    if type(value) is int or not is_sequence(value):
        return integer(value, argument, minimum)
    _check_length(value, argument)
    return tuple([integer(entry, argument, minimum) for entry in value])


def _padding(value: Any, argument: str) -> str | int | tuple[Dims, ...]:
    if isinstance(value, str):
        return _padding_word(value, argument)
    if type(value) is int or not is_sequence(value):
        return integer(value, argument, 0)
    _check_length(value, argument)
    pairs = [entry if is_sequence(entry) else (entry, entry) for entry in value]
    if any(len(pair) != 2 for pair in pairs):
        raise ArgumentError(f"{argument} takes an integer or a (before, after) pair for each dim, not {value!r}")
    return tuple([(integer(before, argument, 0), integer(after, argument, 0)) for before, after in pairs])


def per_dim(argument: str, value: Any, shape: Dims) -> Any:
    spatial = len(shape) - 2
    if type(value) is int:
        return (value,) * spatial
    if len(value) != spatial:
        hint = "; write one dim's pair as [(before, after)]" if argument == "padding" and spatial == 1 else ""
        raise ArgumentError(
            f"{argument} has {len(value)} entries but x of shape {shape} has {spatial} spatial dims{hint}"
        )
    return value


def padding_pairs(padding: Any, shape: Dims, reach: list[int], stride: Dims) -> list[Dims]:
    if padding == "same":
        totals = [max(0, (-(-size // s) - 1) * s + r - size) for size, r, s in zip(shape[2:], reach, stride)]
        return [(total // 2, total - total // 2) for total in totals]
    if padding == "valid":
        padding = 0
    return [(padding, padding)] * len(reach) if type(padding) is int else per_dim("padding", padding, shape)


def reach_of(kernel: Dims, dilation: Dims) -> list[int]:
    """How many positions a dilated kernel spans on each dim."""
    return [(size - 1) * d + 1 for size, d in zip(kernel, dilation)]


IMAGE_RANKS = range(3, 6)
STRIDE = Attribute("stride", integers, 1)
PADDING = Attribute("padding", _padding, 0)
DILATION = Attribute("dilation", integers, 1)
