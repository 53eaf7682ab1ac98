"""Cuts the weights out of a model's encoding before protobuf sees it, since that would hold a copy of them all.

Each large tensor is rewritten as external data whose location is `OWN_FILE`. For the encoding, see
https://protobuf.dev/programming-guides/encoding, and onnx.proto for the numbers of the fields.
"""

import os
from collections.abc import Iterator
from typing import IO, NamedTuple

from .._mapped import LEAST_SPILLED

OWN_FILE = "\0"

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_LEADS_TO = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor"},
}
"""For each message, the fields that lead to initializers and to the values of Constant nodes."""
_DATA_TYPE, _FLOAT_DATA, _RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 2, 4, 9, 13, 14
_FLOAT = _EXTERNAL = 1


class _Field(NamedTuple):
    number: int
    start: int
    content: int
    """Where its bytes start, if it is sized."""
    stop: int
    value: int | None
    """If it is an integer."""

    @property
    def is_large(self) -> bool:
        return self.stop - self.content >= LEAST_SPILLED


def _read_varint(file: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        number |= (byte & 127) << shift
        if byte < 128:
            return number
    raise ValueError("an integer is too long")


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _sized(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | _SIZED) + _varint(len(content)) + content


def _fields(file: IO[bytes], start: int, stop: int) -> Iterator[_Field]:
    while start < stop:
        file.seek(start)
        number, kind = divmod(_read_varint(file), 8)
        value = _read_varint(file) if kind == _VARINT else None
        size = _read_varint(file) if kind == _SIZED else {_VARINT: 0, _FIXED64: 8, _FIXED32: 4}.get(kind)
        if size is None or not number or (content := file.tell()) + size > stop:
            raise ValueError("a field is of no known kind, or runs past its message")
        yield _Field(number, start=start, content=content, stop=content + size, value=value)
        start = content + size


def _between(file: IO[bytes], start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)


def _tensor(file: IO[bytes], start: int, stop: int) -> bytes:
    fields = list(_fields(file, start, stop))
    data = [each for each in fields if each.number in (_FLOAT_DATA, _RAW_DATA, _EXTERNAL_DATA)]
    are_floats = [each.value for each in fields if each.number == _DATA_TYPE] == [_FLOAT]
    as_raw = (_RAW_DATA, _FLOAT_DATA) if are_floats else (_RAW_DATA,)  # a list of floats is encoded as their bytes
    is_external = any(each.number == _DATA_LOCATION and each.value for each in fields)
    if len(data) != 1 or data[0].number not in as_raw or not data[0].is_large or is_external:
        return _between(file, start, stop)
    entries = {"location": OWN_FILE, "offset": data[0].content, "length": data[0].stop - data[0].content}
    pieces = [_between(file, start, data[0].start), _between(file, data[0].stop, stop)]
    pieces += [_sized(_EXTERNAL_DATA, _sized(1, k.encode()) + _sized(2, str(v).encode())) for k, v in entries.items()]
    return b"".join([*pieces, _varint(_DATA_LOCATION << 3 | _VARINT), _varint(_EXTERNAL)])


def _message(kind: str, file: IO[bytes], start: int, stop: int) -> bytes:
    if kind == "tensor":
        return _tensor(file, start, stop)
    pieces: list[bytes] = []
    for field in _fields(file, start, stop):
        if field.is_large and (inner := _LEADS_TO[kind].get(field.number)):
            content = _message(inner, file, field.content, field.stop)
            pieces += _between(file, start, field.start), _sized(field.number, content)
            start = field.stop
    return b"".join([*pieces, _between(file, start, stop)])


def without_weights(file: IO[bytes]) -> bytes:
    """What cannot be followed is returned whole, for protobuf to judge."""
    size = file.seek(0, os.SEEK_END)
    try:
        return _message("model", file, 0, size) if size >= LEAST_SPILLED else _between(file, 0, size)
    except ValueError:
        return _between(file, 0, size)
