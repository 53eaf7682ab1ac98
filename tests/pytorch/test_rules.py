"""Each rule against eager PyTorch. Related operators share a graph, since tracing one takes most of the time."""

import math

import pytest
import torch
from comparing import check, randn
from torch.nn import functional

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
DYNAMIC = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


@DTYPES
def test_functions_and_their_gradients(dtype):
    def functions(x, y):
        unit, positive = x.tanh() * 0.9, y.abs() + 1
        return [
            x.exp(), x.expm1(), positive.log(), positive.log1p(), positive.sqrt(), positive.rsqrt(), x.sin(), x.cos(),
            unit.asin(), unit.atanh(), x.erf(), x.sigmoid(), -x, x.floor(), x.round(), x.sign(), x**2, x**3,
            positive**-0.5, positive**1.7, 2**x, x / positive, 1 - x, torch.add(x, y, alpha=0.3), x.maximum(y),
            x.clamp(-0.5, 0.5), x.clamp(min=y), torch.atan2(x, y), x % positive, torch.lerp(x, y, 0.3),
        ]  # fmt: skip

    check(functions, randn(5, 19, dtype=dtype, grad=True), randn(19, dtype=dtype, grad=True))


@DTYPES
def test_activations_and_their_gradients(dtype):
    names = "relu", "gelu", "silu", "hardswish", "hardsigmoid", "relu6", "leaky_relu", "elu", "softplus", "mish"

    def activations(x):
        return [functional.gelu(x, approximate="tanh"), *[getattr(functional, name)(x) for name in names]]

    tolerance = 1e-8 if dtype is torch.float64 else None  # PyTorch's hardsigmoid has a slope of 1/6 in float32
    check(activations, randn(7, 33, dtype=dtype, grad=True), tolerance=tolerance)


def test_special_values():
    x = torch.tensor([math.nan, math.inf, -math.inf, -0.0, 0.0, 1.0, -2.5])

    def functions(x):
        return x.sign(), x.relu(), x**0.5, x.clamp(-1, 1), x.maximum(x.flip(0)), x.isnan(), x.amax(), x.argmin(), x / 0

    check(functions, x)


def test_promotion_and_integers():
    def mixed(i, u, b, h):
        return [
            i + u, u + u * 7, i / 2, i // 3, i % -3, i * 0.5, u > 100.5, b + b, b * i, ~b, ~i, i & 6, h + 1e-3,
            h == 0.1,
            h * torch.tensor(2.0, dtype=torch.float64), torch.where(b, i, 1.5), h.float().to(torch.int32), i.bool(),
            i.sum(), b.sum(), b.any(), u.cumsum(0), i.masked_fill(b, -1), i**2,
        ]  # fmt: skip

    i = torch.arange(-5, 7)
    check(mixed, i, (i * 23).to(torch.uint8), i % 2 == 0, (i / 10).half())


@DYNAMIC
def test_views_and_joins(dynamic):
    def moved(x):
        y, (a, b) = x * 2, x.split([2, 4], 1)
        changed = y.clone()
        changed[1:, 2] = x[:-1, 0]
        return [
            y.permute(2, 0, 1).reshape(-1, 6) + 1, torch.cat([b, a], 1), torch.stack(x.unbind(1), 0), x.flip(0, 2),
            x[1:, ::2, -1] + 0, functional.pad(x, (1, 2, -1, 0), value=3.0), x[:, :1].expand(-1, 3, -1) * 2, changed,
            x.roll(1, 1), x.repeat(1, 2, 1), x.tril(1), x.triu(), x + torch.arange(x.shape[-1]) / x.shape[0],
        ]  # fmt: skip

    check(moved, randn(4, 6, 5), dynamic=dynamic)


@DYNAMIC
def test_reductions_and_their_gradients(dynamic):
    def reduced(x):
        return [
            x.sum(), x.sum((0, 2)), x.mean(1, keepdim=True), x.amax(-1), x.var(1), x.std((0, 1), correction=0),
            x.logsumexp(0), x.norm(dim=2), x.softmax(1), x.log_softmax(-1), x.cumsum(1), x.argmax(1),
        ]  # fmt: skip

    check(reduced, randn(4, 6, 5, grad=True), dynamic=dynamic)


@DYNAMIC
def test_indexing(dynamic):
    def picked(x, rows, columns):
        return [
            x[rows], x[:, rows - 4], x[rows[:, None], columns], x.index_select(1, columns), x.max(1),
            functional.embedding(rows, x[0]), x.gather(1, columns[None, :, None].expand(2, -1, 3)),
        ]  # fmt: skip

    check(picked, randn(4, 6, 5), torch.tensor([3, 0, 1]), torch.tensor([5, 5, 0, 2, 1, 1, 4]), dynamic=dynamic)


@DTYPES
def test_products_and_their_gradients(dtype):
    def products(a, b, c):
        return a @ b, functional.linear(a, b.T, c), torch.addmm(c, a[0], b, beta=0.5, alpha=2), a @ a.mT, a[0] @ b[:, 0]

    check(products, *[randn(*shape, dtype=dtype, grad=True) for shape in [(3, 9, 20), (20, 17), (17,)]])


@DYNAMIC
def test_image_operators(dynamic):
    def layers(x, w, scale):
        y = functional.conv2d(x, w, scale, stride=2, padding=1)
        return [
            y, functional.conv_transpose2d(y, w, stride=2, output_padding=1), functional.conv1d(x[:, :, 0], w[:, :, 0]),
            functional.max_pool2d(x, 3, 2, 1, ceil_mode=True), functional.avg_pool2d(x[0], 2, padding=1),
            functional.group_norm(y, 2, scale, scale), functional.batch_norm(y, scale, scale.abs()),
            functional.layer_norm(x, x.shape[-1:]), functional.rms_norm(x, x.shape[-1:]),
            functional.interpolate(x, (7, 30), mode="bilinear"), functional.interpolate(x, scale_factor=2),
            functional.grid_sample(x, y[:, :2].permute(0, 2, 3, 1), align_corners=False),
        ]  # fmt: skip

    check(layers, randn(2, 3, 12, 13), randn(8, 3, 3, 3), randn(8), dynamic=dynamic)


def test_attention():
    def attended(q, k, v, mask):
        attend = functional.scaled_dot_product_attention
        return attend(q, k, v, mask), attend(q, k, v, is_causal=True), attend(k, k, v, is_causal=True, scale=0.1)

    check(attended, randn(2, 4, 5, 16), randn(2, 4, 9, 16), randn(2, 4, 9, 16).flip(2), randn(2, 1, 5, 9) > 0)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_path_of_an_encoder_layer(norm_first):
    layer = torch.nn.TransformerEncoderLayer(32, 4, 48, batch_first=True, norm_first=norm_first).eval()
    padding = torch.arange(7) >= torch.tensor([[7], [3]])
    with torch.no_grad():
        check(layer, randn(2, 7, 32), None, padding)
        check(layer, randn(2, 7, 32), torch.ones(7, 7, dtype=torch.bool).triu(1))


def test_losses_and_their_gradients():
    def losses(x, y):
        return functional.mse_loss(x, y), functional.binary_cross_entropy_with_logits(x, y.sigmoid())

    check(losses, randn(6, 10, grad=True), randn(10, 6).T)


@DYNAMIC
def test_the_gradients_of_parts(dynamic):
    def parts(x):
        q, k, v = x[0], x[1], x[2]
        return q * k + v.sin() + x[:, 1:3].sum() + x[..., :2].sum(-1, keepdim=True) * x[..., 2:4].sum(-1, keepdim=True)

    check(parts, randn(3, 5, 6, grad=True), dynamic=dynamic)


def test_a_range_of_integers_with_fractional_ends_is_left_to_pytorch():
    check(lambda x: x + torch.arange(-0.9, 2.1, 2.0, dtype=torch.int32), randn(2), left=["arange"])
