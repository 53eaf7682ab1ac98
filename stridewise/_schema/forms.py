"""The structure of a JSON document, declared once for both reading it and publishing its JSON Schema."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..primitives.attributes import AttributeType, Json, OneOf
from ..primitives.errors import ArgumentError, Error, VerificationError, unknown

_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "true or false", type(None): "null"}


class PlacedError(ArgumentError):
    """Its message starts with where in a file the cause is."""


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Puts `place` before the message of an error in the input that has none yet."""
    try:
        yield
    except (PlacedError, VerificationError):
        raise
    except Error as error:
        raise PlacedError(f"{place}: {error}") from None


def child(path: str, key: str) -> str:
    return f"{path}.{key}" if re.fullmatch(r"\w+", key) else f"{path}[{json.dumps(key, ensure_ascii=False)}]"


def _expect(value: Any, kind: type, path: str) -> None:
    if not isinstance(value, kind):
        raise PlacedError(f"{path}: expected {_KINDS[kind]}, not {_KINDS.get(type(value), 'a number')}")


class JsonForm(Protocol):
    def read(self, value: Any, path: str) -> Any:
        """The value, checked and in its plain spelling."""

    def schema(self) -> Json: ...


def _any_case(schema: Any) -> Any:
    """The same schema, but taking its words in any letter case. Editors complete from the enum that stays."""
    if isinstance(schema, list):
        return [*map(_any_case, schema)]
    if not isinstance(schema, dict):
        return schema
    if "enum" not in schema:
        return {key: _any_case(value) for key, value in schema.items()}
    pattern = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(schema["enum"]))
    return {"anyOf": [schema, {"type": "string", "pattern": f"^({pattern})$"}]}


@dataclass(frozen=True)
class JsonValue:
    """What an attribute's type takes, as JSON sees it: 2.0 is an integer, and true is not."""

    type: AttributeType

    def read(self, value: Any, path: str) -> Any:
        name = path.rpartition(".")[2]
        with at(path):
            value = self._plain(value, name)
            if self.type.name == "dtype" and value is not None:  # NumPy's other spellings are no part of the format
                value = OneOf(self.type.allowed().get("anyOf", [self.type.allowed()])[0]["enum"]).parse(value, "dtype")
            self.type.parse(value, name)
        return value

    def _plain(self, value: Any, name: str) -> Any:
        if isinstance(value, list):
            return [self._plain(entry, name) for entry in value]
        if isinstance(value, bool) != (self.type.name == "boolean"):
            raise ArgumentError(f"{name} must {'not ' * isinstance(value, bool)}be true or false")
        if isinstance(value, float) and value.is_integer() and self.type.name not in ("scalar", "float"):
            return int(value)
        return value.strip().lower() if isinstance(value, str) else value

    def schema(self) -> Json:
        return _any_case(self.type.allowed())


class Text:
    def read(self, value: Any, path: str) -> str:
        _expect(value, str, path)
        return value

    def schema(self) -> Json:
        return {"type": "string"}


@dataclass(frozen=True)
class Opaque:
    """Checked by whoever uses it, since that depends on other fields."""

    types: tuple[str, ...]

    def read(self, value: Any, path: str) -> Any:
        return value

    def schema(self) -> Json:
        return {"type": list(self.types)}


@dataclass(frozen=True)
class ListOf:
    entry: JsonForm
    limit: int

    def read(self, value: Any, path: str) -> list[Any]:
        _expect(value, list, path)
        if len(value) > self.limit:
            raise PlacedError(f"{path}: there are {len(value)} entries; the limit is {self.limit}")
        return [self.entry.read(entry, f"{path}[{index}]") for index, entry in enumerate(value)]

    def schema(self) -> Json:
        return {"type": "array", "items": self.entry.schema(), "maxItems": self.limit}


@dataclass(frozen=True)
class Named:
    """An object whose keys are the user's."""

    entry: JsonForm
    limit: int

    def read(self, value: Any, path: str) -> Json:
        _expect(value, dict, path)
        if len(value) > self.limit:
            raise PlacedError(f"{path}: there are {len(value)} entries; the limit is {self.limit}")
        return {key: self.entry.read(entry, child(path, key)) for key, entry in value.items()}

    def schema(self) -> Json:
        return {"type": "object", "additionalProperties": self.entry.schema(), "maxProperties": self.limit}


@dataclass(frozen=True)
class Fields:
    required: Mapping[str, JsonForm] = field(default_factory=dict)
    optional: Mapping[str, JsonForm] = field(default_factory=dict)

    def read(self, value: Any, path: str) -> Json:
        _expect(value, dict, path)
        forms = {**self.required, **self.optional}
        for key in value:
            if key not in forms:
                cause = unknown("field", key, forms) if forms else "no fields are allowed here"
                raise PlacedError(f"{child(path, key)}: {cause}")
        for key in self.required:
            if key not in value:
                raise PlacedError(f"{path}: the field {key!r} is missing")
        return {key: forms[key].read(entry, child(path, key)) for key, entry in value.items()}

    def schema(self) -> Json:
        properties = {key: form.schema() for key, form in {**self.required, **self.optional}.items()}
        return {"type": "object", "properties": properties, "required": [*self.required], "additionalProperties": False}


@dataclass(frozen=True)
class Tagged:
    """An object whose other fields depend on the word in its `tag` field."""

    tag: str
    variants: Mapping[str, Fields]

    def _variant(self, word: str) -> Fields:
        fields = self.variants[word]
        return Fields({self.tag: Text(), **fields.required}, fields.optional)

    def read(self, value: Any, path: str) -> Json:
        _expect(value, dict, path)
        if self.tag not in value:
            raise PlacedError(f"{path}: the field {self.tag!r} is missing; it is one of: {', '.join(self.variants)}")
        word = JsonValue(OneOf(self.variants)).read(value[self.tag], child(path, self.tag))
        return self._variant(word).read(value, path) | {self.tag: word}

    def schema(self) -> Json:
        def having(*words: str) -> Json:
            return {"properties": {self.tag: JsonValue(OneOf(words)).schema()}, "required": [self.tag]}

        cases = [{"if": having(word), "then": self._variant(word).schema()} for word in self.variants]
        return {"type": "object", **having(*self.variants), "allOf": cases}


@dataclass(frozen=True)
class Shared:
    """A form that the JSON Schema spells out only once, under `name` in its definitions."""

    name: str
    form: JsonForm

    def read(self, value: Any, path: str) -> Any:
        return self.form.read(value, path)

    def schema(self) -> Json:
        return {"$ref": f"#/$defs/{self.name}"}
