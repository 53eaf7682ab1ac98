"""Numbers that remember how they were computed, and the trace that collects the branches taken on them."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from . import polynomials
from .polynomials import Polynomial

LIMIT = 2**62
"""Integer formulas stay within this on either side. A larger one is pinned, and Python computes it."""
_MOST_TERMS = 16
"""A product that would have more is not multiplied out."""


def _single(number: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(number))


OPERATIONS: dict[str, Callable[..., Any]] = {
    "multiply_add": lambda a, b, c: a * b + c,
    "quotient": operator.floordiv,
    "remainder": operator.mod,
    "minimum": min,
    "maximum": max,
    "gcd": math.gcd,
    "less": operator.lt,
    "at_most": operator.le,
    "equal": operator.eq,
    "differs": operator.ne,
    "choose": lambda condition, a, b: a if condition else b,
    "to_real": float,
    "floor": math.floor,
    "real_add": operator.add,
    "real_subtract": operator.sub,
    "real_multiply": operator.mul,
    "real_divide": operator.truediv,
    "real_root": math.sqrt,
    "real_less": operator.lt,
    "real_at_most": operator.le,
    "real_equal": operator.eq,
    "real_differs": operator.ne,
    "to_single": _single,
    "single_bits": lambda number: struct.unpack("=I", struct.pack("=f", _single(number)))[0],
}
"""All that formulas are made of. `jit/runtime/tape.py` has the same in machine code."""


class Trace:
    """The variables of one run of planning code, and what that code has assumed about them."""

    def __init__(self, exact: bool) -> None:
        self.exact = exact
        """Whether the code must decide just as it would for plain numbers; see `rarely` and `typical`."""
        self.guards: list[tuple[Any, Any]] = []
        """Pairs that must be equal, in the order in which they were relied on."""
        self.atoms: list[Size] = []
        """The factors of polynomials: variables, and results of operations other than +, - and *."""
        self.memo: dict[Hashable, Any] = {}
        """Results that have been worked out under these guards."""
        self.culprit: Any = None
        """What is being traced now, such as a graph's node. The owner of the trace sets it."""
        self.pinned_by: list[Any] = []
        """What `culprit` was at each pin, so that `explain` can say what needs a plan for each size."""

    def variable(self, value: float, low: int = -LIMIT, high: int = LIMIT) -> Any:
        """An integer is guarded to lie in the range."""
        if isinstance(value, float):
            return Real(self, "variable", (), value)
        variable = self._atom("variable", (), value, low=low, high=high)
        for ordered in ((low, variable), (variable, high)):
            self.guards.append((self._atom("at_most", ordered, True, low=1, high=1), True))
        return variable

    def _atom(self, op: str, operands: tuple[Any, ...], value: int, *, low: int, high: int) -> Size:
        monomial = (len(self.atoms),)
        atom = self.memo[(monomial, 1),] = Size(self, op, operands, value, low=low, high=high, terms={monomial: 1})
        self.atoms.append(atom)
        return atom

    def apply(self, op: str, *operands: Any, low: int = -LIMIT, high: int = LIMIT) -> Any:
        """One of `OPERATIONS`. An integer result is known to lie in the range."""
        key = op, *[each.key if isinstance(each, Formula) else repr(each) for each in operands]
        if (result := self.memo.get(key)) is None:
            value = OPERATIONS[op](*[each.value if isinstance(each, Formula) else each for each in operands])
            if isinstance(value, float):
                result = Real(self, op, operands, value)
            elif all([type(each) is not int or abs(each) <= LIMIT for each in (value, *operands)]):
                result = value if low == high else self._atom(op, operands, value, low=low, high=high)
            else:
                result = OPERATIONS[op](*[each.pin() if isinstance(each, Formula) else each for each in operands])
            self.memo[key] = result
        return settled(result)

    def size(self, terms: Polynomial) -> Any:
        """The formula for a polynomial in the atoms, or its value if that cannot vary."""
        key = tuple(sorted(terms.items()))
        if (size := self.memo.get(key)) is None:
            value = low = high = magnitude = 0
            for monomial, term in key:
                least = most = term
                for atom in map(self.atoms.__getitem__, monomial):
                    corners = least * atom.low, least * atom.high, most * atom.low, most * atom.high
                    term, least, most = term * atom.value, min(corners), max(corners)
                value, low, high, magnitude = value + term, low + least, high + most, magnitude + abs(term)
            if low == high:
                return value
            if max(magnitude, *map(abs, terms.values())) > LIMIT:
                for monomial in terms:
                    for number in monomial:
                        self.atoms[number].pin()
                return value
            size = self.memo[key] = Size(
                self, "polynomial", key, value, low=max(low, -LIMIT), high=min(high, LIMIT), terms=terms
            )
        return settled(size)


class Formula:
    __slots__ = ("key", "op", "operands", "trace", "value")
    __array_ufunc__ = None  # so that NumPy's scalars leave arithmetic to the methods here

    def __init__(self, trace: Trace, op: str, operands: tuple[Any, ...], value: Any) -> None:
        self.trace, self.op, self.operands, self.value, self.key = trace, op, operands, value, object()

    def pin(self) -> Any:
        """Its value, to which the trace is now restricted."""
        self.trace.guards.append((self, self.value))
        self.trace.pinned_by.append(self.trace.culprit)
        return self.value

    def __hash__(self) -> int:
        """By identity, so a dict misses a key of equal value. Plain numbers would hit, so an exact trace refuses."""
        if self.trace.exact:
            raise TypeError("a run-time size must be pinned before it can be a key")
        return id(self) >> 4

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __int__(self) -> int:
        return int(self.pin())

    def __float__(self) -> float:
        return float(self.pin())

    def __bool__(self) -> bool:
        return bool(self != 0)

    def _real(self, op: str, other: Any, reflected: bool = False) -> Any:
        if not isinstance(other, int | float | Formula | np.integer | np.floating):
            return NotImplemented
        a, b = [as_float(each) for each in ((other, self) if reflected else (self, other))]
        if op == "real_divide" and not b:
            raise ZeroDivisionError("division by zero")
        return self.trace.apply(op, a, b, low=0, high=1)

    def _arithmetic(self, op: str, other: Any, reflected: bool = False) -> Any:
        return self._real(f"real_{op}", other, reflected)

    def __add__(self, other: Any) -> Any:
        return self._arithmetic("add", other)

    def __mul__(self, other: Any) -> Any:
        return self._arithmetic("multiply", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Any:
        return self._arithmetic("subtract", other)

    def __rsub__(self, other: Any) -> Any:
        return self._arithmetic("subtract", other, reflected=True)

    def __neg__(self) -> Any:
        return self * -1

    def __truediv__(self, other: Any) -> Any:
        return self._real("real_divide", other)

    def __rtruediv__(self, other: Any) -> Any:
        return self._real("real_divide", other, reflected=True)

    def __lt__(self, other: Any) -> Any:
        return self._arithmetic("less", other)

    def __le__(self, other: Any) -> Any:
        return self._arithmetic("at_most", other)

    def __gt__(self, other: Any) -> Any:
        return self._arithmetic("less", other, reflected=True)

    def __ge__(self, other: Any) -> Any:
        return self._arithmetic("at_most", other, reflected=True)

    def __eq__(self, other: object) -> Any:
        return self._arithmetic("equal", other)

    def __ne__(self, other: object) -> Any:
        return self._arithmetic("differs", other)


class Real(Formula):
    """A Python float."""

    __slots__ = ()

    def __floor__(self) -> Any:
        return self.trace.apply("floor", self)

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def __mod__(self, other: Any) -> float:
        return self.pin() % other


class Size(Formula):
    """A Python integer. The outcome of a comparison is one too, whose value is a bool."""

    __slots__ = ("high", "low", "terms")

    def __init__(
        self, trace: Trace, op: str, operands: tuple[Any, ...], value: int, *, low: int, high: int, terms: Polynomial
    ) -> None:
        super().__init__(trace, op, operands, value)
        self.low, self.high, self.terms = low, high, terms
        """Its range, and a polynomial that equals it, wherever the guards so far hold."""

    def pin(self) -> Any:
        if self.low < self.high:
            self.low = self.high = super().pin()
        return self.value

    def __index__(self) -> int:
        return int(self.pin())

    def __bool__(self) -> bool:
        if type(self.value) is not bool:
            return bool(self != 0)
        if self.low < self.high:
            self.trace.guards.append((self, self.value))
            self.low = self.high = self.value
            if self.op in _NEGATIONS:
                _narrow(self.op, self.operands[0], self.operands[1], holds=self.value)
        return self.value

    def _arithmetic(self, op: str, other: Any, reflected: bool = False) -> Any:
        if type(other) is not Size and type(other) is not int:
            if not isinstance(other, int | np.integer | np.bool_):
                return self._real(f"real_{op}", other, reflected)
            other = int(other)
        memo, key = self.trace.memo, (op, self.key, other if type(other) is int else other.key, reflected)
        if (result := memo.get(key)) is None:
            a, b = (other, self) if reflected else (self, other)
            result = memo[key] = _INTEGER_RULES.get(op, _comparison)(self.trace, op, a, b)
        return settled(result)

    def __floordiv__(self, other: Any) -> Any:
        return self._arithmetic("quotient", operator.index(other) if type(other) is not Size else other)

    def __rfloordiv__(self, other: int) -> Any:
        return self._arithmetic("quotient", operator.index(other), reflected=True)

    def __mod__(self, other: Any) -> Any:
        return self._arithmetic("remainder", operator.index(other) if type(other) is not Size else other)

    def __rmod__(self, other: int) -> Any:
        return self._arithmetic("remainder", operator.index(other), reflected=True)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __or__(self, bit: int) -> Any:
        """Sets one bit, as `schedule.odd_lines` does."""
        assert bit > 0 and bit.bit_count() == 1
        return self + (1 - self // bit % 2) * bit

    def __abs__(self) -> Any:
        if self.low >= 0 or self.high <= 0:
            return self if self.low >= 0 else -self
        return self.trace.apply("maximum", self, -self, low=0)

    def __floor__(self) -> Any:
        return self

    __ceil__ = __floor__


def settled(number: Any) -> Any:
    """A plain number, if the guards so far leave it only one value."""
    return number.value if type(number) is Size and number.low == number.high else number


def as_float(number: Any) -> Any:
    """`float`, without pinning."""
    if type(number) is Size:
        return number.trace.apply("to_real", number) if number.low < number.high else float(number.value)
    return number if type(number) is Real else float(number)


def bounds(number: Any) -> tuple[int, int]:
    return (number.low, number.high) if type(number) is Size else (number, number)


def _terms(number: Any) -> Polynomial:
    if type(number) is Size:
        return number.terms if number.low < number.high else polynomials.constant(int(number.value))
    return polynomials.constant(number)


def _sum(trace: Trace, op: str, a: Any, b: Any) -> Any:
    return trace.size(polynomials.plus(_terms(a), _terms(b), 1 if op == "add" else -1))


def _product(trace: Trace, op: str, a: Any, b: Any) -> Any:
    if len(_terms(a)) * len(_terms(b)) <= _MOST_TERMS:
        return trace.size(polynomials.times(_terms(a), _terms(b)))
    return trace.apply("multiply_add", a, b, 0, low=0 if min(bounds(a)[0], bounds(b)[0]) >= 0 else -LIMIT)


def _division(trace: Trace, op: str, a: Any, b: Any) -> Any:
    """Rounds down, as Python does."""
    if not b > 0:
        if b == 0:
            raise ZeroDivisionError("integer division or modulo by zero")
        return -a // -b if op == "quotient" else -(-a % -b)
    least, most = bounds(b)
    least, whole = max(least, 1), 0
    if least == most:
        quotient, rest = polynomials.split_multiples(_terms(a), least)
        whole, a, b = trace.size(quotient), trace.size(rest), least
    elif (exact := polynomials.exact_quotient(_terms(a), b.terms)) is not None:
        return trace.size(exact) if op == "quotient" else 0
    low, high = bounds(a)
    fewest, largest = min(low // least, low // most), max(high // least, high // most)
    if fewest == largest:
        return whole + fewest if op == "quotient" else a - fewest * b
    if op == "remainder":
        return trace.apply(op, a, b, low=0, high=most - 1)
    return whole + trace.apply(op, a, b, low=fewest, high=largest)


_INTEGER_RULES = {"add": _sum, "subtract": _sum, "multiply": _product, "quotient": _division, "remainder": _division}
_NEGATIONS = {"less": "at_most", "at_most": "less", "equal": "differs", "differs": "equal"}
"""What holds of (b, a) when a comparison of (a, b) fails."""


def gap_between(a: Any, b: Any) -> tuple[int, int]:
    """The range of b - a."""
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    low, high = b_low - a_high, b_high - a_low
    if type(a) is Size and type(b) is Size and low <= 0 <= high:
        if not a.terms.keys().isdisjoint(b.terms):
            least, most = bounds(b - a)
            low, high = max(low, least), min(high, most)
        for lesser, greater, ordered in ((a, b, True), (b, a, False)):
            if (lesser.op == "minimum" and any([each is greater for each in lesser.operands])) or (
                greater.op == "maximum" and any([each is lesser for each in greater.operands])
            ):
                low, high = (max(low, 0), high) if ordered else (low, min(high, 0))
    return low, high


def _comparison(trace: Trace, op: str, a: Any, b: Any) -> Any:
    low, high = gap_between(a, b)
    holds = OPERATIONS[op]
    # The outcome is known if it is the same at both ends of the range of b - a, and at its point nearest to 0.
    if holds(0, low) == holds(0, high) == holds(0, min(max(0, low), high)):
        return holds(0, low)
    return trace.apply(op, a, b, low=0, high=1)


def _narrow(op: str, a: Any, b: Any, holds: bool) -> None:
    """Tightens the ranges of `a` and `b`, now that a guard has fixed the outcome of comparing them."""
    op, a, b = (op, a, b) if holds else (_NEGATIONS[op], b, a)
    orders = {"less": [(a, b, 1)], "at_most": [(a, b, 0)], "equal": [(a, b, 0), (b, a, 0)], "differs": []}[op]
    for lesser, greater, gap in orders:
        if type(lesser) is Size:
            lesser.high = min(lesser.high, bounds(greater)[1] - gap)
        if type(greater) is Size:
            greater.low = max(greater.low, bounds(lesser)[0] + gap)
    if op == "equal" and type(a) is Size and type(b) is Size:  # give both one polynomial, so that a - b is 0
        a.terms = b.terms = min(a.terms, b.terms, key=lambda terms: max(map(max, filter(None, terms))))
    for size, other in ((a, b), (b, a)) if op == "differs" else ():
        if type(size) is Size and type(other) is int:
            size.low, size.high = size.low + (size.low == other), size.high - (size.high == other)
