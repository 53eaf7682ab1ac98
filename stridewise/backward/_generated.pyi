# Written by `python run.py regenerate`.

import numpy as np

from .._typing import DTypeLike, Factor, Out, Padding, PerDim, PostOps, TensorLike, public

__all__ = ['attention_joined', 'avg_pool', 'batch_norm_data', 'batch_norm_weights', 'conv_data', 'conv_transpose_data', 'conv_transpose_weights', 'conv_weights', 'embedding', 'group_norm_data', 'group_norm_weights', 'layer_norm_data', 'layer_norm_weights', 'log_softmax', 'max_pool', 'rms_norm_data', 'rms_norm_weights', 'softmax']

@public
def attention_joined(grad: TensorLike, q: TensorLike, k: TensorLike, v: TensorLike, mask: TensorLike | None = None, *, scale: float | None = None, causal: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradients of `q`, `k` and `v` in `attention`, end to end, each as (..., length, heads, dim).

    `backward.attention` cuts it into the three."""

@public
def avg_pool(grad: TensorLike, x: TensorLike, kernel: PerDim, *, stride: PerDim | None = None, padding: Padding = 0, dilation: PerDim = 1, ceil_mode: bool = False, count_include_pad: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x` in `avg_pool`. The values of `x` are not read."""

@public
def batch_norm_data(grad: TensorLike, x: TensorLike, mean: TensorLike, variance: TensorLike, scale: TensorLike | None = None, grad_scale: TensorLike | None = None, grad_bias: TensorLike | None = None, *, eps: float = 1e-05, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x` in `batch_norm`.

    If the statistics are those of `x`, as in training, pass the two rows of `batch_norm_weights`. Without them, the
    statistics count as constants."""

@public
def batch_norm_weights(grad: TensorLike, x: TensorLike, mean: TensorLike, variance: TensorLike, *, eps: float = 1e-05, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradients of the scale and the bias in `batch_norm`, as two rows."""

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
def embedding(grad: TensorLike, indices: TensorLike, rows: int, *, padding_index: int | None = None, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `table` in `take(table, indices, 0)`, for a matrix with that many `rows`.

    The row `padding_index` stays zero. An index out of range is an error, and nothing is written."""

@public
def group_norm_data(grad: TensorLike, x: TensorLike, scale: TensorLike | None = None, *, groups: int, eps: float = 1e-05, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x` in `group_norm`."""

@public
def group_norm_weights(grad: TensorLike, x: TensorLike, *, groups: int, eps: float = 1e-05, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradients of the scale and the bias in `group_norm`, as two rows."""

@public
def layer_norm_data(grad: TensorLike, x: TensorLike, scale: TensorLike | None = None, *, axis: int = -1, eps: float = 1e-05, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x` in `layer_norm`."""

@public
def layer_norm_weights(grad: TensorLike, x: TensorLike, *, axis: int = -1, eps: float = 1e-05, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradients of a scale and a bias of shape `x.shape[axis:]` in `layer_norm`, stacked."""

@public
def log_softmax(grad: TensorLike, y: TensorLike, axis: int = -1, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x`, where `y` is `log_softmax(x, axis)`."""

@public
def max_pool(grad: TensorLike, x: TensorLike, kernel: PerDim, *, stride: PerDim | None = None, padding: Padding = 0, dilation: PerDim = 1, ceil_mode: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x` in `max_pool`. A window's goes to its last NaN, or else to its first largest element."""

@public
def rms_norm_data(grad: TensorLike, x: TensorLike, scale: TensorLike | None = None, *, axis: int = -1, eps: float = 1e-05, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x` in `rms_norm`."""

@public
def rms_norm_weights(grad: TensorLike, x: TensorLike, *, axis: int = -1, eps: float = 1e-05, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of a scale of shape `x.shape[axis:]` in `rms_norm`."""

@public
def softmax(grad: TensorLike, y: TensorLike, axis: int = -1, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x`, where `y` is `softmax(x, axis)`."""
