"""Operators on quantized tensors."""

import numpy as np

from .drawing import number_of, recipe
from .images import convolution


def extent(d, slot):
    """The range of an input's values. Products of full bytes can saturate within ONNX Runtime's AVX2 kernels."""
    bits = "".join(filter(str.isdigit, d.type(slot)))
    high = {"2": 1, "4": 7}.get(bits, 60)
    return {"low": -high, "high": high}


@recipe("QuantizeLinear DequantizeLinear", weight=3)
def linear(d):
    shape, kinds = d.shape(1, 3), [each.typeStr for each in (*d.schema.inputs, *d.schema.outputs)]
    quantizes = d.op == "QuantizeLinear"
    real = d.types.get(kinds[0] if quantizes else kinds[1], "float")
    d.types |= {kind: real for kind in (kinds[1], kinds[0 if quantizes else 3]) if kind in d.types}
    axis, block = d.axis(len(shape)) if d.version >= 13 else None, d.maybe(d.randint(1, 3), 0.3 * (d.version >= 21))
    each = () if axis is None or d.chance(0.3) else (shape[axis],)
    if block:
        each = tuple([-(-size // block) if dim == axis % len(shape) else size for dim, size in enumerate(shape)])
    zero = d.values(2, each, **extent(d, 2))
    zero = d.maybe(np.zeros_like(zero) if d.is_float(2) or d.type(2) == "int32" else zero, 0.7)
    target = number_of(d.type(2)) if quantizes and zero is None and d.version >= 21 else None
    if quantizes and zero is None and not target:
        d.types[kinds[2]] = "uint8"
    scale = 2.0 ** d.numbers(each).integers(-4, 2, each) * d.among(1, 1.3)
    x = d.values(0, shape, low=-20, high=20) if quantizes else d.values(0, shape, **extent(d, 0))
    x = x.round(d.among(0, 3)) if quantizes else x
    return d.node(
        x, scale, zero, axis=axis, block_size=block, output_dtype=target, precision=d.maybe(number_of(real), 0.3)
    )


@recipe("DynamicQuantizeLinear")
def dynamic(d):
    return d.node(d.values(0, d.shape(), low=d.among(-3, 0), high=d.among(0, 3)))


def factors(d, first, second, channels):
    """The inputs of an integer or a QLinear product. The second factor may have a scale and a zero point by channel."""
    each = d.among((), (1,), (channels,))
    if "Integer" in d.op:
        shapes = first, second, d.maybe(()), d.maybe(each)
        return [None if x is None else d.values(slot, x, **extent(d, slot)) for slot, x in enumerate(shapes)]
    shapes, d.judged["steps"] = [first, (), (), second, each, each, (), ()], 1
    scales = {1: {"low": 0.01, "high": 0.1}, 4: {"low": 0.01, "high": 0.1}, 6: {"low": 0.1, "high": 1}}
    return [d.values(slot, x, **scales.get(slot, extent(d, slot))) for slot, x in enumerate(shapes)]


@recipe("MatMulInteger QLinearMatMul", weight=1)
def product(d):
    batch, (rows, depth, columns) = d.shape(0, 2), d.shape(3, 3, empty=False)
    return d.node(*factors(d, (*d.within(batch), rows, depth), (*d.within(batch), depth, columns), columns))


@recipe("ConvInteger QLinearConv", weight=1)
def conv(d):
    form, image, weights = convolution(d, d.among(3, 4))
    return d.node(*factors(d, image, weights, weights[0]), B=d.maybe(weights[:1]), **form)
