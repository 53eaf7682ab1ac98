"""`sw.einsum`: `numpy.einsum`, compiled for each string of subscripts."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ..dispatch.arguments import Symbol
from ..primitives.errors import ArgumentError, ArgumentTypeError, Error
from ..primitives.tensors import Constant, view_of
from .compiled import compile

_SUBSCRIPTS_KEPT = 256


@lru_cache(maxsize=_SUBSCRIPTS_KEPT)
def _compiled_for(subscripts: str) -> Callable[..., Any]:
    """Each has its own, so that a call never looks through the traces of others."""
    return compile(np.einsum)


def einsum(subscripts: str, /, *operands: Any) -> Any:
    """`numpy.einsum`, as products of two operands at a time in a cheap order."""
    if not isinstance(subscripts, str):
        raise ArgumentTypeError(f"subscripts must be a string such as 'ij,jk->ik', not {type(subscripts).__name__}")
    if any([isinstance(each, Symbol) for each in operands]):
        return np.einsum(subscripts, *operands)
    arrays = [x if type(x) in (np.ndarray, Constant) else view_of(x, f"operand {i}") for i, x in enumerate(operands)]
    try:
        return _compiled_for(subscripts)(subscripts, *arrays)
    except Error:
        raise
    except (TypeError, ValueError) as error:
        raise (ArgumentTypeError if isinstance(error, TypeError) else ArgumentError)(f"einsum: {error}") from None
