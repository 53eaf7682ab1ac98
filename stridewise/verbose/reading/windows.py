"""Reads the geometry of the primitives that move a window."""

from ...primitives.errors import ArgumentError
from ...primitives.memory import Dims, MemoryDesc
from . import spelling
from .draft import Draft
from .sizes import Geometry


def crop(draft: Draft, window: Geometry) -> Geometry:
    """Negative padding leaves a border of the image `x` unread, so `x` becomes a view of the rest.

    Returns the geometry over that view. Fewer unread elements at the end than a stride need no cropping.
    """
    if draft.record.ours:
        return window
    front = [max(0, -before) for before in window.before]
    back = [-needed if needed <= -stride else 0 for needed, stride in zip(window.needed, window.stride)]
    if not any(front + back):
        return window
    x = draft.tensors["x"]
    kept = [size - first - last for size, first, last in zip(x.shape[2:], front, back)]
    if min(kept) < 1:
        raise ArgumentError("the windows lie outside the image")
    draft.tensors["x"] = MemoryDesc((*x.shape[:2], *kept), x.dtype, x.strides)
    return window._replace(
        before=tuple([max(0, before) for before in window.before]),
        needed=tuple([needed + last for needed, last in zip(window.needed, back)]),
    )


def set_window(draft: Draft, window: Geometry) -> None:
    """Sets the attributes `stride`, `dilation` and `padding`."""
    if "padding-after" in draft.attributes:
        after = spelling.dims(draft.attributes["padding-after"])
    else:
        after = window.before if draft.record.ours else _trailing(window)
    if len(after) != len(window.before):
        raise ArgumentError(f"attr-padding-after must have {len(window.before)} entries")
    # An empty result can only come from an empty input with "same" padding.
    padding = "same" if 0 in window.outputs else list(zip(window.before, after))
    draft.values |= {"stride": window.stride, "dilation": window.dilation, "padding": padding}


def _trailing(window: Geometry) -> Dims:
    """oneDNN logs no trailing padding. Takes the leading one if it gives as many outputs, else the least that does."""
    dims = list(zip(window.before, window.needed, window.stride))
    if any(before < 0 or needed <= -stride for before, needed, stride in dims):
        raise ArgumentError("the sizes imply negative padding of the result, which stridewise does not have")
    return tuple([before if 0 <= before - needed < stride else max(0, needed) for before, needed, stride in dims])
