"""From text back to problems: our lines exactly, and oneDNN's lines and benchdnn's descriptors as nearly as we can."""

import contextlib
from random import Random

import logs
import numpy as np
import pytest
from battery import described
from cases import any_case
from families import FAMILIES, Sizes
from helpers import DTYPES, usual_dtype

import stridewise as sw
from stridewise._functions.general import bind
from stridewise.cli.replay import Replay, line_of, replayable
from stridewise.dispatch.arguments import read_call
from stridewise.primitives.formulate import formulate
from stridewise.verbose.reading.benchdnn.drivers import DRIVERS
from stridewise.verbose.reading.benchdnn.reader import BenchdnnReader
from stridewise.verbose.reading.benchdnn.tokens import words_of
from stridewise.verbose.reading.rebuild import signature_of
from stridewise.verbose.reading.records import record_of

post = sw.post


def problem_of(function, *args, **kwargs):
    return formulate(read_call(bind(function, args, kwargs), descriptors_allowed=True)[0])[0]


def parsed(line):
    return formulate(signature_of(record_of(line)))[0]


def signatures(text):
    reader = BenchdnnReader()
    groups = filter(None, [reader.read(word, strict=True) for _, word in words_of(text)])
    return [signature_of(case.record()) for group in groups for _, case in group.cases() if case]


def tensor(*shape, dtype="float32", order=None):
    order = order or range(len(shape))
    return np.zeros([shape[dim] for dim in order], dtype).transpose(np.argsort(order))


def nhwc(*shape, dtype="float32"):
    return tensor(*shape, dtype=dtype, order=(0, *range(2, len(shape)), 1))


def generated(primitive, count):
    random, found = Random(primitive), 0
    while found < count:
        rows, columns, depth = (random.choice([0, 1, 1, 2, 3, 8, 9]) for _ in range(3))
        sizes = Sizes(max(1, rows), columns, depth, random.randint(1, 3))
        case = any_case(random, random.choice(FAMILIES[primitive]), sizes, random.choice(DTYPES))
        with contextlib.suppress(sw.Error):  # such as subtracting booleans
            args, kwargs = case.arguments(described(case), case.out)
            problem, found = problem_of(case.function, *args, **kwargs), found + 1
            yield problem


@pytest.mark.parametrize("primitive", FAMILIES)
def test_writing_a_problem_and_reading_it_back_is_the_identity(primitive, effort):
    for problem in generated(primitive, 30 * len(FAMILIES[primitive]) * effort):
        line = line_of(problem, "ref:any")
        assert parsed(line) == problem, line


BYTES = tensor(4, 4, dtype="int8")
CLOSE_CALLS = [
    *[
        (sw.clip, [tensor(2, dtype=dtype), *bounds], {})
        for dtype in ("bool", "int8")
        for bounds in [(), (0, 1), (0.0, 1)]
    ],
    (sw.clip, [BYTES, None, np.inf], {}),
    (sw.clip, [tensor(2), None, 3.40282e38], {}),
    (sw.less, [BYTES, BYTES], {"post_ops": [post.clip(), post.clip(0, 1), post.clip(0.0, 1.0)]}),
    (sw.add, [BYTES, 1], {"post_ops": [post.relu(), post.leaky_relu(0)]}),
    (sw.leaky_relu, [tensor(2), 0], {}),
    *[(sw.exp, [np.zeros(shape)], {}) for shape in [(), (1,)]],
    *[(sw.reduce, ["l2", tensor(1, 3, 1)], {"axis": axis}) for axis in [(), 0, (1, 2)]],
    (sw.gemm, [tensor(2, 2, dtype="complex64")] * 3, {"alpha": 1e20 + 2j, "beta": -1j}),
    (sw.conv, [tensor(1, 1, 0), tensor(1, 1, 3)], {"padding": "same"}),
    (sw.max_pool, [tensor(1, 1, 0), 3], {"padding": "same"}),
    (sw.conv_transpose, [tensor(1, 1, 4), tensor(1, 1, 2)], {"stride": 3, "padding": "same"}),
    (sw.batch_norm, [tensor(*[2] * 7), 0, 1], {}),
    (sw.relu, [tensor(*[1] * 29, 2, 1, 3, order=range(31, -1, -1))], {}),
    (sw.matmul, [sw.Quantized(BYTES, 1, axis=1), sw.Quantized(BYTES, np.ones((1, 4)), axis=0, group_size=4)], {}),
    (sw.matmul, [tensor(4, 4), sw.Quantized(BYTES, np.ones((4, 4)), axis=1, group_size=1)], {}),
]


@pytest.mark.parametrize(("function", "args", "kwargs"), CLOSE_CALLS)
def test_problems_that_onednns_words_alone_would_confuse(function, args, kwargs):
    problem = problem_of(function, *args, **kwargs)
    assert parsed(line_of(problem, "ref:any")) == problem


def test_every_kind_of_line_that_we_log_is_read(log, environment):
    environment(STRIDEWISE_VERBOSE="all", STRIDEWISE_VERBOSE_TIMESTAMP=1)
    repeated = np.broadcast_to(tensor(2, 1), (2, 3))
    sw.add(repeated, repeated.astype(">f4", order="C"))
    lines = log()
    assert {line.split(",")[4][:10] for line in lines} == {"create:dis", "create:cac", "exec"}
    assert {parsed(line) for line in lines} == {problem_of(sw.add, repeated, tensor(2, 3))}


@pytest.mark.parametrize(("stored", "dtype"), [("f32", "float32"), ("u8", "uint8")])
def test_onednns_resampling(stored, dtype):
    problem = parsed(
        f"{logs.NEW}resampling,jit:avx2,forward_inference,src:f32::blocked:acdb::f0 dst:{stored}:a:blocked:acdb::f0,"
        "attr-post-ops:eltwise_relu,alg:resampling_linear,mb2ic8_ih3oh6_iw5ow7,0.5"
    )
    plain = problem_of(sw.resize, nhwc(2, 8, 3, 5), (6, 7), post_ops=[post.relu()])
    assert (problem.inputs, problem.details, problem.dst.shape) == (plain.inputs, plain.details, plain.dst.shape)
    assert [step.op for step in problem.steps] == ["relu"] + ["saturate"] * (stored == "u8")
    assert problem.dst.dtype == dtype


def test_onednns_lines():
    weights, fused = sw.constant(tensor(32, 8, 3, 3)), [post.add(nhwc(1, 32, 4, 4)), post.leaky_relu(0.1)]
    geometry = {"stride": 2, "padding": [(0, 1)] * 2, "groups": 2}
    a = sw.Quantized(tensor(4, 16, dtype="uint8"), 1, 3)
    b = sw.Quantized(tensor(8, 16, dtype="int8").T, tensor(8), axis=1)
    image, channels = tensor(1, 4, 6, 6), tensor(4)
    expected = [
        problem_of(sw.conv, nhwc(1, 16, 8, 8), weights, tensor(32), post_ops=fused, **geometry),
        problem_of(sw.matmul, a, b, tensor(8), out_dtype="uint8", out_scale=1),
        problem_of(sw.matmul, tensor(3, 16), tensor(5, 16).T, post_ops=[post.hardswish(), post.multiply(tensor(5))]),
        problem_of(sw.add, tensor(2, 3), tensor(3, 2).T),
        problem_of(sw.conv, image, tensor(4, 1, 3, 3), padding=1, groups=4, post_ops=[post.clip(0, 6)]),
        problem_of(sw.matmul, tensor(2, 3, 5), tensor(2, 4, 5).mT),
        problem_of(sw.reorder, tensor(2, 8, 3, 3), "nhwc", "int8"),
        problem_of(sw.batch_norm, tensor(2, 4, 3, 3), *[channels] * 4),
        problem_of(sw.max_pool, tensor(1, 2, 6), 3, stride=2, padding=[(0, 1)]),
    ]
    assert [*map(parsed, logs.REPLAYABLE)] == expected
    assert parsed("[rank 3] " + logs.OLD_BINARY.replace("f32", "F32").replace("binary", "Binary")) == expected[3]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("forward_training", "backward_bias", "no backward_bias pass of convolution"),
        ("cpu,convolution", "cpu,lrn", "no lrn primitive"),
        ("cpu,convolution", "cpu,convolutoin", "did you mean 'convolution'"),
        ("eltwise_relu:0.1", "eltwise_swish:2", "no eltwise_swish with the parameters 2"),
        ("sum+", "sum:0.5+", "sum post-op with a scale"),
        ("attr-scratchpad:user", "attr-dropout:any", "unknown attribute 'attr-dropout'"),
        ("attr-scratchpad:user", "attr-scales:wei:1", "only for 8-bit and 4-bit integers"),
        ("src:f32", "src:f8_e4m3", "no data type 'f8_e4m3'"),
        ("sum+", "sum:1:3+", "sum post-op with a scale or a zero point"),
    ],
)
def test_what_we_cannot_replay_is_named(old, new, cause):
    with pytest.raises(sw.Error, match=cause):
        parsed(logs.BLOCKED_CONV.replace(old, new))


def packed(*shape, **options):
    return sw.constant(nhwc(*shape, **options))


DESCRIPTORS = {
    "conv ic3ih8oc4kh3": (sw.conv, [nhwc(2, 3, 8, 8), packed(4, 3, 3, 3), tensor(4)], {}),
    'mb1_ic3oc4_ih8oh4kh3sh2ph1_iw5ow5kw3n"a b#c*2" # conv ic1': (
        sw.conv,
        [nhwc(1, 3, 8, 5), packed(4, 3, 3, 3), tensor(4)],
        {"stride": (2, 1), "padding": 1},
    ),
    "--conv --mb=3 --dir=FWD_I --stag=abx --wtag=oiw --dtag=ncw mb9ic2iw9oc2kw2dw2": (
        sw.conv,
        [tensor(3, 2, 9), tensor(2, 2, 2)],
        {"dilation": 3},
    ),
    "CONV G2IC2OC2ID4KD1OD2SD2": (
        sw.conv,
        [nhwc(2, 2, 4, 4, 4), sw.constant(tensor(2, 1, 1, 1, 1)), tensor(2)],
        {"stride": 2, "groups": 2},
    ),
    "deconv --dir=FWD_D --wtag=bacd ic2ih3oc4kh3sh2ph1oh6": (
        sw.conv_transpose,
        [nhwc(2, 2, 3, 3), tensor(2, 4, 3, 3)],
        {"stride": 2, "padding": 1, "output_padding": 1},
    ),
    '2x3x4:1x4x5_n"layer"': (sw.matmul, [tensor(2, 3, 4), sw.constant(tensor(1, 4, 5))], {}),
    "matmul --dt=bf16:bf16:f32 --wtag=ba --strides=8x1:: --bia_dt=f32 --attr-post-ops=add:f32:per_oc+relu 3x4:4x5": (
        sw.matmul,
        [tensor(3, 8, dtype="bfloat16")[:, :4], tensor(5, 4, dtype="bfloat16").T, tensor(5)],
        {"out_dtype": "float32", "post_ops": [post.add(tensor(5)), post.relu()]},
    ),
    "matmul --dt=f32:s4:f32 --attr-scales=wei:per_ocic:f32:8x1 1x16:16x4": (
        sw.matmul,
        [tensor(1, 16), sw.constant(sw.Quantized(tensor(16, 4, dtype="int8"), tensor(2, 4), 0, 0, 8, 4))],
        {},
    ),
    "ip mb3ic4oc5": (sw.matmul, [tensor(3, 4), sw.constant(tensor(5, 4).T), tensor(5)], {}),
    "pool --alg=avg_np --tag=axb ic3ih7kh3sh2": (sw.avg_pool, [nhwc(2, 3, 7, 7), 3], {"stride": 2}),
    "binary --alg=MUL --sdt=f32:f32 2x3:1x3": (sw.multiply, [tensor(2, 3), tensor(1, 3)], {}),
    "eltwise --alg=clip --alpha=0 --beta=6 7": (sw.clip, [tensor(7), 0, 6], {}),
    "softmax --alg=LOGSOFTMAX 2x3x4": (sw.log_softmax, [tensor(2, 3, 4), 1], {}),
    "layer_norm --flags=CH 2x3": (sw.layer_norm, [tensor(2, 3), tensor(3), tensor(3)], {}),
    "rms_norm 2x3": (sw.rms_norm, [tensor(2, 3)], {}),
    "subtract 2x3:2x1": (sw.subtract, [tensor(2, 3), tensor(2, 1)], {}),
    "reciprocal 3": (sw.reciprocal, [tensor(3)], {}),
    "where 3:1:3": (sw.where, [tensor(3, dtype="bool"), tensor(1), tensor(3)], {}),
    "attention 2x3x4:1x5x4:1x5x2": (sw.attention, [tensor(2, 3, 4), tensor(1, 5, 4), tensor(1, 5, 2)], {}),
    "gnorm g2ic4ih3": (sw.group_norm, [tensor(2, 4, 3, 3)], {"groups": 2}),
    "reduction --alg=mean 2x3:2x1": (sw.reduce, ["mean", tensor(2, 3), 1], {}),
    # Shorter shapes get dims at the end, and the last of a repeated size counts.
    "binary 4x5x2x3:4x5": (sw.add, [tensor(4, 5, 2, 3), tensor(4, 5, 1, 1)], {}),
    "reduction 2x3x4:2": (sw.reduce, ["sum", tensor(2, 3, 4), (1, 2)], {"keepdims": True}),
    "pool mb7ic3ih9mb1ih4kh2sh2": (sw.max_pool, [tensor(1, 3, 4, 4), 2], {}),
    # An extent of 0 is not given, a lone stride of 1 makes no dim, and division rounds towards zero.
    "pool ic3id0ih4oh0kh2sw1": (sw.max_pool, [tensor(2, 3, 4, 4), 2], {"stride": 1}),
    "pool ic1iw2kw3sw2": (sw.max_pool, [tensor(2, 1, 2), 3], {"stride": 2, "padding": [(0, 1)]}),
    # Negative padding: 9 - 3 + 1 = 7 outputs fit, so for 3 the borders are 2 and 2, or 0 and 4.
    "conv --tag=abx ic2iw9oc4ow3kw3": (sw.conv, [tensor(2, 2, 9)[..., 2:7], tensor(4, 2, 3), tensor(4)], {}),
    "pool ic2iw9ow3kw3pw0": (sw.max_pool, [tensor(2, 2, 9)[..., :5], 3], {"stride": 1}),
    "conv --dt=f64 --wtag=xcab g1ic2iw3oc4kw2": (
        sw.conv,
        [nhwc(2, 2, 3, dtype="float64"), tensor(4, 2, 2, dtype="f8", order=(2, 1, 0)), tensor(4, dtype="f8")],
        {},
    ),
    "eltwise --mb=5 --alg=swish --alpha=1 2x3": (sw.silu, [tensor(5, 3)], {}),
    "softmax --mb=5 --alg=softmax_log --stag=ba --dtag=any 2x3": (sw.log_softmax, [tensor(3, 5).T, 1], {}),
    "prelu --sdt=bf16:f32 2x3:1x3": (sw.prelu, [tensor(2, 3, dtype="bfloat16"), tensor(1, 3)], {}),
    "sum --sdt=f32:f32:f16 --stag=ab:ab:ba --scales=0.5 2x3": (
        sw.add,
        [tensor(2, 3)] * 2,
        {"post_ops": [post.add(tensor(3, 2, dtype="float16").T), post.multiply(tensor())]},
    ),
    "sum --stag=ba --dtag=undef --scales=1:1 2x3": (sw.add, [tensor(3, 2).T] * 2, {}),
    "add --attr-post-ops=mul:f32:3:ab:8x1+add:f16:per_tensor:xa+pow:1:-1+sum:1:0:s32 2x3:2x3": (
        sw.add,
        [tensor(2, 3)] * 2,
        {
            "post_ops": [
                *[post.multiply(tensor(2, 8)[:, :3]), post.add(tensor(3, 2, dtype="float16").T)],
                *[post.reciprocal(), post.add(tensor(2, 3, dtype="int32"))],
            ],
            "out": tensor(2, 3),
        },
    ),
    "lnorm --flags=CH --ss_dt=bf16 --stat_tag=ab --tag=abx:cab --attr-post-ops=mul:f32:per_oc 2x3x4": (
        sw.layer_norm,
        [tensor(2, 3, 4), *[tensor(4, dtype="bfloat16")] * 2],
        {"post_ops": [post.multiply(tensor(4))], "out": tensor(2, 3, 4, order=(2, 0, 1))},
    ),
    "rms_norm --flags=C 2x3": (sw.rms_norm, [tensor(2, 3), tensor(3)], {}),
    "bnorm --flags=GA ic3iw4eps0.5": (
        sw.batch_norm,
        [tensor(2, 3, 4), tensor(3), tensor(3)],
        {"eps": 0.5, "post_ops": [post.add(tensor(2, 3, 4)), post.relu()]},
    ),
    "reduction --alg=norm_lp_sum --p=2.0 --eps=0 2x3:2x1": (sw.reduce, ["l2", tensor(2, 3), 1], {}),
    "binary --alg=SELECT --stag=ba 2x3:1x3": (
        sw.where,
        [tensor(3, 2, dtype="int8").T, tensor(3, 2).T, tensor(1, 3)],
        {},
    ),
    "sdpa --mask=causal_bottom_right --scale=div 1x2x3x4:1x1x4x5:1x1x5x6": (
        sw.attention,
        [tensor(1, 2, 3, 4), tensor(1, 1, 4, 5).mT, tensor(1, 1, 5, 6)],
        {"causal": True},
    ),
    "sdpa --mask=buffer_1d --mdt=f16 --ktag=abdc 1x2x4x4:1x2x4x4:1x2x4x4": (
        sw.attention,
        [*[tensor(1, 2, 4, 4)] * 3, tensor(4, dtype="float16")],
        {},
    ),
    "sdpa 2x3x4:1x5x4:1x5x2": (sw.attention, [tensor(2, 3, 4), tensor(1, 5, 4), tensor(1, 5, 2)], {}),
    "matmul --dt=s8 --wtag=ab --runtime_dims_masks= --fix-times-per-prb=9 -v2 2x3:3x4": (
        sw.matmul,
        [sw.Quantized(tensor(2, 3, dtype="int8"), 1), sw.Quantized(tensor(3, 4, dtype="int8"), 1)],
        {"out_dtype": "int8"},
    ),
    "matmul --dt=s8:s8:f32 --wtag=ab --attr-scales=src:0:0.5+dst:per_oc 2x3:3x4": (
        sw.matmul,
        [sw.Quantized(tensor(2, 3, dtype="int8"), 1), sw.Quantized(tensor(3, 4, dtype="int8"), 1)],
        {"post_ops": [post.multiply(tensor(4))], "out_dtype": "float32"},
    ),
    "reorder --dtag=nChw16c --ddt=u8 1x2x3x4": (sw.reorder, [tensor(1, 2, 3, 4), "nhwc", "uint8"], {}),
}


@pytest.mark.parametrize("text", DESCRIPTORS)
def test_benchdnns_descriptors_and_defaults(text):
    function, args, kwargs = DESCRIPTORS[text]
    assert [formulate(each)[0] for each in signatures(text)] == [problem_of(function, *args, **kwargs)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("matmul --mb=4 2x3:3x4", "matmul takes no --mb"),
        ("matmul --attr-dropout=0.5 2x3:3x4", "nothing like --attr-dropout"),
        ("matmul --attr-rounding-mode=dst:stochastic 2x3:3x4", "nothing like --attr-rounding-mode"),
        ("matmul --attr-post-ops=select:f32 2x3:3x4", "no post-op 'binary_select'"),
        ("matmul --dt=f32:s8:f32 --attr-scales=wei:per_ocic:f32:2x2 2x4:4x4", "groups along one dim"),
        ("matmul --dt=f32:s8:f32 --attr-scales=wei:3:f32:2x1 --attr-zero-points=wei:3:s8:4x1 2x4:4x4", "the same"),
        ("conv --dt=u8:s8:f32 --attr-scales=wei:2 ic2iw3oc2kw1", "by output channel"),
        ("deconv ic2iw3oc2ow9kw1", "negative padding"),
        ("eltwise --alg=linear --alpha=-1 --beta=2 4", "no eltwise_linear with the parameters -1:2"),
        ("reorder --sdt=s4 4x4", "4-bit integers only"),
        ("reorder --dtag=aBcd8b 4x4", "does not fit a tensor of rank 2"),
        ("reduction --alg=norm_lp_sum --eps=0.5 2x3:2x1", "eps:0"),
        ("bnorm --flags= ic3iw4", "without given means"),
        ("sum --scales=0.5:2 2x3", "scales that differ"),
        ("sdpa --mask=causal_top_left 1x3x4:1x4x5:1x5x4", "as many queries as keys"),
        ("--lrn ic4ih4", "no lrn primitive"),
        ("--rnn --prop=FWD_I l2t1mb1sic4", "one layer in each call"),
        ("--rnn --alg=VANILLA_LSTM --with-projection=true t1mb1sic4", "no projection"),
    ],
)
def test_a_descriptor_never_becomes_another_problem(text, cause):
    with pytest.raises(sw.Error, match=cause):
        signatures(text)


def test_onednns_select_and_sdpa_and_our_older_word_for_causal():
    def plain(*arguments):
        return " ".join(f"{each}::blocked:abc::f0" for each in arguments)

    select = plain("src:f32", "src:f32", "src:s8", "dst:f32")
    assert parsed(f"{logs.NEW}binary,ref,undef,{select},,alg:binary_select,2x3x4:1x3x4:2x1x4,1") == problem_of(
        sw.where, tensor(2, 1, 4, dtype="int8"), tensor(2, 3, 4), tensor(1, 3, 4)
    )
    sdpa = plain("query:f32", "key:f32", "val:f32", "msk:f32", "dst:f32")
    q, k, v = tensor(2, 3, 4), tensor(2, 4, 5).mT, tensor(2, 5, 6)
    for scaling, scale in (("", 1), (" scl:div:f32:host", 0.5)):
        line = f"{logs.NEW}sdpa,ref,undef,{sdpa},,alg:softmax_accurate msk:buffer_2d{scaling},2x3x4:2x4x5:2x5x6,1"
        assert parsed(line) == problem_of(sw.attention, q, k, v, tensor(3, 5), scale=scale)
    causal = problem_of(sw.attention, q, k, v, causal=True)
    line = line_of(causal, "ref:any")
    assert "msk:causal_bottom_right" in line
    assert parsed(line.replace("causal_bottom", "causal:bottom")) == causal


def test_continued_lines():
    text = "--a=relu, \\\n  sum:0.5,\\\n # a comment\n exp \\\n 2x\\\n3 --b=, \\\n--c=1 \\\n ,2"
    assert words_of(text) == [(1, "--a=relu,sum:0.5,exp"), (5, "2x3"), (6, "--b=,"), (7, "--c=1,2")]


def test_a_later_driver_passes_over_the_options_that_were_not_for_it():
    found = signatures("eltwise --mb=3 --alg=exp 2x2 tanh 2x2 matmul 2x2:2x2")
    assert [(each.definition.name, each.out.shape) for each in found] == [
        ("exp", (3, 2)),
        ("tanh", (3, 2)),
        ("gemm", (2, 2)),
    ]


def test_each_of_our_names_means_that_function():
    for name, entry in sw.schema()["operators"].items():
        if entry["primitive"] in ("binary", "eltwise") and name in DRIVERS and name != "binary":
            count = len(entry["tensors"]) - 1
            (signature,) = signatures(f"{name} --dt={usual_dtype(name)} {':'.join('3' * count)}")
            assert (
                formulate(signature)[0].steps
                == problem_of(getattr(sw, name), *[sw.MemoryDesc(3, usual_dtype(name))] * count).steps
            )


def test_options_multiply_and_hold_until_reset():
    found = signatures("eltwise --dt=f32,Float64 --alg=relu,exp 2 --alg=tanh 3 --reset 4")
    assert [(each.definition.name, each.out.dtype.itemsize, *each.out.shape) for each in found] == [
        *[("relu", 4, 2), ("exp", 4, 2), ("relu", 8, 2), ("exp", 8, 2)],
        *[("tanh", 4, 3), ("tanh", 8, 3), ("relu", 4, 4)],
    ]


@pytest.mark.usefixtures("reference_only")
def test_damaged_text_gives_a_problem_that_runs_or_our_own_error(effort):
    random, outcomes = Random(0), {"ran": 0, "refused": 0}
    ours = [
        line_of(problem, "x") for primitive in FAMILIES for problem in generated(primitive, len(FAMILIES[primitive]))
    ]
    kinds = [(ours, True), (logs.REPLAYABLE, True), (list(DESCRIPTORS), False)]
    for _ in range(2000 * effort):
        texts, is_line = random.choice(kinds)
        text = logs.damaged(random, random.choice(texts), texts)
        try:
            for signature in [signature_of(record_of(text))] if is_line else signatures(text):
                problem = replayable(signature)
                assert parsed(line_of(problem, "x")) == problem or "nan" in text  # which equals nothing
                if max(np.prod(desc.shape) for desc in (*problem.inputs, problem.dst)) < 200:
                    outcomes["ran"] += len(list(Replay(signature, 0).trials(True, None)))
        except sw.Error:
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(repr(text))
            raise
    assert min(outcomes.values()) > 100, outcomes
