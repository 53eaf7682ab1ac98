"""The working part of a session: an open model, with the engines that run it."""

import functools
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from .._mapped import spilled
from ..dispatch.executable import BoundedCache
from ..dispatch.settings import OwnThreads
from ..graph.model import GraphError, Terminated, blaming, printable
from ..graph.report import Partition, Report
from ..graph.running.engine import Engine, own_copy, stop_requested
from ..primitives import pickles
from ..primitives.errors import ArgumentError, ArgumentTypeError, Error, unknown
from . import environment, files, functions, logs, metadata, saving
from .errors import FAILED_NODE, Fail, InvalidArgument, also
from .importing import imported
from .inputs import FedInput
from .nibbles import as_arrays
from .options import GraphOptimizationLevel, SessionOptions, as_plain, from_plain
from .profiling import Profiler

Feeds = Mapping[str, Any]
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


def read(source: Any, options: SessionOptions) -> tuple[files.Stored, set[Path]]:
    """With the files that its external data came from."""
    folder, opened = options._entries.get(_DATA_FOLDER), files.Opened()
    elsewhere = files.Elsewhere(
        model=Path(folder, "model.onnx") if folder else None,
        files={name.removeprefix("./"): content for name, content in options._external_files.items()},
        tensors=options._external_initializers | options._initializers,
        opened=opened,
    )
    stored = files.read(source, elsewhere)
    if strange := [name for name in options._external_initializers if name not in stored.weights]:
        raise ArgumentError(f"the options give the external initializer {strange[0]!r}, which the model lacks")
    return stored, {path.resolve() for path in opened}


def _parsed(stored: files.Stored, options: SessionOptions) -> Any:
    """The model without its weights and functions, and with the inputs that a run can be fed."""
    model = functions.inlined(onnx.ModelProto.FromString(stored.skeleton))
    if model.ir_version < 4:  # where every weight had to be listed as an input
        fed = [each for each in model.graph.input if each.name not in stored.weights]
        model.graph.ClearField("input")
        model.graph.input.extend(fed)
    metadata.fix_free_dims(model.graph, options)
    return model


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
    def __init__(self, stored: files.Stored, options: SessionOptions, *, fallback: bool, opened: float) -> None:
        self.stored, self.options, self._fallback = stored, options, fallback
        threads = options.intra_op_num_threads if options.use_per_session_threads else environment.shared_threads
        self._own_threads = OwnThreads(threads) if threads > 0 else None
        self.model = _parsed(stored, options)
        graph = self.model.graph
        environment.seed_draws(graph)
        self.inputs: dict[str, FedInput] = {}
        for each in graph.input:
            if each.name in self.inputs:
                raise GraphError(f"input {each.name!r} is declared twice")
            with blaming(f"the type of input {each.name!r}"):
                self.inputs[each.name] = FedInput(f"input {each.name!r}", each.type)
        self._required = [name for name in self.inputs if name not in stored.weights]
        self._outputs = {each.name: index for index, each in enumerate(graph.output)}
        self._engine, self._overriding = self._new_engine(frozenset()), BoundedCache[Engine](4)
        self.profiler = Profiler(options.profile_file_prefix, opened) if options.enable_profiling else None

    def _new_engine(self, overridden: frozenset[str]) -> Engine:
        with logs.for_session(self.options.log_severity_level, self.options.logid):
            model = imported(self.model, self.stored.weights, overridden, self._fallback)
        return Engine(model, rewrite=self.options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL)

    def declared_inputs(self, *, with_default: bool) -> list[metadata.NodeArg]:
        chosen = [each for each in self.model.graph.input if (each.name in self.stored.weights) == with_default]
        return list(map(metadata.as_declared, chosen))

    def whole(self) -> Any:
        return saving.whole(_parsed(self.stored, self.options), self.stored.weights)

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
        engine = self._overriding.get(overridden) or self._new_engine(overridden)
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
        return (
            self.stored.skeleton,
            as_arrays(self.stored.weights),
            threads,
            level,
            self._fallback,
            *filter(None, [options]),
        )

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
