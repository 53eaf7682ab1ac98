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
from battery import check, described, placed, run, takes, values_for
from cases import any_case, plain_case
from families import FAMILIES, QUANTIZED, Sizes, long_reductions, one_in, quantized_anyhow, quantized_conv_anyhow
from helpers import DTYPES, TARGETS
from hypothesis import strategies as st

import stridewise as sw
from stridewise.dispatch import eager, execution
from stridewise.dispatch.lists import LISTS
from stridewise.jit import isa

every_target = pytest.mark.parametrize("target", TARGETS, ids=str)
LARGE = {
    "matmul": (260, 400, 700),
    "conv": (44, 100, 70),
    "conv_transpose": (24, 50, 70),
    "pooling": (44, 100, 1),
    "group_norm": (60, 130, 1),
    "batch_norm": (60, 130, 1),
    "attention": (200, 900, 80),
}
"""The most rows, columns and depth of a large problem, where they are not those of element-wise work."""


def is_vector(target):
    return target.implementation.isa is not isa.BASELINE


def is_varied(target):
    """The others have no post-ops or take few dtypes, so they have fewer kernels and get half as many problems."""
    extension = target.emulated and target.implementation.isa.extends_for
    return target.primitive in ("binary", "matmul", "conv") and not extension


def share(target, vector, others):
    """How many problems a target gets. Most of a problem's cost is compiling its kernels."""
    count = vector if is_vector(target) and not target.emulated else others
    return count if is_varied(target) else (count + 1) // 2


@cache
def suits(target, family, dtype, turned):
    """Whether the target takes a fair part of a family."""
    cases = (plain_case(Random(i), family, Sizes(9, 20 + i, 24 + i), dtype, turned) for i in range(6))
    return sum(takes(target, case) for case in cases) >= 2


def welcome(target, family, dtype):
    return any(suits(target, family, dtype, turned) for turned in (True, False))


def usual_dtype(target, family):
    return next((dtype for dtype in ("float32", "int8", "bfloat16") if welcome(target, family, dtype)), None)


def fitting(target, family, dtype):
    """`dtype` if the target takes the family in it, or else one in which it does."""
    return dtype if welcome(target, family, dtype) else usual_dtype(target, family)


@cache
def niche(target):
    """The families and the dtypes that suit the target in some layout, the most used first."""
    families = [family for family in FAMILIES[target.primitive] if usual_dtype(target, family)]
    assert families, f"nothing in families.py suits {target}"
    dtypes = dict.fromkeys(("float32", "float64", "int8", "bfloat16", *DTYPES))
    return families, [dtype for dtype in dtypes if welcome(target, families[0], dtype)]


def accepted(target, count, generate, seed="", families=None):
    """The first `count` cases from `generate(random, family)` that the target takes, going round its families."""
    random, families = Random(f"{target}{seed}"), itertools.cycle(families or niche(target)[0])
    for family in itertools.islice(families, count):
        candidates = (generate(random, family) for _ in range(200))
        case = next((case for case in candidates if takes(target, case)), None)
        assert case, f"{target} declines nearly all of {family.__name__}"
        yield case


def small_sizes(random):
    def size(limit):
        return 0 if one_in(random, 40) else random.randint(1, limit)

    return Sizes(max(1, size(30)), size(70), size(40), random.randint(1, 7))


def large_sizes(random, primitive):
    rows, columns, depth = LARGE.get(primitive, (400, 900, 1))
    return Sizes(*(random.randint(limit // 2 + 1, limit) for limit in (rows, columns, depth, 22)))


def with_constant_weights(case, constant):
    return replace(case, constants=(1,)) if constant and len(case.tensors) > 1 else case


def test_every_primitive_has_families():
    assert set(FAMILIES) == set(LISTS)


@every_target
def test_generated_problems(target, effort):
    families, dtypes = niche(target)
    count, checked = effort * share(target, 30, 6 if target.emulated else 12), []

    @hypothesis.settings(max_examples=count)
    @hypothesis.given(st.randoms(use_true_random=False))
    def battery(random):
        family = random.choice(families)
        case = any_case(random, family, small_sizes(random), fitting(target, family, random.choice(dtypes)))
        hypothesis.assume(takes(target, case))
        check(target, case, [random.choice([2, 3, 8])])
        checked.append(case)

    battery()
    assert len(checked) >= count // 2, "the battery hardly reaches this implementation"


@every_target
def test_every_dtype(target, effort):
    families, dtypes = niche(target)
    families = [family for family in families if family not in QUANTIZED] or families
    sampled = target.emulated or (target.implementation.name == "jit:numba" and not is_varied(target))
    for dtype in dtypes[: share(target, 4, 4) * effort] if sampled else dtypes:

        def generate(random, _, dtype=dtype):
            return any_case(random, random.choice(families), small_sizes(random), dtype)

        for case in accepted(target, effort * (share(target, 3, 1) if is_varied(target) else 1), generate, seed=dtype):
            check(target, case)


def quantized_families(target):
    """Each mixes several kinds of shape, so a specialised algorithm takes only a small part of it."""

    def some(family):
        return (plain_case(Random(i), family, Sizes(9, 20, 24), "float32", turned=True) for i in range(40))

    families = [family for family in FAMILIES[target.primitive] if family in QUANTIZED]
    return [family for family in families if any(takes(target, case) for case in some(family))]


@pytest.mark.parametrize(
    "target",
    [
        target
        for target in TARGETS
        if target.primitive in ("matmul", "conv")
        and target.implementation.name != "jit:numba"
        and "bfloat16" not in target.implementation.isa.extends_for
    ],
    ids=str,
)
def test_quantized_problems(target, effort):
    def generate(random, family):
        sizes = large_sizes(random, target.primitive) if one_in(random, 8) else small_sizes(random)
        return any_case(random, family, sizes, random.choice(["float32"] * 4 + ["float16", "bfloat16", "float64"]))

    families = quantized_families(target)
    assert families
    for case in accepted(target, effort * share(target, 12, 3), generate, families=families):
        check(target, case)


@every_target
def test_the_result_may_replace_the_first_input(target, effort):
    """They start at one address, which is exactly in place wherever they are laid out alike."""

    def generate(random, family):
        sizes = Sizes(random.randint(20, 40), random.randint(40, 90), 24, 5)
        case = plain_case(random, family, sizes, usual_dtype(target, family), turned=one_in(random, 2))
        return replace(case, real=True)

    for case in accepted(target, effort * share(target, 3, 1), generate):
        operands, _ = placed(case, values_for(case), at_end=True)
        with target.forced(num_threads=3):
            expected, first = run(case, operands, at_end=True), operands[0]
            memory = np.zeros(max(first.nbytes, expected.nbytes), np.uint8)
            operands[0], out = (np.ndarray(a.shape, a.dtype, memory, 0, a.strides) for a in (first, expected))
            operands[0][...] = first
            args, kwargs = case.arguments(operands, out)
            assert case.function(*args, **kwargs).tobytes() == expected.tobytes(), case


@every_target
def test_every_tail(target, effort):
    """In each pass, each of rows, columns and depth takes every size up to beyond the widest tile."""
    covered = (long_reductions, quantized_anyhow, quantized_conv_anyhow)  # their tails are those of other families
    families = [family for family in niche(target)[0] if family not in covered]
    kinds = [(family, usual_dtype(target, family)) for family in families] + [(families[0], "float64")]
    passes = [(*kind, turned) for kind in kinds for turned in (False, True) if suits(target, *kind, turned)]
    passes = [each for each in passes if each[0] not in QUANTIZED or each[2]]  # one layout will do for those
    random = Random(0)
    for family, dtype, turned in passes[:effort] if target.emulated else passes * effort:
        limit, checked = 4 * target.implementation.isa.lanes(np.promote_types(dtype, "float32")) + 3, 0
        # Few geometries, since each may need a kernel.
        drawn = (random.random() for _ in range(200))
        usable = (n for n in drawn if takes(target, plain_case(Random(n), family, Sizes(9, 20, 24), dtype, turned)))
        seeds = list(itertools.islice(usable, 1 if family in QUANTIZED else share(target, 8, 3)))
        count = min(limit, 10 * effort) if target.emulated and not is_varied(target) else limit
        for rows, columns, depth in zip(*(random.sample(range(1, limit + 1), count) for _ in range(3))):
            sizes, constant = Sizes(rows, columns, depth, random.randint(1, 5)), one_in(random, 2)
            attempts = (plain_case(Random(random.choice(seeds)), family, sizes, dtype, turned) for _ in range(8))
            attempts = (with_constant_weights(case, constant) for case in attempts)
            if case := next((case for case in attempts if takes(target, case)), None):
                check(target, case, thread_counts=[1])
                checked += 1
        assert checked >= count // 4, f"{target} declines most sizes of {family.__name__}"


@every_target
def test_large_problems_give_the_same_bits_on_any_thread_count(target, effort):
    def generate(random, family):
        sizes = large_sizes(random, target.primitive)
        case = plain_case(random, family, sizes, usual_dtype(target, family), turned=one_in(random, 2))
        return with_constant_weights(replace(case, real=True), one_in(random, 2))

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
        return any_case(random, family, sizes, fitting(target, family, random.choice(niche(target)[1])))

    for case in accepted(target, effort * share(target, 8, 2), generate):
        check(target, case, thread_counts=[2, 5])


@every_target
def test_only_the_reference_takes_a_zero_stride(target):
    def generate(random, family):
        return plain_case(random, family, Sizes(9, 20, 24), usual_dtype(target, family), turned=one_in(random, 2))

    cases = accepted(target, 20, generate)
    case = next(case for case in cases if max(case.tensors[0].shape, default=1) > 1)
    for slot, desc in enumerate(case.tensors):
        if max(desc.shape, default=1) == 1:
            continue
        dim = int(np.argmax(desc.shape))
        repeated = sw.MemoryDesc(desc.shape, desc.dtype, [*desc.strides[:dim], 0, *desc.strides[dim + 1 :]])
        variant = replace(case, tensors=(*case.tensors[:slot], repeated, *case.tensors[slot + 1 :]))
        if target.implementation.name == "ref:any":
            check(target, variant)
            continue
        args, kwargs = variant.arguments(described(variant), variant.out)
        with target.forced(), pytest.raises(sw.NoImplementationError, match=r"zero stride on dim \d of"):
            sw.explain(variant.function, *args, **kwargs)
