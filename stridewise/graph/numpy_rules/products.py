"""Sums of products."""

import string
from collections.abc import Sequence
from functools import partial
from typing import Any

from ...definitions.matmul import MATMUL
from ...primitives.dtypes import BOOL, part_type
from ..expressions import calls
from ..expressions.einsum import einsum
from ..expressions.tensors import Tensor, axes_of
from ..expressions.views import reshape
from .elementwise import apply
from .reductions import flat, reduced
from .registry import Gives, fixed, not_empty, promoted, require, tensor_of, translates


def _factors(*operands: Any) -> list[Tensor]:
    """In the type of their product."""
    tensors = list(map(tensor_of, operands))
    not_empty(*tensors)
    dtype = promoted(tensors)
    require(dtype != BOOL, "there is no kernel for products of booleans")
    return [tensor_of(each, dtype) for each in tensors]


@translates("matmul linalg.matmul")
def _matmul(a: Any, b: Any) -> Tensor:
    given, (a, b) = (tensor_of(a), tensor_of(b)), _factors(a, b)
    if a.rank == b.rank == 1 and a.dtype.kind in "fc" and a.dtype.itemsize > 2 and a.shape == b.shape:
        return reduced("sum", calls.multiply(a, b))  # so that the work before it is fused
    # A real factor beside a complex one is half the work if it stays real.
    factors = [own if own.dtype == part_type(a.dtype) else each for own, each in zip(given, (a, b))]
    return calls.cast(calls.call(MATMUL, *factors), a.dtype)


def _contracted(a: Tensor, b: Tensor, a_axes: Sequence[int], b_axes: Sequence[int]) -> Tensor:
    pairs = list(zip(axes_of(a_axes, a.rank), axes_of(b_axes, b.rank), strict=True))
    require(all([a.shape[i] == b.shape[j] for i, j in pairs]), "the summed dims differ")
    left, right = string.ascii_letters[: a.rank], list(string.ascii_letters[a.rank : a.rank + b.rank])
    for i, j in pairs:
        right[j] = left[i]
    kept = [each for each in (*left, *right) if (each in left) != (each in right)]
    return einsum(f"{left},{''.join(right)}->{''.join(kept)}", [a, b])


@translates("dot ndarray.dot")
def _dot(a: Any, b: Any) -> Tensor:
    a, b = _factors(a, b)
    if not a.rank or not b.rank:
        return apply("multiply", a, b)
    return _matmul(a, b) if b.rank <= 2 else _contracted(a, b, [-1], [-2])


@translates("inner")
def _inner(a: Any, b: Any) -> Tensor:
    a, b = _factors(a, b)
    return _contracted(a, b, [-1], [-1])


@translates("vdot")
def _vdot(a: Any, b: Any) -> Tensor:
    a, b = map(flat, _factors(a, b))
    return _matmul(apply("conjugate", a), b)


@translates("tensordot", Gives.ARRAY)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    (a, b), axes = _factors(a, b), fixed(axes)
    a_axes, b_axes = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    return _contracted(a, b, a_axes, b_axes)


def _outer(name: str, a: Any, b: Any) -> Tensor:
    a, b = tensor_of(a), tensor_of(b)
    return apply(name, reshape(a, a.shape + (1,) * b.rank), b)


for _name in ("add", "subtract", "multiply", "divide", "maximum", "minimum", "equal", "less", "greater"):
    translates(f"{_name}.outer")(partial(_outer, _name))


@translates("outer")
def _outer_product(a: Any, b: Any) -> Tensor:
    return _outer("multiply", flat(a), flat(b))


@translates("einsum")
def _einsum(equation: Any, *operands: Any, optimize: Any = False) -> Tensor:
    require(type(equation) is str, "its subscripts are lists")
    factors = _factors(*operands)
    result = einsum(equation, factors)
    require(len(factors) > 1 or result.size != factors[0].size, "its result is a view")
    require(
        len(factors) > 1 or len(set(given := equation.split("->")[0].replace(".", ""))) == len(given),
        "it takes a diagonal",
    )
    return result
