"""Draws models at random, and compares our results with ONNX Runtime's.

Each module here registers families of models. tests/onnx/test_differential.py runs a few of each, and
scripts/differential.py many.
"""

from stridewise._guard import import_modules_of

from .judging import FAILURES, FAMILIES, verdicts

__all__ = ["FAILURES", "FAMILIES", "verdicts"]

import_modules_of(__name__)
