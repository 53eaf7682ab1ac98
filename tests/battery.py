"""Gives a case its values and its memory, runs it on one implementation, and checks all that can be checked."""

import contextlib
from unittest import mock

import numpy as np
from helpers import Fenced, assert_same, integers, on_reference, reals

import stridewise as sw
from stridewise.dispatch import eager, execution
from stridewise.jit import isa, schedule
from stridewise.primitives.memory import extent

CANARY = 0xA5


def _ones(desc):
    """Not zeros, since a constant drops a zero point that is all zeros, and may then be another problem."""
    low, high = extent(desc)
    strides = [stride * desc.dtype.itemsize for stride in desc.strides]
    memory = np.ones((high - low) // desc.dtype.itemsize, desc.dtype).view(np.uint8)
    return np.ndarray(desc.shape, desc.dtype, memory, -low, strides)


def described(case):
    """The operands, with as few of them in memory as will do for `sw.explain`."""
    operands = case.operands
    for slot in case.constants:  # a snapshot has its own layout
        operands[slot] = sw.constant(_ones(operands[slot]))
    for slot in range(len(operands) - len(case.parts), len(operands)):  # these cannot be given as descriptors
        operands[slot] = _ones(operands[slot])
    return operands


def takes(target, case):
    args, kwargs = case.arguments(described(case), case.out)
    try:
        return target.accepts(case.function, *args, **kwargs)
    except TypeError as error:  # such as subtracting booleans
        assert isinstance(error, sw.Error)
        return False


def values_for(case):
    values = []
    for seed, operand in enumerate(case.operands, case.seed):
        if isinstance(operand, sw.MemoryDesc):
            operand = (reals if case.real else integers)(operand.shape, operand.dtype, seed)
            if "power" in case.operations and operand.dtype.kind == "i":
                operand = np.asarray(np.maximum(operand, 0))
        values.append(operand)
    if case.spoilt and isinstance(values[0], np.ndarray) and values[0].size and values[0].dtype.kind not in "biuc":
        places = np.random.default_rng(case.seed).integers(values[0].size, size=len(case.spoilt))
        values[0].flat[places] = case.spoilt
    if case.function.__name__.startswith("batch_norm"):
        slot = 2 if case.function is sw.batch_norm else 3  # the variance
        values[slot] = np.abs(values[slot]) if values[slot].dtype.kind != "i" else np.maximum(values[slot], 0)
    if case.function in (sw.take, sw.backward.embedding):
        size = case.attributes.get("rows") or case.tensors[0].shape[case.attributes["axis"]]
        size = min(size, np.iinfo(values[1].dtype).max)
        least, random = -size * (values[1].dtype.kind == "i"), np.random.default_rng(case.seed)
        values[1] = np.asarray(random.integers(least, size, values[1].shape, values[1].dtype))
    if case.function is sw.recurrence and len(case.tensors) > 5:
        steps, random = case.tensors[0].shape[0], np.random.default_rng(case.seed)
        values[5] = random.integers(0, steps + 2, values[5].shape, values[5].dtype)
    mask_slot = {sw.attention: 3, sw.backward.attention_joined: 4}.get(case.function)
    if mask_slot and len(case.tensors) > mask_slot and values[mask_slot].dtype.kind == "f":
        values[mask_slot][integers(values[mask_slot].shape, seed=9) < -1] = -np.inf
    parts = iter(range(len(values) - len(case.parts), len(values)))
    for scheme in case.schemes:
        scale = next(parts)
        narrow = [scheme.slot] if scheme.zero_point is None else [scheme.slot, next(parts)]
        if not case.real:  # powers of two keep the sums exact
            values[scale] = np.asarray(2 ** np.clip(values[scale], -1, 1))
        for slot in narrow if case.real and scheme.bits == 4 else ():
            values[slot] = np.asarray(values[slot] >> 4)
    return values


def placed(case, values, at_end):
    """The operands as the case lays them out, and the memory that they lie in."""
    operands, fences = [], []
    for slot, (desc, value) in enumerate(zip(case.operands, values)):
        if isinstance(desc, sw.MemoryDesc):
            fences.append(Fenced(desc, at_end))
            fences[-1].array[...] = value
            value = sw.constant(fences[-1].array) if slot in case.constants else fences[-1].array
        operands.append(value)
    return operands, [fence.memory for fence in fences]


def run(case, operands, at_end):
    out = Fenced(case.out, at_end, CANARY) if case.out else None
    args, kwargs = case.arguments(operands, out and out.array)
    result = case.function(*args, **kwargs)
    if out:
        assert result is out.array
        assert out.gaps_are_intact(), "wrote outside out"
    return result


def expected_result(case, operands):
    """From the reference, on dense copies."""
    copies = [each if np.isscalar(each) else np.array(each, order="C") for each in operands]
    args, kwargs = case.arguments(copies, case.out and np.empty(case.out.shape, case.out.dtype))
    return on_reference(case.function, *args, **kwargs)


def bits_of(result):
    """With every NaN alike. Which operand's NaN an instruction passes on depends on the order that LLVM gave them."""
    with np.errstate(invalid="ignore"):
        nan = result != result
    return nan.tobytes(), result[~nan].tobytes()


def check(target, case, thread_counts=(3,)):
    """Runs a case against the end of its memory, and then against the start with other thread counts."""
    try:
        values = values_for(case)
        operands, memory = placed(case, values, at_end=True)
        before = [each.tobytes() for each in memory]
        liberties = target.implementation.liberties
        exact = case.exact and not (liberties.window_tolerance or liberties.block_tolerance or liberties.rounds_to)
        with target.forced(num_threads=1, verify=not exact):
            result = run(case, operands, at_end=True)
        assert [each.tobytes() for each in memory] == before, "wrote to an input"
        if exact:
            assert_same(result, expected_result(case, operands))
        operands, _ = placed(case, values, at_end=False)
        for threads in thread_counts:
            with target.forced(num_threads=threads):
                for call in ("first", "repeated"):  # a repeated call skips the checks in Python
                    same_bits = bits_of(run(case, operands, at_end=False)) == bits_of(result)
                    assert same_bits, f"the {call} call on {threads} threads gave other bits"
    except Exception as error:
        error.add_note(f"{case.function.__name__}: {case}")
        raise


@contextlib.contextmanager
def finely_cut():
    """Planners cut even small problems into many blocks, and share them among all the threads."""

    def forget_plans():
        execution._executables.clear()
        eager._shortcuts.clear()

    forget_plans()
    try:
        with mock.patch.object(isa, "host_caches", lambda: isa.Caches(2 << 10, 16 << 10, 64 << 10)):
            with mock.patch.object(schedule, "_CYCLES_PER_THREAD", 1):
                yield
    finally:
        forget_plans()
