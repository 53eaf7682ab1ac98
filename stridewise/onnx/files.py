"""Reads a model's file and its tensors, believing none of the sizes and paths that they declare."""

import contextlib
import io
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from .._mapped import HUGE_PAGE, spilled, spilled_bytes
from ..dispatch.executable import check_allocatable
from ..graph.lowering.arithmetic import ELEMENT_TYPES
from ..graph.model import GraphError, blaming
from ..primitives import memory
from ..primitives.errors import ArgumentTypeError
from . import wire
from .errors import InvalidProtobuf, NoSuchFile, also
from .nibbles import PAIR_TYPES, Nibbles, can_pair
from .package import onnx

MOST_BYTES = 2**31 - 1
"""Of a protobuf message. Larger models keep their weights as external data."""


class Stored(NamedTuple):
    """A model with its weights taken out, so that they are held only once."""

    skeleton: bytes
    weights: dict[str, Any]
    """Arrays, and `Nibbles`."""


class FileState(NamedTuple):
    inode: int
    size: int
    written: int
    touched: int
    """When anything about it last changed, if only its name. Unlike `written`, this cannot be set back."""

    @classmethod
    def of(cls, status: os.stat_result) -> "FileState":
        return cls(status.st_ino, status.st_size, written=status.st_mtime_ns, touched=status.st_ctime_ns)


class Opened(dict[Path, FileState]):
    """The files that a model has been read from, each with its state at the first look."""

    def __init__(self) -> None:
        self.locations: set[str] = set()
        """Those of the external data, as the model writes them."""

    @contextlib.contextmanager
    def open(self, path: Path) -> Iterator[IO[bytes]]:
        """Raises if the file is written to or replaced meanwhile, since parts of two models might then be mixed."""
        with path.open("rb") as file:
            if not file.seekable():  # a pipe
                yield io.BytesIO(file.read(MOST_BYTES + 1))
                return
            self._check(path, file)
            try:
                yield file
            finally:
                self._check(path, file)

    def _check(self, path: Path, file: IO[bytes]) -> None:
        state = FileState.of(os.fstat(file.fileno()))
        if self.setdefault(path, state)._replace(touched=state.touched) != state:
            raise GraphError(f"{str(path)!r} was changed while it was being read")


class Elsewhere(NamedTuple):
    """Where a model's external data is to be found."""

    model: Path | None = None
    """The file in whose folder locations begin."""
    files: Mapping[str, np.ndarray] = {}
    """The bytes that stand for files, by location."""
    tensors: Mapping[str, np.ndarray] = {}
    """The arrays that stand for weights, by name."""
    opened: Opened | None = None
    own_file: IO[bytes] | None = None
    """The model's own encoding, for the tensors that `wire` has cut out of it."""


_NOWHERE = Elsewhere()

_LFS_POINTER = b"version https://git-lfs"
_MISTAKEN = {
    _LFS_POINTER: "a Git LFS pointer; `git lfs pull` fetches the file that it stands for",
    b"<!doctype html": "a web page; download the raw file instead",
    b"<html": "a web page; download the raw file instead",
    b"pk\x03\x04": "a zip archive, as PyTorch's and Keras's files are; unpack it or export it to ONNX",
    b"gguf": "a GGUF file",
}
"""What people get in place of a model, by how it begins."""


def _mistaken_for(content: bytes) -> str | None:
    start = content[:200].lstrip().lower()
    return next((kind for beginning, kind in _MISTAKEN.items() if start.startswith(beginning)), None)


@contextlib.contextmanager
def _encoding(source: Any, path: Path | None, opened: Opened) -> Iterator[IO[bytes]]:
    if path is None:
        source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
        if not isinstance(source, bytes | bytearray | memoryview):
            raise ArgumentTypeError(f"the model must be a path or bytes, not {type(source).__name__}")
        yield io.BytesIO(bytes(source))
        return
    try:
        with opened.open(path) as file:
            if file.seek(0, os.SEEK_END) > MOST_BYTES:
                raise also(GraphError(f"{str(path)!r} is larger than 2 GiB, which no ONNX file is"), InvalidProtobuf)
            yield file
    except OSError as error:
        raise also(error, NoSuchFile if isinstance(error, FileNotFoundError) else InvalidProtobuf) from None


def _parse(content: bytes, name: str) -> Any:
    if content[4:8] == b"ORTM":
        raise GraphError(f"{name} is in ONNX Runtime's own format; open the ONNX model that it was made from")
    parse = onnx.ModelProto.FromString
    from google.protobuf.message import DecodeError  # which that has imported

    try:
        model = parse(content)
    except DecodeError as error:
        kind = _mistaken_for(content)
        cause = f"not an ONNX model, but {kind}" if kind else f"truncated, or is not an ONNX model: {error}"
        raise also(GraphError(f"{name} is {cause}"), InvalidProtobuf) from None
    if not model.HasField("graph") or not model.opset_import:
        raise GraphError(f"{name} is truncated, or is not an ONNX model: it lacks a graph or an opset")
    newest = onnx.defs.onnx_opset_version()
    if later := [x.version for x in model.opset_import if x.domain in ("", "ai.onnx") and x.version > newest]:
        raise GraphError(f"{name} is of opset {later[0]}, but the installed onnx package knows those up to {newest}")
    _check_texts(model, name)
    if any(node.domain == "com.microsoft.nchwc" for node in nodes_within(model.graph.node)):
        raise GraphError(
            f"{name} has weights that ONNX Runtime laid out for one kind of CPU, and does not say which; "
            "open the model that it was made from, or save it at the level ORT_ENABLE_EXTENDED"
        )
    return model


def _check_texts(model: Any, name: str) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    texts = [each.name for each in (*model.graph.input, *model.graph.output)]
    texts += [each.domain for each in model.opset_import]
    for node in nodes_within([node for body in (model.graph, *model.functions) for node in body.node]):
        texts += node.name, node.op_type, node.domain, *node.input, *node.output, *[x.name for x in node.attribute]
    if wrong := [text for text in texts if type(text) is bytes]:
        raise GraphError(f"{name} is damaged: the name {wrong[0]!r} is not UTF-8")


def dtype_of(number: int) -> np.dtype[Any]:
    if number not in onnx.helper.get_all_tensor_dtypes():
        raise GraphError(f"the element type {number} is unknown")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(number))


def _hub_stores(model: Path) -> list[Path]:
    """The folders into which a model hub's cache may link the files of the snapshot that holds this model.

    A file in `CACHE/REPOSITORY/snapshots/...` links into `CACHE/REPOSITORY/blobs` or `CACHE/blobs`, at any depth.
    """
    snapshots = [each for each in model.parent.resolve().parents if each.name == "snapshots"]
    stores = [(owner / "blobs").resolve() for each in snapshots for owner in each.parents[:2]]
    return stores + [each for each in model.resolve().parents if each.name == "blobs" and model.is_symlink()]


def external_file(location: str, model: Path | None) -> Path:
    if model is None:
        raise GraphError(f"its data is in the file {location!r}, so the model must be given by its path")
    folders = [model.parent.resolve(), model.resolve().parent]
    if ".." not in Path(location).parts:  # so only a link can lead there
        folders += _hub_stores(model)
    # On Windows an absolute path can name another machine, which resolving it would contact.
    path = None if Path(location).anchor else (model.parent / location).resolve()
    if path is None or not any(map(path.is_relative_to, folders)):
        raise GraphError(f"its external data {location!r} is outside the model's folder")
    if not path.is_file():
        raise GraphError(f"its external data {location!r} is not a file in {str(model.parent)!r}")
    # A pointer is long enough to pass for a small tensor.
    if path.stat().st_size < 1024 and path.read_bytes().startswith(_LFS_POINTER):
        raise GraphError(f"its external data {location!r} is {_MISTAKEN[_LFS_POINTER]}")
    return path


def _pieces(file: IO[bytes], offset: int, length: int) -> Iterator[bytes]:
    file.seek(offset)
    for start in range(0, length, HUGE_PAGE):
        yield (piece := file.read(wanted := min(HUGE_PAGE, length - start)))
        if len(piece) < wanted:
            raise GraphError("its file was truncated while it was being read")


def _copied(file: IO[bytes], offset: int, length: int) -> np.ndarray:
    copy = spilled_bytes(_pieces(file, offset, length), length)
    return np.frombuffer(b"".join(_pieces(file, offset, length)), np.uint8) if copy is None else copy


def _external_bytes(tensor: Any, elsewhere: Elsewhere) -> np.ndarray:
    """A read-only copy of our own, which is mapped if it is large."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    if location == wire.OWN_FILE and elsewhere.own_file:
        return _copied(elsewhere.own_file, offset, int(entries["length"]))
    held = elsewhere.files.get(location.removeprefix("./"))
    source = external_file(location, elsewhere.model) if held is None else held
    most = math.prod(tensor.dims) * dtype_of(tensor.data_type).itemsize
    size = source.stat().st_size if isinstance(source, Path) else source.size
    length = int(entries.get("length", min(most, size - offset)))
    if min(offset, length) < 0 or offset + length > size or length > most:
        cause = f"that file, which has only {size} and may be truncated" if offset + length > size else "its shape"
        raise GraphError(f"{length} bytes from offset {offset} of {location!r} do not fit {cause}")
    if not isinstance(source, Path):
        return _copied(io.BytesIO(source[offset : offset + length].tobytes()), 0, length)
    assert elsewhere.opened is not None
    elsewhere.opened.locations.add(location)
    with elsewhere.opened.open(source) as file:
        return _copied(file, offset, length)


def _put_back(tensor: Any, data: np.ndarray) -> None:
    tensor.raw_data = data.tobytes()
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def array_of(tensor: Any, elsewhere: Elsewhere = _NOWHERE) -> np.ndarray:
    """Of a dense or a sparse tensor."""
    shape = tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise GraphError(f"its shape {shape} has a negative dim")
    if isinstance(tensor, onnx.SparseTensorProto):
        values, indices = array_of(tensor.values, elsewhere), array_of(tensor.indices, elsewhere)
        if len(indices) != values.size:
            raise GraphError(f"it has {values.size} values but {len(indices)} indices")
        check_allocatable(memory.dense(shape, values.dtype))
        array = np.zeros(shape, values.dtype)
        array.put(indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape), values)
        return array
    dtype = dtype_of(tensor.data_type)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        data = _external_bytes(tensor, elsewhere)
        if tensor.data_type in ELEMENT_TYPES and data.size == math.prod(shape) * dtype.itemsize:
            return data.view(dtype).reshape(shape)
        tensor = onnx.TensorProto.FromString(tensor.SerializeToString())  # the model's memory is only freed as a whole
        _put_back(tensor, data)
    if tensor.data_type not in ELEMENT_TYPES and math.prod(shape) > 8 * tensor.ByteSize():  # packed types get padded
        raise GraphError(f"it holds too little data for its shape {shape}")
    with blaming(f"its data does not make {dtype} of shape {shape}"):
        array = onnx.numpy_helper.to_array(tensor)
    array.flags.writeable = False
    return spilled(array)


def _weight_of(tensor: Any, elsewhere: Elsewhere) -> Any:
    """As `array_of`, but 4-bit integers stay as the file has them."""
    if isinstance(tensor, onnx.TensorProto) and can_pair(dtype := dtype_of(tensor.data_type), tuple(tensor.dims)):
        is_external = tensor.data_location == onnx.TensorProto.EXTERNAL
        data = _external_bytes(tensor, elsewhere) if is_external else np.frombuffer(tensor.raw_data, np.uint8)
        if 2 * data.size == math.prod(tensor.dims):
            return Nibbles(data.view(PAIR_TYPES[dtype.name]).reshape(*tensor.dims[:-1], -1))
    return array_of(tensor, elsewhere)


def nodes_within(nodes: Sequence[Any]) -> Iterator[Any]:
    """With those of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                yield from nodes_within(attribute.g.node)


def named_initializers(graph: Any) -> list[tuple[str, Any]]:
    return [(each.name, each) for each in graph.initializer] + [(x.values.name, x) for x in graph.sparse_initializer]


def _replacement(given: np.ndarray, tensor: Any) -> np.ndarray:
    """A copy, since weights are packed once and must not change afterwards."""
    shape, dtype = tuple(tensor.dims), dtype_of(getattr(tensor, "values", tensor).data_type)
    if (given.shape, given.dtype) != (shape, dtype):
        raise GraphError(f"it is {dtype} of shape {shape}, but the options give {given.dtype} of shape {given.shape}")
    array = given.copy()
    array.flags.writeable = False
    return spilled(array)


def read(source: Any, elsewhere: Elsewhere = _NOWHERE) -> Stored:
    """`elsewhere.model` counts only for a model that is not given by its path."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    opened = Opened() if elsewhere.opened is None else elsewhere.opened
    with _encoding(source, path, opened) as file:
        model = _parse(wire.without_weights(file), repr(str(path)) if path else "the model")
        return _taken_apart(model, elsewhere._replace(model=path or elsewhere.model, opened=opened, own_file=file))


def _taken_apart(model: Any, elsewhere: Elsewhere) -> Stored:
    weights: dict[str, np.ndarray] = {}
    tensors, nodes = named_initializers(model.graph), []
    for node in model.graph.node:
        value = (
            node.attribute[0] if node.op_type == "Constant" and len(node.attribute) == len(node.output) == 1 else None
        )
        if value and value.name in ("value", "sparse_value") and node.domain in ("", "ai.onnx"):
            tensors.append((node.output[0], value.t if value.name == "value" else value.sparse_tensor))
        else:
            nodes.append(node)
    for name, tensor in tensors:
        with blaming(f"tensor {name!r}"):
            if name in weights:
                raise GraphError("it is defined twice")
            given = elsewhere.tensors.get(name)
            weights[name] = _weight_of(tensor, elsewhere) if given is None else _replacement(given, tensor)
    for node in nodes_within([*nodes, *[node for function in model.functions for node in function.node]]):
        for tensor in [each for attribute in node.attribute for each in (attribute.t, *attribute.g.initializer)]:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                with blaming(f"tensor {tensor.name!r} of node {node.name!r}"):
                    _put_back(tensor, _external_bytes(tensor, elsewhere))
    kept = onnx.GraphProto(node=nodes)
    for field in ("node", "initializer", "sparse_initializer", "value_info"):
        model.graph.ClearField(field)
    model.graph.MergeFrom(kept)
    return Stored(model.SerializeToString(), weights)
