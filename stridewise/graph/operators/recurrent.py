"""RNN, GRU and LSTM. The inputs of all time steps are projected at once; each step is then a few eager primitives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ... import _functions as sw
from ... import post
from ...primitives.errors import unknown
from ...primitives.matmul import MATMUL
from ..calls import add, call
from ..model import GraphError
from ..tensors import Tensor, by_numpy, known, of_sizes
from ..views import between, concat, expand, filled, reshape, sliced, swap_last_two, take, transpose
from .registry import lowers

State = tuple[np.ndarray, ...]
Cell = Callable[..., State]
"""Takes the activations, the projected input, the state and the recurrent weights, and gives the next state."""

_ACTIVATIONS: dict[str, tuple[Callable[..., np.ndarray], tuple[float, ...]]] = {
    "relu": (sw.relu, ()),
    "tanh": (sw.tanh, ()),
    "sigmoid": (sw.sigmoid, ()),
    "softplus": (sw.softplus, ()),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "leakyrelu": (sw.leaky_relu, (0.01,)),
    "elu": (sw.elu, (1.0,)),
    "thresholdedrelu": (lambda x, alpha: np.where(x > alpha, x, 0), (1.0,)),
    "hardsigmoid": (sw.hardsigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), (1.0, 1.0)),
}
"""With the defaults of alpha and beta, as far as each takes them."""


class _Activation(NamedTuple):
    name: str
    parameters: tuple[float, ...]
    clip: float | None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        bounded = x if self.clip is None else sw.clip(x, -self.clip, self.clip)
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


Activations = tuple[_Activation, ...]


def _rnn(functions: Activations, x: np.ndarray, state: State, weights: Any) -> State:
    return (functions[0](sw.matmul(state[0], weights, x)),)


def _lstm(
    functions: Activations, x: np.ndarray, state: State, weights: Any, peepholes: Any = None, coupled: bool = False
) -> State:
    """The gates are input, output, forget and cell."""
    (gate, candidate, finish), (hidden, cell) = functions, state
    sums, size = sw.matmul(hidden, weights, x), x.shape[1] // 4
    into, out_of, keep = slice(size), slice(size, 2 * size), slice(2 * size, 3 * size)
    if peepholes is not None:
        peepholes = np.asarray(peepholes)
        for part in (into, keep):
            sums[:, part] += peepholes[part] * cell
    opened = gate(sums[:, : 3 * size])
    entering = sw.multiply(opened[:, into], candidate(sums[:, 3 * size :]))
    cell = sw.multiply(1 - opened[:, into] if coupled else opened[:, keep], cell, post_ops=[post.add(entering)])
    leaving = opened[:, out_of] if peepholes is None else gate(sums[:, out_of] + peepholes[out_of] * cell)
    return sw.multiply(leaving, finish(cell)), cell


_coupled_lstm = partial(_lstm, coupled=True)


def _gru(
    functions: Activations, x: np.ndarray, state: State, gate_weights: Any, weights: Any, bias: Any = None
) -> State:
    """With a `bias`, the reset gate comes after the product."""
    (gate, candidate), (hidden,), size = functions, state, x.shape[1] // 3
    opened = gate(sw.matmul(hidden, gate_weights, x[:, : 2 * size]))
    update, reset, rest = opened[:, :size], opened[:, size:], x[:, 2 * size :]
    if bias is None:
        new = candidate(sw.matmul(sw.multiply(reset, hidden), weights, rest))
    else:
        new = candidate(sw.matmul(hidden, weights, bias, post_ops=[post.multiply(reset), post.add(rest)]))
    return (sw.subtract(hidden, new, post_ops=[post.multiply(update), post.add(new)]),)


def _recurrence(*arguments: Any) -> np.ndarray:
    """The hidden state after each step, and then the last of each kind of state."""
    projected, initial, lengths, *weights, cell, functions, backwards = arguments
    if len(projected) > 8:
        weights = [sw.constant(each) for each in weights]
    state, results = tuple(initial), np.zeros((len(projected) + len(initial), *initial.shape[1:]), initial.dtype)
    for time in range(len(projected))[:: -1 if backwards else 1]:
        following, live = cell(functions, projected[time], state, *weights), (time < lengths)[:, None]
        np.copyto(results[time], following[0], where=live)
        state = following if live.all() else tuple([np.where(live, *pair) for pair in zip(following, state)])
    results[len(projected) :] = np.where((lengths > 0)[:, None], state, 0)
    return results


def _part(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return sliced(x, {axis: between(start, stop)})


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
) -> list[Tensor]:
    def time_first(tensor: Tensor) -> Tensor:
        return transpose(tensor, (1, 0, 2)) if layout else tensor

    x, (directions, width, size), kinds = time_first(x), r.shape, 2 if cell is _lstm else 1
    (steps, batch, _), runs = x.shape, []
    if directions != {"forward": 1, "reverse": 1, "bidirectional": 2}.get(direction) or hidden_size not in (0, size):
        raise GraphError(f"R of shape {r.shape} does not fit direction={direction!r} and hidden_size={hidden_size}")
    functions = _activations(activations or usual * directions, activation_alpha, activation_beta, clip)
    if len(functions) < len(usual) * directions:
        raise GraphError(f"it needs {len(usual) * directions} activations, not {len(functions)}")
    zeros = filled((directions, batch, size), 0, x)
    starts = [time_first(each) if each else zeros for each in (initial_hidden, initial_cell)]
    cell = _coupled_lstm if input_forget else cell
    lengths, bias = lengths or expand(of_sizes([steps], ()), (batch,)), bias or filled((directions, 2 * width), 0, x)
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
        start = concat([_part(each, 0, index, index + 1) for each in starts[:kinds]], 0)
        inputs, backwards = (projected, start, lengths, *weights), index > 0 or direction == "reverse"
        run = by_numpy(_recurrence, inputs, (steps + kinds, batch, size), x.dtype, cell, tuple(own), backwards)
        runs.append(reshape(run, (steps + kinds, 1, batch, size)))
    states = concat(runs, 1)
    every = _part(states, 0, 0, steps)
    last = [time_first(take(states, of_sizes([steps + kind], ()), 0)) for kind in range(kinds)]
    return [transpose(every, (2, 0, 1, 3)) if layout else every, *last]


for _op, _cell, _usual in (("RNN", _rnn, "tanh"), ("GRU", _gru, "sigmoid tanh"), ("LSTM", _lstm, "sigmoid tanh tanh")):
    lowers(_op)(partial(_recurrent, _cell, _usual.split()))
