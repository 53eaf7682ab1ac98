"""The primitives that are sums of products."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from ..primitives.problem import Problem
from . import bounds, contractions, mixing, rounded, spreading
from .dequantized import main_operands
from .pieces import Box, Liberties, Piece, boxes, computes, wide


@computes("matmul", "conv", "conv_transpose", "conv_data", "conv_transpose_data")
def products(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    dtype = wide(problem.accumulator)
    (a, b), (a_size, b_size) = main_operands(problem, inputs), main_operands(problem, inputs, magnitudes=True)
    int16_errors = cache(partial(rounded.errors_in, problem, a_size, b_size))

    def allowance(box: Box, value: np.ndarray, liberties: Liberties) -> np.ndarray | float:
        tolerance = liberties.window_tolerance
        if liberties.block_tolerance:
            return spreading.bound(problem, a, b, box=box, tolerance=liberties.block_tolerance)
        if liberties.rounds_to and problem.quantization[1]:
            return rounded.of_groups(a, b, box=box, value=value, rounds_to=liberties.rounds_to)
        if liberties.rounds_to == "bfloat16":
            return rounded.of_bfloat16(problem, a_size, b_size, box)
        if liberties.rounds_to == "int16" and not tolerance and a_size.size and b_size.size:
            return rounded.of_int16(problem, int16_errors(), box, value)
        flushed = bounds.of_flushing(problem, a_size, b_size, box) if liberties.flushes_subnormals else 0.0
        return flushed + (
            mixing.bound(problem, x=a, w=b, box=box, value=value, liberties=liberties) if tolerance else 0.0
        )

    for box in boxes(problem.dst.shape):
        value = contractions.product(problem, a, b, box, lambda values: values.astype(dtype))
        yield Piece(
            box, value, partial(bounds.of_product, problem, a_size, b_size, box), partial(allowance, box, value)
        )
