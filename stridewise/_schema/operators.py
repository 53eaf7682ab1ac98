"""The operators by their public names, and their export. docs/operators.md describes the format."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import post
from .._functions.making import FUNCTIONS
from .._version import VERSION
from ..definitions.eltwise import ELTWISE
from ..dispatch.lists import LISTS
from ..primitives import dtypes
from ..primitives.attributes import FLAG, Attribute, Json
from ..primitives.definition import Definition, TensorParameter
from ..primitives.operations import BINARY_OPERATIONS

SCHEMA_VERSION = 1


class Operator(NamedTuple):
    function: Callable[..., Any]
    tensors: tuple[TensorParameter, ...]
    attributes: tuple[Attribute, ...]
    primitive: str = ""
    takes_quantized: bool = False


def _out(definition: Definition) -> TensorParameter:
    ranks = definition.out_ranks or definition.tensors[0].ranks
    return TensorParameter("out", definition.primitive.result_role, ranks, optional=True)


def _taken_by(name: str, *tensors: TensorParameter) -> tuple[TensorParameter, ...]:
    """A binary operation may take fewer types than `binary` does."""
    operation = BINARY_OPERATIONS.get(name)
    return tuple([each._replace(kinds=operation.kinds) for each in tensors]) if operation else tensors


OPERATORS = {
    name: Operator(
        function,
        (*_taken_by(name, *definition.tensors), _out(definition)),
        tuple([each for each in definition.attributes if each.name not in fixed]),
        definition.primitive.name,
        definition.takes_quantized,
    )
    for name, function, (definition, fixed) in sorted([(each.name, f, each) for f, each in FUNCTIONS.items()])
}

POST_OPS = {
    name: Operator(
        getattr(post, name), _taken_by(name, TensorParameter("tensor", "src1")), (Attribute("reverse", FLAG, False),)
    )
    if name in BINARY_OPERATIONS
    else Operator(getattr(post, name), ELTWISE[name].tensors[1:], ELTWISE[name].attributes)
    for name in sorted([*BINARY_OPERATIONS, *ELTWISE])
}


def _tensor(tensor: TensorParameter, quantizable: bool) -> Json:
    return {
        "name": tensor.name,
        "direction": "output" if tensor.name == "out" else "input",
        "role": tensor.role,
        "optional": tensor.optional,
        "dtypes": dtypes.names_of(tensor.kinds),
        "ranks": {"min": tensor.ranks[0], "max": tensor.ranks[-1]},
        "quantizable": quantizable,
    }


def _attribute(attribute: Attribute) -> Json:
    return {
        "name": attribute.name,
        "type": attribute.type.name,
        "required": attribute.required,
        "default": attribute.default,
        "allowed": attribute.type.allowed(),
        "type_from": list(attribute.type_from),
    }


def _entry(operator: Operator) -> Json:
    return {
        "summary": " ".join((inspect.getdoc(operator.function) or "").split()),
        "tensors": [_tensor(each, operator.takes_quantized and slot < 2) for slot, each in enumerate(operator.tensors)],
        "attributes": [*map(_attribute, operator.attributes)],
    }


def export() -> Json:
    return {
        "version": SCHEMA_VERSION,
        "stridewise": VERSION,
        "operators": {
            name: _entry(each)
            | {
                "takes_post_ops": True,
                "primitive": each.primitive,
                "implementations": [implementation.name for implementation in LISTS[each.primitive]],
            }
            for name, each in OPERATORS.items()
        },
        "post_ops": {name: _entry(each) for name, each in POST_OPS.items()},
    }
