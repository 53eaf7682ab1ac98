"""Seeded graphs in which views, joins, convs and fusable work meet, with each value worked out node by node."""

import math
import random

import numpy as np
from helpers import channels_last, on_reference
from sketches import Sketch

import stridewise as sw

_UNARY = {"Relu": lambda x: np.maximum(x, 0), "Tanh": np.tanh, "Neg": np.negative, "Abs": np.abs, "Sin": np.sin}
_BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum}
_LARGEST = 6000


class RandomGraph:
    """Each `_add_...` method gives a node's name and its value, or None if `x` does not suit it."""

    def __init__(self, seed, length=12):
        self.sketch, self._values = Sketch(), {}
        self._random, self._generator = random.Random(seed), np.random.default_rng(seed)
        pick = self._random.choice
        self._fed((pick([1, 2]), pick([1, 3, 16]), pick([1, 4, 5]), pick([2, 4, 16])))
        makers = [getattr(self, name) for name in dir(self) if name.startswith("_add_")]
        makers += [self._add_binary] * 3 + [self._add_unary, self._add_conv, self._add_concat]
        while len(self._values) <= length:
            names = list(self._values)
            name = names[-1] if self._random.random() < 0.75 else pick(names)
            made = pick(makers)(name, self._values[name])
            if made and np.size(made[1]) <= _LARGEST and np.abs(made[1]).max(initial=0) < 100:
                self._values[made[0]] = np.asarray(made[1])
        names = list(self._values)
        self.outputs = [names[-1], *self._random.sample(names, pick([0, 1, 2]))]
        self.expected = [self._values[name] for name in self.outputs]

    def _array(self, shape):
        return self._generator.uniform(-1, 1, shape).astype(np.float32)

    def _fed(self, shape):
        array = self._array(shape)
        name = self.sketch.input(channels_last(array) if array.ndim > 2 and self._random.random() < 0.3 else array)
        self._values[name] = array
        return name, array

    def _operand(self, shape):
        """An earlier value of that shape, an input or a weight."""
        earlier = [pair for pair in self._values.items() if pair[1].shape == tuple(shape)]
        draw = self._random.random()
        if earlier and draw < 0.5:
            return self._random.choice(earlier)
        return self._fed(shape) if draw > 0.8 else (self._array(shape),) * 2

    def _narrowed(self, shape):
        forms = [shape, (), shape[-1:], [size if dim == 1 else 1 for dim, size in enumerate(shape)]]
        return self._random.choice([*forms, [self._random.choice([size, 1]) for size in shape]])

    def _add_unary(self, name, x):
        op = self._random.choice(list(_UNARY))
        return self.sketch.node(op, name), _UNARY[op](x)

    def _add_binary(self, name, x):
        op, order = self._random.choice(list(_BINARY)), self._random.choice([1, 1, -1])
        wider = [3 if size == 1 else 1 for size in x.shape]
        other, y = self._operand(wider if self._random.random() < 0.1 else self._narrowed(x.shape))
        return self.sketch.node(op, *(name, other)[::order]), _BINARY[op](*(x, y)[::order])

    def _add_transpose(self, name, x):
        order = self._random.sample(range(x.ndim), x.ndim)
        return order and (self.sketch.Transpose(name, perm=order), x.transpose(order))

    def _add_reshape(self, name, x):
        shape, left = [], x.size
        for _ in range(self._random.randint(1, 3)):
            shape.append(self._random.choice([size for size in range(1, 17) if left % size == 0]))
            left //= shape[-1]
        shape = self._random.choice([[*shape, left], [math.prod(x.shape[:-2]), *x.shape[-2:]], [1, *x.shape][-5:]])
        return math.prod(shape) == x.size and (self.sketch.Reshape(name, shape), x.reshape(shape))

    def _add_slice(self, name, x):
        if not x.ndim:
            return None
        axis, step = self._random.randrange(x.ndim), self._random.choice([1, 1, 2, -1, -2])
        start, end = self._random.randrange(x.shape[axis]), 1000 * step
        kept = x[(slice(None),) * axis + (slice(start, end, step),)]
        return self.sketch.Slice(name, [start], [end], [axis], [step]), kept

    def _add_expand(self, name, x):
        shape = [2] * (x.ndim < 4) + [self._random.choice([1, 3]) if size == 1 else size for size in x.shape]
        return self.sketch.Expand(name, shape), np.broadcast_to(x, shape)

    def _add_concat(self, name, x):
        if not x.ndim:
            return None
        axis = self._random.randrange(x.ndim)
        parts = [(name, x), self._operand(x.shape), self._add_unary(name, x)][: self._random.choice([2, 3, 3])]
        self._random.shuffle(parts)
        names, arrays = zip(*parts)
        return self.sketch.Concat(*names, axis=axis), np.concatenate(arrays, axis)

    def _add_pad(self, name, x):
        if not x.ndim:
            return None
        spared, fill = self._random.choice([0, 2, 2]), self._random.choice([0.0, 0.0, 0.5])
        widths = np.array([[self._random.randint(0, 2) * (dim >= spared) for _ in "ab"] for dim in range(x.ndim)])
        padded = self.sketch.Pad(name, widths.T.ravel(), fill), np.pad(x, widths, constant_values=fill)
        return self._random.choice([None, self._add_conv(*padded), self._add_pool(*padded)]) or padded

    def _add_conv(self, name, x):
        if x.ndim not in (3, 4):
            return None
        count, size, stride = x.ndim - 2, self._random.choice([1, 3]), self._random.choice([1, 1, 2])
        groups = self._random.choice([1, 1, x.shape[1]])
        w = self._array((groups if groups > 1 else self._random.choice([3, 16]), x.shape[1] // groups, *[size] * count))
        w, bias = w / math.sqrt(w[0].size), self._random.choice([None, self._array(len(w))])
        node = self.sketch.Conv(name, w, bias, group=groups, strides=[stride] * count, pads=[size // 2] * 2 * count)
        return node, on_reference(sw.conv, x, w, bias, groups=groups, stride=stride, padding=size // 2)

    def _add_pool(self, name, x):
        if x.ndim != 4 or min(x.shape[2:]) < 2:
            return None
        return self.sketch.MaxPool(name, kernel_shape=[2, 2]), on_reference(sw.max_pool, x, 2, stride=1)

    def _add_batch_norm(self, name, x):
        if x.ndim < 2:
            return None
        scale, bias, mean, variance = self._array((4, x.shape[1])) + np.float32([[0], [0], [0], [2]])
        node = self.sketch.BatchNormalization(name, scale, bias, mean, variance)
        return node, on_reference(sw.batch_norm, x, mean, variance, scale, bias)

    def _add_matmul(self, name, x):
        if not x.ndim:
            return None
        other, y = self._operand((*self._random.choice([(), x.shape[:-2]]), x.shape[-1], self._random.choice([1, 16])))
        return self.sketch.MatMul(name, other), x @ y

    def _add_layer_norm(self, name, x):
        if not x.ndim:
            return None
        mean = self.sketch.ReduceMean(name, [-1])
        deviation = self.sketch.Sub(name, mean)
        variance = self.sketch.ReduceMean(self.sketch.Pow(deviation, 2.0), [-1])
        node = self.sketch.Div(deviation, self.sketch.Sqrt(self.sketch.Add(variance, 0.25)))
        return node, on_reference(sw.layer_norm, x, eps=0.25)

    def _add_silu(self, name, x):
        return self.sketch.Mul(name, self.sketch.Sigmoid(name)), on_reference(sw.silu, x)

    def _add_attention(self, name, x):
        if x.ndim < 2:
            return None
        (keys, k), (values, v) = self._operand(x.shape), self._operand(x.shape)
        mask, m = self._operand(self._narrowed((*x.shape[:-1], x.shape[-2])))
        turned = self.sketch.Transpose(keys, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
        scores = self.sketch.Add(self.sketch.Div(self.sketch.MatMul(name, turned), 8.0), mask)
        node = self.sketch.MatMul(self.sketch.Softmax(scores), values)
        return node, on_reference(sw.softmax, x @ k.mT / 8 + m) @ v

    def _add_mean(self, name, x):
        axis, keep = self._random.randrange(x.ndim or 1), self._random.randint(0, 1)
        return x.ndim and (self.sketch.ReduceMean(name, [axis], keepdims=keep), x.mean(axis, keepdims=bool(keep)))

    def _add_boundary(self, name, x):
        return x.ndim and (self.sketch.Compress(name, [True] * len(x), axis=0), x)
