"""The battery's cases, computed by PyTorch in float64."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

Tensor = Any
Pairs = tuple[tuple[int, int], ...]

_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "conjugate": torch.conj_physical,
    "imag": torch.zeros_like,
    "power": torch.pow,
    "equal": torch.eq,
    "cbrt": lambda x: x.abs().pow(1 / 3).copysign(x),
    "sign": lambda x: torch.where(x.isnan(), x, x.sign()),
    "clip": lambda x, low=None, high=None: torch.clamp(x, low, high),
    "leaky_relu": lambda x, alpha: functional.leaky_relu(x, alpha),
    "prelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "hardsigmoid": lambda x, alpha, beta: functional.hardsigmoid(6 * (alpha * x + beta) - 3),
    "softplus": partial(functional.softplus, threshold=700),
}
_MODES = {"linear": "bilinear", "cubic": "bicubic"}


def _elementwise(*tensors: Tensor, op: str, reverse: bool = False, **options: Any) -> Tensor:
    function = _ELEMENTWISE.get(op) or getattr(functional, op, None) or getattr(torch, op)
    return function(*(tensors[::-1] if reverse else tensors), **options)


def _gemm(a: Tensor, b: Tensor, c: Tensor = 0, *, alpha: float, beta: float, trans_a: bool, trans_b: bool) -> Tensor:
    return alpha * ((a.T if trans_a else a) @ (b.T if trans_b else b)) + beta * c


def _biased(image: Tensor, bias: Tensor) -> Tensor:
    return image if bias is None else image + (bias.reshape(-1, *[1] * (image.ndim - 2)) if bias.ndim == 1 else bias)


def _padded(image: Tensor, padding: Pairs, sign: int = 1, mode: str = "constant") -> Tensor:
    return functional.pad(image, [sign * each for pair in padding[::-1] for each in pair], mode)


def _conv(x: Tensor, w: Tensor, bias: Tensor = None, *, padding: Pairs, **options: Any) -> Tensor:
    mode = options.pop("padding_mode", "zeros")
    if mode != "zeros" and any(max(pair) >= size for pair, size in zip(padding, x.shape[2:])):
        return None  # PyTorch goes round an image only once
    x = _padded(x, padding, mode="constant" if mode == "zeros" else mode)
    return _biased(getattr(functional, f"conv{x.ndim - 2}d")(x, w, **options), bias)


def _conv_transpose(x: Tensor, w: Tensor, bias: Tensor = None, *, padding: Pairs, **options: Any) -> Tensor:
    return _biased(_padded(getattr(functional, f"conv_transpose{x.ndim - 2}d")(x, w, **options), padding, -1), bias)


def _pool(op: str, x: Tensor, *, kernel: tuple[int, ...], padding: Pairs = (), **options: Any) -> Tensor:
    """PyTorch pads both sides alike, by at most half the kernel, and has no dilated average."""
    if any(before != after or 2 * before > taps for (before, after), taps in zip(padding, kernel)):
        return None
    if op == "avg" and (max(options.pop("dilation", [1])) > 1 or any(np.less(x.shape[2:], kernel))):
        return None
    if op == "avg":
        options.setdefault("count_include_pad", False)  # our default, and not PyTorch's
    sides = [before for before, _ in padding] or 0
    return getattr(functional, f"{op}_pool{x.ndim - 2}d")(x, kernel, padding=sides, **options)


def _norm(function: Any, x: Tensor, scale: Tensor = 1, bias: Tensor = 0, *, axis: int, eps: float) -> Tensor:
    return function(x, x.shape[axis:], eps=eps) * scale + bias


def _reduce(x: Tensor, *, op: str, axis: tuple[int, ...] | None, keepdims: bool) -> Tensor:
    if axis == () or x.ndim == 0 or op == "prod":  # it reads no axes as all, and multiplies along only one
        return None
    norms = {f"l{order}": partial(torch.linalg.vector_norm, ord=order) for order in (1, 2)}
    spreads = {name: partial(getattr(torch, name), correction=0) for name in ("var", "std")}
    function = (norms | spreads).get(op) or getattr(torch, {"max": "amax", "min": "amin"}.get(op, op))
    return function(x, dim=axis or tuple(range(x.ndim)), keepdim=keepdims)


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor = None, *, causal: bool, scale: float | None) -> Tensor:
    queries, keys = q.shape[-2], k.shape[-2]
    added = torch.zeros(*q.shape[:-1], keys, dtype=q.dtype)
    if mask is not None:
        added += mask.double().log() if mask.dtype == torch.bool else mask
    if causal:  # its own is aligned at the start
        added += torch.ones(queries, keys).tril(keys - queries).log()
    k, v = (each.expand(*q.shape[:-3], *each.shape[-3:]) for each in (k, v))
    return functional.scaled_dot_product_attention(q, k, v, added, scale=scale, enable_gqa=q.ndim > 2)


def _batch_norm(x: Tensor, mean: Tensor, variance: Tensor, *affine: Tensor, **options: Any) -> Tensor:
    """PyTorch folds the mean into the bias, which leaves a rounding error where `x` equals the mean."""
    centred = x - mean.reshape(-1, *[1] * (x.ndim - 2))
    return functional.batch_norm(centred, torch.zeros_like(mean), variance, *affine, **options)


def _grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    """PyTorch has no cubic in 3-D. It reflects a place before it finds the nearest pixel, which shows at ties."""
    at_ties = mode == "nearest" and padding_mode == "reflection" and (grid % 1 == 0).any()
    if at_ties or (mode == "cubic" and x.ndim == 5):
        return None
    form = _MODES.get(mode, mode), padding_mode, align_corners
    if x.ndim == 3:  # as an image of one row, read at its centre
        return functional.grid_sample(x[:, :, None], functional.pad(grid, (0, 1))[:, None], *form)[:, :, 0]
    return functional.grid_sample(x, grid, *form)


def _resize(x: Tensor, *, size: tuple[int, ...], mode: str, align_corners: bool) -> Tensor:
    if mode == "nearest":  # which PyTorch finds in float32, so that ties fall on either side
        ties = any((old * (2 * i + 1)) % (2 * new) == 0 for old, new in zip(x.shape[2:], size) for i in range(new))
        return None if align_corners or ties else functional.interpolate(x, size, mode="nearest-exact")
    name = ("", "bi", "tri")[len(size) - 1] + mode
    return None if name in ("cubic", "tricubic") else functional.interpolate(x, size, None, name, align_corners)


def _recurrence(x: Tensor, *tensors: Tensor, cell: str, direction: str, **others: Any) -> Tensor:
    """One direction of one item at a time, since PyTorch has no lone reverse direction and no empty item."""
    given: list[Tensor] = [*tensors, *[None] * 6]
    w_ih, w_hh, b_ih, b_hh, lengths, h0, c0, peepholes = given[:8]
    if others or peepholes is not None or cell not in ("lstm", "gru", "rnn"):
        return None
    (steps, batch, features), size, ways = x.shape, w_hh.shape[-1], 1 + (direction == "bidirectional")
    module = getattr(torch.nn, cell.upper())(features, size, dtype=x.dtype).requires_grad_(False)
    result = torch.zeros(steps + 1 + (cell == "lstm"), ways, batch, size, dtype=x.dtype)
    for state, first in zip(result[steps:], (h0, c0)):
        state[...] = 0 if first is None else first
    for way in range(ways):
        for parameter, own in zip(module.all_weights[0], (w_ih, w_hh, b_ih, b_hh)):
            parameter[...] = 0 if own is None else own.reshape(ways, *parameter.shape)[way]
        for item in range(batch):
            times = torch.arange(steps if lengths is None else min(steps, int(lengths[item])))
            times, states = times.flip(0) if way or direction == "reverse" else times, result[steps:, way, item, None]
            if len(times):
                result[times, way, item], last = module(x[times, item], (*states,) if cell == "lstm" else states[0])
                states[...] = torch.stack([*last]) if cell == "lstm" else last
    return result


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "recurrence": _recurrence,
    "binary": _elementwise,
    "eltwise": _elementwise,
    "prelu": _ELEMENTWISE["prelu"],
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
    "matmul": lambda a, b, bias=0: a @ b + bias,
    "gemm": _gemm,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "softmax": lambda x, axis: torch.softmax(x, axis),
    "log_softmax": lambda x, axis: torch.log_softmax(x, axis),
    "layer_norm": partial(_norm, functional.layer_norm),
    "rms_norm": partial(_norm, functional.rms_norm),
    "group_norm": lambda x, scale=None, bias=None, *, groups: _biased(torch.group_norm(x, groups, scale), bias),
    "batch_norm": _batch_norm,
    "max_pool": partial(_pool, "max"),
    "avg_pool": partial(_pool, "avg"),
    "reduce": _reduce,
    "attention": _attention,
    "grid_sample": _grid_sample,
    "resize": _resize,
    "cumsum": lambda x, axis: torch.cumsum(x, axis),
}


def _gradients(forward: Callable[..., Tensor], grad: Tensor, *tensors: Tensor) -> Tensor:
    """By autograd, one for each tensor."""
    leaves = [each.clone().requires_grad_() for each in tensors]
    result = forward(*leaves)
    return None if result is None else torch.autograd.grad(result, leaves, grad)


def _by_first(name: str, grad: Tensor, x: Tensor, *others: Tensor, **options: Any) -> Tensor:
    found = _gradients(lambda x: _FUNCTIONS[name](x, *others, **options), grad, x)
    return found and found[0]


def _conv_data(name: str, grad: Tensor, w: Tensor, *, size: tuple[int, ...], **options: Any) -> Tensor:
    channels = w.shape[1] * options["groups"] if name == "conv" else w.shape[0]
    return _by_first(name, grad, grad.new_zeros(len(grad), channels, *size), w, **options)


def _conv_weights(name: str, grad: Tensor, x: Tensor, *, kernel: tuple[int, ...], **options: Any) -> Tensor:
    outer, inner = (grad, x) if name == "conv" else (x, grad)
    w = x.new_zeros(outer.shape[1], inner.shape[1] // options["groups"], *kernel)
    found = _gradients(partial(_FUNCTIONS[name], x, **options), grad, w)
    return found and found[0]


def _norm_weights(name: str, grad: Tensor, x: Tensor, *statistics: Tensor, **options: Any) -> Tensor:
    ones = x.new_ones(x.shape[options["axis"] :] if "axis" in options else x.shape[1])
    found = _gradients(partial(_FUNCTIONS[name], x, *statistics, **options), grad, ones, ones)
    return found[0] if name == "rms_norm" else torch.stack(found)


def _batch_norm_data(grad: Tensor, x: Tensor, *others: Tensor, **options: Any) -> Tensor:
    """With the sums of training, the statistics would have to be those of `x`."""
    return _by_first("batch_norm", grad, x, *others, **options) if len(others) <= 3 else None


def _attention_joined(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor = None, **options: Any) -> Tensor:
    found = _gradients(partial(_attention, mask=mask, **options), grad, q, k, v)
    return torch.cat([(each.transpose(-2, -3) if each.ndim > 2 else each).flatten() for each in found])


_CONVS, _NORMS = ("conv", "conv_transpose"), ("layer_norm", "rms_norm", "group_norm", "batch_norm")
_FUNCTIONS |= {
    **{f"backward.{name}_data": partial(_conv_data, name) for name in _CONVS},
    **{f"backward.{name}_weights": partial(_conv_weights, name) for name in _CONVS},
    **{f"backward.{name}_data": partial(_by_first, name) for name in _NORMS},
    **{f"backward.{name}_weights": partial(_norm_weights, name) for name in _NORMS},
    **{f"backward.{name}": partial(_by_first, name) for name in ("max_pool", "avg_pool")},
    "backward.batch_norm_data": _batch_norm_data,
    "backward.attention_joined": _attention_joined,
    "backward.softmax": lambda grad, y, axis: torch._softmax_backward_data(grad, y, axis, y.dtype),
    "backward.log_softmax": lambda grad, y, axis: torch._log_softmax_backward_data(grad, y, axis, y.dtype),
    "batch_statistics": lambda x: torch.stack(torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)[::-1]),
}


def _differs_by_design(op: str, x: Tensor, last: bool) -> bool:
    if x.dtype == torch.bool:  # the libraries promote these differently
        return True
    if op in ("gelu", "silu", "mish", "hardswish") and x.isinf().any():  # PyTorch gives NaN for the limit
        return True
    if op in ("floor", "ceil", "trunc", "sign", "remainder", "fmod", "cbrt", "log1p") or op.startswith(
        ("logical", "arc")
    ):
        return True  # these jump or are steep where the libraries' earlier roundings may fall on either side
    if op in ("reciprocal", "power") and (x == 0).any():  # the sign of a zero is not promised
        return True
    if op in ("sqrt", "log", "log2", "log10", "reciprocal", "power") and ((x != 0) & (x.abs() < 1e-14)).any():
        return True  # its rounding error in place of a zero, which these magnify
    return op == "gelu" and not last and bool((x < -3).any())  # it loses the tail, which a later step may magnify


def by_torch(name: str, case: Any, operands: list[Any]) -> np.ndarray | None:
    tensors = [torch.from_numpy(np.array(each, getattr(each, "dtype", float), order="C")) for each in operands]
    masks = {"where": [0], "attention": [3], "backward.attention_joined": [4], "recurrence": [5]}.get(name, [])
    other_types = any(each.dtype != torch.float64 for slot, each in enumerate(tensors) if slot not in masks)
    on_bits = any(re.match("bitwise|invert|.*shift", op or "") for op in case.operations)  # no float is taken
    if name not in _FUNCTIONS or other_types or on_bits or "out_dtype" in case.attributes:
        return None
    if name.startswith(("grid_sample", "resize", "backward.")) and case.post_ops and not case.real:
        return None  # between small integers lie zeros and ties, which the libraries round to either side
    result, rest = (
        _FUNCTIONS[name](*tensors[: len(case.tensors)], **case.attributes),
        iter(tensors[len(case.tensors) :]),
    )
    for index, (op, tensor, options) in enumerate(case.post_ops, 1):
        if result is None or _differs_by_design(op, result, last=index == len(case.post_ops)):
            return None
        result = _elementwise(result, *[] if tensor is None else [next(rest)], op=op, **dict(options))
    return None if result is None else result.numpy()
