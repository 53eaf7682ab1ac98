"""Runs the node cases of the installed onnx package on the real kernels, and prints how many pass.

Arguments, if any, keep only the cases whose names contain one of them. It fails if a case that is lowered is wrong.
"""

import importlib
import sys
from pathlib import Path


def main(words: list[str]) -> int:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    judge = importlib.import_module("node_cases")
    cases = [case for case in judge.all_cases() if not words or any(word in case.name for word in words)]
    passed = passed_lowered = wrong_lowered = 0
    for case in cases:
        lowered, fault = judge.outcome(case)
        passed += not fault
        passed_lowered += lowered and not fault
        wrong_lowered += lowered and bool(fault) and not judge.may_fail(case.name)
        if fault:
            print(f"{case.name} ({'lowered' if lowered else 'onnx.reference'}): {fault}", flush=True)
    print(f"{passed:,} of {len(cases):,} cases pass, {passed_lowered:,} with fallback=False")
    return int(wrong_lowered > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
