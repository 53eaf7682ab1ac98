"""A problem: everything about a call but the values, validated and in one normal form."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from . import dtypes
from .dtypes import DType
from .memory import Dims, MemoryDesc
from .operations import COMPARISONS, POSITION_FOLDS, PREDICATES

_Details = TypeVar("_Details")


class Step(NamedTuple):
    """One operation, which makes a new value. Its arguments are the values that it `reads`, and then its `operand`.

    They are first converted to `dtype`. Most steps form a chain, in which each reads the *running value* that the one
    before it has made.

    Besides the names in `operations.py` and `fusion.py`, `op` can be "scale" (times `parameters[0]`), "add_scaled"
    (plus the operand times `parameters[0]`), "divide_by" or "shift" (over, or plus, `parameters[0]`), or "convert"
    (nothing more).
    """

    op: str
    dtype: DType
    operand: int | None = None
    """The index of a tensor among the problem's inputs."""
    operand_dtype: DType | None = None
    """What the second argument is converted to: `dtype`, except where int64 is compared with uint64."""
    reverse: bool = False
    """Whether the running value is the right operand."""
    parameters: tuple[Any, ...] = ()
    reads: Dims = (1,)
    """For each value, how many steps back it was made. The value before the first step is the primitive's own."""
    axes: Dims = ()
    """Those that a reduction folds."""

    @property
    def result(self) -> DType:
        if self.op in POSITION_FOLDS:
            return dtypes.INT64
        if self.op in ("abs", "real", "imag"):
            return dtypes.part_type(self.dtype)
        return dtypes.BOOL if self.op in PREDICATES else self.dtype


def chain_length(steps: Sequence[Step]) -> int:
    """How many of the first steps form a chain whose values no later step reads, but for the last."""
    return min(
        [
            len(steps),
            *[index + 1 - max(step.reads, default=1) for index, step in enumerate(steps) if step.reads != (1,)],
        ]
    )


class Window(NamedTuple):
    """How a kernel moves over each spatial dim: of the input, or for a transposed convolution of the result."""

    stride: Dims
    dilation: Dims
    before: Dims
    after: Dims
    groups: int
    transposed: bool = False
    padding_mode: str = "zeros"


class Quantization(NamedTuple):
    """A main operand that stands for `scale * (values - zero_point)`. Both are slots among the problem's inputs.

    They have the values' rank and orientation. With `group_size`, an entry serves that many values along `axis`.
    """

    scale: int | None
    """None where the sum is of integers and a step applies the scale."""
    zero_point: int | None
    axis: int | None
    group_size: int | None
    bits: int
    packed: int | None = None
    """The axis along which each byte holds two 4-bit values, the lower half first, so that the tensor is half as long.
    The zero points are packed alike, and have an entry for every group and column, unless they are a single byte."""
    allows_int8: bool = False
    """Whether the model lets the other operand be rounded to int8, whatever the setting `fpmath` is."""


class Problem(NamedTuple):
    """The primitive makes a value of type `accumulator`; `steps` run on it in order; the outcome is stored in `dst`.

    All descriptors have `dst`'s rank, and a size-1 dim broadcasts. Matmul's are at least matrices, and already
    transposed if gemm asked for that. The value of binary, eltwise, reorder and fused is the first input, and any
    operation is the first step. That of a normalisation is the normalised input; its scale and bias are steps.
    """

    primitive: str
    inputs: tuple[MemoryDesc, ...]
    """The tensors that are present, in the definition's order, then scales and zero points, then the post-ops'.
    That of a step "store" is written, not read."""
    own_inputs: int
    """How many of those come before the post-ops'."""
    overwritable: int
    """How many of them, from the first, are read only where the result is about to be written."""
    roles: tuple[str, ...]
    """The name of each input in logs and reasons."""
    constants: tuple[bool, ...]
    dst: MemoryDesc
    accumulator: DType
    steps: tuple[Step, ...]
    first_post_op: int
    """The steps before this one are the primitive's own: its operation, scales, alpha, bias or c."""
    saturate: bool
    """Whether storing rounds and saturates (`out_dtype`) or casts as NumPy does."""
    window: Window | None = None
    details: Any = None
    """A named tuple of the primitive's own, with what else it needs."""
    quantization: tuple[Quantization | None, Quantization | None] = None, None
    unchained: int = 0
    """How many of the post-ops, at their end, are a graph's and not a user's. See `fusion.py`."""

    def details_as(self, kind: type[_Details]) -> _Details:
        assert isinstance(self.details, kind)
        return self.details

    @property
    def result(self) -> DType:
        """The type of the running value after the last step."""
        return self.steps[-1].result if self.steps else self.accumulator

    @property
    def allows_int8(self) -> bool:
        return any([each.allows_int8 for each in self.quantization if each])

    @property
    def requantization(self) -> tuple[Step, ...]:
        """The steps that `out_scale` and `out_zero_point` put after the post-ops."""
        return self.steps[-3:] if self.steps and self.steps[-1].op == "shift" else ()

    @property
    def compared_inputs(self) -> list[int]:
        """The operands of comparisons, which take a Python integer by its value even if their type cannot hold it."""
        slots = [step.operand for step in self.steps if step.op in COMPARISONS and step.operand is not None]
        return [*slots, 0] if self.first_post_op and self.steps[0].op in COMPARISONS else slots

    @property
    def stored_slots(self) -> list[int]:
        """The inputs that steps write."""
        return [step.operand for step in self.steps if step.op == "store" and step.operand is not None]

    @property
    def in_place_inputs(self) -> list[int]:
        """The inputs that may be the very memory of `dst`: no element is read once its replacement is made."""
        if any([self.inputs[slot].shape != self.dst.shape for slot in self.stored_slots]):
            return []  # results of different shapes are made one after the other
        inputs, wanted = self.inputs[: self.overwritable], (self.dst.shape, self.dst.steps, self.dst.dtype.itemsize)
        return [slot for slot, desc in enumerate(inputs) if (desc.shape, desc.steps, desc.dtype.itemsize) == wanted]
