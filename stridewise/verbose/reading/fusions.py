"""Reads what a line fuses into its primitive: element-wise operations, quantized operands and the store."""

import math
from collections.abc import Iterator
from typing import Any

from ...primitives import dtypes
from ...primitives.definition import Operand, dim_of
from ...primitives.errors import ArgumentError
from ...primitives.memory import Dims, MemoryDesc
from ...primitives.operations import BINARY_OPERATIONS, UNARY_OPERATIONS
from ...primitives.post_ops import MAX_POST_OPS, PostOpForm, post_op
from ...primitives.quantized import Scheme
from . import spelling
from .draft import Draft
from .spelling import Memory

BINARY_OPS = {operation.logged: name for name, operation in BINARY_OPERATIONS.items()}
UNARY_OPS = {operation.logged: name for name, operation in UNARY_OPERATIONS.items() if name != "prelu"} | {
    "eltwise_relu": "relu",
    "eltwise_leaky_relu": "leaky_relu",
    "eltwise_clip_v2": "clip",
    "eltwise_bounded_relu": "clip",
    "eltwise_gelu": "gelu_tanh",
}
_POST_OPS = BINARY_OPS | UNARY_OPS | {"prelu": "prelu", "sum": "add"}


def unary(word: str, texts: list[str]) -> tuple[str, tuple[Any, ...]]:
    """Our function and its parameters, from oneDNN's algorithm and those of its alpha and beta that are given."""
    word = word.removesuffix("_use_dst_for_bwd").removesuffix("_dst")
    op, given = spelling.lookup("algorithm", word, UNARY_OPS), [*map(spelling.number, texts)]
    alpha, beta, scale = given[:3] + [0, 0, 1][len(given) :]
    fixed = UNARY_OPERATIONS[op].logged_parameters
    if scale != 1 or (given and any(abs(a - b) > 1e-5 for a, b in zip((alpha, beta), fixed))):
        raise ArgumentError(f"stridewise has no {word} with the parameters {':'.join(texts)}")
    if op.startswith("gelu"):
        return "gelu", ("none" if op == "gelu" else "tanh",)
    if op == "clip":
        return op, (0, alpha) if "bounded" in word else (alpha, beta) if given else (None, None)
    op = "leaky_relu" if op == "relu" and alpha else op
    return op, (alpha, beta)[: len(UNARY_OPERATIONS[op].parameters)]


def _memory(texts: list[str], strides: list[str] | None) -> Memory:
    """From type:mask:tag, of which the last two may be left out."""
    type_word, mask, tag = texts[:3] + ["f32", "0", ""][len(texts) :]
    return Memory(type_word, tag, spelling.dims(strides[0]) if strides else None, spelling.integer(mask))


def post_ops(draft: Draft) -> Iterator[tuple[PostOpForm, Operand | None]]:
    entries, shape = draft.entries("post-ops"), draft.out.shape
    if len(entries) > MAX_POST_OPS:
        raise ArgumentError(f"there are {len(entries)} post-ops; the limit is {MAX_POST_OPS}")
    slopes, strides, reverse = (draft.keyed(f"post-op-{each}") for each in ("slope", "strides", "reverse"))
    for index, entry in enumerate(entries):
        key, (word, *texts) = str(index), entry.split(":")
        word = word.lower().removesuffix("_use_dst_for_bwd")
        op = spelling.lookup("post-op", word, _POST_OPS)
        if word == "sum":  # adds what the destination held, times any factor
            if texts and spelling.number(texts[0]) != 1:
                raise ArgumentError("stridewise has no sum post-op with a scale")
            yield PostOpForm(op), Operand(draft.out)
        elif word == "eltwise_linear" and texts not in ([], ["-1"]):
            yield from (
                (PostOpForm(each), Operand(MemoryDesc((), "float32"))) for each in ("multiply", "add")[: len(texts)]
            )
        elif op == "prelu" or op in BINARY_OPERATIONS:
            texts = slopes.get(key, ["f32", *texts]) if op == "prelu" else texts
            memory = _memory(texts, strides.get(key))
            desc = memory.broadcast_to(shape)
            yield PostOpForm(op, key in reverse and op != "prelu"), draft.operand(f"post_op{index}", desc)
        else:
            word = "eltwise_leaky_relu" if draft.record.ours and op == "relu" and texts else word
            op, parameters = unary(word, texts)
            yield post_op(op, *parameters)._form, None


def storage(draft: Draft) -> None:
    """Sets the attributes that say how the result is stored. oneDNN logs no scale's value."""
    stored, scales, zero_points = draft.out.dtype, draft.keyed("scales"), draft.keyed("zero-points")
    if draft.definition.takes_quantized:
        draft.values["out_dtype"] = stored if draft.saturates else None
        if not draft.record.ours and stored.kind in "iu" and "dst" in scales | zero_points:
            draft.values |= {"out_dtype": stored, "out_scale": 1.0, "out_zero_point": int("dst" in zero_points)}
        draft.take_numbers(out_scale="out-scale", out_zero_point="out-zero-point")
    elif scales or zero_points or "oscale" in draft.attributes:
        raise ArgumentError(f"stridewise has no {draft.record.primitive} with scales or zero points")


def quantization(draft: Draft, side: int) -> tuple[Scheme | None, list[Operand]]:
    """The scheme of a main operand, and its scale and any zero point."""
    role, values = ("src", "wei")[side], draft.tensors[draft.definition.tensors[side].name]
    scale, zero_point = (_entry(draft, attribute, role) for attribute in ("scales", "zero-points"))
    is_bytes = values.dtype.kind in "iu" and values.dtype.itemsize == 1
    bits = 4 if draft.memory(role).type.lower() in ("s4", "u4") else 8
    if side and "oscale" in draft.attributes and is_bytes:
        scale = [str(1 if draft.weights_mask else 1 << len(values.shape) - 1)]
        scale = scale if draft.attributes["oscale"].startswith("2") else ["0"]
    if scale is None and zero_point is None and not (is_bytes and (bits == 4 or _sums_in_real_units(draft))):
        return None, []
    if not is_bytes:
        raise ArgumentError(f"stridewise takes scales and zero points only for 8-bit and 4-bit integers, not {role}")
    texts = {"scale": scale or ["0"]} | ({} if zero_point is None else {"zero_point": zero_point or ["0"]})
    masks = {part: _mask(draft, side, spelling.integer(each[0])) for part, each in texts.items()}
    axis, group_size = _grouping(draft.keyed("quantization-axis").get(role), values.shape, masks, texts)
    full = list(values.shape)
    if axis is not None and group_size:
        full[axis] = -(-full[axis] // group_size)
    parts, packed = [], not draft.record.ours and draft.operand(role, values).constant
    for part, mask in masks.items():
        shape, dtype = spelling.unmasked(mask, tuple(full)), dtypes.FLOAT32 if part == "scale" else values.dtype
        given = draft.keyed("quantization-strides").get(f"{role}_{part}")
        strides = spelling.dims(given[0]) if given else None
        desc = _fitted(MemoryDesc(shape, dtype, strides), axis, group_size, full)
        parts.append(draft.operand(f"{role}_{part}", desc, packed))
    return Scheme(axis, group_size, bits, zero_point is not None), parts


def _entry(draft: Draft, attribute: str, role: str) -> list[str] | None:
    entries = draft.keyed(attribute)
    return entries.get(role, entries.get(f"{role}0"))


def _sums_in_real_units(draft: Draft) -> bool:
    """oneDNN takes a sum of bytes to floats, with or without scales, unless it only stores it."""
    floats = any(dtypes.kind(desc.dtype) == "f" for desc in draft.tensors.values())
    plain = draft.out.dtype == dtypes.INT32 and not {"post-ops", "scales", "oscale"} & draft.attributes.keys()
    return not draft.record.ours and (floats or not plain)


def _mask(draft: Draft, side: int, mask: int) -> int:
    """For our operand, from the line's."""
    return draft.weights_mask(mask) if side and mask and draft.weights_mask and not draft.record.ours else mask


def _grouping(
    stated: list[str] | None, shape: Dims, masks: dict[str, int], texts: dict[str, list[str]]
) -> tuple[int | None, int | None]:
    """The axis and the group size: as stated, or else what the masks and oneDNN's sizes of groups imply."""
    varying = {dim for dim in range(len(shape)) for mask in masks.values() if mask >> dim & 1}
    sizes = next((spelling.dims(each[2]) for each in texts.values() if len(each) > 2), ())
    groups = [(dim - len(sizes), size) for dim, size in enumerate(sizes) if size != 1]
    if stated:
        axis, size = spelling.integer(stated[0]), spelling.integer(stated[1]) if len(stated) > 1 else None
    elif varying:
        axis, size = groups[0] if groups else (min(varying), None)
    else:
        return None, None
    axis = dim_of(axis, shape, "a quantized operand")
    if size is None and varying - {axis}:  # a single group, or one for each element
        size = 1 if axis in varying else max(1, shape[axis])
    if size is not None and not 0 < size < 2**31:
        raise ArgumentError(f"a group cannot have {size} elements")
    return axis, size


def _fitted(desc: MemoryDesc, axis: int | None, group_size: int | None, full: list[int]) -> MemoryDesc:
    """Refuses what `Quantized` would."""
    allowed = tuple([size if group_size or dim == axis else 1 for dim, size in enumerate(full)])
    if math.prod(desc.shape) != 1 and desc.shape != allowed:
        raise ArgumentError(f"stridewise takes one scale or zero point, or a shape of {allowed}, not {desc.shape}")
    return desc
