"""Tells by where a function or a class comes from how a trace must treat it."""

import dis
import math
import sys
import types
from functools import lru_cache
from typing import Any

import numpy as np

from .._functions.making import POST_OP_FUNCTIONS

_FIXED = "numpy", "math", "cmath", "stridewise", "operator", "itertools", "functools"
_TRANSPARENT = "builtins", "_operator", "operator", "functools", "_functools", "itertools", "numbers", "collections.abc"
_PURE = "numpy.linalg", "numpy.fft", "numpy.lib", "numpy.polynomial", "numpy._core"
_WITH_STATE = "load", "save", "genfromtxt", "from", "memmap", "open_", "set", "get", "printoptions", "nditer", "info"
"""The starts of the names of NumPy's functions that touch files or settings."""


def module_of(thing: Any) -> str:
    """A function's own, even if it has copied the name of one that it wraps."""
    name = thing.__globals__.get("__name__") if type(thing) is types.FunctionType else getattr(thing, "__module__", "")
    return name if type(name) is str else ""


def package_of(thing: Any) -> str:
    return module_of(thing).partition(".")[0]


def is_fixed(module: types.ModuleType) -> bool:
    """Whether its attributes are taken never to change."""
    return module.__name__.partition(".")[0] in _FIXED


def is_users(thing: Any, own_package: str) -> bool:
    """Whether a function or a class is followed line by line. Those of installed packages are called as they are."""
    package = package_of(thing)
    if package in _FIXED or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package == own_package or ("site-packages" not in file and "dist-packages" not in file)


def is_exported(thing: Any) -> bool:
    """Unlike a bound method, or what a decorator has made of a user's function."""
    return getattr(sys.modules.get(getattr(thing, "__module__", "")), getattr(thing, "__name__", ""), None) is thing


def is_transparent(thing: Any) -> bool:
    """Whether it only applies Python's protocols to its arguments, so that it can be given stand-ins."""
    if thing is math.prod or any([thing is each for each in POST_OP_FUNCTIONS.values()]):
        return True
    return module_of(thing) in _TRANSPARENT and is_exported(thing)


def is_pure(function: Any) -> bool:
    """Whether its result depends on its arguments alone, and it does nothing else."""
    owner = getattr(function, "__self__", None) or getattr(function, "__objclass__", None)
    if isinstance(function, np.ufunc) or isinstance(owner, np.ufunc):
        return True
    if owner is np.ndarray:
        return function.__name__ not in ("tofile", "dump")
    if not is_exported(function):
        return False
    module = function.__module__
    if module == "numpy" or module.startswith(_PURE):
        return not function.__name__.startswith(_WITH_STATE)
    return module in ("math", "cmath", "_operator") or (module == "builtins" and function is not print)


def _home_of(function: Any) -> str:
    """Its module, or that of the class whose method it is."""
    owner = getattr(function, "__self__", None)
    return module_of(function if owner is None or isinstance(owner, types.ModuleType) else type(owner))


def touches_only_its_arguments(function: Any) -> bool:
    """Whether one that is not pure still touches no array but those that it is given."""
    home = _home_of(function)
    return home.startswith(("numpy.random", "scipy.", "stridewise")) or home in ("random", "time") or function is print


def stores_its_arguments(function: Any) -> bool:
    """Whether it makes or fills one of the standard library's containers."""
    return _home_of(function) in ("collections", "queue", "types")


def is_data_type(kind: type) -> bool:
    """Whether a class is one that NumPy takes as a dtype, or that of its arrays."""
    return kind in (bool, int, float, complex, np.ndarray) or issubclass(kind, np.generic)


@lru_cache(maxsize=256)
def _callees(code: types.CodeType) -> frozenset[int]:
    """The offsets of the instructions that are the start of a call's text, as `np.float32` is of `np.float32(x)`."""
    instructions = [(each, each.positions) for each in dis.get_instructions(code) if each.positions]
    calls = {(at.lineno, at.col_offset) for each, at in instructions if each.opname.startswith("CALL")}
    starts = [
        each.offset for each, at in instructions if at.col_offset is not None and (at.lineno, at.col_offset) in calls
    ]
    return frozenset(starts)


@lru_cache(maxsize=256)
def matches_containers(code: types.CodeType) -> bool:
    """Whether it has a `case [a, b]` or a `case {...}`, which no stand-in for a list or a dict would match."""
    inner = [each for each in code.co_consts if type(each) is types.CodeType]
    patterns = {dis.opmap["MATCH_SEQUENCE"], dis.opmap["MATCH_MAPPING"]}
    return not patterns.isdisjoint(code.co_code[::2]) or any(map(matches_containers, inner))


def is_being_called(frame: types.FrameType) -> bool:
    """Whether the name that a frame is looking up is about to be called."""
    return frame.f_lasti in _callees(frame.f_code)
