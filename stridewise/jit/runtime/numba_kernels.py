"""Kernels that are written in Python for Numba. Importing this imports Numba, which a warm cache never needs."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import types
from numba.core import compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ..codegen.builder import SYMBOL

Words = Any
"""A pointer to 64-bit integers."""

_WORDS = types.CPointer(types.int64)


@cache
def _baseline_context() -> Any:
    """A context in which Numba optimises for a generic CPU. Its usual one would use the host's instructions, such as
    SVE's, and LLVM would then abort when it compiles the kernel for the architecture's baseline."""
    return cpu_target.target_context.with_aot_codegen("stridewise", cpu_name="generic")


@global_compiler_lock
def _compiled(function: Callable[[Words, Words], None]) -> Any:
    flags, context = compiler.Flags(), _baseline_context()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    # NUMBA_DISABLE_JIT is for debugging the user's functions. It would leave this one's helpers uncompiled.
    disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        types_ = (_WORDS, _WORDS), types.void
        compiled = compiler.compile_extra(cpu_target.typing_context, context, function, *types_, flags, locals={})
    finally:
        numba.config.DISABLE_JIT = disabled
    compiled.library.finalize()
    return compiled


def generate(function: Callable[[Words, Words], None]) -> str:
    """The IR of `function(arguments, registers)` as a kernel that stands alone.

    Functions that it calls are still optimised for the CPU at hand, so they must have no loops that LLVM can vectorise.
    """
    compiled = _compiled(function)
    module = llvm.parse_assembly(compiled.library.get_llvm_str())
    for value in [*module.functions, *module.global_variables]:
        if not value.is_declaration:
            value.linkage = "internal"
    # Numba's own C wrapper reports exceptions through Numba's runtime, which is absent when the code comes from the
    # cache. These functions raise none, so this one calls the body with room for a result and an exception, and ends.
    body = compiled.fndesc.mangled_name
    return f"""{module}
define void @{SYMBOL}(ptr %arguments, ptr %registers) nounwind {{
  %result = alloca ptr
  %exception = alloca ptr
  call i32 @"{body}"(ptr %result, ptr %exception, ptr %arguments, ptr %registers)
  ret void
}}"""


def accessors(dtype: Any) -> tuple[Any, Any]:
    """`read(address, index)` and `write(address, index, value)` for elements of `dtype`, aligned or not.

    LLVM can vectorise a loop in which the index moves and the address does not.
    """
    element = numba.from_dtype(dtype)

    def pointer(context: Any, builder: Any, address: Any, index: Any) -> Any:
        return builder.gep(builder.inttoptr(address, context.get_data_type(element).as_pointer()), [index], True)

    @intrinsic
    def read(_: Any, address: Any, index: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return context.unpack_value(builder, element, pointer(context, builder, *arguments), align=1)

        return element(types.int64, types.int64), lower

    @intrinsic
    def write(_: Any, address: Any, index: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            converted = context.cast(builder, arguments[2], value, element)
            context.pack_value(builder, element, converted, pointer(context, builder, *arguments[:2]), align=1)

        return types.void(types.int64, types.int64, value), lower

    return read, write
