"""Random programs are traced once. Wherever the guards then hold, the tape must give what Python gives."""

import math
import operator
from random import Random

import numpy as np
import pytest

from stridewise import _symbolic as symbolic
from stridewise.dispatch.sequence import Frame, Input, Script
from stridewise.primitives.dtypes import INT64

OPERATIONS = [
    *[operator.add, operator.sub, operator.mul] * 2,
    operator.lt,
    operator.ge,
    operator.eq,
    symbolic.minimum,
    symbolic.maximum,
    min,
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b else a,
    lambda a, b: (a * b + b) // b if b else a,
    lambda a, b: -(-a // 6) * 6,
    lambda a, b: a if a == b else b + 1,
    lambda a, b: abs(a) | 4,
    lambda a, b: symbolic.choose(a != b, a, 7),
    lambda a, b: symbolic.gcd(abs(a) + 1, 12),
    lambda a, b: math.floor(a * 0.75 - b / 3),
    lambda a, b: math.ceil(symbolic.square_root(abs(a))) + (a / 2 > b),
    lambda a, b: len(range(a % 3)),
]


def program(seed, variables):
    random, values = Random(seed), [*variables, 2, -3, 8]
    for _ in range(8):
        values.append(random.choice(OPERATIONS)(random.choice(values[-4:] + variables), random.choice(values)))
    return values


def tape_of(trace, variables, results):
    """A function of the variables' values that gives the results, or None."""
    script = Script(trace, [Input(INT64, (len(variables),), True, variables)], [])
    words = list(map(script.word, results))
    frame = Frame(script.finish())
    return lambda values: None if frame.enter(np.array(values)) is None else [frame.words[each] for each in words]


@pytest.mark.parametrize("low", [-9, 1])
def test_the_tape_agrees_with_python_wherever_the_guards_hold(low, effort):
    served = 0
    for seed in range(400 * effort):
        random, trace = Random(seed), symbolic.Trace(exact=True)
        points = [[random.randint(low, random.choice([4, 40])) for _ in range(3)] for _ in range(20)]
        variables = [trace.variable(each, low, 40) for each in points[0]]
        run = tape_of(trace, variables, program(seed, variables))
        assert run(points[0]) == program(seed, points[0]), seed
        assert run([41, 1, 1]) is None
        for point in points[1:]:
            served += run(point) is not None
            assert run(point) in (None, program(seed, point)), (seed, point)
    assert served > 2000 * effort


def test_algebra_leaves_no_guard():
    trace = symbolic.Trace(exact=True)
    batch, past, new = (trace.variable(value, 1, 1000) for value in (2, 7, 1))
    guards, size = len(trace.guards), batch * (past + new) * 384
    assert size // (batch * 32 * (new + past)) == 12 and size % 64 == 0 and size > 0
    assert symbolic.same((past + 2 - 3) // 1 + 1, past) and symbolic.surely(symbolic.minimum(past, new) <= past)
    assert len(trace.guards) == guards and not trace.pinned_by


def test_an_overflow_fails_the_tape_and_is_pinned_in_a_trace():
    for value, other, expected in [(3, 2**32, None), (2**32, 3, None), (3, 5, [25])]:
        trace = symbolic.Trace(exact=True)
        size = trace.variable(value)
        square = size * size
        assert symbolic.traced_values(square) == value**2
        assert tape_of(trace, [size], [square % 2**40])([other]) == expected


def test_same_knows_what_a_later_guard_has_settled():
    size = symbolic.Trace(exact=False).variable(1, 1, 1000)
    assert not symbolic.same(size, 1)
    assert not size != 1  # noqa: SIM202
    assert symbolic.same(size, 1)
