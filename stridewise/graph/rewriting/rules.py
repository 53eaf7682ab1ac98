"""Applies rules to a partition's expressions.

A rule gets a tensor, and returns a new one with the same values, or None. It changes no existing tensor's values, so
other readers of a pattern's intermediate results stay correct. Rules count readers only to avoid computing those twice.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from ..expressions.tensors import Tensor, in_order, unattributed

Readers = Counter[Tensor]
Rule = Callable[[Tensor, Readers], Tensor | None]


def _rebuilt(results: Sequence[Tensor], ordered: list[Tensor], replace: Callable[[Tensor], Tensor]) -> list[Tensor]:
    replaced: dict[Tensor, Tensor] = {}
    for tensor in ordered:
        tensor.inputs = [replaced.get(each, each) for each in tensor.inputs]
        if (new := replace(tensor)) is not tensor:
            replaced[tensor] = new
    return [replaced.get(each, each) for each in results]


def without_repeats(results: Sequence[Tensor]) -> list[Tensor]:
    """Computes equal expressions once."""
    seen: dict[Hashable, Tensor] = {}

    def first(tensor: Tensor) -> Tensor:
        return seen.setdefault((tensor.op, tensor.params, tensor.shape, *[x.identity for x in tensor.inputs]), tensor)

    return _rebuilt(results, in_order(results), first)


def rewritten(results: Sequence[Tensor], rules: dict[str, Rule]) -> list[Tensor]:
    """Applies the rules in one sweep from inputs to results. Each is keyed by the last operation of its pattern."""
    ordered = in_order(results)
    readers = Counter([*results, *[each for tensor in ordered for each in tensor.inputs]])

    def replace(old: Tensor) -> Tensor:
        new = rules[old.op](old, readers) if old.op in rules else None
        if new is None or not new.is_like(old):
            return old
        # The new tensors take over the nodes of those that they replace, and the counts of readers are updated.
        made = unattributed([new])
        kept = {each for tensor in made for each in tensor.inputs}
        covered = in_order([old], kept.__contains__) if made else []
        nodes = tuple(dict.fromkeys([node for tensor in covered for node in tensor.nodes or ()]))
        for tensor in made:
            tensor.nodes = nodes
        readers.update([each for tensor in made for each in tensor.inputs if each in made])
        readers[new] += readers[old]
        return new

    return _rebuilt(results, ordered, replace)
