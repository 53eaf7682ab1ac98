"""The checks that every implementation in `dispatch.lists.LISTS` must pass. It joins them by being listed.

Nothing here names an algorithm: each is offered every family of shapes and every dtype, and is held to those it takes.
Kernels for ISAs that this CPU lacks get a smaller share, compiled for the ISA that it has. `--effort` scales them all,
and scripts/random_problems.py goes much deeper.
"""

import itertools
from dataclasses import replace
from random import Random

import hypothesis
import numpy as np
import pytest
from battery import check, described, finely_cut, placed, run, takes, values_for
from cases import any_case, plain_case
from families import (
    FAMILIES,
    QUANTIZED,
    Sizes,
    long_kernels,
    long_reductions,
    one_in,
    quantized_anyhow,
    quantized_conv_anyhow,
)
from helpers import PUBLIC_PRIMITIVES, TARGETS
from hypothesis import strategies as st
from niches import fitting, large_sizes, niche, quantized_families, small_sizes, suits, usual_dtype

import stridewise as sw
from stridewise.jit import isa

every_target = pytest.mark.parametrize("target", TARGETS, ids=str)
ONE_KERNEL_FOR_ALL = ("grid_sample", "resize", "cumsum", "take", "top_k")
"""Their kernels have no tiles or blocking that depend on sizes, so a few problems cover them."""
ON_FUSED = [
    name for name in PUBLIC_PRIMITIVES if name.startswith(("softmax_", "batch_stat")) or "norm_backward" in name
]
"""Most of their work is done by the planner and the kernels of "fused", which has a battery of its own."""
FEW_PROBLEMS = (*ONE_KERNEL_FOR_ALL, *ON_FUSED, "embedding_backward", "rnn", "attention_backward", "conv_weights")
"""The tiles of the last three are those of the products, and their bounds are slow to work out."""


def is_vector(target):
    return target.implementation.isa is not isa.BASELINE


def is_varied(target):
    """The others take few dtypes, so they have fewer kernels and get half as many problems."""
    extension = target.emulated and target.implementation.isa.extends_for
    return target.primitive in ("binary", "matmul", "conv") and not extension


def share(target, vector, others):
    """How many problems a target gets. Most of a problem's cost is compiling its kernels."""
    if target.primitive in FEW_PROBLEMS:
        return (others + 1) // 2
    count = vector if is_vector(target) and not target.sampled else others
    if count > 2 and {*niche(target)[0]} <= {*QUANTIZED}:  # one family is all that it has to cover
        return (count + 3) // 4
    return count if is_varied(target) else (count + 1) // 2


def accepted(target, count, generate, seed="", families=None):
    """The first `count` cases from `generate(random, family)` that the target takes, going round its families."""
    random, families = Random(f"{target}{seed}"), itertools.cycle(families or niche(target)[0])
    for family in itertools.islice(families, count):
        candidates = (generate(random, family) for _ in range(1000))
        case = next((case for case in candidates if takes(target, case)), None)
        assert case, f"{target} declines nearly all of {family.__name__}"
        yield case


def with_constant_weights(case, constant):
    return replace(case, constants=(1,)) if constant and len(case.tensors) > 1 else case


def test_every_primitive_has_families():
    assert set(FAMILIES) == set(PUBLIC_PRIMITIVES)


@pytest.mark.parametrize("target", [target for target in TARGETS if not target.sampled], ids=str)
def test_generated_problems(target, effort):
    """Sampled targets get theirs, from the same generator, in the next test."""
    families, dtypes = niche(target)
    count, checked = effort * share(target, 20, 6), []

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
    by_numba = target.implementation.name == "jit:numba"
    sampled = target.emulated or (by_numba and not is_varied(target))
    sampled |= target.primitive in FEW_PROBLEMS and is_vector(target)
    for dtype in dtypes[: (2 if target.emulated else 3) * effort] if sampled else dtypes:

        def generate(random, _, dtype=dtype):
            case = any_case(random, random.choice(families), small_sizes(random), dtype)
            # Numba compiles a loop for each post-op and dtype, which all its primitives share.
            return replace(case, post_ops=(), constants=()) if by_numba and target.primitive != "binary" else case

        for case in accepted(target, effort, generate, seed=dtype):
            check(target, case)


@pytest.mark.parametrize(
    "target",
    [
        target
        for target in TARGETS
        if target.primitive in ("matmul", "conv")
        and target.implementation.name != "jit:numba"
        and not target.rounds_floats
        and not target.implementation.liberties.block_tolerance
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
    for case in accepted(target, effort * share(target, 9, 2), generate, families=families):
        check(target, case)


@pytest.mark.parametrize(
    "target", [t for t in TARGETS if not (t.sampled and t.primitive in ("matmul", "conv"))], ids=str
)
def test_the_result_may_replace_the_first_input(target, effort):
    """They start at one address, which is exactly in place wherever they are laid out alike.

    A product goes through a temporary whatever its ISA.
    """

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
    covered = long_reductions, long_kernels, quantized_anyhow, quantized_conv_anyhow  # other families have their tails
    families = [family for family in niche(target)[0] if family not in covered] or niche(target)[0]
    kinds = [(family, usual_dtype(target, family)) for family in families] + [(families[0], "float64")]
    passes = [(*kind, turned) for kind in kinds for turned in (False, True) if suits(target, *kind, turned)]
    passes = [each for each in passes if each[0] not in QUANTIZED or each[2]]  # one layout will do for those
    random = Random(0)
    for family, dtype, turned in passes[:effort] if target.sampled or target.primitive == "rnn" else passes * effort:
        limit, checked = 4 * target.implementation.isa.lanes(np.promote_types(dtype, "float32")) + 3, 0
        # Few geometries, since each may need a kernel.
        drawn = (random.random() for _ in range(200))
        usable = (n for n in drawn if takes(target, plain_case(Random(n), family, Sizes(9, 20, 24), dtype, turned)))
        seeds = list(itertools.islice(usable, 1 if family in QUANTIZED or target.sampled else share(target, 5, 3)))
        count = min(limit, 10 * effort) if target.sampled or target.primitive in FEW_PROBLEMS else limit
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

    for case in accepted(target, effort * share(target, 4, 1), generate):
        check(target, case, thread_counts=[2, 3, 7])


@pytest.mark.parametrize("target", [target for target in TARGETS if is_vector(target)], ids=str)
@finely_cut()
def test_problems_of_many_blocks(target, effort):
    def generate(random, family):
        sizes = large_sizes(random, target.primitive)._replace(height=random.randint(4, 9))
        return any_case(random, family, sizes, fitting(target, family, random.choice(niche(target)[1])))

    for case in accepted(target, effort * share(target, 6, 1), generate):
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
