"""Joins element-wise operations and reductions of any shape of graph into one call each.

`fusion.py` has made chains before. This pass takes in what a chain cannot hold: two computed operands, a value with
several readers, the terms of a reduction, slices and transposes in between, and several results. A cluster becomes a
call of the primitive "fused", or the post-ops of the product that it starts from.

| File | Holds |
|---|---|
| `members.py` | Which tensors can join, and their steps |
| `walks.py` | How a cluster's loops go over a tensor |
| `reshapes.py` | Moves other reshapes out of the way |
| `clusters.py` | Which tensors join which cluster |
| `spelling.py` | A cluster as a call |
"""

from functools import cache

from ....jit.isa import VECTOR_ISAS, host_runs
from ...expressions.tensors import Tensor, in_order
from .clusters import Clusterer
from .reshapes import reshaped_first
from .spelling import spelled


@cache
def _has_kernels() -> bool:
    """Without vector kernels the reference would run a cluster, where `jit:numba` runs its members."""
    return any(map(host_runs, VECTOR_ISAS))


def joined(results: list[Tensor]) -> list[Tensor]:
    # A loop's steps must stay together and in its turns, which clusters know nothing of.
    if not _has_kernels() or any([each.op == "in_turn" for each in in_order(results)]):
        return results
    ordered = in_order(results := reshaped_first(results))
    replaced = {old: new for cluster in Clusterer(ordered, results).clusters() for old, new in spelled(cluster).items()}
    results = [replaced.get(each, each) for each in results]
    stack, seen = list(results), set(results)
    while replaced and stack:
        if (tensor := stack.pop()).inputs:
            tensor.inputs = [replaced.get(each, each) for each in tensor.inputs]
            stack += [each for each in dict.fromkeys(tensor.inputs) if each not in seen]
            seen.update(tensor.inputs)
    return results
