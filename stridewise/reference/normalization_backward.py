"""The gradients of the normalisations, and the statistics of a batch, with their bounds.

With `normal = (x - mean) * inverse`, `inverse = 1 / sqrt(variance + eps)` and `weighted = grad * scale`:

    grad_x = inverse * (weighted - mean(weighted) - normal * mean(weighted * normal))
    grad_scale = sum(grad * normal)
    grad_bias = sum(grad)

The means are over each set of elements that share statistics. RMS normalisation has neither `mean` nor the first one.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..definitions.normalization import GroupNormDetails, NormDetails
from ..primitives.dtypes import FLOAT64, DType
from ..primitives.memory import Dims
from ..primitives.problem import Problem
from .bounds import epsilon, roundings, roundings_of_mean, tiny, where_finite
from .pieces import Box, Piece, boxes, computes, part, wide

_Terms = Callable[[Box], np.ndarray]


def _sum(terms: _Terms, shape: Dims, axes: Dims) -> np.ndarray:
    total = np.zeros([1 if axis in axes else size for axis, size in enumerate(shape)])
    for box in boxes(shape):
        part(total, box)[...] += terms(box).sum(axes, keepdims=True)
    return total


def _bound(value: np.ndarray, error: np.ndarray, size: np.ndarray, dtype: DType) -> np.ndarray:
    """There is none where terms of that `size` overflow. A sum with an infinite term may be NaN, if it is expanded."""
    bound = where_finite(value, error + tiny(dtype))
    return np.where(np.isinf(value) | (size > np.finfo(dtype).max / 4), np.inf, bound)


class _Normalized:
    """A problem's tensors by role, and the statistics of x."""

    def __init__(self, problem: Problem, inputs: list[np.ndarray]) -> None:
        self.tensors, self.dtype, details = dict(zip(problem.roles, inputs)), problem.accumulator, problem.details
        self.shape = shape = self.tensors["src"].shape
        self.groups, self.centred = getattr(details, "groups", None), getattr(details, "centred", True)
        self.axes = self.others = (0, *range(2, len(shape)))
        """Those that statistics are taken over, but for a group's channels, and those that share a scale."""
        if isinstance(details, NormDetails):
            self.axes, self.others = tuple(range(details.axis, len(shape))), tuple(range(details.axis))
        elif isinstance(details, GroupNormDetails):
            self.axes = self.axes[1:]
        self.count = math.prod([shape[axis] for axis in self.axes]) * (shape[1] // self.groups if self.groups else 1)
        self.relative = epsilon(self.dtype) * roundings_of_mean(self.count)
        if "mean" in self.tensors:
            everything = (slice(None),) * len(shape)
            self.mean, self.variance = self.read("mean", everything), self.read("variance", everything)
        else:
            self.mean = self.mean_of(lambda box: self.read("src", box)) if self.centred else np.zeros((1,) * len(shape))
            self.variance = self.mean_of(lambda box: self.deviation(box) ** 2)
        self.inverse = 1 / np.sqrt(self.variance + getattr(details, "eps", 0))
        self.drift = epsilon(FLOAT64) * (roundings_of_mean(self.count) + 4) * np.abs(self.mean)
        """The part of the mean's error that grows with its distance from 0. Kernels sum it in float64."""
        self.error = self.relative + 4 * epsilon(self.dtype) + self.drift * self.inverse
        """Of `normal`, relative to its `reach`."""
        self.extent = np.fmax(self.inverse, np.sqrt(self.variance * self.count))
        """Neither `inverse` nor a deviation is larger."""

    def read(self, role: str, box: Box) -> np.ndarray:
        return part(self.tensors[role], box).astype(self.dtype).astype(wide(self.dtype))

    def mean_of(self, terms: _Terms) -> np.ndarray:
        total = _sum(terms, self.shape, self.axes)
        if self.groups:
            by_group = total.reshape(len(total), self.groups, self.shape[1] // self.groups)
            total = by_group.sum(2).repeat(by_group.shape[2], 1).reshape(total.shape)
        return total / self.count

    def deviation(self, box: Box) -> np.ndarray:
        return self.read("src", box) - part(self.mean, box)

    def normal(self, box: Box) -> np.ndarray:
        return self.deviation(box) * part(self.inverse, box)

    def reach(self, box: Box) -> np.ndarray:
        return 1 + np.abs(self.normal(box))

    def weighted(self, box: Box) -> np.ndarray:
        return self.read("diff_dst", box) * (self.read("scale", box) if "scale" in self.tensors else 1)


@computes("batch_statistics")
def batch_statistics(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    x, dtype = _Normalized(problem, inputs), problem.accumulator
    deviation = np.sqrt(x.variance)
    of_mean = x.relative * (np.abs(x.mean) + deviation)
    of_variance = x.relative * x.variance + x.drift * (x.drift + 2 * deviation)
    value, error = (np.reshape(each, (2, -1)) for each in ((x.mean, x.variance), (of_mean, of_variance)))
    yield Piece(tuple([slice(0, size) for size in value.shape]), value, lambda: _bound(value, error, abs(value), dtype))


@computes("layer_norm_backward_data", "group_norm_backward_data", "batch_norm_backward_data")
def by_data(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    x, dtype = _Normalized(problem, inputs), problem.accumulator
    everything, zero = (slice(None),) * len(x.shape), np.zeros((1,) * len(x.shape))
    if "diff_scale" in x.tensors:
        scale = x.read("scale", everything) if "scale" in x.tensors else 1
        slope, level = (x.read(role, everything) * scale / x.count for role in ("diff_scale", "diff_shift"))
        size = np.abs(slope) + np.abs(level)
    elif "mean" in x.tensors:
        slope = level = size = zero
    else:
        level = x.mean_of(x.weighted) if x.centred else zero
        slope = x.mean_of(lambda box: x.weighted(box) * x.normal(box))
        size = x.mean_of(lambda box: np.abs(x.weighted(box)) * x.reach(box))

    for box in boxes(x.shape):
        weighted, inverse = x.weighted(box), part(x.inverse, box)
        through_statistics = 0 if size is zero else part(level, box) + x.normal(box) * part(slope, box)
        value = (weighted - through_statistics) * inverse

        def bound(box: Box = box, value: np.ndarray = value) -> np.ndarray:
            inverse, reach = part(x.inverse, box), 0 if size is zero else x.reach(box)
            terms = np.abs(x.weighted(box)) + 2 * reach * part(size, box)
            error = 2 * inverse * (terms * (x.relative if size is zero else part(x.error, box)) + 4 * tiny(dtype))
            largest = np.fmax(part(x.extent, box), np.fmax(terms, x.count * part(size, box)) * np.fmax(1, inverse))
            return _bound(value, error, largest, dtype)

        yield Piece(box, value, bound)


@computes("layer_norm_backward_weights", "group_norm_backward_weights", "batch_norm_backward_weights")
def by_weights(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    x, dtype, shape = _Normalized(problem, inputs), problem.accumulator, problem.dst.shape
    count = math.prod([x.shape[axis] for axis in x.others])
    of_sums = epsilon(dtype) * roundings(count, dtype)

    def sums(of_scale: _Terms, of_bias: _Terms, each: Callable[[np.ndarray], np.ndarray] = np.positive) -> np.ndarray:
        factors = (of_scale, of_bias)[: 1 + x.centred]
        terms = [lambda box, factor=factor: each(x.weighted(box)) * factor(box) for factor in factors]
        return np.reshape([_sum(term, x.shape, x.others) for term in terms], shape)

    def bound() -> np.ndarray:
        size = sums(x.reach, lambda _: np.ones(()), np.abs)
        error = sums(lambda box: x.reach(box) * part(x.error, box), lambda _: np.zeros(()), np.abs)
        size = np.where((x.extent > np.finfo(dtype).max / 4).any(), np.inf, size)
        return _bound(value, error + of_sums * size + count * tiny(dtype), size, dtype)

    value = sums(x.normal, lambda _: np.ones(()))
    yield Piece(tuple([slice(0, size) for size in shape]), value, bound)
