"""Restates the nodes that no lowering takes as they are written."""

from collections.abc import Iterator
from dataclasses import replace

import onnx

from ..graph.lowering import LOWERINGS, why_not_lowered
from ..graph.lowering.helpers import ALIGNED, EXTREMES, UNPACKED
from ..graph.lowering.other_types import BY_NUMBER, LOOKING, MOVING, OTHER_BITS, OTHER_CAST
from ..graph.lowering.sequences import SAME
from ..graph.model import GraphError, Node
from .types import Types, element_of, is_plain

_PROTO = onnx.TensorProto
_PACKED = {
    "INT4": _PROTO.INT8, "INT2": _PROTO.INT8, "UINT4": _PROTO.UINT8, "UINT2": _PROTO.UINT8,
}  # fmt: skip
_ATTENTION_INPUTS = 17
_UNPACKING = (
    "DequantizeLinear",
    "IsInf",
    "IsNaN",
    "com.microsoft.DequantizeLinear",
    "com.microsoft.GatherBlockQuantized",
)
_SMALL_FLOATS = "FLOAT8", "FLOAT6", "FLOAT4"


def _plain_type(node: Node, element: int) -> int | None:
    """One that holds all the values of a type that has few bits."""
    name = _PROTO.DataType.Name(element)
    if not name.startswith(_SMALL_FLOATS):
        return _PACKED.get(name)
    return _PROTO.FLOAT16 if node.op == "com.microsoft.GatherBlockQuantized" else _PROTO.FLOAT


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
    needless = {"consumed_inputs", "broadcast", "output_sequence"} | ({"axis"} - LOWERINGS[node.op].parameters)
    if node.op == "BatchNormalization" and node.attributes.get("is_test"):
        needless.add("is_test")
    kept = {"pads" if name == "paddings" else name: x for name, x in node.attributes.items() if name not in needless}
    node = replace(node, attributes=kept)
    if axis is not None:
        yield (
            aligned := _helper(node, ALIGNED, node.inputs[::-1], types, element_of(types[node.inputs[1]]), axis=axis)
        )
        node = _reading(node, 1, aligned.outputs[0])
    yield node


def _unpacking(node: Node, types: Types) -> Iterator[Node]:
    """Types of few bits become plain ones, once if the values are constants."""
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


def _on_other_types(node: Node, types: Types) -> Node | None:
    """What stands for it, if it reads or gives a type that no primitive takes."""
    if all(is_plain(types[name]) for name in (*node.inputs, *node.outputs) if name):
        return None
    if node.op in ("Cast", "CastLike", "BitCast") and (to := element_of(types[node.outputs[0]])):
        op, dtype = OTHER_BITS if node.op == "BitCast" else OTHER_CAST, onnx.helper.tensor_dtype_to_np_dtype(to)
        return replace(node, op=op, inputs=node.inputs[:1], attributes={**node.attributes, "to": dtype})
    attributes = {name: each for name, each in node.attributes.items() if not name.startswith("value_string")}
    if node.op not in MOVING | LOOKING or why_not_lowered(replace(node, attributes=attributes)):
        return None
    combines = node.attributes.get("reduction", "none") != "none"
    return None if combines else replace(node, op=BY_NUMBER, attributes={"inner": node})


def adapted(node: Node, types: Types) -> list[Node]:
    """Nodes that do its work, ending with itself. Its operator has a lowering. New values get their `types`."""
    if node.op == "Identity" and not is_plain(types[node.inputs[0]]):
        return [replace(node, op=SAME)]
    if node.op == "com.microsoft.GroupQueryAttention":
        return list(_with_extremes(node, types))
    if node.op == "com.microsoft.QLinearSoftmax":  # a lowering's `opset` is the model's
        renamed = {"softmax_opset" if name == "opset" else name: value for name, value in node.attributes.items()}
        return [replace(node, attributes=renamed)]
    if stand_in := _on_other_types(node, types):
        return [stand_in]
    if node.op in _UNPACKING:
        return list(_unpacking(node, types))
    return list(_before_opset_7(node, types)) if node.opset < 7 and "." not in node.op else [node]
