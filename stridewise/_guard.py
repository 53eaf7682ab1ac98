"""Keeps forks and signal handlers out of work that would be left half done.

A child inherits locks as they are, but not the threads that would release them. So a fork waits while another thread is
importing, compiling or resolving settings.
"""

import contextlib
import ctypes
import importlib
import operator
import os
import pkgutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")

FORK_GUARD = threading.RLock()
_SIGNALS = sorted(map(int, signal.valid_signals()))

_COMPILERS_LOCKS = {"numba.core.compiler_lock": "global_compiler_lock._lock", "llvmlite.binding.ffi": "lib._lock._lock"}
"""In the order that compiling takes them. Finalizers and users' own Numba code hold them without the guard."""
_held = contextlib.ExitStack()


def _hold() -> None:
    FORK_GUARD.acquire()
    for module, lock in _COMPILERS_LOCKS.items():
        with contextlib.suppress(AttributeError):  # not imported yet
            _held.enter_context(operator.attrgetter(lock)(sys.modules.get(module)))


def _release() -> None:
    _held.close()
    FORK_GUARD.release()


def _set_handler(number: int, handler: Any) -> None:
    """Changes only Python's handler. `signal.signal` alone would drop what C code has put in front of it, as
    `faulthandler.register` does, and flags such as SA_RESTART."""
    if sys.platform == "win32":
        signal.signal(number, handler)
    else:
        sigaction, action = ctypes.pythonapi.sigaction, (ctypes.c_void_p * 64)()  # room for any system's struct
        sigaction(number, None, action)
        signal.signal(number, handler)
        sigaction(number, action, None)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Holds the guard, and puts off Python's signal handlers until the block ends. For lazy imports and for compiling.

    A handler may raise, as Ctrl-C's and a timeout's do. That would leave a package half imported, which fails every
    later import. Inside llvmlite a finalizer could swallow the exception, or a lock could stay held.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    handlers: dict[int, Any] = {each: signal.getsignal(each) for each in _SIGNALS if on_main_thread}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    arrived: dict[int, Any] = {}
    ended = False

    def put_off(number: int, frame: Any) -> None:
        if ended:  # and another handler raised before this one could be taken out
            return handlers[number](number, frame)
        arrived[number] = frame

    try:
        with FORK_GUARD:
            for number in handlers:
                _set_handler(number, put_off)
            yield
    finally:
        ended = True
        with contextlib.ExitStack() as overdue:
            for number, frame in reversed(arrived.items()):
                overdue.callback(handlers[number], number, frame)
            for number, handler in handlers.items():
                if signal.getsignal(number) is put_off:
                    _set_handler(number, handler)


def importing(module: str) -> contextlib.AbstractContextManager[Any]:
    """For a block that imports `module`, and that runs too often to look at the signal handlers each time."""
    return FORK_GUARD if module in sys.modules else undisturbed()


class lazy(Generic[T]):
    """As `functools.cached_property`, which in Python 3.11 has a lock that a forked child could inherit held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


class Deferred:
    """Stands for a module, which is imported when the first of its attributes is read."""

    def __init__(self, name: str) -> None:
        self._name = name

    @lazy
    def _module(self) -> Any:
        with importing(self._name):
            return importlib.import_module(self._name)

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._module, attribute)


def import_modules_of(package: str) -> None:
    """For a package whose modules register what they define, so that a new one needs no line elsewhere."""
    for module in pkgutil.iter_modules(sys.modules[package].__path__):
        importlib.import_module(f"{package}.{module.name}")
        if module.ispkg:
            import_modules_of(f"{package}.{module.name}")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_release)
