"""The battery trusts the error bounds of the inference primitives, so they must be tight enough to catch a fault."""

import numpy as np
import pytest
from helpers import reals

import stridewise as sw
from stridewise import reference
from stridewise.primitives.operations import BINARY_OPERATIONS, OPERATIONS
from stridewise.primitives.problem import Step
from stridewise.reference import bounds, steps
from stridewise.reference.pieces import Estimate

X, CHANNELS = reals((2, 6, 9, 40)), np.arange(1, 7, dtype=np.float32)
CALLS = [
    (sw.mish, [X], {}),
    (sw.softmax, [X], {}),
    (sw.log_softmax, [X], {}),
    (sw.layer_norm, [X], {}),
    (sw.rms_norm, [X], {}),
    (sw.group_norm, [X], {"groups": 2}),
    (sw.batch_norm, [X, CHANNELS, CHANNELS], {}),
    (sw.avg_pool, [X], {"kernel": 3}),
    (sw.conv_transpose, [X, reals((6, 4, 3, 3))], {"stride": 2}),
    (sw.attention, [X, X, X], {"causal": True}),
    *[(sw.reduce, [X], {"op": op, "axis": 2}) for op in ("sum", "mean", "max", "prod", "l1", "l2")],
]


@pytest.mark.usefixtures("reference_only")
@pytest.mark.parametrize(("function", "tensors", "attributes"), CALLS, ids=[call[0].__name__ for call in CALLS])
def test_an_error_of_a_thousandth_is_caught_in_every_sizeable_element(function, tensors, attributes):
    args, kwargs = ([], attributes | {"x": X}) if function is sw.reduce else (tensors, attributes)
    result = function(*args, **kwargs)
    problem = sw.prepare(function, *args, **kwargs)._executable.problem
    assert reference.compare(problem, tensors, result) is None
    sizeable = np.abs(result) >= np.median(np.abs(result))
    result[sizeable] *= 1.001
    assert reference.compare(problem, tensors, result).total == sizeable.sum()


UFUNCS = [name for name, each in OPERATIONS.items() if each.typed_like.__name__ == name and "f" in each.kinds]


@pytest.mark.parametrize("op", UFUNCS)
def test_a_steps_bound_covers_all_that_lies_within_its_arguments_bounds(op):
    """Jumps, poles and turning points too, which the ends of the intervals do not show."""
    random, step = np.random.default_rng(0), Step(op, np.dtype("float32"))
    shape = 1 + (op in BINARY_OPERATIONS), 3000
    values = (random.integers(-40, 41, shape) / 8).astype("float32")
    reaches = random.choice([0, 1 / 64, 1 / 4, 1, 8], shape)
    with np.errstate(all="ignore"):
        result = steps.apply(step, values)
        bound = bounds.after_step(step, list(map(Estimate, values, reaches)), result)
        for _ in range(40):
            moved = (values + reaches * random.integers(-16, 17, shape) / 16).astype("float32")
            missed = bounds.distance(steps.apply(step, moved), result) > bound
            assert not missed.any(), (values[:, missed][:, 0], reaches[:, missed][:, 0])
    assert np.median(bound[(reaches < 0.1).all(axis=0) & np.isfinite(result)]) < 0.25
