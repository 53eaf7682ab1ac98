"""Whole graphs: 16-bit floats, branches, loops, scans and sequences."""

import numpy as np
import onnx
from onnx import TensorProto
from sketches import Sketch, declared

from .judging import Trial, family

GROUP = "Random graphs"
_UNARY = "Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Softmax", "Erf", "Softplus", "Identity"
_BINARY = "Add", "Sub", "Mul", "Max"
WIDTH = 4


class Grower:
    """Adds nodes to a graph. All its values have one dtype and the shape (rows, WIDTH), and stay of moderate size."""

    def __init__(self, random, sketch, values, dtype, depth=0):
        self.random, self.m, self.values, self.dtype, self.depth = random, sketch, list(values), dtype, depth
        self.numbers = np.random.default_rng(random.getrandbits(32))

    def any(self):
        return self.random.choice(self.values[-4:])

    def weight(self, *shape):
        return (self.numbers.standard_normal(shape) / 2).astype(self.dtype)

    def grow(self, count):
        for _ in range(count):
            kinds = [self.unary, self.binary, self.product, self.norm, self.moved, self.recast, self.sequence]
            self.values.append(self.random.choice(kinds + [self.branch, self.loop, self.scan] * (self.depth < 2))())
        return self.values[-1]

    def inner(self, **inputs):
        """For a subgraph with these inputs, which can also read all our values."""
        sketch = Sketch(self.m.opset, f"{self.m.prefix}{len(self.m.nodes)}.{self.random.getrandbits(24)}.")
        names = [sketch.prefix + name for name in inputs]
        sketch.inputs += [declared(name, *each) for name, each in zip(names, inputs.values())]
        return Grower(self.random, sketch, self.values, self.dtype, self.depth + 1), *names

    def finished(self, *outputs, dtypes=None):
        """The subgraph. Each output is a node's own, as ONNX Runtime wants."""
        types = dtypes or [self.dtype] * len(outputs)
        return self.m.graph(*[declared(self.m.Identity(each), dtype, None) for each, dtype in zip(outputs, types)])

    def unary(self):
        return self.m.node(self.random.choice(_UNARY), self.any())

    def binary(self):
        return self.m.node(
            self.random.choice(_BINARY), self.any(), self.random.choice([self.any(), self.weight(WIDTH)])
        )

    def product(self):
        if self.random.random() < 0.5:
            return self.m.MatMul(self.any(), self.weight(WIDTH, WIDTH))
        return self.m.Gemm(self.any(), self.weight(WIDTH, WIDTH), self.weight(WIDTH), transB=1)

    def norm(self):
        x = self.any()
        mean = self.m.ReduceMean(self.m.Mul(x, x), **({"axes": [1]} if self.m.opset < 18 else {}))
        return self.m.Div(x, self.m.Sqrt(self.m.Add(mean, np.ones((), self.dtype))))

    def moved(self):
        x = self.any()
        joined = self.m.Concat(self.m.Transpose(x), self.m.Transpose(self.any()), axis=0)
        return self.m.Reshape(self.m.Transpose(self.m.Gather(joined, [7, 0, 2, 5])), self.m.Shape(x))

    def recast(self):
        other = self.random.choice([TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT])
        own = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        return self.m.Cast(self.m.Tanh(self.m.Cast(self.any(), to=other)), to=own)

    def sequence(self):
        m, choice = self.m, self.random.choice
        parts = m.SplitToSequence(self.any(), choice([None, 1, 3, [1, 0, 3]]), axis=choice([1, -1]))
        parts = m.SequenceInsert(m.SequenceErase(parts, 0), m.SequenceAt(parts, 0), choice([None, -1, 0]))
        whole = m.SequenceConstruct(self.any(), m.ConcatFromSequence(parts, axis=1))
        return m.SequenceAt(whole, m.Sub(m.SequenceLength(whole), 1))

    def branch(self):
        m = self.m
        measure = m.Size(self.any()) if self.random.random() < 0.5 else m.Gather(m.Reshape("choice", [1]), 0)
        branches = [self.inner()[0] for _ in range(2)]
        then, otherwise = (each.finished(each.grow(self.random.randint(1, 2))) for each in branches)
        return m.If(m.Greater(measure, 2 * WIDTH), then_branch=then, else_branch=otherwise)

    def loop(self):
        rank = (1,) * self.random.randint(0, 1)
        body, turn, going, state = self.inner(turn=("int64", rank), going=(bool, ()), state=(self.dtype, None))
        body.values.append(state)
        step = body.m.Gather(body.weight(3, WIDTH), turn)
        following = body.m.Tanh(body.m.Add(body.grow(self.random.randint(1, 2)), step))
        going = body.m.Less(turn, 1) if self.random.random() < 0.3 else going
        graph = body.finished(going, following, step, dtypes=[bool, self.dtype, self.dtype])
        condition = self.random.choice([None, np.array(True)])
        last, steps = self.m.Loop(self.random.randint(1, 3), condition, self.any(), body=graph, outputs=2)
        first_step = self.m.Gather(self.m.Reshape(steps, [-1, WIDTH]), 0)
        return self.m.Add(last, first_step)

    def scan(self):
        body, state, column = self.inner(state=(self.dtype, [None]), column=(self.dtype, [None]))
        following = body.m.Tanh(body.m.Add(body.m.Mul(state, body.weight()), column))
        x, choice = self.any(), self.random.choice
        ways = {f"scan_{each}_directions": [choice([0, 1])] for each in ("input", "output")}
        ways |= {f"scan_{each}_axes": [choice([1, -1])] for each in ("input", "output")}
        graph = body.finished(following, following)
        return self.m.Scan(self.m.Gather(x, 0, axis=1), x, body=graph, num_scan_inputs=1, outputs=2, **ways)[1]


def _graph(random, dtype, tolerance):
    m = Sketch(random.choice([13, 17, 21]))
    m.input(np.int64(0), name="choice")
    grower = Grower(random, m, [m.input(np.zeros((1, WIDTH), dtype), ["rows", WIDTH])], dtype)
    grower.grow(random.randint(2, 6))
    model = m.model(*[declared(name, dtype, None) for name in grower.values[-2:]])
    feeds = [{"x1": 2 * grower.weight(rows, WIDTH), "choice": np.array(random.choice([0, 99]))} for rows in (1, 5, 2)]
    return Trial(model, feeds, tolerance)


family(GROUP, "float32 graphs", weight=4)(lambda random: _graph(random, "float32", 1e-3))
# ONNX Runtime rounds to 16 bits around subgraphs, sequences and some copies, where we do not.
family(GROUP, "float16 graphs", weight=4)(lambda random: _graph(random, "float16", 3e-2))


@family(GROUP, "float16 beyond its range", weight=2)
def beyond_float16(random):
    """Arithmetic whose intermediates would overflow."""
    m, numbers = Sketch(17), np.random.default_rng(random.getrandbits(32))
    x = m.input(numbers.uniform(100, 3000, (2, 64)).astype(random.choice(["float16", "float32"])), ["rows", 64])
    y = narrow = m.Cast(x, to=TensorProto.FLOAT16) if m.feeds[x].dtype == "float32" else x
    large = {
        "square": lambda: m.Mul(y, y),
        "power": lambda: m.Pow(y, np.float16(2)),
        "sum": lambda: m.ReduceSum(y, [1]),
        "product": lambda: m.MatMul(y, np.full((64, 64), 2, "float16")),
    }[random.choice(["square", "power", "sum", "product"])]()
    for _ in range(random.randint(0, 2)):
        large = m.node(random.choice(["Abs", "Relu"]), large)
    if random.random() < 0.5:
        return Trial(m.model(m.Cast(large, to=TensorProto.FLOAT)), [m.feeds], 2e-3)
    return Trial(m.model(m.Div(large, narrow)), [m.feeds], 2e-3)


@family(GROUP, "Scan in opset 8")
def batched_scan(random):
    m, body, numbers = Sketch(8), Sketch(8, "body."), np.random.default_rng(random.getrandbits(32))
    state, entry = (body.input(np.zeros(2, "float32")) for _ in range(2))
    total = body.Add(state, entry)
    graph = body.graph(*[declared(each, "float32", [2]) for each in (total, body.Softmax(total, axis=0))])
    lengths = random.choice([None, numbers.integers(1, 5, 3)])
    first, scanned = (m.input(numbers.standard_normal(shape, "float32")) for shape in ((3, 2), (3, 4, 2)))
    results = m.Scan(
        lengths, first, scanned, body=graph, num_scan_inputs=1, directions=[random.randint(0, 1)], outputs=2
    )
    return Trial(m.model(*results), [m.feeds])


@family(GROUP, "If, Loop and Scan at each version")
def control(random):
    m = Sketch(random.choice([9, 11, 13, 16, 19, 21, 23, 24, 25]))
    x = m.input(np.random.default_rng(random.getrandbits(32)).standard_normal((3, 2), "float32"))
    branches = {op: Sketch(m.opset, op) for op in ("Neg", "Exp")}
    then, otherwise = (each.graph(declared(each.node(op, x), "float32", None)) for op, each in branches.items())
    chosen = m.If(m.input(random.random() < 0.5), then_branch=then, else_branch=otherwise)
    loop, scan = Sketch(m.opset, "loop."), Sketch(m.opset, "scan.")
    _, going, state = loop.input(0), loop.input(True), loop.input(m.feeds[x])
    results = [declared(each, "float32", [3, 2]) for each in (loop.Add(state, x), loop.Tanh(state))]
    body = loop.graph(declared(loop.Identity(going), bool, []), *results)
    looped = m.Loop(m.input(random.randint(0, 3)), np.array(random.random() < 0.8), chosen, body=body, outputs=2)
    total = scan.Add(*[scan.input(np.zeros(2, "float32")) for _ in range(2)])
    body = scan.graph(*[declared(each, "float32", [2]) for each in (total, scan.Softmax(total, axis=0))])
    ways = {f"scan_{each}_directions": [random.randint(0, 1)] for each in ("input", "output")}
    ways["scan_output_axes"] = [random.randint(0, 1)]
    scanned = m.Scan([1.0, 2.0], looped[0], body=body, num_scan_inputs=1, outputs=2, **ways)
    return Trial(m.model(*looped, *scanned), [m.feeds])


@family(GROUP, "sequences", weight=2)
def sequences(random):
    m, choice = Sketch(random.choice([17, 18, 24])), random.choice
    x = m.input(np.arange(24).reshape(2, 3, 4).astype(choice(["float32", "int64", "float16"])))
    axis = random.randint(-3, 2)
    size = m.feeds[x].shape[axis]
    sizes = choice([None, 1, 2, 5, [1, size - 1], [size, 0]])
    parts = m.SplitToSequence(x, sizes, axis=axis, keepdims=choice([0, 1]))
    if random.random() < 0.3:
        body = Sketch(m.opset, "body.")
        body.inputs += [declared(name, m.feeds[x].dtype, None) for name in ("body.part", "body.whole")]
        result = declared(body.Mul("body.part", body.ReduceMax("body.whole", keepdims=0)), m.feeds[x].dtype, None)
        parts = m.SequenceMap(parts, x, body=body.graph(result))
    position = choice([None, 0, 1, -1, -2, 7])
    changed = choice([lambda: m.SequenceInsert(parts, x, position), lambda: m.SequenceErase(parts, position)])()
    others = [m.Identity(changed), m.SequenceLength(changed), m.SequenceAt(parts, position or 0)]
    joined = m.ConcatFromSequence(parts, axis=axis if sizes else 0, new_axis=0 if sizes else choice([0, 1]))
    filled = m.SequenceInsert(m.SequenceEmpty(dtype=onnx.helper.np_dtype_to_tensor_dtype(m.feeds[x].dtype)), x)
    optional = m.Optional(choice([x, parts, m.SequenceConstruct(x, x)]))
    return Trial(
        m.model(*others, joined, filled, m.OptionalHasElement(optional), m.OptionalGetElement(optional)), [m.feeds]
    )


@family(GROUP, "random numbers")
def random_numbers(random):
    """The streams differ, so their types, shapes, means and deviations are compared."""
    m, op = Sketch(21), random.choice(["RandomUniform", "RandomNormal", "Multinomial", "Dropout", "Bernoulli"])
    x = m.input(np.tile(np.float32([0.1, 0.9, 0.5, 0.3]), (5000, 1)))
    attributes = {"low": 1.0, "high": 3.0} if "Uniform" in op else {"mean": 2.0, "scale": 0.5} if "Normal" in op else {}
    if op == "Dropout":
        result = m.Dropout(x, random.choice([None, 0.25]), np.array(random.random() < 0.8))
    elif op == "Multinomial":
        result = m.Multinomial(x, sample_size=3, dtype=random.choice([6, 7]))
    elif op == "Bernoulli" or random.random() < 0.5:
        result = m.node(op + "Like" * (op != "Bernoulli"), x, **attributes | random.choice([{}, {"dtype": 11}]))
    else:
        result = m.node(op, shape=[100, 200], **attributes)

    def summary(results, _):
        (drawn,) = results
        return [np.zeros_like(drawn), np.array([drawn.mean(), drawn.std()], float)]

    return Trial(m.model(result), [m.feeds], 0.05, compared=summary, listed="Bernoulli" * (op == "Bernoulli"))
