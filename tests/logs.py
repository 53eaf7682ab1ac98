"""Lines in the forms that oneDNN's releases print, and a way to damage text."""

import re

NEW, OLD = "onednn_verbose,v1,primitive,exec,cpu,", "dnnl_verbose,exec,cpu,"
BLOCKED_CONV = (
    f"{NEW}convolution,jit:avx2,forward_training,src:f32:a:blocked:aBcd8b::f0 wei:f32:a:blocked:aBCde8c8b::f0 "
    "bia:f32:a:blocked:a::f0 dst:f32:a:blocked:aBcd8b::f0,attr-scratchpad:user attr-post-ops:sum+eltwise_relu:0.1,"
    "alg:convolution_direct,g2mb1_ic16oc32_ih8oh4kh3sh2dh0ph0_iw8ow4kw3sw2dw0pw0,0.25"
)
BYTES_MATMUL = (
    f"{NEW}matmul,gemm:jit,undef,src:u8:a:blocked:ab::f0 wei:s8::blocked:ba::f0 bia:f32::blocked:ab::f0_mask2 "
    "dst:u8::blocked:ab::f0,attr-scales:src0:0:f32+wei:2:f32+dst:0:f32 attr-zero-points:src0:0:s32,,4x16:16x8,0.5"
)
INNER_PRODUCT = (
    f"{NEW}inner_product,brg_matmul:avx2,forward_inference,src:f32::blocked:abcd::f0 wei:f32::blocked:abcd::f0 "
    "dst:f32::blocked:ab::f0,attr-post-ops:eltwise_hardswish:0.166667:0.5+binary_mul:f32:2,,mb3ic4ih2iw2oc5,0.125"
)
OLD_BINARY = (
    f"{OLD}binary,jit:uni,undef,src_f32::blocked:ab:f0 src_f32::blocked:ba:f0 dst_f32::blocked:ab:f0,,"
    "alg:binary_add,2x3:2x3 2x3,0.0625"
)
OLD_CONV = (
    f"{OLD}convolution,gemm:ref,forward_training,src_f32::blocked:abcd:f0 wei_f32::blocked:abcde:f0 "
    "bia_undef::undef::f0 dst_f32::blocked:abcd:f0,post_ops:'eltwise_bounded_relu:6;';,alg:convolution_direct,"
    "mb1_g4ic4oc4_ih6oh6kh3sh1dh0ph1_iw6ow6kw3sw1dw0pw1,2"
)
OLD_MATMUL = (
    f"{OLD}matmul,gemm:jit,undef,src_f32::blocked:abc:f0 wei_f32::blocked:acb:f0 dst_f32::blocked:abc:f0,,,b2m3n4k5,1"
)
OLDEST_REORDER = f"{OLD}reorder,jit:uni,undef,src_f32::blocked:abcd:f0 dst_s8::blocked:aBcd8b:f0,num:1,2x8x3x3,0.5"
BATCH_NORM = f"{NEW}batch_normalization,ncsp:any,forward_inference,data:f32::blocked:abcd::f0,,flags:GCH,mb2ic4ih3iw3,1"
CEILED_POOL = (
    f"{NEW}pooling,simple_nchw:any,forward_inference,src:f32::blocked:abc::f0 dst:f32:a:blocked:abc::f0,,"
    "alg:pooling_max,mb1ic2_iw6ow3kw3sw2dw0pw0,0.5"
)
REPLAYABLE = [
    *(BLOCKED_CONV, BYTES_MATMUL, INNER_PRODUCT, OLD_BINARY, OLD_CONV),
    *(OLD_MATMUL, OLDEST_REORDER, BATCH_NORM, CEILED_POOL),
]

_PIECES = [
    "",
    "0",
    "1",
    "2",
    "-1",
    "7",
    "9" * 10,
    "9" * 30,
    "x",
    ":",
    ",",
    " ",
    "+",
    "_",
    "nan",
    "1e999",
    "é",
    "\0",
    "٣",
]


def damaged(random, text, others):
    """The text with a few of its pieces replaced: by odd ones, or by those of other texts."""
    pieces, spare = (re.findall(r"[a-zA-Z]+|\d+|.", each) for each in (text, random.choice(others)))
    numbers = [index for index, piece in enumerate(pieces) if piece.isdigit()]
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        index = random.choice(numbers if numbers and random.random() < 0.4 else range(len(pieces)))
        pieces[index] = random.choice(random.choice([_PIECES, _PIECES[:6], spare]))
    return "".join(pieces)
