"""Families of calls for the battery: each draws the shapes and attributes of one kind of problem from given sizes.

Every choice comes from a `random.Random`, which is either seeded or Hypothesis's. The first option of each choice is
the simplest, so that failures shrink well.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from helpers import DTYPES, REDUCTIONS

import stridewise as sw
from stridewise.definitions.rnn import CELLS

UNARY = (
    ("relu", {}),
    ("clip", {"low": -2, "high": 6}),
    ("clip", {"high": 1.5}),
    ("gelu", {"approximate": "tanh"}),
    ("leaky_relu", {"alpha": 0.25}),
    ("elu", {"alpha": 2.0}),
    ("hardsigmoid", {"alpha": 0.2, "beta": 0.4}),
    *[(name, {}) for name in ("sigmoid", "tanh", "gelu", "silu", "hardswish", "softplus", "mish", "exp", "log", "erf")],
    *[(name, {}) for name in ("sqrt", "reciprocal", "abs", "negative", "round")],
    *[(name, {}) for name in ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "cbrt", "square")],
    *[(name, {}) for name in ("arcsinh", "arccosh", "arctanh", "exp2", "expm1", "log2", "log10", "log1p", "sign")],
    *[(name, {}) for name in ("floor", "ceil", "trunc", "isnan", "isinf", "isfinite", "logical_not", "invert")],
    *[(name, {}) for name in ("conjugate", "real", "imag")],
)


class Sizes(NamedTuple):
    """A matrix product's terms. Conv reads them as output width, output channels and input channels."""

    rows: int
    columns: int
    depth: int
    height: int = 3
    """Conv's output height."""


class Scheme(NamedTuple):
    """How a main operand is quantized."""

    slot: int
    scale: tuple
    zero_point: tuple | None
    """The shapes of both."""
    axis: int | None
    group_size: int | None
    bits: int


class Outline(NamedTuple):
    """A call's shapes and attributes. The third shape of a product, if there is one, is that of the bias."""

    function: Callable
    shapes: list
    result: tuple
    attributes: dict
    dtypes: tuple = ()
    """Pairs of a slot and a dtype, for the tensors that do not have the call's."""
    schemes: tuple = ()


def one_in(random, count):
    return random.randrange(count) == count - 1


def broadcast_from(random, shape):
    """A shape that broadcasts to `shape`."""
    if not one_in(random, 2):
        return shape
    kept = shape[random.randint(0, len(shape)) :] if one_in(random, 3) else shape
    return tuple(1 if one_in(random, 2) else size for size in kept)


# Binary, matmul and conv


def same_shapes(random, sizes):
    shape = (sizes.rows, sizes.columns)
    return Outline(sw.binary, [shape, shape], shape, {"op": "subtract"})


def broadcast_shapes(random, sizes):
    outer = [random.randint(1, 3) for _ in range(random.randint(0, 3))]
    shape = (*outer, sizes.rows, sizes.columns)[random.choice([0, 0, 0, 1, 2]) :]
    shapes = [broadcast_from(random, shape), broadcast_from(random, shape)]
    return Outline(sw.binary, shapes, np.broadcast_shapes(*shapes), {"op": "subtract"})


def matrices(random, sizes):
    rows, columns, depth, _ = sizes
    return Outline(sw.matmul, [(rows, depth), (depth, columns), (columns,)], (rows, columns), {})


def batches(random, sizes):
    rows, columns, depth, _ = sizes
    batch = tuple(random.randint(1, 3) for _ in range(random.randint(1, 2)))
    first, second = broadcast_from(random, batch), broadcast_from(random, batch)
    result = (*np.broadcast_shapes(first, second), rows, columns)
    return Outline(sw.matmul, [(*first, rows, depth), (*second, depth, columns), (columns,)], result, {})


def vectors(random, sizes):
    rows, columns, depth, _ = sizes
    a, b, result = random.choice(
        [
            ((depth,), (depth, columns), (columns,)),
            ((rows, depth), (depth,), (rows,)),
            ((depth,), (2, depth, columns), (2, columns)),
            ((2, rows, depth), (depth,), (2, rows)),
            ((depth,), (depth,), ()),
        ]
    )
    return Outline(sw.matmul, [a, b, result[-1:]], result, {})


def gemms(random, sizes):
    rows, columns, depth, _ = sizes
    trans_a, trans_b = one_in(random, 2), one_in(random, 2)
    a, b = (depth, rows) if trans_a else (rows, depth), (columns, depth) if trans_b else (depth, columns)
    return Outline(sw.gemm, [a, b, (rows, columns)], (rows, columns), {"trans_a": trans_a, "trans_b": trans_b})


def _conv(random, sizes, groups, inputs, outputs, kernel=None, spatial=None, dense=False, padded=True):
    """`inputs` and `outputs` are channels per group. The image is sized to give the result that `sizes` asks for."""
    spatial = spatial or random.choice([2, 2, 1, 3])
    pixels = (random.randint(1, 2), sizes.height, sizes.rows)[-spatial:]
    dims = []
    for count in pixels:
        taps = kernel or random.choice([3, 1, 2, 3, 5] if spatial < 3 else [3, 1, 2])
        stride, dilation = (1, 1) if dense else (random.choice([1, 1, 2, 3]), random.choice([1, 1, 1, 2]))
        span = (count - 1) * stride + (taps - 1) * dilation + 1 + random.randrange(stride)
        before = min(random.choice([0, 1, 1, 2, 4]), span - 1) * padded
        after = min(random.choice([0, 1, 1, 2, 4]), span - 1 - before) * padded
        dims.append((span - before - after, taps, stride, dilation, (before, after)))
    image, kernels, strides, dilations, padding = zip(*dims)
    batch, channels = random.randint(1, 2), groups * outputs
    shapes = [(batch, groups * inputs, *image), (channels, inputs, *kernels), (channels,)]
    attributes = {"stride": strides, "dilation": dilations, "padding": padding, "groups": groups}
    return Outline(sw.conv, shapes, (batch, channels, *pixels), attributes)


def general(random, sizes):
    outline = _conv(random, sizes, random.choice([1, 1, 2, 3]), sizes.depth, sizes.columns)
    if one_in(random, 3):
        outline.attributes["padding_mode"] = random.choice(["reflect", "replicate", "circular"])
    return outline


def depthwise(random, sizes):
    return _conv(random, sizes, max(1, sizes.columns), 1, random.choice([1, 1, 1, 2]))


def narrow_groups(random, sizes):
    width = random.choice([2, 4, 8, 16])
    return _conv(random, sizes, 1 + sizes.columns // 3, width, width)


def one_by_one(random, sizes):
    return _conv(random, sizes, 1, sizes.depth, sizes.columns, kernel=1, dense=not one_in(random, 4), padded=False)


def three_by_three(random, sizes):
    return _conv(random, sizes, 1, sizes.depth, sizes.columns, kernel=3, spatial=2, dense=True)


def few_outputs(random, sizes):
    return _conv(random, sizes, 1, sizes.depth, 1 + sizes.columns % 4, dense=not one_in(random, 3))


def long_kernels(random, sizes):
    """Over few channels, and with outputs enough for several blocks of a transform."""
    groups, inputs, outputs = random.choice([1, 1, 3]), 1 + sizes.depth % 3, 1 + sizes.columns % 5
    kernel = random.choice([(random.randint(32, 150),), (6, 7), (33, 1), (2, 4, 5)])
    pixels = (random.randint(1, 3), sizes.height, sizes.rows * (1 if kernel[1:] else 29))[-len(kernel) :]
    stride = tuple(random.choice([1, 1, 1, 2]) for _ in kernel)
    padding = tuple(tuple(random.choice([0, (taps - 1) // 2]) for _ in range(2)) for taps in kernel)
    image = [(n - 1) * step + taps - sum(pair) for n, step, taps, pair in zip(pixels, stride, kernel, padding)]
    batch, channels = random.randint(1, 2), groups * outputs
    mode = random.choice(["zeros"] * 3 + ["reflect", "replicate", "circular"])
    attributes = {"stride": stride, "dilation": (1,) * len(kernel), "padding": padding, "groups": groups}
    shapes = [(batch, groups * inputs, *image), (channels, inputs, *kernel), (channels,)]
    return Outline(sw.conv, shapes, (batch, channels, *pixels), attributes | {"padding_mode": mode})


# Quantized products


def _quantized(random, outline, axes, bits, grouped=False):
    """`axes` has, for each slot to quantize, the axes that its scale may run along."""
    schemes, attributes = [], dict(outline.attributes)
    for slot, options in axes.items():
        shape, axis = outline.shapes[slot], random.choice(options)
        group_size, each = None, () if axis is None else (shape[axis],)
        if axis is not None and grouped:
            axis, group_size = axis % len(shape), random.choice([8, 32, 16, 24, 128, 5])
            each = (*shape[:axis], -(-shape[axis] // group_size), *shape[axis + 1 :])
        scale, zero_point = () if one_in(random, 6) else each, random.choice([None, each, each, ()])
        schemes.append(Scheme(slot, scale, zero_point, axis, group_size, bits))
    if one_in(random, 3):
        stored, zero_point = random.choice([("uint8", 128), ("int8", -3), ("int8", 0), ("int32", 7)])
        attributes |= {"out_dtype": stored, "out_scale": random.choice([0.5, 300.0]), "out_zero_point": zero_point}
    dtypes = tuple((slot, random.choice(["int8", "uint8"])) for slot in axes)
    return outline._replace(attributes=attributes, dtypes=dtypes, schemes=tuple(schemes))


def quantized_weights(random, sizes):
    """Floats by weights with a scale for the tensor, for each column, or for each group of the depth."""
    bits, grouped = random.choice([8, 4]), not one_in(random, 3)
    sizes = sizes._replace(depth=sizes.depth + -sizes.depth % (32 // bits))
    outline = matrices(random, sizes)
    if one_in(random, 4):
        outline = outline._replace(shapes=[(2, *outline.shapes[0]), *outline.shapes[1:]], result=(2, *outline.result))
    return _quantized(random, outline, {1: [0] if grouped else [1, None, 0]}, bits, grouped)


def quantized_matrices(random, sizes):
    """The scales can wait until the integers have been summed."""
    outline = random.choice([matrices, matrices, batches])(random, sizes)
    return _quantized(random, outline, {0: [None, -2], 1: [None, -1, -1]}, random.choice([8, 8, 4]))


def quantized_anyhow(random, sizes):
    outline = random.choice([matrices, batches, vectors, gemms])(random, sizes)
    return _along_any_axes(random, outline)


def quantized_conv(random, sizes):
    family = random.choice([general, one_by_one, one_by_one, three_by_three, depthwise, depthwise, few_outputs])
    return _quantized(random, family(random, sizes), {0: [None], 1: [None, 0, 0]}, random.choice([8, 8, 4]))


def quantized_conv_anyhow(random, sizes):
    return _along_any_axes(random, random.choice([general, one_by_one, three_by_three, depthwise])(random, sizes))


def _along_any_axes(random, outline):
    axes = {slot: [None, *range(len(outline.shapes[slot]))] for slot in random.choice([(1,), (0,), (0, 1)])}
    return _quantized(random, outline, axes, random.choice([8, 4]), grouped=one_in(random, 2))


# Element-wise work


def _any_rank(random, sizes, least=0):
    outer = [random.randint(1, 3) for _ in range(random.randint(0, 2))]
    shape = (*outer, sizes.rows, sizes.columns)
    return shape[min(random.choice([0, 0, 0, 0, 1, 2]), len(shape) - least) :]


def functions(random, sizes):
    shape, (op, parameters) = _any_rank(random, sizes), random.choice(UNARY)
    return Outline(sw.eltwise, [shape], shape, {"op": op, **parameters})


def slopes(random, sizes):
    shape = _any_rank(random, sizes)
    return Outline(sw.prelu, [shape, broadcast_from(random, shape)], shape, {})


def choices(random, sizes):
    shape = _any_rank(random, sizes)
    shapes = [broadcast_from(random, shape) for _ in range(3)]
    return Outline(sw.where, shapes, np.broadcast_shapes(*shapes), {}, () if one_in(random, 5) else ((0, "bool"),))


def conversions(random, sizes):
    shape = _any_rank(random, sizes)
    return Outline(sw.reorder, [shape], shape, {"dtype": random.choice(DTYPES)})


def permutations(random, sizes):
    shape = _any_rank(random, sizes, least=2)
    attributes = {"layout": "".join(random.sample("abcd"[: len(shape)], len(shape)))}
    return Outline(sw.reorder, [shape], shape, attributes | ({"dtype": "float16"} if one_in(random, 4) else {}))


# Softmax, normalisations and reductions


def softmaxes(random, sizes):
    shape = _any_rank(random, sizes, least=1)
    axis = random.choice([-1, *range(len(shape))])
    return Outline(random.choice([sw.softmax, sw.log_softmax]), [shape], shape, {"axis": axis})


def softmax_gradients(random, sizes):
    function, (shape,), _, attributes, *_ = softmaxes(random, sizes)
    return Outline(getattr(sw.backward, function.__name__), [shape, shape], shape, attributes)


def layer_norms(random, sizes):
    shape = _any_rank(random, sizes, least=1)
    axis, centred = random.choice([-1, -1, *range(len(shape))]), not one_in(random, 3)
    affine = [broadcast_from(random, shape[axis:]) for _ in range(random.randint(0, 1 + centred))]
    attributes = {"axis": axis, "eps": random.choice([1e-5, 0.5])}
    return Outline(sw.layer_norm if centred else sw.rms_norm, [shape, *affine], shape, attributes)


def _image(random, sizes, channels):
    return (random.randint(1, 3), channels, *(2, sizes.height, sizes.rows)[random.choice([1, 1, 2, 0, 3]) :])


def group_norms(random, sizes):
    groups = random.choice([2, 1, 3, 8, max(1, sizes.columns)])
    shape = _image(random, sizes, groups * -(-sizes.columns // groups))
    return Outline(sw.group_norm, [shape, *[shape[1:2]] * random.randint(0, 2)], shape, {"groups": groups})


def batch_norms(random, sizes):
    shape = _image(random, sizes, sizes.columns)
    attributes = {"eps": random.choice([1e-5, 0.5])}
    return Outline(sw.batch_norm, [shape, *[shape[1:2]] * random.randint(2, 4)], shape, attributes)


def channel_statistics(random, sizes):
    shape = _image(random, sizes, sizes.columns)
    return Outline(sw.batch_statistics, [shape], (2, shape[1]), {})


def _norm_gradients(norms, part):
    """The family of gradients by "data" or by "weights", for a family of normalisations."""

    def gradients(random, sizes):
        forward, (shape, *others), _, attributes, *_ = norms(random, sizes)
        function, statistics = getattr(sw.backward, f"{forward.__name__}_{part}"), 2 * (forward is sw.batch_norm)
        if part == "data":
            sums = others[:2] * (len(others) > 3)
            return Outline(function, [shape, shape, *others[: statistics + 1], *sums], shape, attributes)
        row = shape[attributes["axis"] :] if "axis" in attributes else shape[1:2]
        result = row if forward is sw.rms_norm else (2, *row)
        return Outline(function, [shape, shape, *others[:statistics]], result, attributes)

    return gradients


def _reduction(random, shape, axes):
    keepdims, gone = one_in(random, 2), range(len(shape)) if axes is None else axes
    result = tuple(1 if dim in gone else size for dim, size in enumerate(shape) if keepdims or dim not in gone)
    op = random.choice([op for op in REDUCTIONS if 0 not in shape or not op.startswith("arg")])
    return Outline(sw.reduce, [shape], result, {"op": op, "axis": axes, "keepdims": keepdims})


def reductions(random, sizes):
    shape = _any_rank(random, sizes)
    axes = tuple(dim for dim in range(len(shape)) if not one_in(random, 2))
    return _reduction(random, shape, None if one_in(random, 6) else axes)


def long_reductions(random, sizes):
    """So many terms for so few results that each is summed in parts."""
    few = 1 + sizes.columns % 13
    long = 140_000 // few + sizes.rows
    shape, axes = random.choice(
        [((few, long), (1,)), ((long, few), (0,)), ((long, few), None), ((3, few, long // 3 + 1), (0, 2))]
    )
    return _reduction(random, shape, axes)


# Windows


def pools(random, sizes):
    """The padding may be wider than the kernel, so that some windows hold nothing else."""
    if one_in(random, 3):
        return _wide_pools(random, sizes)
    spatial, ceil_mode = random.choice([2, 2, 1, 3]), one_in(random, 2)
    dims = []
    for count in (random.randint(1, 2), sizes.height, sizes.rows)[-spatial:]:
        taps, stride = random.choice([2, 3, 1, 5] if spatial < 3 else [2, 3, 1]), random.choice([1, 2, 2, 3])
        dilation = random.choice([1, 1, 1, 2, 3])
        reach = (taps - 1) * dilation + 1
        span = (count - 1) * stride + reach + random.randrange(stride)
        before = min(random.choice([0, 1, 1, 2, 6]), span - 1)
        after = min(random.choice([0, 1, 1, 2, 6]), span - 1 - before)
        if ceil_mode:  # one more window for what is left over, but the last must not start in the trailing padding
            count += (span - reach) % stride > 0
            count -= (count - 1) * stride >= span - after
        dims.append((span - before - after, count, taps, stride, dilation, (before, after)))
    image, pixels, *geometry = zip(*dims)
    attributes = dict(zip(("kernel", "stride", "dilation", "padding"), geometry), ceil_mode=ceil_mode)
    function, leading = random.choice([sw.max_pool, sw.avg_pool]), (random.randint(1, 2), sizes.columns)
    if function is sw.avg_pool:
        attributes["count_include_pad"] = one_in(random, 2)
    return Outline(function, [(*leading, *image)], (*leading, *pixels), attributes)


def _wide_pools(random, sizes):
    """Large windows that overlap, over few channels."""
    image = (random.randint(1, 7), sizes.height + 8, sizes.columns + 1)[-random.choice([2, 2, 1, 3]) :]
    longest = {1: [300], 2: [9, 40], 3: [6, 2, 9]}[len(image)]
    kernel, stride = [random.randint(1, most) for most in longest], [random.choice([1, 1, 1, 2]) for _ in image]
    padding = [
        (taps // 2, taps // 2) if taps > size or one_in(random, 2) else (0, 0) for taps, size in zip(kernel, image)
    ]
    pixels = [(size + sum(pair) - taps) // step + 1 for size, pair, taps, step in zip(image, padding, kernel, stride)]
    function, leading = random.choice([sw.max_pool, sw.avg_pool]), (random.randint(1, 2), 1 + sizes.rows % 4)
    attributes = {"kernel": tuple(kernel), "stride": tuple(stride), "padding": tuple(padding)}
    attributes |= {"dilation": (1,) * len(image), "ceil_mode": False}
    return Outline(function, [(*leading, *image)], (*leading, *pixels), attributes)


def global_pools(random, sizes):
    shape, function = (2, sizes.columns, sizes.height, sizes.rows), random.choice([sw.max_pool, sw.avg_pool])
    return Outline(function, [shape], (*shape[:2], 1, 1), {"kernel": shape[2:]})


def pool_gradients(random, sizes):
    function, (image,), result, attributes, *_ = (global_pools if one_in(random, 8) else pools)(random, sizes)
    return Outline(getattr(sw.backward, function.__name__), [result, image], image, attributes)


def _transposed(random, sizes, groups, inputs, outputs):
    """Strides fall on both sides of the kernel's size."""
    spatial, dims = random.choice([2, 2, 1, 3]), []
    for size in (random.randint(1, 2), 1 + sizes.height // 2, sizes.rows)[-spatial:]:
        taps = random.choice([2, 3, 1, 4, 5] if spatial < 3 else [2, 3, 1])
        stride, dilation = random.choice([2, 1, 3, 4] if spatial < 3 else [2, 1]), random.choice([1, 1, 1, 2, 3])
        extra = random.randrange(max(stride, dilation))
        full = (size - 1) * stride + (taps - 1) * dilation + 1 + extra
        before = min(random.choice([0, 1, 1, 2, 5]), full - 1)
        after = min(random.choice([0, 1, 1, 2, 5]), full - 1 - before)
        dims.append((size, full - before - after, taps, stride, dilation, (before, after), extra))
    image, pixels, kernel, *geometry = zip(*dims)
    attributes = dict(zip(("stride", "dilation", "padding", "output_padding"), geometry), groups=groups)
    batch, channels = random.randint(1, 2), groups * outputs
    shapes = [(batch, groups * inputs, *image), (groups * inputs, outputs, *kernel), (channels,)]
    return Outline(sw.conv_transpose, shapes, (batch, channels, *pixels), attributes)


def transposed(random, sizes):
    return _transposed(random, sizes, random.choice([1, 1, 2, 3]), sizes.depth, sizes.columns)


def transposed_3x3(random, sizes):
    """Padding of over 2 cuts off inputs."""
    image, batch = (sizes.height + 3, sizes.rows + 3), random.randint(1, 2)
    padding = [(random.randint(0, 3), random.randint(0, 2)) for _ in image]
    pixels = [size + 2 - sum(pair) for size, pair in zip(image, padding)]
    shapes = [(batch, sizes.depth, *image), (sizes.depth, sizes.columns, 3, 3), (sizes.columns,)]
    attributes = {"stride": (1, 1), "dilation": (1, 1), "padding": padding, "output_padding": (0, 0), "groups": 1}
    return Outline(sw.conv_transpose, shapes, (batch, sizes.columns, *pixels), attributes)


def transposed_depthwise(random, sizes):
    return _transposed(random, sizes, max(1, sizes.columns), 1, random.choice([1, 1, 2]))


def _gradients(forward_families, of):
    """For each family of convolutions, that of their gradients by "data" or by "weights"."""

    def of_family(forward):
        def family(random, sizes):
            function, (x, w, _), y, attributes, *_ = forward(random, sizes)
            gradient = getattr(sw.backward, f"{function.__name__}_{of}")
            if of == "data":
                return Outline(gradient, [y, w], x, attributes | {"size": x[2:]})
            return Outline(gradient, [y, x], w, attributes | {"kernel": w[2:]})

        family.__name__ = f"{forward.__name__}_{of}"
        return family

    return tuple(map(of_family, forward_families))


_PLAIN_CONVS = general, depthwise, one_by_one, three_by_three
_TRANSPOSED_CONVS = transposed, transposed_depthwise, transposed_3x3


# Sampling


def _extents(random, height, width):
    return (random.randint(1, 3), height, width)[-random.choice([2, 2, 1, 3]) :]


def _sampling(random):
    return {"mode": random.choice(["linear", "nearest", "cubic"]), "align_corners": one_in(random, 2)}


def grids(random, sizes):
    outputs, leading = _extents(random, sizes.height, sizes.rows), (random.randint(1, 2), sizes.columns)
    image = (2, 1 + sizes.depth % 7, 1 + sizes.depth)[-len(outputs) :]
    attributes = _sampling(random) | {"padding_mode": random.choice(["zeros", "border", "reflection"])}
    shapes = [(*leading, *image), (leading[0], *outputs, len(image))]
    return Outline(sw.grid_sample, shapes, (*leading, *outputs), attributes)


def resizes(random, sizes):
    size, leading = _extents(random, sizes.height, sizes.rows), (random.randint(1, 2), sizes.columns)
    image = (2, 1 + sizes.depth % 7, 1 + sizes.depth)[-len(size) :]
    return Outline(sw.resize, [(*leading, *image)], (*leading, *size), _sampling(random) | {"size": size})


# Along one axis


def _with_axis(random, sizes):
    shape = _any_rank(random, sizes) or (sizes.rows,)
    return shape, random.randrange(len(shape))


def running_sums(random, sizes):
    shape, axis = _with_axis(random, sizes)
    return Outline(sw.cumsum, [shape], shape, {"axis": axis})


def lookups(random, sizes):
    shape, axis = _with_axis(random, sizes)
    shape = *shape[:axis], shape[axis] or 1, *shape[axis + 1 :]
    indices = random.choice([(sizes.depth,), (), (3, 1 + sizes.depth % 5)])
    result, dtype = (*shape[:axis], *indices, *shape[axis + 1 :]), random.choice(["int64", "int64", "int8", "uint32"])
    return Outline(sw.take, [shape, indices], result, {"axis": axis}, ((1, dtype),))


def table_gradients(random, sizes):
    indices, rows = random.choice([(sizes.depth,), (), (3, 1 + sizes.depth % 5)]), sizes.rows
    attributes = {"rows": rows, "padding_index": random.choice([None, 0, -1])}
    shapes, dtype = [(*indices, sizes.columns), indices], random.choice(["int64", "int64", "int8", "uint32"])
    return Outline(sw.backward.embedding, shapes, (rows, sizes.columns), attributes, ((1, dtype),))


def rankings(random, sizes):
    shape, axis = _with_axis(random, sizes)
    k = min(random.choice([1, 2, 5, 20, 1000]), shape[axis])
    attributes = {"k": k, "axis": axis, "largest": not one_in(random, 3)}
    return Outline(sw.arg_top_k, [shape], (*shape[:axis], k, *shape[axis + 1 :]), attributes)


# Attention


def _attention(random, queries, keys, depth):
    shared, group = random.randint(1, 2), random.choice([1, 1, 2, 3])
    batch, width = random.choice([(), (1,), (2,)]), random.choice([depth, depth, 1 + depth * 7 % 37])
    of_q, of_kv = (*batch, shared * group), (*broadcast_from(random, batch), shared)
    if one_in(random, 8):
        of_q = of_kv = ()
    shapes, dtypes = [(*of_q, queries, depth), (*of_kv, keys, depth), (*of_kv, keys, width)], ()
    if mask := random.choice([None, "bool", "float32", "bool", "float16"]):
        shapes.append(broadcast_from(random, (*of_q, queries, keys)))
        dtypes = ((3, mask),)
    attributes = {"causal": one_in(random, 2), "scale": random.choice([None, None, 0.3, -0.25])}
    return Outline(sw.attention, shapes, (*of_q, queries, width), attributes, dtypes)


def attentions(random, sizes):
    return _attention(random, sizes.rows, sizes.columns, sizes.depth)


def long_contexts(random, sizes):
    """More keys than one block holds, for up to 60 queries."""
    return _attention(random, 1 + (sizes.rows - 1) * 7 % 60, 385 + 7 * (sizes.columns % 80), sizes.depth)


def decoding(random, sizes):
    return _attention(random, random.choice([1, 1, 2, 3]), sizes.columns * random.choice([1, 13]), sizes.depth)


def attention_gradients(random, sizes):
    """Sometimes with enough queries for a head to be cut into parts."""
    queries = 200 + sizes.rows if one_in(random, 4) else sizes.rows
    _, shapes, result, attributes, dtypes, _ = _attention(random, queries, sizes.columns, sizes.depth)
    joined, dtypes = (sum(map(math.prod, shapes[:3])),), tuple([(slot + 1, dtype) for slot, dtype in dtypes])
    return Outline(sw.backward.attention_joined, [result, *shapes], joined, attributes, dtypes)


# Recurrences

_ACTIVATIONS = ("relu", "softsign", "softplus", "elu", "leaky_relu:0.25", "hardsigmoid:0.2:0.5", "thresholded_relu:0.5")
_ACTIVATIONS += ("affine:0.25:0.5", "scaled_tanh:1.5:0.5", "sigmoid", "tanh")


def _recurrence(random, *, steps, batch, sizes):
    cell, direction = random.choice(list(CELLS)), random.choice(["forward", "bidirectional", "reverse"])
    (gates, states, usual, _), ways, size = CELLS[cell], 1 + (direction == "bidirectional"), sizes.columns
    lead = (ways,) if ways == 2 or one_in(random, 2) else ()
    shapes = [(steps, batch, sizes.depth), (*lead, gates * size, sizes.depth), (*lead, gates * size, size)]
    optional = [*[(*lead, gates * size)] * 2, (batch,), *[(*lead, batch, size)] * states, (*lead, 3 * size)]
    shapes += optional[: random.randint(0, 4 if states == 1 else 6)]
    attributes = {"cell": cell, "direction": direction}
    if one_in(random, 4):
        attributes["activations"] = "+".join(random.choice(_ACTIVATIONS) for _ in usual.split("+"))
        attributes["clip"] = random.choice([None, 1.5])
    lengths = ((5, random.choice(["int64", "int32", "uint8"])),)
    return Outline(sw.recurrence, shapes, (steps + states, ways, batch, size), attributes, lengths)


def recurrences(random, sizes):
    return _recurrence(random, steps=1 + sizes.height % 3, batch=sizes.rows, sizes=sizes)


def long_sequences(random, sizes):
    """More steps than one chunk holds."""
    return _recurrence(random, steps=5 + sizes.height % 3, batch=24 + sizes.rows % 12, sizes=sizes)


QUANTIZED = (quantized_weights, quantized_matrices, quantized_anyhow, quantized_conv, quantized_conv_anyhow)
FAMILIES = {
    "binary": (same_shapes, broadcast_shapes),
    "matmul": (matrices, batches, vectors, gemms, *QUANTIZED[:3]),
    "conv": (general, depthwise, narrow_groups, one_by_one, three_by_three, few_outputs, long_kernels, *QUANTIZED[3:]),
    "eltwise": (functions, slopes),
    "where": (choices,),
    "reorder": (conversions, permutations),
    "softmax": (softmaxes,),
    "softmax_backward": (softmax_gradients,),
    "layer_norm": (layer_norms,),
    "group_norm": (group_norms,),
    "batch_norm": (batch_norms,),
    "batch_statistics": (channel_statistics,),
    **{
        f"{kind}_norm_backward_{part}": (_norm_gradients(norms, part),)
        for kind, norms in (("layer", layer_norms), ("group", group_norms), ("batch", batch_norms))
        for part in ("data", "weights")
    },
    "pooling": (pools, global_pools),
    "pooling_backward": (pool_gradients,),
    "reduce": (reductions, long_reductions),
    "conv_transpose": _TRANSPOSED_CONVS,
    "conv_data": _gradients(_PLAIN_CONVS, "data"),
    "conv_weights": _gradients(_PLAIN_CONVS, "weights"),
    "conv_transpose_data": _gradients(_TRANSPOSED_CONVS, "data"),
    "conv_transpose_weights": _gradients(_TRANSPOSED_CONVS, "weights"),
    "attention": (attentions, long_contexts, decoding),
    "attention_backward": (attention_gradients,),
    "grid_sample": (grids,),
    "resize": (resizes,),
    "cumsum": (running_sums,),
    "take": (lookups,),
    "embedding_backward": (table_gradients,),
    "top_k": (rankings,),
    "rnn": (recurrences, long_sequences),
}
