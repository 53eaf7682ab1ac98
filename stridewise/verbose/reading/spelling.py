"""The inverse of `words`: types, sizes, descriptors and numbers from their spellings."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from ...primitives import dtypes
from ...primitives.dtypes import DType
from ...primitives.errors import ArgumentError, unknown
from ...primitives.memory import Dims, MemoryDesc, dense
from ...primitives.tensors import check_rank
from ..writing import words

T = TypeVar("T")

_TYPE_NAMES = {
    "boolean": "bool",
    "bf16": "bfloat16",
    **{words.dtype(dtypes.parse(name, "")): name for name in dtypes.NAMES if name != "bfloat16"},
    "s4": "int8",
    "u4": "uint8",
    **{name: name for name in dtypes.NAMES},
}
_INTEGER = r"-?[0-9]{1,20}"
_DIMS = re.compile(rf"{_INTEGER}(?:x{_INTEGER})*")
ANY = "any"
"""The tag that leaves the layout to the library."""


LACKING = frozenset(["f8_e4m3", "f8_e5m2", "f4_e2m1", "f4_e3m0", "e8m0", "mx", "dynamic_fp", "dw", "binary_select"])
"""Words of oneDNN's that are not misspellings, even where a table lacks them."""


def lookup(what: str, word: str, table: Mapping[str, T]) -> T:
    if word.lower() not in table:
        if word.lower() in LACKING:
            raise ArgumentError(f"stridewise has no {what} {word!r}")
        raise ArgumentError(unknown(what, word, table))
    return table[word.lower()]


def dtype(word: str) -> DType:
    return dtypes.parse(lookup("data type", word, _TYPE_NAMES), word)


def integer(text: str) -> int:
    if not re.fullmatch(_INTEGER, text):
        raise ArgumentError(f"expected an integer of at most 20 digits, not {text!r}")
    return int(text)


def dims(text: str) -> Dims:
    if not _DIMS.fullmatch(text.lower()):
        raise ArgumentError(f"expected sizes such as 2x3, not {text!r}")
    check_rank("a tensor", text.lower().count("x") + 1)
    return tuple(map(int, text.lower().split("x")))


def number(text: str) -> Any:
    """An int where the text is a whole number. An open bound is infinite."""
    if text.removeprefix("-") == words.OPEN_BOUND:
        return math.copysign(math.inf, float(text))
    try:
        return int(text) if re.fullmatch(_INTEGER, text) else complex(text) if text.endswith("j") else float(text)
    except ValueError:
        raise ArgumentError(f"expected a number, not {text!r}") from None


def unmasked(mask: int, shape: Dims) -> Dims:
    return tuple([size if mask >> dim & 1 else 1 for dim, size in enumerate(shape)])


class Memory(NamedTuple):
    """What a line says of a tensor besides its shape."""

    type: str
    tag: str = ""
    """Empty for C order."""
    strides: Dims | None = None
    mask: int | None = None
    """For a tensor that broadcasts, a bit for each dim along which it varies."""
    chosen: bool = False
    """Whether oneDNN chose the layout. Weights are then packed ahead of the call, like our constants."""

    @property
    def blocked(self) -> bool:
        return self.tag == ANY or any(map(str.isdigit, self.tag))

    @property
    def bits(self) -> int:
        return 4 if self.type.lower() in ("s4", "u4") else 8 * dtype(self.type).itemsize

    def of_shape(self, shape: Dims, channels: bool = True) -> MemoryDesc:
        """A blocked layout becomes channels-last, or C order for a tensor without `channels`."""
        if self.strides is not None and not self.blocked:
            return MemoryDesc(shape, dtype(self.type), self.strides)
        plain, letters = MemoryDesc(shape, dtype(self.type)), words.LETTERS[: len(shape)]
        if self.blocked and channels and len(shape) > 2:
            return dense(shape, plain.dtype, (0, *range(2, len(shape)), 1))
        if self.blocked or not self.tag or not shape:
            return plain
        if sorted(self.tag) != sorted(letters):
            raise ArgumentError(f"the tag {self.tag!r} does not order the dims of shape {shape}")
        return dense(shape, plain.dtype, tuple(map(letters.index, self.tag)))

    def broadcast_to(self, shape: Dims) -> MemoryDesc:
        return self.of_shape(unmasked(self.mask or 0, shape))


def descriptors(field: str) -> dict[str, Memory]:
    """By argument. Where several are called "src", the later ones become "src1" and "src2"."""
    found: dict[str, Memory] = {}
    for index, text in enumerate(field.split()):
        parts = text.split(":")
        if len(parts) > 1 and not parts[1].strip("ap0"):  # the older form: src_f32::blocked:ab:f0
            parts[:1] = parts[0].partition("_")[::2]
        if len(parts) < 5:
            raise ArgumentError(f"expected a descriptor such as src:f32::blocked:ab::f0, not {text!r}")
        argument, type_word, flags, kind, tag, *rest = parts
        argument, kind = argument.lower(), kind.lower()
        if type_word.lower() == "undef":
            continue
        if kind not in ("blocked", ANY) and "a" not in flags:
            raise ArgumentError(f"{argument} has the memory format {kind!r}, which has no strides")
        strides = dims(rest[0]) if len(rest) > 1 and rest[0] and not rest[0].startswith("f") else None
        mask = re.search(r"_mask([^:_]*)", text)
        memory = Memory(
            type_word, tag if kind == "blocked" else ANY, strides, mask=mask and integer(mask[1]), chosen="a" in flags
        )
        found[f"{argument}{index}" if argument in found else argument] = memory
    return found
