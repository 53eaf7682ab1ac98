"""PyTorch's symbolic sizes, which are SymPy expressions, worked out from numbers or formulas for their symbols."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from sympy import Expr, Symbol
from torch.utils._pytree import tree_leaves

from .._symbolic import as_float, maximum, minimum
from ._rules import Unsupported

SYMBOLIC = torch.SymInt, torch.SymFloat
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": lambda base, exponent: math.prod([base] * exponent),
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": maximum,
    "Min": minimum,
    "ToFloat": as_float,
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    "FloorToInt": math.floor,
    "TruncToInt": lambda number: math.floor(number) if number >= 0 else -math.floor(-number),
}
"""By the name of SymPy's class."""


def value_of(expression: Expr, symbols: Mapping[Symbol, Any]) -> Any:
    if expression.is_Number:
        return int(expression) if expression.is_Integer else float(expression)
    if expression in symbols:
        return symbols[expression]
    operation = _OPERATIONS.get(type(expression).__name__)
    if operation is None or (expression.is_Pow and not (expression.exp.is_Integer and expression.exp > 0)):
        raise Unsupported(f"the size {expression} is not followed")
    return operation(*[value_of(each, symbols) for each in expression.args])


def size_of(size: Any, symbols: Mapping[Symbol, Any]) -> Any:
    """Of a number, or of one of `SYMBOLIC`."""
    return value_of(size.node.expr, symbols) if isinstance(size, SYMBOLIC) else size


def sizes_in(example: Any) -> Iterator[Any]:
    """The symbolic ones in a node's example value, which may be a tensor, a size, or several."""
    for leaf in tree_leaves(example):
        for size in leaf.shape if isinstance(leaf, torch.Tensor) else [leaf]:
            if isinstance(size, SYMBOLIC):
                yield size


def symbols_in(example: Any) -> list[Symbol]:
    return sorted({symbol for size in sizes_in(example) for symbol in size.node.expr.free_symbols}, key=str)
