"""Reads `attr-steps`: the post-ops of a graph's call that do not form a chain. `writing/attributes.py` writes it."""

import itertools
import re

import numpy as np

from ...primitives.definition import Operand
from ...primitives.dtypes import part_type
from ...primitives.errors import ArgumentError
from ...primitives.fusion import FOLDS, MAX_STEPS
from ...primitives.memory import MemoryDesc
from ...primitives.operations import BINARY_OPERATIONS
from ...primitives.post_ops import PostOpForm
from . import fusions, spelling
from .draft import Draft

_FIELDS = {"load": 3, "store": 3, "number": 2, "cast": 1, "saturate": 1, "select": 0, "prelu": 0}
_FIELDS |= dict.fromkeys(FOLDS, 1) | {each.logged: 0 for each in BINARY_OPERATIONS.values()}
"""How many follow each word, but a complex number has one more. Any other word is that of a unary operation."""


def _number(type_word: str, *parts: str) -> PostOpForm:
    dtype = spelling.dtype(type_word)
    return PostOpForm("number", dtype=dtype, number=b"".join([_part(type_word, each) for each in parts]))


def _part(type_word: str, text: str) -> bytes:
    """A real number, or one part of a complex one."""
    dtype = part_type(spelling.dtype(type_word))
    try:
        with np.errstate(over="ignore"):
            number = np.array(spelling.integer(text) if dtype.kind in "biu" else float(text), dtype)
    except (OverflowError, ValueError):
        raise ArgumentError(f"{text!r} is not a number of type {type_word}") from None
    return number.tobytes()


def _step(draft: Draft, index: int, word: str, texts: list[str]) -> tuple[PostOpForm, Operand | None]:
    if word not in _FIELDS:
        return fusions.unary_form(draft, word, texts), None
    fields = _FIELDS[word] + bool(word == "number" and texts and spelling.dtype(texts[0]).kind == "c")
    if len(texts) != fields:
        raise ArgumentError(f"the step {word} takes {fields} fields, not {len(texts)}")
    if word in ("load", "store"):
        shape, strides = [spelling.dims(text) if draft.out.shape else () for text in texts[1:]]
        return PostOpForm(word), draft.operand(f"post_op{index}", MemoryDesc(shape, spelling.dtype(texts[0]), strides))
    if word in FOLDS:
        return PostOpForm(word, axes=spelling.dims(texts[0]) if texts[0] else ()), None
    if word == "number":
        return _number(*texts), None
    return PostOpForm(fusions.BINARY_OPS.get(word, word), dtype=spelling.dtype(texts[0]) if texts else None), None


def steps(draft: Draft) -> fusions.PostOps:
    entries = draft.entries("steps")
    if len(entries) > MAX_STEPS:
        raise ArgumentError(f"there are {len(entries)} steps; the limit is {MAX_STEPS}")
    for index, entry in enumerate(entries, len(draft.entries("post-ops"))):
        fields = entry.lower().split(":")
        values = list(itertools.takewhile(re.compile(r"v[0-9]{1,4}").fullmatch, fields))
        word, *texts = fields[len(values) :] or [""]
        form, tensor = _step(draft, index, word, texts)
        yield form._replace(reads=tuple([index + 1 - int(each[1:]) for each in values]), is_chained=False), tensor
