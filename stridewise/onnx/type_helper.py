"""Stands for `onnxruntime.transformers.io_binding_helper` where the real package is absent.

These two conversions are all that optimum needs of that package's tools to run a model.
"""

import importlib
from typing import Any

from .files import dtype_of
from .package import onnx


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        """From a name such as "tensor(float)"."""
        return dtype_of(onnx.TensorProto.DataType.Value(ort_type.removeprefix("tensor(")[:-1].upper())).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), TypeHelper.ort_type_to_numpy_type(ort_type).__name__)
