"""Computes a wide intermediate image a band of rows at a time, so that it is read while it is still in the cache.

This pays where a cheap conv fills a large image that a depthwise conv then reads, as in mobile networks: both are bound
by memory. The rows that two bands share are computed twice. The batch is a loop over groups of images, so its size may
vary. The height and width must be fixed, as they set the number of steps.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..._symbolic import has_formulas, same
from ...definitions.conv import CONV
from ...jit import isa as machine
from ...jit.schedule import even_step
from ...primitives.window import padding_pairs, reach_of
from ..expressions.calls import Recipe, apply
from ..expressions.tensors import Tensor, in_order
from ..expressions.turns import Turns
from ..expressions.views import Span, concat, sliced, with_rank
from .rules import Readers, rewritten

Images = Callable[[Tensor], Tensor]
"""Picks the current group of images from a batch."""

_NOTE = "one band, so that it stays in the cache"
_MOST_BANDS = 1024
_MOST_IMAGES = 4
"""A batch of varying size goes one image at a time. That does not pay if this many images would fit in the cache."""


def _is_conv(tensor: Tensor) -> bool:
    """Whether it is a 2-D conv with zeros for padding, on images of a fixed size, and not a band already."""
    plain = type(tensor.params) is Recipe and tensor.params.definition is CONV and not tensor.params.schemes
    if not plain or tensor.rank != 4 or tensor.note == _NOTE or tensor.params.get("padding_mode") != "zeros":
        return False
    x, w = tensor.inputs[:2]
    return not has_formulas((x.shape[1:], w.shape)) and tensor.size > 0


class _RowGeometry(NamedTuple):
    """How a conv moves down the rows of its input."""

    stride: int
    reach: int
    """The rows that one window spans, with its dilation."""
    padding: tuple[int, ...]
    """Above and below."""
    side_padding: tuple[int, ...]


def _geometry(conv: Tensor) -> _RowGeometry:
    stride, dilation = (
        (each,) * 2 if type(each) is int else each for each in map(conv.params.get, ("stride", "dilation"))
    )
    reach = reach_of(conv.inputs[1].shape[2:], dilation)
    padding, side_padding = padding_pairs(conv.params.get("padding"), conv.inputs[0].shape, reach, stride)
    return _RowGeometry(stride=stride[0], reach=reach[0], padding=padding, side_padding=side_padding)


def _cut(tensor: Tensor, images: Images, rows: range) -> Tensor:
    """One band of an input or a post-op's tensor. A vector is a bias or runs along the width, so it stays whole."""
    if tensor.rank < 2:
        return tensor
    tensor = with_rank(tensor, 4)
    tensor = tensor if same(tensor.shape[0], 1) else images(tensor)
    return sliced(tensor, {2: Span(rows.start, len(rows))} if tensor.shape[2] > 1 else {})


def _band(chain: list[Tensor], images: Images, rows: range) -> Tensor:
    """Computes `rows` of `chain[0]`. Each conv in the chain reads the next, of which it needs only some rows."""
    (x, w, *others), (stride, reach, (above, _), side_padding) = chain[0].inputs, _geometry(chain[0])
    start = rows.start * stride - above
    stop, height = start + (len(rows) - 1) * stride + reach, x.shape[2]
    read = range(max(0, start), min(height, stop))
    source = _band(chain[1:], images, read) if chain[1:] else _cut(x, images, read)
    recipe = chain[0].params.changed(padding=((max(0, -start), max(0, stop - height)), side_padding))
    band = apply(recipe, [source, w, *[_cut(each, images, rows) for each in others]])
    band.note = _NOTE
    return band


def _in_bands(length: int, threads: int, tensor: Tensor, readers: Readers) -> Tensor | None:
    """The rule for a chain of `length` convs that ends at `tensor`: a wide one, a depthwise one, and perhaps a 1x1."""
    chain = [tensor]
    while len(chain) < length and _is_conv(chain[-1]) and readers[chain[-1].inputs[0]] == 1:
        chain.append(chain[-1].inputs[0])
    if len(chain) < length or not _is_conv(chain[-1]):
        return None
    *narrowing, depthwise, wide = chain
    room = threads * machine.host_caches().l2 // tensor.dtype.itemsize  # in elements
    count, size = tensor.shape[0], math.prod(wide.shape[1:])  # the batch, and the elements of one wide image
    if depthwise.inputs[1].shape[1] != 1:
        return None
    # Bands pay only if the wide tensor is at least 1.5 times the caches.
    if 2 * size * (_MOST_IMAGES if has_formulas(count) else count) < 3 * room or size > _MOST_BANDS * room:
        return None
    geometries = list(map(_geometry, chain))
    if any(max(each.padding) >= each.reach for each in geometries):  # a band might then read only padding
        return None
    if narrowing and (geometries[0].stride, geometries[0].reach) != (1, 1):
        return None
    if max(wide.inputs[1].size, tensor.inputs[1].size) > room // (2 * threads):  # each band reads all the weights
        return None
    height, stride, reach = tensor.shape[2], geometries[-2].stride, geometries[-2].reach  # the depthwise conv's
    fitting = room // (wide.shape[1] * wide.shape[3])  # rows of the wide image
    rows = height if 2 * size < 3 * room else (fitting - reach) // stride + 1
    # Each thread needs a row, and the rows that are computed twice may add at most a quarter to a band.
    if rows < height and (rows < threads or 4 * (reach - stride) > rows * stride):
        return None
    step = even_step(height, rows, threads)

    def bands(images: Images) -> Tensor:
        return concat([_band(chain, images, range(top, min(height, top + step))) for top in range(0, height, step)], 2)

    group = 1 if has_formulas(count) else even_step(count, max(1, room // size))
    whole_groups, rest = divmod(count, group)
    if same(whole_groups, 1):
        parts = [bands(lambda x: sliced(x, {0: Span(0, group)}))]
    else:
        turns = Turns(whole_groups)
        parts = [turns.joined(bands(partial(turns.each, group=group)))]
    parts += [bands(lambda x: sliced(x, {0: Span(count - rest, rest)}))] if rest else []
    return concat(parts, 0)


def in_bands(results: list[Tensor], threads: int) -> list[Tensor]:
    """Tries chains of three convs first, which include the 1x1 conv after the depthwise one, and then chains of two."""
    for length in (3, 2) if any(map(_is_conv, in_order(results))) else ():
        results = rewritten(results, dict.fromkeys(("conv", "fused"), partial(_in_bands, length, threads)))
    return results
