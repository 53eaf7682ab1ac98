"""Removes unused nodes and folds constants, before any shape is known."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...primitives import dtypes
from .. import fallback
from ..expressions.tensors import Tensor, known, set_aside
from ..lowering import LOWERINGS, why_not_lowered
from ..lowering.arithmetic import ELEMENT_TYPES
from ..model import KEPT_BOXES, LISTED_BOXES, Model, Node, blaming
from .quantized import DEQUANTIZING, join_casts, join_dequantizing


def is_plain(value: Any) -> bool:
    """Whether it is an array of a type that primitives take."""
    return isinstance(value, np.ndarray) and dtypes.name(value.dtype) in dtypes.NAMES


def as_constant(value: Any) -> Any:
    """A plain array as a known tensor. Anything else, such as strings or a sequence, is returned as it is."""
    return known(value) if is_plain(value) else value


def value_of(constant: Any) -> Any:
    return constant.value if type(constant) is Tensor else constant


def needed(nodes: Sequence[Node], outputs: Sequence[str]) -> list[Node]:
    """The nodes that `outputs` depend on."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(node.reads)
            kept.append(node)
    return kept[::-1]


def fold(nodes: Sequence[Node], constants: dict[str, Any], but: Collection[str] = ()) -> list[Node]:
    """Runs the nodes that read only constants, adds their results to `constants`, and returns the other nodes.

    The operators in `but` are never run.
    """
    rest = []
    for node in nodes:
        lowering = None if why_not_lowered(node) else LOWERINGS[node.op]
        if node.op in but or (lowering and lowering.waits) or not all(name in constants for name in node.reads):
            rest.append(node)
            continue
        with blaming(node), np.errstate(all="ignore"):
            if lowering and lowering.on_arrays:
                values = [value_of(constants.get(name)) for name in node.inputs]
                arrays = [each for each in values if type(each) is np.ndarray]
                results = [set_aside(x, arrays) if type(x) is np.ndarray else x for x in lowering(node, values)]
            elif lowering:
                results = [
                    each and each.value for each in lowering(node, [constants.get(name) for name in node.inputs])
                ]
            else:
                results = fallback.runner(node)({name: value_of(constants[name]) for name in node.reads})
        constants.update({name: as_constant(value) for name, value in zip(node.outputs, results) if name})
    return rest


def skip_widening(nodes: Sequence[Node], constants: Mapping[str, Any]) -> list[Node]:
    """Has products read 16-bit weights themselves, where a model casts those to float32. The casts stay in the list."""
    narrow = {
        node.outputs[0]: node.inputs[0]
        for node in nodes
        if node.op == "Cast" and ELEMENT_TYPES.get(node.attributes.get("to", 0)) == "float32"
        if type(weight := constants.get(node.inputs[0])) is Tensor and dtypes.widened(weight.dtype) != weight.dtype
    }

    def direct(node: Node) -> Node:
        if node.op not in ("MatMul", "Gemm", "Conv") or not node.wide or node.inputs[1] not in narrow:
            return node
        return replace(node, inputs=(node.inputs[0], narrow[node.inputs[1]], *node.inputs[2:]))

    return list(map(direct, nodes))


def split_suppression(nodes: Sequence[Node]) -> Iterator[Node]:
    """The work of each NonMaxSuppression joins a partition. Only the listing of its boxes runs between two."""
    for node in nodes:
        if node.op == "NonMaxSuppression" and not why_not_lowered(node):
            kept = (f"{node.outputs[0]}\0kept",)
            yield replace(node, op=KEPT_BOXES, outputs=kept)
            yield replace(node, op=LISTED_BOXES, inputs=kept, attributes={})
        else:
            yield node


def simplified(model: Model, outer_constants: Mapping[str, Any], rewrite: bool) -> Model:
    """The model with its constants folded, and only the nodes and constants that are still needed."""
    constants = {**outer_constants, **{name: as_constant(value) for name, value in model.constants.items()}}
    nodes = needed(model.nodes, model.outputs)
    if rewrite:
        nodes = needed(skip_widening(nodes, constants), model.outputs)
        nodes = fold(nodes, constants, but=DEQUANTIZING)
        nodes = needed(join_dequantizing(join_casts(nodes, model.outputs), constants), model.outputs)
    nodes = list(split_suppression(fold(nodes, constants)))
    read = {*model.outputs, *[name for node in nodes for name in node.reads]}
    return model._replace(nodes=nodes, constants={name: value for name, value in constants.items() if name in read})
