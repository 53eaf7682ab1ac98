"""From a call's descriptors and attributes to a problem: the validation that all primitives share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from . import dtypes, quantization
from .definition import STORAGE, Definition, Operand, Outline, check_kind, spread
from .dtypes import DType
from .errors import ArgumentError, ArgumentTypeError
from .fusion import FOLDS, MAX_STEPS, step_of
from .layout import overlaps_itself
from .memory import MemoryDesc, dense, with_dim
from .post_ops import MAX_INPUTS, PostOpForm
from .primitive import InPlace
from .problem import Problem, Step
from .quantized import Schemes, part_names


class Signature(NamedTuple):
    """A call without its values."""

    definition: Definition
    attributes: tuple[Any, ...]
    """Parsed, in the definition's order."""
    present: tuple[bool, ...]
    """For each of the definition's tensors, whether it was passed."""
    post_ops: tuple[PostOpForm, ...]
    operands: tuple[Operand, ...]
    """The tensors that are present, the scales and zero points of the quantized ones, then the post-ops' tensors."""
    out: MemoryDesc | None
    schemes: Schemes = ()


def argument_names(
    definition: Definition, present: Sequence[bool], post_ops: Sequence[PostOpForm], schemes: Schemes = ()
) -> list[str]:
    """What the caller calls each operand."""
    names = [tensor.name for tensor, given in zip(definition.tensors, present) if given]
    names += [f"the {part} of {name}" for name, part in part_names(names, schemes)]
    return names + [f"the tensor of post_ops[{i}]" for i, form in enumerate(post_ops) if form.takes_tensor]


def formulate(signature: Signature) -> tuple[Problem, MemoryDesc]:
    """The problem, and the descriptor of the result as the caller sees it."""
    definition, attributes, _, post_ops, operands, out, schemes = signature
    out_dtype, out_scale, out_zero_point = None, None, 0
    if definition.takes_quantized:
        attributes, (out_dtype, out_scale, out_zero_point) = attributes[: -len(STORAGE)], attributes[-len(STORAGE) :]
    main, roles = _main_operands(signature)
    if len(operands) > MAX_INPUTS and all([form.is_chained for form in post_ops]):
        raise ArgumentError(f"a call can have at most {MAX_INPUTS} tensors")
    if schemes:
        outline = definition.rule(*quantization.as_real(operands, schemes), *main[2:], *attributes)
        outline, quantized = quantization.attach(outline, operands, schemes)
        roles += [f"{role}_{part}" for role, part in part_names(roles, schemes)]
    else:
        outline, quantized = definition.rule(*main, *attributes), (None, None)
    out_dtype = out_dtype if outline.stored is None else outline.stored

    def unhide(desc: MemoryDesc) -> MemoryDesc:
        for dim in outline.hidden_dims:
            desc = with_dim(desc, dim)
        return desc

    inputs, steps, types = list(outline.inputs), list(outline.steps), [outline.dtype]
    own_inputs, first_post_op = len(inputs), len(steps)
    if unchained := [form for form in post_ops if not form.is_chained]:
        _check_unchained(signature, unchained)
    for index, form in enumerate(post_ops):
        tensor = operands[len(inputs)] if form.takes_tensor else None
        step, dtype = step_of(form, types, tensor, len(inputs))
        if tensor:
            desc, name = tensor.used_as(step.operand_dtype or step.dtype), f"the tensor of post_ops[{index}]"
            inputs.append(desc if definition.reshaped else unhide(spread(name, desc, outline.shape)))
            roles.append(f"post_op{index}")
        steps.append(step)
        types.append(dtype)
    dtype = types[-1]
    if definition.reshaped:
        outline = definition.reshaped(outline._replace(inputs=inputs, steps=steps), out)

    if out_scale is not None or out_zero_point:
        out_dtype = out.dtype if out_dtype is None and out is not None else out_dtype
        steps += quantization.requantizing(dtype, out_dtype, out_scale or 1.0, out_zero_point)
    if out_dtype is not None and dtype.kind == "c" and out_dtype.kind != "c":
        raise ArgumentTypeError(f"out_dtype {out_dtype} cannot hold a {dtype} result")
    if out is None:
        out = dense(outline.shape, out_dtype or dtype, outline.order)
    else:
        _check_out(out, outline, dtype, out_dtype)
    if outline.is_ufunc and not post_ops and out.dtype != dtype != steps[-1].result:
        steps.append(Step("convert", dtype))
        first_post_op += 1
    in_place = definition.primitive.in_place
    problem = Problem(
        primitive=definition.primitive.name,
        inputs=tuple(inputs),
        own_inputs=own_inputs,
        overwritable=len(inputs) if in_place is InPlace.ANY else int(in_place is InPlace.FIRST),
        roles=tuple(roles),
        constants=tuple([operand.constant for operand in operands]),
        dst=unhide(out),
        accumulator=outline.accumulator,
        steps=tuple(steps),
        first_post_op=first_post_op,
        saturate=out_dtype is not None,
        window=outline.window,
        details=outline.details,
        quantization=quantized,
        unchained=len(unchained),
    )
    return problem, out


def _check_unchained(signature: Signature, forms: list[PostOpForm]) -> None:
    """Graphs keep to these rules, but a line of a log may not."""
    steps = sum([max(1, len(form.parameters)) for form in signature.post_ops])
    if steps > MAX_STEPS or len(signature.operands) > MAX_INPUTS:
        raise ArgumentError(f"a call can have at most {MAX_STEPS} steps and {MAX_INPUTS} tensors")
    for form in forms:
        if form.op in ("store", *FOLDS) and not signature.definition.reshaped:
            raise ArgumentError(f"{signature.definition.name} cannot have the step {form.op}")
    tensors = [form for form in signature.post_ops if form.takes_tensor]
    if any([each.constant and form.op == "store" for form, each in zip(tensors[::-1], signature.operands[::-1])]):
        raise ArgumentError("a step cannot store to a constant")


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
            allowed = f"{ranks[0]} to {ranks[-1]}" if len(ranks) > 1 else ranks[0]
            raise ArgumentError(f"{tensor.name} of shape {operand.desc.shape} must have rank {allowed}")
        check_kind(tensor.name, operand, tensor.kinds)
        main.append(operand)
        roles.append(tensor.role)
    return main, roles


def _check_out(out: MemoryDesc, outline: Outline, dtype: DType, out_dtype: DType | None) -> None:
    if out.shape != outline.shape:
        raise ArgumentError(f"out has shape {out.shape} but the result has shape {outline.shape}")
    if out_dtype is not None and out.dtype != out_dtype:
        argument = "out_dtype" if outline.stored is None else "dtype"
        raise ArgumentTypeError(f"out has dtype {out.dtype} but {argument} is {out_dtype}")
    if out_dtype is None and not dtypes.can_store(dtype, out.dtype):
        raise ArgumentTypeError(f"out of dtype {out.dtype} is not a same_kind cast of the {dtype} result")
    if overlaps_itself(out):
        raise ArgumentError(f"out of shape {out.shape} with strides {out.strides} overlaps itself")
    if outline.order_is_binding:
        steps = [abs(out.steps[dim]) for dim in outline.order or () if out.steps[dim]]
        if steps != sorted(steps, reverse=True):
            raise ArgumentError(f"out of shape {out.shape} with strides {out.strides} does not have the given layout")
