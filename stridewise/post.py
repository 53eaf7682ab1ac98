"""Post-ops: operations fused into a primitive, as in `post_ops=[post.add(residual), post.relu()]`.

They run in order on the result before it is stored. The running value is the left operand unless `reverse=True`.
A post-op's tensor broadcasts to the result, never enlarges it, and promotes types only as a Python scalar would.
"""

import typing as _typing

from .primitives import definition as _definition
from .primitives import errors as _errors
from .primitives import post_ops as _post_ops

__all__ = [
    "add",
    "clip",
    "divide",
    "equal",
    "gelu",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "maximum",
    "minimum",
    "multiply",
    "not_equal",
    "power",
    "relu",
    "sigmoid",
    "subtract",
    "tanh",
]


class _Binary(_typing.Protocol):
    def __call__(self, tensor: _typing.Any, *, reverse: bool = False) -> _post_ops.PostOp: ...


def _binary(op: str) -> _Binary:
    def post_op(tensor: _typing.Any, *, reverse: bool = False) -> _post_ops.PostOp:
        if tensor is None:
            raise _errors.ArgumentTypeError(f"post.{op} needs a tensor, not None")
        return _post_ops.PostOp(_post_ops.Form(op, _definition.flag(reverse, "reverse")), tensor)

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

_approximation = _definition.choice(["none", "tanh"])


def relu() -> _post_ops.PostOp:
    """`maximum(result, 0)`. NaN stays NaN."""
    return _post_ops.PostOp(_post_ops.Form("relu"))


def clip(low: float | None = None, high: float | None = None) -> _post_ops.PostOp:
    """`minimum(maximum(result, low), high)`. None leaves a side open."""
    bounds = tuple(
        None if bound is None else _definition.number(bound, name) for name, bound in (("low", low), ("high", high))
    )
    if any(isinstance(bound, complex) for bound in bounds):
        raise _errors.AttributeTypeError(f"low and high must be real, not {low!r} and {high!r}")
    return _post_ops.PostOp(_post_ops.Form("clip", False, bounds, tuple(map(type, bounds))))


def sigmoid() -> _post_ops.PostOp:
    """`1 / (1 + exp(-result))`."""
    return _post_ops.PostOp(_post_ops.Form("sigmoid"))


def tanh() -> _post_ops.PostOp:
    """The hyperbolic tangent."""
    return _post_ops.PostOp(_post_ops.Form("tanh"))


def gelu(approximate: str = "none") -> _post_ops.PostOp:
    """The result times its standard normal CDF, or times the "tanh" approximation of that."""
    exact = _approximation(approximate, "approximate") == "none"
    return _post_ops.PostOp(_post_ops.Form("gelu" if exact else "gelu_tanh"))
