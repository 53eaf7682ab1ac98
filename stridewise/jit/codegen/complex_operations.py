"""The steps on complex vectors that need no approximation. They follow NumPy's formulas, and so round as it does."""

import math
import operator
from collections.abc import Callable
from functools import partial

from .values import Value, from_parts, parts_of


def _smith(divisor: Value) -> tuple[Value, Value, Value, Value]:
    """Smith's method, which squares nothing, and so overflows only near where the result does.

    Returns whether the real part is the larger, that larger part, the other over it, and |divisor|**2 over it.
    """
    real, imaginary = parts_of(divisor)
    flat = abs(real) >= abs(imaginary)
    larger, smaller = flat.choose(real, imaginary), flat.choose(imaginary, real)
    ratio = smaller / larger
    return flat, larger, ratio, larger + smaller * ratio


def divide(a: Value, b: Value) -> Value:
    (real, imaginary), (flat, larger, ratio, size) = parts_of(a), _smith(b)
    by_zero = flat & larger.equals(0)
    scale, turned_real, turned_imaginary = size.like(1) / size, real * ratio, imaginary * ratio
    quotient = (
        flat.choose(real + turned_imaginary, turned_real + imaginary) * scale,
        flat.choose(imaginary - turned_real, turned_imaginary - real) * scale,
    )
    return from_parts(*[by_zero.choose(part * math.inf, usual) for part, usual in zip(parts_of(a), quotient)])


def reciprocal(z: Value) -> Value:
    flat, _, ratio, size = _smith(z)
    return from_parts(flat.choose(1, ratio) / size, -flat.choose(ratio, 1) / size)


def _either_part(test: Callable[[Value], Value], z: Value) -> Value:
    return operator.or_(*map(test, parts_of(z)))


is_nan = partial(_either_part, lambda x: x.differs(x))
is_infinite = partial(_either_part, lambda x: abs(x).equals(math.inf))


def is_finite(z: Value) -> Value:
    return operator.and_(*[abs(part) < math.inf for part in parts_of(z)])


def compare(symbol: str, a: Value, b: Value) -> Value:
    """By the real parts, and where those are equal by the imaginary ones."""
    (a_real, a_imaginary), (b_real, b_imaginary) = parts_of(a), parts_of(b)
    if symbol == "!=":
        return a_real.differs(b_real) | a_imaginary.differs(b_imaginary)
    by_imaginary = a_real.equals(b_real) & a_imaginary.compare(symbol, b_imaginary)
    if symbol == "==":
        return by_imaginary
    by_real = a_real.compare(symbol[0], b_real) & a_imaginary.equals(a_imaginary) & b_imaginary.equals(b_imaginary)
    return by_real | by_imaginary


def _conjugate(z: Value) -> Value:
    reals = z.as_reals()
    return reals.shuffle([lane + lane % 2 * reals.lanes for lane in range(reals.lanes)], -reals).as_complex()


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "divide": divide,
    "divide_by": divide,
    "reciprocal": reciprocal,
    "maximum": lambda a, b: (is_nan(a) | compare(">=", a, b)).choose(a, b),
    "minimum": lambda a, b: (is_nan(a) | compare("<=", a, b)).choose(a, b),
    "fmax": lambda a, b: (is_nan(b) | compare(">=", a, b)).choose(a, b),
    "fmin": lambda a, b: (is_nan(b) | compare("<=", a, b)).choose(a, b),
    "round": lambda z: z.as_reals().intrinsic("rint").as_complex(),
    "conjugate": _conjugate,
    "real": lambda z: parts_of(z)[0],
    "imag": lambda z: parts_of(z)[1],
    "isnan": is_nan,
    "isinf": is_infinite,
    "isfinite": is_finite,
}
"""Where the code for real numbers does not serve."""
