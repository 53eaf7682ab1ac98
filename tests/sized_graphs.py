"""Seeded graphs whose input has two sizes that vary, with a NumPy function for each value."""

import random

import numpy as np
from helpers import on_reference
from sketches import Sketch

import stridewise as sw

WIDTH = 8


class SizedGraph:
    """Each value has the shape (batch, some length, WIDTH). An `_add_...` method gives its name and its function."""

    def __init__(self, seed, length=6):
        self.sketch, self._random, self._generator = Sketch(), random.Random(seed), np.random.default_rng(seed)
        shape = self._random.choice([["batch", "length", WIDTH], [None] * 3])
        self._input = self.sketch.input(np.zeros((1, 1, WIDTH), "float32"), shape)
        makers = [getattr(self, name) for name in dir(self) if name.startswith("_add_")]
        self._steps, names = [], [self._input]
        for _ in range(length):
            source = names[-1] if self._random.random() < 0.8 else self._random.choice(names)
            name, function = self._random.choice(makers)(source)
            self._steps.append((name, source, function))
            names.append(name)
        self.outputs = [names[-1], self._random.choice(names)]

    def feed(self, batch, length):
        return {self._input: np.random.default_rng(length).uniform(-1, 1, (batch, length, WIDTH)).astype("float32")}

    def expected(self, feed):
        values = dict(feed)
        for name, source, function in self._steps:
            values[name] = function(values[source]).astype("float32")
        return [values[name] for name in self.outputs]

    def _weights(self, *shape):
        return (self._generator.uniform(-1, 1, shape) / np.sqrt(np.prod(shape[1:]))).astype("float32")

    def _size(self, name, axis):
        return self.sketch.Shape(name, start=axis, end=axis + 1)

    def _positions(self, name):
        return self.sketch.Range(0, self.sketch.Gather(self.sketch.Shape(name), 1), 1)

    def _add_layer(self, name):
        w, bias = self._weights(WIDTH, WIDTH), self._weights(WIDTH)
        node = self.sketch.Add(self.sketch.Tanh(self.sketch.Add(self.sketch.MatMul(name, w), bias)), name)
        return node, lambda x: np.tanh(x @ w + bias) + x

    def _add_norm(self, name):
        node = self.sketch.LayerNormalization(name, np.ones(WIDTH, "float32"), epsilon=0.25)
        return node, lambda x: on_reference(sw.layer_norm, x, eps=0.25)

    def _add_positions(self, name):
        m, table = self.sketch, self._weights(4096, WIDTH)
        by_slice = self._random.random() < 0.5
        rows = m.Slice(table, [0], self._size(name, 1), [0]) if by_slice else m.Gather(table, self._positions(name))
        return m.Add(name, rows), lambda x: x + table[: x.shape[1]]

    def _add_causal_attention(self, name):
        m, places = self.sketch, self._positions(name)
        split = m.Concat(self._size(name, 0), self._size(name, 1), [2, WIDTH // 2], axis=0)
        heads = m.Transpose(m.Reshape(name, split, allowzero=1), perm=[0, 2, 1, 3])
        mask = m.Where(m.LessOrEqual(places, m.Unsqueeze(places, [1])), 0.0, -np.inf)
        scores = m.Add(m.Div(m.MatMul(heads, m.Transpose(heads, perm=[0, 1, 3, 2])), 2.0), mask)
        mixed = m.Transpose(m.MatMul(m.Softmax(scores), heads), perm=[0, 2, 1, 3])

        def function(x):
            q = x.reshape(*x.shape[:2], 2, WIDTH // 2).swapaxes(1, 2)
            return on_reference(sw.attention, q, q, q, causal=True).swapaxes(1, 2).reshape(x.shape)

        return m.Reshape(mixed, m.Shape(name), allowzero=1), function

    def _add_slice(self, name):
        start, end, step = self._random.choice([(1, 2**63 - 1, 1), (0, -1, 1), (-1, -(2**63), -1), (-9, 99, 2)])
        return self.sketch.Slice(name, [start], [end], [1], [step]), lambda x: x[:, start:end:step]

    def _add_first_half(self, name):
        m, size = self.sketch, self._size(name, 1)
        rounded = m.Cast(m.Floor(m.Mul(m.Cast(size, to=1), 0.5)), to=7)
        half = m.Div(size, [2]) if self._random.random() < 0.5 else rounded
        return m.Slice(name, [0], half, [1]), lambda x: x[:, : x.shape[1] // 2]

    def _add_concat(self, name):
        node = self.sketch.Concat(self.sketch.Relu(name), name, axis=1)
        return node, lambda x: np.concatenate([np.maximum(x, 0), x], 1)

    def _add_padding_to_a_multiple(self, name):
        m = self.sketch
        pads = m.Concat([0, 1, 0, 0], m.Mod(m.Neg(self._size(name, 1)), [4]), [0], axis=0)
        return m.Pad(name, pads, 0.5), lambda x: np.pad(x, [(0, 0), (1, -x.shape[1] % 4), (0, 0)], constant_values=0.5)

    def _add_conv(self, name):
        m, w, stride = self.sketch, self._weights(WIDTH, WIDTH, 3), self._random.choice([1, 2])
        image = m.Transpose(m.Pad(name, [0, 1, 0, 0, 0, 0]), perm=[0, 2, 1])
        node = m.Transpose(m.Relu(m.Conv(image, w, strides=[stride], auto_pad="SAME_UPPER")), perm=[0, 2, 1])

        def function(x):
            image = np.pad(x, [(0, 0), (1, 0), (0, 0)]).swapaxes(1, 2)
            return np.maximum(on_reference(sw.conv, image, w, stride=stride, padding="same"), 0).swapaxes(1, 2)

        return node, function

    def _add_upsampling(self, name):
        node = self.sketch.Resize(
            name, None, [1.0, 2, 1], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )
        return node, lambda x: x.repeat(2, 1)

    def _add_centring(self, name):
        m = self.sketch
        count = m.Cast(m.Add(self._size(name, 1), [1]), to=1)
        node = m.Sub(name, m.Div(m.ReduceSum(name, [1]), count))
        return node, lambda x: x - x.sum(1, keepdims=True) / (x.shape[1] + 1)

    def _add_flags(self, name):
        m, size = self.sketch, self._size(name, 1)
        signed = m.Where(m.Greater(size, [20]), name, m.Neg(name))
        node = m.Mul(signed, m.Add(m.Cast(m.Less(m.Mod(size, [3]), [1]), to=1), 0.5))
        return node, lambda x: (x if x.shape[1] > 20 else -x) * (0.5 + (x.shape[1] % 3 < 1))

    def _add_every_third(self, name):
        m = self.sketch
        kept = m.Squeeze(m.NonZero(m.Equal(m.Mod(self._positions(name), 3), 0)), [0])
        return m.Gather(name, kept, axis=1), lambda x: x[:, ::3]

    def _add_choice_by_length(self, name):
        branches = [Sketch(prefix=f"{len(self.sketch.nodes)}{side}") for side in "ab"]
        then, otherwise = [each.graph(each.node(op, name)) for each, op in zip(branches, ("Neg", "Abs"))]
        node = self.sketch.If(self.sketch.Greater(self._size(name, 1), [9]), then_branch=then, else_branch=otherwise)
        return node, lambda x: -x if x.shape[1] > 9 else np.abs(x)
