"""`interpolate` stays whole, on our kernels or on PyTorch's own."""

import pytest
import torch
from comparing import assert_alike, check, compiled, randn
from torch.nn.functional import interpolate


@pytest.mark.parametrize("dynamic", [False, True])
def test_whole_factors_and_given_sizes(dynamic):
    def resized(x, y):
        return [
            interpolate(x, scale_factor=(2, 3)), interpolate(y, None, 2.0, "nearest-exact"),
            interpolate(x, (4, 17), mode="bilinear"), interpolate(y, 1, mode="linear", align_corners=True),
            interpolate(y, 12, mode="linear", align_corners=True),
        ]  # fmt: skip

    x = randn(2, 3, 5, 7).to(memory_format=torch.channels_last).requires_grad_()
    check(resized, x, randn(2, 3, 6, grad=True), left=["stridewise"], dynamic=dynamic)


def test_inference_and_the_gradient_of_nearest_are_ours():
    def resized(x, y):
        return interpolate(x, (9, 4), mode="bicubic"), interpolate(y, scale_factor=2)

    check(resized, randn(2, 3, 5, 7), randn(1, 2, 3, 4, 5, grad=True))


def test_fractions_run_on_pytorchs_own_kernels():
    def resized(x):
        return interpolate(x, scale_factor=1.7, mode="bilinear"), interpolate(x, (7, 3), mode="nearest-exact")

    check(resized, randn(2, 3, 5, 7, grad=True), left=["stridewise"])


def test_within_a_transform():
    gradient, x = torch.func.grad(lambda x: interpolate(x, scale_factor=2).square().sum()), randn(1, 2, 3)
    assert_alike(compiled(gradient)(x), gradient(x))
