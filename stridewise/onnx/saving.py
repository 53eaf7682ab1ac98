"""Writes a session's model out again, for `optimized_model_filepath`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._mapped import drop_pages
from ..primitives.errors import ArgumentError
from .files import MOST_BYTES
from .options import SessionOptions
from .package import onnx

_DATA_NAME = "session.optimized_model_external_initializers_file_name"
_LEAST_EXTERNAL = "session.optimized_model_external_initializers_min_size_in_bytes"


def whole(skeleton: Any, weights: Mapping[str, np.ndarray]) -> Any:
    """The model with its weights put back."""
    model = onnx.ModelProto()
    model.CopyFrom(skeleton)
    model.ir_version = max(model.ir_version, 4)  # before which each initializer had to be an input too
    for name, weight in weights.items():
        array = np.asarray(weight)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        drop_pages(array)
    return model


def _move_weights(model: Any, folder: Path, name: str, least: int) -> None:
    with (folder / name).open("wb") as file:
        for tensor in model.graph.initializer:
            if (data := tensor.raw_data) and len(data) >= least:
                onnx.external_data_helper.set_external_data(tensor, name, file.tell(), len(data))
                file.write(data)
                tensor.ClearField("raw_data")


def save(model: Any, options: SessionOptions, source: str | None, data_files: set[Path]) -> None:
    """The source and its data are only written over when the model is saved in the source's place."""
    path, entries = Path(options.optimized_model_filepath), options._entries
    if not source or Path(source).resolve() != path.resolve():
        in_use = data_files | ({Path(source).resolve()} if source else set())
        for target in (path, path.parent / entries.get(_DATA_NAME, "")):
            if target.resolve() in in_use:
                raise ArgumentError(f"writing {str(target)!r} would destroy the model that was opened")
    if entries.get("session.save_model_format", path.suffix[1:]).upper() == "ORT":
        raise ArgumentError(f"{str(path)!r} cannot be written in ONNX Runtime's own format, only as ONNX")
    if name := entries.get(_DATA_NAME):
        if Path(name).anchor or ".." in Path(name).parts or path.parent / name == path:
            raise ArgumentError(f"{_DATA_NAME} must name another file in the model's folder, not {name!r}")
        if not (least := entries.get(_LEAST_EXTERNAL, "1024")).isdecimal():
            raise ArgumentError(f"{_LEAST_EXTERNAL} must be a number, not {least!r}")
        _move_weights(model, path.parent, name, int(least))
    if sum([each.ByteSize() for each in model.graph.initializer]) > MOST_BYTES:
        raise ArgumentError(f"the model is larger than 2 GiB, so writing it needs the config entry {_DATA_NAME}")
    path.write_bytes(model.SerializeToString())
