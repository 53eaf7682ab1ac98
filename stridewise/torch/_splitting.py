"""Splits a graph into partitions and the calls between them, and makes the function that runs all of those.

Each node gets the lowest level that its arguments allow. At each level PyTorch runs its calls, and then we run one
partition. A view, or a tensor of one number, has no level of its own: it is repeated wherever it is read, unless it is
all that is read of its source. So a partition's outputs are always new tensors, and what shares memory in eager mode
does so here.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ._lowering import example_of, is_part, is_tensor, obstacle, symbols_of
from ._partition import FxPartition, dense_order
from ._profiling import observed
from ._rules import Unsupported
from ._sizes import Symbol, symbols_in, value_of

aten = torch.ops.aten
_FILLS = (
    aten.full.default,
    aten.scalar_tensor.default,
    aten.zeros.default,
    aten.ones.default,
    aten.empty_permuted.default,
)
_MEASURES = aten.sym_size.int, aten.sym_numel.default, aten.sym_stride.int, aten.sym_storage_offset.default
_NUMBERS = torch.SymInt | torch.SymFloat | torch.SymBool


def _named(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """FX calls only what has a name."""
    named: Any = partial(function)
    named.__name__, named.__module__ = name, __name__
    return named


def _size(expression: Any, symbols: Sequence[Symbol], *values: int) -> int:
    return value_of(expression, dict(zip(symbols, values)))


def _laid_out(order: Sequence[int], x: torch.Tensor) -> torch.Tensor:
    return x.permute(order).contiguous().permute(sorted(range(len(order)), key=order.__getitem__))


def _is_ordered(node: fx.Node) -> bool:
    """Whether it draws random numbers or may have other effects, and so keeps its place among such calls."""
    tags = getattr(node.target, "tags", None)
    return isinstance(node.target, torch._ops.HigherOrderOperator) or torch.Tag.nondeterministic_seeded in (tags or ())


def _is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def _is_in_place(node: fx.Node) -> bool:
    """AOTAutograd leaves such calls only at the end of a backward pass, for the inputs that it changes."""
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


class Splitter:
    def __init__(self, module: fx.GraphModule, *, returned: int | None, is_backward: bool, is_inference: bool) -> None:
        """The outputs after the first `returned` are saved for a backward pass, which takes them in any layout."""
        self._module, self._is_backward, self._is_inference = module, is_backward, is_inference
        self._nodes, self._output = list(module.graph.nodes)[:-1], module.graph.output_node()
        results = self._output.args[0]
        self._saved = set() if returned is None else set(results[returned:]) - set(results[:returned])
        self._sources: dict[Symbol, tuple[fx.Node, int | None]] = {}
        """The value outside the partitions that is each symbol, or that has it as that dim."""
        self._obstacles: dict[fx.Node, str] = {}
        """For the calls that PyTorch runs. That of a number, or of a part of such a call's results, is empty."""
        self._levels: dict[fx.Node, int] = {}
        """The first at which a partition can read the node's value, or compute it."""
        self._repeated: set[fx.Node] = set()
        self._classify()
        self._graph, self._copies = fx.Graph(), dict[fx.Node, fx.Node]()
        self._plans = self._graph.placeholder("plans")
        self.partitions: list[FxPartition] = []

    def _is_ours(self, node: fx.Node) -> bool:
        return node.op == "call_function" and node not in self._obstacles

    def _is_derived_size(self, node: fx.Node) -> bool:
        """Whether it measures a tensor, and can be worked out without that."""
        if node.target not in _MEASURES or not isinstance(size := example_of(node), torch.SymInt):
            return False
        try:
            value_of(size.node.expr, dict.fromkeys(self._sources, 2))
        except (Unsupported, ZeroDivisionError):
            return False
        return True

    def _reads(self, node: fx.Node) -> list[fx.Node]:
        if self._is_derived_size(node):
            return [self._sources[each][0] for each in symbols_in(example_of(node))]
        return node.all_input_nodes

    def _rearranges_a_result(self, view: fx.Node) -> bool:
        """Whether it is the only way out for all that a node of ours gives. Its partition can then write it directly,
        which spares a call of PyTorch's for each weight's gradient."""
        source, last = view.all_input_nodes[0], view
        if not self._is_ours(source) or source in self._repeated or len(source.users) > 1 or not is_tensor(view):
            return False
        while len(last.users) == 1 and _is_view(user := next(iter(last.users))):
            last = user
        if list(last.users) != [self._output] or last in self._saved or dense_order(view) is None:
            return False
        return statically_known_true(example_of(view).numel() == example_of(source).numel())

    def _classify(self) -> None:
        outside: dict[fx.Node, int] = {}
        """The first level at which PyTorch can read each value."""
        last_ordered = 0
        for node in self._nodes:
            if node.op == "call_function" and (reason := self._obstacle(node)) is not None:
                self._obstacles[node] = reason
            reads = self._reads(node)
            if self._is_ours(node):
                reads = [*reads, *[self._sources[each][0] for each in symbols_of(node)]]
            latest = max([outside[each] for each in reads], default=0)
            if not self._is_ours(node):
                if _is_in_place(node):  # it waits for all that may read the old values
                    latest = max(outside.values())
                if _is_ordered(node):
                    latest = last_ordered = max(latest, last_ordered)
                self._levels[node] = outside[node] = latest
                self._note_sources(node)
                continue
            self._levels[node] = max([self._levels[each] for each in reads], default=0)
            if node.target in _FILLS or (_is_view(node) and not self._rearranges_a_result(node)):
                self._repeated.add(node)
            outside[node] = latest if node in self._repeated else self._levels[node] + 1

    def _obstacle(self, node: fx.Node) -> str | None:
        if is_part(node):
            return None if self._is_ours(node.args[0]) and is_tensor(node) else ""
        if isinstance(example_of(node), _NUMBERS | int) and not any(map(is_tensor, self._reads(node))):
            return ""
        if node.target in _MEASURES:
            return ""
        if not self._sources.keys() >= set(symbols_of(node)):
            return obstacle(node) or "a size is known only as it runs"
        return obstacle(node) or None

    def _note_sources(self, node: fx.Node) -> None:
        example = example_of(node)
        for dim, size in enumerate(example.shape) if is_tensor(node) else [(None, example)]:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                self._sources.setdefault(size.node.expr, (node, dim))

    def _read_outside(self) -> set[fx.Node]:
        """The values that PyTorch or the caller needs."""
        needed = {each for node in [*self._obstacles, self._output] for each in self._reads(node)}
        for node in reversed(self._nodes):
            if node in needed and node in self._repeated:
                needed.update(node.all_input_nodes)
        return needed

    def _members(self, level: int) -> tuple[list[fx.Node], list[fx.Node]]:
        """A partition's nodes and its inputs, in the graph's order."""
        own = {x for x in self._nodes if self._is_ours(x) and x not in self._repeated and self._levels[x] == level}
        read: set[fx.Node] = set()
        for node in reversed(self._nodes):
            if node in own or (node in read and node in self._repeated):
                own.add(node)
                read.update(filter(is_tensor, node.all_input_nodes))
        return [each for each in self._nodes if each in own], [x for x in self._nodes if x in read and x not in own]

    def function(self) -> Callable[..., Sequence[Any]]:
        """It takes the partitions' `Plans`, and then the graph's inputs."""
        by_level = defaultdict(list)
        for node in self._obstacles:
            by_level[self._levels[node]].append(node)
        members = [self._members(level) for level in range(max(self._levels.values(), default=0) + 1)]
        outside = self._read_outside()
        crossing = outside.union(*[inputs for _, inputs in members])
        for node in self._nodes:
            if node.op != "call_function":
                self._copies[node] = self._graph.node_copy(node)
        for level, (nodes, inputs) in enumerate(members):
            for node in by_level[level]:
                self._copy(node)
            if outputs := [x for x in nodes if x in crossing and x not in self._repeated]:
                self._add_partition(nodes, inputs=inputs, outputs=outputs, free=self._free(outputs))
        self._graph.output(fx.map_arg(self._output.args[0], self._for_pytorch))
        return fx.GraphModule(self._module, self._graph).forward

    def _free(self, outputs: list[fx.Node]) -> set[fx.Node]:
        """Those whose layout nobody relies on."""

        def is_free(node: fx.Node) -> bool:
            readers = [each for each in node.users if node in self._reads(each)]
            if self._output in readers and node not in self._saved:
                return False
            return all(
                [
                    x is self._output or (self._is_ours(x) and not (x in self._repeated and x in outside))
                    for x in readers
                ]
            )

        outside = self._read_outside()
        return set(filter(is_free, outputs))

    def _symbol(self, symbol: Symbol) -> fx.Node:
        node, dim = self._sources[symbol]
        source = self._copies[node]
        return source if dim is None else self._graph.call_function(aten.sym_size.int, (source, dim))

    def _for_pytorch(self, node: fx.Node) -> fx.Node:
        """Its value in the layout that PyTorch has planned with, on which views depend."""
        if node not in self._copies:
            self._copy(node)
        if self._is_backward and node.op == "placeholder" and is_tensor(node) and (order := dense_order(node)):
            return self._graph.call_function(_named(partial(_laid_out, order), "laid_out"), (self._copies[node],))
        return self._copies[node]

    def _copy(self, node: fx.Node) -> None:
        if self._is_derived_size(node):
            symbols = symbols_in(size := example_of(node))
            function = _named(partial(_size, size.node.expr, symbols), "size")
            self._copies[node] = self._graph.call_function(function, tuple(map(self._symbol, symbols)))
            return
        copy = self._copies[node] = self._graph.node_copy(node, self._for_pytorch)
        if reason := self._obstacles.get(node):
            copy.target = _named(observed(node.target, name=node.name, reason=reason), "in_pytorch")

    def _add_partition(
        self, nodes: list[fx.Node], *, inputs: list[fx.Node], outputs: list[fx.Node], free: Collection[fx.Node]
    ) -> None:
        symbols = sorted({each for node in nodes for each in symbols_of(node)}, key=str)
        partition = FxPartition(
            nodes, symbols=symbols, inputs=inputs, outputs=outputs, free=free, recognising=self._is_inference
        )
        self.partitions.append(partition)
        arguments = self._plans, tuple(map(self._symbol, symbols)), tuple([self._copies[each] for each in inputs])
        results = self._graph.call_function(_named(partition.run, "partition"), arguments)
        for index, node in enumerate(outputs):
            self._copies[node] = self._graph.call_function(operator.getitem, (results, index))
