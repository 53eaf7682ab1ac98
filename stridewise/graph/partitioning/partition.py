"""Groups nodes into partitions, within which every shape follows from the shapes of the inputs.

This is done once for a graph, whatever its inputs. Two kinds of value are known before a partition runs ("early"):
- A static value depends only on constants and on shapes.
- A count is an input that holds one integer, such as a loop's counter, or simple arithmetic on counts.

A node runs alone, between partitions, if its results' shapes depend on data (NonZero) or if it is left to
`onnx.reference`. A node that takes a shape from a value that is not early, as Reshape may, starts a new partition.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..lowering import LOWERINGS, why_not_lowered
from ..lowering.shapes import MEASURING
from ..model import Model, Node
from .simplify import is_plain

_COUNTING = frozenset([
    "Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Concat", "Add", "Sub", "Mul", "Div", "Mod", "Neg", "Min",
    "Max", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or",
])  # fmt: skip
"""The operators that give a count when they read only counts and static values."""
BRANCHES = "then_branch", "else_branch"


class Group(NamedTuple):
    """A partition, or with a `reason`, one node that runs between partitions."""

    nodes: list[Node]
    reason: str
    inputs: list[str]
    """The values that it reads from outside, except constants."""
    outputs: list[str]
    by_value: dict[str, Node]
    """The values whose elements decide shapes in it, each with one node that needs it, for reports."""


def reason_to_stand_alone(node: Node) -> str:
    if obstacle := why_not_lowered(node):
        return f"left to onnx.reference, as {obstacle}"
    lowering = LOWERINGS[node.op]
    return lowering.why.format(node.op) if lowering.on_arrays else ""


class _Levels:
    """Gives each node the lowest level that its inputs allow. Levels run in order.

    All the nodes at an even level form one partition. Those at an odd level each run alone.
    """

    def __init__(self, nodes: Sequence[Node], static: Collection[str], counts: Collection[str]) -> None:
        self._static, self._early = set(static), {*static, *counts}
        self._shape_inputs: dict[Node, list[str]] = {}
        self.members: dict[int, list[tuple[Node, str]]] = defaultdict(list)
        level_of: dict[str, int] = {}
        for node in nodes:
            reason, reads = self._classify(node), node.reads
            level = max([level_of.get(name, -1) for name in reads], default=-1)
            if reason:
                level |= 1  # up to the next odd level
            else:
                late = [name for name in self._shape_inputs[node] if name not in self._early]
                level = max([level, *[level_of.get(name, -1) + 1 for name in late]])
                level += level & 1  # up to the next even level
                if node.op in MEASURING or (LOWERINGS[node.op].folds and self._static.issuperset(reads)):
                    self._static.update(node.outputs)
                    self._early.update(node.outputs)
                elif node.op in _COUNTING and self._early.issuperset(reads):
                    self._early.update(node.outputs)
            self.members[level].append((node, reason))
            level_of.update(dict.fromkeys(node.outputs, level))

    def _classify(self, node: Node) -> str:
        """Why the node must run alone, or "". In that case, also records which of its inputs decide shapes."""
        reason = reason_to_stand_alone(node)
        if not reason:
            slots = [slot for slot in LOWERINGS[node.op].static if slot < len(node.inputs)]
            if node.op == "Gather" and node.inputs[1] in self._early and node.inputs[1] not in self._static:
                slots.append(1)  # with a count as its index, Gather is a slice that copies nothing
            self._shape_inputs[node] = [node.inputs[slot] for slot in slots if node.inputs[slot]]
        elif node.op == "If" and not why_not_lowered(node) and node.inputs[0] in self._early:
            needs = [self._needs_of(node.attributes[name], node.captures) for name in BRANCHES]
            if all(each is not None for each in needs):
                self._shape_inputs[node] = [node.inputs[0], *[name for each in needs for name in each or ()]]
                return ""
        return reason

    def _needs_of(self, branch: Model, captures: Sequence[str]) -> list[str] | None:
        """The outer values that decide shapes in a branch of an If. None if the branch is more than one partition."""
        plain = [name for name, array in branch.constants.items() if is_plain(array)]
        levels = _Levels(
            branch.nodes, [*plain, *self._static.intersection(captures)], self._early.intersection(captures)
        )
        made = {*plain, *[name for node in branch.nodes for name in node.outputs]}
        if max(levels.members, default=0) > 0 or any(why for _, why in levels.members[-1]):
            return None
        needed = levels.by_value(branch.nodes)
        return [name for name in captures if name in needed and name not in made] if made >= {*branch.outputs} else None

    def by_value(self, nodes: Sequence[Node]) -> dict[str, Node]:
        """For `Group.by_value`: the values that decide shapes, and those that they are computed from."""
        needed: dict[str, Node] = {}
        for node in reversed(nodes):
            user = next((needed[name] for name in node.outputs if name in needed), None)
            if user and node.op not in MEASURING:
                needed.update(dict.fromkeys(node.reads, user))
            needed.update(dict.fromkeys(self._shape_inputs[node], node))
        return needed


def partition(
    nodes: Sequence[Node], constants: Collection[str], counts: Collection[str], outputs: Sequence[str]
) -> list[Group]:
    """The partitions and the lone nodes, in an order in which they can run."""
    levels, groups = _Levels(nodes, constants, counts), []
    for level, members in sorted(levels.members.items()):
        parts = [([node], why) for node, why in members] if level & 1 else [([node for node, _ in members], "")]
        for part, reason in parts:
            made = dict.fromkeys(name for node in part for name in node.outputs if name)
            read = dict.fromkeys(name for node in part for name in node.reads if name not in made)
            inputs = [name for name in read if name not in constants]
            by_value = {} if reason else levels.by_value(part)
            groups.append(Group(part, reason, inputs=inputs, outputs=list(made), by_value=by_value))
    wanted = {*outputs, *[name for group in groups for name in group.inputs]}
    return [group._replace(outputs=[name for name in group.outputs if name in wanted]) for group in groups]
