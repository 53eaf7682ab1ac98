"""The settings in force: the environment, then `set_config`, then each enclosing `config` block.

The implementation lists bring in every planner, which takes as long as the rest of the library's import. So they and
the options are imported at first use, where a fork cannot interrupt it.
"""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

from .._guard import FORK_GUARD, importing, lazy
from ..jit.isa import ISAS, Isa, host_runs
from ..jit.runtime import perf_map, store
from ..jit.schedule import MAX_THREADS
from ..verbose.writing.log import Log
from . import thread_count, threadpools

if TYPE_CHECKING:
    from .implementation import Implementation
    from .options import Options

T = TypeVar("T")
Impls = str | Mapping[str, str] | None


Registry = tuple[tuple[str, "Implementation"], ...]
"""Users' implementations, the latest first, each after the name of its primitive."""


_ONLY_OBSERVING = "verbose", "verbose_timestamp", "verbose_file", "verify", "perf_map", "cache_dir", "model_cache"
"""The options that never change a plan."""


class Settings:
    """One combination of options. Equal combinations share an object, so caches can key on its identity."""

    def __init__(self, values: Options) -> None:
        self._values = values
        self.threads: int = values["num_threads"]
        self.verify: bool = values["verify"]
        self.fpmath: str = values["fpmath"]
        self.zero_strides: str = values["zero_strides"]
        self.quiet = not self.verify and not values["verbose"].kinds - {"error", "check"}
        """Whether a call that succeeds has nothing to do but run."""
        deciding = sorted((name, value) for name, value in values.items() if name not in _ONLY_OBSERVING)
        self.fingerprint = None if values["registered"] else repr(deciding)
        """Equal in two processes if they plan alike. None if a user's implementation has a say."""

    @lazy
    def _usable(self) -> list[Isa]:
        """Asking the CPU loads LLVM."""
        return [isa for isa in ISAS.values() if isa.level <= ISAS[self._values["max_isa"]].level and host_runs(isa)]

    @lazy
    def log(self) -> Log:
        values, widest = self._values, next(isa.name for isa in self._usable if not isa.extends_for)
        return Log(values["verbose"], bool(values["verbose_timestamp"]), values["verbose_file"], self.threads, widest)

    def _listed(self) -> Iterator[tuple[str, tuple[Implementation, ...], list[Implementation]]]:
        """Each primitive, with its whole list and those of them that the patterns allow."""
        with importing("stridewise.dispatch.lists"):
            from .lists import LISTS

        for primitive in LISTS:
            everything = list_of(primitive, self._values["registered"])
            yield primitive, everything, self._values[primitive].apply(everything)

    @lazy
    def candidates(self) -> dict[str, tuple[Implementation, ...]]:
        return {
            primitive: tuple(filter(None, [each.under(self.fpmath) for each in allowed if each.isa in self._usable]))
            for primitive, _, allowed in self._listed()
        }

    @lazy
    def excluded(self) -> dict[str, dict[str, str]]:
        """Why each of the other implementations is not a candidate."""
        excluded: dict[str, dict[str, str]] = {}
        above = f"above the ISA ceiling {self._values['max_isa']}"
        for primitive, everything, allowed in self._listed():
            reasons = excluded[primitive] = {}
            for each in everything:
                if each not in allowed:
                    if each.isa in self._usable and each.under(self.fpmath):
                        reasons[each.name] = f"turned off by {self._values[primitive].setting}"
                elif each.isa not in self._usable:
                    reasons[each.name] = f"{each.isa.name} is {above if host_runs(each.isa) else 'not on this CPU'}"
                elif not each.under(self.fpmath):
                    reasons[each.name] = f"needs fpmath={each.fpmath}"
        return excluded


@lru_cache(maxsize=256)
def _shared(items: frozenset[tuple[str, Any]]) -> Settings:
    return Settings(dict(items))


class Scope:
    """The options that `config` blocks have overridden. `settings` is None until someone needs it afresh."""

    __slots__ = ("__weakref__", "overrides", "settings")

    def __init__(self, overrides: Options) -> None:
        self.overrides = overrides
        self.settings: Settings | None = None


_process: Options = {}
_default_threads: int | None = None
"""The count that the process started with, unless the user has given one of ours, even the same."""
_resolved: weakref.WeakSet[Scope] = weakref.WeakSet()
_outermost = Scope({})
scope: ContextVar[Scope] = ContextVar("stridewise.config", default=_outermost)
watchers: list[Callable[[], None]] = []
"""Each is called, with FORK_GUARD held, when the settings of the whole process have changed."""


_registry: Registry = ()


def list_of(primitive: str, registry: Registry | None = None) -> tuple[Implementation, ...]:
    """A primitive's whole list, with users' implementations first."""
    with importing("stridewise.dispatch.lists"):
        from .lists import LISTS

    users = [each for name, each in (_registry if registry is None else registry) if name == primitive]
    return *users, *LISTS[primitive]


def change_registry(change: Callable[[Registry], Registry]) -> None:
    """Leaves the environment unread, so that its variables can name what is registered before the first call."""
    global _registry
    with FORK_GUARD:
        _registry = change(_registry)
        _outdate_settings()


def without(implementation: Implementation, primitive: str) -> contextlib.AbstractContextManager[None]:
    """For the calls that a user's implementation makes itself. They go to the others, even if it alone is allowed."""
    values = _values(scope.get())
    others = tuple([each for each in values["registered"] if each[1] is not implementation])
    narrowing = values[primitive]._replace(for_all=True)
    return _overriding({"registered": others, primitive: narrowing})


def _values(within: Scope) -> Options:
    return _process_options() | {"registered": _registry} | within.overrides


def _is_environment_read() -> bool:
    """Until then `_process` holds no more than threadpoolctl's limit."""
    return "cache_dir" in _process


def _process_options() -> Options:
    global _default_threads
    if not _is_environment_read():
        with importing("stridewise.dispatch.options"):
            from . import options

        values = options.from_environment()
        store.configure(values["cache_dir"], values["jit_dump"], values["model_cache"])
        perf_map.enabled = bool(values["perf_map"]) and sys.platform == "linux"
        _default_threads = None if os.environ.get("STRIDEWISE_NUM_THREADS", "").strip() else values["num_threads"]
        _process.update(values | _process)
    return _process


def current() -> Settings:
    here = scope.get()
    settings = here.settings
    if settings is None:
        with FORK_GUARD:
            settings = here.settings = _shared(frozenset(_values(here).items()))
            _resolved.add(here)
    return settings


def current_or_on(threads: int) -> Settings:
    """The current settings, but on another library's number of threads unless the user has set ours."""
    settings = current()
    if settings.threads == threads or settings.threads != _default_threads or "num_threads" in scope.get().overrides:
        return settings
    return _on_threads(settings, min(threads, MAX_THREADS))


@lru_cache(maxsize=16)
def _on_threads(settings: Settings, threads: int) -> Settings:
    return _shared(frozenset((settings._values | {"num_threads": threads}).items()))


def _changes(impls: Impls, **others: Any) -> Options:
    with importing("stridewise.dispatch.options"):
        from . import options
    return options.from_arguments(impls, **others)


def set_config(
    *,
    impls: Impls = None,
    max_isa: str | None = None,
    num_threads: int | None = None,
    verbose: str | int | None = None,
    verify: bool | None = None,
    fpmath: str | None = None,
    zero_strides: str | None = None,
) -> None:
    """Changes settings for the whole process. Each takes the values of its STRIDEWISE_* variable.

    `impls` is one list for all primitives, or a mapping from some of them to theirs; "" restores the default.
    """
    global _default_threads
    changes = _changes(
        impls,
        max_isa=max_isa,
        num_threads=num_threads,
        verbose=verbose,
        verify=verify,
        fpmath=fpmath,
        zero_strides=zero_strides,
    )
    with FORK_GUARD:
        _process_options().update(changes)
        _default_threads = _default_threads if num_threads is None else None
        _outdate_settings()


def _outdate_settings() -> None:
    for stale in _resolved:
        stale.settings = None
    for watcher in watchers:
        watcher()


def config(
    *,
    impls: Impls = None,
    max_isa: str | None = None,
    num_threads: int | None = None,
    verbose: str | int | None = None,
    verify: bool | None = None,
    fpmath: str | None = None,
    zero_strides: str | None = None,
) -> contextlib.AbstractContextManager[None]:
    """Like `set_config`, but for a `with` block, and for this thread or task only."""
    changes = _changes(
        impls,
        max_isa=max_isa,
        num_threads=num_threads,
        verbose=verbose,
        verify=verify,
        fpmath=fpmath,
        zero_strides=zero_strides,
    )
    return _overriding(changes)


class OwnThreads:
    """For an object that runs many times on its own thread count. A `config` block would be resolved each time."""

    def __init__(self, count: int) -> None:
        self._changes = _changes(None, num_threads=count)
        self._scope = Scope(self._changes)

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        wanted, inner = scope.get().overrides | self._changes, self._scope
        if inner.overrides != wanted:
            inner = self._scope = Scope(wanted)
        token = scope.set(inner)
        try:
            return function(*arguments)
        finally:
            scope.reset(token)


@contextlib.contextmanager
def _overriding(changes: Options) -> Iterator[None]:
    token = scope.set(Scope(scope.get().overrides | changes))
    try:
        if _is_environment_read():  # so that the block's first call finds its shortcut
            current()
        yield
    finally:
        scope.reset(token)


def _threads() -> int:
    """As `current` would have it, but without loading anything or reading any other setting."""
    return scope.get().overrides.get("num_threads") or _process.get("num_threads") or thread_count.default()


def _limit_threads(count: int) -> None:
    """Changes the count where it comes from, so that setting it back leaves a `config` block's own in that block."""
    changes, here = {"num_threads": min(max(count, 1), MAX_THREADS)}, scope.get()
    with FORK_GUARD:
        if "num_threads" in here.overrides:
            here.overrides, here.settings = here.overrides | changes, None
        elif changes["num_threads"] != _threads():
            _process.update(changes)
            _outdate_settings()


threadpools.expose(_threads, _limit_threads)


def implementations(primitive: str) -> list[str]:
    """The names of the implementations that this CPU and the current settings leave for a primitive, best first."""
    settings = current()
    with importing("stridewise.dispatch.lists"):
        from .lists import primitive_named

    return [each.name for each in settings.candidates[primitive_named(primitive, "implementations")]]
