"""Carries an exception through compiled code, which can raise only what was pickled when it was compiled."""

import inspect
import sys
import threading

_pending: dict[int, BaseException] = {}


def leave(error: BaseException) -> None:
    """For this thread's compiled caller to raise. It loses its frames, whose arrays are views that own nothing."""
    error.__cause__ = error.__context__ = None
    _pending[threading.get_ident()] = error.with_traceback(None)


class Pending(Exception):
    """What compiled code raises. Making one, as Numba does on the way out to Python, raises the exception left."""

    def __init__(self) -> None:
        # None is left only if a signal stopped Python on its way in, before it could catch anything.
        error = _pending.pop(threading.get_ident(), None) or KeyboardInterrupt()
        here = inspect.currentframe()
        if here and here.f_back is None:
            print(f"stridewise: Numba drops this error of a parallel loop's thread: {error!r}", file=sys.stderr)
        raise error
