"""Plain calls. One that repeats an earlier call's descriptors goes straight into compiled code.

A shortcut's key holds all of a call but its dtypes, strides and constants. The compiled entry checks those itself, and
declines whatever it was not made for, so a shortcut can miss but never mislead.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..primitives import pytorch
from ..primitives.definition import Definition
from ..primitives.errors import Error, ScalarRangeError
from ..primitives.quantized import Quantized
from . import comparands
from .arguments import Call, read_call, split, symbol_in
from .executable import BoundedCache, Entry
from .execution import PLAN_CACHE_SIZE, ErrorsLogged, create, execute
from .settings import current, scope

_ENTRIES_PER_KEY = 4
_shortcuts: BoundedCache[tuple[Entry, ...]] = BoundedCache(PLAN_CACHE_SIZE)
_find, _scope = _shortcuts.get, scope.get


def run_pair(definition: Definition, attribute: str | None, a: Any, b: Any, out: Any) -> np.ndarray:
    """`run` for two tensors, at most one parsed attribute and no post-ops. Tiny calls are made of little but this."""
    key: tuple[Any, ...] | None
    try:
        key = _scope().settings, attribute or definition, a.shape, getattr(b, "shape", None), out is None
        entries = _find(key, ())
    except (AttributeError, TypeError, RuntimeError):  # PyTorch's nested tensors raise the last for their shape
        key, entries = None, ()
    for entry in entries:
        if (result := entry(out, a, b)) is not None:
            return result
    attributes = (attribute, *[each.default for each in definition.attributes[1:]])
    call = Call(definition, (a, b, None)[: len(definition.tensors)], attributes, (), out)
    return _run_checked(call, key[1:]) if key and Quantized not in (type(a), type(b)) else run(call)


def run(call: Call) -> np.ndarray:
    key: tuple[Any, ...] | None
    try:
        attributes, present, forms, schemes, tensors = split(call)
        shapes = [getattr(tensor, "shape", None) for tensor in tensors]
        key = _scope().settings, call.definition, attributes, present, forms, schemes, call.out is None, *shapes
        entries = _find(key, ())
    except (Error, TypeError, RuntimeError):  # the checked path reports it
        key, entries = None, ()
    for entry in entries:
        if (result := entry(call.out, *tensors)) is not None:
            return result
    return _run_checked(call, key and key[1:])


def _run_checked(call: Call, key: tuple[Hashable, ...] | None) -> np.ndarray:
    if symbol := symbol_in(call):
        return symbol._record(call)
    settings = current()
    with ErrorsLogged(call.definition.primitive, settings):
        signature, values = read_call(call, descriptors_allowed=False)
        executable = create(signature, settings)
        try:
            result = execute(executable, values, settings)
        except ScalarRangeError:
            signature, values = comparands.within_range(executable, values)
            result, key = execute(create(signature, settings), values, settings), None
    if key and settings.quiet and executable.entry:
        takes_tensors = any(map(pytorch.is_tensor, (call.out, *split(call)[-1])))
        entry: Entry = pytorch.Unwrapping(executable.entry) if takes_tensors else executable.entry
        entries = _find((settings, *key), ())
        if entry not in entries:
            _shortcuts.put((settings, *key), (entry, *entries)[:_ENTRIES_PER_KEY])
    return result if call.out is None else call.out
