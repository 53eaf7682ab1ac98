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
    name = getattr(function, "__name__", None)
    if name in ("erf", "expit", "softmax") and function is getattr(sys.modules.get("scipy.special"), name, None):
        return Translation(name, _softmax if name == "softmax" else partial(ufunc, function), Gives.VALUE)
    return RULES.get(function)
