"""A function for each definition. Type checkers read `generated.pyi`, which `python run.py regenerate` writes."""

from .making import FUNCTIONS

globals().update({function.__name__: function for function in FUNCTIONS})
__all__ = [function.__name__ for function in FUNCTIONS]
