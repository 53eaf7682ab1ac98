"""Small element-wise problems of any shape, on the kernel that plans use."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from ..jit.codegen.builder import Builder
from ..jit.codegen.conversion import convert
from ..jit.codegen.values import ADDRESS, Value
from ..jit.elementwise.kernel import Elementwise, Extents
from ..jit.elementwise.operands import Access, Operands, OperandWords, is_cheap
from ..jit.isa import BASELINE, Isa
from ..jit.schedule import WORD, Kernel
from ..jit.views import blank, words_of
from ..primitives.dtypes import BOOL, DType
from ..primitives.problem import Problem
from .small import FrameReader, SmallForm

_MOST_FLAT, _MOST_STRIDED = 1 << 16, 1 << 12
"""Elements. Beyond these, a plan gains enough from threads, or from its choice of loops, to be worth making.
Set on Zen 1, with no sweep on record."""

_MOST_INLINED, _INLINED_VECTOR_BYTES = 64, 32
"""Up to this many elements, a cheap step is done without calling a helper, and without masks, whose stores the next
call would wait for. Shorter vectors leave fewer single elements at the end."""


def elementwise_kernels(form: SmallForm, problem: Problem, isa: Isa) -> tuple[Kernel, ...]:
    """The one that takes a frame, and then its helpers for dense rows and for any."""

    def helper(access: Access) -> Elementwise:
        operands = [(each.dtype, access if each.rank else Access.BROADCAST) for each in form.inputs]
        steps = tuple(map(blank, problem.steps))
        return Elementwise(isa, ((problem.dst.dtype, access), *operands), problem.accumulator, steps, problem.saturate)

    step, dense, strided, cheap = (
        problem.steps[0],
        helper(Access.DENSE),
        helper(Access.STRIDED),
        is_cheap(problem.steps),
    )
    assert len(step.parameters) in (0, len(form.attributes))
    entry = SmallElementwise(
        isa if cheap else BASELINE,
        form if step.parameters else form._replace(attributes=()),
        inlined=dense if cheap else None,
        broadcasts=problem.primitive == "binary",
        parameter_type=step.dtype if step.parameters else None,
        parameters=tuple([words_of(each, step.dtype)[0] for each in step.parameters]),
    )
    return entry, dense, OneByOne(isa, strided) if cheap else strided


def _step_function(k: Builder, model: Elementwise, words: Value, lanes: int) -> Callable[[list[Value]], None]:
    """Runs the steps of `model` on one vector, given the address of each operand. `words` are its `operand_words`."""
    operands = Operands(k, words, model.operands, steps=model.steps, lanes=lanes)

    def run(addresses: list[Value]) -> None:
        first, *others = [
            k.load(at, dtype).splat(lanes) if how is Access.BROADCAST else k.load(at, dtype, lanes)
            for at, (dtype, how) in zip(addresses[1:], model.operands[1:])
        ]
        result = operands.compute(convert(first, model.accumulator), others)[-1]
        k.store(addresses[0], convert(result, model.operands[0][0]))

    return run


def _run_inline(k: Builder, model: Elementwise, words: Value, *, addresses: list[Value], count: Value) -> None:
    """On operands that are dense, or one element."""
    sizes = [0 if how is Access.BROADCAST else dtype.itemsize for dtype, how in model.operands]
    lanes = min(_INLINED_VECTOR_BYTES, k.isa.vector_bytes) // max(*sizes, model.accumulator.itemsize)
    for start, stop, step in ((0, count & -lanes, lanes), (count & -lanes, count, 1)):
        run = _step_function(k, model, words, step)
        with k.loop(start, stop, step) as index:
            run([address + index * size for address, size in zip(addresses, sizes)])


class OneByOne(NamedTuple):
    """Does the work of `model` an element at a time. For cheap steps, that beats gathering and scattering vectors."""

    isa: Isa
    model: Elementwise

    def generate(self) -> str:
        k = Builder(self.isa)
        extents = k.arguments(Extents)
        run, rows, columns = _step_function(k, self.model, extents.tail, lanes=1), extents.rows, extents.columns
        records = [k.record(OperandWords, extents.tail)[index] for index in range(len(self.model.operands))]
        places = [(x.address, x.plane_step, x.row_step, x.column_step) for x in records]
        with k.loop(0, extents.planes) as plane, k.loop(0, rows) as row, k.loop(0, columns) as column:
            run([start + i * plane + j * row + step * column for start, i, j, step in places])
        return k.finish()


class SmallElementwise(NamedTuple):
    isa: Isa
    form: SmallForm
    inlined: Elementwise | None
    broadcasts: bool
    """Whether the result may be larger than the first input."""
    parameter_type: DType | None
    parameters: tuple[int, ...]
    """A word for each attribute, which is right if that is a constant."""

    def _parameter(self, reader: FrameReader, number: Any, word: int) -> Value:
        """Numbers that Python would refuse or clamp are left to it."""
        dtype = self.parameter_type
        if dtype is None or not isinstance(number, Value):
            return reader.k.integer(word)
        if dtype.kind == "f":
            number = reader.real(number)
            reader.require(abs(number) < math.inf)
        else:
            reader.require((number >= np.iinfo(dtype).min) & (number <= min(np.iinfo(dtype).max, 2**63 - 1)))
        return convert(number, dtype)

    def generate(self) -> str:
        reader = FrameReader(self.isa, self.form)
        k, rank, slots = reader.k, self.form.result.rank, range(len(reader.inputs))
        parameters = [self._parameter(reader, *each) for each in zip(reader.attributes, self.parameters)]
        words = len(Extents._fields) + (1 + len(slots)) * len(OperandWords._fields)
        extents = k.record(Extents, k.stack((words + len(parameters)) * WORD))
        for word, parameter in enumerate(parameters, words):
            k.store(extents.address_ + word * WORD, parameter)
        places = [k.record(OperandWords, extents.tail)[number] for number in range(1 + len(slots))]

        # The commonest case skips most checks.
        arrays = [each for each in (*reader.inputs, reader.out) if each and each.dims]
        if arrays and all([len(each.dims) == rank for each in arrays]):
            shape, alike = [dim.size for dim in arrays[0].dims], k.constant(1, BOOL)
            for each in arrays:
                alike &= reader.has_shape(each, shape) & reader.has_flat_steps(each)
            with k.when(alike, likely=True):
                count = reader.require_at_most(_MOST_FLAT, shape)
                out = reader.allocated(reader.result(shape, in_place=slots, flat=True))
                addresses = [each.address for each in (out, *reader.inputs)]
                if self.inlined:
                    with k.when(count <= _MOST_INLINED):
                        _run_inline(k, self.inlined, extents.tail, addresses=addresses, count=count)
                        reader.leave()
                extents.planes, extents.rows, extents.columns = 1, 1, count
                for place, address in zip(places, addresses):
                    place.address = address  # the steps are only ever multiplied by 0
                k.call(reader.helper(k.integer(0)), extents.address_, k.constant(0, ADDRESS))
                reader.leave()

        inputs = [reader.padded(operand, rank) for operand in reader.inputs]
        a, b = inputs[0], inputs[-1]
        shape = list(map(reader.broadcast, a.dims, b.dims))
        count, a_leads = reader.require_at_most(_MOST_FLAT, shape), reader.has_shape(a, shape)
        if not self.broadcasts:
            reader.require(a_leads)
        if self.form.allocates and rank > 1:  # a new result has the order of the first input of its shape: C order here
            reader.require(a_leads.choose(reader.is_nested(a), ~reader.has_shape(b, shape) | reader.is_nested(b)))
        out = reader.result(shape, in_place=slots)
        flat = dense_rows = k.constant(1, BOOL)
        for operand, typed in zip((out, *inputs), (self.form.result, *self.form.inputs)):
            if typed.rank:
                flat &= reader.is_flat(operand, shape)
                dense_rows &= reader.is_flat(operand, shape[-1:])
        reader.require(flat | (count <= _MOST_STRIDED))

        operands = [reader.padded(operand, 3) for operand in (reader.allocated(out), *inputs)]
        *outer, planes, rows, columns = [reader.unit.size] * (3 - rank) + shape
        extents.planes, extents.rows = flat.choose(1, planes), flat.choose(1, rows)
        extents.columns = flat.choose(count, columns)
        with ExitStack() as loops:
            index = [loops.enter_context(k.loop(0, flat.choose(1, size))) for size in outer]
            for place, operand in zip(places, operands):
                place.address = operand.at(index)
                place.plane_step, place.row_step, place.column_step = [dim.step for dim in operand.dims[-3:]]
            k.call(reader.helper(dense_rows.choose(0, k.integer(1))), extents.address_, k.constant(0, ADDRESS))
        return reader.finish()
