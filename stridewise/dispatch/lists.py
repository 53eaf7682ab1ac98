"""The implementations of each primitive, best first."""

from ..definitions.eltwise import ELTWISE
from ..jit import (
    attention,
    conv,
    elementwise,
    fourier,
    fused,
    matmul,
    pooling,
    portable,
    recurrent,
    sampling,
    scans,
    statistics,
)
from ..jit.algorithm import Algorithm
from ..jit.contraction import rounding
from ..jit.conv import by_weights
from ..jit.isa import VECTOR_ISAS, Isa
from ..primitives.definition import DEFINITIONS
from ..primitives.errors import ConfigError, unknown
from ..primitives.primitive import PRIMITIVES
from .implementation import Implementation


def _is_listed(algorithm: Algorithm, isa: Isa) -> bool:
    if algorithm.listed_on:
        return algorithm.listed_on(isa)
    if algorithm.rounds_to:
        return rounding.has_own_dot(algorithm.rounds_to, isa)
    return algorithm.dot_instructions or not isa.extends


def _list(*vector: Algorithm | tuple[Algorithm, ...], loops: Algorithm | None = None) -> tuple[Implementation, ...]:
    """By ISA and then by algorithm. One that can use an ISA's extensions tries those first.

    Algorithms in a tuple take turns, so the extensions of a later one go before the base ISA of an earlier one.
    """
    kernels = [
        Implementation(f"jit:{algorithm.name}:{isa.name}", algorithm, isa)
        for base in VECTOR_ISAS
        if not base.extends
        for entry in vector
        for isa in VECTOR_ISAS
        for algorithm in (entry if isinstance(entry, tuple) else (entry,))
        if base.name in (isa.name, isa.extends) and _is_listed(algorithm, isa)
    ]
    return (*kernels, *[Implementation("jit:numba", loops)] * bool(loops), Implementation("ref:any"))


def _without_extensions(entries: tuple[Implementation, ...]) -> tuple[Implementation, ...]:
    return tuple([each for each in entries if not each.isa.extends])


LISTS = {
    "binary": _list(elementwise.UNI, loops=portable.ELEMENTWISE),
    "matmul": _list(
        matmul.DEQUANT_INT8,
        matmul.DEQUANT_INT16,
        matmul.DEQUANT,
        matmul.GEMM_INT16,
        matmul.GEMM_BFLOAT16,
        matmul.GEMM,
        loops=portable.MATMUL,
    ),
    "conv": _list(
        conv.FFT,
        conv.DEPTHWISE,
        conv.PLANAR,
        *conv.ROUNDING,
        conv.POINTWISE,
        conv.WINOGRAD,
        (conv.WINOGRAD_BYTES, conv.DIRECT),
        loops=portable.CONV,
    ),
    "eltwise": _list(elementwise.UNI, loops=portable.ELEMENTWISE),
    "where": _list(elementwise.WHERE),
    "reorder": _list(elementwise.UNI, loops=portable.ELEMENTWISE),
    "softmax": _list(statistics.SOFTMAX),
    "softmax_backward": _list(fused.SOFTMAX_BACKWARD),
    "layer_norm": _list(statistics.LAYER_NORM),
    "group_norm": _list(statistics.GROUP_NORM),
    "batch_norm": _list(elementwise.BATCH_NORM),
    "batch_statistics": _list(fused.BATCH_STATISTICS),
    "layer_norm_backward_data": _list(fused.NORM_BY_DATA),
    "layer_norm_backward_weights": _list(fused.NORM_BY_WEIGHTS),
    "group_norm_backward_data": _list(fused.NORM_BY_DATA),
    "group_norm_backward_weights": _list(fused.NORM_BY_WEIGHTS),
    "batch_norm_backward_data": _list(fused.NORM_BY_DATA),
    "batch_norm_backward_weights": _list(fused.NORM_BY_WEIGHTS),
    "pooling": _list(pooling.SEPARABLE, pooling.UNI),
    "pooling_backward": _list(pooling.BACKWARD),
    "reduce": _list(fused.REDUCE),
    "fused": _list(fused.FUSED),
    "conv_transpose": _list(conv.TRANSPOSED_WINOGRAD, conv.OVERLAP_ADD, conv.TRANSPOSED),
    "conv_data": _list(conv.TRANSPOSED_WINOGRAD, conv.OVERLAP_ADD, conv.TRANSPOSED),
    "conv_transpose_data": _without_extensions(_list(conv.DEPTHWISE, conv.PLANAR, conv.WINOGRAD, conv.DIRECT)),
    "conv_weights": _list(by_weights.PLANAR, by_weights.DEPTHWISE, by_weights.WINOGRAD, by_weights.DIRECT),
    "conv_transpose_weights": _list(by_weights.PLANAR, by_weights.DEPTHWISE, by_weights.WINOGRAD, by_weights.DIRECT),
    "attention": _list(attention.FLASH_INT16, attention.FLASH),
    "attention_backward": _list(attention.FLASH_BACKWARD),
    "grid_sample": _list(sampling.GRID_SAMPLE),
    "resize": _list(sampling.RESIZE),
    "cumsum": _list(scans.CUMSUM),
    "take": _list(scans.TAKE),
    "embedding_backward": _list(scans.EMBEDDING_BACKWARD),
    "dft": _list(fourier.DFT),
    "top_k": _list(scans.TOP_K),
    "roi_align": _list(sampling.ROI_ALIGN),
    "nms": _list(scans.NMS),
    "rnn": _list(recurrent.UNI),
}
"""For every CPU. An implementation joins the test battery by being here."""

_ALIASES = {each.logged_name: name for name, each in PRIMITIVES.items() if not each.is_for_training}
_ALIASES = {logged: name for logged, name in _ALIASES.items() if logged not in LISTS}
_ALIASES |= {name: each.primitive.name for name, each in DEFINITIONS.items() if name not in (*LISTS, *ELTWISE)}
_ALIASES |= {"correlate": "conv", "lstm": "rnn", "gru": "rnn"}
"""The log's names, and those of functions that share a list."""


def primitive_named(word: object, source: str) -> str:
    name = str(word).strip().lower()
    name = _ALIASES.get(name, name)
    if name not in LISTS:
        raise ConfigError(f"{source}: {unknown('primitive', word, [*LISTS, *_ALIASES])}")
    return name
