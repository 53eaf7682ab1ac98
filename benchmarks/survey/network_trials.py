"""Trials of the primitives on images, signals and sequences. Their peer is PyTorch."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import stridewise as sw

from .drawing import FLOATS, Draw, Trial


def _weights(draw: Draw, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    return (draw.dense(shape, dtype) / math.sqrt(math.prod(shape[1:]))).astype(dtype)


def _layer(draw: Draw, name: str, *, kernel: int, stride: int, **options: Any) -> Trial:
    dtype, rank, inputs = draw.one_of(FLOATS), draw.spatial_rank(), draw.channels()
    outputs = (
        draw.channels() if inputs < 8 or draw.chance(0.3) else round(inputs * draw.one_of([0.25, 0.5, 1, 1, 2, 4]))
    )
    groups = draw.one_of({1: 8, 0: 2, 2: 0.3, 4: 0.3, 32: 0.4}) or inputs
    inputs, outputs = (
        (inputs, inputs) if groups == inputs else (-(-each // groups) * groups for each in (inputs, outputs))
    )
    kernel = min(kernel, 5 if rank == 3 else kernel)
    per_pixel = inputs * outputs // groups * kernel**rank
    if per_pixel > 1e7:
        return _layer(draw, name, kernel=kernel, stride=stride, **options)
    work = draw.multiply_adds() // (1 if dtype == "float32" else 4)
    pixels = min(work / per_pixel, 4e6 / max(inputs, outputs) / stride**rank)  # of the smaller image
    batch = max(1, min(draw.batch(), int(pixels / 4**rank)))
    extents = draw.extents(pixels / batch, rank, least=2)
    if name == "conv":
        extents, shape = tuple(each * stride for each in extents), (outputs, inputs // groups)
        padding = kernel // 2 * options["dilation"]
    else:
        shape, padding = (inputs, outputs // groups), max(0, kernel - stride) // 2
    options |= {"stride": stride, "padding": padding, "groups": groups}
    x, w = draw.image((batch, inputs, *extents), dtype), _weights(draw, shape + (kernel,) * rank, dtype)
    peer = partial(getattr(functional, f"{name}{rank}d"), **options)
    return Trial(name, [x, w, draw.dense((outputs,), dtype)], options, torch=peer, constants=(1,) * draw.chance(0.7))


def conv(draw: Draw) -> Trial:
    kernel, stride = draw.one_of({1: 3, 3: 6, 5: 1.5, 7: 1, 11: 0.3}), draw.one_of({1: 7, 2: 2.5, 4: 0.3})
    dilation = draw.one_of({1: 9, 2: 1, 6: 0.5}) if kernel > 1 and stride == 1 else 1
    return _layer(draw, "conv", kernel=kernel, stride=stride, dilation=dilation)


def conv_gradient(draw: Draw) -> Trial:
    """By data or by weights."""
    forward = conv(draw)
    (x, w, _), options = forward.tensors, forward.options
    shape = sw.conv(x, w, **options).shape
    grad, in_torch = draw.image(shape, x.dtype.name), partial(getattr, torch.nn.grad)
    if draw.chance(0.5):
        by_data = partial(in_torch(f"conv{x.ndim - 2}d_input"), x.shape, **options)
        return Trial("backward.conv_data", [grad, w], options | {"size": x.shape[2:]}, torch=lambda g, w: by_data(w, g))
    by_weights = partial(in_torch(f"conv{x.ndim - 2}d_weight"), **options)
    options = options | {"kernel": w.shape[2:]}
    return Trial("backward.conv_weights", [grad, x], options, torch=lambda g, x: by_weights(x, w.shape, g))


def conv_transpose(draw: Draw) -> Trial:
    kernel, stride = draw.one_of({(2, 2): 3, (3, 2): 2, (4, 2): 3, (3, 1): 2, (5, 2): 1, (4, 4): 0.5, (8, 4): 0.5})
    return _layer(draw, "conv_transpose", kernel=kernel, stride=stride)


def filtering(draw: Draw) -> Trial:
    """One kernel for each channel of a signal, a photo or a volume."""
    rank, channels = draw.one_of({1: 4, 2: 6, 3: 1}), draw.one_of({1: 5, 2: 1, 3: 4, 4: 1, 16: 0.5})
    dtype = draw.one_of({"float32": 6, "float64": 3, "complex64": 0.5})
    taps = [draw.size(3, {1: 4000, 2: 41, 3: 9}[rank]) | 1] * rank
    if rank > 1 and draw.chance(0.25):  # one pass of a separable filter
        taps = draw.random.permutation([taps[0], *[1] * (rank - 1)]).tolist()
    pixels = min(draw.elements() / 2, (1e8 if dtype == "float32" else 2e7) / math.prod(taps)) / channels
    x = draw.image((1, channels, *draw.extents(pixels, rank, least=2 * max(taps))), dtype)
    options = {"padding": tuple(each // 2 for each in taps) if draw.chance(0.7) else 0, "groups": channels}
    peer = partial(getattr(functional, f"conv{rank}d"), **options)
    return Trial("conv", [x, _weights(draw, (channels, 1, *taps), dtype)], options, torch=peer)


def pooling(draw: Draw) -> Trial:
    name = draw.one_of(["max_pool", "avg_pool"])
    kernel = draw.one_of({2: 4, 3: 4, 5: 1, 7: 1, 13: 0.5, 31: 0.3})
    stride, dtype = draw.one_of([1, 2, kernel]), draw.one_of(FLOATS | {"uint8": 2 * (name == "max_pool")})
    rank = draw.spatial_rank() if kernel < 7 else draw.one_of([1, 2, 2])
    elements = min(draw.elements(), int(5e7 * (stride / kernel) ** rank))
    x = draw.images(dtype, elements=elements, least=kernel + 2, rank=rank)
    options = {"stride": stride, "padding": draw.one_of([0, (kernel - 1) // 2])}
    options |= {"count_include_pad": draw.chance(0.5)} if name == "avg_pool" else {}
    peer = partial(getattr(functional, f"{name}{rank}d"), kernel_size=kernel, **options)
    return Trial(name, [x], {"kernel": kernel} | options, torch=peer)


def layer_norm(draw: Draw) -> Trial:
    dtype, width, name = draw.one_of(FLOATS), draw.size(8, 8192), draw.one_of(["layer_norm", "rms_norm"])
    x = draw.array((max(1, draw.elements() // width), width), dtype)
    affine = [draw.dense((width,), dtype) for _ in range(2 if name == "layer_norm" else 1)]
    return Trial(name, [x, *affine], torch=lambda x, *rest: getattr(functional, name)(x, (width,), *rest, eps=1e-5))


def _per_channel(draw: Draw, x: np.ndarray, count: int) -> list[np.ndarray]:
    return [np.abs(draw.dense(x.shape[1:2], x.dtype.name)) for _ in range(count)]


def group_norm(draw: Draw) -> Trial:
    x = draw.images(draw.one_of(FLOATS), elements=draw.elements())
    groups = math.gcd(x.shape[1], draw.one_of([1, 8, 32, 32, x.shape[1]]))
    tensors = [x, *_per_channel(draw, x, 2)]
    return Trial("group_norm", tensors, {"groups": groups}, torch=lambda x, *rest: torch.group_norm(x, groups, *rest))


def batch_norm(draw: Draw) -> Trial:
    x = draw.images(draw.one_of(FLOATS), elements=draw.elements())
    return Trial("batch_norm", [x, *_per_channel(draw, x, 4)], torch=functional.batch_norm)


def attention(draw: Draw) -> Trial:
    dtype, dim = draw.one_of(FLOATS), draw.one_of({16: 1, 32: 2, 40: 0.5, 64: 5, 80: 1, 128: 2})
    heads, keys = draw.size(1, 32), draw.size(8, 2048)
    queries = draw.one_of({keys: 6, 1: 2, draw.size(2, 1024): 2})
    per_head = queries * keys * dim * 2
    heads = max(1, min(heads, int(1e9 / per_head)))
    batch = max(1, min(draw.multiply_adds() // (heads * per_head), int(4e6 / (heads * max(keys, queries) * dim))))
    shared = math.gcd(heads, draw.one_of({1: 4, 4: 1}))
    order = draw.one_of([(0, 1, 2, 3), (0, 2, 1, 3)])
    tensors = [draw.dense((batch, heads, queries, dim), dtype, order)]
    tensors += [draw.dense((batch, heads // shared, keys, dim), dtype, order) for _ in range(2)]
    causal = queries == keys and draw.chance(0.4)
    if not causal and draw.chance(0.3):  # the padding of a batch of texts
        tensors.append(np.arange(keys) < draw.random.integers(keys // 2, keys + 1, (batch, 1, 1, 1)))
    peer = partial(functional.scaled_dot_product_attention, is_causal=causal, enable_gqa=shared > 1)
    return Trial("attention", tensors, {"causal": causal}, torch=peer)


def _sampling_mode(draw: Draw, rank: int) -> str:
    return draw.one_of({"nearest": 2, ["linear", "bilinear", "trilinear"][rank - 1]: 5, "bicubic": rank == 2})


def resize(draw: Draw) -> Trial:
    rank, factor = draw.spatial_rank(), draw.one_of({2: 4, 4: 1, 0.5: 2, draw.random.uniform(0.15, 3): 4})
    dtype, mode = draw.one_of(FLOATS | {"uint8": 3 * (rank == 2)}), _sampling_mode(draw, rank)
    x = draw.images(dtype, elements=int(draw.elements() / max(1, factor) ** rank), least=8, rank=rank)
    size = tuple(max(1, round(each * factor)) for each in x.shape[2:])
    peer = partial(functional.interpolate, size=size, mode=mode.replace("nearest", "nearest-exact"))
    return Trial("resize", [x], {"size": size, "mode": mode}, torch=peer)


def grid_sample(draw: Draw) -> Trial:
    """A smooth warp, as in optical flow and registration."""
    rank, dtype = draw.one_of({2: 5, 3: 1}), draw.one_of({"float32": 5, "float64": 1})
    x = draw.images(dtype, elements=draw.elements() // 4, rank=rank)
    places = np.stack(np.meshgrid(*[np.linspace(-1, 1, each) for each in x.shape[2:]], indexing="ij")[::-1], -1)
    grid = np.repeat(places[None] @ (np.eye(rank) + draw.random.normal(0, 0.1, (rank, rank))), len(x), 0)
    options = {
        "mode": _sampling_mode(draw, rank).replace("tri", "bi"),
        "padding_mode": draw.one_of(["zeros", "border"]),
    }
    peer = partial(functional.grid_sample, **options, align_corners=False)
    return Trial("grid_sample", [x, grid.astype(dtype)], options, torch=peer)


def recurrence(draw: Draw) -> Trial:
    (name, gates), dtype = draw.one_of({("lstm", 4): 3, ("gru", 3): 2, ("rnn", 1): 1}), draw.one_of(FLOATS)
    hidden, features, batch = draw.size(16, 1024), draw.size(4, 512), draw.batch()
    steps = min(1000, max(1, draw.multiply_adds() // 4 // (gates * hidden * (hidden + features) * batch)))
    weights = [_weights(draw, (gates * hidden, each), dtype) for each in (features, hidden)]
    tensors = [draw.dense((steps, batch, features), dtype), *weights, *draw.dense((2, gates * hidden), dtype)]

    def peer(x: Any, *parameters: Any) -> Any:
        state = x.new_zeros(1, batch, hidden)
        layer = getattr(torch, name.replace("rnn", "rnn_tanh"))
        return layer(x, (state, state) if name == "lstm" else state, parameters, True, 1, 0, False, False, False)

    return Trial(name, tensors, torch=peer, constants=(1, 2) * draw.chance(0.7))


FAMILIES = {
    conv: 16,
    conv_transpose: 4,
    conv_gradient: 4,
    filtering: 5,
    pooling: 6,
    layer_norm: 3,
    group_norm: 3,
    batch_norm: 2,
    attention: 4,
    resize: 3,
    grid_sample: 2,
    recurrence: 3,
}
