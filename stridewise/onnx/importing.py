"""From ONNX's graphs to ours. Each node is checked against its schema, and the types of its results are inferred."""

import graphlib
from collections import ChainMap
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from ..graph import fallback
from ..graph.lowering import LOWERINGS, why_not_lowered
from ..graph.lowering.arithmetic import ELEMENT_TYPES
from ..graph.model import NEWEST_OPSET, GraphError, Hint, Model, Node, blame, blaming
from .files import array_of, named_initializers
from .functions import definition_of

Types = ChainMap[str, Any]
"""Every value in scope, with an empty TypeProto where its type is unknown."""
_PASS_ANYTHING = ("If", "Loop", "Optional", "OptionalGetElement", "OptionalHasElement")


def type_name(described: Any) -> str:
    """As ONNX's documents write it, such as "seq(tensor(float))"."""
    kind = described.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        return f"{kind[:-5]}({_element_name(getattr(described, kind).elem_type)})"
    if kind == "map_type":
        return f"map({_element_name(described.map_type.key_type)},{type_name(described.map_type.value_type)})"
    if kind in ("sequence_type", "optional_type"):
        return f"{'seq' if kind == 'sequence_type' else 'optional'}({type_name(getattr(described, kind).elem_type)})"
    return "unknown"


def _element_name(number: int) -> str:
    names = onnx.TensorProto.DataType
    return names.Name(number).lower() if number in names.values() else "unknown"


def _is_plain(described: Any) -> bool:
    kind = described.WhichOneof("value")
    return kind is None or (kind == "tensor_type" and described.tensor_type.elem_type in (0, *ELEMENT_TYPES))


def declared_shape(described: Any) -> tuple[int | str | None, ...] | None:
    if not described.tensor_type.HasField("shape"):
        return None
    dims = described.tensor_type.shape.dim
    return tuple([x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or None for x in dims])


def _hint(types: Types, name: str) -> Hint | None:
    if name not in types:
        return None
    element = ELEMENT_TYPES.get(types[name].tensor_type.elem_type, "")
    return Hint(element.startswith(("int", "bool")), declared_shape(types[name]))


def _type_of(array: np.ndarray) -> Any:
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _is_empty_vector(described: Any) -> bool:
    """Resize takes one for an absent input, but inference sees that only from the data."""
    dims = described.tensor_type.shape.dim
    return len(dims) == 1 and dims[0].HasField("dim_value") and not dims[0].dim_value


def _empty(described: Any) -> Any:
    return onnx.TensorProto(data_type=described.tensor_type.elem_type, dims=[0])


def _captures(node: Any) -> list[str]:
    """The outer values that its subgraphs read."""
    found: dict[str, None] = {}
    for graph in [each.g for each in node.attribute if each.type == each.GRAPH]:
        own = {"", *[each.name for each in graph.input], *dict(named_initializers(graph))}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in (*inner.input, *_captures(inner))]
        found |= dict.fromkeys(name for name in (*read, *[each.name for each in graph.output]) if name not in own)
    return list(found)


def _in_order(nodes: list[Node], types: Types) -> list[Node]:
    """Files are meant to be sorted, but ONNX Runtime does not insist on it."""
    makers: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in makers or name in types.maps[0]:
                raise GraphError(f"{node}: its output {name!r} is defined twice")
            makers[name] = node
    for node in nodes:
        if missing := [name for name in node.reads if name not in makers and name not in types]:
            raise GraphError(f"{node}: nothing defines its input {missing[0]!r}")
    needs = {node: [makers[name] for name in node.reads if name in makers] for node in nodes}
    place = {node: index for index, node in enumerate(nodes)}
    if all(place[each] < place[node] for node in nodes for each in needs[node]):
        return nodes
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise GraphError(f"{error.args[1][0]} is part of a cycle of {len(error.args[1]) - 1} nodes") from None


def _no_turns(output: Any) -> np.ndarray:
    described = output.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(described.elem_type or onnx.TensorProto.FLOAT)
    return np.empty((0, *[max(0, dim.dim_value) for dim in described.shape.dim]), dtype)


class _Importer:
    def __init__(self, model: Any) -> None:
        self._opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
        self._imports = [onnx.helper.make_opsetid(*each) for each in self._opsets.items()]
        self.left_over: list[Node] = []
        """Those that only `onnx.reference` can run."""

    def graph(self, graph: Any, outer: Types, weights: Mapping[str, np.ndarray], fed: Collection[str] = ()) -> Model:
        """`weights` are further initializers. Those among `fed` are inputs instead."""
        constants = {name: array for name, array in weights.items() if name not in fed}
        for name, tensor in named_initializers(graph):
            with blaming(f"tensor {name!r}"):
                constants[name] = array_of(tensor)
        inputs = {each.name: each.type for each in graph.input if each.name not in constants}
        for dim in [dim for described in inputs.values() for dim in described.tensor_type.shape.dim]:
            if dim.dim_value < 0:  # as some exporters write a dynamic dim
                dim.ClearField("dim_value")
        types = outer.new_child(inputs | {name: _type_of(array) for name, array in constants.items()})
        outlines = [
            Node(
                x.name or f"{x.op_type}_{index}", x.op_type, (*x.input,), (*x.output,), {}, 0, (*_captures(x),), None, x
            )
            for index, x in enumerate(graph.node)
        ]
        nodes: list[Node] = []
        for outline in _in_order(outlines, types):
            try:
                nodes += self._nodes(outline, types)
            except Exception as error:
                raise blame(outline, error) from error
        if missing := [each.name for each in graph.output if each.name not in types]:
            raise GraphError(f"nothing defines the output {missing[0]!r}")
        return Model(
            tuple(inputs), tuple([each.name for each in graph.output]), nodes, constants, partial(_hint, types)
        )

    def _schema(self, proto: Any) -> Any:
        opset = self._opsets.get(proto.domain)
        if opset is None or not onnx.defs.has(proto.op_type, opset, proto.domain):
            where = f"domain {proto.domain!r}" if proto.domain or opset is None else f"opset {opset}"
            raise GraphError(f"unknown operator {proto.op_type!r} in {where}")
        return onnx.defs.get_schema(proto.op_type, opset, proto.domain)

    def _infer(self, node: Node, schema: Any, types: Types) -> None:
        given, found = {name: types[name] for name in node.reads}, {}
        if all(each.WhichOneof("value") for each in given.values()) and schema.has_type_and_shape_inference_function:
            empty = {name: _empty(each) for name, each in given.items() if _is_empty_vector(each)}
            found = onnx.shape_inference.infer_node_outputs(schema, node.source, given, empty, None, self._imports)
        elif not node.captures:
            context = onnx.checker.C.CheckerContext()
            context.ir_version, context.opset_imports = onnx.IR_VERSION, self._opsets
            onnx.checker.check_node(node.source, context)
        types.update({name: found.get(name) or onnx.TypeProto() for name in node.outputs if name})

    def _attribute(self, attribute: Any, types: Types) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == attribute.GRAPH:
            return self.graph(value, types, {})
        if attribute.type == attribute.STRINGS:
            return [each.decode() for each in value]
        return (
            array_of(value) if attribute.type == attribute.TENSOR else value.decode() if type(value) is bytes else value
        )

    def _nodes(self, node: Node, types: Types) -> list[Node]:
        proto = node.source
        proto.domain = "" if proto.domain == "ai.onnx" else proto.domain
        schema = self._schema(proto)
        self._infer(node, schema, types)
        odd = [types[name] for name in (*node.inputs, *node.outputs) if name and not _is_plain(types[name])]
        obstacle, attributes = None, {}
        if proto.domain or schema.since_version > NEWEST_OPSET:
            obstacle = f"version {schema.since_version} of {proto.domain or 'ai.onnx'}.{node.op} is not lowered"
        elif odd and node.op not in _PASS_ANYTHING:
            obstacle = f"the type {type_name(odd[0])} is not lowered"
        elif node.op in LOWERINGS:
            attributes = {each.name: self._attribute(each, types) for each in proto.attribute}
            if node.op == "Loop":
                stacked = onnx.helper.get_node_attr_value(proto, "body").output[max(1, len(node.inputs) - 1) :]
                attributes["empty_results"] = list(map(_no_turns, stacked))
        node = replace(node, attributes=attributes, opset=self._opsets[proto.domain], obstacle=obstacle, source=None)
        if not why_not_lowered(node):
            return [node]
        if not obstacle and (expansion := self._expanded(node, definition_of(proto, schema, node.opset, types), types)):
            return expansion
        self.left_over.append(node)
        known = {name: types[name] for name in node.reads if types[name].WhichOneof("value")}
        return [replace(node, source=fallback.model_of(proto, node.reads, self._opsets, known))]

    def _expanded(self, node: Node, definition: Any, types: Types) -> list[Node] | None:
        """The nodes of an operator's definition, if all of them are lowered."""
        if definition is None:
            return None
        importer = _Importer(definition)
        try:
            nodes = importer.graph(definition.graph, ChainMap({name: types[name] for name in node.reads}), {}).nodes
        except GraphError:  # the node was valid, so its definition does not cover it
            return None
        if importer.left_over or any(each.op in _PASS_ANYTHING for each in nodes):
            return None
        shared, prefix = {"", *node.inputs, *node.outputs}, f"{node.outputs}\0"

        def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple([name if name in shared else prefix + name for name in names])

        return [replace(x, name=node.name, inputs=renamed(x.inputs), outputs=renamed(x.outputs)) for x in nodes]


def imported(model: Any, weights: Mapping[str, np.ndarray], fed: Collection[str], may_fall_back: bool) -> Model:
    importer = _Importer(model)
    result = importer.graph(model.graph, ChainMap(), weights, fed)
    if importer.left_over and not may_fall_back:
        node = importer.left_over[0]
        raise GraphError(f"{node} needs onnx.reference, which fallback=False forbids: {why_not_lowered(node)}")
    return result
