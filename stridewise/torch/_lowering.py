"""Applies the rules to a graph's nodes."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from .._symbolic import Trace
from ..dispatch.variables import signed_variable
from ..graph.expressions.calls import cast
from ..graph.expressions.tensors import Tensor, unattributed
from ..graph.model import Node
from ._rules import RULES, Result, Unsupported, dtype_of
from ._sizes import SYMBOLIC, Symbol, size_of, sizes_in, symbols_in

_TRIAL_SIZE = 16
"""For a size that depends on data, of which PyTorch has no example."""


def example_of(node: Any) -> Any:
    """PyTorch's stand-in for a node's value: a tensor without data, a symbolic number, or several."""
    return node.meta.get("val")


def is_tensor(node: fx.Node) -> bool:
    return isinstance(example_of(node), torch.Tensor)


def is_part(node: fx.Node) -> bool:
    """Whether it picks one of another node's results."""
    return node.target is operator.getitem


def symbols_of(node: fx.Node) -> list[Symbol]:
    """Those in the sizes of its arguments and results."""
    return symbols_in(list(map(example_of, [node, *node.all_input_nodes])))


def input_for(example: torch.Tensor, symbols: Mapping[Symbol, Any]) -> Tensor:
    shape = tuple([size_of(each, symbols) for each in example.shape])
    return Tensor("input", inputs=(), params=None, shape=shape, dtype=dtype_of(example.dtype))


def lowered(node: fx.Node, values: Mapping[fx.Node, Any], symbols: Mapping[Symbol, Any]) -> Any:
    """`values` has the tensors of the node's arguments, or for a node with several results a list."""
    if is_part(node):
        return values[node.args[0]][node.args[1]]

    def argument(each: fx.Node) -> Any:
        return values[each] if is_tensor(each) else size_of(example_of(each), symbols)

    example = example_of(node)
    examples = [example] if is_tensor(node) else list(example)
    first = input_for(next(each for each in examples if each is not None), symbols)
    result = Result(first.shape, first.dtype, examples=fx.map_arg(node.args, example_of))
    rule = RULES.get(node.target) or RULES[node.target.overloadpacket]
    made = rule(result, *fx.map_arg(node.args, argument), **fx.map_arg(node.kwargs, argument))
    tensors = [
        None if each is None or wanted is None else cast(each, dtype_of(wanted.dtype))
        for each, wanted in zip([made] if is_tensor(node) else made, examples)
    ]
    for tensor in unattributed(filter(None, tensors)):
        tensor.nodes = (Node(node.name, str(node.target), inputs=(), outputs=(), attributes={}),)
    return tensors[0] if is_tensor(node) else tensors


def _check_value(example: Any) -> None:
    if isinstance(example, torch.Tensor):
        if example.device.type != "cpu" or example.layout is not torch.strided or example.is_nested:
            raise Unsupported("it has a tensor that is not dense and on the CPU")
        if example.is_neg() or example._is_zerotensor():
            raise Unsupported("it has a lazy tensor")
        dtype_of(example.dtype)
    elif example is not None and not isinstance(example, (*SYMBOLIC, int, float)):
        raise Unsupported(f"it has a {type(example).__name__} that is known only as it runs")


def _try_lowering(node: fx.Node) -> None:
    examples = list(map(example_of, [node, *node.all_input_nodes]))
    if any([each is None for each in examples]):
        raise Unsupported("PyTorch does not say what an argument will be")
    for each in tree_leaves(examples):
        _check_value(each)
    trace, symbols = Trace(exact=False), dict[Symbol, Any]()
    for size in sizes_in(examples):
        for symbol in size.node.expr.free_symbols - symbols.keys():
            if not symbol.is_integer:
                raise Unsupported("it has a float that is known only as it runs")
            hint = size.node.shape_env.backed_var_to_val.get(symbol, _TRIAL_SIZE)
            symbols[symbol] = signed_variable(trace, int(hint), least=2)
    inputs = {each: input_for(example_of(each), symbols) for each in node.all_input_nodes if is_tensor(each)}
    made = lowered(node, inputs, symbols)
    read = [(made, node)] if is_tensor(node) else [(made[each.args[1]], each) for each in node.users if each.users]
    for tensor, reader in read:
        if tensor is None and is_tensor(reader):
            raise Unsupported(f"its result {reader.args[1]} is read")
        if tensor is not None and tensor.shape != input_for(example_of(reader), symbols).shape:
            raise Unsupported("our result would have another shape")


def obstacle(node: fx.Node) -> str:
    """Why a call must be left to PyTorch, or "". Its rule is tried on the sizes that the model was traced with."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return "it is no ATen operator"
    if node.target not in RULES and node.target.overloadpacket not in RULES:
        return "stridewise lacks it"
    if node.target._schema.is_mutable or example_of(node) is None:
        return "it changes a tensor in place"
    try:
        _try_lowering(node)
    except (ValueError, TypeError, OverflowError, IndexError) as error:
        return str(error)
    return ""
