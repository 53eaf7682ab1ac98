"""What must not grow with the size of a problem: working memory, and the code that has to be compiled."""

import numpy as np
import pytest
from helpers import needs_vector_isa, run_python

import stridewise as sw
from stridewise._functions.general import bind
from stridewise.dispatch.arguments import read_call
from stridewise.dispatch.lists import LISTS
from stridewise.jit.runtime import compiler
from stridewise.primitives.formulate import formulate
from stridewise.primitives.memory import dense

MOST_BYTES = 16 << 20


def desc(*shape, order=None):
    return dense(shape, np.dtype("float32"), order or tuple(range(len(shape))))


def conv(order, channels, filters, kernel, **options):
    w = desc(filters, channels // options.get("groups", 1), kernel, kernel)
    return lambda n, h, width: (sw.conv, (desc(n, channels, h, width, order=order), w), {"padding": "same"} | options)


CONVS = {
    f"{name}-{layout}": conv(order, *sizes, **options)
    for layout, order in {"nchw": None, "nhwc": (0, 2, 3, 1)}.items()
    for name, sizes, options in [
        ("3x3", (64, 64, 3), {}),
        ("1x1", (64, 128, 1), {}),
        ("stem", (3, 64, 7), {"stride": 2}),
        ("dilated", (32, 32, 3), {"dilation": 3}),
        ("depthwise", (48, 48, 3), {"groups": 48}),
        ("grouped", (64, 64, 3), {"groups": 8}),
        ("filter", (1, 1, 5), {}),
    ]
}
CALLS = CONVS | {
    "transposed": lambda n, h, w: (sw.conv_transpose, (desc(n, 64, h, w), desc(64, 24, 4, 4)), {"stride": 2}),
    "matmul": lambda n, h, w: (sw.matmul, (desc(n, h, 600), desc(n, 600, w)), {}),
    "matmul-deep": lambda n, h, w: (sw.matmul, (desc(n, 200, h * w), desc(n, h * w, 200)), {}),
    "matmul-transposed": lambda n, h, w: (sw.matmul, (desc(n * h, w, order=(1, 0)), desc(w, h, order=(1, 0))), {}),
    "matmul-tiny": lambda n, h, w: (sw.matmul, (desc(n * h * w, 4, 4), desc(n * h * w, 4, 4)), {}),
    "binary-mixed": lambda n, h, w: (sw.add, (desc(n, h, w), desc(n, h, w, order=(0, 2, 1))), {}),
    "binary-short-rows": lambda n, h, w: (sw.add, (desc(n, h, w, 3), desc(3)), {}),
}
"""Each makes a call from a batch, a height and a width."""


def plans(function, args, options):
    """From every JIT implementation that accepts the call, whichever CPU it is for."""
    problem, _ = formulate(read_call(bind(function, args, options), descriptors_allowed=True)[0])
    accepting = [each for each in LISTS[problem.primitive] if each.algorithm and not each.decline(problem)]
    return {each.name: each.algorithm.plan(problem, each.isa, 2) for each in accepting}


@pytest.mark.parametrize("name", CALLS)
def test_working_memory_does_not_grow_with_the_batch_or_the_image(name):
    def memory(*size):
        found = plans(*CALLS[name](*size))
        return {key: x.scratch_bytes + x.shared_bytes for key, x in found.items() if "gemm_int16" not in key}

    # Blocks take their shape from the problem's, so the limit is the most that any shape needs.
    large = [memory(*size) for size in [(4, 4096, 4096), (4, 100, 4096), (4, 4096, 100), (256, 28, 28)]]
    for size in [(4000, 4096, 4096), (4, 400_000, 4096), (4, 4096, 400_000), (256_000, 28, 28)]:
        for key, needed in memory(*size).items():
            assert needed <= min(MOST_BYTES, 1.5 * max(each[key] for each in large)), (key, size)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(400_000, 4096, 4096), (4096, 400_000, 4096), (4096, 1100, 400_000)]
)
def test_rounding_to_int16_takes_less_memory_than_the_second_operand(rows, depth, columns):
    """It is rounded whole, since its gains depend on all its columns."""
    for key, plan in plans(sw.matmul, (desc(rows, depth), desc(depth, columns)), {}).items():
        assert plan.scratch_bytes + plan.shared_bytes <= MOST_BYTES + 4 * depth * columns * ("gemm_int16" in key), key


def test_planning_and_explaining_compile_nothing():
    def loads():
        return sum(compiler.load.cache_info()[:2])

    before = loads()
    for make in CALLS.values():
        function, args, options = make(2, 37, 41)
        assert plans(function, args, options)
        sw.explain(function, *args, **options)
    assert loads() == before


@needs_vector_isa
def test_new_sizes_reuse_kernels():
    code = """
        from stridewise.jit.runtime.compiler import load
        for n in range(1000, 1300):
            sw.prepare(sw.add, sw.MemoryDesc((n, n + 7), "float32"), sw.MemoryDesc((n + 7,), "float32"))
        print(load.cache_info().misses)
    """
    assert int(run_python(code)) < 20
