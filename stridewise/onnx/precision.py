"""Keeps float16 and bfloat16 values in float32 between nodes, as ONNX Runtime's CPU provider does.

Imported nodes are `wide`. This finds the few places where a value must have its 16 bits after all.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import onnx

from ..graph.lowering import LOWERINGS
from ..graph.lowering.sequences import NARROWED
from ..graph.lowering.shapes import MEASURING
from ..graph.model import Model, Node
from .types import Types, element_of

_NARROW = onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16
_CASTS = "Cast", "CastLike"


def narrowing(name: str, described: Any, purpose: str) -> Node | None:
    """The node that gives a value the type it is described with, if that has 16 bits."""
    if element_of(described) not in _NARROW:
        return None
    op = "Cast" if described.HasField("tensor_type") else NARROWED
    return Node(name, op, (name,), (f"{name}\0for {purpose}",), {"to": element_of(described)})


def with_narrow_inputs(node: Node, types: Types) -> list[Node]:
    """For a node that must see its inputs in their declared types: the casts, and then the node."""
    casts = {name: cast for name in node.reads if (cast := narrowing(name, types[name], str(node.outputs)))}
    types.update({cast.outputs[0]: types[name] for name, cast in casts.items()})
    inputs = tuple([casts[name].outputs[0] if name in casts else name for name in node.inputs])
    return [*casts.values(), replace(node, inputs=inputs, wide=False)]


def with_narrow_outputs(model: Model, described: list[Any]) -> Model:
    casts = [narrowing(name, each, f"output {slot}") for slot, (name, each) in enumerate(zip(model.outputs, described))]
    outputs = tuple([cast.outputs[0] if cast else name for name, cast in zip(model.outputs, casts)])
    return model._replace(nodes=[*model.nodes, *filter(None, casts)], outputs=outputs, labels=model.outputs)


def with_round_trips(nodes: list[Node]) -> list[Node]:
    """A cast whose result is cast again, or only moved and then cast, is there for its rounding. It is not `wide`."""
    cast_again = {node.inputs[0] for node in nodes if node.op in _CASTS}
    only_cast, kept = defaultdict[str, list[bool]](list), []
    for node in reversed(nodes):
        passes_on = all(only_cast[name] and all(only_cast[name]) for name in node.outputs)
        moves_first = node.op in LOWERINGS and LOWERINGS[node.op].narrow == (0,)
        for slot, name in enumerate(() if node.op in MEASURING else node.reads):
            moved = passes_on and (node.op == "Concat" or (slot == 0 and moves_first))
            only_cast[name].append(moved or (slot == 0 and node.op in _CASTS))
        rounds = node.op in _CASTS and (passes_on or node.outputs[0] in cast_again)
        kept.append(replace(node, wide=False) if rounds else node)
    return kept[::-1]
