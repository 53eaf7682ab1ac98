"""`InferenceSession`, and the descriptions that it gives of its model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from ..dispatch.executable import BoundedCache
from ..dispatch.settings import OwnThreads
from ..graph.feeds import Declared
from ..graph.model import GraphError, blaming, printable
from ..graph.report import Report
from ..graph.running.engine import Engine, own_copy
from ..primitives import pickles
from ..primitives.errors import ArgumentError, ArgumentTypeError, unknown
from . import files, functions
from .importing import imported
from .options import PROVIDER, GraphOptimizationLevel, RunOptions, SessionOptions
from .types import declared_shape, type_name

Feeds = Mapping[str, Any]


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _argument(value: Any) -> NodeArg:
    return NodeArg(value.name, type_name(value.type), list(declared_shape(value.type) or ()))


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

    def check(self, given: Any) -> Any:
        if self._kind == "tensor_type":
            return self._tensor.check(given)
        if self._kind == "sequence_type":
            if not isinstance(given, list | tuple):
                raise ArgumentTypeError(f"{self._label} must be a list, not {type(given).__name__}")
            return [self._inner.check(each) for each in given]
        return self._inner.check(given) if self.optional and given is not None else given


class InferenceSession:
    """An ONNX model, ready to run. Threads can share it.

    With `fallback=False`, a model is refused if any node would be left to `onnx.reference`.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        fallback: bool = True,
    ) -> None:
        names = [providers] if isinstance(providers, str) else providers or [PROVIDER]
        if PROVIDER not in [each if isinstance(each, str) else each[0] for each in names]:
            raise ArgumentError(f"providers {providers!r} must include {PROVIDER!r}, which is the only one here")
        options = sess_options or SessionOptions()
        if not hasattr(options, "graph_optimization_level"):
            raise ArgumentTypeError(f"sess_options must be a SessionOptions, not {type(options).__name__}")
        self._open(
            files.read(path_or_bytes), options.intra_op_num_threads, int(options.graph_optimization_level), fallback
        )

    def _open(self, stored: files.Stored, threads: int, level: int, fallback: bool) -> None:
        self._stored, self._threads, self._level, self._fallback = stored, threads, level, fallback
        self._own_threads = OwnThreads(threads) if threads else None
        self._model = functions.inlined(onnx.ModelProto.FromString(stored.skeleton))
        self._inputs: dict[str, _Input] = {}
        for each in self._model.graph.input:
            if each.name in self._inputs:
                raise GraphError(f"input {each.name!r} is declared twice")
            with blaming(f"the type of input {each.name!r}"):
                self._inputs[each.name] = _Input(f"input {each.name!r}", each.type)
        self._required = [name for name in self._inputs if name not in stored.weights]
        self._outputs = {each.name: index for index, each in enumerate(self._model.graph.output)}
        self._engine, self._overriding = self._new_engine(frozenset()), BoundedCache[Engine](4)

    def _new_engine(self, overridden: frozenset[str]) -> Engine:
        model = imported(self._model, self._stored.weights, overridden, self._fallback)
        return Engine(model, rewrite=self._level != GraphOptimizationLevel.ORT_DISABLE_ALL)

    def _on_own_threads(self, function: Callable[[Feeds], Any], feeds: Feeds) -> Any:
        return self._own_threads.run(function, feeds) if self._own_threads else function(feeds)

    def _prepare(self, feeds: Feeds) -> tuple[Engine, Feeds]:
        if not isinstance(feeds, Mapping):
            raise ArgumentTypeError(f"input_feed must map input names to arrays, not be a {type(feeds).__name__}")
        if strange := [name for name in feeds if name not in self._inputs]:
            raise ArgumentError(unknown("input", strange[0], map(printable, self._required)))
        checked = {name: self._inputs[name].check(value) for name, value in feeds.items()}
        for name in self._required:
            if name not in checked and not self._inputs[name].optional:
                raise ArgumentError(f"input {name!r} is missing from the feed, which has {list(feeds)}")
            checked.setdefault(name, None)
        if len(checked) == len(self._required):
            return self._engine, checked
        overridden = frozenset(checked).difference(self._required)
        engine = self._overriding.get(overridden) or self._new_engine(overridden)
        self._overriding.put(overridden, engine)
        return engine, checked

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feeds, run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them. Each is the caller's own."""
        if isinstance(output_names, str | Mapping):
            raise ArgumentTypeError(
                f"output_names must be a list of names or None, not a {type(output_names).__name__}"
            )
        if strange := [name for name in output_names or () if name not in self._outputs]:
            raise ArgumentError(unknown("output", strange[0], map(printable, self._outputs)))
        engine, feeds = self._prepare(input_feed)
        results = self._on_own_threads(engine.run, feeds)
        if not output_names:
            return results
        chosen = [results[self._outputs[name]] for name in output_names]
        return chosen if len(set(output_names)) == len(chosen) else own_copy(chosen)

    def explain(self, input_feed: Feeds) -> Report:
        """The partitions, fusions and implementations for this feed. It runs the model, as shapes may need data."""
        return self.profile(input_feed).untimed()

    def profile(self, input_feed: Feeds) -> Report:
        """`explain`, with the time that each step took in one run."""
        engine, feeds = self._prepare(input_feed)
        return self._on_own_threads(engine.profile, feeds)

    def get_inputs(self) -> list[NodeArg]:
        return [_argument(each) for each in self._model.graph.input if each.name not in self._stored.weights]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default. Feeding one compiles the model again, without it as a constant."""
        return [_argument(each) for each in self._model.graph.input if each.name in self._stored.weights]

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_argument, self._model.graph.output))

    def get_modelmeta(self) -> ModelMetadata:
        model, graph = self._model, self._model.graph
        texts = model.producer_name, graph.name, model.domain, model.doc_string, graph.doc_string
        return ModelMetadata(*texts, model.model_version, {each.key: each.value for each in model.metadata_props})

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_session_options(self) -> SessionOptions:
        return SessionOptions(self._threads, GraphOptimizationLevel(self._level))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced("session", *self._stored, self._threads, self._level, self._fallback)


def unpickled(
    skeleton: bytes, weights: dict[str, np.ndarray], threads: int, level: int, fallback: bool
) -> InferenceSession:
    session = object.__new__(InferenceSession)
    # With pickle protocol 5 the weights may be views of memory that the receiver goes on to change.
    session._open(
        files.Stored(skeleton, {name: array.copy() for name, array in weights.items()}), threads, level, fallback
    )
    return session
