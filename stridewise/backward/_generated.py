"""A function for each backward definition. Type checkers read the stub, which `python run.py regenerate` writes."""

from .._functions.making import functions_of

_FUNCTIONS = functions_of(backward=True)
globals().update(_FUNCTIONS)
__all__ = list(_FUNCTIONS)
