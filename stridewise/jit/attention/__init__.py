"""Attention, fused so that no more than a block of scores ever exists."""

from ..algorithm import Algorithm, rounding
from . import backward
from .plan import decline, decline_rounded, defer_rounded, plan

FLASH = Algorithm("flash", decline, plan, summed_input=2)
FLASH_INT16 = rounding(FLASH, "int16", decline=decline_rounded, defer=defer_rounded)
FLASH_BACKWARD = Algorithm("flash", backward.decline, backward.plan)
