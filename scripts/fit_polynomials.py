"""Writes the constants of the vector approximations: `python -m scripts.fit_polynomials`. It needs mpmath.

Each polynomial is the one with the least weighted error, by Remez's exchange on a grid. The weights turn an error of
the polynomial into the relative error of the function that uses it.
"""

import itertools
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp

TARGET = Path(__file__).resolve().parents[1] / "stridewise/jit/codegen/approximations/coefficients.py"
_GRID, _EXCHANGES, _BITS_OF_TWO_OVER_PI = 600, 6, 1216


class Fit(NamedTuple):
    meaning: str
    function: Callable[[Any], Any]
    weight: Callable[[Any], Any]
    single: tuple[int, float, float] | None
    """For float32: the number of terms, and the ends of the range."""
    double: tuple[int, float, float] | None


def _odd_tail(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The p for which function(x) = x + x**3 p(x**2)."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def _log_tail(z: Any) -> Any:
    return 2 * _odd_tail(mp.atanh)(z)


def _normal_tail(t: Any) -> Any:
    z = 4 / t - 4
    return mp.ncdf(-z) * mp.exp(z * z / 2) / t


# fmt: off
FITS = {
    "EXP": Fit("(e**r - 1 - r) / r**2", lambda r: (mp.expm1(r) - r) / r**2, abs,
               (5, -0.347, 0.347), (10, -0.347, 0.347)),
    "EXP2": Fit("(2**r - 1) / r", lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r, (6, -0.5, 0.5), (11, -0.5, 0.5)),
    "ROUGH_EXP2": Fit("2**r", lambda r: 2**r, lambda r: 2**-r, (6, -0.5, 0.5), (12, -0.5, 0.5)),
    "LOG": Fit("(2 atanh(s) - 2 s) / s**3, in s**2", _log_tail, abs, (3, 0, 0.02944), (7, 0, 0.02944)),
    "WIDE_LOG": Fit("The same, for s up to 1/3", _log_tail, abs, (4, 0, 1 / 9), (10, 0, 1 / 9)),
    "FINE_LOG": Fit("(2 atanh(s) - 2 s - 2/3 s**3) / s**5, in s**2", lambda z: (_log_tail(z) - mp.mpf(2) / 3) / z,
                    lambda z: z * z, (3, 0, 0.02944), (7, 0, 0.02944)),
    "SIN": Fit("(sin(r) - r) / r**3, in r**2", _odd_tail(mp.sin), abs, (3, 0, 0.635), (6, 0, 0.6171)),
    "COS": Fit("(cos(r) - 1) / r**2, in r**2", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, abs,
               (4, 0, 0.635), (7, 0, 0.6171)),
    "ARCSIN": Fit("(arcsin(s) - s) / s**3, in s**2", _odd_tail(mp.asin), abs, (5, 0, 0.25), (12, 0, 0.25)),
    "ARCTAN": Fit("(arctan(t) - t) / t**3, in t**2", _odd_tail(mp.atan), abs, (5, 0, 0.1716), (11, 0, 0.1716)),
    "CBRT": Fit("cbrt(1 + f)", lambda f: mp.cbrt(1 + f), lambda f: 1, (5, -0.293, 0.4143), (10, -0.293, 0.4143)),
    "ERF": Fit("erf(x) / x - 1, in x**2", lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1,
               (7, 0, 1), (12, 0, 1)),
    "NORMAL_TAIL": Fit("ncdf(-z) exp(z**2 / 2) / t for t = 4 / (z + 4), in t", _normal_tail,
                       lambda t: t * t / _normal_tail(t), (9, 0.23, 1), None),
    "CENTRED_NORMAL_TAIL": Fit("The same, in t - 1/2", lambda u: _normal_tail(u + 0.5),
                               lambda u: 1 / _normal_tail(u + 0.5), None, (23, -0.404, 0.5)),
}
# fmt: on


def best_polynomial(fit: Fit, terms: int, low: float, high: float) -> tuple[list[Any], Any]:
    """Its coefficients, lowest degree first, and its largest weighted error."""
    grid = [low + (high - low) * (1 - mp.cospi((i + mp.mpf(0.5)) / _GRID)) / 2 for i in range(_GRID)]
    values, weights = list(map(fit.function, grid)), list(map(fit.weight, grid))
    points = [int((i + 0.6) * _GRID / (terms + 1)) for i in range(terms + 1)]
    for _ in range(_EXCHANGES):
        rows = [[*[grid[i] ** n for n in range(terms)], (-1) ** row / weights[i]] for row, i in enumerate(points)]
        *coefficients, _ = mp.lu_solve(rows, [values[i] for i in points])
        errors = [(mp.polyval(coefficients[::-1], x) - y) * weight for x, y, weight in zip(grid, values, weights)]
        sizes = list(map(abs, errors))
        runs = itertools.groupby(range(_GRID), list(map(mp.sign, errors)).__getitem__)
        points = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(points) > terms + 1:
            points.pop(0 if sizes[points[0]] < sizes[points[-1]] else -1)
    return coefficients, max(sizes)


def _entry(dtype: str, numbers: list[Any], remark: str = "") -> str:
    with mp.workprec(24 if dtype == "FLOAT32" else 53):
        texts = [f"{float(+each):.9g}" if dtype == "FLOAT32" else repr(float(+each)) for each in numbers]
    lines = textwrap.fill(", ".join(texts) + ",", 120, initial_indent=" " * 8, subsequent_indent=" " * 8)
    return f"    {dtype}: ({remark}\n{lines}\n    ),\n"


def _pieces(number: Any, bits: int) -> list[Any]:
    """Three floats that add up to it. Each is rounded down, so all are positive."""
    pieces: list[Any] = []
    for _ in range(3):
        pieces.append(mp.fadd(number - sum(pieces), 0, prec=bits, rounding="d"))
    return pieces


def main() -> None:
    mp.mp.prec = 200
    text = '"""Written by `python -m scripts.fit_polynomials`. Polynomials start at the lowest degree."""\n\n'
    text += "from ....primitives.dtypes import FLOAT32, FLOAT64\n\n# fmt: off\n"
    for name, fit in FITS.items():
        text += f"{name} = {{\n"
        for dtype, size in (("FLOAT32", fit.single), ("FLOAT64", fit.double)):
            if size:
                coefficients, error = best_polynomial(fit, *size)
                remark = f"  # from {size[1]:.4g} to {size[2]:.4g}, within 2**{float(mp.log(error, 2)):.1f}"
                text += _entry(dtype, coefficients, remark)
        text += f'}}\n"""{fit.meaning}"""\n'
    text += f"HALF_PI = {{\n{_entry('FLOAT32', _pieces(mp.pi / 2, 24))}{_entry('FLOAT64', _pieces(mp.pi / 2, 53))}}}\n"
    text += '"""As a sum of positive numbers."""\nTWO_OVER_PI = (\n'
    with mp.workprec(2 * _BITS_OF_TWO_OVER_PI):
        digits = f"{int(mp.ldexp(2 / mp.pi, _BITS_OF_TWO_OVER_PI)):x}"
    text += "".join(f'    "{line}"\n' for line in textwrap.wrap(digits, 112))
    TARGET.write_text(text + ')\n"""The hexadecimal digits after the point."""\n# fmt: on\n')


if __name__ == "__main__":
    main()
