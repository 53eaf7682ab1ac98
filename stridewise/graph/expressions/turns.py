"""Loops within one plan. A turn is one iteration, and works on the next entries along dim 0 of some tensors.

turns = Turns(x.shape[0])
y = turns.joined(f(turns.each(x)))    # y[i] = f(x[i])
"""

from collections import defaultdict
from collections.abc import Sequence

from .tensors import Tensor, in_order


class Turns:
    """One loop. Its body is all that is computed from `each(x)`. Values leave it only through `joined`."""

    def __init__(self, count: int) -> None:
        """`count` is the number of turns, and at least 1."""
        self.count = count

    def each(self, x: Tensor, group: int = 1) -> Tensor:
        """`x[i * group : (i + 1) * group]` in turn i. If `x` has only one entry, every turn gets that."""
        return Tensor("in_turn", (x,), params=self, shape=(group, *x.shape[1:]), dtype=x.dtype)

    def joined(self, part: Tensor) -> Tensor:
        """The values of `part` in all the turns, concatenated along dim 0."""
        shape = self.count * part.shape[0], *part.shape[1:]
        return Tensor("repeated", (part,), params=self, shape=shape, dtype=part.dtype)


def hoist(results: Sequence[Tensor]) -> None:
    """Makes `in_order(results)` list each loop's body in one piece, after all that the body reads from outside.

    Those outside tensors become extra inputs of the tensor that ends the loop. Its last input, the body, stays last.
    """
    turns_of: dict[Tensor, Turns] = {}
    outside: dict[Turns, list[Tensor]] = defaultdict(list)
    for tensor in in_order(results):
        if tensor.op == "repeated":
            *others, last = tensor.inputs
            tensor.inputs = [*others, *dict.fromkeys(outside[tensor.params]), last]
            continue
        inherited = (turns_of[each] for each in tensor.inputs if each in turns_of)
        if turns := tensor.params if tensor.op == "in_turn" else next(inherited, None):
            turns_of[tensor] = turns
            outside[turns] += [each for each in tensor.inputs if each not in turns_of]
