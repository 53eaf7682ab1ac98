"""ONNX Runtime's exception classes. An error of a session is of its own class here, and also of one of these."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..primitives.errors import Error


class Status(Exception):
    """What the classes below have in common. ONNX Runtime has no such base."""


class DeviceReset(Status): ...


class EngineError(Status): ...


class EPFail(Status): ...


class Fail(Status): ...


class InvalidArgument(Status): ...


class InvalidGraph(Status): ...


class InvalidProtobuf(Status): ...


class ModelLoadCanceled(Status): ...


class ModelLoaded(Status): ...


class ModelRequiresCompilation(Status): ...


class NoModel(Status): ...


class NoSuchFile(Status): ...


class NotFound(Status): ...


class NotImplemented(Status): ...


class RuntimeException(Status): ...


# Which class of a group ONNX Runtime raises depends on where in its code the fault is noticed, so ours are of all.
BAD_MODEL = Fail, InvalidArgument, InvalidGraph, NotImplemented
FAILED_NODE = Fail, InvalidArgument, RuntimeException, NotImplemented

Kinds = tuple[type[Exception], ...]


@functools.cache
def _joined(kinds: Kinds) -> type[Exception]:
    namespace = {"__module__": kinds[0].__module__, "__reduce__": _reduce, "_kinds": kinds}
    return type(kinds[0].__name__, kinds, namespace)


def _instance(kinds: Any, arguments: Any) -> Exception:
    return _joined(kinds)(*arguments)


def _reduce(error: Any) -> tuple[Any, ...]:
    """A joined class cannot be found by its name, and process pools need errors that pickle."""
    return _instance, (error._kinds, error._kinds[0].__reduce__(error)[1]), vars(error)


def also(error: Exception, *kinds: type[Exception]) -> Exception:
    """A copy of the error that is an instance of `kinds` too."""
    own = getattr(error, "_kinds", (type(error),))
    copy = _instance((*own, *[kind for kind in kinds if not isinstance(error, kind)]), own[0].__reduce__(error)[1])
    return copy.with_traceback(error.__traceback__)


@contextmanager
def raising_also(*kinds: type[Exception]) -> Iterator[None]:
    """Applies `also` to the library's errors and the system's, unless one has its `Status` already."""
    try:
        yield
    except Status:
        raise
    except (Error, OSError) as error:
        raise also(error, *kinds) from error.__cause__
