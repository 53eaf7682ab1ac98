"""Classical machine learning: the domain ai.onnx.ml, and those of ONNX Runtime's operators that skl2onnx writes."""

from ...._guard import import_modules_of

import_modules_of(__name__)
