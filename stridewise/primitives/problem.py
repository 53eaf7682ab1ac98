"""A problem: everything about a call but the values, validated and in one normal form."""

from typing import Any, NamedTuple

from . import dtypes
from .dtypes import DType
from .memory import Dims, MemoryDesc
from .operations import COMPARISONS


class Step(NamedTuple):
    """One element-wise operation on the running value, which is first converted to `dtype`.

    Besides the names in `operations`, `op` can be "scale" (times `parameters[0]`), "add_scaled" (plus the operand times
    `parameters[0]`) or "convert" (nothing more).
    """

    op: str
    dtype: DType
    operand: int | None = None
    """The index of the other operand among the problem's inputs."""
    operand_dtype: DType | None = None
    """What that operand is converted to: `dtype`, except where int64 is compared with uint64."""
    reverse: bool = False
    """Whether the running value is the right operand."""
    parameters: tuple[Any, ...] = ()

    @property
    def result(self) -> DType:
        return dtypes.BOOL if self.op in COMPARISONS else self.dtype


class Window(NamedTuple):
    """How a convolution's kernel moves over each spatial dim."""

    stride: Dims
    dilation: Dims
    before: Dims
    after: Dims
    groups: int


class Problem(NamedTuple):
    """The primitive makes a value of type `accumulator`; `steps` run on it in order; the outcome is stored in `dst`.

    All descriptors have `dst`'s rank, and a size-1 dim broadcasts. Matmul's are at least matrices, and already
    transposed if gemm asked for that. Binary's value is its first input, and its operation is the first step.
    """

    primitive: str
    inputs: tuple[MemoryDesc, ...]
    """The tensors that are present, in the definition's order, then those of the post-ops."""
    roles: tuple[str, ...]
    """The name of each input in logs and reasons."""
    constants: tuple[bool, ...]
    dst: MemoryDesc
    accumulator: DType
    steps: tuple[Step, ...]
    first_post_op: int
    """The steps before this one are the primitive's own: its operation, alpha, bias or c."""
    saturate: bool
    """Whether storing rounds and saturates (`out_dtype`) or casts as NumPy does."""
    window: Window | None = None

    @property
    def result(self) -> DType:
        """The type of the running value after the last step."""
        return self.steps[-1].result if self.steps else self.accumulator

    @property
    def in_place_inputs(self) -> list[int]:
        """The inputs that may be the very memory of `dst`: each element is read only to make the one that replaces it."""
        if self.primitive != "binary":
            return []
        wanted = self.dst.shape, self.dst.steps, self.dst.dtype.itemsize
        return [
            slot for slot, desc in enumerate(self.inputs) if (desc.shape, desc.steps, desc.dtype.itemsize) == wanted
        ]
