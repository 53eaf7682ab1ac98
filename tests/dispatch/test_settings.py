"""`config`, `set_config` and the environment variables."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import HOST_ISA, f32, is_vector_kernel, needs_vector_isa, run_python

import stridewise as sw
from stridewise.dispatch import options, thread_count
from stridewise.dispatch.settings import current

REFERENCE = ["ref:any"]


@pytest.mark.parametrize(
    ("impls", "expected"),
    [
        ("ref", ["ref:any"]),
        ("ref,jit:numba", ["ref:any", "jit:numba"]),
        (" JIT:Numba , Ref:any ,", ["jit:numba", "ref:any"]),
        ("*:n?mba", ["jit:numba"]),
        ("-jit", ["ref:any"]),
        ("-jit:*:*", ["jit:numba", "ref:any"]),
        ("ref,jit,-jit:*:*", ["ref:any", "jit:numba"]),
        ("ref,-ref", []),
    ],
)
def test_patterns(impls, expected, environment):
    with sw.config(impls=impls):
        assert sw.implementations("conv") == expected
    environment(STRIDEWISE_IMPLS=impls)
    assert sw.implementations("matmul") == expected


def test_a_primitive_that_an_allow_list_does_not_mention_keeps_its_list():
    binary, conv = sw.implementations("binary"), sw.implementations("conv")
    with sw.config(impls="jit:direct"):
        assert sw.implementations("binary") == binary
        assert sw.implementations("conv") == [name for name in conv if name.startswith("jit:direct:")]


@pytest.mark.parametrize("primitive", ["binary", "matmul", "conv"])
def test_one_variable_switches_any_implementation_off(primitive, environment):
    names = sw.implementations(primitive)
    for name in names:
        environment(STRIDEWISE_IMPLS=f"-{name}")
        assert sw.implementations(primitive) == [other for other in names if other != name]


@pytest.mark.parametrize(
    ("suffix", "primitive"),
    [("BINARY", "binary"), ("MATMUL", "matmul"), ("GEMM", "matmul"), ("CONV", "conv"), ("CONVOLUTION", "conv")],
)
def test_a_primitives_own_variable_replaces_the_general_one(suffix, primitive, environment):
    environment(STRIDEWISE_IMPLS="ref", **{f"STRIDEWISE_IMPLS_{suffix}": "jit:numba"})
    for each in ("binary", "matmul", "conv"):
        assert sw.implementations(each) == (["jit:numba"] if each == primitive else REFERENCE)


def test_the_isa_ceiling(environment):
    everything = sw.implementations("matmul")
    for ceiling, above in [("avx512", ["512_"]), ("avx2", ["512", "avx2_"]), ("neon", ["avx", "neon_"])]:
        with sw.config(max_isa=ceiling):
            assert sw.implementations("matmul") == [name for name in everything if not any(map(name.count, above))]
    environment(STRIDEWISE_MAX_ISA=" Generic ")
    assert sw.implementations("matmul") == ["jit:numba", "ref:any"]


@needs_vector_isa
def test_kernels_that_cannot_run_say_why():
    x = f32([1])
    with sw.config(impls="jit:uni", max_isa="generic"), pytest.raises(sw.NoImplementationError) as raised:
        sw.add(x, x)
    assert f"{HOST_ISA.name} is above the ISA ceiling generic" in str(raised.value)
    assert "is not on this CPU" in str(raised.value)


@pytest.mark.parametrize(
    ("option", "value", "choices"),
    [
        ("impls", "jit:winogard", "jit:winograd:avx2"),
        ("impls", "-jit:dir", "jit:direct:neon"),
        ("impls", "-", "ref:any"),
        ("max_isa", "sse9", "avx512, avx2_vnni, avx2, neon_bf16, neon_i8mm, neon_dot, neon, generic"),
        ("num_threads", "0", "from 1 to"),
        ("num_threads", "two", "from 1 to"),
        ("num_threads", 1.5, "from 1 to"),
        ("verbose", "loud", "profile_exec"),
        ("verbose", "filter=(", "regular expression"),
        ("verify", "maybe", "0, 1"),
    ],
)
def test_a_setting_that_means_nothing_is_refused_with_the_choices(option, value, choices, environment):
    before = current()
    for setter in (sw.config, sw.set_config):
        with pytest.raises(sw.ConfigError, match=f"{option}.*{choices}"):
            setter(**{"max_isa": "generic", option: value})
    assert current() is before
    variable, out = f"STRIDEWISE_{option.upper()}", f32([7])
    environment(**{variable: value})
    for _ in range(2):
        with pytest.raises(sw.ConfigError, match=f"{variable}.*{choices}"):
            sw.add(out, out, out=out)
    assert out == 7


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("STRIDEWISE_IMPLS_POOL", "ref"),
        ("STRIDEWISE_IMPLS_BINARY", "jit:winograd"),
        ("STRIDEWISE_VERBOSE_TIMESTAMP", "sometimes"),
        ("STRIDEWISE_VERBOSE_FILE", f"{os.devnull}/log"),
        ("STRIDEWISE_JIT_DUMP", f"{os.devnull}/dump"),
    ],
)
def test_other_bad_variables(variable, value, environment):
    environment(**{variable: value})
    with pytest.raises(sw.ConfigError, match=variable):
        sw.implementations("binary")


def test_empty_means_unset(environment):
    defaults = options.from_environment()
    names = ["IMPLS", "IMPLS_CONV", "MAX_ISA", "NUM_THREADS", "VERBOSE", "VERBOSE_FILE", "VERIFY", "JIT_DUMP"]
    environment(**{f"STRIDEWISE_{name}": " " for name in names})
    assert options.from_environment() == defaults


@pytest.mark.parametrize(
    ("ours", "openmp", "numba", "expected"),
    [("3", "5", "7", 3), ("", "5", "7", 5), ("", "5,2", "", 5), ("", "", "7", 7), ("", "many", "7", 7)],
)
def test_the_thread_count_falls_back_on_other_libraries_variables(ours, openmp, numba, expected, environment):
    environment(STRIDEWISE_NUM_THREADS=ours, OMP_NUM_THREADS=openmp, NUMBA_NUM_THREADS=numba)
    assert current().threads == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, []),
        ({"cpu.max": "max 100000"}, []),
        ({"outer/cpu.max": "250000 100000", "outer/inner/cpu.max": "max 100000"}, [3]),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, [1]),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_cgroup_quotas(files, expected, tmp_path):
    for name, text in (files | {"membership": "0::/outer/inner"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert thread_count.cgroup_quotas(tmp_path, tmp_path / "membership") == expected


@pytest.mark.parametrize(
    ("ours", "onednn", "dnnl", "expected"),
    [
        ("check", "dispatch", "error", {"check"}),
        ("0", "dispatch", "", set()),
        ("", "dispatch", "error", {"dispatch"}),
        ("", "", "error", {"error"}),
        ("", "debuginfo=5,dispatch,filter=(", "", {"dispatch"}),
    ],
)
def test_verbosity_falls_back_on_onednns_variables(ours, onednn, dnnl, expected, environment):
    environment(STRIDEWISE_VERBOSE=ours, ONEDNN_VERBOSE=onednn, DNNL_VERBOSE=dnnl)
    assert current().log.verbosity.kinds == expected


def test_verify_from_the_environment(environment):
    assert not current().verify
    environment(STRIDEWISE_VERIFY=1)
    assert current().verify


def test_the_log_file_is_appended_to_with_timestamps(environment, tmp_path, capsys):
    path = tmp_path / "Log File.txt"
    path.write_text("earlier\n")
    environment(STRIDEWISE_VERBOSE=1, STRIDEWISE_VERBOSE_FILE=path, STRIDEWISE_VERBOSE_TIMESTAMP=1)
    started = time.time()
    sw.add(f32([1]), f32([2]))
    earlier, *header, line = path.read_text().splitlines()
    _, version, stamp, *rest = line.split(",")
    assert (earlier, version, rest[:2]) == ("earlier", "v1", ["primitive", "exec"])
    assert started * 1e3 - 1 <= float(stamp) <= time.time() * 1e3 + 1
    assert "template:timestamp,operation," in header[-1]
    assert capsys.readouterr().out == ""


@needs_vector_isa
def test_the_environment_is_read_once_at_first_use(tmp_path):
    code = f"""
        import os
        os.environ["STRIDEWISE_JIT_DUMP"] = {str(tmp_path)!r}
        x = np.ones(9, np.float32)
        sw.add(x, x)
        os.environ["STRIDEWISE_IMPLS"] = "ref"
        sw.set_config(num_threads=1)
        print(sw.explain(sw.add, x, x).chosen)
    """
    assert is_vector_kernel(run_python(code))
    assert {".ll", ".s"} <= {path.suffix for path in tmp_path.iterdir()}


def test_blocks_nest_and_are_undone_by_errors():
    before = current()
    with pytest.raises(ZeroDivisionError), sw.config(impls="ref", num_threads=3):
        with sw.config(impls={"conv": "jit:numba"}):
            assert (sw.implementations("conv"), sw.implementations("binary")) == (["jit:numba"], REFERENCE)
            assert current().threads == 3
        assert sw.implementations("conv") == REFERENCE
        raise ZeroDivisionError
    assert current() is before


def test_a_block_is_for_its_own_thread():
    everything = sw.implementations("conv")
    with ThreadPoolExecutor(1) as other:
        other.submit(int).result()  # the thread starts outside the block
        with sw.config(impls="ref"):
            assert other.submit(sw.implementations, "conv").result() == everything


def test_a_block_is_for_its_own_task():
    async def choose(impls):
        with sw.config(impls=impls):
            await asyncio.sleep(0)
            return sw.explain(sw.add, np.ones(2), 1).chosen

    async def both():
        return await asyncio.gather(choose("ref"), choose("jit:numba"))

    assert asyncio.run(both()) == ["ref:any", "jit:numba"]


def test_set_config_reaches_every_thread_and_open_block(environment):
    everything = sw.implementations("conv")
    with ThreadPoolExecutor(1) as other, sw.config(num_threads=3):
        assert other.submit(sw.implementations, "conv").result() == everything
        sw.set_config(impls={"conv": "ref"}, num_threads=5)
        assert other.submit(sw.implementations, "conv").result() == sw.implementations("conv") == REFERENCE
        assert sw.implementations("binary") != REFERENCE
        assert (current().threads, other.submit(current).result().threads) == (3, 5)
    sw.set_config(impls="")
    assert sw.implementations("conv") == everything


def test_a_program_that_calls_only_inside_blocks_repeats_a_call_unchecked():
    code = """
        from stridewise.dispatch import eager

        for _ in range(2):
            with sw.config(zero_strides="fold"):
                print(sw.add(np.ones(3), np.ones(3)).sum())
            eager._run_checked = None
    """
    assert run_python(code).split() == ["6.0", "6.0"]
