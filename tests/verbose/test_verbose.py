"""The log, in oneDNN's v1 format."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import BFLOAT16, HOST_ISA, channels_last, f32, run_python, view

import stridewise as sw
from stridewise.dispatch import execution
from stridewise.verbose.writing.appending import append

PREFIX = "stridewise_verbose,v1,primitive,"


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def untimed(line):
    rest, _, milliseconds = line.rpartition(",")
    assert float(milliseconds) >= 0
    return rest


@pytest.fixture
def fields(log):
    """A function that runs a call and returns its line's descriptors, attributes, auxiliary field and problem."""

    def run(function, *args, **kwargs):
        with sw.config(verbose="profile_exec", impls="ref"):
            function(*args, **kwargs)
        (line,) = log()
        assert line.count(",") == 12
        return line.split(",")[8:12]

    return run


def test_the_zero_stride_story_in_a_new_process():
    code = """
        repeated = np.lib.stride_tricks.as_strided(np.arange(1, 7, dtype="f4"), (2, 3), (12, 0))
        print(sw.add(np.zeros((2, 3), "f4"), repeated).tolist())
    """
    *lines, executed, result = run_python(code, STRIDEWISE_VERBOSE="dispatch,1", STRIDEWISE_NUM_THREADS=2).splitlines()
    problem = "undef,src:f32::blocked:ab::f0 src:f32::blocked:ba:3x0:f0 dst:f32::blocked:ab::f0,,alg:binary_add,2x3:2x3"
    assert lines == [
        f"stridewise_verbose,v1,info,stridewise v{sw.__version__}",
        "stridewise_verbose,v1,info,cpu,runtime:threadpool,nthr:2",
        f"stridewise_verbose,v1,info,cpu,isa:{HOST_ISA.name if HOST_ISA else 'generic'}",
        f"{PREFIX}info,template:operation,engine,primitive,implementation,prop_kind,memory_descriptors,attributes,"
        "auxiliary,problem_desc,exec_time",
        *[
            f"{PREFIX}create:dispatch,binary,cpu,binary,{name},{problem},zero stride on dim 1 of src1"
            for name in sw.implementations("binary")[:-1]
        ],
    ]
    assert untimed(executed) == f"{PREFIX}exec,cpu,binary,ref:any,{problem}"
    assert result == "[[1.0, 1.0, 1.0], [4.0, 4.0, 4.0]]"


def test_a_matmul_is_created_once_and_then_found(log):
    arguments = zeros(4, 10, 32), zeros(24, 32).T, zeros(24)
    post_ops = [sw.post.relu(), sw.post.add(zeros(24))]
    execution._executables.clear()
    with sw.config(verbose="profile_create"):
        name = sw.prepare(sw.matmul, *arguments, post_ops=post_ops).impl
        sw.matmul(*arguments, post_ops=post_ops)
    rest = (
        f"cpu,matmul,{name},undef,src:f32::blocked:abc::f0 wei:f32::blocked:acb::f0 bia:f32::blocked:abc::f0_mask4 "
        "dst:f32::blocked:abc::f0,attr-post-ops:eltwise_relu+binary_add:f32:4,,4x10x32:1x32x24"
    )
    assert [*map(untimed, log())] == [f"{PREFIX}create:cache_miss,{rest}", f"{PREFIX}create:cache_hit,{rest}"]


def test_a_depthwise_convolution(log):
    arguments = channels_last(zeros(1, 32, 14, 14)), zeros(32, 1, 3, 3)
    attributes = {"stride": 2, "padding": 1, "groups": 32, "post_ops": [sw.post.clip(0, 6)]}
    name = sw.explain(sw.conv, *arguments, **attributes).chosen
    with sw.config(verbose=1):
        sw.conv(*arguments, **attributes)
    assert [*map(untimed, log())] == [
        f"{PREFIX}exec,cpu,convolution,{name},forward_inference,src:f32::blocked:acdb::f0 wei:f32::blocked:abcde::f0 "
        "bia:undef::undef::: dst:f32::blocked:acdb::f0,attr-post-ops:eltwise_clip:0:6,alg:convolution_direct,"
        "g32mb1_ic32oc32_ih14oh7kh3sh2dh0ph1_iw14ow7kw3sw2dw0pw1"
    ]


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        (zeros(2, 3, dtype="int8").T, "s8::blocked:ba::f0"),
        (zeros(2, 5, dtype="uint8")[:, :3], "u8::blocked:ab:5x1:f0"),
        (zeros(2, 3, dtype=BFLOAT16)[::-1], "bf16::blocked:ab:-3x1:f0"),
        (zeros(dtype="float64"), "f64::blocked:a::f0"),
        (view(zeros(3), (2, 3), (0, 1)), "f32::blocked:ab:0x1:f0"),
        (view(zeros(6), (1, 2, 3), (100, 3, 1)), "f32::blocked:abc::f0"),
    ],
)
def test_descriptors(tensor, expected, fields):
    assert fields(sw.multiply, tensor, tensor)[0].split()[0] == f"src:{expected}"


def test_ranks_are_padded_to_match(fields):
    assert fields(sw.multiply, zeros(2, 3, 4), zeros(4))[2:] == ["alg:binary_mul", "2x3x4:1x1x4"]
    assert fields(sw.matmul, zeros(4), zeros(4))[3] == "1x4:4x1"


def test_conv_counts_dilation_from_0_and_keeps_trailing_padding_apart(fields):
    descriptors, attributes, _, problem = fields(
        sw.conv, zeros(2, 3, 9), zeros(4, 3, 2), zeros(4), dilation=3, padding=[(1, 2)]
    )
    assert "bia:f32::blocked:a::f0" in descriptors.split()
    assert (attributes, problem) == ("attr-padding-after:2", "mb2_ic3oc4_iw9ow9kw2sw1dw2pw1")
    assert fields(sw.conv, zeros(1, 1, 2, 3, 4), zeros(1, 1, 2, 2, 2))[3] == (
        "mb1_ic1oc1_id2od1kd2sd1dd0pd0_ih3oh2kh2sh1dh0ph0_iw4ow3kw2sw1dw0pw0"
    )


def test_post_ops_have_onednns_words(fields):
    post = sw.post
    post_ops = [post.gelu(), post.gelu("tanh"), post.sigmoid(), post.clip(high=0.5), post.maximum(zeros(2, 1))]
    assert fields(sw.add, zeros(2, 3), 1, post_ops=post_ops)[1] == (
        "attr-post-ops:eltwise_gelu_erf+eltwise_gelu_tanh+eltwise_logistic+eltwise_clip:-3.40282e+38:0.5+binary_max:f32:1"
    )


def test_a_line_tells_problems_apart(fields):
    a, post = zeros(4, 4), sw.post
    variants = [
        {},
        {"c": a},
        {"c": a[0]},
        {"c": a, "beta": 0},
        {"c": a, "beta": 2},
        {"alpha": 2},
        {"trans_a": True},
        {"trans_b": True},
        {"out": zeros(4, 4, dtype="float16")},
        {"out": zeros(4, 4).T},
        {"out_dtype": "float16"},
        {"post_ops": [post.subtract(a)]},
        {"post_ops": [post.subtract(a.T)]},
        {"post_ops": [post.subtract(a[::-1])]},
        {"post_ops": [post.subtract(a, reverse=True)]},
        {"post_ops": [post.subtract(sw.constant(a))]},
    ]
    lines = [tuple(fields(sw.gemm, a, a, **variant)) for variant in variants]
    assert len(set(lines)) == len(lines)


def test_copies_are_mentioned(fields):
    a = zeros(4, 4)
    assert fields(sw.add, a, a.astype(">f4"))[1] == "attr-copy:src1"
    assert fields(sw.add, a, a.T, out=a)[1] == "attr-copy:dst"
    assert fields(sw.add, a, a, out=a)[1] == ""


@pytest.mark.parametrize(
    ("verbose", "expected"),
    [
        (0, set()),
        ("none", set()),
        (1, {"error", "exec"}),
        ("2", {"error", "exec", "create:cache_hit"}),
        ("error", {"error"}),
        ("check", {"create:check"}),
        (" Dispatch , PROFILE_EXEC ", {"create:dispatch", "exec"}),
        ("profile", {"exec", "create:cache_hit"}),
        ("all", {"error", "exec", "create:cache_hit", "create:check", "create:dispatch"}),
        ("all,filter=conv", set()),
        ("1,filter=^bin|mat", {"error", "exec"}),
    ],
)
def test_which_lines_each_word_turns_on(verbose, expected, log):
    repeated = view(f32([1]), (2,), (0,))
    sw.add(repeated, repeated)
    with sw.config(verbose=verbose):
        sw.add(repeated, repeated)
        with pytest.raises(sw.Error):
            sw.add(zeros(2, 3), zeros(4, 5))
    assert {line.split(",")[3] for line in log()} == expected


def test_an_error_is_one_line_without_stray_commas(log):
    with sw.config(verbose="error"), pytest.raises(sw.Error):
        sw.add(zeros(2, 3), zeros(4, 5))
    assert log() == [f"{PREFIX}error,binary,a of shape (2; 3) and b of shape (4; 5) do not broadcast"]


def test_every_call_is_logged_however_warm_and_only_while_asked(log):
    x = zeros(5)
    sw.add(x, x), sw.add(x, x)
    with sw.config(verbose=1):
        sw.add(x, x), sw.add(x, x), sw.add(x, x)
    sw.add(x, x)
    assert len(log()) == 3


IMAGE, CHANNELS = zeros(2, 4, 6, 6), zeros(4)
INFERENCE_LINES = [
    (lambda x: sw.gelu(x), "eltwise", ",alg:eltwise_gelu_erf alpha:0 beta:0,2x4x6x6"),
    (lambda x: sw.leaky_relu(x, 0.25), "eltwise", ",alg:eltwise_relu alpha:0.25 beta:0,2x4x6x6"),
    (lambda x: sw.where(x > 0, x, zeros(6)), "where", ",alg:binary_select,2x4x6x6:2x4x6x6:1x1x1x6"),
    (lambda x: sw.reorder(x, "nhwc", "int8"), "reorder", "attr-out-dtype:s8,,2x4x6x6"),
    (lambda x: sw.softmax(x, 1), "softmax", ",alg:softmax_accurate axis:1,2x4x6x6"),
    (lambda x: sw.log_softmax(x), "softmax", ",alg:softmax_log axis:3,2x4x6x6"),
    (lambda x: sw.layer_norm(x, x, x), "layer_normalization", "attr-axis:3 attr-eps:1e-05,flags:CH,2x4x6x6"),
    (lambda x: sw.rms_norm(x, axis=2, eps=0.5), "layer_normalization", "attr-axis:2 attr-eps:0.5,flags:M,2x4x6x6"),
    (lambda x: sw.group_norm(x, CHANNELS, groups=2), "group_normalization", "attr-eps:1e-05,flags:C,g2mb2ic4ih6iw6"),
    (lambda x: sw.batch_norm(x, CHANNELS, CHANNELS), "batch_normalization", "attr-eps:1e-05,flags:G,mb2ic4ih6iw6"),
    (lambda x: sw.max_pool(x, 2), "pooling", ",alg:pooling_max,mb2ic4_ih6oh3kh2sh2dh0ph0_iw6ow3kw2sw2dw0pw0"),
    (
        lambda x: sw.avg_pool(x, 3, padding=1, count_include_pad=True),
        "pooling",
        ",alg:pooling_avg_include_padding,mb2ic4_ih6oh2kh3sh3dh0ph1_iw6ow2kw3sw3dw0pw1",
    ),
    (lambda x: sw.reduce("l2", x, (2, 3)), "reduction", ",alg:reduction_norm_lp_sum p:2 eps:0,2x4x6x6:2x4x1x1"),
    (
        lambda x: sw.conv_transpose(x, zeros(4, 3, 2, 2), stride=2),
        "deconvolution",
        ",alg:deconvolution_direct,mb2_ic4oc3_ih6oh12kh2sh2dh0ph0_iw6ow12kw2sw2dw0pw0",
    ),
    (
        lambda x: sw.attention(x, x, x, scale=0.5, causal=True),
        "sdpa",
        "attr-score-scale:0.5,alg:softmax_accurate_inf_as_zero msk:causal_bottom_right,2x4x6x6:2x4x6x6:2x4x6x6",
    ),
]


@pytest.mark.parametrize(("call", "primitive", "ending"), INFERENCE_LINES, ids=[each[1] for each in INFERENCE_LINES])
def test_lines_of_the_inference_primitives(log, call, primitive, ending):
    with sw.config(verbose="profile_exec", impls="ref"):
        call(IMAGE)
    (line,) = log()
    assert line.startswith(f"{PREFIX}exec,cpu,{primitive},ref:any,")
    assert untimed(line).split(",", 9)[-1] == ending


def test_scales_and_zero_points(fields):
    a, b = sw.Quantized(zeros(2, 8, dtype="uint8"), 0.5, 3), sw.Quantized(zeros(8, 4, dtype="int8"), CHANNELS, axis=1)
    assert fields(sw.matmul, a, b, out_dtype="uint8", out_scale=0.25, out_zero_point=128)[:2] == [
        "src:u8::blocked:ab::f0 wei:s8::blocked:ab::f0 dst:u8::blocked:ab::f0",
        "attr-scales:src0:0:f32+wei:2:f32+dst:0:f32 attr-zero-points:src0:0:u8+dst:0:s32 attr-out-dtype:u8 "
        "attr-out-scale:0.25 attr-out-zero-point:128",
    ]
    grouped = sw.Quantized(zeros(16, 4, dtype="int8"), zeros(2, 4), axis=0, group_size=8, bits=4)
    assert fields(sw.matmul, zeros(2, 16), grouped)[:2] == [
        "src:f32::blocked:ab::f0 wei:s4::blocked:ab::f0 dst:f32::blocked:ab::f0",
        "attr-scales:wei:3:f32:8x1",
    ]


def test_writers_of_one_file_lose_no_lines(tmp_path):
    path, lines = tmp_path / "log", [f"line {number}\n" for number in range(2000)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, [str(path)] * len(lines), lines))
    assert sorted(path.read_text().splitlines(keepends=True)) == sorted(lines)
