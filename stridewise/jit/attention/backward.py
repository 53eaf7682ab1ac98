"""`jit:flash` for attention's gradient: five products on the tile, and never more than one strip's scores.

    for each (head of K and V, part of its queries), in parallel
      copy K and V, and clear the sums for their gradients
      for each head of Q that shares them, and each of the part's strips of queries
        for each block of keys that the strip may see:   weights = K Q'     `Exponentiate`
        for each of those blocks again:                  grads = V dO'      `NormalizeWeights` dV += weights dO
        and again:                                       `Differentiate`    dK += grads Q      dQ += grads' K
    add up the parts, if there are several

A strip's scores for all the keys are kept, so the softmax is worked out anew without another product. They lie as
[keys][queries], the transpose of the forward pass's. So four of the products have a B of one strip, which stays in L1,
and whatever is as long as the keys is read in order, which is fast even from L3.

The numbers were set on Zen 5. All are fixed, because they order the sums.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ..._symbolic import maximum, minimum
from ...definitions.attention import AttentionDetails
from ...definitions.attention_backward import JoinedPart, joined_gradients
from ...primitives.dtypes import DType
from ...primitives.problem import Problem
from ..contraction.packing import dense_copy
from ..contraction.rounding import step_for_blocks
from ..elementwise import plan as elementwise
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores
from ..isa import Isa
from ..schedule import Block, Expr, Plan, Schedule, block_sizes, ceil_div, single, whole
from ..views import View, copy_to, dense_view, epilogue_of, input_view, number_view, with_operand, words_of
from . import backward_kernels as kernels
from .products import StripProduct, matrix_at, pitch, scratch_matrix

_STRIP = 64
"""Queries: a multiple of every NR. It is also the depth of the products for dK and dV, which less would not repay."""
_KEYS_AT_ONCE = 96
"""Sixteen tiles of six rows. Their float32 scores take 24 KiB, which a kernel finds in L1 after the product."""
_ANY_KEYS = [_KEYS_AT_ONCE, *range(1, 9)]
"""Sizes of blocks that between them need every height of tile."""
_MOST_PARTS = 16
"""Of one head's queries. Each has its own sums for dK and dV, so this bounds the memory."""
_WANTED_TASKS = (8, 2), (64, 8)
"""Heads are cut to make up to so many tasks, of at least so many strips. A part costs about a sixth of a strip."""


def decline(problem: Problem, isa: Isa) -> str | None:
    grad, q, k, v = [each.shape for each in problem.inputs[:4]]
    if k[:-2] != v[:-2]:
        return "k and v differ in their heads or batch dims"
    if q[:-2] != grad[:-2]:
        return "q is broadcast along a batch dim"
    if not q[-1]:
        return "q and k have a dim of 0"
    return elementwise.decline(problem, isa)


def _clear(schedule: Schedule, matrix: View, rows: Block, width: int) -> None:
    emit(schedule, [rows, whole(width)], number_view(0, matrix.dtype, 2), copy_to(matrix), Stores.PADDED)


class _GradientSums(NamedTuple):
    """For the gradients of one head's keys and values."""

    k: View
    v: View

    def at(self, blocks: Sequence[Block]) -> "_GradientSums":
        return _GradientSums(matrix_at(self.k, blocks), matrix_at(self.v, blocks))


def _sums_in(allocate: Callable[[int], Expr], keys: list[int], *, widths: Sequence[int], dtype: DType) -> _GradientSums:
    shapes = [[*keys, pitch(width, dtype)] for width in widths]
    return _GradientSums(*[dense_view(allocate(math.prod(shape) * dtype.itemsize), shape, dtype) for shape in shapes])


class _HeadGradientWriter:
    """Writes the work on one head of K and V."""

    def __init__(self, schedule: Schedule, problem: Problem, *, k: View, v: View, sums: _GradientSums) -> None:
        dtype, (keys, depth), (queries, width) = (
            sums.k.dtype,
            problem.inputs[2].shape[-2:],
            problem.inputs[0].shape[-2:],
        )
        self._schedule, self._sums, self._queries = schedule, sums, queries
        self._keys, self._depth, self._width = whole(keys), whole(depth), whole(width)
        scale, self._causal = problem.details_as(AttentionDetails)
        self._scale = words_of(scale, dtype)[0]
        self._key_counts = _ANY_KEYS if self._causal else block_sizes(keys, _KEYS_AT_ONCE)
        self._k = dense_copy(schedule, k, rows=self._keys, depth=self._depth, dtype=dtype)
        self._v = dense_copy(schedule, v, rows=self._keys, depth=self._width, dtype=dtype)
        self._weights, self._grads = [scratch_matrix(schedule, dtype, rows=keys, width=_STRIP) for _ in range(2)]
        self._statistics = [schedule.scratch(_STRIP * dtype.itemsize) for _ in range(3)]
        step = step_for_blocks(_STRIP * dtype.itemsize, _KEYS_AT_ONCE)
        self._block_largest = View(schedule.scratch((keys + _KEYS_AT_ONCE) * step), (step,), dtype)
        self._grad_q = scratch_matrix(schedule, dtype, rows=_STRIP, width=depth)
        self._by_keys = StripProduct(
            schedule, block_sizes(queries, _STRIP), b=self._k, depth=self._keys, columns=self._depth,
            result=self._grad_q, fixed_columns=depth, dense_a=False,
        )  # fmt: skip
        self._by_keys.keep_finite()
        _clear(schedule, sums.k, self._keys, depth)
        _clear(schedule, sums.v, self._keys, width)

    def differentiate(self, strip: Block, *, q: View, grad: View, mask: View | None) -> View:
        """Adds to the sums, and returns the strip's gradient. The views start at the strip."""
        schedule, depth, width = self._schedule, self._depth, self._width
        unseen = self._queries - self._keys.limit - strip.start  # the queries that come before the first key
        seen = self._keys._replace(size=strip.size - unseen) if self._causal else self._keys
        strip = strip._replace(start=0)

        to_weights = self._product(q.pick((1, 0)), depth, strip, self._weights, fixed_columns=None)
        with schedule.loop(seen, _KEYS_AT_ONCE) as keys, schedule.when(keys.size):
            to_weights.multiply(self._k.at([keys]), rows=keys, depth=depth, columns=strip, first_row=keys.start)
            self._exponentiate(strip, keys, mask=mask, hidden=unseen + keys.start)

        to_grads = self._product(grad.pick((1, 0)), width, strip, self._grads, fixed_columns=None)
        to_values = self._product(grad, strip, width, self._sums.v, fixed_columns=width.limit)
        with schedule.loop(seen, _KEYS_AT_ONCE) as keys, schedule.when(keys.size):
            to_grads.multiply(self._v.at([keys]), rows=keys, depth=width, columns=strip, first_row=keys.start)
            schedule.call(kernels.NormalizeWeights(schedule.isa, self._grads.dtype), self._block(strip, keys))
            weights = self._weights.at([keys])
            to_values.multiply(weights, rows=keys, depth=strip, columns=width, first_row=keys.start, afresh=0)

        to_keys = self._product(q, strip, depth, self._sums.k, fixed_columns=depth.limit)
        to_keys.keep_finite()
        with schedule.loop(seen, _KEYS_AT_ONCE) as keys, schedule.when(keys.size):
            schedule.call(kernels.Differentiate(schedule.isa, self._grads.dtype), self._block(strip, keys))
            grads = self._grads.at([keys])
            to_keys.multiply(grads, rows=keys, depth=strip, columns=depth, first_row=keys.start, afresh=0)
            self._by_keys.multiply(grads.pick((1, 0)), rows=strip, depth=keys, columns=depth, afresh=keys.first)
        if self._causal:
            with schedule.when(1 - seen.size):
                _clear(schedule, self._grad_q, strip, depth.limit)
        return self._grad_q

    def _product(self, b: View, depth: Block, columns: Block, result: View, fixed_columns: int | None) -> StripProduct:
        """One with a row for each key."""
        return StripProduct(
            self._schedule, self._key_counts, b=b, depth=depth, columns=columns, result=result,
            fixed_columns=fixed_columns,
        )  # fmt: skip

    def _block(self, strip: Block, keys: Block) -> kernels.GradientBlockArguments:
        largest, total, mean_grad = self._statistics
        return kernels.GradientBlockArguments(
            keys=keys.size, queries=strip.size, first=keys.first, scale=self._scale,
            weights=self._weights.at([keys]).address, grads=self._grads.at([keys]).address,
            row_step=self._weights.steps[0],
            largest=largest, block_largest=self._block_largest.at([keys]).address, total=total, mean_grad=mean_grad,
        )  # fmt: skip

    def _exponentiate(self, strip: Block, keys: Block, *, mask: View | None, hidden: Expr) -> None:
        schedule, arguments = self._schedule, kernels.MaskArguments(hidden)
        same_mask = mask is None or bool(mask.steps[0] == 0)
        if mask:
            mask = mask.pick((1, 0)).at([keys])
            if not same_mask:
                copy = scratch_matrix(schedule, mask.dtype, rows=_KEYS_AT_ONCE, width=_STRIP)
                emit(schedule, [keys, strip], mask, copy_to(copy))
                mask = copy
            arguments = arguments._replace(mask=mask.address, mask_key_step=mask.steps[0])
        kernel = kernels.Exponentiate(
            schedule.isa, self._weights.dtype, causal=self._causal, mask=mask and mask.dtype, same_mask=same_mask
        )
        schedule.call(kernel, self._block(strip, keys), arguments)


def _part_of(part: JoinedPart, joined: View) -> View:
    """One of the three gradients in the result, or in a tensor that is shaped like it."""
    (step,) = joined.steps
    return View(joined.address + part.start * step, tuple([stride * step for stride in part.strides]), joined.dtype)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    (*all_heads, queries, width), (*heads, keys, depth) = problem.inputs[0].shape, problem.inputs[2].shape
    scores, dtype = math.prod([*all_heads, queries, keys]), problem.accumulator
    if not scores or not width:
        return elementwise.plan_empty_sum(problem, isa, threads)
    schedule = Schedule(isa, threads, scores * (3 * depth + 2 * width + 32) * dtype.itemsize / 64)
    grad, q, k, v, *mask = [input_view(problem, slot) for slot in range(problem.own_inputs)]
    gradients = joined_gradients(*[each.shape for each in problem.inputs[1:4]])
    grad_q, *others = [epilogue_of(problem).map(partial(_part_of, each)) for each in gradients]
    groups = [count // own for count, own in zip(all_heads, heads)]
    strips, parts = ceil_div(queries, _STRIP), 1
    for tasks, least in _WANTED_TASKS:
        parts = maximum(parts, minimum(minimum(tasks // math.prod(heads), strips // least), _MOST_PARTS))
    cuts, widths, is_cut = [(size, 1) for size in heads], (depth, width), bool(parts > 1)
    if is_cut:
        sums = _sums_in(schedule.shared, [*heads, parts, keys], widths=widths, dtype=dtype)
    else:
        sums, parts = _sums_in(schedule.scratch, [keys], widths=widths, dtype=dtype), 1

    def store(place: Sequence[Block], some_keys: Block, finished: _GradientSums) -> None:
        for source, result, size in zip(finished, others, widths):
            emit(schedule, [some_keys, whole(size)], source, result.map(lambda x: matrix_at(x, [*place, some_keys])))

    with schedule.tasks(*cuts, (parts, 1)) as (*place, part):
        own_sums = sums.at([*place, part]) if is_cut else sums
        writer = _HeadGradientWriter(schedule, problem, k=matrix_at(k, place), v=matrix_at(v, place), sums=own_sums)
        # The parts take the strips in turn, so that those of a causal head are about as long.
        with (
            schedule.loops(*[(whole(size), 1) for size in groups], (whole(queries), parts * _STRIP)) as (
                *members,
                turn,
            ),
            schedule.block_at(turn, part.start * _STRIP, _STRIP) as strip,
        ):
            at = [*[single(x.start * size + member.start) for x, size, member in zip(place, groups, members)], strip]
            result = writer.differentiate(
                strip, q=matrix_at(q, at), grad=matrix_at(grad, at), mask=matrix_at(mask[0], at) if mask else None
            )
            emit(schedule, [strip, whole(depth)], result, grad_q.map(lambda view: matrix_at(view, at)))
        if not is_cut:
            store(place, whole(keys), sums)
    if is_cut:
        with schedule.tasks(*cuts, (keys, _KEYS_AT_ONCE)) as (*place, some_keys):
            first = sums.at([*place, single(0), some_keys])
            with schedule.loop(whole(parts - 1), 1) as part:
                for total, term, size in zip(first, sums.at([*place, single(part.start + 1), some_keys]), widths):
                    added = copy_to(total).after([with_operand("add", dtype)], [term])
                    emit(schedule, [some_keys, whole(size)], total, added)
            store(place, some_keys, first)
    return schedule.plan()
