"""SciPy's functions that have kernels. SciPy is never imported: a caller who has one of them has done that."""

import sys
from functools import partial
from typing import Any

from ..expressions import calls
from ..expressions.tensors import Tensor
from .elementwise import apply, ufunc
from .reductions import reduced
from .registry import RULES, Gives, Translation


def _softmax(x: Any, axis: Any = None) -> Tensor:
    terms = apply("exp", apply("subtract", x, reduced("max", x, axis, keepdims=True)))
    return calls.divide(terms, reduced("sum", terms, axis, keepdims=True))


def translation_of(function: Any) -> Translation | None:
    name, special = getattr(function, "__name__", ""), sys.modules.get("scipy.special")
    if special and name in ("erf", "expit", "softmax") and function is getattr(special, name):
        rule: Any = _softmax if name == "softmax" else partial(ufunc, function)
        return Translation(name, function, rule=rule, gives=Gives.VALUE)
    return RULES.get(function)
