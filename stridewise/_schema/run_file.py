"""The form of a run file. Its operators come from the primitives' definitions. docs/cli.md describes it."""

import json
from collections.abc import Iterable
from typing import Any

from ..primitives import dtypes
from ..primitives.attributes import FLAG, NATURAL, POSITIVE, SIGNED, Attribute, Finite, Json, OneOf, Scalar
from ..primitives.post_ops import MAX_POST_OPS
from ..primitives.tensors import MAX_RANK
from .forms import Fields, JsonForm, JsonValue, ListOf, Named, Opaque, PlacedError, Shared, Tagged, Text
from .operators import OPERATORS, POST_OPS, Operator

FORMAT_VERSION = 1
MAX_ENTRIES = 10_000
"""Of resources, of operators and of commands."""
MODES = ("alone", "graph")
_MAX_TENSORS = 8 + MAX_POST_OPS


class _Version:
    def read(self, value: Any, path: str) -> int:
        if value != FORMAT_VERSION or value is True:
            raise PlacedError(
                f"{path}: this release reads run files of version {FORMAT_VERSION}, not {json.dumps(value)}"
            )
        return FORMAT_VERSION

    def schema(self) -> Json:
        return {"const": FORMAT_VERSION}


VERSION = _Version()
_NOTE = {"description": Text()}
_ELEMENT = Opaque(("number", "boolean", "string"))
_ELEMENTS = Opaque(("array", *_ELEMENT.types))
_DTYPE, _SHAPE = JsonValue(OneOf(dtypes.NAMES)), ListOf(JsonValue(NATURAL), MAX_RANK)
_TOLERANCE = JsonValue(Finite(minimum=0))

SOURCES: dict[str, JsonForm] = {
    "values": _ELEMENTS,
    "fill": _ELEMENT,
    "range": Fields(optional={"start": JsonValue(Scalar()), "step": JsonValue(Scalar())}),
    "random": Fields(optional={"seed": JsonValue(NATURAL), "low": JsonValue(Scalar()), "high": JsonValue(Scalar())}),
    "file": Text(),
}
_RESOURCE = Fields(optional={"shape": _SHAPE, "dtype": _DTYPE, **SOURCES, **_NOTE})

_QUANTIZED = Fields(
    {"scale": _ELEMENTS},
    {
        "zero_point": _ELEMENTS,
        "axis": JsonValue(SIGNED),
        "group_size": JsonValue(POSITIVE),
        "bits": JsonValue(POSITIVE),
    },
)
_DESCRIPTOR = Shared(
    "descriptor",
    Fields(
        optional={
            "shape": _SHAPE,
            "dtype": _DTYPE,
            "strides": ListOf(JsonValue(SIGNED), MAX_RANK),
            "offset": JsonValue(NATURAL),
            "constant": JsonValue(FLAG),
            "quantized": _QUANTIZED,
        }
    ),
)


def _attributes(attributes: Iterable[Attribute], required: bool) -> dict[str, JsonForm]:
    return {each.name: JsonValue(each.type) for each in attributes if each.required == required}


def _post_op(operator: Operator) -> Fields:
    """Its tensor is given as a name, for descriptors and bindings to use."""
    return Fields({each.name: Text() for each in operator.tensors}, _attributes(operator.attributes, required=False))


_POST_OP = Shared("post_op", Tagged("op", {name: _post_op(each) for name, each in POST_OPS.items()}))


def _operator(operator: Operator) -> Fields:
    attributes = Fields(_attributes(operator.attributes, True), _attributes(operator.attributes, False))
    optional: dict[str, JsonForm] = {
        "tensors": Named(_DESCRIPTOR, _MAX_TENSORS),
        "post_ops": ListOf(_POST_OP, MAX_POST_OPS),
    }
    optional |= {"mode": JsonValue(OneOf(MODES)), **_NOTE}
    if attributes.required:
        return Fields({"attributes": attributes}, optional)
    return Fields({}, {"attributes": attributes, **optional})


_COMMAND = Tagged(
    "command",
    {
        "dispatch": Fields({"operator": Text(), "bindings": Named(Text(), _MAX_TENSORS)}, _NOTE),
        "print": Fields({"resource": Text()}, _NOTE),
        "compare": Fields(
            {"resource": Text()}, {"with": Text(), "values": _ELEMENTS, "rtol": _TOLERANCE, "atol": _TOLERANCE, **_NOTE}
        ),
        "write": Fields({"resource": Text(), "file": Text()}, _NOTE),
    },
)

RUN_FILE = Fields(
    {"commands": ListOf(_COMMAND, MAX_ENTRIES)},
    {
        "$schema": Text(),
        "version": VERSION,
        "resources": Named(_RESOURCE, MAX_ENTRIES),
        "operators": Named(Tagged("op", {name: _operator(each) for name, each in OPERATORS.items()}), MAX_ENTRIES),
        **_NOTE,
    },
)


def json_schema() -> Json:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"A stridewise run file, version {FORMAT_VERSION}",
        **RUN_FILE.schema(),
        "$defs": {each.name: each.form.schema() for each in (_DESCRIPTOR, _POST_OP)},
    }
