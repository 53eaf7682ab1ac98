"""How dispatch differs for compiled callers: in their settings, and in having a kernel for all small problems."""

import copy
from contextvars import Context
from functools import cache, lru_cache

from ..dispatch.implementation import Implementation
from ..dispatch.settings import Settings, current
from ..jit import elementwise, fused, isa, matmul, statistics
from ..jit.schedule import Kernel
from ..primitives.memory import MemoryDesc
from ..primitives.problem import Problem
from .form import CallForm
from .small import SmallForm, Typed
from .small_elementwise import elementwise_kernels
from .small_product import SmallProduct
from .small_statistics import reduce_kernels, softmax_kernels


class _AnyStrides(Implementation):
    """`jit:numba`, accepting zero strides too. Plain calls leave those to the reference, which would take the GIL."""

    def decline(self, problem: Problem) -> str | None:
        assert self.algorithm is not None
        return self.algorithm.decline(problem, self.isa)


@cache
def _adapted(each: Implementation) -> Implementation:
    return _AnyStrides(each.name, each.algorithm, each.isa) if each.name == "jit:numba" else each


@lru_cache(maxsize=64)
def _for_compiled_code(plain: Settings, alone: bool) -> Settings:
    settings = copy.copy(plain)
    settings.candidates = {  # Compiled code cannot call a user's Python.
        primitive: tuple([_adapted(each) for each in listed if not each.is_registered])
        for primitive, listed in plain.candidates.items()
    }
    settings.threads = 1 if alone else plain.threads
    return settings


def settings_for(form: CallForm) -> Settings:
    """Those of the process. Compiled code cannot see a `config` block, and Numba's threads are outside it anyway."""
    return _for_compiled_code(Context().run(current), form.alone)


def small_kernels(form: CallForm, problem: Problem, result: MemoryDesc, settings: Settings) -> tuple[Kernel, ...]:
    """The kernel for the form's small problems and those that it calls, if plain calls would get the same arithmetic.

    `problem` and `result` are the form's sample.
    """
    listed = settings.candidates[problem.primitive]
    exact = [each for each in listed if not each.liberties.rounds_to] or listed  # rounding pays only on larger sizes
    chosen = next((each for each in exact if not each.decline(problem)), None)
    if chosen is None or not settings.quiet or ("complex",) in form.attributes:
        return ()
    if any([desc.dtype.kind == "c" for desc in (*problem.inputs, result)]):
        return ()
    inputs = tuple([Typed(desc.dtype, tensor.rank) for desc, tensor in zip(problem.inputs, form.inputs)])
    small = SmallForm(Typed(result.dtype, len(result.shape)), inputs, form.attributes, allocates=form.out is None)
    if chosen.algorithm is elementwise.UNI:
        return elementwise_kernels(small, problem, chosen.isa)
    if chosen.algorithm is statistics.SOFTMAX:
        return softmax_kernels(small, problem, chosen.isa)
    if chosen.algorithm is fused.REDUCE:
        return reduce_kernels(small, problem, chosen.isa)
    if chosen.algorithm is matmul.GEMM and result.dtype == problem.accumulator:
        gemm_attributes = form.attributes[:4] if form.function == "gemm" else ()
        product = SmallProduct(chosen.isa, small._replace(attributes=gemm_attributes), isa.host_caches().l1)
        return product, *product.helpers
    return ()
