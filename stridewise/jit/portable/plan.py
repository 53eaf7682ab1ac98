"""Plans `jit:numba` for element-wise primitives, and runs the post-ops of its products.

    parallel for each block of rows x columns:
        for each step:    one pass of a small loop, from one scratch buffer to the next; the last writes the result

    scratch   for each pass: [rows][columns, padded as `pitch_for` says]

Numba compiles slowly, so a loop is compiled for one operation and one dtype, and all chains of post-ops share those.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._symbolic import choose
from ...primitives import dtypes
from ...primitives.dtypes import DType
from ...primitives.operations import COMPARISONS
from ...primitives.problem import Problem, Step
from ..algorithm import unsupported_steps
from ..isa import BASELINE, Isa
from ..schedule import LINE, Block, Plan, Schedule, even_step, odd_lines, round_up, whole
from ..views import Epilogue, View, epilogue_of, input_view, merge_axes, number_view, outermost_first
from .scalars import SCALARS

VECTOR_BYTES = 32
"""Of the vectors in `vectors.py`: two registers of SSE2."""
_BLOCK = 2048
"""Elements in a block: 8 KiB of float32, so that a pass's inputs and output are all in L1. An estimate."""
_CYCLES_PER_STEP = 2
"""For each element. The cost model only decides how many threads to use."""
_COMPLEX_STEPS = {*COMPARISONS, "add", "subtract", "multiply", "divide", "maximum", "minimum"}
_COMPLEX_STEPS |= {"scale", "add_scaled", "convert", "negative", "square", "tanh"}


def decline(problem: Problem, isa: Isa) -> str | None:
    for role, desc in zip((*problem.roles, "dst"), (*problem.inputs, problem.dst)):
        if dtypes.name(desc.dtype) not in dtypes.NAMES or dtypes.widened(desc.dtype) != desc.dtype:
            return f"{role} is {dtypes.name(desc.dtype)} which Numba lacks"
    if any(problem.quantization):
        return "quantized operands"
    if problem.window and problem.window.padding_mode != "zeros":
        return f"padding_mode is {problem.window.padding_mode}"
    if problem.unchained:
        return "the post-ops do not form a chain"
    for step in problem.steps:
        if dtypes.widened(step.dtype) != step.dtype:
            return f"rounds to {dtypes.name(step.dtype)} which Numba lacks"
        if step.op not in SCALARS:
            return f"no loop for {step.op}"
        if step.dtype.kind == "c" and step.op not in _COMPLEX_STEPS:
            return f"a complex {step.op}"
    return unsupported_steps(problem)


class NumbaLoop(NamedTuple):
    operation: str
    dtypes: tuple[DType, ...]
    isa: Isa = BASELINE

    def generate(self) -> str:
        from ..runtime import numba_kernels
        from . import loops

        if self.operation in ("add_tiles", "add_dots"):
            return numba_kernels.generate(getattr(loops, self.operation)(*self.dtypes))
        scalar = loops.saturating(*self.dtypes) if self.operation == "saturate" else SCALARS[self.operation]
        return numba_kernels.generate(loops.elementwise(scalar, *self.dtypes))


def pitch_for(columns: int, dtype: DType) -> int:
    """The bytes from one row of a buffer to the next: whole vectors, and for long rows an odd number of cache lines."""
    size = columns * dtype.itemsize
    return choose(size > 2 * LINE, odd_lines(size), round_up(size, VECTOR_BYTES))


class Passes:
    """Adds passes over one block to a task. Every view has two steps, for the block's rows and columns."""

    def __init__(self, schedule: Schedule, block: Sequence[Block]) -> None:
        self.schedule, (self.rows, self.columns) = schedule, block[-2:]

    def buffer(self, dtype: DType) -> View:
        pitch = pitch_for(self.columns.limit, dtype)
        return View(self.schedule.scratch(self.rows.limit * pitch), (pitch, dtype.itemsize), dtype)

    def run(self, operation: str, target: View, *sources: View) -> View:
        unused = sources[:1] * (3 - len(sources))  # every loop takes three sources
        places = [word for view in (target, *sources, *unused) for word in (view.address, *view.steps)]
        self.schedule.call(
            NumbaLoop(operation, (sources[0].dtype, target.dtype)), (self.rows.size, self.columns.size), places
        )
        return target

    def converted(self, view: View, dtype: DType) -> View:
        return view if view.dtype == dtype else self.run("convert", self.buffer(dtype), view)

    def zeros(self, dtype: DType) -> View:
        return self.run("convert", self.buffer(dtype), number_view(0, dtype, 2))

    def finish(self, value: View, epilogue: Epilogue) -> None:
        """Runs the epilogue's steps on `value`, and stores the result."""
        dst, *operands = [view.pick((-2, -1)) for view in epilogue.views]
        value = self.converted(value, epilogue.accumulator)
        for index, step in enumerate(epilogue.steps):
            sources = [self.converted(value, step.dtype)]
            if step.operand is not None:
                sources.insert(0 if step.reverse else 1, self.converted(operands.pop(0), step.dtype))
            sources += [number_view(each, step.dtype, 2) for each in ((0,) if step.op == "relu" else step.parameters)]
            last = index == len(epilogue.steps) - 1 and step.result == dst.dtype
            value = self.run(_operation(step), dst if last else self.buffer(step.result), *sources)
        if value is not dst:
            narrows = epilogue.saturate and dst.dtype.kind in "iu" and value.dtype not in (dst.dtype, dtypes.BOOL)
            self.run("saturate" if narrows else "convert", dst, value)


def _operation(step: Step) -> str:
    if step.op == "power" and step.dtype.kind in "iu":
        return "integer_power"
    if step.op in ("round", "floor", "ceil", "trunc") and step.dtype.kind != "f":
        return "convert"
    return "complex_tanh" if step.op == "tanh" and step.dtype.kind == "c" else step.op


def _cuts(shape: Sequence[int]) -> list[tuple[int, int]]:
    columns = even_step(shape[-1], _BLOCK)
    return [
        *[(size, 1) for size in shape[:-2]],
        (shape[-2], even_step(shape[-2], _BLOCK // columns)),
        (shape[-1], columns),
    ]


def plan_elementwise(problem: Problem, isa: Isa, threads: int) -> Plan:
    source, epilogue, shape = input_view(problem, 0), epilogue_of(problem), problem.dst.shape
    blocks, found = merge_axes(list(map(whole, shape)), [source, *epilogue.views], outermost_first(epilogue.dst))
    missing = max(0, 2 - len(found))
    sizes, axes = [1] * missing + [block.limit for block in blocks], [*[None] * missing, *found]
    schedule = Schedule(isa, threads, _CYCLES_PER_STEP * math.prod(shape) * len(problem.steps))
    with schedule.tasks(*_cuts(sizes)) as block:
        value = source.pick(axes).at(block).pick((-2, -1))
        Passes(schedule, block).finish(value, epilogue.map(lambda view: view.pick(axes).at(block)))
    return schedule.plan()
