"""From a model's file or bytes to an engine, or straight to that from the model cache."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._guard import importing, lazy
from ..dispatch.settings import Settings
from ..graph.model import GraphError, blaming
from ..graph.running.engine import Engine
from ..jit.runtime import store
from ..primitives.errors import ArgumentError, ConfigError
from . import environment, files, metadata, saving
from .inputs import FedInput
from .model_cache import CacheEntry
from .options import GraphOptimizationLevel, SessionOptions
from .package import onnx

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class OpenModel:
    """All that a session knows of its model. This is what the model cache stores, so it keeps no protobuf."""

    def __init__(self, stored: files.Stored, options: SessionOptions, *, fallback: bool) -> None:
        self.stored, self._fallback, self._seed = stored, fallback, environment.current_seed()
        self._rewrite = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        self._dims = options._dims_by_name, options._dims_by_denotation
        model = self._parsed()
        self.inputs: dict[str, FedInput] = {}
        for each in model.graph.input:
            if each.name in self.inputs:
                raise GraphError(f"input {each.name!r} is declared twice")
            with blaming(f"the type of input {each.name!r}"):
                self.inputs[each.name] = FedInput(f"input {each.name!r}", each.type)
        self.output_names = [each.name for each in model.graph.output]
        self.engine = self.new_engine(frozenset(), model)
        self.declared_inputs = list(map(metadata.as_declared, model.graph.input))
        self.metadata = metadata.of_model(model)

    def _parsed(self) -> Any:
        """The model without its weights and functions, and with the inputs that a run can be fed."""
        model = onnx.ModelProto.FromString(self.stored.skeleton)
        with importing("stridewise.onnx.functions"):
            from .functions import inlined
        model = inlined(model)
        if model.ir_version < 4:  # where every weight had to be listed as an input
            fed = [each for each in model.graph.input if each.name not in self.stored.weights]
            model.graph.ClearField("input")
            model.graph.input.extend(fed)
        metadata.fix_free_dims(model.graph, *self._dims)
        return model

    def new_engine(self, overridden: frozenset[str], parsed: Any = None) -> Engine:
        """One to which those weights are inputs."""
        model = self._parsed() if parsed is None else parsed
        with importing("stridewise.onnx.importing"):
            from .importing import imported
        environment.seed_draws(model.graph, self._seed)
        return Engine(imported(model, self.stored.weights, overridden, self._fallback), rewrite=self._rewrite)

    @lazy
    def declared_outputs(self) -> list[metadata.NodeArg]:
        return metadata.of_outputs(self._parsed(), self.stored.weights)

    def whole(self) -> Any:
        return saving.whole(self._parsed(), self.stored.weights)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"declared_outputs": self.declared_outputs}


def _read(source: Any, options: SessionOptions, opened: files.Opened) -> files.Stored:
    folder = options._entries.get(_DATA_FOLDER)
    elsewhere = files.Elsewhere(
        model=Path(folder, "model.onnx") if folder else None,
        files={name.removeprefix("./"): content for name, content in options._external_files.items()},
        tensors=options._external_initializers | options._initializers,
        opened=opened,
    )
    stored = files.read(source, elsewhere)
    if strange := [name for name in options._external_initializers if name not in stored.weights]:
        raise ArgumentError(f"the options give the external initializer {strange[0]!r}, which the model lacks")
    return stored


def _entry_of(
    source: Any, options: SessionOptions, *, fallback: bool, settings: Callable[[], Settings]
) -> CacheEntry | None:
    """Only a model that is in files already is stored: one that is given as bytes may be a secret."""
    from_memory = options._external_files or options._external_initializers or options._initializers
    if from_memory or not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
        return None
    bearing = options.graph_optimization_level, options._dims_by_name, options._dims_by_denotation
    # Reading the model tells of a bad file, and the first run of bad settings. A RuntimeError is a lack of threads.
    with contextlib.suppress(OSError, GraphError, ConfigError, RuntimeError):
        now = settings()
        fits = os.path.getsize(source) < min(files.MOST_BYTES, store.model_bytes)
        if fits and now.fingerprint and not store.dump_folder:
            return CacheEntry(Path(source), (*bearing, fallback, environment.current_seed()), now)
    return None


def open_model(
    source: Any, options: SessionOptions, *, fallback: bool, settings: Callable[[], Settings]
) -> tuple[OpenModel, CacheEntry | None, set[Path]]:
    """With the entry that it is to be saved in, and the files that it came from."""
    entry = _entry_of(source, options, fallback=fallback, settings=settings)
    if entry and (model := entry.load()):
        return model, entry, {path.resolve() for path in entry.opened}
    opened = files.Opened()
    stored = source if isinstance(source, files.Stored) else _read(source, options, opened)
    model = OpenModel(stored, options, fallback=fallback)
    return model, entry if entry and entry.accepts(opened) else None, {path.resolve() for path in opened}
