"""Sizes and scalars as run-time values.

Code that plans for numbers can be run on *formulas* instead. A formula has a value, so the code takes the path that it
would take for that number. It also remembers how it was computed from the variables of its *trace*, and each branch on
it leaves a *guard* there. Whatever the code made then holds for all values of the variables that pass the guards.

So plain Python is always right, and the functions here only make a plan serve more sizes:

| Python | Leaves | Instead |
|---|---|---|
| `if`, `min`, `max`, `or` | A guard on the outcome | `choose`, `minimum`, `maximum` |
| `if` for a mere shortcut | The same | `surely`, `possibly` |
| `range`, an index, `int`, `float` | A guard on the exact value, which *pins* it | A loop of the plan, `as_float` |

Formulas stand in wherever `int` or `float` is annotated. Every function here takes plain numbers too.
"""

from .formulas import Formula, Real, Size, Trace, as_float, settled
from .functions import (
    choose,
    gcd,
    has_formulas,
    highest,
    maximum,
    minimum,
    pinned,
    possibly,
    rarely,
    same,
    square_root,
    surely,
    traced_values,
    type_of,
    typical,
)

__all__ = [
    "Formula",
    "Real",
    "Size",
    "Trace",
    "as_float",
    "choose",
    "gcd",
    "has_formulas",
    "highest",
    "maximum",
    "minimum",
    "pinned",
    "possibly",
    "rarely",
    "same",
    "settled",
    "square_root",
    "surely",
    "traced_values",
    "type_of",
    "typical",
]
