"""The matrices of Winograd's F(m x m, 3 x 3), derived from its interpolation points.

With them, m outputs of a 3-tap filter g on m + 2 inputs d are `output @ ((filter @ g) * (input @ d))`.
"""

import math
from fractions import Fraction
from functools import cache
from typing import NamedTuple

Matrix = list[list[Fraction]]

_ZERO = Fraction(0)
_POSITIVE_POINTS = {2: [Fraction(1)], 4: [Fraction(5, 8), Fraction(3, 2)]}
"""Used with their negatives, 0 and infinity. For F(4x4) these give a quarter of the error of the usual 1 and 2."""


class Transforms(NamedTuple):
    input: Matrix
    filter: Matrix
    output: Matrix


def _with_roots(roots: list[Fraction]) -> list[Fraction]:
    """The monic polynomial's coefficients, lowest first."""
    coefficients = [Fraction(1)]
    for root in roots:
        coefficients = [low - root * same for low, same in zip([_ZERO, *coefficients], [*coefficients, _ZERO])]
    return coefficients


@cache
def transforms(m: int) -> Transforms:
    """The points come in the order 0, then each positive one followed by its negative, then infinity."""
    points = [_ZERO] + [sign * point for point in _POSITIVE_POINTS[m] for sign in (1, -1)]
    others = [[other for other in points if other != point] for point in points]
    return Transforms(
        input=[[*_with_roots(rest), _ZERO] for rest in others] + [_with_roots(points)],
        filter=[[p**i / math.prod(p - o for o in rest) for i in range(3)] for p, rest in zip(points, others)]
        + [[_ZERO, _ZERO, Fraction(1)]],
        output=[[point**i for point in points] + [Fraction(i == m - 1)] for i in range(m)],
    )
