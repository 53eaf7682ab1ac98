"""ATen's operators as expressions. `registry.py` has the conventions."""

from ..._guard import import_modules_of
from .registry import RULES, UNREAD, Result, Unsupported, dtype_of

import_modules_of(__name__)

__all__ = ["RULES", "UNREAD", "Result", "Unsupported", "dtype_of"]
