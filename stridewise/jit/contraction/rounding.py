"""Products of float32 factors that are first rounded to 16 bits, for the `fpmath` modes.

Rounding to bfloat16 is a conversion, which the usual copies of A and B make. Rounding to int16 takes scales. K is cut
into *segments*, and within one, each row of A and each column of B is scaled to a fixed Euclidean norm. By the
Cauchy-Schwarz inequality their int32 sum cannot overflow, and an outlier coarsens only its own row or column.

    a row of A        a[0:512] as int16, scale      a[512:1024] as int16, scale     ...
    a panel of B      256 rows of pairs, and a row of NR scales                     ...

That alone would lose a quiet row of B that meets a loud column of A. So row k of B is first divided by its *gain*, and
column k of A multiplied by it. An element's *share* is its size over the largest in its column's segment, and
`SharesToGains` makes a row's gain from its shares. docs/numerics.md has the error bound.
"""

import math
from collections.abc import Sequence

from ...primitives import dtypes
from ...primitives.dtypes import FLOAT32
from ...primitives.problem import Problem
from ..isa import ISAS, Isa
from ..schedule import LINE, Block, Expr, Schedule, ceil_div, odd_lines, part_of, round_up
from ..statistics.reduce import write_reduce
from ..views import View, copy_to, dense_view
from . import rounding_kernels as kernels
from .arithmetic import Arithmetic
from .instructions import DOT_INSTRUCTIONS, DotInstruction
from .packing import dense_copy, pack
from .rounding_kernels import INT16, LONGEST_SEGMENT, PanelArguments

_SIZE = FLOAT32.itemsize
_COLUMNS_IN_A_TASK = 128
"""When B is rounded. A multiple of every NR that cuts B into several panels, and fixed because it orders a sum."""


def dot_for(rounds_to: str, isa: Isa) -> DotInstruction | None:
    return next((each for each in DOT_INSTRUCTIONS if each.b == rounds_to and each.runs_on(isa)), None)


def has_own_dot(rounds_to: str, isa: Isa) -> bool:
    """Whether an ISA multiplies that type in a way that the one it extends does not. Arm gains nothing from int16."""
    dot = dot_for(rounds_to, isa)
    inherited = isa.extends and dot is dot_for(rounds_to, ISAS[isa.extends])
    return dot is not None and not inherited and (rounds_to, isa.architecture) != ("int16", "aarch64")


def rounded_arithmetic(rounds_to: str, isa: Isa, segment: int = LONGEST_SEGMENT) -> Arithmetic:
    """For float32 factors rounded to "int16" or "bfloat16", on an ISA that has a `dot_for` those."""
    dtype = dtypes.parse(rounds_to, "the rounded type")
    return Arithmetic(FLOAT32, a=dtype, b=dtype, dot=dot_for(rounds_to, isa), segment=segment if dtype == INT16 else 0)


def rounded_for(problem: Problem, rounds_to: str, isa: Isa) -> Arithmetic:
    """A convolution's KC has each channel once for every tap, so it gets shorter segments to keep that in the cache."""
    has_taps = problem.window is not None and math.prod(problem.inputs[1].shape[2:]) > 1
    return rounded_arithmetic(rounds_to, isa, LONGEST_SEGMENT // 2 if has_taps else LONGEST_SEGMENT)


def rounded_pitch(arithmetic: Arithmetic, depth: int) -> int:
    """The bytes from one rounded row of A to the next, with room for the last vector to overrun."""
    return odd_lines(arithmetic.stored(round_up(depth, LINE // _SIZE)) * INT16.itemsize)


def step_for_blocks(size: int, block: int) -> int:
    """A step along K by which blocks of `block` elements are at least `size` bytes apart, and stay aligned."""
    return round_up(ceil_div(size, block), _SIZE)


def round_rows(
    schedule: Schedule, arithmetic: Arithmetic, source: View, *, rows: Block, depth: Block, gains: Expr,
    target: View | None = None,
) -> View:  # fmt: skip
    """Rounds a block of A to `target`, or else to scratch memory. The views have steps for (row, depth)."""
    if source.dtype != FLOAT32 or source.steps[1] not in (0, _SIZE):
        source = dense_copy(schedule, source, rows=rows, depth=depth, dtype=FLOAT32)
    if target is None:
        pitch = rounded_pitch(arithmetic, depth.limit)
        target = View(schedule.scratch(rows.limit * pitch), (pitch, INT16.itemsize), INT16)
    arguments = kernels.RowArguments(
        rows=rows.size, depth=depth.size, source=source.address, source_step=source.steps[0], gains=gains,
        target=target.address, target_step=target.steps[0],
    )  # fmt: skip
    schedule.call(kernels.RoundRows(schedule.isa, arithmetic.segment), arguments)
    return target


def _float_panels(schedule: Schedule, b: View, *, depth: Block, columns: Block, panel: int) -> PanelArguments:
    """Packs a block of B in scratch memory, so that the kernels meet one layout and one type."""
    column_bytes = (depth.limit | 1) * _SIZE  # odd, so that the panels start in different cache sets
    address = schedule.scratch(round_up(columns.limit, panel) * column_bytes)
    packed = View(address, (panel * _SIZE, column_bytes), FLOAT32)
    pack(schedule, b.pick((-2, -1)), packed, depth=[depth], columns=columns, panel=panel)
    return PanelArguments(depth.size, columns.size, source=address, source_step=panel * column_bytes, gains=0)


def round_panels(
    schedule: Schedule, arithmetic: Arithmetic, b: View, *, depth: Block, columns: Block, panel: int, target: View,
    gains: View,
) -> None:  # fmt: skip
    """Within a task, rounds a block of B that has all its columns. `target` is as for `packing.pack`."""
    isa = schedule.isa
    arguments = _float_panels(schedule, b, depth=depth, columns=columns, panel=panel)._replace(
        gains=gains.address, target=target.address, target_step=target.steps[-1] * panel
    )
    schedule.call(kernels.SquareShares(isa, arithmetic.segment, panel), arguments)
    schedule.call(kernels.SharesToGains(isa), kernels.ShareArguments(gains.address, depth.size, columns.size))
    schedule.call(kernels.RoundPanels(isa, arithmetic.segment, panel), arguments)


def write_rounded_panels(
    schedule: Schedule, arithmetic: Arithmetic, b: View, *, batch: Sequence[int], taps: Sequence[int] = (),
    depth: int, depth_block: int, columns: int, panel: int, target: View, gains: Expr,
) -> None:  # fmt: skip
    """Adds the stages that round a B for each item of `batch` and of `taps`, in blocks of `depth_block`.

    The views have steps for those axes, the depth and the columns. The target's last two hold only for the starts of
    blocks and of panels. The taps meet the same rows of A, and so share their gains, which go to [batch][depth].
    """
    isa, chunks = schedule.isa, ceil_div(columns, _COLUMNS_IN_A_TASK)
    cuts = [*[(size, 1) for size in (*batch, *taps)], (chunks, 1), (depth, depth_block)]
    shape, summed = [size for size, _ in cuts], range(len(batch), len(cuts) - 1)
    squares = dense_view(schedule.shared(math.prod(shape) * _SIZE), shape, FLOAT32)
    all_gains = dense_view(gains, [*batch, depth], FLOAT32).pick([*range(len(batch)), *[None for _ in summed], -1])

    def packed(task: list[Block], gains: View) -> PanelArguments:
        *items, chunk, some_depth = task
        block = [*items, some_depth, part_of(chunk, columns, _COLUMNS_IN_A_TASK)]
        arguments = _float_panels(schedule, b.at(block), depth=some_depth, columns=block[-1], panel=panel)
        where, step = target.at(block).address, target.steps[-1] * panel
        return arguments._replace(gains=gains.at(task).address, target=where, target_step=step)

    with schedule.tasks(*cuts) as task:
        schedule.call(kernels.SquareShares(isa, arithmetic.segment, panel), packed(task, squares))
    write_reduce(schedule, "sum", shape, summed, squares, copy_to(all_gains))
    with schedule.tasks():
        sums = kernels.ShareArguments(gains, places=math.prod(batch) * depth, columns=math.prod(taps) * columns)
        schedule.call(kernels.SharesToGains(isa), sums)
    with schedule.tasks(*cuts) as task:
        schedule.call(kernels.RoundPanels(isa, arithmetic.segment, panel), packed(task, all_gains))
