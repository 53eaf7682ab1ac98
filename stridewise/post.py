"""Post-ops: operations fused into a primitive, as in `post_ops=[post.add(residual), post.relu()]`.

They run in order on the result before it is stored. The running value is the left operand unless `reverse=True`.
A post-op's tensor broadcasts to the result, never enlarges it, and promotes types only as a Python scalar would.
"""

from ._functions import making as _making

# Type checkers read post.pyi, which `python run.py regenerate` writes.
globals().update(_making.POST_OP_FUNCTIONS)
__all__ = sorted(_making.POST_OP_FUNCTIONS)
