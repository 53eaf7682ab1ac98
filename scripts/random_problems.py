"""Checks seeded random problems against the reference, on every `jit:` implementation in turn.

Each problem gets the battery's whole check: values, guard pages, untouched gaps, and the same bits on one thread and on
several. Kernels for an ISA that this CPU lacks keep their shape, but are compiled for the one that it has.
"""

import argparse
import contextlib
import gc
import json
import sys
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from random import Random
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from battery import check, finely_cut
from helpers import TARGETS, Fenced
from variations import Variations

import stridewise as sw
from stridewise.primitives.layout import is_dense, memory_order, overlaps_itself

_WEIGHTS = {"binary": 4, "matmul": 3, "eltwise": 2}
"""How many problems an implementation gets, relative to those of the other primitives."""
_THREADS = 2, 3, 4, 7

Tally = defaultdict[str, Counter[str]]


def _is_numba(target: Any) -> bool:
    return target.implementation.name == "jit:numba"


def _weight(target: Any) -> float:
    return _WEIGHTS.get(target.primitive, 1) * (0.5 if target.emulated or _is_numba(target) else 1)


def _layout(desc: sw.MemoryDesc) -> str:
    if overlaps_itself(desc):
        return "overlapping"
    if any(step < 0 for step in desc.steps):
        return "reversed"
    if not is_dense(desc):
        return "gaps"
    return "C order" if memory_order(desc) == tuple(range(len(desc.shape))) else "permuted"


def _traits(target: Any, case: Any, threads: int) -> Iterator[tuple[str, str]]:
    tensors = [each for each in (*case.operands, case.out) if isinstance(each, sw.MemoryDesc)]
    yield "implementation", str(target)
    yield "primitive", target.primitive
    yield "ISA", target.implementation.isa.name + " (shape only)" * target.emulated
    yield "threads, besides 1", str(threads)
    yield "values", "exact" if case.exact else "spoilt" if case.spoilt else "within bounds"
    yield from {("with a tensor of dtype", each.dtype.name) for each in tensors}
    yield from {("with a tensor in layout", _layout(each)) for each in tensors}
    for name in ("post_ops", "constants", "schemes", "out"):
        if getattr(case, name):
            yield "with", "quantization" if name == "schemes" else name


def _check_target(target: Any, count: int, options: argparse.Namespace, tally: Tally, kernels: set[Any]) -> None:
    cost = 3 if _is_numba(target) else 1  # Numba is slower to compile
    cases = Variations(target, options.seed, cost * options.problems_per_kernel, kernels)
    random = Random(options.seed)
    for part, planning in ((count // 2, contextlib.nullcontext), (count - count // 2, finely_cut)):
        with planning(), cases.counting_kernels():
            for _ in range(part):
                case, threads = next(cases), random.choice(_THREADS)
                try:
                    check(target, case, [threads])
                except Exception:
                    print(f"FAILED on {target}, {planning.__name__}\n{traceback.format_exc(limit=-1)}", flush=True)
                    tally["failures"][str(target)] += 1
                for heading, value in _traits(target, case, threads):
                    tally[heading][value] += 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="at least this many problems in all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--problems-per-kernel", type=int, default=16, help="fewer is more varied, and slower")
    parser.add_argument(
        "--only", default="*", help="a glob such as 'conv-jit:direct:*'; each keeps its share of the count"
    )
    parser.add_argument("--native", action="store_true", help="leave out the ISAs that this CPU lacks")
    parser.add_argument("--report", type=Path, help="write the counts to this file, as JSON")
    parser.add_argument("--slack", type=int, default=0, help="bytes between a tensor's end and its guard page")
    options = parser.parse_args()
    Fenced.slack = options.slack
    targets = [each for each in TARGETS if each.implementation.algorithm and not (options.native and each.emulated)]
    unit = options.count / sum(map(_weight, targets))
    chosen = [each for each in targets if fnmatchcase(str(each), options.only)]
    if not chosen:
        parser.error(f"--only matches none of: {', '.join(map(str, targets))}")
    tally: Tally = defaultdict(Counter)
    kernels: set[Any] = set()
    for target in chosen:
        count = int(unit * _weight(target)) + 1
        print(f"{time.process_time():5.0f} s  {count:5} problems on {target}", flush=True)
        gc.freeze()  # or each collection would go through all that has been loaded
        _check_target(target, count, options, tally, kernels)
    tally["kernels"].update(kernel.isa.name for _, kernel in kernels)
    if options.report:
        options.report.write_text(json.dumps(tally))
    problems, failures = tally.pop("implementation").total(), tally["failures"].total()
    for heading, counts in sorted(tally.items()):
        print(f"{heading}: {', '.join(f'{name} {count:,}' for name, count in counts.most_common()) or 'none'}")
    print(f"{problems:,} problems, {len(kernels):,} kernels, {failures} failures, {time.process_time():.0f} s of CPU")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
