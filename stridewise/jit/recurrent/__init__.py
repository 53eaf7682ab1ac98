"""LSTM, GRU and RNN, with the loop over time inside the plan.

| Module | Holds |
|---|---|
| `plan` | The loops over time |
| `sharing` | The choice of how threads share them, and of the sizes of blocks |
| `layer` | The work inside those loops, and the memory that it uses |
| `weights` | The products with the weights, on the contraction tile |
| `gates` | The kernel that makes the next state from those products |
| `rounding` | The kernel that quantizes the hidden state, for models that ask for that |
"""

from ..algorithm import Algorithm
from ..elementwise.plan import decline
from .plan import plan

UNI = Algorithm("uni", decline, plan)
