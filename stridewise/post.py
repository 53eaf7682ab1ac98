"""Post-ops: operations fused into a primitive, as in `post_ops=[post.add(residual), post.relu()]`.

They run in order on the result before it is stored. The running value is the left operand unless `reverse=True`.
A post-op's tensor broadcasts to the result, never enlarges it, and promotes types only as a Python scalar would.
"""

import typing as _typing

from .primitives import attributes as _attributes
from .primitives import eltwise as _eltwise
from .primitives import errors as _errors
from .primitives import post_ops as _post_ops

__all__ = [
    "abs",
    "add",
    "clip",
    "divide",
    "elu",
    "equal",
    "erf",
    "exp",
    "gelu",
    "greater",
    "greater_equal",
    "hardsigmoid",
    "hardswish",
    "leaky_relu",
    "less",
    "less_equal",
    "log",
    "maximum",
    "minimum",
    "mish",
    "multiply",
    "negative",
    "not_equal",
    "power",
    "prelu",
    "reciprocal",
    "relu",
    "round",
    "sigmoid",
    "silu",
    "softplus",
    "sqrt",
    "subtract",
    "tanh",
]


class _Binary(_typing.Protocol):
    def __call__(self, tensor: _typing.Any, *, reverse: bool = False) -> _post_ops.PostOp: ...


def _binary(op: str) -> _Binary:
    def post_op(tensor: _typing.Any, *, reverse: bool = False) -> _post_ops.PostOp:
        if tensor is None:
            raise _errors.ArgumentTypeError(f"post.{op} needs a tensor, not None")
        return _post_ops.PostOp(_post_ops.PostOpForm(op, _attributes.FLAG.parse(reverse, "reverse")), tensor)

    post_op.__name__ = post_op.__qualname__ = op
    post_op.__doc__ = f"`numpy.{op}(result, tensor)`, or with the operands swapped if `reverse`."
    return post_op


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


def _unary(op: str) -> _typing.Callable[[], _post_ops.PostOp]:
    def post_op() -> _post_ops.PostOp:
        return _eltwise.post_op(op)

    post_op.__name__ = post_op.__qualname__ = op
    post_op.__doc__ = f"`stridewise.{op}(result)`."
    return post_op


relu = _unary("relu")
sigmoid = _unary("sigmoid")
tanh = _unary("tanh")
silu = _unary("silu")
hardswish = _unary("hardswish")
softplus = _unary("softplus")
mish = _unary("mish")
exp = _unary("exp")
log = _unary("log")
erf = _unary("erf")
sqrt = _unary("sqrt")
reciprocal = _unary("reciprocal")
abs = _unary("abs")
negative = _unary("negative")
round = _unary("round")


def leaky_relu(alpha: float = 0.01) -> _post_ops.PostOp:
    """`stridewise.leaky_relu(result, alpha)`."""
    return _eltwise.post_op("leaky_relu", alpha)


def elu(alpha: float = 1.0) -> _post_ops.PostOp:
    """`stridewise.elu(result, alpha)`."""
    return _eltwise.post_op("elu", alpha)


def gelu(approximate: str = "none") -> _post_ops.PostOp:
    """`stridewise.gelu(result, approximate)`."""
    return _eltwise.post_op("gelu", approximate)


def hardsigmoid(alpha: float = 1 / 6, beta: float = 0.5) -> _post_ops.PostOp:
    """`stridewise.hardsigmoid(result, alpha, beta)`."""
    return _eltwise.post_op("hardsigmoid", alpha, beta)


def clip(low: float | None = None, high: float | None = None) -> _post_ops.PostOp:
    """`stridewise.clip(result, low, high)`."""
    return _eltwise.post_op("clip", low, high)


def prelu(slope: _typing.Any) -> _post_ops.PostOp:
    """`stridewise.prelu(result, slope)`."""
    if slope is None:
        raise _errors.ArgumentTypeError("post.prelu needs a slope, not None")
    return _post_ops.PostOp(_post_ops.PostOpForm("prelu"), slope)
