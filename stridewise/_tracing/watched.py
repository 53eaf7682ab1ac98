"""The stand-in for a module, a list, a dict or any other object from outside the function."""

from __future__ import annotations

import inspect
import operator
import sys
import types
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..graph.numpy_like import is_named_tuple, mapped
from . import origins
from .listing import Local, Untraceable
from .scalars import TracedNumber

if TYPE_CHECKING:
    from .outside import Outside

_ADDING = "append", "extend", "add"
_READING = "keys", "values", "items", "copy", "index", "count"
_ABSENT = object()


class Watch:
    """The reads and the changes of one object."""

    def __init__(self, outside: Outside, local: Local, is_fixed: bool) -> None:
        """`is_fixed` says that later calls have the same object, and not merely one of its type."""
        self.outside, self.local, self.is_fixed, self._listing = outside, local, is_fixed, outside.listing
        value = local.value
        self._is_users = origins.is_users(type(value), outside.own_package)
        self.is_container = isinstance(value, list | dict | set) and not self._is_users
        self._parts: dict[tuple[str, Any], Any] = {}
        """What the function got for each attribute and item, or has put there."""
        self._contents: Any = None
        self._is_changed = False
        """Whether the function has made a change that `_contents` lacks."""

    def _part(self, getter: Callable[..., Any], key: Any) -> Any:
        """An attribute, or a dict's item. `_ABSENT` if there is none."""
        value, listing, name = self.local.value, self._listing, (getter.__name__, key)
        if name in self._parts:
            return self._parts[name]
        test, is_module = "hasattr({}, {})" if getter is getattr else "{1} in {0}", isinstance(value, types.ModuleType)
        if is_module and origins.is_fixed(value):
            part = self.outside.constant(getattr(value, key)) if hasattr(value, key) else _ABSENT
        elif not (hasattr(value, key) if getter is getattr else key in value or hasattr(value, "__missing__")):
            listing.test(test, self.local, key)
            part = _ABSENT
        else:
            local = listing.assign("getattr({}, {})" if getter is getattr else "{}[{}]", self.local, key)
            part = self.outside.read(local, is_argument=False)
        return self._parts.setdefault(name, part)

    def contents(self) -> Any:
        """All of a container, as a plain one."""
        value, listing = self.local.value, self._listing
        if self._is_changed or isinstance(value, set):
            raise Untraceable(f"it reads a {type(value).__name__} that is changed outside or by itself")
        if self._contents is None:
            if isinstance(value, list):
                self._contents = self.outside.elements(self.local)
            else:
                listing.require("tuple({}) == {}", self.local, listing.constant(tuple(value)))
                self._contents = {key: self._part(operator.getitem, key) for key in value}
        return self._contents

    def length(self) -> Any:
        """A container's, without reading its items: a list that grows from call to call needs no new trace."""
        if self._is_changed or self._contents is not None:
            return len(self.contents())
        return TracedNumber(self.outside.recording, self._listing.assign("len({})", self.local))

    def attribute(self, watched: Watched, name: str) -> Any:
        kind = type(self.local.value)
        if name == "__dict__" or (kind is types.ModuleType and self.outside.assigns_global(self.local.value, name)):
            raise Untraceable(f"it reads {name}, which would miss its own assignments")
        if self.is_container and hasattr(kind, name):
            return self._method(name)
        if type(inspect.getattr_static(kind, name, None)) is property and (get := self.outside.member(kind, name)):
            return get(watched)
        if (part := self._part(getattr, name)) is _ABSENT:
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        return part

    def _method(self, name: str) -> Callable[..., Any]:
        if name in _ADDING:
            return partial(self._add, name)
        if name == "get":
            return lambda key, default=None: default if (item := self._item(key)) is _ABSENT else item
        if name not in _READING:
            raise Untraceable(f"it calls {name} on a {type(self.local.value).__name__} from outside")
        return getattr(self.contents(), name)

    def _add(self, method: str, value: Any) -> None:
        value = list(value) if method == "extend" else value
        self._is_changed = True
        self.outside.change(getattr(type(self.local.value), method), self.local, value)

    def _item(self, key: Any) -> Any:
        key = mapped(key, lambda each: each._pinned() if type(each) is TracedNumber else each)
        value = self.local.value
        if isinstance(value, dict):
            return self._part(operator.getitem, key)
        if type(key) is not int or (key < 0 and self._is_changed) or self._contents is not None:
            return self.contents()[key]
        if ("getitem", key) not in self._parts:
            item = self._listing.assign("{}[{}]", self.local, key)
            self._parts["getitem", key] = self.outside.read(item, is_argument=False)
        return self._parts["getitem", key]

    def assign_attribute(self, name: str, new: Any) -> None:
        if self._parts.get(("getattr", name), _ABSENT) is new:  # the end of `self.array += 1`
            return
        if not _stores_plainly(self.local.value, name):
            raise Untraceable(f"it sets {name} of a {type(self.local.value).__name__}, which runs code")
        self._parts["getattr", name] = new
        self.outside.change(setattr, self.local, name, new)

    def assign_item(self, key: Any, new: Any) -> None:
        value, key = self.local.value, key._pinned() if type(key) is TracedNumber else key
        is_list = isinstance(value, list)
        if not self.is_container or type(key) not in (str, int):
            raise Untraceable(f"it changes a {type(value).__name__} from outside")
        if (self.contents()[key] if is_list else self._parts.get(("getitem", key), _ABSENT)) is new:
            return
        self._parts["getitem", key] = new
        if self._contents is None:
            self._is_changed = True
        else:
            self._contents[key] = new
        self.outside.change(operator.setitem, self.local, key, new)

    def special(self, watched: Watched, name: str, *args: Any, **kwargs: Any) -> Any:
        """Does what the special method of that name does."""
        outside, value = self.outside, self.local.value
        outside.recording.check_open()
        if self._is_users and (own := outside.member(type(value), name)):
            return own(watched, *args, **kwargs)
        if name == "__call__":
            if isinstance(value, type) and is_named_tuple(value):
                outside.check_plain_record(value)
                return value(*args, **kwargs)
            if isinstance(value, type) and origins.is_users(value, outside.own_package):
                raise Untraceable(f"it makes a {value.__name__}")
            return outside.recording.call(value if self.is_fixed else self.local, args, kwargs)
        if self.is_container:
            return self._of_container(name, *args)
        if name == "__getitem__":
            is_pure = self.is_fixed and origins.package_of(type(value)) == "numpy"  # such as np.r_
            return outside.recording.call(operator.getitem, (value if is_pure else watched, *args), {})
        if name == "__bool__":
            return self._listing.test("{}", self.local)
        if name in ("__eq__", "__ne__", "__hash__") and type(value).__eq__ is object.__eq__ and self.is_fixed:
            return getattr(value, name)(*[watch_of(x).local.value if type(x) is Watched else x for x in args])
        raise Untraceable(f"it uses {name} of a {type(value).__name__}")

    def _of_container(self, name: str, *args: Any) -> Any:
        if name == "__getitem__":
            if (item := self._item(*args)) is _ABSENT:
                raise KeyError(*args)
            return item
        if name == "__contains__" and type(args[0]) in (str, int) and not self._is_changed and self._contents is None:
            return self._listing.test("{} in {}", args[0], self.local)
        if name == "__bool__":
            return bool(self.length())
        if name == "__imul__":
            raise Untraceable("it repeats a list in place")
        contents = self.contents()
        args = tuple([watch_of(x).contents() if type(x) is Watched and watch_of(x).is_container else x for x in args])
        if name == "__radd__":
            return args[0] + contents if type(args[0]) is list else NotImplemented
        if name in ("__add__", "__mul__", "__rmul__") and isinstance(args[0], np.ndarray):
            return NotImplemented
        return getattr(contents, name)(*args)


def _stores_plainly(thing: Any, name: str) -> bool:
    """Whether setting that attribute does nothing but store the value."""
    kind = type(thing)
    if kind.__setattr__ is not object.__setattr__ and kind is not types.SimpleNamespace:
        return False
    found = inspect.getattr_static(kind, name, None)
    return inspect.ismemberdescriptor(found) or (hasattr(thing, "__dict__") and not inspect.isdatadescriptor(found))


def watch_of(watched: Watched) -> Watch:
    return object.__getattribute__(watched, "_watch")


def _special(name: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: watch_of(self).special(self, name, *args, **kwargs)


class Watched:
    """It has no attributes of its own, since any name may be the object's."""

    __slots__ = ("_watch",)

    def __init__(self, watch: Watch) -> None:
        object.__setattr__(self, "_watch", watch)

    def __getattribute__(self, name: str) -> Any:
        watch, frame = watch_of(self), sys._getframe(1)
        if name == "__class__":  # `isinstance` needs the class itself, but `self.__class__.limit` must be followed
            is_spelled = type(frame.f_globals) is not dict and name in frame.f_code.co_names
            return watch.outside.constant(type(watch.local.value)) if is_spelled else type(watch.local.value)
        watch.outside.recording.check_open()
        return watch.outside.as_used(watch.attribute(self, name), frame)

    def __setattr__(self, name: str, value: Any) -> None:
        watch_of(self).assign_attribute(name, value)

    def __setitem__(self, key: Any, value: Any) -> None:
        watch_of(self).assign_item(key, value)

    def __array_ufunc__(self, ufunc: np.ufunc, use: str, *args: Any, **kwargs: Any) -> Any:
        return watch_of(self).outside.recording.call(ufunc if use == "__call__" else getattr(ufunc, use), args, kwargs)

    def __repr__(self) -> str:
        return _special("__repr__")(self) if watch_of(self).outside.recording.is_open else "<watched object>"

    __call__, __getitem__, __iter__, __reversed__ = map(
        _special, ("__call__", "__getitem__", "__iter__", "__reversed__")
    )
    __len__, __contains__, __bool__, __hash__ = map(_special, ("__len__", "__contains__", "__bool__", "__hash__"))
    __eq__, __ne__, __str__, __format__ = map(_special, ("__eq__", "__ne__", "__str__", "__format__"))
    __add__, __radd__ = map(_special, ("__add__", "__radd__"))
    __mul__, __rmul__, __imul__ = map(_special, ("__mul__", "__rmul__", "__imul__"))

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        watch = watch_of(self)
        if not isinstance(watch.local.value, list) or not watch.is_container:
            return watch.special(self, "__iadd__", other)
        self.extend(other)
        return self
