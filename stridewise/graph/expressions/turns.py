"""Steps that repeat within one plan, each turn on the next entries along dim 0 of some tensors."""

from collections import defaultdict
from collections.abc import Sequence

from .tensors import Tensor, in_order

REPEATING = "repeated", "scan"


class Turns:
    """What is made of `each` of a tensor is computed in every turn. Only `joined` or `scan` may take it out."""

    def __init__(self, count: int) -> None:
        """It must be at least 1."""
        self.count = count

    def each(self, x: Tensor, group: int = 1) -> Tensor:
        """The next `group` entries with each turn. A dim of size 1 is broadcast."""
        return Tensor("in_turn", (x,), self, (group, *x.shape[1:]), x.dtype)

    def joined(self, part: Tensor) -> Tensor:
        """What `part` is in each turn, one after another."""
        return Tensor("repeated", (part,), self, (self.count * part.shape[0], *part.shape[1:]), part.dtype)

    def history(self, first: Tensor) -> Tensor:
        """For `scan`: `first`, and room for an entry from each turn. `each` of it is the entry of the turn before."""
        return Tensor("history", (first,), self, (self.count + 1, *first.shape[1:]), first.dtype)

    def scan(self, history: Tensor, following: Tensor) -> Tensor:
        """The history, once each turn has added `following` to it."""
        return Tensor("scan", (history, following), self, history.shape, history.dtype)


def hoist(results: Sequence[Tensor]) -> None:
    """Sees to it that what repeats is contiguous in `in_order(results)`.

    Whatever else the turns read becomes an input of the tensor that ends them, ahead of its last one.
    """
    turns_of: dict[Tensor, Turns] = {}
    outside: dict[Turns, list[Tensor]] = defaultdict(list)
    for tensor in in_order(results):
        if tensor.op in REPEATING:
            *others, last = tensor.inputs
            tensor.inputs = [*others, *dict.fromkeys(outside[tensor.params]), last]
            continue
        inherited = (turns_of[each] for each in tensor.inputs if each in turns_of)
        if turns := tensor.params if tensor.op == "in_turn" else next(inherited, None):
            turns_of[tensor] = turns
            outside[turns] += [each for each in tensor.inputs if each not in turns_of]
