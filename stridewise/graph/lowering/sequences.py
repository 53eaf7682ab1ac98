"""Sequences, which are lists of arrays that nobody changes, and optional values."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..model import GraphError
from .arithmetic import element_type
from .registry import lowers

SAME, NARROWED = "sw.same", "sw.narrowed"
"""Identity for values of any type, and the cast of a sequence's or an optional's tensors to 16 bits."""
_on_lists = partial(lowers, on_arrays=True, why="{} works on a sequence")


def _index(position: np.ndarray | None, length: int, places: int) -> int:
    """From 0 to below `places`. A negative position counts from `length`, and the default is the last place."""
    index = places - 1 if position is None else position.item()
    if not -length <= index < places:
        raise GraphError(f"position {index} is out of range for a sequence of {length}")
    return index + length if index < 0 else index


@_on_lists("SequenceEmpty")
def _empty(*, dtype: int = 1) -> list[list[Any]]:
    return [[]]


@_on_lists("SequenceConstruct")
def _construct(*tensors: np.ndarray) -> list[list[Any]]:
    return [list(tensors)]


@_on_lists("SequenceInsert")
def _insert(sequence: list[Any], tensor: np.ndarray, position: np.ndarray | None = None) -> list[list[Any]]:
    index = _index(position, len(sequence), len(sequence) + 1)
    return [[*sequence[:index], tensor, *sequence[index:]]]


@_on_lists("SequenceErase")
def _erase(sequence: list[Any], position: np.ndarray | None = None) -> list[list[Any]]:
    index = _index(position, len(sequence), len(sequence))
    return [sequence[:index] + sequence[index + 1 :]]


@_on_lists("SequenceAt")
def _at(sequence: list[Any], position: np.ndarray) -> np.ndarray:
    return sequence[_index(position, len(sequence), len(sequence))]


@_on_lists("SequenceLength")
def _length(sequence: list[Any]) -> np.ndarray:
    return np.array(len(sequence), np.int64)


@_on_lists("ConcatFromSequence")
def _concat(sequence: list[Any], *, axis: int, new_axis: int = 0) -> np.ndarray:
    return (np.stack if new_axis else np.concatenate)(sequence, axis)


@_on_lists("SplitToSequence")
def _split(x: np.ndarray, split: np.ndarray | None = None, *, axis: int = 0, keepdims: int = 1) -> list[list[Any]]:
    """One size, or none for 1, cuts equal parts and a rest. Only for a size of 1 may the dim be dropped.

    The specification allows that only if the size is left out, but PyTorch's `unbind` counts on ONNX Runtime's way.
    """
    length, sizes = x.shape[axis], np.array(1) if split is None else split
    if (sizes < 1).any() if sizes.ndim == 0 else (sizes < 0).any() or sizes.sum() != length:
        raise GraphError(f"axis {axis} of shape {x.shape} does not split into parts of {sizes.tolist()}")
    starts = np.arange(0, length, int(sizes)) if sizes.ndim == 0 else np.cumsum(sizes) - sizes
    parts = np.split(x, starts[1:], axis)[: len(starts)]
    return [parts if keepdims or sizes.ndim or sizes != 1 else [each.squeeze(axis) for each in parts]]


@lowers("Optional", SAME, on_arrays=True, why="{} passes on a value that is no plain tensor")
def _optional(value: Any = None, *, type: Any = None) -> list[Any]:
    """An optional value is itself, or None."""
    return [value]


@lowers("OptionalGetElement", on_arrays=True)
def _element(value: Any) -> list[Any]:
    if value is None:
        raise GraphError("its input is empty")
    return [value]


@lowers("OptionalHasElement", on_arrays=True)
def _has_element(value: Any = None) -> np.ndarray:
    return np.array(value is not None)


@_on_lists(NARROWED)
def _narrowed(value: Sequence[Any] | np.ndarray | None, *, to: int) -> list[Any]:
    if isinstance(value, np.ndarray):
        return [value.astype(element_type(to))]
    return [value and [_narrowed(each, to=to)[0] for each in value]]
