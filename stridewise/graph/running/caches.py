"""Finds the decoders' caches that a caller has bound as both input and output, which can be updated where they lie."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..lowering.shapes import MEASURING
from ..model import Model, Node

_ATTENTION = "com.microsoft.GroupQueryAttention"


class Cache(NamedTuple):
    """The keys and the values of one node."""

    node: Node
    past: tuple[str, ...]
    """Inputs whose elements nothing else reads."""
    present: tuple[str, ...]
    """The labels of outputs that nothing else reads."""


def caches_of(model: Model) -> list[Cache]:
    readers = Counter([name for node in model.nodes if node.op not in MEASURING for name in node.reads])
    readers.update(model.outputs)
    labels = dict(zip(model.outputs, model.labels or model.outputs))
    # The node leaves a 16-bit cache in its type, so a cast of that to the output's type does nothing.
    labels |= {x.inputs[0]: labels[x.outputs[0]] for x in model.nodes if x.op == "Cast" and x.outputs[0] in labels}
    return [
        Cache(node, past, tuple([labels[name] for name in present]))
        for node in model.nodes
        if node.op == _ATTENTION
        for past, present in [(node.inputs[3:5], node.outputs[1:3])]
        if len(past + present) == 4 and {*past} <= {*model.inputs} and {*present} <= labels.keys()
        if all(readers[name] == 1 for name in past + present)
    ]


def _is_same_memory(fed: Any, bound: np.ndarray | None) -> bool:
    """And such that a partition takes it without a copy."""
    if bound is None or not isinstance(fed, np.ndarray):
        return False
    return fed.flags.carray and fed.dtype.isnative and (fed is bound or _where(fed) == _where(bound))


def _where(array: np.ndarray) -> tuple[Any, ...]:
    return array.ctypes.data, array.dtype, array.shape, array.strides


def in_place(caches: list[Cache], feeds: Mapping[str, Any], into: Mapping[str, np.ndarray]) -> frozenset[Cache]:
    return frozenset(
        each for each in caches if all(map(_is_same_memory, map(feeds.get, each.past), map(into.get, each.present)))
    )


def updating(model: Model, caches: frozenset[Cache]) -> Model:
    """The model in which those are written to their inputs, and are no outputs."""
    changed = {each.node: replace(each.node, attributes={**each.node.attributes, "in_place": True}) for each in caches}
    gone = {label for each in caches for label in each.present}
    kept = [(name, label) for name, label in zip(model.outputs, model.labels or model.outputs) if label not in gone]
    return model._replace(
        nodes=[changed.get(node, node) for node in model.nodes],
        outputs=tuple([name for name, _ in kept]),
        labels=tuple([label for _, label in kept]),
    )
