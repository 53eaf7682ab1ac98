"""Operators of our own, which the importer puts in front of nodes that it restates."""

import numpy as np

from ..expressions.calls import reduce
from ..expressions.tensors import Tensor
from ..expressions.views import concat, reshape
from .arithmetic import element_type
from .registry import lowers

ALIGNED, EXTREMES, UNPACKED = "sw.aligned", "sw.extremes", "sw.unpacked"


@lowers(ALIGNED)
def _aligned(x: Tensor, like: Tensor, *, axis: int) -> Tensor:
    """Shaped so that it broadcasts to the dims of `like` from `axis` on, if there are enough of those."""
    return reshape(x, x.shape + (1,) * (like.rank - x.rank - axis % max(like.rank, 1)))


@lowers(EXTREMES)
def _extremes(x: Tensor) -> Tensor:
    """The least element and the largest."""
    return concat([reduce(op, reshape(x, [x.size]), [0]) for op in ("min", "max")], 0)


@lowers(UNPACKED, on_arrays=True, why="its input has under 8 bits")
def _unpacked(x: np.ndarray, *, to: int) -> np.ndarray:
    return x.astype(element_type(to))
