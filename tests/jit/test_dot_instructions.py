"""The extensions for bytes and bfloat16 are really used, and only where they are present."""

import dataclasses
import re

import numpy as np
import pytest
from battery import finely_cut
from helpers import BFLOAT16, HOST_ISA, assembly_for, needs_vector_isa, planned_kernels, reals, results_everywhere

import stridewise as sw
from stridewise.dispatch.lists import LISTS
from stridewise.jit.contraction import arithmetic
from stridewise.jit.contraction.instructions import DOT_INSTRUCTIONS, DotInstruction, DotShape
from stridewise.jit.contraction.tile import Tile

CALLS = {
    "gemm": ("matmul", sw.matmul, (50, 64), (64, 70)),
    "direct": ("conv", sw.conv, (1, 32, 9, 9), (40, 32, 3, 3)),
    "pointwise": ("conv", sw.conv, (1, 32, 9, 9), (40, 32, 1, 1)),
}


@pytest.mark.parametrize("algorithm", CALLS)
@pytest.mark.parametrize(
    ("isa", "dtypes", "expected"),
    [
        ("avx512_vnni", ("uint8", "int8"), {"vpdpbusd"}),
        ("avx512_vnni", ("int8", "int8"), {"vpdpbusd"}),
        ("avx2_vnni", ("uint8", "int8"), {"vpdpbusd"}),
        ("avx512_bf16", (BFLOAT16, BFLOAT16), {"vdpbf16ps"}),
        ("neon_i8mm", ("uint8", "int8"), {"usmmla"}),
        ("neon_i8mm", ("int8", "uint8"), {"smmla"}),
        ("neon_bf16", (BFLOAT16, BFLOAT16), {"bfmmla"}),
        ("neon_dot", ("uint8", "int8"), {"sdot"}),
        ("neon", ("uint8", "int8"), set()),
        ("avx512", ("uint8", "int8"), set()),
        ("avx2", ("uint8", "int8"), set()),
        ("avx512", (BFLOAT16, BFLOAT16), set()),
        ("avx2", (BFLOAT16, BFLOAT16), set()),
    ],
    ids=str,
)
def test_tiles_have_the_dot_instruction_of_their_isa_and_no_other(algorithm, isa, dtypes, expected):
    primitive, function, *shapes = CALLS[algorithm]
    (implementation,) = (each for each in LISTS[primitive] if each.name == f"jit:{algorithm}:{isa}")
    kernels = planned_kernels(implementation, function, *map(sw.MemoryDesc, shapes, dtypes))
    tile = max((each for each in kernels if isinstance(each, Tile)), key=lambda each: each.rows * each.vectors)
    assembly = assembly_for(tile, f"{tile.isa.architecture}-unknown-linux-gnu")
    assert set(re.findall(r"\b(vpdpbusd|vdpbf16ps|vpmaddubsw|sdot|\w+mmla)\b", assembly)) == expected
    if isa == "avx2_vnni":  # the other encoding needs AVX-512
        assert assembly.count("{vex}") == assembly.count("vpdpbusd")


def innermost_loops(assembly):
    """Those that are one basic block."""
    return [match[2] for match in re.finditer(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tb\.\w+\t\1\n", assembly, re.MULTILINE)]


@pytest.mark.parametrize("rows", [1, 2, 3, 384])
@pytest.mark.parametrize(
    ("isa", "dtype", "product"),
    [
        ("neon", "float32", r"fmla\t.*\]\n"),
        ("neon_dot", "int8", r"sdot\t.*\]\n"),
        ("neon_i8mm", "int8", "smmla"),
        ("neon", "int8", "sadalp"),
    ],
)
def test_arms_tiles_multiply_by_lane_and_spill_nothing(isa, dtype, product, rows):
    (implementation,) = (each for each in LISTS["matmul"] if each.name == f"jit:gemm:{isa}")
    kernels = planned_kernels(
        implementation, sw.matmul, np.ones((rows, 768), dtype), sw.constant(np.ones((768, 768), dtype))
    )
    for tile in {each for each in kernels if isinstance(each, Tile) and each.panel_vectors}:
        loops = innermost_loops(assembly_for(tile, "aarch64-unknown-linux-gnu"))
        main = max(loops, key=lambda loop: len(re.findall(product, loop)))
        height = tile.rows + tile.rows % 2 * tile.arithmetic.pairs_rows
        assert len(re.findall(product, main)) == height * tile.vectors * (2 if product == "sadalp" else 4)
        assert "[sp" not in main and "[x29" not in main, tile


@needs_vector_isa
def test_a_new_instruction_takes_one_entry(monkeypatch):
    def signed_by_unsigned(a, b, sums):
        return sums + (a >> 16) * ((b >> 16) & 0xFFFF) + (a << 16 >> 16) * (b & 0xFFFF)

    entry = DotInstruction(
        name="signed_by_unsigned", shape=DotShape(m=1, n=4, k=2), a="int16", b="uint16", sums="int32",
        needs=(), emit=signed_by_unsigned,
    )  # fmt: skip
    monkeypatch.setattr(arithmetic, "DOT_INSTRUCTIONS", (entry, *DOT_INSTRUCTIONS))
    (gemm,) = (each for each in LISTS["matmul"] if each.name == f"jit:gemm:{HOST_ISA.name}")
    a, b = reals((7, 37), "int16"), reals((37, 5), "uint16", seed=1)
    with finely_cut(), sw.config(impls=gemm.name):
        tiles = [each for each in planned_kernels(gemm, sw.matmul, a, b) if isinstance(each, Tile)]
        assert {tile.arithmetic.dot for tile in tiles} == {entry}
        np.testing.assert_array_equal(sw.matmul(a, b), a @ b)


def test_an_instruction_of_another_shape_is_refused():
    with pytest.raises(NotImplementedError, match="one row of A"):
        dataclasses.replace(DOT_INSTRUCTIONS[0], shape=DotShape(m=4, n=1, k=8))


def test_bfloat16_of_an_odd_depth_never_meets_what_follows_its_rows():
    wide = np.full((40, 38), np.nan, "bfloat16")
    wide[:, :37] = np.arange(37) % 5
    a, b = wide[:, :37], np.ones((37, 50), "bfloat16")
    sw.matmul(wide, np.ones((38, 50), "bfloat16")[::-1], post_ops=[sw.post.relu()])  # leaves NaN in scratch memory
    for implementation, result in results_everywhere(sw.matmul, a, b):
        assert (result == 71).all(), implementation.name
