"""NumPy compares with a Python integer by value, even one that the other operand's dtype cannot hold."""

import math

import numpy as np

from ..primitives.definition import Operand
from ..primitives.formulate import Signature
from ..primitives.memory import MemoryDesc
from .arguments import Values
from .executable import Executable


def within_range(executable: Executable, values: Values) -> tuple[Signature, Values]:
    """A call with the same result, in which an infinity stands for each such integer."""
    problem, operands, numbers = executable.problem, list(executable.signature.operands), list(values.operands)
    slots = problem.compared_inputs
    if 0 in slots and operands[0].weak is operands[1].weak is int:  # two infinities would be equal
        numbers[:2] = (numbers[0] > numbers[1]) - (numbers[0] < numbers[1]), 0
    for slot in slots:
        dtype = problem.inputs[slot].dtype
        if (
            operands[slot].weak
            and dtype.kind in "iu"
            and not np.iinfo(dtype).min <= numbers[slot] <= np.iinfo(dtype).max
        ):
            operands[slot] = Operand(MemoryDesc((), float), weak=float)
            numbers[slot] = math.inf if numbers[slot] > 0 else -math.inf
    return executable.signature._replace(operands=tuple(operands)), values._replace(operands=numbers)
