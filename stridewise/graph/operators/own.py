"""The nodes that stridewise's own functions make when they are given a graph's values."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._functions import _PRIMITIVES
from ...primitives import dtypes, memory
from ...primitives.definition import Definition, Operand
from ...primitives.errors import ScalarRangeError
from ...primitives.formulate import formulate
from ...primitives.post_ops import Form
from ...primitives.quantized import Scheme
from ..calls import apply, describe, element_wise
from ..tensors import Tensor, known
from .registry import lowers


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
    forms = [Form(*each, tuple(map(type, each[2])) if each[0] == "clip" else ()) for each in post_ops]
    primitive = describe(definition, [given or None for given in present], arguments)
    primitive = primitive._replace(post_ops=tuple(forms), schemes=tuple([each and Scheme(*each) for each in schemes]))  # type: ignore[misc]
    tensors: list[Any] = [each for each in inputs if each is not None]
    if numbers:
        operands = [Operand(memory.dense(each.shape, each.dtype)) for each in tensors]
        for slot, number in numbers.items():
            operands.insert(slot, Operand(memory.dense((), dtypes.parse(type(number), "a number")), weak=type(number)))
        problem, _ = formulate(primitive.signature(operands))
        for slot, number in numbers.items():
            dtype = problem.inputs[slot].dtype
            try:
                tensors.insert(slot, known(np.array(number, dtype)))
            except OverflowError:
                raise ScalarRangeError(f"a Python integer is out of bounds for {dtype}") from None
    broadcasts = definition.primitive in ("binary", "where") and not post_ops
    return (element_wise if broadcasts else apply)(primitive, tensors)


for _definition, _ in _PRIMITIVES.values():
    lowers(f"sw.{_definition.name}")(partial(_primitive, _definition))
