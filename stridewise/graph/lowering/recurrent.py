"""RNN, GRU and LSTM, each as one call of the recurrence primitive."""

import math
from collections.abc import Sequence
from functools import partial

from ...definitions.rnn import CELLS, ONNX_RECURRENCE
from ...primitives.activations import DEFAULT_PARAMETERS, Activation, read_activations
from ...primitives.errors import unknown
from ..expressions.calls import binary, call, where
from ..expressions.tensors import Tensor, known
from ..expressions.views import Span, concat, filled, reshape, sliced, take, transpose
from ..model import GraphError
from .registry import lowers

_ACTIVATIONS = {name.replace("_", ""): Activation(name, defaults) for name, defaults in DEFAULT_PARAMETERS.items()}
_ACTIVATIONS["hardsigmoid"] = Activation("hardsigmoid", (0.2, 0.5))
"""By ONNX's names, with its defaults."""


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[str]:
    """Each takes the next alpha and beta only if it has a use for them."""
    given, found = (iter(alphas), iter(betas)), []
    for name in map(str.lower, names):
        if name not in _ACTIVATIONS:
            raise GraphError(unknown("activation", name, _ACTIVATIONS))
        own_name, defaults = _ACTIVATIONS[name]
        found.append(str(Activation(own_name, tuple(map(next, given, defaults)))))
    return found


def _recurrent(
    cell: str,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_hidden: Tensor | None = None,
    initial_cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    linear_before_reset: int = 0,
    input_forget: int = 0,
    rounds_hidden: bool = False,
) -> list[Tensor]:
    def time_first(tensor: Tensor) -> Tensor:
        return transpose(tensor, (1, 0, 2)) if layout else tensor

    x, (directions, width, size), kind = time_first(x), r.shape, CELLS[cell]
    (steps, batch, features), usual = x.shape, [each.name for each in read_activations(kind.activations)]
    if directions != {"forward": 1, "reverse": 1, "bidirectional": 2}.get(direction) or hidden_size not in (0, size):
        raise GraphError(f"R of shape {r.shape} does not fit direction={direction!r} and hidden_size={hidden_size}")
    functions = _activations(activations or usual * directions, activation_alpha, activation_beta)
    if len(functions) < len(usual) * directions:
        raise GraphError(f"it needs {len(usual) * directions} activations, not {len(functions)}")
    starts = [each and time_first(each) for each in (initial_hidden, initial_cell)]
    parts = {
        "W": (w, (directions, width, features)),
        "R": (r, (directions, kind.gates * size, size)),
        "B": (bias, (directions, 2 * width)),
        "P": (peepholes, (directions, 3 * size)),
        "sequence_lens": (lengths, (batch,)),
        "initial_h": (starts[0], (directions, batch, size)),
        "initial_c": (starts[1], (directions, batch, size)),
    }
    for name, (part, shape) in parts.items():
        if part and part.shape != shape:
            raise GraphError(f"{name} must have shape {shape}, not {part.shape}")
    cell = {
        "gru": "gru" if linear_before_reset else "reset_first_gru",
        "lstm": "coupled_lstm" if input_forget else "lstm",
    }.get(cell, cell)
    biases = [bias and sliced(bias, {1: Span(start, width)}) for start in (0, width)]
    own = ["+".join(functions[index * len(usual) :][: len(usual)]) for index in range(directions)]

    def layer(span: Span, direction: str) -> Tensor:
        tensors = [each and sliced(each, {0: span}) for each in (w, r, *biases, *starts, peepholes)]
        return call(
            ONNX_RECURRENCE, x, *tensors[:4], lengths, *tensors[4:], cell=cell, direction=direction,
            activations=own[span.start], clip=None if clip == math.inf else clip, rounds_hidden=rounds_hidden,
        )  # fmt: skip

    if own[0] == own[-1]:
        states = layer(Span(0, directions), direction)
    else:
        states = concat([layer(Span(0, 1), "forward"), layer(Span(1, 1), "reverse")], 1)
    every = sliced(states, {0: Span(0, steps)})
    finals = [take(states, known(index - kind.states), 0) for index in range(kind.states)]
    # As in ONNX Runtime, an item without steps ends with zeros, and not with its initial state.
    if not steps:
        finals = [filled(each.shape, 0, each) for each in finals]
    elif lengths and any(starts):
        has_steps = binary("greater", reshape(lengths, (batch, 1)), 0)
        finals = [where(has_steps, each, known(0, each.dtype)) for each in finals]
    return [transpose(every, (2, 0, 1, 3)) if layout else every, *map(time_first, finals)]


for _op in ("RNN", "GRU", "LSTM"):
    lowers(_op, waits=True, narrow=("w", "r"))(partial(_recurrent, _op.lower()))
