"""The checks that every implementation in `dispatch.lists.LISTS` must pass. It joins them by being listed.

Nothing here names an algorithm: each is offered every family of shapes and every dtype, and is held to those it takes.
Kernels for ISAs that this CPU lacks get a smaller share, compiled for the ISA that it has. `--effort` scales them all.
"""

import itertools
import sys
from dataclasses import replace
from functools import cache
from random import Random

import hypothesis
import numpy as np
import pytest
from cases import FAMILIES, Sizes, any_case, one_in, plain_case
from helpers import DTYPES, TARGETS, Fenced, assert_same, integers, on_reference, reals
from hypothesis import strategies as st

import stridewise as sw
from stridewise.dispatch import eager, execution
from stridewise.dispatch.lists import LISTS
from stridewise.jit import isa

every_target = pytest.mark.parametrize("target", TARGETS, ids=str)
CANARY = 0xA5


def is_vector(target):
    return target.implementation.isa is not isa.BASELINE


def share(target, vector, others):
    """How many problems a target gets. Most of a problem's cost is compiling its kernels."""
    return vector if is_vector(target) and not target.emulated else others


def takes(target, case):
    operands = case.operands
    for slot in case.constants:  # a snapshot has its own layout
        operands[slot] = sw.constant(Fenced(operands[slot]).array)
    args, kwargs = case.arguments(operands, case.out)
    try:
        return target.accepts(case.function, *args, **kwargs)
    except TypeError as error:  # such as subtracting booleans
        assert isinstance(error, sw.Error)
        return False


@cache
def suits(target, family, dtype, turned):
    """Whether the target takes a fair part of a family."""
    cases = (plain_case(Random(i), family, Sizes(9, 20 + i, 24 + i), dtype, turned) for i in range(6))
    return sum(takes(target, case) for case in cases) >= 2


@cache
def niche(target):
    """The families and the dtypes that suit the target in some layout, float32 first."""

    def welcome(family, *dtypes):
        return any(suits(target, family, dtype, turned) for dtype in dtypes for turned in (True, False))

    families = [family for family in FAMILIES[target.primitive] if welcome(family, "float32", "int8")]
    assert families, f"no family in cases.py suits {target}"
    return families, [dtype for dtype in dict.fromkeys(("float32", "float64", *DTYPES)) if welcome(families[0], dtype)]


def accepted(target, count, generate, seed=""):
    """The first `count` cases from `generate(random, family)` that the target takes, going round its families."""
    random, families = Random(f"{target}{seed}"), itertools.cycle(niche(target)[0])
    for family in itertools.islice(families, count):
        candidates = (generate(random, family) for _ in range(200))
        case = next((case for case in candidates if takes(target, case)), None)
        assert case, f"{target} declines nearly all of {family.__name__}"
        yield case


def values_for(case):
    values = []
    for seed, operand in enumerate(case.operands):
        if isinstance(operand, sw.MemoryDesc):
            operand = (reals if case.real else integers)(operand.shape, operand.dtype, seed)
            if "power" in case.operations and operand.dtype.kind == "i":
                operand = np.asarray(np.maximum(operand, 0))
        values.append(operand)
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


def check(target, case, thread_counts=(3,)):
    """Runs a case against the end of its memory, and then against the start with other thread counts."""
    try:
        values = values_for(case)
        operands, memory = placed(case, values, at_end=True)
        before = [each.tobytes() for each in memory]
        exact = case.exact and not target.implementation.window_tolerance
        with target.forced(num_threads=1, verify=not exact):
            result = run(case, operands, at_end=True)
        assert [each.tobytes() for each in memory] == before, "wrote to an input"
        if exact:
            assert_same(result, expected_result(case, operands))
        operands, _ = placed(case, values, at_end=False)
        for threads in thread_counts:
            with target.forced(num_threads=threads):
                for call in ("first", "repeated"):  # a repeated call skips the checks in Python
                    same_bits = run(case, operands, at_end=False).tobytes() == result.tobytes()
                    assert same_bits, f"the {call} call on {threads} threads gave other bits"
    except Exception as error:
        error.add_note(f"{case.function.__name__}: {case}")
        raise


def small_sizes(random):
    def size(limit):
        return 0 if one_in(random, 40) else random.randint(1, limit)

    return Sizes(max(1, size(30)), size(70), size(40), random.randint(1, 7))


def large_sizes(random, primitive):
    rows, columns, depth = {"binary": (400, 900, 1), "matmul": (260, 400, 700), "conv": (44, 100, 70)}[primitive]
    return Sizes(*(random.randint(limit // 2 + 1, limit) for limit in (rows, columns, depth, 22)))


def test_every_primitive_has_families():
    assert set(FAMILIES) == set(LISTS)


@every_target
def test_generated_problems(target, effort):
    families, dtypes = niche(target)
    count, checked = effort * share(target, 30, 6 if target.emulated else 12), []

    @hypothesis.settings(max_examples=count)
    @hypothesis.given(st.randoms(use_true_random=False))
    def battery(random):
        case = any_case(random, random.choice(families), small_sizes(random), random.choice(dtypes))
        hypothesis.assume(takes(target, case))
        check(target, case, [random.choice([2, 3, 8])])
        checked.append(case)

    battery()
    assert len(checked) >= count // 2, "the battery hardly reaches this implementation"


@every_target
def test_every_dtype(target, effort):
    families, dtypes = niche(target)
    for dtype in dtypes[: 3 * effort] if target.emulated else dtypes:

        def generate(random, _, dtype=dtype):
            return any_case(random, random.choice(families), small_sizes(random), dtype)

        for case in accepted(target, effort * share(target, 3, 1), generate, seed=dtype):
            check(target, case)


@every_target
def test_every_tail(target, effort):
    """In each pass, each of rows, columns and depth takes every size up to beyond the widest tile."""
    families, dtypes = niche(target)
    kinds = [(family, dtypes[0]) for family in families] + [(families[0], "float64")]
    passes = [(*kind, turned) for kind in kinds for turned in (False, True) if suits(target, *kind, turned)]
    random = Random(0)
    for family, dtype, turned in passes[:effort] if target.emulated else passes * effort:
        limit, checked = 4 * target.implementation.isa.lanes(np.dtype(dtype)) + 3, 0
        seeds = [random.random() for _ in range(share(target, 8, 3))]  # few geometries, since each may need a kernel
        for rows, columns, depth in zip(*(random.sample(range(1, limit + 1), limit) for _ in range(3))):
            sizes, constants = Sizes(rows, columns, depth, random.randint(1, 5)), (1,) * one_in(random, 2)
            attempts = (plain_case(Random(random.choice(seeds)), family, sizes, dtype, turned) for _ in range(8))
            attempts = (replace(case, constants=constants) for case in attempts)
            if case := next((case for case in attempts if takes(target, case)), None):
                check(target, case, thread_counts=[1])
                checked += 1
        assert checked >= limit // 4, f"{target} declines most sizes of {family.__name__}"


@every_target
def test_large_problems_give_the_same_bits_on_any_thread_count(target, effort):
    def generate(random, family):
        sizes = large_sizes(random, target.primitive)
        case = plain_case(random, family, sizes, niche(target)[1][0], turned=one_in(random, 2))
        return replace(case, real=True, constants=(1,) * one_in(random, 2))

    for case in accepted(target, effort * share(target, 6, 1), generate):
        check(target, case, thread_counts=[2, 3, 7])


@pytest.fixture
def tiny_caches(monkeypatch):
    """Planners cut even small problems into many blocks."""

    def forget_plans():
        execution._executables.clear()
        eager._shortcuts.clear()

    original = isa.host_caches
    for name, module in list(sys.modules.items()):
        if name.startswith("stridewise.") and getattr(module, "host_caches", None) is original:
            monkeypatch.setattr(module, "host_caches", lambda: isa.Caches(2 << 10, 16 << 10, 64 << 10))
    forget_plans()
    yield
    forget_plans()


@pytest.mark.parametrize("target", [target for target in TARGETS if is_vector(target)], ids=str)
def test_problems_of_many_blocks(target, tiny_caches, effort):
    def generate(random, family):
        sizes = large_sizes(random, target.primitive)._replace(height=random.randint(4, 9))
        return any_case(random, family, sizes, random.choice(niche(target)[1]))

    for case in accepted(target, effort * share(target, 8, 2), generate):
        check(target, case, thread_counts=[2, 5])


@every_target
def test_only_the_reference_takes_a_zero_stride(target):
    def generate(random, family):
        return plain_case(random, family, Sizes(9, 20, 24), niche(target)[1][0], turned=one_in(random, 2))

    (case,) = accepted(target, 1, generate)
    for slot, desc in enumerate(case.tensors):
        dim = int(np.argmax(desc.shape))
        repeated = sw.MemoryDesc(desc.shape, desc.dtype, [*desc.strides[:dim], 0, *desc.strides[dim + 1 :]])
        variant = replace(case, tensors=(*case.tensors[:slot], repeated, *case.tensors[slot + 1 :]))
        if target.implementation.name == "ref:any":
            check(target, variant)
            continue
        args, kwargs = variant.arguments(variant.operands, variant.out)
        with target.forced(), pytest.raises(sw.NoImplementationError, match=r"zero stride on dim \d of"):
            sw.explain(variant.function, *args, **kwargs)
