"""ONNX's RoiAlign: each box is cut into bins, and each bin pools a grid of linear samples. Only graphs call it."""

import sys
from typing import Any, NamedTuple

from .._symbolic import maximum
from ..primitives import dtypes
from ..primitives.attributes import FLAG, NATURAL, POSITIVE, Attribute, Finite, OneOf
from ..primitives.definition import Definition, Operand, Outline, TensorParameter, float_types
from ..primitives.errors import ArgumentError, IndexRangeError
from ..primitives.layout import memory_order
from ..primitives.primitive import Limit, LogFields, Primitive
from ..primitives.problem import Problem
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts, words

FARTHEST_CORNER = 2**21
"""In pixels, if a box's size decides its number of samples. Up to here, float32 places them to within a pixel."""
MOST_SAMPLES = 1024
"""Along each side of a bin, if their number is given."""


class RoiAlignDetails(NamedTuple):
    largest: bool
    """Whether a bin gives the largest of its weighted pixels, as in ONNX Runtime, or the mean of its samples."""
    samples: int
    """Along each side of a bin. With 0, as many as it is pixels long."""
    half_pixel: bool
    """Whether pixels are centred on halves. If not, a box is at least one pixel long."""
    scale: float


def _rule(x: Operand, boxes: Operand, images: Operand, height: int, width: int, mode: str, *rest: Any) -> Outline:
    shape, (count,), details = x.desc.shape, images.desc.shape, RoiAlignDetails(mode == "max", *rest)
    if boxes.desc.shape != (count, 4):
        raise ArgumentError(f"{count} batch indices need boxes of shape ({count}, 4), not {boxes.desc.shape}")
    if any([not 0 < size <= FARTHEST_CORNER for size in shape[2:]]):
        raise ArgumentError(f"x of shape {shape} must have 1 to 2**21 pixels along each spatial dim")
    if details.samples > MOST_SAMPLES:
        raise ArgumentError(f"the sampling ratio must be at most {MOST_SAMPLES}, not {details.samples}")
    result, accumulator = float_types(x.desc.dtype)
    return Outline(
        [x.desc, boxes.desc, images.desc],
        (count, shape[1], height, width),
        order=memory_order(x.desc),
        dtype=result,
        accumulator=accumulator,
        steps=[],
        details=details,
    )


def _limits(problem: Problem) -> list[Limit]:
    (_, samples, _, scale), batch = problem.details_as(RoiAlignDetails), problem.inputs[0].shape[0]
    farthest = sys.float_info.max if samples else FARTHEST_CORNER / maximum(scale, -scale, 1e-30)

    def wild_box(corner: float) -> Exception:
        reach = "" if samples else ", and within 2**21 pixels of the image if there is no sampling ratio"
        return ArgumentError(f"a box has the coordinate {corner:g}, but all must be finite{reach}")

    def wild_index(index: int) -> Exception:
        return IndexRangeError(f"a box is in image {index} of {batch}")

    return [Limit(1, low=-farthest, high=farthest, error=wild_box), Limit(2, low=0, high=batch - 1, error=wild_index)]


def _log(problem: Problem) -> LogFields:
    largest, samples, half_pixel, scale = problem.details_as(RoiAlignDetails)
    auxiliary = f"alg:{'max' if largest else 'avg'} samples:{samples} half_pixel:{half_pixel:d}"
    sizes = parts.shapes(problem.inputs[0], problem.dst)
    return LogFields(parts.described(problem, whole=3), sizes, f"{auxiliary} scale:{words.number(scale)}")


def _read(draft: Draft) -> None:
    image, result = draft.shapes(2)
    shapes = image, (*result[:1], 4), result[:1]
    draft.definition, draft.out = ROI_ALIGN, draft.desc("dst", result)
    draft.tensors = {each.name: draft.desc(each.role, shape) for each, shape in zip(ROI_ALIGN.tensors, shapes)}
    draft.values |= {name: spelling.integer(draft.word(name)) for name in ("samples", "half_pixel")}
    draft.values |= dict(zip(("height", "width"), result[2:]), mode=draft.word("alg"))
    draft.values["scale"] = spelling.number(draft.word("scale"))


ROI_ALIGN = Definition(
    "roi_align",
    Primitive("roi_align", log=_log, readers={"roi_align": _read}, limits=_limits, public=False),
    doc="A box is (x1, y1, x2, y2) in one of the images, and `scale` turns those into pixels.",
    tensors=(
        TensorParameter("x", "src", range(4, 5), kinds=dtypes.REAL),
        TensorParameter("boxes", "boxes", range(2, 3), kinds=dtypes.REAL),
        TensorParameter("images", "indices", range(1, 2), kinds=dtypes.INTEGER),
    ),
    attributes=(
        Attribute("height", POSITIVE),
        Attribute("width", POSITIVE),
        Attribute("mode", OneOf(["avg", "max"]), "avg"),
        Attribute("samples", NATURAL, 0),
        Attribute("half_pixel", FLAG, True),
        Attribute("scale", Finite(), 1.0),
    ),
    rule=_rule,
)
