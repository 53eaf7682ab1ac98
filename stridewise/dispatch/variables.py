"""Splits a signature into its *variables*, which a template can vary, and its *skeleton*, which is all the rest.

The variables are the shape and then the byte strides of `out` and of each operand that is not a constant, and then the
call's numbers, such as `alpha` or a post-op's bounds. Compiled entries read them from a call in that order.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any

from .._symbolic import Trace
from ..primitives import memory
from ..primitives.definition import Definition
from ..primitives.formulate import Signature
from ..primitives.memory import MemoryDesc
from ..primitives.post_ops import PostOpForm

_NUMBERS = int, float
LARGEST = 2**47
"""Of a variable. No address space is larger, and a greater value gets a plan of its own."""


def without_numbers(
    definition: Definition, attributes: tuple[Any, ...], post_ops: tuple[PostOpForm, ...]
) -> tuple[Hashable, list[Any]]:
    """The attributes and post-ops with each number's type in its place, and the numbers."""
    blanked, numbers = [*attributes], []
    for slot in definition.number_slots:
        number = attributes[slot]
        number = number[0] if type(number) is tuple else number  # a bound comes with its type
        if type(number) in _NUMBERS:
            blanked[slot] = type(number)
            numbers.append(number)
    for form in post_ops:
        blanked.append((form.op, form.reverse, form.reads, *map(type, form.parameters)) if form.parameters else form)
        for number in form.parameters:
            if number is not None:
                numbers.append(number)
    return tuple(blanked), numbers


def numbers_of(signature: Signature) -> list[Any]:
    return without_numbers(signature.definition, signature.attributes, signature.post_ops)[1]


def _with_numbers(signature: Signature, numbers: Iterator[Any]) -> Signature:
    attributes = list(signature.attributes)
    for slot in signature.definition.number_slots:
        value = attributes[slot]
        if type(value[0] if type(value) is tuple else value) in _NUMBERS:
            attributes[slot] = (next(numbers), value[1]) if type(value) is tuple else next(numbers)
    post_ops = [
        form._replace(parameters=tuple([None if each is None else next(numbers) for each in form.parameters]))
        for form in signature.post_ops
    ]
    return signature._replace(attributes=tuple(attributes), post_ops=tuple(post_ops))


def variable_descs(signature: Signature) -> Iterator[MemoryDesc]:
    yield from [signature.out] if signature.out else []
    yield from [each.desc for each in signature.operands if not each.constant]


def words_of_tensors(descs: Iterable[MemoryDesc]) -> list[Any]:
    return [each for desc in descs for each in (*desc.shape, *[s * desc.dtype.itemsize for s in desc.strides])]


def variables_of(signature: Signature) -> list[Any]:
    return words_of_tensors(variable_descs(signature)) + numbers_of(signature)


def fits_in_words(signature: Signature) -> bool:
    """Whether every variable fits in 64 bits, as a template needs."""
    return not any(type(word) is int and abs(word) >= 2**63 for word in variables_of(signature))


def signed_variable(trace: Trace, value: int, least: int = 1) -> Any:
    """A variable with the sign of `value` and a magnitude from `least` to `LARGEST`. Any other value stays fixed."""
    if not least <= abs(value) <= LARGEST:
        return value
    return trace.variable(value, *((least, LARGEST) if value > 0 else (-LARGEST, -least)))


def skeleton_of(signature: Signature) -> tuple[Any, ...]:
    definition, attributes, present, post_ops, operands, out, schemes = signature
    tensors = [each if each.constant else (len(each.desc.shape), each.desc.dtype, each.weak) for each in operands]
    blanked, _ = without_numbers(definition, attributes, post_ops)
    return definition, blanked, present, schemes, out and (len(out.shape), out.dtype), *tensors


def with_variables(signature: Signature, words: Sequence[Any]) -> Signature:
    """The inverse of `variables_of`."""
    given = iter(words)

    def described(like: MemoryDesc) -> MemoryDesc:
        shape = tuple([next(given) for _ in like.shape])
        return memory.describe(shape, like.dtype, tuple([next(given) // like.dtype.itemsize for _ in shape]))

    out = signature.out and described(signature.out)
    operands = [each if each.constant else each._replace(desc=described(each.desc)) for each in signature.operands]
    return _with_numbers(signature._replace(operands=tuple(operands), out=out), given)


def traced(signature: Signature, varying: Collection[int], trace: Trace) -> tuple[Signature, list[Any]]:
    """The signature with formulas for the variables at those positions, and what a call must have at each position.

    Sizes of 0 and 1 stay numbers. Equal sizes share one variable, and a stride that is the product of the inner sizes
    becomes that product. Few calls break such ties, and the plan is much simpler for them.
    """
    words, sizes = variables_of(signature), dict[int, Any]()
    required, at = list(words), 0
    for desc in variable_descs(signature):
        rank, itemsize = len(desc.shape), desc.dtype.itemsize
        for position, size in enumerate(desc.shape, at):
            if position in varying:
                if size not in sizes:
                    sizes[size] = signed_variable(trace, size, least=2)
                words[position] = required[position] = sizes[size]
        at, span, spanned = at + rank, itemsize, itemsize  # the bytes of the dims so far, as a formula and as a number
        for dim in sorted(range(rank), key=lambda dim: abs(desc.steps[dim])):
            step, position = desc.steps[dim], at + dim
            if desc.shape[dim] < 2 or 0 in desc.shape:
                required[position] = None
                continue
            if position in varying and step == spanned:
                words[position] = required[position] = span
            elif position in varying:
                required[position] = signed_variable(trace, step, least=itemsize)
                words[position] = required[position] // itemsize * itemsize
                trace.guards.append((words[position], required[position]))
            span, spanned = words[position] * words[position - rank], step * desc.shape[dim]
        at += rank
    for position, number in enumerate(words[at:], at):
        if position in varying and (type(number) is float or abs(number) <= LARGEST):
            words[position] = required[position] = trace.variable(number, -LARGEST, LARGEST)
    return with_variables(signature, words), required
