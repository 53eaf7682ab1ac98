"""The tensors that can be members of a cluster, and the steps that compute each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...._symbolic import same
from ....definitions.binary import BINARY
from ....definitions.eltwise import ELTWISE
from ....definitions.reduce import REDUCE
from ....definitions.reorder import REORDER
from ....definitions.where import WHERE
from ....primitives import dtypes, memory
from ....primitives.definition import Operand
from ....primitives.dtypes import DType
from ....primitives.fusion import FOLDS, step_of
from ....primitives.memory import Dims
from ....primitives.operations import OPERATIONS, POSITION_FOLDS
from ....primitives.post_ops import PostOpForm, binary_step, form_of
from ....primitives.problem import Step
from ...expressions.calls import Recipe, result_of
from ...expressions.tensors import Routine, Tensor

COSTLY = 12
"""What an operation such as `exp` costs, where an addition costs 1. Storing a value and loading it is about as much."""
_AS_FOLDS = {"any": "max", "all": "min"}


@dataclass(eq=False)
class Term:
    """A step of a cluster, with the terms that it reads."""

    form: PostOpForm
    dtype: DType
    """That of its value, if that were stored."""
    arguments: Sequence["Term"] = ()
    tensor: Tensor | None = None
    """For a "load"."""


def _typed(form: PostOpForm, arguments: Sequence[Term]) -> tuple[Step, DType]:
    form = form._replace(reverse=False, is_chained=False, reads=tuple(range(len(arguments), 0, -1)))
    return step_of(form, [each.dtype for each in arguments], None, 0)


def applied(form: PostOpForm, *arguments: Term) -> Term:
    return Term(form._replace(reverse=False), _typed(form, arguments)[1], arguments)


def _typed_as_post_op(op: str, value: Term, operand: Term) -> tuple[Step, DType]:
    return binary_step(PostOpForm(op), value.dtype, Operand(memory.dense((), operand.dtype)), slot=0)


def promotes_as_post_op(op: str, value: Term, operand: Term) -> bool:
    """Whether a step on two values has the types of the post-op, whose tensor never raises the value's precision."""
    pairs = _typed(PostOpForm(op), [value, operand]), _typed_as_post_op(op, value, operand)
    mine, post_ops = [(step.dtype, result) for step, result in pairs]
    return mine == post_ops


def is_astype(tensor: Tensor) -> bool:
    return type(tensor.params) is Routine and tensor.params.function is np.ndarray.astype


def _kernels_take(tensor: Tensor, first_operand: int) -> bool:
    """Otherwise one member would send its whole cluster to the reference."""
    types = [each.dtype for each in (tensor, *tensor.inputs[first_operand:])]
    if any([dtypes.name(each) not in dtypes.NAMES for each in types]):
        return False
    if is_astype(tensor) and types[1].kind == "c" and types[0].kind != "c":
        return False
    if any([0 in each.shape for each in (tensor, *tensor.inputs)]):
        return False
    may_compare_signs = np.dtype("uint64") in types and any([each.kind == "i" for each in types])
    all_floats = all([dtypes.kind(each) == "f" for each in types])
    return not may_compare_signs and (all_floats or "power" not in _operations(tensor))


def _operations(tensor: Tensor) -> Iterator[str]:
    if type(recipe := tensor.params) is Recipe:
        yield from [recipe.name, *[form.op for form in recipe.post_ops]]


def is_member(tensor: Tensor) -> bool:
    recipe = tensor.params
    if type(recipe) is not Recipe:
        return is_astype(tensor) and _kernels_take(tensor, 0)
    if recipe.definition is REDUCE:
        op, x = recipe.get("op"), tensor.inputs[0]
        # An index over several dims depends on their order, which a cluster may change.
        long_dims = [dim for dim in folded_dims(tensor) or () if not same(x.shape[dim], 1)]
        fits = op in (*FOLDS, *_AS_FOLDS) and (op not in POSITION_FOLDS or len(long_dims) < 2)
    elif recipe.definition is REORDER:
        fits = recipe.get("layout") is None
    else:
        fits = recipe.definition in (BINARY, WHERE, ELTWISE.get(recipe.name))
    return fits and _kernels_take(tensor, 0)


def product_dtype(tensor: Tensor) -> DType:
    """Before its post-ops."""
    operands = [Operand(memory.dense(each.shape, each.dtype)) for each in tensor.inputs[: own_inputs(tensor)]]
    return result_of(tensor.params._replace(post_ops=()).signature(operands)).dtype


def is_product(tensor: Tensor) -> bool:
    """Whether it is a sum of products that can take any cluster's steps as post-ops. A gradient counts as one."""
    recipe = tensor.params
    if type(recipe) is not Recipe or recipe.schemes or recipe.converts:
        return False
    primitive = recipe.definition.primitive
    return bool(primitive.multiply_adds or primitive.is_backward) and _kernels_take(tensor, own_inputs(tensor))


def own_inputs(tensor: Tensor) -> int:
    """How many come before those of the post-ops."""
    return sum(tensor.params.present) if type(tensor.params) is Recipe else 1


def folded_dims(tensor: Tensor) -> Dims | None:
    """Of its first input, if it is a reduction."""
    if type(tensor.params) is not Recipe or tensor.params.definition is not REDUCE:
        return None
    axes, rank = tensor.params.get("axis"), tensor.inputs[0].rank
    return tuple(range(rank) if axes is None else sorted([axis % rank for axis in axes]))


def cost_of(tensor: Tensor) -> int:
    return sum([COSTLY if op in OPERATIONS and not OPERATIONS[op].cheap else 1 for op in _operations(tensor)]) or 1


def most_steps(tensor: Tensor) -> int:
    """That `term_of` can make of it, with each of a step's numbers counted as one."""
    if type(recipe := tensor.params) is not Recipe:
        return 1
    own = len(recipe.attributes) if recipe.name in ELTWISE else 1 + (recipe.definition is REDUCE)
    casts = 2 * any([each.dtype != tensor.dtype for each in tensor.inputs])
    post_ops = sum([max(1, len(form.parameters)) + casts * form.takes_tensor for form in recipe.post_ops])
    return max(1, own) + post_ops + (tensor.dtype.itemsize < 4)


def converted(op: str, term: Term, dtype: DType) -> Term:
    return applied(PostOpForm(op, dtype=dtype), term)


def term_of(tensor: Tensor, inputs: Sequence[Term], axes: Dims) -> Term:
    """For a member, given terms for its inputs. `axes` are those of the cluster that a reduction folds."""
    if type(recipe := tensor.params) is not Recipe:
        return converted("cast", inputs[0], tensor.dtype)
    own = inputs[: own_inputs(tensor)]
    if recipe.definition is REORDER:
        value = after_post_ops(own[0], recipe.post_ops, inputs[len(own) :])
        return converted("saturate", value, tensor.dtype)
    if recipe.definition is REDUCE:
        op = recipe.get("op")
        terms = converted("cast", own[0], dtypes.BOOL) if op in _AS_FOLDS else own[0]
        value = applied(PostOpForm(_AS_FOLDS.get(op, op), axes=axes), terms)
    elif recipe.definition in (BINARY, WHERE):
        value = applied(PostOpForm(recipe.name if recipe.definition is BINARY else "select"), *own)
    else:
        value = applied(form_of(recipe.name, recipe.attributes), *own)
    return as_stored(after_post_ops(value, recipe.post_ops, inputs[len(own) :]), tensor.dtype)


def after_post_ops(value: Term, forms: Sequence[PostOpForm], operands: Sequence[Term]) -> Term:
    given = iter(operands)
    for form in forms:
        arguments = [value, next(given)] if form.takes_tensor else [value]
        if form.takes_tensor and not promotes_as_post_op(form.op, *arguments):
            dtype = _typed_as_post_op(form.op, *arguments)[0].dtype
            arguments = [each if each.dtype == dtype else converted("cast", each, dtype) for each in arguments]
        value = applied(form, *arguments[:: -1 if form.reverse else 1])
    return value


def as_stored(value: Term, dtype: DType) -> Term:
    """Steps work on 16-bit floats in float32. Rounding where a tensor would be stored keeps the result as it was."""
    return value if dtypes.widened(dtype) == dtype else converted("cast", value, dtype)
