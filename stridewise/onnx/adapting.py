"""Restates the nodes that no lowering takes as they are written."""

from collections.abc import Iterator
from dataclasses import replace

import onnx

from ..graph.lowering import LOWERINGS
from ..graph.lowering.helpers import ALIGNED, EXTREMES, UNPACKED
from ..graph.lowering.sequences import SAME
from ..graph.model import GraphError, Node
from .types import Types, element_of, is_plain

_PROTO = onnx.TensorProto
_PACKED = {
    "INT4": _PROTO.INT8, "INT2": _PROTO.INT8, "UINT4": _PROTO.UINT8, "UINT2": _PROTO.UINT8,
}  # fmt: skip
_ATTENTION_INPUTS = 17
_DEQUANTIZING = "DequantizeLinear", "com.microsoft.DequantizeLinear", "com.microsoft.GatherBlockQuantized"


_SMALL_FLOATS = "FLOAT8", "FLOAT4"


def _plain_type(node: Node, element: int) -> int | None:
    """One that holds all the values of a type that has few bits."""
    name = _PROTO.DataType.Name(element)
    gathers = node.op == "com.microsoft.GatherBlockQuantized"
    return _PROTO.FLOAT16 if gathers and name.startswith(_SMALL_FLOATS) else _PACKED.get(name)


def _helper(node: Node, op: str, inputs: tuple[str, ...], types: Types, element: int, **attributes: object) -> Node:
    """Its result is named for what it is, so that nodes which need the same can share it."""
    name = f"{inputs}\0{op} {attributes}"
    types[name] = onnx.helper.make_tensor_type_proto(element, None)
    return Node(node.name, op, inputs, (name,), attributes, wide=True)


def _reading(node: Node, slot: int, name: str) -> Node:
    return replace(node, inputs=(*node.inputs[:slot], name, *node.inputs[slot + 1 :]))


def _before_opset_7(node: Node, types: Types) -> Iterator[Node]:
    """Broadcasting was asked for, and began at a given axis. PRelu's began at the channels."""
    axis = 1 if node.op == "PRelu" else node.attributes.get("axis") if node.attributes.get("broadcast") else None
    needless = {"consumed_inputs", "broadcast", *["axis"] * ("axis" not in LOWERINGS[node.op].parameters)}
    if node.op == "BatchNormalization" and node.attributes.get("is_test"):
        needless.add("is_test")
    node = replace(node, attributes={name: value for name, value in node.attributes.items() if name not in needless})
    if axis is not None:
        yield (
            aligned := _helper(node, ALIGNED, node.inputs[::-1], types, element_of(types[node.inputs[1]]), axis=axis)
        )
        node = _reading(node, 1, aligned.outputs[0])
    yield node


def _unpacking(node: Node, types: Types) -> Iterator[Node]:
    """Integers of under 8 bits become bytes, once if they are constants."""
    for slot, name in enumerate(node.inputs):
        if name and (element := _plain_type(node, element_of(types[name]))):
            yield (unpacked := _helper(node, UNPACKED, (name,), types, element, to=element))
            node = _reading(node, slot, unpacked.outputs[0])
            if "unpacked" in LOWERINGS[node.op].parameters:
                node = replace(node, attributes={**node.attributes, "unpacked": True})
    yield node


def _with_extremes(node: Node, types: Types) -> Iterator[Node]:
    """GroupQueryAttention is planned for the range of its items' lengths, which all layers share."""
    if len(node.inputs) > _ATTENTION_INPUTS or not all(node.inputs[5:7]) or len(node.inputs) < 7:
        raise GraphError(f"it takes up to {_ATTENTION_INPUTS} inputs, and needs seqlens_k and total_sequence_length")
    yield (extremes := _helper(node, EXTREMES, node.inputs[5:6], types, _PROTO.INT32))
    yield replace(node, inputs=(*node.inputs, *[""] * (_ATTENTION_INPUTS - len(node.inputs)), *extremes.outputs))


def adapted(node: Node, types: Types) -> list[Node]:
    """Nodes that do its work, ending with itself. Its operator has a lowering. New values get their `types`."""
    if node.op == "Identity" and not is_plain(types[node.inputs[0]]):
        return [replace(node, op=SAME)]
    if node.op == "com.microsoft.GroupQueryAttention":
        return list(_with_extremes(node, types))
    if node.op == "com.microsoft.QLinearSoftmax":  # a lowering's `opset` is the model's
        renamed = {"softmax_opset" if name == "opset" else name: value for name, value in node.attributes.items()}
        return [replace(node, attributes=renamed)]
    if node.op in _DEQUANTIZING:
        return list(_unpacking(node, types))
    return list(_before_opset_7(node, types)) if node.opset < 7 and "." not in node.op else [node]
