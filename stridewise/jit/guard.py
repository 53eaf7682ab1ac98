"""The one lock around work that a fork must not interrupt.

A child inherits locks as they are, but not the threads that would release them. So a fork waits while another thread is
importing, compiling or resolving settings.
"""

import contextlib
import operator
import os
import sys
import threading

FORK_GUARD = threading.RLock()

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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_release)
