# Written by `python run.py regenerate`.

import numpy as np

from .._typing import DTypeLike, Factor, Out, Padding, PerDim, PostOps, TensorLike, public

__all__ = ['attention_joined', 'avg_pool', 'conv_data', 'conv_transpose_data', 'conv_transpose_weights', 'conv_weights', 'log_softmax', 'max_pool', 'softmax']

@public
def attention_joined(grad: TensorLike, q: TensorLike, k: TensorLike, v: TensorLike, mask: TensorLike | None = None, *, scale: float | None = None, causal: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradients of `q`, `k` and `v` in `attention`, end to end, each as (..., length, heads, dim).

    `backward.attention` cuts it into the three."""

@public
def avg_pool(grad: TensorLike, x: TensorLike, kernel: PerDim, *, stride: PerDim | None = None, padding: Padding = 0, dilation: PerDim = 1, ceil_mode: bool = False, count_include_pad: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x` in `avg_pool`. The values of `x` are not read."""

@public
def conv_data(grad: TensorLike, w: TensorLike, size: PerDim, *, stride: PerDim = 1, padding: Padding = 0, dilation: PerDim = 1, groups: int = 1, padding_mode: str = 'zeros', out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x` in `conv(x, w)`, laid out like `grad`. `size` is the spatial dims of `x`."""

@public
def conv_transpose_data(grad: TensorLike, w: TensorLike, size: PerDim, *, stride: PerDim = 1, padding: Padding = 0, output_padding: PerDim = 0, dilation: PerDim = 1, groups: int = 1, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x` in `conv_transpose(x, w)`, laid out like `grad`. `size` is the spatial dims of `x`."""

@public
def conv_transpose_weights(grad: TensorLike, x: TensorLike, kernel: PerDim, *, stride: PerDim = 1, padding: Padding = 0, output_padding: PerDim = 0, dilation: PerDim = 1, groups: int = 1, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `w` in `conv_transpose(x, w)`. `kernel` is the spatial dims of `w`."""

@public
def conv_weights(grad: TensorLike, x: TensorLike, kernel: PerDim, *, stride: PerDim = 1, padding: Padding = 0, dilation: PerDim = 1, groups: int = 1, padding_mode: str = 'zeros', out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `w` in `conv(x, w)`. `kernel` is the spatial dims of `w`."""

@public
def log_softmax(grad: TensorLike, y: TensorLike, axis: int = -1, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x`, where `y` is `log_softmax(x, axis)`."""

@public
def max_pool(grad: TensorLike, x: TensorLike, kernel: PerDim, *, stride: PerDim | None = None, padding: Padding = 0, dilation: PerDim = 1, ceil_mode: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x` in `max_pool`. A window's goes to its last NaN, or else to its first largest element."""

@public
def softmax(grad: TensorLike, y: TensorLike, axis: int = -1, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x`, where `y` is `softmax(x, axis)`."""
