"""RNN, GRU and LSTM. The inputs of all time steps are projected at once; each step is then a few eager primitives."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ... import _functions as sw
from ... import post
from ...primitives.matmul import MATMUL
from ..calls import add, call
from ..model import Node
from ..tensors import Tensor, by_numpy, known
from ..views import concat, filled, reshape, sliced, swap_last_two, take, transpose
from .registry import lowers

State = tuple[np.ndarray, ...]
Cell = Callable[..., State]
"""Takes the projected input, the state and the recurrent weights, and gives the next state."""


def _rnn(x: np.ndarray, state: State, weights: Any) -> State:
    return (sw.matmul(state[0], weights, x, post_ops=[post.tanh()]),)


def _lstm(x: np.ndarray, state: State, weights: Any) -> State:
    gates, size = sw.matmul(state[0], weights, x), x.shape[1] // 4
    opened = sw.sigmoid(gates[:, : 3 * size])
    entering = sw.multiply(opened[:, :size], sw.tanh(gates[:, 3 * size :]))
    cell = sw.multiply(opened[:, 2 * size :], state[1], post_ops=[post.add(entering)])
    return sw.multiply(opened[:, size : 2 * size], sw.tanh(cell)), cell


def _gru(x: np.ndarray, state: State, gate_weights: Any, weights: Any, bias: Any = None) -> State:
    """With a `bias`, the reset gate comes after the product."""
    (hidden,), size = state, x.shape[1] // 3
    gates = sw.matmul(hidden, gate_weights, x[:, : 2 * size], post_ops=[post.sigmoid()])
    update, reset, finish = gates[:, :size], gates[:, size:], [post.add(x[:, 2 * size :]), post.tanh()]
    if bias is None:
        new = sw.matmul(sw.multiply(reset, hidden), weights, post_ops=finish)
    else:
        new = sw.matmul(hidden, weights, bias, post_ops=[post.multiply(reset), *finish])
    return (sw.subtract(hidden, new, post_ops=[post.multiply(update), post.add(new)]),)


def _recurrence(*arguments: Any) -> np.ndarray:
    """The hidden state after each step, and then the last of each kind of state."""
    projected, initial, lengths, *weights, cell, backwards = arguments
    if len(projected) > 8:
        weights = [sw.constant(each) for each in weights]
    state, results = tuple(initial), np.zeros((len(projected) + len(initial), *initial.shape[1:]), initial.dtype)
    for time in range(len(projected))[:: -1 if backwards else 1]:
        following, live = cell(projected[time], state, *weights), (time < lengths)[:, None]
        np.copyto(results[time], following[0], where=live)
        state = following if live.all() else tuple([np.where(live, *pair) for pair in zip(following, state)])
    results[len(projected) :] = np.where((lengths > 0)[:, None], state, 0)
    return results


def _part(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return sliced(x, {axis: range(start, stop)})


def _recurrent(
    cell: Cell,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    *initial: Tensor | None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    activations: Any = None,
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> list[Tensor]:
    def time_first(tensor: Tensor) -> Tensor:
        return transpose(tensor, (1, 0, 2)) if layout else tensor

    x, (directions, width, size), kinds = time_first(x), r.shape, 2 if cell is _lstm else 1
    (steps, batch, _), runs = x.shape, []
    starts = [time_first(each) if each else filled((directions, batch, size), 0, x) for each in (*initial, None, None)]
    lengths, bias = lengths or known(np.full(batch, steps)), bias or filled((directions, 2 * width), 0, x)
    for index in range(directions):
        own_w, own_r, own_bias = (take(each, known(index), 0) for each in (w, r, bias))
        outer, inner, weights = (
            _part(own_bias, 0, 0, width),
            _part(own_bias, 0, width, 2 * width),
            [swap_last_two(own_r)],
        )
        if cell is _gru:
            weights = [_part(weights[0], 1, 0, 2 * size), _part(weights[0], 1, 2 * size, width)]
            if linear_before_reset:
                weights.append(_part(inner, 0, 2 * size, width))
                inner = concat([_part(inner, 0, 0, 2 * size), filled((size,), 0, x)], 0)
        projected = call(MATMUL, x, swap_last_two(own_w), add(outer, inner))
        start = concat([_part(each, 0, index, index + 1) for each in starts[:kinds]], 0)
        inputs, backwards = (projected, start, lengths, *weights), index > 0 or direction == "reverse"
        run = by_numpy(_recurrence, inputs, (steps + kinds, batch, size), x.dtype, cell, backwards)
        runs.append(reshape(run, (steps + kinds, 1, batch, size)))
    states = concat(runs, 1)
    every = _part(states, 0, 0, steps)
    last = [time_first(take(states, known(steps + kind), 0)) for kind in range(kinds)]
    return [transpose(every, (2, 0, 1, 3)) if layout else every, *last]


def _unusual(usual: list[str], node: Node) -> object:
    activations = [name.lower() for name in node.attributes.get("activations", usual)]
    if activations not in (usual, usual * 2) or node.attributes.get("input_forget"):
        return "its gates are not the usual ones"
    return any(node.inputs[7:]) and "it has peepholes"


for _op, _cell, _usual in (("RNN", _rnn, "tanh"), ("GRU", _gru, "sigmoid tanh"), ("LSTM", _lstm, "sigmoid tanh tanh")):
    lowers(_op, unless=partial(_unusual, _usual.split()))(partial(_recurrent, _cell))
