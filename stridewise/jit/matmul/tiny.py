"""Long batches of products with M, N and K of 8 at most, where a tile would spend its time starting and ending.

A long list of short rows by one small matrix is such a batch too. The batch is read and written as one flat array, in
whole vectors. For each step along K, shuffles bring each lane of C its two factors. For 2 x 2 matrices and 8 lanes:

    C    c00 c01 c10 c11 | c00 c01 c10 c11      two products in a vector
    A    a0k a0k a1k a1k | a0k a0k a1k a1k
    B    bk0 bk1 bk0 bk1 | bk0 bk1 bk0 bk1

The kernel is specialised on M, N and K. The limits were set on Zen 1 (AVX2), and no sweep of them is on record.
"""

import math
from typing import NamedTuple

from ..._symbolic import maximum, minimum, pinned
from ...primitives.dtypes import DType, widened
from .. import isa as machine
from ..codegen.builder import Builder
from ..codegen.values import Value
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import Address, Block, Expr, Schedule, ceil_div, even_step, whole
from ..views import View, copy_to, dense_view
from .product import Product

_LONGEST_SIDE = 8
_MOST_MULTIPLY_ADDS = 64
"""Of vectors, in a turn of the kernel's loop, which is fully unrolled. More would be slow to compile."""
_SHORTEST_BATCH = 2048
"""Fewer products do not repay compiling a kernel of their own."""
_TASKS_FOR_A_THREAD = 4
"""Enough that a late thread's share can go to the others."""


class TinyArguments(NamedTuple):
    items: Expr
    a: Address
    b: Address
    b_depth_step: int
    b_column_step: int
    c: Address


def _picked(k: Builder, start: Value, dtype: DType, *, elements: list[int], stop: int) -> Value:
    """A vector of the given elements of an array that has `stop`, from as few vector loads as cover them."""
    lanes, missing, result = len(elements), sorted(set(elements)), None
    while missing:
        first = min(missing[0], stop - lanes)
        window = k.load(start + first * dtype.itemsize, dtype, lanes)
        inside = [first <= element < first + lanes for element in elements]
        moved = window.shuffle([element - first if here else 0 for element, here in zip(elements, inside)])
        result = moved if result is None else result.shuffle([i + lanes * here for i, here in enumerate(inside)], moved)
        missing = [element for element in missing if element >= first + lanes]
    assert result is not None
    return result


class Tiny(NamedTuple):
    """A and C are row-major without gaps. B is row-major or column-major without gaps, or shared by all products."""

    isa: Isa
    dtype: DType
    rows: int
    columns: int
    depth: int
    b_steps: tuple[int, int] | None
    """In elements, along the depth and the columns; None for a shared B."""

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The elements in one A, one B and one C."""
        return self.rows * self.depth, self.depth * self.columns, self.rows * self.columns

    @property
    def at_once(self) -> int:
        """The fewest products whose results fill whole vectors, and whose operands fill at least one."""
        lanes = self.isa.lanes(self.dtype)
        at_once = lanes // math.gcd(lanes, self.sizes[2])
        return at_once * ceil_div(lanes, at_once * min(self.sizes))

    def generate(self) -> str:
        k, dtype, at_once = Builder(self.isa), self.dtype, self.at_once
        args, lanes = k.arguments(TinyArguments), self.isa.lanes(dtype)
        a_size, b_size, c_size = self.sizes
        # For each lane of each vector of C: its (product, row, column).
        places = [(at // c_size, *divmod(at % c_size, self.columns)) for at in range(at_once * c_size)]
        vectors = [places[at : at + lanes] for at in range(0, len(places), lanes)]
        shared = []  # the rows of a shared B, which stay in registers
        for step in range(self.depth if self.b_steps is None else 0):
            shared.append(k.constant(0, dtype, self.columns))
            for column in range(self.columns):
                element = k.load(args.b + args.b_depth_step * step + args.b_column_step * column, dtype)
                shared[step] = shared[step].with_lane(column, element)

        # The last few items are computed in buffers that have room for a whole turn.
        arrays = [(args.a, a_size), (args.b, 0 if shared else b_size), (args.c, c_size)]
        buffers = [k.stack(at_once * size * dtype.itemsize) for _, size in arrays]
        items = args.items
        with k.loop(0, items, at_once) as item:
            left = items - item
            homes = [start + item * (size * dtype.itemsize) for start, size in arrays]
            a, b, c = [(left < at_once).choose(buffer, home) for buffer, home in zip(buffers, homes)]
            with k.when(left < at_once, likely=False):
                for buffer, home, (_, size) in zip(buffers[:2], homes, arrays):
                    k.call("memcpy", buffer, home, left * (size * dtype.itemsize))
            for index, vector in enumerate(vectors):
                total = k.constant(0, dtype, lanes)
                for step in range(self.depth):
                    in_a = [n * a_size + row * self.depth + step for n, row, _ in vector]
                    if self.b_steps is None:
                        factor = shared[step].shuffle([column for _, _, column in vector])
                    else:
                        in_b = [n * b_size + step * self.b_steps[0] + j * self.b_steps[1] for n, _, j in vector]
                        factor = _picked(k, b, dtype, elements=in_b, stop=at_once * b_size)
                    total = _picked(k, a, dtype, elements=in_a, stop=at_once * a_size).times_plus(factor, total)
                k.store(c + index * self.isa.vector_bytes, total)
            with k.when(left < at_once, likely=False):
                k.call("memcpy", homes[2], c, left * (c_size * dtype.itemsize))
        return k.finish()


def _is_flat(view: View, shape: tuple[int, ...]) -> bool:
    wanted = dense_view(0, shape, view.dtype).steps
    return all([size == 1 or step == each for size, step, each in zip(shape, view.steps, wanted)])


def tiny_kernel_for(product: Product, isa: Isa) -> tuple[Tiny, Product] | None:
    """The kernel and the batch that it runs on, if the product is of this kind."""
    rows, columns, depth = product.rows, product.columns, product.depth
    a, b, epilogue = product.a, product.b, product.epilogue
    dtype, items = epilogue.accumulator, product.batch[0]
    is_exact = not product.arithmetic.dot or dtype != a.dtype  # or else the factors are to be rounded
    if not widened(a.dtype) == widened(b.dtype) == dtype or not is_exact or product.expand_b:
        return None
    if len(product.batch) > 1 or maximum(columns, depth) > _LONGEST_SIDE:
        return None
    if items == 1 and rows >= _SHORTEST_BATCH:  # each row is a product of its own
        items, rows = rows, 1
        a, b, epilogue = a.pick((1, None, 2)), b.pick((None, 1, 2)), epilogue.map(lambda view: view.pick((1, None, 2)))
        if not _is_flat(a, (items, rows, depth)):  # the tiles read such rows where they lie
            return None
    if items < _SHORTEST_BATCH or rows > _LONGEST_SIDE:
        return None
    rows, columns, depth = pinned((rows, columns, depth))
    by_columns = not _is_flat(b, (items, depth, columns)) and _is_flat(b.pick((0, 2, 1)), (items, columns, depth))
    b_steps = None if not b.steps[0] else (1, depth) if by_columns else (columns, 1)
    kernel = Tiny(isa, dtype, rows=rows, columns=columns, depth=depth, b_steps=b_steps)
    if kernel.at_once * rows * columns * depth > _MOST_MULTIPLY_ADDS * isa.lanes(dtype):
        return None
    return kernel, product._replace(batch=[items], rows=rows, a=a, b=b, epilogue=epilogue)


def write_tiny(schedule: Schedule, kernel: Tiny, product: Product) -> None:
    """An operand that has gaps, another order or a narrower type goes through scratch memory."""
    items, dtype, (_, _, rows, columns, depth, b_steps) = product.batch[0], kernel.dtype, kernel
    # A task's matrices take up to half of L2, so that copies and results are still there when they are read.
    fitting = machine.host_caches().l2 // (2 * sum(kernel.sizes) * dtype.itemsize)
    step = even_step(items, minimum(fitting, ceil_div(items, _TASKS_FOR_A_THREAD * schedule.threads)), kernel.at_once)

    def scratch_unless_flat(view: View, *sides: int) -> View | None:
        if view.dtype == dtype and _is_flat(view, (items, *sides)):
            return None
        return dense_view(schedule.scratch(step * math.prod(sides) * dtype.itemsize), (step, *sides), dtype)

    def readable(view: View, batch: Block, *sides: int) -> View:
        if copy := scratch_unless_flat(view, *sides):
            emit(schedule, [batch, *map(whole, sides)], view, copy_to(copy))
        return copy or view

    with schedule.tasks((items, step)) as task:
        (batch,), b, result = task, product.b.at(task), product.epilogue.at(task)
        a = readable(product.a.at(task), batch, rows, depth)
        if b_steps == (columns, 1) or (b_steps is None and b.dtype != dtype):
            b = readable(b, batch if b_steps else whole(1), depth, columns)
        elif b_steps:
            b = readable(b.pick((0, 2, 1)), batch, columns, depth)
        c = scratch_unless_flat(result.dst, rows, columns) or result.dst
        arguments = TinyArguments(
            items=batch.size, a=a.address, b=b.address, b_depth_step=b.steps[1], b_column_step=b.steps[2], c=c.address
        )
        schedule.call(kernel, arguments)
        if result.steps or c is not result.dst:
            emit(schedule, [batch, whole(rows), whole(columns)], c, result)
