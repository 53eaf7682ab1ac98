"""Layer, RMS, group and batch normalisation: each rescales x by statistics and keeps its shape."""

import re
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ..primitives.attributes import POSITIVE, Attribute, Finite
from ..primitives.definition import AXIS, Definition, Operand, Outline, TensorParameter, dim_of, float_types, spread
from ..primitives.dtypes import REAL
from ..primitives.errors import ArgumentError
from ..primitives.layout import memory_order
from ..primitives.memory import Dims, MemoryDesc, placed
from ..primitives.primitive import BenchdnnDriver, InPlace, LogFields, Primitive
from ..primitives.problem import Problem, Step
from ..primitives.tensors import MAX_RANK
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.reading.sizes import IMAGE, Sizes
from ..verbose.reading.spelling import Memory
from ..verbose.writing import parts, words

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase

_STEPS = {"scale": "multiply", "bias": "add"}


class NormDetails(NamedTuple):
    """Over all dims from `axis` on. RMS normalisation is not `centred`."""

    axis: int
    eps: float
    centred: bool


class GroupNormDetails(NamedTuple):
    groups: int
    eps: float


class BatchNormDetails(NamedTuple):
    eps: float


def _outline(
    x: Operand, details: NormDetails | GroupNormDetails | BatchNormDetails, **others: Operand | None
) -> Outline:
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
            steps.append(Step(_STEPS[argument], accumulator, operand=len(inputs), operand_dtype=accumulator))
        inputs.append(spread(argument, desc, shape))
    return Outline(
        inputs, shape, order=memory_order(x.desc), dtype=result, accumulator=accumulator, steps=steps, details=details
    )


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


def _flags(problem: Problem) -> str:
    return "flags:" + "".join(flag for role, flag in zip(("mean", "scale", "shift"), "GCH") if role in problem.roles)


def _log_layer_norm(problem: Problem) -> LogFields:
    axis, eps, centred = problem.details_as(NormDetails)
    flags, attributes = _flags(problem) + "M" * (not centred), {"axis": [str(axis)], "eps": [words.number(eps)]}
    return LogFields(parts.described(problem), parts.shapes(problem.dst), auxiliary=flags, attributes=attributes)


def _log_channel_norm(problem: Problem) -> LogFields:
    details, (images, channels, *pixels) = problem.details, problem.dst.shape
    sizes = (f"g{details.groups}" if isinstance(details, GroupNormDetails) else "") + f"mb{images}ic{channels}"
    if len(pixels) > 3:  # more dims than oneDNN has letters for
        sizes += f"_{words.dims(tuple(pixels))}"
    else:
        sizes += "".join(f"i{letter}{size}" for letter, size in zip("dhw"[3 - len(pixels) :], pixels))
    return LogFields(
        parts.described(problem), sizes, auxiliary=_flags(problem), attributes={"eps": [words.number(details.eps)]}
    )


def _read_tensors(draft: Draft, definition: Definition, shape: Dims, *, dim: int) -> None:
    """The flags tell which other tensors there are. Unless the line has masks for them, they run along `dim`."""
    flags = draft.word("flags").replace("s", "ch")
    if definition is BATCH_NORM and set(flags) & set("ar"):  # R fuses a ReLU, and A a sum before it
        draft.attributes["post-ops"] = "+".join(["sum"] * ("a" in flags) + ["eltwise_relu", *draft.entries("post-ops")])
    if set(flags) - set("gchar" if definition is BATCH_NORM else "gchm" if definition is RMS_NORM else "gch"):
        raise ArgumentError(f"stridewise has no {draft.record.primitive} with the flags {flags.upper()}")
    if ("g" in flags) != (definition is BATCH_NORM):
        raise ArgumentError(
            f"stridewise has no {draft.record.primitive} with{'' if 'g' in flags else 'out'} given means"
        )
    draft.set_unary(definition, shape)
    draft.take_numbers(eps="eps", axis="axis")
    if "h" in flags and definition is RMS_NORM:
        raise ArgumentError("stridewise has no RMS normalisation with a shift")
    for tensor in definition.tensors[1:]:
        if {"scale": "c", "shift": "h"}.get(tensor.role, "g") in flags:
            memory = draft.memories.get(tensor.role, Memory("f32"))
            desc = (Memory(memory.type, mask=1 << dim) if memory.mask is None else memory).broadcast_to(shape)
            per_channel = definition in (GROUP_NORM, BATCH_NORM)
            draft.tensors[tensor.name] = (
                MemoryDesc(desc.shape[1:2], desc.dtype, desc.strides[1:2]) if per_channel else desc
            )


def _read_layer_norm(draft: Draft) -> None:
    definition = RMS_NORM if "m" in draft.word("flags") else LAYER_NORM
    (shape,) = draft.shapes(1)
    _read_tensors(draft, definition, shape, dim=max(0, len(shape) - 1))


def _read_channel_norm(draft: Draft, grouped: bool = False) -> None:
    named, _, further = draft.record.sizes.rpartition("_")
    if not further[:1].isdigit():  # only ranks above 5 end in plain dims
        named, further = draft.record.sizes, ""
    sizes = Sizes(named, ("g",) * grouped + IMAGE)
    draft.values["groups"] = sizes["g"]
    shape = sizes.image + (spelling.dims(further) if further else ())
    _read_tensors(draft, GROUP_NORM if grouped else BATCH_NORM, shape, dim=1)


def _complete_layer_norm(case: "BenchdnnCase", flags: str = "") -> None:
    (shape,) = case.fit_shapes(1)
    case.auxiliary["flags"] = case.options.get("flags", "") + flags
    case.policies["binary"] = {"per_oc": 1 << len(shape) - 1}
    for argument in ("scale", "shift"):
        case.add_tensor(argument, case.options["ss-dt"])


def _complete_channel_norm(case: "BenchdnnCase", grouped: bool = False) -> None:
    if eps := re.search(r"eps([0-9.]+(?:e[-+]?[0-9]+)?)_*", case.sizes):
        case.attributes["eps"], case.sizes = eps[1], case.sizes.replace(eps[0], "")
    case.fit_named_sizes(("g",) * grouped + IMAGE)
    case.auxiliary["flags"] = case.options.get("flags", "")
    if not grouped and "flags" not in case.given:
        case.auxiliary["flags"] = "G"
        case.notes.append("the statistics are given, as with --flags=G, where benchdnn's default is to compute them")


_layer_driver = partial(BenchdnnDriver, logged_name="layer_normalization", options={"flags": "", "ss-dt": "f32"})
_channel_driver = partial(BenchdnnDriver, options={"flags": "", "mb": ""})

_ROWS, _CHANNELS = (TensorParameter("x", "src", range(least, MAX_RANK + 1), kinds=REAL) for least in (1, 2))
_SCALE, _BIAS = (
    TensorParameter("scale", "scale", optional=True, kinds=REAL),
    TensorParameter("bias", "shift", optional=True, kinds=REAL),
)
_STATISTICS = TensorParameter("mean", "mean", kinds=REAL), TensorParameter("variance", "variance", kinds=REAL)
_GROUPS, _EPS = Attribute("groups", POSITIVE), Attribute("eps", Finite(minimum=0), 1e-5)
_OVER_LAST_DIMS = Primitive(
    "layer_norm",
    log=_log_layer_norm,
    readers={"layer_normalization": _read_layer_norm},
    benchdnn=(
        _layer_driver("lnorm", complete=_complete_layer_norm),
        _layer_driver("rms_norm", complete=partial(_complete_layer_norm, flags="M")),
    ),
    log_attributes=("axis", "eps"),
    in_place=InPlace.FIRST,
)

LAYER_NORM = Definition(
    "layer_norm",
    _OVER_LAST_DIMS,
    doc="`(x - mean) / sqrt(variance + eps) * scale + bias`, with the statistics over all dims from `axis` on.",
    tensors=(_ROWS, _SCALE, _BIAS),
    attributes=(AXIS, _EPS),
    rule=_layer_norm,
)

RMS_NORM = Definition(
    "rms_norm",
    _OVER_LAST_DIMS,
    doc="`x / sqrt(mean(x**2) + eps) * scale`, with the mean over all dims from `axis` on.",
    tensors=(_ROWS, _SCALE),
    attributes=(AXIS, _EPS),
    rule=_rms_norm,
)

GROUP_NORM = Definition(
    "group_norm",
    Primitive(
        "group_norm",
        log=_log_channel_norm,
        readers={"group_normalization": partial(_read_channel_norm, grouped=True)},
        benchdnn=(
            _channel_driver("gnorm", "group_normalization", complete=partial(_complete_channel_norm, grouped=True)),
        ),
        log_attributes=("eps",),
        in_place=InPlace.FIRST,
    ),
    doc="Normalises each group of channels of each item of `x` (N, C, ...). `scale` and `bias` are per channel.",
    tensors=(_CHANNELS, _SCALE, _BIAS),
    attributes=(_GROUPS, _EPS),
    rule=_group_norm,
)

BATCH_NORM = Definition(
    "batch_norm",
    Primitive(
        "batch_norm",
        log=_log_channel_norm,
        readers={"batch_normalization": _read_channel_norm},
        benchdnn=(_channel_driver("bnorm", "batch_normalization", complete=_complete_channel_norm),),
        positive_roles=("variance",),
        log_attributes=("eps",),
        in_place=InPlace.ANY,
    ),
    doc="`(x - mean) / sqrt(variance + eps) * scale + bias` for `x` (N, C, ...). The other tensors are per channel.",
    tensors=(_CHANNELS, *_STATISTICS, _SCALE, _BIAS),
    attributes=(_EPS,),
    rule=_batch_norm,
)
