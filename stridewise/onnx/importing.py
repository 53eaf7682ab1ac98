"""From ONNX's graphs to ours. Each node is checked against its schema, and the types of its results are inferred."""

import graphlib
import logging
from collections import ChainMap
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from ..graph import fallback
from ..graph.lowering import LOWERINGS, why_not_lowered
from ..graph.lowering.experimental import EXPERIMENTAL
from ..graph.model import NEWEST_OPSET, GraphError, Hint, Model, Node, blame, blaming, printable
from ..graph.trusted import why_untrusted
from . import precision
from .adapting import adapted
from .files import array_of, named_initializers
from .functions import definition_of
from .nibbles import with_pairs
from .types import (
    Hints,
    Types,
    declared_results,
    declared_shape,
    element_of,
    inferred_results,
    is_plain,
    type_name,
    type_of,
)

_MOST_LISTED = 50


class MissingOperatorsError(GraphError):
    """A model with nodes that we cannot run."""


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


def _no_turns(body: Model, name: str, declared: Any) -> np.ndarray:
    """What a subgraph's output stacks up to if it never runs."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type or onnx.TensorProto.FLOAT)
    shape = declared_shape(declared) or (body.hint(name) or Hint()).shape or ()
    return np.empty((0, *[size if isinstance(size, int) else 0 for size in shape]), dtype)


def _of_turns(node: Node, body: Model, proto: Any) -> dict[str, Any]:
    """What Loop and Scan need to know of their body's declarations, as further attributes."""
    carried = len(body.inputs) - (1 if node.op == "Loop" else node.attributes["num_scan_inputs"])
    stacked = [_no_turns(body, each.name, each.type) for each in proto.output[max(carried, 0) :]]
    if node.op == "Scan":
        return {"empty_results": stacked}
    ranks = [len(each.type.tensor_type.shape.dim) for each in proto.input[:2]]
    return {"empty_results": stacked, "ranks": [*ranks, 0, 0]}


class _Importer:
    def __init__(self, model: Any) -> None:
        self._opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
        self.left_over: list[Node] = []
        """Those that only `onnx.reference` can run."""
        self.missing: list[tuple[Node, str]] = []
        """Those that nothing can run, each with the reason."""
        self.types = Types()
        """Those of the graph that was last finished."""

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
        types = outer.new_child(inputs | {name: type_of(array) for name, array in constants.items()})
        nodes: dict[tuple[str, ...], Node] = {}
        for outline in _in_order([_outline(x, index) for index, x in enumerate(graph.node)], types):
            try:
                for node in self._nodes(outline, types):
                    nodes.setdefault(node.outputs, node)  # several may ask for the same helper
            except Exception as error:
                raise blame(outline, error) from error
        if missing := [each.name for each in graph.output if each.name not in types]:
            raise GraphError(f"nothing defines the output {missing[0]!r}")
        self.types = types
        outputs = tuple([each.name for each in graph.output])
        ordered = precision.with_round_trips(list(nodes.values()))
        return with_pairs(Model(tuple(inputs), outputs, ordered, constants, Hints(types)))

    def _attribute(self, attribute: Any, types: Types) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == attribute.GRAPH:
            return self.graph(value, types, {})
        if attribute.type == attribute.STRINGS:
            return [each.decode() for each in value]
        if attribute.type in (attribute.TENSOR, attribute.SPARSE_TENSOR):
            return array_of(value)
        return value.decode() if type(value) is bytes else value

    def _nodes(self, node: Node, types: Types) -> list[Node]:
        proto, opset = node.source, self._opsets.get(node.source.domain)
        has_schema = opset is not None and onnx.defs.has(proto.op_type, opset, proto.domain)
        schema = onnx.defs.get_schema(proto.op_type, opset, proto.domain) if has_schema else None
        node = replace(node, opset=opset or 1, source=None, wide=True)
        if schema and schema.deprecated and node.op == "GroupNormalization":  # which ONNX's checker would refuse
            schema = None
        if schema:
            found = inferred_results(schema, proto, {name: types[name] for name in node.reads}, self._opsets)
        elif _is_extension(proto, node):
            found = declared_results(LOWERINGS[node.op].gives, proto, types)
        else:
            where = f"domain {proto.domain!r}" if proto.domain or opset is None else f"opset {opset}"
            self.missing.append((node, f"unknown operator {proto.op_type!r} in {where}"))
            types.update({name: onnx.TypeProto() for name in node.outputs if name})
            return []
        types.update({name: found.get(name) or onnx.TypeProto() for name in node.outputs if name})
        nodes = self._lowered(node, proto, schema, types)
        if not (reason := why_not_lowered(nodes[-1])):
            if not schema:
                LOWERINGS[nodes[-1].op].check(nodes[-1])
            return precision.with_narrow_inputs(nodes[-1], types) if node.op == "BitCast" else nodes
        if schema and not nodes[-1].obstacle and (expansion := self._expanded(node, proto, schema, types)):
            return expansion
        if not schema or (distrust := why_untrusted(proto, schema)):
            self.missing.append(
                (node, f"{reason}, and onnx.reference cannot stand in: {distrust}" if schema else reason)
            )
            return []
        return self._left_over(replace(node, obstacle=reason), proto, types)

    def _lowered(self, node: Node, proto: Any, schema: Any, types: Types) -> list[Node]:
        """The nodes for its lowering. `why_not_lowered` tells of the last one whether that takes it."""
        if schema and not proto.domain and schema.since_version > NEWEST_OPSET:
            return [replace(node, obstacle=f"version {schema.since_version} of ai.onnx.{node.op} is not lowered")]
        nodes = [node]
        if node.op in LOWERINGS:
            node = replace(node, attributes={each.name: self._attribute(each, types) for each in proto.attribute})
            if node.op in ("Loop", "Scan"):
                turns = _of_turns(node, node.attributes["body"], onnx.helper.get_node_attr_value(proto, "body"))
                node = replace(node, attributes={**node.attributes, **turns})
            nodes = adapted(node, types)
        last = nodes[-1]
        odd = [types[name] for name in (*last.inputs, *last.outputs) if name and not is_plain(types[name])]
        if odd and not (last.op in LOWERINGS and LOWERINGS[last.op].on_arrays):
            return [replace(node, obstacle=f"the type {type_name(odd[0])} is not lowered")]
        return nodes

    def _left_over(self, node: Node, proto: Any, types: Types) -> list[Node]:
        *casts, node = precision.with_narrow_inputs(node, types)
        own = onnx.NodeProto.FromString(proto.SerializeToString())
        own.input[:] = node.inputs
        known = {name: types[name] for name in node.reads if types[name].WhichOneof("value")}
        self.left_over.append(node)
        return [*casts, replace(node, source=fallback.model_of(own, node.reads, self._opsets, known))]

    def _expanded(self, node: Node, proto: Any, schema: Any, types: Types) -> list[Node] | None:
        """The nodes of an operator's definition, if all of them are lowered and have no subgraphs."""
        if (definition := definition_of(proto, schema, self._opsets, types)) is None:
            return None
        importer = _Importer(definition)
        try:
            nodes = importer.graph(definition.graph, ChainMap({name: types[name] for name in node.reads}), {}).nodes
        except GraphError:  # the node was valid, so its definition does not cover it
            return None
        has_subgraphs = any(isinstance(value, Model) for each in nodes for value in each.attributes.values())
        if importer.left_over or importer.missing or has_subgraphs:
            return None
        shared, prefix = {"", *node.inputs, *node.outputs}, f"{node.outputs}\0"

        def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple([name if name in shared else prefix + name for name in names])

        return [replace(x, name=node.name, inputs=renamed(x.inputs), outputs=renamed(x.outputs)) for x in nodes]


def _outline(proto: Any, index: int) -> Node:
    """With its proto as its `source`, and nothing read from that but the names."""
    proto.domain = "" if proto.domain == "ai.onnx" else proto.domain
    return Node(
        name=proto.name or f"{proto.op_type}_{index}",
        op=f"{proto.domain}.{proto.op_type}" if proto.domain else proto.op_type,
        inputs=tuple(proto.input),
        outputs=tuple(proto.output),
        attributes={},
        captures=tuple(_captures(proto)),
        source=proto,
    )


def _is_extension(proto: Any, node: Node) -> bool:
    """Whether ONNX Runtime adds it to ONNX, and we lower it. Our own operators are not for files."""
    if proto.domain:
        return proto.domain.startswith("com.microsoft") and "." not in proto.op_type and node.op in LOWERINGS
    if node.op in EXPERIMENTAL:
        return node.opset < 10
    if node.op == "GroupNormalization":
        return node.opset >= 18
    return node.op in ("LayerNormalization", "SimplifiedLayerNormalization") and node.op in LOWERINGS


def _listed(problems: list[tuple[Node, str]]) -> str:
    """Each kind once, with its first node."""
    first: dict[tuple[str, str], Node] = {}
    for node, reason in problems:
        first.setdefault((node.op, reason), node)
    lines = [f"{node}: {printable(reason)}" for (_, reason), node in first.items()]
    return "; ".join(lines[:_MOST_LISTED] + [f"and {len(lines) - _MOST_LISTED} more"] * (len(lines) > _MOST_LISTED))


def imported(model: Any, weights: Mapping[str, np.ndarray], fed: Collection[str], may_fall_back: bool) -> Model:
    importer = _Importer(model)
    result = importer.graph(model.graph, ChainMap(), weights, fed)
    left_over, forbidden = importer.left_over, "it needs onnx.reference, which fallback=False forbids"
    refused = importer.missing + [(node, f"{forbidden}: {node.obstacle}") for node in left_over if not may_fall_back]
    if refused:
        raise MissingOperatorsError(_listed(refused))
    if left_over and not fed:
        operators = ", ".join(dict.fromkeys(printable(node.op) for node in left_over))
        logging.getLogger("stridewise.onnx").warning("onnx.reference, which is slow, will run %s", operators)
    declared = [each.type if element_of(each.type) else importer.types[each.name] for each in model.graph.output]
    return precision.with_narrow_outputs(result, declared)
