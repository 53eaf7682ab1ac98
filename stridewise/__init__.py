"""Fast CPU primitives for NumPy arrays: JIT vector kernels behind a dispatcher that shows its work.

The names in `__all__` are the public interface. Of the subpackages, only `backward`, `onnx` and `torch` are public.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import _numba
from . import backward as backward
from . import post as post
from ._functions import generated as _generated
from ._functions.correlation import correlate as correlate
from ._functions.general import constant as constant
from ._functions.general import eltwise as eltwise
from ._functions.general import explain as explain
from ._functions.general import prepare as prepare
from ._functions.general import register as register
from ._functions.general import top_k as top_k
from ._functions.generated import *  # noqa: F403
from ._functions.recurrences import gru as gru
from ._functions.recurrences import lstm as lstm
from ._functions.recurrences import rnn as rnn
from ._schema import schema as schema
from ._tracing.compiled import compile as compile
from ._tracing.einsum import einsum as einsum
from ._version import VERSION as _VERSION
from .dispatch.settings import config as config
from .dispatch.settings import implementations as implementations
from .dispatch.settings import set_config as set_config
from .graph.builder import Graph as Graph
from .primitives.errors import ConfigError as ConfigError
from .primitives.errors import Error as Error
from .primitives.errors import NoImplementationError as NoImplementationError
from .primitives.errors import VerificationError as VerificationError
from .primitives.memory import MemoryDesc as MemoryDesc
from .primitives.quantized import Quantized as Quantized

__version__ = _VERSION

if not _TYPE_CHECKING:  # which cannot follow a computed list, and goes by the imports
    __all__ = [
        "ConfigError", "Error", "Graph", "MemoryDesc", "NoImplementationError", "Quantized", "VerificationError",
        "__version__", "backward", "compile", "config", "constant", "correlate", "einsum", "eltwise", "explain",
        "gru", "implementations", "lstm", "post", "prepare", "register", "rnn", "schema", "set_config", "top_k",
        *_generated.__all__,
    ]  # fmt: skip

_numba.register_from_checkout()
