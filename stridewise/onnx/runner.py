"""The working part of a session: an open model, with the engines that run it."""

import functools
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .._mapped import spilled
from ..dispatch.executable import BoundedCache
from ..dispatch.settings import OwnThreads, Settings, current
from ..graph.model import Terminated, printable
from ..graph.report import Partition, Report
from ..graph.running.engine import Engine, own_copy, stop_requested
from ..primitives import pickles
from ..primitives.errors import ArgumentError, ArgumentTypeError, Error, unknown
from . import environment, files, logs, metadata
from .errors import FAILED_NODE, Fail, InvalidArgument, also
from .nibbles import as_arrays
from .opening import open_model
from .options import GraphOptimizationLevel, SessionOptions, as_plain, from_plain
from .profiling import Profiler

Feeds = Mapping[str, Any]


def output_list(names: Iterable[str]) -> list[str]:
    if isinstance(names, str | dict) or not isinstance(names, Iterable):
        raise ArgumentTypeError(f"output_names must be a list of names or None, not a {type(names).__name__}")
    return list(names)


def _check_mapping(feeds: Feeds) -> None:
    if not isinstance(feeds, Mapping):
        raise ArgumentTypeError(f"input_feed must map input names to arrays, not be a {type(feeds).__name__}")


def _unknown(kind: str, name: Any, names: Iterable[str]) -> Exception:
    if isinstance(name, metadata.NodeArg):
        error = ArgumentError(f"the {kind} {name.name!r} must be given by its `.name`, not by its NodeArg")
        return also(error, TypeError)
    return also(ArgumentError(unknown(kind, name, map(printable, names))), InvalidArgument)


class Runner:
    def __init__(self, source: Any, options: SessionOptions, *, fallback: bool, opened: float) -> None:
        """`source` is what a session is given, or a `files.Stored`."""
        self.options, self._fallback = options, fallback
        threads = options.intra_op_num_threads if options.use_per_session_threads else environment.shared_threads
        self._own_threads = OwnThreads(threads) if threads > 0 else None
        with self._logging():
            self.model, self._entry, self.files = open_model(
                source, options, fallback=fallback, settings=self._settings
            )
        self.inputs, self._engine = self.model.inputs, self.model.engine
        self._required = [name for name in self.inputs if name not in self.model.stored.weights]
        self._outputs = {name: index for index, name in enumerate(self.model.output_names)}
        self._overriding = BoundedCache[Engine](4)
        self.profiler = Profiler(options.profile_file_prefix, opened) if options.enable_profiling else None

    def _logging(self) -> AbstractContextManager[None]:
        return logs.for_session(self.options.log_severity_level, self.options.logid)

    def _settings(self) -> Settings:
        return self._own_threads.run(current) if self._own_threads else current()

    def declared_inputs(self, *, with_default: bool) -> list[metadata.NodeArg]:
        chosen = [x for x in self.model.declared_inputs if (x.name in self.model.stored.weights) == with_default]
        return [each._replace(shape=list(each.shape)) for each in chosen]

    def _on_own_threads(self, function: Callable[[Feeds], Any], feeds: Feeds) -> Any:
        return self._own_threads.run(function, feeds) if self._own_threads else function(feeds)

    def _prepare(self, feeds: Feeds) -> tuple[Engine, Feeds]:
        _check_mapping(feeds)
        if strange := [name for name in feeds if name not in self.inputs]:
            raise _unknown("input", strange[0], self._required)
        try:
            checked = {name: self.inputs[name].check(value) for name, value in feeds.items()}
        except Error as error:
            all_arrays = all(isinstance(each, np.ndarray) for each in feeds.values())
            raise also(error, InvalidArgument, *(() if all_arrays else (RuntimeError, Fail))) from None
        for name in self._required:
            if name not in checked:
                self._check_optional(name, feeds)
                checked[name] = None
        if len(checked) == len(self._required):
            return self._engine, checked
        overridden = frozenset(checked).difference(self._required)
        with self._logging():
            engine = self._overriding.get(overridden) or self.model.new_engine(overridden)
        self._overriding.put(overridden, engine)
        return engine, checked

    def check_complete(self, feeds: Feeds) -> None:
        _check_mapping(feeds)
        for name in self._required:
            if name not in feeds:
                self._check_optional(name, feeds)

    def _check_optional(self, name: str, feeds: Feeds) -> None:
        if not self.inputs[name].optional:
            raise ArgumentError(f"input {name!r} is missing from the feed, which has {list(feeds)}")

    def _run_with_options(self, engine: Engine, options: Any, into: Feeds | None, feeds: Feeds) -> list[Any]:
        profiler = self.profiler if self.profiler and self.profiler.active else None
        partitions: list[Partition] = []
        start, token = time.perf_counter(), stop_requested.set(options and (lambda: options.terminate))
        try:
            return engine.run(feeds, partitions if profiler else None, into=into)
        finally:
            stop_requested.reset(token)
            if profiler:
                profiler.add_run(start, partitions)

    def run(self, names: Iterable[str] | None, feeds: Feeds, options: Any, *, into: Feeds | None = None) -> list[Any]:
        names = None if names is None else output_list(names)
        if strange := [name for name in names or () if not isinstance(name, str) or name not in self._outputs]:
            raise _unknown("output", strange[0], self._outputs)
        if options is not None and not hasattr(options, "terminate"):
            raise ArgumentTypeError(f"run_options must be a RunOptions, not {type(options).__name__}")
        engine, feeds = self._prepare(feeds)
        plain = options is None and not into and not self.profiler
        try:
            run = engine.run if plain else functools.partial(self._run_with_options, engine, options, into)
            results = self._on_own_threads(run, feeds)
        except Error as error:
            raise also(error, *((Fail,) if isinstance(error, Terminated) else FAILED_NODE)) from error.__cause__
        if self._entry and self._entry.is_due():
            with self._logging():
                self._entry.save(self.model)
        if not names:
            return results
        chosen = [results[self._outputs[name]] for name in names]
        return chosen if len(set(names)) == len(chosen) else own_copy(chosen)

    def profile(self, feeds: Feeds) -> Report:
        engine, feeds = self._prepare(feeds)
        return self._on_own_threads(engine.profile, feeds)

    def plain(self) -> tuple[Any, ...]:
        """The arguments of `unpickled`."""
        options = as_plain(self.options)
        threads = options.pop("intra_op_num_threads", 0)
        level = options.pop("graph_optimization_level", GraphOptimizationLevel.ORT_ENABLE_ALL.value)
        skeleton, weights = self.model.stored
        return skeleton, as_arrays(weights), threads, level, self._fallback, *filter(None, [options])

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced("session's runner", *self.plain())


def unpickled(
    skeleton: bytes,
    weights: dict[str, np.ndarray],
    threads: int,
    level: int,
    fallback: bool,
    others: Mapping[str, Any] | None = None,
) -> Runner:
    """The first release stored no `others`."""
    opened = time.perf_counter()
    options = from_plain({"intra_op_num_threads": threads, "graph_optimization_level": level, **(others or {})})
    # With pickle protocol 5 the weights may be views of memory that the receiver goes on to change.
    stored = files.Stored(skeleton, {name: spilled(array.copy()) for name, array in weights.items()})
    return Runner(stored, options, fallback=fallback, opened=opened)
