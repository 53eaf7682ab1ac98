"""Pickles an engine with its plans, programs and packed weights, for a process with the same library and CPU.

These are not the pickles that users make, which hold only the model and stay valid. Arrays are left out, to be mapped.
"""

import gc
import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._mapped import owner_of
from ..._symbolic import Formula
from ...primitives import dtypes, memory
from ...primitives.definition import DEFINITIONS, Definition
from ...primitives.memory import MemoryDesc
from ...primitives.tensors import Constant
from ..expressions.tensors import Tensor, folded_from, known
from ..model import Node

Storing = Callable[[np.ndarray], tuple[str, int]]
"""Takes an array that is no view, and gives the name of the file that is to hold its bytes, and their offset there."""


class _FileName(str):
    """Stands for the file's bytes."""


def _definition(name: str) -> Definition:
    return DEFINITIONS[name]


def _dtype(name: str) -> dtypes.DType:
    return dtypes.parse(name, "a stored type")


def _constant(array: np.ndarray, derived: dict[str, np.ndarray]) -> Constant:
    constant = object.__new__(Constant)
    constant._array, constant._derived = array, derived
    return constant


def _known(value: np.ndarray, constant: Constant | None, origin: Any) -> Tensor:
    tensor = known(value)
    tensor._constant = constant
    return tensor if origin is None else folded_from(origin, tensor)


def _computed(nodes: tuple[Node, ...] | None, note: str, *arguments: Any) -> Tensor:
    tensor = Tensor(*arguments)
    tensor.nodes, tensor.note = nodes, note
    return tensor


def _reduced_tensor(tensor: Tensor) -> tuple[Any, ...]:
    """A plan needs a step's tensor for reports, and to keep the folded constants that later plans are to share."""
    if tensor.value is not None:
        return _known, (tensor.value, tensor._constant, tensor.origin)
    constants = [each for each in tensor.inputs if each.value is not None]
    return _computed, (tensor.nodes, tensor.note, tensor.op, constants, tensor.params, tensor.shape, tensor.dtype)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, storing: Storing) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._storing = storing

    def persistent_id(self, thing: Any) -> str | None:
        return str(thing) if type(thing) is _FileName else None

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is np.ndarray and not thing.dtype.hasobject:  # views stay views, as programs depend on their strides
            name, start = self._storing(owner := owner_of(thing))
            start += thing.ctypes.data - owner.ctypes.data if thing.size else 0
            return np.ndarray, (thing.shape, thing.dtype, _FileName(name), start, thing.strides)
        if isinstance(thing, Formula):  # a finished plan has it on its tape
            return type(thing.value), (thing.value,)
        if isinstance(thing, np.dtype) and thing.isnative and dtypes.name(thing) in dtypes.NAMES:
            return _dtype, (dtypes.name(thing),)  # compiled code compares these by identity
        if kind is MemoryDesc:
            return memory.describe, (thing.shape, thing.dtype, thing.strides)
        if kind is Tensor:
            return _reduced_tensor(thing)
        if kind is Constant:
            return _constant, (thing._array, dict(thing._derived))
        if kind is Definition:
            return _definition, (thing.name,)
        if kind is Node and thing.source is not None:
            raise pickle.PicklingError(f"{thing} is left to onnx.reference")
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, snapshot: bytes, files: Mapping[str, np.ndarray]) -> None:
        super().__init__(io.BytesIO(snapshot))
        self._files = files

    def persistent_load(self, name: str) -> np.ndarray:
        return self._files[name]


def taken(holder: Any, storing: Storing) -> bytes:
    """Of anything that holds engines. Other threads may be running them."""
    _Pickler(file := io.BytesIO(), storing).dump(holder)
    return file.getvalue()


def restored(snapshot: bytes, files: Mapping[str, np.ndarray]) -> Any:
    collecting = gc.isenabled()
    gc.disable()  # the new objects would set off a search of the whole process, which takes as long as making them
    try:
        return _Unpickler(snapshot, files).load()
    finally:
        if collecting:
            gc.enable()
