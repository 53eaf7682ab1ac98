"""Code compiles on each machine that docs/platforms.md names. Nothing is run.

Naming a target for one kernel would not show this, since Numba and the pool's generator look at the host themselves.
"""

import sys
from pathlib import Path
from unittest import mock

import pytest
from helpers import BFLOAT16, planned_kernels, run_python
from hosts import HOSTS
from llvmlite import binding as llvm

import stridewise as sw
from stridewise.dispatch.lists import LISTS
from stridewise.jit.isa import VECTOR_ISAS, host_runs
from stridewise.jit.runtime import compiler
from stridewise.jit.runtime.driver import DRIVER
from stridewise.jit.runtime.entry import EntryFunction

PRODUCT, IMAGE = [(50, 64), (64, 70)], (1, 32, 9, 9)
PORTABLE_CALLS = [
    ("matmul", "jit:numba", sw.matmul, PRODUCT, "float32"),
    ("binary", "jit:numba", sw.power, [IMAGE, IMAGE], "int32"),  # which calls a function that has a loop
]


def vector_calls(isa):
    if isa.extends_for:
        return [("matmul", f"jit:gemm:{isa.name}", sw.matmul, PRODUCT, isa.extends_for[0])]
    return [
        ("matmul", f"jit:gemm:{isa.name}", sw.matmul, PRODUCT, "float32"),
        ("conv", f"jit:direct:{isa.name}", sw.conv, [IMAGE, (8, 32, 3, 3)], "float32"),
        ("binary", f"jit:uni:{isa.name}", sw.add, [IMAGE, IMAGE], BFLOAT16),
        ("eltwise", f"jit:uni:{isa.name}", sw.gelu, [IMAGE], "float16"),
        ("eltwise", f"jit:uni:{isa.name}", sw.sin, [IMAGE], "float64"),  # which has a helper function and a table
    ]


def kernels_for(primitive, name, function, shapes, dtype):
    (implementation,) = (each for each in LISTS[primitive] if each.name == name)
    kernels = planned_kernels(implementation, function, *[sw.MemoryDesc(shape, dtype) for shape in shapes])
    assert kernels, name
    return kernels


def compile_sample(host):
    """For a process that pretends to be `host`."""
    from numba.core.registry import cpu_target

    assert cpu_target.target_context.codegen().magic_tuple()[:2] == (host.triple, host.cpu)
    isas = list(filter(host_runs, VECTOR_ISAS))
    assert [isa.name for isa in isas] == host.isas.split()
    calls = PORTABLE_CALLS + (vector_calls(isas[0]) if isas else [])
    for kernel in dict.fromkeys([DRIVER, *[kernel for call in calls for kernel in kernels_for(*call)]]):
        assert compiler._compile(kernel, "")
    with mock.patch.object(sys, "platform", host.system):
        assert compiler._compile(EntryFunction(), "")


@pytest.mark.parametrize("name", HOSTS)
def test_a_first_call_would_compile_on(name):
    llvm.initialize_all_targets()
    try:
        llvm.Target.from_triple(HOSTS[name].triple)
    except RuntimeError:
        pytest.skip(f"LLVM has no back end for {HOSTS[name].triple}")
    run_python(f"""
        import sys
        sys.path[:0] = {[str(each) for each in Path(__file__).parents[:2]]!r}
        from hosts import HOSTS, pretend
        pretend(host := HOSTS[{name!r}])
        from test_targets import compile_sample
        compile_sample(host)
    """)
