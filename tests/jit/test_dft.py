"""The battery for the primitive "dft", which has no function, and ONNX's operators on it against NumPy."""

from random import Random

import numpy as np
import pytest
from battery import CANARY, bits_of, finely_cut
from cases import any_layout
from families import one_in
from helpers import ALL_TARGETS, Fenced, is_vector_kernel, reals
from numpy.lib.stride_tricks import sliding_window_view
from sketches import run_node

import stridewise as sw
from stridewise.cli.replay import line_of
from stridewise.definitions.dft import DFT, DftDetails
from stridewise.dispatch import eager
from stridewise.dispatch.arguments import Call, read_call
from stridewise.primitives.formulate import formulate
from stridewise.verbose.reading.rebuild import signature_of
from stridewise.verbose.reading.records import record_of

TARGETS = [each for each in ALL_TARGETS if each.primitive == "dft" and is_vector_kernel(each.implementation.name)]
LENGTHS = 1, 2, 12, 17, 20, 64, 77, 400, 26, 251, 2048, 1500


def random_call(random, length, dtype="float32"):
    """On descriptors."""
    hop, parts = random.choice([0, 0, 1, length // 3 + 1]), random.choice([1, 2])
    elements = (
        length + hop * random.randrange(40) if hop else random.choice([length, length, length // 2 + 1, length + 3])
    )
    shape = random.randint(1, 3), 1 if hop else random.choice([1, 2, 19]), elements, parts
    flags = {name: one_in(random, 3) for name in ("inverse", "real", "nudged")}
    details = DftDetails(length=length, bins=random.choice([length, length // 2 + 1]), hop=hop, **flags)
    window = sw.MemoryDesc((min(length, elements),), dtype) if one_in(random, 2) else None
    return Call(DFT, (any_layout(random, sw.reorder, shape, dtype), window), details, [], None)


def formulated(call):
    return formulate(read_call(call, descriptors_allowed=True)[0])


def result_bits(call, at_end):
    tensors = [desc and Fenced(desc, at_end).array for desc in call.tensors]
    for seed, tensor in enumerate(tensors):
        if tensor is not None:
            tensor[...] = reals(tensor.shape, tensor.dtype, seed)
    out = Fenced(formulated(call)[1], at_end, CANARY)
    eager.run(call._replace(tensors=tuple(tensors), out=out.array))
    assert out.gaps_are_intact()
    return bits_of(out.array)


@pytest.mark.parametrize("target", TARGETS, ids=str)
@finely_cut()
def test_any_length_in_any_layout(target, effort):
    random = Random(str(target))
    for length in (LENGTHS[2:5] if target.emulated else LENGTHS) * effort:
        dtype = "float32" if target.emulated else random.choice(["float32"] * 4 + ["float64", "float16"])
        call = random_call(random, length, dtype)
        with target.forced(num_threads=1, verify=True):
            expected = result_bits(call, at_end=True)
        with target.forced(num_threads=3):
            assert result_bits(call, at_end=False) == expected, call


def test_a_line_of_the_log_gives_the_problem_back():
    random = Random(0)
    for length in LENGTHS * 5:
        problem, _ = formulated(random_call(random, length))
        assert formulate(signature_of(record_of(line_of(problem, "ref:any"))))[0] == problem


def pairs(numbers):
    return np.stack([numbers.real, numbers.imag], -1)


@pytest.mark.parametrize("length", [20, 251, 400, 4096, 10007])
def test_the_operator_there_and_back(length):
    x = reals((3, length, 1))
    half = run_node("DFT", x, onesided=1)
    np.testing.assert_allclose(half, pairs(np.fft.rfft(x[..., 0].astype(float))), atol=2e-6 * length**0.5, rtol=0)
    assert not half[:, 0, 1].any()
    np.testing.assert_allclose(run_node("DFT", half, np.int64(length), onesided=1, inverse=1), x, atol=3e-6, rtol=0)


@pytest.mark.parametrize("length", [20, 251])
def test_a_bad_sample_reaches_only_its_frames(length):
    signal, window = reals((2, 5000, 1)), np.hanning(length).astype("float32")
    signal[0, 1000], signal[1, 3000] = np.nan, 1e9
    frames = sliding_window_view(signal[..., 0].astype(float), length, 1)[:, ::7]
    got, clean = run_node("STFT", signal, np.int64(7), window), abs(frames).max(axis=2) < 10
    np.testing.assert_allclose(got[clean], pairs(np.fft.rfft(frames[clean] * window)), atol=2e-5, rtol=0)
    assert np.isnan(got[0, ~clean[0], :, 0]).all()
