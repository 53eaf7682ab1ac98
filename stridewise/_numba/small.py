"""What the kernels for small problems share: they check a frame themselves, and so need no plan and no GIL.

They accept only what they can see to be valid. All else goes on to the router, and so errors come from Python.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..jit.codegen.builder import Builder
from ..jit.codegen.values import ADDRESS, Value
from ..jit.isa import Isa
from ..jit.schedule import WORD
from ..primitives.dtypes import BOOL, INT64, DType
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


class Typed(NamedTuple):
    dtype: DType
    rank: int


class FrameReader:
    """Writes the start of a kernel that takes a frame: it reads the operands, and checks what it is told to `require`.

    If a check fails, the kernel hands the frame to the router and returns.
    """

    def __init__(self, isa: Isa, *, result: Typed, inputs: Sequence[Typed], allocates: bool) -> None:
        self.k = k = Builder(isa, (ADDRESS,))
        self.frame = frame = k.arguments(CallFrame)
        self.site, self.unit = k.record(Site, frame.site), Dim(k.integer(1), k.integer(0))
        self._result, self._allocates = result, allocates
        self._declined = k.function.append_basic_block()
        with k.code.goto_block(self._declined):
            k.call(self.site.router, frame.address_)
            k.leave()
        self.inputs, start = [], 2 * result.rank
        for slot, typed in enumerate(inputs):
            self.inputs.append(self._operand(1 + slot, start, typed))
            start += 2 * typed.rank
        for operand in self.inputs:
            for size, step in operand.dims:
                self.require((size <= 1) | step.differs(0))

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
        product = bounded = self.k.integer(1)
        for size in sizes:
            product, bounded = product * size, bounded * size.at_least(1)
            self.require((size <= limit) & (bounded <= limit))
        return product

    def padded(self, operand: SmallOperand, rank: int) -> SmallOperand:
        return operand._replace(dims=[self.unit] * (rank - len(operand.dims)) + operand.dims)

    def broadcast(self, first: Dim, second: Dim) -> Value:
        self.require(first.size.equals(second.size) | first.size.equals(1) | second.size.equals(1))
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

    def result(self, shape: Sequence[Value], in_place: bool) -> SmallOperand:
        """A checked `out`, or else a new result in C order, which has no address until it is `allocated`."""
        if self._allocates:
            return self._new_result(shape)
        out = self._operand(0, 0, self._result)
        self.require(self.has_shape(out, shape) & self.is_nested(out))
        low, high = self._span(out)
        for operand in self.inputs:
            start, stop = self._span(operand)
            safe = (stop <= low) | (high <= start)
            if in_place and operand.dtype.itemsize == out.dtype.itemsize:
                same = operand.address.equals(out.address)
                for own, dim in zip(self.padded(operand, len(shape)).dims, out.dims):
                    same &= own.step.equals(dim.step)
                safe |= same
            self.require(safe)
        return out

    def _span(self, operand: SmallOperand) -> tuple[Value, Value]:
        low = operand.address.cast("ptrtoint", INT64)
        high = low + operand.dtype.itemsize
        for size, step in operand.dims:
            reach = step * (size - 1)
            low, high = low + reach.at_most(0), high + reach.at_least(0)
        return low, high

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
        if not self._allocates:
            return result
        size = self.k.integer(result.dtype.itemsize)
        for dim in result.dims:
            size *= dim.size
        self.require(allocate_result(self.k, self.frame, size))
        return result._replace(address=self.k.load(self._word(ADDRESSES), ADDRESS))

    def finish(self) -> str:
        self.frame.done = 1
        return self.k.finish()
