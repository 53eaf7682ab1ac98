"""One traced call, from its arguments to its results."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._symbolic import Size, same, settled, traced_values
from ..dispatch.arguments import Symbol
from ..dispatch.settings import Settings
from ..graph import report
from ..graph.expressions.tensors import Tensor, in_order, unattributed
from ..graph.expressions.views import Span, behind_views, transpose, whole_spans, written_back
from ..graph.model import Node
from ..graph.numpy_like import is_named_tuple, leaves, mapped
from ..graph.numpy_rules.indexing import part_of, views_behind
from ..graph.numpy_rules.registry import tensor_of
from ..graph.running.plan import Arenas
from ..primitives import dtypes
from ..primitives.errors import Error
from . import calls, origins, scattering
from .arrays import BranchError, Storage, TracedArray
from .compiled import AsItIs, Memo, Replay
from .listing import Listing, Local, Untraceable, place
from .outside import SINGLETONS, VALUES, Outside, are_distinct
from .scalars import TracedNumber, is_number
from .stages import RunFailed, Stages
from .watched import Watched, watch_of

MOST_CALLS = 5000
"""Loops are unrolled. Past this many operations on arrays, planning would take longer than it could save."""
_MOST_REGIONS = 8
"""Of an argument, that are written back one by one."""


def _in_memory_order(array: TracedArray) -> Tensor:
    """Plans give their outputs in C order. This one is the result with its dims as NumPy would lay them out."""
    return transpose(array._tensor(), array._order() or range(array.ndim))


def _can_be_written(array: np.ndarray, others: Sequence[np.ndarray]) -> bool:
    return array.flags.writeable and not any([np.may_share_memory(array, each) for each in others])


def _mutable_parts(thing: Any) -> list[Any]:
    """The lists and dicts in nested containers, once for each place where they stand."""
    if type(thing) not in (tuple, list, dict) and not is_named_tuple(type(thing)):
        return []
    inner = [each for part in (thing.values() if type(thing) is dict else thing) for each in _mutable_parts(part)]
    return inner if isinstance(thing, tuple) else [thing, *inner]


def _kind_of(array: np.ndarray) -> tuple[Any, ...]:
    return type(array), array.dtype, array.ndim, not array.size, array.flags.c_contiguous


class TracedCall:
    def __init__(
        self,
        function: Any,
        settings: Settings,
        *,
        memo: Memo,
        arenas: Arenas,
        partitions: list[report.Partition] | None,
    ) -> None:
        """With `partitions`, it adds reports to that, and changes nothing outside."""
        self.listing, self.settings, self.memo = Listing(), Local("settings", settings), Local("memo", memo)
        self.stages = Stages(self.listing, self.settings, arenas=arenas, partitions=partitions)
        self.outside = Outside(self, function)
        self.is_open, self.is_dry = True, partitions is not None
        self.error: BranchError | None = None
        self.next_effect, self._calls = itertools.count().__next__, 0
        self._storages: weakref.WeakKeyDictionary[Storage, None] = weakref.WeakKeyDictionary()
        """Those that the function still holds, in the order of their making."""
        self._outside: list[Storage] = []
        self._arrays_read: list[tuple[int, Local]] = []
        """Those from outside, each with the length of the listing by then."""
        self._unclaimed: set[str] = set()
        """The names of plans' outputs that no result has taken."""

    def check_open(self) -> None:
        if not self.is_open:
            raise Error("this value belongs to the trace of a compiled function, which has ended")

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.check_open()
        self._calls += 1
        if self._calls > MOST_CALLS:
            raise Untraceable(f"it has more than {MOST_CALLS:,} operations")
        self.stages.trace.culprit = place()
        try:
            return calls.call(self, function, args, kwargs)
        except BranchError:
            raise
        except Exception as error:  # the function must not catch what later calls would not raise
            raise Untraceable(f"it raised {type(error).__name__}: {error}", transient=True) from error

    def catch_up(self, storage: Storage) -> None:
        """Before its tensor is read or replaced."""
        self.check_open()
        scattering.catch_up(self, storage)

    def size(self, size: int) -> Any:
        """What the function sees of a formula."""
        return TracedNumber(self, size) if type(size := settled(size)) is Size else size

    def array(self, tensor: Tensor, in_c_order: bool, is_scalar: bool = False) -> TracedArray:
        self._storages[storage := Storage(tensor, in_c_order or tensor.rank < 2)] = None
        return TracedArray(self, storage, is_scalar=is_scalar)

    def admit(self, local: Local, is_outside: bool, likely: Sequence[int] | None = None) -> TracedArray:
        """For an array that the replay has. `likely` is as for `Stages.admit`."""
        array = local.value
        if likely is None:
            self._arrays_read.append((len(self.listing), local))
        if dtypes.name(array.dtype) not in dtypes.NAMES:
            raise Untraceable(f"it uses an array of dtype {array.dtype}")
        storage = Storage(self.stages.admit(local, likely), array.flags.c_contiguous, local)
        storage.is_outside = is_outside
        storage.order = None if array.flags.c_contiguous else np.argsort(-np.abs(array.strides), kind="stable").tolist()
        self._outside += [storage] * is_outside
        self._storages[storage] = None
        return TracedArray(self, storage)

    def attributed(self, tensor: Tensor, name: str, line: str = "") -> Tensor:
        """Names the function and the line that a new expression comes from, for reports and errors."""
        nodes = (Node(f"{name}@{line or place()}", name, inputs=(), outputs=(), attributes={}),)
        for each in unattributed([tensor]):
            each.nodes = nodes
        return tensor

    def report(self, reason: str, step: report.ReportedStep) -> None:
        if self.stages.partitions is not None:
            self.stages.partitions.append(report.Partition(reason, (step,)))

    def compute(self, arrays: Sequence[TracedArray], check: bool) -> None:
        """Has the replay compute their elements. With `check`, it also checks all guards so far."""
        self._compute([each._storage.tensor for each in arrays], check)

    def _compute(self, tensors: Sequence[Tensor], check: bool) -> None:
        """What they are made from is kept too, if the function still holds it and it is no larger than they are."""
        wanted = dict.fromkeys([behind_views(each) for each in tensors])
        wanted = dict.fromkeys([each for each in wanted if each.op not in ("input", "known")])
        if not wanted and not check:
            return
        ancestors = in_order(wanted)
        sources = [each for tensor in ancestors for each in tensor.inputs if not each.inputs]
        largest = max([traced_values(each.size) for each in (*wanted, *sources)], default=0)
        held = {behind_views(each.tensor) for each in self._storages}
        wanted |= dict.fromkeys([x for x in ancestors if x in held and traced_values(x.size) <= largest])
        for tensor, local in zip(wanted, self.stages.run(list(wanted))):
            tensor.op, tensor.inputs, tensor.params, tensor.fold, tensor.nodes = "input", (), local, None, ()
            self._unclaimed.add(local.name)

    def settle(self, name: str) -> None:
        """Before a call of code that might read or change any array from outside."""
        if any([each.is_changed for each in self._outside]) or self.outside.has_changes():
            raise Untraceable(f"it calls {name} after a change, which that might read")
        self._compute([each.tensor for each in self._storages], check=True)

    def array_of(self, tensor: Tensor) -> Local:
        """For a view of a tensor that has been computed."""
        source = behind_views(tensor)
        if source.op not in ("input", "known"):  # a part of what has been, taken before that
            (local,) = self.stages.run([tensor])
            return local
        return self.stages.viewed(source.params or self.listing.constant(source.value), views_behind(tensor))

    def operand(self, thing: Any, verb: str) -> Any:
        """What the listing has for anything but a traced array."""
        if type(thing) is TracedNumber:
            return thing._local()
        if type(thing) is Watched:
            return watch_of(thing).local
        if id(thing) in self.outside.functions:
            return self.outside.functions[id(thing)]
        if is_number(thing) or isinstance(thing, (*SINGLETONS, *VALUES, type, np.generic)):
            return thing
        if origins.is_pure(thing) or (origins.package_of(type(thing)) == "numpy" and verb == "passes"):
            return thing
        raise Untraceable(f"it {verb} a {type(thing).__name__}")

    def run(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Replay]:
        listing, outside = self.listing, self.outside
        listing.require(f"len(args) == {len(args)} and len(kwargs) == {len(kwargs)}")
        listing.require("settings.threads == {}", self.settings.value.threads)
        given = [outside.read(listing.assign_known(each, f"args[{at}]")) for at, each in enumerate(args)]
        named = {key: outside.read(listing.assign_known(each, "kwargs[{}]", key)) for key, each in kwargs.items()}
        if len(kwargs) > 1:
            listing.require("tuple(kwargs) == {}", listing.constant(tuple(kwargs)))
        result = outside.constant(function)(*given, **named)
        if error := self.error or Untraceable.latest.get():  # which the function has caught
            raise error
        changes = outside.changes()
        if not are_distinct(*_mutable_parts((result, changes))):
            raise Untraceable("it returns or stores one list or dict twice")
        stored = [[self._outgoing(each, "stores") for each in values] for _, _, *values in changes]
        result, stored = self._finish((self._outgoing(result, "returns"), stored))
        for (action, target, *_), values in zip(() if self.is_dry else changes, stored):
            listing.assign("{}({}, *{})", action, target, tuple(values))
        listing.state("return {}", result)
        return mapped(result, lambda each: each.value if type(each) is Local else each), listing.finish()

    def _outgoing(self, thing: Any, verb: str) -> Any:
        """A copy with a `TracedArray` for each array, and the listing's operand for anything else."""
        thing = mapped(thing, lambda x: self.array(tensor_of(x), True) if type(x) is np.ndarray else x)
        return mapped(thing, lambda x: x if type(x) is TracedArray else self.operand(x, verb))

    def _check_memory(self, written: Sequence[Storage]) -> None:
        """Each storage was taken to be memory of its own."""
        listing, arrays = self.listing, [each.array for each in self._outside]
        if len(arrays) > 5:
            listing.require("{}(*{})", are_distinct, tuple(arrays))
        elif len(arrays) > 1:
            pairs = list(itertools.combinations(arrays, 2))
            listing.require(" and ".join(["{} is not {}"] * len(pairs)), *itertools.chain(*pairs))
        for storage in written:
            others = tuple([each for each in arrays if each is not storage.array])
            if not listing.test("{}({}, {})", _can_be_written, storage.array, others) or storage.first.op == "expand":
                reason = "it writes to an array that is read-only, or overlaps another or itself"
                raise Untraceable(reason, transient=self.stages.checked_lines is not None)

    def _finish(self, result: Any) -> Any:
        """Computes the results and writes to the arguments. Returns `result` with a `Local` for each array."""
        written = [each for each in self._outside if each.is_changed]
        self._check_memory(written)
        ready = [change for each in written for change in scattering.rehearse(self, each)]
        arrays = list({id(each): each for each in leaves(result) if type(each) is TracedArray}.values())
        if any(
            [other.is_outside for each in arrays if not each._storage.is_outside for other in each._storage.shared_with]
        ):
            raise Untraceable("it returns what may be a view of an argument")
        readers = Counter([each._storage for each in arrays])
        at_hand = {each: local for each in readers if (local := self._array_holding(each))}
        # Results that share a storage must share memory. Of any other storage, only the result's view is computed.
        shared = [each for each, count in readers.items() if count > 1 and each not in at_hand]
        alone = [each for each in arrays if each._storage not in (*at_hand, *shared)]
        outputs = self._run_last([*[each.tensor for each in shared], *map(_in_memory_order, alone)], written)
        scattering.perform(self, ready)
        at_hand |= zip(shared, outputs)
        locals_ = {}
        for each, local in zip(alone, outputs[len(shared) :]):
            back = (order := each._order()) and tuple(map(order.index, range(each.ndim)))
            locals_[id(each)] = self.listing.assign("{}.transpose({})", local, back) if back else local
        for each in arrays:
            local = locals_.get(id(each)) or self.stages.viewed(at_hand[each._storage], each._views())
            if each._is_view and local is at_hand.get(each._storage):
                local = self.listing.assign("{}.view()", local)
            locals_[id(each)] = self.listing.assign("{}[()]", local) if each._is_scalar else local
        return mapped(result, lambda each: locals_[id(each)] if type(each) is TracedArray else each)

    def _array_holding(self, storage: Storage) -> Local | None:
        """One that is the storage's own, and needs no more computing."""
        if storage.is_outside or (storage.tensor is storage.first and not storage.shared_with):
            return storage.array
        if storage.tensor.op == "input" and storage.tensor.params.name in self._unclaimed:
            self._unclaimed.remove(storage.tensor.params.name)
            return storage.tensor.params
        return None

    def _run_last(self, results: list[Tensor], written: Sequence[Storage]) -> list[Local]:
        """The plan writes to an argument that it takes as it is. For any other, NumPy copies the changes."""
        changes = [(each, spans, part_of(each.tensor, spans)) for each in written for spans in _regions(each)]
        direct, copied = [], []
        for storage, spans, new in changes:
            if storage.first.op == "input" and storage.first.params is storage.array and new.rank:
                direct.append(
                    self.attributed(written_back(storage.first, spans, new), "assign", storage.last_written_at)
                )
            else:
                copied.append((storage, spans, new))
        spared = [each.array for each in written if each.array and self.is_dry]
        outputs = self.stages.run([*results, *[new for _, _, new in copied], *direct], spared)
        for (storage, spans, _), output in zip(copied, outputs[len(results) :]):
            key = self.stages.key_of(spans, storage.whole.shape)
            if not self.is_dry:
                self.listing.assign("{}.__setitem__({}, {})", storage.array, key, output)
        return outputs[: len(results)]

    def as_it_is(self, reason: str, transient: bool) -> AsItIs:
        """Its replay has the lines before any work, and so serves more calls than this one. That is only slower."""
        if transient:
            return AsItIs(reason, None)
        listing, length = self.listing, self.stages.checked_lines or len(self.listing)
        listing.cut(length)
        for local in [local for at, local in self._arrays_read if at <= length]:
            listing.require("{}({}) == {}", _kind_of, local, listing.constant(_kind_of(local.value)))
        listing.state("return None")
        return AsItIs(reason, listing.finish())


def _regions(storage: Storage) -> list[Sequence[Span]]:
    """To write back. They may overlap, since each gets its final values."""
    regions, whole = list[Sequence[Span]](), whole_spans(storage.whole.shape)
    for spans in storage.written:
        if not any([same(spans, each) for each in regions]):
            regions.append(spans)
        if len(regions) > _MOST_REGIONS or same(spans, whole):
            return [whole]
    return regions


def traced(
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    settings: Settings,
    memo: Memo,
    arenas: Arenas,
    partitions: list[report.Partition] | None = None,
) -> tuple[Any, Replay | AsItIs]:
    """The result of a call and the replay for others like it, or None and why the function must run as it is."""
    if any([isinstance(each, Symbol) for each in leaves((args, kwargs))]):
        return None, AsItIs("it is given a graph's values", None)
    recording = TracedCall(function, settings, memo=memo, arenas=arenas, partitions=partitions)
    token = Untraceable.latest.set(None)
    try:
        with np.errstate(all="ignore"):
            outcome = recording.run(function, args, kwargs)
    except RunFailed as failure:
        if not isinstance(failure.__cause__, IndexError):
            raise failure.__cause__ or failure from None
        way = recording.as_it_is(f"it raised IndexError: {failure.__cause__}", transient=True)
    except BranchError:
        raise
    except Untraceable as obstacle:
        way = recording.as_it_is(str(obstacle), obstacle.transient)
    except Exception as error:
        way = recording.as_it_is(f"tracing it raised {type(error).__name__}: {error}", transient=False)
    else:
        trace = recording.stages.trace
        trace.memo.clear()
        note = f"traced for each size or value at {', '.join(dict.fromkeys(trace.pinned_by))}" * bool(trace.pinned_by)
        if partitions and note:
            partitions[0].note = note
        if partitions is None and (logging := sys.modules.get("logging")):  # or else nobody listens
            logging.getLogger("stridewise").info("%r has a new trace%s", function, note and f", and is {note}")
        return outcome
    finally:
        recording.is_open = False
        recording.listing.forget_values()
        Untraceable.latest.reset(token)
    return None, way
