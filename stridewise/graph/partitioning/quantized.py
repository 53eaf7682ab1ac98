"""Joins products with the nodes that convert their integers to floats, so that they are computed on the integers.

A model in QDQ form is a float model with QuantizeLinear and DequantizeLinear between its operators. This runs before
DequantizeLinear of a weight is folded, which would take four times the memory. `rewriting/quantized.py` then deals with
the QuantizeLinear after a product.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...primitives.dtypes import FLOAT32
from ..expressions.tensors import Tensor
from ..lowering import why_not_lowered
from ..lowering.quantized import INTEGER_PRODUCTS, QUANTIZED_PRODUCTS
from ..model import Node

DEQUANTIZING = "DequantizeLinear", "com.microsoft.DequantizeLinear"
_SELECTING = frozenset([
    "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Gather", "DepthToSpace",
    "SpaceToDepth", "MaxPool", "GlobalMaxPool", "Pad", "Resize",
])  # fmt: skip
"""Operators that can pick their results from among their first input's elements, whatever its type."""
_FLOAT32 = 1
"""ONNX's number for the type."""


def join_casts(nodes: Sequence[Node], outputs: Sequence[str]) -> list[Node]:
    """Merges an integer product with a Cast to float32 that is its only reader, as quantized primitives give floats."""
    readers = Counter([*outputs, *[name for node in nodes for name in node.reads]])
    products = {node.outputs[0]: node for node in nodes if node.op in INTEGER_PRODUCTS and not why_not_lowered(node)}
    joined = []
    for node in nodes:
        to_float = node.op == "Cast" and node.attributes.get("to") == _FLOAT32
        if to_float and (product := products.get(node.inputs[0])) and readers[node.inputs[0]] == 1:
            node = replace(product, op=INTEGER_PRODUCTS[product.op], outputs=node.outputs)
        joined.append(node)
    return joined


def join_dequantizing(nodes: Sequence[Node], constants: Mapping[str, Any]) -> list[Node]:
    """Moves each DequantizeLinear past operators that only select elements, and into the products that read it.

    The nodes that this leaves without readers stay in the list.
    """
    names = {*constants, *[name for node in nodes for name in (*node.reads, *node.outputs)]}
    known = {name: each for name, each in constants.items() if type(each) is Tensor}
    sources: dict[str, Node] = {}
    joined = []
    for node in nodes:
        replacement = None
        if not sources.keys().isdisjoint(node.inputs[:2]) and not why_not_lowered(node):
            if node.op in QUANTIZED_PRODUCTS:
                replacement = _product(node, sources)
            elif node.op in _SELECTING and node.inputs[0] in sources:
                replacement = _selected_first(node, sources[node.inputs[0]], known=known, names=names)
        for each in replacement or [node]:
            joined.append(each)
            if _gives_float32(each, known):
                sources[each.outputs[0]] = each
    return joined


def _gives_float32(node: Node, known: Mapping[str, Tensor]) -> bool:
    """Whether it dequantizes to float32 by constants, of which there is one or a vector."""
    if node.op not in DEQUANTIZING or why_not_lowered(node) or not all(name in known for name in node.reads[1:]):
        return False
    plain = not node.attributes.get("block_size") and node.attributes.get("output_dtype", 0) in (0, _FLOAT32)
    return plain and len(node.reads) > 1 and known[node.reads[1]].dtype == FLOAT32


def _product(node: Node, sources: Mapping[str, Node]) -> list[Node] | None:
    a, b = map(sources.get, node.inputs[:2])
    if b is None or (a is None and node.op == "Conv"):
        return None
    a_inputs, b_inputs = (a.inputs if a else node.inputs[:1]), b.inputs
    inputs = *(*a_inputs, "", "")[:3], *(*b_inputs, "")[:3], *node.inputs[2:]
    axes = [each.attributes.get("axis", 1) if each else 0 for each in (a, b)]
    return [replace(node, op=QUANTIZED_PRODUCTS[node.op], inputs=inputs, attributes={**node.attributes, "axes": axes})]


def _selected_first(node: Node, source: Node, *, known: Mapping[str, Tensor], names: set[str]) -> list[Node] | None:
    """`node` on the integers that `source` reads, and then `source` on each result. New names are added to `names`."""
    values, scale, zero_point = (*source.inputs, "")[:3]
    inputs, attributes = [values, *node.inputs[1:]], dict(source.attributes)
    if any(known[name].size != 1 for name in source.reads[1:]):
        if node.op != "Transpose" or values not in known:
            return None
        rank, axis = known[values].rank, attributes.get("axis", 1)
        order = list(node.attributes.get("perm") or range(rank)[::-1])
        if sorted(order) != list(range(rank)) or not -rank <= axis < rank:  # errors that the nodes will report
            return None
        attributes["axis"] = order.index(axis % rank)
    elif ("MaxPool" in node.op and (any(node.outputs[1:]) or not 0 < known[scale].scalar < float("inf"))) or (
        node.op == "Resize" and not _takes_nearest(node)
    ):
        return None
    elif node.op == "Pad" and node.attributes.get("mode", "constant") == "constant":
        fill = (*node.inputs, "", "")[2]
        if len(inputs) < 2 or (fill and (fill not in known or known[fill].scalar != 0)):
            return None
        inputs[2:3] = [zero_point]

    def unused(name: str) -> str:
        while name in names:
            name += "'"
        names.add(name)
        return name

    selected = replace(node, inputs=tuple(inputs), outputs=tuple([name and unused(name) for name in node.outputs]))
    return [selected] + [
        replace(source, inputs=(integers, *source.inputs[1:]), outputs=(real,), attributes=attributes)
        for integers, real in zip(selected.outputs, node.outputs)
        if real
    ]


def _takes_nearest(resize: Node) -> bool:
    extrapolates = resize.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return resize.attributes.get("mode", "nearest") == "nearest" and not extrapolates
