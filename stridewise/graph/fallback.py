"""Runs one node with `onnx.reference`, which is imported only if a graph has such a node."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._guard import importing, undisturbed
from .lowering import why_not_lowered
from .model import GraphError, Node, blaming
from .trusted import why_untrusted


def onnx_package() -> Any:
    try:
        with importing("onnx"):
            import onnx
    except ImportError as error:
        raise ImportError("this needs the onnx package: pip install onnx") from error
    return onnx


def model_of(node_proto: Any, reads: list[str], opsets: dict[str, int], types: dict[str, Any]) -> Any:
    """An ONNX model of one node. The reference needs `types` only to expand some functions."""
    onnx = onnx_package()
    inputs = [onnx.ValueInfoProto(name=name, type=types.get(name)) for name in dict.fromkeys(reads)]
    outputs = [onnx.ValueInfoProto(name=name) for name in node_proto.output if name]
    imports = [onnx.helper.make_opsetid(*each) for each in opsets.items()]
    return onnx.helper.make_model(onnx.helper.make_graph([node_proto], "node", inputs, outputs), opset_imports=imports)


def written_as_onnx(node: Node) -> Any:
    """The ONNX model of a node that `Graph.op` made. Raises if the node is invalid or the reference is not trusted."""
    onnx = onnx_package()
    opsets = {"": min(node.opset, onnx.defs.onnx_opset_version())}
    if not onnx.defs.has(node.op, opsets[""]):
        raise GraphError(f"unknown operator {node.op!r} in opset {opsets['']}")
    declared, attributes = onnx.defs.get_schema(node.op, opsets[""]).attributes, {}
    for name, value in node.attributes.items():
        if name in declared and declared[name].type.name in ("FLOAT", "FLOATS"):
            value = np.asarray(value, float).tolist()
        attributes[name] = onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
    proto, context = (
        onnx.helper.make_node(node.op, node.inputs, node.outputs, **attributes),
        onnx.checker.C.CheckerContext(),
    )
    context.ir_version, context.opset_imports = onnx.IR_VERSION, opsets
    onnx.checker.check_node(proto, context)
    if reason := why_untrusted(proto, onnx.defs.get_schema(node.op, opsets[""])):
        raise GraphError(reason)
    return model_of(proto, node.reads, opsets, {})


def runner(node: Node) -> Callable[[dict[str, Any]], list[Any]]:
    """A function from the node's inputs, by name, to a list of its results, with None for each unused output."""
    with blaming(f"onnx.reference cannot stand in, though {why_not_lowered(node)}"):
        model = node.source or written_as_onnx(node)
        with undisturbed():  # the evaluator imports its operators when it is made
            from onnx.reference import ReferenceEvaluator

            evaluator = ReferenceEvaluator(model)

    def run(values: dict[str, Any]) -> list[Any]:
        results = iter(evaluator.run(None, values))
        found = [next(results) if name else None for name in node.outputs]
        return [np.asarray(each) if isinstance(each, np.generic) else each for each in found]

    return run
