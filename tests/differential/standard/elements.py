"""Element-wise operators, casts and reductions."""

import numpy as np

from .drawing import dtype_of, number_of, recipe


def has_nan(x):
    return bool((x != x).any())


@recipe("""Abs Acos Acosh Affine Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor HardSigmoid
    IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish
    Tan Tanh ThresholdedRelu Gelu HardSwish Scale Shrink""")
def unary(d):
    x = d.values(0, d.shape(), wild=True)
    d.differs("Mish and Swish of -inf", d.op in ("Gelu", "HardSwish", "Mish", "Swish") and np.isneginf(x + 0.0).any())
    d.differs("Sign of a 16-bit NaN", d.op == "Sign" and x.itemsize == 2 and has_nan(x))
    form = {"bias": d.maybe(1.0), "lambd": d.maybe(1.5), "scale": d.maybe(1.5)}
    return d.node(x, approximate=d.among(None, "none", "tanh"), **form)


@recipe("ScaledTanh ParametricSoftplus")
def scaled(d):
    return d.node(d.values(0, d.shape(), wild=True), alpha=d.among(0.5, -2.0), beta=d.among(1.5, -1.0))


def operands(d, count, **form):
    shape = d.shape()
    return [d.values(slot, d.within(shape), **form) for slot in range(count)]


@recipe("Add Sub Mul And Or Xor Equal Less LessOrEqual Greater GreaterOrEqual BitwiseAnd BitwiseOr BitwiseXor")
def binary(d):
    return d.node(*operands(d, 2, wild=True, high=d.among(3, 120)))


@recipe("Div Mod")
def division(d):
    a, b = operands(d, 2, wild=True, low=-9, high=9)
    return d.node(
        a, b if d.is_float() else np.where(b, b, 1), fmod=1 if d.is_float() and d.version < 28 else d.among(None, 0, 1)
    )


@recipe("Pow", weight=1)
def power(d):
    x, y = operands(d, 2, wild=d.is_float())
    x = x if d.is_float() else np.where(x, abs(x) if d.is_float(1) else x, 2)  # no integer is NaN or infinite
    return d.node(x, d.among(y, y, 1, 2, 3, 0.5, -1))


@recipe("BitShift")
def shift(d):
    x, y = operands(d, 2, low=-100, high=100)
    return d.node(x, y % 70 - 2 * (d.version >= 28), direction=d.among("LEFT", "RIGHT"))


@recipe("Sum Mean Max Min")
def variadic(d):
    count, shape = d.randint(1, 4), d.shape()
    return d.node(*(operands(d, count, wild=True) if d.version >= 8 else [shape] * count))


@recipe("Where")
def choice(d):
    return d.node(*operands(d, 3, wild=True))


@recipe("PRelu")
def gated(d):
    shape = d.shape()
    return d.node(d.values(0, shape, wild=True), d.within(shape))


@recipe("Clip")
def clip(d):
    return d.node(d.values(0, d.shape(), wild=True), min=d.among(None, 0.0, 1.0), max=d.among(None, 2.0, 0.0))


@recipe("Cast CastLike", weight=4)
def cast(d):
    if d.op == "CastLike":
        kinds = ["float", "double", "float16", "int32", "uint8", "bool", "string"]
        kinds += ["float8e4m3fn", "float8e5m2"] * (d.version >= 19)
        d.types = {"T1": d.choice(kinds), "T2": d.choice(kinds)}
    source, target = d.types["T1"], d.types["T2"]
    to_float = "float" in target or target in ("double", "string")
    positive = "e8m0" in source + target or (d.is_float() and target.startswith("u"))
    x = d.values(
        0, d.shape(), low=0.1 if positive else -7, high=7, wild=(to_float or target == "bool") and not positive
    )
    if "float8" in target and source in ("float", "double"):
        x = x * d.among(1, 1, 1e-3, 100, 1e5)
    if source == "string":
        texts = ["1", "0", " 2", "+3", "1.9", "1e1", "7 up"] + ["-4", ".5", "NaN", "-INF", "+inf"] * (
            to_float and not positive
        )
        x = d.numbers().choice(texts, x.shape)
    if target[-4:] in ("int4", "int2") and (d.is_float() or source == "string"):  # out of range it is undefined
        low, high = {"int4": (-7, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}[target]
        x = d.numbers().integers(max(4 * low, 1) if positive else 4 * low, 4 * high, x.shape) / 4
        x = x.astype(str) if source == "string" else x.clip(None, 1) if "e8m0" in source else x
    d.differs("An 8-bit float's -0", "float8" in source and target == "bool")
    is_infinite = source == "string" or (d.is_float() and np.isinf(x.astype(float)).any())
    d.differs("an infinity saturates to NaN", target == "float8e5m2fnuz" and d.version < 24 and is_infinite)
    d.differs("overflows to infinity", target == "float8e5m2" and d.is_float() and (abs(x.astype(float)) > 57344).any())
    like = {"target_type": ()} if d.op == "CastLike" else {"to": number_of(target)}
    return d.node(x, round_mode=d.among(None, "up", "down", "nearest") if "e8m0" in target else None, **like)


@recipe("BitCast")
def bits(d):
    kinds = d.among("float int32 uint32", "double int64 uint64", "float16 int16 uint16", "int8 uint8").split()
    d.types = {"T1": d.choice(kinds), "T2": d.choice(kinds)}
    d.judged["tolerance"] = 0
    return d.node(d.shape(), to=number_of(d.types["T2"]))


@recipe("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare""")
def reduction(d):
    shape, is_input = d.shape(), len(d.schema.inputs) > 1
    axes = d.axes(len(shape), least=0)
    axes += axes[:1] * d.chance(0.15)
    x = d.values(0, shape, low=1 if d.op == "ReduceLogSum" else -3, wild=True)
    d.differs("A NaN wins", d.op in ("ReduceMax", "ReduceMin", "ReduceLogSumExp") and has_nan(x))
    d.differs("ReduceLogSumExp of integers", d.op == "ReduceLogSumExp" and not d.is_float())
    return d.node(x, axes=d.maybe(axes if axes or is_input else None, 0.8))


@recipe("ArgMax ArgMin Softmax LogSoftmax Hardmax LpNormalization")
def along_an_axis(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    x = d.values(0, shape, wild=True)
    d.differs("A NaN wins", d.op in ("ArgMax", "ArgMin", "Hardmax") and has_nan(x))
    d.differs("LogSoftmax of float64", d.op == "LogSoftmax" and d.type() == "double" and not np.isfinite(x).all())
    return d.node(x, axis=d.maybe(axis, 0.8 if len(shape) > 1 else 1), p=d.among(None, 1, 2))


@recipe("CumSum CumProd")
def cumulative(d):
    shape = d.shape(1)
    return d.node(d.values(0, shape, wild=True), np.reshape(d.axis(len(shape)), d.among((), (1,))))


@recipe("TopK")
def top(d):
    shape = d.shape(1)
    axis = d.maybe(d.axis(len(shape)), 0.8)
    k = min(d.randint(0, 4), shape[-1 if axis is None else axis])
    return d.node(d.values(0, shape, wild=True), K=[k], k=k, axis=axis, sorted=d.maybe(1))


@recipe("Range")
def steps(d):
    start, delta = d.among(0, 3, -2.5), d.among(1, 2, -1, -3, 1.25)
    return d.node(start, start + d.size(-1, 7) * delta + d.among(0, 0.5), delta)


@recipe("ConstantOfShape")
def constant_of_shape(d):
    value = d.maybe(np.ones(1, dtype_of(d.types["T2"])), 0.9)
    d.types["T2"] = "float" if value is None else d.types["T2"]
    return d.node(list(d.shape()), value=value)


@recipe("Dropout")
def inferring(d):
    """The family "random numbers" has training."""
    return d.node(d.shape(), ratio=d.maybe(0.25), training_mode=d.maybe(False), seed=d.maybe(1))
