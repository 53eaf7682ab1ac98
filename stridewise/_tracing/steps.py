"""Calls that NumPy, or another library, makes between plans."""

from __future__ import annotations

import operator
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from ..dispatch.settings import Settings
from ..graph import report
from ..graph.expressions.tensors import known
from ..graph.numpy_like import is_named_tuple, leaves, mapped
from ..primitives import dtypes
from . import origins
from .arrays import TracedArray
from .compiled import Memo
from .listing import Local, Untraceable, place
from .scalars import TracedNumber, is_number
from .watched import Watched, watch_of

if TYPE_CHECKING:
    from .recording import TracedCall


def read_only(array: np.ndarray) -> np.ndarray:
    """A step that wrote to its argument would do so unseen. This way it fails, and the function runs as it is."""
    view = array.view()
    view.flags.writeable = False
    return view


class NumpyStep:
    def __init__(self, name: str, memo_index: int | None) -> None:
        """With `memo_index`, it has effects, and a call that tries several replays runs it only once."""
        self.reported = report.ReportedStep((f"{name}@{place()}",), op=name, impl=report.NUMPY, note="", seconds=None)
        self._memo_index = memo_index

    def __call__(self, call: tuple[Any, tuple[Any, ...], dict[str, Any]], settings: Settings, memo: Memo) -> Any:
        if self._memo_index is not None and self._memo_index < len(memo):
            return memo[self._memo_index]
        (function, args, kwargs), clock = call, time.perf_counter()
        with np.errstate(all="ignore"):
            result = function(*args, **kwargs)
        if not settings.quiet:
            arrays = [each for each in leaves(result) if isinstance(each, np.ndarray)]
            report.log(self.reported._replace(seconds=time.perf_counter() - clock), arrays, settings)
        if self._memo_index is not None:
            memo.append(result)
        return result


def _value(thing: Any) -> Any:
    return thing.value if type(thing) is Local else thing


def step(
    recording: TracedCall,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    reason: str = "there is no kernel for it",
    like: Any = None,
) -> Any:
    """What the traced function gets for a call. `like` is the function that this one does the work of."""
    like, given, listing = like or _value(function), leaves((args, kwargs)), recording.listing
    arrays = [each for each in given if type(each) is TracedArray]
    if arrays and any([type(each) is str and each in ("K", "A") for each in given]):
        raise Untraceable("it depends on the order of an array in memory")
    objects = [x for x in given if type(x) is Watched or id(x) in recording.outside.functions]
    is_pure = type(function) is not Local and origins.is_pure(like)
    is_pure = is_pure and all([type(x) is Watched and watch_of(x).is_container for x in objects])
    calls_back = any([id(each) in recording.outside.functions for each in objects])
    name = getattr(like, "__name__", type(like).__name__)
    if arrays and origins.stores_its_arguments(like):
        raise Untraceable(f"{name} keeps an array, and would miss later changes to it")
    if not is_pure and origins.package_of(like) != "stridewise":
        reason = "it may give other results each time, or have effects"
    if not is_pure and (calls_back or not origins.touches_only_its_arguments(like)):
        recording.settle(name)
    elif arrays or not is_pure:
        recording.compute(arrays, check=not is_pure)
    is_method = getattr(like, "__objclass__", None) is np.ndarray
    passed = [operand(recording, each, as_array=is_method and each is args[0]) for each in given]
    remaining = iter(passed)
    call = function, *mapped((args, kwargs), lambda _: next(remaining))
    work = NumpyStep(name, None if is_pure else recording.next_effect())
    values = mapped(call, _value)
    before = leaves(values)
    try:
        result = work(values, recording.settings.value, recording.memo.value)
    except Exception as error:
        writes = "readonly" in str(error).replace("-", "")
        raise Untraceable(f"{name} raised {type(error).__name__}: {error}", transient=not writes) from error
    if len(after := leaves(values)) != len(before) or not all(map(operator.is_, before, after)):
        raise Untraceable(f"{name} changes a list or a dict")
    sources = [(each, _value(local)) for each, local in zip(given, passed) if type(each) is TracedArray]
    if is_pure and Local not in map(type, passed):
        return mapped(result, lambda each: _constant(recording, each, sources))
    if is_pure and not arrays and not isinstance(result, np.ndarray):  # mere arithmetic, such as math.exp(rate)
        local = listing.assign_known(result, "{}(*{}" + ", **{}" * bool(kwargs) + ")", *call[: 2 + bool(kwargs)])
    else:
        recording.stages.start_work()
        local = listing.assign_known(result, "{}({}, {}, {})", work, call, recording.settings, recording.memo)
        recording.report(f"left to NumPy, as {reason}", work.reported)
    return _result(recording, local, sources, is_pure)


def operand(recording: TracedCall, thing: Any, as_array: bool) -> Any:
    if type(thing) is np.ndarray:
        return read_only(thing.copy())
    if type(thing) is not TracedArray:
        return recording.operand(thing, "passes")
    tensor, as_scalar = thing._tensor(), thing._is_scalar and not as_array
    if tensor.value is not None:
        return tensor.value[()] if as_scalar else read_only(tensor.value)
    local = recording.array_of(tensor)
    return recording.listing.assign(*(("{}[()]", local) if as_scalar else ("{}({})", read_only, local)))


def _note_sharing(new: TracedArray, array: np.ndarray, sources: list[tuple[TracedArray, Any]]) -> TracedArray:
    for source, passed in sources:
        if np.may_share_memory(array, passed):
            new._storage.share_with(source._storage)
    return new


def _constant(recording: TracedCall, value: Any, sources: list[tuple[TracedArray, Any]]) -> Any:
    if type(value) is not np.ndarray or dtypes.name(value.dtype) not in dtypes.NAMES or not value.dtype.isnative:
        return value
    return _note_sharing(recording.array(known(value), value.flags.c_contiguous), value, sources)


def _result(recording: TracedCall, local: Local, sources: list[tuple[TracedArray, Any]], is_pure: bool) -> Any:
    value, listing = local.value, recording.listing
    kind = type(value)
    if kind in (tuple, list) or is_named_tuple(kind):
        return recording.outside.elements(local, lambda each: _result(recording, each, sources, is_pure))
    likely = [size for each, _ in sources for size in each._view.shape]
    if sources and isinstance(value, np.number | np.bool_):
        listing.require("type({}) is {}", local, kind)
        scalar = recording.admit(listing.assign("{}({})", np.array, local), is_outside=False, likely=likely)
        scalar._is_scalar = True
        return scalar
    if kind is np.ndarray:
        # An array that another library returns may be its own, as a cache's is.
        return _note_sharing(recording.admit(local, is_outside=not is_pure, likely=likely), value, sources)
    if is_number(value):
        listing.require("type({}) is {}", local, kind)
        return TracedNumber(recording, local)
    return recording.outside.read(local)
