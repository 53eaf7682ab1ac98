"""Attention, fused so that no more than a block of scores ever exists."""

from ..algorithm import Algorithm
from .plan import decline, plan

FLASH = Algorithm("flash", decline, plan, summed_input=2)
