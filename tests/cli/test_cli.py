"""The command as a whole, and `info`, `schema`, `check` and `bench`."""

import json
import re
import shlex
import subprocess
import sys
import threading
import tomllib

import logs
import pytest
from command_line import SAVINGS, stridewise
from helpers import ROOT

import stridewise as sw
from stridewise import reference
from stridewise.cli import arguments, collecting, console, main
from stridewise.dispatch.prepared import Prepared

MANUAL = (ROOT / "docs" / "cli.md").read_text("utf-8")


def test_it_runs_as_a_module_and_is_installed_as_a_script():
    done = subprocess.run(
        [sys.executable, "-m", "stridewise", "check", "cnov"], cwd=ROOT, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("stridewise: unknown primitive 'cnov' (did you mean 'conv'?)")
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["scripts"]
    assert scripts == {"stridewise": f"{main.__module__}:{main.__name__}"}


def test_it_ends_quietly_when_its_reader_has_left():
    command = [sys.executable, "-m", "stridewise", "schema"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_the_operator_page_is_utf_8_whatever_the_code_page(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    page = subprocess.check_output([sys.executable, "-m", "stridewise", "schema", "--markdown"], cwd=ROOT)
    assert page.decode() == (ROOT / "docs" / "operators.md").read_text("utf-8")


@pytest.mark.parametrize("command", arguments._parsers()[1])
def test_the_manual_has_every_option_that_help_has(command):
    status, out, _ = stridewise(command, "--help")
    options = set(re.findall(r"(?m)^  (--[a-z-]+)", out))
    assert status == 0 and "--json" in options
    assert not [option for option in options if f"`{option}" not in MANUAL]


def test_the_manuals_commands_parse():
    commands = re.findall(r"(?m)^(?:\$ )?stridewise (.*)", MANUAL)
    assert len(commands) > 8
    for command in commands:
        assert arguments.parse(shlex.split(command, comments=True)).command == command.split()[0]


def test_bad_usage():
    stridewise().refused("COMMAND")
    stridewise("chekc").refused("did you mean 'check'")
    stridewise("info", "--jsno").refused("did you mean '--json'")
    stridewise("bench", "--seconds", "nan", "2x2:2x2").refused("--seconds")
    stridewise("check").refused("PROBLEM")
    stridewise("check", "conv", "shapes_net_50").refused("there is no file 'shapes_net_50'")


def test_info_shows_what_the_environment_leaves(environment):
    environment(STRIDEWISE_IMPLS_CONV="-jit:numba", STRIDEWISE_NUM_THREADS=3, STRIDEWISE_MAX_ISA="generic")
    facts = stridewise("info", "--json").document
    assert (facts["threads"], facts["isa"], facts["implementations"]["conv"]) == (3, "generic", ["ref:any"])
    assert facts["implementations"]["matmul"] == ["jit:numba", "ref:any"]
    assert "turned off by STRIDEWISE_IMPLS_CONV=-jit:numba: jit:numba" in stridewise("info").out
    environment(STRIDEWISE_MAX_ISA="avx3")
    for command in (["info"], ["log", __file__], ["run", ROOT / "examples/run/zero_stride.json"]):
        stridewise(*command).refused("stridewise: STRIDEWISE_MAX_ISA", "did you mean")


def test_schema():
    assert stridewise("schema").document == sw.schema()
    assert "commands" in stridewise("schema", "--run-file").document["required"]
    assert stridewise("schema", "--markdown").out == (ROOT / "docs" / "operators.md").read_text("utf-8")


def test_check_tries_every_implementation_and_marks_the_pick():
    outcome = stridewise("check", "matmul", "3x8:8x5", "--json")
    (problem,) = outcome.document["problems"]
    trials = problem["trials"]
    assert outcome.status == 0
    assert [each["implementation"] for each in trials] == sw.implementations("matmul")
    assert [each["implementation"] for each in trials if each["picked"]] == [problem["pick"]]
    assert all(each["declined"] or each["check"] == "passed" for each in trials[:-1])
    assert trials[-2]["check"] == "passed"


@pytest.mark.parametrize("fault", ["wrong", "unwritten"])
def test_a_wrong_kernel_fails_the_check(fault, monkeypatch, tmp_path):
    honest = Prepared.__call__

    def faulty(self, *tensors, out):
        before = out[1, 2]
        honest(self, *tensors, out=out)
        out[1, 2] = out[1, 2] + 0.001 if fault == "wrong" else before

    monkeypatch.setattr(Prepared, "__call__", faulty)
    (tmp_path / "log").write_text(logs.OLD_BINARY)
    for command in (
        ["check", logs.OLD_BINARY],
        ["bench", "--check", logs.OLD_BINARY],
        ["log", tmp_path / "log", "--check"],
    ):
        status, out, _ = stridewise(*command, *["--seconds=0"] * (command[0] == "bench"))
        assert status == 1
        assert "FAILED: 1 of 6 elements differ; at (1, 2)" in out
        assert "stridewise_verbose,v1,primitive,exec,cpu,binary" in out


def test_a_mismatch_under_verification_is_a_failed_check(monkeypatch):
    monkeypatch.setattr(reference, "compare", lambda *_: reference.Mismatch((0, 0), 1, 2, 0.0, 1))
    with sw.config(verify=True):
        status, _, err = stridewise("run", ROOT / "examples/run/gemm_without_c.json")
    assert status == 1 and "disagrees with the reference" in err


@pytest.mark.usefixtures("reference_only")
def test_bench_counts_the_operations_and_the_bytes():
    problems = stridewise(
        "bench", "--seconds=0", "--json", "conv", "g2mb1ic4ih5oc6kh3", "matmul", "2x3:3x4", "eltwise", "9"
    )
    conv, matmul, relu = (each["trials"][0] for each in problems.document["problems"])
    assert conv["gflops"] * conv["milliseconds"] * 1e6 == pytest.approx(2 * 6 * 9 * 2 * 9)
    assert matmul["gflops"] * matmul["milliseconds"] * 1e6 == pytest.approx(2 * 2 * 3 * 4)
    assert relu["gflops"] is None
    assert relu["gigabytes_per_second"] * relu["milliseconds"] * 1e6 == pytest.approx(72)


def test_a_logged_line_replays_with_its_strides_even_if_the_shell_splits_it():
    line = logs.OLD_BINARY.replace("src_f32::blocked:ba:f0", "src:f32::blocked:ba:3x0:f0")
    for words in ([line], line.split()):
        (problem,) = stridewise("check", "--json", *words).document["problems"]
        assert problem["pick"] == "ref:any"
        assert {each["declined"] for each in problem["trials"][:-1]} == {"zero stride on dim 1 of src1"}


SHAPES = f"""\
# a comment, then a list
ic2ih4oc2kh3n"net:conv 1*3"  ic2ih4oc2kh1 # two on a line
--reset --matmul --dt=f32,f64 \\
  --batch=more
dnnl_verbose,info,cpu,runtime:OpenMP
{logs.OLD_BINARY}
"""


@pytest.mark.usefixtures("reference_only")
@pytest.mark.parametrize("saved", [str, *SAVINGS.values()], ids=["plain", *SAVINGS])
def test_a_shapes_file(saved, tmp_path):
    (tmp_path / "shapes").write_bytes(saved(SHAPES).encode())
    (tmp_path / "more").write_bytes(saved("2x3:3x2\n").encode())
    found = stridewise("check", "--json", "--mb=1", tmp_path / "shapes").document["problems"]
    assert [each["problem"] for each in found] == [
        'convolution --mb=1 ic2ih4oc2kh3n"net:conv 1*3"',
        "convolution --mb=1 ic2ih4oc2kh1",
        "matmul --dt=f32 2x3:3x2",
        "matmul --dt=f64 2x3:3x2",
        "binary 2x3:2x3 2x3",
    ]
    assert found[0]["line"].endswith("mb1_ic2oc2_ih4oh2kh3sh1dh0ph0_iw4ow2kw3sw1dw0pw0")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("conv ic3ih8oc4hk3", "unknown size 'hk'"),
        ("conv ic3ih8oc4", "does not give kh"),
        ("conv ic3ih2oc4kh3", "leave no output"),
        ("conv g2ic3ih8oc4kh3", "g2 does not divide"),
        ("matmul 2x3:4x5", "inner dims 3 and 4 differ"),
        ("matmul 2x3:3x5:2x6", "does not have the shape (2, 6)"),
        ("--dt=f23 2x3:3x5", "unknown data type 'f23'"),
        ("--attr-postops=relu", "did you mean '--attr-post-ops='"),
        ("--attr-post-ops=rleu 2x3:3x5", "did you mean 'eltwise_relu'"),
        ("4x5", "name the primitive"),
        ("matmul 100000x100000:100000x1", "the limit is 2 GiB"),
        ("cumsum --dir=BWD_D 3x8", "no backward_data pass of cumsum"),
        ("--cnov --reset ic3ih8oc4kh3", "did you mean '--conv'"),
        ("--match=(x+)+y 2x2:2x2", "--match is limited"),
        (logs.OLD_BINARY[:60], "cut short"),
    ],
    ids=lambda text: text[:30],
)
@pytest.mark.usefixtures("reference_only")
def test_a_bad_problem_is_skipped_in_a_file_and_an_error_on_the_command_line(line, cause, tmp_path):
    (tmp_path / "shapes").write_text(f"2x2:2x2\n\n{line}\n--matmul --reset 3x3:3x3")
    outcome = stridewise("check", "--json", tmp_path / "shapes")
    (skipped,) = outcome.document["skipped"]
    assert outcome.status == 0 and cause in skipped["reason"] and skipped["first"].endswith("shapes: line 3")
    assert [each["problem"] for each in outcome.document["problems"]] == ["matmul 2x2:2x2", "matmul 3x3:3x3"]

    outcome = stridewise("check", "2x2:2x2", *line.split())
    outcome.refused(cause)
    assert not outcome.out

    (tmp_path / "shapes").write_text(line)
    stridewise("check", tmp_path / "shapes").refused("nothing can run in", "shapes: line 1: ", cause)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--batch=shapes", "nested 8 deep"),
        ("--batch=absent", "no such file"),
        ("1" * 70_000, "longer than the limit"),
        ("--dt=" + "f32,\\\n" * 20_000, "continues past the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_a_file_that_cannot_be_read_is_refused_before_anything_runs(line, cause, tmp_path):
    (tmp_path / "shapes").write_text(f"2x2:2x2\n\n{line}\n")
    outcome = stridewise("check", tmp_path / "shapes")
    outcome.refused("shapes: line 3: ", cause)
    assert not outcome.out


@pytest.mark.usefixtures("reference_only")
def test_a_stray_word_spoils_its_line_and_a_misspelt_driver_all_until_the_next(tmp_path):
    (tmp_path / "shapes").write_text("relu 1\nbutterfly 2\n3\nsoftmx\n4x4\nexp 5")
    found = stridewise("check", "--json", tmp_path / "shapes").document
    assert [each["problem"] for each in found["problems"]] == ["eltwise 1", "eltwise 3", "eltwise 5"]
    assert list(reasons(found).values()) == [1, 1]


def reasons(document):
    return {each["reason"]: each["problems"] for each in document["skipped"]}


@pytest.mark.usefixtures("reference_only")
def test_a_test_file_takes_its_driver_from_its_name_and_counts_what_it_skips(tmp_path):
    (tmp_path / "shapes_small").write_text('ic2iw3oc2kw2n"kept" ic2iw4oc2kw2n"other"')
    (tmp_path / "test_deconv_ci").write_text(
        "--reset --inplace=true,false --match=.*kept.* --dir=FWD_D,UP,UP --dt=f32,f8_e5m2\n"
        "--attr-post-ops=relu, \\\n  sum:0.5\n--batch=shapes_small\n--xyz=1 --batch=shapes_small\n"
    )
    (tmp_path / "test_lrn_ci").write_text("ic4ih4")
    files = tmp_path / "test_deconv_ci", tmp_path / "test_lrn_ci"
    found = stridewise("check", "--json", *files).document
    assert [each["problem"] for each in found["problems"]] == [
        'deconvolution --dir=FWD_D --dt=f32 --attr-post-ops=relu ic2iw3oc2kw2n"kept"'
    ]
    assert reasons(found) == {
        "unknown direction 'UP'": 16,
        "stridewise has no data type 'f8_e5m2'": 4,
        "unknown option '--xyz=' (did you mean '--axis='?)": 2,
        "left out by --match": 2,
        "stridewise has no sum post-op with a scale or a zero point": 1,
        "stridewise has no lrn primitive": 1,
    }
    assert found["nothing_can_run_in"] == [str(files[1])]
    text = stridewise("bench", "--seconds=0", *files).out
    assert "26 skipped" in text and "16  unknown direction 'UP'" in text and "Nothing can run in" in text
    stridewise("check", "--dt=f32,f23", files[0]).refused("unknown data type 'f23'")


@pytest.mark.usefixtures("reference_only")
def test_a_billion_combinations_stay_within_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(collecting, "MAX_PROBLEMS", 3)
    monkeypatch.setattr(collecting, "MAX_EXAMINED", 50)
    many = " ".join(f"--{name}={','.join(['1'] * 1000)}" for name in ("mb", "alpha", "beta"))
    (tmp_path / "runs").write_text(f"eltwise {many} 4")
    found = stridewise("check", "--json", tmp_path / "runs").document
    assert len(found["problems"]) == 3 and reasons(found) == {"past the limit of 3 problems run": 10**9 - 3}
    (tmp_path / "fails").write_text(f"eltwise 4 --alg=linear {many} 4")
    found = stridewise("check", "--json", tmp_path / "fails").document
    assert list(reasons(found).values()) == [10**9 - 49, 49]
    stridewise("check", "eltwise", *many.split(), "4").refused("1000 combinations")


@pytest.mark.usefixtures("reference_only")
@pytest.mark.parametrize(
    ("words", "note"),
    [
        ("relu --tag=aBx8b 1x8x2", "a plain layout stands in"),
        ("add --dt=s8 2:2", "an integer that overflows"),
        ("bnorm ic2iw2", "the statistics are given"),
        ("add --attr-post-ops=swish 2:2", "eltwise_swish has the alpha"),
        ("matmul --dt=f32:s8:f32 --attr-scales=wei:per_oc:bf16 2x2:2x2", "the scales are float32"),
    ],
)
def test_a_stand_in_for_what_was_written_is_noted(words, note):
    assert f"  note: {note}" in stridewise("check", *words.split()).out


@pytest.mark.usefixtures("reference_only")
def test_what_runs_as_written_has_no_note():
    words = "silu 4 reorder --ddt=s8 4 --reset bnorm --flags=G ic2iw2 conv --attr-post-ops=relu ic2iw2oc2kw1"
    assert [each["notes"] for each in stridewise("check", "--json", words).document["problems"]] == [[]] * 4


def test_json_stays_clean_under_a_verbose_log_and_long_work_shows_progress(environment, monkeypatch, tmp_path):
    environment(STRIDEWISE_VERBOSE="all", STRIDEWISE_IMPLS="ref")
    outcome = stridewise("run", ROOT / "examples/run/zero_stride.json", "--json")
    assert outcome.document["failed"] == 0 and "stridewise_verbose" in outcome.err

    reported, honest = threading.Event(), console.printable
    monkeypatch.setitem(console.PROGRESS_SECONDS, "file", 0.001)
    monkeypatch.setattr(console, "printable", lambda text: ("1/1" in text and reported.set()) or honest(text))
    monkeypatch.setattr(Prepared, "__call__", lambda *_, out: reported.wait(60))
    outcome = stridewise("check", "--json", "2x2:2x2")
    assert "] 1/1 matmul 2x2:2x2\n" in outcome.err and json.loads(outcome.out)
