"""Ways to compute with sizes that leave no guard."""

import math
import operator
from collections.abc import Callable
from typing import Any

from .formulas import Formula, Real, Size, as_float, bounds, gap_between, settled

_TYPICAL = 1009
"""Stands for any size that is not small. It is a prime, so that it fills no tile by luck."""


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false`, for two numbers and the outcome of a comparison."""
    if type(condition) is not Size or condition.low == condition.high or same(if_true, if_false):
        return if_true if same(if_true, if_false) or condition else if_false
    if float in (type_of(if_true), type_of(if_false)):
        return condition.trace.apply("choose", condition, as_float(if_true), as_float(if_false))
    ends = *bounds(if_true), *bounds(if_false)
    return condition.trace.apply("choose", condition, if_true, if_false, low=min(ends), high=max(ends))


def _extreme(op: str, plain: Callable[..., Any], numbers: tuple[Any, ...]) -> Any:
    a = numbers[0]
    for b in numbers[1:]:
        if not isinstance(a, Formula) and not isinstance(b, Formula):
            a = plain(a, b)
        elif float in (type_of(a), type_of(b)):
            a = choose(b < a if plain is min else a < b, b, a)
        else:
            low, high = gap_between(a, b)
            if low >= 0 or high <= 0:
                a = a if (low >= 0) == (plain is min) else b
            else:
                low, high = map(plain, bounds(a), bounds(b))
                a = (a if type(a) is Size else b).trace.apply(op, a, b, low=low, high=high)
    return a


def minimum(*numbers: Any) -> Any:
    return _extreme("minimum", min, numbers)


def maximum(*numbers: Any) -> Any:
    return _extreme("maximum", max, numbers)


def gcd(a: Any, b: Any) -> Any:
    """Of positive integers."""
    a, b = settled(a), settled(b)
    if type(a) is not Size and type(b) is not Size:
        return math.gcd(a, b)
    return (a if type(a) is Size else b).trace.apply("gcd", a, b, low=1, high=min(bounds(a)[1], bounds(b)[1]))


def square_root(number: Any) -> Any:
    number = as_float(number)
    return number.trace.apply("real_root", number) if type(number) is Real else math.sqrt(number)


def highest(size: Any) -> int:
    """The most that it can be."""
    return bounds(size)[1]


def surely(condition: Any) -> bool:
    """Whether it holds for all sizes. The code for "no" must be right in any case, and give the same bits."""
    condition = settled(condition)
    return not isinstance(condition, Formula) and bool(condition)


def possibly(condition: Any) -> bool:
    """Whether it may hold for some size. The code for "yes" must be right in any case, and give the same bits."""
    condition = settled(condition)
    return isinstance(condition, Formula) or bool(condition)


def rarely(condition: Any) -> bool:
    """Tests for a corner case, such as a size of 1, where the code for "no" is right too but may give other bits.

    An exact trace branches on it, with a guard. Any other answers as `surely` does, so that one plan serves both cases.
    """
    return surely(condition) if isinstance(condition, Formula) and not condition.trace.exact else bool(condition)


def same(a: Any, b: Any) -> bool:
    """Whether two numbers, or two sequences of them, are surely equal."""
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    return a is b or surely(settled(a) == settled(b))  # `==` alone remembers its answer from before any later guard


def typical(size: Any) -> Any:
    """For a choice that affects only speed, such as a layout: what the size is when no variable is small.

    An exact trace gets the size itself.
    """
    if type(size) is not Size or size.trace.exact:
        return size
    atoms = size.trace.atoms
    return sum(
        math.prod([min(max(_TYPICAL, atoms[each].low), atoms[each].high) for each in monomial], start=coefficient)
        for monomial, coefficient in size.terms.items()
    )


def type_of(number: Any) -> type:
    return int if type(number) is Size else float if type(number) is Real else type(number)


def has_formulas(thing: Any) -> bool:
    """Whether a number may vary, or one in nested tuples and lists does."""
    if isinstance(thing, tuple | list):
        return any([type(each) is not int and has_formulas(each) for each in thing])
    return isinstance(settled(thing), Formula)


def _replaced(thing: Any, number: Callable[[Formula], Any]) -> Any:
    """Goes through nested tuples, lists, and objects that give the `_parts` that they are made from."""
    if isinstance(thing, Formula):
        return number(thing)
    if isinstance(thing, tuple | list):
        parts = [each if type(each) is int else _replaced(each, number) for each in thing]
        return thing if all(map(operator.is_, parts, thing)) else getattr(thing, "_make", type(thing))(parts)
    return type(thing)(*_replaced(thing._parts(), number)) if hasattr(thing, "_parts") else thing


def pinned(thing: Any) -> Any:
    """With each formula in it replaced by its value, to which the trace is then restricted."""
    return _replaced(thing, lambda formula: formula.pin())


def traced_values(thing: Any) -> Any:
    """With each formula in it replaced by its value in the traced call. Leaves no guard."""
    return _replaced(thing, lambda formula: formula.value)
