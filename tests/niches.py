"""Finds out which families, dtypes and sizes to offer an implementation, by asking what it takes."""

from functools import cache
from random import Random

from battery import takes
from cases import plain_case
from families import FAMILIES, QUANTIZED, Sizes, one_in
from helpers import DTYPES

LARGE = {
    "matmul": (260, 400, 700),
    "conv": (44, 100, 70),
    "conv_transpose": (24, 50, 70),
    "conv_data": (24, 50, 70),
    "conv_transpose_data": (24, 50, 70),
    "conv_weights": (90, 80, 50),
    "conv_transpose_weights": (50, 50, 70),
    "pooling": (44, 100, 1),
    "pooling_backward": (44, 100, 1),
    "group_norm": (60, 130, 1),
    "batch_norm": (60, 130, 1),
    "batch_statistics": (60, 130, 1),
    **{f"{kind}_norm_backward_{part}": (60, 130, 1) for kind in ("group", "batch") for part in ("data", "weights")},
    "embedding_backward": (300, 400, 900),
    "grid_sample": (40, 12, 30),
    "resize": (60, 20, 40),
    "take": (100, 200, 300),
    "top_k": (100, 400, 1),
    "attention": (200, 900, 80),
    "attention_backward": (200, 300, 80),
    "rnn": (20, 150, 60),
}
"""The most rows, columns and depth of a large problem, where they are not those of element-wise work."""


@cache
def suits(target, family, dtype, turned):
    """Whether the target takes a fair part of a family."""
    cases = (plain_case(Random(i), family, Sizes(9, 20 + i, 24 + i), dtype, turned) for i in range(6))
    return sum(takes(target, case) for case in cases) >= 2


def welcome(target, family, dtype):
    return any(suits(target, family, dtype, turned) for turned in (True, False))


def usual_dtype(target, family):
    return next((dtype for dtype in ("float32", "int8", "bfloat16") if welcome(target, family, dtype)), None)


def fitting(target, family, dtype):
    """`dtype` if the target takes the family in it, or else one in which it does."""
    return dtype if welcome(target, family, dtype) else usual_dtype(target, family)


@cache
def niche(target):
    """The families and the dtypes that suit the target in some layout, the most used first."""
    families = [family for family in FAMILIES[target.primitive] if usual_dtype(target, family)]
    assert families, f"nothing in families.py suits {target}"
    dtypes = dict.fromkeys(("float32", "float64", "int8", "bfloat16", *DTYPES))
    return families, [dtype for dtype in dtypes if welcome(target, families[0], dtype)]


def small_sizes(random):
    def size(limit):
        return 0 if one_in(random, 40) else random.randint(1, limit)

    return Sizes(max(1, size(30)), size(70), size(40), random.randint(1, 7))


def large_sizes(random, primitive):
    rows, columns, depth = LARGE.get(primitive, (400, 900, 1))
    return Sizes(*(random.randint(limit // 2 + 1, limit) for limit in (rows, columns, depth, 22)))


def quantized_families(target):
    """Each mixes several kinds of shape, so a specialised algorithm takes only a small part of it."""

    def some(family):
        return (plain_case(Random(i), family, Sizes(9, 20, 24), "float32", turned=True) for i in range(40))

    families = [family for family in FAMILIES[target.primitive] if family in QUANTIZED]
    return [family for family in families if any(takes(target, case) for case in some(family))]
