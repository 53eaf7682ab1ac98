"""Compares compiled functions with the same functions on NumPy."""

import copy

import numpy as np

import stridewise as sw
from stridewise.graph.numpy_like import leaves

_TOLERANCES = {2: 2e-2, 4: 2e-4, 8: 2e-5}
"""By the size of an element. A float64 may have been computed from float32."""


def assert_like(got, expected, tolerance=None):
    """The same containers, types, shapes and dtypes, and values that differ by no more than rounding."""
    assert type(got) is type(expected), f"{type(got)} is not {type(expected)}"
    assert len(leaves(got)) == len(leaves(expected))
    for mine, theirs in zip(leaves(got), leaves(expected)):
        assert type(mine) is type(theirs), f"{type(mine)} is not {type(theirs)}"
        if not isinstance(theirs, np.ndarray | np.generic | float):
            assert mine == theirs
            continue
        mine, theirs = np.asarray(mine), np.asarray(theirs)
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind in "fc":
            bound = tolerance or _TOLERANCES[theirs.real.itemsize]
            np.testing.assert_allclose(mine, theirs, rtol=bound, atol=bound)
        else:
            np.testing.assert_array_equal(mine, theirs)


def left_to_numpy(compiled, *args, **kwargs):
    """The names of the steps that NumPy runs, or None if it runs the whole function."""
    partitions = compiled.explain(*args, **kwargs).partitions
    if any(each.reason.startswith("the whole function") for each in partitions):
        return None
    return [step.op for each in partitions for step in each.steps if step.impl == "numpy"]


def check_call(compiled, make_arguments, tolerance=None):
    """Compares the results, what becomes of the arguments, and which results share memory with those."""
    mine, theirs = make_arguments(), make_arguments()
    with np.errstate(all="ignore"):
        expected = compiled.__wrapped__(*theirs)
        got = compiled(*mine)
    assert_like((got, mine), (expected, theirs), tolerance)

    def sharing(result, arguments):
        arrays = [each for each in leaves((result, arguments)) if isinstance(each, np.ndarray)]
        return [[a is b, np.shares_memory(a, b)] for a in arrays for b in arrays if a.size]

    assert sharing(got, mine) == sharing(expected, theirs)


def check(function, *arguments, in_numpy=()):
    """Checks the traced call and a replayed one. `in_numpy` is what `left_to_numpy` must give."""
    compiled = sw.compile(function)
    for _ in range(2):
        check_call(compiled, lambda: copy.deepcopy(arguments))
    assert len(compiled._replays) <= 1
    left = left_to_numpy(compiled, *arguments)
    assert left == (None if in_numpy is None else list(in_numpy)), compiled.explain(*arguments)
    return compiled
