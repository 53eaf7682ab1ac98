# Written by `python run.py regenerate`.

import numpy as np

from .._typing import DTypeLike, Factor, Out, Padding, PerDim, PostOps, TensorLike, public

__all__ = ['attention_joined', 'avg_pool', 'log_softmax', 'max_pool', 'softmax']

@public
def attention_joined(grad: TensorLike, q: TensorLike, k: TensorLike, v: TensorLike, mask: TensorLike | None = None, *, scale: float | None = None, causal: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradients of `q`, `k` and `v` in `attention`, end to end, each as (..., length, heads, dim).

    `backward.attention` cuts it into the three."""

@public
def avg_pool(grad: TensorLike, x: TensorLike, kernel: PerDim, *, stride: PerDim | None = None, padding: Padding = 0, dilation: PerDim = 1, ceil_mode: bool = False, count_include_pad: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x` in `avg_pool`. The values of `x` are not read."""

@public
def log_softmax(grad: TensorLike, y: TensorLike, axis: int = -1, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x`, where `y` is `log_softmax(x, axis)`."""

@public
def max_pool(grad: TensorLike, x: TensorLike, kernel: PerDim, *, stride: PerDim | None = None, padding: Padding = 0, dilation: PerDim = 1, ceil_mode: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x` in `max_pool`. A window's goes to its last NaN, or else to its first largest element."""

@public
def softmax(grad: TensorLike, y: TensorLike, axis: int = -1, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x`, where `y` is `softmax(x, axis)`."""
