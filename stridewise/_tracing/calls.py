"""Sends each call of a NumPy function, or of one of ours, to its rule. Without one, it becomes a step in NumPy."""

from __future__ import annotations

import contextlib
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import backward
from .._functions import general, recurrences
from .._functions.making import FUNCTIONS
from .._symbolic import same
from ..dispatch.arguments import split
from ..graph.expressions.calls import Recipe
from ..graph.expressions.tensors import Tensor, known
from ..graph.expressions.views import reshape
from ..graph.numpy_like import leaves, mapped
from ..graph.numpy_rules import Gives, Translation, Untranslated, translation_of
from ..graph.numpy_rules.elementwise import where
from ..graph.numpy_rules.indexing import indexed, is_basic
from ..graph.numpy_rules.primitives import primitive
from ..graph.numpy_rules.registry import fixed, require, tensor_of
from ..primitives.dtypes import BOOL
from ..primitives.layout import broadcast
from ..primitives.tensors import Constant
from . import compiled, scattering, steps
from .arrays import TracedArray
from .einsum import einsum
from .listing import Local, Untraceable
from .scalars import TracedNumber
from .selections import without_gathering
from .watched import Watched, watch_of

if TYPE_CHECKING:
    from .recording import TracedCall

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_ABOUT_TYPES = (
    np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj, np.isscalar, np.iterable, np.common_type,
    np.finfo, np.iinfo,
)  # fmt: skip
_MADE_OF_PRIMITIVES = (
    recurrences.lstm, recurrences.gru, recurrences.rnn, backward.attention, backward.layer_norm, backward.rms_norm,
    backward.group_norm, backward.batch_norm, backward.conv, backward.conv_transpose,
)  # fmt: skip
"""Each only calls primitives and takes views of their results."""
_ABOUT_MEMORY = np.shares_memory, np.may_share_memory, np.isfortran, np.lib.stride_tricks.as_strided, np.require
_CHANGING = (
    operator.setitem, np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask,
    np.ndarray.partition, np.ndarray.put, np.ndarray.sort,
)  # fmt: skip
"""Those that change their first argument, as a ufunc's `at` does."""
_FILLING = np.zeros, np.ones, np.empty, np.full, np.eye
_IN_C_ORDER = "ascontiguousarray", "flatten", "matmul", "dot", "repeat", "tile"
_KEEPING_SCALARS = "astype", "ndarray.astype", "ndarray.copy", "ndarray.conj", "ndarray.conjugate", "real", "imag"
_LONGEST_LIST = 32
"""A longer list of numbers from outside is converted whole, and not followed number by number."""


def _among(function: Any, functions: Any) -> bool:
    return any([function is each for each in functions])


def _is_array(thing: Any) -> bool:
    return type(thing) is TracedArray


def _opened(recording: TracedCall, thing: Any) -> Any:
    """A plain container for a watched one, and a class for its stand-in."""
    if type(thing) is not Watched:
        return thing
    watch = watch_of(thing)
    if not watch.is_container:
        return watch.local.value if isinstance(watch.local.value, type) else thing
    found = leaves(watch.local.value)
    if type(watch.local.value) is list and len(found) > _LONGEST_LIST and {*map(type, found)} <= {int, float, bool}:
        return steps.step(recording, np.array, (thing,), {}, reason="it is given a long list")
    return mapped(watch.contents(), lambda each: _opened(recording, each))


def _for_rule(thing: Any) -> Any:
    require(type(thing) is not Watched, "it is given an object that is no array")
    if type(thing) is Constant:
        tensor = known(thing._array)
        tensor._constant = thing
        return tensor
    require(
        _is_array(thing) or type(thing) is np.ndarray or not isinstance(thing, np.ndarray), "it is given a subclass"
    )
    return thing._tensor() if _is_array(thing) else thing


def call(recording: TracedCall, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """`function` is a `Local` if a later call may have another."""
    args, kwargs = mapped((args, kwargs), lambda each: _opened(recording, each))
    if type(function) is Local:
        return steps.step(recording, function, args, kwargs)
    function = np.einsum if function is einsum else function
    if _among(function, _ABOUT_MEMORY) or (function is np.errstate and {"raise", "call"} & {*kwargs.values()}):
        raise Untraceable(f"it calls {function.__name__}")
    if type(function) is np.ufunc and Watched in map(type, args):
        raise Untraceable(f"it gives {function.__name__} an object that is no array")
    if (answer := _answered(recording, function, args, kwargs)) is not NotImplemented:
        return answer
    with contextlib.suppress(Untranslated):
        if (answer := without_gathering(recording, function, args, kwargs)) is not NotImplemented:
            return answer
    if kwargs.get("out", None) is not None:
        return _into(recording, function, args, kwargs)
    kwargs.pop("out", None)
    if args and _is_array(args[0]) and _changes_first(function):
        return _change(recording, function, args, kwargs)
    if not any(map(_is_array, leaves((args, kwargs)))) and not _among(function, _FILLING):
        return steps.step(recording, function, args, kwargs, reason="it makes a table")
    try:
        return _translated(recording, function, args, kwargs)
    except Untranslated as error:
        reason = str(error)
    except Exception:  # either NumPy raises too, and says it better, or the rule lacks a parameter
        reason = "its rule does not cover these arguments"
    return steps.step(recording, function, args, kwargs, reason=reason)


def _answered(recording: TracedCall, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """For the calls that need no elements. NotImplemented for any other."""
    first: Any = args[0] if args else None
    if _among(function, _ABOUT_TYPES):

        def like(thing: Any) -> Any:
            if _is_array(thing):
                return thing.dtype.type() if thing._is_scalar else np.zeros((1,) * thing.ndim, thing.dtype)
            return thing._value if type(thing) is TracedNumber else thing

        return function(*mapped(args, like), **mapped(kwargs, like))
    if function is bool and _is_array(first):
        return bool(first)
    if function is compiled.compile:
        return first
    if _is_array(first) and len(args) == 1 and not kwargs and _among(function, (np.shape, np.ndim, np.size)):
        return getattr(first, function.__name__)
    if _is_array(first) and function is general.constant:
        return first.copy()
    if _is_array(first) and len(args) == 1 and isinstance(function, type) and issubclass(function, np.generic):
        return recording.array(
            tensor_of(first._tensor(), np.dtype(function)), first._keeps_dims_in_order(), not first.ndim
        )
    return NotImplemented


def _translated(recording: TracedCall, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    if function is general.eltwise or _among(function, FUNCTIONS):
        return recording.array(recording.attributed(_primitive(function, args, kwargs), function.__name__), False)
    if _among(function, _MADE_OF_PRIMITIVES):
        require(_is_array(args[0] if args else kwargs.get("x", kwargs.get("grad"))), "its first tensor is no array")
        return function(*args, **kwargs)
    is_complex = bool(args) and _is_array(args[0]) and args[0].dtype.kind == "c"
    if is_complex and _among(function, (np.ndarray.conj, np.ndarray.conjugate)):  # a real array would give itself
        function = np.conjugate
    if (translation := translation_of(function)) is None:
        raise Untranslated("there is no kernel for it")
    if translation.gives is Gives.VIEW:
        return _view(recording, translation, args, kwargs)
    operands, keywords = mapped((args, kwargs), _for_rule)
    made = translation.rule(*operands, **keywords)
    first: Any = args[0] if args else None
    name, arrays = translation.name.rpartition(".")[2], list(filter(_is_array, leaves((args, kwargs))))
    is_in_c_order = name in _IN_C_ORDER or function is np.ndarray.copy or kwargs.get("order") == "C"
    in_c_order = is_in_c_order or all([each._keeps_dims_in_order() for each in arrays])
    if type(made) is tuple:
        return tuple([recording.array(recording.attributed(each, name), in_c_order) for each in made])
    keeps_scalar = _is_array(first) and first._is_scalar and translation.name in _KEEPING_SCALARS
    is_scalar = not made.rank and (translation.gives is Gives.VALUE or keeps_scalar)
    new = recording.array(recording.attributed(made, name), in_c_order, is_scalar)
    if is_complex and name in ("real", "imag") and not is_scalar:
        new._storage.be_part_of(first._storage)
    orders = [each._order() for each in arrays if each.ndim == new.ndim and not any(map(_is_one, each._view.shape))]
    if orders and not is_in_c_order and orders.count(orders[0]) == len(orders):
        new._storage.order = orders[0]
    if translation.gives is Gives.SAME or (name == "astype" and not kwargs.get("copy", True)):
        require(_is_array(first) or type(first) in (list, tuple), "its array is given by keyword")
        if _is_array(first) and first.dtype == new.dtype and (keeps_scalar or not first._is_scalar):
            return _contiguous(first, new) if name == "ascontiguousarray" else first
    return new


def _is_one(size: int) -> bool:
    return same(size, 1)


def _contiguous(array: TracedArray, copy: TracedArray) -> TracedArray:
    """`numpy.ascontiguousarray` copies only if it must."""
    if not array.ndim or array._in_c_order():
        return array if array.ndim else array[None]
    storage = array._storage
    is_transposed = storage.in_c_order and not array._keeps_dims_in_order() and not any(map(_is_one, array._view.shape))
    if not is_transposed and (storage.array is None or array._is_view):
        copy._storage.share_with(storage)
    return copy


def _primitive(function: Any, args: Arguments, kwargs: Keywords) -> Tensor:
    call = general.bind(function, args, dict(kwargs))
    numbers = [each for each in leaves(call.attributes) if type(each) is TracedNumber]
    require(not any([each._is_float_argument() for each in numbers]), "a plan cannot vary its attributes")
    attributes, present, forms, schemes, tensors = split(call._replace(attributes=fixed(call.attributes)))
    return primitive(Recipe(call.definition, attributes, present, forms, schemes), list(map(_for_rule, tensors)))


def _view(recording: TracedCall, translation: Translation, args: Arguments, kwargs: Keywords) -> Any:
    first, *rest = args
    require(_is_array(first), "it is not given an array first")
    is_index = translation.name == "operator.getitem"
    operands, keywords = mapped((rest, kwargs), _for_rule)
    views = translation.rule(first._view, *operands, **keywords)

    def result(view: Tensor) -> TracedArray:
        new = first._viewed(view)
        is_element = not view.rank and (first._is_scalar if not is_index else not any([x is ... for x in leaves(rest)]))
        return recording.array(new._tensor(), True, is_element) if is_element or first._is_scalar else new

    return list(map(result, views)) if type(views) is list else result(views)


def _into(recording: TracedCall, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """For a call with `out`."""
    out, mask = kwargs.pop("out"), kwargs.pop("where", True)
    (out,) = out if type(out) is tuple else (out,)
    is_ufunc, casting = type(function) is np.ufunc or function is operator.pow, kwargs.pop("casting", "same_kind")
    if not _is_array(out) or not (is_ufunc or mask is True):
        raise Untraceable("it has an out that is not followed")
    result = call(recording, function, args, kwargs)
    new, old = tensor_of(_for_rule(result)), out._view
    if is_ufunc:
        fits = np.can_cast(new.dtype, old.dtype, casting) and broadcast(new.shape, old.shape) == old.shape
    else:  # which may compute in the type of `out`
        fits = new.dtype == old.dtype and new.shape == old.shape
    if not fits or (function is np.matmul and new.shape != old.shape):
        raise Untraceable("its out has another dtype or shape than the result")
    new = _converted(recording, result, out)
    out._write(new if mask is True else where(_for_rule(mask), new, out._tensor()))
    return out


def _converted(recording: TracedCall, value: Any, like: TracedArray) -> Tensor:
    if _is_array(value) and value.dtype != like.dtype:
        value = call(recording, np.ndarray.astype, (value, like.dtype), {})
    return tensor_of(mapped(value, _for_rule), like.dtype)


def _changes_first(function: Any) -> bool:
    return scattering.is_at(function) or function is np.ndarray.fill or _among(function, _CHANGING)


def _change(recording: TracedCall, function: Any, args: Arguments, kwargs: Keywords) -> None:
    target, *rest = args
    if function is np.ndarray.fill or (
        function is np.copyto and not kwargs and _is_array(rest[0]) and rest[0].dtype == target.dtype
    ):
        function, rest = operator.setitem, [..., *rest]
    if function is operator.setitem and not target._is_scalar:
        key, value = rest
        if is_basic(mapped(key, _for_rule)):
            view = TracedArray(recording, target._storage, indexed(target._view, key))
            if not (_is_array(value) and value._is_same_view(view)):  # as it is at the end of `x[key] += 1`
                view._write(_converted(recording, value, target))
            return
        is_mask = _is_array(key) and key.dtype == BOOL and key._view.shape == target._view.shape[: key.ndim]
        if is_mask and not (new := _converted(recording, value, target)).rank:
            mask = reshape(key._tensor(), key._view.shape + (1,) * (target.ndim - key.ndim))
            return target._write(where(mask, new, target._tensor()))
    scattering.change(function, target, tuple(rest), kwargs)
