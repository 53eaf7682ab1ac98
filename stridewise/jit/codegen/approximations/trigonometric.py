"""sin, cos and tan. They write x as n pi/2 + r with |r| <= pi/4, which is exact to the last bits of r for any x."""

import math
from functools import partial

import numpy as np

from ....primitives.dtypes import FLOAT32, FLOAT64, INT64, UINT8, DType
from ..builder import Builder
from ..conversion import convert
from ..values import ADDRESS, Value, ir, ir_type
from .coefficients import COS, HALF_PI, SIN, TWO_OVER_PI
from .floats import bits_of, polynomial

_LARGEST_ORDINARY = {FLOAT32: 2.0**18, FLOAT64: 2.0**40}
"""Up to here, the rounding of 2/pi leaves r within the polynomials' range, and three floats hold enough of pi."""
_WINDOW_BITS, _PIECE_BITS = 192, 42
_LEADING_ZEROS = 8
"""Bytes before the point of 2/pi, where the window of the least huge float32 starts."""


def _window(k: Builder, bits_after_point: Value) -> Value:
    """The address of the bits of 2/pi that end there, as a little-endian integer. It is a multiple of 8."""
    digits = bytearray(bytes.fromhex(TWO_OVER_PI)[::-1] + bytes(_LEADING_ZEROS))
    type_ = ir.ArrayType(ir_type(UINT8), len(digits))
    table = ir.GlobalVariable(k.module, type_, k.module.get_unique_name("two_over_pi"))
    table.initializer, table.global_constant, table.linkage = type_(digits), True, "private"
    table.type = ir_type(ADDRESS)
    return Value(k.code, table, ADDRESS) + (len(TWO_OVER_PI) // 2 - (bits_after_point >> 3))


def _reduce_exactly(k: Builder, x: Value) -> tuple[Value, Value]:
    """n modulo 4, and r, for one float64. This is Payne and Hanek's method.

    x is an integer m times 2**e. In x 2/pi, the early bits of 2/pi only add multiples of 4 and the late ones are
    negligible. So m times a window of them, as integers that wrap, gives two bits of n and then the fraction.
    """
    bits, wide = bits_of(x), ir.IntType(_WINDOW_BITS)
    window_end = ((bits >> 52) & 2047) - 1075 + (_WINDOW_BITS - 2)
    size = ((bits & (2**52 - 1)) | 2**52) << (window_end & 7)  # so that the window starts on a byte
    window = k.code.load(_window(k, window_end).raw, align=1, typ=wide)
    product = k.code.mul(window, k.code.sext((x < 0).choose(-size, size).raw, wide))

    def word(skipped: int) -> Value:
        top = k.code.lshr(product, wide(_WINDOW_BITS - 64 - skipped))
        return Value(k.code, k.code.trunc(top, ir_type(INT64)), INT64)

    # The first piece is signed, which takes the fraction from the nearest integer.
    pieces = [word(2 + i * _PIECE_BITS) >> (64 - _PIECE_BITS) for i in range(3)]
    pieces[1:] = [each & (2**_PIECE_BITS - 1) for each in pieces[1:]]
    first, second, third = [convert(each, FLOAT64) * 2.0 ** (-_PIECE_BITS * i) for i, each in enumerate(pieces, 1)]
    high, (half_pi, rest_of_half_pi, _) = first + second, HALF_PI[FLOAT64]
    low = (first - high) + second + third
    return (word(0) + 2**61) >> 62, high.times_plus(half_pi, low.times_plus(half_pi, high * rest_of_half_pi))


def _reduce_huge_lanes(dtype: DType, k: Builder) -> None:
    """A function of three arrays, x, n and r, and of their size in bytes. It corrects n and r where x is huge."""
    xs, ns, rs, size = k.parameters
    with k.loop(0, size, dtype.itemsize) as at:
        x = k.load(xs + at, dtype)
        with k.when((abs(x) > _LARGEST_ORDINARY[dtype]) & (abs(x) < math.inf)):
            n, r = _reduce_exactly(k, convert(x, FLOAT64))
            k.store(ns + at, convert(n, bits_of(x).dtype))
            k.store(rs + at, convert(r, dtype))


def _reduced(k: Builder, x: Value) -> tuple[Value, Value, Value]:
    """Integers whose last two bits are those of n, then sin(r) and cos(r)."""
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = x.times_plus(2 / math.pi, magic)
    whole, r, n = shifted - magic, x, bits_of(shifted)
    for piece in HALF_PI[x.dtype]:
        r = whole.times_plus(-piece, r)

    def exactly() -> list[Value]:
        size = max(x.lanes, 1) * x.dtype.itemsize
        arrays = [k.stack(size) for _ in range(3)]
        for array, value in zip(arrays, (x, n, r)):
            k.store(array, value)
        helper = k.helper(f"reduce_{x.dtype}", [*[ADDRESS] * 3, INT64], partial(_reduce_huge_lanes, x.dtype))
        k.call(helper, *arrays, size)
        return [k.load(array, value.dtype, x.lanes) for array, value in zip(arrays[1:], (n, r))]

    n, r = k.patched([n, r], abs(x) > _LARGEST_ORDINARY[x.dtype], exactly)
    square = r * r
    cube = r.times_plus(square, 0)  # never -0, which makes sin(-0) come out as -0
    return n, cube.times_plus(polynomial(square, SIN), r), square.times_plus(polynomial(square, COS), 1)


def _negated_if(x: Value, n: Value, bit: int) -> Value:
    sign = 8 * x.dtype.itemsize - 1
    return (bits_of(x) ^ ((n << (sign - bit)) & -(1 << sign))).bits_as(x.dtype)


def sine_and_cosine(k: Builder, x: Value) -> tuple[Value, Value]:
    n, sine, cosine = _reduced(k, x)
    even = (n & 1).equals(0)
    return _negated_if(even.choose(sine, cosine), n, bit=1), _negated_if(even.choose(cosine, sine), n + 1, bit=1)


def sin(k: Builder, x: Value) -> Value:
    return sine_and_cosine(k, x)[0]


def cos(k: Builder, x: Value) -> Value:
    return sine_and_cosine(k, x)[1]


def tan(k: Builder, x: Value) -> Value:
    n, sine, cosine = _reduced(k, x)
    even = (n & 1).equals(0)
    return even.choose(sine, -cosine) / even.choose(cosine, sine)
