"""The multiply-add of a tile: a plain one, or a dot instruction."""

from typing import NamedTuple

import numpy as np

from ...primitives import dtypes
from ...primitives.dtypes import INT32, INT64, UINT8, DType
from ...primitives.problem import Problem
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..isa import Isa
from ..schedule import ceil_div, round_up
from .instructions import DOT_INSTRUCTIONS, INT8, DotInstruction, RegisterUse


class Arithmetic(NamedTuple):
    sums: DType
    a: DType
    b: DType
    """As the tile finds them in memory. B may be narrower than A, which helps where bandwidth is the limit."""
    dot: DotInstruction | None = None
    segment: int = 0
    """Not 0 for integers that stand for floats. K is then cut into segments of this length, and one more lane after
    each holds the float32 scale of that part of a row of A or a column of B. `rounding.py` makes such factors."""
    tries_small: bool = False
    """Whether a tile also has the loop for `dot.if_small`, and takes that if the range of B allows."""

    def stored(self, depth: int) -> int:
        """The elements that a row of A or a column of B takes in memory, for that much of K."""
        return round_up(depth, self.per_lane) + (self.per_lane * ceil_div(depth, self.segment) if self.segment else 0)

    @property
    def per_lane(self) -> int:
        """How many consecutive elements along K share a lane. B is packed with them side by side."""
        return self.dot.shape.k if self.dot else 1

    @property
    def pairs_rows(self) -> bool:
        """Whether an instruction takes two rows of A. A lane of either factor then has 64 bits."""
        return self.dot is not None and self.dot.shape.m == 2

    @property
    def emulated(self) -> bool:
        return self.dot is not None and self.dot.emulated

    @property
    def splits_a(self) -> bool:
        """Whether both factors are complex. A tile then keeps apart the sums for the two parts of A."""
        return self.a.kind == self.b.kind == "c"

    @property
    def registers(self) -> RegisterUse:
        return self.dot.registers if self.dot else RegisterUse(sums=1 + self.splits_a)

    @property
    def transposed(self) -> "Arithmetic":
        """For a product whose factors change places."""
        return self._replace(a=self.b, b=self.a)

    def loaded_as(self, dtype: DType) -> DType:
        """The type of a lane of A or B, whose elements have `dtype`."""
        return INT64 if self.pairs_rows else INT32 if self.dot else dtype

    def widened(self, loaded: Value) -> Value:
        """A plain multiply-add takes its factors in the type of the sums, or of their parts."""
        return loaded if self.dot or self.sums.kind == "c" else convert(loaded, self.sums)

    def split(self, vector: Value, dtype: DType) -> list[Value]:
        """A widened vector of A or B, whose elements had `dtype`, as `multiply_add` takes it."""
        return self.dot.split(vector, dtype) if self.dot else [vector]

    def multiply_add(self, a: list[Value], b: list[Value], sums: Value) -> Value:
        for a_part, b_part in zip(a, b):
            sums = self.dot.emit(a_part, b_part, sums) if self.dot else a_part.times_plus(b_part, sums)
        return sums

    def finished(self, sums: Value) -> Value:
        return self.dot.finish(sums) if self.dot else sums


def plain(dtype: DType) -> Arithmetic:
    return Arithmetic(sums=dtype, a=dtype, b=dtype)


def sparing(arithmetic: Arithmetic, a: DType, b: DType) -> Arithmetic:
    """For factors of these types. A real one stays real beside a complex one, which halves the work."""
    if arithmetic.sums.kind != "c":
        return arithmetic
    a, b = [arithmetic.sums if each.kind == "c" else dtypes.part_type(arithmetic.sums) for each in (a, b)]
    return arithmetic._replace(a=a, b=b)


def shift_between(source: DType, target: DType) -> int:
    """What is added to a byte to bring it into the range of the other signedness."""
    return {(INT8, UINT8): 128, (UINT8, INT8): -128}.get((source, target), 0)


def _can_become(dtype: DType, name: str) -> bool:
    """Bytes of the wrong signedness are shifted by 128 as they are copied, and `factors` corrects the sums."""
    return dtypes.name(dtype) == name or {dtypes.name(dtype), name} == {"int8", "uint8"}


def dot_arithmetic(problem: Problem, isa: Isa) -> Arithmetic | None:
    """With the best dot instruction for the problem's factors, if there is one."""
    a, b, sums = problem.inputs[0].dtype, problem.inputs[1].dtype, problem.accumulator
    found = [
        dot
        for dot in DOT_INSTRUCTIONS
        if dot.sums == dtypes.name(sums) and _can_become(a, dot.a) and _can_become(b, dot.b) and dot.runs_on(isa)
    ]
    if not found:
        return None
    dot = next((each for each in found if each.needs == found[0].needs and each.a == dtypes.name(a)), found[0])
    return Arithmetic(sums=sums, a=np.dtype(dot.a), b=np.dtype(dot.b), dot=dot)


def uses_extension(problem: Problem, isa: Isa) -> bool:
    return dtypes.name(problem.inputs[0].dtype) in isa.extends_for and dot_arithmetic(problem, isa) is not None


def flushes_subnormals(isa: Isa) -> bool:
    return any([dot.flushes_subnormals and dot.runs_on(isa) for dot in DOT_INSTRUCTIONS])
