"""Einstein summation, as a cheap sequence of products of two tensors."""

import math
import re
import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..._symbolic import same, traced_values
from ...definitions.matmul import MATMUL
from ...primitives import dtypes
from ...primitives.layout import broadcast
from ..model import GraphError
from .calls import call, cast, multiply, reduce, widened
from .tensors import Tensor
from .views import Span, reshape, sliced, transpose

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_MOST_OPERANDS, _MOST_SEARCHED = 64, 5
"""Up to the second, every order is tried. Beyond it the order is chosen greedily."""


class _Factor(NamedTuple):
    tensor: Tensor
    labels: str
    """A letter for each dim."""

    def arranged(self, *groups: str) -> Tensor:
        """With a dim for each group of labels, which has size 1 if the factor has none of them."""
        dims = [[self.labels.index(label) for label in group if label in self.labels] for group in groups]
        moved = transpose(self.tensor, [dim for group in dims for dim in group])
        return reshape(moved, [math.prod([self.tensor.shape[dim] for dim in group]) for group in dims])

    def without(self, labels: str, tensor: Tensor) -> "_Factor":
        """`tensor` is this one with a size of 1 for those labels."""
        kept = [dim for dim, label in enumerate(self.labels) if label not in labels]
        return _Factor(
            reshape(tensor, [tensor.shape[dim] for dim in kept]), "".join([self.labels[dim] for dim in kept])
        )

    def summed_but(self, kept: str) -> "_Factor":
        dims = [dim for dim, label in enumerate(self.labels) if label not in kept]
        if not dims:
            return self
        total = reduce("max" if self.tensor.dtype == dtypes.BOOL and self.tensor.size else "sum", self.tensor, dims)
        return self.without("".join([self.labels[dim] for dim in dims]), total)


def _parsed(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with unused letters in the place of each "..."."""
    text = equation.replace(" ", "")
    terms, arrow, result = text.partition("->")
    if len(ranks) > _MOST_OPERANDS:
        raise GraphError(f"einsum takes at most {_MOST_OPERANDS} operands, not {len(ranks)}")
    if terms.count(",") + 1 != len(ranks):
        raise GraphError(f"the subscripts {equation!r} are for {terms.count(',') + 1} operands, not {len(ranks)}")
    if bad := [each for each in (*terms.split(","), result) if len(each) > 256 or not re.fullmatch(_TERM, each)]:
        raise GraphError(f"{bad[0]!r} in the subscripts {equation!r} is not letters with at most one '...'")
    if not arrow:
        result = "..." + "".join(sorted([label for label in terms if label.isalpha() and terms.count(label) == 1]))
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(terms.split(","), ranks)]
    for slot, (term, count) in enumerate(zip(terms.split(","), counts)):
        if count < 0 or (count and "..." not in term):
            raise GraphError(f"operand {slot} has {ranks[slot]} dims, which do not fit the subscripts {term!r}")
    spare = "".join([each for each in string.ascii_letters if each not in text])[: max(counts)]
    if len(spare) < max(counts):
        raise GraphError(f"the subscripts {equation!r} stand for more than {len(string.ascii_letters)} dims")
    if spare and "..." not in result:
        raise GraphError(f"the result of {equation!r} needs '...' for the dims that the operands have there")
    if bad := [label for label in result if label != "." and (label not in terms or result.count(label) > 1)]:
        raise GraphError(f"the result of {equation!r} has {bad[0]!r} twice, or though no operand has it")
    spelled = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms.split(","), counts)]
    return spelled, result.replace("...", spare)


def _diagonals(factor: _Factor) -> _Factor:
    """With each label once."""
    x, labels = factor
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            others, size = [dim for dim in range(x.rank) if dim not in (first, second)], x.shape[first]
            if x.shape[second] != size:
                raise GraphError(f"dims {first} and {second} of shape {x.shape} have no diagonal")
            squares = reshape(transpose(x, [*others, first, second]), [*[x.shape[dim] for dim in others], size * size])
            diagonal = sliced(squares, {len(others): Span(0, size, size + 1)})
            return _diagonals(_Factor(diagonal, "".join([labels[dim] for dim in others]) + label))
    return factor


def _sizes(factors: Sequence[_Factor]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for slot, (x, labels) in enumerate(factors):
        for label, size in zip(labels, x.shape):
            if (joint := broadcast((sizes.get(label, 1),), (size,))) is None:
                raise GraphError(
                    f"operand {slot} of shape {x.shape} has {size} where an earlier one has {sizes[label]}"
                )
            (sizes[label],) = joint
    return sizes


def _rough(size: int) -> int:
    """The next power of two. The plan then serves the sizes for which that is the same."""
    power = 1 << max(0, traced_values(size) - 1).bit_length()
    bool(size <= power and (power == 1 or size > power // 2))  # leaves guards
    return power


def _order(factors: Sequence[_Factor], wanted: str, sizes: dict[str, int]) -> list[tuple[int, ...]]:
    """Which factors to multiply in each turn. Those leave the list, and their product goes to its end."""
    if len(factors) < 3:
        return [tuple(range(len(factors)))]
    rough = {label: _rough(size) for label, size in sizes.items()}
    shapes = [[rough[label] for label in each.labels] for each in factors]
    empty = [as_strided(np.empty(1, bool), shape, [0] * len(shape)) for shape in shapes]
    search = "optimal" if len(factors) <= _MOST_SEARCHED else "greedy"
    equation = f"{','.join([each.labels for each in factors])}->{wanted}"
    return np.einsum_path(equation, *empty, optimize=(search, 2**62))[0][1:]


def _product(a: _Factor, b: _Factor, later: str) -> _Factor:
    """Keeps the labels that are in `later`, in that order as far as that is free."""
    a, b = a.summed_but(later + b.labels), b.summed_but(later + a.labels)
    kept = [label for label in dict.fromkeys(later) if label in a.labels + b.labels]
    if kept and kept[-1] not in b.labels:
        a, b = b, a
    batch, rows, columns = (
        "".join([label for label in kept if (label in a.labels, label in b.labels) == sides])
        for sides in ((True, True), (True, False), (False, True))
    )
    depth = "".join([label for label in a.labels if label not in kept])
    if not depth or not (rows or columns):  # it reuses nothing that it reads, so a tile would gain nothing
        labels = "".join(kept) + depth
        terms = multiply(widened(a.arranged(*labels)), widened(b.arranged(*labels)))
        return _Factor(terms, labels).summed_but(later)
    product = call(MATMUL, a.arranged(*batch, rows, depth), b.arranged(*batch, depth, columns))
    sizes = dict(zip(a.labels + b.labels, a.tensor.shape + b.tensor.shape))
    labels = batch + rows + columns
    return _Factor(reshape(cast(product, a.tensor.dtype), [sizes[label] for label in labels]), labels)


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """As `numpy.einsum`."""
    terms, wanted = _parsed(equation, [each.rank for each in operands])
    dtype = operands[0].dtype
    for each in operands:
        dtype = dtypes.resolve(np.maximum, dtype, each.dtype)[-1]
    working = dtypes.widened(dtype) if len(operands) > 2 else dtype
    factors = [_diagonals(_Factor(cast(x, working), labels)) for x, labels in zip(operands, terms)]
    sizes = _sizes(factors)
    for slot, factor in enumerate(factors):  # a factor does not vary with a label along which it is broadcast
        pairs = zip(factor.labels, factor.tensor.shape)
        spread = "".join([label for label, size in pairs if same(size, 1) and not same(sizes[label], 1)])
        factors[slot] = factor.without(spread, factor.tensor)
    for slots in _order(factors, wanted, sizes):
        product, *others = [factors.pop(slot) for slot in sorted(slots, reverse=True)][::-1]
        while others:
            other = others.pop()
            needed = wanted + "".join([each.labels for each in factors + others])
            kept = "".join([label for label in product.labels + other.labels if label in needed])
            product = _product(product, other, kept if factors or others else wanted)
        factors.append(product)
    return cast(factors[0].summed_but(wanted).arranged(*wanted), dtype)
