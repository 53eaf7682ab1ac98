"""Compares random models with ONNX Runtime, and prints the counts. It fails on any difference that is not listed.

The families of models are in tests/differential. Each runs in a process of its own, as ONNX Runtime may crash.
"""

import argparse
import fnmatch
import importlib.util
import math
import multiprocessing
import os
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from differential.judging import FAILURES, FAMILIES, LISTED, NO_ORACLE, SAME, verdicts

_FAILURES_SHOWN = 3
"""For each family."""


def _counts(name: str, seeds: range, show: bool) -> Counter[str]:
    counts = Counter[str]()
    for seed, trial, word, details in verdicts(name, seeds):
        counts[word] += 1
        if show or (word in FAILURES and sum(counts[each] for each in FAILURES) <= _FAILURES_SHOWN):
            print(f"{name}, seed {seed}: {word}: {' '.join(details.split())[:400]}", flush=True)
        if show:
            print(onnx.printer.to_text(trial.model)[:5000], *[f"{feed!r:.2000}" for feed in trial.feeds], sep="\n")
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of families or their groups, such as 'QLinear*'")
    parser.add_argument("--count", type=int, default=100, help="models of a usual family")
    parser.add_argument("--seed", type=int, help="run only this one, and print the model")
    options, totals = parser.parse_args(), defaultdict[str, Counter[str]](Counter)
    for name, family in FAMILIES.items():
        wanted = any(fnmatch.filter([name, family.group], each) for each in options.patterns)
        if not wanted or not importlib.util.find_spec(family.needs):
            continue
        show = options.seed is not None
        seeds = range(options.seed, options.seed + 1) if show else range(math.ceil(options.count * family.weight))
        try:
            with ProcessPoolExecutor(
                1, multiprocessing.get_context("fork" if sys.platform == "linux" else None)
            ) as pool:
                counts = pool.submit(_counts, name, seeds, show).result()
        except BrokenProcessPool:
            print(f"{name}: the process died", flush=True)
            counts = Counter(FAILURES[-1:])
        if counts[NO_ORACLE] > len(seeds) / 2:
            print(f"{name}: ONNX Runtime refused {counts[NO_ORACLE]} of {len(seeds)}", flush=True)
        totals[family.group] += counts
    words = SAME, LISTED, NO_ORACLE, *FAILURES
    print(f"| Models | {' | '.join(words)} |\n{'|---' * (len(words) + 1)}|")
    for group, counts in totals.items():
        print(f"| {group} | {' | '.join(f'{counts[word]:,}' for word in words)} |")
    return int(not totals or any(counts[word] for counts in totals.values() for word in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
