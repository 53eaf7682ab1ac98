"""The types in the public functions' signatures."""

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import DTypeLike as DTypeLike

from .dispatch.arguments import Symbol
from .primitives.post_ops import PostOp
from .primitives.quantized import Quantized


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


class TorchTensor(Protocol):
    def data_ptr(self) -> int: ...


TensorLike = ArrayLike | SupportsDLPack
Factor = TensorLike | Quantized
"""A main operand of matmul, gemm or conv."""
Out = np.ndarray | SupportsDLPack | memoryview | None
PerDim = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]
PostOps = Sequence[PostOp]

Parameters = ParamSpec("Parameters")
_GraphValue = TypeVar("_GraphValue", bound=Symbol)
_Torch = TypeVar("_Torch", bound=TorchTensor)


class PublicFunction(Protocol[Parameters]):
    """A function that returns an ndarray, unless it is given a graph's value, or a PyTorch tensor as `out`."""

    __name__: str

    @overload
    def __call__(self, first: _GraphValue, /, *args: Any, **kwargs: Any) -> _GraphValue: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, first: object, second: _GraphValue, /, *args: Any, **kwargs: Any) -> _GraphValue: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, a: object, b: object, third: _GraphValue, /, *args: Any, **kwargs: Any) -> _GraphValue: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *args: Any, out: _Torch, **kwargs: Any) -> _Torch: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> np.ndarray: ...


def public(function: Callable[Parameters, np.ndarray]) -> PublicFunction[Parameters]:
    """Tells type checkers what else the function can return."""
    return cast("PublicFunction[Parameters]", function)
