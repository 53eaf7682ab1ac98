"""Runs a model: its partitions, each on the plan for the shapes at hand, and the nodes between them."""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..dispatch.executable import BoundedCache
from ..dispatch.settings import Settings, current
from ..primitives import dtypes, memory
from ..primitives.layout import is_dense
from ..primitives.tensors import view_of
from . import attention, bands, fallback, fusion, patterns, report, simplify
from .model import Model, blame, blaming
from .operators import LOWERINGS, why_not_lowered
from .partition import Group, partition
from .placement import Placement
from .plan import Arenas, Plan
from .rewriting import rewritten, without_repeats
from .simplify import value_of
from .tensors import Tensor, known, unattributed

PLANS_KEPT = 64
"""For each partition."""

Rows = list[report.Step] | None


def _dense(value: Any, name: str) -> np.ndarray:
    """As kernels can read it: without gaps, though its dims may lie in any order."""
    array = view_of(value, f"the value {name!r}")
    dense = array.flags.c_contiguous or (not memory.inexpressible(array) and is_dense(memory.of_expressible(array)))
    if dense and array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(dtypes.canonical(array.dtype), order="C")


class _Partition:
    def __init__(self, group: Group, engine: Engine) -> None:
        self._group, self._constants, self._arenas = group, engine.constants, engine.arenas
        self._rewrite, self._has_convs = engine.rewrite, any(node.op in ("Conv", "sw.conv") for node in group.nodes)
        self._plans: BoundedCache[Plan] = BoundedCache(PLANS_KEPT)
        self._by_value = [name in group.by_value for name in group.inputs]

    def run(self, values: dict[str, Any], settings: Settings, rows: Rows) -> Sequence[Any]:
        arrays = [_dense(values[name], name) for name in self._group.inputs]
        described = [(x.shape, x.dtype, x.tobytes() if by else x.strides) for x, by in zip(arrays, self._by_value)]
        plan = self._plans.get(key := (settings, *described))
        if plan is None:
            with np.errstate(all="ignore"):
                plan = self._plan(arrays, settings)
            self._plans.put(key, plan)
        return plan.run(arrays, self._arenas, rows)

    def _plan(self, arrays: list[np.ndarray], settings: Settings) -> Plan:
        inputs = {Tensor("input", (), None, x.shape, x.dtype): memory.of_expressible(x) for x in arrays}
        tensors = dict(self._constants)
        for name, tensor, array, by_value in zip(self._group.inputs, inputs, arrays, self._by_value):
            tensors[name] = known(array.copy()) if by_value else tensor
        for node in self._group.nodes:
            try:
                results = LOWERINGS[node.op](node, [tensors[name] if name else None for name in node.inputs])
            except Exception as error:
                raise blame(node, error) from error
            for tensor in unattributed(results):
                tensor.nodes = (node,)
            tensors.update(zip(node.outputs, results))
        results = [tensors[name] for name in self._group.outputs]
        if self._rewrite:
            results = rewritten(without_repeats(results), patterns.RULES | attention.RULES | fusion.PREPARATIONS)
            results = rewritten(without_repeats(results), fusion.RULES)
            results = bands.in_bands(results, settings.threads) if self._has_convs else results
        return Plan(Placement(inputs, results, settings), settings, weights=results)


class _Subgraph:
    """Is simplified when it first runs, since a branch that is never taken need not make sense."""

    def __init__(self, model: Model, constants: Mapping[str, Any], rewrite: bool) -> None:
        self._model, self._constants, self._rewrite = model, constants, rewrite

    @cached_property
    def _engine(self) -> Engine:
        own = {name: value for name, value in self._constants.items() if name not in self._model.inputs}
        return Engine(self._model, self._rewrite, own)

    def run(self, outer: dict[str, Any], *inputs: Any) -> list[Any]:
        return self._engine.run(outer | dict(zip(self._model.inputs, inputs, strict=True)))


class _LoneNode:
    def __init__(self, group: Group, engine: Engine) -> None:
        (self._node,), self._inputs, self._outputs = group.nodes, group.inputs, group.outputs
        node = self._node
        constants = {name: engine.constants[name] for name in node.reads if name in engine.constants}
        self._constants = {name: value_of(each) for name, each in constants.items()}
        with blaming(node):
            self._fallback = fallback.runner(node) if why_not_lowered(node) else None
        self._subgraphs = {
            name: _Subgraph(model, constants, engine.rewrite)
            for name, model in node.attributes.items()
            if isinstance(model, Model)
        }

    def run(self, values: dict[str, Any], settings: Settings, rows: Rows) -> Sequence[Any]:
        node, clock = self._node, time.perf_counter()
        read = {name: values[name] for name in self._inputs} | self._constants
        with blaming(node), np.errstate(all="ignore"):
            if self._fallback:
                results: Sequence[Any] = self._fallback(read)
            else:
                subgraphs = {name: partial(each.run, read) for name, each in self._subgraphs.items()}
                results = LOWERINGS[node.op](node, [read.get(name) for name in node.inputs], **subgraphs)
        impl = report.FALLBACK if self._fallback else "subgraph" if self._subgraphs else report.NUMPY
        step = report.Step((node.name,), node.op, impl, "", time.perf_counter() - clock)
        if not self._subgraphs:  # whose own steps are in the log
            report.log(step, results, settings)
        if rows is not None:
            rows.append(step)
        return [result for name, result in zip(node.outputs, results) if name in self._outputs]


class Engine:
    def __init__(self, model: Model, rewrite: bool = True, outer_constants: Mapping[str, Any] | None = None) -> None:
        self.rewrite, self.arenas, self._outputs = rewrite, Arenas(), model.outputs
        constants = {**(outer_constants or {}), **{k: simplify.as_constant(v) for k, v in model.constants.items()}}
        nodes = simplify.fold(simplify.needed(model.nodes, model.outputs), constants)
        nodes = simplify.join_casts(nodes, model.outputs) if rewrite else nodes
        read = {*model.outputs, *[name for node in nodes for name in node.reads]}
        self.constants = {name: value for name, value in constants.items() if name in read}
        groups = partition(nodes, self.constants, model.outputs)
        last_read, returned = {name: group for group in groups for name in group.inputs}, set(model.outputs)
        self._stages = [
            (
                group,
                (_LoneNode if group.reason else _Partition)(group, self),
                [name for name in group.inputs if last_read[name] is group and name not in returned],
            )
            for group in groups
        ]
        self._fresh = returned.intersection(name for group in groups if not group.reason for name in group.outputs)
        """The outputs that a partition makes, in new arrays. Any other may share memory with something."""

    def run(self, feeds: Mapping[str, Any], partitions: list[report.Partition] | None = None) -> list[Any]:
        """The results are the caller's own. With `partitions`, the run is described there."""
        values, settings = dict(feeds), current()
        for group, stage, finished in self._stages:
            rows: Rows = None if partitions is None else []
            values.update(zip(group.outputs, stage.run(values, settings, rows)))
            for name in finished:
                del values[name]
            if partitions is not None:
                partitions.append(report.Partition(group.reason, tuple(rows or ())))
        results, fresh = [], set(self._fresh)
        for name in self._outputs:
            value = value_of(self.constants[name]) if name in self.constants else values[name]
            results.append(value if name in fresh else own_copy(value))
            fresh.discard(name)
        return results

    def profile(self, feeds: Mapping[str, Any]) -> report.Report:
        partitions: list[report.Partition] = []
        self.run(feeds, partitions)
        return report.Report(tuple(partitions))


def own_copy(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(own_copy, value))
    return value.copy() if isinstance(value, np.ndarray) else copy.deepcopy(value)
