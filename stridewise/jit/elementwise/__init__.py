"""Element-wise work: the binary primitive, and the copies and post-ops of every other."""

from .plan import UNI

__all__ = ["UNI"]
