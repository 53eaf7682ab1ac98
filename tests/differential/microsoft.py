"""The operators of com.microsoft, with every combination of their optional inputs."""

import ml_dtypes
import numpy as np
from sketches import Sketch, declared

from .judging import Trial, family

GROUP = "ONNX Runtime's own operators"


class Draw:
    """One node, whose activations are fed with dims of any size, and whose weights are usually constants."""

    def __init__(self, random, dtypes=("float32",)):
        self.random, self.numbers = random, np.random.default_rng(random.getrandbits(32))
        self.sketch, self.dtype = Sketch(), random.choice(dtypes)

    def size(self, most=5):
        return self.random.randint(1, most)

    def chance(self, share=0.5):
        return self.random.random() < share

    def some(self, **choices):
        """Attributes, each of which is left out half of the time."""
        return {name: self.random.choice(values) for name, values in choices.items() if self.chance()}

    def reals(self, *shape):
        return self.numbers.standard_normal(shape).astype(self.dtype)

    def integers(self, low, high, *shape, dtype="int32"):
        return self.numbers.integers(low, high, shape, endpoint=True).astype(dtype)

    def bytes(self, dtype, *shape, bits=8):
        """With 7 bits, ONNX Runtime's products do not saturate on a CPU without VNNI."""
        least = -(2 ** (bits - 1)) if dtype == "int8" else 0
        return self.integers(least, least + 2**bits - 1, *shape, dtype=dtype)

    def scale(self, *shape, size=0.05):
        return np.asarray(self.numbers.uniform(size / 2, size, shape), "float32")

    def fed(self, array):
        return None if array is None else self.sketch.input(array, [None] * array.ndim if self.chance() else None)

    def weight(self, array):
        return self.fed(array) if self.chance(0.15) else array

    def maybe(self, value):
        return value if self.chance() else None

    def trial(self, op, *inputs, outputs=1, attributes=None, **judging):
        inputs = list(inputs)
        while inputs[-1] is None and not op.startswith("QLinear"):  # of which ONNX Runtime wants every place
            inputs.pop()
        name = op if op == "SimplifiedLayerNormalization" else f"com.microsoft.{op}"
        results = self.sketch.node(name, *inputs, outputs=outputs, **(attributes or {}))
        names = filter(None, [results] if isinstance(results, str) else results)
        model = self.sketch.model(*[declared(each, self.dtype, None) if each == "scores" else each for each in names])
        return Trial(model, [self.sketch.feeds], **({"tolerance": 4e-3} if self.dtype == "float16" else {}) | judging)


def own(*ops, dtypes=("float32",), weight=1.0):
    def register(draw):
        for op in ops:
            family(GROUP, f"com.microsoft.{op}", weight)(lambda random, op=op: draw(Draw(random, dtypes), op))

    return register


EITHER = "float32", "float32", "float16"


def outputs_among(d, count):
    """The first, and any of the others."""
    names = ["y", *[f"y{index}" if d.chance() else "" for index in range(1, count)]]
    while not names[-1]:
        names.pop()
    return names


# The optimiser's


@own("Gelu", "BiasGelu", "FastGelu", "QuickGelu", dtypes=EITHER)
def gelus(d, op):
    x = d.reals(d.size(), d.size(), d.size(20)) * 3
    bias = d.weight(d.reals(x.shape[-1])) if op == "BiasGelu" or (op == "FastGelu" and d.chance()) else None
    return d.trial(op, d.fed(x), bias, attributes=d.some(alpha=[1.0, 0.5]) if op == "QuickGelu" else {})


@own("SimplifiedLayerNormalization", dtypes=(*EITHER, "float64"))
def simplified_norm(d, op):
    x, axis = d.reals(d.size(), d.size(), d.size(20)), d.random.choice([-1, 1, 2])
    attributes = {"axis": axis} | d.some(epsilon=[0.1], stash_type=[1])
    return d.trial(op, d.fed(x), d.weight(d.reals(*x.shape[axis:])), outputs=d.size(2), attributes=attributes)


@own("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", dtypes=EITHER)
def skip_norms(d, op):
    x = d.reals(*[d.size() for _ in range(d.size(2))], 1 + d.size(20))
    skip = d.reals(*d.random.choice([x.shape, x.shape, x.shape[-2:], (1, *x.shape[1:]) if x.ndim == 3 else x.shape]))
    vectors = [
        d.weight(d.reals(x.shape[-1])) if at == 0 or d.chance() else None for at in range(2 + ("Simp" not in op))
    ]
    return d.trial(op, d.fed(x), d.fed(skip), *vectors, outputs=outputs_among(d, 4), attributes=d.some(epsilon=[0.1]))


@own("EmbedLayerNormalization", "QEmbedLayerNormalization")
def embeddings(d, op):
    batch, length, width = d.size(), d.size(), 2 + d.size(12)
    tokens, segments = d.fed(d.integers(0, 8, batch, length)), d.fed(d.maybe(d.integers(0, 1, batch, length)))
    mask = d.fed(d.maybe(d.integers(0, 1, batch, length)))
    shapes = (9, width), (7, width), segments and (2, width), (width,), (width,)
    if op.startswith("Q"):
        dtype = d.random.choice(["uint8", "int8"])
        tables = [shape and d.bytes(dtype, *shape) for shape in shapes]
        parts = [shape and make() for make in (d.scale, lambda: d.bytes(dtype)) for shape in shapes]
        return d.trial(op, tokens, segments, *tables, mask, *parts, outputs=2, tolerance=1e-3)
    places = d.fed(d.maybe(d.integers(0, 6, d.random.choice([1, batch]), length)))
    tables = [shape and d.reals(*shape) for shape in shapes]
    attributes = d.some(epsilon=[0.1], mask_index_type=[0, 1])
    return d.trial(op, tokens, segments, *tables, mask, places, outputs=1 + d.size(2), attributes=attributes)


@own("FusedMatMul", "TransposeMatMul")
def fused_matmul(d, op):
    rows, columns, depth, batch = d.size(), d.size(), d.size(), [d.size(3) for _ in range(d.size(3) - 1)]
    attributes, tensors = d.some(alpha=[0.5, -2.0], transA=[0, 1], transB=[0, 1]), []
    for side, dims in (("A", [rows, depth]), ("B", [depth, columns])):
        first, last = dims[:: -1 if attributes.get(f"trans{side}") else 1]
        if batch and op == "FusedMatMul" and d.chance(0.3):
            attributes[f"transBatch{side}"] = 1
            tensors.append(d.reals(first, *batch, last))
        else:
            tensors.append(d.reals(depth) if d.chance(0.1) else d.reals(*batch, first, last))
    listed = "`transA` with a vector" if attributes.get("transA") and tensors[1].ndim == 1 else ""
    return d.trial(op, d.fed(tensors[0]), d.weight(tensors[1]), attributes=attributes, listed=listed)


@own("FusedGemm")
def fused_gemm(d, op):
    rows, columns, depth = d.size(), d.size(), d.size()
    attributes = d.some(alpha=[0.5], beta=[2.0, 0.0], transA=[1], transB=[1])
    activations = {"LeakyRelu": "alpha", "Elu": "alpha", "ThresholdedRelu": "alpha", "HardSigmoid": "alpha beta"}
    activations |= {"Selu": "alpha gamma"} | dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"], "")
    attributes["activation"] = name = d.random.choice(list(activations))
    attributes |= {f"activation_{each}": d.random.uniform(0.1, 1) for each in activations[name].split()}
    a = d.reals(*[rows, depth][:: -1 if "transA" in attributes else 1])
    b = d.reals(*[depth, columns][:: -1 if "transB" in attributes else 1])
    c = d.maybe(d.reals(*d.random.choice([(), (columns,), (rows, 1), (rows, columns)])))
    return d.trial(op, d.fed(a), d.weight(b), c, attributes=attributes)


@own("FusedConv")
def fused_conv(d, op):
    groups, filters, batch = d.size(2), d.size(3), d.size(2)
    x, w = d.reals(batch, 2 * groups, 5, 6), d.reals(filters * groups, 2, 3, 3)
    activations = {
        "Relu": [],
        "Tanh": [],
        "Sigmoid": [],
        "LeakyRelu": [0.2],
        "Clip": [-1.0, 2.0],
        "HardSigmoid": [0.3, 0.4],
    }
    name = d.random.choice(list(activations))
    attributes = {"group": groups, "pads": [1] * 4, "activation": name}
    attributes |= {"activation_params": activations[name]} if activations[name] else {}
    bias, addend = d.maybe(d.reals(len(w))), d.fed(d.maybe(d.reals(batch, len(w), 5, 6)))
    return d.trial(op, d.fed(x), d.weight(w), bias, addend, attributes=attributes)


def padding_mask(d, batch, length, keys, forms):
    """No row is all masked: the large number that is added to such a row's scores rounds them."""
    form = d.random.choice([None, *forms])
    if form in ("ends", "both", "offsets"):
        ends = d.integers(max(1, keys - length + 1), keys, batch)
        more = {"ends": [], "both": [0 * ends], "offsets": [np.zeros(2 * batch + 2, "int32")]}[form]
        return d.fed(np.concatenate([ends, *more]))
    mask = form and d.integers(0, 1, *{"keys": (batch, keys), "pairs": (batch, length, keys)}[form])
    if form:
        mask[..., 0] = 1
    return d.fed(mask)


def score_bias(d, batch, heads, length, keys):
    return d.fed(d.maybe(d.reals(d.random.choice([1, batch]), d.random.choice([1, heads]), length, keys)))


@own("Attention", "QAttention", weight=3)
def attention(d, op):
    batch, length, heads, dim, width = d.size(3), d.size(), d.size(3), 2 * d.size(3), d.size(8)
    earlier = d.random.choice([None, None, 0, 3])
    attributes = {"num_heads": heads} | d.some(unidirectional=[0, 1], scale=[0.3], mask_filter_value=[-3.0, -1e9])
    sizes, keys = [heads * dim] * 3, length + (earlier or 0)
    if op == "Attention" and earlier is None and d.chance(0.3):
        attributes["qkv_hidden_sizes"] = sizes = [heads * dim, heads * dim, heads * d.size()]
    mask = padding_mask(d, batch, length, keys, ["ends", "both", "keys", "pairs"])
    past = None if earlier is None else d.fed(d.reals(2, batch, heads, earlier, dim))
    outputs, bias = 2 if past or ("qkv_hidden_sizes" not in attributes and d.chance(0.3)) else 1, d.reals(sum(sizes))
    if op == "Attention":
        x, weights = d.fed(d.reals(batch, length, width)), d.weight(d.reals(width, sum(sizes)) / 2)
        added = None if past else score_bias(d, batch, heads, length, keys)
        return d.trial(op, x, weights, bias, mask, past, added, outputs=outputs, attributes=attributes)
    dtype, each = d.random.choice(["uint8", "int8"]), d.random.choice([(), (sum(sizes),)])
    x, weights = d.fed(d.bytes("uint8", batch, length, width)), d.weight(d.bytes(dtype, width, sum(sizes), bits=7))
    scales, zeros = [d.scale(size=0.01), d.scale(*each, size=0.01)], [d.bytes("uint8"), d.bytes(dtype, *each, bits=6)]
    inputs = x, weights, bias, *scales, mask, *map(d.maybe, zeros), past
    return d.trial(op, *inputs, outputs=outputs, attributes=attributes, tolerance=1e-3)


@own("MultiHeadAttention", weight=4)
def multi_head_attention(d, op):
    batch, length, heads, dim = d.size(3), d.size(), d.size(3), 2 * d.size(3)
    form = d.random.choice(["plain", "plain", "past", "past", "by head", "packed", "packed keys", "buffer", "beams"])
    length = 1 if form in ("buffer", "beams") else length
    added = length if form in ("packed", "buffer", "beams") or d.chance() else d.size()
    earlier, value_dim = d.size(4) * (form in ("past", "buffer", "beams")), d.size() if form == "plain" else dim
    shapes = {
        "by head": [(batch, heads, added, dim)] * 2,
        "packed": [None, None],
        "packed keys": [(batch, added, heads, 2, dim), None],
    }.get(form, [(batch, added, heads * dim), (batch, added, heads * value_dim)])
    query = d.reals(batch, length, heads, 3, dim) if form == "packed" else d.reals(batch, length, heads * dim)
    inputs = [d.fed(query), *[shape and d.fed(d.reals(*shape)) for shape in shapes]]
    inputs.append(d.maybe(d.reals(heads * (2 * dim + value_dim))))
    keys, room = earlier + added, earlier + 3 * (form != "past")
    inputs.append(padding_mask(d, batch, length, keys, ["ends", "offsets", "keys", "pairs"]))
    inputs.append(score_bias(d, batch, heads, length, keys))
    misread = form == "beams" and bool(inputs[5] or (inputs[4] and d.sketch.feeds[inputs[4]].ndim != 2))
    inputs += [d.fed(d.reals(batch, heads, room, dim)) for _ in range(2 if earlier else 0)]
    if form in ("buffer", "beams"):
        inputs.append(d.sketch.input(np.int32([earlier])))
        inputs.append(d.fed(d.integers(0, batch - 1, 1, batch, room)) if form == "beams" else None)
    attributes = {"num_heads": heads} | d.some(unidirectional=[0, 1], scale=[0.3], mask_filter_value=[-3.0])
    outputs = ["y", *(["k", "v"] if earlier or d.chance() else ["", ""]), "scores"][: d.random.choice([3, 3, 4])]

    def defined(results, _):
        return [results[0], *[each[:, :, :keys] for each in results[1:]]] if room > keys and earlier else results

    return d.trial(
        op, *inputs, outputs=outputs, attributes=attributes, compared=defined, listed="`cache_indirection`" * misread
    )


# The decoder builder's


@own("RotaryEmbedding", dtypes=EITHER, weight=2)
def rotary_embedding(d, op):
    batch, length, heads, pairs = d.size(3), d.size(), d.size(3), d.size(4)
    dim, attributes = 2 * pairs, d.some(interleaved=[0, 1], scale=[2.0], num_heads=[heads])
    if d.chance(0.4):
        dim, attributes = dim + 2 * d.size(3) - 2, attributes | {"num_heads": heads, "rotary_embedding_dim": 2 * pairs}
    x = d.reals(batch, heads, length, dim) if d.chance() else d.reals(batch, length, heads * dim)
    places = d.integers(0, 9, *d.random.choice([(1,), (batch, length)]), dtype="int64")
    return d.trial(op, d.fed(x), d.fed(places), *[d.weight(d.reals(16, pairs)) for _ in "cs"], attributes=attributes)


@own("GroupQueryAttention", dtypes=EITHER, weight=8)
def group_query_attention(d, op):
    step = d.random.choice(["prompt", "padded prompt", "token", "token", "ragged token", "chunk", "padded chunks"])
    batch, shared_heads, dim = 1 if step == "chunk" else d.size(3), d.size(2), d.random.choice([16, 32])
    heads, length = shared_heads * d.size(3), 1 if "token" in step else 1 + d.size(4)
    earlier, valid = np.full(batch, 0 if "prompt" in step else d.size(6)), np.full(batch, length)
    total = int(earlier[0]) + length
    if step in ("ragged token", "padded chunks"):
        earlier[1:] = d.integers(1, earlier[0], batch - 1)
    if step.startswith("padded"):
        valid = d.integers(1, length, batch)
    room = d.random.choice([total - length, total, total + 3])
    if d.chance(0.3):
        tensors = [d.reals(batch, length, (heads + 2 * shared_heads) * dim), None, None]
    else:
        tensors = [d.reals(batch, length, count * dim) for count in (heads, shared_heads, shared_heads)]
    has_past = "prompt" not in step or d.chance()
    tensors += [d.reals(batch, shared_heads, room, dim) if has_past else None for _ in "kv"]
    bits = d.random.choice([4, 8]) if has_past and d.dtype == "float32" and d.chance(0.25) else 0
    if bits:
        tensors[3:] = [
            d.bytes("int8" if bits == 8 else "uint8", batch, shared_heads, room, dim * bits // 8) for _ in "kv"
        ]
    inputs = [*map(d.fed, tensors), d.fed(np.int32(earlier + valid - 1)), d.sketch.input(np.int32(total))]
    attributes = {"num_heads": heads, "kv_num_heads": shared_heads}
    attributes |= d.some(scale=[0.2], local_window_size=[-1, 1, 2, 4, 99])
    attributes |= d.some(softcap=[2.0], smooth_softmax=[0, 1], qk_output=[1, 2]) if d.chance(0.3) else {}
    if d.chance(0.1) and "local_window_size" not in attributes:
        attributes["causal"] = 0
    if d.chance():
        attributes |= {"do_rotary": 1} | d.some(rotary_interleaved=[0, 1])
        pairs, places = d.random.choice([8, dim // 2]), d.integers(0, 9, batch, length, dtype="int64")
        inputs += [d.reals(20, pairs), d.reals(20, pairs), d.fed(places) if d.chance(0.3) else None]
    else:
        inputs += [None] * 3
    inputs += [score_bias(d, batch, heads, length, total), d.reals(heads) if d.chance(0.2) else None]
    scales = d.random.choice([(1,), (1, shared_heads, 1, dim)])
    inputs += [*[d.scale(*scales, size=8 / 2**bits) if bits else None for _ in "kv"], None, None]
    if bits:
        kind = "PER_TENSOR" if scales == (1,) else "PER_CHANNEL"
        attributes |= {"kv_cache_bit_width": bits, "k_quant_type": kind, "v_quant_type": kind}
    inputs.append(d.fed(np.int32(valid)) if step == "padded chunks" else None)

    def defined(results, _):
        """Neither the rows for padding, nor the cache beyond its use."""
        rows, (y, k, v, *scores) = np.arange(length) < valid[:, None], results
        used = np.arange(k.shape[2]) < (earlier + valid)[:, None]
        return [y[rows], k.swapaxes(1, 2)[used], v.swapaxes(1, 2)[used], *[x.swapaxes(1, 2)[rows] for x in scores]]

    return d.trial(
        op, *inputs, outputs=3 + ("qk_output" in attributes), attributes=attributes, compared=defined, steps=1
    )


@own("MatMulNBits", dtypes=EITHER, weight=3)
def matmul_n_bits(d, op):
    bits, block, columns = d.random.choice([4, 4, 2, 8]), d.random.choice([16, 32, 128]), d.size(20)
    depth = d.random.choice([block, 3 * block, d.size(100)])
    count = -(-depth // block)
    flat = d.chance(0.3)
    scales = d.scale(*[columns * count] if flat else [columns, count]).astype(d.dtype)
    packed_zeros = d.bytes("uint8", columns, -(-count * bits // 8))
    zeros = d.random.choice([None, packed_zeros.ravel() if flat else packed_zeros, d.reals(*scales.shape) + 2])
    order = d.integers(0, count - 1, depth) if bits == 4 and d.chance(0.15) else None
    a, b = d.reals(*[d.size() for _ in range(d.size(2))], depth), d.bytes("uint8", columns, count, block * bits // 8)
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block} | d.some(accuracy_level=[0, 1, 4])
    rounds = {"tolerance": 0.05} if attributes.get("accuracy_level") == 4 else {}  # ONNX Runtime takes `a` to 8 bits
    if zeros is not None and zeros.dtype == "uint8" and (order is not None or (bits == 2 and rounds)):
        rounds["listed"] = "packed zero points"
    inputs = d.fed(a), d.weight(b), d.weight(scales), zeros, order, d.maybe(d.reals(columns))
    if bits == 8 and rounds and isinstance(inputs[2], str):
        rounds["listed"] = "scales that are fed"
    return d.trial(op, *inputs, attributes=attributes, **rounds)


@own("GatherBlockQuantized", dtypes=EITHER, weight=3)
def gather_block_quantized(d, op):
    kind, rank = d.random.choice(["uint8", "uint8", "int4", "uint4", "float8_e4m3fn"]), 1 + d.size(2)
    bits = d.random.choice([4, 8, 2]) if kind == "uint8" else 4
    picked, quantized = (0, rank - 1) if kind == "uint8" else (d.size(rank) - 1, d.size(rank) - 1)
    shape = [d.size(4) for _ in range(rank)]
    shape[quantized] = d.random.choice([16, 48, 40])
    blocks = [-(-size // 16) if dim == quantized else size for dim, size in enumerate(shape)]

    def values(sizes):
        if kind == "uint8":
            return d.bytes(kind, *sizes[:-1], -(-sizes[-1] * bits // 8))
        return d.integers(-8 * (kind != "uint4"), 7, *sizes).astype(getattr(ml_dtypes, kind))

    most = shape[picked] - 1 + d.chance(0.2)
    indices = d.integers(-most - 1, most, *[d.size(3) for _ in range(d.size(3) - 1)], dtype=d.random.choice("il"))
    zeros = None if "float" in kind else d.maybe(values(blocks))
    attributes = {"bits": bits, "block_size": 16, "gather_axis": picked, "quantize_axis": quantized}
    return d.trial(op, values(shape), d.fed(indices), d.scale(*blocks).astype(d.dtype), zeros, attributes=attributes)


# The quantizer's


def quantization(d, dtype, optional=False):
    return d.weight(d.scale()), None if optional and d.chance(0.3) else d.weight(d.bytes(dtype, bits=6))


@own("QLinearAdd", "QLinearMul", "QLinearWhere", "QLinearConcat")
def quantized_pairs(d, op):
    dtype, shape = d.random.choice(["uint8", "int8"]), (d.size(), d.size(), d.size(20))
    other = shape if op == "QLinearConcat" else d.random.choice([shape, shape[1:], (), (shape[0], 1, 1)])
    operands = []
    for each in (shape, other):  # ONNX Runtime's QLinearWhere crashes on a zero point that is fed
        parts = (d.scale(), d.bytes(dtype, bits=6)) if op == "QLinearWhere" else quantization(d, dtype)
        operands += d.fed(d.bytes(dtype, *each)), *parts
    result = d.scale(size=0.3), d.bytes(dtype, bits=6)
    if op == "QLinearConcat":
        return d.trial(op, *result, *operands, attributes={"axis": d.random.randint(-3, 2)}, steps=1)
    condition = [d.fed(d.integers(0, 1, *shape, dtype=bool))] if op == "QLinearWhere" else []
    return d.trial(op, *condition, *operands, *result, steps=1)


@own("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "QLinearGlobalAveragePool", "QLinearAveragePool")
def quantized_functions(d, op):
    dtype = d.random.choice(["uint8", "int8"])
    window = {"kernel_shape": [d.size(3), 2]} | d.some(strides=[[2, 1], [2, 2]], pads=[[0, 1, 0, 1]])
    attributes = {
        "QLinearLeakyRelu": d.some(alpha=[0.3]),
        "QLinearSoftmax": {"opset": d.random.choice([11, 13]), "axis": d.random.randint(-3, 3)},
        "QLinearGlobalAveragePool": d.some(channels_last=[0, 1]),
        "QLinearAveragePool": window | d.some(channels_last=[0, 1], count_include_pad=[0, 1], ceil_mode=[0, 1]),
    }.get(op, {})
    x, optional = d.bytes(dtype, d.size(2), 3 + d.size(), 3 + d.size(), 3 + d.size()), "Pool" not in op
    result = quantization(d, dtype, optional and op != "QLinearSoftmax")
    if op == "QLinearSoftmax":  # as the quantizer writes it
        result = np.float32(1 / 256), np.array(-128 * (dtype == "int8"), dtype)
    return d.trial(op, d.fed(x), *quantization(d, dtype, optional), *result, attributes=attributes, steps=1)


@own("QLinearConv", "NhwcMaxPool")
def quantized_images(d, op):
    dtype = d.random.choice(["uint8", "int8"])
    x, attributes = d.fed(d.bytes(dtype, d.size(2), 4, 6, 4)), d.some(strides=[[2, 1]], pads=[[1, 0, 1, 1]])
    if op == "NhwcMaxPool":
        return d.trial(op, x, attributes=attributes | {"kernel_shape": [2, 2]} | d.some(ceil_mode=[1]))
    weights = d.bytes("int8", 3, 4, 2, 2, bits=7), d.scale(*d.random.choice([(), (3,)]), size=0.003), np.int8(0)
    inputs = (
        x,
        *quantization(d, dtype, False),
        *weights,
        *quantization(d, dtype, False),
        d.maybe(d.integers(-99, 99, 3)),
    )
    return d.trial(op, *inputs, attributes=attributes | d.some(channels_last=[0, 1, 1]), steps=1)


@own("QuantizeLinear", "DequantizeLinear")
def conversions(d, op):
    dtype, shape = d.random.choice(["uint8", "int8", "uint16", "int16"]), (d.size(), d.size())
    attributes = d.some(axis=[0, 1, -1])
    each = [shape[attributes["axis"]]] if attributes else []
    x = d.reals(*shape) * 3 if op == "QuantizeLinear" else d.integers(0, 99, *shape, dtype=dtype)
    zero_point = d.integers(0, 9, *each, dtype=dtype) if op == "QuantizeLinear" or d.chance() else None
    return d.trial(op, d.fed(x), d.scale(*each), zero_point, attributes=attributes, steps=1)


@own("QGemm", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", weight=2)
def quantized_products(d, op):
    rows, columns, depth = d.size(), d.size(20), d.size(40)
    a_type, b_type = d.random.choice([("uint8", "int8"), ("uint8", "uint8"), ("int8", "int8")])
    each = d.random.choice([(), (1,), (columns,)])
    b, b_scale, b_zero = d.bytes(b_type, depth, columns, bits=7), d.scale(*each), d.bytes(b_type, *each, bits=5)
    if op == "QGemm":
        attributes = d.some(alpha=[0.5], transA=[1], transB=[1])
        a = d.bytes(a_type, *[rows, depth][:: -1 if "transA" in attributes else 1])
        c = d.maybe(d.integers(-999, 999, *d.random.choice([(), (columns,), (rows, 1), (rows, columns)])))
        result = d.maybe((d.scale(size=2), d.bytes(a_type, bits=6))) or ()
        weights = d.weight(b.T.copy() if "transB" in attributes else b), b_scale, b_zero
        return d.trial(op, d.fed(a), d.scale(), d.bytes(a_type), *weights, c, *result, attributes=attributes, steps=1)
    lead, bias = [d.size(3) for _ in range(d.size(2) - 1)], d.maybe(d.reals(columns))
    if op == "DynamicQuantizeMatMul":
        return d.trial(op, d.fed(d.reals(*lead, rows, depth)), d.weight(b), b_scale, d.maybe(b_zero), bias)
    a_scale = d.scale(*d.random.choice([(), (1,), (columns,), (rows, 1)] if each != (columns,) else [(), (1,)]))
    a, a_zero = d.fed(d.bytes(a_type, *lead, rows, depth)), d.fed(d.maybe(d.bytes(a_type)))
    return d.trial(op, a, d.weight(b), d.fed(a_scale), b_scale, a_zero, d.maybe(b_zero), bias)


@own("DynamicQuantizeLSTM", weight=2)
def quantized_lstm(d, op):
    """Where a hidden state rounds the other way, all that follows is off by a step of its quantization."""
    steps, batch, width, size = d.size(), d.size(3), d.size(), d.size()
    attributes = {"hidden_size": size} | d.some(direction=["reverse", "bidirectional"], clip=[2.0], input_forget=[1])
    ways, dtype = 1 + (attributes.get("direction") == "bidirectional"), d.random.choice(["int8", "uint8"])
    each = d.random.choice([(ways,), (ways, 4 * size)])
    weights = [d.bytes(dtype, ways, depth, 4 * size, bits=7) for depth in (width, size)]
    optional = [d.maybe(d.reals(ways, 8 * size)), d.fed(d.maybe(d.integers(1, steps, batch)))]
    optional += [*[d.fed(d.maybe(d.reals(ways, batch, size))) for _ in "hc"], d.maybe(d.reals(ways, 3 * size))]
    parts = [x for _ in "wr" for x in (d.scale(*each, size=0.02), np.full(each, 64 * (dtype == "uint8"), dtype))]
    x = d.fed(d.reals(steps, batch, width))
    tolerance = 0.05 if optional[1] else 0.01  # the range that is quantized takes in what lies beyond an item's end
    return d.trial(op, x, *weights, *optional, *parts, outputs=d.size(3), attributes=attributes, tolerance=tolerance)
