"""Replaces calls of functions by their bodies: the model's own, and those that define standard operators."""

import graphlib
from collections.abc import Mapping
from typing import Any

import onnx
import onnx.inliner

from ..graph.model import GraphError, blaming
from .files import nodes_within

MOST_NODES = 1_000_000
_DEEPEST = 64
_DOMAIN = "stridewise.expanded"


def _supply_defaults(model: Any) -> None:
    """The inliner would drop an attribute that a call leaves to the function's default."""
    defaults = {(each.domain, each.name, each.overload): each.attribute_proto for each in model.functions}
    for body in (model.graph, *model.functions):
        for node in nodes_within(body.node):
            given, own = {x.name for x in node.attribute}, defaults.get((node.domain, node.op_type, node.overload), ())
            node.attribute.extend([each for each in own if each.name not in given])


def _share_opsets(model: Any) -> None:
    """The inliner skips a function of another opset, which ONNX allows if its operators mean the same in both."""
    versions = {each.domain: each.version for each in model.opset_import}
    for function in model.functions:
        for imported in function.opset_import:
            domain, own = imported.domain, imported.version
            if domain not in versions:
                model.opset_import.append(imported)
            imported.version = shared = versions.setdefault(domain, own)
            for op in {node.op_type for node in nodes_within(function.node) if node.domain == domain}:
                newest = max(own, shared)
                if onnx.defs.has(op, newest, domain) and (
                    onnx.defs.get_schema(op, newest, domain).since_version > min(own, shared)
                ):
                    raise GraphError(f"{op} in {function.name!r} is of opset {own}, and differs in opset {shared}")


def inlined(model: Any) -> Any:
    """Functions that call each other can multiply a small file, so the outcome is measured first."""
    bodies = {(each.domain, each.name, each.overload): each.node for each in model.functions} | {(): model.graph.node}
    calls = {key: [(n.domain, n.op_type, n.overload) for n in nodes_within(body)] for key, body in bodies.items()}
    sizes, depths = dict[Any, int](), dict[Any, int]()
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            sizes[key] = min(MOST_NODES + 1, sum([sizes[each] for each in calls.get(key, ())]) or 1)
            depths[key] = max([depths[each] + 1 for each in calls.get(key, ())], default=0)
    except graphlib.CycleError as error:
        raise GraphError(f"the function {error.args[1][0][1]!r} calls itself") from None
    if sizes[()] > MOST_NODES or depths[()] > _DEEPEST:
        raise GraphError(f"the model has more than {MOST_NODES:,} nodes, or nests functions more than {_DEEPEST} deep")
    with blaming("the model's functions"):
        if not model.functions:
            return model
        _supply_defaults(model)
        _share_opsets(model)
        return onnx.inliner.inline_local_functions(model)


def definition_of(node: Any, schema: Any, opsets: Mapping[str, int], types: Mapping[str, Any]) -> Any:
    """The model that a standard operator stands for, on the node's own inputs and outputs; or None."""
    opset = opsets[node.domain]
    if versions := [each for each in schema.function_opset_versions if each <= opset]:
        body = schema.get_function_with_opset_version(max(versions))
    elif versions := [each for each in schema.context_dependent_function_opset_versions if each <= opset]:
        given = [types.get(name, onnx.TypeProto()).SerializeToString() for name in node.input]
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                max(versions), node.SerializeToString(), given
            )
        except (RuntimeError, ValueError):  # it needs more than is known of the inputs
            return None
    else:
        return None
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        return None
    function.name, function.domain = node.op_type, _DOMAIN
    call = onnx.NodeProto(op_type=node.op_type, domain=_DOMAIN, input=node.input, output=node.output)
    defaults = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.name}
    call.attribute.extend((defaults | {each.name: each for each in node.attribute}).values())
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    if not any(each.domain == "" for each in function.opset_import):  # as for the operators of other domains
        function.opset_import.append(onnx.helper.make_opsetid("", opsets.get("", onnx.defs.onnx_opset_version())))
    imports = [*function.opset_import, onnx.helper.make_opsetid(_DOMAIN, 1)]
    graph = onnx.helper.make_graph([call], node.op_type, [], outputs)
    return onnx.inliner.inline_local_functions(
        onnx.helper.make_model(graph, functions=[function], opset_imports=imports)
    )
