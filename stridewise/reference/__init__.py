"""Each primitive in plain NumPy: the meaning that every other implementation is held to."""

from .evaluate import Liberties, Mismatch, compare, run

__all__ = ["Liberties", "Mismatch", "compare", "run"]
