"""The public functions: each names a definition and hands its arguments to the dispatcher."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol, cast, overload

import numpy as np

from ._typing import Factor, OptionalDType, Out, Padding, Parameters, PerDim, PostOps, PublicFunction, TensorLike
from .dispatch.arguments import Call
from .dispatch.eager import run, run_pair
from .dispatch.prepared import Prepared, explain_call
from .dispatch.selection import Explanation
from .primitives.attention import ATTENTION
from .primitives.attributes import OneOf
from .primitives.binary import BINARY
from .primitives.conv import CONV, CONV_TRANSPOSE
from .primitives.definition import Definition
from .primitives.eltwise import ELTWISE, REORDER, WHERE
from .primitives.errors import ArgumentTypeError
from .primitives.matmul import GEMM, MATMUL
from .primitives.normalization import BATCH_NORM, GROUP_NORM, LAYER_NORM, LOG_SOFTMAX, RMS_NORM, SOFTMAX
from .primitives.pooling import AVG_POOL, MAX_POOL
from .primitives.quantized import Quantized, snapshot
from .primitives.reduce import REDUCE
from .primitives.tensors import Constant

_NO_POST_OPS: PostOps = ()
_NO_ZERO_POINT = 0

_PRIMITIVES: dict[Callable[..., Any], tuple[Definition, dict[str, Any]]] = {}
"""Each function's definition, and the attributes that its name fixes."""


def _primitive(function: Callable[Parameters, np.ndarray]) -> PublicFunction[Parameters]:
    """Tells type checkers what else the function can return."""
    return cast("PublicFunction[Parameters]", function)


def _runs(definition: Definition) -> Callable[[Callable[Parameters, np.ndarray]], PublicFunction[Parameters]]:
    """Makes a function known to `prepare` and `explain`. Its parameters have the names in the definition."""

    def register(function: Callable[Parameters, np.ndarray]) -> PublicFunction[Parameters]:
        _PRIMITIVES[function] = definition, {}
        return _primitive(function)

    return register


@_runs(BINARY)
def binary(op: str, a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The element-wise operation named `op`, such as "add", with NumPy's broadcasting and type promotion."""
    return run(Call(BINARY, (a, b), (op,), post_ops, out))


@_runs(MATMUL)
def matmul(
    a: Factor,
    b: Factor,
    bias: TensorLike | None = None,
    *,
    out: Out = None,
    post_ops: PostOps = (),
    out_dtype: OptionalDType = None,
    out_scale: float | None = None,
    out_zero_point: int = 0,
) -> np.ndarray:
    """`a @ b + bias`, with `numpy.matmul`'s shapes: 1-D operands and broadcast batches.

    `a` and `b` may be `Quantized`. With `out_scale`, `round(result / out_scale) + out_zero_point` is what is stored.
    """
    if bias is out_dtype is out_scale is None and post_ops is _NO_POST_OPS and out_zero_point is _NO_ZERO_POINT:
        return run_pair(MATMUL, None, a, b, out)
    return run(Call(MATMUL, (a, b, bias), (out_dtype, out_scale, out_zero_point), post_ops, out))


@_runs(GEMM)
def gemm(
    a: Factor,
    b: Factor,
    c: TensorLike | None = None,
    *,
    alpha: complex = 1.0,
    beta: complex = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    out: Out = None,
    post_ops: PostOps = (),
    out_dtype: OptionalDType = None,
    out_scale: float | None = None,
    out_zero_point: int = 0,
) -> np.ndarray:
    """`alpha * a @ b + beta * c`, after swapping the last two dims of `a` or `b` if asked. `beta=0` never reads `c`."""
    return run(
        Call(GEMM, (a, b, c), (alpha, beta, trans_a, trans_b, out_dtype, out_scale, out_zero_point), post_ops, out)
    )


@_runs(CONV)
def conv(
    x: Factor,
    w: Factor,
    bias: TensorLike | None = None,
    *,
    stride: PerDim = 1,
    padding: Padding = 0,
    dilation: PerDim = 1,
    groups: int = 1,
    out: Out = None,
    post_ops: PostOps = (),
    out_dtype: OptionalDType = None,
    out_scale: float | None = None,
    out_zero_point: int = 0,
) -> np.ndarray:
    """Cross-correlates `x` (N, C, spatial...) with `w` (OC, C / groups, kernel...). The result is laid out like `x`.

    `padding` is an int, an int or a (before, after) pair for each dim, "valid" or "same". Quantization is as
    for `matmul`, and padding stands for real zeros.
    """
    return run(
        Call(
            CONV, (x, w, bias), (stride, padding, dilation, groups, out_dtype, out_scale, out_zero_point), post_ops, out
        )
    )


class _Binary(Protocol):
    def __call__(self, a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray: ...


def _binary(op: str) -> _Binary:
    def function(a: TensorLike, b: TensorLike, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
        if post_ops is _NO_POST_OPS:
            return run_pair(BINARY, op, a, b, out)
        return run(Call(BINARY, (a, b), (op,), post_ops, out))

    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"`numpy.{op}(a, b)`, followed by the post-ops."
    _PRIMITIVES[function] = BINARY, {"op": op}
    return function


add = _primitive(_binary("add"))
subtract = _primitive(_binary("subtract"))
multiply = _primitive(_binary("multiply"))
divide = _primitive(_binary("divide"))
maximum = _primitive(_binary("maximum"))
minimum = _primitive(_binary("minimum"))
power = _primitive(_binary("power"))
equal = _primitive(_binary("equal"))
not_equal = _primitive(_binary("not_equal"))
less = _primitive(_binary("less"))
less_equal = _primitive(_binary("less_equal"))
greater = _primitive(_binary("greater"))
greater_equal = _primitive(_binary("greater_equal"))


class _Unary(Protocol):
    def __call__(self, x: TensorLike, *, out: Out = None) -> np.ndarray: ...


def _unary(op: str, doc: str) -> _Unary:
    definition = ELTWISE[op]

    def function(x: TensorLike, *, out: Out = None) -> np.ndarray:
        return run(Call(definition, (x,), (), (), out))

    function.__name__ = function.__qualname__ = op
    function.__doc__ = doc
    _PRIMITIVES[function] = definition, {}
    return function


relu = _primitive(_unary("relu", "`maximum(x, 0)`. NaN stays NaN."))
sigmoid = _primitive(_unary("sigmoid", "`1 / (1 + exp(-x))`."))
tanh = _primitive(_unary("tanh", "The hyperbolic tangent."))
silu = _primitive(_unary("silu", "`x * sigmoid(x)`."))
hardswish = _primitive(_unary("hardswish", "`x * clip(x / 6 + 0.5, 0, 1)`."))
softplus = _primitive(_unary("softplus", "`log(1 + exp(x))`."))
mish = _primitive(_unary("mish", "`x * tanh(softplus(x))`."))
exp = _primitive(_unary("exp", "The exponential."))
log = _primitive(_unary("log", "The natural logarithm."))
erf = _primitive(_unary("erf", "The error function."))
sqrt = _primitive(_unary("sqrt", "The square root."))
reciprocal = _primitive(_unary("reciprocal", "`1 / x`, in floats even for integers."))
abs = _primitive(_unary("abs", "The absolute value."))
negative = _primitive(_unary("negative", "`-x`."))
round = _primitive(_unary("round", "To the nearest integer, half to even."))


@_runs(ELTWISE["leaky_relu"])
def leaky_relu(x: TensorLike, alpha: float = 0.01, *, out: Out = None) -> np.ndarray:
    """`alpha * x` where x is negative, else x."""
    return run(Call(ELTWISE["leaky_relu"], (x,), (alpha,), (), out))


@_runs(ELTWISE["elu"])
def elu(x: TensorLike, alpha: float = 1.0, *, out: Out = None) -> np.ndarray:
    """`alpha * (exp(x) - 1)` where x is negative, else x."""
    return run(Call(ELTWISE["elu"], (x,), (alpha,), (), out))


@_runs(ELTWISE["gelu"])
def gelu(x: TensorLike, approximate: str = "none", *, out: Out = None) -> np.ndarray:
    """x times its standard normal CDF, or times the "tanh" approximation of that."""
    return run(Call(ELTWISE["gelu"], (x,), (approximate,), (), out))


@_runs(ELTWISE["hardsigmoid"])
def hardsigmoid(x: TensorLike, alpha: float = 1 / 6, beta: float = 0.5, *, out: Out = None) -> np.ndarray:
    """`clip(alpha * x + beta, 0, 1)`."""
    return run(Call(ELTWISE["hardsigmoid"], (x,), (alpha, beta), (), out))


@_runs(ELTWISE["clip"])
def clip(x: TensorLike, low: float | None = None, high: float | None = None, *, out: Out = None) -> np.ndarray:
    """`minimum(maximum(x, low), high)`. None leaves a side open."""
    return run(Call(ELTWISE["clip"], (x,), (low, high), (), out))


@_runs(ELTWISE["prelu"])
def prelu(x: TensorLike, slope: TensorLike, *, out: Out = None) -> np.ndarray:
    """`slope * x` where x is negative, else x. `slope` broadcasts to x as in NumPy, and never changes the type."""
    return run(Call(ELTWISE["prelu"], (x, slope), (), (), out))


_ELTWISE = {each.name: function for function, (each, _) in _PRIMITIVES.items() if each.primitive == "eltwise"}
_eltwise_word = OneOf(ELTWISE).parse


def _eltwise_named(op: Any) -> Callable[..., np.ndarray]:
    return _ELTWISE[_eltwise_word(op, "op")]


@_primitive
def eltwise(op: str, x: TensorLike, *parameters: Any, out: Out = None, **named: Any) -> np.ndarray:
    """The element-wise function named `op`, such as "gelu", with the parameters that it takes."""
    function = _eltwise_named(op)
    try:
        return function(x, *parameters, out=out, **named)
    except TypeError:
        _bind(function, (x, *parameters), named)  # reports parameters that do not fit as our own error
        raise


@_runs(WHERE)
def where(condition: TensorLike, a: TensorLike, b: TensorLike, *, out: Out = None) -> np.ndarray:
    """`a` where `condition` is not zero, else `b`, with NumPy's broadcasting and type promotion."""
    return run(Call(WHERE, (condition, a, b), (), (), out))


@_runs(REORDER)
def reorder(x: TensorLike, layout: str | None = None, dtype: OptionalDType = None, *, out: Out = None) -> np.ndarray:
    """A copy of the same shape whose dims lie in memory as `layout` says ("acdb", "nhwc"), or else like those of `x`.

    Converting to an integer `dtype` rounds half to even and saturates, and takes NaN to 0.
    """
    return run(Call(REORDER, (x,), (layout, dtype), (), out))


@_runs(SOFTMAX)
def softmax(x: TensorLike, axis: int = -1, *, out: Out = None) -> np.ndarray:
    """`exp(x)` over its sum along `axis`."""
    return run(Call(SOFTMAX, (x,), (axis,), (), out))


@_runs(LOG_SOFTMAX)
def log_softmax(x: TensorLike, axis: int = -1, *, out: Out = None) -> np.ndarray:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    return run(Call(LOG_SOFTMAX, (x,), (axis,), (), out))


@_runs(LAYER_NORM)
def layer_norm(
    x: TensorLike,
    scale: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    out: Out = None,
) -> np.ndarray:
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, with the statistics over all dims from `axis` on."""
    return run(Call(LAYER_NORM, (x, scale, bias), (axis, eps), (), out))


@_runs(RMS_NORM)
def rms_norm(
    x: TensorLike, scale: TensorLike | None = None, *, axis: int = -1, eps: float = 1e-5, out: Out = None
) -> np.ndarray:
    """`x / sqrt(mean(x**2) + eps) * scale`, with the mean over all dims from `axis` on."""
    return run(Call(RMS_NORM, (x, scale), (axis, eps), (), out))


@_runs(GROUP_NORM)
def group_norm(
    x: TensorLike,
    scale: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    groups: int,
    eps: float = 1e-5,
    out: Out = None,
) -> np.ndarray:
    """Normalises each group of channels of each item of `x` (N, C, ...). `scale` and `bias` are per channel."""
    return run(Call(GROUP_NORM, (x, scale, bias), (groups, eps), (), out))


@_runs(BATCH_NORM)
def batch_norm(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    scale: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    eps: float = 1e-5,
    out: Out = None,
) -> np.ndarray:
    """`(x - mean) / sqrt(variance + eps) * scale + bias` for `x` (N, C, ...). The other tensors are per channel."""
    return run(Call(BATCH_NORM, (x, mean, variance, scale, bias), (eps,), (), out))


@_runs(MAX_POOL)
def max_pool(
    x: TensorLike,
    kernel: PerDim,
    *,
    stride: PerDim | None = None,
    padding: Padding = 0,
    dilation: PerDim = 1,
    ceil_mode: bool = False,
    out: Out = None,
) -> np.ndarray:
    """The largest element in each window of `x` (N, C, spatial...). `stride` defaults to `kernel`. NaN is kept."""
    return run(Call(MAX_POOL, (x,), (kernel, stride, padding, dilation, ceil_mode), (), out))


@_runs(AVG_POOL)
def avg_pool(
    x: TensorLike,
    kernel: PerDim,
    *,
    stride: PerDim | None = None,
    padding: Padding = 0,
    dilation: PerDim = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    out: Out = None,
) -> np.ndarray:
    """The mean of each window of `x` (N, C, spatial...). What `ceil_mode` adds beyond the padding is never counted."""
    return run(Call(AVG_POOL, (x,), (kernel, stride, padding, dilation, ceil_mode, count_include_pad), (), out))


@_runs(REDUCE)
def reduce(
    op: str, x: TensorLike, axis: PerDim | None = None, *, keepdims: bool = False, out: Out = None
) -> np.ndarray:
    """The "sum", "mean", "max", "min", "prod", "l1" or "l2" over the given axes, or over all."""
    return run(Call(REDUCE, (x,), (op, axis, keepdims), (), out))


@_runs(CONV_TRANSPOSE)
def conv_transpose(
    x: TensorLike,
    w: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: PerDim = 1,
    padding: Padding = 0,
    output_padding: PerDim = 0,
    dilation: PerDim = 1,
    groups: int = 1,
    out: Out = None,
) -> np.ndarray:
    """The transpose of `conv`, for `x` (N, C, spatial...) and `w` (C, OC / groups, kernel...).

    `padding` is cut from the result, and `output_padding` added to its end. "same" gives `stride` times x's size.
    """
    return run(Call(CONV_TRANSPOSE, (x, w, bias), (stride, padding, output_padding, dilation, groups), (), out))


@_runs(ATTENTION)
def attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    mask: TensorLike | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    out: Out = None,
) -> np.ndarray:
    """`softmax(scale * q @ k.mT + mask) @ v` on (..., heads, length, dim). `k` and `v` may have fewer heads than `q`.

    `scale` defaults to `dim ** -0.5`. A boolean mask keeps where true. With `causal`, the last query sees every key.
    A query that sees no key gives zeros.
    """
    return run(Call(ATTENTION, (q, k, v, mask), (scale, causal), (), out))


@overload
def constant(tensor: Quantized) -> Quantized: ...  # type: ignore[overload-overlap]
@overload
def constant(tensor: TensorLike) -> Constant: ...
def constant(tensor: Factor) -> Constant | Quantized:
    """An immutable snapshot, usable wherever the tensor is. Implementations pack or transform it only once."""
    if type(tensor) is Quantized:
        return snapshot(tensor)
    return tensor if type(tensor) is Constant else Constant(tensor)


def prepare(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Prepared:
    """Validates, dispatches and compiles `function(*args, **kwargs)` once. A `MemoryDesc` can stand in for a tensor."""
    return Prepared(_bind(function, args, kwargs))


def explain(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Explanation:
    """Which implementation would run `function(*args, **kwargs)`, and why not the others. Compiles nothing."""
    return explain_call(_bind(function, args, kwargs))


@cache
def _parameters(function: Callable[..., Any]) -> tuple[list[str], set[str], set[str]]:
    """The names of those that can be positional, of the required ones, and of all."""
    parameters = inspect.signature(function).parameters.values()
    positional = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
    required = {each.name for each in parameters if each.default is each.empty}
    return positional, required, {each.name for each in parameters}


def _bind(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    if function is eltwise:
        if not args and "op" not in kwargs:
            raise ArgumentTypeError("eltwise: missing a required argument: 'op'")
        function, args = _eltwise_named(args[0] if args else kwargs.pop("op")), args[1:]
    if not inspect.isfunction(function) or function not in _PRIMITIVES:
        raise ArgumentTypeError(f"function must be one of stridewise's primitives, such as sw.conv, not {function!r}")
    definition, fixed = _PRIMITIVES[function]
    positional, required, known = _parameters(function)
    given = dict(zip(positional, args), **kwargs)
    if len(given) != len(args) + len(kwargs) or not required <= given.keys() <= known:
        try:  # slow, but it knows how to say what is wrong
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentTypeError(f"{function.__name__}: {error}") from None
    given |= fixed
    tensors = tuple([given.get(tensor.name) for tensor in definition.tensors])
    attributes = tuple([given.get(attribute.name, attribute.default) for attribute in definition.attributes])
    return Call(definition, tensors, attributes, given.get("post_ops", ()), given.get("out"))
