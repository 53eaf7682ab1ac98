"""Calls of our own functions, whose operands may be Python numbers."""

import math
from collections.abc import Sequence
from typing import Any

from ...primitives import dtypes, memory
from ...primitives.definition import Operand
from ...primitives.errors import ScalarRangeError
from ...primitives.formulate import formulate
from ..expressions.calls import Recipe, apply, element_wise
from ..expressions.tensors import Tensor
from .registry import tensor_of, type_of


def _operand(given: Any) -> Operand:
    if type(kind := type_of(given)) is type:
        return Operand(memory.dense((), dtypes.parse(kind, "a number")), weak=kind)
    return Operand(memory.dense(tensor_of(given).shape, kind))  # type: ignore[arg-type]


def _typed(recipe: Recipe, given: Sequence[Any]) -> list[Tensor]:
    """Python's numbers get the types that they would take in an eager call."""
    operands, tensors = list(map(_operand, given)), []
    problem = formulate(recipe.signature(operands))[0]
    for slot, (each, operand) in enumerate(zip(given, operands)):
        try:
            tensors.append(tensor_of(each, problem.inputs[slot].dtype if operand.weak else None))
        except OverflowError:
            if slot not in problem.compared_inputs:
                raise ScalarRangeError(f"a Python integer is out of bounds for {problem.inputs[slot].dtype}") from None
            return _typed(recipe, [*given[:slot], math.inf if each.real > 0 else -math.inf, *given[slot + 1 :]])
    return tensors


def primitive(recipe: Recipe, operands: Sequence[Any]) -> Tensor:
    tensors = operands if all([type(each) is Tensor for each in operands]) else _typed(recipe, operands)
    broadcasts = recipe.definition.primitive.broadcasts and not recipe.post_ops
    return (element_wise if broadcasts else apply)(recipe, tensors)
