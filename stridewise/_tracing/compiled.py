"""`sw.compile`, and the functions that it returns."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, TypeVar

from .._guard import importing, lazy
from ..dispatch.settings import Settings, current, scope
from ..primitives import pickles
from ..primitives.errors import ArgumentTypeError, Error

if TYPE_CHECKING:
    from ..graph.report import Report

P = ParamSpec("P")
R = TypeVar("R")
Memo = list[Any]
"""The results so far of a call's steps that must not be repeated, such as drawing random numbers."""
Replay = Callable[[tuple[Any, ...], dict[str, Any], Settings, Memo], Any]
MISSED = object()
"""What a replay returns for a call that it does not serve. It has then changed nothing."""
REPLAYS_KEPT = 64
_scope = scope.get


class AsItIs(NamedTuple):
    """For calls that cannot be traced. Its replay only tells whether a call is one of them."""

    reason: str
    replay: Replay | None


def _warn(message: str, *arguments: Any) -> None:
    with importing("logging"):
        import logging
    logging.getLogger("stridewise").warning(message, *arguments)


class CompiledFunction(Generic[P, R]):
    """Call it as you would the function. Threads can share it: at worst two make the same trace."""

    __wrapped__: Callable[P, R]

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._replays: tuple[Replay, ...] = ()
        self._untraced: tuple[AsItIs, ...] = ()
        self._arenas: Any = None
        """All its traces share them, or each would keep memory for intermediates of its own."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        settings, memo, replays = _scope().settings or current(), [], self._replays  # type: ignore[var-annotated]
        for replay in replays:
            try:
                result = replay(args, kwargs, settings, memo)
            except IndexError:  # a plan's too, since the function may catch it
                continue
            except Error:
                raise
            except Exception:  # what it reads has changed, or the function itself would raise this
                continue
            if result is not MISSED:
                if replay is not replays[0]:
                    self._put_first(replay)
                return result
        if self._known_untraced(args, kwargs, settings):
            return self.__wrapped__(*args, **kwargs)
        result, way = self._traced(args, kwargs, settings=settings, memo=memo)
        if not isinstance(way, AsItIs):
            if len(self._replays) == REPLAYS_KEPT - 1:
                _warn(
                    "%r has been traced %d times. Its explain method says what each trace depends on",
                    self,
                    REPLAYS_KEPT,
                )
            self._put_first(way)
            return result
        result = self.__wrapped__(*args, **kwargs)
        if way.replay:  # only now, since a call that raises says nothing of others
            self._keep_untraced(way)
        return result

    def _traced(self, args: tuple[Any, ...], kwargs: dict[str, Any], **options: Any) -> Any:
        with importing("stridewise._tracing.recording"):
            from ..graph.running.plan import Arenas
            from .recording import traced
        self._arenas = self._arenas or Arenas()
        return traced(self.__wrapped__, args, kwargs, arenas=self._arenas, **options)

    def _keep_untraced(self, way: AsItIs) -> None:
        if not self._untraced and self.__module__ != "numpy":  # `sw.einsum` leaves views to NumPy, and loses nothing
            _warn("%r runs as it is, as %s", self, way.reason)
        self._untraced = (way, *self._untraced)[:REPLAYS_KEPT]

    def _put_first(self, replay: Replay) -> None:
        self._replays = (replay, *[each for each in self._replays if each is not replay])[:REPLAYS_KEPT]

    def _known_untraced(self, args: tuple[Any, ...], kwargs: dict[str, Any], settings: Settings) -> AsItIs | None:
        for way in self._untraced:
            try:
                if way.replay and way.replay(args, kwargs, settings, []) is not MISSED:
                    return way
            except Exception:
                continue
        return None

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> Report:
        """The fused steps and their implementations for these arguments, and what is left to NumPy and why.

        It runs them, as shapes may depend on data, but leaves the arguments unchanged.
        """
        with importing("stridewise.graph.report"):
            from ..graph.report import Partition, Report

        partitions: list[Partition] = []
        way = self._known_untraced(args, kwargs, current())
        way = way or self._traced(args, kwargs, settings=current(), memo=[], partitions=partitions)[1]
        if isinstance(way, AsItIs):
            partitions = [Partition(f"the whole function is left to NumPy, as {way.reason}", ())]
        return Report(tuple(partitions)).untimed()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    @lazy
    def _function(self) -> Callable[..., Any]:
        """The function, under a name by which pickle finds it even though the decorator has taken its own."""
        own: Any = self.__wrapped__
        twin = types.FunctionType(own.__code__, own.__globals__, own.__name__, own.__defaults__, own.__closure__)
        twin.__kwdefaults__, twin.__module__ = own.__kwdefaults__, own.__module__
        twin.__qualname__ = f"{own.__qualname__}._function"
        return twin

    def __reduce__(self) -> Any:
        """By name if another process can import it, which then keeps its traces from one task to the next."""
        function: Any = self.__wrapped__
        try:
            is_named = operator.attrgetter(function.__qualname__)(sys.modules[function.__module__]) is self
        except (AttributeError, KeyError):
            is_named = False
        if is_named and function.__module__ != "__main__":
            return function.__qualname__
        return pickles.reduced("compiled function", self._function if is_named else function)

    def __repr__(self) -> str:
        return f"<compiled {self.__wrapped__!r}>"


def compile(function: Callable[P, R]) -> CompiledFunction[P, R]:
    """Makes a function of ordinary NumPy code run as fused steps. It is traced on its first call.

    Results have NumPy's shapes and dtypes. The function may not branch on the values of arrays.
    """
    if not callable(function):
        raise ArgumentTypeError(f"compile takes a function, not {type(function).__name__}")
    return function if isinstance(function, CompiledFunction) else CompiledFunction(function)
