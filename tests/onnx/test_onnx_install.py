"""`install`, each time in a process of its own."""

import importlib.util
import os
import subprocess
import sys

import pytest
from helpers import ROOT

HEAD = """
import importlib, importlib.metadata, importlib.util, sys
import numpy as np, onnx, onnx.parser
import stridewise.onnx as ours
model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 17]>
    g (float[n, 2] x) => (float[n, 1] y) <float[2, 1] w = {1, 2}> {y = MatMul(x, w)}''')
feeds = {"x": np.ones((1, 2), np.float32)}
"""
WITHOUT_THE_REAL_ONE = """
from importlib.machinery import PathFinder
find, list_all = PathFinder.find_spec, PathFinder.find_distributions
PathFinder.find_spec = lambda name, *more: None if name == "onnxruntime" else find(name, *more)
PathFinder.find_distributions = lambda *given: (x for x in list_all(*given) if x.name != "onnxruntime")
assert importlib.util.find_spec("onnxruntime") is None
"""
INSTALL = """
ours.install()
finders = list(sys.meta_path)
ours.install()
assert sys.meta_path == finders
import onnxruntime, onnxruntime.backend, onnxruntime.capi._pybind_state as C
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession, OrtValue
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, SessionOptions
from stridewise.onnx.capi.onnxruntime_pybind11_state import Fail
assert onnxruntime is ours and InferenceSession is ours.InferenceSession and C.Fail is Fail
assert C.get_available_providers() == ["CPUExecutionProvider"]
assert importlib.util.find_spec("onnxruntime") and importlib.util.find_spec("onnxruntime.capi._pybind_state")
assert importlib.util.find_spec("onnxruntime.training") is None and not hasattr(onnxruntime, "training")
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__ == "1.32.0"
assert not list(importlib.metadata.distributions(name="onnxruntime-gpu"))
assert importlib.metadata.version("numpy") == np.__version__
assert onnxruntime.backend.run(model, feeds)[0] == 3
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert TypeHelper.ort_type_to_numpy_type("tensor(float)") is np.float32
"""
needs_the_real_one = pytest.mark.skipif(not importlib.util.find_spec("onnxruntime"), reason="needs onnxruntime")


def run(program, folder):
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "STRIDEWISE_IMPLS": "-jit"}
    command = [sys.executable, "-c", HEAD + program]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_without_the_real_package(tmp_path):
    run(WITHOUT_THE_REAL_ONE + INSTALL + "assert not importlib.util.find_spec('onnxruntime.quantization')", tmp_path)


@needs_the_real_one
def test_after_the_real_package_whose_tools_then_use_our_sessions(tmp_path):
    before = "import onnxruntime as real, onnxruntime.quantization\n"
    after = """
from onnxruntime import quantization
assert quantization.calibrate.onnxruntime is ours
batches = iter([feeds, None])
reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda self: next(batches)})()
quantization.quantize_static(model, "small.onnx", reader, reduce_range=True)  # or its sums saturate without VNNI
for runtime in (real, ours):
    assert abs(runtime.InferenceSession("small.onnx").run(None, feeds)[0] - 3) < 0.05
"""
    run(before + INSTALL.partition("from onnxruntime.transformers")[0] + after, tmp_path)
