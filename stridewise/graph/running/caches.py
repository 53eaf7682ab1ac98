"""Updates a decoder's key and value caches in place, when a caller binds one array as both the past and the present."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..lowering.shapes import MEASURING
from ..model import Model, Node
from ..partitioning.simplify import needed

_ATTENTION = "com.microsoft.GroupQueryAttention"


class Cache(NamedTuple):
    """The keys and the values of one attention node."""

    node: Node
    past: tuple[str, ...]
    """The model's two inputs. No other node reads their elements."""
    present: tuple[str, ...]
    """The labels of the model's two outputs. No other node reads them, or their shapes."""


def caches_of(model: Model) -> list[Cache]:
    """The caches that are safe to update in place, should a caller bind them so."""
    computing = [node for node in model.nodes if node.op not in MEASURING]
    element_readers = Counter([*model.outputs, *[name for node in computing for name in node.reads]])
    readers = Counter([*model.outputs, *[name for node in model.nodes for name in node.reads]])
    labels = dict(zip(model.outputs, model.labels or model.outputs))
    # A 16-bit cache keeps its type, so the importer's cast to the output's type does nothing. Look through it.
    casts = [x for x in model.nodes if x.op == "Cast" and x.outputs[0] in labels and readers[x.outputs[0]] == 1]
    labels |= {cast.inputs[0]: labels[cast.outputs[0]] for cast in casts}
    found = [
        Cache(node, past, tuple([labels[name] for name in present]))
        for node in model.nodes
        if node.op == _ATTENTION
        for past, present in [(node.inputs[3:5], node.outputs[1:3])]
        if len(past + present) == 4 and {*past} <= {*model.inputs} and {*present} <= labels.keys()
        if all(element_readers[name] == 1 for name in past) and all(readers[name] == 1 for name in present)
    ]
    # A cache that is updated in place is no output, so its node would be dropped unless another output needs it.
    cached = {label for each in found for label in each.present}
    running = set(needed(computing, [name for name in model.outputs if labels[name] not in cached]))
    return [each for each in found if each.node in running]


def _is_same_memory(fed: Any, bound: np.ndarray | None) -> bool:
    """Whether both are the same memory, in a layout that a partition reads without copying it first."""
    if bound is None or not isinstance(fed, np.ndarray):
        return False
    return fed.flags.carray and fed.dtype.isnative and (fed is bound or _where(fed) == _where(bound))


def _where(array: np.ndarray) -> tuple[Any, ...]:
    return array.ctypes.data, array.dtype, array.shape, array.strides


def in_place(caches: list[Cache], feeds: Mapping[str, Any], into: Mapping[str, np.ndarray]) -> frozenset[Cache]:
    """Those of `caches` whose outputs this run writes `into` the arrays that it is fed."""
    return frozenset(
        each for each in caches if all(map(_is_same_memory, map(feeds.get, each.past), map(into.get, each.present)))
    )


def updating(model: Model, caches: frozenset[Cache]) -> Model:
    """A copy of the model that writes these caches into its inputs, and does not return them."""
    changed = {each.node: replace(each.node, attributes={**each.node.attributes, "in_place": True}) for each in caches}
    gone = {label for each in caches for label in each.present}
    kept = [(name, label) for name, label in zip(model.outputs, model.labels or model.outputs) if label not in gone]
    return model._replace(
        nodes=[changed.get(node, node) for node in model.nodes],
        outputs=tuple([name for name, _ in kept]),
        labels=tuple([label for _, label in kept]),
    )
