"""Long batches of tiny products, and long lists of short rows, where a tile would spend its time starting and ending.

The batch is read and written as one flat array, in whole vectors. Shuffles put beside each lane of the result the two
factors that it needs. The kernel is specialised on the matrices' sizes, of which only a few are small enough.
"""

import math
from typing import NamedTuple

from ..._symbolic import maximum, minimum, pinned
from ...primitives.dtypes import DType
from .. import isa as machine
from ..codegen.builder import Builder
from ..codegen.values import Value
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import Address, Expr, Schedule, ceil_div, even_step, whole
from ..views import View, dense_view
from .product import Product

_MOST_MULTIPLY_ADDS = 64
_SHORTEST_BATCH = 2048
"""Fewer do not repay a kernel of their own."""


class TinyArguments(NamedTuple):
    items: Expr
    a: Address
    b: Address
    b_depth_step: int
    b_column_step: int
    c: Address


def _picked(k: Builder, start: Value, dtype: DType, elements: list[int], stop: int) -> Value:
    """A vector of the given elements of an array of `stop`, from as few vector loads as cover them."""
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
    """A and the result are in C order without gaps. So is B, in either order, unless all items share it."""

    isa: Isa
    dtype: DType
    rows: int
    columns: int
    depth: int
    b_steps: tuple[int, int] | None
    """In elements, along the depth and the columns; None for a shared B."""

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The elements in an item of A, of B and of the result."""
        return self.rows * self.depth, self.depth * self.columns, self.rows * self.columns

    @property
    def group(self) -> int:
        """The fewest items whose results fill whole vectors, and whose operands fill at least one."""
        lanes = self.isa.lanes(self.dtype)
        group = lanes // math.gcd(lanes, self.sizes[2])
        return group * ceil_div(lanes, group * min(self.sizes))

    def generate(self) -> str:
        k, dtype, group = Builder(self.isa), self.dtype, self.group
        args, lanes = k.arguments(TinyArguments), self.isa.lanes(dtype)
        a_size, b_size, c_size = self.sizes
        places = [(at // c_size, *divmod(at % c_size, self.columns)) for at in range(group * c_size)]
        vectors = [places[at : at + lanes] for at in range(0, len(places), lanes)]
        shared = []
        for step in range(self.depth if self.b_steps is None else 0):
            shared.append(k.constant(0, dtype, self.columns))
            for column in range(self.columns):
                element = k.load(args.b + args.b_depth_step * step + args.b_column_step * column, dtype)
                shared[step] = shared[step].with_lane(column, element)

        # The last few items are computed in buffers that have room for a whole group.
        arrays = [(args.a, a_size), (args.b, 0 if shared else b_size), (args.c, c_size)]
        buffers = [k.stack(group * size * dtype.itemsize) for _, size in arrays]
        items = args.items
        with k.loop(0, items, group) as item:
            left = items - item
            homes = [start + item * (size * dtype.itemsize) for start, size in arrays]
            a, b, c = [(left < group).choose(buffer, home) for buffer, home in zip(buffers, homes)]
            with k.when(left < group, likely=False):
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
                        factor = _picked(k, b, dtype, in_b, group * b_size)
                    total = _picked(k, a, dtype, in_a, group * a_size).times_plus(factor, total)
                k.store(c + index * self.isa.vector_bytes, total)
            with k.when(left < group, likely=False):
                k.call("memcpy", homes[2], c, left * (c_size * dtype.itemsize))
        return k.finish()


def _is_flat(view: View, shape: tuple[int, ...]) -> bool:
    wanted = dense_view(0, shape, view.dtype).steps
    return all([size == 1 or step == each for size, step, each in zip(shape, view.steps, wanted)])


def tiny_kernel_for(product: Product, isa: Isa) -> tuple[Tiny, Product] | None:
    """The kernel and the batch that it runs on, if the product is of this kind."""
    batch, rows, columns, depth, a, b, epilogue, _, _ = product
    dtype, items, b_steps = epilogue.accumulator, batch[0], None
    if len(batch) > 1 or maximum(columns, depth) > 8 or not a.dtype == b.dtype == dtype:
        return None
    if items == 1 and rows >= _SHORTEST_BATCH:  # each row is a product of its own
        items, rows, a, epilogue = rows, 1, a.pick((1, None, 2)), epilogue.map(lambda view: view.pick((1, None, 2)))
    if items < _SHORTEST_BATCH or rows > 8:
        return None
    rows, columns, depth = pinned((rows, columns, depth))
    if b.steps[0] and _is_flat(b, (items, depth, columns)):
        b_steps = columns, 1
    elif b.steps[0] and _is_flat(b.pick((0, 2, 1)), (items, columns, depth)):
        b_steps = 1, depth
    kernel, dst = Tiny(isa, dtype, rows, columns, depth, b_steps), epilogue.dst
    flat = _is_flat(a, (items, rows, depth)) and _is_flat(dst, (items, rows, columns)) and dst.dtype == dtype
    small = kernel.group * rows * columns * depth <= _MOST_MULTIPLY_ADDS * isa.lanes(dtype)
    if flat and small and (b_steps or not b.steps[0]):
        return kernel, product._replace(batch=[items], rows=rows, a=a, epilogue=epilogue)
    return None


def write_tiny(schedule: Schedule, kernel: Tiny, product: Product) -> None:
    (items,), rows, columns, _, a, b, epilogue, _, _ = product
    most = minimum(
        machine.host_caches().l2 // (4 * rows * columns * kernel.dtype.itemsize), ceil_div(items, 4 * schedule.threads)
    )
    with schedule.tasks((items, even_step(items, most, kernel.group))) as task:
        result = epilogue.at(task)
        places = a.at(task).address, b.at(task).address, *b.steps[1:], result.dst.address
        schedule.call(kernel, TinyArguments._make((task[0].size, *places)))
        if epilogue.steps:
            emit(schedule, [*task, whole(rows), whole(columns)], result.dst, result)
