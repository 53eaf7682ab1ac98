"""The steps that graphs add to the post-ops that users can write, so that a call's steps can form any acyclic graph.

| Operation | Reads | Gives |
|---|---|---|
| A unary one | One value | As the post-op does |
| "prelu" | Two values, and no tensor | The same |
| A binary one | The same | As the function does. The post-op would keep the first value's precision |
| "select" | A condition and two values | As `where` does |
| "load" | A tensor | That tensor |
| "number" | Nothing | The form's `number` |
| "cast" | One value | It in the form's `dtype`, as `astype` gives it |
| "saturate" | One value | It in the form's `dtype`, as `reorder` gives it |
| "store" | One value | That value, which it also writes to its tensor |
| One of `FOLDS` | One value | Its reduction over the form's `axes`, which stay as dims of size 1 |

Only the primitive "fused" takes the last two.
"""

from collections.abc import Sequence

import numpy as np

from . import dtypes
from .definition import Operand
from .dtypes import DType
from .errors import ArgumentError, ArgumentTypeError
from .layout import broadcast, overlaps_itself
from .memory import Dims, MemoryDesc
from .operations import BINARY_OPERATIONS, OPERATIONS, POSITION_FOLDS, WITH_TENSOR
from .post_ops import PostOpForm, binary_step, unary_step
from .problem import Step

COMPLEX_FOLDS = "sum", "mean", "prod"
"""Those that take complex numbers too."""
FOLDS = (*COMPLEX_FOLDS, "max", "min", *POSITION_FOLDS)
MAX_STEPS = 200
"""In one call, where a step counts once for each parameter. Those and the tensors must fit in a kernel's arguments."""
_ARITIES = {"select": 3, "load": 0, "number": 0}


def fold_types(op: str, dtype: DType) -> tuple[DType, DType]:
    """The type of a reduction's result, as NumPy or SciPy has it, and the type that its terms are converted to."""
    if op in ("any", "all"):
        return dtypes.BOOL, dtypes.BOOL
    if op in POSITION_FOLDS:
        return dtypes.INT64, dtypes.widened(dtype)
    if op not in ("max", "min") and dtypes.kind(dtype) not in "fc":
        integer = np.dtype("uint64") if dtype.kind == "u" else dtypes.INT64
        dtype = integer if op in ("sum", "prod") else dtypes.FLOAT64
    return dtype, dtypes.widened(dtype)


def step_of(form: PostOpForm, types: Sequence[DType], tensor: Operand | None, slot: int) -> tuple[Step, DType]:
    """The step for a form, and the type of its result if that were stored. `types` are those of the values so far."""
    if not form.is_chained:
        _check_reads(form, len(types))
    step, result = _step(form, [types[-back] for back in form.reads], tensor, slot)
    return step._replace(reads=form.reads), result


def _check_reads(form: PostOpForm, values: int) -> None:
    arity = _ARITIES.get(form.op, 2 if form.op in WITH_TENSOR else 1)
    if len(form.reads) != arity or not all([0 < back <= values for back in form.reads]):
        raise ArgumentError(f"the step {form.op} must read {arity} of the {values} values before it")


def _takes_complex(form: PostOpForm) -> bool:
    """Or else leaves it to `unary_step` to say that it does not."""
    if form.op in ("cast", "saturate"):
        return np.dtype(form.dtype).kind in "bc"
    return form.op in COMPLEX_FOLDS or form.op not in (*FOLDS, "prelu")


def _step(form: PostOpForm, given: list[DType], tensor: Operand | None, slot: int) -> tuple[Step, DType]:
    if form.op in WITH_TENSOR and tensor:
        return binary_step(form, given[0], tensor, slot)
    if form.op in BINARY_OPERATIONS:
        left, right, result = dtypes.resolve(BINARY_OPERATIONS[form.op].typed_like, *given)
        if form.op == "power" and result.kind == "i":
            raise ArgumentTypeError("an integer exponent must be a tensor, so that its sign can be checked")
        return Step(form.op, dtypes.widened(left), operand_dtype=dtypes.widened(right)), result
    if any([each.kind == "c" for each in given]) and not _takes_complex(form):
        raise ArgumentTypeError(f"the step {form.op} cannot take complex numbers")
    if form.op in OPERATIONS:
        return unary_step(form, given[0])
    if tensor:
        return Step(form.op, tensor.desc.dtype, slot, tensor.desc.dtype), tensor.desc.dtype
    if form.op in FOLDS:
        result, dtype = fold_types(form.op, given[0])
        return Step(form.op, dtype, axes=form.axes), result
    result = dtypes.resolve(np.maximum, *given[1:])[-1] if form.op == "select" else np.dtype(form.dtype)
    return Step(form.op, result, parameters=tuple(np.frombuffer(form.number, result))), result


def shapes_of(inputs: Sequence[MemoryDesc], steps: Sequence[Step]) -> list[Dims]:
    """For the primitive "fused": the shape of the first input, and then that of each step's result."""
    shapes, rank = [inputs[0].shape], len(inputs[0].shape)
    for step in steps:
        shape: Dims = (1,) * rank
        tensors = [] if step.operand is None else [inputs[step.operand].shape]
        for each in [*[shapes[-back] for back in step.reads], *tensors]:
            if len(each) != rank or (wider := broadcast(shape, each)) is None:
                raise ArgumentError(f"the step {step.op} cannot broadcast shapes {shape} and {each}")
            shape = wider
        if step.op == "store" and step.operand is not None:
            _check_store(inputs[step.operand], shapes[-step.reads[0]])
        if step.axes != tuple([axis for axis in range(rank) if axis in step.axes]):
            raise ArgumentError(f"the step {step.op} has the axes {step.axes}, which are not in order below {rank}")
        shapes.append(tuple([1 if axis in step.axes else size for axis, size in enumerate(shape)]))
    return shapes


def _check_store(tensor: MemoryDesc, shape: Dims) -> None:
    if tensor.shape != shape or overlaps_itself(tensor):
        raise ArgumentError(f"a value of shape {shape} cannot be stored in {tensor}")
