"""The source of a replay. Each line is run as it is added, so the traced call and later ones cannot differ.

Users' objects and text appear in it only as the names of constants.
"""

import os
import sys
import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from ..graph.numpy_like import is_named_tuple
from .compiled import MISSED, Replay

MOST_LINES = 20_000
_LIBRARIES = tuple([os.path.dirname(each) + os.sep for each in (os.path.dirname(__file__), np.__file__)])


class Untraceable(BaseException):
    """Says why the function must run as it is. It is no `Exception`, so that the function's own handlers let it by."""

    latest: "ContextVar[Untraceable | None]" = ContextVar("stridewise.untraceable", default=None)
    """So that a bare `except` cannot hide one."""

    def __init__(self, reason: str, transient: bool = False) -> None:
        """With `transient`, the reason may lie in the values of this one call."""
        super().__init__(reason)
        self.transient = transient
        self.latest.set(self)


def users_line() -> tuple[str, int]:
    """The file and the line that the traced function has reached."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def place() -> str:
    file, line = users_line()
    return f"{os.path.basename(file)}:{line}"


class Local:
    """A name in the replay, with its value in the traced call."""

    __slots__ = ("__weakref__", "name", "value")

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value


class _Line(NamedTuple):
    text: str
    names: list[str]
    """Those that it reads or sets."""


def _evaluated(text: str, names: dict[str, Any]) -> Any:
    try:
        return eval(text, {}, names)
    except Exception as error:  # were the function to catch it, no guard would stand for the way that it then took
        raise Untraceable(f"it raised {type(error).__name__}: {error}", transient=True) from error


class Listing:
    """In a template, `{}` stands for an operand: a `Local`, any constant, or nested containers of those."""

    def __init__(self) -> None:
        self._lines: list[_Line] = []
        self._constants: dict[str, Any] = {"MISSED": MISSED}
        self._large: set[str] = set()
        self._locals: weakref.WeakSet[Local] = weakref.WeakSet()

    def __len__(self) -> int:
        return len(self._lines)

    def constant(self, value: Any) -> Local:
        self._constants[name := f"k{len(self._constants)}"] = value
        return Local(name, value)

    def _text(self, thing: Any, used: dict[str, Any]) -> str:
        kind = type(thing)
        if kind is tuple or kind is list:
            entries = "".join([f"{self._text(each, used)}, " for each in thing])
            return f"({entries})" if kind is tuple else f"[{entries}]"
        if kind is dict:
            return f"dict({self._text(list(thing.items()), used)})" if thing else "{}"
        if kind is slice or is_named_tuple(kind):
            parts = (thing.start, thing.stop, thing.step) if kind is slice else tuple(thing)
            return self._text(kind, used) + self._text(parts, used)
        local = thing if kind is Local else self.constant(thing)
        used[local.name] = local.value
        return local.name

    def _filled(self, template: str, operands: Sequence[Any]) -> tuple[str, dict[str, Any]]:
        if len(self._lines) > MOST_LINES:
            raise Untraceable(f"it reads or computes more than {MOST_LINES:,} Python values")
        used: dict[str, Any] = {}
        return template.format(*[self._text(each, used) for each in operands]), used

    def assign(self, template: str, *operands: Any) -> Local:
        text, used = self._filled(template, operands)
        return self._bind(text, list(used), _evaluated(text, used))

    def assign_known(self, value: Any, template: str, *operands: Any) -> Local:
        """For an expression that the caller has evaluated."""
        text, used = self._filled(template, operands)
        return self._bind(text, list(used), value)

    def _bind(self, text: str, names: list[str], value: Any) -> Local:
        local = Local(f"v{len(self._lines)}", value)
        self._lines.append(_Line(f"{local.name} = {text}", [*names, local.name]))
        self._locals.add(local)
        if isinstance(value, np.ndarray | list | tuple):
            self._large.add(local.name)
        return local

    def state(self, template: str, *operands: Any) -> None:
        """Adds a statement, without running it."""
        text, used = self._filled(template, operands)
        self._lines.append(_Line(text, list(used)))

    def require(self, template: str, *operands: Any) -> None:
        """Has the replay give up unless the condition holds, as it does now."""
        self.state(f"if not ({template}): return MISSED", *operands)

    def test(self, template: str, *operands: Any) -> bool:
        """The truth of a condition. The replay gives up if it has the other."""
        text, used = self._filled(template, operands)
        holds = _evaluated(f"bool({text})", used)
        self._lines.append(_Line(f"if {'not ' * holds}({text}): return MISSED", list(used)))
        return holds

    def forget_values(self) -> None:
        """Stand-ins refer to each other, and would hold the traced call's arrays until the next garbage collection."""
        for local in self._locals:
            local.value = None

    def cut(self, length: int) -> None:
        del self._lines[length:]

    def finish(self) -> Replay:
        """The last line must return. Arrays are freed after their last use, if much may still follow that."""
        last_use = {name: at for at, line in enumerate(self._lines) for name in line.names if name in self._large}
        last_plan = max([at for at, line in enumerate(self._lines) if "settings" in line.text], default=0)
        body = []
        for at, line in enumerate(self._lines):
            body += [line.text, *[f"del {name}" for name in line.names if last_use.get(name) == at < last_plan]]
        names = {name for line in self._lines for name in line.names} | {"MISSED"}
        scope = {name: value for name, value in self._constants.items() if name in names}
        source = "\n    ".join(["def replay(args, kwargs, settings, memo):", *body])
        exec(compile(source, "<stridewise.compile>", "exec"), scope)
        return scope.pop("replay")
