"""Descriptors with `None` for sizes or strides that each call brings, as `prepare` and `explain` take them."""

import itertools
from collections.abc import Iterator

from ..primitives import memory
from ..primitives.definition import STORAGE
from ..primitives.errors import ArgumentError
from ..primitives.formulate import Signature, formulate
from ..primitives.memory import Dims, MemoryDesc
from .variables import variable_descs

_MOST_TRIES = 2000
"""Guesses at the open sizes, after which `example_of` gives up, so that an impossible call fails quickly."""
_USUAL_SIZE, _SMALL_SIZE, _MOST_USUAL_DIMS = 64, 2, 4
"""The first guess at an open size. A tensor with more open dims gets the small one, or it would be too large."""


def is_open(signature: Signature) -> bool:
    return any(None in desc.shape + desc.strides for desc in variable_descs(signature))


def admits(declared: MemoryDesc, given: MemoryDesc) -> bool:
    """Whether `given` has each size and stride that is not None. The stride of a size-1 or empty dim is ignored."""
    if (len(declared.shape), declared.dtype) != (len(given.shape), given.dtype):
        return False
    dims = zip(declared.shape, declared.strides, given.shape, given.strides)
    return all(
        size in (None, own_size) and (stride in (None, own_stride) or own_size == 1 or 0 in given.shape)
        for size, stride, own_size, own_stride in dims
    )


def varying_in(declared: Signature, call: Signature) -> frozenset[int]:
    """The positions of the call's variables that may differ in the next."""
    descs = [declared.out or call.out] if call.out else []
    descs += [own.desc for own, given in zip(declared.operands, call.operands) if not given.constant]
    words = [word for desc in descs for word in desc.shape + desc.strides]
    result_words = 2 * len(call.out.shape) if call.out and not declared.out else 0
    return frozenset([position for position, word in enumerate(words) if word is None or position < result_words])


def _filled_in(desc: MemoryDesc, shape: Dims) -> MemoryDesc:
    """With the sizes of `shape` where it has None. Strides of None are made dense, outside the strides that it has."""
    shape = tuple([size if own is None else own for own, size in zip(desc.shape, shape)])
    strides = list(desc.strides)
    span = max([abs(stride) * size for size, stride in zip(shape, strides) if stride is not None], default=1)
    for dim in reversed(range(len(shape))):
        if strides[dim] is None:
            strides[dim], span = span, span * (shape[dim] or 1)
    return memory.describe(shape, desc.dtype, tuple(strides))


def result_shape(signature: Signature) -> Dims:
    """The shape of the result, ignoring the signature's `out`."""
    attributes = signature.attributes
    if signature.definition.takes_quantized:  # which may take a type from `out`
        attributes = (*attributes[: -len(STORAGE)], *[each.default for each in STORAGE])
    return formulate(signature._replace(attributes=attributes, out=None))[1].shape


def _usual_size(signature: Signature) -> int:
    few_open_dims = all(each.desc.shape.count(None) <= _MOST_USUAL_DIMS for each in signature.operands)
    return _USUAL_SIZE if few_open_dims else _SMALL_SIZE


def _guesses(signature: Signature) -> Iterator[Signature]:
    """First with all open sizes alike, then with one that differs, then with any."""
    sizes, usual = [size for each in signature.operands for size in each.desc.shape], _usual_size(signature)
    given = dict.fromkeys([usual, *filter(None, [*sizes, *(signature.out.shape if signature.out else ())])])
    attributes = [each for value in signature.attributes for each in (value if type(value) is tuple else [value])]
    multiples = [each * size for each in attributes if type(each) is int and each > 1 for size in (1, *given)]
    likely, count = dict.fromkeys([*given, *multiples, 1, 16 * usual]), sizes.count(None)
    alike = [(size,) * count for size in given]
    but_one = [(usual,) * at + (size,) + (usual,) * (count - at - 1) for size in likely for at in range(count)]
    for guess in itertools.chain(alike, but_one, itertools.product(likely, repeat=count)):
        chosen = iter(guess)
        shapes = [tuple([next(chosen) if size is None else size for size in x.desc.shape]) for x in signature.operands]
        operands = [each._replace(desc=_filled_in(each.desc, shape)) for each, shape in zip(signature.operands, shapes)]
        yield signature._replace(operands=tuple(operands))


def example_of(signature: Signature) -> Signature:
    """A valid call with a size for each None, found by trying the usual size and then those that the call suggests."""
    if not is_open(signature):
        return signature
    errors = []
    for example in itertools.islice(_guesses(signature), _MOST_TRIES):
        try:
            shape = result_shape(example)
            if example.out and len(example.out.shape) != len(shape):
                raise ArgumentError(f"out has shape {example.out.shape} but the result has shape {shape}")
            example = example._replace(out=example.out and _filled_in(example.out, shape))
            formulate(example)
            return example
        except ArgumentError as error:
            errors.append(error)
    usual = _usual_size(signature)
    raise type(errors[0])(f"no sizes for the dims that are None make the call valid; with {usual}: {errors[0]}")
