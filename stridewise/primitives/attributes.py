"""The types of attributes. The same fields drive a type's parser and its entry in the published schema."""

import math
import numbers
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from . import dtypes
from .errors import ArgumentError, AttributeTypeError, unknown
from .memory import Dims
from .tensors import MAX_RANK

Json = dict[str, Any]
_LIMIT = 2**31
_MAX_SPATIAL_DIMS = 3


class AttributeType(Protocol):
    @property
    def name(self) -> str: ...

    def parse(self, value: Any, argument: str, /) -> Any:
        """Checks a user's value and returns it in a hashable form whose equality is safe to cache on."""

    def allowed(self) -> Json:
        """The JSON Schema of the values that `parse` takes."""


class Attribute:
    __slots__ = ("default", "name", "parse", "type", "type_from")

    def __init__(self, name: str, type: AttributeType, default: Any = None, type_from: tuple[str, ...] = ()) -> None:
        """`type_from` names the fields whose dtype the value must suit."""
        self.name, self.type, self.default, self.type_from = name, type, default, type_from
        self.parse = type.parse  # bound once, since every call goes through it

    @property
    def required(self) -> bool:
        return self.default is None and not isinstance(self.type, Nullable)


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _array_of(items: Json, least: int, most: int) -> Json:
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


@dataclass(frozen=True)
class Integer:
    minimum: int = -_LIMIT
    name: str = "integer"

    def parse(self, value: Any, argument: str) -> int:
        try:
            number = operator.index(value)
        except TypeError:
            raise AttributeTypeError(f"{argument} must be an integer, not {value!r}") from None
        if not self.minimum <= number < _LIMIT:
            raise ArgumentError(f"{argument} must be at least {self.minimum} and below 2**31, not {number}")
        return number

    def allowed(self) -> Json:
        return {"type": "integer", "minimum": self.minimum, "maximum": _LIMIT - 1}


SIGNED, NATURAL, POSITIVE = Integer(), Integer(0), Integer(1)


class Flag:
    name = "boolean"

    def parse(self, value: Any, argument: str) -> bool:
        if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
            raise AttributeTypeError(f"{argument} must be True or False, not {value!r}")
        return bool(value)

    def allowed(self) -> Json:
        return {"type": "boolean"}


FLAG = Flag()


def _number(value: Any, argument: str) -> int | float | complex:
    """A Python number with the same value. A zero is positive, since cache keys cannot tell -0.0 from it."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, numbers.Integral):
        if abs(int(value)) >= 2**64:
            raise ArgumentError(f"{argument} is an integer of more than 64 bits")
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) + 0.0
    if isinstance(value, complex):
        return value + 0j if value.imag else value.real + 0.0
    raise AttributeTypeError(f"{argument} must be a number, not {value!r}")


def _real(value: Any, argument: str) -> int | float:
    parsed = value + 0.0 if type(value) is float else _number(value, argument)
    if isinstance(parsed, complex):
        raise AttributeTypeError(f"{argument} must be real, not {value!r}")
    return parsed


class Scalar:
    """Any number, which the rule converts to the type that the operation runs in."""

    name = "scalar"

    def parse(self, value: Any, argument: str) -> Any:
        return value + 0.0 if type(value) is float else _number(value, argument)

    def allowed(self) -> Json:
        return {"type": "number"}


@dataclass(frozen=True)
class Finite:
    minimum: float = -math.inf
    name = "float"

    def parse(self, value: Any, argument: str) -> float:
        parsed = float(_real(value, argument))
        if not math.isfinite(parsed) or parsed < self.minimum:
            floor = f" and at least {self.minimum:g}" * math.isfinite(self.minimum)
            raise ArgumentError(f"{argument} must be finite{floor}, not {value!r}")
        return parsed

    def allowed(self) -> Json:
        return {"type": "number"} | ({"minimum": self.minimum} if math.isfinite(self.minimum) else {})


class OneOf:
    """One of some words, in any letter case."""

    name = "choice"

    def __init__(self, words: Iterable[str], private: Iterable[str] = ()) -> None:
        """`private` words are for graphs, and for reading their logs. They are never shown as choices."""
        self.words, self.private = tuple(words), tuple(private)

    def parse(self, value: Any, argument: str) -> str:
        if not isinstance(value, str):
            raise AttributeTypeError(unknown(argument, value, self.words))
        word = value.strip().lower()
        if word not in self.words + self.private:
            raise ArgumentError(unknown(argument, value, self.words))
        return word

    def allowed(self) -> Json:
        return {"enum": list(self.words)}


class Nullable:
    def __init__(self, inner: AttributeType) -> None:
        self.name, self.inner = inner.name, inner

    def parse(self, value: Any, argument: str) -> Any:
        return None if value is None else self.inner.parse(value, argument)

    def allowed(self) -> Json:
        inner = self.inner.allowed()
        return {"anyOf": [*inner.get("anyOf", [inner]), {"type": "null"}]}


class Bound(Nullable):
    """A real number or None. It is parsed together with its type, which the result's depends on."""

    def __init__(self) -> None:
        super().__init__(Scalar())

    def parse(self, value: Any, argument: str) -> tuple[Any, type]:
        parsed = None if value is None else _real(value, argument)
        return parsed, type(parsed)


class ElementType:
    name = "dtype"
    parse = staticmethod(dtypes.parse)

    def allowed(self) -> Json:
        return {"enum": list(dtypes.NAMES)}


class LayoutTag:
    name = "layout"

    def parse(self, value: Any, argument: str) -> str:
        if not isinstance(value, str):
            raise AttributeTypeError(f'{argument} must be a tag such as "acdb" or "nhwc", not {value!r}')
        return value.strip().lower()

    def allowed(self) -> Json:
        return {"type": "string"}


class Axes:
    name = "axes"

    def parse(self, value: Any, argument: str) -> Dims:
        return tuple([SIGNED.parse(entry, argument) for entry in (value if is_sequence(value) else (value,))])

    def allowed(self) -> Json:
        return {"anyOf": [SIGNED.allowed(), _array_of(SIGNED.allowed(), 0, MAX_RANK)]}


def _check_length(value: Any, argument: str) -> None:
    if not 1 <= len(value) <= _MAX_SPATIAL_DIMS:
        raise ArgumentError(
            f"{argument} must have an entry for each of 1 to {_MAX_SPATIAL_DIMS} spatial dims, not {len(value)}"
        )


@dataclass(frozen=True)
class PerDim:
    """One integer for all spatial dims, or one for each."""

    entry: Integer = POSITIVE
    name = "per_dim"

    def parse(self, value: Any, argument: str) -> int | Dims:
        if type(value) is int or not is_sequence(value):
            return self.entry.parse(value, argument)
        _check_length(value, argument)
        return tuple([self.entry.parse(entry, argument) for entry in value])

    def allowed(self) -> Json:
        return {"anyOf": [self.entry.allowed(), _array_of(self.entry.allowed(), 1, _MAX_SPATIAL_DIMS)]}


class Padding:
    name = "padding"
    _word = OneOf(["valid", "same"])

    def parse(self, value: Any, argument: str) -> str | int | tuple[Dims, ...]:
        if isinstance(value, str):
            return self._word.parse(value, argument)
        if type(value) is int or not is_sequence(value):
            return NATURAL.parse(value, argument)
        _check_length(value, argument)
        pairs = [entry if is_sequence(entry) else (entry, entry) for entry in value]
        if any(len(pair) != 2 for pair in pairs):
            raise ArgumentError(f"{argument} takes an integer or a (before, after) pair for each dim, not {value!r}")
        return tuple([(NATURAL.parse(before, argument), NATURAL.parse(after, argument)) for before, after in pairs])

    def allowed(self) -> Json:
        one_dim = {"anyOf": [NATURAL.allowed(), _array_of(NATURAL.allowed(), 2, 2)]}
        return {"anyOf": [NATURAL.allowed(), _array_of(one_dim, 1, _MAX_SPATIAL_DIMS), self._word.allowed()]}


def unparsed(attribute: Attribute, value: Any) -> Any:
    """As a user could have written it. Parsed values are that already, but for a bound, which comes with its type."""
    return value[0] if isinstance(attribute.type, Bound) else value
