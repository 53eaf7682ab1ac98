"""The arrays of words that compiled code reads. They know what their addresses point to, so they can be pickled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


class Pointer(int):
    """The address `find(*targets)`. It keeps the targets alive, and another process that unpickles it finds theirs."""

    _source: tuple[Any, ...]

    def __new__(cls, find: Callable[..., int], *targets: Any) -> Pointer:
        pointer = super().__new__(cls, find(*targets))
        pointer._source = find, *targets
        return pointer

    def __reduce__(self) -> tuple[Any, ...]:
        return Pointer, self._source


def _data_address(array: np.ndarray, offset: int) -> int:
    return array.ctypes.data + offset


def to_data(array: np.ndarray, offset: int = 0) -> Pointer:
    return Pointer(_data_address, array, offset)


def to_object(thing: object) -> Pointer:
    return Pointer(id, thing)


class Words(np.ndarray):
    pointers: dict[int, Pointer]
    """By index."""

    def duplicate(self, count: int | None = None) -> Words:
        """A copy of the first `count` words, which must include the pointers."""
        return _with_pointers(np.array(self[:count]), self.pointers)

    def __reduce__(self) -> tuple[Any, ...]:
        return _relocated, (self.tobytes(), self.pointers)


def _with_pointers(array: np.ndarray, pointers: dict[int, Pointer]) -> Words:
    words = array.view(Words)
    words.pointers = pointers
    return words


def _relocated(content: bytes, pointers: dict[int, Pointer]) -> Words:
    array = np.frombuffer(content, np.int64).copy()
    array[list(pointers)] = list(pointers.values())
    return _with_pointers(array, pointers)


def as_words(words: Sequence[int]) -> Words:
    """Each address among them must be a `Pointer`."""
    pointers = {index: word for index, word in enumerate(words) if type(word) is Pointer}
    return _with_pointers(np.array(words, np.int64), pointers)
