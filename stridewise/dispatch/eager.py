"""Plain calls. One that repeats an earlier call's descriptors goes straight into compiled code.

A shortcut's key holds all of a call but its dtypes, strides and constants. The compiled entry checks those itself, and
declines whatever it was not made for, so a shortcut can miss but never mislead.
"""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..primitives.definition import Definition
from ..primitives.errors import Error, ScalarRangeError
from ..primitives.operations import COMPARISONS
from ..primitives.post_ops import PostOp
from ..primitives.quantized import Quantized
from .arguments import Call, read_call, split
from .executable import BoundedCache, Entry
from .execution import PLAN_CACHE_SIZE, ErrorsLogged, create, execute
from .settings import Settings, current, scope

_ENTRIES_PER_KEY = 4
_shortcuts: BoundedCache[tuple[Entry, ...]] = BoundedCache(PLAN_CACHE_SIZE)
_find, _scope = _shortcuts.get, scope.get


def run_pair(definition: Definition, attribute: str | None, a: Any, b: Any, out: Any) -> np.ndarray:
    """`run` for two tensors, at most one parsed attribute and no post-ops. Tiny calls are made of little but this."""
    key: tuple[Any, ...] | None
    try:
        key = _scope().settings, attribute or definition, a.shape, getattr(b, "shape", None), out is None
        entries = _find(key, ())
    except (AttributeError, TypeError):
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
    except (Error, TypeError):  # the checked path reports it
        key, entries = None, ()
    for entry in entries:
        if (result := entry(call.out, *tensors)) is not None:
            return result
    return _run_checked(call, key and key[1:])


def _run_checked(call: Call, key: tuple[Hashable, ...] | None) -> np.ndarray:
    settings = current()
    with ErrorsLogged(call.definition.primitive, settings):
        try:
            return _run_and_remember(call, key, settings)
        except ScalarRangeError:
            return _run_and_remember(_with_wide_comparands(call), None, settings)


def _run_and_remember(call: Call, key: tuple[Hashable, ...] | None, settings: Settings) -> np.ndarray:
    signature, values = read_call(call, descriptors_allowed=False)
    executable = create(signature, settings)
    result = execute(executable, values, settings)
    if key and settings.quiet and executable.entry:
        entries = _find((settings, *key), ())
        if executable.entry not in entries:
            _shortcuts.put((settings, *key), (executable.entry, *entries)[:_ENTRIES_PER_KEY])
    return result if call.out is None else call.out


def _with_wide_comparands(call: Call) -> Call:
    """NumPy compares with a Python integer by value, even one that the other operand's dtype cannot hold."""

    def widen(op: object, value: Any) -> Any:
        if type(value) is not int or str(op).strip().lower() not in COMPARISONS:
            return value
        return np.array(value if -(2**63) <= value < 2**64 else math.inf if value > 0 else -math.inf)

    own = call.attributes[0] if call.definition.primitive == "binary" else None
    tensors = tuple(widen(own, tensor) for tensor in call.tensors)
    post_ops = [PostOp(each._form, widen(each._form.op, each._tensor)) for each in call.post_ops or ()]
    return call._replace(tensors=tensors, post_ops=post_ops)
