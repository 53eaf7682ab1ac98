"""Follows what a function reads besides its arguments, so that no later change is missed.

The function runs as a copy whose globals and closure give stand-ins, and so do the user's functions that it calls. Each
read becomes a line of the replay. An array is then an input like any other, a number a `TracedNumber`, and an object a
`Watched`, whose own attributes and items are read in the same way. The copy's `np` is watched too, which is how
`np.zeros`, `np.asarray` and `np.random` are seen, though NumPy has no protocol for them.
"""

from __future__ import annotations

import builtins
import enum
import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..graph.numpy_like import is_named_tuple, leaves, mapped
from ..primitives.quantized import Quantized
from ..primitives.tensors import Constant
from . import origins
from .arrays import TracedArray
from .compiled import CompiledFunction
from .listing import Local, Untraceable
from .scalars import TracedNumber, is_number
from .watched import Watch, Watched, watch_of

if TYPE_CHECKING:
    from .recording import TracedCall

SINGLETONS = type(None), type(...), bool, np.bool_, np.ufunc, enum.Enum, Constant
VALUES = str, bytes, range, np.dtype, frozenset
"""Guards compare the former by identity, and these by value."""
_LOOKING_AROUND = "eval", "exec", "globals", "vars", "dir", "id", "open", "input", "memoryview", "breakpoint", "super"
_ARRAY_PROTOCOLS = "__array__", "__array_ufunc__", "__array_interface__", "__dlpack__"
_EMPTY = object()
Change = tuple[Any, ...]
"""A function such as `setattr`, the `Local` of the object that it changes, and its other arguments."""


class _Cell(NamedTuple):
    """A variable of a closure."""

    original: Local
    copy: types.CellType
    first: Any = _EMPTY
    """What the copy held before the function ran."""


def are_distinct(*objects: Any) -> bool:
    return len(set(map(id, objects))) == len(objects)


class _Globals(dict[str, Any]):
    """For the copies of one module's functions. It holds only what they have assigned."""

    def __init__(self, outside: Outside, real: dict[str, Any]) -> None:
        super().__init__(__builtins__=vars(builtins) | {"__import__": outside.imported})
        self._outside, self._read, self.real = outside, dict[str, Any](), real

    def __missing__(self, name: str) -> Any:
        outside = self._outside
        if name not in self._read:
            local = outside.listing.constant(self.real)
            if name in self.real:
                self._read[name] = outside.read(outside.listing.assign("{}[{}]", local, name), is_argument=False)
            else:
                outside.listing.require("{} not in {}", name, local)
                self._read[name] = outside.builtin(name)
        return outside.as_used(self._read[name], sys._getframe(1))

    def changes(self) -> dict[str, Any]:
        return {k: v for k, v in self.items() if not k.startswith("__") and v is not self._read.get(k, _EMPTY)}


def _content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _EMPTY


class Outside:
    def __init__(self, recording: TracedCall, function: Any) -> None:
        self.recording, self.listing = recording, recording.listing
        self.own_package = origins.package_of(getattr(function, "__func__", function))
        self._changes: list[Change] = []
        self._seen: dict[int, tuple[Local, Any]] = {}
        """By the `id` of an object: where it was first read, and its stand-in."""
        self.functions: dict[int, Local] = {}
        """The originals, by the `id` of their copies."""
        self._globals: dict[int, _Globals] = {}
        self._cells: dict[int, _Cell] = {}

    def read(self, local: Local, *, is_argument: bool = True, is_fixed: bool = False) -> Any:
        """What the function gets for a value that the replay has. With `is_fixed` that is a constant."""
        value, require = local.value, self.listing.require
        kind = type(value)
        if is_number(value):
            if not is_fixed:
                require("type({}) is {}", local, kind)
            return value if is_fixed else TracedNumber(self.recording, local, is_argument)
        if isinstance(value, VALUES):
            if not is_fixed:
                require("type({0}) is {1} and {0} == {2}", local, kind, value)
            return value
        if isinstance(value, enum.Enum):
            self.check_plain_record(kind)
        if self._needs_no_stand_in(value):
            if not is_fixed:
                require("{} is {}", local, value)
            return value
        if kind is tuple or is_named_tuple(kind):
            return self.elements(local)
        if kind is slice:
            require("type({}) is slice", local)
            return slice(*self.elements(self.listing.assign("({0}.start, {0}.stop, {0}.step)", local)))
        if id(value) not in self._seen:
            self._seen[id(value)] = local, self._stand_in(local, is_fixed)
        elif not is_fixed:
            require("{} is {}", local, self._seen[id(value)][0])
        return self._seen[id(value)][1]

    def _needs_no_stand_in(self, value: Any) -> bool:
        if isinstance(value, type) and (origins.is_data_type(value) or issubclass(value, BaseException | np.dtype)):
            return True
        return isinstance(value, SINGLETONS) or (callable(value) and origins.is_transparent(value))

    def elements(self, local: Local, read: Callable[[Local], Any] | None = None) -> Any:
        """Reads all of a tuple or a list."""
        kind, count = type(local.value), len(local.value)
        if is_named_tuple(kind):
            self.check_plain_record(kind)
        self.listing.require("type({0}) is {1} and len({0}) == {2}", local, kind, count)
        parts = [self.listing.assign(f"{{}}[{index}]", local) for index in range(count)]
        return getattr(kind, "_make", kind)(list(map(read or self.read, parts)))

    def check_plain_record(self, kind: type) -> None:
        """Named tuples and enums are used as they are, so their own methods would not be followed."""
        members = [getattr(each, "fget", each) for base in kind.__mro__ for each in vars(base).values()]
        functions = [each for each in members if type(each) is types.FunctionType and each.__name__ != "__new__"]
        if any([origins.is_users(each, self.own_package) for each in functions]):
            raise Untraceable(f"it uses a {kind.__name__}, whose methods cannot be followed")

    def _stand_in(self, local: Local, is_fixed: bool) -> Any:
        value, listing = local.value, self.listing
        kind = type(value)
        if kind is np.ndarray or kind is np.memmap:
            return self.recording.admit(local, is_outside=True)
        is_users = kind is types.FunctionType and origins.is_users(value, self.own_package)
        is_routine = isinstance(value, type | types.ModuleType) or origins.is_exported(value)
        if not is_fixed:
            listing.require(
                *(("{} is {}", local, value) if is_routine and not is_users else ("type({}) is {}", local, kind))
            )
        if is_users:
            return self._copy_of(local)
        if kind is not Quantized and any([hasattr(kind, each) for each in _ARRAY_PROTOCOLS]):
            raise Untraceable(f"it is given a {kind.__name__}, which has rules of its own")
        if kind is CompiledFunction:
            made = self.read(listing.assign("{}.__wrapped__", local))
        elif kind is functools.partial:
            function, args, keywords = self.elements(listing.assign("({0}.func, {0}.args, {0}.keywords)", local))
            made = functools.partial(function, *args, **keywords)
        elif kind is types.MethodType and self._is_followed(value.__func__):
            made = types.MethodType(*self.elements(listing.assign("({0}.__func__, {0}.__self__)", local)))
        else:
            return Watched(Watch(self, local, is_fixed=is_fixed or is_routine))
        self.functions[id(made)] = local
        return made

    def _is_followed(self, function: Any) -> bool:
        kind = type(function)
        return kind is CompiledFunction or (kind is types.FunctionType and origins.is_users(function, self.own_package))

    def _copy_of(self, local: Local) -> types.FunctionType:
        function, listing = local.value, self.listing
        real, cells = function.__globals__, function.__closure__ or ()
        listing.require(
            "{0}.__code__ is {1} and {0}.__globals__ is {2}", local, function.__code__, listing.constant(real)
        )
        if origins.matches_containers(function.__code__):
            raise Untraceable("it has a match statement with a sequence or a mapping")
        if id(real) not in self._globals:
            self._globals[id(real)] = _Globals(self, real)
        originals = [listing.assign(f"{{}}.__closure__[{index}]", local) for index in range(len(cells))]
        for each in originals:
            self._cells.setdefault(id(each.value), _Cell(each, types.CellType()))
        closure = tuple([self._cells[id(cell)].copy for cell in cells])
        copy = types.FunctionType(function.__code__, self._globals[id(real)], function.__name__, None, closure)
        self._seen[id(function)], self.functions[id(copy)] = (local, copy), local  # its closure may lead back to it
        for each in originals:
            cell = self._cells[id(each.value)]
            if cell.original is not each:
                listing.require("{} is {}", each, cell.original)
            elif _content(each.value) is not _EMPTY:
                cell.copy.cell_contents = self.read(listing.assign("{}.cell_contents", each), is_argument=False)
                self._cells[id(each.value)] = cell._replace(first=cell.copy.cell_contents)
        if function.__defaults__:
            copy.__defaults__ = self.read(listing.assign("{}.__defaults__", local))
        if function.__kwdefaults__:
            copy.__kwdefaults__ = dict(self.read(listing.assign("{}.__kwdefaults__", local)))
        if vars(function):
            vars(copy).update(self.read(listing.assign("vars({})", local)))
        return copy

    def constant(self, value: Any) -> Any:
        return self.read(self.listing.constant(value), is_fixed=True)

    def imported(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        return self.constant(__import__(name, getattr(globals, "real", None), None, fromlist, level))

    def as_used(self, value: Any, frame: types.FrameType) -> Any:
        """A class such as `float` or `np.float32` must be itself as a dtype, and be seen when it converts a value."""
        if type(value) is type and origins.is_data_type(value) and origins.is_being_called(frame):
            return Watched(Watch(self, self.listing.constant(value), is_fixed=True))
        return value

    def builtin(self, name: str) -> Any:
        if name in _LOOKING_AROUND:
            raise Untraceable(f"it uses {name}")
        if not hasattr(builtins, name):
            raise NameError(f"name {name!r} is not defined")
        function = getattr(builtins, name)
        if name in ("min", "max", "print"):
            return functools.partial(self._by_python, function)
        own = {
            "len": _length,
            "type": self._type,
            "isinstance": _is_instance,
            "callable": _is_callable,
            "hasattr": _has,
        }
        return own.get(name, function)

    def _by_python(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run on stand-ins, `max` would branch."""
        if function is not print and (
            kwargs or not any([type(x) in (TracedArray, TracedNumber) for x in leaves(args)])
        ):
            return function(*args, **kwargs)
        return self.recording.call(function, args, kwargs)

    def _type(self, thing: Any) -> Any:
        return self.constant(thing.__class__)

    def change(self, action: Callable[..., Any], target: Local, *arguments: Any) -> None:
        """Notes a change to a Python object outside. It is put off, since a later guard may yet fail."""
        self._changes.append((action, target, *arguments))

    def has_changes(self) -> bool:
        return bool(self._changes or self._assignments())

    def assigns_global(self, module: types.ModuleType, name: str) -> bool:
        return name in self._globals.get(id(vars(module)), ())

    def _assignments(self) -> list[Change]:
        """To globals and to the variables of closures."""
        cells = [each for each in self._cells.values() if _content(each.copy) is not each.first]
        return [(setattr, each.original, "cell_contents", each.copy.cell_contents) for each in cells] + [
            (operator.setitem, self.listing.constant(each.real), name, value)
            for each in self._globals.values()
            for name, value in each.changes().items()
        ]

    def changes(self) -> list[Change]:
        """All that the function has made. Adds a guard that no changed object is also read under another name."""
        changes = self._changes + self._assignments()
        kinds = {type(target.value) for _, target, *_ in changes}
        read = [local for local, _ in self._seen.values()] + [each.original for each in self._cells.values()]
        if len(alike := tuple([each for each in read if type(each.value) in kinds])) > 1:
            self.listing.require("{}(*{})", are_distinct, alike)
        return changes

    def member(self, kind: type, name: str) -> Any:
        """The copy of a method or a property's getter that a user's class has, or None."""
        found = inspect.getattr_static(kind, name, None)
        is_property = type(found) is property
        if not self._is_followed(found.fget if is_property else found):
            return None
        return self.read(self.listing.assign("getattr({}, {})" + ".fget" * is_property, kind, name))


def _has(thing: Any, name: str) -> bool:
    return hasattr(thing.__class__ if type(thing) in (TracedArray, TracedNumber) else thing, name)


def _length(thing: Any) -> int:
    if type(thing) is Watched and watch_of(thing).is_container:
        return watch_of(thing).length()
    return thing.shape[0] if type(thing) is TracedArray and thing.ndim else len(thing)


def _original(thing: Any) -> Any:
    return watch_of(thing).local.value if type(thing) is Watched else thing


def _is_instance(thing: Any, classes: Any) -> bool:
    if type(thing) in (TracedArray, TracedNumber):  # whose own classes have every method
        return issubclass(thing.__class__, mapped(classes, _original))
    return isinstance(_original(thing), mapped(classes, _original))


def _is_callable(thing: Any) -> bool:
    return callable(_original(thing))
