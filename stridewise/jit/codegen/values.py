"""Values of generated code, with NumPy's types and Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ..._guard import Deferred
from ...primitives import dtypes
from ...primitives.dtypes import BOOL, COMPLEX64, COMPLEX128, FLOAT32, INT32, UINT8, DType

ir: Any = Deferred("llvmlite.ir")
"""A model that comes from the model cache generates no code."""

ADDRESS = np.dtype(object)
"""The dtype of a pointer. Adding an integer to one moves it by that many bytes."""


@cache
def ir_type(dtype: DType, lanes: int = 0) -> Any:
    """The type in registers; 0 lanes is a scalar. A bfloat16 is held as a 16-bit integer, and only ever converted."""
    if dtype is ADDRESS:
        return ir.PointerType()
    if dtype.kind == "c":
        return ir_type(dtypes.part_type(dtype), 2 * max(lanes, 1))
    floats = {"float16": ir.HalfType(), "float32": ir.FloatType(), "float64": ir.DoubleType()}
    element = floats.get(dtypes.name(dtype)) or ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return ir.VectorType(element, lanes) if lanes else element


def _mangled(type_: Any) -> str:
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{_mangled(type_.element)}"
    return "p0" if type_ == ir_type(ADDRESS) else type_.intrinsic_name


def call_external(code: Any, name: str, returns: Any, *arguments: Any) -> Any:
    """Calls an LLVM intrinsic or a function of the process, declaring it on first use."""
    function = code.module.globals.get(name)
    if function is None:
        function = ir.Function(code.module, ir.FunctionType(returns, [each.type for each in arguments]), name)
    return code.call(function, arguments)


def intrinsic_name(name: str, *overloads: Any) -> str:
    return ".".join(["llvm", name, *map(_mangled, overloads)])


@lru_cache(maxsize=2048)
def _literal(numbers: Any, dtype: DType, lanes: int = 0) -> Any:
    """Shared between kernels, because llvmlite takes longer to spell out a vector than to emit an instruction."""
    return ir.Constant(ir_type(dtype, lanes), numbers)


def constant(code: Any, number: Any, dtype: DType, lanes: int = 0) -> Value:
    """One number in every lane, or a list with one for each. A zero is positive."""
    if dtype.kind == "c":
        listed = number if isinstance(number, list) else [number] * max(lanes, 1)
        parts = [part for each in listed for part in (each.real, each.imag)]
        return constant(code, parts, dtypes.part_type(dtype), len(parts)).as_complex()
    cast: Any = float if dtype.kind == "f" else int
    numbers: Any
    if isinstance(number, list):
        numbers = tuple([cast(each or 0) for each in number])
    else:
        numbers = cast(number) if number else None  # all bits zero
    return Value(code, _literal(numbers, dtype, lanes), dtype)


class Value:
    """A scalar or a vector. Operators emit one instruction; a Python number takes the other operand's type."""

    __slots__ = ("code", "dtype", "raw")

    def __new__(cls, code: Any, raw: Any, dtype: DType) -> Any:
        return object.__new__(_Complex if dtype.kind == "c" else cls)

    def __init__(self, code: Any, raw: Any, dtype: DType) -> None:
        self.code, self.raw, self.dtype = code, raw, dtype

    @property
    def lanes(self) -> int:
        return getattr(self.raw.type, "count", 0)

    def like(self, other: Any) -> Value:
        """A number in this type, or a shorter vector repeated to this length."""
        if not isinstance(other, Value):
            return constant(self.code, other, self.dtype, self.lanes)
        return joined([other] * (self.lanes // other.lanes)) if 0 < other.lanes < self.lanes else other

    def _new(self, raw: Any, dtype: DType | None = None) -> Value:
        return Value(self.code, raw, self.dtype if dtype is None else dtype)

    def _apply(self, other: Any, signed: str, unsigned: str = "", floating: str = "") -> Value:
        name = floating if self.dtype.kind == "f" else signed if self.dtype.kind == "i" else unsigned or signed
        return self._new(getattr(self.code, name)(self.raw, self.like(other).raw))

    def __add__(self, other: Any) -> Value:
        if self.dtype is not ADDRESS:
            return self._apply(other, "add", floating="fadd")
        if not isinstance(other, Value):
            if other == 0:
                return self
            other = constant(self.code, other, dtypes.INT64)
        return self._new(self.code.gep(self.raw, [other.raw], source_etype=ir_type(UINT8)))

    def __sub__(self, other: Any) -> Value:
        return self._apply(other, "sub", floating="fsub")

    def __rsub__(self, other: Any) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Any) -> Value:
        return self._apply(other, "mul", floating="fmul")

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> Value:
        return self._apply(other, "", floating="fdiv")

    def __floordiv__(self, other: Any) -> Value:
        """For operands that are not negative."""
        return self._apply(other, "udiv")

    def __mod__(self, other: Any) -> Value:
        """For operands that are not negative."""
        return self._apply(other, "urem")

    def __neg__(self) -> Value:
        return self._new(self.code.fneg(self.raw)) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.dtype.kind == "f" else (self < 0).choose(-self, self)

    def __and__(self, other: Any) -> Value:
        return self._apply(other, "and_")

    def __or__(self, other: Any) -> Value:
        return self._apply(other, "or_")

    def __xor__(self, other: Any) -> Value:
        return self._apply(other, "xor")

    def __invert__(self) -> Value:
        return self._apply(-1, "xor")

    def __lshift__(self, other: Any) -> Value:
        return self._apply(other, "shl")

    def __rshift__(self, other: Any) -> Value:
        return self._apply(other, "ashr", "lshr")

    def compare(self, symbol: str, other: Any) -> Value:
        """As in Python, NaN makes every comparison false but !=."""
        if self.dtype.kind == "f":
            compare = self.code.fcmp_unordered if symbol == "!=" else self.code.fcmp_ordered
        else:
            compare = self.code.icmp_signed if self.dtype.kind == "i" else self.code.icmp_unsigned
        return self._new(compare(symbol, self.raw, self.like(other).raw), BOOL)

    def __lt__(self, other: Any) -> Value:
        return self.compare("<", other)

    def __le__(self, other: Any) -> Value:
        return self.compare("<=", other)

    def __gt__(self, other: Any) -> Value:
        return self.compare(">", other)

    def __ge__(self, other: Any) -> Value:
        return self.compare(">=", other)

    def equals(self, other: Any) -> Value:
        return self.compare("==", other)

    def differs(self, other: Any) -> Value:
        return self.compare("!=", other)

    def __bool__(self) -> bool:
        raise TypeError("a value of generated code is not known while generating; use `with k.when(...)`")

    def within(self, stop: Value) -> Value:
        """0 <= self < stop, in one comparison."""
        return self._new(self.code.icmp_unsigned("<", self.raw, stop.raw), BOOL)

    def any(self) -> Value:
        """Whether this condition holds in some lane."""
        if not self.lanes:
            return self
        name = intrinsic_name("vector.reduce.or", self.raw.type)
        return self._new(call_external(self.code, name, ir_type(BOOL), self.raw))

    def choose(self, if_true: Any, if_false: Any) -> Value:
        """Selects by this condition. At least one of the choices is a `Value`."""
        model = max([each for each in (if_true, if_false) if isinstance(each, Value)], key=lambda each: each.lanes)
        condition = _doubled(self) if model.dtype.kind == "c" and self.lanes else self
        return model._new(self.code.select(condition.raw, model.like(if_true).raw, model.like(if_false).raw))

    def at_least(self, bound: Any) -> Value:
        """One max instruction, which keeps a NaN in `self` and ignores one in `bound`."""
        return (self < bound).choose(bound, self)

    def at_most(self, bound: Any) -> Value:
        return (self > bound).choose(bound, self)

    def times_plus(self, factor: Any, addend: Any) -> Value:
        """self * factor + addend, with one rounding if they are real."""
        if isinstance(factor, _Complex):
            return factor.times_plus(self, addend)
        if self.dtype.kind == "f":
            return self.intrinsic("fma", factor, addend)
        return self * factor + addend

    def intrinsic(self, name: str, *others: Any) -> Value:
        """An LLVM intrinsic whose operands and result all have this type."""
        type_, operands = self.raw.type, [self.like(each).raw for each in others]
        return self._new(call_external(self.code, intrinsic_name(name, type_), type_, self.raw, *operands))

    def bits_as(self, dtype: DType) -> Value:
        return self._new(self.code.bitcast(self.raw, ir_type(dtype, self.lanes)), dtype)

    def recast(self, dtype: DType) -> Value:
        """The same bits as lanes of another width."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self._new(self.code.bitcast(self.raw, ir_type(dtype, lanes)), dtype)

    def as_reals(self) -> Value:
        """A complex vector as twice as many lanes, with each real part before its imaginary one."""
        return self._new(self.raw, dtypes.part_type(self.dtype))

    def as_complex(self) -> Value:
        """The reverse of `as_reals`."""
        return self._new(self.raw, COMPLEX64 if self.dtype == FLOAT32 else COMPLEX128)

    def cast(self, instruction: str, dtype: DType) -> Value:
        return self._new(getattr(self.code, instruction)(self.raw, ir_type(dtype, self.lanes)), dtype)

    def shuffle(self, indices: list[int], other: Value | None = None) -> Value:
        """The given lanes, counting on into `other`'s."""
        mask = _literal(tuple(indices), INT32, len(indices))
        return self._new(self.code.shuffle_vector(self.raw, (self if other is None else other).raw, mask))

    def lane(self, index: int) -> Value:
        return self._new(self.code.extract_element(self.raw, _literal(index, INT32)))

    def with_lane(self, index: int, scalar: Value) -> Value:
        return self._new(self.code.insert_element(self.raw, scalar.raw, _literal(index, INT32)))

    def splat(self, lanes: int) -> Value:
        undefined = _literal(ir.Undefined, self.dtype, lanes)
        first = self.code.insert_element(undefined, self.raw, _literal(0, INT32))
        return self._new(self.code.shuffle_vector(first, undefined, _literal(None, INT32, lanes)))

    def split(self, lanes: int) -> list[Value]:
        return [self.shuffle(list(range(start, start + lanes))) for start in range(0, self.lanes, lanes)]

    def halved(self, combine: Callable[[Value, Value], Value], lanes: int) -> Value:
        """Combines the two halves until `lanes` are left."""
        vector = self
        while vector.lanes > lanes:
            vector = combine(*vector.split(vector.lanes // 2))
        return vector

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combines the lanes into a scalar."""
        return self.halved(combine, 1).lane(0)


class _Complex(Value):
    """Lies in registers as it does in memory, with the parts of each lane side by side. A scalar is one lane.

    It can be moved, added and multiplied like any other value. All else works on `parts_of` it.
    """

    __slots__ = ("parts",)

    def __init__(self, code: Any, raw: Any, dtype: DType) -> None:
        super().__init__(code, raw, dtype)
        self.parts: tuple[Value, Value] | None = None
        """If it was made from them. A chain of steps on parts then never weaves them together."""

    @property
    def lanes(self) -> int:
        return self.raw.type.count // 2

    def _apply(self, other: Any, signed: str, unsigned: str = "", floating: str = "") -> Value:
        assert floating in ("fadd", "fsub")
        return self.as_reals()._apply(self.like(other).as_reals(), "", floating=floating).as_complex()

    def __neg__(self) -> Value:
        return (-self.as_reals()).as_complex()

    def _crossed(self, factor: Value) -> tuple[Value, Value, Value]:
        """For (a + ib)(c + id), as reals: the pairs (b, a), (c, c) and (-d, d)."""
        lanes, reals = range(2 * self.lanes), factor.as_reals()
        real, imaginary = [reals.shuffle([lane // 2 * 2 + part for lane in lanes]) for part in range(2)]
        return self.as_reals().shuffle([lane ^ 1 for lane in lanes]), real, imaginary * ([-1, 1] * self.lanes)

    def __mul__(self, other: Any) -> Value:
        """Rounds as NumPy does where that has multiply-adds."""
        other = self.like(other)
        swapped, real, imaginary = other._crossed(self)
        return other.as_reals().times_plus(real, swapped * imaginary).as_complex()

    def times_plus(self, factor: Any, addend: Any) -> Value:
        """`factor` may be real. If it is complex, it takes three instructions to prepare, and `self` takes one."""
        if factor.dtype.kind != "c":
            return self.as_reals().times_plus(_doubled(factor), addend.as_reals()).as_complex()
        swapped, real, imaginary = self._crossed(factor)
        return swapped.times_plus(imaginary, self.as_reals().times_plus(real, addend.as_reals())).as_complex()

    def shuffle(self, indices: list[int], other: Value | None = None) -> Value:
        picks = [2 * index + part for index in indices for part in range(2)]
        return self.as_reals().shuffle(picks, None if other is None else other.as_reals()).as_complex()

    def lane(self, index: int) -> Value:
        return self.shuffle([index])

    def with_lane(self, index: int, scalar: Value) -> Value:
        return self.shuffle(
            [lane + self.lanes * (lane == index) for lane in range(self.lanes)], scalar.splat(self.lanes)
        )

    def splat(self, lanes: int) -> Value:
        return self.shuffle([0] * lanes)


def _doubled(vector: Value) -> Value:
    """With each lane twice, once for each part of a complex number."""
    return vector.shuffle([lane // 2 for lane in range(2 * vector.lanes)])


def parts_of(z: Value) -> tuple[Value, Value]:
    """The real and the imaginary parts of a complex vector."""
    assert isinstance(z, _Complex)
    lanes = range(0, 2 * z.lanes, 2)
    return z.parts or (z.as_reals().shuffle(list(lanes)), z.as_reals().shuffle([lane + 1 for lane in lanes]))


def from_parts(real: Value, imaginary: Value) -> Value:
    real, imaginary = [each if each.lanes else each.splat(1) for each in (real, imaginary)]
    z = real.shuffle([lane // 2 + lane % 2 * real.lanes for lane in range(2 * real.lanes)], imaginary).as_complex()
    assert isinstance(z, _Complex)
    z.parts = real, imaginary
    return z


def joined(parts: list[Value]) -> Value:
    """Concatenates 2**n vectors of one length."""
    while len(parts) > 1:
        parts = [a.shuffle(list(range(2 * a.lanes)), b) for a, b in zip(parts[::2], parts[1::2])]
    return parts[0]


def folds(vectors: list[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """Folds several vectors at once: lane i of the result combines the lanes of `vectors[i]`. Takes 2**n of them."""
    total = joined(vectors)
    while total.lanes > len(vectors):
        total = combine(total.shuffle(list(range(0, total.lanes, 2))), total.shuffle(list(range(1, total.lanes, 2))))
    return total
