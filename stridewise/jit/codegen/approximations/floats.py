"""What the approximations share: polynomials, and the fields of a float."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ....primitives.dtypes import DType
from ..values import Value

_LONGEST_CHAIN = 7
"""Terms. Each waits four cycles for the one before, so a longer polynomial is split into its even and odd terms."""


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest degree first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.times_plus(x, coefficient)
    return total


def polynomial(x: Value, table: Mapping[Any, Sequence[float]]) -> Value:
    """One of those in `coefficients.py`."""
    terms = table[x.dtype]
    if len(terms) <= _LONGEST_CHAIN:
        return horner(x, terms)
    square = x * x  # the first term is added last, so that only one rounding is as large as the result's
    return horner(square, terms[2::2]).times_plus(x, horner(square, terms[1::2])).times_plus(x, terms[0])


def bits_of(x: Value) -> Value:
    """As signed integers."""
    return x.bits_as(np.dtype(f"int{8 * x.dtype.itemsize}"))


def pattern(number: float, dtype: DType) -> int:
    """The bits of a positive number."""
    return int(np.array(number, dtype).view(f"int{8 * dtype.itemsize}"))


def is_between(x: Value, low: float, high: float) -> Value:
    """0 < low <= x <= high, in one comparison."""
    first, bits = pattern(low, x.dtype), bits_of(x)
    return (bits - first).within(bits.like(pattern(high, x.dtype) - first + 1))


def with_sign(x: Value, sign: Value) -> Value:
    return x.intrinsic("copysign", sign)


def nearest_power(x: Value, factor: float, scaled_by: Value | int = 0) -> tuple[Value, Value]:
    """Returns n, the integer nearest to x * factor, and 2**(n + scaled_by).

    For the exponent just below the normal range that power is 0, so clamping x there flushes without a comparison.
    """
    info, varies = np.finfo(x.dtype), isinstance(scaled_by, Value)
    # Adding this rounds to an integer, and leaves the biased exponent of the power in the low bits.
    magic = 1.5 * 2.0**info.nmant + (info.maxexp - 1) + (0 if varies else scaled_by)
    shifted = x.times_plus(factor, magic)
    return shifted - magic, (bits_of(shifted + scaled_by if varies else shifted) << info.nmant).bits_as(x.dtype)
