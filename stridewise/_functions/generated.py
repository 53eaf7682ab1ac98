"""A function for each definition. Type checkers read `generated.pyi`, which `python run.py regenerate` writes."""

from .making import functions_of

_FUNCTIONS = functions_of(backward=False)
globals().update(_FUNCTIONS)
__all__ = list(_FUNCTIONS)
