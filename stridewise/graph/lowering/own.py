"""The nodes that stridewise's own functions make when they are given a graph's values."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._symbolic import pinned
from ...primitives import dtypes
from ...primitives.definition import Definition, public_definitions
from ...primitives.post_ops import restored_form
from ...primitives.quantized import Scheme
from ..expressions.calls import describe
from ..expressions.tensors import Tensor, by_numpy, known
from ..model import NUMBER_LIKE, NUMPY_CALL, GraphError, Node
from ..numpy_like import mapped
from ..numpy_rules import NAMED, Untranslated
from ..numpy_rules.primitives import primitive
from ..numpy_rules.registry import dtype_of
from .registry import lowers


@lowers(NUMBER_LIKE)
def _number_like(like: Tensor, *, number: complex) -> Tensor:
    if not dtypes.can_store(np.asarray(number).dtype, dtypes.INT64 if like.dtype.kind == "u" else like.dtype):
        raise GraphError(f"the operand {number!r} does not fit the type of the others, {like.dtype}")
    return known(number, like.dtype)


_DEPENDS_ON_DATA = "the shape of its result depends on data, which only sw.compile allows"


def _called(function: Callable[..., Any], node: Node, inputs: Sequence[Any]) -> Any:
    """Wherever the node's arguments have the class `numpy.ndarray`, the next of `inputs` belongs."""
    given, stored = iter(inputs), (node.attributes["args"], node.attributes["kwargs"])
    args, kwargs = mapped(stored, lambda each: next(given) if each is np.ndarray else each)
    return function(*args, **kwargs)


def _in_numpy(*given: Any) -> Any:
    *arrays, node, shape = given
    result = np.asarray(_called(NAMED[node.attributes["function"]].function, node, arrays))
    if shape is not None and result.shape != shape:
        raise GraphError(_DEPENDS_ON_DATA)
    return result


@lowers(NUMPY_CALL)
def _numpy_call(*inputs: Tensor, node: Node, function: str, args: Any, kwargs: Any) -> Tensor:
    """What its rule does not cover is left to NumPy, which is first tried on zeros for the result's shape."""
    try:
        return _called(NAMED[function].rule, node, inputs)
    except (Untranslated, TypeError, OverflowError):
        zeros = [np.zeros(pinned(each.shape), each.dtype) if each.value is None else each.value for each in inputs]
        like = _in_numpy(*zeros, node, None)
        if not like.size and all([each.size for each in zeros]):  # as for a mask; no run would check an empty result
            raise GraphError(_DEPENDS_ON_DATA) from None
        return by_numpy(_in_numpy, inputs, like.shape, dtype_of(like.dtype), node, like.shape)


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
