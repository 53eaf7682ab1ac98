"""What a type checker makes of the public functions. mypy checks this file, and reports any needless ignore."""

from typing import assert_type

import numpy as np
import numpy.typing as npt

import stridewise as sw
from stridewise.graph.builder import GraphValue


class Tensor:
    """As much of PyTorch's as the signatures ask for."""

    def data_ptr(self) -> int:
        return 0

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


def accepted(x: npt.NDArray[np.float32], anything: npt.ArrayLike, tensor: Tensor, value: GraphValue) -> None:
    assert_type(sw.add(x, 1.5), np.ndarray)
    assert_type(sw.relu(anything, out=x), np.ndarray)
    assert_type(sw.matmul(tensor, sw.constant(x), [1, 2], out_dtype="int8"), np.ndarray)
    assert_type(sw.conv(x, sw.constant(sw.Quantized(x, 0.5)), padding=[(1, 0), 2]), np.ndarray)
    assert_type(sw.gelu(tensor, out=tensor), Tensor)
    assert_type(sw.conv(value, x, padding="same"), GraphValue)
    assert_type(sw.reduce("sum", value), GraphValue)
    assert_type(sw.prepare(sw.matmul, sw.MemoryDesc((2, 2), "float32"), x)(x, x), np.ndarray)
    assert_type(sw.compile(refused)(x), None)


def refused(x: npt.NDArray[np.float32]) -> None:
    sw.compile(refused)(x, x)  # type: ignore[call-arg]
    sw.add(x, None)  # type: ignore[call-overload]
    sw.add(x, x, out=[0.0])  # type: ignore[call-overload]
    sw.conv(x, x, stride=1.5)  # type: ignore[call-overload]
    sw.softmax(x, axes=1)  # type: ignore[call-overload]
    sw.group_norm(x)  # type: ignore[call-overload]
