"""Networks in QDQ form. Their scales are powers of two, so both runtimes are exact, and must agree even on ties."""

import numpy as np
from sketches import Sketch

from .graphs import GROUP
from .judging import Trial, family


class Network:
    """Its layers take and give dequantized images of one shape."""

    def __init__(self, random, dtype, shape=(2, 4, 5, 5)):
        self.random, self.numbers = random, np.random.default_rng(random.getrandbits(32))
        self.m, self.dtype, self.shape = Sketch(21), dtype, shape
        self.images = [self.rounded(self.m.input(self.numbers.normal(0, 4, shape).astype("float32")))]

    def _zero_point(self, dtype, shape=()):
        middle = 0 if dtype == "int8" else 128
        ends = np.iinfo(dtype).min, middle, middle
        return np.asarray(
            self.random.choice([*ends, *[middle + self.numbers.integers(-9, 9, shape)] * 3]) + np.zeros(shape), dtype
        )

    def rounded(self, x):
        grid = 2.0 ** self.random.randint(-4, -2), self._zero_point(self.dtype)
        return self.m.DequantizeLinear(self.m.QuantizeLinear(x, *grid), *grid)

    def weights(self, *shape, axis):
        dtype, each = self.random.choice(["int8", "int8", "uint8"]), self.random.choice([(), shape[axis : axis + 1]])
        zero_point = self._zero_point(dtype, each)
        along = np.reshape(zero_point, [-1 if dim == axis else 1 for dim in range(len(shape))])
        values = np.clip(along + self.numbers.integers(-20, 20, shape), np.iinfo(dtype).min, np.iinfo(dtype).max)
        scale = np.float32(2.0 ** self.numbers.integers(-7, -4, each))
        return self.m.DequantizeLinear(values.astype(dtype), np.asarray(scale), zero_point, axis=axis)

    def bias(self, size):
        return self.m.DequantizeLinear(self.numbers.integers(-99, 99, size).astype("int32"), 2.0**-6)

    def any(self):
        return self.random.choice(self.images)

    def conv(self, x):
        channels, kernel = self.shape[1], self.random.choice([1, 3])
        groups, pads = self.random.choice([1, 1, 2, channels]), [kernel // 2] * 4
        if self.random.random() < 0.3:
            x, pads = self.m.Pad(x, [0, 0, *pads[:2]] * 2, self.random.choice([None, 0.0, 1.0])), [0] * 4
        w = self.weights(channels, channels // groups, kernel, kernel, axis=self.random.choice([0, 0, 0, 1]))
        return self.m.Conv(x, w, self.random.choice([None, self.bias(channels)]), pads=pads, group=groups)

    def matmul(self, x):
        size, m = self.shape[-1], self.m
        w = self.weights(size, size, axis=self.random.choice([0, 1, 1]))
        return m.MatMul(x, self.random.choice([w, m.Transpose(w), m.Transpose(self.any(), perm=[0, 1, 3, 2])]))

    def gemm(self, x):
        size, choice = self.shape[-1], self.random.choice
        w, c = self.weights(size, size, axis=choice([0, 1])), choice([None, self.bias(size)])
        rows = self.m.Gemm(self.m.Flatten(x, axis=3), w, c, transB=choice([0, 1]), alpha=choice([1.0, 0.5]), beta=2.0)
        return self.m.Reshape(rows, self.shape)

    def element_wise(self, x):
        other = self.random.choice([self.any(), self.any(), self.bias(self.shape[-1]), 0.25])
        return self.m.node(self.random.choice(["Add", "Add", "Sub", "Mul"]), *self.random.sample([x, other], 2))

    def pool(self, x):
        m, counts = self.m, self.random.choice([0, 1])
        if self.random.random() < 0.5:
            return m.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)
        pads = self.random.choice([[0, 0, 1, 1], [1, 0, 0, 1]])
        return m.AveragePool(x, kernel_shape=[2, 2], pads=pads, count_include_pad=counts)

    def concat(self, x):
        joined = self.rounded(self.m.Concat(x, self.any(), axis=1))
        return self.m.Slice(joined, [1], [1 + self.shape[1]], [1])

    def grow(self, layer):
        x, m = layer(self.images[-1]), self.m
        low, high = sorted(self.numbers.integers(-20, 40, 2) / 7)
        x = self.random.choice([x, x, m.Relu(x), m.Clip(x, np.float32(low), np.float32(high))])
        self.images.append(self.rounded(x))


@family(GROUP, "QDQ networks", weight=2)
def networks(random):
    net = Network(random, random.choice(["uint8", "int8"]), (random.randint(1, 2), 4, *[random.choice([4, 5])] * 2))
    for _ in range(random.randint(1, 6)):
        net.grow(
            random.choice([net.conv, net.conv, net.matmul, net.gemm, *[net.element_wise] * 2, net.pool, net.concat])
        )
    return Trial(net.m.model(*dict.fromkeys([net.images[-1], net.any()])), [net.m.feeds], tolerance=0)
