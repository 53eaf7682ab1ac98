"""Runs one partition, on the first of its plans that accepts the sizes and layouts at hand, or on a new plan."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx
from torch._prims_common import compute_elementwise_output_logical_to_physical_perm

from .._symbolic import Trace
from ..dispatch.sequence import Input
from ..dispatch.settings import current_or_on
from ..dispatch.variables import signed_variable
from ..graph import report
from ..graph.expressions.tensors import Tensor, unattributed
from ..graph.expressions.views import expand, transpose
from ..graph.model import GraphError, blaming
from ..graph.placement.steps import Placement
from ..graph.running.engine import PLANS_KEPT
from ..graph.running.plan import Arenas, PartitionPlan
from ..graph.running.tracing import fused, traced_layout
from ..jit.runtime.openmp import share_threads
from ..primitives import memory
from ..primitives.dtypes import INT64
from ..primitives.memory import Dims
from ..primitives.pytorch import borrowed_for_one_call, tensor_of
from ._lowering import example_of, input_for, lowered
from ._profiling import recordings
from ._sizes import Symbol

_ARENAS = Arenas()
"""Shared by all graphs, so that a backward pass finds the forward pass's memory in the cache."""


def dense_order(node: fx.Node) -> list[int] | None:
    """The order in memory that PyTorch expects of a tensor's dims, or None if it expects gaps or repeats."""
    example = example_of(node)
    if example.layout is not torch.strided or not torch._prims_common.is_non_overlapping_and_dense_or_false(example):
        return None
    return list(compute_elementwise_output_logical_to_physical_perm(example)[0])


class _ThreadedPlan(NamedTuple):
    plan: PartitionPlan
    threads: int


class Plans:
    """Those of all a graph's partitions, for one set of constants."""

    def __init__(self, constants: Mapping[fx.Node, Tensor], note: str = "") -> None:
        self.constants, self.note = constants, note
        self.kept: dict[FxPartition, tuple[list[int], tuple[_ThreadedPlan, ...]]] = {}
        """For each partition: which of its inputs are no constants, and its plans, the newest first."""


class FxPartition:
    def __init__(
        self, nodes: Sequence[fx.Node], *, symbols: Sequence[Symbol], inputs: Sequence[fx.Node],
        outputs: Sequence[fx.Node], free: Collection[fx.Node], recognising: bool,
    ) -> None:  # fmt: skip
        """The `free` outputs may have any layout. `recognising` is as for `fused`."""
        self._nodes, self._symbols, self.inputs, self._outputs = nodes, symbols, inputs, outputs
        self._free, self._recognising = [index for index, each in enumerate(outputs) if each in free], recognising
        orders = [None if each in free else dense_order(each) for each in outputs]
        self._orders: list[Dims | None] = [None if not x or x == sorted(x) else tuple(x) for x in orders]
        """A plan gives an output that is not to be in C order with its dims in this order."""
        self._inverses = [(index, tuple(np.argsort(each).tolist())) for index, each in enumerate(self._orders) if each]

    def run(self, plans: Plans, sizes: tuple[int, ...], tensors: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
        share_threads()
        settings, partitions = current_or_on(torch.get_num_threads()), recordings.get()
        record = None if partitions is None else report.Recording(note=plans.note)
        fed, kept = plans.kept.get(self) or ([i for i, x in enumerate(self.inputs) if x not in plans.constants], ())
        arrays = borrowed_for_one_call(map(tensors.__getitem__, fed))
        if sizes:
            arrays.append(np.array(sizes, INT64))
        for plan, threads in kept:
            if threads == settings.threads and (outputs := plan.run(arrays, _ARENAS, settings, record)) is not None:
                break
        else:
            if not all([each.flags.aligned for each in arrays]):
                return self.run(plans, sizes, tuple([each.clone() for each in tensors]))
            clock = time.perf_counter()
            plan = self._plan(plans.constants, arrays, sizes=sizes, threads=settings.threads)
            plans.kept[self] = fed, (_ThreadedPlan(plan, settings.threads), *kept[: PLANS_KEPT - 1])
            if record is not None:
                record.planning += time.perf_counter() - clock
            outputs = plan.run(arrays, _ARENAS, settings, record)
            if outputs is None:
                shapes = ", ".join([f"{self.inputs[i].name} {each.shape}" for i, each in zip(fed, arrays)])
                raise GraphError(f"an operator gave another shape than its fake implementation did, among {shapes}")
        if partitions is not None and record is not None:
            partitions.append(record.partition(""))
        for index, inverse in self._inverses:
            outputs[index] = outputs[index].transpose(inverse)
        return list(map(tensor_of, outputs))

    def _plan(
        self, constants: Mapping[fx.Node, Tensor], arrays: list[np.ndarray], *, sizes: Sequence[int], threads: int
    ) -> PartitionPlan:
        trace, values = Trace(exact=False), dict[fx.Node, Any](constants)
        symbols = {symbol: signed_variable(trace, size, least=2) for symbol, size in zip(self._symbols, sizes)}
        inputs, descs = list[Input](), dict[Tensor, memory.MemoryDesc]()
        for node, array in zip([each for each in self.inputs if each not in constants], arrays):
            tensor = input_for(example_of(node), symbols)
            shape, (expected, desc, _) = tensor.shape, traced_layout(trace, array, tensor.shape)
            tensor.shape, descs[tensor] = desc.shape, desc
            values[node] = expand(tensor, shape)
            inputs.append(expected)
        if sizes:
            inputs.append(Input(INT64, (len(sizes),), in_c_order=True, elements=list(symbols.values())))
            descs[Tensor("input", (), None, (len(sizes),), INT64)] = memory.dense((len(sizes),), INT64)
        with np.errstate(all="ignore"):
            for node in self._nodes:
                trace.culprit = node.name
                with blaming(f"node {node.name!r} ({node.target})"):
                    values[node] = lowered(node, values, symbols)
            results = [values[each] for each in self._outputs]
            results = [transpose(x, order) if order else x for x, order in zip(results, self._orders)]
            for tensor in unattributed(results):
                tensor.nodes = ()
            placement = Placement(descs, fused(results, threads, recognising=self._recognising), free=self._free)
            plan = PartitionPlan(trace, inputs, placement)
        trace.memo.clear()
        return plan
