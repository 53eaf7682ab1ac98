"""Weights that are quantized in blocks to a few bits, as the decoder builder writes them."""

import numpy as np

from ....definitions.matmul import MATMUL
from ....primitives.dtypes import FLOAT32, INT64, UINT8
from ....primitives.quantized import Scheme
from ...expressions.calls import add, apply, binary, call, cast, describe, multiply, subtract, ufunc, where
from ...expressions.tensors import Tensor, axis_of, by_numpy, known, of_sizes, positions
from ...expressions.views import along, expand, reshape, swap_last_two, take
from ...model import GraphError
from ..registry import unless_among
from .domain import lowers_own
from .heads import part


def _fields(packed: np.ndarray, bits: int, centred: bool) -> np.ndarray:
    fields = (packed[..., None] >> np.arange(0, 8, bits, dtype=UINT8)) & (2**bits - 1)
    fields = (fields - np.uint8(2 ** (bits - 1))).view(np.int8) if centred else fields
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def unpacked_fields(packed: Tensor, bits: int, count: int | None = None, centred: bool = False) -> Tensor:
    """A byte for each of the first `count` fields along the last dim, low bits first. `centred` makes them signed."""
    if packed.dtype != UINT8:
        raise GraphError(f"packed values must be uint8, not {packed.dtype}")
    shape = *packed.shape[:-1], packed.shape[-1] * 8 // bits
    fields = by_numpy(_fields, (packed,), shape, np.dtype(np.int8) if centred else UINT8, bits, centred)
    return fields if count is None else part(fields, -1, 0, count)


def _blocks_of(count: int, size: int) -> Tensor:
    return ufunc(np.floor_divide, positions(count), known(size))


def _real(values: Tensor, scales: Tensor, zeros: Tensor | None, blocks: Tensor, axis: int) -> Tensor:
    """`blocks` has the block of each index along `axis`."""
    steps = cast(values, FLOAT32)
    steps = subtract(steps, take(cast(zeros, FLOAT32), blocks, axis)) if zeros else steps
    return multiply(steps, take(cast(scales, FLOAT32), blocks, axis))


@lowers_own("MatMulNBits", unless=unless_among(bits=[4, 2, 8], weight_prepacked=[0]))
def _matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    blocks: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` permits rounding `a`, which we do not. `blocks` may name the block of each row of weights."""
    if block_size < 8 or block_size % 8 or a.shape[-1] != K:
        raise GraphError(f"A of shape {a.shape} and block_size={block_size} do not fit K={K}")
    if not b.size:  # a projection that is left out
        return expand(bias or known(0, a.dtype), (*a.shape[:-1], N))
    count = -(-K // block_size)
    values = unpacked_fields(reshape(b, (N, count * block_size * bits // 8)), bits, K, centred=not zeros)
    scales = reshape(scales, (N, count))
    if zeros:
        is_packed = zeros.dtype == UINT8
        zeros = (
            unpacked_fields(reshape(zeros, (N, zeros.size // N)), bits, count)
            if is_packed
            else reshape(zeros, (N, count))
        )
    if blocks or (zeros and zeros.dtype != UINT8):
        weights = _real(values, scales, zeros, part(blocks, 0, 0, K) if blocks else _blocks_of(K, block_size), 1)
        return call(MATMUL, a, swap_last_two(cast(weights, a.dtype)), bias)
    scheme = Scheme(axis=0, group_size=block_size, bits=max(bits, 4), has_zero_point=zeros is not None)
    tensors = [a, swap_last_two(values), *filter(None, [bias])]
    parts = [swap_last_two(each) for each in (cast(scales, FLOAT32), zeros) if each]
    return apply(describe(MATMUL, tensors, {})._replace(schemes=(None, scheme)), tensors + parts)


@lowers_own("GatherBlockQuantized", narrow=["scales"], unless=unless_among(bits=[4, 2, 8]), gives=(2,))
def _gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    unpacked: bool = False,
) -> Tensor:
    """Only what is gathered is expanded. An index that is out of range gives zeros.

    The importer has `unpacked` the types that have under 8 bits. Bytes hold several fields along their last dim.
    """
    picked, quantized = axis_of(gather_axis, data.rank), axis_of(quantize_axis, data.rank)
    if block_size < 0 or scales.rank != data.rank:
        raise GraphError(f"scales of shape {scales.shape} and block_size={block_size} do not fit data {data.shape}")
    size, flat = data.shape[picked], reshape(cast(indices, INT64), [indices.size])
    flat = where(binary("less", flat, 0), add(flat, of_sizes([size], ())), flat)
    within = binary("maximum", binary("minimum", flat, of_sizes([size - 1], ())), 0)
    values = take(data, within, picked)
    if not unpacked:
        values = unpacked_fields(values, bits, centred=not zeros)
        zeros = zeros and unpacked_fields(zeros, bits, scales.shape[-1])
    block_size = block_size or max(1, int(data.shape[quantized]))
    if picked == quantized:
        real = _real(values, scales, zeros, ufunc(np.floor_divide, within, known(block_size)), quantized)
    else:
        scales, zeros = (
            scales if scales.shape[picked] == 1 else take(scales, within, picked),
            zeros and take(zeros, within, picked),
        )
        real = _real(values, scales, zeros, _blocks_of(values.shape[quantized], block_size), quantized)
    real = where(along(binary("equal", flat, within), picked, data.rank), real, known(0, FLOAT32))
    return reshape(real, (*real.shape[:picked], *indices.shape, *real.shape[picked + 1 :]))
