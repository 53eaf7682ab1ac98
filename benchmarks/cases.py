"""The suites and their cases."""

from dataclasses import dataclass, field
from typing import Any

Dims = tuple[int, ...]
NHWC = (0, 2, 3, 1)


@dataclass(frozen=True)
class Case:
    name: str
    op: str
    """A function of stridewise, or "int4"."""
    shapes: tuple[Dims, ...]
    options: dict[str, Any] = field(default_factory=dict)
    """The function's keywords."""
    orders: tuple[Dims | None, ...] = ()
    """For the first inputs, their dims in memory, outermost first. C order otherwise."""
    dtype: str = "float32"
    b_dtype: str = ""
    out_dtype: str = ""
    constant: bool = False
    """Whether the inputs after the first may be packed beforehand."""
    eager: bool = False
    """Whether it is a plain call that allocates its result."""
    offset: int = 0
    """The bytes by which arrays miss the start of a cache line."""
    tolerance: float = 2e-5
    """Relative to the largest output."""


def case(name: str, op: str, *shapes: Dims, **fields: Any) -> Case:
    return Case(name, op, shapes, **fields)


def linear(name: str, rows: int, depth: int, columns: int, **fields: Any) -> Case:
    return case(name, "matmul", (rows, depth), (depth, columns), constant=True, **fields)


def conv(name: str, x: Dims, filters: int, kernel: int, stride: int = 1, groups: int = 1, **fields: Any) -> Case:
    """With bias and ReLU."""
    shapes = x, (filters, x[1] // groups, kernel, kernel), (filters,)
    options = {"stride": stride, "padding": kernel // 2, "groups": groups}
    fields = {"constant": True, "orders": (NHWC,), **fields}
    return Case(name, "conv", shapes, options, **fields)


_STEM_POOL = {"kernel": 3, "stride": 2, "padding": 1}

SUITES = {
    "linear": [
        linear("bert_qkv", 128, 768, 2304),
        linear("bert_ffn_down", 128, 3072, 768),
        linear("minilm_short", 11, 384, 1536),
        linear("vit_mlp", 197, 768, 3072),
        linear("decode_m1", 1, 2048, 2048),
        linear("decode_m4", 4, 1024, 4096),
        linear("classifier", 1, 2048, 1000),
        linear("dlrm_top", 256, 479, 1024),
        linear("tiny_mlp", 32, 64, 64),
        linear("tall_narrow", 20000, 48, 10),
    ],
    "matmul": [
        case("square_64", "matmul", (64, 64), (64, 64)),
        case("square_256_unaligned", "matmul", (256, 256), (256, 256), offset=16),
        case("square_1024", "matmul", (1024, 1024), (1024, 1024)),
        case("square_2048", "matmul", (2048, 2048), (2048, 2048)),
        case("odd_sizes", "matmul", (333, 517), (517, 251)),
        case("b_transposed", "matmul", (256, 768), (768, 768), orders=(None, (1, 0))),
        case("a_transposed", "matmul", (100, 10000), (10000, 100), orders=((1, 0),)),
        case("matrix_vector", "matmul", (2000, 2000), (2000, 1)),
        case("attention_scores", "matmul", (12, 128, 64), (12, 64, 128), orders=(None, (0, 2, 1))),
        case("batched_4x4", "matmul", (20000, 4, 4), (20000, 4, 4)),
        case("batched_9x9", "matmul", (10000, 9, 9), (10000, 9, 9)),
        case("points_3d", "matmul", (200000, 3), (3, 3)),
    ],
    "conv": [
        conv("resnet_stem", (1, 3, 224, 224), 64, 7, stride=2),
        conv("resnet_3x3_56", (1, 64, 56, 56), 64, 3),
        conv("resnet_3x3_28", (1, 128, 28, 28), 128, 3),
        conv("resnet_3x3_14", (1, 256, 14, 14), 256, 3),
        conv("resnet_3x3_7", (1, 512, 7, 7), 512, 3),
        conv("resnet_3x3_stride2", (1, 128, 56, 56), 128, 3, stride=2),
        conv("resnet_1x1_56", (1, 64, 56, 56), 256, 1),
        conv("resnet_1x1_14", (1, 1024, 14, 14), 256, 1),
        conv("vgg_3x3_batch4", (4, 256, 56, 56), 256, 3),
        conv("unet_3x3_odd", (1, 32, 135, 240), 32, 3),
        conv("depthwise_3x3", (1, 144, 56, 56), 144, 3, groups=144),
        conv("depthwise_5x5_stride2", (1, 240, 28, 28), 240, 5, stride=2, groups=240),
        conv("resnext_grouped", (1, 256, 28, 28), 256, 3, groups=32),
    ],
    "conv_nchw": [
        conv("stem", (1, 3, 224, 224), 64, 7, stride=2, orders=()),
        conv("3x3_56", (1, 64, 56, 56), 64, 3, orders=()),
        conv("3x3_batch8", (8, 128, 28, 28), 128, 3, orders=()),
        conv("1x1_28", (1, 512, 28, 28), 128, 1, orders=()),
        conv("depthwise_3x3", (1, 144, 56, 56), 144, 3, groups=144, orders=()),
        conv("image_filter_5x5", (1, 1, 1080, 1920), 1, 5, orders=()),
        conv("plain_call_3x3", (1, 128, 28, 28), 128, 3, orders=(), constant=False, eager=True, offset=16),
    ],
    "binary": [
        case("dense_64k", "add", (256, 256), (256, 256)),
        case("dense_256k_unaligned", "add", (512, 512), (512, 512), offset=16),
        case("dense_16m", "add", (4096, 4096), (4096, 4096)),
        case("row_bias", "add", (512, 768), (768,)),
        case("column_scale", "multiply", (512, 768), (512, 1)),
        case("channel_nchw", "multiply", (8, 64, 56, 56), (64, 1, 1)),
        case("channel_nhwc", "multiply", (8, 64, 56, 56), (64, 1, 1), orders=(NHWC,)),
        case("short_rows", "add", (200000, 3), (3,)),
        case("outer", "add", (1000, 1), (1, 1000)),
        case("transposed", "add", (1024, 1024), (1024, 1024), orders=(None, (1, 0))),
    ],
    "calls": [
        case("add_8", "add", (8,), (8,), eager=True),
        case("add_row_32x32", "add", (32, 32), (32,), eager=True),
        case("matmul_4x4", "matmul", (4, 4), (4, 4), eager=True),
        case("matmul_32x32", "matmul", (32, 32), (32, 32), eager=True),
    ],
    "dtypes": [
        linear("u8s8_bert", 128, 768, 3072, dtype="uint8", b_dtype="int8", out_dtype="int32", tolerance=0),
        linear("u8s8_m1", 1, 4096, 4096, dtype="uint8", b_dtype="int8", out_dtype="int32", tolerance=0),
        linear("s8s8_vit", 197, 768, 768, dtype="int8", out_dtype="int32", tolerance=0),
        linear("bf16_bert", 128, 768, 3072, dtype="bfloat16", out_dtype="float32"),
        linear("bf16_m1", 1, 4096, 4096, dtype="bfloat16", out_dtype="float32"),
        case("f64_1000", "matmul", (1000, 1000), (1000, 1000), dtype="float64", tolerance=1e-13),
        case("f64_batched_6x6", "matmul", (10000, 6, 6), (10000, 6, 6), dtype="float64", tolerance=1e-13),
    ],
    "no_blas": [
        case("f16_256", "matmul", (256, 256), (256, 256), dtype="float16", tolerance=0.001),
        case("int32_256", "matmul", (256, 256), (256, 256), dtype="int32", tolerance=0),
    ],
    "network": [
        case("gelu_bert", "gelu", (128, 3072)),
        case("gelu_tanh_gpt2", "gelu", (1024, 3072), options={"approximate": "tanh"}),
        case("softmax_scores", "softmax", (12, 197, 197)),
        case("softmax_vocabulary", "softmax", (16, 50257)),
        case("layer_norm_bert", "layer_norm", (128, 768), (768,), (768,)),
        case("layer_norm_batch8", "layer_norm", (8, 512, 1024), (1024,), (1024,)),
        case("max_pool_nhwc", "max_pool", (1, 64, 112, 112), options=_STEM_POOL, orders=(NHWC,)),
        case("max_pool_nchw", "max_pool", (1, 64, 112, 112), options=_STEM_POOL),
        case("avg_pool_nhwc", "avg_pool", (1, 256, 56, 56), options={"kernel": 2, "stride": 2}, orders=(NHWC,)),
        case("mean_global_nchw", "reduce", (8, 2048, 7, 7), options={"axis": (2, 3)}),
        case("mean_over_tokens", "reduce", (8, 512, 768), options={"axis": (1,)}),
        case("reorder_to_nhwc", "reorder", (8, 64, 56, 56), options={"layout": "acdb"}),
        case("reorder_to_nchw", "reorder", (1, 256, 56, 56), options={"layout": "abcd"}, orders=(NHWC,)),
        case("attention_vit", "attention", *[(1, 12, 197, 64)] * 3),
        case("attention_causal", "attention", *[(1, 12, 1024, 64)] * 3, options={"causal": True}),
    ],
    # 64 MiB of weights in int4, and 512 MiB in float32.
    "int4": [
        case(f"groups_of_{size}", "int4", (1, 8192), (8192, 16384), options={"group_size": size}, constant=True)
        for size in (32, 128)
    ],
}
