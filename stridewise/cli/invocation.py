"""A run file's operator with its tensors, called alone or as a graph of one node."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._functions.general import bind, explain
from .._schema.operators import OPERATORS, POST_OPS
from ..dispatch.arguments import read_call
from ..dispatch.settings import config
from ..graph.builder import Graph
from ..primitives.attributes import Json
from ..primitives.errors import ArgumentError
from ..primitives.formulate import formulate
from ..primitives.memory import MemoryDesc
from ..primitives.post_ops import PostOp


def _post_op(entry: Json, tensors: Mapping[str, Any]) -> PostOp:
    operator = POST_OPS[entry["op"]]
    attributes = {each.name: entry[each.name] for each in operator.attributes if each.name in entry}
    return operator.function(*[tensors[entry[each.name]] for each in operator.tensors], **attributes)


class Invocation:
    def __init__(self, operator: Json, tensors: dict[str, Any]) -> None:
        self._entry, self._operator, self._tensors = operator, OPERATORS[operator["op"]], tensors

    def _keywords(self, tensors: Mapping[str, Any]) -> Json:
        keywords = {each.name: tensors[each.name] for each in self._operator.tensors if each.name in tensors}
        if post_ops := self._entry.get("post_ops"):
            keywords["post_ops"] = [_post_op(each, tensors) for each in post_ops]
        return keywords | self._entry.get("attributes", {})

    def result(self, out: np.ndarray | None) -> MemoryDesc:
        """Validates the call, and runs nothing."""
        call = bind(self._operator.function, (), self._keywords(self._tensors) | {"out": out})
        return formulate(read_call(call, descriptors_allowed=False)[0])[1]

    def run(self, out: np.ndarray) -> str:
        """Returns the implementation's name."""
        function, keywords = self._operator.function, self._keywords(self._tensors)
        function(**keywords, out=out)
        with config(verbose=0):
            return explain(function, **keywords, out=out).chosen

    def run_as_graph(self, out: np.ndarray) -> str:
        """Each plain tensor is an input of the graph, so an absent one takes no slot."""
        graph, arrays = Graph(), {name: each for name, each in self._tensors.items() if isinstance(each, np.ndarray)}
        inputs = {name: graph.input(index, each.dtype, each.shape) for index, (name, each) in enumerate(arrays.items())}
        if not inputs:
            raise ArgumentError("a graph needs an input that is neither constant nor quantized")
        keywords = self._keywords(self._tensors | inputs)
        if keywords.get("out_scale") or keywords.get("out_zero_point"):  # there is no out to tell the type
            keywords["out_dtype"] = out.dtype
        run = graph.compile([self._operator.function(**keywords)])
        with config(verbose=0):
            report = run.explain(*arrays.values())
        (result,) = run(*arrays.values())
        np.copyto(out, result, casting="unsafe")
        return ", ".join(step.impl for partition in report.partitions for step in partition.steps) or "no kernel"
