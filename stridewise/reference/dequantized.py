"""Quantized operands as the numbers that they stand for, worked out only for the piece that is read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..primitives.dtypes import FLOAT32, DType
from ..primitives.problem import Problem


@dataclass(frozen=True)
class _Dequantized:
    """As much of an ndarray as the contractions use: slicing, splitting dims, and `astype` to read it."""

    values: np.ndarray
    index: list[np.ndarray]
    """For each dim of the scale and the zero point, each value's index along it; broadcast, so it takes no memory."""
    scale: np.ndarray | None
    zero_point: np.ndarray | None
    magnitudes: bool
    dtype: DType = FLOAT32

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def size(self) -> int:
        return self.values.size

    def __len__(self) -> int:
        return len(self.values)

    def _viewed(self, view: Callable[[np.ndarray], np.ndarray]) -> _Dequantized:
        return replace(self, values=view(self.values), index=list(map(view, self.index)))

    def __getitem__(self, key: Any) -> _Dequantized:
        return self._viewed(lambda array: array[key])

    def reshape(self, *shape: int) -> _Dequantized:
        return self._viewed(lambda array: array.reshape(shape))

    def _spread(self, part: np.ndarray) -> np.ndarray:
        return part[tuple([0 if size == 1 else index for size, index in zip(part.shape, self.index)])]

    def astype(self, dtype: DType) -> np.ndarray:
        values = self.values.astype(dtype)
        if self.zero_point is not None:
            zero = self._spread(self.zero_point).astype(dtype)
            values = np.abs(values) + np.abs(zero) if self.magnitudes else values - zero
        return values if self.scale is None else values * self._spread(self.scale)


def _halves(packed: np.ndarray, axis: int | None) -> np.ndarray:
    """A byte for each 4-bit value, if they are in pairs along `axis`. The shifts keep a sign."""
    if axis is None:
        return packed
    pairs = np.stack([packed << 4 >> 4, packed >> 4], axis + 1)
    return pairs.reshape(*packed.shape[:axis], -1, *packed.shape[axis + 1 :])


def main_operands(problem: Problem, inputs: Sequence[np.ndarray], magnitudes: bool = False) -> list[Any]:
    """The first two inputs, for reading in pieces.

    With `magnitudes` a zero point adds to the size of a value, as it does in a kernel that subtracts it after the sum.
    """
    operands: list[Any] = list(inputs[:2])
    for side, each in enumerate(problem.quantization):
        if each is not None:
            values = _halves(inputs[side], each.packed)
            index: list[np.ndarray] = list(np.indices(values.shape, sparse=True))
            if each.group_size and each.axis is not None:
                index[each.axis] = index[each.axis] // each.group_size
            scale, zero_point = (None if slot is None else inputs[slot] for slot in (each.scale, each.zero_point))
            if zero_point is not None and zero_point.size > 1:
                zero_point = _halves(zero_point, each.packed)
            index = [np.broadcast_to(along, values.shape) for along in index]
            operands[side] = _Dequantized(values, index, scale=scale, zero_point=zero_point, magnitudes=magnitudes)
    return operands
