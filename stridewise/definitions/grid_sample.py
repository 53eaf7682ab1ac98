"""Reading images of one to three spatial dims at the places that a grid gives, as PyTorch's `grid_sample` does."""

from typing import NamedTuple

from ..primitives import dtypes
from ..primitives.attributes import FLAG, Attribute, OneOf
from ..primitives.definition import Definition, Operand, Outline, TensorParameter, float_types
from ..primitives.dtypes import DType
from ..primitives.errors import ArgumentError
from ..primitives.layout import memory_order
from ..primitives.primitive import LogFields, Primitive
from ..primitives.problem import Problem
from ..primitives.window import IMAGE_RANKS
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
"""By mode: how many pixels along each dim make one sample."""
CUBIC_COEFFICIENT = -0.75
"""That of PyTorch and OpenCV."""
FARTHEST = 2**30
"""In pixels. A place beyond it is moved there, and NaN to minus that. No spatial dim may be longer."""
_PYTORCH_MODES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}

MODE = Attribute("mode", OneOf([*TAPS, *_PYTORCH_MODES]), "linear")
ALIGN_CORNERS = Attribute("align_corners", FLAG, False)


class SamplingDetails(NamedTuple):
    mode: str
    """A key of `TAPS`."""
    padding: str
    align_corners: bool


def sampling_details(x: Operand, *, mode: str, padding: str, align_corners: bool) -> SamplingDetails:
    if any([not 0 < size <= FARTHEST for size in x.desc.shape[2:]]):
        raise ArgumentError(f"x of shape {x.desc.shape} must have 1 to 2**30 pixels along each spatial dim")
    return SamplingDetails(_PYTORCH_MODES.get(mode, mode), padding, align_corners)


def place_dtype(problem: Problem) -> DType:
    """The type in which the grid's values become places, counted in pixels."""
    return dtypes.FLOAT64 if dtypes.FLOAT64 in (problem.inputs[1].dtype, problem.accumulator) else dtypes.FLOAT32


def _rule(x: Operand, grid: Operand, mode: str, padding_mode: str, align_corners: bool) -> Outline:
    image, points = x.desc.shape, grid.desc.shape
    if len(points) != len(image) or (points[0], points[-1]) != (image[0], len(image) - 2):
        wanted = ", ".join(map(str, [image[0], *"DHW"[2 - len(image) :], len(image) - 2]))
        raise ArgumentError(f"grid has shape {points}, but x of shape {image} needs one of shape ({wanted})")
    result, accumulator = float_types(x.desc.dtype)
    return Outline(
        [x.desc, grid.desc],
        (*image[:2], *points[1:-1]),
        order=memory_order(x.desc),
        dtype=result,
        accumulator=accumulator,
        steps=[],
        details=sampling_details(x, mode=mode, padding=padding_mode, align_corners=align_corners),
    )


def _log(problem: Problem) -> LogFields:
    mode, padding, align_corners = problem.details_as(SamplingDetails)
    auxiliary = f"alg:{mode} padding:{padding} align_corners:{align_corners:d}"
    return LogFields(parts.described(problem, whole=2), parts.shapes(*problem.inputs[:2]), auxiliary)


def _read(draft: Draft) -> None:
    image, points = draft.shapes(2)
    draft.definition, draft.out = GRID_SAMPLE, draft.desc("dst", (*image[:2], *points[1:-1]))
    draft.tensors = {"x": draft.desc("src", image), "grid": draft.desc("grid", points)}
    draft.values |= {
        "mode": draft.auxiliary.get("alg", "linear"),
        "padding_mode": draft.auxiliary.get("padding", "zeros"),
        "align_corners": spelling.integer(draft.auxiliary.get("align_corners", "0")),
    }


GRID_SAMPLE = Definition(
    "grid_sample",
    Primitive("grid_sample", log=_log, readers={"grid_sample": _read}),
    doc="`x` (N, C, spatial...) at the points of `grid` (N, outputs..., dims), each (x, y, z) from -1 to 1.",
    tensors=(
        TensorParameter("x", "src", IMAGE_RANKS, kinds=dtypes.REAL),
        TensorParameter("grid", "grid", IMAGE_RANKS, kinds=dtypes.REAL),
    ),
    attributes=(MODE, Attribute("padding_mode", OneOf(["zeros", "border", "reflection"]), "zeros"), ALIGN_CORNERS),
    rule=_rule,
)
