"""Fast CPU primitives for NumPy arrays: JIT vector kernels behind a dispatcher that shows its work.

The names below are the public interface. The subpackages are not.
"""

from . import post
from ._functions import (
    add,
    binary,
    constant,
    conv,
    divide,
    equal,
    explain,
    gemm,
    greater,
    greater_equal,
    less,
    less_equal,
    matmul,
    maximum,
    minimum,
    multiply,
    not_equal,
    power,
    prepare,
    subtract,
)
from ._version import VERSION as __version__
from .dispatch.settings import config, implementations, set_config
from .primitives.errors import ConfigError, Error, NoImplementationError, VerificationError
from .primitives.memory import MemoryDesc

__all__ = [
    "ConfigError",
    "Error",
    "MemoryDesc",
    "NoImplementationError",
    "VerificationError",
    "__version__",
    "add",
    "binary",
    "config",
    "constant",
    "conv",
    "divide",
    "equal",
    "explain",
    "gemm",
    "greater",
    "greater_equal",
    "implementations",
    "less",
    "less_equal",
    "matmul",
    "maximum",
    "minimum",
    "multiply",
    "not_equal",
    "post",
    "power",
    "prepare",
    "set_config",
    "subtract",
]
