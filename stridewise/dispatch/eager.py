"""Plain calls. One that repeats an earlier call's descriptors goes straight into compiled code.

A call tries three ways in turn:

1. Shortcuts: the compiled entries that earlier calls left under the same key. The key has the settings, the function,
   its attributes and the shapes, but not the dtypes, strides, constants or the values of numbers. An entry checks those
   itself, and returns None for a call that it was not made for, so a shortcut can miss but never mislead.
2. The entries of templates, under a key that leaves the sizes out too.
3. The checked path of `execution.py`, which leaves its entries under both keys.

Entries take only arrays. If the shortcuts decline a call on PyTorch's tensors, they are tried again on arrays.

Every line before the third counts in the time of a tiny call, which is why arguments go by position here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..primitives import pytorch
from ..primitives.definition import Definition
from ..primitives.errors import Error, ScalarRangeError
from ..primitives.quantized import Quantized
from ..primitives.tensors import Constant
from . import comparands
from .arguments import Call, read_call, split, symbol_in
from .executable import BoundedCache, Entry
from .execution import PLAN_CACHE_SIZE, ErrorsLogged, create, execute, plan_caches
from .folding import folding_of
from .settings import current, scope
from .templates import TEMPLATES_KEPT
from .unwrapping import unwrapped
from .variables import numbers_of, without_numbers

Key = tuple[Any, ...]
"""It starts with the settings."""

_ENTRIES_PER_KEY = 4
"""For calls of one shape in several dtypes or layouts. They are tried one by one, so more would slow a miss."""
_shortcuts: BoundedCache[tuple[Entry, ...]] = BoundedCache(PLAN_CACHE_SIZE)
plan_caches.append(_shortcuts)
_find, _scope = _shortcuts.get, scope.get


def _outline(tensor: Any) -> Any:
    """A tensor's part of a template's key. It only keeps the lists of entries short, since each checks all of it."""
    kind = type(tensor)
    return (tensor.ndim, tensor.dtype) if kind is np.ndarray else tensor.shape if kind is Constant else kind


def _by_template(key: Key, general: Key, arguments: Sequence[Any]) -> np.ndarray | None:
    for entry in _find(general, ()):
        if (result := entry(*arguments)) is not None:
            _remember(key, entry, _ENTRIES_PER_KEY)
            return result
    return None


def _on_tensors(entries: Sequence[Entry], arguments: list[Any]) -> np.ndarray | None:
    """`arguments` start with `out`. Any tensors among them are replaced by arrays, on which the entries are tried."""
    if arrays := unwrapped(arguments):
        arguments[:] = arrays
        for entry in entries:
            if (result := entry(*arrays)) is not None:
                return result
    return None


def _remember(key: Key, entry: Entry, most: int) -> None:
    entries = _find(key, ())
    if entry not in entries:
        _shortcuts.put(key, (entry, *entries)[:most])


def run_pair(definition: Definition, attribute: str | None, a: Any, b: Any, out: Any) -> np.ndarray:
    """`run` for two tensors, no post-ops, and either one parsed attribute or the defaults.

    It builds its key directly, since `run`'s parsing would be most of a tiny call's time.
    """
    key: Key | None
    try:
        key = _scope().settings, attribute or definition, a.shape, getattr(b, "shape", None), out is None
        entries = _find(key, ())
    except (AttributeError, TypeError, RuntimeError):  # PyTorch's nested tensors raise the last for their shape
        key, entries = None, ()
    for entry in entries:
        if (result := entry(out, a, b)) is not None:
            return result
    if key:
        if (result := _on_tensors(entries, arguments := [out, a, b])) is None:
            general = key[0], key[1], out is None, "any size", _outline(arguments[1]), _outline(arguments[2])
            result = _by_template(key, general, arguments)
        if result is not None:
            return result if out is None else out
    attributes = (attribute,) if attribute else tuple([each.default for each in definition.attributes])
    call = Call(definition, (a, b, None)[: len(definition.tensors)], attributes, (), out)
    return _run_checked(call, [key, general]) if key and Quantized not in (type(a), type(b)) else run(call)


def run_single(definition: Definition, x: Any, out: Any) -> np.ndarray:
    """As `run_pair`, for one tensor and no attributes."""
    if type(x) is not np.ndarray and not pytorch.is_tensor(x):
        return run(Call(definition, (x,), (), (), out))
    settings = _scope().settings
    try:
        key = settings, definition, x.shape, out is None
        entries = _find(key, ())
    except (TypeError, RuntimeError):
        return run(Call(definition, (x,), (), (), out))
    for entry in entries:
        if (result := entry(out, x)) is not None:
            return result
    if (result := _on_tensors(entries, arguments := [out, x])) is None:
        general = settings, definition, out is None, "any size", _outline(arguments[1])
        if (result := _by_template(key, general, arguments)) is None:
            return _run_checked(Call(definition, (x,), (), (), out), [key, general])
    return result if out is None else out


def run(call: Call) -> np.ndarray:
    try:
        attributes, present, forms, schemes, tensors = split(call)
        blanked, numbers = without_numbers(call.definition, attributes, forms)
        shapes = [getattr(tensor, "shape", None) for tensor in tensors]
        key = _scope().settings, call.definition, blanked, present, schemes, call.out is None, *shapes
        entries = _find(key, ())
    except (Error, TypeError, RuntimeError):  # the checked path reports it
        return _run_checked(call, [])
    for entry in entries:
        if (result := entry(call.out, *tensors, *numbers)) is not None:
            return result
    if (result := _on_tensors(entries, arguments := [call.out, *tensors, *numbers])) is None:
        general = *key[: -len(shapes)], "any size", *map(_outline, arguments[1 : 1 + len(tensors)])
        if (result := _by_template(key, general, arguments)) is None:
            return _run_checked(call, [key, general])
    return result if call.out is None else call.out


def _run_checked(call: Call, keys: list[Key]) -> np.ndarray:
    """`keys` are those of the call's shortcut and of its template's, if it can have them."""
    if (symbol := symbol_in(call)) is not None:
        return symbol._record(call)
    settings = current()
    with ErrorsLogged(call.definition.primitive.name, settings):
        signature, given = read_call(call, descriptors_allowed=False)
        folding = folding_of(signature, settings.zero_strides)
        signature, values = folding.signature(signature), folding.values(given)
        executable = create(signature, settings, varying=None)
        try:
            result = execute(executable, values, settings)
        except ScalarRangeError:
            signature, values = comparands.within_range(executable, values)
            result, keys = execute(create(signature, settings), values, settings), []
    if keys and settings.quiet:
        general = executable.template.entry if executable.template else None
        entries = general if numbers_of(signature) else executable.entry, None if folding.changes else general
        for key, entry, most in zip(keys, entries, (_ENTRIES_PER_KEY, TEMPLATES_KEPT)):
            if entry:
                _remember((settings, *key[1:]), folding.entry(entry, given), most)
    return result if call.out is None else call.out
