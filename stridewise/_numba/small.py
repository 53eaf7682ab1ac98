"""What the kernels for small problems share: they check a frame themselves, and so need no plan and no GIL.

They accept only what they can see to be valid. All else goes on to the router, and so errors come from Python.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ..jit.codegen.builder import Builder
from ..jit.codegen.conversion import convert
from ..jit.codegen.values import ADDRESS, Value
from ..jit.isa import Isa
from ..jit.schedule import WORD
from ..primitives.dtypes import BOOL, FLOAT64, INT64, DType
from .form import Pattern, word_count
from .frame import ADDRESSES, DESCRIPTION, CallFrame, Site
from .router import allocate_result


class Dim(NamedTuple):
    size: Value
    step: Value


class SmallOperand(NamedTuple):
    address: Value
    dims: list[Dim]
    dtype: DType

    def at(self, index: Sequence[Value]) -> Value:
        """The address of a position on the leading dims."""
        address = self.address
        for position, dim in zip(index, self.dims):
            address += position * dim.step
        return address

    def is_dense(self, dim: int) -> Value:
        return (self.dims[dim].size <= 1) | self.dims[dim].step.equals(self.dtype.itemsize)

    @property
    def words(self) -> list[Value]:
        return [self.address, *[dim.step for dim in self.dims]]

    def transposed(self) -> "SmallOperand":
        return self._replace(dims=self.dims[:-2] + self.dims[:-3:-1])

    def columns(self, first: Value, count: Value) -> "SmallOperand":
        step = self.dims[-1].step
        return self._replace(address=self.address + first * step, dims=[*self.dims[:-1], Dim(count, step)])


class Typed(NamedTuple):
    dtype: DType
    rank: int


class SmallForm(NamedTuple):
    """What a kernel must know of a form to read its frames."""

    result: Typed
    inputs: tuple[Typed, ...]
    attributes: tuple[Pattern, ...]
    allocates: bool


class FrameReader:
    """Writes the start of a kernel that takes a frame: it reads the operands, and checks what it is told to `require`.

    If a check fails, the kernel hands the frame to the router and returns.
    """

    def __init__(self, isa: Isa, form: SmallForm) -> None:
        result, inputs, attributes, allocates = form
        self.k = k = Builder(isa, (ADDRESS,))
        self.frame = frame = k.arguments(CallFrame)
        self.site, self.unit = k.record(Site, frame.site), Dim(k.integer(1), k.integer(0))
        self._result = result
        self._declined = k.function.append_basic_block()
        with k.code.goto_block(self._declined):
            k.call(self.site.router, frame.address_)
            k.leave()
        self.inputs, start = [], 2 * result.rank
        for slot, typed in enumerate(inputs):
            self.inputs.append(self._operand(1 + slot, start, typed))
            start += 2 * typed.rank
        self.attributes: list[Any] = []
        """Each is its constant or its number, or for a tuple a list of those."""
        for pattern in attributes:
            self.attributes.append(self._attribute(pattern, start))
            start += word_count(pattern)
        self.out = None if allocates else self._operand(0, 0, result)

    def _attribute(self, pattern: Pattern, start: int) -> Any:
        kind, *parts = pattern
        if kind == "constant":
            return parts[0]
        if kind == "tuple":
            return [self._attribute(part, start + sum(map(word_count, parts[:i]))) for i, part in enumerate(parts)]
        word = self.k.load(self._word(DESCRIPTION + start), FLOAT64 if kind == "real" else INT64)
        if kind == "unsigned":
            self.require(word >= 0)
        return word

    def real(self, number: Value | float) -> Value:
        """An attribute as it is parsed: in float64, and positive if it is zero."""
        return convert(number, FLOAT64) + 0.0 if isinstance(number, Value) else self.k.constant(number, FLOAT64)

    def _word(self, index: int) -> Value:
        return self.frame.address_ + index * WORD

    def _operand(self, place: int, start: int, typed: Typed) -> SmallOperand:
        words = [self.k.load(self._word(DESCRIPTION + start + index)) for index in range(2 * typed.rank)]
        dims = list(map(Dim, words[: typed.rank], words[typed.rank :]))
        return SmallOperand(self.k.load(self._word(ADDRESSES + place), ADDRESS), dims, typed.dtype)

    def helper(self, number: Value) -> Value:
        """The address of one of the kernels that were loaded with this one."""
        return self.k.load(self.site.tail + number * WORD, ADDRESS)

    def require(self, condition: Value) -> None:
        accepted = self.k.function.append_basic_block()
        self.k.code.cbranch(condition.raw, accepted, self._declined).set_weights([99, 1])
        self.k.code.position_at_end(accepted)

    def require_at_most(self, limit: int, sizes: Sequence[Value]) -> Value:
        """Returns the product of `sizes`. The check counts a 0 as 1, so that an empty array makes no long loops."""
        k, product, bits = self.k, self.k.integer(1), self.k.integer(0)
        for size in sizes:
            product, bits = product * size, bits | size
        surely_within = 1 << (limit.bit_length() - 1) // max(1, len(sizes))
        with k.when(bits >= surely_within, likely=False):
            bounded = k.integer(1)
            for size in sizes:
                bounded *= size.at_least(1)
                self.require((size <= limit) & (bounded <= limit))
        return product

    def padded(self, operand: SmallOperand, rank: int) -> SmallOperand:
        return operand._replace(dims=[self.unit] * (rank - len(operand.dims)) + operand.dims)

    def broadcast(self, first: Dim, second: Dim) -> Value:
        with self.k.when(first.size.differs(second.size), likely=False):
            self.require(first.size.equals(1) | second.size.equals(1))
        return first.size.equals(1).choose(second.size, first.size)

    def has_shape(self, operand: SmallOperand, shape: Sequence[Value]) -> Value:
        same = self.k.constant(1, BOOL)
        for dim, size in zip(operand.dims, shape):
            same &= dim.size.equals(size)
        return same

    def is_flat(self, operand: SmallOperand, shape: Sequence[Value]) -> Value:
        """Whether its last dims, as many as `shape` has, run through that shape in C order without gaps."""
        flat, expected = self.k.constant(1, BOOL), self.k.integer(operand.dtype.itemsize)
        for dim, size in zip(reversed(operand.dims), reversed(shape)):
            flat &= (size <= 1) | dim.step.equals(expected)
            expected *= size
        return flat

    def is_nested(self, operand: SmallOperand) -> Value:
        """Whether each dim steps over all that the later ones span: C order, with any gaps and in either direction."""
        nested, span = self.k.constant(1, BOOL), self.k.integer(operand.dtype.itemsize)
        for size, step in reversed(operand.dims):
            nested &= (size <= 1) | (abs(step) >= span)
            span += abs(step) * (size - 1)
        return nested

    def result(self, shape: Sequence[Value], *, in_place: Collection[int] = (), flat: bool = False) -> SmallOperand:
        """A checked `out`, or else a new result in C order, which has no address until it is `allocated`.

        `out` may be the very memory of the inputs whose slots are `in_place`. With `flat`, the caller has seen that
        `out` has the shape, and that it and the inputs are in C order without gaps.
        """
        k, out, span_of = self.k, self.out, self._flat_span if flat else self._span
        spans = list(map(span_of, self.inputs))
        if out is None:
            return self._new_result(shape)
        if not flat:
            self.require(self.has_shape(out, shape))
            with k.when(~self.has_flat_steps(out), likely=False):
                self.require(self.is_nested(out))
        low, high = span_of(out)
        for slot, (operand, (start, stop)) in enumerate(zip(self.inputs, spans)):
            with k.when(stop > low), k.when(high > start):
                same = operand.address.equals(out.address) & (slot in in_place)
                for own, dim in zip(self.padded(operand, len(shape)).dims, out.dims):
                    same &= own.step.equals(dim.step)
                self.require(same & (operand.dtype.itemsize == out.dtype.itemsize))
        return out

    def has_flat_steps(self, operand: SmallOperand) -> Value:
        """As `is_flat` but quicker, and false if a dim has size 1."""
        flat, expected = self.k.constant(1, BOOL), self.k.integer(operand.dtype.itemsize)
        for size, step in reversed(operand.dims):
            flat, expected = flat & step.equals(expected), expected * size
        return flat

    def _flat_span(self, operand: SmallOperand) -> tuple[Value, Value]:
        low = operand.address.cast("ptrtoint", INT64)
        return low, low + math.prod([dim.size for dim in operand.dims], start=self.k.integer(operand.dtype.itemsize))

    def _span(self, operand: SmallOperand) -> tuple[Value, Value]:
        """Also declines a zero stride, which plain calls give to other implementations."""
        k, start = self.k, operand.address.cast("ptrtoint", INT64)
        low, high = k.variable(start), k.variable(start + operand.dtype.itemsize)
        for size, step in operand.dims:
            reach = step * (size - 1)
            high.value += reach
            with k.when(step <= 0, likely=False):
                self.require((size <= 1) | step.differs(0))
                low.value, high.value = low.value + reach, high.value - reach
        return low.value, high.value

    def _new_result(self, shape: Sequence[Value]) -> SmallOperand:
        k, (dtype, rank) = self.k, self._result
        dims, step = [], k.integer(dtype.itemsize)
        for index, size in reversed(list(enumerate(shape))):
            dims.append(Dim(size, step))
            k.store(self._word(DESCRIPTION + index), size)
            k.store(self._word(DESCRIPTION + rank + index), step)
            step *= size.at_least(1)
        return SmallOperand(k.constant(0, ADDRESS), dims[::-1], dtype)

    def allocated(self, result: SmallOperand) -> SmallOperand:
        """After this, nothing may be declined."""
        if self.out:
            return result
        size = self.k.integer(result.dtype.itemsize)
        for dim in result.dims:
            size *= dim.size
        self.require(allocate_result(self.k, self.frame, size))
        return result._replace(address=self.k.load(self._word(ADDRESSES), ADDRESS))

    def leave(self) -> None:
        self.frame.done = 1
        self.k.leave()

    def finish(self) -> str:
        self.frame.done = 1
        return self.k.finish()
