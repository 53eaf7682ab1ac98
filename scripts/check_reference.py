"""Checks the reference against NumPy and PyTorch, on a seeded sample of the battery's problems in all their layouts.

NumPy judges values and result types, in every dtype that it has. PyTorch judges the network operations and post-ops, in
float64. A problem that a library cannot express is not counted for it.
"""

import argparse
import importlib.util
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from battery import placed, values_for
from cases import any_case
from families import FAMILIES, QUANTIZED, Sizes
from helpers import NUMPY_DTYPES, on_reference

import stridewise as sw
from stridewise._functions.making import FUNCTIONS

Oracle = Callable[[str, Any, list[Any]], np.ndarray | None]
"""From a function's name, a case and its operands to the result, or None if it cannot tell."""
_DRAWS_FOR_AN_ATTEMPT = 10


def by_numpy(name: str, case: Any, operands: list[Any]) -> np.ndarray | None:
    options = dict(case.attributes)
    op = options.pop("op", None)
    if (
        name in ("where", "reduce", "arg_top_k") and operands[0].dtype.kind == "c"
    ):  # refused as a condition, or to be reduced or ranked
        return None
    if name == "binary" or (name == "eltwise" and isinstance(getattr(np, op, None), np.ufunc) and op != "reciprocal"):
        return np.asarray(getattr(np, op)(*operands))
    if op in ("var", "std") and operands[0].dtype in (np.float16, np.float32):  # NumPy sums these in their own type
        return None
    if name == "reduce" and hasattr(np, op):
        return np.asarray(getattr(np, op)(*operands, **options))
    if name == "where":
        return np.where(*operands)
    if name == "take":
        return np.asarray(np.take(*operands, **options))
    if name == "cumsum" and operands[0].dtype != np.float16:  # NumPy sums those in their own type
        return np.cumsum(*operands, **options)
    if name == "arg_top_k":
        ranks = np.unique(operands[0], return_inverse=True)[1].reshape(operands[0].shape)  # which can be negated
        order = np.argsort(-ranks if options["largest"] else ranks, options["axis"], kind="stable")
        return order.take(range(options["k"]), options["axis"])
    if name == "matmul" and len(operands) == 2 and not options:
        both_bytes = all(each.dtype in (np.int8, np.uint8) for each in operands)
        return np.asarray(np.matmul(*operands, dtype=np.int32 if both_bytes else None))
    return None


def _cases(family: Any, dtypes: tuple[str, ...], attempts: int, seed: int) -> Iterator[Any]:
    """A family that never has those dtypes gives none."""
    random = Random(f"{family.__name__} {seed}")
    for _ in range(_DRAWS_FOR_AN_ATTEMPT * attempts):
        sizes = Sizes(*[random.randint(1, limit) for limit in (12, 12, 12, 4)])
        case = replace(any_case(random, family, sizes, random.choice(dtypes)), seed=random.randrange(2**32))
        case = replace(case, constants=(), out=None)
        if len(dtypes) > 1:  # small integers keep NumPy's narrow sums exact
            case = replace(case, post_ops=(), real=False)
        described = [each for each in case.operands if isinstance(each, sw.MemoryDesc)]
        if case.function is sw.take:
            del described[1]  # indices are integers whatever the data is
        if case.function is sw.recurrence:
            del described[5:6]  # and so are lengths
        if all(each.dtype.name in (*dtypes, "bool") for each in described):
            yield case


def _agrees(got: np.ndarray, expected: np.ndarray, strict_types: bool) -> bool:
    if got.shape != expected.shape or (strict_types and got.dtype != expected.dtype):
        return False
    if got.dtype.kind not in "fc":
        return np.array_equal(got, expected)
    tolerance = max(8 * float(np.finfo(got.dtype).eps), 1e-10)
    return np.allclose(got, expected, tolerance, tolerance, equal_nan=True)


def check(library: str, oracle: Oracle, dtypes: tuple[str, ...], attempts: int, seed: int) -> int:
    """Returns the number of disagreements."""
    checked: Counter[str] = Counter()
    failures = 0
    for family in itertools.chain(*FAMILIES.values()):
        for case in itertools.islice(_cases(family, dtypes, attempts, seed), 0 if family in QUANTIZED else attempts):
            operands, _ = placed(case, values_for(case), at_end=True)
            name = FUNCTIONS[case.function].name if case.function in FUNCTIONS else case.function.__name__
            with np.errstate(all="ignore"):
                try:
                    expected = oracle(name, case, operands)
                except TypeError:  # such as subtracting booleans
                    continue
            if expected is None:
                continue
            args, kwargs = case.arguments(operands, None)
            checked[name] += 1
            if not _agrees(on_reference(case.function, *args, **kwargs), expected, oracle is by_numpy):
                print(f"FAILED against {library}: {name} {case}")
                failures += 1
    print(f"{library}: {checked.total():,} problems, {failures} failures")
    print("  " + ", ".join(f"{name} {count}" for name, count in checked.items()))
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=300, help="problems to draw from each family, for each library")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    failures = check("NumPy", by_numpy, NUMPY_DTYPES, options.attempts, options.seed)
    if importlib.util.find_spec("torch") is None:
        print("PyTorch: not installed, so not checked")
    else:
        from torch_oracle import by_torch

        failures += check("PyTorch", by_torch, ("float64",), options.attempts, options.seed)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
