"""From a call's descriptors and attributes to a problem: the validation that all primitives share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from . import dtypes
from .definition import Definition, Operand, spread
from .dtypes import DType
from .errors import ArgumentError, ArgumentTypeError
from .layout import overlaps_itself
from .memory import MemoryDesc, dense, with_dim
from .operations import BINARY
from .post_ops import Form, binary_step, unary_step
from .problem import Problem, Step


class Signature(NamedTuple):
    """A call without its values."""

    definition: Definition
    attributes: tuple[Any, ...]
    """Parsed, in the definition's order."""
    present: tuple[bool, ...]
    """For each of the definition's tensors, whether it was passed."""
    post_ops: tuple[Form, ...]
    operands: tuple[Operand, ...]
    """The tensors that are present, then those of the post-ops."""
    out: MemoryDesc | None


def argument_names(definition: Definition, present: Sequence[bool], post_ops: Sequence[Form]) -> list[str]:
    """What the caller calls each operand."""
    names = [tensor.name for tensor, given in zip(definition.tensors, present) if given]
    return names + [f"the tensor of post_ops[{index}]" for index, form in enumerate(post_ops) if form.op in BINARY]


def formulate(signature: Signature) -> tuple[Problem, MemoryDesc]:
    """The problem, and the descriptor of the result as the caller sees it."""
    definition, attributes, _, post_ops, operands, out = signature
    out_dtype = None
    if definition.takes_out_dtype:
        attributes, out_dtype = attributes[:-1], attributes[-1]
    main, roles = _main_operands(signature)
    outline = definition.rule(*main, *attributes)

    def unhide(desc: MemoryDesc) -> MemoryDesc:
        for dim in outline.hidden_dims:
            desc = with_dim(desc, dim)
        return desc

    inputs, steps, dtype = list(outline.inputs), list(outline.steps), outline.dtype
    for index, form in enumerate(post_ops):
        if form.op in BINARY:
            tensor = operands[len(inputs)]
            step, dtype = binary_step(form, dtype, tensor, len(inputs))
            desc = tensor.used_as(step.operand_dtype or step.dtype)
            inputs.append(unhide(spread(f"the tensor of post_ops[{index}]", desc, outline.shape)))
            roles.append(f"post_op{index}")
        else:
            step, dtype = unary_step(form, dtype)
        steps.append(step)

    if out_dtype is not None and dtype.kind == "c" and out_dtype.kind != "c":
        raise ArgumentTypeError(f"out_dtype {out_dtype} cannot hold a {dtype} result")
    if out is None:
        out = dense(outline.shape, out_dtype or dtype, outline.order)
    else:
        _check_out(out, outline.shape, dtype, out_dtype)
    first_post_op = len(outline.steps)
    if definition.primitive == "binary" and not post_ops and out.dtype != dtype != steps[-1].result:
        # NumPy rounds a 16-bit result before it casts it to a wider out.
        steps.append(Step("convert", dtype))
        first_post_op += 1
    problem = Problem(
        definition.primitive,
        tuple(inputs),
        tuple(roles),
        tuple([operand.constant for operand in operands]),
        unhide(out),
        outline.accumulator,
        tuple(steps),
        first_post_op,
        out_dtype is not None,
        outline.window,
    )
    return problem, out


def _main_operands(signature: Signature) -> tuple[list[Operand | None], list[str]]:
    """An operand or None for each of the definition's tensors, and the roles of those present."""
    main: list[Operand | None] = []
    roles: list[str] = []
    for tensor, given in zip(signature.definition.tensors, signature.present):
        if not given:
            if not tensor.optional:
                raise ArgumentTypeError(f"{tensor.name} must be a tensor, not None")
            main.append(None)
            continue
        operand, ranks = signature.operands[len(roles)], tensor.ranks
        if len(operand.desc.shape) not in ranks:
            shape = operand.desc.shape
            raise ArgumentError(f"{tensor.name} of shape {shape} must have rank {ranks[0]} to {ranks[-1]}")
        main.append(operand)
        roles.append(tensor.role)
    return main, roles


def _check_out(out: MemoryDesc, shape: tuple[int, ...], dtype: DType, out_dtype: DType | None) -> None:
    if out.shape != shape:
        raise ArgumentError(f"out has shape {out.shape} but the result has shape {shape}")
    if out_dtype is not None and out.dtype != out_dtype:
        raise ArgumentTypeError(f"out has dtype {out.dtype} but out_dtype is {out_dtype}")
    if out_dtype is None and not dtypes.can_store(dtype, out.dtype):
        raise ArgumentTypeError(f"out of dtype {out.dtype} is not a same_kind cast of the {dtype} result")
    if overlaps_itself(out):
        raise ArgumentError(f"out of shape {out.shape} with strides {out.strides} overlaps itself")
