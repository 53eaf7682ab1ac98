"""Finds the changes to a partition's inputs that can be computed straight into them, with no temporary."""

from collections.abc import Iterator, Sequence

from ..expressions.calls import Recipe
from ..expressions.tensors import Tensor
from ..expressions.views import VIEWS, behind_views


def direct_write_backs(ordered: Sequence[Tensor], results: Sequence[Tensor]) -> Iterator[Tensor]:
    """Those whose input no step reads after the one that computes the new part. That step itself may."""
    changes = [each for each in ordered if each.op == "write_back"]
    if not changes:
        return
    numbers = {tensor: number for number, tensor in enumerate(ordered)}
    readers = [each for each in ordered if each.op not in (*VIEWS, "write_back")]
    last_read = {behind_views(each): numbers[tensor] for tensor in readers for each in tensor.inputs}
    # These are copied when all else has been done.
    last_read |= {behind_views(each): len(ordered) for each in (*results, *[change.inputs[1] for change in changes])}
    for change in changes:
        x, maker = change.inputs[0], behind_views(change.inputs[1])
        maker = maker.inputs[0] if maker.op == "further" else maker
        if x not in last_read or (type(maker.params) is Recipe and last_read[x] <= numbers[maker]):
            yield change
