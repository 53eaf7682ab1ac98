"""Reading the elements that `arg_top_k` has found, and counting up to a size, within a plan's native call."""

import math

import numpy as np

from ..._symbolic import has_formulas
from ...definitions.take import TAKE
from .calls import add, call, multiply
from .tensors import Tensor, known, of_sizes, positions
from .views import Span, reshape, sliced

_MOST_COUNTED = 1 << 13
"""Beside work on more elements than this, a step of NumPy's hardly shows."""


def counted(count: int) -> Tensor:
    """As `positions`, but a small count that varies gives a slice of a constant, and so needs no step."""
    if has_formulas(count) and count <= _MOST_COUNTED:
        return sliced(known(np.arange(_MOST_COUNTED, dtype=np.int64)), {0: Span(0, count)})
    return positions(count)


def values_at(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `numpy.take_along_axis`, for indices that are known to be in range and not negative."""
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    starts = multiply(reshape(counted(outer), (outer, 1, 1)), of_sizes([x.shape[axis] * inner], ()))
    steps = multiply(reshape(indices, (outer, indices.shape[axis], inner)), of_sizes([inner], ()))
    places = add(steps, add(starts, counted(inner)))
    return reshape(call(TAKE, reshape(x, (x.size,)), places, axis=0), indices.shape)
