"""Calls that are validated and dispatched ahead of running."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..primitives import memory, pickles
from ..primitives.definition import Operand
from ..primitives.errors import ArgumentError, ArgumentTypeError, ScalarRangeError
from ..primitives.formulate import Signature, argument_names, formulate
from ..primitives.layout import memory_order
from ..primitives.memory import MemoryDesc
from ..primitives.quantized import Schemes, flatten
from ..primitives.tensors import Constant, view_of
from . import comparands, descriptions, open_dims
from .arguments import Call, Values, read_call, read_tensors
from .executable import BoundedCache, Entry, Executable
from .execution import ErrorsLogged, create, execute
from .folding import folding_of
from .settings import Settings, current, scope
from .unwrapping import unwrapped
from .variables import numbers_of

_scope = scope.get
_VARIANTS_KEPT = 16
"""Executables, and also shortcuts, that one prepared primitive keeps for other threads, constants or settings."""


class Prepared:
    """A primitive that is ready to run on tensors with the descriptors that it was prepared for.

    It keeps its implementation, or with dims of None its list of them, and the setting `zero_strides`. Logging,
    verification and the thread count follow the settings of each call.
    """

    __slots__ = ("__weakref__", "_declared", "_executable", "_held", "_listed", "_required", "_shortcuts", "_variants",
                 "_zero_strides")  # fmt: skip

    def __init__(self, call: Call) -> None:
        settings = current()
        with ErrorsLogged(call.definition.primitive.name, settings):
            signature, values = read_call(call, descriptors_allowed=True)
            held = tuple([each._tensor for each in call.post_ops or () if each._tensor is not None])
            self._dispatch(signature, held, settings)
            self._executable.derive(values.operands)

    def _dispatch(self, signature: Signature, held: tuple[Any, ...], settings: Settings) -> None:
        example = open_dims.example_of(signature)
        self._declared, self._listed = signature, None if example is signature else settings.candidates
        """The implementations that it picks from for each size, if it has open dims."""
        self._zero_strides = settings.zero_strides
        folded = folding_of(example, self._zero_strides).signature(example)
        self._executable = create(folded, settings, open_dims.varying_in(signature, example))
        self._required, self._held = sum(signature.present), held
        self._variants: BoundedCache[Executable] = BoundedCache(_VARIANTS_KEPT)
        self._shortcuts: tuple[tuple[Settings, bool, Entry], ...] = ()
        """Each with the settings that it is for, and whether it allocates the result."""

    @property
    def impl(self) -> str:
        """The implementation's name. With dims of None, it is the one that `explain` reports."""
        return self._executable.implementation.name

    def __repr__(self) -> str:
        return f"<prepared {self._executable.signature.definition.name} on {self.impl}>"

    def __reduce__(self) -> tuple[Any, ...]:
        plain = Constant | MemoryDesc | int | float | complex
        held = [each if isinstance(each, plain) else view_of(each, "a post-op's tensor") for each in self._held]
        return pickles.reduced("prepared primitive", descriptions.describe(self._declared), held)

    def __call__(self, *tensors: Any, out: Any = None) -> np.ndarray:
        """Takes the tensors that were present, then those of the post-ops, which default to the prepared ones."""
        if self._held and len(tensors) >= self._required:
            tensors += self._held[len(tensors) - self._required :]
        for settings, allocates, entry in self._shortcuts:
            suits = settings is _scope().settings and allocates is (out is None)
            if suits and (result := entry(out, *tensors)) is not None:
                return result
        if arrays := unwrapped((out, *tensors)):
            for settings, allocates, entry in self._shortcuts:
                suits = settings is _scope().settings and allocates is (out is None)
                if suits and (result := entry(*arrays)) is not None:
                    return result if out is None else out
        return self._run_checked(tensors, out)

    def _run_checked(self, tensors: tuple[Any, ...], out: Any) -> np.ndarray:
        settings, prepared = current(), self._declared
        with ErrorsLogged(prepared.definition.primitive.name, settings):
            described = prepared.definition, prepared.present, prepared.post_ops
            names = argument_names(*described)
            if len(tensors) != len(names):
                raise ArgumentTypeError(f"{self!r} takes {', '.join(names)}, but got {len(tensors)} tensors")
            expected = dict(zip(argument_names(*described, prepared.schemes), prepared.operands))
            flat = list(tensors)
            schemes = flatten(flat, self._required) if prepared.definition.takes_quantized else ()
            _check_schemes(names, schemes, prepared.schemes)
            names = argument_names(*described, schemes)
            operands, out_desc, unfolded = read_tensors(flat, names, out=out, descriptors_allowed=False)
            for name, given in zip(names, operands):
                _check(name, given, expected.setdefault(name, given))  # a zero point may come and go
            declared = prepared._replace(operands=tuple([expected[name] for name in names]), schemes=schemes)
            operands = tuple([own if own.weak else new for own, new in zip(declared.operands, operands)])
            call = declared._replace(operands=operands, out=out_desc if self._listed else declared.out)
            folding = folding_of(call, self._zero_strides)
            call, values = folding.signature(call), folding.values(unfolded)
            if self._listed is None:
                if out_desc is not None:
                    _check("out", Operand(out_desc), Operand(self._executable.result))
                executable = self._variant(call, settings.threads)
            else:
                executable = self._sized(declared, call, settings)
            executable = executable.detour() if out is None else executable
            try:
                result = execute(executable, values, settings)
            except ScalarRangeError:
                result = self._compare_by_value(executable, values, settings)
        if settings.quiet and executable.entry and (self._listed or executable.result == self._executable.result):
            self._remember(executable, settings, out=out, adapt=partial(folding.entry, unfolded=unfolded))
        return result if out is None else out

    def _remember(
        self,
        executable: Executable,
        settings: Settings,
        *,
        out: Any,
        adapt: Callable[[Entry], Entry],
    ) -> None:
        signature, entry = executable.signature, executable.entry
        if executable.template:
            if out is None and signature.out:  # the template's entry needs an `out`, which such calls lack
                return
            numbers = numbers_of(signature)
            entry = partial(_enter_with, executable.template.entry, numbers) if numbers else executable.template.entry
        assert entry is not None
        entry = adapt(entry)
        if signature.schemes:
            entry = partial(_enter_flat, entry, signature.schemes, self._required)
        self._shortcuts = ((settings, out is None, entry), *self._shortcuts)[:_VARIANTS_KEPT]

    def _sized(self, declared: Signature, call: Signature, settings: Settings) -> Executable:
        """Dispatches one call of a primitive with open dims, among the implementations that it was prepared with."""
        example = self._executable
        if call.out and declared.out:
            _check("out", Operand(call.out), Operand(declared.out))
        elif call.out and call.out.dtype != example.result.dtype:
            raise ArgumentError(f"out is {call.out}, but the primitive was prepared for {example.result.dtype}")
        elif declared.out and not call.out:
            shape, like = open_dims.result_shape(call), example.result
            call = call._replace(out=memory.dense(shape, like.dtype, memory_order(like)))
            declared = declared._replace(out=None)
        listed = copy.copy(settings)
        listed.candidates = self._listed or {}
        return create(call, listed, open_dims.varying_in(declared, call))

    def _compare_by_value(self, executable: Executable, values: Values, settings: Settings) -> np.ndarray:
        signature, values = comparands.within_range(executable, values)
        return execute(self._variant(signature, settings.threads), values, settings)

    def _variant(self, signature: Signature, threads: int) -> Executable:
        """The same implementation, planned for other threads, constants, zero points or scalar types."""
        first, key = self._executable, (signature, threads)
        if key == (first.signature, first.threads):
            return first
        if key not in self._variants and (
            reason := first.implementation.decline_call(signature, formulate(signature)[0])
        ):
            raise ArgumentError(f"{self!r} cannot take these values: {reason}")
        executable = self._variants.get(key) or Executable.on(first.implementation, signature, threads)
        self._variants.put(key, executable)
        return executable


def unpickled(description: dict[str, Any], held: list[Any]) -> Prepared:
    """Dispatched for this CPU and the current settings."""
    signature, prepared = descriptions.signature_of(description), object.__new__(Prepared)
    operands = signature.operands[len(signature.operands) - len(held) :]
    prepared._dispatch(signature, tuple(map(_laid_out, held, operands)), current())
    return prepared


def _laid_out(tensor: Any, operand: Operand) -> Any:
    """With the strides that the primitive expects, which NumPy's pickles do not keep."""
    if type(tensor) is not np.ndarray:
        return tensor
    low, high = memory.extent(operand.desc)
    array = np.ndarray(tensor.shape, operand.desc.dtype, np.empty(high - low, np.uint8), -low, operand.desc.steps)
    array[...] = tensor
    return array


def _enter_with(entry: Any, numbers: list[Any], out: Any, *tensors: Any) -> np.ndarray | None:
    return entry(out, *tensors, *numbers)


def _enter_flat(entry: Entry, schemes: Schemes, present: int, out: Any, *tensors: Any) -> np.ndarray | None:
    """Takes each `Quantized` apart into its values, scale and zero point, as the entry expects them."""
    flat = list(tensors)
    return entry(out, *flat) if len(flat) >= present and flatten(flat, present) == schemes else None


def _check_schemes(names: list[str], given: Schemes, expected: Schemes) -> None:
    """Whether there is a zero point is a matter of values, so that may differ."""
    for name, *pair in zip(names, given or (None, None), expected or (None, None)):
        now, then = (
            f"a Quantized with axis={each.axis}, group_size={each.group_size}, bits={each.bits}"
            if each
            else "a plain tensor"
            for each in pair
        )
        if now != then:
            raise ArgumentError(f"{name} is {now}, but the primitive was prepared for {then}")


def _check(name: str, given: Operand, expected: Operand) -> None:
    def shown(operand: Operand) -> MemoryDesc | str:
        return f"a Python {operand.weak.__name__}" if operand.weak else operand.desc

    widens = given.weak is int and expected.weak is float  # p(x, 2) after prepare(f, x, 2.0)
    fits = given.weak is expected.weak and open_dims.admits(expected.desc, given.desc)
    if not fits and not widens:
        raise ArgumentError(f"{name} is {shown(given)}, but the primitive was prepared for {shown(expected)}")
