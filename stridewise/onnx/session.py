"""`InferenceSession`: opens a model, describes it, and runs it in each of ONNX Runtime's ways."""

import contextvars
import functools
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..graph.report import Report
from ..primitives import pickles
from ..primitives.errors import ArgumentTypeError
from . import environment, logs, runner, saving
from .binding import IOBinding
from .errors import BAD_MODEL, raising_also
from .metadata import ModelMetadata, NodeArg
from .options import RunOptions, SessionOptions, check_not_cancelled, check_promises, snapshot
from .providers import OnTheCpu
from .runner import Feeds, Runner
from .values import OrtValue


@functools.cache
def _background(process: int) -> ThreadPoolExecutor:
    """Keyed by the process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), "stridewise-run")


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
            # Subclasses have private names of their own, so a session has none but those of ONNX Runtime's.
            self._sess = Runner(path_or_bytes, options, fallback=fallback, opened=opened)
            check_not_cancelled(sess_options)
            if options.optimized_model_filepath:
                saving.save(self._sess.model.whole(), options, self._model_path, self._sess.files)

    # Running

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feeds, run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them. Each is the caller's own."""
        return self._sess.run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Feeds, run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        return list(map(OrtValue, self._sess.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not isinstance(iobinding, IOBinding):
            raise ArgumentTypeError(f"iobinding must be an IOBinding, not {type(iobinding).__name__}")
        iobinding._run(self._sess, run_options)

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
        self._sess.check_complete(input_feed)
        # The caller may go on to reuse its list and its dict.
        names, feeds = None if output_names is None else runner.output_list(output_names), dict(input_feed)

        def work() -> None:
            try:
                results, failure = self._sess.run(names, feeds, run_options), ""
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
        return self._sess.profile(input_feed)

    def end_profiling(self) -> str:
        """Writes the trace that `enable_profiling` asked for, and gives its file's name; or else ""."""
        return self._sess.profiler.end() if self._sess.profiler else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._sess.profiler.start_time_ns if self._sess.profiler else 0

    # What was opened

    def get_inputs(self) -> list[NodeArg]:
        return self._sess.declared_inputs(with_default=False)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default. Feeding one compiles the model again, without it as a constant."""
        return self._sess.declared_inputs(with_default=True)

    @functools.cached_property
    def _outputs_meta(self) -> list[NodeArg]:
        return self._sess.model.declared_outputs

    def get_outputs(self) -> list[NodeArg]:
        return [each._replace(shape=list(each.shape)) for each in self._outputs_meta]

    def get_modelmeta(self) -> ModelMetadata:
        metadata = self._sess.model.metadata
        return metadata._replace(custom_metadata_map=dict(metadata.custom_metadata_map))

    def get_session_options(self) -> SessionOptions:
        return snapshot(self._sess.options)

    # Clients read these private attributes of ONNX Runtime's sessions, and `_model_path` and `_outputs_meta`.
    _inputs_meta = property(get_inputs)
    _model_meta = property(get_modelmeta)
    _sess_options = property(get_session_options)
    _providers = property(OnTheCpu.get_providers)
    _provider_options = property(OnTheCpu.get_provider_options)

    @property
    def _model_bytes(self) -> bytes | None:
        """Made when asked for, so that the weights are not held once more."""
        return None if self._model_path else self._sess.model.whole().SerializeToString()

    def __reduce__(self) -> tuple[Any, ...]:
        if type(self) is InferenceSession:
            return pickles.reduced("session", *self._sess.plain())
        return object.__new__, (type(self),), self.__getstate__()  # which a subclass may define


def unpickled(*arguments: Any) -> InferenceSession:
    session = object.__new__(InferenceSession)
    session._model_path, session._sess = None, runner.unpickled(*arguments)
    return session
