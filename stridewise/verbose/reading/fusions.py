"""Reads what a line fuses into its primitive: element-wise operations, quantized operands and the store."""

import math
from collections.abc import Iterator
from typing import Any

from ...primitives import dtypes
from ...primitives.definition import Operand, dim_of
from ...primitives.errors import ArgumentError
from ...primitives.memory import Dims, MemoryDesc
from ...primitives.operations import BINARY_OPERATIONS, IRREGULAR_ALGORITHMS, UNARY_OPERATIONS, WITH_TENSOR
from ...primitives.post_ops import MAX_POST_OPS, PostOpForm, post_op
from ...primitives.quantized import Scheme
from . import spelling
from .draft import Draft
from .spelling import Memory

BINARY_OPS = {operation.logged: name for name, operation in BINARY_OPERATIONS.items()}
_UNARY_OPS = {each.logged: each for each in UNARY_OPERATIONS.values() if each.name not in WITH_TENSOR}
_SLOPE_OPS = {each.logged: each.name for each in UNARY_OPERATIONS.values() if each.name in WITH_TENSOR}
UNARY_ALGORITHMS = dict.fromkeys([*_UNARY_OPS, *IRREGULAR_ALGORITHMS])
POST_OPS = dict.fromkeys([*BINARY_OPS, *UNARY_ALGORITHMS, *_SLOPE_OPS, "sum"])
_SCALAR = Operand(MemoryDesc((), "float32"))

PostOps = Iterator[tuple[PostOpForm, Operand | None]]


def plain_algorithm(word: str) -> str:
    """Without the suffix that matters only to a backward pass."""
    return word.lower().removesuffix("_use_dst_for_bwd").removesuffix("_dst")


def meaning(word: str, given: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """Our function and its parameters for one of `UNARY_ALGORITHMS`, given both alpha and beta or neither."""
    if word in IRREGULAR_ALGORITHMS:
        return IRREGULAR_ALGORITHMS[word](*given)
    operation = _UNARY_OPS[word]
    if any(abs(value - fixed) > 1e-5 for value, fixed in zip(given, operation.logged_parameters)):
        return None
    return operation.name, *(given or (0, 0))[: len(operation.parameters)]


def unary(word: str, texts: list[str]) -> tuple[str, tuple[Any, ...]]:
    """Our function and its parameters, from oneDNN's algorithm and those of its alpha, beta and scale given."""
    word, numbers = plain_algorithm(word), [*map(spelling.number, texts)]
    spelling.lookup("algorithm", word, UNARY_ALGORITHMS)
    found = meaning(word, (*numbers, 0)[:2] if numbers else ())
    if found is None or numbers[2:] not in ([], [1]):
        raise ArgumentError(f"stridewise has no {word} with the parameters {':'.join(texts)}")
    return found[0], found[1:]


def _memory(texts: list[str], strides: list[str] | None) -> Memory:
    """From type:mask:tag:strides, which may stop at any field. Our own lines give the strides apart."""
    type_word, mask, tag, stated = texts[:4] + ["f32", "0", "", ""][len(texts) :]
    stated = strides[0] if strides else stated
    return Memory(type_word, tag, spelling.dims(stated) if stated else None, mask=spelling.integer(mask))


def _accumulation(draft: Draft, texts: list[str]) -> Operand:
    """The tensor of oneDNN's sum:scale:zero_point:type, which adds what the destination held."""
    scale, zero_point, type_word = texts[:3] + ["1", "0", ""][len(texts) :]
    if spelling.number(scale) != 1 or spelling.number(zero_point):
        raise ArgumentError("stridewise has no sum post-op with a scale or a zero point")
    out = draft.out
    return Operand(MemoryDesc(out.shape, spelling.dtype(type_word), out.strides) if type_word else out)


def _own_word(word: str) -> str:
    """In our lines, a word with parameters means the operation that takes some, even if they are 0."""
    names = [f"eltwise_{each.name}" for each in UNARY_OPERATIONS.values() if each.logged == word and each.parameters]
    return next((name for name in names if name in IRREGULAR_ALGORITHMS), word)


def unary_form(draft: Draft, word: str, texts: list[str]) -> PostOpForm:
    op, parameters = unary(_own_word(word) if draft.record.ours and texts else word, texts)
    return post_op(op, *parameters)._form


def post_ops(draft: Draft) -> PostOps:
    entries, shape = draft.entries("post-ops"), draft.out.shape
    if len(entries) > MAX_POST_OPS:
        raise ArgumentError(f"there are {len(entries)} post-ops; the limit is {MAX_POST_OPS}")
    slopes, strides, reverse = (draft.keyed(f"post-op-{each}") for each in ("slope", "strides", "reverse"))
    for index, entry in enumerate(entries):
        key, (word, *texts) = str(index), entry.split(":")
        word = plain_algorithm(word)
        spelling.lookup("post-op", word, POST_OPS)
        if word == "sum":
            yield PostOpForm("add"), _accumulation(draft, texts)
        elif word == "eltwise_linear" and texts not in ([], ["-1"]):  # alpha * x + beta
            yield from ((PostOpForm(each), _SCALAR) for each in ("multiply", "add")[: len(texts)])
        elif word in BINARY_OPS or word in _SLOPE_OPS:
            form = PostOpForm(BINARY_OPS[word], key in reverse) if word in BINARY_OPS else PostOpForm(_SLOPE_OPS[word])
            memory = _memory(texts if word in BINARY_OPS else slopes.get(key, ["f32", *texts]), strides.get(key))
            if memory.bits == 4:
                raise ArgumentError("stridewise has no post-op with a 4-bit tensor")
            yield form, draft.operand(f"post_op{index}", memory.broadcast_to(shape))
        else:
            yield unary_form(draft, word, texts), None


def storage(draft: Draft) -> PostOps:
    """Sets the attributes that say how the result is stored. oneDNN logs no scale's value.

    Those attributes hold one scale and one zero point for integers. Any others are returned as post-ops.
    """
    stored, scales, zero_points = draft.out.dtype, draft.keyed("scales"), draft.keyed("zero-points")
    if not draft.definition.takes_quantized:
        if scales or zero_points or "oscale" in draft.attributes:
            raise ArgumentError(f"stridewise has no {draft.record.primitive} with scales or zero points")
        return
    if others := sorted((scales | zero_points).keys() - {"src", "src0", "wei", "wei0", "dst"}):
        raise ArgumentError(f"{draft.record.primitive} has no scales or zero points for {others[0]!r}")
    sums_bytes = stored.kind in "iu" and stored.itemsize == 1  # in 32 bits, whatever the operands' type
    draft.values["out_dtype"] = stored if draft.saturates or (sums_bytes and not draft.record.ours) else None
    given = {op: each["dst"] for op, each in (("multiply", scales), ("add", zero_points)) if "dst" in each}
    if given and not draft.record.ours:
        if any(len(texts) > 2 for texts in given.values()):
            raise ArgumentError("stridewise has no scales or zero points for groups of the result")
        masks = {op: spelling.integer(texts[0]) if texts else 0 for op, texts in given.items()}
        if stored.kind in "iu" and not any(masks.values()):
            draft.values |= {"out_dtype": stored, "out_scale": 1.0, "out_zero_point": int("dst" in zero_points)}
        else:
            for op, mask in masks.items():
                yield PostOpForm(op), Operand(Memory("f32", mask=mask).broadcast_to(draft.out.shape))
    draft.take_numbers(out_scale="out-scale", out_zero_point="out-zero-point")


def quantization(draft: Draft, side: int) -> tuple[Scheme | None, list[Operand]]:
    """The scheme of a main operand, and its scale and any zero point."""
    role, values = ("src", "wei")[side], draft.tensors[draft.definition.tensors[side].name]
    scale, zero_point = (_entry(draft, attribute, role) for attribute in ("scales", "zero-points"))
    is_bytes = values.dtype.kind in "iu" and values.dtype.itemsize == 1
    bits = min(8, draft.memory(role).bits)
    if side and "oscale" in draft.attributes and is_bytes:
        scale = [str(1 if draft.weights_mask else 1 << len(values.shape) - 1)]
        scale = scale if draft.attributes["oscale"].startswith("2") else ["0"]
    if scale is None and zero_point is None and not (is_bytes and (bits == 4 or _sums_in_real_units(draft))):
        return None, []
    if not is_bytes:
        raise ArgumentError(f"stridewise takes scales and zero points only for 8-bit and 4-bit integers, not {role}")
    texts = {"scale": scale or ["0"]} | ({} if zero_point is None else {"zero_point": zero_point or ["0"]})
    masks = {part: _mask(draft, side, spelling.integer(each[0])) for part, each in texts.items()}
    stated = draft.keyed("quantization-axis").get(role)
    groups = _groups([each for part, each in texts.items() if masks[part]])
    axis, group_size = _grouping(stated, values.shape, masks=[*masks.values()], groups=groups)
    full = list(values.shape)
    if axis is not None and group_size:
        full[axis] = -(-full[axis] // group_size)
    parts, packed = [], not draft.record.ours and draft.operand(role, values).constant
    for part, mask in masks.items():
        shape, dtype = spelling.unmasked(mask, tuple(full)), dtypes.FLOAT32 if part == "scale" else values.dtype
        if part == "scale" and draft.record.ours and texts[part][1:2] in (["f16"], ["bf16"]):
            dtype = spelling.dtype(texts[part][1])
        given = draft.keyed("quantization-strides").get(f"{role}_{part}")
        strides = spelling.dims(given[0]) if given else None
        desc = _fitted(MemoryDesc(shape, dtype, strides), full, axis=axis, group_size=group_size)
        parts.append(draft.operand(f"{role}_{part}", desc, packed))
    return Scheme(axis, group_size, bits=bits, has_zero_point=zero_point is not None), parts


def _entry(draft: Draft, attribute: str, role: str) -> list[str] | None:
    entries = draft.keyed(attribute)
    return entries.get(role, entries.get(f"{role}0"))


def _sums_in_real_units(draft: Draft) -> bool:
    """Whether oneDNN converts this sum of 8-bit products to floats. It does unless it just stores the sum as s32."""
    floats = any(dtypes.kind(desc.dtype) == "f" for desc in draft.tensors.values())
    plain = draft.out.dtype == dtypes.INT32 and not {"post-ops", "scales", "oscale"} & draft.attributes.keys()
    return not draft.record.ours and (floats or not plain)


def _mask(draft: Draft, side: int, mask: int) -> int:
    """Converts a mask in the line to one over the dims of our operand."""
    return draft.weights_mask(mask) if side and mask and draft.weights_mask and not draft.record.ours else mask


def _groups(entries: list[list[str]]) -> tuple[int, int] | None:
    """The dim, counted from the end, and the size of the groups that entries such as mask:type:32x1 share."""
    all_sizes = [spelling.dims(each[2]) if len(each) > 2 else () for each in entries]
    found = {tuple([(dim - len(sizes), size) for dim, size in enumerate(sizes) if size != 1]) for sizes in all_sizes}
    if len(found) > 1 or any(len(groups) > 1 for groups in found):
        raise ArgumentError("stridewise takes groups along one dim, and the same ones for scales and zero points")
    return next((groups[0] for groups in found if groups), None)


def _grouping(
    stated: list[str] | None, shape: Dims, *, masks: list[int], groups: tuple[int, int] | None
) -> tuple[int | None, int | None]:
    """The axis and the group size: as our own line states them, or else as the masks and oneDNN's groups imply."""
    varying = {dim for dim in range(len(shape)) for mask in masks if mask >> dim & 1}
    if stated:
        axis, size = spelling.integer(stated[0]), spelling.integer(stated[1]) if len(stated) > 1 else None
    elif varying:
        axis, size = groups or (min(varying), None)
    else:
        return None, None
    axis = dim_of(axis, shape, "a quantized operand")
    if size is None and varying - {axis}:  # a single group, or one for each element
        size = 1 if axis in varying else max(1, shape[axis])
    if size is not None and not 0 < size < 2**31:
        raise ArgumentError(f"a group cannot have {size} elements")
    return axis, size


def _fitted(desc: MemoryDesc, full: list[int], *, axis: int | None, group_size: int | None) -> MemoryDesc:
    """Checks the shape of a scale or zero point as `Quantized` does. `full` has an entry for every group."""
    allowed = tuple([size if group_size or dim == axis else 1 for dim, size in enumerate(full)])
    if math.prod(desc.shape) != 1 and desc.shape != allowed:
        raise ArgumentError(f"stridewise takes one scale or zero point, or a shape of {allowed}, not {desc.shape}")
    return desc
