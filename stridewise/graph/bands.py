"""Computes a wide intermediate image a band of rows at a time, so that it is read while it is still in the cache.

This pays where a cheap conv fills a large image that a depthwise conv then reads, as in mobile networks: both are bound
by memory. The rows that two bands share are computed twice.
"""

from functools import partial

from ..jit import isa as machine
from ..jit.schedule import even_step
from ..primitives.conv import CONV
from ..primitives.window import padding_pairs, reach_of
from .calls import Primitive, apply
from .rewriting import Readers, rewritten
from .tensors import Tensor
from .views import concat, sliced, with_rank

_MOST_BANDS = 1024


def _is_conv(tensor: Tensor) -> bool:
    plain = type(tensor.params) is Primitive and tensor.params.definition is CONV and not tensor.params.schemes
    return plain and tensor.rank == 4 and tensor.size > 0


def _geometry(conv: Tensor) -> tuple[int, int, list[tuple[int, ...]]]:
    """The stride and the reach down the rows, and the padding of both dims."""
    stride, dilation = (
        (each,) * 2 if type(each) is int else each for each in map(conv.params.get, ("stride", "dilation"))
    )
    reach = reach_of(conv.inputs[1].shape[2:], dilation)
    return stride[0], reach[0], list(padding_pairs(conv.params.get("padding"), conv.inputs[0].shape, reach, stride))


def _cut(tensor: Tensor, images: range, rows: range) -> Tensor:
    """Of anything that broadcasts to the images. A vector is a bias, or runs along the rows."""
    if tensor.rank < 2:
        return tensor
    tensor = with_rank(tensor, 4)
    return sliced(tensor, {dim: kept for dim, kept in ((0, images), (2, rows)) if tensor.shape[dim] > 1})


def _band(chain: list[Tensor], images: range, rows: range) -> Tensor:
    """Those rows of the first of a chain of convs, each of which reads the next."""
    (x, w, *others), (stride, reach, padding) = chain[0].inputs, _geometry(chain[0])
    start = rows.start * stride - padding[0][0]
    stop, height = start + (len(rows) - 1) * stride + reach, x.shape[2]
    read = range(max(0, start), min(height, stop))
    source = _band(chain[1:], images, read) if chain[1:] else _cut(x, images, read)
    primitive = chain[0].params.changed(padding=((max(0, -start), max(0, stop - height)), padding[1]))
    band = apply(primitive, [source, w, *[_cut(each, images, rows) for each in others]])
    band.note = "one band, so that it stays in the cache"
    return band


def _cuts(total: int, most: int, multiple: int = 1) -> list[range]:
    step = even_step(total, most, multiple)
    return [range(start, min(total, start + step)) for start in range(0, total, step)]


def _in_bands(length: int, threads: int, tensor: Tensor, readers: Readers) -> Tensor | None:
    chain = [tensor]
    while len(chain) < length and _is_conv(chain[-1]) and readers[chain[-1].inputs[0]] == 1:
        chain.append(chain[-1].inputs[0])
    if len(chain) < length or not _is_conv(chain[-1]):
        return None
    (*narrowing, depthwise, wide), room = chain, threads * machine.host_caches().l2 // tensor.dtype.itemsize
    if depthwise.inputs[1].shape[1] != 1 or 2 * wide.size < 3 * room or wide.size > _MOST_BANDS * room:
        return None
    geometries = list(map(_geometry, chain))
    if any(max(padding[0]) >= reach for _, reach, padding in geometries) or (narrowing and geometries[0][:2] != (1, 1)):
        return None
    if max(wide.inputs[1].size, tensor.inputs[1].size) > room // (2 * threads):  # each band reads all the weights
        return None
    (count, _, height, _), (stride, reach, _) = tensor.shape, geometries[-2]
    fitting = room // (wide.shape[1] * wide.shape[3])
    rows = (fitting - reach) // stride + 1
    if rows < height and (rows < threads or 4 * (reach - stride) > rows * stride):
        return None
    groups = _cuts(count, max(1, fitting // wide.shape[2]))
    return concat([concat([_band(chain, each, cut) for cut in _cuts(height, rows, threads)], 2) for each in groups], 0)


def in_bands(results: list[Tensor], threads: int) -> list[Tensor]:
    """With the 1x1 conv that follows the depthwise one where there is such, and else without."""
    for length in (3, 2):
        results = rewritten(results, dict.fromkeys(("conv", "fused"), partial(_in_bands, length, threads)))
    return results
