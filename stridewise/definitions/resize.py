"""Resampling images of one to three spatial dims to another size."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._symbolic import maximum
from ..primitives import dtypes
from ..primitives.attributes import Attribute, PerDim
from ..primitives.definition import Definition, Operand, Outline, TensorParameter, float_types
from ..primitives.errors import ArgumentError
from ..primitives.layout import memory_order
from ..primitives.memory import Dims, MemoryDesc
from ..primitives.primitive import BenchdnnDriver, LogFields, Primitive
from ..primitives.problem import Problem, Step
from ..primitives.window import IMAGE_RANKS, per_dim
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.reading.sizes import IMAGE, Sizes
from ..verbose.writing import parts, words
from .grid_sample import ALIGN_CORNERS, FARTHEST, MODE, SamplingDetails, sampling_details

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase

_SIZES = (*IMAGE, "od", "oh", "ow")
_PLACES = "places0", "places1", "places2"
LISTED = "listed"
"""The mode of `RESIZE_BY`."""


def spacing(problem: Problem, dim: int) -> tuple[int, int, int]:
    """Output i of `resize` lies at (i * a + b) / c among the inputs. These are the integers a, b and c."""
    old, new = problem.inputs[0].shape[dim], problem.dst.shape[dim]
    return (old - 1, 0, maximum(new - 1, 1)) if problem.details.align_corners else (2 * old, old - new, 2 * new)


def _outline(x: Operand, size: Dims, details: SamplingDetails, *, places: Sequence[MemoryDesc] = ()) -> Outline:
    dtype, steps = x.desc.dtype, []
    if details.mode == "nearest":
        accumulator = dtype
    elif dtypes.kind(dtype) == "f":
        accumulator = dtypes.widened(dtype)
    else:
        accumulator, steps = float_types(dtype)[1], [Step("saturate", dtype)]
    return Outline(
        [x.desc, *places],
        (*x.desc.shape[:2], *size),
        order=memory_order(x.desc),
        dtype=dtype,
        accumulator=accumulator,
        steps=steps,
        details=details,
    )


def _rule(x: Operand, size: Any, mode: str, align_corners: bool) -> Outline:
    if max(size := per_dim("size", size, x.desc.shape)) > FARTHEST:
        raise ArgumentError(f"size must be at most 2**30, not {size}")
    return _outline(x, size, sampling_details(x, mode=mode, padding="border", align_corners=align_corners))


def _rule_at(x: Operand, *rest: Any) -> Outline:
    places = [each.desc for each in rest[:-1] if each is not None]
    if len(places) != len(x.desc.shape) - 2 or any([each.dtype != dtypes.FLOAT64 for each in places]):
        raise ArgumentError(f"x of shape {x.desc.shape} needs float64 places for each spatial dim")
    details = sampling_details(x, mode=rest[-1], padding="border", align_corners=False)
    return _outline(x, tuple([each.shape[0] for each in places]), details, places=places)


def _rule_by(x: Operand, taps: Operand) -> Outline:
    if taps.desc.dtype != dtypes.FLOAT64 or taps.desc.shape[0] != 2 or not taps.desc.shape[1]:
        raise ArgumentError(f"taps must be float64 pixels and weights, not {taps.desc.dtype} {taps.desc.shape}")
    details = sampling_details(x, mode=LISTED, padding="border", align_corners=False)
    return _outline(x, taps.desc.shape[2:], details, places=[taps.desc])


def _log(problem: Problem) -> LogFields:
    (mode, _, align_corners), (images, channels, *old) = problem.details_as(SamplingDetails), problem.inputs[0].shape
    dims = zip("dhw"[-len(old) :], old, problem.dst.shape[2:])
    sizes = f"mb{images}ic{channels}" + "".join(f"_i{dim}{before}o{dim}{after}" for dim, before, after in dims)
    auxiliary = f"alg:resampling_{mode}" + " align_corners:1" * align_corners
    auxiliary += f" taps:{problem.inputs[1].shape[1]}" if mode == LISTED else ""
    return LogFields(parts.described(problem, whole=problem.own_inputs), sizes, auxiliary)


def _read(draft: Draft) -> None:
    sizes = Sizes(draft.record.sizes, _SIZES)
    size = tuple([sizes["o" + dim] for dim in sizes.spatial])
    places = {name: draft.desc(name, (length,)) for name, length in zip(_PLACES, size) if name in draft.memories}
    draft.definition, draft.out = RESIZE_AT if places else RESIZE, draft.desc("dst", sizes.image[:2] + size)
    draft.tensors = {"x": draft.desc("src", sizes.image), **places}
    if draft.out.dtype.kind in "iu" and draft.saturates:  # as oneDNN does, after the post-ops
        draft.attributes["steps"] = f"v{len(draft.entries('post-ops'))}:saturate:{words.dtype(draft.out.dtype)}"
    if "taps" in draft.memories:
        draft.definition = RESIZE_BY
        draft.tensors["taps"] = draft.desc("taps", (2, spelling.integer(draft.word("taps")), *size))
    draft.values |= {
        "size": size,
        "mode": draft.word("alg").removeprefix("resampling_"),
        "align_corners": spelling.integer(draft.auxiliary.get("align_corners", "0")),
    }


def _complete(case: "BenchdnnCase") -> None:
    case.fit_named_sizes(_SIZES)
    case.auxiliary["alg"] = case.algorithm("resampling_")


_DRIVER = BenchdnnDriver("resampling", "resampling", options={"alg": "nearest", "mb": ""}, complete=_complete)
_PRIMITIVE = Primitive("resize", log=_log, readers={"resampling": _read}, benchdnn=(_DRIVER,))
_X = TensorParameter("x", "src", IMAGE_RANKS, kinds=dtypes.REAL)

RESIZE = Definition(
    "resize",
    _PRIMITIVE,
    doc="`x` (N, C, spatial...) with the spatial dims `size`, in its own dtype. Integers are rounded and saturated.",
    tensors=(_X,),
    attributes=(Attribute("size", PerDim()), MODE, ALIGN_CORNERS),
    rule=_rule,
    positional="x size mode",
)

RESIZE_AT = Definition(
    "resize_at",
    _PRIMITIVE,
    doc="For ONNX's many conventions, and sizes that vary: a vector for each spatial dim says where its outputs lie.",
    tensors=(_X, *[TensorParameter(name, name, range(1, 2), optional=True) for name in _PLACES]),
    attributes=(MODE,),
    rule=_rule_at,
    public=False,
)

RESIZE_BY = Definition(
    "resize_by",
    _PRIMITIVE,
    doc="For any other filter, along one dim. `taps` has the pixels and then the weights, each as (taps, outputs).",
    tensors=(_X._replace(ranks=range(3, 4)), TensorParameter("taps", "taps", range(3, 4))),
    rule=_rule_by,
    public=False,
)
