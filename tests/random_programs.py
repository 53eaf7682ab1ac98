"""Seeded random NumPy programs, with views, assignment, mixed dtypes and steps that have no kernel.

Their values are small multiples of a half, or NaN, and the operations keep floats exact or are the last in a program.
So a compiled program must agree with NumPy closely, even through comparisons and casts.
"""

import random
import textwrap
import warnings

import numpy as np
from compiling import check_call, left_to_numpy

import stridewise as sw

_DTYPES = "float32", "float32", "float64", "float64", "int8", "uint8", "int32", "int64", "bool", "float16"
_SHAPES = "m, n", "m, n", "n,", "m, 1", "k, m, n", "n, n", ""
_EXPRESSIONS = """
    A + B; A - B; A * B; A + B; A * B; A + X; X - A; A * X; A * f; A + i; A // 2; A % 3; -A; abs(A); A ** 2; A & B
    A | B; ~A; A > B; A == B; A <= X; np.maximum(A, B); np.minimum(A, X); np.where(A > 0, B, X); np.where(A, A, B)
    np.clip(A, -2, 3); np.floor(A); np.sign(A); np.isnan(A); np.logical_or(A, B); A.astype(float)
    A.astype(np.float32); (A > 0).astype(np.int8); A.sum(AXIS); A.sum(AXIS, keepdims=True); A.sum(); A.max(AXIS)
    A.min(AXIS, keepdims=True); A.any(AXIS); A.argmax(AXIS); A - A.max(AXIS, keepdims=True); A[KEY]; A[KEY]
    A[KEY, KEY]; A[..., KEY]; A[None]; A[..., None]; A.T; A.swapaxes(0, -1); A[1:] + A[:-1]; A.reshape(-1)
    A.reshape(len(A), -1); A.copy(); np.ascontiguousarray(A); np.zeros(A.shape); np.ones_like(A)
    np.concatenate([A, B], AXIS); np.stack([A, B], AXIS); np.roll(A, i, AXIS); np.diff(A, axis=AXIS); np.pad(A, 1)
    np.flip(A, AXIS); np.pad(A, (0, 1), "edge"); np.repeat(A, 2, AXIS); A @ B; A @ B.T; np.outer(A, B); A * len(B)
    A + np.arange(A.shape[-1]); np.sort(A); A.cumsum(AXIS); A[A > 0]; A[[0, -1]]; np.broadcast_to(A, (2, *A.shape))
    np.einsum("...i,...i->...", A, B)
"""
_STATEMENTS = (
    "A += B; A *= X; A[KEY] = B; A[KEY] = X; A[..., KEY] -= 1; A[KEY] = A[KEY]; A[A > 1] = X; np.maximum(A, B, out=A)"
)
_ENDINGS = "A; A; A; np.tanh(A); A / 3; A.mean(); A.std(AXIS); np.sqrt(A); np.sin(A) * f"
_WORDS = {
    "X": ["2", "-1", "0.5", "3", "True", "np.float32(1.5)", "np.int16(2)"],
    "AXIS": ["0", "-1", "1"],
    "KEY": ["0", "-1", "1:", ":-1", "1:-1", "::2", "::-1", ":i", "i:", ":", "1:2"],
}


def _templates(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


class RandomProgram:
    def __init__(self, seed):
        self._random = choices = random.Random(seed)
        self._kinds = [(choices.choice(_SHAPES), choices.choice(_DTYPES)) for _ in range(3)]
        self._names, self._lines = ["a", "b", "c"], []
        for _ in range(choices.randint(2, 12)):
            is_statement = choices.random() < 0.25
            self._add(_STATEMENTS if is_statement else _EXPRESSIONS, is_statement)
        computed = len(self._names)
        results = [self._add(_ENDINGS, False, computed) for _ in range(choices.randint(1, 3))]
        self.source = self._source([*self._lines, f"return {', '.join(filter(None, results))}"])

    @staticmethod
    def _source(lines):
        return "def program(a, b, c, f, i):\n" + textwrap.indent("\n".join(lines), "    ")

    @staticmethod
    def _function(source):
        names = {"np": np}
        exec(source, names)
        return names["program"]

    def _add(self, templates, is_statement, among=None):
        """Adds a line that NumPy runs at two sets of sizes, and whose values stay small."""
        choices, name, names = self._random, f"v{len(self._names)}", self._names[:among]
        for _ in range(20):
            text = choices.choice(_templates(templates))
            for word in ("AXIS", "KEY"):
                while word in text:
                    text = text.replace(word, choices.choice(_WORDS[word]), 1)
            for word, options in (("X", _WORDS["X"]), ("A", names[-4:]), ("B", names)):
                text = text.replace(word, choices.choice(options))
            line = text if is_statement else f"{name} = {text}"
            trial = self._function(self._source([*self._lines, line, "return locals()"]))
            try:
                with warnings.catch_warnings(action="ignore"):
                    values = [x for at in (0, 1) for x in trial(*self.arguments(at)).values()]
            except (ValueError, TypeError, IndexError, OverflowError):
                continue
            with np.errstate(all="ignore"):
                fits = all(np.size(x) < 3000 for x in values) and (among or all(map(_is_exact, values)))
            if fits:
                self._lines.append(line)
                self._names += [name] * (not is_statement)
                return name
        return None

    def arguments(self, variant):
        """The first two variants are in C order. Later ones have any layout, and sizes that are 1 or equal."""
        random_ = np.random.default_rng(variant)
        sizes = [(3, 4, 6), (2, 7, 19)][variant] if variant < 2 else random_.integers(1, 6, 3).tolist()
        arrays = []
        for text, dtype in self._kinds:
            shape = eval(f"({text})", dict(zip("kmn", sizes)))
            values = random_.integers(-6, 7, shape) / (2 if dtype[0] == "f" else 1)
            array = np.array(np.where(random_.random(shape) < 0.02, np.nan, values) if dtype[0] == "f" else values)
            array = (array if dtype[0] == "f" else array.astype(int)).astype(dtype)
            layout = random_.integers(3) if variant > 1 and shape else 0
            arrays.append(
                array if not layout else np.asfortranarray(array) if layout == 1 else array.repeat(2, -1)[..., ::2]
            )
        return *arrays, [0.5, -2.0, 1.5][variant % 3], [2, 3, -1, 0][variant % 4]

    def check(self, variants=4):
        """Returns whether the program was traced."""
        with warnings.catch_warnings(action="ignore"):  # of empty means, and the like
            return self._check(variants)

    def _check(self, variants):
        function = self._function(self.source)
        compiled = sw.compile(function)
        for variant in (0, *range(variants)):
            try:
                function(*self.arguments(variant))
            except (ValueError, TypeError, IndexError, OverflowError):
                continue
            try:
                check_call(compiled, lambda variant=variant: self.arguments(variant), tolerance=self._tolerance())
            except Exception as error:
                error.add_note(f"variant {variant} of {self._kinds}\n{self.source}")
                raise
        return left_to_numpy(compiled, *self.arguments(0)) is not None

    def _tolerance(self):
        """Bytes and booleans become float16 in `np.sin` and its kin."""
        return None if "float16" not in [dtype for _, dtype in self._kinds] else 2e-2


def _is_exact(value):
    """Whether sums of such values are exact in any order."""
    value = np.asarray(value)
    limit = 16 if value.dtype == np.float16 else 500
    return value.dtype.kind != "f" or not ((abs(value) > limit).any() or (value % 0.125 > 0).any())
