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

from typing import Any

from ...primitives.dtypes import DType

INNER_ROWS = 6
"""Up to this many rows, which is one MR with AVX2, a B that is dense along K goes to `InnerTile`. Transposing it into
panels would cost about as much as the product."""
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


def surely_one_chain(
    *, rows: Any, columns: Any, depth: Any, b_depth_step: Any, b_strided: Any, dtype: DType, lanes: int, l1_bytes: int
) -> Any:
    """Whether each sum is certain to be a single chain along all of K, given a C with dense rows and a B that is not
    constant. `b_strided` says that B is not dense along K."""
    by_outer_products = (depth < lanes) | ((columns * 2 > lanes) & ((rows > INNER_ROWS) | b_strided))
    rows_of_b_are_near = (depth <= STREAMS) | (depth * abs(b_depth_step) <= l1_bytes)
    return by_outer_products & rows_of_b_are_near & (depth <= depth_limit(l1_bytes, dtype))


def surely_one_inner_product(*, depth: Any, dtype: DType, lanes: int, l1_bytes: int) -> Any:
    """Whether a matrix times a vector, both dense along K, is certain to take one pass of a one-row `InnerTile`."""
    too_long = min(INNER_DEPTH_FACTOR * depth_limit(l1_bytes, dtype), LONG_DEPTH * SMALL_SIDE)
    return (depth >= max(SHORT_DEPTH + 1, lanes)) & (depth < too_long)
