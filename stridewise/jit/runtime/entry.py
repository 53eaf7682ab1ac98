"""The way from Python into a plan: one generated CPython function, `entry(out, *operands)`.

It reads the arrays' C structures, as extension modules do, and returns None without touching anything unless each is
exactly what the plan was made for. Python then takes the slow path, which knows how to explain and how to adapt.

A program with a tape is first fitted to the arrays at hand. Its entry takes the call's numbers after the operands,
and trusts that each is the `int` or the `float` that was traced.
"""

from functools import partial
from typing import NamedTuple

from ...primitives.dtypes import BOOL, FLOAT64, INT32, INT64
from ..codegen.atomics import exchange
from ..codegen.builder import Builder, Record
from ..codegen.values import ADDRESS, Value
from ..isa import BASELINE, Isa
from ..schedule import FIRST_LOCAL, PROGRAM, SCRATCH, SHARED, TASK, WORD, Address
from . import pool, tape
from .layouts import OBJECT_BYTES, WRITEABLE, Array
from .results import new_array

STALE, FITS, MISFITS = range(3)
"""Values of `Program.fit`."""
RAN, REFUSED, OUT_OF_MEMORY = range(3)
"""What `run_stages` answers. With the last two, it has written no result."""
_PAGE = 4096
"""Working memory starts on a page, so that its place in the caches' sets is the same in every call."""
_MEMORY_KEPT = 64 << 20
"""Working memory up to this size is kept for the next call, which saves it the page faults."""


class Program(NamedTuple):
    """The head of a linked plan. Offsets are in bytes from here."""

    pool: Address
    driver: Address
    none: Address
    array_type: Address
    recycler: Address
    float_type: Address
    constant_type: Address
    array_name: Address
    derived_name: Address
    operands: int
    expected_offset: int
    """The result's `Expected`, then each operand's."""
    new_strides_offset: int
    """The byte strides of a result that the call allocates; 0 if it has gaps, so that the caller must bring it."""
    release_gil: int
    threads: int
    thread_setting: int
    """The number that it was allowed, which is the same for all the programs of a sequence."""
    scratch_bytes: int
    shared_bytes: int
    derivations: int
    derivations_offset: int
    stages: int
    stages_offset: int
    size: int
    """In bytes, without what only the tape needs."""
    tape_start: int = 0
    tape_stop: int = 0
    variables_offset: int = 0
    """The tape's inputs: the shape and then the byte strides of each tensor that `varies`, and then the numbers."""
    numbers: int = 0
    fit: int = FITS
    """What the tape made of the variables as they stand: `FITS`, `MISFITS`, or `STALE` if it has not seen them."""


class Expected(NamedTuple):
    """What a tensor must be. Followed by its shape, and by its byte strides with 0 for any that need not match."""

    register: int
    """The one that gets its address."""
    dtype: Address
    rank: int
    low: int
    high: int
    """It lies between these byte offsets from that address."""
    constant: int
    """Whether it comes wrapped in a `sw.constant`."""
    in_place: int
    """Whether the result may be at the same address."""
    varies: int
    """Whether a template reads its shape and strides as variables."""


class DerivedEntry(NamedTuple):
    """Where to find a packed copy: under `key` in the `_derived` of the constant in `slot`."""

    slot: int
    key: Address
    register: int


class StageEntry(NamedTuple):
    tasks: int
    body_offset: int
    calls: int
    may_refuse: int
    repeats: int
    turns: int


def type_of_object(k: Builder, instance: Value) -> Value:
    return k.load(instance + (OBJECT_BYTES - WORD), ADDRESS)


def array_of(k: Builder, instance: Value) -> Record:
    return k.record(Array, instance + OBJECT_BYTES)


def rank_of(k: Builder, instance: Value) -> Value:
    return k.load(array_of(k, instance).field("rank"), INT32).cast("sext", INT64)


def _matches(beside: Builder) -> Builder:
    """Adds matches(program, object, expected): whether the object is an ndarray with that dtype, shape and strides."""
    k = Builder(BASELINE, (ADDRESS,) * 3, BOOL, beside)
    program, expected = k.arguments(Program), k.record(Expected, k.parameters[2])
    array, no = array_of(k, k.parameters[1]), k.constant(0, BOOL)
    with k.when(type_of_object(k, k.parameters[1]).differs(program.array_type)):
        k.leave(no)
    rank = rank_of(k, k.parameters[1])
    with k.when(rank.differs(expected.rank) | array.dtype.differs(expected.dtype)):
        k.leave(no)
    with k.loop(0, rank * WORD, WORD) as at:
        size, step = k.load(expected.tail + at), k.load(expected.tail + rank * WORD + at)
        with k.when(
            size.differs(k.load(array.shape + at)) | (step.differs(0) & step.differs(k.load(array.strides + at)))
        ):
            k.leave(no)
    k.leave(~no)
    return k


def restart_on_team(k: Builder, program: Record, holder: Value) -> None:
    pool.restart_on_team(k, program.pool, holder=holder, threads=program.threads, thread_setting=program.thread_setting)


def stage_runner(beside: Builder) -> Builder:
    """Adds run_stages(program, registers, holder), which needs no GIL.

    `holder` is from `pool.new_holder`, or null for a program that is not one of a sequence. Memory comes from CPython,
    since a Windows process can have several `malloc`s, and each module would bind to any of them.
    """
    run_job = pool.run_job(beside)
    k = Builder(BASELINE, (ADDRESS,) * 3, INT64, beside)
    program, (_, registers, holder), own_holder = k.arguments(Program), k.parameters, pool.new_holder(k)
    spare, holder = program.pool + pool.SPARE_MEMORY, holder.equals(0).choose(own_holder, holder)
    restart_on_team(k, program, holder)
    size, null = program.shared_bytes + program.threads * program.scratch_bytes, k.constant(0, ADDRESS)
    block = k.variable(null)  # starts with its own size
    with k.when(size > 0):
        block.value = exchange(k, spare, null)
        with k.when(block.value.differs(null)), k.when(k.load(block.value) < size):
            k.call("PyMem_RawFree", block.value)
            block.value = null
        with k.when(block.value.equals(null)):
            block.value = k.call("PyMem_RawMalloc", size + _PAGE + WORD, returns=ADDRESS)
            with k.when(block.value.equals(null)):
                k.leave(OUT_OF_MEMORY)
            k.store(block.value, size)
    shared = (block.value.cast("ptrtoint", INT64) + (_PAGE + WORD - 1)) & -_PAGE
    k.store(registers + PROGRAM * WORD, program.address_)
    k.store(registers + SHARED * WORD, shared)
    k.store(registers + SCRATCH * WORD, shared + program.shared_bytes)
    job = k.record(pool.Job, k.stack(len(pool.Job._fields) * WORD))
    job.driver, job.registers, job.scratch_bytes = program.driver, registers, program.scratch_bytes
    answer, refusal, index, turn = k.variable(RAN), shared.cast("inttoptr", ADDRESS), k.variable(0), k.variable(0)
    with k.repeat(lambda: (index.value < program.stages) & answer.value.equals(RAN)):
        stage = k.record(StageEntry, program.address_ + program.stages_offset)[index.value]
        k.store(registers + TASK * WORD, turn.value * stage.tasks)
        job.body, job.calls, job.tasks = program.address_ + stage.body_offset, stage.calls, stage.tasks
        job.threads = program.threads.at_most(stage.tasks)
        with k.when(stage.may_refuse.differs(0)):
            k.store(refusal, k.integer(0))
        k.call(run_job, program.pool, job.address_, holder)
        with k.when(stage.may_refuse.differs(0)), k.when(k.load(refusal).differs(0)):
            answer.value = k.integer(REFUSED)
        index.value += 1
        with k.when(stage.repeats.differs(0)):
            again = turn.value + 1 < stage.turns
            index.value, turn.value = index.value - again.choose(stage.repeats, 0), again.choose(turn.value + 1, 0)
    pool.give_back(k, own_holder)
    with k.when(size > 0):
        with k.when(k.load(block.value) <= _MEMORY_KEPT):
            block.value = exchange(k, spare, block.value)
        k.call("PyMem_RawFree", block.value)
    k.leave(answer.value)
    return k


def set_variable(k: Builder, program: Record, at: Value, word: Value) -> None:
    """Sets the variable `at` bytes from the first. If that changes it, the program must be fitted again."""
    address = program.address_ + program.variables_offset + at
    with k.when(k.load(address).differs(word)):
        k.store(address, word)
        program.fit = STALE


def fitter(evaluate: Builder) -> Builder:
    """Adds fits(program), which runs the tape if a variable has changed, and returns whether the guards hold."""
    k = Builder(BASELINE, (ADDRESS,), BOOL, evaluate)
    program = k.arguments(Program)
    with k.when(program.fit.equals(STALE)):
        start, stop = program.address_ + program.tape_start, program.address_ + program.tape_stop
        program.fit = k.call(evaluate, program.address_, start, stop).choose(k.integer(FITS), MISFITS)
    k.leave(program.fit.equals(FITS))
    return k


def decline_if(k: Builder, none: Value, condition: Value) -> None:
    with k.when(condition, likely=False):
        k.call("Py_IncRef", none)
        k.leave(none)


class Fit(NamedTuple):
    """fit(program) for Python, which returns 1 if the program serves its variables."""

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa, (ADDRESS,), INT64)
        return k.finish(k.call(fitter(tape.evaluator(k)), k.parameters[0]).cast("zext", INT64))


class FittingEntry(NamedTuple):
    """A template's entry. It reads the variables from the call, fits the program to them, and calls `EntryFunction`.

    That function's address is the word after the program's head.
    """

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa, (ADDRESS, ADDRESS, INT64), ADDRESS)
        fits, (owner, arguments, count) = fitter(tape.evaluator(k)), k.parameters
        program, at = k.record(Program, array_of(k, owner).data), k.variable(0)
        tensors, decline = program.operands + 1, partial(decline_if, k, program.none)

        def add_variable(word: Value) -> None:
            set_variable(k, program, at.value, word)
            at.value += WORD

        decline(count.differs(tensors + program.numbers))
        following = k.variable(program.address_ + program.expected_offset)
        with k.loop(0, tensors) as index:
            expected, given = k.record(Expected, following.value), k.load(arguments + index * WORD, ADDRESS)
            following.value = expected.tail + expected.rank * (2 * WORD)
            with k.when(expected.varies.differs(0)):
                decline(type_of_object(k, given).differs(program.array_type))
                decline(rank_of(k, given).differs(expected.rank))
                for dims in (array_of(k, given).shape, array_of(k, given).strides):
                    with k.loop(0, expected.rank * WORD, WORD) as dim:
                        add_variable(k.load(dims + dim))
        with k.loop(0, program.numbers) as index:
            number, overflow = k.load(arguments + (tensors + index) * WORD, ADDRESS), k.stack(WORD)
            with k.either(type_of_object(k, number).equals(program.float_type)) as (real, integer):
                with real:
                    add_variable(k.call("PyFloat_AsDouble", number, returns=FLOAT64).bits_as(INT64))
                with integer:
                    add_variable(k.call("PyLong_AsLongLongAndOverflow", number, overflow, returns=INT64))
                    decline(k.load(overflow, INT32).differs(0))
        decline(~k.call(fits, program.address_))

        enter = k.load(program.tail, ADDRESS)
        with k.when(program.release_gil.equals(0)):
            k.leave(k.call(enter, owner, arguments, tensors, returns=ADDRESS))
        # Another thread may fit the program to its own sizes while this one runs, so this one runs a copy.
        copy, holder = k.call("PyMem_RawMalloc", program.size, returns=ADDRESS), k.stack(OBJECT_BYTES + WORD)
        with k.when(copy.equals(0), likely=False):
            k.leave(k.call("PyErr_NoMemory", returns=ADDRESS))
        k.call("memcpy", copy, program.address_, program.size)
        array_of(k, holder).data = copy  # a stand-in for the program's array, of which the entry reads only this
        result = k.call(enter, holder, arguments, tensors, returns=ADDRESS)
        k.call("PyMem_RawFree", copy)
        return k.finish(result)


class EntryFunction(NamedTuple):
    """A METH_FASTCALL function whose `self` is the array that holds the program. It reads only that array's `data`."""

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa, (ADDRESS, ADDRESS, INT64), ADDRESS)
        matches, run_stages = _matches(k), stage_runner(k)
        program = k.record(Program, array_of(k, k.parameters[0]).data)
        result = k.record(Expected, program.address_ + program.expected_offset)
        arguments, registers = k.parameters[1], k.stack(FIRST_LOCAL * WORD)
        decline = partial(decline_if, k, program.none)

        def attribute(instance: Value, name: Value) -> Value:
            """A borrowed reference, which is safe because a constant never replaces these attributes."""
            value = k.call("PyObject_GetAttr", instance, name, returns=ADDRESS)
            with k.when(value.equals(0), likely=False):
                k.leave(value)
            k.call("Py_DecRef", value)
            return value

        def bind(instance: Value, expected: Record) -> Value:
            data = array_of(k, instance).data.cast("ptrtoint", INT64)
            k.store(registers + expected.register * WORD, data)
            return data

        decline(k.parameters[2].differs(program.operands + 1))
        out, out_data = k.variable(k.load(arguments, ADDRESS)), k.variable(0)
        given = out.value.differs(program.none)
        decline(~given & program.new_strides_offset.equals(0))
        with k.when(given):
            decline(~k.call(matches, program.address_, out.value, result.address_))
            decline((k.load(array_of(k, out.value).field("flags"), INT32) & WRITEABLE).equals(0))
            out_data.value = bind(out.value, result)

        following = k.variable(result.tail + result.rank * (2 * WORD))
        with k.loop(0, program.operands) as slot:
            expected = k.record(Expected, following.value)
            following.value = expected.tail + expected.rank * (2 * WORD)
            operand = k.variable(k.load(arguments + (slot + 1) * WORD, ADDRESS))
            with k.when(expected.constant.differs(0)):
                decline(type_of_object(k, operand.value).differs(program.constant_type))
                operand.value = attribute(operand.value, program.array_name)
            decline(~k.call(matches, program.address_, operand.value, expected.address_))
            distance = bind(operand.value, expected) - out_data.value
            overlaps = (distance + expected.low).at_least(result.low) < (distance + expected.high).at_most(result.high)
            decline(given & overlaps & (distance.differs(0) | expected.in_place.equals(0)))

        with k.loop(0, program.derivations) as index:
            wanted = k.record(DerivedEntry, program.address_ + program.derivations_offset)[index]
            table = attribute(k.load(arguments + (wanted.slot + 1) * WORD, ADDRESS), program.derived_name)
            derived = k.call("PyDict_GetItem", table, wanted.key, returns=ADDRESS)
            decline(derived.equals(0))
            bind(derived, wanted)

        with k.either(given) as (returned, allocated):
            with returned:
                k.call("Py_IncRef", out.value)
            with allocated:
                out.value = new_array(k, program, result, program.address_ + program.new_strides_offset)
                with k.when(out.value.equals(0), likely=False):
                    k.leave(out.value)
                bind(out.value, result)

        thread = k.variable(k.constant(0, ADDRESS))
        with k.when(program.release_gil.differs(0)):
            thread.value = k.call("PyEval_SaveThread", returns=ADDRESS)
        answer = k.call(run_stages, program.address_, registers, k.constant(0, ADDRESS))
        with k.when(program.release_gil.differs(0)):
            k.call("PyEval_RestoreThread", thread.value)
        with k.when(answer.differs(RAN), likely=False):
            k.call("Py_DecRef", out.value)
            decline(answer.equals(REFUSED))
            k.leave(k.call("PyErr_NoMemory", returns=ADDRESS))
        return k.finish(out.value)
