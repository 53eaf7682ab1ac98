"""Gives a problem values, and checks or times implementations on them."""

import math
import statistics
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .. import reference
from ..dispatch.arguments import Call
from ..dispatch.executable import arrays_of
from ..dispatch.implementation import Implementation
from ..dispatch.prepared import Prepared
from ..dispatch.selection import select
from ..dispatch.settings import config, current
from ..primitives import dtypes
from ..primitives.attributes import unparsed
from ..primitives.dtypes import DType
from ..primitives.formulate import Signature, formulate
from ..primitives.memory import Dims, MemoryDesc, extent, nbytes
from ..primitives.operations import OPERATIONS
from ..primitives.post_ops import PostOp
from ..primitives.primitive import PRIMITIVES
from ..primitives.problem import Problem
from ..primitives.quantized import reassembled
from ..primitives.tensors import Constant
from ..verbose.writing import lines
from .files import Budget

_SAMPLE_SECONDS = 1e-4
"""Quicker calls are timed in batches of about this long, so that the clock costs nothing."""


@dataclass
class Trial:
    implementation: str
    picked: bool
    """Whether it is the dispatcher's choice."""
    declined: str | None = None
    check: str | None = None
    """One of "passed" and "failed", or "reference" for that itself."""
    mismatch: str | None = None
    milliseconds: float | None = None
    gflops: float | None = None
    gigabytes_per_second: float | None = None


def replayable(signature: Signature) -> Problem:
    """The problem, once it is known to be valid and within the limits."""
    problem, _ = formulate(signature)
    budget = Budget()
    for desc in (*problem.inputs, problem.dst):
        budget.spend(desc)
    return problem


def line_of(problem: Problem, implementation: str, fpmath: str = "strict") -> str:
    return f"stridewise_verbose,v1,primitive,exec,{lines.fields(problem, implementation, fpmath)}"


def flops(problem: Problem) -> int | None:
    """Those of the plain algorithm, padding and masked scores included. None for what is not a sum of products."""
    count = PRIMITIVES[problem.primitive].multiply_adds
    return 2 * count(problem) if count else None


def median_seconds(run: Callable[[], object], seconds: float) -> float:
    """Of one call, from as many as fit in `seconds`, or else from one."""
    deadline = time.perf_counter() + seconds
    samples = [timeit.timeit(run, number=1)]
    while time.perf_counter() + samples[-1] < deadline:
        calls = math.ceil(_SAMPLE_SECONDS / samples[-1])
        samples.append(timeit.timeit(run, number=calls) / calls)
    return statistics.median(samples)


def random_values(generator: np.random.Generator, shape: Dims, dtype: DType, bits: int = 8) -> np.ndarray:
    """Normal floats, or integers from the whole range of `bits` bits."""
    if dtype.kind in "biu":
        count = 2 if dtype.kind == "b" else 1 << bits
        least = -count // 2 if dtype.kind == "i" else 0
        return generator.integers(least, least + count, shape, dtype)
    if dtype.kind == "c":
        return np.asarray(generator.standard_normal(shape) + 1j * generator.standard_normal(shape), dtype)
    return np.asarray(generator.standard_normal(shape, dtypes.widened(dtype)), dtype)


def strided(memory: np.ndarray, desc: MemoryDesc, first: int) -> np.ndarray:
    """A view of flat `memory` that starts at its element `first`."""
    return np.ndarray(desc.shape, desc.dtype, memory.view(np.uint8).data, first * memory.itemsize, desc.steps)


def _laid_out(generator: np.random.Generator, desc: MemoryDesc, bits: int = 8, size: float | None = None) -> np.ndarray:
    """With `size`, integers are not negative, and floats are positive and about that large."""
    low, high = (each // desc.dtype.itemsize for each in extent(desc))
    memory = random_values(generator, (high - low,), desc.dtype, bits=bits)
    if size is not None and desc.dtype.kind not in "bu":
        memory = np.maximum(memory, 0) if desc.dtype.kind == "i" else size * (np.abs(memory) + 0.25)
    return strided(memory.astype(desc.dtype, copy=False), desc, -low)


def _operands(signature: Signature, problem: Problem, generator: np.random.Generator) -> list[Any]:
    """Values for which the problem is defined. Scales bring their operands near 1, so that few results saturate."""
    bits = {role: scheme.bits for role, scheme in zip(("src", "wei"), signature.schemes) if scheme}
    all_positive = any(step.op in OPERATIONS and OPERATIONS[step.op].needs_positive for step in problem.steps)
    positive, values = problem.roles if all_positive else PRIMITIVES[problem.primitive].positive_roles, list[Any]()
    limits = {each.slot: each for each in PRIMITIVES[problem.primitive].limits(problem)}
    for operand, role in zip(signature.operands, problem.roles):
        width = bits.get(role.partition("_")[0], 8)
        size = 2.0 ** (2 - width) if role.endswith("_scale") else 1 if role in positive else None
        array = _laid_out(generator, operand.desc, bits=width, size=size)
        if (limit := limits.get(len(values))) and array.dtype.kind in "iu":
            array[...] = generator.integers(min(int(limit.high) + 1, np.iinfo(array.dtype).max) or 1, size=array.shape)
        elif limit:
            array[...] = np.clip(array.astype(float), limit.low, limit.high)
        values.append(Constant(array) if operand.constant else array)
    return values


class Replay:
    def __init__(self, signature: Signature, seed: int, fpmath: str | None = None) -> None:
        """`fpmath` replaces the setting."""
        self._signature, self.problem = signature, replayable(signature)
        with config(verbose=0, fpmath=fpmath):
            self._settings = current()
        self.pick = select(signature, self.problem, self._settings).implementation
        self._generator = np.random.default_rng(seed)
        values, present = _operands(signature, self.problem, self._generator), sum(signature.present)
        self._arrays, self._tensors, rest = arrays_of(values), values[:present], iter(values[present:])
        for slot, scheme in enumerate(signature.schemes):
            if scheme:
                parts = [next(rest) for _ in range(1 + scheme.has_zero_point)]
                self._tensors[slot] = reassembled(
                    values[slot], parts, axis=scheme.axis, group_size=scheme.group_size, bits=scheme.bits
                )
        self._post_ops = [PostOp(form, next(rest) if form.takes_tensor else None) for form in signature.post_ops]

    @property
    def line(self) -> str:
        return line_of(self.problem, self.pick.name, self._settings.fpmath)

    def trials(self, check: bool, seconds: float | None, only_pick: bool = False) -> Iterator[Trial]:
        """Times them for `seconds` each, unless that is None."""
        for implementation in [self.pick] if only_pick else self._settings.candidates[self.problem.primitive]:
            declined = implementation.decline_call(self._signature, self.problem)
            trial = Trial(implementation.name, implementation is self.pick, declined)
            if trial.declined is None:
                forced = {self.problem.primitive: implementation.name}
                with config(impls=forced, verbose=0, verify=False, fpmath=self._settings.fpmath):
                    self._try(implementation, trial, check=check, seconds=seconds)
            yield trial

    def _try(self, implementation: Implementation, trial: Trial, check: bool, seconds: float | None) -> None:
        if implementation.is_reference and seconds is None and not trial.picked:
            trial.check = "reference"
            return
        signature, given = self._signature, iter(self._tensors)
        assert signature.out is not None
        out = _laid_out(self._generator, signature.out)  # random, so that an unwritten element fails the check
        tensors = tuple([next(given) if present else None for present in signature.present])
        attributes = tuple(map(unparsed, signature.definition.attributes, signature.attributes))
        prepared = Prepared(Call(signature.definition, tensors, attributes, post_ops=self._post_ops, out=out))

        run = partial(prepared, *self._tensors, out=out)
        run()
        if check and implementation.is_reference:
            trial.check = "reference"
        elif check:
            wrong = reference.compare(self.problem, self._arrays, out, implementation.liberties)
            trial.check = "failed" if wrong else "passed"
            trial.mismatch = wrong and (
                f"{wrong.total} of {out.size} elements differ; at {wrong.position} got {wrong.got!s}, "
                f"expected {wrong.expected!s} within {wrong.bound:.3g}"
            )
        if seconds is not None:
            median, work = median_seconds(run, seconds), flops(self.problem)
            trial.milliseconds, trial.gflops = median * 1e3, work and work / median / 1e9
            trial.gigabytes_per_second = sum(map(nbytes, (*self.problem.inputs, self.problem.dst))) / median / 1e9
