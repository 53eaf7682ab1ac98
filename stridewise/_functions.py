"""The public functions: each names a definition and hands its arguments to the dispatcher."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np

from .dispatch.arguments import Call
from .dispatch.eager import run, run_pair
from .dispatch.prepared import Prepared, explain_call
from .dispatch.selection import Explanation
from .primitives.binary import BINARY
from .primitives.conv import CONV
from .primitives.definition import Definition
from .primitives.errors import ArgumentTypeError
from .primitives.matmul import GEMM, MATMUL
from .primitives.post_ops import PostOp
from .primitives.tensors import Constant

PostOps = Sequence[PostOp]
_NO_POST_OPS: PostOps = ()


def binary(op: str, a: Any, b: Any, *, out: Any = None, post_ops: PostOps = ()) -> np.ndarray:
    """The element-wise operation named `op`, such as "add", with NumPy's broadcasting and type promotion."""
    return run(Call(BINARY, (a, b), (op,), post_ops, out))


def matmul(
    a: Any, b: Any, bias: Any = None, *, out: Any = None, post_ops: PostOps = (), out_dtype: Any = None
) -> np.ndarray:
    """`a @ b + bias`, with `numpy.matmul`'s shapes: 1-D operands and broadcast batches."""
    if bias is None and out_dtype is None and post_ops is _NO_POST_OPS:
        return run_pair(MATMUL, None, a, b, out)
    return run(Call(MATMUL, (a, b, bias), (out_dtype,), post_ops, out))


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: complex = 1.0,
    beta: complex = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    out: Any = None,
    post_ops: PostOps = (),
    out_dtype: Any = None,
) -> np.ndarray:
    """`alpha * a @ b + beta * c`, after swapping the last two dims of `a` or `b` if asked. `beta=0` never reads `c`."""
    return run(Call(GEMM, (a, b, c), (alpha, beta, trans_a, trans_b, out_dtype), post_ops, out))


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | str | Sequence[int | Sequence[int]] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    out: Any = None,
    post_ops: PostOps = (),
    out_dtype: Any = None,
) -> np.ndarray:
    """Cross-correlates `x` (N, C, spatial...) with `w` (OC, C / groups, kernel...). The result is laid out like `x`.

    `padding` is an int, an int or a (before, after) pair for each dim, "valid" or "same".
    """
    return run(Call(CONV, (x, w, bias), (stride, padding, dilation, groups, out_dtype), post_ops, out))


_PRIMITIVES: dict[Callable[..., Any], tuple[Definition, dict[str, Any]]] = {
    binary: (BINARY, {}),
    matmul: (MATMUL, {}),
    gemm: (GEMM, {}),
    conv: (CONV, {}),
}
"""Each function's definition, and the attributes that its name fixes."""


class _Binary(Protocol):
    def __call__(self, a: Any, b: Any, *, out: Any = None, post_ops: PostOps = ()) -> np.ndarray: ...


def _binary(op: str) -> _Binary:
    def function(a: Any, b: Any, *, out: Any = None, post_ops: PostOps = ()) -> np.ndarray:
        if post_ops is _NO_POST_OPS:
            return run_pair(BINARY, op, a, b, out)
        return run(Call(BINARY, (a, b), (op,), post_ops, out))

    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"`numpy.{op}(a, b)`, followed by the post-ops."
    _PRIMITIVES[function] = BINARY, {"op": op}
    return function


add = _binary("add")
subtract = _binary("subtract")
multiply = _binary("multiply")
divide = _binary("divide")
maximum = _binary("maximum")
minimum = _binary("minimum")
power = _binary("power")
equal = _binary("equal")
not_equal = _binary("not_equal")
less = _binary("less")
less_equal = _binary("less_equal")
greater = _binary("greater")
greater_equal = _binary("greater_equal")


def constant(tensor: Any) -> Constant:
    """An immutable snapshot, usable wherever a tensor is. Implementations pack or transform it only once."""
    return tensor if type(tensor) is Constant else Constant(tensor)


def prepare(function: Callable[..., np.ndarray], /, *args: Any, **kwargs: Any) -> Prepared:
    """Validates, dispatches and compiles `function(*args, **kwargs)` once. A `MemoryDesc` can stand in for a tensor."""
    return Prepared(_bind(function, args, kwargs))


def explain(function: Callable[..., np.ndarray], /, *args: Any, **kwargs: Any) -> Explanation:
    """Which implementation would run `function(*args, **kwargs)`, and why not the others. Compiles nothing."""
    return explain_call(_bind(function, args, kwargs))


_signature = cache(inspect.signature)


def _bind(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    if not inspect.isfunction(function) or function not in _PRIMITIVES:
        raise ArgumentTypeError(f"function must be one of stridewise's primitives, such as sw.conv, not {function!r}")
    definition, fixed = _PRIMITIVES[function]
    try:
        given = _signature(function).bind(*args, **kwargs).arguments | fixed
    except TypeError as error:
        raise ArgumentTypeError(f"{function.__name__}: {error}") from None
    tensors = tuple([given.get(tensor.name) for tensor in definition.tensors])
    attributes = tuple([given.get(attribute.name, attribute.default) for attribute in definition.attributes])
    return Call(definition, tensors, attributes, given.get("post_ops", ()), given.get("out"))
