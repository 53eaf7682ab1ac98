"""Arithmetic on small tensors whose elements are formulas of the inputs' sizes, such as the results of Shape.

Such elements are held in arrays of Python objects. An operation that has no rule here, or whose rule returns None,
is not folded, and becomes a step of each run.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._symbolic import Formula, as_float, choose, maximum, minimum, square_root, type_of
from ...primitives.dtypes import BOOL, FLOAT32, FLOAT64, DType

LARGEST_FLOAT = 2.0**60
"""The limit on the magnitude of a float in a formula. It also keeps out infinities and NaN."""


def divide_towards_zero(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not b.all():
        raise ZeroDivisionError("integer division by zero")
    return (a - np.fmod(a, b)) // b


def _quotient(a: int, b: int) -> int:
    """Rounded towards zero."""
    return a // b if (a >= 0) == (b > 0) else -(-a // b)


def _integers_only(function: Callable[[int, int], int]) -> Callable[[Any, Any], int | None]:
    return lambda a, b: function(a, b) if type_of(a) is not float and b != 0 else None


def _truncated(number: Any) -> int:
    return math.floor(number) if number >= 0 else math.ceil(number)


_ELEMENT_RULES: dict[Any, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda a, b: a / b if b != 0 else None,
    "minimum": minimum,
    "maximum": maximum,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "where": lambda condition, a, b: choose(condition != 0, a, b),
    "negative": operator.neg,
    "abs": lambda x: maximum(x, -x) + 0,  # adding 0 turns -0.0 into 0.0
    "sqrt": lambda x: square_root(x) if x >= 0 else None,
    "reciprocal": lambda x: 1 / x if x != 0 else None,
    "logical_and": lambda a, b: minimum(a != 0, b != 0),
    "logical_or": lambda a, b: maximum(a != 0, b != 0),
    "logical_xor": lambda a, b: (a != 0) != (b != 0),
    "logical_not": lambda x: x == 0,
    "isnan": lambda x: False,
    "isinf": lambda x: False,
    "floor": math.floor,
    "ceil": math.ceil,
    "floor_divide": _integers_only(operator.floordiv),
    "remainder": _integers_only(operator.mod),
    "fmod": _integers_only(lambda a, b: a - _quotient(a, b) * b),
    divide_towards_zero: _integers_only(_quotient),
    np.ndarray.astype: lambda x: x,
}
"""Keyed by a tensor's `op`, or for a "numpy" tensor by its function. A rule returns None if it cannot fold."""
_FOLDS = {"sum": "add", "prod": "multiply", "min": "minimum", "max": "maximum"}
"""The element rule that each reduction repeats."""


def objects(numbers: Sequence[Any], shape: Sequence[int]) -> np.ndarray:
    return np.fromiter(numbers, object, len(numbers)).reshape(shape)


def converted(number: Any, dtype: DType) -> Any:
    """`number` converted to `dtype` as in C, or None if it is out of range or the type is not supported."""
    if number is None or dtype == BOOL:
        return None if number is None else number != 0
    if dtype.kind == "f":
        number = as_float(number)
        if dtype not in (FLOAT32, FLOAT64) or not -LARGEST_FLOAT < number < LARGEST_FLOAT:
            return None
        if dtype == FLOAT64:
            return number
        return number.trace.apply("to_single", number) if isinstance(number, Formula) else float(np.float32(number))
    number = _truncated(number) if type_of(number) is float else number + 0  # a truth value becomes 0 or 1
    return number if dtype.kind in "iu" and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max else None


def computed(operation: Any, params: Any, arrays: list[np.ndarray], dtype: DType) -> list[Any] | None:
    """The result's elements in C order, or None if the operation cannot be folded."""
    if not all(isinstance(each, Formula) or abs(each) < LARGEST_FLOAT for x in arrays for each in x.flat):
        return None
    if operation == "reorder" and (dtype.kind == "f" or all(type_of(each) is not float for each in arrays[0].flat)):
        results = list(arrays[0].flat)
    elif operation == "reduce" and arrays[0].ndim == 1 and arrays[0].size:
        rounds_midway = dtype.kind != "i" and params.get("op") not in ("min", "max")
        rule = None if rounds_midway else _ELEMENT_RULES.get(_FOLDS.get(params.get("op")))
        results = [rule and functools.reduce(rule, arrays[0].flat)] if params.get("axis") != () else [None]
    elif rule := _ELEMENT_RULES.get(operation):
        results = [rule(*elements) for elements in zip(*[x.flat for x in np.broadcast_arrays(*arrays)])]
    else:
        return None
    results = [converted(each, dtype) for each in results]
    return None if any(each is None for each in results) else results
