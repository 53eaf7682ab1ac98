"""The public functions that are not made from one definition."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from .._guard import importing
from .._typing import Factor, Out, TensorLike, public
from ..definitions.eltwise import ELTWISE
from ..dispatch.arguments import Call
from ..dispatch.explaining import explain_call
from ..dispatch.prepared import Prepared
from ..dispatch.selection import Explanation
from ..primitives.attributes import OneOf
from ..primitives.errors import ArgumentTypeError
from ..primitives.quantized import Quantized, snapshot
from ..primitives.tensors import Constant, view_of
from . import generated
from .correlation import as_conv, correlate
from .making import FUNCTIONS
from .recurrences import gru, lstm, rnn

if TYPE_CHECKING:
    from ..dispatch.registered import Registration

_ELTWISE = {function.__name__: function for function in FUNCTIONS if function.__name__ in ELTWISE}
_eltwise_word = OneOf(ELTWISE).parse


def _eltwise_named(op: Any) -> Callable[..., np.ndarray]:
    return _ELTWISE[_eltwise_word(op, "op")]


@public
def eltwise(op: str, x: TensorLike, *parameters: Any, out: Out = None, **named: Any) -> np.ndarray:
    """The element-wise function named `op`, such as "gelu", with the parameters that it takes."""
    function = _eltwise_named(op)
    try:
        return function(x, *parameters, out=out, **named)
    except TypeError:
        bind(function, (x, *parameters), named)  # reports parameters that do not fit as our own error
        raise


def top_k(x: TensorLike, k: int, axis: int = -1, *, largest: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The `k` largest elements along `axis`, best first, and their indices, which are those of `arg_top_k`."""
    indices = generated.arg_top_k(x, k, axis, largest=largest)
    return np.take_along_axis(view_of(x, "x") if type(indices) is np.ndarray else x, indices, axis), indices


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
    return Prepared(bind(function, args, kwargs))


def explain(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Explanation:
    """Which implementation would run `function(*args, **kwargs)`, and why not the others. Compiles nothing."""
    if function is correlate:
        call = as_conv(**_all_arguments(correlate, args, kwargs))
        function, args, kwargs = generated.conv, call.tensors, call.keywords
    return explain_call(bind(function, args, kwargs))


def register(
    primitive: str,
    name: str,
    run: Callable[..., TensorLike],
    decline: Callable[..., str | None] | None = None,
) -> "Registration":
    """Puts your own implementation first in a primitive's list, until `remove()` is called on the result.

    `primitive` is the name of a function, such as "matmul" or "add", or of a whole list, such as "eltwise". `name` has
    the form "mine:blas". `run` gets the function's arrays and attributes as keywords, and returns the result before
    any post-ops. `decline` gets the same with a `MemoryDesc` for each array, and returns a reason or None.
    """
    with importing("stridewise.dispatch.registered"):
        from ..dispatch.registered import Registration
    return Registration(primitive, name, run, decline)


@cache
def _parameters(function: Callable[..., Any]) -> tuple[list[str], set[str], set[str]]:
    """The names of those that can be positional, of the required ones, and of all."""
    parameters = inspect.signature(function).parameters.values()
    positional = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
    required = {each.name for each in parameters if each.default is each.empty}
    return positional, required, {each.name for each in parameters}


def _all_arguments(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """By name, with the defaults."""
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentTypeError(f"{function.__name__}: {error}") from None
    bound.apply_defaults()
    return bound.arguments


_PRIMITIVE_BEHIND: dict[object, str] = {
    correlate: "sw.conv", top_k: "sw.arg_top_k", lstm: 'sw.recurrence with cell="lstm"',
    gru: 'sw.recurrence with cell="gru"', rnn: 'sw.recurrence with cell="rnn"',
}  # fmt: skip


def bind(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """The call that `function(*args, **kwargs)` would make."""
    if function is eltwise:
        if not args and "op" not in kwargs:
            raise ArgumentTypeError("eltwise: missing a required argument: 'op'")
        function, args = _eltwise_named(args[0] if args else kwargs.pop("op")), args[1:]
    if not inspect.isfunction(function) or function not in FUNCTIONS:
        if inspect.isfunction(function) and function in _PRIMITIVE_BEHIND:
            raise ArgumentTypeError(
                f"sw.{function.__name__} is no primitive; use {_PRIMITIVE_BEHIND[function]}, which it calls"
            )
        raise ArgumentTypeError(f"function must be one of stridewise's primitives, such as sw.conv, not {function!r}")
    definition, fixed = FUNCTIONS[function]
    positional, required, known = _parameters(function)
    given = dict(zip(positional, args), **kwargs)
    if len(given) != len(args) + len(kwargs) or not required <= given.keys() <= known:
        _all_arguments(function, args, kwargs)  # slow, but it knows how to say what is wrong
    given |= fixed
    tensors = tuple([given.get(tensor.name) for tensor in definition.tensors])
    attributes = tuple([given.get(attribute.name, attribute.default) for attribute in definition.attributes])
    return Call(definition, tensors, attributes, given.get("post_ops", ()), given.get("out"))
