"""Writes small ONNX models, with their feeds, in a few lines."""

import functools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from stridewise.onnx import GraphOptimizationLevel, InferenceSession, SessionOptions

AS_WRITTEN = SessionOptions(graph_optimization_level=GraphOptimizationLevel.ORT_DISABLE_ALL)


def declared(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def as_array(value):
    """Python's floats are float32, and its integers int64."""
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == float and not hasattr(value, "dtype") else array


class Sketch:
    """`sketch.Add(x, 1.0)` adds a node. A string names a value, None is absent, and anything else is an initializer."""

    def __init__(self, opset=21, prefix=""):
        self.opset, self.prefix, self.other_opsets = opset, prefix, {"com.microsoft": 1, "ai.onnx.ml": 3}
        self.nodes, self.inputs, self.initializers, self.feeds = [], [], [], {}

    def input(self, value, shape=None, name=None):
        array, name = as_array(value), name or f"{self.prefix}x{len(self.inputs)}"
        self.inputs.append(declared(name, array.dtype, array.shape if shape is None else shape))
        self.feeds[name] = array
        return name

    def weight(self, value, name=None):
        name = name or f"{self.prefix}w{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(as_array(value), name))
        return name

    def node(self, op, *inputs, outputs=1, name=None, **attributes):
        """`outputs` is their number, or their names. An operator of another domain is "com.microsoft.Gelu"."""
        domain, _, op = op.rpartition(".")
        name = name or f"{self.prefix}{op.lower()}{len(self.nodes)}"
        inputs = ["" if each is None else each if isinstance(each, str) else self.weight(each) for each in inputs]
        results = [f"{name}.{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
        for key, value in attributes.items():
            attributes[key] = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        self.nodes.append(helper.make_node(op, inputs, results, name, domain=domain, **attributes))
        return results[0] if len(results) == 1 else results

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.node, op)

    def graph(self, *outputs):
        results = [onnx.ValueInfoProto(name=each) if isinstance(each, str) else each for each in outputs]
        return helper.make_graph(self.nodes, "sketch", self.inputs, results, self.initializers)

    def model(self, *outputs):
        others = {name: self.other_opsets[name] for name in {each.domain for each in self.nodes} if name}
        imports = [helper.make_opsetid(*each) for each in {"": self.opset, **others}.items()]
        return helper.make_model(self.graph(*outputs), opset_imports=imports, ir_version=10)

    def session(self, *outputs, options=None, fallback=False):
        return InferenceSession(self.model(*outputs).SerializeToString(), options, fallback=fallback)

    def run(self, *outputs, **keywords):
        results = self.session(*outputs, **keywords).run(None, self.feeds)
        return results[0] if len(outputs) == 1 else results


def run_node(op, *inputs, opset=21, outputs=1, **attributes):
    """The results of one lowered node whose inputs are all fed."""
    sketch = Sketch(opset)
    results = sketch.node(op, *[x if x is None else sketch.input(x) for x in inputs], outputs=outputs, **attributes)
    return sketch.run(*([results] if outputs == 1 else results))


def steps_of(report):
    return [step for partition in report.partitions for step in partition.steps]


def ops_of(report):
    return [step.op for step in steps_of(report)]
