"""Turns a cluster into a call: of the primitive "fused", or of its product with further post-ops."""

from collections import Counter
from collections.abc import Sequence

from ....definitions.fused import FUSED
from ....primitives.operations import WITH_TENSOR
from ....primitives.post_ops import MAX_POST_OPS, PostOpForm
from ...expressions.calls import Recipe
from ...expressions.tensors import Tensor, unattributed
from .clusters import Cluster, Member
from .members import (
    Term,
    after_post_ops,
    as_stored,
    converted,
    is_astype,
    own_inputs,
    product_dtype,
    promotes_as_post_op,
    term_of,
)
from .walks import NestLoop, Visit, on_loops, rearranged


class _Terms:
    """Makes the terms of a cluster."""

    def __init__(self, cluster: Cluster, loops: Sequence[NestLoop | None]) -> None:
        self._loops, self._made = loops, dict[Visit, Term]()
        self._members = {each.visit: each for each in cluster.members}
        if product := cluster.product:
            tensor = product.visit.tensor
            self.own_value = Term(PostOpForm("product"), product_dtype(tensor))
            value = after_post_ops(self.own_value, tensor.params.post_ops, list(map(self.of, product.reads)))
            is_final = cluster.results[0].tensor is tensor and value.dtype == tensor.dtype
            self._made[product.visit] = value if is_final else as_stored(value, tensor.dtype)
        for member in reversed(cluster.members):  # each after those that it reads, so that `of` does not recurse deeply
            self.of(member.visit)

    def of(self, visit: Visit) -> Term:
        if visit not in self._made:
            member = self._members.get(visit)
            self._made[visit] = self._computed(member) if member else self._loaded(visit)
        return self._made[visit]

    def _computed(self, member: Member) -> Term:
        axes = tuple([axis for axis, loop in enumerate(self._loops) if loop in (member.folded or ())])
        return term_of(member.visit.tensor, [self.of(each) for each in member.reads], axes)

    def _loaded(self, visit: Visit) -> Term:
        tensor = on_loops(visit, self._loops)
        if tensor.scalar is None:
            return Term(PostOpForm("load"), tensor.dtype, tensor=tensor)
        return Term(PostOpForm("number", dtype=tensor.dtype, number=tensor.value.tobytes()), tensor.dtype)


def _in_order(results: Sequence[Term]) -> list[Term]:
    ordered: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in ordered:
            for each in term.arguments:
                visit(each)
            ordered[term] = None

    for result in results:
        visit(result)
    return list(ordered)


def _chain(first: Term, terms: list[Term]) -> list[tuple[Term, Term | None]]:
    """The terms that follow `first` as plain post-ops would, each with any tensor's term. Tiles can take some over."""
    readers, chain = Counter([each for term in terms for each in term.arguments]), list[tuple[Term, Term | None]]()
    while readers[first] == 1 and len(chain) < MAX_POST_OPS:
        term = next(each for each in terms if first in each.arguments)
        other = next((each for each in term.arguments if each is not first), None)
        is_plain = term.form.op in WITH_TENSOR and other and other.tensor and readers[other] == 1
        is_plain = is_plain and other and promotes_as_post_op(term.form.op, first, other)
        if term.form.op == "prelu" and term.arguments[0] is not first:
            break
        if not is_plain and (other or term.form.dtype is not None):
            break
        chain.append((first := term, other))
    return chain


def _post_ops(
    first: Term, terms: list[Term], chain: list[tuple[Term, Term | None]]
) -> tuple[list[PostOpForm], list[Tensor]]:
    """The forms for the `terms` after `first`, and the tensors that they read."""
    forms = [term.form._replace(reverse=other is term.arguments[0]) for term, other in chain]
    tensors = [other.tensor for _, other in chain if other and other.tensor]
    numbers = {first: 0} | {term: number for number, (term, _) in enumerate(chain, 1)}
    for term in [each for each in terms if each not in numbers and each not in [other for _, other in chain]]:
        numbers[term] = len(forms) + 1
        reads = tuple([numbers[term] - numbers[each] for each in term.arguments])
        forms.append(term.form._replace(reads=reads, is_chained=False))
        tensors += [term.tensor] if term.tensor else []
    return forms, tensors


def _with_product(cluster: Cluster, product: Member) -> list[tuple[Tensor, list[NestLoop | None]]]:
    tensor, loops = product.visit.tensor, [walk.loop for walk in product.visit.walks]
    maker, root = _Terms(cluster, loops), cluster.results[0]
    terms = _in_order([maker.of(root)])
    forms, tensors = _post_ops(maker.own_value, terms, _chain(maker.own_value, terms))
    inputs, recipe = [*tensor.inputs[: own_inputs(tensor)], *tensors], tensor.params._replace(post_ops=tuple(forms))
    result = Tensor("fused", inputs, params=recipe, shape=tensor.shape, dtype=root.tensor.dtype)
    result.note = tensor.note
    return [(result, loops)]


def _as_fused(cluster: Cluster) -> list[tuple[Tensor, list[NestLoop | None]]]:
    """The root is the call's result. Each further result is the tensor of a step "store"."""
    root, *further = cluster.results
    loops = [walk.loop for walk in root.walks]
    visits = [each for member in cluster.members for each in (member.visit, *member.reads)]
    loops += dict.fromkeys([x.loop for each in visits for x in each.walks if x.loop and x.loop not in root.loops])
    maker = _Terms(cluster, loops)
    stores = [Term(PostOpForm("store"), each.tensor.dtype, [maker.of(each)]) for each in further]
    # The stores' tensors are the call's last, and the root's value is that of its last step.
    before, last = [*[each.arguments[0] for each in stores], *stores], maker.of(root)
    if last.tensor or last in _in_order(before):
        last = converted("cast", last, root.tensor.dtype)
    terms = _in_order([*last.arguments, *before, last])
    first = next(each for each in terms if each.tensor)
    forms, tensors = _post_ops(first, terms, chain=[])
    recipe = Recipe(FUSED, (), (True,), tuple(forms))
    shapes = [tuple([x.size if x and x in each.loops else 1 for x in loops]) for each in cluster.results]
    assert first.tensor is not None
    result = Tensor("fused", [first.tensor, *tensors], params=recipe, shape=shapes[0], dtype=root.tensor.dtype)
    others = [
        Tensor("further", [result], params=index, shape=shape, dtype=visit.tensor.dtype)
        for index, (visit, shape) in enumerate(zip(further, shapes[1:]))
    ]
    return [(each, loops) for each in (result, *others)]


def spelled(cluster: Cluster) -> dict[Tensor, Tensor]:
    """The new tensor for each of the cluster's results. They read the old tensors that the cluster does not compute."""
    tensors = [each.visit.tensor for each in cluster.members[::-1]]
    # A lone member stays the call that it is, unless NumPy would run that.
    if len(tensors) + bool(cluster.product) == 1 and not any(map(is_astype, tensors)):
        return {}
    made = _with_product(cluster, cluster.product) if cluster.product else _as_fused(cluster)
    new = {
        visit.tensor: rearranged(tensor, loops, [walk.loop for walk in visit.walks])
        for visit, (tensor, loops) in zip(cluster.results, made)
    }
    tensors = [cluster.product.visit.tensor, *tensors] if cluster.product else tensors
    nodes = tuple(dict.fromkeys([node for each in tensors for node in each.nodes or ()]))
    for tensor in unattributed(new.values()):
        tensor.nodes = nodes
    return new
