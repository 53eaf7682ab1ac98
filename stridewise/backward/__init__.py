"""Backward passes. Each function takes `grad`, the gradient of a forward function's result, and gives its inputs'.

Those with one result are primitives, like the functions of `stridewise`. The others call several primitives.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._attention import attention as attention
from ._conv import conv as conv
from ._conv import conv_transpose as conv_transpose
from ._generated import *  # noqa: F403
from ._normalization import batch_norm as batch_norm
from ._normalization import group_norm as group_norm
from ._normalization import layer_norm as layer_norm
from ._normalization import rms_norm as rms_norm

if not _TYPE_CHECKING:  # which cannot follow a computed list, and goes by the imports
    __all__ = sorted(name for name in globals() if not name.startswith("_"))
