"""Lets calls on PyTorch's tensors take the shortcuts of calls on arrays."""

import sys
from collections.abc import Sequence
from typing import Any

from ..jit.runtime.openmp import share_threads
from ..primitives.errors import ArgumentTypeError
from ..primitives.pytorch import arrays_for_one_call


def unwrapped(arguments: Sequence[Any]) -> list[Any] | None:
    """An entry's arguments with arrays for tensors. None if there is no tensor, or one that must be refused."""
    torch = sys.modules.get("torch")
    if not hasattr(torch, "Tensor"):
        return None
    try:
        arrays = arrays_for_one_call(torch, arguments)
    except ArgumentTypeError:
        return None
    if arrays:
        share_threads()
    return arrays
