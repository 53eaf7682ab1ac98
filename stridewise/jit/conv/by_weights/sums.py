"""The loops around a gradient by weights, and the memory that its sums gather in.

The pixels are cut into boxes, and the boxes into parts, both by the sizes alone. So the threads can share out the parts
and the weights in any way without changing the order of a sum.

    for each (part, block of the weights), in parallel
      for each box of the part
        for each strip of the block: add the box's terms to its sums
    if there are several parts, for each block of the weights, in parallel
      add up the parts, and run the epilogue

With a single part, a strip goes through the epilogue right after its last box, while it is still in the cache.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...._symbolic import choose, gcd, maximum, minimum, same
from ...boxes import run_of, share_out
from ...elementwise.emit import emit
from ...elementwise.kernel import Stores
from ...schedule import LINE, Block, Expr, Schedule, ceil_div, even_step, odd_lines, part_of, whole
from ...views import Epilogue, View, copy_to, dense_view, number_view, with_operand
from .gradient import Gradient

_MOST_PARTS = 32
"""A power of two. Fixed, and so also the most threads that can share one sum."""
_FEWEST_PIXELS_IN_A_PART = 1024
"""Adding up a part costs about as much as ten more pixels in it."""
_MOST_BYTES_OF_PARTS = 3 << 20
"""They should stay in the caches. Larger weights have enough blocks for the threads."""
_BYTES_IN_A_FINAL_TASK = 32 << 10
"""Of the sums of one part: about the size of L1."""


class Pixels(NamedTuple):
    """A grid of pixels or of Winograd's tiles. Each list has an entry for each axis."""

    totals: list[int]
    box_sides: list[int]
    part_sides: list[int]

    @property
    def part_counts(self) -> list[int]:
        return list(map(_count, self.totals, self.part_sides))

    @property
    def boxes_in_a_part(self) -> int:
        return math.prod(map(_count, self.part_sides, self.box_sides))

    def threads_for_a_part(self, threads: int) -> int:
        return threads // gcd(threads, math.prod(self.part_counts))


def _count(total: int, side: int) -> int:
    return 1 if same(total, side) else ceil_div(total, side)


def cut_pixels(totals: list[int], *, most_in_a_box: int, weight_bytes: int, pixels_in_each: int = 1) -> Pixels:
    most_parts = minimum(
        math.prod(totals) * pixels_in_each // _FEWEST_PIXELS_IN_A_PART, _MOST_BYTES_OF_PARTS // weight_bytes
    )
    parts = 1
    for power in range(1, _MOST_PARTS.bit_length()):
        parts = choose(most_parts >= 2**power, 2**power, parts)
    box_sides = run_of(totals, most_in_a_box, parts=parts)
    counts = list(map(_count, totals, box_sides))
    if parts == 1:
        return Pixels(totals, box_sides, totals)
    boxes = run_of(counts, math.prod(counts), parts=parts)
    return Pixels(totals, box_sides, [count * side for count, side in zip(boxes, box_sides)])


def share_weights(
    schedule: Schedule, gradient: Gradient, pixels: Pixels, *, panel: int, copying_cost: int
) -> tuple[int, int]:
    """A task's channels, in whole cache lines, and its filters, in whole panels, if the parts leave threads idle.

    Preparing its gradients costs as much as `copying_cost` more channels, and its inputs as that many more filters.
    """
    threads, line = pixels.threads_for_a_part(schedule.threads), LINE // gradient.epilogue.accumulator.itemsize
    lines = ceil_div(gradient.channels, line)
    channel_parts, filters = share_out(
        threads // gcd(threads, gradient.groups), lines, gradient.filters, panel,
        extra_rows=copying_cost / line, extra_filters=copying_cost,
    )  # fmt: skip
    return minimum(gradient.channels, ceil_div(lines, channel_parts) * line), filters


class Sums:
    """The weights as (planes, rows, taps..., columns), with the lanes along the columns.

    `shape`, and `task` for the sides of a task's block, leave out the taps. A strip is some of the block's rows.
    """

    def __init__(
        self, schedule: Schedule, epilogue: Epilogue, pixels: Pixels, *, shape: Sequence[int], kernel: Sequence[int],
        task: Sequence[int], strip_rows: int,
    ) -> None:  # fmt: skip
        self._schedule, self._epilogue, self._pixels = schedule, epilogue, pixels
        self._shape, self._kernel, self._task, self._strip_rows = shape, kernel, task, strip_rows
        self._parts, self._itemsize = math.prod(pixels.part_counts), epilogue.accumulator.itemsize
        self._has_parts = not same(self._parts, 1) and bool(self._parts > 1)
        self._has_boxes = not same(pixels.box_sides, pixels.totals)
        planes, rows, columns = shape if self._has_parts else task
        pitch = odd_lines(columns * self._itemsize) // self._itemsize
        padded = [self._parts, planes, rows if self._has_boxes else strip_rows, *kernel, pitch]
        allocate = schedule.shared if self._has_parts else schedule.scratch
        self._memory = dense_view(allocate(math.prod(padded) * self._itemsize), padded, epilogue.accumulator)

    def _with_taps(self, block: Sequence[Block]) -> list[Block]:
        return [*block[:2], *map(whole, self._kernel), block[2]]

    @contextmanager
    def boxes(self) -> Iterator[tuple[list[Block], list[Block]]]:
        """The stages. Yields a task's block and one of its boxes."""
        schedule, (totals, box_sides, part_sides), counts = self._schedule, self._pixels, self._pixels.part_counts
        with schedule.tasks(*[(count, 1) for count in counts], *zip(self._shape, self._task)) as task:
            numbers, self._block = task[:-3], task[-3:]
            self._sums, parts = self._of_part(0), list(map(part_of, numbers, totals, part_sides))
            if self._has_parts:
                number = sum([each.start * math.prod(counts[axis + 1 :]) for axis, each in enumerate(numbers)])
                self._sums = self._of_part(number).at(self._with_taps(self._block))
            with schedule.loops(*zip(parts, box_sides)) as self._box:
                yield self._block, [box._replace(start=part.start + box.start) for part, box in zip(parts, self._box)]
        if self._has_parts:
            self._add_up()

    @contextmanager
    def strips(self) -> Iterator[tuple[Block, View]]:
        """Within `boxes`. Yields a strip's rows, and its sums so far, whose columns are padded to whole vectors."""
        schedule, (planes, rows, columns) = self._schedule, self._block
        with schedule.loop(rows, self._strip_rows) as strip:
            sums = self._sums.at([whole(1), strip]) if self._has_boxes else self._sums
            strip = strip._replace(start=rows.start + strip.start)
            block = self._with_taps([planes, strip, columns])
            with schedule.when(*[side.first for side in self._box]):
                emit(schedule, block, number_view(0, sums.dtype, len(block)), copy_to(sums), Stores.PADDED)
            yield strip, sums
            if not self._has_parts:
                with schedule.when(*[side.last for side in self._box]):
                    emit(schedule, block, sums, self._epilogue.at(block))

    def _of_part(self, number: Expr) -> View:
        memory = self._memory
        return View(memory.address + number * memory.steps[0], memory.steps[1:], memory.dtype)

    def _add_up(self) -> None:
        schedule, (planes, rows, columns) = self._schedule, self._shape
        most_rows = maximum(1, _BYTES_IN_A_FINAL_TASK // self._memory.steps[2])
        cuts = (planes, even_step(planes, maximum(1, most_rows // rows))), (rows, even_step(rows, most_rows))
        with schedule.tasks(*cuts) as task:
            block = self._with_taps([*task, whole(columns)])
            total, add = self._of_part(0).at(block), [with_operand("add", self._memory.dtype)]
            with schedule.loop(whole(self._parts - 1), 1) as other:
                terms = self._of_part(other.start + 1).at(block)
                emit(schedule, block, total, copy_to(total).after(add, [terms]))
            emit(schedule, block, total, self._epilogue.at(block))
