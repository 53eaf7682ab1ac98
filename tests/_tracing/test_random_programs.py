"""`scripts/compiled_sweep.py` tries many more."""

from random_programs import RandomProgram


def test_on_the_reference(reference_only, effort):
    traced = [RandomProgram(seed).check() for seed in range(40 * effort)]
    assert sum(traced) > 0.8 * len(traced)


def test_on_kernels(effort):
    assert any([RandomProgram(seed).check(variants=2) for seed in range(1000, 1000 + 4 * effort)])
