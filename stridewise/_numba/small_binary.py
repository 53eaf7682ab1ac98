"""Small element-wise problems of any shape, on the kernel that plans use."""

from contextlib import ExitStack
from typing import NamedTuple

from ..jit.codegen.values import ADDRESS
from ..jit.elementwise.kernel import Elementwise, Extents
from ..jit.elementwise.operands import Access, OperandWords
from ..jit.isa import BASELINE, Isa
from ..jit.schedule import WORD
from ..jit.views import blank
from ..primitives.dtypes import BOOL
from ..primitives.problem import Problem
from .small import FrameReader, Typed

_MOST_FLAT, _MOST_STRIDED = 1 << 16, 1 << 12
"""Elements. Beyond these, a plan gains enough from threads, or from its choice of loops, to be worth making.
Set on Zen 1, with no sweep on record."""


def elementwise_helpers(problem: Problem, inputs: tuple[Typed, ...], isa: Isa) -> list[Elementwise]:
    """The kernel for dense rows, and the one for any."""

    def kernel(access: Access) -> Elementwise:
        operands = [(each.dtype, access if each.rank else Access.BROADCAST) for each in inputs]
        steps = tuple(map(blank, problem.steps))
        return Elementwise(isa, ((problem.dst.dtype, access), *operands), problem.accumulator, steps, problem.saturate)

    return [kernel(Access.DENSE), kernel(Access.STRIDED)]


class SmallBinary(NamedTuple):
    result: Typed
    inputs: tuple[Typed, ...]
    allocates: bool
    isa: Isa = BASELINE

    def generate(self) -> str:
        reader = FrameReader(self.isa, result=self.result, inputs=self.inputs, allocates=self.allocates)
        k, rank = reader.k, self.result.rank
        a, b = [reader.padded(operand, rank) for operand in reader.inputs]
        shape = list(map(reader.broadcast, a.dims, b.dims))
        count = reader.require_at_most(_MOST_FLAT, shape)
        if self.allocates and rank > 1:  # a new result has the order of the first input of its shape: C order here
            a_leads, b_leads = reader.has_shape(a, shape), reader.has_shape(b, shape)
            reader.require(a_leads.choose(reader.is_nested(a), ~b_leads | reader.is_nested(b)))
        out = reader.result(shape, in_place=True)
        flat = dense_rows = k.constant(1, BOOL)
        for operand, typed in zip((out, a, b), (self.result, *self.inputs)):
            if typed.rank:
                flat &= reader.is_flat(operand, shape)
                dense_rows &= reader.is_flat(operand, shape[-1:])
        reader.require(flat | (count <= _MOST_STRIDED))

        operands = [reader.padded(operand, 3) for operand in (reader.allocated(out), a, b)]
        *outer, planes, rows, columns = [reader.unit.size] * (3 - rank) + shape
        extents = k.record(Extents, k.stack((len(Extents._fields) + len(operands) * len(OperandWords._fields)) * WORD))
        extents.planes, extents.rows = flat.choose(1, planes), flat.choose(1, rows)
        extents.columns = flat.choose(count, columns)
        with ExitStack() as loops:
            index = [loops.enter_context(k.loop(0, flat.choose(1, size))) for size in outer]
            for number, operand in enumerate(operands):
                place = k.record(OperandWords, extents.tail)[number]
                place.address = operand.at(index)
                place.plane_step, place.row_step, place.column_step = [dim.step for dim in operand.dims[-3:]]
            k.call(reader.helper(dense_rows.choose(0, k.integer(1))), extents.address_, k.constant(0, ADDRESS))
        return reader.finish()
