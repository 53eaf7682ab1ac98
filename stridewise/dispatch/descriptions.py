"""A signature as a pickle holds it: in the words of the public functions, with nothing that depends on the CPU."""

from typing import Any

from ..primitives.attributes import unparsed
from ..primitives.definition import DEFINITIONS, Operand
from ..primitives.formulate import Signature
from ..primitives.post_ops import restored_form
from ..primitives.quantized import Scheme


def describe(signature: Signature) -> dict[str, Any]:
    """Attributes and tensors go by name, so that a later release can add some."""
    definition, attributes, present, post_ops, operands, out, schemes = signature
    return {
        "function": definition.name,
        "attributes": {each.name: unparsed(each, value) for each, value in zip(definition.attributes, attributes)},
        "tensors": [each.name for each, given in zip(definition.tensors, present) if given],
        "post_ops": [form.stored for form in post_ops],
        "operands": [(each.desc, each.constant, each.weak) for each in operands],
        "out": out,
        "quantized": [each and (each.axis, each.group_size, each.bits, each.has_zero_point) for each in schemes],
    }


def signature_of(description: dict[str, Any]) -> Signature:
    definition, given = DEFINITIONS[description["function"]], description["attributes"]
    return Signature(
        definition=definition,
        attributes=tuple([each.parse(given.get(each.name, each.default), each.name) for each in definition.attributes]),
        present=tuple([each.name in description["tensors"] for each in definition.tensors]),
        post_ops=tuple([restored_form(*each) for each in description["post_ops"]]),
        operands=tuple([Operand(*each) for each in description["operands"]]),
        out=description["out"],
        schemes=tuple([each and Scheme(*each) for each in description["quantized"]]),
    )
