from random import Random

import numpy as np
import pytest
from helpers import assert_same, integers, reals

import stridewise as sw


def compiled(equation, *operands):
    graph = sw.Graph()
    values = [graph.input(slot, x.dtype, [None] * x.ndim) for slot, x in enumerate(operands)]
    return graph.compile(graph.op("Einsum", *values, equation=equation))


def einsum(equation, *operands):
    return compiled(equation, *operands)(*operands)


def random_call(random):
    sizes = {label: random.choice([0, 1, *[2, 3, 5, 8] * 5]) for label in "ijkA"}
    terms = ["".join(random.choices("ijkA", k=random.randint(0, 3))) for _ in range(random.randint(1, 4))]
    used, batch = sorted(set("".join(terms))), random.choice([None, None, (2,), (3, 2)])
    dots = "" if batch is None else "..."
    result = random.choice(["", *[f" -> {dots}" + "".join(random.sample(used, random.randint(0, len(used))))] * 3])
    dtype, operands = random.choice(["float32", "float32", "float64", "int8", "int64", "bool", "complex64"]), []
    for seed, term in enumerate(terms):
        own = {label: random.choice([size] * 7 + [1]) for label, size in sizes.items()}
        shape = *[random.choice([size, size, 1]) for size in (batch or ())[random.randint(0, 1) :]], *map(own.get, term)
        operands.append(integers(shape, random.choice([dtype] * 7 + ["uint8"]), seed))
    return ",".join(dots + term for term in terms) + result, operands


def test_random_equations_agree_with_numpy(effort):
    for seed in range(150 * effort):
        equation, operands = random_call(Random(seed))
        with sw.config(impls="" if seed % 8 == 0 else "ref"):  # the order is what is tested, and kernels take time
            assert_same(np.asarray(einsum(equation, *operands)), np.asarray(np.einsum(equation, *operands)), equation)


def test_the_order_follows_the_sizes(log):
    def products(function, *shapes):
        log()
        with sw.config(verbose="profile_exec"):
            function(*[reals(shape) for shape in shapes])
        return [line.split(",")[-2] for line in log() if ",matmul," in line]

    chain = compiled("ij,jk,kl->il", *[reals((2, 2))] * 3)
    assert products(chain, (90, 80), (80, 70), (70, 3)) == ["80x70:70x3", "90x80:80x3"]
    assert products(chain, (3, 80), (80, 70), (70, 90)) == ["3x80:80x70", "3x70:70x90"]


@pytest.mark.parametrize(
    ("equation", "shapes", "cause"),
    [
        ("ij,jk", [(2, 3)], "are for 2 operands, not 1"),
        ("i1", [(2, 3)], "'i1' .* is not letters"),
        ("...i...", [(2, 3)], "at most one '...'"),
        ("ijk", [(2, 3)], "operand 0 has 2 dims"),
        ("...i->i", [(2, 3)], "needs '...'"),
        ("ij->ii", [(2, 3)], "'i' twice"),
        ("ij->k", [(2, 3)], "no operand has it"),
        ("ii", [(2, 3)], "no diagonal"),
        ("ij,jk", [(2, 3), (4, 5)], "has 4 where an earlier one has 3"),
        (",".join("i" * 65), [(2,)] * 65, "at most 64"),
    ],
)
def test_bad_subscripts_are_named(equation, shapes, cause):
    with pytest.raises(ValueError, match=cause):
        einsum(equation, *map(reals, shapes))


def test_the_public_function_runs_on_kernels_for_arrays_constants_graphs_and_compiled_functions(log):
    a, b, v = integers((30, 20)), integers((20, 10), seed=1), integers((10,), seed=2)
    graph = sw.Graph()
    in_graph = graph.compile(sw.einsum("ij,jk,k->i", graph.input(0, a.dtype, a.shape), b, v))
    for call in (
        lambda: sw.einsum("ij,jk,k->i", a, b, v),
        lambda: sw.einsum("ij,jk,k->i", a, sw.constant(b), memoryview(v)),
        lambda: in_graph(a),
        lambda: sw.compile(lambda *operands: sw.einsum("ij,jk,k->i", *operands))(a, b, v),
    ):
        with sw.config(verbose="profile_exec"):
            assert_same(call(), a @ b @ v)
        lines = log()
        assert lines and all(",matmul," in line and "30x20:20x10" not in line for line in lines)


def test_the_public_functions_errors_are_ours():
    for arguments in [("ij,jk", reals((2, 3)), reals((4, 5))), ("i$", reals((2,))), ("i",), (0, 1), ("i", ["a"])]:
        with pytest.raises(sw.Error):
            sw.einsum(*arguments)
