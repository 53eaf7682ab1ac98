"""Plain calls. One that repeats an earlier call's descriptors goes straight into compiled code.

A call tries three ways in turn:

1. Shortcuts: the compiled entries that earlier calls left under the same key. The key has the settings, the function,
   its attributes and the shapes, but not the dtypes, strides, constants or the values of numbers. An entry checks those
   itself, and returns None for a call that it was not made for, so a shortcut can miss but never mislead.
2. The entries of templates, under a key that leaves the sizes out too.
3. The checked path of `execution.py`, which leaves its entries under both keys.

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


def _by_template(key: Key, general: Key, out: Any, arguments: Sequence[Any]) -> np.ndarray | None:
    for entry in _find(general, ()):
        if (result := entry(out, *arguments)) is not None:
            _remember(key, entry, _ENTRIES_PER_KEY)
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
        general = key[0], key[1], out is None, "any size", _outline(a), _outline(b)
        if (result := _by_template(key, general, out, (a, b))) is not None:
            return result
    attributes = (attribute,) if attribute else tuple([each.default for each in definition.attributes])
    call = Call(definition, (a, b, None)[: len(definition.tensors)], attributes, (), out)
    return _run_checked(call, [key, general], (a, b)) if key and Quantized not in (type(a), type(b)) else run(call)


def run_single(definition: Definition, x: Any, out: Any) -> np.ndarray:
    """As `run_pair`, for one tensor and no attributes."""
    if type(x) is not np.ndarray:
        return run(Call(definition, (x,), (), (), out))
    settings = _scope().settings
    key = settings, definition, x.shape, out is None
    for entry in _find(key, ()):
        if (result := entry(out, x)) is not None:
            return result
    general = settings, definition, out is None, "any size", _outline(x)
    result = _by_template(key, general, out, (x,))
    return _run_checked(Call(definition, (x,), (), (), out), [key, general], (x,)) if result is None else result


def run(call: Call) -> np.ndarray:
    try:
        attributes, present, forms, schemes, tensors = split(call)
        blanked, numbers = without_numbers(call.definition, attributes, forms)
        shapes = [getattr(tensor, "shape", None) for tensor in tensors]
        key = _scope().settings, call.definition, blanked, present, schemes, call.out is None, *shapes
        entries = _find(key, ())
    except (Error, TypeError, RuntimeError):  # the checked path reports it
        return _run_checked(call, [], ())
    for entry in entries:
        if (result := entry(call.out, *tensors, *numbers)) is not None:
            return result
    general = *key[: -len(shapes)], "any size", *map(_outline, tensors)
    if (result := _by_template(key, general, call.out, tensors + numbers)) is not None:
        return result
    return _run_checked(call, [key, general], tensors)


def _run_checked(call: Call, keys: list[Key], tensors: Sequence[Any]) -> np.ndarray:
    """`keys` are those of the call's shortcut and of its template's, if it can have them. Those will get `tensors`."""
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
        takes_tensors = any(map(pytorch.is_tensor, (call.out, *tensors)))
        general = executable.template.entry if executable.template else None
        entries = general if numbers_of(signature) else executable.entry, None if folding.changes else general
        for key, entry, most in zip(keys, entries, (_ENTRIES_PER_KEY, TEMPLATES_KEPT)):
            if entry:
                entry = folding.entry(entry, given)
                _remember((settings, *key[1:]), pytorch.Unwrapping(entry) if takes_tensors else entry, most)
    return result if call.out is None else call.out
