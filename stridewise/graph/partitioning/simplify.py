"""Removes unused nodes and folds constants, before any shape is known."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...primitives import dtypes
from .. import fallback
from ..expressions.tensors import Tensor, known
from ..lowering import LOWERINGS, why_not_lowered
from ..lowering.quantized import INTEGER_PRODUCTS
from ..model import Model, Node, blaming

_FLOAT32 = 1
"""ONNX's number for the type."""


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


def fold(nodes: Sequence[Node], constants: dict[str, Any]) -> list[Node]:
    """Runs the nodes that read only constants, adds their results to `constants`, and returns the other nodes."""
    rest = []
    for node in nodes:
        lowering = None if why_not_lowered(node) else LOWERINGS[node.op]
        if (lowering and lowering.waits) or not all(name in constants for name in node.reads):
            rest.append(node)
            continue
        with blaming(node), np.errstate(all="ignore"):
            if lowering and lowering.on_arrays:
                results = list(lowering(node, [value_of(constants.get(name)) for name in node.inputs]))
            elif lowering:
                results = [
                    each and each.value for each in lowering(node, [constants.get(name) for name in node.inputs])
                ]
            else:
                results = fallback.runner(node)({name: value_of(constants[name]) for name in node.reads})
        constants.update({name: as_constant(value) for name, value in zip(node.outputs, results) if name})
    return rest


def simplified(model: Model, outer_constants: Mapping[str, Any], rewrite: bool) -> Model:
    """The model with its constants folded, and only the nodes and constants that are still needed."""
    constants = {**outer_constants, **{name: as_constant(value) for name, value in model.constants.items()}}
    nodes = fold(needed(model.nodes, model.outputs), constants)
    nodes = join_casts(nodes, model.outputs) if rewrite else nodes
    read = {*model.outputs, *[name for node in nodes for name in node.reads]}
    return model._replace(nodes=nodes, constants={name: value for name, value in constants.items() if name in read})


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
    return needed(joined, outputs)
