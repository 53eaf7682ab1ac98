"""Primitives whose outputs are weighted sums of a few inputs, which a table names: `grid_sample`, `resize`, `take`.

`table.py` has the kernel that fills such a table, and `reading.py` those that follow one.
"""

from ..algorithm import Algorithm
from ..elementwise.plan import decline
from .plan import plan_grid_sample, plan_resize
from .take import plan_take

GRID_SAMPLE = Algorithm("uni", decline, plan_grid_sample)
RESIZE = Algorithm("uni", decline, plan_resize)
TAKE = Algorithm("uni", decline, plan_take)
