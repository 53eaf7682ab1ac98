"""Edits the joint graph of both passes, before PyTorch chooses what the forward one saves for the backward one."""

from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch.utils.checkpoint import CheckpointPolicy

from ._lowering import is_part, obstacle
from ._rules import UNREAD

aten = torch.ops.aten


def _arguments(node: Any) -> dict[str, Any]:
    """The positional ones, by name."""
    return {each.name: value for each, value in zip(node.target._schema.arguments, node.args)}


def _origin(value: Any) -> Any:
    """The first node with the same elements."""
    while getattr(value, "target", None) in (aten.alias.default, aten.detach.default, aten.clone.default):
        value = value.args[0]
    return value


def _forward_of(backward: Any, result: Any) -> Any:
    """The call that `backward` differentiates, if `result` is one of its results. Otherwise None."""
    result = _origin(result)
    call: Any = result.args[0] if isinstance(result, fx.Node) and is_part(result) else None
    if call is None or not isinstance(call.target, torch._ops.OpOverload):
        return None
    is_its_operator = backward.target._schema.name == f"{call.target._schema.name}_backward"
    return call if is_its_operator and _origin(call.args[0]) is _origin(backward.args[1]) else None


def drop_unread_arguments(graph: fx.Graph) -> None:
    """So that the forward pass neither makes nor saves what our backward primitives work out again, such as indices.

    A custom backward function may pass others than the forward call gave. Those stay, and leave the call to PyTorch.
    """
    for node in graph.nodes:
        if node.target is aten.native_batch_norm_backward.default and _arguments(node)["train"]:
            # Within a checkpoint, the running statistics would be computed again from buffers that have since changed.
            node.args = (*node.args[:3], None, None, *node.args[5:])
        unread = UNREAD.get(node.target) or UNREAD.get(getattr(node.target, "overloadpacket", None))
        if not unread:
            continue
        given = _arguments(node)
        forward, *others = {_forward_of(node, given[name]) for name in unread}
        if forward is not None and not others:
            replaced = {name: own and _arguments(forward)[own] for name, own in unread.items()}
            node.args = tuple([replaced.get(name, each) for name, each in given.items()])
            if obstacle(node):
                node.args = tuple(given.values())
    graph.eliminate_dead_code()


def save_what_changed_inputs_gave(graph: fx.Graph) -> None:
    """The backward pass must not compute anything again from an input that the forward pass has changed since."""
    outputs = graph.output_node().meta["desc"]
    changed = [each.mutated_input for each in outputs if isinstance(each, InputMutationAOTOutput)]
    aliases = [node for node in graph.find_nodes(op="placeholder") if node.meta.get("desc") in changed]
    while aliases:
        for reader in aliases.pop().users:
            if getattr(reader.target, "is_view", False) or is_part(reader):
                aliases.append(reader)
            elif reader.op == "call_function":
                reader.meta["recompute"] = CheckpointPolicy.MUST_SAVE
