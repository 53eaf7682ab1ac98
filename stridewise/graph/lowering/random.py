"""Operators that draw random numbers. Each node has a stream of its own, which goes on from one run to the next."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...primitives.dtypes import BOOL, FLOAT64, INT64
from ..expressions.calls import add, binary, cast, divide, multiply, reduce, subtract, unary, where
from ..expressions.tensors import Routine, Tensor, by_numpy, known, of_sizes
from ..expressions.views import expand, reshape
from ..model import GraphError, Node
from .arithmetic import element_type
from .registry import lowers, only

_DOUBLE = 11


class _Stream:
    """A node's generator. One that is restored from the model cache starts afresh, as in any new session."""

    def __init__(self, node: Node, seed: float | None) -> None:
        self._node, self._seed = weakref.ref(node), seed
        self.state = np.random.RandomState(None if seed is None else int(seed) % 2**32)

    def __reduce__(self) -> tuple[Any, ...]:
        return _stream_of, (self._node(), self._seed)


_streams: weakref.WeakKeyDictionary[Node, _Stream] = weakref.WeakKeyDictionary()


def _stream_of(node: Node, seed: float | None) -> _Stream:
    return _streams.setdefault(node, _Stream(node, seed))


def _draw(shape: np.ndarray, method: Callable[..., np.ndarray], stream: _Stream) -> np.ndarray:
    return method(stream.state, shape.tolist())


def _drawn(method: Callable[..., np.ndarray], shape: Sequence[int], seed: float | None, node: Node) -> Tensor:
    """In float64. It is not made by `by_numpy`, which would draw once for all runs if the shape is known."""
    if any(size < 0 for size in shape):
        raise GraphError(f"the shape {list(shape)} has a negative dim")
    return Tensor("numpy", (of_sizes(shape),), Routine(_draw, (method, _stream_of(node, seed))), tuple(shape), FLOAT64)


_uniform = partial(_drawn, np.random.RandomState.random_sample)
"""From 0 to below 1."""


@lowers("RandomUniform", waits=True)
def _random_uniform(
    *, shape: Sequence[int], dtype: int = 1, low: float = 0, high: float = 1, seed: float | None = None, node: Node
) -> Tensor:
    return cast(add(multiply(_uniform(shape, seed, node), high - low), low), element_type(dtype))


@lowers("RandomNormal", waits=True)
def _random_normal(
    *, shape: Sequence[int], dtype: int = 1, mean: float = 0, scale: float = 1, seed: float | None = None, node: Node
) -> Tensor:
    normal = _drawn(np.random.RandomState.standard_normal, shape, seed, node)
    return cast(add(multiply(normal, scale), mean), element_type(dtype))


def _like(function: Callable[..., Tensor], x: Tensor, *, dtype: int = 0, **attributes: Any) -> Tensor:
    return cast(
        function(shape=x.shape, dtype=dtype or _DOUBLE, **attributes), element_type(dtype) if dtype else x.dtype
    )


lowers("RandomUniformLike", waits=True, passes_on=_random_uniform)(partial(_like, _random_uniform))
lowers("RandomNormalLike", waits=True, passes_on=_random_normal)(partial(_like, _random_normal))


@lowers("Bernoulli", waits=True)
def _bernoulli(x: Tensor, *, dtype: int = 0, seed: float | None = None, node: Node) -> Tensor:
    return cast(binary("less", _uniform(x.shape, seed, node), x), element_type(dtype) if dtype else x.dtype)


def _classes(weights: np.ndarray, draws: np.ndarray) -> np.ndarray:
    totals = np.cumsum(weights, axis=1)
    return np.reshape([np.searchsorted(row, own * row[-1], "right") for row, own in zip(totals, draws)], draws.shape)


@lowers("Multinomial", waits=True)
def _multinomial(x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, node: Node) -> Tensor:
    """Each row of `x` has the logarithms of its classes' weights."""
    if x.rank != 2 or not x.shape[1]:
        raise GraphError(f"its input must be a matrix with at least one column, not of shape {x.shape}")
    logits, draws = cast(x, FLOAT64), _uniform((x.shape[0], sample_size), seed, node)
    weights = unary("exp", subtract(logits, reduce("max", logits, [1])))
    return cast(by_numpy(_classes, (weights, draws), draws.shape, INT64), element_type(dtype))


@lowers(
    "Dropout",
    static=["training"],
    unless=lambda node: not node.attributes.get("is_test", node.opset >= 7) and "it is in training mode",
    waits=True,
)
def _dropout(
    x: Tensor, ratio: Any = None, training: Any = False, *, seed: int | None = None, is_test: int = 1, node: Node
) -> list[Tensor]:
    """Before opset 12 it only infers, `ratio` is an attribute, and ONNX Runtime's mask is all zeros."""
    if not only(training):
        return [x, expand(known(node.opset >= 12, BOOL if node.opset >= 10 else x.dtype), x.shape)]
    share = reshape(ratio, ()) if ratio else known(0.5, x.dtype)
    kept = binary("greater_equal", _uniform(x.shape, seed, node), cast(share, FLOAT64))
    return [where(kept, divide(x, subtract(1, cast(share, x.dtype))), known(0, x.dtype)), kept]
