"""Groups nodes into partitions, within which every shape follows from the shapes of the inputs.

This is done once for a graph, whatever its inputs. First it is worked out which values are static: those that depend
only on constants and on shapes. A partition then ends at a node whose shapes depend on data, at one that is left to
`onnx.reference`, and before one that takes a shape from a value that is not static.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .model import Node
from .operators import LOWERINGS, why_not_lowered
from .operators.shapes import MEASURING


class Group(NamedTuple):
    """A partition, or with a `reason`, one node that runs between partitions."""

    nodes: list[Node]
    reason: str
    inputs: list[str]
    """What it reads from outside, but for constants."""
    outputs: list[str]
    by_value: frozenset[str]
    """The values that its shapes depend on."""


def reason_to_stand_alone(node: Node) -> str:
    if obstacle := why_not_lowered(node):
        return f"left to onnx.reference, as {obstacle}"
    return f"the shapes that {node.op} gives depend on data" if LOWERINGS[node.op].on_arrays else ""


def _shape_inputs(node: Node) -> list[str]:
    return [node.inputs[slot] for slot in LOWERINGS[node.op].static if slot < len(node.inputs) and node.inputs[slot]]


def _by_level(nodes: Sequence[Node], constants: Collection[str]) -> list[tuple[list[Node], str]]:
    """Each node goes as early as it can. Partitions are at even levels and lone nodes at odd ones."""
    static, level_of = set(constants), dict[str, int]()
    levels: dict[int, list[tuple[Node, str]]] = defaultdict(list)
    for node in nodes:
        reason, reads = reason_to_stand_alone(node), node.reads
        level = max([level_of.get(name, -1) for name in reads], default=-1)
        if reason:
            level |= 1
        else:
            level = max([level, *[level_of.get(name, -1) + 1 for name in _shape_inputs(node) if name not in static]])
            level += level & 1
            if node.op in MEASURING or static.issuperset(reads):
                static.update(node.outputs)
        levels[level].append((node, reason))
        level_of.update(dict.fromkeys(node.outputs, level))
    groups: list[tuple[list[Node], str]] = []
    for level, members in sorted(levels.items()):
        groups += [([node], why) for node, why in members] if level & 1 else [([node for node, _ in members], "")]
    return groups


def _by_value(nodes: Sequence[Node]) -> frozenset[str]:
    needed: set[str] = set()
    for node in reversed(nodes):
        needed.update(_shape_inputs(node))
        if node.op not in MEASURING and not needed.isdisjoint(node.outputs):
            needed.update(node.reads)
    return frozenset(needed)


def partition(nodes: Sequence[Node], constants: Collection[str], outputs: Sequence[str]) -> list[Group]:
    """In an order in which they can run."""
    groups = []
    for members, reason in _by_level(nodes, constants):
        made = dict.fromkeys(name for node in members for name in node.outputs if name)
        read = dict.fromkeys(name for node in members for name in node.reads if name not in made)
        inputs = [name for name in read if name not in constants]
        groups.append(Group(members, reason, inputs, list(made), frozenset() if reason else _by_value(members)))
    wanted = {*outputs, *[name for group in groups for name in group.inputs]}
    return [group._replace(outputs=[name for name in group.outputs if name in wanted]) for group in groups]
