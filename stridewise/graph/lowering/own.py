"""The nodes that stridewise's own functions make when they are given a graph's values."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...primitives import dtypes
from ...primitives.definition import Definition, public_definitions
from ...primitives.post_ops import restored_form
from ...primitives.quantized import Scheme
from ..expressions.calls import describe
from ..expressions.tensors import Tensor, known
from ..model import NUMBER_LIKE, NUMPY_CALL, GraphError
from ..numpy_like import mapped
from ..numpy_rules import NAMED
from ..numpy_rules.primitives import primitive
from .registry import lowers


@lowers(NUMBER_LIKE)
def _number_like(like: Tensor, *, number: complex) -> Tensor:
    if not dtypes.can_store(np.asarray(number).dtype, dtypes.INT64 if like.dtype.kind == "u" else like.dtype):
        raise GraphError(f"the operand {number!r} does not fit the type of the others, {like.dtype}")
    return known(number, like.dtype)


@lowers(NUMPY_CALL)
def _numpy_call(*inputs: Tensor, function: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wherever the arguments have the class `numpy.ndarray`, the next of `inputs` belongs."""
    given = iter(inputs)
    args, kwargs = mapped((args, kwargs), lambda each: next(given) if each is np.ndarray else each)
    return NAMED[function].rule(*args, **kwargs)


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
    for slot, number in numbers.items():
        tensors.insert(slot, number)
    return primitive(recipe, tensors)


for _definition in public_definitions():
    lowers(f"sw.{_definition.name}")(partial(_primitive, _definition))
