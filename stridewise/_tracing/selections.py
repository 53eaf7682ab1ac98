"""Lets `y[mask] = np.log(x[mask])` and `x[mask].mean()` fuse.

The size of `x[mask]` depends on data, so gathering it ends a plan. That is put off. Element-wise work is done on all of
`x`, and the mask is applied by the assignment or the sum at the end. Any other use has NumPy gather the elements.
"""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._symbolic import same
from ..graph.expressions.calls import cast
from ..graph.expressions.tensors import Tensor
from ..graph.numpy_rules import translation_of
from ..graph.numpy_rules.elementwise import apply, where
from ..graph.numpy_rules.reductions import reduced
from ..graph.numpy_rules.registry import tensor_of
from ..primitives.dtypes import BOOL
from . import steps
from .arrays import TracedArray
from .scalars import TracedNumber, is_number

if TYPE_CHECKING:
    from .recording import TracedCall

_DEEPEST_MASK = 4
"""Masks that were computed apart, as in `x[x > 0] = x[x > 0] ** 2`, are compared this many operations deep."""


class Selection:
    """`whole[mask]`, where both have one shape."""

    def __init__(self, recording: "TracedCall", whole: Tensor, mask: Tensor) -> None:
        self._recording, self.whole, self.mask = recording, whole, mask

    def gathered(self) -> TracedArray:
        self._recording.check_open()
        operands = tuple([self._recording.array(each, False) for each in (self.whole, self.mask)])
        return steps.step(self._recording, operator.getitem, operands, {}, reason="it indexes with an array")


def _are_alike(a: Tensor, b: Tensor, depth: int = _DEEPEST_MASK) -> bool:
    """Whether they surely have the same elements."""
    if a is b or a.op != b.op or a.dtype != b.dtype or not same(a.shape, b.shape):
        return a is b
    if a.value is not None and b.value is not None:
        return not a.rank and a.value.tobytes() == b.value.tobytes()
    is_same_work = depth > 0 and 0 < len(a.inputs) == len(b.inputs) and same(a.params, b.params)
    return is_same_work and all([_are_alike(x, y, depth - 1) for x, y in zip(a.inputs, b.inputs)])


def _selection(thing: Any) -> Selection | None:
    return thing._selection if type(thing) is TracedArray else None


def _is_mask_of(key: Any, array: Any) -> bool:
    if type(key) is not TracedArray or type(array) is not TracedArray or key.dtype != BOOL:
        return False
    return array.ndim > 0 and key._view.shape == array._view.shape


def _on_all_elements(rule: Callable[..., Tensor], operands: tuple[Any, ...], mask: Tensor) -> Tensor | None:
    """None unless each operand is a single number, or is selected by that mask."""
    wholes: list[Any] = []
    for each in operands:
        if (selection := _selection(each)) and _are_alike(selection.mask, mask):
            wholes.append(selection.whole)
        elif type(each) is TracedArray and not selection and not each.ndim:
            wholes.append(each._tensor())
        elif is_number(each) or type(each) is TracedNumber:
            wholes.append(each)
        else:
            return None
    try:
        return rule(*wholes)
    except Exception:  # the usual way finds out why
        return None


def _folded(name: str, selection: Selection) -> Tensor | None:
    x, mask = selection.whole, selection.mask
    total = reduced("sum", where(mask, x, tensor_of(0, x.dtype)))
    if name == "sum":
        return total
    is_wide_float = x.dtype.kind == "f" and x.dtype.itemsize > 2  # NumPy sums any other in a wider type
    return cast(apply("divide", total, reduced("sum", mask)), x.dtype) if is_wide_float else None


def without_gathering(recording: "TracedCall", function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of a call that makes or uses a selection. NotImplemented if it is any other, or needs the elements."""
    if function is operator.getitem and _is_mask_of(args[1], args[0]):
        return TracedArray.selected(recording, Selection(recording, args[0]._tensor(), args[1]._tensor()))
    if function is operator.setitem and (value := _selection(args[2])):
        target, key, _ = args
        if not _is_mask_of(key, target) or not _are_alike(key._tensor(), value.mask):
            return NotImplemented
        return target._write(where(value.mask, tensor_of(value.whole, target.dtype), target._tensor()))
    first, translation = next(filter(None, map(_selection, args)), None), translation_of(function)
    if first is None or translation is None:
        return NotImplemented
    name = translation.name.rpartition(".")[2]
    if name in ("sum", "mean") and len(args) == 1 and not kwargs and (total := _folded(name, first)):
        return recording.array(recording.attributed(total, name), True, is_scalar=True)
    is_element_wise = function is operator.pow or (type(function) is np.ufunc and not function.signature)
    is_in_place = kwargs.keys() == {"out"} and kwargs["out"] is args[0] and _selection(args[0]) is first
    if not is_element_wise or (kwargs and not is_in_place):
        return NotImplemented
    whole = _on_all_elements(translation.rule, args, first.mask)
    if whole is None or (is_in_place and whole.dtype != first.whole.dtype):
        return NotImplemented
    result = Selection(recording, recording.attributed(whole, name), first.mask)
    if not is_in_place:
        return TracedArray.selected(recording, result)
    args[0]._selection = result
    return args[0]
