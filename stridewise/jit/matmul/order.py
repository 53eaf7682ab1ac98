"""The order in which a matrix product makes each sum, which decides its bits. The thread count never affects it.

| Order | When |
|---|---|
| Across the lanes, by `InnerTile` | K is dense in B and fills a vector, and C is narrow or has few rows |
| One chain along K for each block of KC, with the blocks added in turn | Otherwise |
| Either of those in `DEPTH_PARTS` parts, which a last stage adds | K is long and C is small |

`blocking` and `product` make the choice, from the numbers here. The small products inside Numba get their sizes at run
time and have no plan, so they ask the two `surely_` functions, which take integers or a kernel's values alike.

The numbers were set on Zen 1 (AVX2) by the reasoning given, and no sweep of them is on record.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...primitives.dtypes import DType

INNER_ROWS = 6
"""Up to this many rows, which is one MR with AVX2, a B that is dense along K goes to `InnerTile`. Transposing it into
panels would cost about as much as the product."""
FEWEST_INNER_VECTORS = 4
"""The K, in vectors, from which a narrow C repays the horizontal sums of `InnerTile`, and any copy of B for it."""
INNER_WIDTHS = 1, 2, 4, 8
"""The columns that an `InnerTile` of one row can have."""
SHORT_DEPTH = 8
"""Up to this K, a matrix times a vector is left as it is, for `Tiny`. A longer one is transposed into a single row."""
STREAMS = 16
"""The rows of an unpacked B that the hardware prefetcher is trusted to follow. It is KC if they are far apart."""
INNER_DEPTH_FACTOR = 8
"""How much larger KC is for `InnerTile`. It has few rows to keep in L1, and a horizontal sum to pay for each block."""
DEPTH_PARTS = 8
"""Fixed, and so also the most threads that can share one sum."""
LONG_DEPTH, SMALL_SIDE = 32, 128
"""K is cut into parts if C has at most 128 x 128 elements, and K is at least 32 times 128 and each side of C. Such a C
has too few tiles to share out, and adding up 8 parts is nothing beside 4,096 multiply-adds."""
_MOST_ROW_BYTES = 2048
"""Of a block of A. It keeps KC, and so the bits, the same on all CPUs with an L1 of 32 KiB or more."""


def depth_limit(l1_bytes: int, a_type: DType) -> int:
    """The largest KC. MR rows of A should stay in L1 while all the panels of B stream through it.

    Each row gets a sixteenth of L1, so the most rows that a tile can have take half. With 32 KiB and float32, KC is
    2048 / 4 = 512, and a tile of 6 rows keeps 12 KiB of A.
    """
    return min(l1_bytes // 16, _MOST_ROW_BYTES) // a_type.itemsize


def is_narrow(columns: Any, lanes: int) -> Any:
    """Whether a row of C would leave half of a vector idle, or more."""
    return columns * 2 <= lanes


class ProductSizes(NamedTuple):
    """Of one product, whose C has dense rows and whose B is not constant."""

    rows: Any
    columns: Any
    depth: Any
    dtype: DType
    lanes: int
    l1_bytes: int


def _is_row_major(a_steps: Sequence[Any], itemsize: int) -> Any:
    """Whether A is dense along K and along no other axis, as overlapping windows are."""
    row_major = _equal(a_steps[-1], itemsize)
    for step in a_steps[:-1]:
        row_major &= _differ(step, itemsize)
    return row_major


def _equal(a: Any, b: int) -> Any:
    return a == b if isinstance(a, int) else a.equals(b)


def _differ(a: Any, b: int) -> Any:
    return a != b if isinstance(a, int) else a.differs(b)


def is_shallow(sizes: ProductSizes) -> Any:
    """Whether K is less than a vector, which alone makes each sum one chain."""
    return sizes.depth < sizes.lanes


def surely_one_chain(
    sizes: ProductSizes, *, a_steps: Sequence[Any], b_depth_step: Any, itemsizes: tuple[int, int]
) -> Any:
    """Whether each sum is certain to be a single chain along all of K. `itemsizes` are those of A and B."""
    rows, columns, depth, dtype, lanes, l1_bytes = sizes

    def is_near(step: Any) -> Any:
        return (depth <= STREAMS) | (depth * abs(step) <= l1_bytes)

    # A narrow C may be transposed, and then A takes the place of B.
    is_kept = _is_row_major(a_steps, itemsizes[0]) & ((columns > 1) | (depth <= SHORT_DEPTH))
    is_short = (depth < FEWEST_INNER_VECTORS * lanes) & (
        is_kept | _differ(a_steps[-1], itemsizes[0]) & is_near(a_steps[-1])
    )
    many_rows_or_strided = (rows > INNER_ROWS) | _differ(b_depth_step, itemsizes[1])
    by_outer_products = is_shallow(sizes) | (((columns * 2 > lanes) | is_short) & many_rows_or_strided)
    return by_outer_products & is_near(b_depth_step) & (depth <= depth_limit(l1_bytes, dtype))


def surely_one_inner_product(sizes: ProductSizes, *, a_steps: Sequence[Any], b_depth_step: Any) -> Any:
    """Whether a lone product, all in one dtype, is certain to take one pass of an `InnerTile`."""
    rows, columns, depth, dtype, lanes, l1_bytes = sizes
    too_long = min(INNER_DEPTH_FACTOR * depth_limit(l1_bytes, dtype), LONG_DEPTH * SMALL_SIDE)
    dense = _is_row_major(a_steps, dtype.itemsize) & _equal(b_depth_step, dtype.itemsize)
    few_rows = (rows <= INNER_ROWS) | (_equal(columns, 1) & (depth > SHORT_DEPTH))
    return dense & few_rows & (depth >= lanes) & (depth < too_long)


def inner_width(elements: Any) -> Any:
    """A plan's `InnerTile` for a C of so many elements sums in the order of the narrowest tile of one row that has
    this many columns."""
    return min(elements, INNER_WIDTHS[-1]) if isinstance(elements, int) else elements.at_most(INNER_WIDTHS[-1])
