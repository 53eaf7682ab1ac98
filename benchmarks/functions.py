"""Times element-wise functions on one thread, in nanoseconds for each element: `python -m benchmarks.functions`.

The arrays fit the L2 cache, the result has its place already, and each figure is the best of 40 rounds in which the
contenders take turns. PyTorch is left out if it is not installed.
"""

import argparse
import importlib.util
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

import stridewise as sw

_SIZE, _ROUNDS, _CALLS = 16384, 40, 5
_DEFAULTS = "exp log log1p sin tan arcsin arctan2 sinh arcsinh cbrt hypot power power:1.7 power:3 divide remainder"
_RANGES = dict.fromkeys(["arcsin", "arccos", "arctanh"], (-1, 1))
_RANGES |= dict.fromkeys(["log", "log2", "log10", "log1p", "arccosh", "power"], (1, 10))


def contenders(case: str, dtype: str) -> dict[str, Callable[[], Any]]:
    """A case is a function's name, and after a colon any number that is its second argument."""
    name, _, number = case.partition(":")
    ufunc, random, out = getattr(np, name), np.random.default_rng(0), np.empty(_SIZE, dtype)
    ends = _RANGES.get(name, (-10, 10))
    given: list[Any] = [random.uniform(*ends, _SIZE).astype(dtype) for _ in range(ufunc.nin)]
    given[1:] = [float(number)] if number else given[1:]
    calls: dict[str, Callable[[], Any]] = {
        "stridewise": partial(sw.prepare(getattr(sw, name), *given), *given, out=out),
        "NumPy": partial(ufunc, *given, out=out),
        "Numba": partial(numba.njit(lambda *arrays: ufunc(*arrays)), *map(out.dtype.type, given), out),
    }
    if importlib.util.find_spec("torch"):
        import torch

        torch.set_num_threads(1)
        tensors = [each if type(each) is float else torch.from_numpy(each) for each in given]
        if function := getattr(torch, "pow" if name == "power" else name, None):
            calls["PyTorch"] = partial(function, *tensors, out=torch.from_numpy(out))
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.functions", description=__doc__)
    parser.add_argument("cases", nargs="*", default=_DEFAULTS.split(), help="such as cos, or power:0.5")
    cases, names, types = parser.parse_args().cases, ("stridewise", "NumPy", "PyTorch", "Numba"), ("float32", "float64")
    sw.set_config(num_threads=1)
    print("| Function |", " | ".join(f"{name}, {dtype}" for dtype in types for name in names), "|")
    print("|---" * 9 + "|")
    for case in cases:
        cells = []
        for dtype in types:
            calls = contenders(case, dtype)
            rounds = [
                {name: timeit.timeit(call, number=_CALLS) for name, call in calls.items()} for _ in range(_ROUNDS)
            ]
            best = {name: min(each[name] for each in rounds) / _CALLS / _SIZE * 1e9 for name in calls}
            cells += [f"{best[name]:.2f}" if name in best else "" for name in names]
        print(f"| {case} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
