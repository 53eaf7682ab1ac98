"""Reading the elements that `arg_top_k` has found, within a plan's native call."""

import math

from ...definitions.take import TAKE
from .calls import add, call, multiply
from .tensors import Tensor, of_sizes, positions
from .views import reshape


def values_at(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `numpy.take_along_axis`, for indices that are known to be in range and not negative."""
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    starts = multiply(reshape(positions(outer), (outer, 1, 1)), of_sizes([x.shape[axis] * inner], ()))
    steps = multiply(reshape(indices, (outer, indices.shape[axis], inner)), of_sizes([inner], ()))
    places = add(steps, add(starts, positions(inner)))
    return reshape(call(TAKE, reshape(x, (x.size,)), places, axis=0), indices.shape)
