"""The files that commands read and write, and the limits on them. Nothing here can unpickle."""

import contextlib
import json
import math
import os
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..primitives.errors import ArgumentError
from ..primitives.memory import MemoryDesc, extent, nbytes
from ..verbose.reading.records import MAX_LINE

MAX_TEXT_BYTES = 16 << 20
MAX_NESTING = 40
MAX_TENSOR_BYTES = 2 << 30
MAX_TOTAL_BYTES = 8 << 30
_TOO_DEEP = f"the nesting is deeper than the limit of {MAX_NESTING}"


class Budget:
    """Counts the memory that one file or one problem asks for, before any is allocated."""

    def __init__(self) -> None:
        self._used = 0

    def spend(self, desc: MemoryDesc) -> None:
        low, high = extent(desc)
        size = max(nbytes(desc), high - low, math.prod(filter(None, desc.shape)))  # even an empty one can be too wide
        if size > MAX_TENSOR_BYTES:
            raise ArgumentError(
                f"a {desc.dtype} tensor of shape {desc.shape} takes {size / 2**30:,.1f} GiB; "
                f"the limit is {MAX_TENSOR_BYTES >> 30} GiB"
            )
        self._used += size
        if self._used > MAX_TOTAL_BYTES:
            raise ArgumentError(f"the tensors take more than the limit of {MAX_TOTAL_BYTES >> 30} GiB in all")

    def release(self, size: int) -> None:
        self._used -= size


def read_text(path: Path) -> str:
    with open(path, "rb") as stream:
        content = stream.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise ArgumentError(f"the file is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ArgumentError(f"line {line}: this is not UTF-8 text; save the file as UTF-8") from None


def stream_lines(name: str) -> Iterator[str]:
    """Those of a file of any size, or of standard input for "-". Of a line past the limit, only the start is kept."""
    source = sys.stdin.fileno() if name == "-" else name
    with open(source, encoding="utf-8-sig", errors="replace", closefd=name != "-") as stream:
        while line := stream.readline(MAX_LINE + 1):
            yield line
            while len(line) > MAX_LINE and not line.endswith("\n"):
                line = stream.readline(MAX_LINE + 1)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        found[key] = _Repeated() if key in found else value
    return found


class _Repeated:
    """Stands for the value of a key that came twice, until its place is known."""


def _check_structure(value: Any, path: list[str | int]) -> None:
    if isinstance(value, _Repeated) or len(path) > MAX_NESTING:
        place = "$" + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
        cause = "this name is given twice" if isinstance(value, _Repeated) else _TOO_DEEP
        raise ArgumentError(f"{place}: {cause}")
    for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(entry, dict | list | _Repeated):
            _check_structure(entry, [*path, key])


def read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        found = repr(text[error.pos :][:20].partition("\n")[0]) if error.pos < len(text) else "the end of the file"
        cause = f"not valid JSON at {found}: {error.msg.removesuffix(' at')}"
        raise ArgumentError(f"line {error.lineno}, column {error.colno}: {cause}") from None
    except RecursionError:
        raise ArgumentError(_TOO_DEEP) from None
    except ValueError:
        raise ArgumentError(f"a number has more than {sys.get_int_max_str_digits()} digits") from None
    if isinstance(document, dict | list):
        _check_structure(document, [])
    return document


@contextlib.contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    """NumPy and zipfile report a damaged file with errors of many kinds."""
    try:
        if not path.is_file():
            raise ArgumentError("there is no such file")
        yield
    except ArgumentError as error:
        raise ArgumentError(f"{path}: {error}") from None
    except Exception as error:
        raise ArgumentError(f"{path}: cannot be read as a {kind} file of numbers: {error}") from None


def _read_array(stream: IO[bytes], budget: Budget) -> np.ndarray:
    version = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise ArgumentError("it holds pickled objects, which are never loaded")
    nameless = dtype == np.dtype("V2")  # which is how NumPy saves bfloat16
    desc = MemoryDesc(shape, "bfloat16" if nameless else dtype.newbyteorder("="))
    budget.spend(desc)
    stream.seek(0)
    array = np.lib.format.read_array(stream, allow_pickle=False)
    return np.asarray(array.view(desc.dtype) if nameless else array, desc.dtype, order="C")


def read_npy(path: Path, budget: Budget) -> np.ndarray:
    with _reading(path, ".npy"), open(path, "rb") as stream:
        return _read_array(stream, budget)


def read_npz(path: Path, budget: Budget) -> dict[str, np.ndarray]:
    with _reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        return {name.removesuffix(".npy"): _read_array(archive.open(name), budget) for name in archive.namelist()}


def write_npy(array: np.ndarray, stream: IO[bytes]) -> None:
    np.lib.format.write_array(stream, array, allow_pickle=False)


def write_npz(arrays: Mapping[str, np.ndarray], stream: IO[bytes]) -> None:
    """`numpy.savez` takes the names as keywords, and some are its own."""
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_npy(array, member)


def check_target(path: Path, suffix: str) -> None:
    if path.suffix.lower() != suffix:
        raise ArgumentError(f"the name {path.name!r} must end in {suffix}")
    if not os.path.isdir(path.parent):
        raise ArgumentError(f"there is no folder {path.parent}")
    if os.path.exists(path) and not os.path.isfile(path):
        raise ArgumentError(f"{path} is not a plain file")


def write_all(writers: Mapping[Path, Callable[[IO[bytes]], None]]) -> None:
    """No file is replaced until all have been written in full."""
    drafts = {path: path.with_name(f".stridewise-{os.getpid()}-{index}") for index, path in enumerate(writers)}
    try:
        for path, write in writers.items():
            with open(drafts[path], "xb") as stream:
                write(stream)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise ArgumentError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()
