"""Parts a signature into its variables, which one plan can serve a range of, and its skeleton, which is all the rest.

The variables are the shape and then the byte strides of `out` and of each operand that is not a constant, and then the
call's numbers, such as `alpha` or a post-op's bounds. Compiled entries read them from a call in that order.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any

from .._symbolic import Trace
from ..primitives import memory
from ..primitives.definition import Definition
from ..primitives.formulate import Signature
from ..primitives.memory import MemoryDesc
from ..primitives.post_ops import Form

LARGEST = 2**47
"""Of a variable. No address space is larger, and a greater value gets a plan of its own."""


def with_numbers(
    definition: Definition, attributes: tuple[Any, ...], post_ops: tuple[Form, ...], replace: Callable[[Any], Any]
) -> tuple[tuple[Any, ...], tuple[Form, ...]]:
    """Replaces each number in turn."""
    changed = list(attributes)
    for slot in definition.number_slots:
        value = changed[slot]
        if type(value) is tuple:  # a bound, with its type
            changed[slot] = value if value[0] is None else (replace(value[0]), value[1])
        elif value is not None and type(value) is not complex:
            changed[slot] = replace(value)
    forms = [
        Form(form.op, form.reverse, tuple([None if x is None else replace(x) for x in form.parameters]), form[3])
        if form.parameters
        else form
        for form in post_ops
    ]
    return tuple(changed), tuple(forms)


def without_numbers(
    definition: Definition, attributes: tuple[Any, ...], post_ops: tuple[Form, ...]
) -> tuple[Hashable, list[Any]]:
    """The attributes and post-ops with each number's type in its place, and the numbers."""
    numbers: list[Any] = []

    def take(number: Any) -> type:
        numbers.append(number)
        return type(number)

    return with_numbers(definition, attributes, post_ops, take), numbers


def variable_descs(signature: Signature) -> Iterator[MemoryDesc]:
    yield from [signature.out] if signature.out else []
    yield from [each.desc for each in signature.operands if not each.constant]


def words_of_tensors(descs: Iterable[MemoryDesc]) -> list[Any]:
    return [each for desc in descs for each in (*desc.shape, *[s * desc.dtype.itemsize for s in desc.strides])]


def variables_of(signature: Signature) -> list[Any]:
    return words_of_tensors(variable_descs(signature)) + without_numbers(*signature[:2], signature.post_ops)[1]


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
    attributes, post_ops = with_numbers(*signature[:2], signature.post_ops, lambda _: next(given))
    return signature._replace(attributes=attributes, post_ops=post_ops, operands=tuple(operands), out=out)


def traced(signature: Signature, varying: Collection[int], trace: Trace) -> tuple[Signature, list[Any]]:
    """The signature with formulas for the variables at those positions, and what a call must have at each position.

    Sizes of 0 and 1 stay numbers. Sizes that are equal share a formula, and so does a stride that continues another
    dim, since few calls break such ties and the plan is much simpler for them.
    """
    words, sizes = variables_of(signature), dict[int, Any]()
    required, at = list(words), 0
    for desc in variable_descs(signature):
        rank, itemsize = len(desc.shape), desc.dtype.itemsize
        for position, size in enumerate(desc.shape, at):
            if position in varying and 1 < size <= LARGEST:
                if size not in sizes:
                    sizes[size] = trace.variable(size, 2, LARGEST)
                words[position] = required[position] = sizes[size]
        at, span, spanned = at + rank, itemsize, itemsize
        for dim in sorted(range(rank), key=lambda dim: abs(desc.steps[dim])):
            step, position = desc.steps[dim], at + dim
            if desc.shape[dim] < 2 or 0 in desc.shape:
                required[position] = None
                continue
            if step == spanned:
                words[position] = required[position] = span
            elif position in varying and 0 < abs(step) <= LARGEST:
                required[position] = trace.variable(step, *sorted([step // abs(step) * x for x in (itemsize, LARGEST)]))
                words[position] = required[position] // itemsize * itemsize
                trace.guards.append((words[position], required[position]))
            span, spanned = words[position] * words[position - rank], step * desc.shape[dim]
        at += rank
    for position, number in enumerate(words[at:], at):
        if position in varying and (type(number) is float or abs(number) <= LARGEST):
            words[position] = required[position] = trace.variable(number, -LARGEST, LARGEST)
    return with_variables(signature, words), required
