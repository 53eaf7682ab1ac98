"""Decides which tensors are computed by which cluster, in one sweep from the results back to the inputs.

A tensor joins the clusters of its readers if it can. Otherwise it is the *root* of a new cluster, and is in memory.
Each cluster has a *depth*, and whatever it reads from memory has a greater one. So clusters of one depth never depend
on each other and can be merged, and a cluster can store a member for readers of a lesser depth.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...._symbolic import same
from ....primitives.fusion import MAX_STEPS
from ....primitives.post_ops import MAX_POST_OPS
from ....primitives.tensors import MAX_RANK
from ...expressions.tensors import Tensor
from .members import COSTLY, cost_of, folded_dims, is_member, is_product, most_steps, own_inputs
from .walks import LoopNames, NestLoop, Visit, Walk, is_seen_through, of_operand, source_of, through_views

_MOST_REPEATS = 4
"""Of a value that is larger than all that it is made from. Storing that would take memory that nothing else needs."""
_MOST_REDUCTIONS_IN_TURN = 4
"""Each computes its terms from the inputs again, so a long series, as in an iteration, would take quadratic time."""


class Member(NamedTuple):
    visit: Visit
    reads: list[Visit]
    """One for each input. A product has them only for its post-ops."""
    folded: frozenset[NestLoop] | None
    """For a reduction."""


@dataclass(eq=False)
class Cluster:
    depth: int
    results: list[Visit]
    """What it leaves in memory. The first is its root."""
    members: list[Member] = field(default_factory=list)
    product: Member | None = None
    """The one whose post-ops the members are to be."""
    loads: set[Visit] = field(default_factory=set)
    """What its members read and it does not compute, so far."""
    folded: frozenset[NestLoop] = frozenset()
    """The loops of its reductions."""
    steps: int = 0
    merged_into: Cluster | None = None

    @property
    def final(self) -> Cluster:
        cluster = self
        while cluster.merged_into:
            cluster = cluster.merged_into
        return cluster


class _Use(NamedTuple):
    cluster: Cluster
    visit: Visit
    context: frozenset[NestLoop]
    """The loops that run where it is read. It is broadcast along those that it lacks."""
    reductions: int = 0
    """The most that lie, one after the other, between this reading and the cluster's results."""


class _Ancestry(NamedTuple):
    """Of a tensor and of the members that it is made from."""

    cost: int = 0
    """Up to the reductions."""
    is_enlarged: bool = False
    """Whether all that they read from memory is smaller than it."""
    has_product: bool = False
    has_reduction: bool = False


def _fits(loads: set[Visit], steps: int, results: int) -> bool:
    tensors = sum([each.tensor.scalar is None for each in loads]) + results
    return tensors <= MAX_POST_OPS and steps + len(loads) + results <= MAX_STEPS


def _rank_fits(cluster: Cluster, folded: frozenset[NestLoop]) -> bool:
    """Its call has the dims of its root, and one for each loop that is folded."""
    return cluster.results[0].tensor.rank + len(folded) <= MAX_RANK


def _fit_together(first: Cluster, second: Cluster) -> bool:
    if first is second:
        return True
    results, folded = len(first.results) + len(second.results), first.folded | second.folded
    ranks_fit = _rank_fits(first, folded) and _rank_fits(second, folded)
    return ranks_fit and _fits(first.loads | second.loads, first.steps + second.steps, results)


def _merge(cluster: Cluster, other: Cluster) -> None:
    """Only if one root has all the loops of the other. That becomes the root of both."""
    mine, others = cluster.results[0].loops, other.results[0].loops
    if cluster is not other and (mine <= others or mine >= others):
        cluster.results = cluster.results + other.results if mine >= others else other.results + cluster.results
        cluster.members += other.members
        cluster.loads |= other.loads
        cluster.folded |= other.folded
        cluster.steps += other.steps
        other.merged_into = cluster


class Clusterer:
    def __init__(self, ordered: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        self._ordered, self._names, self._clusters = ordered, LoopNames(), list[Cluster]()
        self._members = set(filter(is_member, ordered))
        self._uses: dict[Tensor, list[_Use]] = defaultdict(list)
        self._needed_at = dict.fromkeys(results, 0)
        """For a tensor that some reader wants in memory, the least depth at which it can be computed."""
        self._ancestry: dict[Tensor, _Ancestry] = defaultdict(_Ancestry)
        for tensor in ordered:
            self._ancestry[tensor] = self._trace_back(tensor)

    def _trace_back(self, tensor: Tensor) -> _Ancestry:
        if tensor not in self._members:
            return _Ancestry(has_product=is_product(tensor))
        before, reduces = [self._ancestry[source_of(each)] for each in tensor.inputs], folded_dims(tensor) is not None
        pairs = zip(tensor.inputs, before)
        return _Ancestry(
            cost=0 if reduces else min(MAX_STEPS, cost_of(tensor) + sum([each.cost for each in before])),
            is_enlarged=not reduces and all([each.is_enlarged or not same(x.size, tensor.size) for x, each in pairs]),
            has_product=any([each.has_product for each in before]),
            has_reduction=reduces or any([each.has_reduction for each in before]),
        )

    def clusters(self) -> list[Cluster]:
        for tensor in reversed(self._ordered):
            if tensor in self._uses or tensor in self._needed_at:  # a view that clusters see through may be neither
                self._place(tensor)
        for tensor in [each for each in self._uses if not each.inputs and each.value is None]:
            self._merged_uses(tensor)
        return [each for each in self._clusters if not each.merged_into]

    def _need(self, tensors: Sequence[Tensor], depth: int) -> None:
        for each in tensors:
            self._needed_at[each] = max(depth, self._needed_at.get(each, 0))

    def _place(self, tensor: Tensor) -> None:
        uses, needed_at = self._merged_uses(tensor), self._needed_at.get(tensor)
        if tensor in self._members and uses and self._join(tensor, uses, needed_at):
            return
        depth = max([needed_at or 0, *[use.cluster.depth + 1 for use in uses]])
        if tensor in self._members or is_product(tensor):
            use = uses[0] if len(uses) == 1 and needed_at is None and self._can_start(uses[0]) else None
            if use is None:
                self._clusters.append(cluster := Cluster(depth, [self._names.whole(tensor)]))
                use = _Use(cluster, cluster.results[0], cluster.results[0].loops)
            self._add(use, self._member(use))
        else:
            self._need(tensor.inputs, depth + (not is_seen_through(tensor)))

    def _merged_uses(self, tensor: Tensor) -> list[_Use]:
        """The distinct ones, after merging the clusters that can share one."""
        latest: dict[tuple[int, Visit], Cluster] = {}
        for cluster, visit, context, _ in self._uses.get(tensor, ()):
            # A broadcast tensor in memory is cheap to read twice, and a product's post-ops have just one result.
            if (visit.loops == context or tensor in self._members) and not cluster.final.product:
                earlier = latest.setdefault((cluster.depth, visit), cluster).final
                if _fit_together(earlier, cluster.final):
                    _merge(earlier, cluster.final)
                else:
                    latest[cluster.depth, visit] = cluster
        distinct: dict[tuple[Cluster, Visit], _Use] = {}
        for use in self._uses.get(tensor, ()):
            key = use.cluster.final, use.visit
            like = distinct.get(key, use)
            distinct[key] = _Use(*key, like.context | use.context, max(like.reductions, use.reductions))
        return list(distinct.values())

    def _join(self, tensor: Tensor, uses: list[_Use], needed_at: int | None) -> bool:
        """Has its readers' clusters compute it, if they can."""
        ancestry, repeats = self._ancestry[tensor], len(uses) - 1
        can_repeat = ancestry.cost and (
            repeats * ancestry.cost <= COSTLY or (ancestry.is_enlarged and repeats < _MOST_REPEATS)
        )
        if needed_at is None and (not repeats or can_repeat):
            members = list(map(self._member, uses))
            if all([self._admits(use, members) for use in uses]):
                for use, member in zip(uses, members):
                    self._add(use, member)
                return True
        depth = max([use.cluster.depth for use in uses])
        use, *others = [use for use in uses if use.cluster.depth == depth]
        if others or depth < (needed_at or 0) or use.cluster.product or not use.visit.is_whole:
            return False
        if self._follows_product(use.cluster) or not self._admits(use, [member := self._member(use)], stored=True):
            return False
        self._add(use, member)
        use.cluster.results.append(use.visit)
        return True

    def _follows_product(self, cluster: Cluster) -> bool:
        return self._ancestry[cluster.results[0].tensor].has_product

    def _admits(self, use: _Use, members: list[Member], stored: bool = False) -> bool:
        """`members` are all that the tensor is to be. Several may go to one cluster."""
        cluster, tensor = use.cluster, use.visit.tensor
        member = next(each for each in members if each.visit is use.visit)
        loads = (cluster.loads - {use.visit}).union(*[each.reads for each in members])
        if not _fits(loads, cluster.steps + len(members) * most_steps(tensor), len(cluster.results) + stored):
            return False
        if not _rank_fits(cluster, cluster.folded.union(*[each.folded or () for each in members])):
            return False
        if member.folded is not None and use.reductions >= _MOST_REDUCTIONS_IN_TURN:
            return False
        spread = use.context - use.visit.loops
        if member.folded is not None and (cluster.product or not spread <= member.folded):
            return False  # its rows are not those that the cluster is working on
        if not spread:
            return True
        # A product's epilogue would compute it again for every element. The primitive "fused" would not.
        ancestry = self._ancestry[tensor]
        return not cluster.product and (
            not self._follows_product(cluster) or (ancestry.has_reduction and ancestry.has_product)
        )

    def _can_start(self, use: _Use) -> bool:
        """Whether the cluster can be the post-ops of this tensor."""
        cluster, tensor = use.cluster, use.visit.tensor
        if tensor in self._members or cluster.product or len(cluster.results) > 1 or not use.visit.is_whole:
            return False
        if any([each.folded is not None for each in cluster.members]) or use.visit.loops != cluster.results[0].loops:
            return False
        return _fits(cluster.loads.union(self._member(use).reads), cluster.steps + most_steps(tensor), 1)

    def _member(self, use: _Use) -> Member:
        tensor, walks = use.visit
        dims, first = folded_dims(tensor), 0 if tensor in self._members else own_inputs(tensor)
        if dims is None:
            return Member(use.visit, [through_views(of_operand(use.visit, x)) for x in tensor.inputs[first:]], None)
        (x, *operands), loops = tensor.inputs, list[NestLoop | None](use.visit.loops)
        kept = iter([walk for dim, walk in enumerate(walks) if tensor.rank < x.rank or dim not in dims])
        for dim in dims:
            loops.append(self._names.new(x.shape[dim], loops, preferred=use.context))
        new = dict(zip(dims, loops[len(use.visit.loops) :]))
        terms = Visit(x, tuple([Walk(new[dim]) if dim in dims else next(kept) for dim in range(x.rank)]))
        reads = [terms, *[of_operand(use.visit, each) for each in operands]]
        return Member(use.visit, list(map(through_views, reads)), frozenset(filter(None, new.values())))

    def _add(self, use: _Use, member: Member) -> None:
        cluster, tensor = use.cluster, use.visit.tensor
        if tensor in self._members:
            cluster.members.append(member)
        else:
            cluster.product = member
            self._need(tensor.inputs[: own_inputs(tensor)], cluster.depth + 1)
        cluster.loads = (cluster.loads - {use.visit}).union(member.reads)
        cluster.folded = cluster.folded.union(member.folded or ())
        cluster.steps += most_steps(tensor)
        reductions = use.reductions + (member.folded is not None)
        for slot, read in enumerate(member.reads):
            context = use.context if slot or member.folded is None else use.visit.loops | member.folded
            self._uses[read.tensor].append(_Use(cluster, read, context, reductions))
