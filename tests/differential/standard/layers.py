"""Products, normalisations, recurrences, attention, losses and signal processing."""

from .drawing import number_of, recipe


@recipe("MatMul")
def matmul(d):
    batch, (rows, depth, columns) = d.shape(0, 2), d.shape(3, 3)
    a, b = (*d.within(batch), rows, depth), (*d.within(batch), depth, columns)
    return d.node(a if d.chance(0.8) else (depth,), b if d.chance(0.8) else (depth,))


@recipe("Gemm")
def gemm(d):
    (rows, depth, columns), first, second = d.shape(3, 3), d.among(None, 0, 1), d.among(None, 0, 1)
    a, b = (rows, depth)[:: -1 if first else 1], (depth, columns)[:: -1 if second else 1]
    c = d.maybe(d.values(2, d.within((rows, columns)), wild=True), 0.7 if d.version >= 11 else 1)
    return d.node(a, b, c, transA=first, transB=second, beta=d.among(None, 0.0, 1.0, -0.5))


@recipe("Einsum", weight=1)
def einsum(d):
    """An empty dim can crash ONNX Runtime."""
    sizes, batch = dict(zip("ijkA", d.shape(4, 4, empty=False))), d.maybe(d.shape(0, 2, empty=False), 0.3)
    terms = ["".join(d.choices("ijkA", k=d.randint(0, 3))) for _ in range(d.randint(1, 3))]
    used, dots = sorted(set("".join(terms))), "" if batch is None else "..."
    result = d.maybe(f" -> {dots}" + "".join(d.sample(used, d.randint(0, len(used)))), 0.7) or ""
    shapes = [(*[d.among(size, size, 1) for size in batch or ()], *map(sizes.get, term)) for term in terms]
    return d.node(*shapes, equation=",".join(dots + term for term in terms) + result)


@recipe("Det")
def det(d):
    size = d.size()
    d.judged["tolerance"] = 1e-3
    return d.node((*d.shape(0, 2), size, size))


@recipe("BatchNormalization", weight=1)
def batch_norm(d):
    shape, spatial = d.shape(1, empty=False), d.among(None, 0, 1) if d.version < 9 else None
    each = shape[1:] if spatial == 0 else shape[1:2] or (1,)
    training = d.among(None, 0, 1) if d.version >= 14 else None
    d.outputs, d.types = 3 if training else 1, dict.fromkeys(d.types, d.type())
    return d.node(shape, each, each, each, d.values(4, each, low=0.1), spatial=spatial, training_mode=training)


@recipe("InstanceNormalization GroupNormalization")
def group_norm(d):
    groups, image = d.randint(1, 3), d.shape(1, 3, empty=False)
    channels = groups * d.randint(1, 3)
    each = (groups if d.op == "GroupNormalization" and d.version < 21 else channels,)
    d.judged["tolerance"] = 1e-3
    return d.node((d.size(), channels, *image), each, each, num_groups=groups, stash_type=d.among(None, 1, 11))


@recipe("LayerNormalization RMSNormalization")
def layer_norm(d):
    shape = d.shape(1)
    axis = d.maybe(d.randrange(-len(shape), len(shape)))
    each = d.among(shape[-1 if axis is None else axis :], d.within(shape))
    d.types = {name: "float" if name == "U" else d.type() for name in d.types}
    d.judged["tolerance"] = 1e-3
    return d.node(shape, each, d.maybe(each), axis=axis, stash_type=d.among(None, 1, 1, 11))


@recipe("MeanVarianceNormalization")
def standardize(d):
    d.judged["tolerance"] = 1e-3
    return d.node(
        tuple([d.size(2, 4) for _ in range(4)]), axes=d.maybe(d.axes(4)), normalize_variance=d.among(None, 0, 1)
    )


@recipe("LRN")
def lrn(d):
    form = {"alpha": d.maybe(0.5), "beta": d.maybe(0.5), "bias": d.maybe(2.0)}
    return d.node(d.shape(4, 4), size=d.among(1, 3, 5), **form)


@recipe("RNN GRU LSTM", weight=2)
def recurrent(d):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.op]
    direction = d.among(None, "forward", "reverse", "bidirectional")
    ways, steps, batch, width, size = (
        1 + (direction == "bidirectional"),
        d.size(),
        d.size(1, 3),
        d.randint(1, 3),
        d.randint(1, 3),
    )
    kinds = [
        "Relu",
        "Tanh",
        "Sigmoid",
        "Softsign",
        "Softplus",
        "Affine",
        "LeakyRelu",
        "ThresholdedRelu",
        "ScaledTanh",
        "HardSigmoid",
        "Elu",
    ]
    names = d.maybe(d.choices(kinds, k=ways * functions))
    weights = [d.values(slot, (ways, gates * size, depth), low=-1, high=1) for slot, depth in ((1, width), (2, size))]
    alphas, betas = (names and d.maybe([d.among(*each) for _ in names], 0.8) for each in ((0.3, 0.7), (0.2, 0.6)))
    defaulted = {*([] if alphas else ["Affine", "ScaledTanh", "ThresholdedRelu"]), *([] if betas else ["ScaledTanh"])}
    bounded = {"Sigmoid", "Tanh", "HardSigmoid", "Softsign", "ScaledTanh"}
    d.differs("A recurrence's Softplus", "Softplus" in (names or ()) and not bounded.issuperset(names[::functions]))
    d.differs("without its alpha or beta", defaulted & {*(names or ())})
    d.judged["tolerance"] = 1e-3
    return d.node(
        (steps, batch, width),
        *weights,
        B=d.maybe((ways, 2 * gates * size)),
        sequence_lens=d.maybe(d.numbers(steps).integers(0, steps + 1, batch)),
        initial_h=d.maybe((ways, batch, size)),
        initial_c=d.maybe((ways, batch, size)),
        P=d.maybe((ways, 3 * size)),
        activations=names,
        activation_alpha=alphas,
        activation_beta=betas,
        clip=d.maybe(1.5, 0.3),
        direction=direction,
        hidden_size=size,
        layout=d.maybe(0),
    )


@recipe("Attention", weight=3)
def attention(d):
    batch, queries, keys, shared, width = d.size(1, 2), d.size(), d.size(), d.randint(1, 2), d.randint(1, 3)
    heads, is_flat, past = shared * d.randint(1, 2), d.chance(), d.maybe(d.size(0, 3), 0.4)
    d.types |= {"T2": d.types["T1"], "U": d.among("bool", d.types["T1"])}
    parts = (heads, queries, width), (shared, keys, width), (shared, keys, d.randint(1, 3))
    shapes = [
        (batch, length, count * size) if is_flat else (batch, count, length, size) for count, length, size in parts
    ]
    mask = d.maybe((*d.within((batch, heads)), queries, keys + (past or 0)))
    pasts = [None if past is None else (batch, count, past, size) for count, _, size in parts[1:]]
    lengths = d.maybe(d.numbers(keys).integers(1, keys + 1, batch), 0.3 * (past is None and d.version >= 24))
    d.outputs = d.among(1, 4) if past is None else d.among(3, 4)
    causal, mode = d.among(None, 0, 1), d.among(None, 0, 1, 2, 3)
    d.differs("Attention's masked scores", d.outputs == 4 and mode == 2)
    d.differs("Causal Attention of one query", causal and past is not None and queries == 1 and keys > 1)
    return d.node(
        *shapes,
        mask,
        *pasts,
        lengths,
        q_num_heads=heads if is_flat else None,
        kv_num_heads=shared if is_flat else None,
        scale=d.maybe(0.3),
        softcap=d.maybe(2.0, 0.3),
        softmax_precision=d.maybe(1, 0.2),
        qk_matmul_output_mode=mode,
        is_causal=causal,
        left_window_size=d.among(None, None, -1, 0, 2),
        right_window_size=d.among(None, None, -1, 0, 1),
    )


@recipe("LinearAttention")
def linear_attention(d):
    batch, length, shared, width, depth = d.size(1, 2), d.size(), d.randint(1, 2), d.randint(1, 3), d.randint(1, 3)
    heads, rule = shared * d.randint(1, 2), d.among(None, "linear", "gated", "delta", "gated_delta")
    d.types = dict.fromkeys(d.types, d.type())
    sizes = heads * width, shared * width, shared * depth
    parts = [d.values(slot, (batch, length, size), low=-1, high=1) for slot, size in enumerate(sizes)]
    decay = d.values(4, (batch, length, shared * d.among(1, width)), low=-2, high=0)
    rate = d.values(5, (batch, length, d.among(1, shared)), low=0, high=1)
    return d.node(
        *parts,
        d.maybe((batch, shared, width, depth)),
        None if rule in ("linear", "delta") else decay,
        beta=None if rule in ("linear", "gated") else rate,
        q_num_heads=heads,
        kv_num_heads=shared,
        update_rule=rule,
        scale=d.among(None, 0.0, 0.3),
        chunk_size=d.maybe(2),
    )


@recipe("CausalConvWithState")
def causal_conv(d):
    batch, channels, taps = d.size(1, 2), d.randint(1, 3), d.randint(1, 4)
    optional = d.maybe((channels,)), d.maybe((batch, channels, taps - 1))
    activation, d.judged["tolerance"] = d.among(None, "none", "silu", "swish"), 1e-3
    return d.node((batch, channels, d.size()), (channels, 1, taps), *optional, activation=activation)


@recipe("RotaryEmbedding")
def rotary(d):
    batch, length, heads, half = d.size(1, 2), d.size(), d.randint(1, 2), d.randint(1, 3)
    turned, places = d.maybe(2 * d.randint(1, half)), d.maybe(d.numbers().integers(0, 6, (batch, length)))
    table = (*((batch, length) if places is None else (6,)), turned // 2 if turned else half)
    shape = d.among((batch, heads, length, 2 * half), (batch, length, heads * 2 * half))
    return d.node(
        shape, table, table, places, num_heads=heads, rotary_embedding_dim=turned, interleaved=d.among(None, 0, 1)
    )


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    batch, classes, rest = d.size(), d.randint(2, 4), d.shape(0, 2, empty=False)
    form = {"reduction": d.among(None, "none", "sum", "mean"), "ignore_index": d.maybe(1)}
    labels, weights = d.values(1, (batch, *rest), low=0, high=classes - 1), d.values(2, (classes,), low=0.5)
    return d.node((batch, classes, *rest), labels, d.maybe(weights), **form)


@recipe("DFT", weight=1)
def dft(d):
    shape, inverse, onesided = (
        (d.size(1, 2), *[d.size(2, 9) for _ in range(d.randint(1, 2))]),
        d.among(None, 0, 1),
        d.among(None, 0, 1),
    )
    parts = d.among((1,), (2,)) if not onesided else (2,) if inverse else (1,)
    axis = d.maybe(d.randrange(len(shape)) - d.among(0, len(shape) + 1))
    if len(shape) == 2 and parts == (1,) and d.chance(0.2):
        parts, axis = (), 1
    d.judged["tolerance"] = 1e-3
    length = d.maybe(d.size(1, 10))
    along = (shape + parts)[(1 if d.version < 20 else -2) if axis is None else axis]
    d.differs("An inverse one-sided DFT", inverse and onesided and length and length // 2 + 1 != along)
    return d.node(shape + parts, length, axis=axis, inverse=inverse, onesided=onesided)


@recipe("STFT")
def stft(d):
    length, onesided = d.randint(2, 9), d.among(None, 0, 1)
    window, parts = d.maybe((length,)), d.among((), (1,), *[(2,)] * (onesided == 0))
    d.judged["tolerance"] = 1e-3
    signal = d.size(1, 2), length + d.size(0, 9), *parts
    return d.node(signal, d.randint(1, 4), window, d.maybe(length, 0.5 if window else 1), onesided=onesided)


@recipe("HannWindow HammingWindow BlackmanWindow")
def taper(d):
    return d.node(d.size(0, 9), output_datatype=d.among(None, 1, 11))


@recipe("MelWeightMatrix")
def mel(d):
    edges, kind = (d.among(0, 20, 300), d.among(3000, 3900.5)), d.maybe(number_of(d.among("float", "double")))
    return d.node(d.size(1, 12), d.among(8, 33, 64, 400), d.among(8000, 16000), *edges, output_datatype=kind)
