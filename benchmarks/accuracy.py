"""Measures the error of each element-wise function: `python -m benchmarks.accuracy [--step N] [--samples N]`.

The first table tries every Nth of the 2**32 bit patterns of float32, against float64 from NumPy and `math`. The second
tries random arguments in both types, against NumPy's long double, which must be wider than float64.
"""

import argparse
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

import stridewise as sw

Function = Callable[[np.ndarray], np.ndarray]

_INFO = np.finfo(np.float32)
_CHUNK = 1 << 18
_SPECIAL = [0, -0.0, math.inf, -math.inf, math.nan, _INFO.max, -_INFO.max, _INFO.tiny, -_INFO.tiny]
_FEW_ULPS = 8
"""Beyond this, an input counts as part of a tail, where the absolute error says more."""


def _each(function: Callable[[float], float], x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(function, x.tolist()), np.float64, x.size)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _gated(gate: Function) -> Function:
    """x times the gate, with the limit 0 at -inf."""
    return lambda x: np.where(x == -math.inf, 0, x * gate(x))


def _hardsigmoid(x: np.ndarray) -> np.ndarray:
    return np.clip((x + 3) / 6, 0, 1)


FUNCTIONS: dict[str, tuple[Function, Function]] = {
    "exp": (sw.exp, np.exp),
    "log": (sw.log, np.log),
    "tanh": (sw.tanh, np.tanh),
    "erf": (sw.erf, partial(_each, math.erf)),
    "sigmoid": (sw.sigmoid, _sigmoid),
    "softplus": (sw.softplus, _softplus),
    "elu": (sw.elu, lambda x: np.where(x < 0, np.expm1(x), x)),
    "silu": (sw.silu, _gated(_sigmoid)),
    "mish": (sw.mish, _gated(lambda x: np.tanh(_softplus(x)))),
    "gelu": (sw.gelu, _gated(lambda x: _each(math.erfc, -x / math.sqrt(2)) / 2)),
    "gelu (tanh)": (
        partial(sw.gelu, approximate="tanh"),
        _gated(lambda x: _sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))),
    ),
    "hardsigmoid": (sw.hardsigmoid, _hardsigmoid),
    "hardswish": (sw.hardswish, _gated(_hardsigmoid)),
    "leaky_relu": (sw.leaky_relu, lambda x: np.where(x < 0, 0.01 * x, x)),
    "sqrt": (sw.sqrt, np.sqrt),
    "reciprocal": (sw.reciprocal, np.reciprocal),
    "relu": (sw.relu, lambda x: np.maximum(x, 0)),
    "clip": (partial(sw.clip, low=0, high=6), lambda x: np.clip(x, 0, 6)),
    "abs": (sw.abs, np.abs),
    "negative": (sw.negative, np.negative),
    "round": (sw.round, np.rint),
}
"""Ours, and the truth."""


@dataclass
class Errors:
    """The worst of one function's results so far."""

    ulps: float = 0
    at: float = 0
    tail_low: float = math.inf
    tail_high: float = -math.inf
    tail_error: float = 0
    flushed: float = 0
    """The largest true value that float32 can hold and that came out as 0."""

    def add(self, x: np.ndarray, got: np.ndarray, truth: np.ndarray) -> None:
        rounded = truth.astype(np.float32)
        error = np.nan_to_num(np.abs(got - truth), nan=math.inf, posinf=math.inf)
        error[~np.isfinite(rounded) & ((got == rounded) | (np.isnan(got) & np.isnan(rounded)))] = 0
        magnitude = np.clip(np.nan_to_num(np.abs(truth)), float(_INFO.tiny), float(_INFO.max))
        ulps = error / np.ldexp(float(_INFO.eps) / 2, np.frexp(magnitude)[1])
        flushed = (got == 0) & (ulps > 1) & (error < 1e-30)
        self.flushed = max(self.flushed, error[flushed].max(initial=0))
        ulps[flushed] = 0
        if ulps.max() > self.ulps:
            self.ulps, self.at = ulps.max(), x[ulps.argmax()]
        tail = ulps > _FEW_ULPS
        self.tail_low, self.tail_high = x[tail].min(initial=self.tail_low), x[tail].max(initial=self.tail_high)
        self.tail_error = max(self.tail_error, error[tail].max(initial=0))

    def cells(self) -> list[str]:
        tail = [f"{self.tail_low:.3g} to {self.tail_high:.3g}", f"{self.tail_error:.1e}"]
        return [
            f"{self.ulps:.{2 if self.ulps < 100 else 0}f}",
            f"{self.at:.4g}" if self.ulps else "",
            *(tail if self.tail_error else ["", ""]),
            f"{self.flushed:.1e}" if self.flushed else "",
        ]


def inputs(step: int) -> Iterator[np.ndarray]:
    yield np.array(_SPECIAL, np.float32)
    for start in range(0, 2**32, step * _CHUNK):
        yield np.arange(start, min(start + step * _CHUNK, 2**32), step).astype(np.uint32).view(np.float32)


def measure(ours: Function, truth: Function, step: int) -> Errors:
    errors = Errors()
    with np.errstate(all="ignore"):
        for x in inputs(step):
            wide = x.astype(np.float64)
            errors.add(wide, ours(x), truth(wide))
    return errors


UFUNCS = (
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "arcsin", "arccos", "arctan",
    "arctan2", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "cbrt", "hypot", "power",
)  # fmt: skip


def random_arguments(name: str, dtype: type[np.floating], count: int) -> list[np.ndarray]:
    """A fifth each: any bits, up to 1, 4 and the end of exp's range, and within 2**44 on a logarithmic scale."""
    random, end, each = np.random.default_rng(0), math.log(np.finfo(dtype).max), count // 5

    def drawn() -> np.ndarray:
        anything = np.frombuffer(random.bytes(each * np.dtype(dtype).itemsize), dtype)
        uniform = [random.uniform(-size, size, each) for size in (1, 4, end)]
        return np.concatenate([anything, *uniform, np.exp2(random.uniform(-44, 44, each))], dtype=dtype)

    arguments = [drawn() for _ in range(getattr(np, name).nin)]
    if name == "power":  # results of every size, which magnify the logarithm's error most
        arguments[0] = abs(arguments[0])
        arguments[1][::2] = random.uniform(-end, end, len(arguments[0][::2])) / np.log(arguments[0][::2])
    return arguments


def largest_ulps(name: str, dtype: type[np.floating], count: int) -> float:
    with np.errstate(all="ignore"):
        arguments, info = random_arguments(name, dtype, count), np.finfo(dtype)
        got, truth = getattr(sw, name)(*arguments), getattr(np, name)(*[x.astype(np.longdouble) for x in arguments])
        ulps = np.ldexp(abs(got - truth), info.nmant - np.maximum(np.frexp(truth)[1] - 1, info.minexp))
        same = (~np.isfinite(got) & (got == truth.astype(dtype))) | (np.isnan(got) & np.isnan(truth))
    return float(np.where(same, 0, ulps).max())


def _print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--step", type=int, default=257, metavar="N", help="1 tries every float32 (default: 257)")
    parser.add_argument("--samples", type=int, default=2_000_000, metavar="N", help="for the second table")
    options = parser.parse_args()
    step, samples = options.step, options.samples
    if samples < 5:
        parser.error("--samples must be at least 5")
    if not 1 <= step <= 2**32:
        parser.error("--step must be from 1 to 2**32")
    implementation = sw.explain(sw.exp, sw.MemoryDesc(_CHUNK, "float32")).chosen
    print(f"{implementation}, {len(range(0, 2**32, step)) + len(_SPECIAL):,} inputs for each function\n")
    header = "Function", "Largest ulps", "At x", f"Over {_FEW_ULPS} ulps for x in", "Absolute error there", "0 up to"
    _print_row(*header)
    _print_row(*["---"] * len(header))
    for name, (ours, truth) in FUNCTIONS.items():
        _print_row(name, *measure(ours, truth, step).cells())
    print(f"\n{samples:,} random arguments for each function and type\n")
    _print_row("Function", "float32", "float64")
    _print_row(*["---"] * 3)
    for name in UFUNCS:
        _print_row(name, *[f"{largest_ulps(name, dtype, samples):.2f}" for dtype in (np.float32, np.float64)])


if __name__ == "__main__":
    main()
