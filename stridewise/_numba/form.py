"""What a compiled caller knows of a call. Numba may cache the caller, so its code holds only this, as text."""

from __future__ import annotations

import ast
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..definitions.binary import BINARY
from ..definitions.conv import CONV
from ..definitions.eltwise import ELTWISE
from ..definitions.matmul import GEMM, MATMUL
from ..definitions.reduce import REDUCE
from ..definitions.softmax import LOG_SOFTMAX, SOFTMAX
from ..dispatch.arguments import Call, read_call
from ..primitives.errors import Error
from ..primitives.formulate import formulate
from ..primitives.memory import MemoryDesc
from ..primitives.problem import Problem
from ..primitives.window import PADDING_MODE

VERSION = 1
"""Of the text, and of what `frame` lays down for the caller. Callers in Numba's cache outlive an upgrade."""
DEFINITIONS = {
    each.name: each for each in (BINARY, *ELTWISE.values(), MATMUL, GEMM, CONV, REDUCE, SOFTMAX, LOG_SOFTMAX)
}

Pattern = tuple[Any, ...]
"""How an attribute is made from a frame's words:

("constant", value)    no words
("integer",)           one, as for "unsigned"
("real",)              one: the bits of a float64
("complex",)           two of those
("padding",)           one: its place in `PADDING_WORDS`
("tuple", *patterns)   those of each entry
("list", pattern)      its length, then those of `LIST_ENTRIES` entries, with zeros for any that it lacks
"""
PADDING_WORDS = "valid", "same", "<a string made at run time>"
LIST_ENTRIES = 3


class TensorType(NamedTuple):
    dtype: str
    rank: int
    weak: bool = False
    """Whether it is a number that promotes like a Python scalar."""


class CallForm(NamedTuple):
    function: str
    inputs: tuple[TensorType, ...]
    """Those that are present. Only the last is optional."""
    attributes: tuple[Pattern, ...]
    out: TensorType | None
    alone: bool = False
    """Whether the caller is one of several threads that Numba runs side by side."""

    def text(self) -> str:
        inputs, out = tuple(map(tuple, self.inputs)), self.out and tuple(self.out)
        return ascii((VERSION, self.function, inputs, self.attributes, out, self.alone))

    @staticmethod
    def parse(text: str) -> CallForm:
        version, *fields = ast.literal_eval(text)
        if version != VERSION:
            raise Error("Numba cached this function with another release of stridewise; delete its .nbi and .nbc files")
        function, inputs, attributes, out, alone = fields
        if function == CONV.name and len(attributes) < len(CONV.attributes):  # cached before it had a padding_mode
            slot = CONV.attributes.index(PADDING_MODE)
            attributes = (*attributes[:slot], ("constant", PADDING_MODE.default), *attributes[slot:])
        inputs, out = tuple([TensorType(*each) for each in inputs]), out and TensorType(*out)
        return CallForm(function, inputs=inputs, attributes=attributes, out=out, alone=alone)

    def call(self, inputs: Sequence[Any], attribute_words: Iterator[int], out: Any) -> Call:
        return self._call(inputs, [_attribute(pattern, attribute_words) for pattern in self.attributes], out)

    def _call(self, inputs: Sequence[Any], attributes: list[Any], out: Any) -> Call:
        definition = DEFINITIONS[self.function]
        return Call(definition, (*inputs, None)[: len(definition.tensors)], tuple(attributes), (), out)

    def sample(self) -> tuple[Problem, MemoryDesc]:
        """The problem and the result if every size is 1. Raises the errors that no other sizes would avoid."""

        def stand_in(tensor: TensorType) -> Any:
            return np.dtype(tensor.dtype).type(1).item() if tensor.weak else MemoryDesc([1] * tensor.rank, tensor.dtype)

        attributes = [
            _valid_value(pattern, itertools.count() if attribute.name == "axis" else itertools.repeat(1))
            for attribute, pattern in zip(DEFINITIONS[self.function].attributes, self.attributes)
        ]
        call = self._call(list(map(stand_in, self.inputs)), attributes, self.out and stand_in(self.out))
        return formulate(read_call(call, descriptors_allowed=True)[0])


def _valid_value(pattern: Pattern, integers: Iterator[int]) -> Any:
    kind, *parts = pattern
    if kind == "constant":
        return parts[0]
    if kind == "tuple" and not _varies(pattern):  # a list's length, or a padding word, is for each call to get right
        return tuple([_valid_value(part, integers) for part in parts])
    return {"real": 1.0, "complex": 1j}.get(kind) or next(integers)


def _varies(pattern: Pattern) -> bool:
    kind, *parts = pattern
    return any(map(_varies, parts)) if kind == "tuple" else kind in ("list", "padding")


def word_count(pattern: Pattern) -> int:
    kind, *parts = pattern
    if kind == "tuple":
        return sum(map(word_count, parts))
    return 1 + LIST_ENTRIES * word_count(parts[0]) if kind == "list" else {"constant": 0, "complex": 2}.get(kind, 1)


def _attribute(pattern: Pattern, words: Iterator[int]) -> Any:
    kind, *parts = pattern
    if kind == "constant":
        return parts[0]
    if kind == "tuple":
        return tuple([_attribute(part, words) for part in parts])
    if kind == "complex":
        return complex(_attribute(("real",), words), _attribute(("real",), words))
    word = next(words)
    if kind == "real":
        return struct.unpack("d", struct.pack("q", word))[0]
    if kind == "list":  # one that is too long is refused for its length alone
        entries = [_attribute(parts[0], words) for _ in range(LIST_ENTRIES)]
        return entries[:word] if word <= LIST_ENTRIES else range(word)
    return PADDING_WORDS[word] if kind == "padding" else word % 2**64 if kind == "unsigned" else word
