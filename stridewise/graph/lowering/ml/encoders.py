"""Operators that look values up, hash them, or convert between maps and tensors. A map is a dict."""

import re
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...feeds import FedMap
from ...model import GraphError
from ..registry import lowers
from .tables import (
    Floats,
    Integers,
    Runner,
    Strings,
    builds,
    check_among,
    check_indices,
    check_lengths,
    either,
    finder,
    full,
    items_of,
    rows_of,
)

_ON_MAPS = "{} works on maps"
_CASTS: dict[str, np.ndarray] = {
    "TO_FLOAT": np.array(0, np.float32),
    "TO_INT64": np.array(0, np.int64),
    "TO_STRING": np.array("0.f", object),
}
"""What ONNX Runtime's CastMap gives for a key that is absent."""
_WORD = 2**32 - 1


@lowers("ai.onnx.ml.ArrayFeatureExtractor", on_arrays=True, why="{} takes values of any type")
def _extract(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    if not x.ndim:
        raise GraphError("its input is a scalar")
    check_indices("its second input", indices, x.shape[-1])
    return np.atleast_2d(x).take(indices.ravel(), axis=-1)


def _mapping(keys: np.ndarray, values: np.ndarray, default: Any, *, first_wins: bool = False) -> Runner:
    check_lengths(keys=keys, values=values)
    find, choices = finder(keys, first_wins), np.array([*items_of(values), default], values.dtype)
    return lambda x: np.asarray(choices[find(x)], choices.dtype)


@builds("ai.onnx.ml.CategoryMapper")
def _category_mapper(
    *, cats_strings: Strings = (), cats_int64s: Integers = (), default_string: str = "_Unused", default_int64: int = -1
) -> Runner:
    strings, integers = np.array(cats_strings, object), np.array(cats_int64s, np.int64)
    to_strings, to_integers = _mapping(integers, strings, default_string), _mapping(strings, integers, default_int64)
    return lambda x: to_strings(x) if x.dtype.kind == "i" else to_integers(x)


@builds("ai.onnx.ml.LabelEncoder")
def _label_encoder(
    *,
    opset: int,
    classes_strings: Strings | None = None,
    keys_strings: Strings = (),
    keys_int64s: Integers = (),
    keys_floats: Floats = (),
    keys_tensor: np.ndarray | None = None,
    values_strings: Strings = (),
    values_int64s: Integers = (),
    values_floats: Floats = (),
    values_tensor: np.ndarray | None = None,
    default_string: str = "_Unused",
    default_int64: int = -1,
    default_float: float = -0.0,
    default_tensor: np.ndarray | None = None,
) -> Runner:
    """Its first version numbers `classes_strings`, in either direction."""
    if classes_strings is not None:
        return _category_mapper(
            cats_strings=classes_strings,
            cats_int64s=range(len(classes_strings)),
            default_string=default_string,
            default_int64=default_int64,
        )
    keys = np.array(keys_floats, np.float32) if keys_floats else keys_tensor
    values = np.array(values_floats, np.float32) if values_floats else values_tensor
    keys = either(keys_strings, keys_int64s, "keys") if keys is None else keys.ravel()
    values = either(values_strings, values_int64s, "values") if values is None else values.ravel()
    default = {"f": default_float, "i": default_int64}.get(values.dtype.kind, default_string)
    return _mapping(
        keys, values, default if default_tensor is None else items_of(default_tensor)[0], first_wins=opset < 4
    )


@builds("ai.onnx.ml.OneHotEncoder")
def _one_hot(*, cats_strings: Strings = (), cats_int64s: Integers = (), zeros: int = 1) -> Runner:
    categories = either(cats_strings, cats_int64s, "categories")
    find = finder(categories)

    def run(x: np.ndarray) -> np.ndarray:
        places = find(x.astype(np.int64) if x.dtype.kind == "f" else x).ravel()
        if not zeros and (places < 0).any():
            raise GraphError(f"{items_of(x)[places.argmin()]!r:.80} is none of its categories, and zeros=0")
        result = full((x.size, len(categories)), 0, np.float32)
        result[np.arange(x.size), places] = places >= 0
        return result.reshape(*x.shape, len(categories))

    return run


@builds("ai.onnx.ml.ZipMap", _ON_MAPS)
def _zip_map(*, classlabels_strings: Strings = (), classlabels_int64s: Integers = ()) -> Runner:
    """Its keys are sorted, as in ONNX Runtime."""
    keys, columns = np.unique(either(classlabels_strings, classlabels_int64s, "class labels"), return_index=True)
    labels, width = keys.tolist(), len(classlabels_strings or classlabels_int64s)
    return lambda x: [[dict(zip(labels, row)) for row in rows_of(x, np.float32, width)[:, columns].tolist()]]


@lowers("ai.onnx.ml.DictVectorizer", on_arrays=True, why=_ON_MAPS)
def _dict_vectorizer(x: FedMap, *, string_vocabulary: Strings = (), int64_vocabulary: Integers = ()) -> np.ndarray:
    absent = "" if x.dtype.kind == "O" else 0
    return np.array([[x.get(key, absent) for key in string_vocabulary or int64_vocabulary]], x.dtype)


def _number_in(text: str, cast_to: str) -> float:
    """As C reads one: what follows it is passed over."""
    fraction = r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|nan"
    if not (found := re.match(rf"(?ai)\s*[-+]?({fraction if cast_to == 'TO_FLOAT' else '[0-9]+'})", text)):
        raise GraphError(f"{text!r:.80} is not a number")
    return float(found[0]) if cast_to == "TO_FLOAT" else int(found[0])


@builds("ai.onnx.ml.CastMap", _ON_MAPS)
def _cast_map(*, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Runner:
    check_among("cast_to", cast_to, _CASTS)
    check_among("map_form", map_form, ["DENSE", "SPARSE"])

    def converted(value: Any) -> Any:
        if cast_to == "TO_STRING":
            return value if isinstance(value, str) else f"{value:f}"
        return _number_in(value, cast_to) if isinstance(value, str) else value

    def run(x: Mapping[int, Any]) -> np.ndarray:
        places, width = (sorted(x), max_map) if map_form == "SPARSE" else (range(len(x)), len(x))
        if min(places, default=0) < 0:
            raise GraphError(f"a sparse map cannot have the negative key {places[0]}")
        result = full((1, width), _CASTS[cast_to], _CASTS[cast_to].dtype)
        for place, key in zip(places, sorted(x)):
            if place < width:
                result[0, place] = converted(x[key])
        return result

    return run


def _murmur(data: bytes, seed: int) -> int:
    """Austin Appleby's MurmurHash3, in its 32-bit form."""

    def rotated(word: int, bits: int) -> int:
        return (word << bits | word >> 32 - bits) & _WORD

    def scrambled(word: int) -> int:
        return rotated(word * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD

    state, whole = seed & _WORD, len(data) // 4
    for word in struct.unpack_from(f"<{whole}I", data):
        state = rotated(state ^ scrambled(word), 13) * 5 + 0xE6546B64 & _WORD
    state ^= scrambled(int.from_bytes(data[4 * whole :], "little")) ^ len(data) & _WORD
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        state = (state ^ state >> shift) * factor & _WORD
    return state


@lowers(
    "com.microsoft.MurmurHash3",
    on_arrays=True,
    why="{} takes values of any type",
    gives=[lambda attributes: "uint32" if attributes.get("positive", 1) == 1 else "int32"],
)
def _hashes(x: np.ndarray, *, seed: int = 0, positive: int = 1) -> np.ndarray:
    keys = [each.encode() for each in items_of(x)] if x.dtype.kind in "OSU" else [each.tobytes() for each in x.flat]
    hashes = {key: _murmur(key, seed) for key in set(keys)}
    return np.array([hashes[key] for key in keys], np.uint32).view("u4" if positive == 1 else "i4").reshape(x.shape)
