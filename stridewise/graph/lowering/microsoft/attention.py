"""The optimiser's attention operators, and rotary embedding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....definitions.matmul import MATMUL
from ....primitives.dtypes import INT64
from ...expressions.calls import add, binary, call, cast, multiply, triangle, where
from ...expressions.tensors import Tensor, known, of_sizes, positions
from ...expressions.views import concat, expand, reshape, take, transpose
from ...model import GraphError, Node
from ..network import as_weights
from ..registry import only, unless_among
from .domain import lowers_own
from .heads import Rotation, Scoring, attend, joined_heads, part, scores_of, split_heads, visible

_FILTERED = -10000.0
"""What is added to a masked score by default. It is finite, so a row that is all masked attends to everything."""


def _padding_bias(mask: Tensor, q: Tensor, keys: int, filtered: float) -> Tensor:
    """From 0 for padding and 1 elsewhere, or from each item's end and then any starts."""
    batch, length = q.shape[0], q.shape[2]
    if mask.rank == 1:
        if mask.size not in (batch, 2 * batch, 3 * batch + 2):
            raise GraphError(f"a mask of shape {mask.shape} does not fit a batch of {batch}")
        bounds, places = reshape(cast(mask, INT64), (mask.size, 1, 1, 1)), positions(keys)
        kept = binary("less", places, part(bounds, 0, 0, batch))
        if mask.size == 2 * batch:
            kept = binary("minimum", kept, binary("greater_equal", places, part(bounds, 0, batch, batch)))
    else:
        mask = part(part(mask, 2, keys - length, length), 3, 0, keys) if mask.rank == 4 else mask
        kept = binary("greater", reshape(mask, (mask.shape[0], 1, (1, *mask.shape[1:])[-2], mask.shape[-1])), 0)
    return where(kept, known(0, q.dtype), known(filtered, q.dtype))


def _bias(q: Tensor, keys: int, mask: Tensor | None, bias: Tensor | None, filtered: float) -> Tensor | None:
    """All that is added to the scores."""
    padding = mask and _padding_bias(mask, q, keys, filtered)
    return add(padding, bias) if padding and bias else padding or bias


def self_attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = _FILTERED,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    outputs: int,
) -> list[Tensor]:
    """`projected` has the queries, keys and values side by side. `past` has the keys and then the values."""
    sizes = qkv_hidden_sizes or [projected.shape[-1] // 3] * 3
    if len(sizes) != 3 or sum(sizes) != projected.shape[-1]:
        raise GraphError(f"the hidden sizes {list(sizes)} do not add up to the weights' {projected.shape[-1]} columns")
    q, k, v = (split_heads(part(projected, -1, sum(sizes[:at]), sizes[at]), num_heads) for at in range(3))
    present = concat([reshape(each, (1, *each.shape)) for each in (k, v)], 0) if past or outputs > 1 else None
    if present and past:
        present = concat([past, present], 3)
        k, v = (take(present, known(index), 0) for index in (0, 1))
    bias = _bias(q, k.shape[2], mask, bias, mask_filter_value)
    scoring = Scoring(scale=scale, bias=bias, causal=bool(unidirectional))
    return [joined_heads(attend(q, k, v, scoring)), *filter(None, [present])]


ONLY_ON_GPUS = unless_among(do_rotary=[0], past_present_share_buffer=[0])


@lowers_own("Attention", unless=ONLY_ON_GPUS, narrow=["weights"], passes_on=self_attention)
def _attention(
    x: Tensor,
    weights: Tensor,
    projection_bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    bias: Tensor | None = None,
    past_length: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    projected = call(MATMUL, x, as_weights(weights, x), projection_bias)
    return self_attention(projected, mask, past, bias, **attributes)


def _projections(
    query: Tensor, key: Tensor | None, value: Tensor | None, bias: Tensor | None, heads: int
) -> list[Tensor]:
    """By head, from any of the packed forms. Keys and values that come by head have had their bias."""

    def unpacked(x: Tensor) -> list[Tensor]:
        """From (batch, length, heads, count, dim)."""
        return [transpose(take(x, known(index), 3), (0, 2, 1, 3)) for index in range(x.shape[3])]

    if query.rank == 5:
        parts = unpacked(query)
    elif key and key.rank == 5:
        parts = [split_heads(query, heads), *unpacked(key)]
    elif key and value:
        parts = [x if x.rank == 4 else split_heads(x, heads) for x in (query, key, value)]
    else:
        raise GraphError("it needs a key and a value, unless they are packed")
    start = 0
    for slot, x in enumerate(parts[: 1 if key and key.rank == 4 else 3] if bias else ()):
        assert bias
        size = heads * x.shape[3]
        parts[slot], start = add(x, reshape(part(bias, 0, start, size), (heads, 1, x.shape[3]))), start + size
    return parts


def _from_beams(cache: Tensor, beams: Tensor) -> Tensor:
    """Each position from the item that `beams`, of (batch, beam, position), names for it within its batch."""
    (items, heads, length, dim), width = cache.shape, beams.shape[1]
    first = reshape(multiply(positions(beams.shape[0]), width), (beams.shape[0], 1, 1))
    sources = reshape(add(cast(part(beams, 2, 0, length), INT64), first), (items, length))
    rows = reshape(transpose(cache, (2, 0, 1, 3)), (length * items, heads, dim))
    places = add(sources, multiply(positions(length), of_sizes([items], ())))
    return transpose(take(rows, places, 0), (0, 2, 1, 3))


@lowers_own("MultiHeadAttention", static=["past_length"])
def _multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    projection_bias: Tensor | None = None,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: int | list[int] | None = None,
    beams: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = _FILTERED,
    node: Node,
) -> list[Tensor | None]:
    """With `past_length`, the past is a buffer with room to spare, and the present keeps its size."""
    q, k, v = _projections(query, key, value, projection_bias, num_heads)
    present, added = [k, v], k.shape[2]
    if past_key and past_value:
        room = past_key.shape[2]
        used = room if past_length is None else only(past_length)
        earlier = [part(each, 2, 0, used) for each in (past_key, past_value)]
        for slot, past in enumerate((past_key, past_value)):
            spare = [] if past_length is None else [part(past, 2, used + added, room - used - added)]
            present[slot] = concat([earlier[slot], present[slot], *spare], 2)
        k, v = (part(each, 2, 0, used + added) for each in present)
        if beams:
            k, v = (
                concat([_from_beams(old, beams), part(new, 2, used, added)], 2) for old, new in zip(earlier, (k, v))
            )
    scoring = Scoring(scale=scale, bias=_bias(q, k.shape[2], mask, bias, mask_filter_value))
    if unidirectional and q.shape[2] == added:
        scoring = scoring._replace(causal=True)
    elif unidirectional:  # the first query sees the past and one key more, but the last sees all
        length, keys = q.shape[2], k.shape[2]
        seen = concat([triangle(length - 1, keys, keys - added), expand(known(True), (1, keys))], 0)
        scoring = scoring._replace(seen=seen)
    scores = (
        visible(scores_of(q, k, scoring), scoring, float(np.finfo(np.float32).min)) if any(node.outputs[3:]) else None
    )
    return [joined_heads(attend(q, k, v, scoring)), *present, scores]


def rotation_at(places: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Rotation:
    """`places` are (batch, length), or broadcast to that."""
    cos, sin = (take(table, reshape(places, (places.shape[0], 1, places.shape[1])), 0) for table in (cos, sin))
    return Rotation(cos, sin, bool(interleaved))


@lowers_own("RotaryEmbedding", unless=unless_among(is_packed_batching=[0]))
def _rotary_embedding(
    x: Tensor,
    places: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
) -> Tensor:
    """One position is that of the first token. ONNX Runtime's CPU provider makes no use of `scale`."""
    heads = (
        x if x.rank == 4 else split_heads(x, num_heads if rotary_embedding_dim else x.shape[-1] // (2 * cos.shape[1]))
    )
    if places.rank < 2:
        places = reshape(add(positions(heads.shape[2]), reshape(places, ())), (1, heads.shape[2]))
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    turned = rotation_at(places, part(cos, 1, 0, pairs), part(sin, 1, 0, pairs), interleaved)(heads)
    return turned if x.rank == 4 else joined_heads(turned)
