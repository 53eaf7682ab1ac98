"""The stand-in for an array.

An array is a view of a `Storage`, whose tensor says what all of that memory holds now. Writing replaces the tensor, so
each view sees the change, while what was computed before keeps the old values.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .._symbolic import same
from ..dispatch.arguments import Call
from ..graph.expressions.tensors import Tensor
from ..graph.expressions.views import Span, expand, long_sizes, reshape, whole_spans
from ..graph.numpy_like import NumpyLike, method
from ..graph.numpy_rules.indexing import assigned, seen_through, views_behind
from ..primitives.dtypes import DType
from ..primitives.errors import Error
from ..primitives.memory import Dims
from .listing import Local, Untraceable, place, users_line

if TYPE_CHECKING:
    from .recording import TracedCall
    from .scattering import PutOff
    from .selections import Selection

_ABOUT_MEMORY = "base", "ctypes", "data", "flags", "flat", "resize", "setflags", "strides"


class BranchError(Error, TypeError):
    """A compiled function's course depends on the values in an array."""


class Storage:
    def __init__(self, tensor: Tensor, in_c_order: bool, array: Local | None = None) -> None:
        self.tensor = self.first = tensor
        self.in_c_order = in_c_order
        """Whether NumPy's array surely would be, which decides whether a reshape is a view."""
        self.order: Sequence[int] | None = None
        """Its dims from the largest stride down, if NumPy's would not be in C order. Only speed depends on it."""
        self.array = array
        """The array that holds `first`, if it came from NumPy or from outside."""
        self.whole = Tensor("input", inputs=(), params=None, shape=tensor.shape, dtype=tensor.dtype)
        """Stands for `tensor` in views."""
        self.is_outside = False
        """Whether the caller sees changes to it."""
        self.shared_with: list[Storage] = []
        """Those that may lie in the same memory, in a way that is not followed."""
        self.parts: weakref.WeakSet[Storage] = weakref.WeakSet()
        """Those of its real and imaginary parts that the function still holds."""
        self.written: list[Sequence[Span]] = []
        """Regions that cover all changes in `tensor`."""
        self.last_written_at = ""
        self.put_off: list[PutOff] = []
        """Later changes, which `tensor` lacks."""
        if array is None:
            self.first = self.whole  # so that old values can be freed

    @property
    def is_changed(self) -> bool:
        return bool(self.written or self.put_off)

    def share_with(self, other: Storage) -> None:
        self.shared_with.append(other)
        other.shared_with.append(self)

    def be_part_of(self, whole: Storage) -> None:
        """NumPy's `real` and `imag` are views, and ours are values. So neither may change while both are held."""
        self.shared_with += [whole, *whole.shared_with]
        whole.parts.add(self)


def _keeps_c_order(view: Tensor) -> bool:
    """Whether this view of an array in C order is in C order."""
    if view.op == "slice":
        spans, whole = list(view.params), whole_spans(view.inputs[0].shape)
        outer = next((dim for dim, span in enumerate(spans) if not same(span.size, 1)), len(spans) - 1)
        return spans[outer].step == 1 and same(spans[outer + 1 :], whole[outer + 1 :])
    return view.op == "reshape"


class TracedArray(NumpyLike):
    __slots__ = ("_is_scalar", "_is_view", "_recording", "_selection", "_storage", "_view")
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, recording: TracedCall, storage: Storage, view: Tensor | None = None, is_scalar: bool = False
    ) -> None:
        """With `is_scalar` it stands for one of NumPy's scalars, which cannot be changed."""
        self._selection: Selection | None = None
        self._is_view = view is not None
        self._recording, self._storage, self._view, self._is_scalar = (
            recording,
            storage,
            view or storage.whole,
            is_scalar,
        )

    @classmethod
    def selected(cls, recording: TracedCall, selection: Selection) -> TracedArray:
        """It gets its storage and its view when either is first asked for."""
        new = cls.__new__(cls)
        new._recording, new._selection, new._is_view, new._is_scalar = recording, selection, False, False
        return new

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.dtype.type if self._is_scalar else np.ndarray

    def _views(self) -> list[Tensor]:
        return views_behind(self._view)

    def _tensor(self) -> Tensor:
        self._recording.catch_up(self._storage)
        return seen_through(self._storage.tensor, self._views())

    def _is_same_view(self, other: TracedArray) -> bool:
        mine, others = [[(x.op, x.params or (), x.shape) for x in each._views()] for each in (self, other)]
        return self._storage is other._storage and same(mine, others)

    def _in_c_order(self) -> bool:
        return self._storage.in_c_order and all(map(_keeps_c_order, self._views()))

    def _keeps_dims_in_order(self) -> bool:
        """Whether what NumPy computes from it is in C order."""
        return self.ndim < 2 or (self._storage.in_c_order and all([each.op != "transpose" for each in self._views()]))

    def _order(self) -> Sequence[int] | None:
        """As `Storage.order`, through its views."""
        order = self._storage.order or range(self._storage.whole.rank)
        for view in self._views():
            if view.op != "slice":
                order = list(map(view.params.index, order)) if view.op == "transpose" else range(view.rank)
        return None if list(order) == sorted(order) else order

    def _viewed(self, view: Tensor) -> TracedArray:
        """For a view that was made from `_view`."""
        new, in_c_order = TracedArray(self._recording, self._storage, view), self._storage.in_c_order
        for each in views_behind(view):
            regroups = each.op == "reshape" and not same(long_sizes(each.shape), long_sizes(each.inputs[0].shape))
            if regroups and not in_c_order:  # NumPy makes a view or a copy, as the strides allow
                copy = self._recording.array(new._tensor(), in_c_order=False)
                copy._storage.share_with(self._storage)
                return copy
            in_c_order = in_c_order and _keeps_c_order(each)
        return new

    def _write(self, new: Tensor) -> None:
        """`new` has its dtype, and broadcasts to its shape."""
        storage, views = self._storage, self._views()
        self._recording.catch_up(storage)
        if self._is_scalar or any([each.op == "expand" for each in views]):
            raise Untraceable("it writes to a scalar or a broadcast array")
        if storage.shared_with or storage.parts:
            raise Untraceable("it writes to an array that may share memory with another")
        while new.rank > self.ndim and new.shape[0] == 1:
            new = reshape(new, new.shape[1:])
        new = expand(new, self._view.shape)
        if 0 not in new.shape:
            storage.tensor = self._recording.attributed(assigned(storage.tensor, views, new), "assign")
            storage.last_written_at = place()
            storage.written.append(
                views[0].params if views and views[0].op == "slice" else whole_spans(storage.whole.shape)
            )

    def _apply(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._recording.call(function, args, kwargs)

    def _update(self, function: Callable[..., Any], other: Any) -> Any:
        if self._is_scalar:
            return self._apply(function, (self, other), {})
        return self._apply(function, (self, other), {"out": self})

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self._apply(function, args, kwargs)

    def _record(self, call: Call) -> Any:
        raise Untraceable(f"it reaches {call.definition.name} in a way that is not followed")

    def __setitem__(self, key: Any, value: Any) -> None:
        self._apply(operator.setitem, (self, key, value), {})

    @property
    def dtype(self) -> DType:
        return self._view.dtype

    @property
    def ndim(self) -> int:
        return self._view.rank

    @property
    def shape(self) -> Dims:
        return tuple(map(self._recording.size, self._view.shape))

    @property
    def size(self) -> int:
        return self._recording.size(math.prod(self._view.shape))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __copy__(self, *_: Any) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __getattr__(self, name: str) -> Any:
        if name in ("_storage", "_view") and self._selection:
            gathered = self._selection.gathered()
            self._storage, self._view, self._selection = gathered._storage, gathered._view, None
            return getattr(self, name)
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if name in _ABOUT_MEMORY or not callable(getattr(np.ndarray, name, None)):
            raise Untraceable(f"it uses an array's {name}")
        return method(name).__get__(self)

    def _elements(self, use: str) -> Any:
        """For a use that decides what the function does next."""
        if (value := self._tensor().value) is not None:
            return value
        file, line = users_line()
        self._recording.error = BranchError(
            f"{file}, line {line}: a compiled function cannot {use}, as the values are not known when it is traced. "
            "Choose with np.where, or move this out of the function"
        )
        raise self._recording.error

    def __bool__(self) -> bool:
        return bool(self._elements("branch on an array's values"))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __index__(self) -> int:
        return operator.index(self._elements("count or index Python objects by an array's values"))

    def __round__(self, *digits: Any) -> Any:
        return self._apply(round, (self, *digits), {})

    def _escape(self, *_: Any, **__: Any) -> NoReturn:
        self._recording.check_open()
        raise Untraceable("code that is not followed asks for an array's elements")

    __array__ = __float__ = __int__ = __complex__ = __format__ = __str__ = __reduce_ex__ = _escape

    def __repr__(self) -> str:
        return self._escape() if self._recording.is_open else f"<traced {self.dtype} array of shape {self._view.shape}>"
