"""Changes that NumPy makes in place, such as `x[indices] = values`.

No argument may change before the last guard has held, so NumPy works on a copy. For a few elements of a large argument
that would cost far more than the change. Such a change is put off until the function ends, or reads the array again.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._symbolic import traced_values
from ..graph.numpy_like import leaves, mapped
from . import steps
from .arrays import Storage, TracedArray
from .listing import Local

if TYPE_CHECKING:
    from .recording import TracedCall

_SMALL_SHARE = 1 / 16
"""Of the argument's size, that the indices and values may have. A change that is put off is made twice."""


class PutOff(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    """Those after the array that is changed."""
    step: steps.NumpyStep


def _changed(function: Callable[..., Any], array: np.ndarray, /, *args: Any, **kwargs: Any) -> np.ndarray:
    function(changed := array.copy(), *args, **kwargs)
    return changed


def _reason(function: Any) -> str:
    return "it assigns through an array" if function is operator.setitem else "there is no kernel for it"


def _on_a_copy(function: Any, target: TracedArray, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    args = function, target, *args
    changed = steps.step(target._recording, _changed, args, kwargs, reason=_reason(function), like=function)
    target._write(changed._tensor())


def _size(array: TracedArray) -> int:
    return traced_values(math.prod(array._view.shape))


def is_at(function: Any) -> bool:
    """Whether it is a ufunc's `at`."""
    return getattr(function, "__name__", "") == "at" and type(getattr(function, "__self__", None)) is np.ufunc


def change(function: Any, target: TracedArray, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    recording, storage = target._recording, target._storage
    scatters = function is operator.setitem or function is np.fill_diagonal or is_at(function)
    is_whole_argument = storage.is_outside and not target._is_view and not storage.shared_with and not storage.parts
    size = sum([_size(each) if type(each) is TracedArray else 1 for each in leaves(args)])
    if kwargs or not scatters or not is_whole_argument or size > _SMALL_SHARE * _size(target):
        return _on_a_copy(function, target, args, kwargs)

    def as_it_is_now(thing: Any) -> Any:
        return recording.array(thing._tensor(), False, thing._is_scalar) if type(thing) is TracedArray else thing

    args = mapped(args, as_it_is_now)
    storage.put_off.append(PutOff(function, args, steps.NumpyStep(function.__name__, None)))


def catch_up(recording: TracedCall, storage: Storage) -> None:
    """Makes the changes that were put off, for a function that reads the array again."""
    changes, storage.put_off = storage.put_off, []
    for each in changes:
        _on_a_copy(each.function, TracedArray(recording, storage), each.arguments, {})


def _rehearsed(function: Callable[..., Any], array: np.ndarray, args: tuple[Any, ...]) -> Callable[[], Any]:
    """The change, ready to be made. If it would raise an error, this does, while the array is still untouched."""
    args = mapped(args, lambda each: each.copy() if type(each) is np.ndarray else each)  # they may change first
    one_element = np.ndarray(array.shape, array.dtype, np.zeros(1, array.dtype), strides=(0,) * array.ndim)
    with np.errstate(all="ignore"):
        function(one_element, *args)
    return functools.partial(function, array, *args)


def rehearse(recording: TracedCall, storage: Storage) -> list[tuple[PutOff, Local]]:
    """Has the replay prepare the changes that are still put off when the function ends."""
    ready, changes, storage.put_off = [], storage.put_off, []
    for each in changes:
        recording.compute([x for x in leaves(each.arguments) if type(x) is TracedArray], check=False)
        recording.stages.start_work()
        args = mapped(each.arguments, lambda x: steps.operand(recording, x, as_array=False))
        ready.append((each, recording.listing.assign("{}(*{})", _rehearsed, (each.function, storage.array, args))))
    return ready


def perform(recording: TracedCall, ready: list[tuple[PutOff, Local]]) -> None:
    """After the last plan."""
    for each, local in ready:
        recording.report(f"left to NumPy, as {_reason(each.function)}", each.step.reported)
        if not recording.is_dry:
            recording.listing.assign("{}({}, {}, {})", each.step, (local, (), {}), recording.settings, recording.memo)
