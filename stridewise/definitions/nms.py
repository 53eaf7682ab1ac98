"""Non-maximum suppression, as in ONNX Runtime. Only graphs call it.

For each image and class, the boxes are taken by falling score, and each is kept unless its intersection over union
with one that has been kept is above `overlap`. Of equal scores the first comes first, and NaN comes last.

How many are kept depends on the data, so a row of the result has that count, then their indices, and then -1.
"""

from typing import NamedTuple

from .._symbolic import minimum
from ..primitives import dtypes
from ..primitives.attributes import FLAG, NATURAL, Attribute
from ..primitives.definition import Definition, Operand, Outline, TensorParameter
from ..primitives.errors import ArgumentError, ArgumentTypeError
from ..primitives.primitive import Limit, LogFields, Primitive
from ..primitives.problem import Problem
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts

MOST_BOXES = 2**31 - 1


class NmsDetails(NamedTuple):
    centred: bool
    """Whether a box is its centre and its sides, or two opposite corners."""


def _rule(
    boxes: Operand, scores: Operand, most: Operand, overlap: Operand, floor: Operand | None, room: int, centred: bool
) -> Outline:
    inputs, (batch, classes, count) = [x.desc for x in (boxes, scores, most, overlap, floor) if x], scores.desc.shape
    if boxes.desc.shape != (batch, count, 4):
        raise ArgumentError(f"boxes of shape {boxes.desc.shape} do not fit scores of shape {scores.desc.shape}")
    if count > MOST_BOXES:
        raise ArgumentError(f"there must be fewer than 2**31 boxes, not {count}")
    types = {each.dtype for each in (*inputs[:2], *inputs[3:])}
    if types not in ({dtypes.FLOAT32}, {dtypes.FLOAT64}) or most.desc.dtype != dtypes.INT64:
        raise ArgumentTypeError("most must be int64, and the other tensors all float32 or all float64")
    shape, dtype = (batch, classes, 1 + minimum(room, count)), dtypes.INT32
    return Outline(inputs, shape, order=None, dtype=dtype, accumulator=dtype, steps=[], details=NmsDetails(centred))


def _wild_overlap(overlap: float) -> Exception:
    return ArgumentError(f"the threshold for intersection over union must be from 0 to 1, not {overlap:g}")


def _log(problem: Problem) -> LogFields:
    auxiliary = f"room:{problem.dst.shape[2] - 1} centred:{problem.details.centred:d}"
    return LogFields(parts.described(problem, whole=2), parts.shapes(*problem.inputs[:2]), auxiliary)


def _read(draft: Draft) -> None:
    shapes = *draft.shapes(2), (), (), ()
    draft.values |= {name: spelling.integer(draft.word(name)) for name in ("room", "centred")}
    draft.definition = NMS
    draft.out = draft.desc("dst", (*shapes[1][:2], 1 + NATURAL.parse(draft.values["room"], "room")))
    given = [each for each in NMS.tensors if not each.optional or each.role in draft.memories]
    draft.tensors = {each.name: draft.desc(each.role, shape) for each, shape in zip(given, shapes)}


NMS = Definition(
    "nms",
    Primitive(
        "nms",
        log=_log,
        readers={"nms": _read},
        limits=lambda problem: [Limit(3, low=0.0, high=1.0, error=_wild_overlap)],
        public=False,
    ),
    doc="Keeps no more than `most` or `room` boxes for each image and class, and only those that score above `floor`.",
    tensors=(
        TensorParameter("boxes", "src", range(3, 4)),
        TensorParameter("scores", "scores", range(3, 4)),
        TensorParameter("most", "most", range(1)),
        TensorParameter("overlap", "overlap", range(1)),
        TensorParameter("floor", "floor", range(1), optional=True),
    ),
    attributes=(Attribute("room", NATURAL, MOST_BOXES), Attribute("centred", FLAG, False)),
    rule=_rule,
)
