"""Convolution, pooling, and operators that sample images."""

import math

import numpy as np

from .drawing import recipe


def window(d, most=3):
    """A kernel's attributes, and a size of image that it fits."""
    count = d.among(1, 2, 2, most)
    kernel = [d.randint(1, 3) for _ in range(count)]
    auto_pad = d.among(None, None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    auto_pad = auto_pad if "auto_pad" in d.schema.attributes else None
    form = {
        "kernel_shape": kernel,
        "auto_pad": auto_pad,
        "strides": d.maybe([d.randint(1, 3) for _ in kernel], 0.7),
        "dilations": d.maybe([d.randint(1, 2) for _ in kernel], 0.4 * ("dilations" in d.schema.attributes)),
        "pads": d.maybe([d.randrange(size) for size in kernel * 2], 0.7 * (auto_pad in (None, "NOTSET"))),
    }
    return form, tuple([reach + d.size(0, 4 if count < 3 else 2) for reach in reaches(form)])


def each_dim(form, name):
    return form[name] or [1] * len(form["kernel_shape"])


def reaches(form):
    return [(size - 1) * step + 1 for size, step in zip(form["kernel_shape"], each_dim(form, "dilations"))]


def paddings(form):
    return np.reshape(form["pads"] or [0, 0] * len(form["kernel_shape"]), (2, -1)).sum(0)


def counts(form, image):
    return tuple(((image + paddings(form) - reaches(form)) // each_dim(form, "strides") + 1).tolist())


def is_same(form):
    return (form["auto_pad"] or "").startswith("SAME")


def convolution(d, most=4):
    """The attributes, and the shapes of the image and the weights."""
    (form, image), group = window(d, most), d.among(1, 1, 2, 3)
    weights = group * d.randint(1, 2), d.randint(1, 2), *form["kernel_shape"]
    return form | {"group": d.maybe(1) if group == 1 else group}, (d.size(1, 2), group * weights[1], *image), weights


@recipe("Conv", weight=1)
def conv(d):
    form, image, weights = convolution(d, d.among(3, 4))
    image = (0, *image[1:]) if d.chance(0.05) else image
    return d.node(
        image,
        weights,
        d.maybe(weights[:1]),
        **form | {"kernel_shape": d.maybe(form["kernel_shape"], 0.7)},
    )


@recipe("ConvTranspose", weight=1)
def conv_transpose(d):
    form, image, weights = convolution(d, 3)
    strides = each_dim(form, "strides")
    image, extra = (image[0], weights[0], *image[2:]), d.maybe([d.randrange(each) for each in strides], 0.4)
    if d.chance(0.25):
        whole = [(size - 1) * stride + reach for size, stride, reach in zip(image[2:], strides, reaches(form))]
        form |= {
            "output_shape": [max(1, size + d.among(0, -1, -2, stride - 1)) for size, stride in zip(whole, strides)],
            "pads": None,
        }
    is_sparse = any(np.add(reaches(form), extra or 0) < strides)
    d.differs("ConvTranspose with SAME", is_same(form) and is_sparse and "output_shape" not in form)
    return d.node(image, weights, d.maybe((weights[1] * (form["group"] or 1),)), output_padding=extra, **form)


@recipe("DeformConv")
def deform_conv(d):
    form, image, weights = convolution(d, 2)
    groups, outputs = d.among(1, image[1]), counts(form, image[2:])
    taps = groups * math.prod(weights[2:])
    offsets, mask = (image[0], taps * len(outputs), *outputs), (image[0], taps, *outputs)
    return d.node(image, weights, offsets, d.maybe(weights[:1]), d.maybe(mask), offset_group=groups, **form)


@recipe("MaxPool AveragePool LpPool", weight=2)
def pool(d):
    form, image = window(d)
    image = tuple([max(1, size - 2 * d.chance(0.1)) for size in image])  # so that a window may be too large
    rounds_up = d.among(None, 0, 1) if "ceil_mode" in d.schema.attributes else None
    if d.chance(0.1):
        form |= {"auto_pad": d.among("SAME_UPPER", "SAME_LOWER"), "pads": None, "strides": [5] * len(image)}
    is_dilated = reaches(form) != form["kernel_shape"]
    d.differs("with nothing but padding", d.op == "MaxPool" and is_dilated and any(np.less(image, reaches(form))))
    d.differs("SAME padding of a pool", is_same(form) and is_dilated)
    d.differs("VALID padding of a pool", form["auto_pad"] == "VALID" and rounds_up)
    x = d.values(0, (d.size(0 if d.chance(0.1) else 1, 2), d.size(1, 3), *image))
    return d.node(x, p=d.among(None, 1, 2, 3), ceil_mode=rounds_up, **form)


@recipe("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pool(d):
    return d.node((d.size(0), *d.shape(2, empty=False)), p=d.among(None, 1, 3))


@recipe("MaxUnpool")
def unpool(d):
    form, image = window(d)
    shape = d.size(1, 2), 2, *counts(form, image)
    least = (np.array(shape[2:]) - 1) * each_dim(form, "strides") + form["kernel_shape"] - paddings(form)
    whole = d.maybe([*shape[:2], *image])
    places = d.numbers().integers(0, max(1, math.prod(whole or [*shape[:2], *least])), shape)
    return d.node(shape, places, whole, **form)


@recipe("Col2Im")
def col_to_im(d):
    form, image = window(d)
    shape = d.size(1, 2), d.size(1, 2) * math.prod(form["kernel_shape"]), math.prod(counts(form, image))
    d.differs("Col2Im with dilations", len(image) != 2 and reaches(form) != form["kernel_shape"])
    return d.node(shape, list(image), form["kernel_shape"], **form)


@recipe("Resize", weight=6)
@recipe("Upsample")
def resize(d):
    is_old = d.version < 11
    mode = d.among(None, "nearest", "linear", "linear", *["cubic"] * (not is_old))
    rank, axes = d.choice(
        [(2, [0, 1]), (4, [2, 3]), *[(4, [1, 2]), (5, [2, 3, 4]), (3, [0, 1, 2])] * (mode != "cubic")]
    )
    shape = tuple([d.size(1, 7) if dim in axes else d.size(1, 2) for dim in range(rank)])
    named = d.maybe([each - rank * d.chance(0.2) for each in d.sample(axes, len(axes))]) if d.version >= 18 else None
    dims = [each % rank for each in named or range(rank)]
    choices = [1, 1.5, 2, 2, 3, 2.3, *[0.5, 0.6, 0.75, 0.34] * (d.op == "Resize")]
    scales = [float(d.choice(choices)) if dim in axes else 1.0 for dim in dims]
    d.judged["steps"] = int(not d.is_float() and mode in ("linear", "cubic"))
    x = d.values(0, shape, high=3 if d.is_float() else 100)
    if is_old:
        return d.node(x, scales=scales, mode=mode)
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    transform = d.among(
        None, *transforms, *{11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"]}.get(d.version, [])
    )
    sizes = d.maybe([d.size(1, 9) if dim in axes else shape[dim] for dim in dims])
    ends = [d.among(*each) if dim in axes else each[0] for each in ((0, 0.21, -0.33), (1, 0.83, 1.27)) for dim in dims]
    absent = [] if d.version < 13 else None
    antialias = d.among(None, 0, 1) if d.version >= 18 and mode in ("linear", "cubic") else None
    d.judged["steps"] *= len(axes) if antialias else 1  # each pass is rounded
    policy = d.among(None, "stretch", "not_larger", "not_smaller") if sizes and named else None
    old = np.take(shape, dims)
    kept = np.equal(sizes or np.float32(old * np.float32(scales)).astype(int), old)
    d.differs("A scale that keeps the size", not sizes and any(kept & np.not_equal(scales, 1)))
    d.differs("crops a dim whose size stays", transform == "tf_crop_and_resize" and any(kept & np.isin(dims, axes)))
    d.differs("with negative `axes`", policy in ("not_larger", "not_smaller") and min(named) < 0)
    d.differs("Antialiased Resize of int8", antialias and d.type() == "int8")
    return d.node(
        x,
        ends if transform == "tf_crop_and_resize" else absent,
        absent if sizes else scales,
        sizes,
        mode=mode,
        axes=named,
        antialias=antialias,
        coordinate_transformation_mode=transform,
        cubic_coeff_a=d.maybe(-0.5),
        exclude_outside=d.among(None, 0, 1) if mode == "cubic" or antialias else None,
        extrapolation_value=d.maybe(7.0),
        keep_aspect_ratio_policy=policy,
        nearest_mode=d.among(None, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    )


@recipe("GridSample", weight=1)
def grid_sample(d):
    mode = d.among(None, "nearest", *(["bilinear", "bicubic"] if d.version < 20 else ["linear", "cubic"]))
    count, batch = d.among(2, 2, 2 if d.version < 20 or mode == "cubic" else 3), d.size(1, 2)
    d.types["T2"] = d.types["T1"]
    image, grid = ([d.size() for _ in range(count)] for _ in "ig")
    places = d.values(1, (batch, *grid, count), low=-2.5, high=2.5)
    return d.node(
        (batch, d.size(), *image), places, mode=mode, padding_mode=d.among(None, "zeros", "border", "reflection")
    )


@recipe("AffineGrid")
def affine_grid(d):
    count, batch = d.among(2, 3), d.size()
    image = [d.size() for _ in range(count)]
    d.differs("AffineGrid of 16-bit floats", "float16" in d.type() and 1 in image)
    return d.node((batch, count, count + 1), [batch, 2, *image])


@recipe("RoiAlign MaxRoiPool", weight=1)
def regions(d):
    shape, count = (d.size(1, 2), d.size(1, 3), d.size(1, 8), d.size(1, 8)), d.size(0 if d.chance(0.1) else 1)
    images, bins = d.numbers().integers(0, shape[0], count), [d.randint(1, 3), d.randint(1, 3)]
    corners = d.numbers(count).uniform(-2, 9, (count, 2, 2))
    boxes, scale = (np.sort(corners, 1) if d.chance(0.8) else corners).reshape(count, 4), d.among(None, 0.5, 2.0)
    if d.op == "MaxRoiPool":
        return d.node(shape, np.column_stack([images, boxes]), pooled_shape=bins, spatial_scale=scale)
    return d.node(
        shape,
        boxes,
        images,
        coordinate_transformation_mode=d.among(None, "half_pixel", "output_half_pixel"),
        mode=d.among(None, "avg", "max"),
        output_height=d.maybe(bins[0], 0.8),
        output_width=d.maybe(bins[1], 0.8),
        sampling_ratio=d.among(None, 0, 1, 2),
        spatial_scale=scale,
    )


@recipe("NonMaxSuppression")
def suppression(d):
    batch, count = d.size(1, 2), d.size(0, 9)
    boxes, scores = (
        d.values(0, (batch, count, 4), low=0),
        d.values(1, (batch, d.size(1, 2), count), low=-1).round(d.among(0, 3)),
    )
    return d.node(
        boxes, scores, d.among(None, [0], [2], [9], 9, [-1]), d.among(None, [0.1], [0.5], 1), d.among(None, [0], 1)
    )
