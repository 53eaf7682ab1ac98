"""The gradients of softmax, the normalisations, embedding and cross entropy, against PyTorch's autograd."""

import pytest
import torch
from comparing import assert_alike, check, randn
from torch import nn
from torch.nn import functional

import stridewise as sw


class Norms(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([
            nn.BatchNorm2d(6), nn.BatchNorm2d(6, affine=False, track_running_stats=False), nn.BatchNorm2d(6).eval(),
            nn.GroupNorm(2, 6, eps=0.5), nn.LayerNorm(20, eps=0.25), nn.LayerNorm((5, 20), bias=False),
            nn.Softmax(1), nn.LogSoftmax(-1),
        ])  # fmt: skip
        for each in self.parameters():
            each.data = randn(*each.shape)

    def forward(self, x):
        return [functional.silu(layer(x)) for layer in self.layers]


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, True), (torch.bfloat16, False)])
def test_normalisations(dtype, dynamic):
    x = (randn(3, 6, 5, 20) + 2).to(dtype, memory_format=torch.contiguous_format if dynamic else torch.channels_last)
    report = check(Norms().to(dtype), x.requires_grad_(), dynamic=dynamic)
    names = " ".join(step.op for partition in report.partitions for step in partition.steps)
    assert all(each in names for each in ("batch_statistics", "layer_norm_data", "group_norm_weights"))


def test_embedding_and_cross_entropy_stay_in_one_partition_each_way():
    def losses(table, weight, tokens, labels):
        x = functional.embedding(tokens, table, padding_idx=2)
        rows, flat = x.flatten(0, 1), labels.flatten()
        return [
            functional.cross_entropy(rows, flat),
            functional.cross_entropy(rows * 2, flat, weight, label_smoothing=0.1),
            functional.cross_entropy(x.transpose(1, 2), labels, weight, reduction="none"),
            functional.cross_entropy(rows[0], flat[0], reduction="sum"),
        ]

    tokens = torch.tensor([[1, 2, 8, 1], [0, 1, 2, 5]])
    labels = torch.tensor([[0, 6, -100, 3], [-100, 3, 3, 1]])
    assert len(check(losses, randn(9, 7, grad=True), randn(7).abs(), tokens, labels).partitions) == 2


@pytest.mark.usefixtures("reference_only")
def test_the_reference_of_rms_norm():
    """It is composite in PyTorch, so no graph has it."""
    x, scale = (randn(*shape, dtype=torch.float64, grad=True) for shape in ((4, 9), (9,)))
    expected = torch.autograd.grad(functional.rms_norm(x, (9,), scale, 1e-5), (x, scale), grad := x.detach().cos())
    got = sw.backward.rms_norm(*[each.detach().numpy() for each in (grad, x, scale)])
    assert_alike(list(map(torch.from_numpy, got)), expected)
