"""Turns a family's shapes into whole calls for the battery, as descriptors without values."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from families import UNARY, broadcast_from, one_in
from helpers import ARITHMETIC, COMPARISONS, DTYPES, OPERATIONS, RARER_OPERATIONS, SIGN_READERS

import stridewise as sw

APPROXIMATED = {
    *("sigmoid", "tanh", "gelu", "power", "silu", "hardsigmoid", "hardswish", "softplus", "mish", "elu"),
    *("exp", "log", "erf", "reciprocal", "mean", "prod", "l2", "var", "std", "logsumexp", "avg_pool", "attention"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "arcsinh", "arccosh", "arctanh"),
    *("exp2", "expm1", "log2", "log10", "log1p", "logaddexp", "cbrt", "hypot"),
    *("softmax", "log_softmax", "layer_norm", "rms_norm", "group_norm", "batch_norm", "grid_sample", "resize"),
    *("recurrence", "batch_statistics"),
    *[f"{kind}_norm_{part}" for kind in ("layer", "rms", "group", "batch") for part in ("data", "weights")],
    "attention_joined",
}
APPROXIMATED_IF_COMPLEX = {"abs", "sign", "sqrt"}
PRODUCTS = (sw.matmul, sw.gemm, sw.conv)
ON_IMAGES = (
    sw.conv,
    sw.conv_transpose,
    *(sw.backward.conv_data, sw.backward.conv_transpose_data),
    *(sw.backward.conv_weights, sw.backward.conv_transpose_weights),
    sw.max_pool,
    sw.avg_pool,
    sw.backward.max_pool,
    sw.backward.avg_pool,
    sw.group_norm,
    sw.batch_norm,
    sw.batch_statistics,
    *[getattr(sw.backward, f"{kind}_norm_{part}") for kind in ("group", "batch") for part in ("data", "weights")],
    sw.grid_sample,
    sw.resize,
)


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
    schemes: tuple = ()
    parts: tuple = ()
    """The descriptors of the schemes' scales and zero points."""
    seed: int = 0
    """Of the values."""
    spoilt: tuple = ()
    """Values such as NaN to put somewhere in the first operand, if it holds floats."""

    @property
    def operands(self):
        return [*self.tensors, *[post.tensor for post in self.post_ops if post.tensor is not None], *self.parts]

    @property
    def operations(self):
        return [self.function.__name__, self.attributes.get("op"), *[post.name for post in self.post_ops]]

    @property
    def exact(self):
        """Whether there is only one right result."""
        has_complex = any(np.result_type(getattr(each, "dtype", each)).kind == "c" for each in self.operands)
        approximated = APPROXIMATED | APPROXIMATED_IF_COMPLEX if has_complex else APPROXIMATED
        return not self.real and not set(self.operations) & approximated

    def arguments(self, operands, out):
        """The positional and keyword arguments, with `operands` in the place of the descriptors."""
        rest, attributes = iter(operands[len(self.tensors) :]), dict(self.attributes)
        post_ops = [
            getattr(sw.post, name)(*[next(rest)] if tensor is not None else [], **dict(options))
            for name, tensor, options in self.post_ops
        ]
        tensors = list(operands[: len(self.tensors)])
        for slot, _, zero_point, *grouping in self.schemes:
            quantized = sw.Quantized(tensors[slot], next(rest), 0 if zero_point is None else next(rest), *grouping)
            tensors[slot] = sw.constant(quantized) if slot in self.constants else quantized
        leading = [attributes.pop("op")] if "op" in attributes else []
        return [*leading, *tensors], attributes | {"out": out, "post_ops": post_ops}


# Layouts


def laid_out(shape, dtype, order, gaps=None, steps=None):
    """Dims lie in `order`, outermost first. Each takes every `steps[dim]`th element and then leaves `gaps[dim]`."""
    strides, stride = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = stride * (steps[dim] if steps else 1)
        stride = abs(strides[dim]) * max(1, shape[dim]) + (gaps[dim] if gaps else 0)
    return sw.MemoryDesc(shape, dtype, strides)


def usual_layout(function, shape, dtype, turned):
    """C order, or if `turned` the other common one: channels-last for images, else with the last two dims swapped."""
    order = list(range(len(shape)))
    if turned and len(shape) > 1:
        order.append(order.pop(1 if function in ON_IMAGES else -2))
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


def _stored(attributes):
    return attributes.get("out_dtype") or attributes.get("dtype")


def _parts(schemes, dtypes, layout):
    """Descriptors for the scales and zero points."""
    shapes = [((each.scale, "float32"), (each.zero_point, dtypes[each.slot])) for each in schemes]
    return tuple(layout(shape, dtype) for pair in shapes for shape, dtype in pair if shape is not None)


def plain_case(random, family, sizes, dtype, turned):
    """What a network would run: dense tensors of one type, a bias, and a residual."""
    function, shapes, result, attributes, dtypes, schemes = family(random, sizes)
    if function is sw.binary and dtype == "bool":
        attributes = {"op": "add"}
    layout, dtypes = lambda shape, dtype: usual_layout(function, shape, dtype, turned), dict(dtypes)
    tensors = tuple(layout(shape, dtypes.get(slot, dtype)) for slot, shape in enumerate(shapes))
    residual = (Post("add", layout(result, dtype)),) if function in PRODUCTS else ()
    keeps_type = (
        np.dtype(dtype).itemsize > 1 if function in (sw.binary, *PRODUCTS) else np.dtype(dtype).kind not in "biu"
    )
    out = layout(result, _stored(attributes) or dtype) if keeps_type and "layout" not in attributes else None
    return Case(function, tensors, attributes, residual, out, schemes=schemes, parts=_parts(schemes, dtypes, layout))


def any_case(random, family, sizes, dtype):
    """Any layouts, types, attributes and post-ops around `dtype`. May be a combination that NumPy has no loop for."""
    function, shapes, result, attributes, dtypes, schemes = family(random, sizes)
    real, inexact, dtypes = one_in(random, 2), np.dtype(dtype).kind not in "biu", dict(dtypes)

    def tensor(shape, scalar_allowed=True, fixed=None):
        if scalar_allowed and one_in(random, 10):
            return random.choice([2, 0.5]) if inexact else 2
        return any_layout(random, function, shape, fixed or (random.choice(DTYPES) if one_in(random, 12) else dtype))

    scalar_slot = None
    if function is sw.binary:
        attributes = {
            "op": random.choice(RARER_OPERATIONS + SIGN_READERS if one_in(random, 3) else ARITHMETIC + OPERATIONS)
        }
        scalar_slot = random.randrange(2) if shapes[0] == shapes[1] else None
    elif function in (*PRODUCTS, sw.conv_transpose):
        scalar_slot, bias = 2, broadcast_from(random, result)
        if one_in(random, 3):
            shapes = shapes[:2]
        elif one_in(random, 3) and (function not in ON_IMAGES or len(bias) != 1):  # conv's 1-D bias is per channel
            shapes = [*shapes[:2], bias]
    elif function in (sw.where, sw.prelu) and shapes[0] == result:
        scalar_slot = 1
    if function is sw.gemm:
        factors = [1, 2, 0, -0.5 if inexact else -3]
        attributes |= {"alpha": random.choice(factors), "beta": random.choice(factors)}
    tensors = tuple(tensor(shape, slot == scalar_slot, dtypes.get(slot)) for slot, shape in enumerate(shapes))
    if function in PRODUCTS and one_in(random, 8):
        attributes = {"out_dtype": random.choice(DTYPES)} | attributes

    post_ops, rarely_zero = [], function in (sw.binary, *PRODUCTS)
    for _ in range(random.choice([0, 1, 1, 2, 3] if rarely_zero else [0, 0, 1, 2])):
        if one_in(random, 2):
            rarer = (*COMPARISONS, "prelu", "prelu") if one_in(random, 2) else RARER_OPERATIONS
            name = random.choice(rarer if one_in(random, 3) else ARITHMETIC)
            # The sign of a zero is not promised, and these two would turn it into that of an infinity.
            reversible = name not in ("divide", "power") or (real and inexact and not post_ops and rarely_zero)
            reverse = (("reverse", True),) if reversible and name != "prelu" and one_in(random, 3) else ()
            post_ops.append(Post(name, tensor(broadcast_from(random, result)), reverse))
        else:
            name, parameters = random.choice(UNARY)
            if name != "reciprocal" or (rarely_zero and not post_ops):  # as would this
                post_ops.append(Post(name, None, tuple(parameters.items())))

    case = Case(function, tensors, attributes, tuple(post_ops), real=real, schemes=schemes)
    described = [slot for slot, operand in enumerate(case.operands) if isinstance(operand, sw.MemoryDesc)]
    constants = tuple(slot for slot in described if one_in(random, 2 if slot == 1 else 8))
    out = None
    if not one_in(random, 4) and "layout" not in attributes:
        stored = _stored(attributes) or (random.choice(DTYPES) if one_in(random, 10) else dtype)
        out = any_layout(random, function, result, stored, may_overlap=False)
    parts = _parts(schemes, dtypes, lambda shape, dtype: any_layout(random, function, shape, dtype))
    return replace(case, constants=constants, out=out, parts=parts)
