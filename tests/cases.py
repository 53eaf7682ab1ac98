"""Generates calls for the battery, as descriptors without values.

Every choice comes from a `random.Random`, which is either seeded or Hypothesis's. The first option of each choice is
the simplest, so that failures shrink well.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from helpers import ARITHMETIC, COMPARISONS, DTYPES, OPERATIONS

import stridewise as sw

APPROXIMATED = ("sigmoid", "tanh", "gelu", "power")


class Sizes(NamedTuple):
    """A matrix product's terms. Conv reads them as output width, output channels and input channels."""

    rows: int
    columns: int
    depth: int
    height: int = 3
    """Conv's output height."""


class Outline(NamedTuple):
    """A call's shapes and attributes. The third shape, if there is one, is that of the bias."""

    function: Callable
    shapes: list
    result: tuple
    attributes: dict


class Post(NamedTuple):
    name: str
    tensor: object = None
    options: tuple = ()


@dataclass(frozen=True)
class Case:
    function: Callable = field(repr=False)
    tensors: tuple
    """Descriptors or Python scalars, as are the tensors of the post-ops."""
    attributes: dict
    post_ops: tuple = ()
    out: sw.MemoryDesc | None = None
    constants: tuple = ()
    """Indices into `operands`."""
    real: bool = False
    """Whether the values are arbitrary, or small integers."""

    @property
    def operands(self):
        return [*self.tensors, *[post.tensor for post in self.post_ops if post.tensor is not None]]

    @property
    def operations(self):
        return [self.attributes.get("op"), *[post.name for post in self.post_ops]]

    @property
    def exact(self):
        """Whether there is only one right result."""
        return not self.real and not set(self.operations) & set(APPROXIMATED)

    def arguments(self, operands, out):
        """The positional and keyword arguments, with `operands` in the place of the descriptors."""
        rest, attributes = iter(operands[len(self.tensors) :]), dict(self.attributes)
        post_ops = [
            getattr(sw.post, name)(*[next(rest)] if tensor is not None else [], **dict(options))
            for name, tensor, options in self.post_ops
        ]
        leading = [attributes.pop("op")] if "op" in attributes else []
        return [*leading, *operands[: len(self.tensors)]], attributes | {"post_ops": post_ops, "out": out}


def one_in(random, count):
    return random.randrange(count) == count - 1


def broadcast_from(random, shape):
    """A shape that broadcasts to `shape`."""
    if not one_in(random, 2):
        return shape
    kept = shape[random.randint(0, len(shape)) :] if one_in(random, 3) else shape
    return tuple(1 if one_in(random, 2) else size for size in kept)


# Families of shapes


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
    return _conv(random, sizes, random.choice([1, 1, 2, 3]), sizes.depth, sizes.columns)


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


FAMILIES = {
    "binary": (same_shapes, broadcast_shapes),
    "matmul": (matrices, batches, vectors, gemms),
    "conv": (general, depthwise, narrow_groups, one_by_one, three_by_three, few_outputs),
}


# Layouts


def laid_out(shape, dtype, order, gaps=None, steps=None):
    """Dims lie in `order`, outermost first. Each takes every `steps[dim]`th element and then leaves `gaps[dim]`."""
    strides, stride = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = stride * (steps[dim] if steps else 1)
        stride = abs(strides[dim]) * max(1, shape[dim]) + (gaps[dim] if gaps else 0)
    return sw.MemoryDesc(shape, dtype, strides)


def usual_layout(function, shape, dtype, turned):
    """C order, or if `turned` the other common one: channels-last for conv, else with the last two dims swapped."""
    order = list(range(len(shape)))
    if turned and len(shape) > 1:
        order.append(order.pop(1 if function is sw.conv else -2))
    return laid_out(shape, dtype, order)


def any_layout(random, function, shape, dtype, may_overlap=True):
    kind = random.choice(["usual", "usual", "usual", "gaps", "steps", "overlapping"])
    if kind == "usual":
        return usual_layout(function, shape, dtype, one_in(random, 2))
    if kind == "overlapping" and may_overlap:
        return sw.MemoryDesc(shape, dtype, [random.choice([1, 2, 3, 7, -1, 0 if size < 2 else 5]) for size in shape])
    order = random.sample(range(len(shape)), len(shape)) if one_in(random, 2) else range(len(shape))
    gaps = [random.choice([0, 1, 5]) for _ in shape]
    steps = [random.choice([1, -1, 1, 2, -2]) for _ in shape] if kind == "steps" else None
    return laid_out(shape, dtype, order, gaps, steps)


# Whole calls


def plain_case(random, family, sizes, dtype, turned):
    """What a network would run: dense tensors of one type, a bias, and a residual."""
    function, shapes, result, attributes = family(random, sizes)
    if function is sw.binary and dtype == "bool":
        attributes = {"op": "add"}
    tensors = tuple(usual_layout(function, shape, dtype, turned) for shape in shapes)
    out = usual_layout(function, result, dtype, turned)
    residual = () if function is sw.binary else (Post("add", out),)
    return Case(function, tensors, attributes, residual, out if np.dtype(dtype).itemsize > 1 else None)


def any_case(random, family, sizes, dtype):
    """Any layouts, types, attributes and post-ops around `dtype`. May be a combination that NumPy has no loop for."""
    function, shapes, result, attributes = family(random, sizes)
    real, inexact = one_in(random, 2), np.dtype(dtype).kind not in "biu"

    def tensor(shape, scalar_allowed=True):
        if scalar_allowed and one_in(random, 10):
            return random.choice([2, 0.5]) if inexact else 2
        return any_layout(random, function, shape, random.choice(DTYPES) if one_in(random, 12) else dtype)

    if function is sw.binary:
        attributes = {"op": random.choice(ARITHMETIC + OPERATIONS)}
    elif one_in(random, 3):
        shapes = shapes[:2]
    elif one_in(random, 3):
        bias = broadcast_from(random, result)
        if function is not sw.conv or len(bias) != 1:  # conv's 1-D bias is per channel
            shapes = [*shapes[:2], bias]
    if function is sw.gemm:
        factors = [1, 2, 0, -0.5 if inexact else -3]
        attributes |= {"alpha": random.choice(factors), "beta": random.choice(factors)}
    scalar_slot = random.randrange(2) if function is sw.binary and shapes[0] == shapes[1] else 2
    tensors = tuple(tensor(shape, slot == scalar_slot) for slot, shape in enumerate(shapes))
    if function is not sw.binary and one_in(random, 8):
        attributes |= {"out_dtype": random.choice(DTYPES)}

    post_ops = []
    for _ in range(random.choice([0, 1, 1, 2, 3])):
        if one_in(random, 2):
            name = random.choice(COMPARISONS if one_in(random, 6) else ARITHMETIC)
            # The sign of a zero is not promised, and these two would turn it into that of an infinity.
            reversible = name not in ("divide", "power") or (real and inexact and not post_ops)
            reverse = (("reverse", True),) if reversible and one_in(random, 3) else ()
            post_ops.append(Post(name, tensor(broadcast_from(random, result)), reverse))
        else:
            post_ops.append(random.choice(_UNARY))

    case = Case(function, tensors, attributes, tuple(post_ops), real=real)
    described = [slot for slot, operand in enumerate(case.operands) if isinstance(operand, sw.MemoryDesc)]
    constants = tuple(slot for slot in described if one_in(random, 2 if slot == 1 else 8))
    out = None
    if not one_in(random, 4):
        stored = attributes.get("out_dtype") or (random.choice(DTYPES) if one_in(random, 10) else dtype)
        out = any_layout(random, function, result, stored, may_overlap=False)
    return replace(case, constants=constants, out=out)


_UNARY = (
    Post("relu"),
    Post("clip", None, (("low", -2), ("high", 6))),
    Post("clip", None, (("high", 1.5),)),
    Post("sigmoid"),
    Post("tanh"),
    Post("gelu"),
    Post("gelu", None, (("approximate", "tanh"),)),
)
