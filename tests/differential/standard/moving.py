"""Operators that rearrange, pick or place elements."""

import math

import numpy as np

from .drawing import dtype_of, number_of, recipe

FAR = 2**31 - 1


@recipe("Identity Size Shape NonZero")
def whole(d):
    shape = d.shape()
    d.differs("NonZero of a scalar", d.op == "NonZero" and not shape)
    return d.node(
        d.values(0, shape, wild=d.op == "NonZero"), start=d.maybe(d.randint(-5, 5)), end=d.maybe(d.randint(-5, 5))
    )


@recipe("Constant")
def constant(d):
    forms = {"value_int": 3, "value_ints": [3, -4], "value_float": 0.5, "value_floats": [0.5], "value_string": "é"}
    forms |= {"value_strings": ["a", ""], "value": np.ones(d.shape(), dtype_of(d.types["T"]))}
    name = d.choice([each for each in forms if each in d.schema.attributes] + ["value"] * 5)
    d.types["T"] = d.types["T"] if name == "value" else "float"
    return d.node(**{name: forms[name]})


@recipe("Reshape")
def reshape(d):
    shape, allowzero = d.shape(), d.among(None, 0, 1)
    cut = d.randint(0, len(shape))
    target = d.among([*shape[:cut], math.prod(shape[cut:])], [*shape[::-1], 1], list(shape))
    if target and d.chance():
        place = d.randrange(len(target))
        target[place] = (
            0 if d.chance() and not allowzero and target[place : place + 1] == [*shape[place : place + 1]] else -1
        )
    return d.node(shape, shape=target or None if d.version < 5 else target, allowzero=allowzero)


@recipe("Flatten")
def flatten(d):
    shape = d.shape()
    return d.node(shape, axis=d.among(len(shape), *[None, d.axis(len(shape))] * 2) if shape else 0)


@recipe("Squeeze Unsqueeze")
def ones(d):
    shape = list(d.shape(1))
    axes = d.axes(len(shape), least=d.version < 13)
    if d.op == "Unsqueeze":
        return d.node(tuple(shape[len(axes) :]), axes=axes)
    for axis in axes:
        shape[axis] = 1
    return d.node(tuple(shape), axes=d.maybe(axes + axes[:1] * d.chance(0.2), 0.8))


@recipe("Transpose")
def transpose(d):
    shape = d.shape()
    return d.node(shape, perm=d.maybe(d.sample(range(len(shape)), len(shape)) or None, 0.8))


@recipe("Expand")
def expand(d):
    shape = d.shape()
    return d.node(d.within(shape), list(d.within(shape)))


@recipe("Tile")
def tile(d):
    shape = d.shape()
    return d.node(shape, [d.among(1, 2, d.size(0, 3)) for _ in shape])


def resized(shape, axis, size):
    return tuple([size if dim == axis % len(shape) else each for dim, each in enumerate(shape)])


@recipe("Concat")
def concat(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    return d.node(*[resized(shape, axis, d.size(0, 3)) for _ in range(d.randint(1, 4))], axis=axis)


@recipe("Split")
def split(d):
    shape, d.outputs = d.shape(1), d.randint(1, 4)
    axis, sizes = d.maybe(d.axis(len(shape)), 0.8), [d.among(2, d.size(0, 3)) for _ in range(d.outputs)]
    if d.chance():
        return d.node(resized(shape, axis or 0, sum(sizes)), split=sizes, axis=axis)
    length = d.outputs * d.size() - (d.version >= 18 and d.chance())
    return d.node(resized(shape, axis or 0, length), axis=axis, num_outputs=d.outputs)


@recipe("Slice DynamicSlice", weight=1)
def cut(d):
    shape = d.shape(1)
    axes, far = d.axes(len(shape)), 2**63 - 1 if (d.version < 10 and d.op == "Slice") or d.type(1) == "int64" else FAR
    starts, ends = ([d.among(d.randint(-5, 5), d.randint(0, 2), -1, far, -far - 1) for _ in axes] for _ in "se")
    steps = d.maybe([d.among(1, 2, -1, -1, -2, 7) for _ in axes], 0.7)
    return d.node(shape, starts=starts, ends=ends, axes=d.maybe(axes, 0.8), steps=steps)


@recipe("Pad", weight=1)
def pad(d):
    shape = d.shape(1)
    axes = d.maybe(d.axes(len(shape))) if d.version >= 18 else None
    mode = d.among(None, "constant", "reflect", "edge", *["wrap"] * (d.version >= 19))
    pads = [d.among(0, 0, 1, 1, 2, 5, -1) for _ in range(2 * len(axes or shape))]
    return d.node(shape, pads=pads, constant_value=d.maybe(()), value=d.maybe(1.5), axes=axes, mode=mode)


@recipe("CenterCropPad")
def centre(d):
    d.types["Tind"] = "int64"  # the operator's definition has a type error otherwise
    shape = d.shape(1, empty=False)
    axes = d.maybe(d.axes(len(shape)))
    return d.node(shape, [d.size(1, 6) for _ in axes or shape], axes=axes)


@recipe("Crop ImageScaler")
def old_images(d):
    border = [d.randint(0, 2) for _ in range(4)]
    form = {"border": border, "scale": d.maybe([2, 3])} if d.op == "Crop" else {"scale": 0.5, "bias": [1.0, -2.0]}
    return d.node((d.size(), 2, d.size(5, 7), d.size(5, 7)), **form)


@recipe("Trilu")
def triangle(d):
    return d.node(d.values(0, d.shape(2), wild=True), d.maybe(d.size(-5, 5)))


@recipe("EyeLike")
def eye(d):
    dtype = d.maybe(number_of(d.types["T2"]))
    return d.node(d.shape(2, 2), k=d.maybe(d.randint(-4, 4)), dtype=dtype)


@recipe("DepthToSpace SpaceToDepth")
def blocks(d):
    block = d.randint(1, 3)
    deep, wide = (block**2, 1) if d.op == "DepthToSpace" else (1, block)
    shape = d.size(0), d.size() * deep, d.size() * wide, d.size() * wide
    return d.node(shape, blocksize=block, mode=d.among(None, "DCR", "CRD"))


def indices(d, shape, size, *key):
    return d.numbers(shape, size, *key).integers(-size, max(size, 1), shape)


@recipe("Gather")
def gather(d):
    shape = d.shape(1)
    axis = d.maybe(d.axis(len(shape)), 0.8)
    d.differs("Gather of strings", d.type() == "string" and math.prod(shape[axis or 0 :][1:]) > 1)
    return d.node(shape, indices(d, d.shape(0, 2), shape[axis or 0]), axis=axis)


def combining(d):
    kinds = ["none", "add", "mul", "max", "min"][: 5 if d.version >= 18 else 3 if d.version >= 16 else 1]
    return d.among(None, *kinds[: 1 if d.type() == "string" else 5])


@recipe("GatherElements ScatterElements Scatter")
def elements(d):
    shape = d.shape(1, empty=False)
    axis, reduction = d.maybe(d.axis(len(shape)), 0.8), combining(d)
    part = resized([max(1, size - d.chance(0.3)) for size in shape], axis or 0, d.size(0))
    return d.node(shape, indices(d, part, shape[axis or 0]), part, axis=axis, reduction=reduction)


@recipe("GatherND ScatterND")
def slices(d):
    shape = d.shape(1, empty=False)
    batch = d.randrange(len(shape)) if "batch_dims" in d.schema.attributes else 0
    depth, outer = d.randint(1, len(shape) - batch), shape[:batch] + d.shape(0, 2)
    places = np.stack([indices(d, outer, shape[dim], dim) for dim in range(batch, batch + depth)], -1)
    return d.node(shape, places, outer + shape[depth:], batch_dims=batch or None, reduction=combining(d))


@recipe("TensorScatter")
def cache(d):
    shape, mode = d.shape(3, empty=False), d.among(None, "linear", "circular")
    axis, count = d.among(None, 1, -1, -2, 2), d.size(1, 3)
    starts = d.numbers().integers(0, 9 if mode == "circular" else 6 - count, shape[0])
    return d.node(
        resized(shape, axis or -2, 5), resized(shape, axis or -2, count), d.maybe(starts, 0.8), axis=axis, mode=mode
    )


@recipe("OneHot", weight=1)
def one_hot(d):
    shape, depth = d.shape(), d.size()
    places = indices(d, shape, depth + 1)
    d.differs("OneHot before opset 11", d.version < 11 and (places < 0).any())
    form = {"axis": d.maybe(d.axis(len(shape) + 1))}
    return d.node(places, np.reshape(depth, d.among((), (1,))), (2,), **form)


@recipe("Compress")
def compress(d):
    shape = d.shape(1)
    axis = d.maybe(d.axis(len(shape)))
    length = math.prod(shape) if axis is None else shape[axis]
    return d.node(shape, (max(0, length + d.among(0, 0, -1, 2)),), axis=axis)


@recipe("ReverseSequence")
def reverse(d):
    shape, batch = d.shape(2), d.among(0, 1)
    lengths = d.numbers().integers(0, shape[1 - batch] + 1, shape[batch])
    return d.node(shape, lengths, **({} if batch and d.chance() else {"batch_axis": batch, "time_axis": 1 - batch}))


@recipe("Unique")
def unique(d):
    x = d.values(0, d.shape(1, 3), low=-1, high=1)
    return d.node(x.round() + 0 if d.is_float() else x, axis=d.maybe(d.axis(x.ndim)))
