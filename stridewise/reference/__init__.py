"""Each primitive in plain NumPy: the meaning that every other implementation is held to."""

from .._guard import import_modules_of
from .evaluate import Mismatch, compare, run
from .pieces import Liberties

__all__ = ["Liberties", "Mismatch", "compare", "run"]

import_modules_of(__name__)  # which finds each function under `@computes`
