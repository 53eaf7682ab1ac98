"""A signature as a pickle holds it: in the words of the public functions, with nothing that depends on the CPU."""

from typing import Any

from ..primitives import attention, binary, conv, eltwise, matmul, normalization, pooling, reduce
from ..primitives.attributes import Bound
from ..primitives.definition import Definition, Operand
from ..primitives.formulate import Signature
from ..primitives.post_ops import restored_form
from ..primitives.quantized import Scheme

_DEFINITIONS = eltwise.ELTWISE | {
    each.name: each
    for module in (attention, binary, conv, eltwise, matmul, normalization, pooling, reduce)
    for each in vars(module).values()
    if isinstance(each, Definition)
}


def describe(signature: Signature) -> dict[str, Any]:
    """Attributes and tensors go by name, so that a later release can add some."""
    definition, attributes, present, post_ops, operands, out, schemes = signature
    return {
        "function": definition.name,
        "attributes": {
            each.name: value[0] if isinstance(each.type, Bound) else value
            for each, value in zip(definition.attributes, attributes)
        },
        "tensors": [each.name for each, given in zip(definition.tensors, present) if given],
        "post_ops": [(form.op, form.reverse, form.parameters) for form in post_ops],
        "operands": [(each.desc, each.constant, each.weak) for each in operands],
        "out": out,
        "quantized": [each and (each.axis, each.group_size, each.bits, each.has_zero_point) for each in schemes],
    }


def signature_of(description: dict[str, Any]) -> Signature:
    definition, given = _DEFINITIONS[description["function"]], description["attributes"]
    return Signature(
        definition,
        tuple([each.parse(given.get(each.name, each.default), each.name) for each in definition.attributes]),
        tuple([each.name in description["tensors"] for each in definition.tensors]),
        tuple([restored_form(*each) for each in description["post_ops"]]),
        tuple([Operand(*each) for each in description["operands"]]),
        description["out"],
        tuple([each and Scheme(*each) for each in description["quantized"]]),
    )
