"""Reads the geometry of the primitives that move a window."""

from ...primitives.errors import ArgumentError
from ...primitives.memory import Dims
from . import spelling
from .draft import Draft
from .sizes import Geometry


def set_window(draft: Draft, window: Geometry) -> None:
    """Sets the attributes `stride`, `dilation` and `padding`."""
    if "padding-after" in draft.attributes:
        after = spelling.dims(draft.attributes["padding-after"])
    else:
        after = window.before if draft.record.ours else _trailing(window)
    if len(after) != len(window.before):
        raise ArgumentError(f"attr-padding-after must have {len(window.before)} entries")
    # Only "same" gives an empty result, for an empty input.
    padding = "same" if 0 in window.outputs else list(zip(window.before, after))
    draft.values |= {"stride": window.stride, "dilation": window.dilation, "padding": padding}


def _trailing(window: Geometry) -> Dims:
    """The leading padding where that gives the right number of outputs, and else the least that does."""
    dims = list(zip(window.before, window.needed, window.stride))
    if any(before < 0 or needed <= -stride for before, needed, stride in dims):
        raise ArgumentError("the sizes imply negative padding, which stridewise does not have")
    return tuple([before if 0 <= before - needed < stride else max(0, needed) for before, needed, stride in dims])
