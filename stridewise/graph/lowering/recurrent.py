"""RNN, GRU and LSTM. The inputs of all time steps are projected at once; a few primitives then repeat for each step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ...definitions.matmul import MATMUL
from ...primitives.dtypes import INT64
from ...primitives.errors import unknown
from ..expressions.calls import add, binary, call, cast, divide, multiply, subtract, unary, where
from ..expressions.tensors import Tensor, known, positions
from ..expressions.turns import Turns
from ..expressions.views import Span, concat, filled, reshape, sliced, swap_last_two, take, transpose
from ..model import GraphError
from .registry import lowers

State = Sequence[Tensor]
Cell = Callable[..., State]
"""Takes the activations, the projected input, the state and the recurrent weights, and gives the next state."""
Rounding = Callable[[Tensor], Tensor]
"""What a quantized LSTM does to its hidden state before each product."""

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    **{name: (partial(unary, name), ()) for name in ("relu", "tanh", "sigmoid", "softplus")},
    "softsign": (lambda x: divide(x, add(unary("abs", x), 1)), ()),
    "leakyrelu": (lambda x, alpha: unary("leaky_relu", x, alpha=alpha), (0.01,)),
    "elu": (lambda x, alpha: unary("elu", x, alpha=alpha), (1.0,)),
    "thresholdedrelu": (lambda x, alpha: where(binary("greater", x, alpha), x, known(0, x.dtype)), (1.0,)),
    "hardsigmoid": (lambda x, alpha, beta: unary("hardsigmoid", x, alpha=alpha, beta=beta), (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: add(multiply(x, alpha), beta), (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: multiply(unary("tanh", multiply(x, beta)), alpha), (1.0, 1.0)),
}
"""With the defaults of alpha and beta, as far as each takes them."""


class _Activation(NamedTuple):
    name: str
    parameters: tuple[float, ...]
    clip: float | None

    def __call__(self, x: Tensor) -> Tensor:
        bounded = x if self.clip is None else unary("clip", x, low=-self.clip, high=self.clip)
        return _ACTIVATIONS[self.name][0](bounded, *self.parameters)


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clip: float | None
) -> list[_Activation]:
    """Each takes the next alpha and beta only if it has a use for them."""
    given, found = (iter(alphas), iter(betas)), []
    for name in map(str.lower, names):
        if name not in _ACTIVATIONS:
            raise GraphError(unknown("activation", name, _ACTIVATIONS))
        found.append(_Activation(name, tuple(map(next, given, _ACTIVATIONS[name][1])), clip))
    return found


def _part(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return sliced(x, {axis: Span(start, stop - start)})


def _gates(x: Tensor, count: int) -> list[Tensor]:
    """Equal parts of the last dim."""
    size = x.shape[-1] // count
    return [sliced(x, {x.rank - 1: Span(index * size, size)}) for index in range(count)]


def _rnn(functions: Sequence[_Activation], x: Tensor, state: State, weights: Tensor) -> State:
    return [functions[0](call(MATMUL, state[0], weights, x))]


def _lstm(
    functions: Sequence[_Activation],
    x: Tensor,
    state: State,
    weights: Tensor,
    peepholes: Tensor | None = None,
    coupled: bool = False,
    rounded: Rounding | None = None,
) -> State:
    (gate, candidate, finish), (hidden, cell) = functions, state
    sums = call(MATMUL, rounded(hidden) if rounded else hidden, weights, x)
    into, out_of, keep, new = _gates(sums, 4)
    if peepholes:
        into_weights, out_weights, keep_weights = _gates(peepholes, 3)
        into, keep = gate(add(multiply(cell, into_weights), into)), gate(add(multiply(cell, keep_weights), keep))
    else:
        into, out_of, keep = _gates(gate(_part(sums, 1, 0, 3 * cell.shape[1])), 3)
    cell = add(multiply(subtract(1, into) if coupled else keep, cell), multiply(into, candidate(new)))
    out_of = gate(add(multiply(cell, out_weights), out_of)) if peepholes else out_of
    return multiply(out_of, finish(cell)), cell


def _gru(
    functions: Sequence[_Activation],
    x: Tensor,
    state: State,
    gate_weights: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
) -> State:
    """With a `bias`, the reset gate comes after the product."""
    (gate, candidate), (hidden,), rest = functions, state, _gates(x, 3)[2]
    update, reset = _gates(gate(call(MATMUL, hidden, gate_weights, _part(x, 1, 0, 2 * hidden.shape[1]))), 2)
    if bias is None:
        new = candidate(call(MATMUL, multiply(reset, hidden), weights, rest))
    else:
        new = candidate(add(multiply(call(MATMUL, hidden, weights, bias), reset), rest))
    return [add(multiply(subtract(hidden, new), update), new)]


def _step(cell: Cell, functions: Sequence[_Activation], weights: list[Tensor], x: Tensor, state: State) -> State:
    return cell(functions, x, state, *weights)


def _recurrence(
    cell: Callable[[Tensor, State], State], projected: Tensor, first: Tensor, lengths: Tensor | None, backwards: bool
) -> tuple[Tensor, Tensor]:
    """The hidden state after each step as (steps, 1, batch, size), and the last state as (1, kinds, batch, size)."""
    (steps, batch, _), zero = projected.shape, known(0, first.dtype)
    if not steps:
        return filled((0, 1, *first.shape[2:]), 0, first), filled(first.shape, 0, first)

    def in_turn_order(x: Tensor) -> Tensor:
        return sliced(x, {0: Span(steps - 1, steps, -1)}) if backwards else x

    turns = Turns(steps)
    history = turns.history(first)
    state = turns.each(history)
    kinds = [take(take(state, known(0), 0), known(kind), 0) for kind in range(first.shape[1])]
    following = cell(reshape(turns.each(in_turn_order(projected)), projected.shape[1:]), kinds)
    following_state = concat([reshape(each, (1, 1, *each.shape)) for each in following], 1)
    if lengths:
        lengths = reshape(cast(lengths, INT64), (batch, 1))
        live = binary("less", reshape(positions(steps), (steps, 1, 1, 1)), lengths)
        following_state = where(turns.each(in_turn_order(live)), following_state, state)
    states = turns.scan(history, following_state)
    every, last = in_turn_order(sliced(states, {0: Span(1, steps), 1: Span(0, 1)})), sliced(states, {0: Span(steps, 1)})
    return (where(live, every, zero), where(binary("greater", lengths, 0), last, zero)) if lengths else (every, last)


def _recurrent(
    cell: Cell,
    usual: list[str],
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
    rounded: Rounding | None = None,
) -> list[Tensor]:
    def time_first(tensor: Tensor) -> Tensor:
        return transpose(tensor, (1, 0, 2)) if layout else tensor

    x, (directions, width, size), kinds = time_first(x), r.shape, 2 if cell is _lstm else 1
    batch, runs = x.shape[1], []
    if directions != {"forward": 1, "reverse": 1, "bidirectional": 2}.get(direction) or hidden_size not in (0, size):
        raise GraphError(f"R of shape {r.shape} does not fit direction={direction!r} and hidden_size={hidden_size}")
    functions = _activations(activations or usual * directions, activation_alpha, activation_beta, clip)
    if len(functions) < len(usual) * directions:
        raise GraphError(f"it needs {len(usual) * directions} activations, not {len(functions)}")
    zeros = filled((directions, batch, size), 0, x)
    starts = [time_first(each) if each else zeros for each in (initial_hidden, initial_cell)]
    gates: dict[Cell, int] = {_rnn: 1, _gru: 3, _lstm: 4}
    parts = {
        "W": (w, (directions, width, x.shape[2])),
        "R": (r, (directions, gates[cell] * size, size)),
        "B": (bias, (directions, 2 * width)),
        "P": (peepholes, (directions, 3 * size)),
        "sequence_lens": (lengths, (batch,)),
        "initial_h": (starts[0], zeros.shape),
        "initial_c": (starts[1], zeros.shape),
    }
    for name, (part, shape) in parts.items():
        if part and part.shape != shape:
            raise GraphError(f"{name} must have shape {shape}, not {part.shape}")
    cell = partial(_lstm, coupled=bool(input_forget), rounded=rounded) if cell is _lstm else cell
    bias = bias or filled((directions, 2 * width), 0, x)
    for index in range(directions):
        own_w, own_r, own_bias = (take(each, known(index), 0) for each in (w, r, bias))
        outer, inner = _part(own_bias, 0, 0, width), _part(own_bias, 0, width, 2 * width)
        weights = [swap_last_two(own_r), *([take(peepholes, known(index), 0)] if peepholes else [])]
        own = functions[index * len(usual) :][: len(usual)]
        own[2:] = [each._replace(clip=None) for each in own[2:]]  # LSTM's cell state is not clipped
        if cell is _gru:
            weights = [_part(weights[0], 1, 0, 2 * size), _part(weights[0], 1, 2 * size, width)]
            if linear_before_reset:
                weights.append(_part(inner, 0, 2 * size, width))
                inner = concat([_part(inner, 0, 0, 2 * size), filled((size,), 0, x)], 0)
        projected = call(MATMUL, x, swap_last_two(own_w), add(outer, inner))
        first = reshape(
            concat([_part(each, 0, index, index + 1) for each in starts[:kinds]], 0), (1, kinds, batch, size)
        )
        step = partial(_step, cell, own, weights)
        runs.append(_recurrence(step, projected, first, lengths, backwards=index > 0 or direction == "reverse"))
    every, last = concat([run[0] for run in runs], 1), concat([run[1] for run in runs], 0)
    finals = [time_first(take(last, known(kind), 1)) for kind in range(kinds)]
    return [transpose(every, (2, 0, 1, 3)) if layout else every, *finals]


for _op, _cell, _usual in (("RNN", _rnn, "tanh"), ("GRU", _gru, "sigmoid tanh"), ("LSTM", _lstm, "sigmoid tanh tanh")):
    lowers(_op, waits=True)(partial(_recurrent, _cell, _usual.split()))
