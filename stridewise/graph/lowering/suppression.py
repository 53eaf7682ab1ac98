"""NonMaxSuppression. `partitioning/simplify.py` splits it into the primitive, and a listing whose shape varies."""

from typing import Any

import numpy as np

from ...definitions.nms import MOST_BOXES, NMS
from ...primitives import dtypes
from ..expressions.calls import call, cast
from ..expressions.tensors import Tensor, known
from ..expressions.views import reshape
from ..model import KEPT_BOXES, LISTED_BOXES, GraphError
from .registry import lowers

_WHY = "the shapes that NonMaxSuppression gives depend on data"


def _number(given: Tensor, name: str, dtype: dtypes.DType) -> Tensor:
    if given.size != 1:
        raise GraphError(f"{name} must be one number, not of shape {given.shape}")
    return cast(reshape(given, ()), dtype)


@lowers(KEPT_BOXES)
def _kept_boxes(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    floor: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    dtype = dtypes.FLOAT64 if dtypes.FLOAT64 in (boxes.dtype, scores.dtype) else dtypes.FLOAT32
    most = _number(most or known(0), "max_output_boxes_per_class", dtypes.INT64)
    overlap = _number(overlap or known(0), "iou_threshold", dtype)
    floor = floor and _number(floor, "score_threshold", dtype)
    room = MOST_BOXES if most.value is None else min(max(most.scalar, 0), MOST_BOXES)
    return call(NMS, cast(boxes, dtype), cast(scores, dtype), most, overlap, floor, room=room, centred=center_point_box)


@lowers(LISTED_BOXES, on_arrays=True, why=_WHY)
def _listed_boxes(kept: np.ndarray) -> np.ndarray:
    """A row (image, class, box) for each."""
    indices = kept[..., 1 : 1 + kept[..., 0].max(initial=0)]
    places = (indices >= 0).nonzero()
    listed = np.empty((len(places[0]), 3), np.int64)
    listed[:, 0], listed[:, 1], listed[:, 2] = places[0], places[1], indices[places]
    return listed


@lowers("NonMaxSuppression", on_arrays=True, passes_on=_kept_boxes)
def _of_constants(boxes: np.ndarray, scores: np.ndarray, *limits: Any, **attributes: Any) -> np.ndarray:
    """A node that reads only constants is folded before it would be split."""
    tensors: list[Any] = [None if each is None else known(each) for each in (boxes, scores, *limits)]
    return _listed_boxes(_kept_boxes(*tensors, **attributes).value)
