# Written by `python run.py regenerate`.

import numpy as np

from .._typing import DTypeLike, Factor, Out, Padding, PerDim, PostOps, TensorLike, public

__all__ = ['abs', 'add', 'arccos', 'arccosh', 'arcsin', 'arcsinh', 'arctan', 'arctan2', 'arctanh', 'arg_top_k', 'attention', 'avg_pool', 'batch_norm', 'batch_statistics', 'binary', 'bitwise_and', 'bitwise_or', 'bitwise_xor', 'cbrt', 'ceil', 'clip', 'conjugate', 'conv', 'conv_transpose', 'copysign', 'cos', 'cosh', 'cumsum', 'divide', 'elu', 'equal', 'erf', 'exp', 'exp2', 'expm1', 'floor', 'floor_divide', 'fmax', 'fmin', 'fmod', 'gelu', 'gemm', 'greater', 'greater_equal', 'grid_sample', 'group_norm', 'hardsigmoid', 'hardswish', 'hypot', 'imag', 'invert', 'isfinite', 'isinf', 'isnan', 'layer_norm', 'leaky_relu', 'left_shift', 'less', 'less_equal', 'log', 'log10', 'log1p', 'log2', 'log_softmax', 'logaddexp', 'logical_and', 'logical_not', 'logical_or', 'logical_xor', 'matmul', 'max_pool', 'maximum', 'minimum', 'mish', 'multiply', 'negative', 'not_equal', 'power', 'prelu', 'real', 'reciprocal', 'recurrence', 'reduce', 'relu', 'remainder', 'reorder', 'resize', 'right_shift', 'rms_norm', 'round', 'sigmoid', 'sign', 'signbit', 'silu', 'sin', 'sinh', 'softmax', 'softplus', 'sqrt', 'square', 'subtract', 'take', 'tan', 'tanh', 'trunc', 'where']

@public
def abs(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The absolute value."""

@public
def add(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.add(a, b)`, followed by the post-ops."""

@public
def arccos(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.arccos(x)`."""

@public
def arccosh(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.arccosh(x)`."""

@public
def arcsin(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.arcsin(x)`."""

@public
def arcsinh(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.arcsinh(x)`."""

@public
def arctan(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.arctan(x)`."""

@public
def arctan2(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.arctan2(a, b)`, followed by the post-ops."""

@public
def arctanh(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.arctanh(x)`."""

@public
def arg_top_k(x: TensorLike, k: int, axis: int = -1, *, largest: bool = True, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The indices of the `k` largest along `axis`, best first. NaN is above all, and of equals the first wins."""

@public
def attention(q: TensorLike, k: TensorLike, v: TensorLike, mask: TensorLike | None = None, *, scale: float | None = None, causal: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`softmax(scale * q @ k.mT + mask) @ v` on (..., heads, length, dim). `k` and `v` may have fewer heads
    than `q`.

    `scale` defaults to `dim ** -0.5`. A boolean mask keeps where true. With `causal`, the last query sees every key.
    A query that sees no key gives zeros."""

@public
def avg_pool(x: TensorLike, kernel: PerDim, *, stride: PerDim | None = None, padding: Padding = 0, dilation: PerDim = 1, ceil_mode: bool = False, count_include_pad: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The mean of each window of `x` (N, C, spatial...). What `ceil_mode` adds beyond the padding is never counted."""

@public
def batch_norm(x: TensorLike, mean: TensorLike, variance: TensorLike, scale: TensorLike | None = None, bias: TensorLike | None = None, *, eps: float = 1e-05, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`(x - mean) / sqrt(variance + eps) * scale + bias` for `x` (N, C, ...). The other tensors are per channel."""

@public
def batch_statistics(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The mean and the biased variance of each channel of `x` (N, C, ...), as two rows, for training `batch_norm`."""

@public
def binary(op: str, a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The element-wise operation named `op`, such as "add", with NumPy's broadcasting and type promotion."""

@public
def bitwise_and(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.bitwise_and(a, b)`, followed by the post-ops."""

@public
def bitwise_or(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.bitwise_or(a, b)`, followed by the post-ops."""

@public
def bitwise_xor(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.bitwise_xor(a, b)`, followed by the post-ops."""

@public
def cbrt(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.cbrt(x)`."""

@public
def ceil(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.ceil(x)`."""

@public
def clip(x: TensorLike, low: float | None = None, high: float | None = None, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`minimum(maximum(x, low), high)`. None leaves a side open."""

@public
def conjugate(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.conjugate(x)`."""

@public
def conv(x: Factor, w: Factor, bias: TensorLike | None = None, *, stride: PerDim = 1, padding: Padding = 0, dilation: PerDim = 1, groups: int = 1, padding_mode: str = 'zeros', out: Out = None, post_ops: PostOps = (), out_dtype: DTypeLike | None = None, out_scale: float | None = None, out_zero_point: int = 0) -> np.ndarray:
    """Cross-correlates `x` (N, C, spatial...) with `w` (OC, C / groups, kernel...). The result is laid out
    like `x`.

    `padding` is an int, an int or a (before, after) pair for each dim, "valid" or "same". `padding_mode` fills
    it with "zeros", or from the image: "reflect", "replicate" or "circular". Quantization is as for `matmul`, and the
    zeros are real ones."""

@public
def conv_transpose(x: TensorLike, w: TensorLike, bias: TensorLike | None = None, *, stride: PerDim = 1, padding: Padding = 0, output_padding: PerDim = 0, dilation: PerDim = 1, groups: int = 1, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The transpose of `conv`, for `x` (N, C, spatial...) and `w` (C, OC / groups, kernel...).

    `padding` is cut from the result, and `output_padding` added to its end. "same" gives `stride` times x's size."""

@public
def copysign(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.copysign(a, b)`, followed by the post-ops."""

@public
def cos(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.cos(x)`."""

@public
def cosh(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.cosh(x)`."""

@public
def cumsum(x: TensorLike, axis: int, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The running sums of `x` along `axis`, in NumPy's result type. Floats are summed in double precision."""

@public
def divide(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.divide(a, b)`, followed by the post-ops."""

@public
def elu(x: TensorLike, alpha: float = 1.0, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`alpha * (exp(x) - 1)` where x is negative, else x."""

@public
def equal(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.equal(a, b)`, followed by the post-ops."""

@public
def erf(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The error function."""

@public
def exp(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The exponential."""

@public
def exp2(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.exp2(x)`."""

@public
def expm1(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.expm1(x)`."""

@public
def floor(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.floor(x)`."""

@public
def floor_divide(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.floor_divide(a, b)`, followed by the post-ops."""

@public
def fmax(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.fmax(a, b)`, followed by the post-ops."""

@public
def fmin(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.fmin(a, b)`, followed by the post-ops."""

@public
def fmod(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.fmod(a, b)`, followed by the post-ops."""

@public
def gelu(x: TensorLike, approximate: str = 'none', *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """x times its standard normal CDF, or times the "tanh" approximation of that."""

@public
def gemm(a: Factor, b: Factor, c: TensorLike | None = None, *, alpha: complex = 1.0, beta: complex = 1.0, trans_a: bool = False, trans_b: bool = False, out: Out = None, post_ops: PostOps = (), out_dtype: DTypeLike | None = None, out_scale: float | None = None, out_zero_point: int = 0) -> np.ndarray:
    """`alpha * a @ b + beta * c`, after swapping the last two dims of `a` or `b` if asked.

    `beta=0` never reads `c`."""

@public
def greater(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.greater(a, b)`, followed by the post-ops."""

@public
def greater_equal(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.greater_equal(a, b)`, followed by the post-ops."""

@public
def grid_sample(x: TensorLike, grid: TensorLike, *, mode: str = 'linear', padding_mode: str = 'zeros', align_corners: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`x` (N, C, spatial...) at the points of `grid` (N, outputs..., dims), each (x, y, z) from -1 to 1."""

@public
def group_norm(x: TensorLike, scale: TensorLike | None = None, bias: TensorLike | None = None, *, groups: int, eps: float = 1e-05, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """Normalises each group of channels of each item of `x` (N, C, ...). `scale` and `bias` are per channel."""

@public
def hardsigmoid(x: TensorLike, alpha: float = 0.16666666666666666, beta: float = 0.5, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`clip(alpha * x + beta, 0, 1)`."""

@public
def hardswish(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`x * clip(x / 6 + 0.5, 0, 1)`."""

@public
def hypot(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.hypot(a, b)`, followed by the post-ops."""

@public
def imag(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """A copy of `x.imag`."""

@public
def invert(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.invert(x)`."""

@public
def isfinite(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.isfinite(x)`."""

@public
def isinf(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.isinf(x)`."""

@public
def isnan(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.isnan(x)`."""

@public
def layer_norm(x: TensorLike, scale: TensorLike | None = None, bias: TensorLike | None = None, *, axis: int = -1, eps: float = 1e-05, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, with the statistics over all dims from `axis` on."""

@public
def leaky_relu(x: TensorLike, alpha: float = 0.01, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`alpha * x` where x is negative, else x."""

@public
def left_shift(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.left_shift(a, b)`, followed by the post-ops."""

@public
def less(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.less(a, b)`, followed by the post-ops."""

@public
def less_equal(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.less_equal(a, b)`, followed by the post-ops."""

@public
def log(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The natural logarithm."""

@public
def log10(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.log10(x)`."""

@public
def log1p(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.log1p(x)`."""

@public
def log2(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.log2(x)`."""

@public
def log_softmax(x: TensorLike, axis: int = -1, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The logarithm of `softmax`, which stays finite where that underflows."""

@public
def logaddexp(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.logaddexp(a, b)`, followed by the post-ops."""

@public
def logical_and(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.logical_and(a, b)`, followed by the post-ops."""

@public
def logical_not(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.logical_not(x)`."""

@public
def logical_or(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.logical_or(a, b)`, followed by the post-ops."""

@public
def logical_xor(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.logical_xor(a, b)`, followed by the post-ops."""

@public
def matmul(a: Factor, b: Factor, bias: TensorLike | None = None, *, out: Out = None, post_ops: PostOps = (), out_dtype: DTypeLike | None = None, out_scale: float | None = None, out_zero_point: int = 0) -> np.ndarray:
    """`a @ b + bias`, with `numpy.matmul`'s shapes: 1-D operands and broadcast batches.

    `a` and `b` may be `Quantized`. With `out_scale`, `round(result / out_scale) + out_zero_point` is what is stored."""

@public
def max_pool(x: TensorLike, kernel: PerDim, *, stride: PerDim | None = None, padding: Padding = 0, dilation: PerDim = 1, ceil_mode: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The largest element in each window of `x` (N, C, spatial...). `stride` defaults to `kernel`. NaN is kept."""

@public
def maximum(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.maximum(a, b)`, followed by the post-ops."""

@public
def minimum(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.minimum(a, b)`, followed by the post-ops."""

@public
def mish(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`x * tanh(softplus(x))`."""

@public
def multiply(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.multiply(a, b)`, followed by the post-ops."""

@public
def negative(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`-x`."""

@public
def not_equal(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.not_equal(a, b)`, followed by the post-ops."""

@public
def power(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.power(a, b)`, followed by the post-ops."""

@public
def prelu(x: TensorLike, slope: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`slope * x` where x is negative, else x. `slope` broadcasts to x as in NumPy, and never changes the type."""

@public
def real(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """A copy of `x.real`."""

@public
def reciprocal(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`1 / x`, in floats even for integers."""

@public
def recurrence(x: TensorLike, w_ih: TensorLike, w_hh: TensorLike, b_ih: TensorLike | None = None, b_hh: TensorLike | None = None, lengths: TensorLike | None = None, h0: TensorLike | None = None, c0: TensorLike | None = None, peepholes: TensorLike | None = None, *, cell: str = 'lstm', direction: str = 'forward', activations: str | None = None, clip: float | None = None, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The hidden states of a recurrent layer on `x` (steps, batch, features), followed by its final states.

    The result is (steps + 1, directions, batch, hidden), and has one step more for an LSTM's cell state. This is the
    primitive behind `lstm`, `gru` and `rnn`, which describe the tensors."""

@public
def reduce(op: str, x: TensorLike, axis: PerDim | None = None, *, keepdims: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The "sum", "mean", "max", "min", "prod", "l1", "l2", "var", "std", "logsumexp", "any", "all", "argmax" or "argmin" over the given axes, or over all."""

@public
def relu(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`maximum(x, 0)`. NaN stays NaN."""

@public
def remainder(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.remainder(a, b)`, followed by the post-ops."""

@public
def reorder(x: TensorLike, layout: str | None = None, dtype: DTypeLike | None = None, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """A copy of the same shape whose dims lie in memory as `layout` says ("acdb", "nhwc"), or else like
    those of `x`.

    Converting to an integer `dtype` rounds half to even and saturates, and takes NaN to 0. It follows the post-ops."""

@public
def resize(x: TensorLike, size: PerDim, mode: str = 'linear', *, align_corners: bool = False, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`x` (N, C, spatial...) with the spatial dims `size`, in its own dtype. Integers are rounded and saturated."""

@public
def right_shift(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.right_shift(a, b)`, followed by the post-ops."""

@public
def rms_norm(x: TensorLike, scale: TensorLike | None = None, *, axis: int = -1, eps: float = 1e-05, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`x / sqrt(mean(x**2) + eps) * scale`, with the mean over all dims from `axis` on."""

@public
def round(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """To the nearest integer, half to even."""

@public
def sigmoid(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`1 / (1 + exp(-x))`."""

@public
def sign(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.sign(x)`."""

@public
def signbit(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.signbit(x)`."""

@public
def silu(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`x * sigmoid(x)`."""

@public
def sin(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.sin(x)`."""

@public
def sinh(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.sinh(x)`."""

@public
def softmax(x: TensorLike, axis: int = -1, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`exp(x)` over its sum along `axis`."""

@public
def softplus(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`log(1 + exp(x))`."""

@public
def sqrt(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The square root."""

@public
def square(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.square(x)`."""

@public
def subtract(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.subtract(a, b)`, followed by the post-ops."""

@public
def take(x: TensorLike, indices: TensorLike, axis: int, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.take`. Negative `indices` count from the end. One out of range is an error, and nothing is written."""

@public
def tan(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.tan(x)`."""

@public
def tanh(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The hyperbolic tangent."""

@public
def trunc(x: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`numpy.trunc(x)`."""

@public
def where(condition: TensorLike, a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """`a` where `condition` is not zero, else `b`, with NumPy's broadcasting and type promotion."""
