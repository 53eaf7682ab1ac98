"""Plans as text, through `explain`."""

import dataclasses
import pickle
import re
from random import Random

import numpy as np
import pytest
from battery import described, takes
from cases import plain_case
from families import Sizes
from helpers import TARGETS
from niches import niche, usual_dtype

import stridewise as sw
from stridewise.jit.isa import BASELINE
from stridewise.jit.portable.plan import NumbaLoop
from stridewise.jit.printing import printed
from stridewise.jit.schedule import DST, FIRST_INPUT, Schedule, register, whole


def test_loops_conditions_and_addresses():
    schedule, kernel = Schedule(BASELINE, 2, 1e9), NumbaLoop("add", (np.dtype("float32"),))
    with schedule.tasks((100, 30)) as (rows,), schedule.loop(whole(8), 4) as columns, schedule.when(rows.last):
        schedule.call(kernel, (rows.size, register(DST) + rows.start * 32 - columns.start, register(FIRST_INPUT)), [7])
    assert printed(schedule.plan(), ["src"]).splitlines() == [
        "threads: 2, scratch: 0 bytes each, shared: 0 bytes",
        "stage 1, 4 tasks:",
        "  parallel for i1 in range(0, 100, 30):",
        "    for i2 in range(0, 8, 4):",
        "      if i1.is_last > 0:",
        "        NumbaLoop(operation=add, dtypes=[float32])",
        "            with i1.size, dst + 32*i1 - 1*i2, src, [7]",
    ]


@pytest.mark.parametrize("target", [each for each in TARGETS if each.implementation.algorithm], ids=str)
def test_every_implementation_has_a_plan_to_show(target):
    random, family = Random(0), niche(target)[0][0]
    cases = (
        plain_case(random, family, Sizes(9, 20, 24), usual_dtype(target, family), turned=bool(n % 2))
        for n in range(200)
    )
    case = next(case for case in cases if takes(target, case))
    args, kwargs = case.arguments(described(case), case.out)
    with target.forced():
        plan = sw.explain(case.function, *args, **kwargs).plan
    assert re.search(r"^stage 1, \d+ tasks?(, which may refuse)?:\n  \S", plan, re.MULTILINE)
    assert "dst" in plan and " at 0x" not in plan


def test_an_explanation_keeps_its_fields_and_pickles_with_its_plan():
    x = np.ones((4, 4), np.float32)
    explanation = sw.explain(sw.matmul, x, sw.constant(x))
    assert list(dataclasses.asdict(explanation)) == ["chosen", "declined"]
    copy = pickle.loads(pickle.dumps(explanation))
    assert (copy, copy.plan) == (explanation, explanation.plan)
    assert "no plan" in sw.explain(sw.relu, np.broadcast_to(x[0], (4, 4))).plan
