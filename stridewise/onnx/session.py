"""`InferenceSession`: opens a model, checks what it is fed, and runs it in each of ONNX Runtime's ways."""

import contextvars
import copy
import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..dispatch.executable import BoundedCache
from ..dispatch.settings import OwnThreads
from ..graph.feeds import Declared, FedMap
from ..graph.model import GraphError, Terminated, blaming, printable
from ..graph.report import Partition, Report
from ..graph.running.engine import Engine, own_copy, stop_requested
from ..primitives import pickles
from ..primitives.errors import ArgumentError, ArgumentTypeError, Error, unknown
from . import environment, files, functions, logs, metadata, saving
from .binding import IOBinding
from .errors import BAD_MODEL, FAILED_NODE, Fail, InvalidArgument, also, raising_also
from .importing import imported
from .metadata import ModelMetadata, NodeArg
from .options import (
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    as_plain,
    check_not_cancelled,
    check_promises,
    from_plain,
    snapshot,
)
from .profiling import Profiler
from .providers import OnTheCpu
from .types import declared_shape
from .values import OrtValue, content_of

Feeds = Mapping[str, Any]
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class _Input:
    """Checks what is fed for an input of any type."""

    def __init__(self, label: str, described: Any) -> None:
        self._label, self._kind = label, described.WhichOneof("value")
        self.optional = self._kind == "optional_type"
        if self._kind is None:
            raise GraphError("no type is declared")
        if self._kind == "tensor_type":
            dtype = files.dtype_of(described.tensor_type.elem_type)
            self._tensor = Declared(label, np.dtype(dtype), declared_shape(described))
        elif self._kind in ("optional_type", "sequence_type"):
            self._inner = _Input(label, getattr(described, self._kind).elem_type)
        elif self._kind == "map_type":
            elements = described.map_type.key_type, described.map_type.value_type.tensor_type.elem_type
            self._map_types = [np.dtype(files.dtype_of(each)) for each in elements]

    def check(self, given: Any) -> Any:
        given = content_of(given)
        if self._kind == "tensor_type":
            return self._tensor.check(given)
        if self._kind == "map_type":
            return FedMap.of(given, self._label, *self._map_types)
        if self._kind == "sequence_type":
            if not isinstance(given, list | tuple):
                raise ArgumentTypeError(f"{self._label} must be a list, not {type(given).__name__}")
            return [self._inner.check(each) for each in given]
        return self._inner.check(given) if self.optional and given is not None else given


@functools.cache
def _background(process: int) -> ThreadPoolExecutor:
    """Keyed by the process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), "stridewise-run")


def _read(source: Any, options: SessionOptions) -> files.Stored:
    folder = options._entries.get(_DATA_FOLDER)
    elsewhere = files.Elsewhere(
        model=Path(folder, "model.onnx") if folder else None,
        files={name.removeprefix("./"): content for name, content in options._external_files.items()},
        tensors=options._external_initializers | options._initializers,
    )
    stored = files.read(source, elsewhere)
    if strange := [name for name in options._external_initializers if name not in stored.weights]:
        raise ArgumentError(f"the options give the external initializer {strange[0]!r}, which the model lacks")
    return stored


def _parsed(stored: files.Stored, options: SessionOptions) -> Any:
    """The model without its weights and functions, and with the inputs that a run can be fed."""
    model = functions.inlined(onnx.ModelProto.FromString(stored.skeleton))
    if model.ir_version < 4:  # where every weight had to be listed as an input
        fed = [each for each in model.graph.input if each.name not in stored.weights]
        model.graph.ClearField("input")
        model.graph.input.extend(fed)
    metadata.fix_free_dims(model.graph, options)
    return model


class InferenceSession(OnTheCpu):
    """An ONNX model, ready to run. Threads can share it.

    With `fallback=False`, a model is refused if any node would be left to `onnx.reference`. Other keywords are passed
    over, as in ONNX Runtime.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        fallback: bool = True,
        **kwargs: Any,
    ) -> None:
        environment.check_providers(providers, provider_options)
        options, opened = snapshot(sess_options or SessionOptions()), time.perf_counter()
        check_promises(options)
        check_not_cancelled(sess_options)
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        with raising_also(*BAD_MODEL):
            self._open(_read(path_or_bytes, options), options, fallback=fallback, opened=opened)
            check_not_cancelled(sess_options)
            if options.optimized_model_filepath:
                saving.save(self._whole(), options)

    def _open(self, stored: files.Stored, options: SessionOptions, *, fallback: bool, opened: float) -> None:
        self._stored, self._options, self._fallback = stored, options, fallback
        threads = options.intra_op_num_threads if options.use_per_session_threads else environment.shared_threads
        self._own_threads = OwnThreads(threads) if threads else None
        self._model = _parsed(stored, options)
        graph = self._model.graph
        environment.seed_draws(graph)
        self._inputs: dict[str, _Input] = {}
        for each in graph.input:
            if each.name in self._inputs:
                raise GraphError(f"input {each.name!r} is declared twice")
            with blaming(f"the type of input {each.name!r}"):
                self._inputs[each.name] = _Input(f"input {each.name!r}", each.type)
        self._required = [name for name in self._inputs if name not in stored.weights]
        self._outputs = {each.name: index for index, each in enumerate(graph.output)}
        self._engine, self._overriding = self._new_engine(frozenset()), BoundedCache[Engine](4)
        self._profiler = Profiler(options.profile_file_prefix, opened) if options.enable_profiling else None

    def _new_engine(self, overridden: frozenset[str]) -> Engine:
        with logs.for_session(self._options.log_severity_level, self._options.logid):
            model = imported(self._model, self._stored.weights, overridden, self._fallback)
        return Engine(model, rewrite=self._options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL)

    def _whole(self) -> Any:
        return saving.whole(_parsed(self._stored, self._options), self._stored.weights)

    # Running

    def _on_own_threads(self, function: Callable[[Feeds], Any], feeds: Feeds) -> Any:
        return self._own_threads.run(function, feeds) if self._own_threads else function(feeds)

    def _prepare(self, feeds: Feeds) -> tuple[Engine, Feeds]:
        if not isinstance(feeds, Mapping):
            raise ArgumentTypeError(f"input_feed must map input names to arrays, not be a {type(feeds).__name__}")
        if strange := [name for name in feeds if name not in self._inputs]:
            raise also(ArgumentError(unknown("input", strange[0], map(printable, self._required))), InvalidArgument)
        try:
            checked = {name: self._inputs[name].check(value) for name, value in feeds.items()}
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

    def _check_optional(self, name: str, feeds: Feeds) -> None:
        if not self._inputs[name].optional:
            raise ArgumentError(f"input {name!r} is missing from the feed, which has {list(feeds)}")

    def _run_with_options(self, engine: Engine, options: Any, into: Feeds | None, feeds: Feeds) -> list[Any]:
        profiler = self._profiler if self._profiler and self._profiler.active else None
        partitions: list[Partition] = []
        start, token = time.perf_counter(), stop_requested.set(options and (lambda: options.terminate))
        try:
            return engine.run(feeds, partitions if profiler else None, into=into)
        finally:
            stop_requested.reset(token)
            if profiler:
                profiler.add_run(start, partitions)

    def _run(self, names: Sequence[str] | None, feeds: Feeds, options: Any, *, into: Feeds | None = None) -> list[Any]:
        if names is not None and isinstance(names, str | Mapping):
            raise ArgumentTypeError(f"output_names must be a list of names or None, not a {type(names).__name__}")
        if strange := [name for name in names or () if name not in self._outputs]:
            raise also(ArgumentError(unknown("output", strange[0], map(printable, self._outputs))), InvalidArgument)
        if options is not None and not hasattr(options, "terminate"):
            raise ArgumentTypeError(f"run_options must be a RunOptions, not {type(options).__name__}")
        engine, feeds = self._prepare(feeds)
        plain = options is None and not into and not self._profiler
        try:
            run = engine.run if plain else functools.partial(self._run_with_options, engine, options, into)
            results = self._on_own_threads(run, feeds)
        except Error as error:
            raise also(error, *((Fail,) if isinstance(error, Terminated) else FAILED_NODE)) from error.__cause__
        if not names:
            return results
        chosen = [results[self._outputs[name]] for name in names]
        return chosen if len(set(names)) == len(chosen) else own_copy(chosen)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feeds, run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them. Each is the caller's own."""
        return self._run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Feeds, run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        return list(map(OrtValue, self._run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not isinstance(iobinding, IOBinding):
            raise ArgumentTypeError(f"iobinding must be an IOBinding, not {type(iobinding).__name__}")
        iobinding._run(self, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread runs it under the caller's settings, and calls `callback(outputs, user_data, error text)`."""
        if not callable(callback):
            raise ArgumentTypeError(f"callback must be a function, not {type(callback).__name__}")
        # The caller may go on to reuse its list and its dict.
        names, feeds = copy.copy(output_names), dict(input_feed)
        for name in self._required:
            if name not in feeds:
                self._check_optional(name, feeds)

        def work() -> None:
            try:
                results, failure = self._run(names, feeds, run_options), ""
            except Exception as error:
                results, failure = [], str(error) or type(error).__name__
            try:
                callback(results, user_data, failure)
            except Exception:
                logs.LOGGER.exception("the callback of run_async failed")

        _background(os.getpid()).submit(contextvars.copy_context().run, work)

    # What ran

    def explain(self, input_feed: Feeds) -> Report:
        """The partitions, fusions and implementations for this feed. It runs the model, as shapes may need data."""
        return self.profile(input_feed).untimed()

    def profile(self, input_feed: Feeds) -> Report:
        """`explain`, with the time that each step took in one run."""
        engine, feeds = self._prepare(input_feed)
        return self._on_own_threads(engine.profile, feeds)

    def end_profiling(self) -> str:
        """Writes the trace that `enable_profiling` asked for, and gives its file's name; or else ""."""
        return self._profiler.end() if self._profiler else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiler.start_time_ns if self._profiler else 0

    # What was opened

    def get_inputs(self) -> list[NodeArg]:
        return [metadata.as_declared(x) for x in self._model.graph.input if x.name not in self._stored.weights]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default. Feeding one compiles the model again, without it as a constant."""
        return [metadata.as_declared(x) for x in self._model.graph.input if x.name in self._stored.weights]

    @functools.cached_property
    def _outputs_meta(self) -> list[NodeArg]:
        return metadata.of_outputs(self._model, self._stored.weights)

    def get_outputs(self) -> list[NodeArg]:
        return [each._replace(shape=list(each.shape)) for each in self._outputs_meta]

    def get_modelmeta(self) -> ModelMetadata:
        return metadata.of_model(self._model)

    def get_session_options(self) -> SessionOptions:
        return snapshot(self._options)

    # Clients read these private attributes of ONNX Runtime's sessions, and `_model_path` and `_outputs_meta`.
    _inputs_meta = property(get_inputs)
    _model_meta = property(get_modelmeta)
    _sess_options = property(get_session_options)
    _providers = property(OnTheCpu.get_providers)
    _provider_options = property(OnTheCpu.get_provider_options)

    @property
    def _model_bytes(self) -> bytes | None:
        """Made when asked for, so that the weights are not held once more."""
        return None if self._model_path else self._whole().SerializeToString()

    def __reduce__(self) -> tuple[Any, ...]:
        options = as_plain(self._options)
        threads = options.pop("intra_op_num_threads", 0)
        level = options.pop("graph_optimization_level", GraphOptimizationLevel.ORT_ENABLE_ALL.value)
        return pickles.reduced("session", *self._stored, threads, level, self._fallback, *filter(None, [options]))


def unpickled(
    skeleton: bytes,
    weights: dict[str, np.ndarray],
    threads: int,
    level: int,
    fallback: bool,
    others: Mapping[str, Any] | None = None,
) -> InferenceSession:
    """The first release stored no `others`."""
    session, opened = object.__new__(InferenceSession), time.perf_counter()
    options = from_plain({"intra_op_num_threads": threads, "graph_optimization_level": level, **(others or {})})
    # With pickle protocol 5 the weights may be views of memory that the receiver goes on to change.
    stored = files.Stored(skeleton, {name: array.copy() for name, array in weights.items()})
    session._model_path = None
    session._open(stored, options, fallback=fallback, opened=opened)
    return session
