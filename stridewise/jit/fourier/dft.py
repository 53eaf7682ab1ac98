"""Plans `dft`, in one of two ways. In neither does one line affect another.

*Side by side*, each lane has a line, whose length must be a product of the radices:

    for each vector of lines, in parallel
      transpose them to points, transform, put the results in order, and transpose those back

Any other length, and a few long lines, go by Bluestein's *chirp* c(j) = exp(-i pi j^2 / n), with the lanes along
a line. Since 2jk = j^2 + k^2 - (j - k)^2, the transform is a cross-correlation, which may be padded to a power of two:

    X(k) = c(k) * sum over j of x(j) c(j) * conj(c(j - k))
"""

import math
from typing import NamedTuple

import numpy as np

from ..._symbolic import minimum
from ...definitions.dft import DftDetails
from ...primitives.dtypes import FLOAT32, INT32
from ...primitives.problem import Problem
from .. import isa as machine
from ..elementwise.emit import clear, emit
from ..isa import Isa
from ..schedule import Block, Plan, Schedule, ceil_div, odd_lines, whole
from ..views import Epilogue, View, copy_to, dense_view, epilogue_of, input_view, number_view, with_operand, words_of
from .dft_kernels import Chirp, MoveArguments, Unscramble
from .transform import Spectra, Transform, Transformer, of_one_line, radices_of, table_of

_LONGEST_ALWAYS_SIDE_BY_SIDE = 1024
"""That way rounds less, and up to here it takes microseconds even with idle lanes."""
_CYCLES_PER_POINT = 40
"""A rough count, which decides only how many threads are worth waking."""


class _Lines(NamedTuple):
    """The views have steps for (batch, line, element, part)."""

    counts: tuple[int, int]
    """The batch and the lines."""
    elements: int
    """Those of a line that are read."""
    parts: tuple[int, int]
    """Of the input and of the result."""
    x: View
    window: View | None
    epilogue: Epilogue
    details: DftDetails

    @property
    def zero(self) -> float:
        """What an imaginary part of 0 becomes."""
        return float(np.finfo(FLOAT32).tiny) if self.details.nudged else 0.0

    def finishing(self) -> dict[str, int]:
        """For `MoveArguments`."""
        numbers = {"scale": 1 / self.details.length if self.details.inverse else 1, "zero": self.zero}
        return {name: words_of(number, self.epilogue.accumulator)[0] for name, number in numbers.items()}

    def read(self, schedule: Schedule, task: list[Block], target: View) -> None:
        copy = copy_to(target)
        if self.window:
            copy = copy.after([with_operand("multiply", target.dtype)], [self.window])
        emit(schedule, [*task, whole(self.elements), whole(self.parts[0])], self.x.at(task), copy)

    def write(self, schedule: Schedule, task: list[Block], source: View) -> None:
        emit(schedule, [*task, whole(self.details.bins), whole(self.parts[1])], source, self.epilogue.at(task))


def _lines_of(problem: Problem) -> _Lines:
    """With the longer of the first two axes as the lines."""
    details, shape, x = problem.details_as(DftDetails), problem.dst.shape, input_view(problem, 0)
    if details.hop:
        x = x._replace(steps=(x.steps[0], details.hop * x.steps[2], *x.steps[2:]))
    order = [1, 0, 2, 3] if shape[0] > shape[1] else [0, 1, 2, 3]
    return _Lines(
        counts=(shape[order[0]], shape[order[1]]),
        elements=minimum(problem.inputs[0].shape[2], details.length),
        parts=(problem.inputs[0].shape[3], shape[3]),
        x=x.pick(order),
        window=input_view(problem, 1).pick([None, None, 0, None]) if problem.own_inputs > 1 else None,
        epilogue=epilogue_of(problem).map(lambda view: view.pick(order)),
        details=details,
    )


def _write_side_by_side(schedule: Schedule, lines: _Lines, transform: Transform) -> None:
    isa, dtype, details = schedule.isa, transform.dtype, lines.details
    steps = 0, dtype.itemsize, 2 * isa.vector_bytes, isa.vector_bytes
    points, results = [
        View(schedule.scratch(count * steps[2]), steps, dtype) for count in (details.length, details.bins)
    ]
    places = np.arange(details.length).reshape(transform.radices).T.ravel()  # their digits are reversed
    bins = np.arange(details.bins) * (-1 if details.inverse else 1)
    with schedule.tasks((lines.counts[0], 1), (lines.counts[1], isa.lanes(dtype))) as task:
        clear(schedule, points.address, size=transform.size, dtype=dtype)
        lines.read(schedule, task, points)
        Transformer(schedule, transform).forward(points.address)
        table = table_of(places[bins], INT32)
        arguments = MoveArguments(details.bins, points.address, results.address, table, **lines.finishing())
        schedule.call(Unscramble(isa, dtype), arguments)
        lines.write(schedule, task, results)


def _chirp(details: DftDetails, positions: np.ndarray, lanes: int) -> np.ndarray:
    """As points."""
    angles = np.pi * (positions**2 % (2 * details.length)).reshape(-1, lanes) / details.length
    return np.stack([np.cos(angles), np.sin(angles if details.inverse else -angles)], axis=1)


def _write_by_chirp(schedule: Schedule, lines: _Lines, transform: Transform) -> None:
    isa, dtype, details, lanes = schedule.isa, transform.dtype, lines.details, schedule.isa.lanes(transform.dtype)
    inputs, outputs, positions = (
        ceil_div(details.length, lanes),
        ceil_div(details.bins, lanes),
        np.arange(transform.length),
    )
    chirp = table_of(_chirp(details, positions[: inputs * lanes], lanes), dtype)
    wrapped = np.where(positions < details.length, positions, transform.length - positions)
    shape, spectrum = [transform.size // dtype.itemsize], schedule.shared(transform.size)
    with schedule.tasks():
        kernel = dense_view(table_of(_chirp(details, wrapped, lanes), dtype), shape, dtype)
        emit(schedule, list(map(whole, shape)), kernel, copy_to(dense_view(spectrum, shape, dtype)))
        Transformer(schedule, transform).forward(spectrum)
    plane_step, points = odd_lines(inputs * isa.vector_bytes), schedule.scratch(transform.size)
    planes, used = (
        View(schedule.scratch(2 * plane_step), (0, 0, dtype.itemsize, plane_step), dtype),
        2 * inputs * isa.vector_bytes,
    )
    there = MoveArguments(inputs, planes.address, points, chirp, plane_step=plane_step, **lines.finishing())
    with schedule.tasks(*[(count, 1) for count in lines.counts]) as task:
        clear(schedule, planes.address, size=2 * plane_step, dtype=dtype)
        lines.read(schedule, task, planes)
        schedule.call(Chirp(isa, dtype, to_planes=False), there)
        clear(schedule, points + used, size=transform.size - used, dtype=dtype)
        transformer = Transformer(schedule, transform)
        transformer.forward(points)
        transformer.correlate(Spectra(points, spectrum), points)
        back = there._replace(points=outputs, source=points, target=planes.address)
        schedule.call(Chirp(isa, dtype, to_planes=True), back)
        if lines.parts[0] == 1:  # then the first bin is real, and so is the middle one
            apart = details.length if details.length % 2 else details.length // 2
            real_bins = View(planes.address + plane_step, (apart * dtype.itemsize,), dtype)
            emit(schedule, [whole(details.length // apart)], number_view(lines.zero, dtype, 1), copy_to(real_bins))
        lines.write(schedule, task, planes)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    lines, dtype, lanes = _lines_of(problem), problem.accumulator, isa.lanes(problem.accumulator)
    length, radices = lines.details.length, radices_of(lines.details.length, isa)
    padded = max(2 * lanes**2, 1 << (length + lines.details.bins - 2).bit_length())
    by_chirp = (2 * math.prod(lines.counts) + 1) * padded // lanes  # in points that are transformed
    side_by_side = lines.counts[0] * ceil_div(lines.counts[1], lanes) * length
    spills = 2 * length * isa.vector_bytes > machine.host_caches().l3 // 4
    if radices is not None and (length <= _LONGEST_ALWAYS_SIDE_BY_SIDE or side_by_side * (1 + 3 * spills) < by_chirp):
        schedule = Schedule(isa, threads, side_by_side * _CYCLES_PER_POINT)
        _write_side_by_side(schedule, lines, Transform(isa, dtype, radices))
    else:
        schedule = Schedule(isa, threads, by_chirp * _CYCLES_PER_POINT)
        _write_by_chirp(schedule, lines, of_one_line(isa, dtype, padded))
    return schedule.plan()
