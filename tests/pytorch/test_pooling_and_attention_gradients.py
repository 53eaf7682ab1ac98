"""The backward passes of pooling and attention, against PyTorch's autograd."""

import pytest
import torch
from comparing import check, randn
from torch.nn import functional


def test_pooling():
    def pools(image, volume):
        return (
            functional.max_pool2d(image, 3, 2, 1),
            functional.max_pool2d(image[0], (2, 3), dilation=2, ceil_mode=True),
            functional.max_pool1d(image[1], 2),
            functional.avg_pool2d(image, 3, 2, 1, ceil_mode=True),
            functional.avg_pool2d(image, 4, 3, 2, count_include_pad=False),
            functional.adaptive_avg_pool2d(image, (2, 3)),
            functional.max_pool3d(volume, 2, 1),
            functional.avg_pool3d(volume, (1, 2, 3)),
            functional.adaptive_avg_pool3d(volume, 2),
        )

    with_ties = randn(2, 5, 10, 9).round()
    with_ties[:, 0, 3:5, 3:6] = torch.nan
    check(pools, with_ties.requires_grad_(), randn(1, 3, 4, 4, 6, grad=True))


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, True), (torch.bfloat16, False)])
def test_attention(dtype, dynamic):
    def attentions(x, memory, mask):
        attend = functional.scaled_dot_product_attention
        q, k = (each.unflatten(2, (-1, 8)).transpose(1, 2) for each in (x, memory))
        return (
            attend(q, q, q, is_causal=True).transpose(1, 2).flatten(2),
            attend(q, k, -k, mask, scale=0.3, enable_gqa=True),
            attend(q, k, k, is_causal=True, enable_gqa=True),
        )

    mask = randn(3, 1, 70, 19) > 0
    mask[:, :, 5] = False
    x, memory = randn(3, 70, 32, dtype=dtype, grad=True), randn(3, 19, 16, dtype=dtype, grad=True)
    check(attentions, x, memory, mask, dynamic=dynamic)


def test_saved_results_that_are_not_the_forward_calls_own_are_heeded():
    aten = torch.ops.aten

    class Blockwise(torch.autograd.Function):
        """As ring attention does, it passes each block the logsumexp of all the blocks."""

        @staticmethod
        def forward(context, q, k):
            out, logsumexp = aten._scaled_dot_product_flash_attention_for_cpu(q, k, k)
            context.save_for_backward(q, k, out, logsumexp + 1, functional.max_pool2d(k, 1, 2, return_indices=True)[1])
            return out

        @staticmethod
        def backward(context, grad):
            q, k, out, logsumexp, indices = context.saved_tensors
            of_q = aten._scaled_dot_product_flash_attention_for_cpu_backward(grad, q, k, k, out, logsumexp, 0.0, False)[
                0
            ]
            return of_q, aten.max_pool2d_with_indices_backward(
                grad[..., ::2, ::2], q, [2], [2], [0], [1], False, indices
            )

    left = ["_scaled_dot_product_flash_attention_for_cpu", "max_pool2d_with_indices"]
    q, k = randn(1, 2, 6, 8, grad=True), randn(1, 2, 6, 8).flip(2).requires_grad_()
    check(lambda q, k: Blockwise.apply(q, k), q, k, left=left + [f"{each}_backward" for each in left])


def test_gradients_go_from_attention_to_linear_layers_without_a_copy():
    def layer(x, *weights):
        q, k, v = (functional.linear(x, each).unflatten(2, (4, 8)).transpose(1, 2) for each in weights)
        return functional.scaled_dot_product_attention(q, k, v)

    report = check(layer, randn(3, 20, 32, grad=True), *[randn(32, 32).roll(i).requires_grad_() for i in range(3)])
    steps = [step.op for step in report.partitions[-1].steps]
    assert "backward.attention_joined" in steps and "reorder" not in steps
