"""Moves a reshape before the element-wise work that it follows, so that `(a * b).ravel().max()` is one cluster."""

from functools import partial

from ...._symbolic import same
from ...expressions.tensors import Tensor, in_order
from ...expressions.views import reshape
from ..rules import Readers, rewritten
from .members import folded_dims, is_member
from .walks import source_of


def _moved(wanted: set[Tensor], view: Tensor, readers: Readers) -> Tensor | None:
    """Only if it then copies nothing: all that the work reads must be single numbers, or inputs of its own size."""
    if view not in wanted:
        return None
    (x,) = view.inputs
    work = in_order([x], lambda each: not (is_member(each) and same(each.size, x.size) and folded_dims(each) is None))
    inner = Readers([each for tensor in work for each in tensor.inputs]) + Readers([x])
    if not work or any([readers[each] > inner[each] for each in work]):
        return None
    new: dict[Tensor, Tensor] = {}
    for each in inner.keys() - work:
        if same(each.size, 1):
            new[each] = reshape(each, ())
        elif same(each.size, x.size) and not each.inputs:
            new[each] = reshape(each, view.shape)
        else:
            return None
    for each in work:
        inputs = [new[operand] for operand in each.inputs]
        new[each] = Tensor(each.op, inputs, params=each.params, shape=view.shape, dtype=each.dtype)
    return new[x]


def reshaped_first(results: list[Tensor]) -> list[Tensor]:
    read = [source_of(each) for tensor in in_order(results) if is_member(tensor) for each in tensor.inputs]
    wanted = {each for each in read if each.op == "reshape"}
    return rewritten(results, {"reshape": partial(_moved, wanted)}) if wanted else results
