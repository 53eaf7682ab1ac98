"""Runs a model: its partitions, each on a plan that serves the sizes at hand, and the nodes between them."""

from __future__ import annotations

import copy
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ...dispatch.executable import BoundedCache
from ...dispatch.settings import Settings, current
from ...primitives import dtypes, memory
from ...primitives.layout import is_dense, memory_order
from ...primitives.memory import Dims
from ...primitives.tensors import view_of
from .. import fallback, report
from ..expressions.tensors import Tensor, in_order
from ..lowering import LOWERINGS, why_not_lowered
from ..model import GraphError, Hint, Model, Terminated, blaming
from ..partitioning import simplify
from ..partitioning.partition import Group, partition
from ..partitioning.simplify import value_of
from ..placement.steps import Placement
from . import caches
from .plan import Arenas, PartitionPlan
from .tracing import Lowerer

PLANS_KEPT, BYTES_KEPT = 64, 64 << 20
"""Limits for each partition. The bytes count the constants folded by plans that serve only one size or value."""

stop_requested: ContextVar[Callable[[], bool] | None] = ContextVar("stridewise.stop_requested", default=None)
"""Called before each partition, in subgraphs too. If it returns true, the run raises `Terminated`."""


def _check(must_stop: Callable[[], bool] | None) -> None:
    if must_stop and must_stop():
        raise Terminated("the run was asked to stop")


def _dense(value: Any, name: str, any_order: bool) -> np.ndarray:
    """`value` as an aligned array without gaps, copied if need be. It is in C order unless `any_order`."""
    array = view_of(value, f"the value {name!r}")
    dense = array.flags.c_contiguous
    dense = dense or (any_order and not memory.inexpressible(array) and is_dense(memory.of_expressible(array)))
    if dense and array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(dtypes.canonical(array.dtype), order="C")


class _Kept(NamedTuple):
    """A cached plan, with what it was made for."""

    plan: PartitionPlan
    threads: int
    orders: list[Dims | None] | None
    """The order of each input's dims in memory, with None for C order. None if all are in C order."""
    limits: str
    """See `Lowered.limits`."""
    size: int
    """The bytes that count towards BYTES_KEPT."""


class _Partition:
    """Runs one partition on the first of its cached plans that accepts the inputs, or on a new plan."""

    def __init__(self, group: Group, engine: Engine) -> None:
        self._group, self._arenas, self._lowerer = group, engine.arenas, Lowerer(group, engine.model, engine.rewrite)
        self._kept: tuple[_Kept, ...] = ()
        self._counted = weakref.WeakSet([each for each in engine.model.constants.values() if type(each) is Tensor])

    def limits(self) -> list[str]:
        return [kept.limits for kept in self._kept[:1]]

    def plans(self) -> list[PartitionPlan]:
        return [kept.plan for kept in self._kept]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_counted": list(self._counted)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _counted=weakref.WeakSet(state["_counted"]))

    def run(self, values: dict[str, Any], settings: Settings, record: report.Recording | None) -> Sequence[Any]:
        arrays = [values[name] for name in self._group.inputs]
        outputs = self._run_kept(self._kept, arrays, orders=None, settings=settings, record=record)
        if outputs is not None:
            return outputs
        arrays = [_dense(x, name, name not in self._group.by_value) for x, name in zip(arrays, self._group.inputs)]
        each_order = [None if x.flags.c_contiguous else memory_order(memory.of_expressible(x)) for x in arrays]
        orders = each_order if any(each_order) else None
        outputs = self._run_kept(self._kept, arrays, orders=orders, settings=settings, record=record)
        if outputs is None:
            clock, kept = time.perf_counter(), self._plan(arrays, each_order, settings.threads)
            if record is not None:
                record.planning += time.perf_counter() - clock
            outputs = self._run_kept([kept], arrays, orders=orders, settings=settings, record=record)
        assert outputs is not None, "a plan declined the inputs that it was made for"
        return outputs

    def _run_kept(
        self,
        plans: Sequence[_Kept],
        arrays: list[Any],
        orders: Any,
        settings: Settings,
        record: report.Recording | None,
    ) -> list[np.ndarray] | None:
        for kept in plans:
            if kept.threads != settings.threads or kept.orders != orders:
                continue
            if (outputs := kept.plan.run(arrays, self._arenas, settings, record)) is not None:
                if record is not None:
                    record.note = kept.limits
                return outputs
        return None

    def _plan(self, arrays: list[np.ndarray], orders: list[Dims | None], threads: int) -> _Kept:
        """Makes a plan and puts it first in the cache, dropping older ones that no longer fit."""
        with np.errstate(all="ignore"):
            lowered = self._lowerer.lower(arrays, orders, threads)
            plan = PartitionPlan(lowered.trace, lowered.inputs, Placement(lowered.descs, lowered.results))
        lowered.trace.memo.clear()
        held = {*lowered.results, *[each for tensor in in_order(lowered.results) for each in tensor.inputs]}
        new = [each for each in held if each.value is not None and each not in self._counted]
        self._counted.update(new)
        size = sum([each.value.nbytes for each in new]) if lowered.limits else 0
        newest = _Kept(plan, threads, orders=orders if any(orders) else None, limits=lowered.limits, size=size)
        kept, room = [newest], BYTES_KEPT - size
        for each in self._kept[: PLANS_KEPT - 1]:
            if each.size <= max(room, 0):
                kept.append(each)
                room -= each.size
        self._kept = tuple(kept)
        return newest


class _Subgraph:
    """A branch or a loop's body. Its engine is made on first use, since a branch that is never taken may be invalid."""

    def __init__(self, model: Model, constants: Mapping[str, Any], rewrite: bool, counts: Sequence[str]) -> None:
        self._model, self._constants, self._rewrite, self._counts = model, constants, rewrite, counts

    @cached_property
    def _engine(self) -> Engine:
        own = {name: value for name, value in self._constants.items() if name not in self._model.inputs}
        return Engine(self._model, self._rewrite, outer_constants=own, counts=self._counts)

    def limits(self) -> list[str]:
        return self._engine.limits() if "_engine" in vars(self) else []

    def plans(self) -> list[PartitionPlan]:
        return self._engine.plans() if "_engine" in vars(self) else []

    def run(self, outer: dict[str, Any], *inputs: Any) -> list[Any]:
        if len(inputs) != len(self._model.inputs):
            raise GraphError(f"its subgraph takes {len(self._model.inputs)} inputs, not {len(inputs)}")
        outer.update(zip(self._model.inputs, inputs))
        return self._engine.run(outer)


class _LoneNode:
    """Runs a node between partitions: on NumPy, on its subgraphs, or on `onnx.reference`."""

    def __init__(self, group: Group, engine: Engine) -> None:
        (self._node,), self._inputs, self._outputs = group.nodes, group.inputs, group.outputs
        node = self._node
        constants = {name: engine.model.constants[name] for name in node.reads if name in engine.model.constants}
        self._constants = {name: value_of(each) for name, each in constants.items()}
        with blaming(node):
            self._fallback = fallback.runner(node) if why_not_lowered(node) else None
        self._subgraphs = {
            name: _Subgraph(model, constants, engine.rewrite, counts=model.inputs[:1] if node.op == "Loop" else ())
            for name, model in node.attributes.items()
            if isinstance(model, Model)
        }

    def limits(self) -> list[str]:
        return [limit for each in self._subgraphs.values() for limit in each.limits()]

    def plans(self) -> list[PartitionPlan]:
        return [plan for each in self._subgraphs.values() for plan in each.plans()]

    def run(self, values: dict[str, Any], settings: Settings, record: report.Recording | None) -> Sequence[Any]:
        node, clock = self._node, time.perf_counter()
        read = {name: values[name] for name in self._inputs} | self._constants
        with blaming(node), np.errstate(all="ignore"):
            if self._fallback:
                results: Sequence[Any] = self._fallback(read)
            else:
                subgraphs = {name: partial(each.run, dict(read)) for name, each in self._subgraphs.items()}
                results = LOWERINGS[node.op](node, [read.get(name) for name in node.inputs], **subgraphs)
        impl = report.FALLBACK if self._fallback else "subgraph" if self._subgraphs else report.NUMPY
        step = report.ReportedStep((node.name,), op=node.op, impl=impl, note="", seconds=time.perf_counter() - clock)
        if not self._subgraphs:  # a subgraph logs its own steps
            report.log(step, results, settings)
        if record is not None:
            record.steps.append(step)
            record.note = "; ".join(filter(None, self.limits()))
        return [result for name, result in zip(node.outputs, results) if name in self._outputs]


class Engine:
    def __init__(
        self,
        model: Model,
        rewrite: bool = True,
        outer_constants: Mapping[str, Any] | None = None,
        counts: Sequence[str] = (),
    ) -> None:
        """`counts` are inputs that hold one integer, whatever their hints say."""
        self.model = model = simplify.simplified(model, outer_constants or {}, rewrite)
        self.rewrite, self.arenas = rewrite, Arenas()
        made = {*model.constants, *[name for node in model.nodes for name in node.outputs]}
        fed = {name for node in model.nodes for name in node.reads} - made
        counts = [*counts, *[name for name in fed if (model.hint(name) or Hint()).is_count]]
        groups = partition(model.nodes, model.constants, counts, model.outputs)
        last_read, returned = {name: group for group in groups for name in group.inputs}, set(model.outputs)
        self._stages = [
            (
                group,
                (_LoneNode if group.reason else _Partition)(group, self),
                [name for name in group.inputs if last_read[name] is group and name not in returned],
            )
            for group in groups
        ]
        """Each group, its runner, and the values that can be freed once it has run."""
        fresh = returned.intersection(name for group in groups if not group.reason for name in group.outputs)
        first = {name: index for index, name in reversed(list(enumerate(model.outputs)))}
        self._outputs = [(name, name in fresh and first[name] == index) for index, name in enumerate(model.outputs)]
        """Each name, with whether its array is new. Any other may be an input, a constant or a repeat, so is copied."""
        self._constant_outputs = {name: value_of(model.constants[name]) for name in returned & model.constants.keys()}
        self._caches, self._in_place = caches.caches_of(model), BoundedCache[Engine](4)
        """`_in_place` has an engine for each set of caches that callers have bound for updating in place."""

    def run(
        self,
        feeds: Mapping[str, Any],
        partitions: list[report.Partition] | None = None,
        *,
        into: Mapping[str, np.ndarray] | None = None,
    ) -> list[Any]:
        """Returns the outputs in new arrays, except those that `into` has an array for: they are written there.

        If `partitions` is given, a report of each partition is appended to it.
        """
        if into:
            return self._run_into(feeds, partitions, into)
        values, settings, must_stop = {**feeds, **self._constant_outputs}, current(), stop_requested.get()
        _check(must_stop)  # so that a loop whose body has no nodes can be stopped too
        for group, stage, finished in self._stages:
            _check(must_stop)
            record = None if partitions is None else report.Recording()
            values.update(zip(group.outputs, stage.run(values, settings, record)))
            for name in finished:
                del values[name]
            if partitions is not None and record is not None:
                partitions.append(record.partition(group.reason))
        return [values[name] if fresh else own_copy(values[name]) for name, fresh in self._outputs]

    def _run_into(
        self, feeds: Mapping[str, Any], partitions: list[report.Partition] | None, into: Mapping[str, np.ndarray]
    ) -> list[Any]:
        shared = caches.in_place(self._caches, feeds, into)
        if shared and shared not in self._in_place:
            self._in_place.put(shared, Engine(caches.updating(self.model, shared), self.rewrite))
        engine = self._in_place[shared] if shared else self
        results = dict(zip(engine.model.labels or engine.model.outputs, engine.run(feeds, partitions)))
        copies = [(label, array, results[label]) for label, array in into.items() if label in results]
        for label, array, result in copies:
            if not isinstance(result, np.ndarray) or (result.dtype, result.shape) != (array.dtype, array.shape):
                made = f"{result.dtype} {result.shape}" if isinstance(result, np.ndarray) else "no tensor"
                raise GraphError(f"output {label!r} is {made}, but it is bound to {array.dtype} {array.shape}")
        for _, array, result in copies:
            np.copyto(array, result)
        return [into[label] if label in into else results[label] for label in self.model.labels or self.model.outputs]

    def limits(self) -> list[str]:
        """`Lowered.limits` of each partition's latest plan."""
        return [limit for _, stage, _ in self._stages for limit in stage.limits()]

    def plans(self) -> list[PartitionPlan]:
        """All that it holds now."""
        holders: list[Any] = [*[stage for _, stage, _ in self._stages], *self._in_place.values()]
        return [plan for each in holders for plan in each.plans()]

    def profile(self, feeds: Mapping[str, Any]) -> report.Report:
        partitions: list[report.Partition] = []
        self.run(feeds, partitions)
        return report.Report(tuple(partitions))


def own_copy(value: Any) -> Any:
    """A copy of an array, a sequence or a map that shares no memory with it."""
    if isinstance(value, list):
        return list(map(own_copy, value))
    return value.copy() if isinstance(value, np.ndarray) else copy.deepcopy(value)
