"""The attributes field of a verbose line: oneDNN's words, then ours for what those cannot say."""

from collections.abc import Mapping

from ...primitives.fusion import FOLDS
from ...primitives.layout import memory_order
from ...primitives.memory import MemoryDesc, describe, placed
from ...primitives.operations import OPERATIONS, UNARY_OPERATIONS
from ...primitives.problem import Problem, Quantization, Step
from ...primitives.quantization import unpacked
from . import words


def _has_slope(step: Step) -> bool:
    """For a step with a tensor. oneDNN logs only the mask of a slope, so its type goes in a word of our own."""
    return step.op in UNARY_OPERATIONS


def _post_op(problem: Problem, index: int) -> str:
    step = problem.steps[index]
    operation = OPERATIONS[step.op]
    if step.operand is None:
        maker = index - step.reads[0]
        running = problem.steps[maker].result if maker >= 0 else problem.accumulator
        return ":".join([operation.logged, *words.parameters(step, running)])
    desc = problem.inputs[step.operand]
    return f"{operation.logged}:{words.mask(desc) if _has_slope(step) else words.brief(desc)}"


def _unchained(problem: Problem, index: int) -> str:
    """The values that a step reads, its operation, and that operation's fields. v0 is the value before the post-ops."""
    step = problem.steps[index]
    fields = [f"v{index - problem.first_post_op + 1 - back}" for back in step.reads]
    fields.append(_post_op(problem, index) if step.op in OPERATIONS else step.op)
    if step.op in FOLDS:
        fields.append("x".join(map(str, step.axes)))
    elif step.op not in (*OPERATIONS, "select"):
        fields.append(words.dtype(step.dtype))
    if step.op == "number":
        number = step.parameters[0] * 1 if step.dtype.kind == "b" else step.parameters[0]
        parts = (number.real, number.imag) if step.dtype.kind == "c" else (number,)
        fields += [str(part).replace("e+", "e") for part in parts]
    if step.operand is not None:
        fields += map(words.dims, (problem.inputs[step.operand].shape, problem.inputs[step.operand].strides))
    return ":".join(fields)


def _parts(problem: Problem) -> dict[str, MemoryDesc]:
    """The scales and zero points by role, each oriented like its values."""
    parts = {
        role: desc for role, desc in zip(problem.roles, problem.inputs) if role.endswith(("_scale", "_zero_point"))
    }
    if problem.window and (weights := problem.quantization[1]) and weights.scale is None:
        scale = parts["wei_scale"]  # it scales the result, so it has the channels on dim 1, not on dim 0
        parts["wei_scale"] = placed(scale, (1, 0), len(scale.shape))
    weights, zeros = problem.quantization[1], parts.get("wei_zero_point")
    if weights and weights.packed is not None and zeros and words.mask(zeros):  # the line counts values, not bytes
        parts["wei_zero_point"] = describe(
            parts["wei_scale"].shape, zeros.dtype, unpacked(zeros, weights.packed).strides
        )
    return parts


def _quantization(problem: Problem, part: str) -> list[str]:
    """Each operand's scale or zero point as argument:mask:type, then the size of a group on each dim."""
    found, parts = [], _parts(problem)
    for role, argument, each in zip(("src", "wei"), ("src0", "wei"), problem.quantization):
        if each is None or f"{role}_{part}" not in parts:
            continue
        desc = parts[f"{role}_{part}"]
        mask, groups = words.mask(desc), ""
        if each.group_size and each.axis is not None and mask:
            sizes = tuple([each.group_size if dim == each.axis else 1 for dim in range(len(desc.shape))])
            mask, groups = mask | 1 << each.axis, ":" + words.dims(sizes[min(each.axis, len(sizes) - 2) :])
        found.append(f"{argument}:{mask}:{words.dtype(desc.dtype)}{groups}")
    return found


def _shows_axis(problem: Problem, role: str, each: Quantization) -> bool:
    """Whether oneDNN's words for the scale already tell the axis and the size of a group."""
    mask = words.mask(_parts(problem)[f"{role}_scale"])
    return mask != 0 and each.group_size > 1 if each.group_size else each.axis is not None and mask == 1 << each.axis


def attributes(problem: Problem, own: Mapping[str, list[str]]) -> list[str]:
    """`own` are those that only this primitive has."""
    window, stored = problem.window, problem.requantization
    end = len(problem.steps) - len(stored)
    post_ops = problem.steps[problem.first_post_op : end - problem.unchained]
    tensors = [(index, problem.inputs[step.operand]) for index, step in enumerate(post_ops) if step.operand is not None]
    values = {
        "scales": _quantization(problem, "scale") + ["dst:0:f32"] * bool(stored),
        "zero-points": _quantization(problem, "zero_point") + ["dst:0:s32"] * bool(stored and stored[2].parameters[0]),
        "post-ops": [_post_op(problem, problem.first_post_op + index) for index in range(len(post_ops))],
        "post-op-slope": [f"{index}:{words.brief(desc)}" for index, desc in tensors if _has_slope(post_ops[index])],
        "post-op-strides": [f"{index}:{words.strides(desc)}" for index, desc in tensors if words.strides(desc)],
        "post-op-reverse": [str(index) for index, step in enumerate(post_ops) if step.reverse],
        "steps": [_unchained(problem, index) for index in range(end - problem.unchained, end)],
        "quantization-axis": [
            f"{role}:{each.axis}" + f":{each.group_size}" * bool(each.group_size)
            for role, each in zip(("src", "wei"), problem.quantization)
            if each and each.axis is not None and not _shows_axis(problem, role, each)
        ],
        "quantization-strides": [
            f"{role}:{words.dims(desc.strides)}"
            for role, desc in _parts(problem).items()
            if words.strides(desc) or memory_order(desc) != tuple(range(len(desc.shape)))
        ],
        "padding-after": [words.dims(window.after)] if window and window.after != window.before else [],
        **own,
        "rank": [] if problem.dst.shape else ["0"],
        "out-dtype": [words.dtype(problem.dst.dtype)] * problem.saturate,
        "out-scale": [words.number(step.parameters[0]) for step in stored[:1]],
        "out-zero-point": [words.number(step.parameters[0]) for step in stored[2:]],
        "constant": [role for role, constant in zip(problem.roles, problem.constants) if constant],
    }
    return [f"attr-{name}:{'+'.join(entries)}" for name, entries in values.items() if entries]
