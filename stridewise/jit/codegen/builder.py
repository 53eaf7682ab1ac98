"""Functions and control flow. In a generator, `with` is a loop or a branch of the kernel and `for` is unrolling."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...primitives.dtypes import BOOL, INT64, UINT8, DType
from ..isa import Isa
from ..schedule import WORD, Address
from .values import ADDRESS, Value, call_external, constant, ir, ir_type

SYMBOL = "kernel"
"""The one function that a module exports."""


class Variable:
    """A value that loops and branches can change. LLVM keeps it in a register."""

    def __init__(self, k: Builder, initial: Value) -> None:
        self._code, self._dtype = k.code, initial.dtype
        self._slot = k.entry.alloca(initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.load(self._slot), self._dtype)

    @value.setter
    def value(self, new: Value) -> None:
        self._code.store(new.raw, self._slot)


class Record:
    """Memory laid out as a NamedTuple of 64-bit words. Reading a field loads it, and assigning stores it."""

    _k: Builder
    _layout: Any
    address_: Value

    def __init__(self, k: Builder, layout: Any, address: Value) -> None:
        vars(self).update(_k=k, _layout=layout, address_=address)

    def field(self, name: str) -> Value:
        """The address of a field."""
        return self.address_ + WORD * self._layout._fields.index(name)

    def __getattr__(self, name: str) -> Value:
        return self._k.load(self.field(name), ADDRESS if self._layout.__annotations__[name] is Address else INT64)

    def __setattr__(self, name: str, value: Value | int) -> None:
        self._k.store(self.field(name), self._k.integer(value))

    def __getitem__(self, index: Value | int) -> Record:
        """The record that many places on, in an array of them."""
        return Record(self._k, self._layout, self.address_ + index * (WORD * len(self._layout._fields)))

    def loaded(self) -> Any:
        """All the fields, read now. LLVM would read one again after every store, even in a loop."""
        return self._layout._make([getattr(self, name) for name in self._layout._fields])

    @property
    def tail(self) -> Value:
        """The address after the last field."""
        return self[1].address_


class Builder:
    """Writes one function. By default that is a kernel, which takes its arguments' address and the registers'."""

    def __init__(
        self,
        isa: Isa,
        parameters: Sequence[DType] = (ADDRESS, ADDRESS),
        returns: DType | None = None,
        beside: Builder | None = None,
    ) -> None:
        """With `beside`, it writes a private helper function in that builder's module."""
        self.isa = isa
        self.module: Any = beside.module if beside else ir.Module()
        self._returns = returns
        self._helpers: dict[str, Builder] = beside._helpers if beside else {}
        type_ = ir.FunctionType(ir.VoidType() if returns is None else ir_type(returns), list(map(ir_type, parameters)))
        self.function = ir.Function(self.module, type_, self.module.get_unique_name("helper") if beside else SYMBOL)
        self.function.linkage = "internal" if beside else ""
        self.function.attributes.add("nounwind")
        self.entry = ir.IRBuilder(self.function.append_basic_block())
        self.code = ir.IRBuilder(self.function.append_basic_block())
        self.entry.position_before(self.entry.branch(self.code.block))
        self.parameters = [Value(self.code, raw, dtype) for raw, dtype in zip(self.function.args, parameters)]

    def arguments(self, layout: Any) -> Record:
        return Record(self, layout, self.parameters[0])

    def record(self, layout: Any, address: Value) -> Record:
        return Record(self, layout, address)

    def constant(self, number: Any, dtype: DType, lanes: int = 0) -> Value:
        return constant(self.code, number, dtype, lanes)

    def integer(self, value: Value | int) -> Value:
        return value if isinstance(value, Value) else self.constant(value, INT64)

    def variable(self, initial: Value | int) -> Variable:
        return Variable(self, self.integer(initial))

    def stack(self, size: int) -> Value:
        """`size` bytes that start on a cache line."""
        space = self.entry.alloca(ir.ArrayType(ir.IntType(8), size))
        space.align, space.type = 64, ir_type(ADDRESS)
        return Value(self.code, space, ADDRESS)

    def opaque(self, address: Value) -> Value:
        """The same address. LLVM keeps what is stored through it in memory, and never tries to use registers."""
        return address.cast("ptrtoint", INT64).cast("inttoptr", ADDRESS)

    def load(self, address: Value, dtype: DType = INT64, lanes: int = 0) -> Value:
        """No alignment is assumed. A bool takes a byte."""
        if dtype == BOOL:
            return self.load(address, UINT8, lanes).differs(0)
        return Value(self.code, self.code.load(address.raw, align=1, typ=ir_type(dtype, lanes)), dtype)

    def store(self, address: Value, value: Value) -> None:
        self.code.store(in_memory(value).raw, address.raw, align=1)

    def prefetch(self, address: Value, level: int = 1) -> None:
        """Asks for a line in the L1 or L2 cache. Any address will do."""
        hints = [ir.IntType(32)(hint) for hint in (0, 4 - level, 1)]
        call_external(self.code, "llvm.prefetch.p0", ir.VoidType(), address.raw, *hints)

    def keep_order(self) -> None:
        """Stops LLVM from moving loads and stores across this point. It takes no instruction."""
        self.code.fence("seq_cst", "singlethread")

    def settled(self, vector: Value) -> Value:
        """Has a register's worth computed by this point, where LLVM might put that off. It takes no instruction."""
        if self.isa.splits_vectors:
            return vector
        type_, register = vector.raw.type, "w" if self.isa.architecture == "aarch64" else "v"
        raw = self.code.asm(ir.FunctionType(type_, [type_]), "", f"={register},0", [vector.raw], side_effect=True)
        return Value(self.code, raw, vector.dtype)

    def call(self, callee: str | Builder | Value, *arguments: Value | int, returns: DType | None = None) -> Any:
        """Calls a function of the process by name, one of this module, or one by its address."""
        raw = [self.integer(argument).raw for argument in arguments]
        returns = callee._returns if isinstance(callee, Builder) else returns
        type_ = ir.VoidType() if returns is None else ir_type(returns)
        if isinstance(callee, str):
            result = call_external(self.code, callee, type_, *raw)
        elif isinstance(callee, Builder):
            result = self.code.call(callee.function, raw)
        else:
            signature = ir.FunctionType(type_, [each.type for each in raw])
            result = self.code.call(self.code.inttoptr(callee.cast("ptrtoint", INT64).raw, signature.as_pointer()), raw)
        return None if returns is None else Value(self.code, result, returns)

    def helper(
        self, name: str, parameters: Sequence[DType], write: Callable[[Builder], Any], returns: DType | None = None
    ) -> Builder:
        """A function that `write` fills in, once for the module. If it `returns` something, `write` gives that."""
        if name not in self._helpers:
            self._helpers[name] = helper = Builder(self.isa, parameters, returns, beside=self)
            result = write(helper)
            helper.leave(None if returns is None else result)
        return self._helpers[name]

    def patched(self, usual: Sequence[Value], rare: Value, instead: Callable[[], Sequence[Value]]) -> list[Value]:
        """`usual`, but with the values of `instead` in the lanes that are `rare`. It runs only if there are some."""
        variables = list(map(self.variable, usual))
        with self.when(rare.any(), likely=False):
            for variable, replacement in zip(variables, instead(), strict=True):
                variable.value = rare.choose(replacement, variable.value)
        return [each.value for each in variables]

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """Like `range`, with a positive step."""
        start, before = self.integer(start), self.code.block
        body, after = self.function.append_basic_block(), self.function.append_basic_block()
        self.code.cbranch((start < stop).raw, body, after)
        self.code.position_at_end(body)
        index = Value(self.code, self.code.phi(start.raw.type), INT64)
        index.raw.add_incoming(start.raw, before)
        yield index
        following = index + step
        index.raw.add_incoming(following.raw, self.code.block)
        self.code.cbranch((following < stop).raw, body, after)
        self.code.position_at_end(after)

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A while loop."""
        test = self.function.append_basic_block()
        self.code.branch(test)
        self.code.position_at_end(test)
        with self.when(condition()):
            yield
            self.code.branch(test)

    @contextmanager
    def when(self, condition: Value, likely: bool | None = None) -> Iterator[None]:
        with self.code.if_then(condition.raw, likely):
            yield

    @contextmanager
    def either(self, condition: Value) -> Iterator[Any]:
        """Yields two context managers: the code for true, and the code for false."""
        with self.code.if_else(condition.raw) as branches:
            yield branches

    def leave(self, result: Value | int | None = None) -> None:
        if result is None:
            self.code.ret_void()
        else:
            self.code.ret(self.integer(result).raw)

    def finish(self, result: Value | int | None = None) -> str:
        """Ends the function, and returns the module's IR."""
        self.leave(result)
        return str(self.module)


def in_memory(value: Value) -> Value:
    return value.cast("zext", UINT8) if value.dtype == BOOL else value
