"""Softmax, and layer, RMS, group and batch normalisation: each rescales x by statistics and keeps its shape."""

from functools import partial

from .attributes import POSITIVE, Attribute, Finite
from .definition import AXIS, Definition, Operand, Outline, TensorParameter, dim_of, float_types, spread
from .dtypes import REAL
from .errors import ArgumentError
from .layout import memory_order
from .memory import MAX_RANK, placed
from .problem import BatchNormDetails, Details, GroupNormDetails, NormDetails, SoftmaxDetails, Step

_STEPS = {"scale": "multiply", "bias": "add"}


def _outline(x: Operand, details: Details, **others: Operand | None) -> Outline:
    shape = x.desc.shape
    result, accumulator = float_types(x.desc.dtype)
    inputs, steps = [x.desc], []
    for argument, operand in others.items():
        if operand is None:
            continue
        desc = operand.used_as(accumulator)
        if isinstance(details, GroupNormDetails | BatchNormDetails):
            if desc.shape not in ((), (1,), shape[1:2], (1, shape[1]) + (1,) * (len(shape) - 2)):
                raise ArgumentError(
                    f"{argument} of shape {desc.shape} must have an entry for each channel of x of shape {shape}"
                )
            desc = placed(desc, (1,), len(shape)) if len(desc.shape) == 1 else desc
        if argument in _STEPS:
            steps.append(Step(_STEPS[argument], accumulator, len(inputs), accumulator))
        inputs.append(spread(argument, desc, shape))
    return Outline(inputs, shape, memory_order(x.desc), result, accumulator, steps, details=details)


def _softmax(x: Operand, axis: int, log: bool) -> Outline:
    return _outline(x, SoftmaxDetails(dim_of(axis, x.desc.shape), log))


def _layer_norm(x: Operand, scale: Operand | None, bias: Operand | None, axis: int, eps: float) -> Outline:
    return _outline(x, NormDetails(dim_of(axis, x.desc.shape), eps, True), scale=scale, bias=bias)


def _rms_norm(x: Operand, scale: Operand | None, axis: int, eps: float) -> Outline:
    return _outline(x, NormDetails(dim_of(axis, x.desc.shape), eps, False), scale=scale)


def _group_norm(x: Operand, scale: Operand | None, bias: Operand | None, groups: int, eps: float) -> Outline:
    if x.desc.shape[1] % groups:
        raise ArgumentError(f"groups={groups} does not divide the channels of x of shape {x.desc.shape}")
    return _outline(x, GroupNormDetails(groups, eps), scale=scale, bias=bias)


def _batch_norm(
    x: Operand, mean: Operand, variance: Operand, scale: Operand | None, bias: Operand | None, eps: float
) -> Outline:
    return _outline(x, BatchNormDetails(eps), mean=mean, variance=variance, scale=scale, bias=bias)


_ROWS, _CHANNELS = (TensorParameter("x", "src", range(least, MAX_RANK + 1), kinds=REAL) for least in (1, 2))
_SCALE, _BIAS = (
    TensorParameter("scale", "scale", optional=True, kinds=REAL),
    TensorParameter("bias", "shift", optional=True, kinds=REAL),
)
_STATISTICS = TensorParameter("mean", "mean", kinds=REAL), TensorParameter("variance", "variance", kinds=REAL)
_GROUPS, _EPS = Attribute("groups", POSITIVE), Attribute("eps", Finite(minimum=0), 1e-5)

SOFTMAX = Definition("softmax", "softmax", (_ROWS,), (AXIS,), partial(_softmax, log=False))
LOG_SOFTMAX = Definition("log_softmax", "softmax", (_ROWS,), (AXIS,), partial(_softmax, log=True))
LAYER_NORM = Definition("layer_norm", "layer_norm", (_ROWS, _SCALE, _BIAS), (AXIS, _EPS), _layer_norm)
RMS_NORM = Definition("rms_norm", "layer_norm", (_ROWS, _SCALE), (AXIS, _EPS), _rms_norm)
GROUP_NORM = Definition("group_norm", "group_norm", (_CHANNELS, _SCALE, _BIAS), (_GROUPS, _EPS), _group_norm)
BATCH_NORM = Definition("batch_norm", "batch_norm", (_CHANNELS, *_STATISTICS, _SCALE, _BIAS), (_EPS,), _batch_norm)
