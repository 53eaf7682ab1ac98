"""Each primitive in plain NumPy: the meaning that every other implementation is held to."""

from .evaluate import Mismatch, compare, run

__all__ = ["Mismatch", "compare", "run"]
