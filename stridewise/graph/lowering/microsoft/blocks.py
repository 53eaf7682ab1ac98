"""Weights that are quantized in blocks to a few bits, as the decoder builder and the quantizer write them."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ....definitions.matmul import GEMM, MATMUL
from ....primitives.definition import Definition
from ....primitives.dtypes import FLOAT32, INT64, UINT8, DType
from ....primitives.quantized import Scheme
from ...expressions.calls import apply, call, cast, describe, multiply, reduce, subtract
from ...expressions.tensors import Tensor, axis_of, by_numpy, known, take_along
from ...expressions.views import expand, pad, reshape, swap_last_two, take
from ...model import GraphError
from ..registry import lowers, unless_among
from .domain import lowers_own
from .heads import part

PRODUCT_BY_PAIRS, GATHER_OF_PAIRS = "sw.product_by_pairs", "sw.gather_of_pairs"
"""What the importer makes of the readers of a 4-bit DequantizeLinear; see `onnx/nibbles.py`."""


def _fields(packed: np.ndarray, bits: int, centred: bool) -> np.ndarray:
    """Those of int8 keep their sign."""
    fields = packed[..., None] << np.arange(8 - bits, -1, -bits, dtype=packed.dtype) >> 8 - bits
    fields = (fields - np.uint8(2 ** (bits - 1))).view(np.int8) if centred else fields
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def unpacked_fields(packed: Tensor, bits: int, count: int | None = None, centred: bool = False) -> Tensor:
    """A byte for each of the first `count` fields along the last dim, low bits first. `centred` makes them signed."""
    if packed.dtype.itemsize != 1 or packed.dtype.kind not in "iu" or (centred and packed.dtype != UINT8):
        raise GraphError(f"packed values must be uint8, not {packed.dtype}")
    shape = *packed.shape[:-1], packed.shape[-1] * 8 // bits
    fields = by_numpy(_fields, (packed,), shape, np.dtype(np.int8) if centred else packed.dtype, bits, centred)
    return fields if count is None else part(fields, -1, 0, count)


def paired(values: np.ndarray) -> np.ndarray:
    """Bytes that hold two 4-bit values each, which were neighbours along the last dim."""
    pairs = values[..., ::2] & 15
    pairs[..., : values.shape[-1] // 2] |= values[..., 1::2] << 4
    return pairs


def _paired(zeros: Tensor) -> Tensor:
    return by_numpy(paired, (zeros,), (*zeros.shape[:-1], (zeros.shape[-1] + 1) // 2), zeros.dtype)


def _by_quantized(definition: Definition, tensors: list[Any], parts: list[Any], scheme: Scheme, **own: Any) -> Tensor:
    """A product whose second tensor is quantized. `parts` are the scales and the zero points. None is left out."""
    recipe = describe(definition, tensors, own)._replace(schemes=(None, scheme))
    return apply(recipe, list(filter(None, tensors + parts)))


@lowers(PRODUCT_BY_PAIRS, narrow=["scales"])
def _product_by_pairs(
    a: Tensor,
    pairs: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    c: Tensor | None = None,
    *,
    block_axis: int,
    block_size: int,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
) -> Tensor:
    """MatMul or Gemm by 4-bit values. Blocks run along K, so the matrix is transposed if they lie in its rows."""
    zeros = zeros if zeros and zeros.value.any() else None
    if zeros and zeros.size == 2:  # a single byte would be one zero point
        values, packed = unpacked_fields(pairs, 4), None
    else:
        values, packed, zeros = pairs, 1, zeros and _paired(zeros)
    scheme = Scheme(block_axis, group_size=block_size, bits=4, has_zero_point=bool(zeros), packed=packed)
    attributes = {"alpha": alpha, "beta": beta, "trans_a": bool(transA), "trans_b": bool(block_axis)}
    return _by_quantized(GEMM, [a, values, c], [scales, zeros], scheme, **attributes)


def _with_depth(a: Tensor, depth: int) -> Tensor:
    """With zeros after the end of each row."""
    return pad(a, [*[(0, 0)] * (a.rank - 1), (0, depth - a.shape[-1])], known(0, a.dtype))


@lowers_own("MatMulNBits", narrow=["scales"], unless=unless_among(bits=[4, 2, 8], weight_prepacked=[0]))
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
    """`accuracy_level` 4 permits rounding `a` to int8. `blocks` may name the block of each row of weights."""
    if block_size < 8 or block_size % 8 or a.shape[-1] != K:
        raise GraphError(f"A of shape {a.shape} and block_size={block_size} do not fit K={K}")
    if not b.size:  # a projection that is left out
        return expand(bias or known(0, a.dtype), (*a.shape[:-1], N))
    if b.dtype != UINT8:
        raise GraphError(f"packed values must be uint8, not {b.dtype}")
    count, middle = -(-K // block_size), known([[2 ** (bits - 1)]], UINT8)
    values, scales = reshape(b, (N, count * block_size * bits // 8)), reshape(scales, (N, count))
    fractional = zeros is not None and zeros.dtype != UINT8
    zeros = zeros and reshape(zeros, (N, count if fractional else -(-count * bits // 8)))
    stays_packed = bits == 4 and not blocks and not (zeros and zeros.size == 1)  # one byte would be one zero point
    if bits < 8 and not stays_packed:
        values = unpacked_fields(values, bits)
        zeros = zeros if fractional or not zeros else unpacked_fields(zeros, bits, count)
    if blocks:
        blocks, steps = part(blocks, 0, 0, K), cast(part(values, 1, 0, K), FLOAT32)
        steps = subtract(steps, cast(take(zeros, blocks, 1) if zeros else middle, FLOAT32))
        real = multiply(steps, take(cast(scales, FLOAT32), blocks, 1))
        return call(MATMUL, a, swap_last_two(cast(real, a.dtype)), bias)
    if zeros and fractional:
        # Their distance from the middle is the same throughout a block, so it multiplies the sum of that block of `a`.
        sums = reduce("sum", reshape(_with_depth(a, count * block_size), (*a.shape[:-1], count, block_size)), [a.rank])
        offsets = multiply(subtract(cast(middle, FLOAT32), cast(zeros, FLOAT32)), cast(scales, FLOAT32))
        bias, zeros = call(MATMUL, reshape(sums, sums.shape[:-1]), swap_last_two(offsets), bias), None
    depth = -(-K // 8) * 8  # kernels take whole words, and the last block has room for that
    scheme = Scheme(
        axis=0, group_size=block_size, bits=max(bits, 4), has_zero_point=True,
        packed=0 if stays_packed else None, allows_int8=accuracy_level == 4,
    )  # fmt: skip
    values, parts = part(values, 1, 0, depth // (1 + stays_packed)), [scales, zeros or middle]
    return _by_quantized(
        MATMUL, [_with_depth(a, depth), swap_last_two(values), bias], [*map(swap_last_two, parts)], scheme
    )


class BlockTable(NamedTuple):
    """How a table is quantized, and along which axis it is read."""

    picked: int
    quantized: int
    block_size: int
    bits: int
    """Of a value or a zero point. With under 8, each byte holds several along the last dim."""
    middle: int = 0
    """The zero point, if none is given."""
    strict: bool = False
    """Whether an index that is out of range is an error, as in Gather. Otherwise it gives zeros."""


@cache
def _fields_of_bytes(dtype: DType, bits: int) -> np.ndarray:
    """A row of floats for each byte."""
    return _fields(np.arange(256).astype(dtype)[:, None], bits, centred=False).astype(FLOAT32)


def _taken(array: np.ndarray, indices: np.ndarray, axis: int, bits: int) -> np.ndarray:
    """As floats."""
    if bits == 8:
        return take_along(array, indices, axis).astype(FLOAT32, copy=False)
    fields = _fields_of_bytes(array.dtype, bits)
    if axis == array.ndim - 1:
        return fields[array[..., indices // (8 // bits)], indices % (8 // bits)]
    packed = take_along(array, indices, axis)
    return fields.take(packed, 0).reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def _real_rows(data: np.ndarray, indices: np.ndarray, scales: np.ndarray, *rest: Any) -> np.ndarray:
    """`rest` is any zero points, and the `BlockTable`. A decoder runs this on cold caches, so it makes few calls."""
    *zeros, (picked, quantized, block_size, bits, middle, strict) = rest
    size = data.shape[picked] * (8 // bits if picked == data.ndim - 1 else 1)
    try:
        real = _taken(data, indices, picked, bits)
    except IndexError:
        valid = (indices >= -size) & (indices < size)
        if strict or not size:
            raise GraphError(
                f"index {indices[~valid][0]} is out of bounds for axis {picked} with size {size}"
            ) from None
        real = _real_rows(data, indices * valid, scales, *rest)
        real[(*[slice(None)] * picked, ~valid)] = 0
        return real
    places = indices % size // block_size if picked == quantized else indices

    def spread(part: np.ndarray, bits: int) -> np.ndarray:
        part = part if part.shape[picked] == 1 and bits == 8 else _taken(part, places, picked, bits)
        part = part if picked == quantized else part.repeat(min(block_size, real.shape[quantized]), quantized)
        return part[tuple(map(slice, real.shape))]

    real -= spread(zeros[0], bits) if zeros else middle
    real *= spread(scales, 8)
    return real


def _gathered(data: Tensor, indices: Tensor, *, scales: Tensor, zeros: Tensor | None, table: BlockTable) -> Tensor:
    """The real values at `indices`. Nothing else of the table is expanded."""
    shape = [*data.shape[:-1], data.shape[-1] * 8 // table.bits]
    before, after = shape[: table.picked], shape[table.picked + 1 :]
    inputs = data, reshape(cast(indices, INT64), [indices.size]), scales, *filter(None, [zeros])
    real = by_numpy(_real_rows, inputs, (*before, indices.size, *after), FLOAT32, table)
    return reshape(real, (*before, *indices.shape, *after))


@lowers(GATHER_OF_PAIRS, narrow=["scales"])
def _gather_of_pairs(
    indices: Tensor,
    pairs: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    block_axis: int,
    block_size: int,
    axis: int = 0,
) -> Tensor:
    table = BlockTable(axis_of(axis, pairs.rank), block_axis, block_size=block_size, bits=4, strict=True)
    return _gathered(pairs, indices, scales=scales, zeros=zeros and _paired(zeros), table=table)


@lowers_own("GatherBlockQuantized", narrow=["data", "scales"], unless=unless_among(bits=[4, 2, 8]), gives=(2,))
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
    in_pairs: bool = False,
) -> Tensor:
    """Bytes hold several fields along their last dim, and those count from the middle of their range.

    The importer has `unpacked` the types that have under 8 bits, but may have left `data` itself `in_pairs`.
    """
    picked, quantized = axis_of(gather_axis, data.rank), axis_of(quantize_axis, data.rank)
    if block_size < 0 or scales.rank != data.rank:
        raise GraphError(f"scales of shape {scales.shape} and block_size={block_size} do not fit data {data.shape}")
    if not unpacked and data.dtype != UINT8:
        raise GraphError(f"packed values must be uint8, not {data.dtype}")
    bits, zeros = (4, zeros and _paired(zeros)) if in_pairs else (8 if unpacked else bits, zeros)
    length = int(data.shape[quantized]) * (8 // bits if quantized == data.rank - 1 else 1)
    middle = 0 if unpacked else 2 ** (bits - 1)
    table = BlockTable(picked, quantized, block_size=block_size or max(1, length), bits=bits, middle=middle)
    return _gathered(data, indices, scales=scales, zeros=zeros, table=table)
