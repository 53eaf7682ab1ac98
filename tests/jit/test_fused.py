"""The battery for the primitive "fused", and for products whose post-ops form a graph. Neither has a function."""

from random import Random
from typing import NamedTuple

import numpy as np
import pytest
from battery import CANARY, bits_of, finely_cut
from cases import any_layout, usual_layout
from families import UNARY, one_in
from helpers import ALL_TARGETS, DTYPES, OPERATIONS, RARER_OPERATIONS, Fenced, integers, is_vector_kernel, reals

import stridewise as sw
from stridewise import reference
from stridewise.cli.replay import line_of
from stridewise.definitions.fused import FUSED
from stridewise.definitions.matmul import MATMUL
from stridewise.dispatch import eager
from stridewise.dispatch.arguments import Call, read_call
from stridewise.dispatch.prepared import Prepared
from stridewise.jit.fused.plan import _rows_first
from stridewise.primitives.formulate import formulate
from stridewise.primitives.fusion import FOLDS, MAX_STEPS, shapes_of
from stridewise.primitives.post_ops import PostOp, PostOpForm
from stridewise.verbose.reading.rebuild import signature_of
from stridewise.verbose.reading.records import record_of

TARGETS = [each for each in ALL_TARGETS if each.primitive == "fused" and is_vector_kernel(each.implementation.name)]
PRODUCTS = [each for each in ALL_TARGETS if each.implementation.name.startswith("jit:gemm:") and not each.emulated]
REAL = [each for each in DTYPES if "complex" not in each and each != "uint64"]
JUMPING = {"divide", "power", "reciprocal"}
"""These would turn the sign of a zero, which is not promised, into that of an infinity."""


class Program(NamedTuple):
    first: sw.MemoryDesc
    steps: list
    """Each form, with its tensor's descriptor or None."""
    out: sw.MemoryDesc | None = None

    def call(self, tensors, out=None, definition=FUSED):
        own, attributes = len(definition.tensors), tuple(each.default for each in definition.attributes)
        given = iter(tensors[own:])
        post_ops = [PostOp(form, None if desc is None else next(given)) for form, desc in self.steps]
        return Call(definition, tuple(tensors[:own]), attributes, post_ops, out)

    @property
    def descs(self):
        return [self.first, *[desc for _, desc in self.steps if desc is not None]]

    @property
    def problem(self):
        return formulate(read_call(self.call(self.descs, self.out), descriptors_allowed=True)[0])[0]


def step(op, *reads, **fields):
    return PostOpForm(op, is_chained=False, reads=reads, **fields)


def random_program(random, shape, *, dtype, plain, folds=True):
    """Each step reads the value before it, so that nearly all are needed."""

    def tensor(shape, dtype, written=False):
        if plain:
            return usual_layout(None, shape, dtype, one_in(random, 5))
        return any_layout(random, None, shape, dtype, may_overlap=not written)

    def operand():
        own = [size if random.random() < 0.7 else 1 for size in shape]
        return tensor(own, random.choice(REAL) if not plain and one_in(random, 5) else dtype)

    program, length = Program(operand() if folds else tensor(shape, dtype), []), random.randint(2, 9)
    while len(program.steps) < length:
        count, new = len(program.steps) + 1, []
        other = random.randint(1, count)
        kind = random.choice(
            ["unary", "load", "load", "number", "pair", "select", "cast", *["fold", "fold", "store"] * folds]
        )
        binary = random.choice([op for op in (*OPERATIONS, "add", "subtract", "multiply") if op not in JUMPING])
        binary = random.choice(RARER_OPERATIONS) if one_in(random, 5) else binary
        if kind == "unary":
            name, parameters = random.choice([each for each in UNARY if each[0] not in JUMPING])
            new = [(getattr(sw.post, name)(**parameters)._form._replace(is_chained=False), None)]
        elif kind in ("load", "number"):
            number = step("number", dtype=np.dtype(dtype), number=np.array(random.choice([1, 2, 3]), dtype).tobytes())
            new = [(step("load"), operand()) if kind == "load" else (number, None)]
            new.append((step("divide", 2, 1) if kind == "number" and one_in(random, 3) else step(binary, 1, 2), None))
        elif kind in ("pair", "select"):
            new = [(step(binary, 1, other) if kind == "pair" else step("select", other, 1, count), None)]
        elif kind == "cast" and not plain:
            new = [(step(random.choice(["cast", "saturate"]), 1, dtype=np.dtype(random.choice(REAL))), None)]
        elif kind == "fold":
            axes = tuple(sorted(random.sample(range(len(shape)), random.choice([1, 1, 1, min(2, len(shape))]))))
            new = [(step(random.choice(FOLDS), 1, axes=axes), None)]
            new += [(step(binary, random.randint(2, count + 1), 1), None)] * one_in(random, 2)
        elif kind == "store":
            problem = program.problem
            stored = tensor(shapes_of(problem.inputs, problem.steps)[-1], problem.dst.dtype, written=True)
            new = [(step("store", 1), stored)]
        try:
            longer = program._replace(steps=program.steps + new)
            if all(each.operand_dtype is None or each.operand_dtype == each.dtype for each in longer.problem.steps):
                program = longer
        except TypeError as error:  # such as subtracting booleans
            assert isinstance(error, sw.Error)
    dst = program.problem.dst
    return program._replace(out=tensor(dst.shape, dst.dtype, written=True))


def results(program, values, at_end, prepared=False):
    """The bits of all that it writes."""
    written = [False, *[form.op == "store" for form, desc in program.steps if desc is not None], True]
    fences = [Fenced(desc, at_end, CANARY) for desc in (*program.descs, program.out)]
    for fence, value, is_written in zip(fences, values, written):
        if not is_written:
            fence.array[...] = value
    *arrays, out = [each.array for each in fences]
    call = program.call(arrays, out)
    Prepared(call)(arrays[0], out=out) if prepared else eager.run(call)
    assert all(each.gaps_are_intact() for each, is_written in zip(fences, written) if is_written)
    return [bits_of(each.array) for each, is_written in zip(fences, written) if is_written]


def check(target, program, random):
    make = random.choice([reals, integers])
    values = [make(desc.shape, desc.dtype, seed) for seed, desc in enumerate(program.descs)]
    if one_in(random, 5) and values[0].dtype.kind == "f":
        values[0].flat[random.randrange(values[0].size)] = random.choice([np.nan, np.inf])
    try:
        with target.forced(num_threads=1, verify=True):
            expected = results(program, values, at_end=True, prepared=True)
        with target.forced(num_threads=3):  # a plain call gets a template once it has seen other sizes
            assert results(program, values, at_end=False) == expected
    except Exception as error:
        error.add_note(line_of(program.problem, str(target)))
        raise


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_small_programs_in_any_layouts_and_types(target, effort):
    for seed in range(effort * (6 if target.emulated else 30)):
        random = Random(f"{target}{seed}")
        shape = [random.choice([1, 2, 3, 4, random.randint(5, 70)]) for _ in range(random.randint(1, 4))]
        dtype = random.choice(["float32", "float64", random.choice(REAL)])
        check(target, random_program(random, shape, dtype=dtype, plain=False), random)


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_complex_programs_and_their_lines(target, effort):
    for seed in range(effort * (2 if target.emulated else 5)):
        random = Random(f"{target}{seed}")
        shape = [random.choice([1, 3, random.randint(5, 70)]) for _ in range(random.randint(1, 3))]
        program = random_program(random, shape, dtype=random.choice(["complex64", "complex128"]), plain=False)
        assert formulate(signature_of(record_of(line_of(program.problem, "ref:any"))))[0] == program.problem
        check(target, program, random)


@pytest.mark.parametrize("target", TARGETS, ids=str)
@finely_cut()
def test_large_programs_at_several_sizes(target, effort):
    outlines = [(900, 70), (6000, 3), (3, 9000), (40, 30, 50), (150, 60, 6), (20, 3, 700), (70000,), (5, 9, 11, 130)]
    for seed in range(effort * (2 if target.emulated else 10)):
        outline, sizes = Random(seed).choice(outlines), Random(seed)
        for _ in range(3):
            shape = [size if size < 7 else sizes.randint(size // 2, size * 3 // 2) for size in outline]
            check(target, random_program(Random(f"{target}{seed}"), shape, dtype="float32", plain=True), sizes)


@pytest.mark.parametrize("target", PRODUCTS, ids=str)
def test_a_product_takes_any_graph_of_post_ops(target, effort):
    dtype = (*target.implementation.isa.extends_for, "float32")[0]
    for seed in range(effort * 5):
        random = Random(f"{target}{seed}")
        rows, columns = random.randint(1, 40), random.randint(1, 90)
        own = "int32" if dtype == "int8" else dtype
        program = random_program(random, (rows, columns), dtype=own, plain=one_in(random, 2), folds=False)
        tensors = [reals(desc.shape, desc.dtype, seed) for desc in program.descs[1:]]
        call = program.call([reals((rows, 24), dtype), reals((24, columns), dtype), None, *tensors], None, MATMUL)
        with target.forced(verify=True):
            assert eager.run(call).shape == (rows, columns)


def test_a_line_of_the_log_gives_the_problem_back(effort):
    for seed in range(effort * 200):
        random = Random(seed)
        shape = [random.choice([1, 2, 5]) for _ in range(random.randint(1, 3))]
        problem = random_program(random, shape, dtype=random.choice(REAL), plain=False).problem
        assert formulate(signature_of(record_of(line_of(problem, "ref:any"))))[0] == problem


HEAD = "stridewise_verbose,v1,primitive,exec,cpu,fused,ref:any,undef,src:f32::blocked:ab::f0 dst:f32::blocked:ab::f0"


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("v1:eltwise_exp", "must read 1 of the 1 values"),
        ("v0:binary_add", "must read 2"),
        ("v0:cast", "takes 1 fields"),
        ("v0:sum:2", "not in order below 2"),
        ("load:f32:4x5:5x1+v0:v1:binary_add", "cannot broadcast"),
        ("v0:store:f32:2x3:0x1", "cannot be stored"),
        ("number:u8:300", "not a number of type u8"),
        ("v0:cast:s32+v1:v1:binary_pow", "integer exponent"),
        ("v0:eltwise_expp", "eltwise_exp"),
        ("+".join(["v0:eltwise_exp"] * (MAX_STEPS + 1)), "the limit is"),
    ],
    ids=lambda text: text[:30],
)
def test_a_line_with_bad_steps_is_refused(steps, cause):
    with pytest.raises(sw.Error, match=cause):
        formulate(signature_of(record_of(f"{HEAD},attr-steps:{steps},,2x3:2x3")))


@pytest.mark.parametrize("op", FOLDS)
def test_verification_sees_a_wrong_value_after_uncertain_steps(op):
    """Both in the result and in a tensor that is stored on the way."""
    x, squares = reals((30, 20)), np.empty((30, 20), np.float32)
    steps = [(step("tanh", 1), None), (step("exp", 1), None), (step("multiply", 1, 2), None)]
    program = Program(x, [*steps, (step("store", 1), squares), (step(op, 1, axes=(1,)), None)])
    out = eager.run(program.call([x, squares]))
    problem = formulate(read_call(program.call([x, squares]), descriptors_allowed=False)[0])[0]
    assert reference.compare(problem, [x, squares], out) is None
    for array in (out, squares):
        right = array.copy()
        array += 1 if array.dtype.kind == "i" else array * 3e-4
        assert reference.compare(problem, [x, squares], out).total >= 0.9 * array.size
        array[...] = right


@pytest.mark.parametrize(
    ("exact", "honest", "wrong"), [(128, -128, None), (128, 127, None), (100, 99, 97), (356, 99, 97)]
)
def test_an_uncertain_value_may_wrap_in_a_cast_only_near_the_limit(exact, honest, wrong):
    a, b = np.ones((1, 4), np.float32), np.full((4, 1), exact / 4, np.float32)
    casts = [(step("cast", 1, dtype=np.dtype(each)), None) for each in ("int8", "float32")]
    problem = formulate(read_call(Program(a, casts).call([a, b, None], None, MATMUL), descriptors_allowed=False)[0])[0]
    assert reference.compare(problem, [a, b], np.float32([[honest]])) is None
    assert wrong is None or reference.compare(problem, [a, b], np.float32([[wrong]]))


@pytest.mark.parametrize(("inputs", "order"), [([{0, 2}, {1, 2}], [1, 0, 2]), ([{0, 1, 2}], [0, 1, 2])])
def test_a_kept_axis_is_outermost_unless_memory_says_otherwise(inputs, order):
    assert _rows_first([0, 1, 2], frozenset({0, 2}), list(map(frozenset, inputs))) == order
