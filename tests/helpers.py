"""Arrays in awkward places, and ways to run a call on a chosen implementation."""

import contextlib
import copy
import ctypes
import dataclasses
import functools
import mmap
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from llvmlite import binding as llvm
from numpy.lib.stride_tricks import as_strided

import stridewise as sw
from stridewise._functions.making import FUNCTIONS
from stridewise.dispatch import settings
from stridewise.dispatch.implementation import Implementation
from stridewise.dispatch.lists import LISTS
from stridewise.dispatch.options import from_arguments
from stridewise.jit.isa import VECTOR_ISAS, host_runs
from stridewise.jit.runtime import compiler
from stridewise.primitives.primitive import PRIMITIVES

ROOT = Path(__file__).resolve().parents[1]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
NUMPY_DTYPES = ("bool", *INTEGERS, "float16", "float32", "float64", "complex64", "complex128")
DTYPES = (*NUMPY_DTYPES, "bfloat16")
ARITHMETIC = ("add", "subtract", "multiply", "divide", "maximum", "minimum", "power")
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
OPERATIONS = ARITHMETIC + COMPARISONS
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift")
LOGICAL = ("logical_and", "logical_or", "logical_xor")
RARER_OPERATIONS = ("remainder", "fmod", "hypot", "logaddexp", "fmax", "fmin", *LOGICAL, *BITWISE)
SIGN_READERS = ("floor_divide", "arctan2", "copysign")
"""These tell the zeros apart, and the sign of a computed zero is not promised."""
REDUCTIONS = (
    "sum",
    "mean",
    "max",
    "min",
    "prod",
    "l1",
    "l2",
    "var",
    "std",
    "logsumexp",
    "any",
    "all",
    "argmax",
    "argmin",
)

C_LIBRARY = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)

HOST_ISA = next((isa for isa in VECTOR_ISAS if host_runs(isa) and not isa.extends_for), None)
"""The widest, without its extensions for dot products."""
needs_vector_isa = pytest.mark.skipif(HOST_ISA is None, reason="this CPU has no vector kernels")


# Arrays


def f32(values):
    return np.array(values, np.float32)


def usual_dtype(name):
    """One that the function or post-op of that name takes."""
    return "int32" if name.removeprefix("post.") in (*BITWISE, "invert") else "float32"


def integers(shape, dtype="float32", seed=0):
    """Values so small that their sums of products are exact in any order."""
    dtype = np.dtype(dtype)
    low, high = {"b": (0, 1), "u": (0, 4)}.get(dtype.kind, (-3, 3))
    real, imaginary = np.random.default_rng(seed).integers(low, high, (2, *shape), endpoint=True)
    return np.array(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def reals(shape, dtype="float32", seed=0):
    """Values that use every bit of the type: normal floats, or integers from its whole range."""
    dtype, generator = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "b":
        return integers(shape, dtype, seed)
    if dtype.kind in "iu":
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    real, imaginary = generator.standard_normal((2, *shape))
    return np.array(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def view(values, shape, strides):
    """A view of the array `values` with strides in elements."""
    return as_strided(values, shape, [stride * values.itemsize for stride in strides])


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def _forbid_page(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_ulong()
        assert ctypes.windll.kernel32.VirtualProtect(*page, no_access, ctypes.byref(before))
    else:
        assert C_LIBRARY.mprotect(*page, 0) == 0


class Fenced:
    """An `array` whose last or first byte touches a page that cannot be accessed.

    Every other byte between the fences is `filler`. The default makes a float that is read by mistake a NaN.
    """

    slack = 0
    """Bytes between an array's end and the fence, for an emulator whose masked loads touch every lane."""

    def __init__(self, desc, at_end=True, filler=0xFF):
        itemsize, page = desc.dtype.itemsize, mmap.PAGESIZE
        reaches = [step * (size - 1) for size, step in zip(desc.shape, desc.steps)]
        span = 0 if 0 in desc.shape else sum(map(abs, reaches)) + itemsize
        room = ((span + self.slack) // page + 1) * page
        mapping = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        for fence in (0, page + room):
            _forbid_page(mapping.ctypes.data + fence)
        self.memory, self._filler = mapping[page:-page], filler
        self.memory[:] = filler
        first = (room - span - self.slack) * at_end - sum(reach for reach in reaches if reach < 0)
        strides = [stride * itemsize for stride in desc.strides]
        self.array = np.ndarray(desc.shape, desc.dtype, self.memory, first, strides)
        self._layout = (*desc.shape, itemsize), np.uint8, first, (*strides, 1)

    def gaps_are_intact(self):
        shape, dtype, first, strides = self._layout
        blanked = self.memory.copy()
        np.ndarray(shape, dtype, blanked, first, strides)[...] = self._filler
        return bool((blanked == self._filler).all())


def assert_same(got, expected, message=""):
    """The same shape, dtype and values, with NaN equal to NaN."""
    assert type(got) is np.ndarray, message
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), message
    if got.dtype == BFLOAT16:
        got, expected = got.astype(np.float32), expected.astype(np.float32)
    if not np.array_equal(got, expected):
        np.testing.assert_array_equal(got, expected, err_msg=message)


# Implementations


@functools.cache
def _forcing(primitive, name, **options):
    """What `sw.config` would make of them, which takes longer than most calls."""
    return from_arguments({primitive: name}, **options)


class Target(NamedTuple):
    """A registered implementation in a form that this CPU can run."""

    primitive: str
    implementation: Implementation
    emulated: bool
    """Whether its kernels, which keep the shape of their own ISA, are compiled for the host's."""

    @property
    def sampled(self):
        """Whether it gets fewer problems, since the planner that it shares with others is tested through those."""
        is_restated = self.primitive in ("conv_data", "conv_transpose_data", "conv_transpose_weights")
        return self.emulated or self.rounds_floats or is_restated

    @property
    def rounds_floats(self):
        """Whether it is a strict algorithm's form for `fpmath`."""
        return bool(self.implementation.liberties.rounds_to) and "dequant" not in self.implementation.name

    def __str__(self):
        return f"{self.primitive}-{self.implementation.name}" + "-emulated" * self.emulated

    @contextlib.contextmanager
    def forced(self, **options):
        options = {"fpmath": self.implementation.fpmath} | options
        with settings._overriding(_forcing(self.primitive, self.implementation.name, **options)):
            if self.emulated:
                patched = settings.scope.get().settings = copy.copy(settings.current())
                patched.candidates = patched.candidates | {self.primitive: (self.implementation,)}
                patched.excluded = patched.excluded | {self.primitive: {}}
            yield

    def accepts(self, function, *args, **kwargs):
        try:
            with self.forced():
                return sw.explain(function, *args, **kwargs).chosen == self.implementation.name
        except sw.NoImplementationError:
            return False


def _targets():
    emulations = {
        isa: dataclasses.replace(
            isa, architecture=HOST_ISA.architecture, features=HOST_ISA.features, tuning=HOST_ISA.tuning
        )
        for isa in VECTOR_ISAS
        if HOST_ISA
    }
    for primitive, implementations in LISTS.items():
        for each in implementations:
            if host_runs(each.isa):
                yield Target(primitive, each, emulated=False)
            elif HOST_ISA:
                yield Target(primitive, dataclasses.replace(each, isa=emulations[each.isa]), emulated=True)


ALL_TARGETS = tuple(_targets())
PUBLIC_PRIMITIVES = [name for name in LISTS if PRIMITIVES[name].public]
TARGETS = tuple([each for each in ALL_TARGETS if each.primitive in PUBLIC_PRIMITIVES])
"""Those that a public function can reach. jit/test_fused.py has a battery for the others."""
STRICT_TARGETS = tuple([each for each in TARGETS if each.implementation.fpmath == "strict"])


FORWARD_FUNCTIONS = [function for function, each in FUNCTIONS.items() if not each.definition.primitive.is_backward]
"""test_backward.py has the tests that all the others get."""


def assert_gradients(forward, backward, *tensors):
    """Holds `backward(grad, *tensors)`, a gradient for each float64 tensor, to central differences of `forward`."""
    grad, step = reals(forward(*tensors).shape, "float64", seed=77), 1e-6
    for slot, (tensor, got) in enumerate(zip(tensors, backward(grad, *tensors), strict=True)):
        expected = np.empty(tensor.shape)
        for index in np.ndindex(tensor.shape):
            nudge = np.zeros(tensor.shape)
            nudge[index] = step
            high, low = (forward(*tensors[:slot], tensor + each, *tensors[slot + 1 :]) for each in (nudge, -nudge))
            expected[index] = (grad * (high - low)).sum() / (2 * step)
        np.testing.assert_allclose(got, expected, 1e-6, 1e-6, strict=True)


def vector_targets(*primitives):
    return [x for x in STRICT_TARGETS if x.primitive in primitives and is_vector_kernel(x.implementation.name)]


def is_vector_kernel(name):
    return name.startswith("jit:") and name != "jit:numba"


def accepting(function, *args, **kwargs):
    """The strict implementations for this CPU that take a call. The reference must be one of them."""
    primitive = "eltwise" if function is sw.eltwise else FUNCTIONS[function].definition.primitive.name
    native = [target for target in STRICT_TARGETS if target.primitive == primitive and not target.emulated]
    found = [target for target in native if target.accepts(function, *args, **kwargs)]
    assert found[-1].implementation.name == "ref:any"
    return found


def results_everywhere(function, *args, **kwargs):
    """Yields each implementation that takes a call, and its result."""
    for target in accepting(function, *args, **kwargs):
        with target.forced():
            result = function(*args, **kwargs)
        yield target.implementation, result


def assert_everywhere(expected, function, *args, **kwargs):
    """Each implementation that takes the call gives `expected`, exactly unless it declares that it rounds."""
    expected = expected if isinstance(expected, np.ndarray) else f32(expected)
    for implementation, result in results_everywhere(function, *args, **kwargs):
        if implementation.liberties.window_tolerance:
            x, w = (np.nan_to_num(np.abs(tensor), posinf=0) for tensor in args[:2])
            w = w.swapaxes(0, 1) if function is sw.conv_transpose else w
            tolerance = implementation.liberties.window_tolerance * (20 + min(w.shape[1], 512))
            bound = tolerance * x.max() * w.reshape(len(w), -1).sum(axis=1).max()
            np.testing.assert_allclose(result, expected, rtol=0, atol=bound, err_msg=implementation.name)
        elif implementation.liberties.block_tolerance:
            bound = 1e-5 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(result, expected, rtol=0, atol=bound, err_msg=implementation.name)
        else:
            assert_same(result, expected, implementation.name)


def assert_close_everywhere(expected, function, *args, tolerance=1e-5, **kwargs):
    for implementation, result in results_everywhere(function, *args, **kwargs):
        assert result.shape == expected.shape, implementation.name
        np.testing.assert_allclose(result, expected, tolerance, tolerance, err_msg=implementation.name)


def on_reference(function, *args, **kwargs):
    with sw.config(impls="ref"):
        return function(*args, **kwargs)


def planned_kernels(implementation, function, *args, **kwargs):
    """The descriptions of the kernels that an implementation would run. Compiles nothing."""

    def walk(item):
        if hasattr(item, "generate"):
            yield item
        elif isinstance(item, tuple | list):
            for each in item:
                yield from walk(each)
        elif isinstance(item, dict):
            yield from walk(list(item.items()))
        elif hasattr(item, "__dict__") and type(item).__module__.startswith("stridewise.jit"):
            yield from walk(vars(item))

    problem = on_reference(sw.prepare, function, *args, **kwargs)._executable.problem
    assert implementation.decline(problem) is None
    return list(walk(implementation.algorithm.plan(problem, implementation.isa, 2)))


def assembly_for(kernel, triple):
    """For any architecture that this LLVM has a back end for."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        target = llvm.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"LLVM has no back end for {triple}")
    features = ",".join(f"+{feature}" for feature in kernel.isa.features)
    machine = target.create_target_machine(kernel.isa.tuning, features, jit=True)
    return machine.emit_assembly(compiler.optimized(kernel.generate(), machine))


def run_python(code, **variables):
    """The output of `code` in a new process, where `np` and `sw` are imported."""
    path = os.pathsep.join([str(Path(sw.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    done = subprocess.run(
        [sys.executable, "-c", "import numpy as np, stridewise as sw\n" + textwrap.dedent(code)],
        env=os.environ | {"PYTHONPATH": path} | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
