"""Words that several threads use at once. All threads see these operations in one order, except for `release`."""

from typing import Any

from ...primitives.dtypes import BOOL, INT64
from ..schedule import WORD
from .builder import Builder
from .values import Value, ir


def _typed(k: Builder, address: Value) -> Any:
    return k.code.inttoptr(address.cast("ptrtoint", INT64).raw, ir.IntType(64).as_pointer())


def peek(k: Builder, address: Value) -> Value:
    return Value(k.code, k.code.load_atomic(_typed(k, address), "seq_cst", WORD), INT64)


def release(k: Builder, address: Value, value: Value | int) -> None:
    """A store that other threads see after all earlier ones. Later loads may overtake it."""
    k.code.store_atomic(k.integer(value).raw, _typed(k, address), "release", WORD)


def exchange(k: Builder, address: Value, value: Value | int, operation: str = "xchg") -> Value:
    """Stores `value`, or combines it by LLVM's "add" or "max". Returns what was there."""
    value = k.integer(value)
    return Value(k.code, k.code.atomic_rmw(operation, address.raw, value.raw, "seq_cst"), value.dtype)


def replace(k: Builder, address: Value, old: Value | int, new: Value | int) -> Value:
    """Stores `new` if the word holds `old`, and returns whether it did."""
    outcome = k.code.cmpxchg(_typed(k, address), k.integer(old).raw, k.integer(new).raw, "seq_cst", "seq_cst")
    return Value(k.code, k.code.extract_value(outcome, 1), BOOL)
