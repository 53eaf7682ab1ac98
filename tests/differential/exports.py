"""Small networks as both of PyTorch's exporters write them, at several opsets."""

import contextlib
import io
import logging
import warnings
from unittest import mock

import numpy as np
import onnx

from .judging import Trial, family


def _networks():
    """By name: a function or a module, the shape of its input, and the dims that vary."""
    import torch
    from torch import nn
    from torch.nn import functional

    image, tokens = ((2, 4, 12, 10), (0, 2, 3)), ((2, 6, 8), (0, 1))

    def first(module):
        return Wrapper(lambda x: module(x)[0], module)

    class Wrapper(nn.Module):
        def __init__(self, function, module=None):
            super().__init__()
            self.function, self.module = function, module

        def forward(self, x):
            return self.function(x)

    def resized(**options):
        return lambda x: functional.interpolate(x, size=(x.shape[2] * 2 - 1, 7), **options)

    def spectrum(x):
        return torch.stft(x.flatten(1), 8, 2, window=torch.hann_window(8), return_complex=False)

    def rearranged(x):
        a, b = x.chunk(2, -1)
        return torch.stack([a.flip(1), b.roll(1, 2)], 1).unbind(1)[0].repeat(1, 2, 1)[:, ::2].cumsum(1)

    def masked(x):
        y = x.clone()
        y[:, 0] = 1
        return torch.where(y > 0.3, y, y.masked_fill(y < -1, 0).tril()).topk(3).values + y.argmax(-1, keepdim=True)

    def selected(x):
        return x[x > 0].sum() + x.index_select(1, torch.arange(x.shape[1]) // 2) + x.std(-1, keepdim=True)

    block = [
        nn.Conv2d(4, 8, 3, 2, 1),
        nn.BatchNorm2d(8),
        nn.ReLU6(),
        nn.Conv2d(8, 8, 3, 1, 1, groups=8),
        nn.Hardswish(),
    ]
    unet = [
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
        nn.GroupNorm(2, 4),
        nn.SiLU(),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    ]
    unet += [nn.ConvTranspose2d(4, 8, 3, 2, output_padding=1), nn.InstanceNorm2d(8), nn.PReLU(8), nn.PixelShuffle(2)]
    networks = {
        "mobile": (
            nn.Sequential(*block, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3), nn.LogSoftmax(1)),
            image,
        ),
        "unet": (nn.Sequential(*unet, nn.AvgPool2d(3, 2, 1, count_include_pad=False)), image),
        "nearest": (resized(), image),
        "bilinear": (resized(mode="bilinear"), image),
        "bicubic": (resized(mode="bicubic", align_corners=True), image),
        "scaled": (nn.Upsample(scale_factor=1.5, mode="bilinear"), image),
        "warped": (lambda x: functional.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False), image),
        "patches": (lambda x: functional.unfold(functional.pad(x, (1, 0, 2, 1), "replicate"), 3, stride=2), image),
        "encoder": (nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True), tokens),
        "causal": (lambda x: functional.scaled_dot_product_attention(*[x[:, None]] * 3, is_causal=True), tokens),
        "lstm": (first(nn.LSTM(8, 5, 2, batch_first=True, bidirectional=True)), tokens),
        "gru": (first(nn.GRU(8, 5, batch_first=True)), tokens),
        "norms": (lambda x: functional.normalize(functional.layer_norm(x, [8])).logsumexp(-1), tokens),
        "einsum": (lambda x: torch.einsum("bik,bjk->bij", x, functional.mish(x)), tokens),
        "spectrum": (spectrum, tokens),
        "rearranged": (rearranged, tokens),
        "masked": (masked, tokens),
        "selected": (selected, tokens),
    }
    return {
        name: (Wrapper(net, net if isinstance(net, nn.Module) else None).eval(), *rest)
        for name, (net, rest) in networks.items()
    }


def _exported(network, shape, varying, dynamo, opset):
    import torch

    file, arguments = io.BytesIO(), (torch.randn(shape),)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        if dynamo:
            dims = (dict.fromkeys(varying, torch.export.Dim.AUTO),)
            options = {"opset_version": opset, "dynamic_shapes": dims, "input_names": ["x"], "verbose": False}
            return torch.onnx.export(network, arguments, **options).model_proto
        axes = {"x": {dim: f"dim{dim}" for dim in varying}}
        torch.onnx.export(
            network, arguments, file, dynamo=False, opset_version=opset, input_names=["x"], dynamic_axes=axes
        )
    return onnx.load_from_string(file.getvalue())


def _trial(random, dynamo):
    """What the exporter cannot write at an opset is drawn again."""
    import torch

    logging.getLogger("torch").setLevel(logging.CRITICAL)
    for _ in range(20):
        torch.manual_seed(random.getrandbits(32))
        network, shape, varying = random.choice(list(_networks().values()))
        with contextlib.suppress(Exception), mock.patch("torch._C._jit_onnx_log"):  # which prints each failed graph
            model = _exported(
                network, shape, varying, dynamo, random.choice([18, 20, 23] if dynamo else [9, 11, 13, 17, 20])
            )
            break
    declared = model.graph.input[0].type.tensor_type.shape.dim
    other = [dim.dim_value or size + 1 for dim, size in zip(declared, shape)]
    numbers = np.random.default_rng(random.getrandbits(32))
    return Trial(model, [{"x": numbers.standard_normal(each, "float32")} for each in (shape, other)], 1e-3)


family("PyTorch's exports", "TorchScript exports", weight=2, needs="torch")(lambda random: _trial(random, dynamo=False))
family("PyTorch's exports", "dynamo exports", weight=0.5, needs="onnxscript")(
    lambda random: _trial(random, dynamo=True)
)
