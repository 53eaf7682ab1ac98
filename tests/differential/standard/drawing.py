"""Turns a short recipe into a family of one-node models.

ONNX Runtime's schemas and kernels give the versions, the types, and whether a name is an input or an attribute. A
recipe adds what they cannot say: shapes and values that fit each other. It runs twice, and only `Draw.size` answers
differently the second time, which gives a second feed for the same model.
"""

import math
from collections import defaultdict
from functools import cache, partial
from random import Random

import numpy as np
import onnx
from sketches import Sketch

from ..judging import Trial, family

RECIPES = {}
_FLAGS = """align_corners across_channels allowzero antialias ceil_mode center_point_box count_include_pad
    detect_negative detect_positive exclude_outside exclusive input_forget is_causal keepdims largest
    linear_before_reset noop_with_empty_axes periodic reverse saturate select_last_index sorted storage_order upper"""
_FREE = {
    **dict.fromkeys(_FLAGS.split(), (0, 1)),
    **dict.fromkeys(["alpha", "beta", "gamma"], (0.25, 1.0, 2.0, -0.5)),
    "epsilon": (1e-5, 1e-2),
    "momentum": (0.5,),
}
"""Attributes that any operator may get whatever else it has, unless its recipe names them."""
_NUMPY_LACKS = ("bfloat16", "float8", "float6e", "float6_", "float4", "int4", "uint4", "int2", "uint2")
"""ONNX Runtime takes and gives no such arrays, so they are constants going in, and are cast coming out."""
_WORDS = np.array(["", "a", "b", "ab", "B", "é", "a b"], object)


@cache
def schemas():
    """Each operator's, by the version that they came with."""
    from onnxruntime.capi import _pybind_state

    found = defaultdict(dict)
    for each in _pybind_state.get_all_operator_schema():
        if not each.domain:
            found[each.name][each.since_version] = each
    return found


@cache
def kernels():
    from onnxruntime.capi import _pybind_state

    found = defaultdict(list)
    for each in _pybind_state.get_all_opkernel_def():
        if not each.domain and each.provider == "CPUExecutionProvider":
            found[each.op_name].append(each)
    return found


def _kernels_at(op, version):
    """One with an open range serves only the version that it starts at."""
    ranges = [(each, *each.version_range) for each in kernels()[op]]
    return [each for each, first, last in ranges if first == version or first < version <= last < 1000]


@cache
def versions(op):
    """Those that have a kernel, or that ONNX Runtime expands from the operator's definition."""
    alive = [version for version, schema in sorted(schemas()[op].items()) if not schema.deprecated]
    if op == "Constant":  # which it turns into a weight
        return alive
    return [each for each in alive if _kernels_at(op, each) or (onnx.defs.has(op, each) and _is_function(op, each))]


def _is_function(op, version):
    schema = onnx.defs.get_schema(op, version)
    return schema.has_function or schema.has_context_dependent_function


@cache
def _type_choices(op, version):
    """For each kernel, the element types that each type parameter may have."""
    found = []
    for kernel in [each.type_constraints for each in _kernels_at(op, version)] or [{}]:
        found.append({})
        for each in schemas()[op][version].type_constraints:
            allowed = sorted(name[7:-1] for name in each.allowed_type_strs if name.startswith("tensor("))
            served = [name[7:-1] for name in kernel.get(each.type_param_str, ())]
            served = served or [name for name in allowed if name in ("float", "int32", "int64")] or allowed
            served += ["float16"] * ("float" in served)  # for which it inserts casts
            found[-1][each.type_param_str] = [name for name in allowed if name in served and "complex" not in name]
    return [each for each in found if all(each.values())]


def number_of(name):
    return onnx.TensorProto.DataType.Value(name.upper())


def dtype_of(name):
    return onnx.helper.tensor_dtype_to_np_dtype(number_of(name))


class Draw(Random):
    """What a recipe draws from. Its inputs are numbered as in the schema."""

    def __init__(self, op, seed, turn):
        super().__init__(seed)
        self.op, self._seed, self._sizes = op, seed, Random(f"{seed} {turn}")
        self.version = self.choice(versions(op))
        self.schema = schemas()[op][self.version]
        later = [each for each in schemas()[op] if each > self.version]
        self.opset = self.choice([self.version, min(later, default=self.version + 1) - 1])
        self.types = {
            name: "float" if "float" in choices and self.chance(0.3) else self.choice(choices)
            for name, choices in self.choice(_type_choices(op, self.version)).items()
        }
        self.outputs = self.randint(max(self.schema.min_output, 1), max(len(self.schema.outputs), 1))
        self.judged = {}
        """Further fields of the trial."""

    def chance(self, share=0.5):
        return self.random() < share

    def maybe(self, value, share=0.5):
        return value if self.chance(share) else None

    def among(self, *values):
        return self.choice(values)

    def size(self, least=1, most=4):
        """One that may differ between the feeds."""
        return self._sizes.randint(least, most)

    def shape(self, least=0, most=4, empty=True):
        """Of a rank from `least` to `most`."""
        shape = [self.size() if self.chance() else self.randint(1, 4) for _ in range(self.randint(least, most))]
        if shape and empty and self.chance(0.12):
            shape[self.randrange(len(shape))] = self.size(0, 1)
        return tuple(shape)

    def within(self, shape):
        """A shape that broadcasts to this one."""
        return tuple([size if self.chance(0.7) else 1 for size in shape[self.among(0, self.randint(0, len(shape))) :]])

    def axis(self, rank):
        """Negative ones came with opset 11."""
        return self.randrange(-rank if self.version >= 11 else 0, rank)

    def axes(self, rank, least=1):
        chosen = self.sample(range(rank), self.randint(min(least, rank), rank))
        return [each - rank * (self.version >= 11 and self.chance()) for each in chosen]

    def type(self, slot=0):
        formal = self.schema.inputs[min(slot, len(self.schema.inputs) - 1)].typeStr
        return self.types.get(formal) or formal[7:-1]

    def is_float(self, slot=0):
        return "float" in self.type(slot) or self.type(slot) == "double"

    def numbers(self, *key):
        """A generator whose values stay the same for the same key, so that a weight can be a constant."""
        return np.random.default_rng(Random(f"{self._seed} {key}").getrandbits(32))

    def values(self, slot, shape, low=-3, high=3, wild=False):
        """In the input's type. `wild` floats may be NaN, infinite, or halfway between integers."""
        numbers, name, wild = self.numbers(slot, shape), self.type(slot), wild and self.chance(0.4)
        if name in ("string", "bool"):
            return np.asarray(numbers.choice(_WORDS if name == "string" else [False, True], shape), dtype_of(name))
        if not self.is_float(slot):
            low = max(low, 0) if name.startswith("u") else low
            return np.asarray(numbers.integers(math.ceil(low), max(low, high), shape, endpoint=True)).astype(
                dtype_of(name)
            )
        array = numbers.uniform(low, high, shape)
        if wild:
            special = numbers.choice([np.nan, np.inf, -np.inf, 0, -0.0, 0.5, -1.5, 2.5, 1, -1, 90, -90], shape)
            array = np.where(numbers.random(shape) < 0.4, special, array)
        return np.asarray(array).astype(dtype_of(name))

    def differs(self, words, when=True):
        """Names the entry in the manual's list that covers this model."""
        if when:
            self.judged["listed"] = words

    def node(self, *inputs, **named):
        """Inputs and attributes. A tuple is a shape, None is absent, and a name of another version is dropped."""
        formals, inputs = [each.name for each in self.schema.inputs], dict(enumerate(inputs))
        free = {
            name: self.maybe(self.choice(_FREE[name]), 0.6) for name in sorted(self.schema.attributes) if name in _FREE
        }
        attributes = {name: each for name, each in (free | named).items() if name in self.schema.attributes}
        inputs |= {formals.index(name): each for name, each in named.items() if name in formals}
        arrays = [None] * min(max(inputs, default=-1) + 1, self.schema.max_input)
        for slot, each in inputs.items():
            if each is not None and slot < len(arrays):
                array = self.values(slot, each) if isinstance(each, tuple) else np.asarray(each)
                arrays[slot] = array.astype(dtype_of(self.type(slot)))
        while arrays and arrays[-1] is None:
            arrays.pop()
        return arrays, {name: each for name, each in attributes.items() if each is not None}


def _outline(arrays, attributes):
    return [each if each is None else each.ndim for each in arrays], repr(attributes)


def _given(sketch, rng, turns):
    """Adds an input that has these values in turn, and gives its name."""
    first = turns[0]
    if first is None or first.dtype.name.startswith(_NUMPY_LACKS):
        return first
    if all(first.shape == each.shape and first.tolist() == each.tolist() for each in turns) and rng.random() < 0.5:
        return sketch.weight(first)
    name, all_named = f"x{len(sketch.inputs)}", rng.random() < 0.2
    sizes = zip(*[each.shape for each in turns])
    return sketch.input(first, [f"{name}_{dim}" if all_named or len({*n}) > 1 else n[0] for dim, n in enumerate(sizes)])


def trial_of(op, rng):
    seed = rng.getrandbits(64)
    draws = [Draw(op, seed, turn) for turn in range(2)]
    nodes = list(map(RECIPES[op], draws))
    draw, (arrays, attributes) = draws[0], nodes[0]
    if _outline(*nodes[0]) != _outline(*nodes[1]) or any(
        draw.type(x).startswith(_NUMPY_LACKS) for x in range(len(arrays))
    ):
        del nodes[1], draws[1]
    sketch, columns = Sketch(draw.opset), list(zip(*[each[0] for each in nodes]))
    names = [_given(sketch, rng, turns) for turns in columns]
    results = [f"y{slot}" for slot in range(draw.outputs)]
    sketch.node(op, *names, outputs=results, **attributes)
    judged = {field: value for each in draws for field, value in each.judged.items()}
    for slot in range(draw.outputs):
        formal = draw.schema.outputs[min(slot, len(draw.schema.outputs) - 1)].typeStr
        if draw.types.get(formal, "").startswith(_NUMPY_LACKS):
            results[slot] = sketch.Cast(results[slot], to=onnx.TensorProto.FLOAT)
            sketch.opset = max(sketch.opset, 13)
    rough = {"float16": 4e-3, "bfloat16": 2e-2}  # ONNX Runtime rounds within some operators
    judged["tolerance"] = max([judged.get("tolerance", 1e-4), *[rough.get(each, 0) for each in draw.types.values()]])
    fed = [(name, turns) for name, turns in zip(names, columns) if isinstance(name, str) and name in sketch.feeds]
    return Trial(
        sketch.model(*results), [{name: turns[turn] for name, turns in fed} for turn in range(len(nodes))], **judged
    )


def recipe(ops, weight=0.5):
    """Registers a family for each of these operators, which spaces separate."""

    def register(function):
        for op in ops.split():
            RECIPES[op] = function
            family("Standard operators", op, weight)(partial(trial_of, op))
        return function

    return register
