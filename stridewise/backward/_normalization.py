"""All the gradients of each normalisation, from its two primitives."""

from typing import Any

import numpy as np

from .._functions.generated import batch_statistics
from .._typing import TensorLike
from ..dispatch.arguments import call_within
from ..primitives.attributes import FLAG
from ..primitives.errors import ArgumentError
from ..primitives.tensors import view_of
from . import _generated as primitives

_Optional = TensorLike | None
_Gradients = tuple[np.ndarray, np.ndarray, np.ndarray]


def layer_norm(
    grad: TensorLike, x: TensorLike, scale: _Optional = None, *, axis: int = -1, eps: float = 1e-5
) -> _Gradients:
    """The gradients of `x`, the scale and the bias. The last two have the shape of `scale`, or `x.shape[axis:]`."""
    of_x = call_within(primitives.layer_norm_data, grad, x, scale, axis=axis, eps=eps)
    sums = call_within(primitives.layer_norm_weights, grad, x, axis=axis, eps=eps)
    return of_x, _shaped_like(scale, sums[0]), _shaped_like(scale, sums[1])


def rms_norm(
    grad: TensorLike, x: TensorLike, scale: _Optional = None, *, axis: int = -1, eps: float = 1e-5
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of `x` and the scale. The last has the shape of `scale`, or else `x.shape[axis:]`."""
    of_x = call_within(primitives.rms_norm_data, grad, x, scale, axis=axis, eps=eps)
    return of_x, _shaped_like(scale, call_within(primitives.rms_norm_weights, grad, x, axis=axis, eps=eps))


def group_norm(
    grad: TensorLike, x: TensorLike, scale: _Optional = None, *, groups: int, eps: float = 1e-5
) -> _Gradients:
    """The gradients of `x`, the scale and the bias. The last two have an entry for each channel."""
    sums = call_within(primitives.group_norm_weights, grad, x, groups=groups, eps=eps)
    return call_within(primitives.group_norm_data, grad, x, scale, groups=groups, eps=eps), sums[0], sums[1]


def batch_norm(
    grad: TensorLike, x: TensorLike, scale: _Optional = None, *, mean: _Optional = None, variance: _Optional = None,
    training: bool = False, eps: float = 1e-5,
) -> _Gradients:  # fmt: skip
    """The gradients of `x`, the scale and the bias. The last two have an entry for each channel.

    Without `mean` and `variance`, the statistics are those of `x`, as in training. Given ones count as constants, as in
    evaluation, unless `training` says that they came from `batch_statistics(x)`.
    """
    if (mean is None) != (variance is None):
        raise ArgumentError("mean and variance go together")
    training = FLAG.parse(training, "training")
    if mean is None or variance is None:
        statistics = call_within(batch_statistics, x)
        mean, variance, training = statistics[0], statistics[1], True
    sums = call_within(primitives.batch_norm_weights, grad, x, mean, variance, eps=eps)
    rows = sums[0], sums[1]
    of_x = call_within(primitives.batch_norm_data, grad, x, mean, variance, scale, *rows if training else (), eps=eps)
    return of_x, *rows


def _shaped_like(scale: Any, gradient: np.ndarray) -> np.ndarray:
    """Sums over the dims that `scale` broadcasts along. A graph's values do not tell their shapes, so stay whole."""
    if scale is None or not hasattr(gradient, "shape"):
        return gradient
    shape = () if np.isscalar(scale) else tuple((scale if hasattr(scale, "shape") else view_of(scale, "scale")).shape)
    if shape == gradient.shape:
        return gradient
    if any([size != 1 for size in shape[: -gradient.ndim]]):
        raise ArgumentError(f"scale of shape {shape} varies before axis, so only the gradient of x can be made")
    sizes = ((1,) * gradient.ndim + shape)[-gradient.ndim :]
    return gradient.sum(tuple([dim for dim, size in enumerate(sizes) if size == 1]), keepdims=True).reshape(shape)
