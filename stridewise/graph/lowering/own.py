"""The nodes that stridewise's own functions make when they are given a graph's values."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...primitives import dtypes, memory
from ...primitives.definition import Definition, Operand, public_definitions
from ...primitives.errors import ScalarRangeError
from ...primitives.formulate import formulate
from ...primitives.post_ops import restored_form
from ...primitives.quantized import Scheme
from ..expressions.calls import Recipe, apply, describe, element_wise
from ..expressions.tensors import Tensor, known
from ..model import NUMBER_LIKE, GraphError
from .registry import lowers


def _typed(recipe: Recipe, tensors: Sequence[Tensor], numbers: dict[int, complex]) -> dict[int, Tensor]:
    """Python's numbers, by slot, in the types that they would take in an eager call."""
    operands = [Operand(memory.dense(each.shape, each.dtype)) for each in tensors]
    for slot, number in numbers.items():
        operands.insert(slot, Operand(memory.dense((), dtypes.parse(type(number), "a number")), weak=type(number)))
    problem, typed = formulate(recipe.signature(operands))[0], {}
    for slot, number in numbers.items():
        try:
            typed[slot] = known(number, problem.inputs[slot].dtype)
        except OverflowError:
            if slot not in problem.compared_inputs:
                raise ScalarRangeError(f"a Python integer is out of bounds for {problem.inputs[slot].dtype}") from None
            return _typed(recipe, tensors, numbers | {slot: math.inf if number.real > 0 else -math.inf})
    return typed


@lowers(NUMBER_LIKE)
def _number_like(like: Tensor, *, number: complex) -> Tensor:
    if not dtypes.can_store(np.asarray(number).dtype, dtypes.INT64 if like.dtype.kind == "u" else like.dtype):
        raise GraphError(f"the operand {number!r} does not fit the type of the others, {like.dtype}")
    return known(number, like.dtype)


def _primitive(
    definition: Definition,
    *inputs: Tensor | None,
    arguments: dict[str, Any],
    present: Sequence[bool],
    numbers: dict[int, complex],
    post_ops: Sequence[tuple[str, bool, tuple[Any, ...]]],
    schemes: Sequence[tuple[Any, ...] | None],
) -> Tensor:
    """`inputs` are the call's operands by slot, but for the Python scalars, which are among `numbers`."""
    forms = [restored_form(*each) for each in post_ops]
    recipe = describe(definition, [given or None for given in present], arguments)
    recipe = recipe._replace(post_ops=tuple(forms), schemes=tuple([each and Scheme(*each) for each in schemes]))  # type: ignore[misc]
    tensors: list[Any] = [each for each in inputs if each is not None]
    if numbers:
        for slot, number in _typed(recipe, tensors, numbers).items():
            tensors.insert(slot, number)
    return (element_wise if definition.primitive.broadcasts and not post_ops else apply)(recipe, tensors)


for _definition in public_definitions():
    lowers(f"sw.{_definition.name}")(partial(_primitive, _definition))
