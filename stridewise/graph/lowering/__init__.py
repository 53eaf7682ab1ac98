"""The second pass: turns each node into expressions.

The modules have ONNX's operators, and our own primitives. Importing one registers its lowerings.
"""

from ..._guard import import_modules_of
from .registry import LOWERINGS, why_not_lowered

__all__ = ["LOWERINGS", "why_not_lowered"]

import_modules_of(__name__)
