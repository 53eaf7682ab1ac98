"""Element types and the rules that combine them."""

from functools import cache
from typing import Any

import numpy as np

from .._guard import importing
from .errors import ArgumentTypeError

DType = np.dtype[Any]
Weak = type[int] | type[float] | type[complex]
"""The type of a Python scalar, which takes on the precision of the other operand."""

BOOL, UINT8, INT32, INT64 = np.dtype("bool"), np.dtype("uint8"), np.dtype("int32"), np.dtype("int64")
FLOAT16, FLOAT32, FLOAT64 = np.dtype("float16"), np.dtype("float32"), np.dtype("float64")
COMPLEX64, COMPLEX128 = np.dtype("complex64"), np.dtype("complex128")

NAMES = (
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "bfloat16", "float16", "float32", "float64", "complex64", "complex128",
)  # fmt: skip

ANY, REAL, NUMERIC, MASK, BITS, INTEGER = "biufc", "biuf", "iufc", "bf", "biu", "iu"
KINDS = {
    INTEGER: "an integer",
    ANY: "a number", REAL: "real", NUMERIC: "an integer, a float or complex", MASK: "boolean or float",
    BITS: "boolean or an integer",
}  # fmt: skip
"""The sets of kinds that a tensor can be held to, and what errors call them."""


def names_of(kinds: str) -> list[str]:
    return [name for name in NAMES if ("f" if name == "bfloat16" else np.dtype(name).kind) in kinds]


@cache
def name(dtype: DType) -> str:
    """`dtype.name`, which NumPy takes microseconds to work out."""
    return dtype.name


@cache
def kind(dtype: DType) -> str:
    """NumPy's kind letter, with bfloat16 among the floats."""
    return "f" if name(dtype) == "bfloat16" else dtype.kind


@cache
def canonical(dtype: DType) -> DType:
    """The one object that stands for this element type in native byte order. Compiled code compares by identity."""
    if kind(dtype) not in "biufc":
        raise ArgumentTypeError(f"dtype {dtype} is not a number type; use one of: {', '.join(NAMES)}")
    return np.dtype(name(dtype))


def parse(value: Any, argument: str) -> DType:
    """The element type that a user's `value` names."""
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        value = str(value).removeprefix("torch.")
    if type(value) is str and value == "bfloat16":
        return bfloat16(argument)
    try:
        dtype = np.dtype(value)
        found = canonical(dtype)
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(f"{argument}: {error}") from None
    if not dtype.isnative:
        raise ArgumentTypeError(f"{argument}: dtype {dtype} has swapped bytes")
    return found


def bfloat16(argument: str) -> DType:
    try:
        with importing("ml_dtypes"):
            import ml_dtypes
    except ImportError:
        raise ArgumentTypeError(f"{argument} is bfloat16, for which NumPy needs the package ml_dtypes") from None
    return canonical(np.dtype(ml_dtypes.bfloat16))


def is_byte(dtype: DType) -> bool:
    """Whether it is int8 or uint8."""
    return dtype.kind in "iu" and dtype.itemsize == 1


def widened(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` runs in: float32 for the 16-bit floats."""
    return FLOAT32 if dtype.itemsize == 2 and kind(dtype) == "f" else dtype


def part_type(dtype: DType) -> DType:
    """That of a complex number's real and imaginary parts. Any other type is its own."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def weakened(dtype: DType) -> DType | Weak:
    """The Python scalar type of the same kind."""
    weak: dict[str, DType | Weak] = {"b": BOOL, "i": int, "u": int, "f": float, "c": complex}
    return weak[kind(dtype)]


def resolve(ufunc: np.ufunc, *operands: DType | Weak) -> tuple[DType, ...]:
    """The operand types and then the result type of NumPy's loop for these operands."""
    # A dtype equals the Python type that it stands for, so the cache must be told them apart.
    key: Any = operands
    return _resolve(ufunc, key, tuple(map(type, operands)))


@cache
def _resolve(ufunc: np.ufunc, operands: tuple[Any, ...], _: object) -> tuple[DType, ...]:
    strong = [operand for operand in operands if isinstance(operand, np.dtype)]
    if len(strong) == 1 and name(strong[0]) == "bfloat16":
        # ml_dtypes' rules for Python scalars differ between its releases; float16's are the ones meant.
        stand_ins = [FLOAT16 if operand is strong[0] else operand for operand in operands]
        return tuple(strong[0] if dtype == FLOAT16 else dtype for dtype in resolve(ufunc, *stand_ins))
    if not strong:
        operands = tuple(np.dtype(operand) for operand in operands)
    try:
        return tuple(map(canonical, ufunc.resolve_dtypes((*operands, None))))
    except TypeError:
        names = " and ".join(getattr(operand, "__name__", str(operand)) for operand in operands)
        raise ArgumentTypeError(f"{ufunc.__name__} is not defined for {names}") from None


def can_store(result: DType, stored: DType) -> bool:
    """NumPy's `same_kind` rule, which ml_dtypes does not keep to for bfloat16."""
    return "buifc".index(kind(result)) <= "buifc".index(kind(stored))
