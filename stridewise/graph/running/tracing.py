"""Lowers and rewrites a partition for one call. Input sizes become variables, so the result serves other calls too."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._guard import importing
from ..._symbolic import Size, Trace, traced_values
from ...dispatch.sequence import Input
from ...dispatch.variables import LARGEST, signed_variable
from ...primitives import memory
from ...primitives.dtypes import FLOAT32, FLOAT64
from ...primitives.memory import Dims, MemoryDesc
from ..expressions.sizes import LARGEST_FLOAT
from ..expressions.tensors import SMALL, Tensor, known, listed, of_sizes, unattributed
from ..lowering import LOWERINGS
from ..model import GraphError, Hint, Model, Node, blame, printable
from ..partitioning import simplify
from ..partitioning.partition import BRANCHES, Group


class Lowered(NamedTuple):
    trace: Trace
    inputs: list[Input]
    descs: dict[Tensor, MemoryDesc]
    results: list[Tensor]

    @property
    def limits(self) -> str:
        """For reports: the nodes that make it serve only these sizes or values. Empty if there are none."""
        culprits = [printable(str(each)) for each in dict.fromkeys(self.trace.pinned_by)]
        return f"planned for each size or value at {', '.join(culprits)}" if culprits else ""


def fused(results: list[Tensor], threads: int, recognising: bool) -> list[Tensor]:
    """With `recognising`, spelled-out primitives are replaced too, which changes some results for non-finite inputs."""
    with importing("stridewise.graph.rewriting.quantized"):  # a model that comes from the model cache needs no rules
        from ..rewriting import attention, bands, fusion, joining, patterns, quantized
        from ..rewriting.rules import rewritten, without_repeats

    rules = patterns.RULES | attention.RULES | fusion.PREPARATIONS | quantized.RULES
    results = rewritten(without_repeats(results), rules) if recognising else results
    results = joining.joined(rewritten(without_repeats(results), fusion.RULES))
    return bands.in_bands(results, threads)


def _shape(trace: Trace, sizes: Dims, declared: Sequence[Any] | None, named: dict[str, Any]) -> Dims:
    """An input's shape with a variable for each size, unless that is 0 or the number that the model declares.

    Equal sizes with the same declared name share a variable, which `named` keeps. The choice depends on this call
    alone, so that results never depend on earlier calls.
    """
    shape: list[Any] = []
    for size, said in zip(sizes, declared if declared and len(declared) == len(sizes) else [None] * len(sizes)):
        other = named.get(said) if isinstance(said, str) else said
        if size == 0 or (other is not None and size == getattr(other, "value", other)):
            shape.append(other if size else 0)
            continue
        shape.append(variable := trace.variable(size, 1, max(size, LARGEST)))
        if other is not None:
            bool(variable != other)  # leaves a guard, since a call in which they are equal gets another plan
        elif isinstance(said, str):
            named[said] = variable
    return tuple(shape)


def traced_layout(trace: Trace, array: np.ndarray, shape: Dims) -> tuple[Input, MemoryDesc, dict[int, Size]]:
    """For an input with any strides: what it must be, how its tensor lies in it, and the new variables by dim.

    Only a stride that leaves a gap, or runs backwards, is a variable. The tensor has size 1 where the array repeats.
    """
    if array.flags.c_contiguous:
        return Input(array.dtype, shape, in_c_order=True), memory.dense(shape, array.dtype), {}
    steps, variables = list[Any]([None] * len(shape)), {}
    span = inner = array.itemsize
    for dim in sorted(range(array.ndim), key=lambda dim: abs(array.strides[dim])):
        if array.shape[dim] == 1:
            continue
        if (step := array.strides[dim]) == traced_values(span):
            step = span
        elif type(step := signed_variable(trace, step, least=array.itemsize)) is Size:
            variables[dim] = step
            # These leave guards. The last two keep other layouts from a plan that would give them other bits.
            _ = bool(step % array.itemsize == 0), bool(step != span), bool(abs(step) >= abs(inner))
        steps[dim] = step
        span, inner = (step * shape[dim], step) if array.strides[dim] else (span, inner)
    own = tuple([size if stride else 1 for size, stride in zip(shape, array.strides)])
    desc = memory.describe(own, array.dtype, tuple([0 if step is None else step // array.itemsize for step in steps]))
    return Input(array.dtype, shape, in_c_order=False, strides=steps), desc, variables


def _by_value(trace: Trace, array: np.ndarray) -> tuple[Input, Tensor]:
    """For an input whose elements decide shapes.

    In a small array of floats or signed integers, each element becomes a variable; an integer's keeps its sign. Any
    other array becomes a constant, and the plan serves only those values.
    """
    real = array.dtype in (FLOAT32, FLOAT64) and array.size <= SMALL and bool((abs(array) < LARGEST_FLOAT).all())
    if real:
        elements = [trace.variable(each) for each in array.ravel().tolist()]
        for each in elements:
            bool(-LARGEST_FLOAT < each < LARGEST_FLOAT)  # leaves guards, which a NaN fails too
    else:
        elements = array.reshape(-1).view(f"i{min(array.itemsize, 8)}").tolist()
        if array.dtype.kind != "i" or array.size > SMALL:
            if array.size and (array.dtype.kind != "b" or array.size > 1):
                trace.pinned_by.append(trace.culprit)
            return Input(array.dtype, array.shape, in_c_order=True, elements=elements), known(array.copy())
        elements = [signed_variable(trace, each) for each in elements]
    described = Input(array.dtype, array.shape, in_c_order=True, elements=elements, real=real)
    return described, of_sizes(elements, array.shape, array.dtype)


class Lowerer:
    def __init__(self, group: Group, model: Model, rewrite: bool) -> None:
        """`model` has been simplified."""
        self._group, self._model, self._rewrite = group, model, rewrite
        self._branches: dict[tuple[Node, str], Model] = {}
        """The branches of Ifs, simplified when first taken, since one that is never taken may be invalid."""

    def lower(self, arrays: Sequence[np.ndarray], orders: Sequence[Dims | None], threads: int) -> Lowered:
        """The arrays must be dense. `orders` has the order of each one's dims in memory, or None for C order."""
        trace, tensors, named = Trace(exact=False), dict(self._model.constants), dict[str, Any]()
        inputs, descs = [], {}
        for name, array, order in zip(self._group.inputs, arrays, orders):
            if name in self._group.by_value:
                trace.culprit = self._group.by_value[name]
                described, tensors[name] = _by_value(trace, array)
                tensor = Tensor("input", inputs=(), params=None, shape=array.shape, dtype=array.dtype)
            else:
                shape = _shape(trace, array.shape, (self._model.hint(name) or Hint()).shape, named)
                tensors[name] = tensor = Tensor("input", inputs=(), params=None, shape=shape, dtype=array.dtype)
                described = Input(array.dtype, shape, in_c_order=order is None)
            inputs.append(described)
            descs[tensor] = memory.dense(tensor.shape, tensor.dtype, order)
        self._lower_nodes(self._group.nodes, tensors, self._model.constants, trace)
        results, trace.culprit = [tensors[name] for name in self._group.outputs], "a rewrite"
        if self._rewrite:
            results = fused(results, threads, recognising=True)
        return Lowered(trace, inputs=inputs, descs=descs, results=results)

    def _lower_nodes(
        self, nodes: Sequence[Node], tensors: dict[str, Any], constants: Mapping[str, Any], trace: Trace
    ) -> None:
        for node in nodes:
            trace.culprit = node
            try:
                if node.op == "If":
                    results: Sequence[Tensor] = self._taken_branch(node, tensors, constants, trace)
                else:
                    results = LOWERINGS[node.op](node, [tensors[name] if name else None for name in node.inputs])
            except Exception as error:
                raise blame(node, error) from error
            for tensor in unattributed(filter(None, results)):
                tensor.nodes = (node,)
            tensors.update(zip(node.outputs, results))

    def _taken_branch(
        self, node: Node, outer: dict[str, Any], constants: Mapping[str, Any], trace: Trace
    ) -> list[Tensor]:
        """Lowers only the branch that this call takes. Testing the condition leaves a guard."""
        condition = listed(outer[node.inputs[0]], flat=True)
        if len(condition) != 1:
            raise GraphError(f"its condition must be one value, not {len(condition)}")
        name = BRANCHES[0] if condition[0] else BRANCHES[1]
        if (node, name) not in self._branches:
            captured = {each: constants[each] for each in node.captures if each in constants}
            self._branches[node, name] = simplify.simplified(node.attributes[name], captured, self._rewrite)
        branch = self._branches[node, name]
        if len(branch.outputs) != len(node.outputs):
            raise GraphError(f"it has {len(node.outputs)} outputs, but its {name} gives {len(branch.outputs)}")
        tensors = {each: outer[each] for each in node.captures} | dict(branch.constants)
        self._lower_nodes(branch.nodes, tensors, branch.constants, trace)
        return [tensors[each] for each in branch.outputs]
