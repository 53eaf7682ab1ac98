"""Layer, RMS, group and batch normalisation: each rescales x by statistics and keeps its shape."""

import re
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..primitives.attributes import POSITIVE, Attribute, Finite
from ..primitives.definition import (
    AXIS,
    DEFINITIONS,
    Definition,
    Operand,
    Outline,
    TensorParameter,
    dim_of,
    float_types,
    spread,
)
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


Details = NormDetails | GroupNormDetails | BatchNormDetails


def details_of(definition: Definition, shape: Dims, *attributes: Any) -> Details:
    """From the attributes of one of the four functions, for an x of that shape."""
    if definition is BATCH_NORM:
        return BatchNormDetails(*attributes)
    first, eps = attributes
    if definition is not GROUP_NORM:
        return NormDetails(dim_of(first, shape), eps, centred=definition is LAYER_NORM)
    if shape[1] % first:
        raise ArgumentError(f"groups={first} does not divide the channels of x of shape {shape}")
    return GroupNormDetails(first, eps)


def fitted(argument: str, desc: MemoryDesc, shape: Dims, details: Details) -> MemoryDesc:
    """A tensor such as the scale, at the rank of x."""
    if not isinstance(details, NormDetails):
        if desc.shape not in ((), (1,), shape[1:2], (1, shape[1]) + (1,) * (len(shape) - 2)):
            raise ArgumentError(
                f"{argument} of shape {desc.shape} must have an entry for each channel of x of shape {shape}"
            )
        desc = placed(desc, (1,), len(shape)) if len(desc.shape) == 1 else desc
    return spread(argument, desc, shape)


def _rule(name: str, x: Operand, *rest: Any) -> Outline:
    shape, definition, (result, accumulator) = x.desc.shape, DEFINITIONS[name], float_types(x.desc.dtype)
    inputs, steps, details = [x.desc], [], details_of(definition, shape, *rest[len(definition.tensors) - 1 :])
    for tensor, operand in zip(definition.tensors[1:], rest):
        if operand is None:
            continue
        if tensor.name in _STEPS:
            steps.append(Step(_STEPS[tensor.name], accumulator, operand=len(inputs), operand_dtype=accumulator))
        inputs.append(fitted(tensor.name, operand.used_as(accumulator), shape, details))
    return Outline(
        inputs, shape, order=memory_order(x.desc), dtype=result, accumulator=accumulator, steps=steps, details=details
    )


def _flags(problem: Problem) -> str:
    return "flags:" + "".join(flag for role, flag in zip(("mean", "scale", "shift"), "GCH") if role in problem.roles)


def _log_layer_norm(problem: Problem) -> LogFields:
    axis, eps, centred = problem.details_as(NormDetails)
    flags, attributes = _flags(problem) + "M" * (not centred), {"axis": [str(axis)], "eps": [words.number(eps)]}
    return LogFields(parts.described(problem), parts.shapes(problem.dst), auxiliary=flags, attributes=attributes)


def channel_sizes(shape: Dims) -> str:
    images, channels, *pixels = shape
    if len(pixels) > 3:  # more dims than oneDNN has letters for
        return f"mb{images}ic{channels}_{words.dims(tuple(pixels))}"
    return f"mb{images}ic{channels}" + "".join(f"i{dim}{size}" for dim, size in zip("dhw"[3 - len(pixels) :], pixels))


def _log_channel_norm(problem: Problem) -> LogFields:
    details = problem.details
    sizes = (f"g{details.groups}" if isinstance(details, GroupNormDetails) else "") + channel_sizes(problem.dst.shape)
    return LogFields(
        parts.described(problem), sizes, auxiliary=_flags(problem), attributes={"eps": [words.number(details.eps)]}
    )


def parameter_desc(draft: Draft, role: str, shape: Dims, *, per_channel: bool) -> MemoryDesc:
    """Unless the line has a mask for it, it runs along the channels, or else along the last dim."""
    memory, dim = draft.memories.get(role, Memory("f32")), 1 if per_channel else max(0, len(shape) - 1)
    desc = (Memory(memory.type, mask=1 << dim) if memory.mask is None else memory).broadcast_to(shape)
    return MemoryDesc(desc.shape[1:2], desc.dtype, desc.strides[1:2]) if per_channel else desc


def _read_tensors(draft: Draft, definition: Definition, shape: Dims) -> None:
    """The flags tell which other tensors there are."""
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
            per_channel = definition in (GROUP_NORM, BATCH_NORM)
            draft.tensors[tensor.name] = parameter_desc(draft, tensor.role, shape, per_channel=per_channel)


def _read_layer_norm(draft: Draft) -> None:
    definition = RMS_NORM if "m" in draft.word("flags") else LAYER_NORM
    _read_tensors(draft, definition, *draft.shapes(1))


def channel_shape(draft: Draft, grouped: bool) -> Dims:
    """That of x. Also sets the groups."""
    named, _, further = draft.record.sizes.rpartition("_")
    if not further[:1].isdigit():  # only ranks above 5 end in plain dims
        named, further = draft.record.sizes, ""
    sizes = Sizes(named, ("g",) * grouped + IMAGE)
    draft.values["groups"] = sizes["g"]
    return sizes.image + (spelling.dims(further) if further else ())


def _read_channel_norm(draft: Draft, grouped: bool = False) -> None:
    _read_tensors(draft, GROUP_NORM if grouped else BATCH_NORM, channel_shape(draft, grouped))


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
    if not grouped and "flags" not in case.given and case.options.get("dir", "fwd_i").lower() in ("fwd_i", "fwd_b"):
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
    rule=partial(_rule, "layer_norm"),
)

RMS_NORM = Definition(
    "rms_norm",
    _OVER_LAST_DIMS,
    doc="`x / sqrt(mean(x**2) + eps) * scale`, with the mean over all dims from `axis` on.",
    tensors=(_ROWS, _SCALE),
    attributes=(AXIS, _EPS),
    rule=partial(_rule, "rms_norm"),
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
    rule=partial(_rule, "group_norm"),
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
    rule=partial(_rule, "batch_norm"),
)
