"""The attributes field of a verbose line: oneDNN's words, then ours for what those cannot say."""

from ..primitives.layout import memory_order
from ..primitives.operations import OPERATIONS
from ..primitives.problem import Attention, BatchNorm, GroupNorm, Norm, Problem, Step
from . import words


def _post_op(problem: Problem, step: Step) -> str:
    operation = OPERATIONS[step.op]
    if step.operand is None:
        return ":".join([operation.logged, *map(words.number, step.parameters or operation.logged_parameters)])
    desc = problem.inputs[step.operand]
    return f"{operation.logged}:{words.mask(desc) if step.op == 'prelu' else words.brief(desc)}"


def _quantization(problem: Problem, part: str) -> list[str]:
    """Each operand's scale or zero point as argument:mask:type, then the size of a group on each dim."""
    found = []
    for role, argument, each in zip(("src", "wei"), ("src0", "wei"), problem.quantization):
        if each is None or f"{role}_{part}" not in problem.roles:
            continue
        desc = problem.inputs[problem.roles.index(f"{role}_{part}")]
        mask, groups = words.mask(desc), ""
        if problem.window and part == "scale" and each.scale is None:  # it has the result's orientation
            mask >>= 1
        if each.group_size and each.axis is not None and mask:
            sizes = tuple([each.group_size if dim == each.axis else 1 for dim in range(len(desc.shape))])
            mask, groups = mask | 1 << each.axis, ":" + words.dims(sizes[min(each.axis, len(sizes) - 2) :])
        found.append(f"{argument}:{mask}:{words.dtype(desc.dtype)}{groups}")
    return found


def attributes(problem: Problem) -> list[str]:
    window, details, stored = problem.window, problem.details, problem.requantization
    own = problem.steps[: problem.first_post_op]
    post_ops = problem.steps[problem.first_post_op : len(problem.steps) - len(stored)]
    tensors = [(index, problem.inputs[step.operand]) for index, step in enumerate(post_ops) if step.operand is not None]
    parts = [each for each in zip(problem.roles, problem.inputs) if each[0].endswith(("_scale", "_zero_point"))]
    unread_c = "bia" in problem.roles and all(step.operand != 2 for step in own)
    values = {
        "scales": _quantization(problem, "scale") + ["dst:0:f32"] * bool(stored),
        "zero-points": _quantization(problem, "zero_point") + ["dst:0:s32"] * bool(stored and stored[2].parameters[0]),
        "post-ops": [_post_op(problem, step) for step in post_ops],
        "post-op-slope": [f"{index}:{words.brief(desc)}" for index, desc in tensors if post_ops[index].op == "prelu"],
        "post-op-strides": [f"{index}:{words.strides(desc)}" for index, desc in tensors if words.strides(desc)],
        "post-op-reverse": [str(index) for index, step in enumerate(post_ops) if step.reverse],
        "quantization-strides": [
            f"{role}:{words.dims(desc.strides)}"
            for role, desc in parts
            if words.strides(desc) or memory_order(desc) != tuple(range(len(desc.shape)))
        ],
        "alpha": [words.number(step.parameters[0]) for step in own if step.op == "scale"],
        "beta": [words.number(step.parameters[0]) for step in own if step.op == "add_scaled"] + ["0"] * unread_c,
        "padding-after": [words.dims(window.after)] if window and window.after != window.before else [],
        "axis": [str(details.axis)] if isinstance(details, Norm) else [],
        "eps": [words.number(details.eps)] if isinstance(details, Norm | GroupNorm | BatchNorm) else [],
        "score-scale": [words.number(details.scale)] if isinstance(details, Attention) else [],
        "out-dtype": [words.dtype(problem.dst.dtype)] * problem.saturate,
        "out-scale": [words.number(step.parameters[0]) for step in stored[:1]],
        "out-zero-point": [words.number(step.parameters[0]) for step in stored[2:]],
        "constant": [role for role, constant in zip(problem.roles, problem.constants) if constant],
    }
    return [f"attr-{name}:{'+'.join(entries)}" for name, entries in values.items() if entries]
