"""Primitives whose outputs are weighted sums of a few inputs, which a table names.

For `grid_sample` and `resize`, `table.py` has the kernels that fill such a table, and `reading.py` those that follow
one. `bins.py` has both for `roi_align`.
"""

from ..algorithm import Algorithm
from ..elementwise.plan import decline
from .plan import plan_grid_sample, plan_resize
from .roi_align import plan_roi_align

GRID_SAMPLE = Algorithm("uni", decline, plan_grid_sample)
RESIZE = Algorithm("uni", decline, plan_resize)
ROI_ALIGN = Algorithm("uni", decline, plan_roi_align)
