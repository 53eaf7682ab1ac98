"""The algorithms of max and average pooling."""

from ..algorithm import Algorithm
from ..elementwise.plan import decline
from . import backward, costs, separable, uni

UNI = Algorithm("uni", decline, uni.plan)
SEPARABLE = Algorithm("separable", separable.decline, separable.plan, rival=UNI, defer=costs.defer)
BACKWARD = Algorithm("uni", decline, backward.plan)
