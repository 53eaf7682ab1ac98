"""The gradients of convolutions against PyTorch's autograd."""

import torch
from comparing import check, randn
from torch.nn import functional as F


def test_every_kind_of_convolution():
    def layers(line, image, volume, w1, w2, depthwise, w3, bias):
        turned = image.contiguous(memory_format=torch.channels_last)
        return (
            F.conv1d(line, w1, bias, stride=2, padding=3, dilation=2, groups=2),
            F.conv_transpose1d(line, w1, stride=3, output_padding=2),
            F.conv2d(image, w2, padding=1),
            F.conv2d(turned, w2.detach(), bias, stride=(2, 1)),
            F.conv2d(turned.detach(), depthwise, stride=2, padding=1, groups=4),
            F.conv_transpose2d(image, w2, bias, stride=2, padding=(1, 0), output_padding=(0, 1)),
            F.conv3d(volume, w3, bias, padding=(0, 1, 1)),
        )

    shapes = (2, 4, 11), (2, 4, 9, 8), (1, 2, 3, 4, 5), (4, 2, 3), (4, 4, 3, 3), (8, 1, 3, 3), (4, 2, 2, 3, 1), (4,)
    check(layers, *[randn(*shape, grad=True) for shape in shapes])


def test_changing_sizes_in_bfloat16():
    x, w = [randn(*shape, dtype=torch.bfloat16, grad=True) for shape in ((2, 5, 12, 9), (6, 5, 3, 3))]
    check(lambda x, w: F.conv2d(x, w, stride=2, padding=1), x, w, dynamic=True)
