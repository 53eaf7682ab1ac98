"""GroupQueryAttention: a decoder's attention, with its rotary embedding and its cache.

An item's cache holds `lengths` tokens once the new ones are in. While all items agree on that, as a batch of one does,
it is a run-time size, and the cache is cut and joined by strides. Otherwise NumPy places each item's new tokens, and a
mask hides what it must not see.
"""

from typing import Any, NamedTuple

import numpy as np

from ...._symbolic import maximum
from ....definitions.normalization import RMS_NORM
from ....primitives.dtypes import INT64, UINT8
from ...expressions.calls import add, binary, call, cast, divide, multiply, saturate, subtract, unary
from ...expressions.tensors import Tensor, by_numpy, known, of_sizes, positions
from ...expressions.views import Span, concat, filled, overwritten, pad, reshape, take
from ...model import GraphError
from ..registry import only, unless_among
from .attention import rotation_at
from .blocks import unpacked_fields
from .domain import lowers_own
from .heads import Rotation, Scoring, attend, joined_heads, part, scores_of, split_heads, visible, weights_of

_COVERED = unless_among(sliding_window_cache=[0], qk_output=[0, 1, 2], kv_cache_bit_width=[0, 4, 8])


class Cursor(NamedTuple):
    """Where the new tokens go in the cache."""

    keys: int
    """How many positions are in use afterwards, in the longest item."""
    start: int | None
    """The first new token's position, if all items have the same, and no padding among their new tokens."""
    starts: Tensor
    """That of each item, as (batch or 1, 1)."""
    counts: Tensor
    """How many of each item's new tokens are stored."""


def _cursor(last: Tensor, extremes: list[int], length: int, total: int, valid: Tensor | None) -> Cursor:
    """`last` is each item's last position, and `valid` the number of its new tokens that are no padding."""
    least, most = extremes[0] + 1, extremes[1] + 1
    is_prompt = not valid and length == total  # which may be padded on the right
    if least < (0 if is_prompt or valid else length) or most > total:
        raise GraphError(f"seqlens_k must be from {0 if is_prompt else length - 1} to {total - 1}, not {extremes}")
    if least == most and not valid and most >= length:
        start = most - length
        return Cursor(keys=most, start=start, starts=of_sizes([start], (1, 1)), counts=of_sizes([length], (1, 1)))
    counts = reshape(cast(valid, INT64), (valid.size, 1)) if valid else of_sizes([length], (1, 1))
    starts = subtract(reshape(add(cast(last, INT64), 1), (last.size, 1)), counts)
    if is_prompt:
        return Cursor(keys=length, start=None, starts=known([[0]]), counts=counts)
    return Cursor(keys=most, start=None, starts=starts, counts=counts)


class _Storage(NamedTuple):
    """With a `scale`, the cache has signed bytes, or two fields of 4 bits in a byte that count from -8."""

    scale: Tensor | None
    bits: int

    def stored(self, real: Tensor) -> Tensor:
        if not self.scale:
            return real
        steps = divide(real, self.scale)
        if self.bits != 4:
            return saturate(steps, np.dtype(np.int8))
        fields = reshape(
            add(unary("round", unary("clip", steps, low=-8, high=7)), 8), (*real.shape[:3], real.shape[3] // 2, 2)
        )
        return saturate(add(take(fields, known(0), 4), multiply(take(fields, known(1), 4), 16)), UINT8)

    def real(self, stored: Tensor) -> Tensor:
        if not self.scale:
            return stored
        return multiply(unpacked_fields(stored, 4, centred=True) if self.bits == 4 else stored, self.scale)


def _placed(cache: np.ndarray, new: np.ndarray, starts: np.ndarray, counts: np.ndarray, in_place: bool) -> np.ndarray:
    result = cache if in_place else np.zeros_like(cache)
    for item, (start, count) in enumerate(
        np.broadcast_to(np.hstack(np.broadcast_arrays(starts, counts)), (len(new), 2))
    ):
        if start < 0 or not 0 <= count <= new.shape[2]:
            raise GraphError(
                f"query_seqlens of {count} does not fit {new.shape[2]} new tokens and {start + count} in all"
            )
        result[item, :, :start] = cache[item, :, :start]
        result[item, :, start : start + count] = new[item, :, :count]
    return result


def _present(past: Tensor | None, new: Tensor, cursor: Cursor, total: int, in_place: bool) -> Tensor:
    """As long as the past, or as `total` if that is more. Unless it is made `in_place`, its unused end is zero."""
    batch, heads, length, dim = new.shape
    past = past or filled((batch, heads, 0, dim), 0, new)
    if past.rank != 4 or (*past.shape[:2], past.shape[3]) != (batch, heads, dim):
        raise GraphError(f"a past of shape {past.shape} does not fit keys or values of shape {new.shape}")
    new, room = cast(new, past.dtype), past.shape[2]
    if in_place and total > room:
        raise GraphError(f"its present has {total} positions, but it is bound to a past with {room}")
    if cursor.start is None:
        zero, size = known(0, past.dtype), maximum(total, room)
        roomy = (
            part(past, 2, 0, cursor.keys) if in_place else pad(past, [(0, 0), (0, 0), (0, size - room), (0, 0)], zero)
        )
        return by_numpy(_placed, (roomy, new, cursor.starts, cursor.counts), roomy.shape, past.dtype, in_place)
    if in_place:
        return overwritten(past, {2: Span(cursor.start, length)}, new)
    spare = (room if room > total else total) - cursor.keys
    unused = [filled((batch, heads, spare, dim), 0, new)] if spare > 0 else []
    return concat([part(past, 2, 0, cursor.start), new, *unused], 2)


def _rotation(
    cursor: Cursor, length: int, cos: Tensor, sin: Tensor, places: Tensor | None, interleaved: int
) -> Rotation:
    if places is None and cursor.start is not None:
        return Rotation(part(cos, 0, cursor.start, length), part(sin, 0, cursor.start, length), bool(interleaved))
    if places is None:  # padding may lie beyond the tables
        places = binary("minimum", add(cursor.starts, positions(length)), of_sizes([cos.shape[0] - 1], ()))
    return rotation_at(places, cos, sin, interleaved)


def _seen(cursor: Cursor, last: Tensor, length: int, causal: int, window: int) -> Tensor | None:
    """None if the primitive's own causal mask, or no mask, says it all."""
    if cursor.start is not None and (window < 0 or cursor.keys <= window):
        return None
    keys, items = positions(cursor.keys), cursor.starts.shape[0]
    queries = reshape(add(cursor.starts, positions(length)), (items, 1, length, 1))
    ends = reshape(cast(last, INT64), (last.size, 1, 1, 1))
    seen = binary("less_equal", keys, binary("minimum", queries, ends) if causal else ends)
    return seen if window < 0 else binary("minimum", seen, binary("greater", keys, subtract(queries, window)))


@lowers_own(
    "GroupQueryAttention",
    static=["total", "extremes"],
    narrow=["past_key", "past_value"],
    unless=_COVERED,
    gives=(0, (3, 0), (4, 0), 0),
)
def _group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last: Tensor,
    total: Any,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    places: Tensor | None = None,
    bias: Tensor | None = None,
    sink: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_gain: Tensor | None = None,
    key_gain: Tensor | None = None,
    valid: Tensor | None = None,
    extremes: Any = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0,
    k_norm_epsilon: float = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    sliding_window_cache: int = 0,
    in_place: bool = False,
) -> list[Tensor | None]:
    """The importer adds `extremes`, the least and the most of `last`. The engine adds `in_place`."""
    if extremes is None:
        raise GraphError("only a session can run it")
    if key and value:
        q, k, v = split_heads(query, num_heads), split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    else:
        packed = split_heads(query, num_heads + 2 * kv_num_heads)
        q, k, v = (
            part(packed, 1, at, size)
            for at, size in [(0, num_heads), (num_heads, kv_num_heads), (num_heads + kv_num_heads, kv_num_heads)]
        )
    total, length = only(total), q.shape[2]
    if last.size != q.shape[0] or k.shape[2] != length:
        raise GraphError(
            f"seqlens_k of shape {last.shape} and keys of shape {k.shape} do not fit the queries {q.shape}"
        )
    cursor = _cursor(last, extremes, length=length, total=total, valid=valid)
    if query_gain and key_gain:
        q = call(RMS_NORM, q, query_gain, eps=q_norm_epsilon or qk_norm_epsilon)
        k = call(RMS_NORM, k, key_gain, eps=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if not cos or not sin:
            raise GraphError("do_rotary needs cos_cache and sin_cache")
        if places and length == total and not valid:  # of a prompt's, only the first counts
            places = add(part(part(places, 0, 0, 1), 1, 0, 1), positions(length))
        places = places and part(places, 1, 0, length)
        rotate = _rotation(cursor, length, cos=cos, sin=sin, places=places, interleaved=rotary_interleaved)
        q, k = rotate(q), rotate(k)
    present, used = [], []
    for past, new, step in ((past_key, k, key_scale), (past_value, v, value_scale)):
        storage = _Storage(
            step and reshape(step, () if step.size == 1 else (kv_num_heads, 1, new.shape[3])), kv_cache_bit_width
        )
        present.append(_present(past, storage.stored(new), cursor, total=total, in_place=in_place))
        used.append(storage.real(part(present[-1], 2, 0, cursor.keys)))
    k, v = used
    seen = _seen(cursor, last, length, causal=causal, window=local_window_size)
    scoring = Scoring(
        scale=scale,
        softcap=softcap,
        bias=bias and part(bias, -1, 0, cursor.keys),
        seen=seen,
        causal=bool(causal) and seen is None,
        sink=sink or (known([0], q.dtype) if smooth_softmax == 1 else None),
    )
    scores = None
    if qk_output:
        scores = scores_of(q, k, scoring)
        scores = weights_of(scores, scoring) if qk_output == 2 else visible(scores, scoring, hidden=0)
        scores = pad(scores, [(0, 0)] * 3 + [(0, total - cursor.keys)], known(0, q.dtype))
    return [joined_heads(attend(q, k, v, scoring)), *present, scores]
