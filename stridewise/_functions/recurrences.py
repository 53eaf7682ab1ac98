"""`sw.lstm`, `sw.gru` and `sw.rnn`: a `recurrence`, whose result is cut into what PyTorch's layers return."""

from typing import Any

import numpy as np

from .._typing import TensorLike
from ..dispatch.arguments import Symbol, call_within
from ..primitives.attributes import FLAG, OneOf
from ..primitives.errors import ArgumentError
from ..primitives.tensors import view_of
from .generated import recurrence

_Optional = TensorLike | None
_nonlinearity = OneOf(["tanh", "relu"]).parse


def lstm(
    x: TensorLike, w_ih: TensorLike, w_hh: TensorLike, b_ih: _Optional = None, b_hh: _Optional = None, *,
    h0: _Optional = None, c0: _Optional = None, lengths: _Optional = None, direction: str = "forward",
    batch_first: bool = False,
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:  # fmt: skip
    """One layer of `torch.nn.LSTM` on `x` (steps, batch, features). Returns `output, (h, c)`.

    The weights and biases are PyTorch's, with the gates in the order input, forget, cell, output. If `direction` is
    "bidirectional" each is the two directions' stacked. States are (directions, batch, hidden), and start as zeros by
    default. An item ends after its entry in `lengths`: its state then stays, and its outputs are zeros.
    """
    tensors = w_ih, w_hh, b_ih, b_hh, h0, c0
    output, h, c = _layer(x, tensors, lengths=lengths, batch_first=batch_first, cell="lstm", direction=direction)
    return output, (h, c)


def gru(
    x: TensorLike, w_ih: TensorLike, w_hh: TensorLike, b_ih: _Optional = None, b_hh: _Optional = None, *,
    h0: _Optional = None, lengths: _Optional = None, direction: str = "forward", batch_first: bool = False,
    reset_after: bool = True,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """One layer of `torch.nn.GRU`, with the gates reset, update, new. Returns `output, h`. Arguments are as for `lstm`.

    Without `reset_after`, the reset gate scales the hidden state before its product, as by default in ONNX.
    """
    tensors, cell = (
        (w_ih, w_hh, b_ih, b_hh, h0, None),
        "gru" if FLAG.parse(reset_after, "reset_after") else "reset_first_gru",
    )
    output, h = _layer(x, tensors, lengths=lengths, batch_first=batch_first, cell=cell, direction=direction)
    return output, h


def rnn(
    x: TensorLike, w_ih: TensorLike, w_hh: TensorLike, b_ih: _Optional = None, b_hh: _Optional = None, *,
    h0: _Optional = None, lengths: _Optional = None, direction: str = "forward", batch_first: bool = False,
    nonlinearity: str = "tanh",
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """One layer of `torch.nn.RNN`, with "tanh" or "relu". Returns `output, h`. Arguments are as for `lstm`."""
    output, h = _layer(
        x, (w_ih, w_hh, b_ih, b_hh, h0, None), lengths=lengths, batch_first=batch_first, cell="rnn",
        direction=direction, activations=_nonlinearity(nonlinearity, "nonlinearity"),
    )  # fmt: skip
    return output, h


def _layer(x: Any, tensors: tuple[Any, ...], *, lengths: Any, batch_first: bool, **attributes: str) -> list[Any]:
    """The output, and then each final state. `tensors` are the four weights and biases, `h0` and `c0`."""
    x = _indexable(x, "x")
    rank = getattr(x, "ndim", 3)  # which a graph's values do not tell
    unbatched, batch_first = rank == 2, FLAG.parse(batch_first, "batch_first") and rank == 3
    if unbatched:
        x, states = x[:, None], [_with_batch(each, name) for each, name in zip(tensors[4:], ("h0", "c0"))]
        tensors = *tensors[:4], *states
    x = x.swapaxes(0, 1) if batch_first else x
    result = call_within(recurrence, x, *tensors[:4], lengths, *tensors[4:], **attributes)
    count = 2 if attributes["cell"] == "lstm" else 1
    if isinstance(result, Symbol):
        directions = 1 + (attributes["direction"].strip().lower() == "bidirectional")
        output = np.concatenate([result[:-count, each] for each in range(directions)], -1)  # type: ignore[index]
    else:
        if lengths is not None:
            _check_lengths(lengths, len(x))
        steps, directions, batch, size = result.shape
        output = result[:-count].swapaxes(1, 2).reshape(steps - count, batch, directions * size)
    parts = [output.swapaxes(0, 1) if batch_first else output, *[result[each] for each in range(-count, 0)]]
    return [each[:, 0] for each in parts] if unbatched else parts


def _indexable(tensor: Any, argument: str) -> Any:
    return tensor if isinstance(tensor, np.ndarray | Symbol) else view_of(tensor, argument)


def _with_batch(state: Any, argument: str) -> Any:
    if state is None:
        return None
    state = _indexable(state, argument)
    return state[..., None, :] if getattr(state, "ndim", 2) else state


def _check_lengths(lengths: Any, steps: int) -> None:
    given = view_of(lengths, "lengths")
    if given.size and not 0 <= given.min() <= given.max() <= steps:
        raise ArgumentError(f"lengths must be from 0 to the {steps} steps of x, not {given.min()} to {given.max()}")
