"""`stridewise log`."""

import itertools
import tracemalloc
from random import Random

import logs
import numpy as np
import pytest
from command_line import SAVINGS, stridewise

import stridewise as sw
from stridewise.cli import tally

MIXED = "\n".join(
    [
        "loading, please wait",
        "onednn_verbose,v1,info,cpu,isa:Intel AVX2",
        *logs.REPLAYABLE,
        "epoch 1 " + logs.BLOCKED_CONV.replace("v1,", "v1,1700000000000.125,"),
        logs.BLOCKED_CONV.replace(",exec,", ",create:cache_miss,"),
        logs.BLOCKED_CONV.replace("forward_training", "backward_bias"),
        logs.BLOCKED_CONV[:150],
        "mkldnn_verbose,exec,reorder,jit:uni,undef,in:f32_nchw out:f32_nChw8c,num:1,2x8x3x3,0.75",
        "",
    ]
)


@pytest.fixture
def report(tmp_path):
    def run(text, *options):
        (tmp_path / "log").write_bytes(text.encode() if isinstance(text, str) else text)
        return stridewise("log", tmp_path / "log", *options)

    return run


def summary(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def test_a_mixed_log_is_broken_down(report):
    found = report(MIXED, "--json").document
    assert (found["executions"], found["milliseconds"], found["passed_over"]) == (13, 7.1875, 3)
    assert summary(found["primitives"], "primitive", "calls", "milliseconds")[0] == ("convolution", 4, 2.75)
    assert summary(found["implementations"], "implementation", "calls")[0] == ("gemm:ref", 1)
    assert summary(found["fallbacks"], "implementation", "milliseconds") == [("gemm:ref", 2)]
    assert summary(found["not_replayable"], "first_line", "calls", "reason") == [
        (16, 1, "the line is cut short, or in the format of a oneDNN before 1.0"),
        (14, 1, "stridewise has no backward_bias pass of convolution"),
        (15, 1, "the line does not end in a time; it may be cut short"),
    ]
    assert sum(bool(row["pick"]) for row in found["problems"]) == len(logs.REPLAYABLE)
    assert "and 8 more" in report(MIXED, "--top", 2).out


@pytest.mark.parametrize("saved", SAVINGS.values(), ids=SAVINGS)
def test_how_it_was_saved_changes_nothing(saved, report):
    text = "\n".join(logs.REPLAYABLE) + "\n"
    assert report(saved(text)) == report(text)


@pytest.mark.parametrize("verbose", ["1", "all"])
def test_our_own_fallbacks_come_with_their_reason(verbose, report, capsys):
    x = np.zeros((2, 3), "float32")
    with sw.config(verbose=verbose):
        for _ in range(3):
            sw.add(x, np.broadcast_to(x[:, :1], (2, 3)))
        with sw.config(impls="ref"):
            sw.multiply(x, x)
    found = report(capsys.readouterr().out, "--json").document
    assert sorted(summary(found["fallbacks"], "calls", "reason")) == [
        (1, f"the settings or the CPU of that run; here it goes to {sw.explain(sw.multiply, x, x).chosen}"),
        (3, "zero stride on dim 1 of src1"),
    ]


def test_onednns_own_refusals_explain_its_fallbacks(report):
    fields = logs.OLD_CONV.removeprefix(logs.OLD).rpartition(",")[0].replace("gemm:ref", "jit:avx2")
    refusal = f"onednn_verbose,v1,primitive,create:dispatch,convolution,cpu,{fields},unsupported isa,src/a.cpp:1"
    assert report(f"{refusal}\n{logs.OLD_CONV}", "--json").document["fallbacks"][0]["reason"] == "unsupported isa"


def test_replay_checks_and_times_each_distinct_problem(report):
    with sw.config(impls="-jit:numba"):  # which is slow to compile
        outcome = report(MIXED, "--check", "--bench", "--seconds=0", "--json")
    replayed = [row for row in outcome.document["problems"] if row["pick"]]
    assert (outcome.status, outcome.document["failed"], len(replayed)) == (0, 0, len(logs.REPLAYABLE))
    for row in replayed:
        (timed,) = [each for each in row["trials"] if each["picked"]]
        assert row["check"] == ("reference" if row["pick"] == "ref:any" else "passed")
        assert row["replayed_milliseconds"] == timed["milliseconds"] * row["calls"] > 0


def test_memory_does_not_grow_with_the_log(monkeypatch):
    monkeypatch.setattr(tally, "MAX_DISTINCT", 50)
    monkeypatch.setattr(tally, "MAX_NAMES", 50)

    def peak(count):
        lines = (logs.OLD_BINARY.replace("jit:uni", f"jit:{number}") for number in range(count))
        counts = tally.Tally()
        tracemalloc.start()
        counts.read(lines, print)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        totals = itertools.chain(counts.untracked.values(), (total for _, total in counts.executions.values()))
        assert sum(total.calls for total in totals) == count
        return size

    assert peak(5000) < 1.2 * peak(500)


@pytest.mark.parametrize("line", [logs.OLD_BINARY.replace(".", ","), logs.OLD_BINARY + logs.OLD_CONV])
def test_a_time_is_never_taken_from_the_wrong_field(line, report):
    found = report(line, "--json").document
    assert found["milliseconds"] == 0 and "too many fields" in found["not_replayable"][0]["reason"]


def test_what_is_no_log_is_refused(report, tmp_path):
    report("").refused("0 lines")
    report(MIXED.encode("utf-16")).refused("UTF-8")
    stridewise("log", tmp_path / "absent").refused("absent: No such file")
    stridewise("log", tmp_path).refused(str(tmp_path))


def test_noise_neither_stops_it_nor_reaches_the_terminal(report):
    random = Random(1)
    lines = [logs.damaged(random, random.choice(logs.REPLAYABLE), logs.REPLAYABLE) for _ in range(500)]
    lines += ["x" * 200_000, logs.OLD_BINARY + "0" * 200_000, logs.OLD_BINARY.replace("jit:uni", "\x1b[2J")]
    status, out, _ = report("\n".join(lines).encode() + b"\n\xff\xfe\n", "--top=0")
    assert status == 0 and "longer than the limit" in out
    assert "\\x1b[2J" in out and "\x1b" not in out and "\0" not in out
