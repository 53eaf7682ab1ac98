"""Small softmaxes, and reductions of a whole small array, on the kernels that plans use.

They take arrays in C order without gaps, for which the planners' choice of kernel is plain, and so is the order of each
sum.
"""

import math
from typing import NamedTuple

from ..definitions.reduce import EXTENT, ReduceDetails
from ..definitions.softmax import SoftmaxDetails
from ..jit.codegen import operations
from ..jit.codegen.conversion import convert
from ..jit.codegen.values import ADDRESS, Value
from ..jit.elementwise.operands import Access, OperandWords
from ..jit.fused.nodes import StepGraph, in_order
from ..jit.isa import Isa
from ..jit.schedule import WORD, Kernel
from ..jit.statistics.line import fold_for
from ..jit.statistics.normalize import FEWEST_SIDE_BY_SIDE, SHORTEST_PARTED_LINE
from ..jit.statistics.normalize_kernels import LineArguments, Softmax
from ..jit.statistics.reduce_kernel import COMBINED_BY, Reduce, ReduceArguments
from ..jit.views import blank
from ..primitives.problem import Problem, Step
from .small import FrameReader, SmallForm

_MOST_ELEMENTS = SHORTEST_PARTED_LINE - 1
"""Plans may cut a longer sum into parts."""


def _flat_shape(reader: FrameReader) -> tuple[list[Value], Value]:
    """That of the input, and its count of elements, which is not 0."""
    shape = [dim.size for dim in reader.inputs[0].dims]
    count = reader.require_at_most(_MOST_ELEMENTS, shape)
    reader.require(reader.is_flat(reader.inputs[0], shape) & (count > 0))
    return shape, count


def _dim(reader: FrameReader, axis: Value | int, rank: int) -> Value:
    axis = reader.k.integer(axis)
    reader.require((axis >= -rank) & (axis < rank))
    return (axis < 0).choose(axis + rank, axis)


def softmax_kernels(form: SmallForm, problem: Problem, isa: Isa) -> tuple[Kernel, ...]:
    dtype, log = problem.accumulator, problem.details_as(SoftmaxDetails).log
    if not form.inputs[0].dtype == form.result.dtype == dtype:
        return ()
    return SmallSoftmax(isa, form), *[Softmax(isa, dtype, along=along, log=log) for along in (True, False)]


class SmallSoftmax(NamedTuple):
    isa: Isa
    form: SmallForm

    def generate(self) -> str:
        reader = FrameReader(self.isa, self.form)
        k, (x,), (shape, _) = reader.k, reader.inputs, _flat_shape(reader)
        dim, one, itemsize = _dim(reader, reader.attributes[0], len(shape)), k.integer(1), x.dtype.itemsize
        outer, length, inner = [
            math.prod([dim.compare(symbol, index).choose(size, 1) for index, size in enumerate(shape)], start=one)
            for symbol in (">", "==", "<")
        ]
        along = inner.equals(1)
        reader.require(along | (inner >= FEWEST_SIDE_BY_SIDE))
        if reader.out:
            reader.require(reader.has_shape(reader.out, shape) & reader.is_flat(reader.out, shape))
        out = reader.allocated(reader.result(shape, in_place=[0], flat=True))
        args = k.record(LineArguments, k.stack(len(LineArguments._fields) * WORD))
        args.lines, args.length = along.choose(outer, inner), length
        args.source_step = args.target_step = along.choose(length, inner) * itemsize
        with k.loop(0, along.choose(1, outer)) as index:
            offset = index * length * inner * itemsize
            args.source, args.target = x.address + offset, out.address + offset
            k.call(reader.helper(along.choose(0, one)), args.address_, k.constant(0, ADDRESS))
        return reader.finish()


def reduce_kernels(form: SmallForm, problem: Problem, isa: Isa) -> tuple[Kernel, ...]:
    """For the reductions that fold the elements once, and then only work on that one number."""
    op, (x,), axis = problem.details_as(ReduceDetails).op, form.inputs, form.attributes[1]
    if op == EXTENT or not (axis == ("constant", None) or (axis == ("integer",) and x.rank == 1)):
        return ()
    graph = StepGraph(problem)
    _, *nodes = in_order([graph.reduced(op, graph.inputs[0], ())])
    if any([len(node.arguments) != 1 for node in nodes]):
        return ()
    steps = tuple([blank(node.step) for node in nodes if node.step])
    (at,) = [index for index, node in enumerate(nodes) if node.folded is not None]
    operands = ((x.dtype, Access.DENSE),)
    kernel = Reduce(isa, op=steps[at].op, operands=operands, steps=steps[:at], dtype=steps[at].dtype, along=True)
    return SmallReduce(isa, form, kernel, steps[at + 1 :]), kernel


class SmallReduce(NamedTuple):
    isa: Isa
    form: SmallForm
    helper: Reduce
    steps: tuple[Step, ...]
    """From the helper's result to the call's. Any parameter is the count of elements."""

    def generate(self) -> str:
        reader, dtype = FrameReader(self.isa, self.form), self.helper.dtype
        k, (_, count), axis = reader.k, _flat_shape(reader), reader.attributes[1]
        if axis is not None:
            _dim(reader, axis, rank=1)
        out = reader.allocated(reader.result([reader.unit.size] * self.form.result.rank))
        args = k.record(ReduceArguments, k.stack((len(ReduceArguments._fields) + len(OperandWords._fields)) * WORD))
        total = k.stack(WORD)
        k.store(total, k.constant(fold_for(COMBINED_BY[self.helper.op], dtype).identity, dtype))
        args.planes, args.rows, args.columns, args.results = 1, 1, count, total
        k.record(OperandWords, args.tail).address = reader.inputs[0].address  # the steps are only ever multiplied by 0
        k.call(reader.helper(k.integer(0)), args.address_, k.constant(0, ADDRESS))
        value = k.load(total, dtype, 1)
        for step in self.steps:
            value = operations.apply(k, step, [value], [convert(count, step.dtype).splat(1) for _ in step.parameters])
        k.store(out.address, convert(value, out.dtype))
        return reader.finish()
