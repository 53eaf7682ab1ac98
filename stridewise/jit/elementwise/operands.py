"""How a kernel reads its tensors and runs its steps. The element-wise kernel and the reducing one share this."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from ...primitives.dtypes import INT64, DType
from ...primitives.operations import OPERATIONS
from ...primitives.problem import Step
from ..codegen import access, operations
from ..codegen.builder import Builder
from ..codegen.values import Value, joined
from ..isa import Isa
from ..schedule import WORD, Address, round_up
from ..views import Positions, View, words_of

_FREE = {"load", "number", "store"}
_CHEAP = {name for name, operation in OPERATIONS.items() if operation.cheap} | _FREE
_CHEAP |= {"scale", "shift", "add_scaled", "add_product", "convert", "cast", "saturate", "select"}
_COSTLY_STEP_CYCLES = 12
"""For a vector of a step such as `exp`, where a cheap one takes 1. An estimate."""


class Access(Enum):
    """How an operand is read along a row. The last four are only for kernels with `short_row`."""

    DENSE = "dense"
    BROADCAST = "one element for the row"
    REVERSED = "dense, and backwards"
    EVERY_SECOND = "as one part of complex numbers"
    EVERY_THIRD = "as one colour of a photo"
    EVERY_FOURTH = "as one colour of a photo with alpha"
    STRIDED = "any step"
    POSITIONS = "not read at all; see `views.Positions`"
    PLANAR = "short rows whose columns are each dense"
    SPACED_ROWS = "short rows that are dense, with gaps between them"
    SAME_ROW = "short rows that are all the same"
    SCALAR = "one element for all the short rows"


_SPACINGS = {Access.EVERY_SECOND: 2, Access.EVERY_THIRD: 3, Access.EVERY_FOURTH: 4, Access.REVERSED: -1}
"""In elements. These are read as whole vectors, and shuffled."""

OperandKind = tuple[DType, Access]
Reader = Callable[[Value, int, Value | None], Value]
"""Takes a column, how many vectors to join into one, and for a single partial vector the count of its lanes."""


class OperandWords(NamedTuple):
    address: Address
    plane_step: int
    row_step: int
    column_step: int


def _is_cheap(step: Step) -> bool:
    return step.op in _CHEAP and not (step.dtype.kind == "c" and step.op in ("abs", "sign"))


def is_cheap(steps: Sequence[Step]) -> bool:
    return all(map(_is_cheap, steps))


def cycles_of(steps: Sequence[Step]) -> int:
    """A rough count for one vector."""
    return sum([0 if step.op in _FREE else 1 if _is_cheap(step) else _COSTLY_STEP_CYCLES for step in steps])


def lanes_for(isa: Isa, dtypes: list[DType]) -> int:
    """As many as fill one register with the widest of the types."""
    return isa.vector_bytes // max([dtype.itemsize for dtype in dtypes])


def access_to(view: View, axis: int) -> Access:
    """For reading with the lanes along `axis`."""
    step, itemsize = view.steps[axis], view.dtype.itemsize
    if isinstance(view, Positions):
        return Access.POSITIONS
    if step == itemsize or not step:
        return Access.DENSE if step else Access.BROADCAST
    if abs(step) > max(_SPACINGS.values()) * itemsize:  # first, so that a template for long steps has just one guard
        return Access.STRIDED
    return next((how for how, spacing in _SPACINGS.items() if step == spacing * itemsize), Access.STRIDED)


def operand_words(views: Sequence[View], steps: Sequence[Step]) -> list[Any]:
    """An `OperandWords` for each view, which has three steps, and then the words of the steps' parameters."""
    places = [word for view in views for word in (view.address, *view.steps)]
    return places + [word for step in steps for each in step.parameters for word in words_of(each, step.dtype)]


class Operands:
    """Generates code for the words at `address`, which `operand_words` has made."""

    def __init__(
        self, k: Builder, address: Value, kinds: Sequence[OperandKind], *, steps: Sequence[Step], lanes: int
    ) -> None:
        self._k, self._kinds, self._steps, self._lanes = k, kinds, steps, lanes
        places = k.record(OperandWords, address)
        self.places = [places[index] for index in range(len(kinds))]
        self._parameters, at = [], places[len(kinds)].address_
        for step in steps:
            size = round_up(step.dtype.itemsize, WORD)
            offsets = range(0, len(step.parameters) * size, size)
            self._parameters.append([k.load(at + offset, step.dtype).splat(lanes) for offset in offsets])
            at += len(offsets) * size

    def reader(self, index: int, start: Value) -> Reader:
        """For the row at `start`."""
        k, lanes, (dtype, how) = self._k, self._lanes, self._kinds[index]
        if how in (Access.BROADCAST, Access.SCALAR):
            vector = k.load(start, dtype).splat(lanes)
            return lambda column, vectors, count: joined([vector] * vectors)
        step = k.integer(dtype.itemsize) if how is Access.DENSE else self.places[index].column_step

        def positions(column: Value, vectors: int, count: Value | None) -> Value:
            first, apart = [each.cast("trunc", dtype) for each in (start.cast("ptrtoint", INT64) + column * step, step)]
            ramp = k.constant(list(range(vectors * lanes)), dtype, vectors * lanes)
            return first.splat(ramp.lanes) + ramp * apart.splat(ramp.lanes)

        def one(address: Value, count: Value | None) -> Value:
            if how is Access.DENSE:
                return access.load(k, address, dtype, lanes, count)
            if count is None and how in _SPACINGS:
                return access.load_spaced(k, address, _SPACINGS[how], dtype, lanes)
            return access.gather(k, address, step, dtype, lanes, count)

        def several(column: Value, vectors: int, count: Value | None) -> Value:
            return joined([one(start + (column + each * lanes) * step, count) for each in range(vectors)])

        return positions if how is Access.POSITIONS else several

    def compute(self, first: Value, operands: Sequence[Value]) -> list[Value]:
        """`first`, and then each step's result. `operands` are those of the steps that read one."""
        values, given = [first], iter(operands)
        for step, parameters in zip(self._steps, self._parameters):
            arguments = [values[-back] for back in step.reads]
            arguments += [next(given)] if step.operand is not None and step.op != "store" else []
            values.append(
                operations.apply(
                    self._k, step, arguments, [joined([each] * (first.lanes // each.lanes)) for each in parameters]
                )
            )
        return values
