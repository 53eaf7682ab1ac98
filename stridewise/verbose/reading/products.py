"""Reads the lines of matrix products, and of the primitives that move a window."""

import math
import re

from ...primitives.conv import CONV, CONV_TRANSPOSE
from ...primitives.errors import ArgumentError
from ...primitives.layout import broadcast
from ...primitives.matmul import GEMM
from ...primitives.memory import Dims, MemoryDesc, placed, transposed
from ...primitives.pooling import AVG_POOL, MAX_POOL
from . import spelling
from .draft import Draft
from .sizes import CONVOLUTION, IMAGE, WINDOW, Geometry, Sizes, geometry

POOLS = {"pooling_max": None, "pooling_avg_exclude_padding": False, "pooling_avg_include_padding": True}


def matmul(draft: Draft) -> None:
    if re.match(r"(?i)[bm]", draft.record.sizes):  # the older form: b4m2n3k8
        sizes = Sizes(draft.record.sizes, ("b", "mb", "m", "n", "k"))
        batch = tuple([sizes[name] for name in ("b", "mb") if name in sizes])
        a, b = (*batch, sizes["m"], sizes["k"]), (*batch, sizes["k"], sizes["n"])
    else:
        a, b = draft.shapes(2)
    if len(a) != len(b) or len(a) < 2:
        raise ArgumentError(f"the shapes {a} and {b} must have one rank, of at least 2")
    shape = (*(broadcast(a[:-2], b[:-2]) or a[:-2]), a[-2], b[-1])
    if draft.record.sizes.count(":") > 1 and draft.shapes(3)[2] != shape:
        raise ArgumentError(f"the product of {a} and {b} does not have the shape {draft.shapes(3)[2]}")
    draft.definition, draft.out = GEMM, draft.desc("dst", shape)
    draft.tensors = {"a": draft.desc("src", a), "b": draft.desc("wei", b)}
    if "bia" in draft.memories:
        draft.tensors["c"] = draft.memory("bia").broadcast_to(shape)
    draft.take_numbers(alpha="alpha", beta="beta")


def inner_product(draft: Draft) -> None:
    """A product with transposed weights. Any spatial dims join the channels."""
    sizes = Sizes(draft.record.sizes, ("oc", *IMAGE))
    (rows, *summed), columns = sizes.image, sizes["oc"]

    def matrix(argument: str, count: int) -> MemoryDesc:
        memory = draft.memory(argument)
        if len(summed) > 1:
            memory = memory._replace(tag="ba" if memory.tag.endswith("a") and not memory.blocked else "", strides=None)
        return memory.of_shape((count, math.prod(summed)))

    draft.definition, draft.out = GEMM, draft.desc("dst", (rows, columns))
    draft.tensors = {"a": matrix("src", rows), "b": transposed(matrix("wei", columns))}
    if "bia" in draft.memories:
        draft.tensors["c"] = draft.desc("bia", (columns,))


def _set_window(draft: Draft, window: Geometry) -> None:
    if "padding-after" in draft.attributes:
        after = spelling.dims(draft.attributes["padding-after"])
    else:
        after = window.before if draft.record.ours else _trailing(window)
    if len(after) != len(window.before):
        raise ArgumentError(f"attr-padding-after must have {len(window.before)} entries")
    # Only "same" gives an empty result, for an empty input.
    padding = "same" if 0 in window.outputs else list(zip(window.before, after))
    draft.values |= {"stride": window.stride, "dilation": window.dilation, "padding": padding}


def _trailing(window: Geometry) -> Dims:
    """The leading padding where that gives the right number of outputs, and else the least that does."""
    dims = list(zip(window.before, window.needed, window.stride))
    if any(before < 0 or needed <= -stride for before, needed, stride in dims):
        raise ArgumentError("the sizes imply negative padding, which stridewise does not have")
    return tuple([before if 0 <= before - needed < stride else max(0, needed) for before, needed, stride in dims])


def _weights(draft: Draft, shape: Dims, groups: int, swapped: bool) -> MemoryDesc:
    """From oneDNN's (groups, outputs, inputs, kernel...) in `shape`, where the first dim may be absent."""
    memory, grouped = draft.memory("wei"), groups > 1
    stated = len(memory.strides or memory.tag)
    grouped |= not memory.blocked and stated == len(shape)
    desc = memory.of_shape(shape[not grouped :], channels=not grouped)
    order = (0, 2, 1) if swapped else (0, 1, 2)
    desc = placed(desc, (*order, *range(3, len(shape)))[not grouped :], len(shape))
    (_, count, *rest), (outer, inner, *strides) = desc.shape, desc.strides
    merged = (groups * count, *rest)
    if groups > 1 and count > 1 and outer != count * inner:  # no strides can express groups that are interleaved
        return MemoryDesc(merged, desc.dtype)
    return MemoryDesc(merged, desc.dtype, (outer if count == 1 else inner, *strides))


def convolution(draft: Draft) -> None:
    sizes, swapped = Sizes(draft.record.sizes, CONVOLUTION), draft.record.primitive == "deconvolution"
    window, groups, inputs, outputs = geometry(sizes, swapped), sizes["g"], sizes["ic"], sizes["oc"]
    if groups < 1 or inputs % groups or outputs % groups:
        raise ArgumentError(f"g{groups} does not divide both ic{inputs} and oc{outputs}")
    shape = (sizes["mb"], outputs, *window.outputs)
    weights = _weights(draft, (groups, outputs // groups, inputs // groups, *window.kernel), groups, swapped)
    draft.definition, draft.out = CONV_TRANSPOSE if swapped else CONV, draft.desc("dst", shape)
    draft.tensors = {"x": draft.desc("src", sizes.image), "w": weights}
    if bias := draft.memories.get("bia"):
        draft.tensors["bias"] = bias.of_shape((outputs,)) if bias.mask is None else bias.broadcast_to(shape)
    draft.values["groups"] = groups
    _set_window(draft, window)
    if swapped and draft.values["padding"] != "same":
        pairs = zip(draft.values["padding"], window.needed)
        draft.values["output_padding"] = [after - needed for (_, after), needed in pairs]


def pooling(draft: Draft) -> None:
    sizes, counts_padding = Sizes(draft.record.sizes, WINDOW), spelling.lookup("algorithm", draft.word("alg"), POOLS)
    window = geometry(sizes)
    draft.definition = MAX_POOL if counts_padding is None else AVG_POOL
    draft.tensors, draft.out = (
        {"x": draft.desc("src", sizes.image)},
        draft.desc("dst", sizes.image[:2] + window.outputs),
    )
    draft.values |= {"kernel": window.kernel, "count_include_pad": counts_padding}
    _set_window(draft, window)
    if draft.values["padding"] != "same":
        dims = zip(draft.values["padding"], window.needed, window.stride)
        draft.values["ceil_mode"] = any(not 0 <= after - needed < stride for (_, after), needed, stride in dims)
